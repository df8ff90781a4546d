"""Resizing, promoting, demoting and signalling containers, and scheduling requests, through the clients."""

import contextlib
import urllib.request

import pytest

from mohair import client
from mohair.client import AnyOf, Cardinality, ClusterClient, ExecutionType, Launch, Resource, Signal
from mohair.testing import YarnCluster
from tests.interop import hadoop
from tests.support import ONE_GIB, SMALL_NODE, Master, Mohair, pid_in, until

ENABLED = {
    "yarn.resourcemanager.opportunistic-container-allocation.enabled": "true",
    "yarn.nodemanager.opportunistic-containers-max-queue-length": "3",
    "yarn.resourcemanager.placement-constraints.handler": "placement-processor",
}
WHOLE_NODE = Resource(8192, 1)
APART = Cardinality(("db",), max_count=0)


@pytest.fixture(scope="module", params=["mohair", pytest.param("hadoop", marks=pytest.mark.long)])
def enabled_conf(request, tmp_path_factory):
    if request.param == "mohair":
        with YarnCluster(settings=SMALL_NODE | ENABLED) as cluster:
            yield cluster.conf_dir
    else:
        home = tmp_path_factory.mktemp("hadoop")
        with hadoop.real_hadoop(home, *(f"--set={key}={value}" for key, value in ENABLED.items())):
            yield home / "conf"


@pytest.fixture
def enabled(enabled_conf):
    with ClusterClient(enabled_conf) as cluster, contextlib.closing(Master(cluster)) as master:
        yield master


def hold(master, container, path):
    """Start a container, and return the file in which it writes its pid."""
    script = path / str(container.id)
    script.write_text(f"echo $$ >{script}.pid; exec sleep 300")
    master.nodes.start(container, Launch(f"exec sh {script}"))
    return script.with_suffix(".pid")


def update(master):
    (container,) = until(lambda: master.manager.allocate(wait=1).updated)
    master.nodes.update(container)
    return container


def on_node(master, container):
    status = master.nodes.status(container.id, container.node)
    return status.size.memory_mib, status.execution_type


def test_a_container_grows_shrinks_and_is_signalled(master, tmp_path):
    container = master.obtain()
    pid_in(hold(master, container, tmp_path))
    for version, mib in enumerate((3072, 2048), 1):
        master.manager.resize(container.id, Resource(mib, 1))
        container = update(master)
        assert (container.version, container.size.memory_mib) == (version, mib)
        until(lambda mib=mib, each=container: on_node(master, each) == (mib, ExecutionType.GUARANTEED))
    master.nodes.update(container)
    master.nodes.signal(container.id, container.node, Signal.GRACEFUL_SHUTDOWN)
    assert master.outcome(container).exit_status == 143
    master.nodes.signal(container.id, container.node, Signal.GRACEFUL_SHUTDOWN)


def test_the_manager_passes_a_signal_on(master, tmp_path):
    container = master.obtain()
    pid_in(hold(master, container, tmp_path))
    master.cluster.signal(container.id, Signal.FORCEFUL_SHUTDOWN)
    assert master.outcome(container).exit_status == 137


def test_a_change_that_makes_no_sense_is_refused_before_it_is_sent(master):
    container, manager = master.obtain(Resource(2048, 1)), master.manager
    for change, why in (
        (lambda: manager.resize(container.id, container.size), "has 2 GiB, 1 vcore already"),
        (lambda: manager.resize(container.id, Resource(1024, 2)), "cannot both grow and shrink"),
        (lambda: manager.resize(container.id, "3g"), "size must be Resource"),
        (lambda: manager.promote(container.id), "is guaranteed already"),
        (lambda: manager.demote(client.ContainerId(manager.attempt, 99)), "not a live container"),
        (lambda: manager.ask_tagged(ONE_GIB, 1, "db"), "tags must be"),
        (lambda: manager.ask_tagged(ONE_GIB, 1, ["db"], AnyOf(("db",))), "must be Cardinality"),
        (lambda: manager.ask_tagged(ONE_GIB, 1, ["db"], Cardinality(("db",), 2, 1)), "from 2 to 1"),
    ):
        with pytest.raises(client.InputError, match=why):
            change()


