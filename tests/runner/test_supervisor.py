"""What survives the death of an agent, a supervisor or a runner, and what must not."""

import math
import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from mohair.model.batches import BatchReport, InstanceEnd
from mohair.model.errors import StoreError
from mohair.model.records import ExitStatus
from mohair.node.supervisor import client, journal
from mohair.node.supervisor.messages import (
    LEASE_EXPIRED,
    Command,
    Ended,
    Forget,
    Lease,
    Limits,
    NewPath,
    Start,
    SupervisedContainer,
)
from mohair.system import cgroup_tree, host
from mohair.system.accounts import Account, can_act_as_others
from mohair.system.common import ProcessTree, uptime_s
from tests.runner.rig import Agent, new_container, packed
from tests.support import is_alive, is_frozen, until

SLEEPS = "echo $$; exec sleep 60"
ESCAPES = "setsid sh -c 'echo $PPID $$; exec sleep 60' & exec sleep 60"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def new_agent(tmp_path):
    """Replaces the agent. The directory's name is too long for a socket's address."""
    (root := tmp_path / ("long" * 25)).mkdir()
    agents = []

    def new():
        if agents:
            agents.pop().close()
        agents.append(Agent(root))
        return agents[0]

    yield new
    for agent in agents:
        agent.close()


@pytest.fixture
def cgroup():
    try:
        return cgroup_tree.claim().child(f"mohair-test-{os.getpid()}")
    except OSError as error:
        pytest.skip(str(error))


def supervisor_of(agent, container):
    return psutil.Process(agent.until(lambda: agent.trees.get(container)).leader).ppid()


def test_a_new_agent_learns_what_runs_and_what_has_ended_until_it_forgets(new_agent):
    agent = new_agent()
    incarnation, lease = agent.supervisor.incarnation, Lease(uptime_s(), 600)
    agent.call("set_lease", lease)
    ended, running = agent.run("exit 3", record=b"mine").container, agent.start(SLEEPS)
    (pid,), supervisor = agent.pids(running), supervisor_of(agent, running)

    agent = new_agent()
    first, second = agent.supervisor.containers
    assert (first.id, first.record, first.end.exit_status, second.id, second.end) == (ended, b"mine", 3, running, None)
    assert (agent.supervisor.incarnation, agent.supervisor.lease) == (incarnation, lease)
    assert pid in host.members([second.tree])[second.tree]
    agent.call("forget", ended, running)
    agent.call("stop", running, ExitStatus.PREEMPTED, "Wanted", 5)
    end = agent.end(running)

    agent = new_agent()
    assert [each.end for each in agent.supervisor.containers] == [end]
    assert agent.supervisor.incarnation == incarnation
    agent.close()
    until(lambda: not is_alive(supervisor))


def test_a_runner_is_reused_and_nothing_secret_reaches_the_disk(new_agent):
    agent = new_agent()
    containers = [agent.run("true", program={"env": packed(KEY="hunter2")}).container for _ in range(3)]
    assert len({agent.trees[each].leader for each in containers}) == 1
    assert not any(b"hunter2" in path.read_bytes() for path in agent.root.rglob("*") if path.is_file())
    assert (agent.root / "supervisor").stat().st_mode & 0o777 == 0o700


@on_linux
@pytest.mark.parametrize("victims", ["supervisor", "runner", "supervisor and runner"])
def test_a_container_dies_with_its_supervisor_or_its_runner(new_agent, victims):
    agent = new_agent()
    container = agent.start(ESCAPES)
    (main, escaped), supervisor = agent.pids(container), supervisor_of(agent, container)
    os.kill(runner := agent.trees[container].leader, signal.SIGSTOP)  # So that only the kernel can act.
    os.kill(supervisor, signal.SIGSTOP)
    for name, pid in ("runner", runner), ("supervisor", supervisor):
        if name in victims:
            os.kill(pid, signal.SIGKILL)
    until(lambda: not is_alive(main))
    with suppress(ProcessLookupError):
        os.kill(supervisor, signal.SIGCONT)
    end = agent.end(container)
    assert not is_alive(escaped)
    assert not is_alive(runner)
    assert end.exit_status == ExitStatus.ABORTED
    assert not end.report or end.report.running
    assert agent.printed("echo again") == "again\n"
    assert not agent.changes


