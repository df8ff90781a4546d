"""Any other POSIX system, through psutil.

It has no terminals for output, and is weaker than `linux` in three more ways: a process that leaves its group, its
parent and its environment all at once is lost to its container, a container whose runner is killed together with its
supervisor runs on until an agent sees that, and the user behind a connection is not known.
"""

import os
import subprocess
import time
from collections.abc import Collection
from collections.abc import Set as AbstractSet
from contextlib import suppress
from functools import cache

import psutil

from mohair.system import libproc
from mohair.system.common import MachineUse, MemoryUse, ProcessTree, ProcessUse, ProportionalUse, physical_memory_mib

_PID_REUSE_S = 1.0  # No pid is given out twice within this.


class _Others:
    """The processes that `descendants` last passed over. Reading them all again would cost more than an instance."""

    pids: AbstractSet[int] = frozenset()
    seen_s = 0.0


def members(trees: Collection[ProcessTree]) -> dict[ProcessTree, list[int]]:
    found: dict[ProcessTree, set[int]] = {tree: set() for tree in trees}
    by_mark = {str(tree.mark): tree for tree in trees}
    by_leader = {tree.leader: tree for tree in trees}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            tree = by_leader.get(os.getsid(process.pid)) or by_mark.get(_mark_of(process) or "")
            if tree and process.pid not in found[tree]:
                processes = [process, *process.children(recursive=True)]
                found[tree].update(each.pid for each in processes if _is_alive(each))
    return {tree: sorted(pids) for tree, pids in found.items()}


def set_mark(mark: int) -> dict[bytes, bytes]:
    return {b"MOHAIR_MARK": b"%d" % mark} if mark else {}


def adopt_orphans() -> bool:
    return False


def descendants(group: int, mark: int) -> list[int]:
    """Return the living processes that are beneath this one, in a process group or marked, with their descendants."""
    now_s, pids = time.monotonic(), set(psutil.pids())
    children: dict[int, list[psutil.Process]] = {}
    for pid in pids - (_Others.pids if now_s - _Others.seen_s < _PID_REUSE_S else set()):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_ours = os.getpgid(pid) == group
            if mark and not is_ours:
                is_ours = (theirs := _mark_of(process)) == str(mark)
                if theirs is None:
                    pids.remove(pid)
            children.setdefault(os.getpid() if is_ours else process.ppid(), []).append(process)
    found = children.pop(os.getpid(), [])
    for process in found:
        found += children.pop(process.pid, ())
    _Others.pids, _Others.seen_s = pids - {process.pid for process in found}, now_s
    return [process.pid for process in found if _is_alive(process)]


def kill_when_closed(end: int) -> None:
    """Only Linux can."""


def set_group_to_kill(end: int, group: int) -> None:
    """Only Linux can."""


def open_terminal() -> tuple[int, int]:
    """Open a pipe in its place, since macOS cannot poll a terminal."""
    return os.pipe()


def start_time(pid: int) -> str | None:
    env = os.environ | {"LC_ALL": "C", "TZ": "UTC"}
    listing = subprocess.run(["ps", "-o", "lstart=", "-p", str(pid)], capture_output=True, text=True, env=env)
    return "".join(listing.stdout.split()) or None


@cache
def boot_id() -> str:
    return start_time(1) or "unknown"


def machine_id() -> str:
    return f"{os.uname().nodename} {psutil.boot_time():.0f}"


def process_handle(pid: int) -> int:
    raise OSError("only Linux has them")


def memory_use(pid: int) -> MemoryUse:
    with suppress(psutil.Error):
        use = psutil.Process(pid).memory_info()
        # macOS compresses idle pages, which are then no longer resident.
        return MemoryUse(max(use.rss, libproc.footprint_bytes(pid)) if psutil.MACOS else use.rss, use.vms)
    return MemoryUse(0, 0)


def process_use(pid: int) -> ProcessUse | None:
    """Return what a process uses. Any may be a fork, and macOS does not tell the CPU time of its ended children."""
    with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
        memory, times = process.memory_info(), process.cpu_times()
        private_bytes = libproc.footprint_bytes(pid) if psutil.MACOS else memory.rss - getattr(memory, "shared", 0)
        cpu_ms = round((times.user + times.system) * 1000)
        children_cpu_ms = round((times.children_user + times.children_system) * 1000)
        mapped_bytes = max(memory.rss - private_bytes, 0)
        return ProcessUse(process.ppid(), True, cpu_ms, children_cpu_ms, private_bytes, mapped_bytes, memory.vms)
    return None


def machine_use() -> MachineUse:
    memory, times = psutil.virtual_memory(), psutil.cpu_times()
    cpu_ms = round((times.user + times.nice + times.system) * 1000)
    return MachineUse(memory.total - memory.available, psutil.swap_memory().used, cpu_ms)


def huge_page_bytes() -> int | None:
    """Only Linux tells."""
    return None


def proportional_use(pid: int) -> ProportionalUse:
    """Return a process's unshared memory. Leaving shared pages out errs on the side of the job."""
    if psutil.MACOS:  # There psutil needs the process's task port, which is refused, and asking for it can hang.
        return ProportionalUse(libproc.footprint_bytes(pid), 0)
    with suppress(psutil.Error):
        return ProportionalUse(int(psutil.Process(pid).memory_full_info().uss), 0)
    return ProportionalUse(memory_use(pid).resident_bytes, 0)


def written_bytes(pid: int) -> int:
    """Only Linux tells how much a process has written."""
    return 0


def command_line(pid: int) -> str:
    with suppress(psutil.Error):
        return " ".join(psutil.Process(pid).cmdline())
    return ""


def files_being_written(pid: int) -> list[str]:
    """Return the path of each file that a process has open, for whatever purpose, since that is not told."""
    with suppress(psutil.Error):
        return [file.path for file in psutil.Process(pid).open_files()]
    return []


def oom_score() -> int:
    """Only Linux has one."""
    return 0


def set_oom_score(score: int, pid: int | None = None) -> None:
    """Only Linux can."""


def oom_kills() -> int:
    return 0


memory_mib = physical_memory_mib


def available_bytes() -> int:
    return int(psutil.virtual_memory().available + psutil.swap_memory().free)


def cores() -> float:
    return os.cpu_count() or 1


def peer_uid(ours: tuple[str, int], theirs: tuple[str, int]) -> int | None:
    return None


def _mark_of(process: psutil.Process) -> str | None:
    """Return a process's mark, or None if it shows no environment, as in the middle of an exec."""
    with suppress(psutil.Error):
        return env.get("MOHAIR_MARK", "") if (env := process.environ()) else None
    return ""


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
