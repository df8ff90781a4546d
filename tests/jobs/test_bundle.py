import ast
import importlib.util
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import msgspec
import pytest

from mohair.controller.ranks import Ranks
from mohair.controller.record import JobRecord, Worker
from mohair.jobs import bundle
from mohair.jobs.master_state import MasterJob
from mohair.jobs.runner_calls import NumberedCalls, NumberedReply
from mohair.jobs.runner_start import BUNDLE, RunnerCommand, RunnerOrder, RunnerPoll, RunnerStart
from mohair.model import job_reports as bodies
from mohair.model import tunnels
from mohair.model.batches import Batch, BatchReport, GangRank, InstanceEnd
from mohair.model.ids import Address, ContainerId, NodeId
from mohair.model.jobs import CallerContext, Follower, JobLaunch, JobSpec, Place, Program, PythonEnvironment, RoleSpec
from mohair.model.records import ExitStatus, FinalStatus
from mohair.model.requests import FileKind, LocalFile
from mohair.model.resources import GPU, Resource

CONTAINER, NODE = ContainerId.parse("container_1_0002_01_000004"), NodeId("host", 5)
OUTCOME = bodies.Outcome(FinalStatus.FAILED, 3, "Instance 3 failed.", "caf\u00e9 \U0001f9f6\n")
FILE = LocalFile(scheme="hdfs", path="/a b", size_bytes=1 << 40, modified_ms=7, kind=FileKind.ARCHIVE)
PROGRAM = Program(argv=(b"\xff", b""), files={"f": FILE}, python=PythonEnvironment(b"f", is_shipped=True))
CALLER = CallerContext(env=b"A=1", umask=0, limits={"RLIMIT_CORE": (0, -1)}, cpus=(1,))
ROLE = RoleSpec(size=Resource(1, 2, ((GPU, 3),)), places=(Place(NODE, "/rack"),))
BATCH = Batch(container=CONTAINER, node=NODE, role="a", number=1, first=3, role_size=9, gang=GangRank(0, 0, 1, "h", 2))
ENDS = (InstanceEnd(3, ExitStatus.ABORTED, why="why", outputs=("o",)),)
RUNNING = (bodies.Instance("a", 3, CONTAINER, NODE),)
STATUS = bodies.RoleStatus(instances=2, waiting=1, running=RUNNING, succeeded=0, failures=0, last_failure="")
ACTIONS = (
    tunnels.Open(purpose=tunnels.Purpose.EXEC, argv=(b"a",), terminal=tunnels.Terminal(b"vt220", 1, 2)),
    *(tunnels.Read((0, 1)), tunnels.Write(0, b""), tunnels.Control(), tunnels.Control(close=True)),
)
EXCHANGED = [
    MasterJob(
        spec=JobSpec(version=2, roles={"a": ROLE}, follower=Follower("m", 1, "2")),
        launch=JobLaunch(programs={"a": PROGRAM}, caller=CALLER),
        runner=RunnerCommand("python3", "-I", {}),
        bundle=FILE,
        staging={"A": "1"},
    ),
    RunnerStart(
        batch=BATCH, program=PROGRAM, caller=None, outputs=(), is_only_role=True, master=Address("h", 1), staging={}
    ),
    RunnerPoll(CONTAINER, 1, BatchReport(CONTAINER, 1, ENDS)),
    RunnerOrder(BATCH),
    NumberedCalls(CONTAINER, tuple((7, tunnels.TunnelCall("t", action, RUNNING[0])) for action in ACTIONS)),
    NumberedReply(7, tunnels.TunnelReply(is_done=True, output=(b"\xff", b""), exit_code=0)),
    JobRecord({"a": Ranks(4, returned=[(1, 2)], failures_by_rank={3: 1})}, [Worker(BATCH, 1)], outcome=OUTCOME),
    bodies.JobChange(instances=0, dismiss=(CONTAINER,), outcome=OUTCOME),
    bodies.StoreWrite("key", None),
    bodies.FollowReply(
        bodies.JobEvents([(CONTAINER, NODE)], ["note"], [bodies.Ends("a", CONTAINER, 0, ENDS)]),
        4,
        bodies.JobSummary(roles={"a": STATUS}, outcome=OUTCOME, nodes=(NODE,)),
    ),
]


@pytest.fixture(scope="module")
def in_bundle(tmp_path_factory):
    """Runs Python code as a node does: with the unpacked bundle, and no installed package."""
    directory = tmp_path_factory.mktemp("bundle")
    bundle.write(directory / "bundle.zip")
    with zipfile.ZipFile(directory / "bundle.zip") as archive:
        archive.extractall(directory)

    def run(code, data=b""):
        command = [sys.executable, "-I", "-S", "-c", f"import sys; sys.path.insert(0, '.'); {code}"]
        return subprocess.run(command, cwd=directory, input=data, stdout=subprocess.PIPE, check=True).stdout

    return run


def imported_by(module, found):
    """Adds `module` to `found`, with all of ours that it may import, inside functions too."""
    found.add(module)
    tree = ast.parse(Path(importlib.util.find_spec(module).origin).read_text())
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("mohair."):
            is_package = importlib.util.find_spec(node.module).submodule_search_locations
            names = [f"{node.module}.{each.name}" for each in node.names] if is_package else [node.module]
            for name in set(filter(importlib.util.find_spec, names)) - found:
                imported_by(name, found)
    return found


@pytest.mark.slow
def test_every_module_that_a_master_may_import_loads_from_the_bundle(in_bundle):
    modules = sorted(imported_by("mohair.jobs.__main__", set()) - {"mohair.storage.native"})  # That needs the extra.
    assert "mohair.storage.webhdfs" in modules
    assert in_bundle(f"import {', '.join(modules)}, msgspec; print(msgspec.Struct.__module__)") == b"msgspec\n"


def test_a_runner_starts_without_the_costly_modules(in_bundle):
    code = "import mohair.jobs.container_runner; print(*{'asyncio', 'google.protobuf', 'ssl'} & sys.modules.keys())"
    assert in_bundle(code) == b"\n"


def test_the_bundles_msgspec_reads_and_writes_what_the_real_one_does(in_bundle):
    kinds = tuple(map(type, EXCHANGED))
    code = "".join(f"from {kind.__module__} import {kind.__name__}; " for kind in kinds)
    code += f"from msgspec import json; kind = tuple[{', '.join(kind.__name__ for kind in kinds)}]; "
    code += "sys.stdout.buffer.write(json.encode(json.decode(sys.stdin.read(), type=kind)))"
    written = in_bundle(code, msgspec.json.encode(EXCHANGED))
    assert msgspec.json.decode(written, type=tuple[kinds]) == tuple(EXCHANGED)


def test_a_node_with_no_python_on_its_path_lends_its_agents_unless_the_job_names_one(tmp_path):
    (tmp_path / BUNDLE).mkdir(parents=True)
    (tmp_path / BUNDLE / "__main__.py").write_text("print('started')")
    (tmp_path / "sh").symlink_to(shutil.which("sh"))

    def start(python):
        env = {"PATH": str(tmp_path), "NM_PYTHON": sys.executable, "NM_HOST": "there"}
        return subprocess.run(bundle.command(python), env=env, cwd=tmp_path, capture_output=True, text=True)

    assert start(None).stdout == "started\n"
    assert "as /no/python on its node, and there has none" in start("/no/python").stderr
