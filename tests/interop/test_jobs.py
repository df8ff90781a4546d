"""One set of job tests for Mohair, plain Hadoop, and Hadoop with HDFS, Kerberos and privacy."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest

import mohair
from mohair import Job, Role
from mohair.client import AccessDeniedError
from mohair.config.discovery import read_endpoints
from tests.cli.test_run import AWKWARD
from tests.client.aids import conf_with
from tests.support import Mohair, is_alive, pid_in, tree, until

LONG = 300
MEET = """
import json, os, socket
env = {name: os.environ[name] for name in ("MOHAIR_ROLE", "MOHAIR_RANK", "RANK", "LOCAL_RANK", "WORLD_SIZE")}
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if env["RANK"] == "0":
    with socket.create_server(address) as server:
        for _ in range(int(env["WORLD_SIZE"]) - 1):
            server.accept()
else:
    import time
    while socket.socket().connect_ex(address):
        time.sleep(0.05)
print(json.dumps(list(env.values())))
"""


@pytest.fixture(params=["mohair", *(pytest.param(kind, marks=pytest.mark.interop) for kind in ("hadoop", "secure"))])
def kind(request, monkeypatch, tmp_path):
    """Points this process and its children at a cluster, as a user would: through HADOOP_CONF_DIR."""
    monkeypatch.delenv("YARN_CONF_DIR", raising=False)
    monkeypatch.setenv("MOHAIR_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    if request.param == "secure":
        request.getfixturevalue("as_alice")
    elif request.param == "hadoop":
        monkeypatch.setenv("HADOOP_CONF_DIR", str(request.getfixturevalue("hadoop_conf")))
    else:
        monkeypatch.setenv("HADOOP_CONF_DIR", str(request.getfixturevalue("shared_cluster").conf_dir))
    return request.param


def on(*kinds):
    """Runs a test on these kinds of Hadoop alone."""
    return pytest.mark.parametrize("kind", [pytest.param(k, marks=pytest.mark.interop) for k in kinds], indirect=True)


@pytest.fixture
def run(kind, tmp_path):
    return Mohair(tmp_path, HADOOP_CONF_DIR=os.environ["HADOOP_CONF_DIR"])


@pytest.fixture
def cluster(kind):
    with mohair.connect() as connection:
        yield connection


def held(directory):
    """A script that notes its start, and ends when the test lets it."""
    return f"cd {directory}; echo $$ >>pid$MOHAIR_RANK; until [ -e go$MOHAIR_RANK ]; do sleep 0.05; done"


def running(app, role="main"):
    status = app.status().roles.get(role)
    return [instance.rank for instance in status.running] if status else None


def process_of(app, kind):
    """Its master ("mohair-master") or a "runner", which these clusters run on this machine."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):  # Those of other tests come and go.
            if " ".join(process.cmdline()).endswith(kind) and app.id in process.environ().get("LOCAL_DIRS", ""):
                return process
    raise AssertionError(f"the job has no {kind}")


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def id_in(text):
    return re.search(r"application_\d+_\d+", text)[0]


@on("hadoop")
def test_the_owner_gets_in(run, cluster, tmp_path):
    with run.start("run", "--pty", "--", "sh", "-c", "tty; rev; exit 3", stdin=subprocess.PIPE) as typed:
        assert (re.findall("/dev/pts|cba", typed.communicate("abc\n")[0]), typed.returncode) == (["/dev/pts", "cba"], 3)
    script = f"rev >piped; {sys.executable} -m http.server --bind 127.0.0.1 0"
    with ThreadPoolExecutor() as threads, cluster.submit(Job(script=script, stdin=True)) as app:
        threads.submit(app.attach, "abc\n")
        port = until(lambda: running(app) and re.search(r"port (\d+)", app.logs("stdout")), LONG)[1]
        assert run("exec", app.id, "--", "sh", "-c", "cat piped; exit 4", code=4).stdout == "cba\n"
        with app.forward(int(port)) as forward, contextlib.closing(HTTPConnection("127.0.0.1", forward.port)) as web:
            web.request("GET", "/piped")
            assert web.getresponse().read() == b"cba\n"
        stranger = run("exec", app.id, "--", "true", code=1, env={"MOHAIR_HOME": str(tmp_path / "other")})
        assert "answers only to the key" in stranger.stderr
        until(lambda: "exec from" in app.logs())


