"""One container's life on a node, which may begin under one agent and end under another."""

import asyncio
import logging
import signal
from collections.abc import Mapping
from contextlib import AsyncExitStack

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.errors import MohairError, YarnError
from mohair.model.records import ContainerStatus, ExitStatus, Signal
from mohair.model.requests import Launch, LocalFile
from mohair.model.resources import GPU, Resource
from mohair.model.settings import NodeSettings
from mohair.net.tasks import Background, first_of, wait_for_event
from mohair.node import processes
from mohair.node.gpus import GpuPool
from mohair.node.limits import ResourceEnforcer
from mohair.node.state_store import ContainerRecord, Localization, LocalizationState, StateStore, best_effort
from mohair.node.workspace import Workspace, read_launch
from mohair.system import host
from mohair.system.common import now_ms
from mohair.wire.errors import printable

_SIGNALS = {
    Signal.OUTPUT_THREAD_DUMP: signal.SIGQUIT,
    Signal.GRACEFUL_SHUTDOWN: signal.SIGTERM,
    Signal.FORCEFUL_SHUTDOWN: signal.SIGKILL,
}
_NEVER_RETRIED = (0, 128 + signal.SIGKILL, 128 + signal.SIGTERM)  # As in Hadoop.

LEASE_EXPIRED = ExitStatus.ABORTED, "The node lost touch with its manager, and ended its containers"

log = logging.getLogger(__name__)


class NodeContext(Struct, frozen=True):
    """What the containers of a node share. `index` is the node's number in the state store."""

    index: int
    settings: NodeSettings
    state_store: StateStore
    workspace: Workspace
    enforcer: ResourceEnforcer
    gpus: GpuPool


