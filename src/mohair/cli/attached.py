"""Runs the job of `mohair run`: submits it, streams its output, handles Ctrl-C, and gives its exit code."""

import asyncio
import logging
import math
import os
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from mohair.cli.terminal import note
from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.config.discovery import LOOPBACK
from mohair.jobs import failures, keys
from mohair.jobs.control_protocol import Event
from mohair.jobs.control_server import ControlServer, address_towards
from mohair.jobs.master import JobMaster
from mohair.jobs.output import OutputRelay
from mohair.jobs.plan import UNFOLLOWED_FILE, Outcome
from mohair.jobs.prepare import Prepared, prepare
from mohair.jobs.spec import Job
from mohair.jobs.submit import ClusterTarget, Mode, Submitted, submit
from mohair.jobs.terminal import upload_progress
from mohair.model.capabilities import Capability
from mohair.model.errors import AttemptNotFoundError, InvalidTokenError, MohairError, UnreachableError, WaitTimeoutError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState, FinalStatus
from mohair.model.units import format_ms
from mohair.net.tasks import first_of, wait_for_event

_SHORT_WAIT_S = 1.0
_HADOOP_SHORT_WAIT_S = 15.0  # It takes seconds to start anything.
_LONG_WAIT_S = 30.0
_KILL_TIMEOUT_S = 5.0
_RECENT_BYTES = 8192
_VISIBLE_LINES = 5
_DESCRIPTORS = {"stdout": 1, "stderr": 2}


def run_detached(target: ClusterTarget, job: Job) -> ApplicationId:
    """Submit the job, and return its id without waiting."""

    async def send(cluster: AsyncClusterClient) -> ApplicationId:
        async with cluster:
            return (await submit(cluster, target, job, prepared, Mode.DETACHED, upload_progress)).id

    prepared = prepare(job, target.local, note)
    return asyncio.run(send(AsyncClusterClient(target.conf, user=job.user)))


def run_attached(target: ClusterTarget, job: Job) -> int:
    """Run the job to its end, streaming its output, and return its exit code."""
    logging.basicConfig(format="mohair: %(message)s")  # A client warns while it waits for a manager.
    prepared = prepare(job, target.local, note)
    several = len(prepared) > 1 or any(role.needs.instances != 1 for role in prepared.values())
    attached = _AttachedRun(AsyncClusterClient(target.conf, user=job.user), target, several)
    outcome = asyncio.run(attached.run(job, prepared))
    if outcome.summary:
        is_above = not several or attached.has_just_shown(outcome.last_output.partition("\n")[2])
        note(f"{outcome.summary}\n{'' if is_above else outcome.last_output}".strip())
    return outcome.exit_code


