"""Registers a node with the active manager and exchanges heartbeats with it, as Hadoop's NodeStatusUpdater does."""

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
    UnsupportedCallError,
)
from mohair.model.ids import Address
from mohair.model.records import ExitStatus
from mohair.model.tracking import HeartbeatResponse, NodeAction
from mohair.net.backoff import backoff
from mohair.net.client import Channel
from mohair.net.tasks import Background, wait_for_event
from mohair.node.agent import Agent
from mohair.node.lease import Lease
from mohair.node.supervisor.messages import LEASE_EXPIRED
from mohair.system.common import uptime_s
from mohair.wire import calls, pb
from mohair.wire.convert import basics, tracking
from mohair.wire.handshake import AnyLogin

T = TypeVar("T")

_GATHER_S = 0.005  # The least time between a busy node's heartbeats, so that containers share them.
_FIRST_PAUSE_S = 0.05
_MAX_PAUSE_S = 1.0
_REFUSED_PAUSE_S = 2.0
_MAX_CALL_S = 10.0
_UNREGISTER_TIMEOUT_S = 3.0

log = logging.getLogger(__name__)


class HeartbeatLoop:
    """Sends heartbeats at the manager's interval, and at once when either side has an update for the other.

    A node in its manager's own process needs no `lease`. `on_join` may ask the manager for more.
    """

    def __init__(
        self,
        agent: Agent,
        managers: Sequence[Address],
        login: AnyLogin,
        lease: Lease | None,
        on_join: Callable[[Channel], Awaitable[None]] | None,
    ) -> None:
        self._agent = agent
        self._channels = [Channel(manager, calls.TRACKER, login) for manager in managers]  # The active one first.
        self._lease = lease
        self._on_join = on_join
        self._expiry_ms = agent.settings.expiry_ms
        self._has_been_answered = False
        self._manager_is_hadoop = False
        self._refusal: str | None = None  # Why the manager does not want the node, until it has registered again.
        self._incarnation = ""  # As it was last registered.
        self._leaving = False
        self._heartbeats = Background()
        self._long_poll = Background()
        self._lease_checks = Background()

    async def enforce_lease(self) -> None:
        """From now on, have the lease enforced. That of an earlier agent may have ended already."""
        if self._lease:
            await self._lease.take_over()
            self._agent.critical.watch(self._lease_checks.start(self._check_lease(self._lease)))

    async def start(self) -> None:
        """Register, however long it takes a manager to answer. Raises if our credentials are refused."""
        await self._register()
        self._agent.critical.watch(self._heartbeats.start(self._run()))

    async def close(self) -> None:
        """Report how the containers ended, and then unregister. They must have ended."""
        self._leaving = True
        self._agent.updates.set()
        with suppress(MohairError, TimeoutError):
            async with asyncio.timeout(_UNREGISTER_TIMEOUT_S):
                if self._heartbeats and self._refusal is None:  # It may be in the middle of joining again.
                    await self._heartbeats.drain()
                    leave = pb.UnRegisterNodeManagerRequestProto(node_id=basics.node_id(self._agent.id))
                    await self._channels[0].call(calls.LEAVE, leave)
        await self.abandon()
        if self._lease:
            await self._lease.close()

    async def abandon(self) -> None:
        """Stop without telling the manager. The supervisor stays, to enforce the lease."""
        for tasks in (self._heartbeats, self._long_poll, self._lease_checks):
            await tasks.cancel()
        for channel in self._channels:
            channel.close()

    async def _run(self) -> None:
        while True:
            pauses = backoff(_REFUSED_PAUSE_S, _REFUSED_PAUSE_S)
            while self._refusal is not None:
                await asyncio.sleep(next(pauses))
                await self._register()
            response = await self._send_heartbeats()
            if self._leaving and response.action is not NodeAction.RESYNC:  # Or its last reports would be lost.
                return
            if response.action is NodeAction.SHUTDOWN:
                await self._on_refused(response.reason)
            else:
                log.warning("joining again: %s", response.reason)
                await self._register()

    async def _register(self) -> None:
        agent = self._agent
        agent.joined.clear()

        async def register(channel: Channel) -> tuple[pb.RegisterNodeManagerResponseProto, float]:
            registration, sent_s = await agent.registration(), uptime_s()
            self._incarnation = registration.incarnation
            reply = await channel.call(calls.JOIN, tracking.registration(registration))
            if self._on_join and tracking.read_registration_response(reply)[0].action is NodeAction.NORMAL:
                await self._on_join(channel)
            return reply, sent_s

        reply, sent_s = await self._call_until_answered(register)
        response, keys = tracking.read_registration_response(reply)
        if response.action is NodeAction.SHUTDOWN:
            await self._on_refused(response.reason)
            return
        self._refusal = None
        self._manager_is_hadoop = not reply.expiry_ms  # Only Mohair's sends it.
        self._expiry_ms = reply.expiry_ms or agent.settings.expiry_ms
        await agent.update_keys(keys.with_previous(agent.keys))
        if self._lease and self._lease.left_s <= 0 and self._manager_is_hadoop:
            await agent.end_containers(*LEASE_EXPIRED)
        # Only the answer to a heartbeat says which containers the manager still counts.
        if self._lease and agent.running and self._lease.has_begun:
            await self._lease.shorten(self._expiry_ms)
            self._join_if_leased()
        else:
            await self._renew_lease(sent_s)
        if self._lease:
            log.info("%s has joined the manager at %s", agent.id, self._channels[0].address)

    async def _on_refused(self, reason: str) -> None:
        """End the containers. The node keeps asking to register, so that it returns if it is recommissioned."""
        self._agent.joined.clear()
        if reason != self._refusal:
            log.error("the manager refuses %s, which will keep asking: %s", self._agent.id, reason)
        self._refusal = reason
        await self._agent.end_containers(ExitStatus.ABORTED, f"The manager shut the node down: {reason}")

    async def _send_heartbeats(self) -> HeartbeatResponse:
        """Send heartbeats until the node is leaving or the manager says to resync or shut down, and return that."""
        agent, response = self._agent, HeartbeatResponse()
        while True:
            agent.updates.clear()
            if agent.incarnation != self._incarnation and not self._leaving:
                return HeartbeatResponse(action=NodeAction.RESYNC, reason="the node's supervisor has lost its journal")
            is_last, sent_s = self._leaving, uptime_s()
            # The same heartbeat is sent until it is answered, and the manager drops a repeat. So the lease counts
            # from the first sending.
            request = tracking.heartbeat(agent.heartbeat(response.response_id, self._manager_is_hadoop), agent.keys)
            request.log_aggregation_reports_for_apps.extend(agent.aggregator.take_reports())
            send = methodcaller("call", calls.HEARTBEAT, request)
            reply: pb.NodeHeartbeatResponseProto = await self._call_until_answered(send)
            response = tracking.read_heartbeat_response(reply)
            if response.action is not NodeAction.NORMAL or (is_last and not (response.jobs and response.jobs.batches)):
                return response
            agent.apply(response)
            if is_last:  # One more heartbeat says that those batches never began.
                await agent.until_empty()
                continue
            if response.jobs and response.jobs.batches and response.jobs.batches[-1].incarnation != agent.incarnation:
                return HeartbeatResponse(action=NodeAction.RESYNC, reason="the manager has taken an old registration")
            if agent.keys:
                await agent.update_keys(tracking.read_rolled_keys(reply, agent.keys))
            await self._renew_lease(sent_s)
            if agent.is_busy:
                await asyncio.sleep(_GATHER_S)
            if not self._long_poll and not agent.updates.is_set():
                self._long_poll.start(self._wait_for_commands(self._channels[0]))
            interval_s = min(response.interval_ms, self._expiry_ms / 3) / 1000
            await wait_for_event(agent.updates, sent_s + interval_s - uptime_s())

    async def _renew_lease(self, sent_s: float) -> None:
        if self._lease:
            await self._lease.renew(sent_s, self._expiry_ms)
        self._join_if_leased()

    def _join_if_leased(self) -> None:
        if not self._lease or self._lease.left_s > 0:
            self._agent.joined.set()

    async def _call_until_answered(self, call: Callable[[Channel], Awaitable[T]]) -> T:
        """Try the managers in turn until one answers. Neither a call nor a pause takes more than part of the lease."""
        expiry_s, warned = self._expiry_ms / 1000, False
        timeout_s = min(max(expiry_s / 5, 0.5), _MAX_CALL_S)
        pauses = backoff(_FIRST_PAUSE_S, min(expiry_s / 20, _MAX_PAUSE_S))
        while True:
            failures: list[MohairError] = []
            for _ in self._channels:
                channel = self._channels[0]
                try:
                    async with asyncio.timeout(timeout_s):
                        answer = await call(channel)
                except TimeoutError:
                    failures.append(UnreachableError(f"{channel.address} did not answer in {timeout_s:g}s"))
                except MohairError as error:
                    failures.append(error)
                else:
                    if warned:
                        log.info("the manager at %s answers", channel.address)
                    self._has_been_answered = True
                    return answer
                channel.close()
                self._channels = [*self._channels[1:], channel]
            for failure in failures:
                if not self._has_been_answered and isinstance(failure, AccessDeniedError | InvalidTokenError):
                    raise MohairError(f"the manager refuses this node: {failure}")
            if not self._has_been_answered and all(isinstance(each, UnsupportedCallError) for each in failures):
                raise MohairError(f"{self._channels[0].address} is not the manager's port for nodes, usually 8031")
            if not warned:
                log.warning("no manager answers, and the node keeps trying: %s", "; ".join(map(str, failures)))
            warned = True
            await asyncio.sleep(next(pauses))

    async def _wait_for_commands(self, channel: Channel) -> None:
        """Long-poll a Mohair manager, and have a heartbeat sent when it has commands for the node."""
        request = pb.AwaitRequest(node=basics.node_id(self._agent.id))
        with suppress(MohairError):
            while not await channel.long_poll(calls.AWAIT_COMMANDS, request, timeout=30):
                pass
            self._agent.updates.set()

    async def _check_lease(self, lease: Lease) -> None:
        """Start no container while the lease has run out.

        Hadoop's manager takes back the containers of a node that it has given up, so under it they are ended.
        """
        while True:
            if lease.left_s <= 0:
                if self._agent.joined.is_set():
                    log.error("no manager has answered for too long, so the node's lease has ended")
                self._agent.joined.clear()
                if self._manager_is_hadoop:
                    await self._agent.end_containers(*LEASE_EXPIRED, lease.grace_s)
            lease.tell_supervisor()
            await asyncio.sleep(min(lease.left_s, _MAX_PAUSE_S) if lease.left_s > 0 else _MAX_PAUSE_S)
