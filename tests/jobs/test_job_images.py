"""A job's image, from its fields to the launch that a master sends."""

import subprocess

import pytest

from mohair import Job
from mohair.jobs.prepare import prepare
from mohair.jobs.script import script_launch
from mohair.model.errors import InputError
from mohair.model.images import IMAGE, MOUNTS, RUNTIME_TYPE, TMPFS_MOUNTS, runtime_variables
from mohair.model.jobs import JobLaunch
from tests.jobs.test_script import BATCH, Container

HADOOPS = {RUNTIME_TYPE: "docker", IMAGE: "python:3.12", MOUNTS: "/a:/b:ro"}


def role_of(job):
    return prepare(job, True, print).roles["main"]


def launch_of(job):
    prepared = prepare(job, True, print)
    return script_launch(JobLaunch(programs={"main": prepared.roles["main"].program}, caller=prepared.caller), BATCH)


@pytest.mark.parametrize("fields", [{"image": "python:3.12", "mounts": ["/a:/b:ro"]}, {"env": HADOOPS}])
def test_the_fields_and_hadoops_variables_mean_the_same(fields):
    role = role_of(Job(["true"], **fields))
    assert (role.spec.has_image, runtime_variables(role.program), role.program.directory) == (True, HADOOPS, b"")


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"image": "--privileged"}, "image must be the name of an image"),
        ({"image": "a", "mounts": ["/data"]}, "mounts has '/data', which is not SOURCE:TARGET"),
        ({"image": "a", "mounts": ["/$(x):/b"]}, "which an image's name and mounts cannot have"),
        ({"image": "a", "mounts": ["/a:/d:ro", "/b:/d/"]}, "mounts has two mounts at '/d'"),
        ({"mounts": ["/a:/b"]}, "mounts are for an image"),
        ({"image": "a", "env": {IMAGE: "b"}}, f"image and {IMAGE} are both given"),
        ({"env": {RUNTIME_TYPE: "runc"}}, "a job's is default or docker"),
        ({"pass_env": [RUNTIME_TYPE]}, "cannot be passed on"),
    ],
)
def test_a_wrong_field_is_named(fields, why):
    with pytest.raises(InputError, match=why):
        role_of(Job(["true"], **fields))


def test_a_script_runs_in_bash_if_its_image_has_that():
    argv = role_of(Job(script='echo "${BASH_VERSION:+bash}"', image="a")).program.argv
    assert subprocess.run(argv, capture_output=True, check=True).stdout == b"bash\n"


def test_a_master_asks_with_hadoops_variables_and_for_the_jobs_directory(monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", "/the/callers")
    env = launch_of(Job(["true"], image="python:3.12", mounts=["/a:/b:ro"], chdir="/work")).env
    assert env.items() >= (HADOOPS | {MOUNTS: "/a:/b:ro,/work:/work:rw", TMPFS_MOUNTS: "/mohair-in-image"}).items()
    assert "/the/callers" not in "".join(env.values())
    assert launch_of(Job(["true"], image="a", mounts=["/a:/b:ro"], chdir="/b/c")).env[MOUNTS] == "/a:/b:ro"


def test_a_node_that_ignores_the_image_fails_the_job_and_does_not_run_it(tmp_path):
    container = Container(tmp_path, "bash")
    assert container.run(launch_of(Job(["touch", tmp_path / "ran"], image="a"))) == 126
    assert "there ignored the job's image" in container.log("stderr")
    assert not (tmp_path / "ran").exists()
