"""A submitted job, as asyncio programs hold it. `blocking` derives the others' handle from this."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess
from typing import Self

from msgspec.structs import replace

from mohair.client.cluster import session_of
from mohair.config import fields
from mohair.jobs import forwarding, getting_in, results
from mohair.jobs.client import PATIENCE_S, JobClient, JobState, own_job, seconds
from mohair.jobs.errors import JobEndedError, ended
from mohair.jobs.forwarding import MAX_PORT, AsyncForward
from mohair.jobs.kv import AsyncKeyValueStore
from mohair.jobs.results import Fetched
from mohair.jobs.status import InstanceOutcome, InstanceStatus, JobStatus
from mohair.model.errors import InputError, WaitTimeoutError
from mohair.model.ids import ContainerId
from mohair.model.job_reports import JobChange, JobSummary, Outcome
from mohair.model.records import FinalStatus


class AsyncApplication:
    """A job that has been submitted. It runs on without its handle, but leaving a `with` block kills it."""

    id: str
    kv: AsyncKeyValueStore

    def __init__(self, job: JobClient, rerun: "Rerun | None" = None) -> None:
        self.id = str(job.application)
        self.kv = AsyncKeyValueStore(job)
        self._job = job
        self._rerun = rerun

    def __repr__(self) -> str:
        return f"<AsyncApplication {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.kill()

    async def wait(self, timeout: float | None = None) -> JobStatus:
        """Wait until the job has succeeded. Raises JobFailedError as soon as it has failed or been killed."""
        return succeeded(await self._counted(await self._job.wait(seconds(timeout))))

    async def status(self) -> JobStatus:
        """Return the job's status now, without waiting for it to start."""
        return _status(await self._counted(await self._job.status()))

    async def outcomes(self) -> AsyncIterator[InstanceOutcome]:
        """Yield how each try of each instance ended, from the first and as they come, until the job has ended."""
        async for page in self._outcome_pages():
            for outcome in page:
                yield outcome

    async def instances(self) -> list[InstanceStatus]:
        """Return each instance with its last try so far, in order of role and rank."""
        from mohair.jobs.instances import every_instance

        return await every_instance(self._job)

    async def commands(self) -> dict[str, list[str]]:
        """Return each role's command. Only the job's owner may, for as long as it can be run again."""
        from mohair.jobs.definitions import commands_of, definition_of

        return commands_of(await definition_of(self._job, (await self._job.status()).application))

    async def rerun(self, *, failed: bool = False, after: object = None, attached: bool = False) -> "AsyncApplication":
        """Submit a job that has ended again, with the same ranks, items and files, and return the new one.

        With `failed`, only the ranks that did not succeed are run, and it is an `InputError` if there are none.
        `after` takes the place of the job's own.
        """
        if not self._rerun:
            raise InputError("a job cannot rerun itself; take its handle from a connection")
        return await self._rerun(self._job, fields.flag(failed, "failed"), after, fields.flag(attached, "attached"))

    async def logs(
        self, only: str | None = None, *, role: str | None = None, rank: int | None = None, tail: int | None = None
    ) -> str:
        """Return what the job's instances have written so far, in order of role and rank, under headings.

        With `only`, return just that file of each, with no headings. `role` and `rank` choose among the instances.
        With `tail`, return only so many lines from the end of each one's part of each file.
        """
        from mohair.logs.instances import Headings, Selection
        from mohair.logs.selected import selected_output

        wanted = Selection(
            None if only is None else fields.text(only, "only"),
            None if role is None else fields.text(role, "role"),
            None if rank is None else fields.whole(0)(rank, "rank"),
        )
        lines = None if tail is None else fields.whole(0)(tail, "tail")
        if role is not None or rank is not None:
            from mohair.jobs.instances import require_instance

            await require_instance(self._job, wanted.role, wanted.rank)
        text, headings, cluster = bytearray(), Headings(), self._job.cluster
        async for pieces in selected_output(cluster, session_of(cluster), self._job.application, wanted, lines):
            for piece in pieces:
                text += piece.data if only else headings.before(piece).encode() + piece.data
        return text.decode(errors="replace")

    async def fetch(
        self, to: str | os.PathLike[str] = ".", *, overwrite: bool = False, delete: bool = False
    ) -> Fetched:
        """Bring back what the job's instances created or changed, under ROLE-RANK/ if there are several.

        It writes nothing if it would have to `overwrite` and may not. If there are no results, or some cannot be had,
        it raises `ResultsMissingError` once it has fetched the rest. `delete` frees those that have arrived.
        """
        job, directory = self._job, Path(fields.text(to, "to"))
        overwrite, delete = fields.flag(overwrite, "overwrite"), fields.flag(delete, "delete")
        summary = await results.summary_of(job)
        return await results.fetch(job.cluster, job.application, summary, directory, overwrite=overwrite, delete=delete)

    async def exec(
        self,
        command: Sequence[str],
        *,
        rank: int = 0,
        role: str | None = None,
        stdin: bytes | str = b"",
        timeout: float | None = None,
    ) -> CompletedProcess[bytes]:
        """Run a command inside a running instance, and return its exit code and output. It ends with the instance.

        The instance is of the first role, unless another is named. The command is killed if the time runs out.
        """
        words, data, limit_s = fields.words(command, "command"), fields.data(stdin, "stdin"), seconds(timeout)
        try:
            async with asyncio.timeout(None if timeout is None else limit_s) as limit:
                return await getting_in.run_captured(self._job, words, *_instance(role, rank), data)
        except TimeoutError:
            if not limit.expired():
                raise
            raise WaitTimeoutError(f"{words[0]} had not ended after {limit_s:g}s") from None

    async def forward(
        self, port: int, *, local_port: int | None = None, rank: int = 0, role: str | None = None
    ) -> AsyncForward:
        """Bring a port of a running instance to this machine's loopback, until what is returned is closed."""
        port = fields.whole(1, MAX_PORT)(port, "port")
        local_port = None if local_port is None else fields.whole(0, MAX_PORT)(local_port, "local_port")
        return await forwarding.forward(self._job, port, local_port, *_instance(role, rank))

    async def attach(self, stdin: bytes | str | None = None) -> None:
        """Give rank 0 of a job with `stdin` or `pty` its input, and return when that instance has ended.

        It does not start until then. By default it gets this process's own standard input, or its terminal.
        """
        await getting_in.attach(self._job, None if stdin is None else fields.data(stdin, "stdin"))

    async def scale(self, instances: int, role: str | None = None, *, timeout: float | None = PATIENCE_S) -> None:
        """Set a role's number of instances, and return once that is saved.

        `role` may be left out if there is only one.
        """
        count = fields.whole(0)(instances, "instances")
        change = JobChange(None if role is None else fields.text(role, "role"), count)
        await self._job.change(change, seconds(timeout))

    async def dismiss(self, containers: Iterable[ContainerId | str]) -> None:
        """Stop the instances in these containers, and make their roles smaller, so that none takes their place."""
        if isinstance(containers, str) or not isinstance(containers, Iterable):
            raise fields.wrong("containers", "a list of containers' ids", containers)
        await self._job.change(JobChange(dismiss=tuple(ContainerId.parse(str(each)) for each in containers)))

    async def hold(self) -> None:
        """Start no more of the job's instances until it is released. Those that run go on."""
        await self._job.hold(True)

    async def release(self) -> None:
        """Let a held job start instances again. Releasing one that is not held does nothing."""
        await self._job.hold(False)

    async def set_priority(self, priority: int) -> None:
        """Give the job a priority, of which higher goes first. Raises `InputError` if that would be ignored."""
        await self._job.set_priority(priority)

    async def finish(self) -> None:
        """End the job as a success, stopping whatever still runs, and return once it has ended.

        Finishing one that has ended does nothing.
        """
        with suppress(JobEndedError):
            await self._job.change(JobChange(outcome=Outcome(FinalStatus.SUCCEEDED, 0)))
            await self._job.wait()

    async def kill(self, reason: str = "", *, now: bool = False) -> None:
        """Kill the job, and return once it has ended. Killing one that has ended does nothing.

        Its instances have their grace, unless it is to end `now`.
        """
        await self._job.kill(fields.text(reason, "reason") if reason else "", fields.flag(now, "now"))

    async def send_signal(self, which: signal.Signals | str) -> None:
        """Send SIGUSR1 or SIGUSR2 to the first process of each running instance."""
        name = which.name if isinstance(which, signal.Signals) else fields.text(which, "signal")
        await self._job.change(JobChange(signal=name))

    async def _counted(self, state: JobState) -> JobState:
        """Add the results of the instances that were stopped with the job, which only their nodes know of."""
        if not (summary := state.summary) or not (summary.outcome and summary.has_uncounted):
            return state
        kept = await results.kept(self._job.cluster, self._job.application, summary)
        size_bytes = max(summary.result_bytes, kept.size_bytes if kept else 0)
        return replace(state, summary=replace(summary, result_bytes=size_bytes))

    async def _outcome_pages(self) -> AsyncIterator[list[InstanceOutcome]]:
        async for reply in self._job.follow(with_ends=True):
            yield [
                InstanceOutcome(
                    role=ends.role,
                    rank=end.rank,
                    tries=ends.tries,
                    container=ends.container,
                    exit_status=end.exit_status,
                    started_ms=end.started_ms,
                    elapsed_ms=end.elapsed_ms,
                    result_bytes=end.result_bytes,
                    why=end.why,
                    in_doubt=end.in_doubt,
                )
                for ends in reply.events.ends
                for end in ends.instances
            ]


# Its connection's: it takes the job, `failed`, `after` and `attached`.
Rerun = Callable[[JobClient, bool, object, bool], Awaitable[AsyncApplication]]


def current_async() -> AsyncApplication:
    """Return the job that this process is an instance of, for use on one event loop."""
    return AsyncApplication(own_job())


def succeeded(state: JobState) -> JobStatus:
    """Return the status of a job that has ended, or raise if it has not succeeded."""
    if state.outcome and state.outcome.status is not FinalStatus.SUCCEEDED:
        raise ended(state.application, state.outcome)
    return _status(state)


def _status(state: JobState) -> JobStatus:
    report, summary = state.application, state.summary or JobSummary()
    return JobStatus(
        state=report.state,
        final_status=report.final_status,
        progress=report.progress,
        diagnostics=report.diagnostics,
        roles=summary.roles,
        outcome=summary.outcome,
        result_bytes=summary.result_bytes,
        counts_vcores=state.counts_vcores,
    )


def _instance(role: object, rank: object) -> tuple[str | None, int]:
    return None if role is None else fields.text(role, "role"), fields.whole(0)(rank, "rank")