@on_linux
def test_a_runner_ends_what_left_the_group_when_no_agent_is_there(new_agent):
    agent = new_agent()
    container = agent.start(ESCAPES)
    pids = [*agent.pids(container), agent.trees[container].leader]
    os.kill(supervisor_of(agent, container), signal.SIGKILL)
    until(lambda: not any(map(is_alive, pids)))


def test_a_container_that_a_dead_supervisor_never_read_never_began(new_agent):
    agent = new_agent()
    os.kill(supervisor := supervisor_of(agent, agent.run("true").container), signal.SIGSTOP)
    container = agent.start("true")
    os.kill(supervisor, signal.SIGKILL)
    assert agent.end(container).report == BatchReport(container, 1)


def test_containers_are_frozen_by_their_own_expiries_with_no_agent_and_thawed_by_a_renewal(new_agent):
    agent = new_agent()
    hidden = "(setsid env -i sleep 300 & echo $!) >/dev/stdout; wait; exec sleep 300"
    short, usual, unleased = (agent.start(hidden, expiry_s=each) for each in (1, 0, math.inf))
    pids = {each: agent.pids(each)[0] for each in (short, usual, unleased)}
    agent.call("set_lease", Lease(uptime_s() - 1, 600))
    until(lambda: is_frozen(pids[short]))
    assert not is_frozen(pids[usual])
    agent.call("set_lease", Lease(uptime_s() - 539.9, 600))
    agent.close()
    until(lambda: is_frozen(pids[usual]))
    assert not is_frozen(pids[unleased])

    agent = new_agent()
    end = agent.run("true")
    assert (end.exit_status, end.why, end.report) == (*LEASE_EXPIRED, BatchReport(end.container, 1))
    agent.call("set_lease", Lease(uptime_s() + 600, 600))
    until(lambda: not any(map(is_frozen, pids.values())))
    assert all(map(is_alive, pids.values()))
    for each in pids:
        agent.call("stop", each, -106, "", 0)
    assert [agent.end(each).exit_status for each in pids] == [-106] * 3


def test_a_frozen_container_that_is_killed_never_runs_again_and_one_with_a_grace_has_it(new_agent):
    agent = new_agent()
    script = "trap 'touch {}; exit' TERM; echo $$; while :; do sleep 300 & wait; done"
    killed, graced = (agent.start(script.format(agent.root / name)) for name in ("killed", "graced"))
    pids = [agent.pids(each)[0] for each in (killed, graced)]
    agent.call("set_lease", Lease(uptime_s() - 600, 600))
    until(lambda: all(map(is_frozen, pids)))
    agent.call("stop", killed, -106, "", 1)
    agent.call("stop", graced, -106, "", 30)
    agent.call("set_lease", Lease(uptime_s(), 600))
    assert [agent.end(each).exit_status for each in (killed, graced)] == [-106, -106]
    assert [(agent.root / name).exists() for name in ("killed", "graced")] == [False, True]


def test_a_command_s_output_goes_to_its_files_and_it_can_be_started_again(new_agent):
    agent, container = new_agent(), new_container()
    out, err = agent.root / "out", agent.root / "err"
    command = Command((b"/bin/sh", b"-c", b"echo $A; exit 5"), packed(A="b"), bytes(out), bytes(err))
    for _ in range(2):
        agent.call("start", Start(container=container, work=command))
        assert replace(agent.end(container), rusage=None) == Ended(container, 5)
        agent.call("forget", agent.ends.pop(container).container)
    assert (out.read_text(), err.read_text()) == ("b\nb\n", "")


@on_linux
def test_a_command_whose_output_is_lost_has_not_succeeded(new_agent):
    agent, container = new_agent(), new_container()
    command = Command((b"/bin/sh", b"-c", b"echo lost"), b"", b"/dev/full", b"/dev/full")
    agent.call("start", Start(container=container, work=command))
    assert agent.end(container).exit_status == 74


