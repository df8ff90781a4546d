"""Chooses which container dies when the machine runs out of memory.

A container with no limit may use what is idle, and an opportunistic one has only that. As it runs low, the processes of
opportunistic ones and of those that are over their sizes are made the kernel's first choice, in case it must act before
we can. When almost none is left, one is ended. As in Hadoop's DefaultOOMHandler, opportunistic ones go first.
"""

import asyncio
import sys
import time
from contextlib import suppress

from mohair.model.records import ExitStatus
from mohair.model.requests import ExecutionType
from mohair.model.units import MIB
from mohair.node.limits import PolledUse, is_held_by_kernel, memory_message, use_if_over
from mohair.node.supervisor.out_of_memory import OVER_SIZE_SCORE, UNLIMITED_SCORE, USUAL_SCORE, files_in_memory
from mohair.node.watching import Violation, Watched, Watchlist, processes_of
from mohair.system import host

_FILL_BYTES_PER_S = 8192 * MIB  # Memory is read often enough that it cannot run out unseen at this rate.
_MIN_PAUSE_S = 0.01
# With more to spare, containers are not measured. Only Linux can be told which to kill.
_LOW_BYTES = 4096 * MIB if sys.platform == "linux" else 0
_MEASURING_SHARE, _URGENT_SHARE = 0.05, 0.2  # Of one processor, until almost none is left and from then on.
_GAVE_WAY = Violation(ExitStatus.KILLED_BY_NODE, "Killed because the node ran out of memory, and it was opportunistic.")


class MemoryPressure:
    """Watches the memory of one process's machine, or of the cgroups above it if those allow less. Making it blocks."""

    def __init__(self, watchlist: Watchlist, interval_ms: int) -> None:
        self._watchlist = watchlist
        self._interval_s = interval_ms / 1000
        self._floor_bytes = min(max(host.memory_mib() // 32, 64), 1024) * MIB
        self._pause_s = self._measured_s = self._cost_s = 0.0
        self._inherited: dict[Watched, int] = {}
        self._over: dict[Watched, PolledUse] = {}
        self._preferred: set[Watched] = set()  # Those that the kernel has been told to kill first.
        self._victim: Watched | None = None
        self._read_spare()

    async def run(self) -> None:
        """Check for ever. It does not wake while no container runs."""
        while True:
            await self._watchlist.until_busy()
            await asyncio.sleep(self._pause_s)
            if runs := [each for each in self._watchlist.runs if self._concerns(each)]:
                with suppress(OSError):  # Even /proc may not open while memory or descriptors are short.
                    self._watchlist.end(await asyncio.to_thread(self._check, runs))

    def _concerns(self, watched: Watched) -> bool:
        return not is_held_by_kernel(watched.record) or _is_opportunistic(watched) or watched in self._preferred

    def _check(self, runs: list[Watched]) -> list[tuple[Watched, Violation]]:
        """Return the run that must end, if any. Blocks."""
        self._inherited = {each: self._inherited_by(each) for each in runs if each.run.tree}
        spare_bytes, now_s = self._read_spare(), time.monotonic()
        must_kill = spare_bytes < 0 and self._victim not in runs  # A victim takes a moment to give its memory back.
        self._over = {each: used for each, used in self._over.items() if each in self._inherited}
        self._preferred.intersection_update(self._inherited)
        can_choose = self._preferred and now_s < self._measured_s + self._interval_s
        if spare_bytes < _LOW_BYTES and not (must_kill and can_choose):
            if now_s < self._measured_s + self._cost_s / (_URGENT_SHARE if must_kill else _MEASURING_SHARE):
                return []
            began_s = time.thread_time()
            self._measure()
            self._measured_s, self._cost_s = time.monotonic(), time.thread_time() - began_s
        if not must_kill or not (found := self._choose()):
            return []
        self._victim = found[0]
        return [found]

    def _choose(self) -> tuple[Watched, Violation] | None:
        """Among the opportunistic runs if there are any, take the furthest over its size, or else the last to start."""
        opportunistic = list(filter(_is_opportunistic, self._inherited))
        if over := [each for each in opportunistic or self._over if each in self._over]:
            victim = max(over, key=lambda each: self._over[each].total_bytes - _size_mib(each) * MIB)
            return victim, Violation(ExitStatus.OVER_MEMORY, self._explain(victim))
        return (max(opportunistic, key=lambda each: each.began_s), _GAVE_WAY) if opportunistic else None

    def _read_spare(self) -> int:
        """Return how much more may be used before a run must end, and set the pause by that."""
        spare_bytes = host.available_bytes() - self._floor_bytes
        self._pause_s = min(max(spare_bytes / _FILL_BYTES_PER_S, _MIN_PAUSE_S), self._interval_s)
        return spare_bytes

    def _explain(self, victim: Watched) -> str:
        detail = "The node ran out of memory, and this was furthest over the size that it was counted as."
        used = self._over[victim]
        detail += files_in_memory(used.file_bytes, used.total_bytes)
        return memory_message("physical", used.total_bytes // MIB, _size_mib(victim), detail)

    def _inherited_by(self, watched: Watched) -> int:
        """Return how much of a run's cgroup is files that earlier containers left in memory."""
        if watched in self._inherited:
            return self._inherited[watched]
        group, own = watched.cgroup, watched.record.cgroup
        return group.shared_bytes() if group and own and group.memory != own.memory else 0

    def _measure(self) -> None:
        """Find the runs that are over their sizes, and have the kernel choose among those and the opportunistic."""
        over, preferred = {}, set()
        for watched, pids in processes_of(self._inherited).items():
            if is_held_by_kernel(watched.record):
                used = PolledUse(0, {})
            elif group := watched.cgroup:
                inherited = self._inherited[watched]
                used = PolledUse(group.held_bytes() - inherited, {}, group.shared_bytes() - inherited)
            else:
                used = use_if_over(watched, pids) or PolledUse(0, {})
            if used.total_bytes > _size_mib(watched) * MIB:
                over[watched] = used
            if watched in over or _is_opportunistic(watched):
                preferred.add(watched)
            if watched in preferred or watched in self._preferred:
                usual = USUAL_SCORE if watched.record.limit_memory else UNLIMITED_SCORE
                for pid in pids:
                    host.set_oom_score(OVER_SIZE_SCORE if watched in preferred else usual, pid)
        self._over, self._preferred = over, preferred


def _is_opportunistic(watched: Watched) -> bool:
    return watched.record.container.key.execution_type is ExecutionType.OPPORTUNISTIC


def _size_mib(watched: Watched) -> int:
    return watched.record.container.size.memory_mib
