"""Unexpected exceptions: no half-applied step is served on, and no timer is lost."""

import asyncio
import contextlib
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mohair.broker import Ask, Broker, BrokerError, ReservationEndedError, daemon
from mohair.broker.core import inputs
from mohair.broker.core.validate import validate
from mohair.broker.shell import Shell
from tests.broker.pretend import PretendCluster
from tests.broker.world import ANN, World, gib, refused
from tests.support import until

OFTEN = {"cache.eviction.run.interval.timeout.ms": 10, "yarn.nodes.refresh.ms": 10}


@pytest.fixture
def cluster():
    return PretendCluster()


def raising(error):
    def fail(*arguments):
        raise error

    return fail


def assert_stopped(broker, cluster, held):
    with pytest.raises(ReservationEndedError, match="is LOST: the broker has stopped"):
        held.wait(60)
    for call in (broker.nodes, broker.client, broker.metrics):
        with refused(1):
            call()
    until(lambda: cluster.stopped)
    assert (cluster.stopped, cluster.held) == ([("default", True)], {})


@pytest.mark.parametrize(("error", "raised"), [(KeyError, BrokerError), (KeyboardInterrupt, KeyboardInterrupt)])
def test_a_call_that_is_cut_short_stops_the_broker_and_gives_everything_back(cluster, monkeypatch, error, raised):
    with Broker(connector=cluster) as broker, broker.client() as me, me.reserve([gib("roomy")]) as held:
        held.wait(60)
        monkeypatch.setattr("mohair.broker.core.supply.place", raising(error))
        with pytest.raises(raised):
            me.reserve([gib("roomy")])
        assert_stopped(broker, cluster, held)


@pytest.mark.parametrize(
    ("broken", "step"),
    [("stalls.relieve_stalls", "Tick"), ("supply.move_stalled_parts", "NodesListed")],
)
def test_a_fault_in_a_timers_step_stops_the_broker_and_is_logged(cluster, monkeypatch, caplog, broken, step):
    with Broker(connector=cluster, settings=OFTEN) as broker, broker.client() as me:
        held = me.reserve([gib("full")])
        monkeypatch.setattr(f"mohair.broker.core.{broken}", raising(KeyError("the cause")))
        assert_stopped(broker, cluster, held)
    assert f"this step failed: {step}(" in caplog.text
    assert caplog.text.count("KeyError: 'the cause'") == 1


def test_a_fault_while_a_master_starts_refuses_those_who_wait_for_it(cluster, monkeypatch):
    monkeypatch.setattr("mohair.broker.core.queues.ChunkPlanner", raising(KeyError))
    with Broker(connector=cluster) as broker, refused(1):
        broker.client().reserve([gib("roomy")])
    assert cluster.stopped == [("default", True)]


def test_a_master_without_limits_refuses_those_who_wait_for_it(cluster, monkeypatch):
    monkeypatch.delattr("tests.broker.pretend.PretendMaster.limits")
    with Broker(connector=cluster) as broker, refused(304):
        broker.client().reserve([gib("roomy")])


def test_a_fault_in_a_call_that_changes_nothing_stops_nothing(cluster, monkeypatch):
    monkeypatch.setattr("mohair.broker.core.reports.overview", raising(KeyError))
    with Broker(connector=cluster) as broker:
        with pytest.raises(KeyError):
            broker.overview()
        assert broker.client().reserve([gib("roomy")]).wait(60).status == "ALLOCATED"


def test_the_service_exits_after_a_fault(cluster, monkeypatch, caplog):
    for name in ("mohair.broker", "mohair.store"):
        caplog.set_level("INFO", name)  # So that the levels that it sets are restored.
    monkeypatch.setattr(daemon, "Shell", lambda settings, conf: Shell(settings, connector=cluster))
    monkeypatch.setattr("mohair.broker.core.stalls.relieve_stalls", raising(KeyError))
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    monkeypatch.setattr("uvloop.run", asyncio.run)
    with refused(1):
        daemon.serve(None, "127.0.0.1", 0, None, None, {"core.queues": "etl"}, print, print)
    assert cluster.stopped == [("etl", True)]