def test_a_path_that_cannot_be_made_is_named(new_agent):
    end = new_agent().run("true", paths=[NewPath(b"/dev/null/token", b"")])
    assert (end.exit_status, end.report.ends) == (ExitStatus.INVALID, ())
    assert "/dev/null/token" in end.why


def test_only_the_instance_that_goes_over_its_memory_fails(new_agent, cgroup):
    text = f"[ $MOHAIR_RANK != 1 ] || {{ {sys.executable} -Sc 'b\"x\" * (200 << 20)'; sleep 60; }}"
    agent, limits = new_agent(), Limits(memory_mib=64, over_memory="Too much")
    end = agent.run(text, batch={"count": 3, "keep_going": True}, cgroup=cgroup, limits=limits)
    assert [(each.exit_status, each.why) for each in end.report.ends] == [(0, ""), (-104, "Too much"), (0, "")]
    until(lambda: not any(map(os.path.exists, cgroup.directories)))


def test_no_instance_follows_one_that_left_files_in_its_limited_memory(new_agent, cgroup):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        text = f"[ $MOHAIR_RANK = 0 ] || head -c 20M /dev/zero >{file.name}"
        end = new_agent().run(text, batch={"count": 3}, cgroup=cgroup, limits=Limits(memory_mib=64))
    assert (end.exit_status, [each.exit_status for each in end.report.ends]) == (ExitStatus.ABORTED, [0, 0])


def test_a_cgroup_with_a_limit_is_passed_on_only_if_it_is_as_new(new_agent, cgroup):
    if cgroup.version == 2 and not os.path.exists(f"{os.path.dirname(cgroup.memory)}/memory.peak"):
        pytest.skip("needs a kernel that has a cgroup's peak")
    agent = new_agent()

    def group_of(name, text="true", mib=64):
        end = agent.run(f"{text} >&2", cgroup=cgroup.with_suffix(name), limits=Limits(memory_mib=mib))
        assert end.exit_status == 0
        return agent.trees[end.container].cgroup.removeprefix(cgroup.memory)

    assert [group_of("a"), group_of("b"), group_of("c", mib=128), group_of("d", mib=0)] == ["a", "a", "c", "d"]
    assert group_of("e", "dd if=/dev/zero of=/dev/null bs=20M count=1") == "a"
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        assert group_of("f", f"dd if=/dev/zero of={file.name} bs=1M count=4") == "f"
        assert group_of("g", f"mkdir {cgroup.memory}g/own") == "g"
    assert group_of("h") == "h"
    until(lambda: [name for name in "acdefgh" if os.path.exists(cgroup.memory + name)] == ["c", "d", "h"])


def test_a_container_that_runs_again_keeps_out_of_the_cgroup_that_it_passed_on(new_agent, cgroup):
    agent = new_agent()
    agent.run("true", cgroup=cgroup)
    heir = agent.start(SLEEPS, cgroup=cgroup.with_suffix("b"))
    agent.pids(heir)
    again = agent.run("true", cgroup=cgroup).container
    assert agent.trees[heir].cgroup == cgroup.memory != agent.trees[again].cgroup
    agent.call("stop", heir, 1, "", 0)
    agent.end(heir)


def test_an_idle_runner_s_cgroup_goes_after_its_supervisor_is_killed(new_agent, cgroup):
    agent = new_agent()
    container = agent.run("true", cgroup=cgroup).container
    supervisor = supervisor_of(agent, container)
    agent.call("forget", container)
    large = agent.run("true", record=bytes(2 << 20)).container  # So the journal is rewritten.
    os.kill(supervisor, signal.SIGKILL)
    assert [each.id for each in new_agent().supervisor.containers] == [large]
    assert not any(map(os.path.exists, cgroup.directories))


