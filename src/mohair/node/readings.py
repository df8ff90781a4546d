"""Reads how much memory and CPU a running container has, from its cgroup or its processes. Every call blocks."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from mohair.node.watching import Watched
from mohair.system import host, tmpfs
from mohair.system.common import ProcessUse


class Reading(NamedTuple):
    """A run at one moment. `mapped_bytes` is the most of files that any one of its processes has mapped."""

    memory_bytes: int
    mapped_bytes: int
    virtual_bytes: int
    cpu_ms: int


def tmpfs_bytes(watched: Watched, pids: list[int]) -> int:
    """Return how much a run has in files that are kept in memory, as far as its processes show that."""
    own_shm_bytes = tmpfs.own_shm_bytes(pids) if watched.record.has_own_root else 0
    return tmpfs.open_bytes(pids, watched.began_s) + own_shm_bytes


class RunReader:
    """Reads one run again and again.

    A cgroup that its runner had from an earlier container is asked only for memory, and not if it holds files there.
    Dividing shared pages among processes is slow, so that is done only now and then. It gives each process an offset
    from its private memory, which is quick to read. `slow_s` is the CPU time that it has taken in the last reading.
    """

    def __init__(self, watched: Watched) -> None:
        self.slow_s = 0.0
        self._watched = watched
        own, present = watched.record.cgroup, watched.cgroup
        own = own if own and present and own.memory == present.memory else None
        self._cgroup = own or (present if present and not present.shared_bytes() else None)
        self._has_cpu_counter = bool(own and own.cpu_ms() is not None)
        self._offsets: dict[int, int] = {}
        self._unmapped_bytes = 0
        self._slow_due_s = 0.0
        self._own_cpu_ms: dict[int, int] = {}
        self._just_gone: dict[int, int] = {}
        self._gone_cpu_ms = 0

    def read(self, pids: list[int], reaped_cpu_ms: int, slow_share: float) -> Reading:
        """Read it, given the CPU time of what its runner had reaped before, and its part of a core for slow work."""
        uses, self.slow_s = _uses_of(pids), 0.0
        if self._cgroup:
            memory_bytes = self._cgroup.held_bytes()
        else:
            if uses and time.monotonic() >= self._slow_due_s:
                began_s = time.thread_time()
                self._divide(uses)
                uses = _uses_of(list(uses))  # The pages of one that has just ended were counted for the others too.
                self.slow_s = time.thread_time() - began_s
                self._slow_due_s = time.monotonic() + self.slow_s / slow_share
            memory_bytes = self._memory_of(uses)
        cpu_ms = self._cgroup.cpu_ms() if self._cgroup and self._has_cpu_counter else None
        return Reading(
            memory_bytes,
            max([use.mapped_bytes for use in uses.values()], default=0),
            sum([use.virtual_bytes for use in uses.values()]),
            self._cpu_of(uses, reaped_cpu_ms) if cpu_ms is None else cpu_ms,
        )

    def _divide(self, uses: Mapping[int, ProcessUse]) -> None:
        parts = {pid: host.proportional_use(pid) for pid in uses}
        self._offsets = {
            pid: min(of.total_bytes - uses[pid].private_bytes, of.shared_bytes) for pid, of in parts.items()
        }
        mapped_bytes = sum(part.shared_bytes for part in parts.values())
        self._unmapped_bytes = max(tmpfs_bytes(self._watched, list(uses)) - mapped_bytes, 0)

    def _memory_of(self, uses: Mapping[int, ProcessUse]) -> int:
        """Add up the processes' memory. A fork that has no offset yet is taken to share all that it has."""
        if not uses:
            return 0
        parts = (
            max(use.private_bytes + self._offsets.get(pid, -use.private_bytes if use.is_forked else 0), 0)
            for pid, use in uses.items()
        )
        return max(sum(parts), *[use.private_bytes for use in uses.values()]) + self._unmapped_bytes

    def _cpu_of(self, uses: Mapping[int, ProcessUse], reaped_cpu_ms: int) -> int:
        """Add up the processes' CPU time. A child that nobody waits for counts as far as it was seen."""
        before, self._own_cpu_ms = self._own_cpu_ms, {pid: use.cpu_ms for pid, use in uses.items()}
        # One that is back after a reading could only not be read.
        self._gone_cpu_ms -= sum([cpu_ms for pid, cpu_ms in self._just_gone.items() if pid in uses])
        self._just_gone = {pid: cpu_ms for pid, cpu_ms in before.items() if pid not in uses}
        self._gone_cpu_ms += sum(self._just_gone.values())
        waited_ms = reaped_cpu_ms + sum([use.children_cpu_ms for use in uses.values()])
        return sum(self._own_cpu_ms.values()) + max(waited_ms, self._gone_cpu_ms)


def _uses_of(pids: list[int]) -> dict[int, ProcessUse]:
    """Read the processes, but for those that have gone, and those that borrow a parent's memory until they exec."""
    uses = {pid: use for pid in pids if (use := host.process_use(pid))}
    return {pid: use for pid, use in uses.items() if not _is_vforked(use, uses.get(use.parent))}


def _is_vforked(use: ProcessUse, parent: ProcessUse | None) -> bool:
    if not parent or not use.is_forked or use.cpu_ms:
        return False
    return (use.virtual_bytes, use.mapped_bytes) == (parent.virtual_bytes, parent.mapped_bytes)
