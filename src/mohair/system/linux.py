"""Linux: /proc, resource limits and the kernel's socket table."""

import fcntl
import os
import resource
import signal
import struct
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from mohair.model.units import MIB
from mohair.system import cgroups
from mohair.system.common import (
    NOBODY,
    MachineUse,
    MemoryUse,
    ProcessTree,
    ProcessUse,
    ProportionalUse,
    physical_memory_mib,
    written_in,
)

# A process is marked through its limit on file locks, which the kernel has not enforced since 2.4. Unlike
# a session, a parent or a variable, a limit is still there after setsid, a double fork and `env -i`.
_RLIMIT_LOCKS = 10

_PAGE_BYTES = resource.getpagesize()
_HUGE_PAGE_BYTES = _PAGE_BYTES * (_PAGE_BYTES // 8)  # What one page of a page table maps.
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PF_FORKNOEXEC = 0x40
_TCP_LISTEN = 10
_PR_SET_CHILD_SUBREAPER = 36


def members(trees: Collection[ProcessTree]) -> dict[ProcessTree, list[int]]:
    """Return the pids of each tree's living processes."""
    found = {tree: cgroups.members(tree.cgroup) if tree.cgroup else set() for tree in trees}
    by_mark = {tree.mark: tree for tree in trees if tree.mark}
    by_leader = {tree.leader: tree for tree in trees}
    uids = {tree.uid for tree in trees} - {None}
    seen: set[str] = set()
    # List again, since a process may fork and exit between the listing and the check.
    for _ in range(8 if by_mark or any(by_leader) else 0):
        fresh = set(os.listdir("/proc")) - seen
        if not fresh:
            break
        seen |= fresh
        for pid in map(int, filter(str.isdigit, fresh)):
            try:
                tree = by_leader.get(os.getsid(pid)) or _tree_by_mark(pid, by_mark, uids)
                if tree and not _has_ended(_stat(pid)):
                    found[tree].add(pid)
            except OSError:
                continue  # Gone, or another user's.
    return {tree: sorted(pids) for tree, pids in found.items()}


def _tree_by_mark(pid: int, by_mark: Mapping[int, ProcessTree], uids: Collection[int | None]) -> ProcessTree | None:
    try:
        tree = by_mark.get(resource.prlimit(pid, _RLIMIT_LOCKS)[0])
    except PermissionError:  # Even root may lack the capability to ask about another user's.
        if not uids:
            return None
        mark = _read(pid, "limits").partition("Max file locks")[2].split()[:1]
        tree = by_mark.get(int(mark[0])) if mark and mark[0].isdigit() else None
    if tree and tree.uid is not None:
        return tree if _read(pid, "status").partition("\nUid:")[2].split()[:1] == [str(tree.uid)] else None
    return tree


def set_mark(mark: int) -> dict[bytes, bytes]:
    """Mark this process and all that it starts, or with 0 none. Returns the variables that those must be given."""
    hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(_RLIMIT_LOCKS, (mark or hard, hard))
    return {}


def adopt_orphans() -> bool:
    """Become the parent of every descendant whose own parent ends, and say whether that could be done."""
    try:
        import ctypes
    except ImportError:
        return False
    return not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def descendants(group: int, mark: int) -> list[int]:
    """Return the living processes beneath this one or in a process group. Where orphans are adopted, that is all."""
    children: dict[int, list[int]] = {}
    ended = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            fields = _stat(pid)
            children.setdefault(os.getpid() if int(fields[2]) == group else int(fields[1]), []).append(pid)
            if _has_ended(fields):
                ended.add(pid)
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, ())
    return [pid for pid in found if pid not in ended]


def kill_when_closed(end: int) -> None:
    """Have the kernel kill the group that is `set_group_to_kill` when the other end of this unused pipe closes."""
    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def set_group_to_kill(end: int, group: int) -> None:
    fcntl.fcntl(end, fcntl.F_SETOWN, -group)


def open_terminal() -> tuple[int, int]:
    """Open a terminal that passes bytes on unchanged, and return its ends as `os.pipe` does."""
    import tty

    try:
        reader, writer = os.openpty()
    except OSError:  # A machine has only a few thousand.
        return os.pipe()
    tty.setraw(writer)
    return reader, writer


