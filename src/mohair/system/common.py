"""Clocks, users and process records that are the same on every POSIX system."""

import functools
import getpass
import grp
import os
import pwd
import time
from contextlib import suppress

from msgspec import Struct

from mohair.model.units import MIB

# From `peer_uid`: the other end has already closed, and can no longer be traced to a user.
NOBODY = -1

# What another process of this interpreter may need, in order to start and to find Mohair.
PIPE_BYTES = 64 << 10  # What one holds at first.
PYTHON_VARIABLES = ("HOME", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH")


class ProcessTree(Struct, frozen=True):
    """A container's processes: those that carry its `mark`, are in the session of `leader`, or are in its `cgroup`.

    Anyone can copy a mark, so with a `uid` it counts only on that user's processes. A mark of 0 is none.
    """

    mark: int
    leader: int | None = None
    cgroup: str = ""
    uid: int | None = None


class MemoryUse(Struct, frozen=True):
    """A process's memory. `resident_bytes` counts shared pages in full."""

    resident_bytes: int
    virtual_bytes: int


class ProportionalUse(Struct, frozen=True):
    """A process's part of the memory that it maps, and at most how much of that is of files in memory."""

    total_bytes: int
    shared_bytes: int


class ProcessUse(Struct, frozen=True, gc=False):
    """A process's own CPU time, that of the children that it has waited for, and its resident memory.

    `mapped_bytes` is of files and shared memory, and `private_bytes` is the rest. If it `is_forked` and has run no
    other program since, it may share that with its `parent`.
    """

    parent: int
    is_forked: bool
    cpu_ms: int
    children_cpu_ms: int
    private_bytes: int
    mapped_bytes: int
    virtual_bytes: int


class MachineUse(Struct, frozen=True):
    """The memory and swap that a machine cannot give to a new program, and its CPU time since it started."""

    memory_bytes: int
    swap_bytes: int
    cpu_ms: int


def written_in(counters: str) -> int:
    """Return how much a process and its ended children have written anywhere, from Linux's /proc/PID/io."""
    return int(counters.partition("wchar:")[2].split()[0])


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def uptime_s() -> float:
    """Read a clock that all processes share, that is never set, and that goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def write_all(descriptor: int, data: bytes) -> None:
    """Write all of the data. It blocks for as long as the reader does."""
    remaining = memoryview(data)
    while remaining:
        try:
            remaining = remaining[os.write(descriptor, remaining) :]
        except BlockingIOError:  # Another program has made the terminal non-blocking.
            import select

            select.select([], [descriptor], [])


def write_output(descriptor: int, data: bytes) -> None:
    """Like `write_all`, to a standard stream, which may be a pipe that a flood is about to go through."""
    if len(data) > PIPE_BYTES:
        widen_pipe(descriptor)
    write_all(descriptor, data)


def widen_pipe(descriptor: int) -> None:
    """Let a pipe hold a megabyte, so that its ends need not wake each other sixteen times for that. Only Linux can."""
    import fcntl

    with suppress(OSError, AttributeError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)


@functools.cache
def reuse_large_blocks() -> None:
    """Have glibc keep freed blocks of a few megabytes, as it does once the process has freed a larger one.

    Logs and files move a megabyte at a time, and new pages for each copy cost ten times the copy.
    """
    bytes(8 << 20)


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Common in images that run as an unlisted uid.
        return str(os.geteuid())


def groups_of(user: str) -> tuple[str, ...]:
    """Return the names of a user's groups, the primary one first. It may ask a directory service, and so block."""
    try:
        primary = pwd.getpwnam(user).pw_gid
        ids = dict.fromkeys([primary, *os.getgrouplist(user, primary)])
    except (KeyError, ValueError, OSError):
        return ()
    names = []
    for gid in ids:
        with suppress(KeyError):
            names.append(grp.getgrgid(gid).gr_name)
    return tuple(names)


def physical_memory_mib() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB
