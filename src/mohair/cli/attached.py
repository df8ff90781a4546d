"""`run`: seeing a job through, with its output, Ctrl-C and its exit code."""

import asyncio
import os
import select
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mohair.cli.terminal import note
from mohair.client.cluster import AsyncClusterClient
from mohair.jobs.master import JobMaster
from mohair.jobs.output import Follower
from mohair.jobs.spec import Job, Plan
from mohair.jobs.submit import submit
from mohair.jobs.tally import Outcome
from mohair.model.errors import AttemptNotFoundError, InvalidTokenError, MohairError, UnreachableError
from mohair.model.ids import ApplicationId
from mohair.model.records import Container, FinalStatus
from mohair.model.requests import Launch
from mohair.net.tasks import first_of

_SHORT_WAIT_S = 1.0
_LONG_WAIT_S = 30.0
_PATIENCE_S = 5.0
_DESCRIPTORS = {"stdout": 1, "stderr": 2}


def run_detached(conf: Path, job: Job, launch: Launch) -> ApplicationId:
    async def send(cluster: AsyncClusterClient) -> ApplicationId:
        async with cluster:
            return (await submit(cluster, job, launch, detach=True))[0]

    return asyncio.run(send(AsyncClusterClient(conf)))


def run_attached(conf: Path, job: Job, launch: Launch) -> int:
    outcome = asyncio.run(_Attached(AsyncClusterClient(conf), job).run(launch))
    if outcome.summary:
        # A lone instance's last output is right above.
        note(f"{outcome.summary}\n{outcome.last_output if job.instances > 1 else ''}".strip())
    return outcome.exit_code


class _Attached:
    def __init__(self, cluster: AsyncClusterClient, job: Job) -> None:
        self._cluster = cluster
        self._job = job
        self._follower = Follower(cluster.user, self._write, note, whole_lines=job.instances > 1)
        self._writer = ThreadPoolExecutor(1, "output")  # A pager may keep a write waiting for long.
        self._interruption: Outcome | None = None
        self._interrupted = asyncio.Event()
        self._muted: set[str] = set()

    async def run(self, launch: Launch) -> Outcome:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Heed nohup.
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        async with self._cluster:
            app_id, plan = await submit(self._cluster, self._job, launch, detach=False)
            conducting = asyncio.create_task(self._conduct(app_id, plan))
            try:
                await first_of(conducting, self._interrupted.wait())
                if self._interruption:
                    await self._cluster.kill(app_id, self._interruption.summary)
                await self._follower.drain()
            except UnreachableError as error:
                raise UnreachableError(f"lost the cluster, and {app_id} with it: {error}") from None
            finally:
                await self._follower.close()
        return self._interruption or conducting.result()

    async def _conduct(self, app_id: ApplicationId, plan: Plan) -> Outcome:
        async with await self._cluster.master(app_id) as manager:
            explaining = asyncio.create_task(self._explain_wait(app_id))

            def on_start(container: Container) -> None:
                explaining.cancel()
                self._follower.follow(container)

            try:
                return await JobMaster(plan, manager, note, on_start).run()
            except (AttemptNotFoundError, InvalidTokenError):
                report = await self._cluster.application(app_id)
                killed = report.final_status is FinalStatus.KILLED
                return Outcome(report.final_status, 128 + signal.SIGTERM if killed else 1, report.diagnostics)
            finally:
                explaining.cancel()

    async def _explain_wait(self, app_id: ApplicationId) -> None:
        """Until the first instance starts: the reason after a short wait, and again when it has changed."""
        said, pause_s = "", _SHORT_WAIT_S
        with suppress(MohairError):  # The master will meet the same trouble, and report it.
            while True:
                await asyncio.sleep(pause_s)
                if (reason := (await self._cluster.application(app_id)).diagnostics) not in ("", said):
                    note(f"{app_id}: {reason}")
                    said, pause_s = reason, _LONG_WAIT_S

    def _on_signal(self, number: signal.Signals) -> None:
        if self._interruption:
            os._exit(128 + number)  # The user will not wait. The cluster sees us go, and cleans up.
        self._interrupt(128 + number, f"Killed on {number.name}.")
        asyncio.get_running_loop().call_later(_PATIENCE_S, os._exit, 128 + number)  # Our reader may be stalled.

    def _interrupt(self, exit_code: int, summary: str) -> None:
        self._interruption = self._interruption or Outcome(FinalStatus.KILLED, exit_code, summary)
        self._interrupted.set()

    async def _write(self, stream: str, data: bytes) -> None:
        try:
            if stream not in self._muted:
                await asyncio.get_running_loop().run_in_executor(self._writer, _write_all, _DESCRIPTORS[stream], data)
        except OSError as error:
            self._muted.add(stream)
            if isinstance(error, BrokenPipeError):
                self._muted.update(_DESCRIPTORS)  # As under SIGPIPE, the job's last words are not heard.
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
