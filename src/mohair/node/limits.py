"""Holds containers to their sizes: through cgroups where the node may use them, and otherwise by polling."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mohair.logs.files import LogFiles
from mohair.model.errors import InputError
from mohair.model.ids import ContainerId
from mohair.model.records import ExitStatus
from mohair.model.settings import Isolation, NodeSettings
from mohair.model.units import MIB, format_mib
from mohair.node import processes
from mohair.node.readings import tmpfs_bytes
from mohair.node.state_store import ContainerRecord
from mohair.node.supervisor.messages import Ended, Limits
from mohair.node.supervisor.out_of_memory import files_in_memory
from mohair.node.watching import Violation, Watched, Watchlist, processes_of
from mohair.system import cgroup_tree, host
from mohair.system.cgroups import Cgroup
from mohair.system.common import ProcessTree

# The kernel's limit is never lower, or the shell itself could not start. Smaller containers are polled too.
_MIN_LIMIT_MIB = 32
# Over a few containers are checked less often, within a share of one core, while the machine's memory is not taken.
_FEW, _SHARE, _LONGEST_PAUSE_S, _TAKEN_BYTES = 16, 0.004, 3.0, 32 * MIB
_ADVICE = "To ask for more, raise --memory (mohair run) or spark.executor.memoryOverhead (Spark)."

log = logging.getLogger(__name__)


class PolledUse(NamedTuple):
    """A run's memory: in all, that of each process, and that of its files in memory, which those may have mapped."""

    total_bytes: int
    by_process: dict[int, int]
    file_bytes: int = 0


def claim_cgroup(wanted: Isolation, explain: bool) -> Cgroup | None:
    """Return the cgroup beneath which containers' groups are made, or None if they are to be polled. Blocks."""
    try:
        return None if wanted is Isolation.POLLING else cgroup_tree.claim()
    except OSError as error:
        if wanted is Isolation.CGROUPS:
            raise InputError(f"mohair.node.isolation is cgroups, and they cannot be used: {error}") from None
        if explain:
            log.info("memory is polled and CPU is not limited, since cgroups cannot be used: %s", error)
        return None


async def remove_cgroups(parent: Cgroup | None, root: Path, kept: Collection[str] = ()) -> None:
    """Kill what is in the cgroups of the node whose files are in `root`, and remove them, but for the names `kept`."""
    if parent:
        for name in await asyncio.to_thread(parent.children, _prefix(root)) - set(kept):
            stale = parent.child(name)
            await processes.end_all(ProcessTree(0, cgroup=stale.memory), 0)
            await asyncio.to_thread(stale.remove)


