"""The library, which behaves alike with a broker of its own and with a service."""

import asyncio
import contextlib
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from mohair.broker import Ask, AsyncBroker, Broker, ReservationEndedError
from mohair.client import InputError, WaitTimeoutError
from tests.broker.pretend import PretendCluster, service
from tests.broker.world import gib, refused
from tests.support import until


@pytest.fixture
def cluster():
    return PretendCluster()


@pytest.fixture(params=["own", "service"])
def make(request, cluster):
    """Makes a broker of either class."""
    with contextlib.ExitStack() as stack:
        if request.param == "own":
            yield lambda kind: kind(connector=cluster)
        else:
            url = stack.enter_context(service(cluster))
            yield lambda kind: kind.connect(url)


@pytest.fixture
def broker(make):
    with make(Broker) as broker:
        yield broker


def test_a_reservation_from_start_to_end(broker):
    with broker.client() as me:
        node = broker.nodes()[0]
        held = me.reserve([Ask(node, memory="2 GiB", vcores=1)], queue="default", gang=True)
        [part] = held.wait(timeout=60).parts
        assert (held.status, part.node, part.memory_mib, part.vcores) == ("ALLOCATED", "roomy", 2048, 1)
        more = held.expand(gib(node)).wait(60)
        held.release()
        assert held.status == "RELEASED"
        with me.reserve([gib(node)]) as warm:
            assert warm.status == "ALLOCATED"
        left = me.reserve([gib("full")])
    assert (more.status, warm.status, left.status) == ("RELEASED",) * 3
    events = list(me.events())
    assert [event.number for event in events] == list(range(1, 12))
    history = [(event.status, event.echo) for event in events if event.reservation.id == held.id]
    assert history == [("PENDING", True), ("ALLOCATED", False), ("RELEASED", True)]
    with refused(102):
        me.reserve([gib(node)])


def test_waiting_raises_what_went_wrong(broker, cluster):
    me = broker.client()
    with pytest.raises(WaitTimeoutError, match=r"still PENDING after 0\.01s"):
        me.reserve([gib("full")]).wait(0.01)
    with pytest.raises(ReservationEndedError, match=r"a part of the reservation .* is REJECTED: not here"):
        me.reserve([gib("full"), gib("picky")]).wait(60)
    for fail, status in ((cluster.preempt, "PREEMPTED"), (cluster.kill_master_of, "LOST")):
        held = me.reserve([gib("roomy")]).wait(60)
        fail(held.parts[0].containers[0])
        next(event for event in me.events(60) if event.reservation.id == held.id and event.status.ended)
        with pytest.raises(ReservationEndedError) as caught:
            held.wait()
        assert caught.value.status == held.status == status


def test_callbacks_get_the_events_and_one_that_fails_hurts_nobody(broker, caplog):
    me, heard = broker.client(), queue.Queue()
    me.on_event(lambda event: 1 / 0)
    me.on_event(heard.put)
    me.reserve([gib("roomy")]).wait(60).release()
    taken = me.reserve([gib("full")])
    assert broker.release(reservations=[taken.id, "other"]) == ["there is no reservation other"]
    assert [(e.status, e.cause) for e in (heard.get(), heard.get())] == [
        ("ALLOCATED", "CLUSTER"),
        ("RELEASED", "ADMIN"),
    ]
    until(lambda: caplog.text.count("a callback failed") == 2)


def test_a_callback_that_could_never_run_is_refused(broker):
    for callback, message in ((None, "must be a function"), (asyncio.sleep, "use AsyncBroker")):
        with pytest.raises(InputError, match=message):
            broker.client().on_event(callback)


def test_an_ended_reservation_cannot_touch_a_new_one_with_its_id(broker):
    me = broker.client()
    (first := me.reserve([gib("roomy")], id="query").wait(60)).release()
    second = me.reserve([gib("roomy")], id="query")
    first.release()
    with refused(170):
        first.expand(gib("roomy"))
    assert [each.id for each in broker.overview().reservations] == [second.id]


def test_a_forked_child_is_refused_and_leaves_its_parents_room_alone(broker, monkeypatch):
    me = broker.client()
    held = me.reserve([gib("roomy")]).wait(60)
    with monkeypatch.context() as child:
        child.setattr("mohair.broker.process.os", SimpleNamespace(getpid=os.getppid))
        for call in (lambda: me.reserve([gib("roomy")]), held.release, broker.client, broker.metrics):
            with pytest.raises(InputError, match="before the process forked"):
                call()
        me.close()
    assert [each.id for each in broker.overview().reservations] == [held.id]


@pytest.mark.parametrize(
    "call",
    [
        {"asks": gib("roomy")},
        {"asks": [object()]},
        {"asks": [Ask("roomy", 1 << 80)]},
        {"asks": [Ask("roomy", 10**5000)]},
        {"asks": [Ask("roomy", "2 elephants")]},
        {"id": "../x"},
        {"id": 7},
        {"queue": None},
        {"queue": "a\ud800"},
        {"gang": "yes"},
    ],
)
def test_a_wrong_argument_is_code_10(broker, call):
    with refused(10):
        broker.client().reserve(**{"asks": [gib("roomy")]} | call)
    assert not broker.overview().reservations