@pytest.mark.skipif(not can_act_as_others(), reason="needs root")
def test_a_runner_serves_one_account_in_one_cgroup(new_agent, cgroup):
    agent, runners = new_agent(), []
    for uid in 61001, 61002, 61001:
        cgroup = replace(cgroup, memory=f"{cgroup.memory}x", cpu=cgroup.cpu and f"{cgroup.cpu}x")
        account = Account("someone", uid, uid, (uid, 61009), "/")
        text = "id -u; id -G; umask; grep -c mohair-test /proc/self/cgroup; cat /proc/$PPID/environ 2>&-; exit 1"
        end = agent.run(text, account=account, cgroup=cgroup, program={"directory": b"/"})
        *identity, groups = end.report.ends[0].last_output.splitlines()[1:]
        assert (identity, int(groups) > 0) == ([str(uid), f"{uid} 61009", "0077"], True)
        runners.append(agent.trees[end.container].leader)
    assert runners[0] == runners[2] != runners[1]
    groups = [tree.cgroup for tree in agent.trees.values()]
    assert groups[0] == groups[2] != groups[1]
    agent.close()
    until(lambda: not any(map(os.path.exists, groups)))


def test_a_supervisor_of_another_version_is_named(new_agent, monkeypatch):
    agent = new_agent()
    container = agent.start(SLEEPS)
    agent.pids(container)
    monkeypatch.setattr(client, "PROTOCOL_VERSION", 2)
    with pytest.raises(StoreError, match="speaks version 1, and this Mohair speaks 2"):
        new_agent()
    monkeypatch.undo()
    agent = new_agent()
    agent.call("stop", container, 1, "", 0)
    agent.end(container)


def added(container):
    return journal.Added(SupervisedContainer(id=container, record=b"record", tree=ProcessTree(0), batch=1))


@pytest.mark.parametrize("harm", ["none", "cut", "changed", "removed", "emptied", "restart"])
def test_the_incarnation_changes_whenever_something_may_have_been_forgotten(tmp_path, monkeypatch, harm):
    first, second, path = new_container(), new_container(), tmp_path / journal.FILE
    end = Ended(first, 3, "", BatchReport(first, 1, (InstanceEnd(0, 3),)))
    with journal.Journal(tmp_path) as before:
        for entry in added(first), end, added(second):
            before.record(entry)
    data = path.read_bytes()
    path.write_bytes({"cut": data[:-1], "changed": data[:-1] + b"?", "emptied": b""}.get(harm, data))
    if harm == "removed":
        path.unlink()
    if harm == "restart":
        monkeypatch.setattr(host, "boot_id", lambda: "another")
    with journal.Journal(tmp_path) as after:
        assert (after.incarnation == before.incarnation) == (harm == "none")
        assert harm in ("removed", "emptied") or after.containers[first].end == end
        if harm in ("none", "restart"):
            assert (after.containers[second].end.exit_status, after.containers[second].report) == (-100, None)


def test_a_journal_that_cannot_be_written_is_removed_until_it_can(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with journal.Journal(tmp_path) as written:
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", full)
            written.record(added(container := new_container()))
            assert not written.is_safe_to_leave()
        assert not os.listdir(tmp_path)
        assert written.is_safe_to_leave()
    with journal.Journal(tmp_path) as found:
        assert (found.incarnation, list(found.containers)) == (written.incarnation, [container])


def test_the_journal_s_size_is_bounded(tmp_path):
    with journal.Journal(tmp_path) as written:
        for _ in range(300):
            container = new_container()
            for entry in added(container), Ended(container, 1, "x" * 10_000), Forget((container,)):
                written.record(entry)
    assert (tmp_path / journal.FILE).stat().st_size < 1.1 * (1 << 20)


def test_a_journal_of_version_1_opens_and_a_later_one_is_refused(tmp_path):
    (tmp_path / journal.FILE).write_bytes((Path(__file__).parent / "journal_1").read_bytes())
    with journal.Journal(tmp_path) as found:
        assert [(each.record, each.batch, each.end.exit_status) for each in found.containers.values()] == [
            (b"record", 1, 3),
            (b"record", 2, ExitStatus.PREEMPTED),
        ]
    (tmp_path / journal.FILE).write_bytes(b"mohair-journal 2 anything\n")
    with pytest.raises(StoreError, match="has format 2"):
        journal.Journal(tmp_path)
