"""Holds containers to their sizes: through cgroups where the node may use them, and otherwise by polling."""

import asyncio
import hashlib
import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from mohair.logs.files import LogFiles
from mohair.model.errors import InputError
from mohair.model.ids import ContainerId
from mohair.model.records import ExitStatus
from mohair.model.settings import Isolation, NodeSettings
from mohair.model.units import MIB, format_mib
from mohair.node import memory, processes
from mohair.node.memory import Overrun
from mohair.node.state_store import Record
from mohair.system import cgroups, host
from mohair.system.cgroups import Cgroup
from mohair.system.common import ProcessTree

# The kernel's limit is never lower, or the shell itself could not start. Smaller containers are polled too.
_LEAST_LIMIT_MIB = 32

log = logging.getLogger(__name__)


class _Watched(Struct, frozen=True):
    record: Record
    overrun: asyncio.Future[Overrun]


def claim_cgroup(wanted: Isolation, explain: bool) -> Cgroup | None:
    """Blocks."""
    try:
        return None if wanted is Isolation.POLLING else cgroups.claim()
    except OSError as error:
        if wanted is Isolation.CGROUPS:
            raise InputError(f"mohair.node.isolation is cgroups, and they cannot be used: {error}") from None
        if explain:
            log.info("memory is polled and CPU is not limited, since cgroups cannot be used: %s", error)
        return None


async def clear_cgroups(parent: Cgroup | None, root: Path, kept: Collection[ContainerId] = ()) -> None:
    """Those of the node that has its files in `root`."""
    if parent:
        prefix = _prefix(root)
        for name in await asyncio.to_thread(parent.children, prefix) - {f"{prefix}{each}" for each in kept}:
            stale = parent.child(name)
            await processes.end_all(ProcessTree(0, cgroup=stale.memory), 0)
            await asyncio.to_thread(stale.remove)


class ResourceEnforcer:
    """`parent` is the group in which containers' groups are made, and `root` tells this node's from others'."""

    def __init__(self, settings: NodeSettings, parent: Cgroup | None, root: Path, logs: LogFiles) -> None:
        self.mode = f"cgroups v{parent.version}" if parent else "polling"
        self._settings = settings
        self._parent = parent
        self._root = root
        self._logs = logs
        self._watched: dict[ProcessTree, _Watched] = {}
        self._busy = asyncio.Event()

    def cgroup_for(self, container: ContainerId) -> Cgroup | None:
        return self._parent.child(f"{_prefix(self._root)}{container}") if self._parent else None

    async def clear_all_but(self, kept: Collection[ContainerId]) -> None:
        await clear_cgroups(self._parent, self._root, kept)

    def apply(self, record: Record) -> Overrun | None:
        """Makes its cgroup, or fits that to its present size. Blocks."""
        if not (cgroup := record.cgroup):
            return None
        size, settings = record.resident.size, self._settings
        cgroup.create()
        cgroup.limit_cpu(
            size.vcores, host.cores() * size.vcores / settings.capacity.vcores if settings.caps_cpu else None
        )
        if self._is_limited(record) and not cgroup.limit_memory(max(size.memory_mib, _LEAST_LIMIT_MIB)):
            return memory.killed_by_kernel(size.memory_mib)
        return None

    def kernels_verdict(self, record: Record) -> Overrun | None:
        """Blocks."""
        if record.cgroup and self._is_limited(record) and record.cgroup.overran():
            return memory.killed_by_kernel(record.resident.size.memory_mib)
        return None

    @contextmanager
    def watch(self, family: ProcessTree, record: Record) -> Iterator[asyncio.Future[Overrun]]:
        """The future gets a result if the container goes over a limit."""
        overrun: asyncio.Future[Overrun] = asyncio.get_running_loop().create_future()
        self._watched[family] = _Watched(record, overrun)
        self._busy.set()
        try:
            yield overrun
        finally:
            del self._watched[family]

    async def run(self) -> None:
        loop, logs_due = asyncio.get_running_loop(), 0.0
        while await self._busy.wait():
            await asyncio.sleep(self._settings.monitor_interval_ms / 1000)
            if not self._watched:
                self._busy.clear()
                continue
            if with_logs := loop.time() >= logs_due:
                logs_due = loop.time() + self._settings.log_interval_ms / 1000
            for watched, overrun in await asyncio.to_thread(self._survey, dict(self._watched), with_logs):
                if not watched.overrun.done():
                    watched.overrun.set_result(overrun)

    def _is_limited(self, record: Record) -> bool:
        return self._settings.check_memory and record.limit_memory

    def _survey(self, watched: dict[ProcessTree, _Watched], with_logs: bool) -> list[tuple[_Watched, Overrun]]:
        polled = [family for family, each in watched.items() if self._needs_polling(each.record)]
        living = host.members(polled) if polled else {}
        found = []
        for family, each in watched.items():
            overrun = self.kernels_verdict(each.record) or (self._judge_logs(each.record) if with_logs else None)
            if not overrun and family in living:
                overrun = memory.judge(living[family], each.record.resident.size.memory_mib, self._settings)
            if overrun:
                found.append((each, overrun))
        return found

    def _needs_polling(self, record: Record) -> bool:
        unheld = not record.cgroup or record.resident.size.memory_mib < _LEAST_LIMIT_MIB
        return record.limit_memory and bool(
            (self._settings.check_memory and unheld) or self._settings.virtual_memory_ratio
        )

    def _judge_logs(self, record: Record) -> Overrun | None:
        limit = self._settings.log_limit_bytes
        if not limit or (size := self._logs.size_bytes(record.resident.id)) <= limit:
            return None
        return Overrun(
            ExitStatus.OVER_LOG_SIZE,
            f"Container {record.resident.id} is logging beyond the container total log size limit: it has "
            f"{format_mib(size // MIB)}, and yarn.nodemanager.container-log-monitor.total-size-limit-bytes is {limit}.",
        )


def _prefix(root: Path) -> str:
    return f"mohair-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}-"
