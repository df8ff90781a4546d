"""Follows the job of `mohair run` to its end: streams its output, shows its progress, and brings its results."""

import asyncio
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from mohair.cli.console import Console
from mohair.cli.early_start import EarlyJob
from mohair.cli.input import CallersInput
from mohair.cli.interrupts import Interrupts
from mohair.cli.progress import has_progress, progress_line
from mohair.cli.terminal import note
from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.client.files import Progress
from mohair.jobs.client import JobClient
from mohair.jobs.output import OutputRelay
from mohair.jobs.predecessors import await_predecessors
from mohair.jobs.prepare import PreparedJob
from mohair.jobs.resolve import ClusterTarget, Mode
from mohair.jobs.spec import Job
from mohair.jobs.submit import Submitted, send, submit, withdraw
from mohair.jobs.terminal import upload_progress
from mohair.model.capabilities import Capability
from mohair.model.errors import InvalidTokenError, MohairError, UnreachableError, WaitTimeoutError
from mohair.model.ids import ApplicationId
from mohair.model.job_reports import TIMED_OUT, Ends, JobSummary, Outcome
from mohair.model.records import STOPPED_STATUSES, ApplicationState, FinalStatus
from mohair.model.units import format_ms, without_durations
from mohair.net.tasks import first_of, wait_for_event

_SHORT_WAIT_S = 1.0
_HADOOP_SHORT_WAIT_S = 15.0  # It takes seconds to start anything.
_LONG_WAIT_S = 30.0
_NODE_RESTART_S = 10.0
_PROGRESS_S = 0.25
_LOG_FORMAT = "mohair: %(message)s"  # A client warns while it waits for a manager.

_Ranks = set[tuple[str, int]]


def submit_detached(
    target: ClusterTarget, job: Job, prepared: PreparedJob, early: EarlyJob | None, console: Console
) -> ApplicationId:
    """Submit the job, and return its id without waiting. One that was sent early is killed if a signal has come."""

    async def run() -> ApplicationId:
        async with AsyncClusterClient(target.conf, user=job.user) as cluster:
            submitted = await _submitted(cluster, target, job, prepared, early, Mode.DETACHED, upload_progress)
            if console.interruption:
                await withdraw(cluster, submitted.id)
            return submitted.id

    logging.basicConfig(format=_LOG_FORMAT)
    return asyncio.run(run())


def run_attached(
    target: ClusterTarget, job: Job, prepared: PreparedJob, early: EarlyJob | None, console: Console, several: bool
) -> int:
    """Run the job to its end, streaming its output, and return its exit code."""

    def show_upload(name: str, sent_bytes: int, size_bytes: int) -> None:
        if console.interruption and sent_bytes < size_bytes:  # Nothing has been submitted yet.
            os._exit(console.interruption.exit_code)
        upload_progress(name, sent_bytes, size_bytes)

    async def follow() -> tuple[ApplicationId, JobSummary, _Ranks]:
        for number in console.signals:  # So that the loop wakes, whichever thread the system gives a signal to.
            asyncio.get_running_loop().add_signal_handler(number, console.on_signal, number)
        async with cluster:
            if job.after:
                console.on_change = lambda: console.interruption and os._exit(console.interruption.exit_code)
                await await_predecessors(cluster, job, Mode.ATTACHED, note)
                console.on_change = lambda: None
            submitted = await _submitted(cluster, target, job, prepared, early, Mode.ATTACHED, show_upload)
            with closing(JobClient(cluster, submitted.id, target.home, submitted.is_hosted)) as client:
                summary = await (follower := _Follower(client, submitted, console, several, job)).run()
            if submitted.is_hosted and prepared.ships_files:
                with suppress(MohairError):  # A later job sweeps up.
                    await cluster.unstage(submitted.id)
            return submitted.id, summary, follower.failed

    logging.basicConfig(format=_LOG_FORMAT)
    console.take_signals()
    cluster = AsyncClusterClient(target.conf, user=job.user)
    application, summary, failed = asyncio.run(follow())
    console.release_signals()
    assert summary.outcome
    exit_code = console.conclude(summary.outcome, several)
    is_sweep = any(role.spec.keep_going or role.spec.has_items for role in prepared.roles.values())
    if is_sweep and summary.outcome.status is not FinalStatus.SUCCEEDED and exit_code != 128 + signal.SIGPIPE:
        note(f"`mohair rerun {application} --failed` runs the instances that did not succeed")
    if prepared.keeps_results:
        summary = replace(summary, keeps_results=True)
        has_outputs = asyncio.run(_bring_results(cluster, application, summary, prepared, failed))
        return exit_code or int(not has_outputs)
    return exit_code


