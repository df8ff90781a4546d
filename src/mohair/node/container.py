"""One container's life on a node."""

import asyncio
import logging
from contextlib import AsyncExitStack
from pathlib import Path

from mohair.model.errors import MohairError
from mohair.model.records import ContainerState, ContainerStatus, ExitStatus
from mohair.model.requests import Launch
from mohair.model.resources import GPU
from mohair.net.tasks import first_of
from mohair.node import processes
from mohair.node.gpus import GpuPool
from mohair.node.memory import MemoryMonitor
from mohair.node.workspace import Workspace
from mohair.system.files import remove_tree
from mohair.wire.tokens import Permit

log = logging.getLogger(__name__)


class NodeContainer:
    """`status` turns COMPLETE only when no process is left, so its logs are then whole. `devices` are its GPUs."""

    def __init__(
        self, permit: Permit, workspace: Workspace, monitor: MemoryMonitor, gpus: GpuPool, grace_s: float
    ) -> None:
        self.id = permit.container
        self.user = permit.user
        self.status = ContainerStatus(self.id, ContainerState.RUNNING, size=permit.size)
        self.ended = asyncio.Event()
        self._workspace = workspace
        self._monitor = monitor
        self._gpus = gpus
        self.devices: list[int] = []
        self._grace_s = grace_s
        self._stopping = asyncio.Event()
        self._verdict: tuple[int, str] | None = None

    def stop(self, exit_status: ExitStatus, diagnostics: str) -> None:
        self._decide(exit_status, diagnostics)
        self._stopping.set()

    async def run(self, launch: Launch) -> None:
        try:
            async with AsyncExitStack() as held:
                files: dict[str, Path] = {}
                if launch.files:
                    await first_of(self._localize(launch, held, files), self._stopping.wait())
                if count := self.status.size.get(GPU):
                    held.callback(self._gpus.give_back, self.devices)
                    await first_of(self._gpus.take(count, self.devices), self._stopping.wait())
                if not self._stopping.is_set():
                    await self._execute(launch, files)
        except (MohairError, OSError, ValueError) as error:
            self._decide(ExitStatus.INVALID, str(error))
        except Exception as error:
            log.exception("%s failed", self.id)
            self._decide(ExitStatus.INVALID, f"An internal error, of which the node's log has more: {error!r}")
        assert self._verdict
        if self._verdict[0] == ExitStatus.INVALID:
            await asyncio.to_thread(remove_tree, self._workspace.records_dir(self.id))
        self.status = ContainerStatus(self.id, ContainerState.COMPLETE, *self._verdict, self.status.size)
        self.ended.set()

    def _decide(self, exit_status: int, diagnostics: str) -> None:
        """The first cause of the end is the one that is reported."""
        self._verdict = self._verdict or (exit_status, diagnostics)

    async def _localize(self, launch: Launch, held: AsyncExitStack, files: dict[str, Path]) -> None:
        for name, file in launch.files.items():
            files[name] = await held.enter_async_context(
                self._workspace.cache.use(file, self.id.application, self.user)
            )

    async def _execute(self, launch: Launch, files: dict[str, Path]) -> None:
        wrapper = await asyncio.to_thread(self._workspace.start, self.id, self.user, launch, files, self.devices)
        limit_mib = self.status.size.memory_mib if launch.limit_memory else None
        with self._monitor.watch(wrapper.family, limit_mib) as overrun:
            await first_of(wrapper.exited(), self._stopping.wait(), overrun)
        if not overrun.cancelled():
            self._decide(overrun.result().exit_status, overrun.result().diagnostics)
        imposed = self._verdict  # A stop that comes from now on is too late to be the cause.
        await processes.end_all(wrapper.family, self._grace_s if overrun.cancelled() else 0)
        own = await asyncio.to_thread(self._collect, wrapper)
        self._verdict = imposed or own

    def _collect(self, wrapper: processes.Wrapper) -> tuple[int, str]:
        code = wrapper.reap()
        remove_tree(self._workspace.records_dir(self.id))  # The script holds the user's environment.
        if not code:
            return 0, ""
        return (
            code,
            f"Container exited with a non-zero exit code {code}.\n{self._workspace.logs.last_words(self.id)}".strip(),
        )