class ResourceEnforcer:
    """Works out and monitors the limits of one node's containers, as Hadoop's ContainersMonitor does.

    `parent` is the group in which containers' groups are made, and `root` tells this node's from others'.
    What is watched here is `on_machine` too, for the monitors of what all nodes share.
    """

    def __init__(
        self, settings: NodeSettings, parent: Cgroup | None, root: Path, logs: LogFiles, on_machine: Watchlist
    ) -> None:
        self.mode = f"cgroups v{parent.version}" if parent else "polling"
        self._settings = settings
        self._parent = parent
        self._root, self._prefix = root, _prefix(root)
        self._logs = logs
        self._watched, self._on_machine = Watchlist(), on_machine
        self._cores = host.cores() if settings.caps_cpu else 0
        self._due_s, self._most_available_bytes = 0.0, 0

    def cgroup_for(self, container: ContainerId) -> Cgroup | None:
        return self._parent.child(f"{self._prefix}{container}") if self._parent else None

    async def remove_cgroups_but(self, containers: Collection[ContainerId], trees: Collection[ProcessTree]) -> None:
        """Keep these containers' cgroups, and those of these trees, which a runner may have had from an earlier one."""
        kept = [f"{_prefix(self._root)}{each}" for each in containers] + [os.path.basename(t.cgroup) for t in trees]
        await remove_cgroups(self._parent, self._root, kept)

    def limits(self, record: ContainerRecord) -> Limits:
        """Return the limits of a container's cgroup at its present size."""
        size, settings = record.container.size, self._settings
        max_cores = self._cores * size.vcores / settings.capacity.vcores if settings.caps_cpu else None
        if not self._is_limited(record):
            counted = f"It had no limit, and was counted as {size.memory_mib} MB.\n{_ADVICE}"
            return Limits(size.vcores, max_cores, over_memory=counted, may_use_idle=True)
        if not record.cgroup:
            return Limits()
        over_memory = _killed_by_kernel(size.memory_mib).diagnostics
        return Limits(size.vcores, max_cores, max(size.memory_mib, _MIN_LIMIT_MIB), over_memory)

    def shm_bytes(self, record: ContainerRecord) -> int:
        """Return the size of a sandbox's /dev/shm, if that must bound it between polls. A full one is too much."""
        is_polled = self._is_limited(record) and not is_held_by_kernel(record)
        return (record.container.size.memory_mib + 1) * MIB if is_polled else 0

    def oom_kill(self, record: ContainerRecord) -> Violation | None:
        """Return a violation if the kernel has killed a wrapped container's process for its limit. Blocks.

        In any other container, the runner looks for that.
        """
        group = record.cgroup
        if (
            not record.incarnation
            and group
            and self._is_limited(record)
            and group.oom_kills()
            and group.has_met_limit()
        ):
            return _killed_by_kernel(record.container.size.memory_mib)
        return None

    @contextmanager
    def watch(self, watched: Watched) -> Iterator[None]:
        """Monitor a run inside the block."""
        self._watched.add(watched)
        self._on_machine.add(watched)
        try:
            yield
        finally:
            self._watched.runs.remove(watched)
            self._on_machine.runs.remove(watched)

    async def run(self) -> None:
        """Check the watched containers at intervals, for ever. It does not wake while there are none."""
        logs_due_s = 0.0
        while True:
            await self._watched.until_busy()
            await asyncio.sleep(self._settings.monitor_interval_ms / 1000)
            with_logs = time.monotonic() >= logs_due_s
            if not self._watched.runs or not (with_logs or await self._is_due()):
                continue
            if with_logs:
                logs_due_s = time.monotonic() + self._settings.log_interval_ms / 1000
            self._watched.end(await asyncio.to_thread(self._check_all, list(self._watched.runs), with_logs))

    async def _is_due(self) -> bool:
        if time.monotonic() >= self._due_s:
            return True
        with suppress(OSError):
            available_bytes = await asyncio.to_thread(host.available_bytes)
            self._most_available_bytes = max(self._most_available_bytes, available_bytes)
            return available_bytes < self._most_available_bytes - _TAKEN_BYTES
        return True

    def _is_limited(self, record: ContainerRecord) -> bool:
        return self._settings.check_memory and record.limit_memory

    def _check_all(self, watched: list[Watched], with_logs: bool) -> list[tuple[Watched, Violation]]:
        began_s = time.thread_time()
        with suppress(OSError):
            self._most_available_bytes = host.available_bytes()
        pids = processes_of([each for each in watched if self._needs_polling(each.record)])
        checked = [(each, self._check(each, pids.get(each), with_logs)) for each in watched]
        pause_s = min((time.thread_time() - began_s) / _SHARE, _LONGEST_PAUSE_S)
        self._due_s = time.monotonic() + pause_s * (len(watched) > _FEW)
        return [(each, violation) for each, violation in checked if violation]

    def _check(self, watched: Watched, pids: list[int] | None, with_logs: bool) -> Violation | None:
        """Check one container. One that cannot be checked is ended, so it neither escapes nor shields the others."""
        record = watched.record
        try:
            violation = self.oom_kill(record) or (self._check_logs(watched) if with_logs else None)
            if not violation and pids:
                return _check_memory(watched, pids, self._settings)
            return violation
        except Exception as error:
            log.exception("cannot check the limits of %s", record.id)
            return Violation(ExitStatus.INVALID, f"The node cannot check this container's limits: {error!r}")

    def _needs_polling(self, record: ContainerRecord) -> bool:
        polls_physical = self._settings.check_memory and not is_held_by_kernel(record)
        return record.limit_memory and (polls_physical or self._settings.check_virtual_memory)

    def _check_logs(self, watched: Watched) -> Violation | None:
        if not self._settings.check_logs:
            return None
        record, limit = watched.record, self._settings.max_log_bytes
        size = watched.log_bytes = self._logs.size_bytes(record.id)
        if size <= limit:
            return None
        return Violation(
            ExitStatus.OVER_LOG_SIZE,
            f"Container {record.id} is logging beyond the container total log size limit: it has "
            f"{format_mib(size // MIB)}, and yarn.nodemanager.container-log-monitor.total-size-limit-bytes is {limit}.",
        )