def test_a_master_that_cannot_start_refuses_the_call(broker):
    me = broker.client()
    with refused(400):
        me.reserve([gib("roomy")], queue="closed")
    assert not list(me.events(0))
    assert not broker.overview().queues


def test_admin_calls_and_metrics(broker, cluster):
    me = broker.client()
    me.reserve([gib("roomy", 3)]).wait(60).release()
    me.reserve([gib("roomy")])
    lines = broker.metrics().splitlines()
    assert 'mohair_broker_queue_cached_containers{queue="root.default"} 2.0' in lines
    assert 'mohair_broker_queue_cache_hit_ratio_5m{queue="root.default"} 0.25' in lines
    assert 'mohair_broker_queue_reservation_allocation_seconds_count{queue="root.default"} 2.0' in lines
    assert broker.empty_cache() == 2
    until(lambda: len(cluster.held) == 1)
    with pytest.raises(InputError, match="queues must be a list"):
        broker.release(queues="default")
    broker.release(handles=[me.handle], cache=False)
    assert [event.cause for event in me.events()][-1] == "ADMIN"
    until(lambda: not cluster.held)


def test_threads_share_a_client(broker):
    me = broker.client()

    def work(_):
        with me.reserve([gib("roomy")]) as held:
            return held.wait(60).status

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(100))) == {"ALLOCATED"}
    me.close()
    assert [event.number for event in me.events()] == list(range(1, 301))


def test_the_asyncio_form_has_the_same_calls(make, cluster):
    async def use():
        heard = asyncio.Queue()
        async with make(AsyncBroker) as broker, broker.client() as me:
            me.on_event(heard.put)
            async with await me.reserve([gib((await broker.nodes())[0])]) as held:
                await held.wait(60)
                more = await (await held.expand(gib("roomy"))).wait(60)
                cluster.preempt(more.parts[0].containers[0])
                assert [(await heard.get()).status for _ in range(3)] == ["ALLOCATED", "ALLOCATED", "PREEMPTED"]
            with pytest.raises(WaitTimeoutError):
                await (await me.reserve([gib("full")])).wait(0.01)
            assert (len((await broker.overview()).reservations), await broker.empty_cache()) == (1, 1)
        return [event.number async for event in me.events()]

    assert asyncio.run(use()) == list(range(1, 9))


def test_the_blocking_form_works_inside_a_running_loop_and_outlives_it(broker):
    async def use():
        me = broker.client()
        me.reserve([gib("roomy")]).wait(60).release()
        events = me.events(60)
        next(events)
        return events

    assert next(asyncio.run(use())).status == "ALLOCATED"


def test_a_warm_reservation_does_not_wait_for_the_brokers_loop(cluster):
    with Broker(connector=cluster) as broker, broker.client() as me:
        me.reserve([gib("roomy")]).wait(60).release()
        cluster.loop.call_soon_threadsafe((go_on := threading.Event()).wait)
        try:
            me.reserve([gib("roomy")]).wait(0).release()
        finally:
            go_on.set()


def test_an_asyncio_client_outside_its_block_says_so(cluster):
    async def use():
        me = AsyncBroker(connector=cluster).client()
        for call in (lambda: me.reserve([]), lambda: me.expand("a", gib("roomy")), lambda: me.release("a"), me.events):
            with pytest.raises(InputError, match="use it in an `async with` block"):
                await call()
        await me.close()

    asyncio.run(use())


def test_a_slow_master_holds_up_no_other_queue_and_no_shutdown(cluster):
    threads = set(threading.enumerate())
    with ThreadPoolExecutor(1) as pool, Broker(connector=cluster) as broker:
        stuck = pool.submit(broker.client().reserve, [gib("roomy")], queue="slow")
        until(lambda: cluster.tried)
        held = broker.client().reserve([gib("roomy")]).wait(60)
    assert (stuck.exception().code, held.status, cluster.stopped) == (300, "RELEASED", [("default", False)])
    until(lambda: set(threading.enumerate()) <= threads)
    with refused(300):
        broker.nodes()


@pytest.mark.parametrize(("failing", "code"), [("closed", 400), ("slow", 303)])
def test_the_broker_does_not_start_without_its_core_queues(cluster, failing, code):
    with refused(code):
        Broker(connector=cluster, settings={"core.queues": ["fine", failing], "yarn.app.monitor.timeout.ms": 100})
    assert cluster.stopped == [("fine", False)]


def test_a_reader_that_falls_behind_is_told(cluster):
    with Broker(connector=cluster, settings={"client.events.kept": 2}) as broker, broker.client() as me:
        me.reserve([gib("full")])
        next(me.events())
        for _ in range(3):
            me.reserve([gib("full")])
        with refused(103):
            next(me.events())
        assert [event.number for event in me.events(0)] == [3, 4]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cache.enable": True}, "'cache.enable' is not a setting; did you mean cache.enabled"),
        ({"cache.enabled.etl": "maybe"}, "cache.enabled.etl is 'maybe', and must be true or false"),
        ({"queue.expire.ms": 0}, "must be at least 1"),
        ({"gang.anti.deadlock.backoff.min.delay.ms": 40_000}, r"\(40000\) is over"),
    ],
)
def test_wrong_settings_are_named(cluster, settings, message):
    with pytest.raises(InputError, match=message):
        Broker(connector=cluster, settings=settings)
