"""What every container on a node has, whoever starts it: its record, its files and GPUs, and the cause of its end."""

import asyncio
import logging
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.errors import MohairError
from mohair.model.images import ImageRequest
from mohair.model.records import ContainerStatus, ExitStatus, Signal
from mohair.model.requests import LocalFile
from mohair.model.resources import GPU
from mohair.model.settings import NodeSettings
from mohair.net.tasks import first_of
from mohair.node.aggregation.aggregator import LogAggregator
from mohair.node.gpus import GpuPool
from mohair.node.health import Health
from mohair.node.images import Images
from mohair.node.limits import ResourceEnforcer
from mohair.node.meters import Meters
from mohair.node.results import ResultsArea
from mohair.node.runs import Run, Runs
from mohair.node.state_store import ContainerRecord, Localization, LocalizationState, StateStore
from mohair.node.supervisor.messages import Command, Ended, Instances, NewPath, Start, SupervisedContainer
from mohair.node.watching import Violation, Watched
from mohair.node.workspace import Workspace
from mohair.runner.disk_reserve import says_no_room
from mohair.system.sandbox import View
from mohair.wire.errors import printable

_SIGNALS = {
    Signal.OUTPUT_THREAD_DUMP: signal.SIGQUIT,
    Signal.GRACEFUL_SHUTDOWN: signal.SIGTERM,
    Signal.FORCEFUL_SHUTDOWN: signal.SIGKILL,
}

_NOT_STARTED = ExitStatus.INVALID, ExitStatus.DISKS_FAILED, ExitStatus.ABORTED

KILLED_BY_MANAGER = int(ExitStatus.KILLED_BY_MANAGER), "Container Killed by ResourceManager"

log = logging.getLogger(__name__)


class NodeContext(Struct, frozen=True):
    """What the containers of a node share. `index` is the node's number in the state store.

    `joined` is set while the node is in touch with its manager.
    """

    index: int
    settings: NodeSettings
    state_store: StateStore
    workspace: Workspace
    enforcer: ResourceEnforcer
    gpus: GpuPool
    results: ResultsArea
    runs: Runs
    joined: asyncio.Event
    health: Health
    meters: Meters
    aggregator: LogAggregator
    images: Images


