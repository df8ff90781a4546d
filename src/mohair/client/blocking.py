"""The clients for code without asyncio, each derived from its twin by `mohair.net.blocking`."""

import os
from collections.abc import Iterator, Mapping
from typing import Self

from mohair.client.cluster import AsyncClusterClient
from mohair.client.master import AsyncMasterClient
from mohair.client.node import AsyncNodeClient
from mohair.model.ids import ApplicationId, AttemptId, NodeId
from mohair.model.records import LogChunk, Token
from mohair.net.blocking import Blocking, blocking_method, inner_property, iterate_blocking, run_blocking


class MasterClient(Blocking[AsyncMasterClient]):
    """`AsyncMasterClient`, blocking. Get one from `ClusterClient.master` or `in_container`."""

    def __init__(self, inner: AsyncMasterClient) -> None:
        self._inner = inner

    @classmethod
    def in_container(cls) -> Self:
        """Make a managed master's client, from the token file and the configuration that its node gave it."""
        return cls(AsyncMasterClient.in_container())

    attempt: AttemptId = inner_property(AsyncMasterClient.attempt)
    has_gangs: bool = inner_property(AsyncMasterClient.has_gangs)
    node_tokens: Mapping[NodeId, Token] = inner_property(AsyncMasterClient.node_tokens)
    credentials: bytes = inner_property(AsyncMasterClient.credentials)

    register = blocking_method(AsyncMasterClient.register)
    ask = blocking_method(AsyncMasterClient.ask)
    ask_tagged = blocking_method(AsyncMasterClient.ask_tagged)
    ask_gang = blocking_method(AsyncMasterClient.ask_gang)
    cancel = blocking_method(AsyncMasterClient.cancel)
    wanted = blocking_method(AsyncMasterClient.wanted)
    avoid = blocking_method(AsyncMasterClient.avoid)
    release = blocking_method(AsyncMasterClient.release)
    resize = blocking_method(AsyncMasterClient.resize)
    promote = blocking_method(AsyncMasterClient.promote)
    demote = blocking_method(AsyncMasterClient.demote)
    allocate = blocking_method(AsyncMasterClient.allocate)
    finish = blocking_method(AsyncMasterClient.finish)


class NodeClient(Blocking[AsyncNodeClient]):
    """`AsyncNodeClient`, blocking."""

    def __init__(
        self, tokens: Mapping[NodeId, Token], *, max_connections: int = 64, leave_running: bool = False
    ) -> None:
        self._inner = AsyncNodeClient(tokens, max_connections=max_connections, leave_running=leave_running)

    start = blocking_method(AsyncNodeClient.start)
    update = blocking_method(AsyncNodeClient.update)
    signal = blocking_method(AsyncNodeClient.signal)
    stop = blocking_method(AsyncNodeClient.stop)
    status = blocking_method(AsyncNodeClient.status)
    forget = blocking_method(AsyncNodeClient.forget)


class ClusterClient(Blocking[AsyncClusterClient]):
    """`AsyncClusterClient`, blocking."""

    def __init__(self, conf: str | os.PathLike[str] | None = None, *, user: str | None = None) -> None:
        self._inner = AsyncClusterClient(conf, user=user)

    user: str = inner_property(AsyncClusterClient.user)

    is_mohair = blocking_method(AsyncClusterClient.is_mohair)
    info = blocking_method(AsyncClusterClient.info)
    new_application = blocking_method(AsyncClusterClient.new_application)
    submit = blocking_method(AsyncClusterClient.submit)
    application = blocking_method(AsyncClusterClient.application)
    applications = blocking_method(AsyncClusterClient.applications)
    waiting = blocking_method(AsyncClusterClient.waiting)
    attempts = blocking_method(AsyncClusterClient.attempts)
    containers = blocking_method(AsyncClusterClient.containers)
    nodes = blocking_method(AsyncClusterClient.nodes)
    queue = blocking_method(AsyncClusterClient.queue)
    usage = blocking_method(AsyncClusterClient.usage)
    why = blocking_method(AsyncClusterClient.why)
    kill = blocking_method(AsyncClusterClient.kill)
    signal = blocking_method(AsyncClusterClient.signal)
    set_priority = blocking_method(AsyncClusterClient.set_priority)
    wait = blocking_method(AsyncClusterClient.wait)
    stage = blocking_method(AsyncClusterClient.stage)
    stage_bytes = blocking_method(AsyncClusterClient.stage_bytes)
    staged_bytes = blocking_method(AsyncClusterClient.staged_bytes)
    unstage = blocking_method(AsyncClusterClient.unstage)
    credentials = blocking_method(AsyncClusterClient.credentials)

    def master(self, application: ApplicationId | str, *, timeout: float = 60) -> MasterClient:
        """A client with which to act as the master of an unmanaged application."""
        return MasterClient(run_blocking(self._inner.master(application, timeout=timeout)))

    def logs(self, application: ApplicationId | str, *, follow: bool = False) -> Iterator[LogChunk]:
        """The output of every container so far, or with `follow`, until the application is over.

        If some is unavailable, `LogsMissingError` comes after all the rest.
        """
        return iterate_blocking(self._inner.logs(application, follow=follow))