def test_arguments_files_and_output_travel_whole(run, tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "far" / "data").write_text("data")
    subprocess.run(["tar", "czf", "a.tgz", "far"], check=True)
    (tmp_path / "show.py").write_text(
        "import json, os, sys\n"
        "files = [open(name).read() for name in ('far/data', 'packed/far/data')]\n"
        "print(json.dumps([os.environ['MOHAIR_RANK'], os.environ['V'], files, sys.argv[1:]]))\n"
        "print('oops', file=sys.stderr)"
    )
    value = "".join(AWKWARD[:-1])
    options = ("-n", "2", "--memory", "300", "--file", "far", "--archive", "a.tgz#packed", "--env", f"V={value}")
    done = run("run", *options, "--", sys.executable, "show.py", *AWKWARD)
    assert sorted(map(json.loads, done.stdout.splitlines())) == [[r, value, ["data"] * 2, AWKWARD] for r in "01"]
    assert done.stderr.splitlines().count("oops") == 2  # Among Mohair's notes, of any number of lines.


def test_a_failure_is_retried_and_then_ends_the_job_with_its_code(run, tmp_path):
    script = f"[ $MOHAIR_RANK = 1 ] || {{ {held(tmp_path)}; }}; until [ -s {tmp_path}/pid0 ]; do sleep 0.05; done"
    errors = run(
        "run", "-n", "2", "--retries", "1", "sh", "-c", f"{script}; echo the cause >&2; exit 42", code=42
    ).stderr
    assert "mohair: Instance 1 failed with exit code 42. Trying again (1 of 1).\n" in errors
    assert "mohair: Instance 1 failed with exit code 42.\n" in errors
    assert "the cause" in errors.splitlines()[-2:]
    until(lambda: not is_alive(pid_in(tmp_path / "pid0")))


def test_output_streams_and_an_interrupt_ends_the_job(run, tmp_path):
    with run.start("run", "sh", "-c", f"echo first; {held(tmp_path)}") as process:
        assert process.stdout.readline() == "first\n"
        pid = pid_in(tmp_path / "pid0")
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    until(lambda: not is_alive(pid))


def test_a_gang_across_roles_finds_its_first_member(run, tmp_path):
    (tmp_path / "spec").mkdir()
    (tmp_path / "spec" / "meet.py").write_text(MEET)
    (tmp_path / "spec" / "job.yaml").write_text(
        f"gang: true\ncommand: [{sys.executable}, meet.py]\n"
        "roles:\n  chief: {memory: 1500}\n  worker: {instances: 2, vcores: 2, depends: chief}\n"
    )
    lines = sorted(map(json.loads, run("run", "spec/job.yaml").stdout.splitlines()))
    assert lines == [["chief", "0", "0", "0", "3"], ["worker", "0", "1", "1", "3"], ["worker", "1", "2", "2", "3"]]


def test_what_can_never_run_is_refused(run):
    assert "can never fit" in run("run", "--gang", "-n", "9", "--memory", "1GiB", "true", code=2).stderr
    assert "nowhere" in run("run", "--queue", "nowhere", "true", code=2).stderr


def test_a_skein_file_runs_unchanged(run, cluster, tmp_path):
    (tmp_path / "note.txt").write_text("shipped\n")
    (tmp_path / "skein.yaml").write_text(
        textwrap.dedent("""
            name: from-skein
            services:
              reader:
                resources: {memory: 128 MiB, vcores: 1}
                files: {renamed: note.txt}
                env: {WHERE: $SKEIN_CONTAINER_ID}
                script: |
                  cat renamed
                  echo $WHERE
            """)
    )
    app = cluster.application(run("run", "--detach", "skein.yaml").stdout.strip())
    assert app.wait(LONG).final_status == "SUCCEEDED"
    assert app.logs("stdout") == "shipped\nreader_0\n"