@cache
def boot_id() -> str:
    """Return an id that changes when the machine restarts."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return "unknown"


def machine_id() -> str:
    """Return a name that is equal for all processes to which a pid means the same."""
    return f"{boot_id()} {os.stat('/proc/self/ns/pid').st_ino}"


def process_handle(pid: int) -> int:
    """Open a descriptor that becomes readable when the process ends."""
    if not hasattr(os, "pidfd_open"):
        raise OSError("this Python was built without pidfd_open")
    return os.pidfd_open(pid)


def start_time(pid: int) -> str | None:
    """Return when a process started, or None if it has gone. With the pid, that names one process for good."""
    with suppress(OSError):
        return _stat(pid)[19]
    return None


def memory_use(pid: int) -> MemoryUse:
    with suppress(OSError, ValueError):
        virtual, resident = _read(pid, "statm").split()[:2]
        return MemoryUse(int(resident) * _PAGE_BYTES, int(virtual) * _PAGE_BYTES)
    return MemoryUse(0, 0)


def process_use(pid: int) -> ProcessUse | None:
    """Return what a process uses, or None if it has gone or is letting go of its memory."""
    try:
        fields = _stat(pid)
        virtual, resident, mapped = map(int, _read(pid, "statm").split()[:3])
    except (OSError, ValueError):
        return None
    if not virtual:
        return None
    return ProcessUse(
        int(fields[1]),
        bool(int(fields[6]) & _PF_FORKNOEXEC),
        (int(fields[11]) + int(fields[12])) * 1000 // _TICKS_PER_S,
        (int(fields[13]) + int(fields[14])) * 1000 // _TICKS_PER_S,
        (resident - mapped) * _PAGE_BYTES,
        mapped * _PAGE_BYTES,
        virtual * _PAGE_BYTES,
    )


def machine_use() -> MachineUse:
    kib = _meminfo_kib()
    user, nice, system, _, _, interrupts, soft_interrupts = map(int, _read_start("/proc/stat").split(maxsplit=8)[1:8])
    return MachineUse(
        1024 * (kib["MemTotal:"] - kib["MemAvailable:"]),
        1024 * (kib["SwapTotal:"] - kib["SwapFree:"]),
        (user + nice + system + interrupts + soft_interrupts) * 1000 // _TICKS_PER_S,
    )


def huge_page_bytes() -> int | None:
    """Return how much memory page faults have been given as huge pages since the machine started, if that is known."""
    with suppress(OSError):
        return _vmstat("thp_fault_alloc") * _HUGE_PAGE_BYTES
    return None


def proportional_use(pid: int) -> ProportionalUse:
    """Return resident memory with each shared page divided among its users (PSS). Slow: it walks the page tables.

    Pages of mapped files are left out where the kernel tells them apart, since it can drop them at will.
    """
    try:
        lines = _read(pid, "smaps_rollup").splitlines()[1:]
    except OSError:
        return ProportionalUse(resident_bytes := memory_use(pid).resident_bytes, resident_bytes)
    kib = {name: int(amount) for name, amount, *_ in map(str.split, lines)}
    total_kib = kib.get("Pss:", 0) - kib.get("Pss_File:", 0)
    return ProportionalUse(1024 * total_kib, 1024 * kib.get("Pss_Shmem:", total_kib))


def written_bytes(pid: int) -> int:
    """Return how much a process and its ended children have written, to files or to anything else."""
    with suppress(OSError):
        return written_in(_read(pid, "io"))
    return 0


def command_line(pid: int) -> str:
    with suppress(OSError):
        return _read(pid, "cmdline").replace("\0", " ").strip()
    return ""


def files_being_written(pid: int) -> list[str]:
    """Return a path to each file that a process has open for writing."""
    found = []
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in links:
            with suppress(OSError):
                if link.stat(follow_symlinks=False).st_mode & 0o200 and (path := os.readlink(link)).startswith("/"):
                    # It may have been removed, or have that name only in a sandbox.
                    found.append(path if os.path.exists(path) and os.path.samefile(path, link) else link.path)
    return found


def oom_score() -> int:
    """Return this process's own score, as `set_oom_score` sets it."""
    with suppress(OSError):
        return int(cgroups.read("/proc/self/oom_score_adj"))
    return 0


def set_oom_score(score: int, pid: int | None = None) -> None:
    """Have the kernel count a process as larger, by so many thousandths of the memory, when it must kill one.

    For this process give no `pid`: in a new namespace its own is 1, which in the machine's /proc is another's.
    """
    with suppress(OSError):
        cgroups.write(f"/proc/{pid or 'self'}/oom_score_adj", str(score))


