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
from mohair.node.state_store import Fetch, FetchState, Record, StateStore, kept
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

CUT_OFF = ExitStatus.ABORTED, "The node lost touch with its manager, and ended its containers"

log = logging.getLogger(__name__)


class NodeContext(Struct, frozen=True):
    """What the containers of a node share. `index` is the node's in the ledger."""

    index: int
    settings: NodeSettings
    state_store: StateStore
    workspace: Workspace
    limits: ResourceEnforcer
    gpus: GpuPool


class NodeContainer:
    """`status` turns COMPLETE only when no process is left, so its logs are then whole."""

    def __init__(self, record: Record, context: NodeContext) -> None:
        self.id = record.resident.id
        self.user = record.user
        self.record = record
        self.ended = asyncio.Event()
        self.end_is_saved = False
        self._on = context
        self._records = context.workspace.records_dir(self.id)
        self._grace_s = context.settings.kill_grace_ms / 1000
        self._stopping = asyncio.Event()
        self._wrapper: processes.Wrapper | None = None
        self._exited = False  # A stop that comes after that is too late to be the cause.
        self._confining = asyncio.Lock()
        self._held = AsyncExitStack()
        self._fetching = Background()

    @property
    def visible_record(self) -> Record:
        """An end is not shown while it is being saved."""
        return replace(self.record, ended=False) if self.record.ended and not self.ended.is_set() else self.record

    @property
    def status(self) -> ContainerStatus:
        return self.visible_record.status

    @property
    def devices(self) -> list[int]:
        return self.record.devices

    @property
    def phase(self) -> str:
        """In Hadoop's words."""
        if self._exited or self._stopping.is_set():
            return "COMPLETING"
        return "RUNNING" if self._wrapper else "SCHEDULED"

    async def adopt(self) -> None:
        """Picks up where an earlier agent left off. It ends and starts nothing."""
        record, uid = self.record, self.record.account.uid if self.record.account else None
        self._wrapper = await asyncio.to_thread(
            processes.adopt, self._records, record.run, uid, record.boot == host.boot_id()
        )
        self._on.gpus.hold(record.devices)
        if not self._wrapper:
            record.run += 1
            return
        self._exited = not self._wrapper.family.leader
        interrupted = Fetch(FetchState.FAILED, "The node's agent restarted meanwhile; ask for it again")
        record.files |= {name: interrupted for name, each in record.files.items() if each.state is FetchState.PENDING}

    async def run(self, launch: Launch | None) -> None:
        """One that was adopted has no `launch`."""
        record = self.record
        if record.verdict:
            self._stopping.set()
        try:
            await self._live(launch)
        except (MohairError, OSError, ValueError) as error:
            self._decide(ExitStatus.INVALID, str(error))
        except Exception as error:
            log.exception("%s failed", self.id)
            self._decide(ExitStatus.INVALID, f"An internal error, of which the node's log has more: {error!r}")
        self._exited = True
        await self._fetching.cancel()
        await self._held.aclose()
        self._on.gpus.give_back(record.devices)
        record.ended = True
        self.end_is_saved = await kept(self.save())
        self.ended.set()

    def save(self) -> asyncio.Future[object]:
        return self._on.state_store.save(self._on.index, self.record)

    def stop(self, exit_status: int, diagnostics: str, grace_s: float | None = None) -> None:
        if not self._exited:
            self._decide(exit_status, diagnostics)
        self._grace_s = self._grace_s if grace_s is None else min(grace_s, self._grace_s)
        self._stopping.set()

    async def signal(self, which: Signal) -> None:
        wrapper, number = self._wrapper, _SIGNALS[which]
        reached: list[int] = []
        if wrapper:
            reached = await asyncio.to_thread(processes.send, wrapper.family, number, [wrapper.family.leader])
        if not reached and which is not Signal.OUTPUT_THREAD_DUMP:
            self.stop(128 + number, f"The container was sent {which} before its command had begun")

    async def resize(self, size: Resource, version: int) -> None:
        record, present = self.record, self.record.resident
        if version <= present.version:
            raise YarnError(
                f"Container {self.id} has update version [{present.version}] >= requested version [{version}]"
            )
        if size.get(GPU) != present.size.get(GPU):
            raise YarnError(f"The GPUs of {self.id} cannot change while it runs")
        record.resident = replace(present, size=size, version=version)
        record.grown = not size.fits_in(present.size)
        await kept(self.save())
        await self._refit()

    def localize(self, files: Mapping[str, LocalFile]) -> None:
        if not self._wrapper or self._exited or self._stopping.is_set():
            raise YarnError(f"Cannot perform LOCALIZE on [{self.id}]. It is not running.")
        self.record.files |= dict.fromkeys(files, Fetch())
        self._fetching.start(self._localize_late(files))

    def _decide(self, exit_status: int, diagnostics: str) -> None:
        """The first cause of the end is the one that is reported."""
        self.record.verdict = self.record.verdict or (int(exit_status), printable(diagnostics))

    async def _live(self, launch: Launch | None) -> None:
        record = self.record
        if self._wrapper:
            await self._refit()  # The crash may have cut a change of size short.
        elif not record.retries:
            launch = await self._gather(launch)
        while self._wrapper or not self._stopping.is_set():
            if not self._wrapper:
                if record.run or record.files or record.devices:
                    await self.save()
                async with self._confining:
                    self._wrapper = await asyncio.to_thread(self._spawn, None if record.retries else launch)
            outcome = await self._see_out(self._wrapper)
            if record.verdict or self._stopping.is_set() or not self._may_retry(outcome[0]):
                self._decide(*outcome)
                return
            assert record.retry
            record.run, self._exited = record.run + 1, False
            await self.save()
            await wait_for_event(self._stopping, max(record.retry.pause_ms, self._on.settings.retry_pause_ms) / 1000)

    async def _gather(self, launch: Launch | None) -> Launch | None:
        """Its launch, once it has its files and GPUs or has been stopped."""
        record = self.record
        if not (launch := launch or await asyncio.to_thread(read_launch, self._records)):
            self.stop(ExitStatus.ABORTED, "The node's agent restarted, and could not read this container's launch")
            return None
        if launch.files:
            await first_of(self._localize(launch), self._stopping.wait())
        if (count := record.resident.size.get(GPU)) and not record.devices:
            await first_of(self._on.gpus.take(count, record.devices), self._stopping.wait())
        return launch

    async def _localize(self, launch: Launch) -> None:
        for name, file in launch.files.items():
            self.record.files[name] = Fetch(FetchState.COMPLETED, await self._cached(file, launch.tokens))

    async def _localize_late(self, files: Mapping[str, LocalFile]) -> None:
        launch = await asyncio.to_thread(read_launch, self._records)
        for name, file in files.items():
            try:
                path = await self._cached(file, launch.tokens if launch else b"")
                await asyncio.to_thread(self._on.workspace.link_late, self.record, name, path)
                self.record.files[name] = Fetch(FetchState.COMPLETED, path)
            except (MohairError, OSError, ValueError) as error:
                self.record.files[name] = Fetch(FetchState.FAILED, printable(str(error)))
        await kept(self.save())

    async def _cached(self, file: LocalFile, tokens: bytes) -> str:
        use = self._on.workspace.cache.use(file, self.id.application, self.user, tokens, self.record.account)
        return str(await self._held.enter_async_context(use))

    def _spawn(self, launch: Launch | None) -> processes.Child:
        """A retry has no `launch`, and finds its directory as the last run left it."""
        if launch:
            self._on.workspace.prepare(self.record, launch)
        self._on.limits.apply(self.record)
        return self._on.workspace.spawn(self.record)

    async def _refit(self) -> None:
        async with self._confining:
            if self._wrapper and not self._exited:
                try:
                    if overrun := await asyncio.to_thread(self._on.limits.apply, self.record):
                        self.stop(overrun.exit_status, overrun.diagnostics, 0)
                except OSError as error:
                    log.error("cannot set the limits of %s: %s", self.id, error)

    async def _see_out(self, wrapper: processes.Wrapper) -> tuple[int, str]:
        """Returns what it says for itself, once no process is left."""
        with self._on.limits.watch(wrapper.family, self.record) as overrun:
            await first_of(wrapper.exited(), self._stopping.wait(), overrun)
        if not overrun.cancelled():
            self.stop(overrun.result().exit_status, overrun.result().diagnostics, 0)
        self._exited = True
        if self.record.verdict:
            await kept(self.save())  # Or after a crash, what we did to it would pass for its own end.
        await processes.end_all(wrapper.family, self._grace_s)
        async with self._confining:
            self._wrapper = None
            return await asyncio.to_thread(self._collect, wrapper)

    def _collect(self, wrapper: processes.Wrapper) -> tuple[int, str]:
        code, record = wrapper.reap(), self.record
        if overrun := self._on.limits.kernels_verdict(record):
            return overrun.exit_status, overrun.diagnostics
        if code == 0:
            return 0, ""
        if (self._records / processes.CUT_OFF).exists():
            return CUT_OFF
        if code is None:
            why = "its machine restarted" if record.boot != host.boot_id() else "it was killed while its agent was down"
            return ExitStatus.ABORTED, f"The container left no exit code: {why}"
        runs = f" It had been run {record.retries + 1} times." if record.retries else ""
        last_words = self._on.workspace.logs.last_words(self.id)
        return code, f"Container exited with a non-zero exit code {code}.{runs}\n{last_words}".strip()

    def _may_retry(self, code: int) -> bool:
        """Counts the retry if so."""
        record, retry, now = self.record, self.record.retry, now_ms()
        if (
            not retry
            or code < 0
            or code in _NEVER_RETRIED
            or (retry.exit_codes is not None and code not in retry.exit_codes)
        ):
            return False
        recent = [at for at in record.failures_ms if now - at <= retry.window_ms]
        if retry.times != -1 and (len(recent) if retry.window_ms else record.retries) >= retry.times:
            return False
        record.retries, record.failures_ms = record.retries + 1, [*recent, now] if retry.times != -1 else []
        return True