def test_instances_meet_through_the_store_and_a_failure_ends_every_wait(cluster):
    server = "import mohair, time; mohair.current().kv['address'] = 'here'; time.sleep(300)"
    client = (
        "import mohair, sys; kv = mohair.current().kv; kv['heard'] = kv.wait('address', 300);"
        "sys.exit(kv.wait('last words', 300).decode())"
    )
    roles = {
        "server": Role([sys.executable, "-c", server], daemon=True),
        "client": Role([sys.executable, "-c", client], depends=["server"], racks=["default-rack"]),
    }
    with cluster.submit(Job(roles=roles)) as app:
        assert app.kv.wait("heard", LONG) == b"here"
        assert dict(app.kv) == {"address": b"here", "heard": b"here"}
        with pytest.raises(mohair.WaitTimeoutError):
            app.wait(0)
        app.kv["last words"] = "it went wrong"
        for wait in (lambda: app.kv.wait("never", LONG), lambda: app.wait(LONG)):
            with pytest.raises(mohair.JobFailedError, match=r"(?s)Instance 0 of client failed.*it went wrong"):
                wait()


def test_another_process_scales_the_job_and_only_with_its_owners_key(cluster, kind, tmp_path):
    with cluster.submit(Job(script=held(tmp_path))) as app:
        scale = "import mohair, sys; mohair.connect().application(sys.argv[1]).scale(3, timeout=300)"
        subprocess.run([sys.executable, "-c", scale, app.id], check=True)
        pids = [pid_in(tmp_path / f"pid{rank}") for rank in range(3)]
        app.scale(2)
        until(lambda: not is_alive(pids[2]))
        assert running(app) == [0, 1]
        if kind != "mohair":  # There the key is the cluster's, and no other user can connect at all.
            (tmp_path / "home" / "jobs.key").unlink()
            stranger = cluster.application(app.id)
            for attempt in (lambda: stranger.scale(0), lambda: stranger.kv.get("any")):
                with pytest.raises(AccessDeniedError):
                    attempt()
    with pytest.raises(mohair.JobFailedError, match="was killed"):
        app.wait(LONG)


@on("hadoop", "secure")
def test_a_restarted_master_takes_its_containers_back(cluster, tmp_path):
    with cluster.submit(Job(script=held(tmp_path), instances=3)) as app:
        pids = [pid_in(tmp_path / f"pid{rank}") for rank in range(3)]
        app.kv["kept"] = "yes"
        (tmp_path / "go0").touch()  # One ends before, one between, and one after.
        until(lambda: running(app) == [1, 2])
        app.scale(3)  # It returns when all that came before has been saved.
        process_of(app, "mohair-master").kill()
        (tmp_path / "go1").touch()
        assert app.kv.wait("kept", LONG) == b"yes"
        until(lambda: running(app) == [2])
        (tmp_path / "go2").touch()
        app.wait(LONG)
    assert [pid_in(tmp_path / f"pid{rank}") for rank in range(3)] == pids


@on("hadoop", "secure")
def test_instances_share_containers_and_nothing_else(cluster, tmp_path):
    script = f"""
        echo rank $MOHAIR_RANK sees: $(ls -A . $TMPDIR | grep -v :$)
        touch left $TMPDIR/left
        for pid in $(cat {tmp_path}/$CONTAINER_ID 2>/dev/null); do kill -0 $pid 2>/dev/null && echo survivor; done
        setsid sleep 300 >/dev/null 2>&1 &
        echo $! >{tmp_path}/$CONTAINER_ID
        exit $((MOHAIR_RANK % 3))
    """
    app = cluster.submit(Job(script=script, instances=60, memory="3 GiB", allow_failures=True))
    assert "40 of 60 instances failed" in app.wait(LONG).diagnostics
    outcomes = sorted(app.outcomes(), key=lambda each: each.rank)
    assert [(each.rank, each.exit_status) for each in outcomes] == [(rank, rank % 3) for rank in range(60)]
    assert len({each.container for each in outcomes}) <= 30
    assert app.logs("stdout") == "".join(f"rank {rank} sees:\n" for rank in range(60))
    assert app.logs("stdout", rank=41) == "rank 41 sees:\n"
    assert not any(is_alive(pid_in(path)) for path in tmp_path.glob("container_*"))
    app.fetch("here")
    assert tree("here") == {f"main-{rank}/left": "" for rank in range(60)}