class NodeContainer(ABC):
    """A container on its node. `status` turns COMPLETE only when no process is left, so its logs are then whole."""

    def __init__(self, record: ContainerRecord, context: NodeContext) -> None:
        self.id = record.id
        self.user = record.user
        self.record = record
        self.ended = asyncio.Event()
        self.on_stop: Callable[[NodeContainer], None] | None = None
        self._context = context
        self._grace_s = context.settings.kill_grace_ms / 1000
        self._stopping = asyncio.Event()
        self._run: Run | None = None
        self._is_over = False
        self._cached_files = AsyncExitStack()

    @property
    def visible_record(self) -> ContainerRecord:
        """The record as others may see it: an end is not shown until a later agent would find it."""
        return replace(self.record, ended=False) if self.record.ended and not self.ended.is_set() else self.record

    @property
    def status(self) -> ContainerStatus:
        return self.visible_record.status

    @property
    def devices(self) -> list[int | str]:
        return self.record.devices

    @property
    def has_begun(self) -> bool:
        """Whether its command has been started, if only in an earlier run."""
        return bool(self._run or self.record.run)

    @property
    def phase(self) -> str:
        """The container's sub-state, in Hadoop's words."""
        if self._exited or self._stopping.is_set():
            return "COMPLETING"
        return "RUNNING" if self._run else "SCHEDULED"

    @abstractmethod
    async def run(self) -> None:
        """Run the container to its end, and set `ended`."""

    def stop(self, exit_status: int, diagnostics: str, grace_s: float | None = None) -> None:
        """Begin to end the container, for this reason unless it has one. `grace_s` can only shorten the usual grace."""
        usual_s = self._context.settings.kill_grace_ms / 1000
        self.stop_within(exit_status, diagnostics, usual_s if grace_s is None else min(grace_s, usual_s))

    def stop_within(self, exit_status: int, diagnostics: str, grace_s: float) -> None:
        """Begin to end the container with this grace, however long. If it has begun, that can only be shortened."""
        self._grace_s = min(grace_s, self._grace_s) if self._stopping.is_set() else grace_s
        self._stopping.set()
        if self.on_stop:
            self.on_stop(self)
        if not self._exited:  # Or it is too late to be the cause.
            reason = self._set_exit_reason(exit_status, diagnostics)
            if self._run:
                self._run.stop(*reason, self._grace_s)

    def signal(self, which: Signal) -> None:
        number = _SIGNALS[which]
        if self._run:
            self._run.signal(number)
        elif which is not Signal.OUTPUT_THREAD_DUMP:
            self.stop(128 + number, f"The container was sent {which} before its command had begun")

    def adopt(self, run: Run | None, found: SupervisedContainer | None = None) -> None:
        """Carry on with a run that an earlier agent began, if any. `found` is what the supervisor has of it."""
        self._run = run
        if run:
            run.is_adopted = True
        self._context.gpus.mark_taken(self.record.devices)
        if self.record.image:
            self._cached_files.enter_context(self._context.images.holding(self.record.image))
        if found and found.stop and not found.end:
            self.stop_within(found.stop.exit_status, found.stop.why, found.stop.grace_s)

    @property
    def _exited(self) -> bool:
        return self._is_over or bool(self._run and self._run.has_exited)

    def _start_of(self, work: Instances | Command, saved: bytes, paths: tuple[NewPath, ...] = ()) -> Start:
        """Return what has the supervisor start the container. It gives `saved` back to a later agent."""
        record, workspace = self.record, self._context.workspace
        view: View | None
        if record.image:
            view = self._context.images.view(record, record.image, workspace.own_mounts(record, work))
        else:
            view = workspace.view(record, work)
        if view and view.owner:
            view = replace(view, shm_bytes=self._context.enforcer.shm_bytes(record))
        return Start(
            container=self.id,
            record=saved,
            work=work,
            account=record.account,
            cgroup=record.cgroup,
            limits=self._context.enforcer.limits(record),
            paths=(*paths, *workspace.temporary_paths(record, work)),
            view=view,
            grace_s=self._grace_s,
        )

    def _watched(self, run: Run) -> Watched:
        home = self._context.workspace.separation.home(self.user) if self.record.has_own_root else None
        return Watched(self.record, run, self._on_violation, self._all_directories, home)

    async def _lacked_room(self) -> bool:
        """Say whether the container could not start for lack of room on a disk.

        If so the disks are checked first, so that the heartbeat that has its end also keeps work from a full node.
        """
        exit_status, why = self.record.exit_reason or (0, "")
        if exit_status not in _NOT_STARTED or not says_no_room(why):
            return False
        await self._context.health.check_disks()
        return True

    @abstractmethod
    def _directories(self) -> tuple[Path, ...]:
        """Return the node's directories in which the container writes."""

    def _all_directories(self) -> tuple[Path, ...]:
        return *self._directories(), *self._context.workspace.more_directories(self.record)

    def _on_violation(self, violation: Violation) -> None:
        self.stop(*violation, grace_s=0)

    async def _wait(self, watched: Watched) -> Ended:
        """Measure a run, and hold it to its limits, until no process is left."""
        self._context.meters.begin(watched)
        self._context.meters.end(watched, end := await self._enforce(watched))
        return end

    async def _enforce(self, watched: Watched) -> Ended:
        run = watched.run
        if self.record.exit_reason:
            run.stop(*self.record.exit_reason, self._grace_s)
        with self._errors_as_exit_reason(), self._context.enforcer.watch(watched):
            return await run.wait()
        self.stop(ExitStatus.INVALID, "", grace_s=0)  # It must not be reported as ended while it runs.
        return await run.wait()

    def _set_exit_reason(self, exit_status: int, diagnostics: str) -> tuple[int, str]:
        """Record why the container ends, unless that is known: the first cause is the one that is reported."""
        self.record.exit_reason = self.record.exit_reason or (int(exit_status), printable(diagnostics))
        return self.record.exit_reason

    @contextmanager
    def _errors_as_exit_reason(self) -> Iterator[None]:
        try:
            yield
        except (MohairError, OSError, ValueError) as error:
            self._set_exit_reason(ExitStatus.INVALID, str(error))
        except Exception as error:
            log.exception("%s failed", self.id)
            self._set_exit_reason(ExitStatus.INVALID, f"An internal error, of which the node's log has more: {error!r}")

    async def _acquire(self, files: Mapping[str, LocalFile], tokens: bytes) -> None:
        """Wait until the container has its files and GPUs, or has been stopped."""
        record, context = self.record, self._context
        record.more_roots = [
            str(root) for root in context.workspace.more_roots if context.health.is_usable(root.parent)
        ]
        context.aggregator.keep_tokens(record, tokens)
        if files:
            await first_of(self._localize(files, tokens), self._stopping.wait())
        if (count := record.container.size.get(GPU)) and not record.devices:
            await first_of(self._context.gpus.take(count, record.devices), self._stopping.wait())

    async def _acquire_image(self, request: ImageRequest, directory: str = "") -> None:
        """Wait until a container that has its files and GPUs has its image too, or has been stopped."""

        async def acquire() -> None:
            use = self._context.images.use(request, self.record, directory)
            self.record.image = await self._cached_files.enter_async_context(use)

        if not self._stopping.is_set():
            await first_of(acquire(), self._stopping.wait())

    async def _release(self) -> None:
        """Give back the files, the image and the GPUs. No process may be left."""
        self._is_over = True
        await self._cached_files.aclose()
        self._context.gpus.release(self.record.devices)

    async def _localize(self, files: Mapping[str, LocalFile], tokens: bytes) -> None:
        for name, file in files.items():
            self.record.files[name] = Localization(LocalizationState.COMPLETED, await self._cached(file, tokens))

    async def _cached(self, file: LocalFile, tokens: bytes) -> str:
        """Return the path of a file in the cache, where it stays until the container ends."""
        use = self._context.workspace.use_cached(file, self.record, tokens)
        return str(await self._cached_files.enter_async_context(use))
