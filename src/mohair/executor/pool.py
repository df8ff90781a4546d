"""Keeps an executor's job as large as its calls need, and gives each of its workers a link.

It runs on an event loop of its own. The job replaces a worker that fails, and the pool dismisses one that is idle.
It scales the job down only while it has no link, since the job would choose which workers go.
"""

import asyncio
import logging
import math
import os
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import msgspec

from mohair import AsyncApplication, Instance, InstanceOutcome, connect_async
from mohair.auth.certificates import SelfSigned
from mohair.executor.calls import Calls
from mohair.executor.channel import VERSION, Announcement, announcement_key
from mohair.executor.errors import ExecutorBrokenError, WorkerLostError
from mohair.executor.link import Link
from mohair.executor.options import ROLE, Options
from mohair.executor.starts import FailedStarts
from mohair.model.errors import MohairError
from mohair.model.ids import Address, ContainerId
from mohair.model.records import STOPPED_STATUSES, ExitStatus
from mohair.model.units import count_of
from mohair.net.backoff import backoff
from mohair.net.tasks import Background, first_of, wait_for_event
from mohair.net.threads import in_thread, started

_FIRST_POLL_S, _MAX_POLL_S = 0.02, 1.0
_NOTE_AFTER_S = 5.0
_CAUSE_S = 10.0  # For the job to say why a worker hung up.
_CLOSING_S = 30.0
_QUICK_TRIES = 3  # After so many failures of one rank, the job pauses before it tries that again.
_OWN_FAULTS = (ExitStatus.INVALID, ExitStatus.OVER_MEMORY, ExitStatus.OVER_VIRTUAL_MEMORY)

log = logging.getLogger(__name__)


class _Worker:
    """A container that the pool is linking to, or has linked to. `cause` says how it ended, once the job has said."""

    def __init__(self, instance: Instance, calls: Calls) -> None:
        self.instance = instance
        self.name = f"worker {instance.rank} ({instance.container} on {instance.node.host})"
        self.link = Link(self.name, calls)
        self.is_linked = False
        self.has_ended = asyncio.Event()
        self.cause = "The connection to it was lost."
        self.task: asyncio.Task[None] | None = None


