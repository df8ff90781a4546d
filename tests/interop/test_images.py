"""Images with Hadoop's own programs: its DistributedShell on Mohair, and a job on a Hadoop that ignores them."""

import subprocess

import pytest

from mohair.model.images import IMAGE, MOUNTS, RUNTIME_TYPE
from mohair.model.settings import SHARED_DIRS
from tests.interop.test_distributed_shell import CLIENT, QUICK, jars  # noqa: F401
from tests.node.imaging import Podman, engine_in
from tests.support import SMALL_NODE, Mohair


@pytest.mark.interop
def test_a_hadoop_that_would_ignore_the_image_fails_the_job(hadoop_conf, tmp_path):
    mohair = Mohair(tmp_path, HADOOP_CONF_DIR=str(hadoop_conf), MOHAIR_HOME=str(tmp_path / "home"))
    done = mohair("run", "--image", "localhost/small", "--", "touch", str(tmp_path / "ran"), code=126)
    assert "ignored the job's image" in done.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.long
def test_distributed_shell_runs_its_command_in_the_image(jars, own_mohair, tmp_path_factory, tmp_path):  # noqa: F811
    out, conf, jar = tmp_path_factory.mktemp("out"), tmp_path / "home" / "conf", "distributedshell"
    classpath = [str(each) for each in (conf, *jars)]
    env = {RUNTIME_TYPE: "docker", IMAGE: "localhost/bash", MOUNTS: f"{out}:/out:rw"}
    command = ["java", *QUICK.split(), f"-Duser.home={tmp_path}", "-cp", ":".join(classpath), CLIENT]
    command += ["-jar", next(each for each in jars if jar in each.name), "-num_containers", "2"]
    command += ["-shell_command", "which-image >/out/$CONTAINER_ID; true"]
    command += [word for name, value in env.items() for word in ("-shell_env", f"{name}={value}")]
    with engine_in(tmp_path_factory.mktemp("engine"), Podman) as engine:
        settings = SMALL_NODE | engine.settings | {"yarn.application.classpath": ",".join(classpath), SHARED_DIRS: out}
        own_mohair("up", "--detach", *(f"--set={key}={value}" for key, value in settings.items()))
        subprocess.run(command, cwd=tmp_path, env=own_mohair.env, check=True)
    assert [each.read_text() for each in out.iterdir()] == ["first\n"] * 2
