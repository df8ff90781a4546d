"""Starts, changes, signals, stops and reports on containers."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from mohair.client.arguments import checked
from mohair.model import errors
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import Container, ContainerState, ContainerStatus, Signal, Token
from mohair.model.requests import Launch
from mohair.net.backoff import backoff
from mohair.net.pool import ChannelPool, NodeTokens, node_login
from mohair.wire import calls, pb
from mohair.wire.calls import Call, Request, Response
from mohair.wire.convert import basics, containers, requests

AGENT_RESTART_MS = 15_000  # How long a start is worth trying, if the container could go elsewhere.

_STOPS_REMEMBERED = 10_000
_WARN_AFTER_S = 10.0  # An agent restarts in less.

log = logging.getLogger(__name__)


class AsyncNodeClient:
    """Starts and stops containers. `tokens` is a master client's `node_tokens`, and is read at each call.

    It is connected to `max_connections` nodes at most. Closing stops what it started, unless `leave_running` is set.
    """

    def __init__(
        self, tokens: Mapping[NodeId, Token], *, max_connections: int = 64, leave_running: bool = False
    ) -> None:
        if max_connections < 1:
            raise errors.InputError(f"max_connections must be at least 1, not {max_connections}")
        self._tokens = tokens
        self._pool = ChannelPool(calls.NODE, max_connections)
        self._leave_running = leave_running
        self._closed = False
        self._silent: set[NodeId] = set()
        self._starting: dict[ContainerId, asyncio.Task[dict[str, bytes]]] = {}
        self._started: dict[ContainerId, NodeId] = {}
        self._stopped: OrderedDict[ContainerId, None] = OrderedDict()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @checked
    async def start(self, container: Container, launch: Launch, *, timeout: float = 60) -> dict[str, bytes]:
        """Start a container, and return the metadata of the node's services. If this raises, it may be tried again.

        A node that does not answer is tried again for `timeout` seconds, or until this client is closed.
        """
        if self._closed:
            raise errors.InputError("this node client is closed")
        if container.id in self._starting or container.id in self._started or container.id in self._stopped:
            raise errors.ContainerAlreadyStartedError(f"Container {container.id} is already started")
        # A task of its own, so that the outcome is noted even if the caller is cancelled.
        task = self._starting[container.id] = asyncio.create_task(self._start(container, launch, timeout))
        task.add_done_callback(lambda done: None if done.cancelled() else done.exception())  # Marks a failure as seen.
        return await asyncio.shield(task)

    @checked
    async def stop(self, container_id: ContainerId, node: NodeId) -> None:
        """Stop any container of the application. A start that is under way is waited for, then undone."""
        if starting := self._starting.get(container_id):
            await asyncio.wait([starting])
        if container_id in self._stopped:
            return
        await self._send_stop(container_id, node)
        self._started.pop(container_id, None)
        self._stopped[container_id] = None
        if len(self._stopped) > _STOPS_REMEMBERED:
            self._stopped.popitem(last=False)

    @checked
    async def update(self, container: Container) -> None:
        """Take a started container's new size or type to its node. It is no error if the node has that already."""
        request = pb.ContainerUpdateRequestProto(update_container_token=[_token_of(container)])
        response = await self._call(container.node, calls.RESIZE, request)
        for failure in map(containers.read_failure, response.failed_requests):
            if f"has update version [{container.version}] >=" not in str(failure):  # The manager may have told it.
                raise failure

    @checked
    async def signal(self, container_id: ContainerId, node: NodeId, signal: Signal) -> None:
        """Send a signal to any container of the application. One that has ended is no error."""
        await self._call(node, calls.SIGNAL_AT_NODE, containers.signal_request(container_id, signal))

    @checked
    async def status(self, container_id: ContainerId, node: NodeId) -> ContainerStatus:
        """Ask its node for the status of any container of the application."""
        request = pb.GetContainerStatusesRequestProto(container_id=[basics.container_id(container_id)])
        response = await self._call(node, calls.STATUSES, request)
        for failure in response.failed_requests:
            raise containers.read_failure(failure)
        status = containers.read_status(response.status[0])
        if status.state is ContainerState.COMPLETE:
            self.forget(container_id)
        return status

    @checked
    def forget(self, container_id: ContainerId) -> None:
        """Leave a container out of what `close` stops. A master that runs very many should forget the ended ones."""
        self._started.pop(container_id, None)

    async def close(self) -> None:
        """Hang up, having stopped what it started unless `leave_running`. A failure to stop one is only logged."""
        self._closed = True
        if self._starting:
            await asyncio.wait(self._starting.values())
        if not self._leave_running:
            await asyncio.gather(*(self._stop_or_log(*started) for started in self._started.items()))
        self._started.clear()
        self._pool.close()

    async def _start(self, container: Container, launch: Launch, timeout: float) -> dict[str, bytes]:
        try:
            if isinstance(self._tokens, NodeTokens):
                given = self._tokens
                launch = replace(launch, tokens=launch.tokens or given.credentials, acls=launch.acls or given.acls)
            request = pb.StartContainersRequestProto()
            request.start_container_request.add(
                container_launch_context=requests.launch(launch), container_token=_token_of(container)
            )
            response = await self._send_start(container.node, request, timeout)
            self._started[container.id] = container.node
            return {entry.key: entry.value for entry in response.services_meta_data}
        except errors.UnreachableError:
            if not self._leave_running:  # Only the answer may have been lost, and nobody would know to stop it.
                with suppress(errors.MohairError):
                    await self._send_stop(container.id, container.node)
            raise
        finally:
            del self._starting[container.id]

    async def _send_start(
        self, node: NodeId, request: pb.StartContainersRequestProto, timeout: float
    ) -> pb.StartContainersResponseProto:
        """Send a start until the node answers, since its agent may be restarting. It starts a container only once."""
        loop, may_have_arrived = asyncio.get_running_loop(), False
        deadline, warn_at = loop.time() + timeout, loop.time() + _WARN_AFTER_S
        for pause_s in backoff(0.05, 1):
            is_sent = False
            try:
                async with self._pool.channel(node, node_login(self._tokens, node)) as channel:
                    await channel.connect()
                    is_sent = True
                    response = await channel.call(calls.START, request)
                self._silent.discard(node)
                break
            except errors.MohairError as error:
                may_have_arrived |= is_sent and not isinstance(error, errors.YarnError)
                is_silent = isinstance(error, errors.UnreachableError | errors.StandbyError)
                if not is_silent or self._closed or loop.time() >= deadline:
                    if may_have_arrived:
                        raise errors.StartInDoubtError(str(error)) from None
                    raise errors.UnreachableError(str(error)) if is_silent else error from None
                if loop.time() >= warn_at and node not in self._silent:
                    self._silent.add(node)
                    log.warning("still trying to start a container: %s. Is that node up, and its --host right?", error)
            await asyncio.sleep(pause_s)
        for failure in map(containers.read_failure, response.failed_requests):
            if not may_have_arrived:
                raise failure
            if not isinstance(failure, errors.ContainerAlreadyStartedError):
                raise errors.StartInDoubtError(f"{node} did not answer a start, and refused its repeat: {failure}")
        return response

    async def _send_stop(self, container_id: ContainerId, node: NodeId) -> None:
        request = pb.StopContainersRequestProto(container_id=[basics.container_id(container_id)])
        for failure in (await self._call(node, calls.STOP, request)).failed_requests:
            raise containers.read_failure(failure)

    async def _stop_or_log(self, container_id: ContainerId, node: NodeId) -> None:
        try:
            with suppress(errors.ContainerNotFoundError):  # It ended long ago.
                await self.stop(container_id, node)
        except errors.MohairError as error:
            log.warning("could not stop %s on %s: %s", container_id, node, error)

    async def _call(self, node: NodeId, call: Call[Request, Response], request: Request) -> Response:
        async with self._pool.channel(node, node_login(self._tokens, node)) as channel:
            return await channel.call(call, request)


def _token_of(container: Container) -> pb.TokenProto:
    if not container.token:
        raise errors.InvalidTokenError(f"Container {container.id} has no token")
    return basics.token(container.token)