def oom_kills() -> int:
    """Count the processes that the kernel has killed for lack of memory since the machine started."""
    with suppress(OSError):
        return _vmstat("oom_kill")
    return 0


def memory_mib() -> int:
    """Return the machine's memory, or the lowest limit of the cgroups that this process is in."""
    from mohair.system import cgroup_tree  # Every command loads this module, and few ask.

    return int(min(physical_memory_mib() * MIB, cgroup_tree.most_memory_bytes())) // MIB


def available_bytes() -> int:
    """Return how much more memory can be had before the kernel must kill, for the machine or a cgroup above us."""
    from mohair.system import cgroup_tree

    kib = _meminfo_kib()
    limits = [(group, limit) for group, limit in cgroup_tree.memory_limits() if limit < 1024 * kib["MemTotal:"]]
    return min([1024 * (kib["MemAvailable:"] + kib["SwapFree:"]), *(most - each.held_bytes() for each, most in limits)])


def cores() -> float:
    """Return how many processors this process may run on, or the lowest quota of the cgroups that it is in."""
    from mohair.system import cgroup_tree

    return min(len(os.sched_getaffinity(0)), cgroup_tree.most_cores())


def peer_uid(ours: tuple[str, int], theirs: tuple[str, int]) -> int | None:
    """The owner of the other end of a loopback connection, or None if this system cannot tell."""
    try:
        return _query_sock_diag(ours, theirs)
    except OSError:
        return _search_proc_net(ours, theirs)


def _query_sock_diag(ours: tuple[str, int], theirs: tuple[str, int]) -> int:
    """Find a socket's owner with one look-up by sock_diag(7), however many sockets there are."""
    import socket

    netlink_sock_diag, by_family, request_flag, no_cookie = 4, 20, 1, 0xFFFFFFFF
    ends = struct.pack("!HH16s16s", theirs[1], ours[1], socket.inet_aton(theirs[0]), socket.inet_aton(ours[0]))
    query = struct.pack("=BBxxI", socket.AF_INET, socket.IPPROTO_TCP, 0xFFFFFFFF) + ends
    query += struct.pack("=III", 0, no_cookie, no_cookie)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, netlink_sock_diag) as table:
        table.send(struct.pack("=IHHII", 16 + len(query), by_family, request_flag, 0, 0) + query)
        answer = table.recv(4096)
    if struct.unpack_from("=H", answer, 4)[0] != by_family:
        raise OSError("no such socket, or no sock_diag in this kernel")
    uid, inode = struct.unpack_from("=II", answer, 80)
    # A socket that its process has closed has no inode, and is shown as root's.
    return int(uid) if inode and answer[17] != _TCP_LISTEN else NOBODY


def _search_proc_net(ours: tuple[str, int], theirs: tuple[str, int]) -> int | None:
    def as_hex(end: tuple[str, int]) -> str:
        from socket import inet_aton

        return f"{struct.unpack('=I', inet_aton(end[0]))[0]:08X}:{end[1]:04X}"

    rows: list[list[str]] = []
    for name in ("tcp", "tcp6"):  # Java connects from an IPv6 socket, with mapped addresses.
        with suppress(OSError):
            rows += map(str.split, Path("/proc/net", name).read_text().splitlines()[1:])
    for _, local, remote, _, _, _, _, uid, _, inode, *_ in rows:
        if local.endswith(as_hex(theirs)) and remote.endswith(as_hex(ours)) and inode != "0":
            return int(uid)
    return NOBODY if rows else None


def _meminfo_kib() -> dict[str, int]:
    return {name: int(amount) for name, amount, *_ in map(str.split, cgroups.read("/proc/meminfo").splitlines())}


def _vmstat(name: str) -> int:
    return cgroups.counter(cgroups.read("/proc/vmstat"), name)


def _read(pid: int, name: str) -> str:
    return _read_start(f"/proc/{pid}/{name}")


def _read_start(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096).decode(errors="replace")
    finally:
        os.close(descriptor)


def _stat(pid: int) -> list[str]:
    """The fields after the program's name, which may hold any character."""
    fields = _read(pid, "stat").rpartition(")")[2].split()
    if not fields:
        raise ProcessLookupError(pid)
    return fields


def _has_ended(fields: list[str]) -> bool:
    return fields[0] in "ZX" and int(fields[17]) <= 1  # A dead main thread may have living ones.
