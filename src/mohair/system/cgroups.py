"""Linux's control groups, in both versions. `cgroup_tree` says where they may be made. Every call blocks."""

import errno
import os
from contextlib import suppress
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.units import MIB

_PERIOD_US = 100_000


class Cgroup(Struct, frozen=True):
    """A group's directory for each controller. In version 2 they are one, and `cpu` is empty if we may not use it."""

    version: int
    memory: str
    cpu: str = ""

    @property
    def directories(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.memory, self.cpu))))

    def child(self, name: str) -> Self:
        return replace(self, memory=f"{self.memory}/{name}", cpu=self.cpu and f"{self.cpu}/{name}")

    def with_suffix(self, suffix: str) -> Self:
        return replace(self, memory=self.memory + suffix, cpu=self.cpu and self.cpu + suffix)

    def has_leftovers(self) -> bool:
        """Say whether it has files in memory or groups beneath it. Raises OSError if that cannot be told."""
        return bool(counter(read(f"{self.memory}/memory.stat"), "shmem")) or any(map(_has_children, self.directories))

    def children(self, prefix: str) -> set[str]:
        return {name for directory in self.directories for name in os.listdir(directory) if name.startswith(prefix)}

    def create(self) -> None:
        for directory in self.directories:
            with suppress(FileExistsError):
                os.mkdir(directory)

    def limit_memory(self, mib: int) -> bool:
        """Limit the group's memory, swap included. Returns False if it holds too much to shrink that far."""
        limit = str(mib * MIB)
        if self.version == 2:
            write(f"{self.memory}/memory.max", limit)
            _write_if_exists(f"{self.memory}/memory.swap.max", "0")
            return True
        with_swap = f"{self.memory}/memory.memsw.limit_in_bytes"
        try:
            _write_if_exists(with_swap, "-1")  # It may never be below the other.
            write(f"{self.memory}/memory.limit_in_bytes", limit)
            if not _write_if_exists(with_swap, limit):
                _write_if_exists(f"{self.memory}/memory.swappiness", "0")
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    def limit_cpu(self, vcores: int, cores: float | None) -> None:
        """Weight the group by its vcores. With `cores`, it gets no more than that even when processors are idle."""
        if not self.cpu:
            return
        quota_us = max(round(cores * _PERIOD_US), 1000) if cores else None
        if self.version == 2:
            write(f"{self.cpu}/cpu.weight", str(min(max(100 * vcores, 1), 10_000)))
            if quota_us:
                write(f"{self.cpu}/cpu.max", f"{quota_us} {_PERIOD_US}")
        else:
            write(f"{self.cpu}/cpu.shares", str(min(max(1024 * vcores, 2), 1 << 18)))
            if quota_us:
                write(f"{self.cpu}/cpu.cfs_period_us", str(_PERIOD_US))
                write(f"{self.cpu}/cpu.cfs_quota_us", str(quota_us))

    def join(self) -> None:
        """Move this process, which has one thread, into the group. Version 1 moves a thread more cheaply."""
        for directory in self.directories:
            write(f"{directory}/{'tasks' if self.version == 1 else 'cgroup.procs'}", "0")

    def oom_kills(self) -> int:
        """Count the group's processes that the kernel has killed for lack of memory, at any limit or the machine's."""
        return self._counters("memory.events" if self.version == 2 else "memory.oom_control").get("oom_kill", 0)

    def has_met_limit(self) -> bool:
        """Say whether the group's own limit, and not one above it, can be the cause of its `oom_kills`."""
        if self.version == 2:
            return bool(self._counters("memory.events").get("oom"))
        with suppress(OSError):
            peak, limit = (int(read(f"{self.memory}/memory.{name}_in_bytes")) for name in ("max_usage", "limit"))
            return peak >= 0.9 * limit
        return False

    def open_group_kill(self) -> int:
        """Open version 2's switch. While that is 1, an out-of-memory kill takes every process in the group."""
        return os.open(f"{self.memory}/memory.oom.group", os.O_WRONLY)

    def open_oom_alarm(self) -> int:
        """Open a descriptor that version 1 makes readable just before it kills, here or in a group above."""
        alarm = os.eventfd(0)
        with open(f"{self.memory}/memory.oom_control", "rb", buffering=0) as control:
            write(f"{self.memory}/cgroup.event_control", f"{alarm} {control.fileno()}")
        return alarm

    def shared_bytes(self) -> int:
        """Return how much it is charged for shared memory and for files in memory, which outlast its processes."""
        return self._counters("memory.stat").get("shmem", 0)

    def held_bytes(self) -> int:
        """Return how much it and the groups beneath it have that the kernel cannot drop, as it can cached files."""
        with suppress(OSError):
            text = read(f"{self.memory}/memory.stat")
            names = ("anon", "shmem") if self.version == 2 else ("total_rss", "total_shmem")
            return counter(text, names[0]) + counter(text, names[1])
        return 0

    def cached_bytes(self) -> int:
        """Return how much it is charged beyond its `held_bytes`: for cached files, and the kernel's own records."""
        name = "memory.current" if self.version == 2 else "memory.usage_in_bytes"
        return max(int(read(f"{self.memory}/{name}")) - self.held_bytes(), 0)

    def cpu_ms(self) -> int | None:
        """Return the CPU time of all that has run in it. Version 1 has that if `cpuacct` is mounted with `cpu`."""
        if path := self.cpu_counter:
            with suppress(OSError):
                return _cpu_ms(self.version, read(path))
        return None

    @property
    def cpu_counter(self) -> str:
        return f"{self.memory}/cpu.stat" if self.version == 2 else self.cpu and f"{self.cpu}/cpuacct.usage"

    def _counters(self, name: str) -> dict[str, int]:
        with suppress(OSError):
            return read_counters(f"{self.memory}/{name}")
        return {}

    def remove(self) -> None:
        """Remove the group, with any that its processes made. One that still holds a process stays."""
        for directory in self.directories:
            try:
                os.rmdir(directory)
            except OSError:
                for inner, _, _ in os.walk(directory, topdown=False):
                    with suppress(OSError):
                        os.rmdir(inner)