@on("hadoop", "secure")
@pytest.mark.parametrize("victim", ["mohair-master", "runner"])
def test_no_instance_runs_twice_when_a_process_of_ours_is_killed(cluster, tmp_path, victim):
    runs = tmp_path / "runs"
    script = f"echo $MOHAIR_RANK >>{runs}; [ -e {tmp_path}/killed ] || sleep 0.02"
    with cluster.submit(Job(script=script, instances=400, memory="3 GiB", allow_failures=True)) as app:
        until(lambda: len(lines_of(runs)) > 100, LONG)
        process_of(app, victim).kill()
        (tmp_path / "killed").touch()
        status = app.wait(LONG).roles["main"]
        outcomes = list(app.outcomes())
    ran = Counter(map(int, lines_of(runs)))
    assert set(ran.values()) == {1}
    assert sorted(each.rank for each in outcomes) == list(range(400))
    assert all(each.rank in ran or each.exit_status for each in outcomes)
    assert status.succeeded + status.failures == 400
    assert status.failures < 100


@on("hadoop", "secure")
def test_a_project_runs_in_its_copy_and_its_results_come_back(run, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / ".gitignore").write_text("ignored\n")
    (project / "ignored").touch()
    (project / "neighbour.py").write_text("WEIGHTS = 'weights'")
    (project / "train.py").write_text(
        "import os, neighbour\n"
        "assert not os.path.exists('ignored')\n"
        "open('model', 'w').write(neighbour.WEIGHTS)\n"
        "open('log', 'w').write('log')\n"
    )
    said = run("run", "--workdir", "project", "--output", "model", "--", sys.executable, "train.py").stderr
    assert re.search(r"mohair: 10 \w+ of results are kept until [\d-]+; `mohair fetch", said)
    assert (tmp_path / "model").read_text() == "weights"
    app = id_in(said)
    assert "results are kept until" in run("status", app).stdout
    run("fetch", app, "--to", "all", "--delete")
    assert tree(tmp_path / "all") == {"model": "weights", "log": "log"}
    assert "were deleted" in run("fetch", app, "--to", "again", code=1).stderr
    assert (
        "no instance that succeeded left the output model"
        in run("run", "--output", "model", "true", code=1).stderr.lower()
    )


@on("hadoop", "secure")
def test_a_job_that_leaves_nothing_says_nothing_of_results(run, tmp_path):
    assert run("run", "--name", tmp_path.name, "true").stderr == ""
    until(lambda: [app["final_status"] for app in run.json("apps") if app["name"] == tmp_path.name] == ["SUCCEEDED"])
    done = run("run", "--chdir", str(tmp_path), "sh", "-c", "pwd; echo here >left")
    assert (done.stdout, done.stderr, (tmp_path / "left").read_text()) == (f"{tmp_path}\n", "", "here\n")


