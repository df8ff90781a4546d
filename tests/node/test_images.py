"""Containers in images, on a node that does not keep users apart."""

import contextlib
import os
import signal
import sys

import psutil
import pytest

import mohair
from mohair.client import Resource
from mohair.model.images import IMAGE, MOUNTS, RUNTIME_TYPE, TMPFS_MOUNTS
from mohair.model.records import ExitStatus
from mohair.model.settings import IMAGE_ENGINE, READ_ONLY_DIRS, SHARED_DIRS, TRUSTED_REGISTRIES
from mohair.node import gpu_driver
from mohair.testing import YarnCluster
from tests.jobs.test_job_images import launch_of
from tests.node.imaging import PATH, Podman, StandIn, engine_in
from tests.support import SMALL_NODE, Master, Mohair, is_alive, is_frozen, until

SLOW = pytest.mark.slow
SMALL, WITH_BASH = "localhost/small", {RUNTIME_TYPE: "docker", IMAGE: "localhost/bash"}


@pytest.fixture(scope="module", params=[StandIn, pytest.param(Podman, marks=SLOW)])
def cluster(request, tmp_path_factory):
    shared, data = tmp_path_factory.mktemp("shared"), tmp_path_factory.mktemp("data")
    (data / "table").write_text("rows\n")
    settings = {
        SHARED_DIRS: str(shared),
        READ_ONLY_DIRS: str(data),
        "yarn.nodemanager.runtime.linux.docker.default-ro-mounts": f"{data}/table:/own/table",
        "yarn.nodemanager.resource-type.yarn.io/gpu": 2,
    }
    with (
        engine_in(tmp_path_factory.mktemp("engine"), request.param) as engine,
        YarnCluster(settings=SMALL_NODE | engine.settings | settings) as running,
        mohair.connect(running.conf_dir) as cluster,
    ):
        cluster.engine, cluster.shared, cluster.data, cluster.running = engine, shared, data, running
        yield cluster


@pytest.fixture
def engine(tmp_path):
    (directory := tmp_path / "engine").mkdir()
    with engine_in(directory) as engine:
        yield engine


def submit(cluster, script, image=SMALL, **fields):
    return cluster.submit(mohair.Job(script=script, image=image, **fields))


def run(cluster, script, **fields):
    app = submit(cluster, script, **fields)
    app.wait(60)
    return app.logs("stdout")