def test_a_standby_is_named_by_the_port_that_it_would_serve_on(monkeypatch, caplog):
    names = []

    def elected(ensemble, service, name, secret):
        names.append(name)
        raise asyncio.CancelledError  # As a signal would, before any port is taken.

    for name in ("mohair.broker", "mohair.store"):
        caplog.set_level("INFO", name)  # So that the levels that it sets are restored.
    monkeypatch.setattr("mohair.store.election.elected", elected)
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    monkeypatch.setattr("uvloop.run", asyncio.run)
    daemon.serve(None, "127.0.0.1", None, None, "127.0.0.1:1", {}, print, print)
    assert names == [f"{socket.gethostname()}:15000"]


def test_the_time_limit_applies_where_an_eviction_policy_raises(cluster, caplog):
    settings = OFTEN | {"cache.eviction.timeout.policy.idle.timeout.ms": 0}
    with Broker(connector=cluster, settings=settings, evicts=raising(KeyError)) as broker, broker.client() as me:
        me.reserve([gib("roomy")]).wait(60).release()
        until(lambda: not cluster.held)
        assert broker.overview().queues[0].cached == 0
    assert "the eviction policy failed" in caplog.text


def test_nodes_are_still_listed_while_the_queue_rules_cannot_be_read(cluster, monkeypatch, caplog):
    monkeypatch.setattr("mohair.broker.placement.QueuePlacement.refresh", raising(OSError("no disk")))
    with Broker(connector=cluster, settings=OFTEN) as broker:
        until(lambda: "cannot read the queues: no disk" in caplog.text)
        failed = threading.Event()

        async def nodes():
            if failed.is_set():
                return []
            failed.set()
            raise KeyError

        cluster.nodes = nodes
        until(lambda: not broker.nodes())
    assert caplog.text.count("cannot read the queues") == caplog.text.count("cannot list the cluster's nodes") == 1


NAMES = st.sampled_from(["a", "default", "root", "r1", "", "a:²", "9" * 99 + "t", "1e999", "1 GiB"]) | st.text()
VALUES = NAMES | st.integers() | st.none() | st.booleans() | st.floats() | st.lists(st.integers(), max_size=1)
AMOUNTS = st.integers(0, 3) | VALUES
ASKS = st.builds(Ask, st.just("a") | VALUES, AMOUNTS, AMOUNTS, st.just("MUST") | VALUES, st.just("") | VALUES)


@given(ASKS, *[st.just("x") | VALUES] * 3)
def test_wrong_input_is_refused_and_never_a_fault(ask, name, queue, user):
    world = World()
    parent = world.obtain(gib("a"))
    for call in (
        lambda: world.reserve(ask),
        lambda: world.reserve(gib("a"), name=name, queue=queue, user=user),
        lambda: world.expand(parent, ask, name),
        lambda: world.step(inputs.Register(ANN, name, user, "new", leased=True)),
    ):
        with contextlib.suppress(BrokerError):
            call()
        world.validate()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda state, live: state.claimed.clear(),
        lambda state, live: state.by_master.clear(),
        lambda state, live: live.client.reservations.clear(),
        lambda state, live: live.queue.idle.clear(),
        lambda state, live: live.queue.waiting.clear(),
        lambda state, live: live.parts[0].containers.clear(),
        lambda state, live: setattr(live, "granted", 0),
    ],
)
def test_validate_finds_an_index_that_is_out_of_step(corrupt):
    world = World()
    world.release(world.obtain(gib("a", 2)))
    live = world.state.reservations[world.reserve(gib("a"), gib("b"))]
    corrupt(world.state, live)
    with pytest.raises(AssertionError):
        validate(world.state)