@on("hadoop", "secure")
@pytest.mark.long
def test_a_killed_jobs_results_are_kept_however_long_they_take(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("mohair.jobs.client._STOPPING_S", 1)
    script = f"trap '' TERM; echo early >checkpoint; ({held(tmp_path)})"
    app = cluster.submit(Job(script=script))
    pid_in(tmp_path / "pid0")
    until(lambda: running(app))
    app.kill()
    app.fetch("here")
    assert tree("here") == {"checkpoint": "early\n"}


@on("hadoop", "secure")
def test_the_results_of_a_container_that_its_node_stops_are_among_its_logs(cluster, tmp_path):
    app = cluster.submit(Job(script=f"echo early >checkpoint; ({held(tmp_path)})"))
    pid_in(tmp_path / "pid0")
    process_of(app, "runner").terminate()
    with pytest.raises(mohair.JobFailedError, match="143"):
        app.wait(LONG)
    with pytest.raises(mohair.MohairError, match="go only with those"):
        app.fetch("here", delete=True)
    assert tree("here") == {"checkpoint": "early\n"}


@on("hadoop", "secure")
@pytest.mark.long
def test_a_job_outlives_its_commands_suspension_and_not_its_death(run, tmp_path):
    program = f"import os; print('printed'); os.system({held(tmp_path)!r})"
    with run.start("run", "-n", "2", "--memory", "5GiB", "--", sys.executable, "-c", program) as process:
        try:
            assert process.stdout.readline() == "printed\n"
            process.send_signal(signal.SIGSTOP)
            (tmp_path / "go0").touch()
            pid = pid_in(tmp_path / "pid1")  # It had to wait for the first.
            process.send_signal(signal.SIGCONT)
            assert process.stdout.readline() == "printed\n"
        finally:
            process.kill()
    until(lambda: not is_alive(pid))


@on("hadoop", "secure")
def test_with_no_usable_python_each_instance_has_a_container(run, tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\n[ "$4" != runner ] && exec {sys.executable} "$@"')
    python.chmod(0o755)
    job = {"script": "echo $CONTAINER_ID; echo $MOHAIR_RANK >left", "instances": 5, "memory": "4 GiB"}
    (tmp_path / "job.json").write_text(json.dumps(job | {"master_python": str(python)}))
    done = run("run", "job.json")
    assert len(set(done.stdout.split())) == 5
    run("fetch", id_in(done.stderr), "--to", "here")
    assert tree(tmp_path / "here") == {f"main-{rank}/left": f"{rank}\n" for rank in range(5)}


@on("hadoop")
@pytest.mark.parametrize("staging", ["/proc/unwritable", "/proc/self/cwd/unseen-by-the-node"])
def test_a_job_does_without_staging(run, tmp_path, staging):
    settings = read_endpoints(Path(run.env["HADOOP_CONF_DIR"])).properties.expanded()
    run.env["HADOOP_CONF_DIR"] = str(conf_with(tmp_path, settings | {"mohair.staging-dir": staging}))
    run("run", "--output", "left", "sh", "-c", f"echo ran >>{tmp_path}/runs; echo result >left")
    assert (lines_of(tmp_path / "left"), lines_of(tmp_path / "runs")) == (["result"], ["ran"])


@on("secure")
@pytest.mark.long
def test_an_array_runs_through_a_failover(cluster, secure_hadoop, tmp_path):
    runs = tmp_path / "runs"
    script = f"echo $MOHAIR_RANK >>{runs}; [ -e {tmp_path}/over ] || sleep 0.2"
    with cluster.submit(Job(script=script, instances=400, memory="3 GiB")) as app:
        until(lambda: len(lines_of(runs)) > 10, LONG)
        secure_hadoop.failover()
        (tmp_path / "over").touch()
        app.wait(LONG)
    assert sorted(map(int, lines_of(runs))) == list(range(400))


@on("secure")
def test_a_job_survives_a_failover(run, secure_hadoop, tmp_path):
    # The second try needs a container from the new manager.
    script = f"echo before; {held(tmp_path)}; echo after; [ $MOHAIR_RANK = 0 ] || [ $(wc -l <pid1) = 2 ]"
    with run.start("run", "-n", "2", "--retries", "1", "sh", "-c", script) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["before\n"] * 2
        secure_hadoop.failover()
        for rank in range(2):
            (tmp_path / f"go{rank}").touch()
        assert sorted(process.stdout.read().split()) == ["after", "after", "after", "before"]
    assert process.returncode == 0
    assert len((tmp_path / "pid0").read_text().split()) == 1


@on("hadoop")
def test_a_gang_on_hadoop_gives_back_what_it_holds_and_tries_again(run, tmp_path):
    (tmp_path / "gang.yaml").write_text("{gang: true, gang_patience: 1.5s, instances: 5, script: echo started}")
    with run.start("run", "--memory", "4GiB", "sh", "-c", held(tmp_path)):
        pid_in(tmp_path / "pid0")
        with run.start("run", "gang.yaml") as gang:
            assert any("of the gang's 5 containers came" in line for line in gang.stderr)
            (tmp_path / "go0").touch()
            assert gang.communicate()[0] == "started\n" * 5
    assert gang.returncode == 0


@on("secure")
def test_one_who_acts_for_another_still_sees_the_output(run, tmp_path):
    (tmp_path / "job.yaml").write_text("{user: bob, script: echo $USER}")
    assert run("run", "job.yaml").stdout == "bob\n"


@pytest.mark.parametrize(
    "kind",
    [pytest.param("mohair", marks=pytest.mark.slow), pytest.param("secure", marks=pytest.mark.interop)],
    indirect=True,
)
def test_a_dask_computation(kind):
    from mohair.dask import YarnCluster

    sizes = {"worker_memory": "1GiB", "scheduler_memory": "1GiB"}
    with YarnCluster(f"python://{sys.executable}", **sizes) as cluster, cluster.get_client() as client:
        cluster.scale(1)
        client.wait_for_workers(1, timeout=LONG)
        assert client.submit(sum, client.map(abs, range(-100, 0))).result(LONG) == 5050
    with mohair.connect() as connection:
        assert connection.application(cluster.app_id).wait(LONG).final_status == "SUCCEEDED"
