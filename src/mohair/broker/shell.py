"""Acts for the core: keeps its clock, runs its masters, and fills its clients' feeds.

A call steps the core on the caller's own thread, under a lock, so a warm reservation waits for no loop.
Nothing under that lock blocks. Effects for the cluster are applied on the loop, in order.

A step that ends in anything but a refusal may be half applied, so the shell then stops for good: it closes the
feeds, stops the masters and refuses every call. A broker saves nothing, so a new one is all the recovery it needs.
"""

import asyncio
import logging
import os
import random
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from mohair.broker.connector import Connector, Master
from mohair.broker.core import effects, engine, inputs
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import ReservationReport
from mohair.broker.core.settings import Settings
from mohair.broker.core.state import EvictionPolicy, State
from mohair.broker.feed import Feed
from mohair.broker.placement import QueuePlacement
from mohair.broker.process import OwnProcess
from mohair.broker.yarn import YarnConnector
from mohair.broker.yarn_master import first_line
from mohair.local.finding import found
from mohair.model.errors import MohairError
from mohair.model.resources import Resource
from mohair.net.tasks import Background
from mohair.system.common import now_ms

T = TypeVar("T")

_TICK_MS = 200

log = logging.getLogger(__name__)


class _MasterTask:
    """One master, from the effect that starts it. `ready` is set once it has started or has failed to."""

    def __init__(self) -> None:
        self.ready = asyncio.Event()
        self.refusal: BrokerError | None = None
        self.master: Master | None = None
        self.task: asyncio.Task[None] | None = None


