"""A node's conversation with whichever manager is active: join, then report and obey."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from operator import methodcaller
from typing import TypeVar

from mohair.model.errors import (
    AccessDeniedError,
    InvalidTokenError,
    MohairError,
    UnreachableError,
)
from mohair.model.ids import Address
from mohair.model.records import ExitStatus
from mohair.model.tracking import HeartbeatResponse, NodeAction
from mohair.net.client import Channel
from mohair.net.tasks import Background, wait_for_event
from mohair.node.agent import Agent
from mohair.node.container import CUT_OFF
from mohair.node.lease import Lease
from mohair.system.common import uptime_s
from mohair.wire import calls, pb
from mohair.wire.convert import basics, tracking
from mohair.wire.handshake import AnyLogin

T = TypeVar("T")

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 1.0
_REFUSED_PAUSE_S = 2.0
_LONGEST_CALL_S = 10.0
_FAREWELL_S = 3.0

log = logging.getLogger(__name__)


class HeartbeatLoop:
    """Beats go out at the manager's interval, and at once when either side has news for the other.

    A node in its manager's own process needs no `lease`. `on_join` may ask the manager for more.
    """

    def __init__(
        self,
        agent: Agent,
        managers: Sequence[Address],
        caller: AnyLogin,
        lease: Lease | None = None,
        on_join: Callable[[Channel], Awaitable[None]] | None = None,
    ) -> None:
        self._agent = agent
        self._channels = [Channel(manager, calls.TRACKER, caller) for manager in managers]  # The active one first.
        self._lease = lease
        self._on_join = on_join
        self._expiry_ms = agent.settings.expiry_ms
        self._has_been_answered = False
        self._is_member = False
        self._is_hadoops = False
        self._refusal: str | None = None
        self._leaving = False
        self._talking = Background()
        self._listening = Background()
        self._fencing = Background()

    async def fence(self) -> None:
        """From now on, containers end with the lease. That of an earlier agent may have ended already."""
        if self._lease:
            await self._lease.post_guard()
            self._fencing.start(self._fence(self._lease))

    async def start(self) -> None:
        """Returns when a manager has answered, however long that takes. Raises if our credentials are refused."""
        await self._join()
        self._talking.start(self._talk())

    async def close(self) -> None:
        """For when the containers have ended: the manager is told how, and then that the node has left."""
        self._leaving = True
        self._agent.updates.set()
        with suppress(MohairError, TimeoutError):
            async with asyncio.timeout(_FAREWELL_S):
                if self._agent.joined.is_set():
                    await self._talking.drain()
                    leave = pb.UnRegisterNodeManagerRequestProto(node_id=basics.node_id(self._agent.id))
                    await self._channels[0].call(calls.LEAVE, leave)
        await self.abandon()
        if self._lease:
            await self._lease.close()

    async def abandon(self) -> None:
        for tasks in (self._talking, self._listening, self._fencing):
            await tasks.cancel()
        for channel in self._channels:
            channel.close()

    async def _talk(self) -> None:
        while True:
            while not self._is_member:
                await asyncio.sleep(_REFUSED_PAUSE_S)
                await self._join()
            orders = await self._beat_while_known()
            if self._leaving:
                return
            if orders.action is NodeAction.SHUTDOWN:
                await self._dismissed(orders.reason)
            else:
                log.warning("joining again: %s", orders.reason)
                await self._join()

    async def _join(self) -> None:
        agent = self._agent
        agent.joined.clear()

        async def register(channel: Channel) -> tuple[pb.RegisterNodeManagerResponseProto, float]:
            registration, sent_s = tracking.registration(await agent.registration()), uptime_s()
            welcome = await channel.call(calls.JOIN, registration)
            if self._on_join and tracking.read_registration_response(welcome)[0].action is NodeAction.NORMAL:
                await self._on_join(channel)
            return welcome, sent_s

        welcome, sent_s = await self._persist(register)
        orders, keys = tracking.read_registration_response(welcome)
        if orders.action is NodeAction.SHUTDOWN:
            await self._dismissed(orders.reason)
            return
        self._is_member, self._refusal = True, None
        self._is_hadoops = not welcome.expiry_ms  # Only ours tells it.
        self._expiry_ms = welcome.expiry_ms or agent.settings.expiry_ms
        await agent.trust(keys.after(agent.keys))
        await self._renew(sent_s)
        if self._lease:
            log.info("%s has joined the manager at %s", agent.id, self._channels[0].address)

    async def _dismissed(self, reason: str) -> None:
        """It keeps asking, so that a node whose decommissioning is undone comes back."""
        self._agent.joined.clear()
        if reason != self._refusal:
            log.error("the manager refuses %s, which will keep asking: %s", self._agent.id, reason)
        self._is_member, self._refusal = False, reason
        await self._agent.end_containers(ExitStatus.ABORTED, f"The manager shut the node down: {reason}")

    async def _beat_while_known(self) -> HeartbeatResponse:
        agent, orders = self._agent, HeartbeatResponse()
        while True:
            agent.updates.clear()
            is_last, sent_s = self._leaving, uptime_s()
            # The same beat is sent until it is answered, since the manager drops a repeat. So it may have heard
            # nothing after the first sending.
            request = tracking.heartbeat(agent.beat(orders.response_id, self._is_hadoops), agent.keys)
            reply: pb.NodeHeartbeatResponseProto = await self._persist(methodcaller("call", calls.HEARTBEAT, request))
            orders = tracking.read_heartbeat_response(reply)
            if orders.action is not NodeAction.NORMAL or is_last:
                return orders
            agent.obey(orders)
            if agent.keys:
                await agent.trust(tracking.read_rolled_keys(reply, agent.keys))
            await self._renew(sent_s)
            if not self._listening:
                self._listening.start(self._listen(self._channels[0]))
            await wait_for_event(
                agent.updates, min(orders.interval_ms, self._expiry_ms / 3) / 1000 - (uptime_s() - sent_s)
            )

    async def _renew(self, sent_s: float) -> None:
        if self._lease:
            await self._lease.renew(sent_s, self._expiry_ms)
        if not self._lease or self._lease.left_s > 0:
            self._agent.joined.set()

    async def _persist(self, work: Callable[[Channel], Awaitable[T]]) -> T:
        """Tries each manager in turn, and gives one that is silent no more than a part of the lease."""
        pause_s, complained = _FIRST_PAUSE_S, False
        while True:
            failures: list[MohairError] = []
            for _ in self._channels:
                channel, limit_s = self._channels[0], min(max(self._expiry_ms / 5000, 0.5), _LONGEST_CALL_S)
                try:
                    async with asyncio.timeout(limit_s):
                        answer = await work(channel)
                except TimeoutError:
                    failures.append(UnreachableError(f"{channel.address} did not answer in {limit_s:g}s"))
                except MohairError as error:
                    failures.append(error)
                else:
                    if complained:
                        log.info("the manager at %s answers", channel.address)
                    self._has_been_answered = True
                    return answer
                channel.close()
                self._channels = [*self._channels[1:], channel]
            for failure in failures:
                if not self._has_been_answered and isinstance(failure, AccessDeniedError | InvalidTokenError):
                    raise MohairError(f"the manager refuses this node: {failure}")
            if not complained:
                log.warning("no manager answers, and the node keeps trying: %s", "; ".join(map(str, failures)))
            await asyncio.sleep(pause_s)
            pause_s, complained = min(pause_s * 2, _LONGEST_PAUSE_S, self._expiry_ms / 20_000), True

    async def _listen(self, channel: Channel) -> None:
        request = pb.AwaitRequest(node=basics.node_id(self._agent.id))
        with suppress(MohairError):
            while not await channel.long_poll(calls.AWAIT_COMMANDS, request, timeout=30):
                pass
            self._agent.updates.set()

    async def _fence(self, lease: Lease) -> None:
        while True:
            if lease.left_s <= 0:
                self._agent.joined.clear()
                if any(not container.record.verdict for container in self._agent.running.values()):
                    log.error("no manager has answered for too long, so the containers are ended")
                await self._agent.end_containers(*CUT_OFF, lease.grace_s)
            with suppress(OSError):
                await lease.post_guard()
            await asyncio.sleep(min(lease.left_s, _LONGEST_PAUSE_S) if lease.left_s > 0 else _LONGEST_PAUSE_S)
