"""`mohair.Executor`: the interface of `concurrent.futures`, over a queue of calls and a pool of workers."""

import concurrent.futures.thread  # It registers its hook for the exit before ours, which then runs while threads can.
import functools
import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import islice
from types import TracebackType
from typing import Any, Self, TypeVar

from mohair.config import fields
from mohair.executor.calls import Call, Calls
from mohair.executor.channel import pickled
from mohair.executor.options import Options
from mohair.executor.pool import Pool
from mohair.executor.worker import run_chunk
from mohair.model.errors import InputError
from mohair.net.threads import started

T = TypeVar("T")

_open: "dict[_PoolThread, None]" = {}


class Executor(concurrent.futures.Executor):
    """Runs functions on a cluster, in up to `max_workers` containers of one job, whose id is `app_id`.

    A worker that has had no call for `idle_timeout` gives its room back. Each runs `initializer(*initargs)` first, in
    the caller's Python environment unless `executable` names an interpreter that the nodes have. `conf` names the
    cluster as for `mohair.connect`, and the other arguments are fields of a `Job`.
    """

    app_id: str

    def __init__(
        self,
        max_workers: int = 8,
        *,
        memory: int | str | None = None,
        gpus: int | str | None = None,
        queue: str | None = None,
        idle_timeout: float | str = 30,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        executable: str | os.PathLike[str] | None = None,
        conf: str | os.PathLike[str] | None = None,
        **job_fields: Any,
    ) -> None:
        job_fields |= {"memory": memory, "gpus": gpus, "queue": queue}
        options = Options(max_workers, idle_timeout, executable, initializer, initargs, job_fields)
        self._max_workers = options.max_workers
        self._calls = Calls()
        self._thread = _PoolThread(Pool(options, conf, self._calls), self._calls)
        weakref.finalize(self, self._calls.close).atexit = False
        self.app_id = self._thread.submitted()

    def __repr__(self) -> str:
        return f"<Executor {self.app_id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._thread.abort()
        self.shutdown()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Have a worker run `fn(*args, **kwargs)`, which is pickled now, and return the call's future."""
        if not self._thread.is_ours:
            raise InputError("an executor cannot be used in a forked process; make another there")
        try:
            call = Call(pickled((fn, args, kwargs)), self._calls)
        except Exception as error:
            failed: Future[T] = Future()
            failed.set_exception(error)
            return failed
        self._calls.put(call)
        return call

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """Submit `fn` for each item, `chunksize` items to a call, and return an iterator of the results in order."""
        size = fields.whole(1, sys.maxsize)(chunksize, "chunksize")
        items = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(items, size)), [])
        results = super().map(functools.partial(run_chunk, _PickledOnce(fn)), chunks, timeout=timeout)
        return (result for chunk in results for result in chunk)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accept no more calls, and end the job once the others have finished. Ctrl-C while it waits kills the job."""
        if self._thread.is_ours:
            self._calls.close(cancel=cancel_futures)
            if wait and not self._calls.is_in_callback:
                self._thread.wait()

    def joblib_backend(self) -> Any:
        """Return a back end for `joblib.parallel_config` or `joblib.Parallel` that runs on this executor."""
        from mohair.executor.joblib_backend import Backend

        return Backend(self, self._max_workers)


class _PoolThread:
    """The thread that runs a pool. It outlives an executor that is dropped while it has calls."""

    def __init__(self, pool: Pool, calls: Calls) -> None:
        self._pool = pool
        self._calls = calls
        self._pid = os.getpid()
        self._ended = started(pool.run)
        _open[self] = None
        self._ended.add_done_callback(lambda _: _open.pop(self))

    @property
    def is_ours(self) -> bool:
        """Whether the thread is in this process, which may be a forked one."""
        return self._pid == os.getpid()

    def submitted(self) -> str:
        """Wait until the job is submitted, and return its id."""
        return self._result(self._pool.submitted)

    def wait(self) -> None:
        """Accept no more calls, and wait until the job has ended."""
        self._calls.close()
        self._result(self._ended)

    def abort(self) -> None:
        """Cancel the calls that wait, fail those that run, and kill the job."""
        if self.is_ours:
            self._calls.close(cancel=True)
            self._pool.abort()

    def _result(self, future: Future[T]) -> T:
        try:
            return future.result()
        except KeyboardInterrupt:
            self.abort()
            raise


class _PickledOnce:
    """Stands for a value in any number of pickles, which share the cost and the memory of its own."""

    def __init__(self, value: object) -> None:
        self._data = b"".join(pickled(value))

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return pickle.loads, (self._data,)


def _finish_all() -> None:
    """Let every call finish before the program exits, as other executors do, unless it exits for Ctrl-C."""
    for holder in [holder for holder in list(_open) if holder.is_ours]:
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            holder.abort()
        holder.wait()


threading._register_atexit(_finish_all)  # type: ignore[attr-defined]  # By `atexit`'s time, no thread can be started.