class Shell:
    """A running broker. `step`, `read`, `feed` and `try_reserve` may be called from any thread.

    `failed` is set once a half-applied step has stopped it.
    """

    def __init__(
        self,
        settings: Settings,
        conf: str | os.PathLike[str] | None = None,
        connector: Connector | None = None,
        evicts: EvictionPolicy | None = None,
    ) -> None:
        self.settings = settings
        self.failed = asyncio.Event()
        self._conf = conf
        self._own_connector = connector
        self._state = State(settings, random.random, _never_raising(evicts, settings) if evicts else None)
        self._lock = threading.Lock()
        self._process = OwnProcess()
        self._running = False
        self._failure = ""
        self._epoch_ms = now_ms() - time.monotonic_ns() // 1_000_000  # So that setting the clock fires no timer.
        self._feeds: dict[str, Feed] = {}
        self._outbox: deque[effects.ClusterEffect] = deque()
        self._masters: dict[int, _MasterTask] = {}
        self._timers = Background()
        self._master_work = Background()
        self._exits = AsyncExitStack()

    async def start(self, note: Callable[[str], None] = log.info) -> None:
        """Find the cluster, list its nodes, and start the core queues' masters and the timers."""
        self._loop = asyncio.get_running_loop()
        try:
            await asyncio.to_thread(self._find_cluster, self._exits.enter_context(ExitStack()), note)
            self._exits.push_async_callback(self._connector.close)
            self._exits.push_async_callback(self._shut_down)
            self._running = True
            await self._open()
        except BaseException:
            await self.stop()
            raise
        refresh_ms = self.settings.node_refresh_ms
        self._timers.start(_repeat(min(_TICK_MS, self.settings.sweep_interval_ms), self._tick, "keep time"))
        self._timers.start(_repeat(refresh_ms, self._list_nodes, "list the cluster's nodes"))
        self._timers.start(_repeat(refresh_ms, lambda: asyncio.to_thread(self._placement.refresh), "read the queues"))

    async def stop(self) -> None:
        await self._exits.aclose()

    def step(self, given: inputs.BrokerInput[T]) -> T:
        """Give the core one input, apply the effects, and return its answer."""
        self._process.require()
        with self._lock:
            if not self._running:
                raise self.stopped_error()
            try:
                answer, todo = engine.step(self._state, self._epoch_ms + time.monotonic_ns() // 1_000_000, given)
                for effect in todo:
                    if isinstance(effect, effects.Notify):
                        self._feeds[effect.handle].append(effect.event)
                    elif isinstance(effect, effects.OpenStream):
                        self._feeds[effect.handle] = Feed(self.settings.events_kept)
                    elif isinstance(effect, effects.CloseStream):
                        self._feeds.pop(effect.handle).close(effect.reason)
                    else:
                        self._outbox.append(effect)
                self._running = type(given) is not inputs.Stop
            except BaseException as error:
                if not isinstance(error, BrokerError) and not isinstance(given, inputs.READ_ONLY):
                    self._fail(given, error)
                raise
        if self._outbox:
            with suppress(RuntimeError):  # Another thread has since stopped the broker, and closed its loop.
                self._loop.call_soon_threadsafe(self._apply_outbox)
        return answer

    def read(self, look: Callable[[State], T]) -> T:
        """Call `look` with the core's state, between two steps."""
        self._process.require()
        with self._lock:
            if self._failure:
                raise self.stopped_error()
            return look(self._state)

    def feed(self, handle: str) -> Feed:
        if not (feed := self._feeds.get(handle)):
            raise BrokerError(Code.UNKNOWN_HANDLE, "this client is not registered")
        return feed

    def try_reserve(self, call: inputs.Reserve) -> ReservationReport | None:
        """Reserve without waiting. If the queue must first be chosen or get its master, return None for `reserve`."""
        if (queue := self._placement.cached(call.user or call.caller.name, call.queue)) is None:
            self._process.require()
            return None
        answer = self.step(call if queue is call.queue else replace(call, queue=queue))
        return None if isinstance(answer, inputs.Starting) else answer

    async def reserve(self, call: inputs.Reserve) -> ReservationReport:
        """Reserve, first choosing the user's queue and waiting for its master if need be."""
        user = call.user or call.caller.name
        if (queue := self._placement.cached(user, call.queue)) is None:
            self.step(inputs.Precheck(call))
            queue = await asyncio.to_thread(self._placement.choose, user, call.queue)
        placed = replace(call, queue=queue)
        while isinstance(answer := self.step(placed), inputs.Starting):
            await self._wait_for_master(answer.master)
        return answer

    def stopped_error(self) -> BrokerError:
        """The error that calls get while the broker is not running."""
        if self._failure:
            return BrokerError(Code.INTERNAL, self._failure)
        return BrokerError(Code.CANNOT_CONNECT, "the broker is not running")

    def _fail(self, given: object, error: BaseException) -> None:
        """Stop serving after a half-applied step, and raise code 1 unless it was Ctrl-C. The lock is held."""
        self._running = False
        self._failure = f"the broker has stopped, because {type(error).__name__} cut one of its steps short"
        self._loop.call_soon_threadsafe(self.failed.set)
        self._loop.call_soon_threadsafe(self._stop_masters, self._failure)
        while self._feeds:
            self._feeds.popitem()[1].close(self._failure)
        if isinstance(error, Exception):
            log.error("the broker stops, because this step failed: %.1000r", given, exc_info=error)
            raise self.stopped_error() from error

    def _tell(self, given: inputs.BrokerInput[None]) -> None:
        """Step with an input that needs no answer. A broker that has stopped ignores it."""
        with suppress(BrokerError):
            self.step(given)

    def _find_cluster(self, leases: ExitStack, note: Callable[[str], None]) -> None:
        if self._own_connector:
            self._connector, conf = self._own_connector, Path(self._conf) if self._conf else None
        else:
            conf, _ = leases.enter_context(found(self._conf, note))
            self._connector = YarnConnector(conf, self.settings)
        self._placement = QueuePlacement(conf, self.settings.queue_file)

    async def _open(self) -> None:
        code, what = Code.CANNOT_CONNECT, "cannot use the cluster"
        try:
            await self._connector.open()
            code, what = Code.NO_NODE_LIST, "cannot list the cluster's nodes"
            self.step(inputs.NodesListed(await self._connector.nodes()))
        except MohairError as error:
            raise BrokerError(code, f"the broker {what}: {first_line(error)}") from None
        for queue in self.settings.core_queues:
            await self._wait_for_master(self.step(inputs.OpenQueue(queue)).master)

    async def _shut_down(self) -> None:
        await self._timers.cancel()
        self._tell(inputs.Stop())
        self._stop_masters(self._failure)
        await self._master_work.drain()

    async def _tick(self) -> None:
        self._tell(inputs.Tick())

    async def _list_nodes(self) -> None:
        self._tell(inputs.NodesListed(await self._connector.nodes()))

    async def _wait_for_master(self, number: int) -> None:
        self._apply_outbox()
        if running := self._masters.get(number):
            await running.ready.wait()
            if running.refusal:
                raise BrokerError(running.refusal.code, running.refusal.message)

    def _apply_outbox(self) -> None:
        """Apply the effects for the cluster, in order. This runs on the loop."""
        while self._outbox:
            effect = self._outbox.popleft()
            if isinstance(effect, effects.StartMaster):
                running = self._masters[effect.master] = _MasterTask()
                running.task = self._master_work.start(self._serve(running, effect.master, effect.queue))
            elif isinstance(effect, effects.StopMaster):
                self._stop_master(effect)
            elif (known := self._masters.get(effect.master)) and known.master:
                try:
                    _command(known.master, effect)
                except Exception as error:
                    log.exception("a master failed")
                    self._tell(inputs.MasterLost(effect.master, first_line(error)))

    def _stop_masters(self, failure: str) -> None:
        """Stop every master that was started, without consulting the core."""
        self._outbox = deque(effects.StopMaster(number, failure) for number in self._masters)
        self._apply_outbox()

    def _stop_master(self, effect: effects.StopMaster) -> None:
        if (running := self._masters.pop(effect.master, None)) and running.task:
            running.task.cancel()
            running.ready.set()
            if running.master:
                self._master_work.start(self._unregister(running.master, effect.failure))

    async def _serve(self, running: _MasterTask, number: int, queue: str) -> None:
        """Start a master, and pass its updates to the core until it is stopped or lost."""
        try:
            async with asyncio.timeout(self.settings.cluster_timeout_ms / 1000):
                running.master = await self._connector.start_master(queue)
            self._tell(inputs.MasterStarted(number, running.master.limits))
        except Exception as error:
            running.refusal = _start_refusal(error, queue)
            self._tell(inputs.MasterLost(number, running.refusal.message))
            return
        running.ready.set()
        try:
            await running.master.run(lambda updates: self._tell(inputs.MasterUpdates(number, updates)))
            reason = "it has ended"
        except Exception as error:
            reason = first_line(error)
            log.warning("lost the master of %s: %s", queue, reason, exc_info=not isinstance(error, MohairError))
        self._tell(inputs.MasterLost(number, reason))

    async def _unregister(self, master: Master, failure: str) -> None:
        try:
            async with asyncio.timeout(self.settings.cluster_timeout_ms / 1000):
                await master.stop(failure)
        except (MohairError, TimeoutError) as error:
            log.warning("a master did not stop cleanly: %s", first_line(error) or "it timed out")


async def _repeat(interval_ms: int, work: Callable[[], Awaitable[None]], what: str) -> None:
    """Do `work` at intervals, for ever. A failure is logged unless it repeats the last, and never ends the timer."""
    last_failure = None
    while True:
        await asyncio.sleep(interval_ms / 1000)
        try:
            await work()
            last_failure = None
        except Exception as error:
            if first_line(error) != last_failure:
                last_failure = first_line(error)
                log.warning("cannot %s: %s", what, last_failure, exc_info=not isinstance(error, MohairError))


def _never_raising(evicts: EvictionPolicy, settings: Settings) -> EvictionPolicy:
    """Wrap a user's eviction policy, which runs inside a step, so that the time limit applies where it raises."""

    def policy(queue: str, node: str, size: Resource, idle_ms: int) -> bool:
        try:
            return bool(evicts(queue, node, size, idle_ms))
        except Exception:
            log.exception("the eviction policy failed, so the time limit applies to this container")
            return idle_ms >= settings.cache_idle_ms

    return policy


def _command(master: Master, effect: effects.PlaceOrders | effects.Cancel | effects.GiveBack) -> None:
    match effect:
        case effects.PlaceOrders():
            master.place(effect.orders, effect.gang)
        case effects.Cancel():
            master.cancel(effect.order)
        case effects.GiveBack():
            master.give_back(effect.container)


def _start_refusal(error: Exception, queue: str) -> BrokerError:
    """The error for the callers who wait for a master that could not start."""
    if isinstance(error, BrokerError):
        return error
    if isinstance(error, TimeoutError):
        return BrokerError(Code.MASTER_TIMED_OUT, f"the master of the queue {queue} did not start in time")
    return BrokerError(Code.MASTER_FAILED, f"no master could start in the queue {queue}: {first_line(error)}")