def is_held_by_kernel(record: ContainerRecord) -> bool:
    """Say whether a container's cgroup keeps it within its size, on a node that checks memory."""
    return bool(record.limit_memory and record.cgroup and record.container.size.memory_mib >= _MIN_LIMIT_MIB)


def was_killed_at_limit(record: ContainerRecord, end: Ended) -> bool:
    """Say whether a run ended because it needed more than its own cgroup allows."""
    return end.why.startswith(_killed_by_kernel(record.container.size.memory_mib).diagnostics.partition("\n")[0])


def _prefix(root: Path) -> str:
    return f"mohair-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}-"


def _check_memory(watched: Watched, pids: list[int], settings: NodeSettings) -> Violation | None:
    """Return the physical or virtual memory limit that these processes break together, if any. Blocks."""
    limit_mib = watched.record.container.size.memory_mib
    if settings.check_memory and (used := use_if_over(watched, pids)):
        return Violation(ExitStatus.OVER_MEMORY, _explain_memory("physical", used, limit_mib))
    if ratio := settings.virtual_memory_ratio:
        virtual = {pid: host.memory_use(pid).virtual_bytes for pid in pids}
        if (used := PolledUse(sum(virtual.values()), virtual)).total_bytes > limit_mib * ratio * MIB:
            return Violation(ExitStatus.OVER_VIRTUAL_MEMORY, _explain_memory("virtual", used, int(limit_mib * ratio)))
    return None


def _killed_by_kernel(limit_mib: int) -> Violation:
    detail = "It needed more, and its cgroup allows no more."
    return Violation(ExitStatus.OVER_MEMORY, memory_message("physical", limit_mib, limit_mib, detail))


def use_if_over(watched: Watched, pids: list[int]) -> PolledUse | None:
    """Return the memory of a run's processes and of their files, if that is over its size. Blocks.

    It reads twice: when processes exit during one reading, the pages that they shared are counted again.
    """
    size_bytes = watched.record.container.size.memory_mib * MIB
    file_bytes = tmpfs_bytes(watched, pids)
    # The cheap figure counts shared pages many times, so it can only show that the container is within its limit.
    if file_bytes + sum(host.memory_use(pid).resident_bytes for pid in pids) <= size_bytes:
        return None
    readings = []
    for _ in range(2):
        uses = {pid: host.proportional_use(pid) for pid in pids}
        by_process = {pid: use.total_bytes for pid, use in uses.items()}
        unmapped_bytes = max(file_bytes - sum(use.shared_bytes for use in uses.values()), 0)
        readings.append(PolledUse(sum(by_process.values()) + unmapped_bytes, by_process, file_bytes))
        if readings[-1].total_bytes <= size_bytes:
            return None
    return max(readings, key=lambda used: used.total_bytes)


def _explain_memory(kind: str, used: PolledUse, limit_mib: int) -> str:
    largest = max(used.by_process, key=used.by_process.__getitem__)
    command = " ".join(host.command_line(largest).split())[:120]
    detail = f"{files_in_memory(used.file_bytes, used.total_bytes)} The largest process had "
    detail += f"{used.by_process[largest] // MIB} MB: pid {largest}, {command}"
    return memory_message(kind, used.total_bytes // MIB, limit_mib, detail.lstrip())


def memory_message(kind: str, used_mib: int, limit_mib: int, detail: str) -> str:
    # Spark looks for "<n> MB of <n> MB physical memory used".
    return (
        f"Killed for running beyond its {kind} memory limit. "
        f"Peak use: {used_mib} MB of {limit_mib} MB {kind} memory used. {detail}\n{_ADVICE}"
    )