def test_where_they_are_not_enabled_an_ask_is_guaranteed_and_a_demotion_costs_nothing_else(master):
    container = master.obtain(opportunistic=True)
    assert container.key.execution_type is ExecutionType.GUARANTEED
    master.manager.demote(container.id)
    key = master.manager.ask(ONE_GIB)
    if master.cluster.is_mohair():
        assert [each.reason for each in master.manager.allocate().refused] == ["OPPORTUNISTIC_CONTAINERS_NOT_SUPPORTED"]
    else:
        with pytest.raises(client.MohairError):
            master.manager.allocate()
    until(lambda: master.manager.allocate(wait=0.1) and not master.manager.wanted(key))


def test_an_opportunistic_container_waits_is_promoted_is_demoted_and_gives_way(enabled, tmp_path):
    holder = enabled.obtain(WHOLE_NODE)
    pid_in(hold(enabled, holder, tmp_path))
    spare = enabled.obtain(opportunistic=True)
    pid_file = hold(enabled, spare, tmp_path)
    reports = {each.id: each.execution_type for each in enabled.cluster.containers(enabled.manager.attempt)}
    assert reports == {holder.id: ExecutionType.GUARANTEED, spare.id: ExecutionType.OPPORTUNISTIC}
    assert (on_node(enabled, spare), pid_file.exists()) == ((1024, ExecutionType.OPPORTUNISTIC), False)
    enabled.manager.promote(spare.id)
    assert not enabled.manager.allocate().updated
    enabled.manager.release(holder.id)
    assert update(enabled).key.execution_type is ExecutionType.GUARANTEED
    pid_in(pid_file)
    until(lambda: on_node(enabled, spare) == (1024, ExecutionType.GUARANTEED))
    enabled.manager.demote(spare.id)
    assert update(enabled).key.execution_type is ExecutionType.OPPORTUNISTIC
    until(lambda: on_node(enabled, spare) == (1024, ExecutionType.OPPORTUNISTIC))
    assert enabled.run("true", WHOLE_NODE).exit_status == 0
    status = enabled.outcome(spare)
    assert status.exit_status == client.ExitStatus.KILLED_BY_NODE
    assert "Container Killed to make room for Guaranteed Container." in status.diagnostics


@pytest.mark.slow
@pytest.mark.parametrize("enabled_conf", ["mohair"], indirect=True)
def test_status_and_the_pages_say_which_are_opportunistic_and_status_counts_them(enabled, enabled_conf, tmp_path):
    sure, spare = enabled.obtain(), enabled.obtain(opportunistic=True)
    pid_in(hold(enabled, spare, tmp_path))
    until(lambda: enabled.cluster.application(enabled.application).utilization)

    said = Mohair(tmp_path)("status", "--conf", enabled_conf, str(enabled.application)).stdout

    rows = {line.split()[0]: line for line in said.splitlines() if line}
    assert ["opportunistic" in rows[str(each.id)] for each in (sure, spare)] == [False, True]
    assert " of 2 GiB" in rows["Using"]
    page = enabled.cluster.application(enabled.application).tracking_url
    for url in page, f"{page.partition('/app/')[0]}/container/{spare.id}":
        with urllib.request.urlopen(url) as answer:
            assert answer.read().count(b"opportunistic<" if url == page else b" opportunistic ") == 1


def test_what_cannot_be_placed_is_rejected(enabled):
    key = enabled.manager.ask_tagged(ONE_GIB, 3, ["db"], APART, priority=2)
    seen = []
    until(lambda: seen.append(enabled.manager.allocate(wait=1)) or not enabled.manager.wanted(key))
    assert [(each.key, each.tags) for allocation in seen for each in allocation.granted] == [(key, ("db",))]
    assert [each for allocation in seen for each in allocation.rejected] == [
        client.Rejection(key, 2, client.RejectionReason.COULD_NOT_PLACE_ON_NODE)
    ]
