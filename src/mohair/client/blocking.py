"""The clients for code without asyncio.

Every call runs on one shared loop in a background thread. So these are safe to use from many threads,
and from inside another running loop, as in a notebook.
"""

import asyncio
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from mohair.client.cluster import AsyncClusterClient
from mohair.client.master import AsyncMasterClient
from mohair.client.node import AsyncNodeClient
from mohair.model.ids import ApplicationId, AttemptId, NodeId
from mohair.model.records import LogChunk, Token

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner", AsyncClusterClient, AsyncMasterClient, AsyncNodeClient)

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By pid, since a forked child has no threads.


def _loop() -> asyncio.AbstractEventLoop:
    if (pid := os.getpid()) not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="mohair", daemon=True).start()
        else:
            loop.close()
    return _loops[pid]


def run_blocking(call: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(call, _loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, the call must not go on behind the caller's back.


class _Blocking(Generic[Inner]):
    _inner: Inner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Hang up, as the client for asyncio does."""
        run_blocking(self._inner.close())


@overload
def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]: ...
@overload
def _blocking(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]: ...
def _blocking(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        async def on_loop() -> Any:
            outcome = method(self._inner, *args, **kwargs)
            return await outcome if inspect.isawaitable(outcome) else outcome

        return run_blocking(on_loop())

    return wrapper


def _shared(attribute: Any) -> Any:
    """The inner client's property."""
    return property(functools.wraps(attribute.fget)(lambda self: attribute.fget(self._inner)))


class MasterClient(_Blocking[AsyncMasterClient]):
    """`AsyncMasterClient`, blocking. Get one from `ClusterClient.master` or `in_container`."""

    def __init__(self, inner: AsyncMasterClient) -> None:
        self._inner = inner

    @classmethod
    def in_container(cls) -> Self:
        """For a managed master, from the token file and the configuration that its node gave it."""
        return cls(AsyncMasterClient.in_container())

    attempt: AttemptId = _shared(AsyncMasterClient.attempt)
    has_gangs: bool = _shared(AsyncMasterClient.has_gangs)
    node_tokens: Mapping[NodeId, Token] = _shared(AsyncMasterClient.node_tokens)
    credentials: bytes = _shared(AsyncMasterClient.credentials)

    register = _blocking(AsyncMasterClient.register)
    ask = _blocking(AsyncMasterClient.ask)
    ask_gang = _blocking(AsyncMasterClient.ask_gang)
    cancel = _blocking(AsyncMasterClient.cancel)
    wanted = _blocking(AsyncMasterClient.wanted)
    avoid = _blocking(AsyncMasterClient.avoid)
    release = _blocking(AsyncMasterClient.release)
    allocate = _blocking(AsyncMasterClient.allocate)
    finish = _blocking(AsyncMasterClient.finish)


class NodeClient(_Blocking[AsyncNodeClient]):
    """`AsyncNodeClient`, blocking."""

    def __init__(
        self, tokens: Mapping[NodeId, Token], *, max_connections: int = 64, leave_running: bool = False
    ) -> None:
        self._inner = AsyncNodeClient(tokens, max_connections=max_connections, leave_running=leave_running)

    start = _blocking(AsyncNodeClient.start)
    stop = _blocking(AsyncNodeClient.stop)
    status = _blocking(AsyncNodeClient.status)
    forget = _blocking(AsyncNodeClient.forget)


class ClusterClient(_Blocking[AsyncClusterClient]):
    """`AsyncClusterClient`, blocking."""

    def __init__(self, conf: str | os.PathLike[str] | None = None, *, user: str | None = None) -> None:
        self._inner = AsyncClusterClient(conf, user=user)

    user: str = _shared(AsyncClusterClient.user)

    is_mohair = _blocking(AsyncClusterClient.is_mohair)
    info = _blocking(AsyncClusterClient.info)
    new_application = _blocking(AsyncClusterClient.new_application)
    submit = _blocking(AsyncClusterClient.submit)
    application = _blocking(AsyncClusterClient.application)
    applications = _blocking(AsyncClusterClient.applications)
    attempts = _blocking(AsyncClusterClient.attempts)
    containers = _blocking(AsyncClusterClient.containers)
    nodes = _blocking(AsyncClusterClient.nodes)
    queue = _blocking(AsyncClusterClient.queue)
    why = _blocking(AsyncClusterClient.why)
    kill = _blocking(AsyncClusterClient.kill)
    wait = _blocking(AsyncClusterClient.wait)
    stage = _blocking(AsyncClusterClient.stage)
    stage_bytes = _blocking(AsyncClusterClient.stage_bytes)
    staged_bytes = _blocking(AsyncClusterClient.staged_bytes)
    unstage = _blocking(AsyncClusterClient.unstage)
    credentials = _blocking(AsyncClusterClient.credentials)

    def master(self, application: ApplicationId | str, *, timeout: float = 60) -> MasterClient:
        """A client with which to act as the master of an unmanaged application."""
        return MasterClient(run_blocking(self._inner.master(application, timeout=timeout)))

    def logs(self, application: ApplicationId | str, *, follow: bool = False) -> Iterator[LogChunk]:
        """The output of every container so far, or with `follow`, until the application is over.

        If some cannot be had, `LogsMissingError` comes after all the rest.
        """
        chunks = self._inner.logs(application, follow=follow)

        async def next_chunk() -> LogChunk | None:
            return await anext(chunks, None)

        while chunk := run_blocking(next_chunk()):
            yield chunk
