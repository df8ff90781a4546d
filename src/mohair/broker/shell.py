"""Acts for the core: keeps its clock, runs its masters, and fills its clients' feeds.

A call steps the core on the caller's own thread, under a lock, so a warm reservation waits for no loop.
Nothing under that lock blocks. Whatever is for the cluster is carried out on the loop, in order.
"""

import asyncio
import logging
import os
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from mohair.broker.connector import Connector, Master
from mohair.broker.core import inputs
from mohair.broker.core.effects import (
    Cancel,
    CloseStream,
    ForCluster,
    GiveBack,
    Notify,
    OpenStream,
    Place,
    StartMaster,
    StopMaster,
)
from mohair.broker.core.engine import Core
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.records import ReservationReport
from mohair.broker.core.settings import Settings
from mohair.broker.core.state import EvictionPolicy, State
from mohair.broker.feed import Feed
from mohair.broker.placement import Placement
from mohair.broker.process import OwnProcess
from mohair.broker.yarn import YarnConnector
from mohair.broker.yarn_master import first_line
from mohair.local.finding import found
from mohair.model.errors import MohairError
from mohair.net.tasks import Background
from mohair.system.common import now_ms

T = TypeVar("T")

_TICK_S = 0.2

log = logging.getLogger(__name__)


class _Term:
    """One master, from the order to start it. `settled` is set once it has started or has failed to."""

    def __init__(self) -> None:
        self.settled = asyncio.Event()
        self.refusal: BrokerError | None = None
        self.master: Master | None = None
        self.task: asyncio.Task[None] | None = None