async def _submitted(
    cluster: AsyncClusterClient,
    target: ClusterTarget,
    job: Job,
    prepared: PreparedJob,
    early: EarlyJob | None,
    mode: Mode,
    progress: Progress,
) -> Submitted:
    """Submit a job, or see to it that one which was sent early has arrived."""
    if not early:
        return await submit(cluster, target, job, prepared, mode, progress)
    session_of(cluster).manager.trusted = True  # It has answered on another connection, so a restart is waited for.
    if not early.is_confirmed:
        await send(cluster, early.id, early.resolved)
    return Submitted(early.id, early.resolved.spec, is_hosted=True)


async def _bring_results(
    cluster: AsyncClusterClient,
    application: ApplicationId,
    summary: JobSummary,
    prepared: PreparedJob,
    failed: _Ranks,
) -> bool:
    """Say what results are kept, fetch the `outputs` among them, and return whether that could be done."""
    from mohair.jobs import results

    outputs = prepared.outputs + prepared.earlier_outputs
    async with cluster:
        if kept := await results.kept(cluster, application, summary, _NODE_RESTART_S if outputs else 0):
            note(kept.describe(application))
        # What a failed job has half written must not replace a good file.
        has_succeeded = bool(summary.outcome and summary.outcome.status is FinalStatus.SUCCEEDED)
        if outputs and (kept or (has_succeeded and prepared.outputs)):
            try:
                fetched = await results.fetch(
                    cluster,
                    application,
                    summary,
                    Path(),
                    only=outputs,
                    failed=failed if has_succeeded else (),
                    overwrite=has_succeeded,
                )
            except (MohairError, OSError) as error:
                note(str(error))
                return isinstance(error, results.NoResultsError) and not prepared.outputs
            note(fetched.describe())
    return True


