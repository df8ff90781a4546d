"""What the kernel says of a container's processes once they have ended, which no sample can have missed.

Both of the kernel's peaks count cached files: a process's has those that it maps, and a cgroup's all that it has read
or written. So each is lowered to what can have been the processes' own memory.
"""

import math
import os
import resource
import sys
import time
from contextlib import suppress

from mohair.model.units import MIB
from mohair.model.utilization import Rusage
from mohair.system import host
from mohair.system.cgroups import Cgroup, CgroupCounters

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
_PAGE_BYTES = resource.getpagesize()
_BLOCK_BYTES = 512
_RUNNER_BYTES = 8 * MIB  # About what a runner adds to its cgroup.


class RusageCounter:
    """Adds up the children that this process has reaped since it began its present container."""

    def __init__(self) -> None:
        self._cgroup: CgroupCounters | None = None
        self._huge_bytes = host.huge_page_bytes()
        self.begin()

    def watch(self, cgroup: Cgroup) -> None:
        """Go by a cgroup's counters too. Call it before this process gives up its rights."""
        self._cgroup = CgroupCounters(cgroup)

    def begin(self) -> None:
        """Begin to count for another container."""
        self._began_s, self._huge_before = time.monotonic(), self._huge_bytes
        self._cpu_s = 0.0
        self._resident_bytes = self._peak_bytes = self._cgroup_peak_bytes = self._faults = self._blocks = 0
        if self._cgroup:
            self._cgroup.reset()

    def reap(self) -> tuple[int, int]:
        """Do as `os.waitpid` does for any child that has ended, and count it with all that it has waited for."""
        pid, status, used = os.wait4(-1, os.WNOHANG)
        if pid:
            resident_bytes, faults = used.ru_maxrss * _MAXRSS_BYTES, used.ru_minflt + used.ru_majflt
            self._cpu_s += used.ru_utime + used.ru_stime
            self._faults += faults
            self._blocks += used.ru_inblock + used.ru_oublock
            self._resident_bytes = max(self._resident_bytes, resident_bytes)
            if resident_bytes > self._peak_bytes:
                # Linux gives a child at least its parent's peak.
                is_small = used.ru_maxrss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                self._peak_bytes = max(self._peak_bytes, self._at_most_touched(resident_bytes, faults, is_small))
        return pid, status

    def read(self) -> Rusage:
        cpu_ms = math.ceil(self._cpu_s * 1000)
        if self._cgroup:
            cpu_ms = max(cpu_ms, self._cgroup.cpu_ms())
            with suppress(OSError):
                self._read_cgroup_peak(self._cgroup)
        peaks = (-(-each // MIB) for each in (self._resident_bytes, self._peak_bytes, self._cgroup_peak_bytes))
        return Rusage(math.ceil((time.monotonic() - self._began_s) * 1000), cpu_ms, *peaks)

    def cgroup_peak_bytes(self) -> int:
        """Return the most that the cgroup has been charged, with its cache, or 0 if that is not known."""
        return self._cgroup.peak_bytes() if self._cgroup else 0

    def _read_cgroup_peak(self, counters: CgroupCounters) -> None:
        """Find how much the processes had together, if that can be more than is known."""
        peak_bytes, before_bytes = counters.peak_bytes(), counters.peak_before_bytes
        most_bytes = peak_bytes - before_bytes - self._blocks * _BLOCK_BYTES
        if most_bytes > max(self._peak_bytes, self._cgroup_peak_bytes) + _RUNNER_BYTES:
            shared_bytes = counters.cgroup.shared_bytes()
            inherited_bytes = min(before_bytes, shared_bytes)
            most_bytes = min(most_bytes, peak_bytes - counters.cgroup.cached_bytes() - inherited_bytes)
            own_bytes = self._at_most_touched(most_bytes - shared_bytes, self._faults) + shared_bytes
            self._cgroup_peak_bytes = max(self._cgroup_peak_bytes, own_bytes)

    def _at_most_touched(self, size_bytes: int, faults: int, is_small: bool = False) -> int:
        """Lower a size to what so many page faults can have given to processes as their own.

        One fault maps many pages of a file, but only one page of memory, unless that is a huge page.
        """
        if not faults or self._huge_before is None or size_bytes <= faults * _PAGE_BYTES:
            return size_bytes
        if is_small:
            return faults * _PAGE_BYTES
        if (huge_bytes := host.huge_page_bytes()) is None:
            return size_bytes
        self._huge_bytes = huge_bytes
        return min(size_bytes, faults * _PAGE_BYTES + huge_bytes - self._huge_before)