class CgroupCounters:
    """A group's CPU time and peak of memory since `reset`. They are kept open, and are 0 where the kernel has none.

    The peak begins at `peak_before_bytes`: what the group had then, or its last peak in version 2 before Linux 6.12.
    """

    def __init__(self, cgroup: Cgroup) -> None:
        self.cgroup = cgroup
        self.peak_before_bytes = self._cpu_before_ms = 0
        peak = f"{cgroup.memory}/{'memory.peak' if cgroup.version == 2 else 'memory.max_usage_in_bytes'}"
        self._peak, self._cpu = _open(peak, os.O_RDWR, os.O_RDONLY), _open(cgroup.cpu_counter, os.O_RDONLY)

    def reset(self) -> None:
        if self._peak is not None:
            with suppress(OSError):
                os.pwrite(self._peak, b"0", 0)
        self.peak_before_bytes = self.peak_bytes()
        self._cpu_before_ms += self.cpu_ms()

    def peak_bytes(self) -> int:
        return int(_read_again(self._peak) or 0)

    def cpu_ms(self) -> int:
        return _cpu_ms(self.cgroup.version, text) - self._cpu_before_ms if (text := _read_again(self._cpu)) else 0


def _open(path: str, *modes: int) -> int | None:
    for mode in modes:
        with suppress(OSError):
            return os.open(path, mode)
    return None


def _read_again(descriptor: int | None) -> str:
    if descriptor is not None:
        with suppress(OSError):
            return os.pread(descriptor, 4096, 0).decode()
    return ""


def _cpu_ms(version: int, text: str) -> int:
    return counter(text, "usage_usec") // 1000 if version == 2 else int(text) // 1_000_000


def counter(text: str, name: str) -> int:
    """Return one number from lines of names and numbers, or 0 if it is not there."""
    return int(f"\n{text}".partition(f"\n{name} ")[2].partition("\n")[0] or 0)


def members(directory: str) -> set[int]:
    """Return the pids in a group and in all beneath it."""
    found: set[int] = set()
    with suppress(OSError):
        for each in [inner for inner, _, _ in os.walk(directory)] if _has_children(directory) else [directory]:
            with suppress(OSError):
                found.update(map(int, read(f"{each}/cgroup.procs").split()))
    return found - {0}  # That stands for a process in another namespace.


def _has_children(directory: str) -> bool:
    return os.stat(directory).st_nlink != 2  # It has two links, and one more for each child.


def read_counters(path: str) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, read(path).splitlines())}


def read(path: str) -> str:
    descriptor, data = os.open(path, os.O_RDONLY), b""  # A file object would take as long again.
    try:
        while piece := os.read(descriptor, 1 << 15):
            data += piece
    finally:
        os.close(descriptor)
    return os.fsdecode(data)


def write(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def _write_if_exists(path: str, text: str) -> bool:
    if exists := os.path.exists(path):
        write(path, text)
    return exists