class NodeContainer:
    """A container on its node. `status` turns COMPLETE only when no process is left, so its logs are then whole."""

    def __init__(self, record: ContainerRecord, context: NodeContext) -> None:
        self.id = record.id
        self.user = record.user
        self.record = record
        self.ended = asyncio.Event()
        self.end_is_saved = False
        self._context = context
        self._records = context.workspace.records_dir(self.id)
        self._grace_s = context.settings.kill_grace_ms / 1000
        self._stopping = asyncio.Event()
        self._wrapper: processes.Wrapper | None = None
        self._exited = False  # A stop that comes after that is too late to be the cause.
        self._limits_lock = asyncio.Lock()
        self._cached_files = AsyncExitStack()
        self._localizing = Background()

    @property
    def visible_record(self) -> ContainerRecord:
        """The record as others may see it: an end is not shown until it has been saved."""
        return replace(self.record, ended=False) if self.record.ended and not self.ended.is_set() else self.record

    @property
    def status(self) -> ContainerStatus:
        return self.visible_record.status

    @property
    def devices(self) -> list[int]:
        return self.record.devices

    @property
    def phase(self) -> str:
        """The container's sub-state, in Hadoop's words."""
        if self._exited or self._stopping.is_set():
            return "COMPLETING"
        return "RUNNING" if self._wrapper else "SCHEDULED"

    async def adopt(self) -> None:
        """Find the wrapper that an earlier agent started, if any. It ends and starts nothing."""
        record = self.record
        uid, same_boot = record.account.uid if record.account else None, record.boot == host.boot_id()
        self._wrapper = await asyncio.to_thread(processes.adopt, self._records, record.run, uid, same_boot)
        self._context.gpus.mark_taken(record.devices)
        if not self._wrapper:
            record.run += 1
            return
        self._exited = not self._wrapper.tree.leader
        interrupted = Localization(LocalizationState.FAILED, "The node's agent restarted meanwhile; ask for it again")
        record.files |= {name: interrupted for name, file in record.files.items() if file == Localization()}

    async def run(self, launch: Launch | None) -> None:
        """Run the container to its end, and save that. One that was adopted has no `launch`."""
        record = self.record
        if record.exit_reason:
            self._stopping.set()
        try:
            await self._run_with_retries(launch)
        except (MohairError, OSError, ValueError) as error:
            self._set_exit_reason(ExitStatus.INVALID, str(error))
        except Exception as error:
            log.exception("%s failed", self.id)
            self._set_exit_reason(ExitStatus.INVALID, f"An internal error, of which the node's log has more: {error!r}")
        self._exited = True
        if self._wrapper:  # An error cut its supervision short, and it must not be reported as ended while it runs.
            await processes.end_all(self._wrapper.tree, 0)
        await self._localizing.cancel()
        await self._cached_files.aclose()
        self._context.gpus.release(record.devices)
        record.ended = True
        self.end_is_saved = await best_effort(self.save())
        self.ended.set()

    def save(self) -> asyncio.Future[object]:
        return self._context.state_store.save(self._context.index, self.record)

    def stop(self, exit_status: int, diagnostics: str, grace_s: float | None = None) -> None:
        """Begin to end the container, for this reason unless it has one. `grace_s` can only shorten the grace."""
        if not self._exited:
            self._set_exit_reason(exit_status, diagnostics)
        self._grace_s = self._grace_s if grace_s is None else min(grace_s, self._grace_s)
        self._stopping.set()

    async def signal(self, which: Signal) -> None:
        wrapper, number = self._wrapper, _SIGNALS[which]
        reached: list[int] = []
        if wrapper:
            reached = await asyncio.to_thread(processes.send_signal, wrapper.tree, number, [wrapper.tree.leader])
        if not reached and which is not Signal.OUTPUT_THREAD_DUMP:
            self.stop(128 + number, f"The container was sent {which} before its command had begun")

    async def resize(self, size: Resource, version: int) -> None:
        record, present = self.record, self.record.container
        if version <= present.version:
            versions = f"update version [{present.version}] >= requested version [{version}]"
            raise YarnError(f"Container {self.id} has {versions}")
        if size.get(GPU) != present.size.get(GPU):
            raise YarnError(f"The GPUs of {self.id} cannot change while it runs")
        record.container = replace(present, size=size, version=version)
        record.grown = not size.fits_in(present.size)
        await best_effort(self.save())
        await self._update_limits()

    def localize(self, files: Mapping[str, LocalFile]) -> None:
        """Begin to fetch more files into the running container's directory."""
        if not self._wrapper or self._exited or self._stopping.is_set():
            raise YarnError(f"Cannot perform LOCALIZE on [{self.id}]. It is not running.")
        self.record.files |= dict.fromkeys(files, Localization())
        self._localizing.start(self._localize_while_running(files))

    def _set_exit_reason(self, exit_status: int, diagnostics: str) -> None:
        """Record why the container ends, unless that is known: the first cause is the one that is reported."""
        self.record.exit_reason = self.record.exit_reason or (int(exit_status), printable(diagnostics))

    async def _run_with_retries(self, launch: Launch | None) -> None:
        record = self.record
        if self._wrapper:
            await self._update_limits()  # The crash may have cut a change of size short.
        elif not record.retries:
            launch = await self._prepare(launch)
        while self._wrapper or not self._stopping.is_set():
            if not self._wrapper:
                if record.run or record.files or record.devices:
                    await self.save()
                async with self._limits_lock:
                    self._wrapper = await asyncio.to_thread(self._spawn, None if record.retries else launch)
            outcome = await self._wait_and_clean_up(self._wrapper)
            if record.exit_reason or self._stopping.is_set() or not self._count_retry(outcome[0]):
                self._set_exit_reason(*outcome)
                return
            assert record.retry
            record.run, self._exited = record.run + 1, False
            await self.save()
            pause_ms = max(record.retry.pause_ms, self._context.settings.retry_pause_ms)
            await wait_for_event(self._stopping, pause_ms / 1000)

    async def _prepare(self, launch: Launch | None) -> Launch | None:
        """Wait until the container has its files and GPUs or has been stopped, and return its launch."""
        record = self.record
        if not (launch := launch or await asyncio.to_thread(read_launch, self._records)):
            self.stop(ExitStatus.ABORTED, "The node's agent restarted, and could not read this container's launch")
            return None
        if launch.files:
            await first_of(self._localize(launch), self._stopping.wait())
        if (count := record.container.size.get(GPU)) and not record.devices:
            await first_of(self._context.gpus.take(count, record.devices), self._stopping.wait())
        return launch

    async def _localize(self, launch: Launch) -> None:
        for name, file in launch.files.items():
            self.record.files[name] = Localization(LocalizationState.COMPLETED, await self._cached(file, launch.tokens))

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

    async def _cached(self, file: LocalFile, tokens: bytes) -> str:
        """Return the path of a file in the cache, where it stays until the container ends."""
        use = self._context.workspace.cache.use(file, self.id.application, self.user, tokens, self.record.account)
        return str(await self._cached_files.enter_async_context(use))

    def _spawn(self, launch: Launch | None) -> processes.ChildWrapper:
        """Start the wrapper. A retry has no `launch`, and finds its directory as the last run left it. Blocks."""
        if launch:
            self._context.workspace.prepare(self.record, launch)
        self._context.enforcer.apply(self.record)
        return self._context.workspace.spawn(self.record)

    async def _update_limits(self) -> None:
        async with self._limits_lock:
            if self._wrapper and not self._exited:
                try:
                    if violation := await asyncio.to_thread(self._context.enforcer.apply, self.record):
                        self.stop(*violation, grace_s=0)
                except OSError as error:
                    log.error("cannot set the limits of %s: %s", self.id, error)

    async def _wait_and_clean_up(self, wrapper: processes.Wrapper) -> tuple[int, str]:
        """Wait for an exit, a stop or a broken limit; end every process; and return the run's own outcome."""
        with self._context.enforcer.watch(wrapper.tree, self.record) as violation:
            await first_of(wrapper.exited(), self._stopping.wait(), violation)
        if not violation.cancelled():
            self.stop(*violation.result(), grace_s=0)
        self._exited = True
        if self.record.exit_reason:
            await best_effort(self.save())  # Or after a crash, what we did to it would pass for its own end.
        await processes.end_all(wrapper.tree, self._grace_s)
        async with self._limits_lock:
            self._wrapper = None
            return await asyncio.to_thread(self._read_exit, wrapper)

    def _read_exit(self, wrapper: processes.Wrapper) -> tuple[int, str]:
        """Reap the wrapper, and work out the run's exit status and diagnostics. Blocks."""
        code, record = wrapper.reap(), self.record
        if violation := self._context.enforcer.oom_kill(record):
            return violation
        if code == 0:
            return 0, ""
        if (self._records / processes.KILLED_BY_WATCHDOG).exists():
            return LEASE_EXPIRED
        if code is None:
            why = "its machine restarted" if record.boot != host.boot_id() else "it was killed while its agent was down"
            return ExitStatus.ABORTED, f"The container left no exit code: {why}"
        runs = f" It had been run {record.retries + 1} times." if record.retries else ""
        tail = self._context.workspace.logs.failure_tail(self.id)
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
