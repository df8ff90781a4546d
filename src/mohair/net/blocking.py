"""Derives a blocking class from one for asyncio.

Every call runs on one shared event loop in a background thread. So a blocking object is safe to use from many
threads, and from inside another running loop, as in a notebook.
"""

import asyncio
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload


class Closeable(Protocol):
    async def close(self) -> None: ...


P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner", bound=Closeable)

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By pid, since a forked child has no threads.


def background_loop() -> asyncio.AbstractEventLoop:
    """This process's shared loop, whose thread is started at the first call."""
    if (pid := os.getpid()) not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="mohair", daemon=True).start()
        else:
            loop.close()
    return _loops[pid]


def run_blocking(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the shared loop, and wait for its result."""
    future = asyncio.run_coroutine_threadsafe(call, background_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, the call must not go on behind the caller's back.


class Blocking(Generic[Inner]):
    """The base of a blocking class: a context manager around `_inner`, the object for asyncio."""

    _inner: Inner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Hang up, as the client for asyncio does."""
        run_blocking(self._inner.close())


@overload
def blocking_method(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]: ...
@overload
def blocking_method(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]: ...
def blocking_method(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method that runs the inner object's `method`, a coroutine function or a plain one, on the shared loop."""

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        async def on_loop() -> Any:
            outcome = method(self._inner, *args, **kwargs)
            return await outcome if inspect.isawaitable(outcome) else outcome

        return run_blocking(on_loop())

    return wrapper


def inner_property(attribute: Any) -> Any:
    """A property that reads the inner object's property `attribute`."""
    return property(functools.wraps(attribute.fget)(lambda self: attribute.fget(self._inner)))