class _AttachedRun:
    """One attached job, from its submission to its outcome."""

    def __init__(self, cluster: AsyncClusterClient, target: ClusterTarget, several: bool) -> None:
        self._cluster = cluster
        self._target = target
        self._output = OutputRelay(cluster, self._write, note, whole_lines=several)
        self._writer = ThreadPoolExecutor(1, "output")  # A pager may keep a write waiting for long.
        self._interruption: Outcome | None = None
        self._interrupted = asyncio.Event()
        self._started = asyncio.Event()
        self._muted: set[str] = set()
        self._recent = b""

    def has_just_shown(self, lines: str) -> bool:
        """Whether these lines were printed together, and so lately that they are still on the screen."""
        _, found, since = self._recent.rpartition(f"{lines}\n".encode(errors="replace"))
        return bool(lines and found) and since.count(b"\n") <= _VISIBLE_LINES

    async def run(self, job: Job, prepared: dict[str, Prepared]) -> Outcome:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        async with self._cluster:
            submitted = await submit(self._cluster, self._target, job, prepared, Mode.ATTACHED, self._show_upload)
            if not any(role.instances for role in submitted.plan.roles.values()):
                note(f"{submitted.id} has no instances, and waits until it is scaled")
            explaining = asyncio.create_task(self._explain_wait(submitted.id))
            running = asyncio.create_task((self._follow if submitted.plan.followed else self._run_master)(submitted))
            try:
                await first_of(running, self._interrupted.wait())
                explaining.cancel()
                if self._interruption:
                    await self._kill(submitted.id, self._interruption.summary)
                if not self._target.local:
                    with suppress(MohairError):  # A later job sweeps up.
                        await self._cluster.unstage(submitted.id)
                await self._output.drain()
            except UnreachableError as error:
                raise UnreachableError(f"lost the cluster, and {submitted.id} with it: {error}") from None
            except InvalidTokenError as error:
                raise InvalidTokenError(f"{error}. A job outlasts its token only with --detach") from None
            finally:
                explaining.cancel()
                await self._output.close()
        return self._interruption or running.result()

    async def _kill(self, app_id: ApplicationId, reason: str) -> None:
        """Kill the job, warning the user if the manager is slow, since we may exit before it answers."""
        unanswered = f"the manager has not answered, so {app_id} may run on; `mohair kill {app_id}` ends it"
        warning = asyncio.get_running_loop().call_later(_KILL_TIMEOUT_S - 1, note, unanswered)
        try:
            await self._cluster.kill(app_id, reason)
        finally:
            warning.cancel()

    async def _run_master(self, job: Submitted) -> Outcome:
        """Act as the job's master, in this process."""
        host = LOOPBACK if self._target.local else await asyncio.to_thread(address_towards, job.nodes)
        read_output = None if await session_of(self._cluster).can(Capability.NODE_LOGS) else self._output.drain
        async with await self._cluster.master(job.id) as manager:
            control = ControlServer(host, job.id, job.key)
            master = JobMaster(job.plan, manager, control, keys.with_key(manager.credentials, job.key), self._on_event)
            try:
                return await master.run(read_output)
            except (AttemptNotFoundError, InvalidTokenError):
                return failures.of_application(await self._cluster.wait(job.id, _LONG_WAIT_S))

    async def _follow(self, job: Submitted) -> Outcome:
        """Follow a job whose master runs in a container."""
        from mohair.jobs.control_client import ControlClient, JobEndedError

        outcome = None
        with closing(ControlClient(self._cluster, job.id, job.key)) as control, suppress(JobEndedError):
            if job.plan.start_timeout_ms and (late := await self._kill_if_late(job)):
                return late
            try:
                async for event in control.events():
                    self._on_event(event)
                    outcome = event.outcome
                await self._output.drain()
                await control.goodbye()
            except UnreachableError as error:
                await self._cluster.application(job.id)  # It may be the cluster that is lost.
                await self._cluster.stage_bytes(job.id, UNFOLLOWED_FILE, b"1\n")
                note(f"{error}. Following the job's logs instead; it will run on if this command is killed")
                self._started.set()
                await self._output.follow_all(job.id)
        report = await self._cluster.wait(job.id, math.inf)
        return outcome or failures.of_application(report)

    async def _kill_if_late(self, job: Submitted) -> Outcome | None:
        """Enforce the start timeout, which a master that still waits for its container cannot do."""
        try:
            await self._cluster.wait(job.id, job.plan.start_timeout_ms / 1000, state=ApplicationState.RUNNING)
        except WaitTimeoutError:
            summary = f"Killed because it had not started within {format_ms(job.plan.start_timeout_ms)}."
            await self._cluster.kill(job.id, summary)
            return Outcome(FinalStatus.KILLED, failures.TIMED_OUT, summary)
        return None

    def _on_event(self, event: Event) -> None:
        if event.started:
            self._started.set()
            self._output.follow(*event.started)
        elif event.note:
            note(event.note)

    def _show_upload(self, name: str, sent_bytes: int, size_bytes: int) -> None:
        if self._interruption and sent_bytes < size_bytes:  # Nothing has been submitted yet.
            os._exit(self._interruption.exit_code)
        upload_progress(name, sent_bytes, size_bytes)

    async def _explain_wait(self, app_id: ApplicationId) -> None:
        """Print why the job waits, after a short while and whenever that changes, until an instance starts."""
        with suppress(MohairError):  # The master will meet the same trouble, and report it.
            gives_reasons = await session_of(self._cluster).can(Capability.PENDING_REASONS)
            last_reason, pause_s = "", _SHORT_WAIT_S if gives_reasons else _HADOOP_SHORT_WAIT_S
            while True:
                await wait_for_event(self._started, pause_s)
                reason = "" if self._started.is_set() else await self._cluster.why(app_id)
                if self._started.is_set():
                    return
                if reason not in ("", last_reason):
                    note(f"{app_id}: {reason}")
                    last_reason, pause_s = reason, _LONG_WAIT_S

    def _on_signal(self, number: signal.Signals) -> None:
        if self._interruption:
            os._exit(128 + number)  # The user will not wait. The cluster sees us go, and cleans up.
        self._interrupt(128 + number, f"Killed on {number.name}.")
        asyncio.get_running_loop().call_later(_KILL_TIMEOUT_S, os._exit, 128 + number)  # Our reader may be stalled.

    def _interrupt(self, exit_code: int, summary: str) -> None:
        self._interruption = self._interruption or Outcome(FinalStatus.KILLED, exit_code, summary)
        self._interrupted.set()

    async def _write(self, stream: str, data: bytes) -> None:
        try:
            if stream not in self._muted:
                await asyncio.get_running_loop().run_in_executor(self._writer, _write_all, _DESCRIPTORS[stream], data)
                self._recent = (self._recent + data[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        except OSError as error:
            self._muted.add(stream)
            if isinstance(error, BrokenPipeError):
                self._muted.update(_DESCRIPTORS)  # As under SIGPIPE, the job's remaining output is dropped.
                self._interrupt(128 + signal.SIGPIPE, "")
            else:
                self._interrupt(1, f"Killed because its {stream} cannot be written: {error.strerror}.")


def _write_all(descriptor: int, data: bytes) -> None:
    remaining = memoryview(data)
    while remaining:
        try:
            remaining = remaining[os.write(descriptor, remaining) :]
        except BlockingIOError:  # Another program has made the terminal non-blocking.
            select.select([], [descriptor], [])
