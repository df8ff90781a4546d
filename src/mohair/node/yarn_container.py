"""A container that a master starts with a shell command, whose life may begin under one agent and end under another."""

import asyncio
import signal
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from mohair.model.errors import MohairError, YarnError
from mohair.model.records import ExitStatus
from mohair.model.requests import ExecutionType, Launch, LocalFile
from mohair.model.resources import GPU, Resource
from mohair.net.tasks import Background, wait_for_event
from mohair.node import wrapper
from mohair.node.container import NodeContainer, NodeContext
from mohair.node.runs import Run, SupervisedRun
from mohair.node.state_store import ContainerRecord, Localization, LocalizationState, best_effort
from mohair.node.supervisor.messages import Ended, NewPath, SupervisedContainer
from mohair.node.workspace import read_launch
from mohair.runner.disk_reserve import FILLED_DISK, cut_end, files_in, room_in
from mohair.system import host
from mohair.system.accounts import acting_in
from mohair.system.common import ProcessTree, now_ms
from mohair.wire.errors import printable

_NEVER_RETRIED = (0, 128 + signal.SIGKILL, 128 + signal.SIGTERM)  # As in Hadoop.


class YarnContainer(NodeContainer):
    """A container that runs a launch script and is saved in the state store.

    One that an earlier agent admitted has no `launch`.
    """

    def __init__(self, record: ContainerRecord, context: NodeContext, launch: Launch | None = None) -> None:
        super().__init__(record, context)
        self.end_saved: asyncio.Future[object] | None = None
        self._launch = launch
        self._paths: tuple[NewPath, ...] = ()  # For the supervisor to make before the first run.
        self._localizing = Background()

    async def recover(self, found: tuple[SupervisedContainer, SupervisedRun] | None) -> None:
        """Find the run that an earlier agent began, if any. `found` is what the supervisor has of the container."""
        record, supervisor = self.record, self._context.runs.supervisor
        if not record.incarnation:
            self.adopt(await self._find_wrapper())
        elif found and found[0].record == self._run_name:
            self.adopt(found[1], found[0])
        else:
            self.adopt(None)
            if record.incarnation != supervisor.incarnation:  # It may have run, and been forgotten.
                self._set_exit_reason(*record.lost_exit)
        if not self._run:
            return
        interrupted = Localization(LocalizationState.FAILED, "The node's agent restarted meanwhile; ask for it again")
        record.files |= {name: interrupted for name, file in record.files.items() if file == Localization()}

    @property
    def wrapper_tree(self) -> ProcessTree | None:
        """The processes of its present run, if no supervisor has them."""
        return self._run.tree if isinstance(self._run, wrapper.WrapperRun) else None

    async def run(self) -> None:
        record = self.record
        if record.exit_reason:
            self._stopping.set()
        with self._errors_as_exit_reason():
            await self._run_with_retries()
        self._is_over = True
        await self._localizing.cancel()
        if record.exit_reason and record.exit_reason[1].startswith(FILLED_DISK):
            record.exit_reason = record.exit_reason[0], record.exit_reason[1] + await asyncio.to_thread(self._cut_logs)
        if await self._lacked_room() and record.exit_reason and self._context.health.only_lacks_space:
            record.exit_reason = int(ExitStatus.DISKS_FAILED), record.exit_reason[1]  # It costs a master no attempt.
        await self._release()
        record.ended = True
        is_journaled = self._has_succeeded()  # The supervisor has all that there is to know of that.
        self.end_saved = self._context.state_store.save(self._context.index, record, may_wait=is_journaled)
        if not is_journaled:
            await asyncio.wait([self.end_saved])
        self.ended.set()

    def save(self) -> asyncio.Future[object]:
        return self._context.state_store.save(self._context.index, self.record)

    async def resize(self, size: Resource, version: int, execution_type: ExecutionType) -> None:
        record, present = self.record, self.record.container
        is_repeat = (size, version, execution_type) == (present.size, present.version, present.key.execution_type)
        if is_repeat and version and execution_type is ExecutionType.OPPORTUNISTIC:
            return  # The manager tells the node of a demotion, and Hadoop's masters expect to be the first.
        if version <= present.version:
            versions = f"update version [{present.version}] >= requested version [{version}]"
            raise YarnError(f"Container {self.id} has {versions}")
        if size.get(GPU) != present.size.get(GPU):
            raise YarnError(f"The GPUs of {self.id} cannot change while it runs")
        record.container = replace(
            present, size=size, version=version, key=replace(present.key, execution_type=execution_type)
        )
        record.grown = not size.fits_in(present.size)
        await best_effort(self.save())
        if self._run and not self._exited:
            self._run.resize(self._context.enforcer.limits(record))

    def localize(self, files: Mapping[str, LocalFile]) -> None:
        """Begin to fetch more files into the running container's directory."""
        if not self._run or self._exited or self._stopping.is_set():
            raise YarnError(f"Cannot perform LOCALIZE on [{self.id}]. It is not running.")
        self.record.files |= dict.fromkeys(files, Localization())
        self._localizing.start(self._localize_while_running(files))

    @property
    def _records(self) -> Path:
        return self._context.workspace.records_dir(self.id)

    @property
    def _run_name(self) -> bytes:
        return b"%d" % self.record.run

    def _has_succeeded(self) -> bool:
        return isinstance(self._run, SupervisedRun) and self.record.exit_reason == (0, "")

    def _directories(self) -> tuple[Path, ...]:
        workspace = self._context.workspace
        application = workspace.application_dir(self.id.application, self.user)
        return workspace.logs.directory(self.id), application, Path(workspace.scratch_dir(self.id))

    def _cut_logs(self) -> str:
        """Give back the room that its logs have taken from a disk's reserve, and return sentences on that. Blocks."""
        logs, reserve_mib = self._context.workspace.logs.directory(self.id), self._context.settings.disk_reserve_mib
        room = room_in(logs, reserve_mib)
        with acting_in(logs, self.record.account) as within:
            cuts = [cut_end(path, 0, room) for path, _ in files_in(f"{within}/.")]
        return printable("".join(f". {cut}" for cut in cuts if cut))

    async def _find_wrapper(self) -> Run | None:
        record = self.record
        uid, same_boot = record.account.uid if record.account else None, record.boot == host.boot_id()
        if not (found := await asyncio.to_thread(wrapper.adopt, self._records, record.run, uid, same_boot)):
            return None
        return wrapper.WrapperRun(record, self._records, found, self._grace_s, lambda: best_effort(self.save()))

    async def _run_with_retries(self) -> None:
        record, launch, self._launch = self.record, self._launch, None
        if self._run and not self._exited:  # The crash may have cut a change of size short.
            self._run.resize(self._context.enforcer.limits(record))
        elif not self._run and not record.retries and not self._stopping.is_set():
            await self._prepare(launch)
        while run := self._run or await self._start():
            outcome = await self._outcome(await self._wait(self._watched(run)))
            if record.exit_reason and outcome[1].startswith(FILLED_DISK):  # The runner adds what it has removed.
                record.exit_reason = outcome[0], printable(outcome[1])
            if record.exit_reason or self._stopping.is_set() or not self._count_retry(outcome[0]):
                self._set_exit_reason(*outcome)
                return
            assert record.retry
            record.run, record.incarnation, self._run = record.run + 1, self._context.runs.supervisor.incarnation, None
            await self.save()
            pause_ms = max(record.retry.pause_ms, self._context.settings.retry_pause_ms)
            await wait_for_event(self._stopping, pause_ms / 1000)

    async def _start(self) -> Run | None:
        """Begin a run, unless the container has been stopped. A retry finds its directory as the last run left it."""
        record, context, supervisor = self.record, self._context, self._context.runs.supervisor
        if record.files or record.devices or record.image or record.incarnation != supervisor.incarnation:
            record.incarnation = supervisor.incarnation
            await self.save()
        if self._stopping.is_set():
            return None
        if record.run:
            supervisor.forget(self.id)
        paths, self._paths = self._paths, ()
        self._run = context.runs.start(self._start_of(context.workspace.command(record), self._run_name, paths))
        return self._run

    async def _prepare(self, launch: Launch | None) -> None:
        """Get the container's files and GPUs, and make its directories, unless it is stopped meanwhile."""
        is_recovered = not launch
        if not (launch := launch or await asyncio.to_thread(read_launch, self._records)):
            self.stop(ExitStatus.ABORTED, "The node's agent restarted, and could not read this container's launch")
            return
        image = self._context.images.requested(launch.env)
        await self._acquire(launch.files, launch.tokens)
        if image:
            await self._acquire_image(image)
        if self._stopping.is_set():
            return
        workspace = self._context.workspace
        if not launch.files and not is_recovered and (work := workspace.empty_work_paths(self.record)):
            self._paths = *workspace.first_run_paths(self.record, launch), *work
        else:
            await asyncio.to_thread(workspace.prepare, self.record, launch, is_recovered)

    async def _localize_while_running(self, files: Mapping[str, LocalFile]) -> None:
        launch = await asyncio.to_thread(read_launch, self._records)
        for name, file in files.items():
            try:
                path = await self._cached(file, launch.tokens if launch else b"")
                await asyncio.to_thread(self._context.workspace.link_late, self.record, name, path)
                self.record.files[name] = Localization(LocalizationState.COMPLETED, path)
            except (MohairError, OSError, ValueError) as error:
                self.record.files[name] = Localization(LocalizationState.FAILED, printable(str(error)))
        await best_effort(self.save())

    async def _outcome(self, end: Ended) -> tuple[int, str]:
        """Return a run's own exit status and diagnostics."""
        code, record, context = end.exit_status, self.record, self._context
        if not record.incarnation and (violation := await asyncio.to_thread(context.enforcer.oom_kill, record)):
            return violation
        if not code or end.why or record.exit_reason:
            return code, end.why
        runs = f" It had been run {record.retries + 1} times." if record.retries else ""
        tail = await asyncio.to_thread(context.workspace.logs.failure_tail, self.id)
        return code, f"Container exited with a non-zero exit code {code}.{runs}\n{tail}".strip()

    def _count_retry(self, code: int) -> bool:
        """Say whether the retry policy allows another run after this exit code, and count it if so."""
        record, retry, now = self.record, self.record.retry, now_ms()
        if not retry or code < 0 or code in _NEVER_RETRIED:
            return False
        if retry.exit_codes is not None and code not in retry.exit_codes:
            return False
        recent = [at for at in record.failures_ms if now - at <= retry.window_ms]
        if retry.times != -1 and (len(recent) if retry.window_ms else record.retries) >= retry.times:
            return False
        record.retries += 1
        record.failures_ms = [*recent, now] if retry.times != -1 else []
        return True