def process_with(word):
    def find():
        return next(
            (each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", word]), None
        )

    return until(find)


def unique_seconds():
    return f"600.{int.from_bytes(os.urandom(4))}"


def outcome(node, script, image=SMALL):
    """Run a hosted job on a node of the rig, and return its instance's end."""
    job = node.job(script, env=f"{RUNTIME_TYPE}=docker\0{IMAGE}={image}".encode())
    return job.report(job.send(job.first())).ends[0]


def test_a_job_has_the_images_files_and_variables_and_not_its_callers(cluster, tmp_path):
    (tmp_path / "job.sh").write_text(
        f'which-image; cat /own/table; echo "$PATH $OWN ${{VIRTUAL_ENV-}}${{ENTERED-}}$MOHAIR_RANK"\n'
        f"ls {sys.executable} {cluster.data}/table /usr/bin/env 2>/dev/null; echo made >result; echo said >&2\n"
    )
    command = Mohair(tmp_path, MOHAIR_HOME=str(cluster.running.conf_dir.parent), VIRTUAL_ENV="/the/callers")
    done = command("run", "--image", SMALL, "--output", "result", "--", "sh", "job.sh")
    assert done.stdout == f"first\nrows\n{PATH} the image's 0\n"
    assert "said" in done.stderr
    assert (tmp_path / "result").read_text() == "made\n"


def test_it_has_no_rights_and_can_write_only_in_its_own_places(cluster):
    script = """
        id -u; grep -E '^(Cap|NoNewPrivs)' /proc/self/status; ls /proc/1/root/ /proc/self/fd/[4-9] 2>/dev/null
        for place in / /etc /bin /sys /tmp /var/tmp /dev/shm "$HOME" "$TMPDIR" . /run; do
            (: >"$place/new") 2>/dev/null && echo yes || echo no
        done"""
    words = run(cluster, script, env={TMPFS_MOUNTS: "/run"}).split()
    capabilities = [word for name in ("Inh", "Prm", "Eff", "Bnd", "Amb") for word in (f"Cap{name}:", "0" * 16)]
    assert words == [str(os.getuid()), *capabilities, "NoNewPrivs:", "1", *["no"] * 4, *["yes"] * 7]


def test_listed_directories_can_be_mounted_and_run_in(cluster):
    (cluster.shared / "to data").symlink_to(cluster.data)
    mounts = [f"{cluster.shared}:/out", f"{cluster.shared}/to data:/in:ro", f"{cluster.shared}:/seen:ro"]
    script = "cat /in/table >/out/copy; (: >/in/new || : >/seen/new) 2>/dev/null; cat /seen/copy; ls /in"
    assert run(cluster, script, mounts=[*mounts, "/etc/passwd:/etc/passwd:ro"]) == "rows\ntable\n"
    assert not (cluster.shared / "new").exists()
    assert run(cluster, "pwd; cat copy; : >here", chdir=cluster.shared) == f"{cluster.shared}\nrows\n"


def test_nothing_else_can_be_mounted(cluster, tmp_path):
    (cluster.shared / "out").symlink_to(tmp_path)
    for fields, why in (
        ({"mounts": [f"{cluster.shared}/out:/x:ro"]}, "With its links resolved, it must be within"),
        ({"mounts": [f"{cluster.shared}/..:/x:ro"]}, f"operator lists in {SHARED_DIRS}"),
        ({"mounts": [f"{cluster.data}:/x"]}, "can only be mounted with :ro"),
        ({"mounts": [f"{cluster.data}/none:/x:ro"]}, "No such file"),
        ({"mounts": ["none:/x:ro"]}, "nor the name of a shipped file"),
        ({"mounts": [f"{cluster.data}/table:/etc:ro"]}, "/etc: a file can be mounted only on a file"),
        ({"chdir": tmp_path}, f"{tmp_path} cannot be mounted"),
        ({"image": "none.invalid/a"}, f"lacks the image none.invalid/a .* {TRUSTED_REGISTRIES}"),
    ):
        with pytest.raises(mohair.JobFailedError, match=why):
            run(cluster, "true", **fields)


def test_signals_exec_and_grace_reach_it_and_a_kill_leaves_nothing(cluster):
    seconds = unique_seconds()
    script = (
        f"trap 'echo got' USR1; trap 'echo saved; exit' TERM; (setsid sleep {seconds} &); while :; do sleep 0.02; done"
    )
    app = submit(cluster, script)
    orphan = process_with(seconds)
    assert app.exec(["sh", "-c", "which-image; cat"], stdin="typed").stdout == b"first\ntyped"
    app.send_signal("SIGUSR1")
    until(lambda: "got" in app.logs("stdout"))
    app.kill()
    until(lambda: not is_alive(orphan.pid) and app.logs("stdout") == "got\nsaved\n")


def test_a_masters_container_starts_through_the_entry_point(cluster, tmp_path):
    (tmp_path / "given").write_text("shipped\n")
    env = WITH_BASH | {MOUNTS: f"{cluster.shared}:/out:rw,given:/own/given", "PATH": "$PATH:/more"}
    command = "{ which-image; echo $ENTERED $PATH; cat given /own/given $HADOOP_CONF_DIR/*; } >/out/said; exit 3"
    with cluster.running.client() as client, contextlib.closing(Master(client)) as master:
        status = master.run(command, env=env, files={"given": mohair.client.local_file(tmp_path / "given")})
        assert status.exit_status == 3, status.diagnostics
        assert (cluster.shared / "said").read_text().startswith(f"first\nyes {PATH}:/more\nshipped\nshipped\n<?xml")
        assert "bash: not found" in master.run("true", env=WITH_BASH | {IMAGE: SMALL}).diagnostics


def test_the_script_that_a_job_has_on_hadoop_runs_where_its_image_is_honoured(cluster):
    job = mohair.Job(script="which-image >by-script; exit 4", image="localhost/bash", chdir=cluster.shared)
    launch = launch_of(job)
    with cluster.running.client() as client, contextlib.closing(Master(client)) as master:
        assert master.run(launch.command, env=launch.env).exit_status == 4
    assert (cluster.shared / "by-script").read_text() == "first\n"


@SLOW
def test_its_memory_and_gpus_are_its_own(cluster):
    assert run(cluster, "echo $CUDA_VISIBLE_DEVICES", gpus=2) == "0,1\n"
    with pytest.raises(mohair.JobFailedError, match="memory"):
        run(cluster, "{ head -c 300M /dev/zero; sleep 60; } | tail", memory="64MiB")


@pytest.mark.long
def test_a_name_means_the_image_that_has_it_now(cluster):
    for says in ("old", "new"):
        cluster.engine.add("localhost/moving", says=says)
        assert run(cluster, "which-image", image="localhost/moving", instances=3) == f"{says}\n" * 3


@SLOW
def test_it_is_frozen_adopted_retried_and_dies_with_the_supervisor(engine, own_node, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    node, first, second = own_node(engine.settings | {SHARED_DIRS: shared}), unique_seconds(), unique_seconds()
    app, job = node.application(), node.job(f"sleep {second}", env=f"{RUNTIME_TYPE}=docker\0{IMAGE}={SMALL}".encode())
    command = f"which-image >>/out/runs; [ -e again ] && exit 7; : >again; sleep {first}; exit 1"
    container = app.start(command, env=WITH_BASH | {MOUNTS: f"{shared}:/out"}, retry=mohair.client.Retry(1))
    job.send(job.first())
    masters, jobs = process_with(first), process_with(second)
    node.manager.expiry_ms = 1000
    node.manager.restart()
    node.manager.next_heartbeat()
    node.kill()
    until(lambda: is_frozen(masters.pid) and is_frozen(jobs.pid))
    node.manager.expiry_ms = 600_000
    assert len(node.start().running) == 2
    until(lambda: not is_frozen(masters.pid) and not is_frozen(jobs.pid))
    masters.send_signal(signal.SIGTERM)
    assert (app.end(container).exit_status, (shared / "runs").read_text()) == (7, "first\n" * 2)
    node.kill()
    node.supervisor.kill()
    until(lambda: not is_alive(jobs.pid))
    assert not [each for each in psutil.disk_partitions(all=True) if str(node.files) in each.mountpoint]


@SLOW
def test_an_unpacking_that_a_crash_cut_short_is_cleared_away(engine, own_node):
    node = own_node(engine.settings)
    (engine.directory / "stuck").touch()
    app = node.application()
    container = app.start("exit 5", env=WITH_BASH)
    until(lambda: engine.containers() and engine.calls[-1].startswith("export"))
    children = psutil.Process(node.process.pid).children()
    node.kill()
    (engine.directory / "stuck").unlink()
    until(lambda: not any(is_alive(each.pid) for each in children if each != node.supervisor))
    node.start()
    assert app.end(container).exit_status == 5
    assert (engine.containers(), os.listdir(node.files / "images" / "partial")) == ([], [])


@SLOW
def test_a_node_pulls_only_from_trusted_registries_and_keeps_only_so_much(engine, own_node):
    settings = {TRUSTED_REGISTRIES: "registry.invalid/team", "mohair.node.images.size-mb": 2}
    node, seconds = own_node(engine.settings | settings), unique_seconds()
    names = [f"registry.invalid/team/{each}" for each in "abc"]
    digests = [engine.add(name, where="registry") for name in names]
    job = node.job(f"sleep {seconds}", env=f"{RUNTIME_TYPE}=docker\0{IMAGE}={names[0]}\0USERS_OWN=1".encode())
    job.send(job.first())
    process_with(seconds)
    node.kill()
    node.start()
    assert [outcome(node, "which-image", name).exit_status for name in names[1:]] == [0, 0]
    assert set(os.listdir(node.files / "images" / "v1")) == {digests[0], digests[2]}
    assert "by adding registry.invalid/teams to" in outcome(node, "true", "registry.invalid/teams/a").why
    assert [call for call in engine.calls if call.startswith("pull")] == [f"pull --quiet -- {name}" for name in names]
    assert "USERS_OWN" not in (engine.directory / "environments").read_text()
    engine.add("localhost/huge", size=1 << 60)
    assert "which has room for" in outcome(node, "true", "localhost/huge").why


@SLOW
def test_an_images_links_lead_nowhere_but_into_itself(engine, own_node, tmp_path):
    (outside := tmp_path / "outside").write_text("the node's")

    def link(files):
        for name in ("passwd", "group", "hosts"):
            (files / "etc" / name).unlink(missing_ok=True)
            (files / "etc" / name).symlink_to(outside)
        (files / "var").symlink_to("/own")

    engine.add("localhost/linked", change=link)
    outside.chmod(0o600)
    end = outcome(own_node(engine.settings), "id -un; grep -c node.s /etc/group; ls /own; exit 1", "localhost/linked")
    assert end.last_output.split()[-4:] == ["ann", "0", "bin", "tmp"]
    assert (outside.read_text(), outside.stat().st_mode & 0o777) == ("the node's", 0o600)


@SLOW
def test_a_local_clusters_engine_has_the_variables_that_find_its_images_and_jobs_do_not(engine, own_mohair):
    settings = (f"--set={key}={value}" for key, value in engine.settings.items())
    own_mohair("up", "--detach", *settings, env={"DOCKER_CONFIG": str(engine.directory)})
    assert "docker" in own_mohair("nodes").stdout
    assert "DOCKER_CONFIG" not in own_mohair("run", "--image", SMALL, "--", "env").stdout
    assert f"DOCKER_CONFIG={engine.directory}" in (engine.directory / "environments").read_text()


@SLOW
def test_a_node_whose_engine_is_missing_warns_and_refuses(engine, own_node):
    node = own_node(engine.settings | {IMAGE_ENGINE: "/none/podman"})
    assert "this node runs no images" in node.log
    assert node.manager.registrations[-1].traits.image_engine == ""
    status = node.application().run("true", Resource(64, 1), env=WITH_BASH)
    assert (status.exit_status, "/none/podman, which is no program" in status.diagnostics) == (ExitStatus.INVALID, True)


def test_the_gpu_drivers_files_are_those_that_the_linker_lists(tmp_path, monkeypatch):
    for name in ("libcuda.so.550.1", "libcudart.so.12", "nvidia-smi", "ldconfig"):
        (tmp_path / name).touch(0o755)
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.550.1")
    listed = [f"\t{name} (libc6,x86-64) => {tmp_path}/{name}" for name in ("libcuda.so.1", "libcudart.so.12")]
    listed.append(f"\tlibcuda.so.1 (libc6) => {tmp_path}/libcudart.so.12")
    (tmp_path / "ldconfig").write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in listed))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [(os.path.basename(each.source), each.target) for each in gpu_driver.find()] == [
        (b"libcuda.so.550.1", b"/usr/local/nvidia/lib64/libcuda.so.1"),
        (b"nvidia-smi", b"/usr/local/nvidia/bin/nvidia-smi"),
    ]