class Pool:
    """An executor's job. `submitted` gets its id, or the error that kept it from being submitted."""

    def __init__(self, options: Options, conf: str | os.PathLike[str] | None, calls: Calls) -> None:
        self.submitted: Future[str] = Future()
        self._options = options
        self._conf = conf
        self._calls = calls
        self._identity = SelfSigned("caller")
        self._loop = asyncio.new_event_loop()
        self._failure: asyncio.Future[None] = self._loop.create_future()
        self._changed = asyncio.Event()
        self._note_s: float | None = None  # When to say why there is no worker.
        self._tasks = Background()
        self._workers: dict[ContainerId, _Worker] = {}
        self._leaving: set[ContainerId] = set()
        self._size = 0
        self._short_s = time.monotonic()  # When there were last more calls than links.
        self._excused: set[ContainerId] = set()  # Their ends are no failures to start.
        self._failed_starts = FailedStarts()
        self._failing_ranks: set[int] = set()  # Their next failure would bring a pause.
        calls.changed = self._calls_changed

    def run(self) -> None:
        """Hold the job until the calls are closed and finished, or it fails. It blocks, and leaves no call undone."""
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(first_of(self._hold_job(), self._aborted_early()))
        except BaseException as error:
            if not self.submitted.done():
                self.submitted.set_exception(error)
            else:
                self._fail_calls(error)

    def abort(self) -> None:
        """Fail every call, and kill the job. Any thread may call it."""
        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self._fail, ExecutorBrokenError("the executor was interrupted"))

    async def _aborted_early(self) -> None:
        """Return if the pool fails before it has a job, and otherwise never."""
        await asyncio.wait([self._failure])
        if self.submitted.done():
            await asyncio.Event().wait()
        self._failure.result()

    async def _hold_job(self) -> None:
        async with await connect_async(self._conf) as connection:
            self._setup = self._options.setup(connection.is_local)
            job = self._options.job(connection.is_local, self._identity.certificate)
            self._app: AsyncApplication = await connection.submit(job, attached=True)
            self.submitted.set_result(self._app.id)
            try:
                await first_of(self._keep_size(), self._follow_ends(), asyncio.shield(self._failure))
            except Exception as error:
                self._fail_calls(error)
                await self._tasks.cancel()
                ending = self._app.kill(f"Killed because {_first_line(error)}.")
            else:
                await self._tasks.cancel()
                ending = self._app.finish()
            with suppress(MohairError, TimeoutError):  # Closing the connection ends it too.
                async with asyncio.timeout(_CLOSING_S):
                    await ending

    def _fail(self, error: Exception) -> None:
        if not self._failure.done():
            self._failure.set_exception(error)
            self._failure.exception()  # It may come too late to be read.

    def _fail_calls(self, error: BaseException) -> None:
        if unfinished := self._calls.unfinished:  # Nobody may be left to read their futures.
            log.warning("%s has given up %s: %s", self._app.id, count_of(unfinished, "call"), _first_line(error))
        self._calls.fail(str(error) or repr(error), error.__cause__ if isinstance(error, MohairError) else error)

    def _calls_changed(self) -> None:
        if self._calls.is_closed or self._size < self._wanted():
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._changed.set)

    def _wanted(self) -> int:
        return min(self._calls.unfinished, self._options.max_workers)

    def _links(self) -> int:
        return sum(worker.is_linked for worker in self._workers.values())

    async def _keep_size(self) -> None:
        """Adjust the job after each change, and poll it while workers are missing. Return when all is done."""
        pauses_s = backoff(_FIRST_POLL_S, _MAX_POLL_S)
        while not self._calls.is_closed or self._calls.unfinished or self._links():
            if self._changed.is_set():
                self._changed.clear()
                pauses_s = backoff(_FIRST_POLL_S, _MAX_POLL_S)
            is_known = await self._adjust()
            if is_known and self._wanted() <= self._size == self._links():
                await self._changed.wait()
            else:
                await wait_for_event(self._changed, next(pauses_s))

    async def _adjust(self) -> bool:
        """Dismiss, link and ask for workers. Return False if the job has no master to ask."""
        leaving, self._leaving = self._leaving, set()
        if leaving:
            await self._app.dismiss(leaving)
        status = await self._app.status()
        role, now_s = status.roles.get(ROLE), time.monotonic()
        self._note_wait(bool(role and role.running), status.diagnostics, now_s)
        if not role:
            return False
        self._size = role.instances
        if self._calls.unfinished > self._links():
            self._short_s = now_s
        has_enough = now_s - self._short_s > self._options.idle_s
        running = {instance.container: instance for instance in role.running}
        for container, worker in list(self._workers.items()):
            if not worker.is_linked and container not in running:
                self._forget(worker)
        for container, instance in running.items():
            if container not in self._workers and container not in self._leaving:
                worker = self._workers[container] = _Worker(instance, self._calls)
                if has_enough or instance.rank in self._failing_ranks:  # A rank that is dismissed starts afresh.
                    self._failing_ranks.discard(instance.rank)
                    self._dismiss(worker)
                else:
                    worker.task = self._tasks.start(self._use(worker))
        if self._links():
            self._failed_starts.clear()
        elif self._failed_starts.is_hopeless(self._workers):
            raise ExecutorBrokenError(f"the workers of {self._app.id} cannot start. {self._failed_starts.why}")
        if has_enough and self._size and not self._workers:
            self._size = 0
        elif self._size < (wanted := self._wanted()):
            self._size = wanted
        if self._size != role.instances:
            await self._app.scale(self._size)
        return True

    def _note_wait(self, has_worker: bool, diagnostics: str, now_s: float) -> None:
        """Say once why calls have been waiting with no worker."""
        if has_worker or not self._calls.unfinished:
            self._note_s = None
        elif self._note_s is None:
            self._note_s = now_s + _NOTE_AFTER_S
        elif now_s >= self._note_s:
            self._note_s = math.inf
            log.warning("%s has no worker yet. %s", self._app.id, diagnostics or "`mohair why` says why.")

    def _forget(self, worker: _Worker) -> None:
        if self._workers.get(worker.instance.container) is worker:
            del self._workers[worker.instance.container]
        if worker.task and not worker.is_linked:
            worker.task.cancel()
        self._changed.set()

    def _dismiss(self, worker: _Worker) -> None:
        self._forget(worker)
        if not worker.has_ended.is_set():
            self._excused.add(worker.instance.container)
            self._leaving.add(worker.instance.container)

    async def _use(self, worker: _Worker) -> None:
        """Link to a worker, run calls on it until it is idle or lost, and dismiss it."""
        thread: Future[Any] | None = None
        try:
            address, certificate = await self._announcement(worker)
            context = await in_thread(self._identity.context, certificate, server_side=False)
            thread = started(worker.link.connect, address, context, self._setup)
            try:
                error = await asyncio.wrap_future(thread)
            except OSError as lost:
                if not isinstance(lost, TimeoutError):
                    await asyncio.sleep(_CAUSE_S)  # If the worker has died, that cancels this task.
                self._failed_starts.add(f"This machine cannot reach {worker.name} at {address}: {lost}", self._workers)
            else:
                if error:
                    raise ExecutorBrokenError(f"the initializer failed on {worker.name}: {error!r}") from error
                worker.is_linked = True
                self._failed_starts.clear()
                self._excused.add(worker.instance.container)
                thread = started(worker.link.serve, self._options.idle_s)
                if call := await asyncio.wrap_future(thread):
                    await wait_for_event(worker.has_ended, _CAUSE_S)
                    lost_error = WorkerLostError(f"{worker.name} was lost during this call. {worker.cause}")
                    await in_thread(self._calls.finish, call, None, lost_error)
            self._dismiss(worker)
        except Exception as error:
            self._fail(error)
        finally:
            worker.link.interrupt()
            if thread:
                thread.add_done_callback(lambda _: worker.link.close())

    async def _announcement(self, worker: _Worker) -> tuple[Address, str]:
        """Wait until a worker listens, and return its address and its certificate."""
        key = announcement_key(worker.instance.container)
        said = msgspec.json.decode(await self._app.kv.wait(key), type=Announcement)
        await self._app.kv.delete(key)
        if said.version != VERSION:
            raise ExecutorBrokenError(f"{worker.name} has a release of Mohair that cannot work with this one")
        return Address(worker.instance.node.host, said.port), said.certificate

    async def _follow_ends(self) -> None:
        async for outcome in self._app.outcomes():
            await self._ended(outcome)
        await self._app.wait()  # It raises if the job has failed.
        raise ExecutorBrokenError(f"{self._app.id} has ended")

    async def _ended(self, outcome: InstanceOutcome) -> None:
        status, is_excused = outcome.exit_status, outcome.container in self._excused
        self._excused.discard(outcome.container)
        self._changed.set()
        cause = outcome.why.strip() or f"It exited with {'code' if status >= 0 else 'status'} {status}."
        if worker := self._workers.get(outcome.container):
            worker.cause = cause
            if status not in STOPPED_STATUSES:  # Or the job is probably ending, and will give a better reason.
                worker.has_ended.set()
            worker.link.interrupt()
            if not worker.is_linked:
                self._forget(worker)
            elif outcome.tries + 1 >= _QUICK_TRIES:
                self._failing_ranks.add(outcome.rank)
        if not is_excused and (status >= 0 or status in _OWN_FAULTS):
            role = (await self._app.status()).roles.get(ROLE)
            self._failed_starts.add(role.last_failure if role and status else cause, self._workers)
            self._changed.set()


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".")
