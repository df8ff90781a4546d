"""The manual's commands and programs, run as they are written. Those that need Java are in tests/interop."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mohair.config.properties import as_xml
from tests.manual.pages import ROOT, block
from tests.recovery.rack import Daemon, is_listening, loopback_addresses
from tests.support import tree, until

pytestmark = pytest.mark.slow

FOUR_GPUS = ("resource-type.yarn.io/gpu=4", "resource.memory-mb=16384")
NODE = [f"--set=yarn.nodemanager.{setting}" for setting in FOUR_GPUS]
TRAIN = "import os; print('rank', os.environ['MOHAIR_RANK']); open('model.pt', 'w')"
TRAINED = [f"rank {rank}" for rank in range(4)]
QUEUES = {"queues": "etl,adhoc", "etl.capacity": "75", "adhoc.capacity": "25", "adhoc.maximum-capacity": "50"}
ONLY_ETL = ("queues=etl", "etl.capacity=100")
DEBIANS_PYTHON = "/usr/bin/python3"


@pytest.fixture
def shell(own_mohair, tmp_path):
    """Runs a script among the files that the manual speaks of, and returns all that it printed."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "train.py").write_text(TRAIN)
    queues = {f"yarn.scheduler.capacity.root.{key}": value for key, value in QUEUES.items()}
    (tmp_path / "capacity-scheduler.xml").write_text(as_xml(queues))
    own_mohair.env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}

    def run(script):
        options = {"env": own_mohair.env, "cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["bash", "-ec", script], text=True, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


@pytest.fixture
def python(shell, tmp_path):
    def run(source):
        (tmp_path / "program.py").write_text(source)
        return shell("python program.py")

    return run


@pytest.fixture
def up(own_mohair):
    """A cluster with four GPUs. Returns the address of its web port."""
    return re.search(r"http://(\S+)", own_mohair("up", "--detach", *NODE).stderr)[1]


def ranks(said):
    return sorted(re.findall(r"rank \d", said))


def typed(transcript):
    return re.findall(r"(?m)^\$ (.*)", transcript)


def test_a_job(shell, up):
    assert ranks(shell(block("jobs", "mohair run -n 4"))) == TRAINED


def test_getting_in(shell, python, up):
    assert shell(block("getting-in", "mohair exec")).split()[1:] == ["1"]
    assert shell(block("getting-in", "--stdin")).split() == ["1000000"]
    assert python(block("getting-in", "app.attach")).split() == ["b'0\\n'", "2"]


def test_a_project_and_its_results(shell, up, tmp_path):
    (tmp_path / "model.py").write_text("weights = '42'")
    (tmp_path / "train.py").write_text("import model; open('model.pt', 'w').write(model.weights); open('log', 'w')")
    shell(block("files", "mohair fetch"))
    assert (tmp_path / "model.pt").read_text() == "42"
    assert tree(tmp_path / "run-1") == {"model.pt": "42", "log": ""}


def test_a_sweep(shell, up, tmp_path):
    (tmp_path / "train.py").write_text("import sys; print(sys.argv[2])")
    assert sorted(shell(block("sweeps", "--each")).split()) == ["0.001", "0.01", "0.1"]


def test_pipelines(shell, up, tmp_path):
    for step in ("prepare", "train", "report"):
        (tmp_path / f"{step}.py").write_text(f"print('{step}', file=open('steps', 'a'))")
    (tmp_path / "job.yaml").write_text(block("pipelines", "roles:"))
    shell(block("pipelines", "--after") + "mohair run job.yaml")
    assert (tmp_path / "steps").read_text().split() == ["prepare", *["train"] * 4, "report", "prepare", *["train"] * 4]


def test_gangs_that_train(shell, up):
    assert shell(block("checkpoints", "resuming_gang")).count("try 0: from step 0") == 2
    assert ranks(shell(block("checkpoints", "-n 4"))) == TRAINED


def test_managing(shell, up):
    shell("mohair run --detach --gpus 4 sleep 300; mohair run --detach --gpus 4 --name sweep-a true; mohair run true")
    assert re.findall("RUNNING|WAITING", shell(block("managing", "mohair apps"))) == ["RUNNING", "WAITING", "WAITING"]
    assert "1 job running, 1 waiting" in shell(block("managing", "mohair top"))
    assert "released" in shell(block("managing", "mohair hold"))
    assert "has the priority -5" in shell(block("managing", "mohair priority"))
    assert "cluster full: 1 application" in shell(*typed(block("managing", "$ mohair why")))
    shell("mohair kill --now 1")
    assert shell(block("managing", "mohair wait")) == ""


def test_usage(shell, python, up, tmp_path):
    said = shell("mohair run true\n" + block("usage", "mohair usage"))
    assert "GiB HOURS" in said
    assert '"queue": "root.default"' in said
    assert (tmp_path / "january.csv").read_text().startswith("name,memory_gib_hours,")
    assert python(block("usage", "cluster.usage")).split() == ["root.default", "1", "0.0"]


def test_a_rerun(shell, up, tmp_path):
    shell("mohair run -n 3 --keep-going -- sh -c 'echo rank $MOHAIR_RANK; [ $MOHAIR_RANK != 1 -o -e ok ]' || touch ok")
    assert ranks(shell(block("sweeps", "mohair rerun").replace("7", "1"))) == ["rank 1"]


def test_the_readmes_jobs(shell, up):
    said = shell(block("README", "mohair logs"))
    assert sorted(re.findall(r"(?m)^rank \d$", said)) == sorted([*TRAINED[:2], *TRAINED, TRAINED[0]])
    assert "fetched 1 file" in said


def test_the_guide_to_experiments(shell, tmp_path):
    program = tmp_path / "train.py"
    program.write_text("import sys; assert sys.argv[1] != '1', 'diverged'; open('loss', 'w').write(sys.argv[1])")
    shell(block("guide-experiments", "train.py 0.01"))
    assert "failed: rank 3" in shell(block("guide-experiments", "--keep-going").strip() + " || true")
    program.write_text(program.read_text().replace("!= '1'", ""))
    assert "AssertionError: diverged" in shell(block("guide-experiments", "mohair rerun"))
    assert (tmp_path / "loss").read_text() == "1"
    shell(block("guide-experiments", "mohair fetch"))
    rates = (tmp_path / "rates.txt").read_text().split()
    assert tree(tmp_path / "results") == {f"main-{rank}/loss": rate for rank, rate in enumerate(rates)}


def test_checking_a_queue_file(shell):
    command, *output = block("queue-files", "queues check").splitlines()
    assert shell(f"{typed(command)[0]} 2>/dev/null").splitlines() == output


def test_comparing_queue_files(shell, tmp_path):
    (tmp_path / "new.xml").write_text("\n".join(f"yarn.scheduler.capacity.root.{each}" for each in ONLY_ETL))
    command, *output = block("queue-files", "queues diff").splitlines()
    assert shell(f"! {typed(command)[0]} 2>/dev/null").splitlines() == output


def test_draining(shell, up):
    said = shell("\n".join(typed(block("scheduling", "mohair drain"))).replace("gpu7", "127.0.0.1"))
    assert re.search("is in use again|may join again", said)


def test_submitting_from_python(python, up, own_mohair):
    python(block("README", "mohair.connect"))
    python(block("job-specs", "mohair.connect"))
    python(block("python", "echo hello"))
    assert python(block("python", "manager.resize")) == "2 GiB, 1 vcore 143\n"
    assert [app["final_status"] for app in own_mohair.json("apps")] == ["SUCCEEDED"] * 4


def test_the_handle_blocking_and_with_asyncio(python, up):
    assert python(block("python", "app.logs")).split() == ["0", "0", "1", "2"]
    assert sorted(python(block("python", "connect_async")).splitlines()) == ["0 0", "1 0", "2 0"]


def test_a_job_file_and_its_store(shell, up, tmp_path):
    (tmp_path / "job.yaml").write_text(block("job-specs", "roles:"))
    (tmp_path / "store.py").write_text("import signal; signal.pause()")
    preamble = "import mohair, os\nhost, port = 'rank', os.environ['MOHAIR_RANK']\n"
    (tmp_path / "train.py").write_text(preamble + block("job-specs", "mohair.current") + "print(address)")
    assert len(re.findall(r"rank:\d", shell("mohair run job.yaml"))) == 4


def test_the_fixtures(shell, tmp_path):
    own = block("python", "mohair.testing") + "\ndef test_own(cluster):\n    assert cluster.conf_dir.exists()\n"
    (tmp_path / "test_it.py").write_text("import pytest\n" + block("python", "mark.yarn_cluster") + own)
    assert "2 passed" in shell("pytest test_it.py")


def test_rest(shell, up, own_mohair):
    script = block("rest", "new-application").replace("mohair up --detach\n", "") + block("rest", "after=")
    shell(script.replace("127.0.0.1:8088", up).replace("curl -s", "curl -sf"))
    assert [app["state"] for app in own_mohair.json("apps")] == ["KILLED"]


def test_simulating(shell, python, tmp_path):
    for script in {block("README", "mohair sim"), block("simulator", "mohair sim")}:
        assert "The report is result/report.html" in shell(script)
    said = python("import os; os.chdir('examples/simulator')\n" + block("simulator", "import simulate"))
    assert [line.split()[0] for line in said.splitlines()] == ["current", "proposed"]


@pytest.mark.long
def test_the_guide_to_queues(shell, own_mohair, tmp_path):
    """A short job of the analysts waits behind a long one, until their queue's ordering is fair."""
    queues = {
        "queues": "etl,analysts",
        "etl.capacity": "50",
        "analysts.capacity": "50",
        "analysts.maximum-capacity": "50",
    }
    queues = {f"yarn.scheduler.capacity.root.{key}": value for key, value in queues.items()}
    (tmp_path / "capacity-scheduler.xml").write_text(as_xml(queues))
    own_mohair("up", "--detach", "--conf", str(tmp_path), "--set=yarn.nodemanager.resource.memory-mb=4096")
    with own_mohair.start(*block("guide-queues", "mohair record").split()[1:], cwd=tmp_path) as recorder:
        until((tmp_path / "monday" / "until").exists)
        shell("mohair run --detach --queue etl sleep 3; mohair run --detach --queue analysts -n 16 sleep 2")
        shell("mohair run --queue analysts sleep 2; mohair wait 1 2; mohair run --queue etl sleep 2")
        recorder.terminate()
    assert "as-it-was/report.html" in shell(block("guide-queues", "mohair sim"))
    shell(block("guide-queues", "mohair tune").replace("<2m", "<6s"))
    assert "the cluster now has the queues of" in shell(block("guide-queues", "mohair queues diff"))
    assert (tmp_path / "tuned" / "tuned.xml").read_text() != (tmp_path / "capacity-scheduler.xml").read_text()


def test_the_broker(shell, python, up, own_mohair):
    assert python(block("broker", "Broker()") + "    print(held.status)") == "RELEASED\n"
    serve, register = typed(block("broker", "curl"))
    with own_mohair.start(*serve.split()[1:-1], "--port=0") as broker:
        try:
            address = broker.stdout.readline().strip()
            assert json.loads(shell(register.replace("127.0.0.1:15000", address))).keys() == {"handle", "lease_ms"}
        finally:
            broker.terminate()


def test_dask(shell, python, up):
    assert python(block("dask", "YarnCluster").replace("4GiB", "512MiB").replace("10", "2")).endswith("3\n")
    assert "78498 primes" in shell("python examples/dask_session.py")


def test_functions(python, up):
    assert python(block("functions", "as_completed")).split() == ["328350", "5000050000"]
    assert python(block("functions", "joblib.Parallel")) == "[1, 2, 4, 8]\n"


def test_torch(shell, up):
    if subprocess.run([DEBIANS_PYTHON, "-c", "import torch"] if os.path.exists(DEBIANS_PYTHON) else "false").returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Debian's python3-torch")
    (command,) = re.findall(r"mohair run .*", (ROOT / "examples" / "torch_all_reduce.py").read_text())
    assert shell(command.replace("python", DEBIANS_PYTHON)).count("the sum is 10") == 4


def test_a_rack(shell, own_mohair, tmp_path):
    steps = block("guide-rack", "token secret") + block("guide-rack", "mohair node")
    steps += block("guide-rack", "token issue")
    (host,) = loopback_addresses(1)
    steps = steps.replace("head.example.org", host).replace("/etc/mohair/", "")
    with contextlib.ExitStack() as daemons:
        for step in (line.partition("#")[0].strip() for line in steps.splitlines()):
            if step.split()[1] in ("manager", "node"):
                command = step.split() + (NODE if "--join" in step else [])
                daemons.callback(Daemon(tmp_path, host, command, env=own_mohair.env).start().stop)
                until(lambda: is_listening(host, 8032))
            elif step.split()[1] == "token":
                shell(step)
        until(lambda: own_mohair.json("nodes"))
        assert ranks(shell("export MOHAIR_HOME=~/anns\n" + block("guide-rack", "mohair login"))) == TRAINED
        assert [app["user"] for app in own_mohair.json("apps")] == ["ann"]