class Shell:
    """`step`, `read`, `feed` and `reserve_at_once` may be called from any thread."""

    def __init__(
        self,
        settings: Settings,
        conf: str | os.PathLike[str] | None = None,
        connector: Connector | None = None,
        evicts: EvictionPolicy | None = None,
    ) -> None:
        self.settings = settings
        self._conf = conf
        self._own_connector = connector
        self._core = Core(settings, random.random, evicts)
        self._lock = threading.Lock()
        self._process = OwnProcess()
        self._running = False
        self._epoch_ms = now_ms() - time.monotonic_ns() // 1_000_000  # So that setting the clock fires no timer.
        self._feeds: dict[str, Feed] = {}
        self._outbox: deque[ForCluster] = deque()
        self._terms: dict[int, _Term] = {}
        self._chores = Background()
        self._masters = Background()
        self._exits = AsyncExitStack()

    async def start(self, note: Callable[[str], None] = log.info) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            await asyncio.to_thread(self._find_cluster, self._exits.enter_context(ExitStack()), note)
            self._exits.push_async_callback(self._connector.close)
            self._exits.push_async_callback(self._wind_down)
            self._running = True
            await self._open()
        except BaseException:
            await self.stop()
            raise
        self._chores.start(self._tick())
        self._chores.start(self._refresh())

    async def stop(self) -> None:
        await self._exits.aclose()

    def step(self, happened: inputs.Input[T]) -> T:
        self._process.require()
        with self._lock:
            if not self._running:
                raise BrokerError(Code.CANNOT_CONNECT, "the broker is not running")
            answer, effects = self._core.step(self._epoch_ms + time.monotonic_ns() // 1_000_000, happened)
            self._running = type(happened) is not inputs.Stop
            for_cluster = False
            for effect in effects:
                if isinstance(effect, Notify):
                    self._feeds[effect.handle].append(effect.event)
                elif isinstance(effect, OpenStream):
                    self._feeds[effect.handle] = Feed(self.settings.events_kept)
                elif isinstance(effect, CloseStream):
                    self._feeds.pop(effect.handle).close(effect.reason)
                else:
                    self._outbox.append(effect)
                    for_cluster = True
        if for_cluster:
            self._loop.call_soon_threadsafe(self._carry_out)
        return answer

    def read(self, look: Callable[[State], T]) -> T:
        self._process.require()
        with self._lock:
            return look(self._core.state)

    def feed(self, handle: str) -> Feed:
        if not (feed := self._feeds.get(handle)):
            raise BrokerError(Code.UNKNOWN_HANDLE, "this client is not registered")
        return feed

    def reserve_at_once(self, call: inputs.Reserve) -> ReservationReport | None:
        """None if the user's queue has yet to be worked out, or its master to start. Then call `reserve`."""
        self._process.require()
        if (queue := self._placement.known(call.user or call.caller.name, call.queue)) is None:
            return None
        answer = self.step(call if queue is call.queue else replace(call, queue=queue))
        return None if isinstance(answer, inputs.Starting) else answer

    async def reserve(self, call: inputs.Reserve) -> ReservationReport:
        user = call.user or call.caller.name
        if (queue := self._placement.known(user, call.queue)) is None:
            self.step(inputs.Vet(call.caller, call.handle, call.id, call.user, call.queue))
            queue = await asyncio.to_thread(self._placement.decide, user, call.queue)
        placed = replace(call, queue=queue)
        while isinstance(answer := self.step(placed), inputs.Starting):
            await self._started(answer.master)
        return answer

    def _find_cluster(self, leases: ExitStack, note: Callable[[str], None]) -> None:
        if self._own_connector:
            self._connector, conf = self._own_connector, Path(self._conf) if self._conf else None
        else:
            conf, _ = leases.enter_context(found(self._conf, note))
            self._connector = YarnConnector(conf, self.settings)
        self._placement = Placement(conf, self.settings.queue_file)

    async def _open(self) -> None:
        code, what = Code.CANNOT_CONNECT, "cannot use the cluster"
        try:
            await self._connector.open()
            code, what = Code.NO_NODE_LIST, "cannot list the cluster's nodes"
            self.step(inputs.NodesListed(await self._connector.nodes()))
        except MohairError as error:
            raise BrokerError(code, f"the broker {what}: {first_line(error)}") from None
        for queue in self.settings.core_queues:
            await self._started(self.step(inputs.OpenQueue(queue)).master)

    async def _wind_down(self) -> None:
        await self._chores.cancel()
        try:
            self.step(inputs.Stop())
        finally:  # Even if Ctrl-C struck in the middle of a step, and left the books in disorder.
            self._running = False
            self._outbox = deque(map(StopMaster, self._terms))
            self._carry_out()
            await self._masters.drain()

    async def _tick(self) -> None:
        while await asyncio.sleep(min(_TICK_S, self.settings.sweep_interval_ms / 1000), True):
            try:
                self.step(inputs.Tick())
            except Exception:  # An eviction policy is its user's code, and must not end all timekeeping.
                log.exception("the broker's periodic work failed")

    async def _refresh(self) -> None:
        failure = ""
        while await asyncio.sleep(self.settings.node_refresh_ms / 1000, True):
            try:
                await asyncio.to_thread(self._placement.refresh)
                self.step(inputs.NodesListed(await self._connector.nodes()))
                failure = ""
            except Exception as error:
                if failure != (failure := first_line(error)):
                    log.warning("cannot list the cluster's nodes: %s", failure)

    async def _started(self, number: int) -> None:
        self._carry_out()
        if term := self._terms.get(number):
            await term.settled.wait()
            if term.refusal:
                raise BrokerError(term.refusal.code, term.refusal.message)

    def _carry_out(self) -> None:
        while self._outbox:
            effect = self._outbox.popleft()
            if isinstance(effect, StartMaster):
                term = self._terms[effect.master] = _Term()
                term.task = self._masters.start(self._serve(effect, term))
            elif isinstance(effect, StopMaster):
                self._end_term(effect)
            elif (known := self._terms.get(effect.master)) and known.master:
                try:
                    _command(known.master, effect)
                except Exception as error:
                    log.exception("a master failed")
                    self.step(inputs.MasterLost(effect.master, first_line(error)))

    def _end_term(self, order: StopMaster) -> None:
        if (term := self._terms.pop(order.master, None)) and term.task:
            term.task.cancel()
            term.settled.set()
            if term.master:
                self._masters.start(self._stop_master(term.master, order.failure))

    async def _serve(self, order: StartMaster, term: _Term) -> None:
        try:
            async with asyncio.timeout(self.settings.cluster_timeout_ms / 1000):
                term.master = await self._connector.start_master(order.queue)
        except Exception as error:
            term.refusal = _refusal(error, order.queue)
            self.step(inputs.MasterLost(order.master, term.refusal.message))
            return
        self.step(inputs.MasterStarted(order.master, term.master.limits))
        term.settled.set()
        try:
            await term.master.run(lambda news: self.step(inputs.Heard(order.master, news)))
            reason = "it has ended"
        except Exception as error:
            reason = first_line(error)
            log.warning("lost the master of %s: %s", order.queue, reason, exc_info=not isinstance(error, MohairError))
        self.step(inputs.MasterLost(order.master, reason))

    async def _stop_master(self, master: Master, failure: str) -> None:
        try:
            async with asyncio.timeout(self.settings.cluster_timeout_ms / 1000):
                await master.stop(failure)
        except (MohairError, TimeoutError) as error:
            log.warning("a master did not stop in good order: %s", first_line(error) or "it timed out")


def _command(master: Master, effect: Place | Cancel | GiveBack) -> None:
    match effect:
        case Place():
            master.place(effect.orders, effect.gang)
        case Cancel():
            master.cancel(effect.order)
        case GiveBack():
            master.give_back(effect.container)


def _refusal(error: Exception, queue: str) -> BrokerError:
    if isinstance(error, BrokerError):
        return error
    if isinstance(error, TimeoutError):
        return BrokerError(Code.MASTER_TIMED_OUT, f"the master of the queue {queue} did not start in time")
    return BrokerError(Code.MASTER_FAILED, f"no master could start in the queue {queue}: {first_line(error)}")
