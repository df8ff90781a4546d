import ast
import importlib.util
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import msgspec
import pytest

from mohair.jobs import bundle
from mohair.jobs.control_protocol import Event, Reply, Request, Verb
from mohair.jobs.controller import Checkpoint
from mohair.jobs.plan import Instance, Outcome, Plan, RolePlan, RoleStatus
from mohair.jobs.role_state import RoleState
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import FinalStatus
from mohair.model.requests import FileKind, Launch, LocalFile
from mohair.model.resources import GPU, Resource

INSTANCE = Instance("worker", 3, ContainerId.parse("container_1_0002_01_000004"), NodeId("host", 5))
OUTCOME = Outcome(FinalStatus.FAILED, 3, "Instance 3 failed.", "caf\u00e9 \U0001f9f6\n")
FILE = LocalFile(scheme="hdfs", path="/a b", size_bytes=1 << 40, modified_ms=7, kind=FileKind.ARCHIVE)
ROLE = RolePlan(
    launch=Launch("run", env={"A": "1"}, files={"f": FILE}, tokens=b"\0\xff"), size=Resource(1, 2, ((GPU, 3),))
)
EXCHANGED = [
    Plan(roles={"worker": ROLE}, gang=True, timeout_ms=5),
    Checkpoint({"worker": RoleState(4, failures_by_rank={3: 1}, again=[3])}, (INSTANCE,), (), 9, OUTCOME),
    Request(Verb.PUT, name="key", value=b"\0\xff", wait_s=1.5, containers=(INSTANCE.container,), outcome=OUTCOME),
    Reply(
        roles={"a": RoleStatus(instances=2, waiting=1, running=(INSTANCE,), succeeded=0, failures=0, last_failure="")},
        events=(Event(started=(INSTANCE.container, INSTANCE.node)), Event(note="n"), Event(outcome=OUTCOME)),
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


def test_every_module_that_a_master_may_import_loads_from_the_bundle(in_bundle):
    modules = sorted(imported_by("mohair.jobs.managed", set()) - {"mohair.storage.native"})  # That needs the extra.
    assert "mohair.storage.webhdfs" in modules
    assert in_bundle(f"import {', '.join(modules)}, msgspec; print(msgspec.Struct.__module__)") == b"msgspec\n"


@pytest.mark.parametrize("value", EXCHANGED, ids=lambda value: type(value).__name__)
def test_the_bundles_msgspec_reads_and_writes_what_the_real_one_does(in_bundle, value):
    kind = type(value)
    code = f"from msgspec import json; from {kind.__module__} import {kind.__name__} as kind; "
    code += "sys.stdout.buffer.write(json.encode(json.decode(sys.stdin.read(), type=kind)))"
    assert msgspec.json.decode(in_bundle(code, msgspec.json.encode(value)), type=kind) == value


def test_a_node_with_no_python_on_its_path_lends_its_agents_unless_the_job_names_one(tmp_path):
    (tmp_path / bundle.NAME).mkdir()
    (tmp_path / bundle.NAME / "__main__.py").write_text("print('started')")
    (tmp_path / "sh").symlink_to(shutil.which("sh"))

    def start(python):
        env = {"PATH": str(tmp_path), "NM_PYTHON": sys.executable, "NM_HOST": "there"}
        return subprocess.run(bundle.command(python), env=env, cwd=tmp_path, capture_output=True, text=True)

    assert start(None).stdout == "started\n"
    assert "as /no/python on its node, and there has none" in start("/no/python").stderr