class _Follower:
    """Follows one attached job, from its submission until the last of its output.

    If the job has outputs and may succeed despite failures, `failed` has the instances whose last try did.
    """

    def __init__(self, job: JobClient, submitted: Submitted, console: Console, several: bool, written: Job) -> None:
        self.failed: _Ranks = set()
        self._job = job
        self._cluster = job.cluster
        self._id = submitted.id
        self._submitted = submitted
        self._console = console
        self._input = CallersInput(job, console, self._write, written)
        self._output = OutputRelay(job, self._input.write_log, console.note, whole_lines=several)
        self._writer = ThreadPoolExecutor(1, "output")  # A pager may keep a write waiting for long.
        self._stop_explaining = asyncio.Event()
        self._has_drawn = False

    async def run(self) -> JobSummary:
        """Return the job's last summary, which has an outcome."""
        if not any(role.instances for role in self._submitted.spec.roles.values()):
            note(f"{self._id} has no instances, and waits until it is scaled")
        if self._submitted.is_hosted:
            self._job.outlast_outages()
        extras = [asyncio.create_task(each) for each in (self._explain_wait(), self._show_progress())]
        interrupts = Interrupts(self._job, self._console, self._submitted.spec.grace_ms, self._on_kill)
        following = asyncio.create_task(self._follow())
        try:
            await first_of(following, interrupts.run())
        except UnreachableError as error:
            raise UnreachableError(f"lost the cluster, and {self._id} with it: {error}") from None
        except InvalidTokenError as error:
            raise InvalidTokenError(f"{error}. A job outlasts its token only with --detach") from None
        finally:
            for task in extras:
                task.cancel()
            await self._input.close()
            await self._output.close()
            await self._draw("")
        return following.result()

    async def _follow(self) -> JobSummary:
        summary = await self._kill_if_late() or await self._follow_events()
        self._stop_explaining.set()
        await self._output.drain()
        await self._input.finished()
        assert summary.outcome
        if not summary.outcome.exit_code and not await self._output.is_whole():
            said = f"{summary.outcome.summary} The job succeeded, but some of its output could not be read."
            return replace(summary, outcome=replace(summary.outcome, exit_code=1, summary=said.strip()))
        return summary

    async def _follow_events(self) -> JobSummary:
        summary, spec = None, self._submitted.spec
        with_ends = bool(spec.outputs) and any(role.allow_failures for role in spec.roles.values())
        try:
            async for reply in self._job.follow(attach=True, with_ends=with_ends):
                self._note_failures(reply.events.ends)
                for container, node in reply.events.containers:
                    self._stop_explaining.set()
                    if any(role.after for role in spec.roles.values()):
                        await self._output.catch_up()
                    await self._output.follow(container, node)
                for text in reply.events.notes:
                    self._console.note(text)
                summary = reply.summary
        except UnreachableError as error:
            if self._submitted.is_hosted:
                raise
            await self._cluster.application(self._id)  # It may be the cluster that is lost, and not its master.
            await self._job.give_up_following()
            note(f"{error}. Following the job's logs instead; it will run on if this command is killed")
            self._stop_explaining.set()
            await self._output.follow_all()
            summary = (await self._job.wait()).summary
        assert summary
        return summary

    def _note_failures(self, groups: list[Ends]) -> None:
        for group in groups:
            is_daemon = self._submitted.spec.roles[group.role].daemon
            for end in group.instances:
                has_failed = end.exit_status and not (is_daemon and end.exit_status in STOPPED_STATUSES)
                (self.failed.add if has_failed else self.failed.discard)((group.role, end.rank))

    async def _kill_if_late(self) -> JobSummary | None:
        """Enforce the start timeout, which a master that still waits for its container cannot do."""
        limit_ms = self._submitted.spec.start_timeout_ms
        if not limit_ms or self._submitted.is_hosted or (await self._cluster.application(self._id)).unmanaged:
            return None
        try:
            await self._cluster.wait(self._id, limit_ms / 1000, state=ApplicationState.RUNNING)
        except WaitTimeoutError:
            reason = f"Killed because it had not started within {format_ms(limit_ms)}."
            await self._cluster.kill(self._id, reason)
            return JobSummary(outcome=Outcome(FinalStatus.KILLED, TIMED_OUT, reason))
        return None

    def _on_kill(self) -> None:
        self._stop_explaining.set()
        self._input.hang_up()

    async def _show_progress(self) -> None:
        if not (has_progress(spec := self._submitted.spec) and os.isatty(2)) or os.environ.get("TERM") == "dumb":
            return
        if self._input.has_terminal:
            return
        await self._stop_explaining.wait()
        with suppress(MohairError):
            while True:
                await asyncio.sleep(_PROGRESS_S)
                if summary := (await self._job.status()).summary:
                    await self._draw(progress_line(spec, summary))

    async def _draw(self, line: str) -> None:
        self._has_drawn |= bool(line)
        if self._has_drawn:
            await asyncio.get_running_loop().run_in_executor(self._writer, self._console.show_progress, line)

    async def _explain_wait(self) -> None:
        """Until an instance starts, print why the job waits: soon, and whenever more than its times change."""
        with suppress(MohairError):  # Following will meet the same trouble, and report it.
            gives_reasons = await session_of(self._cluster).can(Capability.PENDING_REASONS)
            last_reason, pause_s = "", _SHORT_WAIT_S if gives_reasons else _HADOOP_SHORT_WAIT_S
            while True:
                await wait_for_event(self._stop_explaining, pause_s)
                reason = "" if self._stop_explaining.is_set() else await self._cluster.why(self._id)
                if self._stop_explaining.is_set():
                    return
                if reason and without_durations(reason) != without_durations(last_reason):
                    note(f"{self._id}: {reason}")
                    last_reason, pause_s = reason, _LONG_WAIT_S

    async def _write(self, stream: str, data: bytes) -> None:
        await asyncio.get_running_loop().run_in_executor(self._writer, self._console.write, stream, data)
