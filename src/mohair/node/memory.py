"""Checks whether a container uses more memory than it was granted, and words the diagnostics."""

from typing import NamedTuple

from mohair.model.records import ExitStatus
from mohair.model.settings import NodeSettings
from mohair.model.units import MIB
from mohair.system import host

_ADVICE = "To ask for more, raise --memory (mohair run) or spark.executor.memoryOverhead (Spark)."


class Violation(NamedTuple):
    """A limit that a container has broken, as the status and diagnostics with which it is ended."""

    exit_status: ExitStatus
    diagnostics: str


def check(pids: list[int], limit_mib: int, settings: NodeSettings) -> Violation | None:
    """Return the physical or virtual memory limit that these processes break together, if any. Blocks."""
    uses = {pid: host.memory_use(pid) for pid in pids}
    # The cheap figure counts shared pages many times, so it can only show that the container is within its limit.
    may_be_over = settings.check_memory and sum(use.resident_bytes for use in uses.values()) > limit_mib * MIB
    if may_be_over and (used := _proportional_if_over(pids, limit_mib)):
        return Violation(ExitStatus.OVER_MEMORY, _explain("physical", used, limit_mib))
    if ratio := settings.virtual_memory_ratio:
        virtual = {pid: use.virtual_bytes for pid, use in uses.items()}
        if sum(virtual.values()) > limit_mib * ratio * MIB:
            return Violation(ExitStatus.OVER_VIRTUAL_MEMORY, _explain("virtual", virtual, int(limit_mib * ratio)))
    return None


def killed_by_kernel(limit_mib: int) -> Violation:
    detail = "It needed more, and its cgroup allows no more."
    return Violation(ExitStatus.OVER_MEMORY, _message("physical", limit_mib, limit_mib, detail))


def _proportional_if_over(pids: list[int], limit_mib: int) -> dict[int, int] | None:
    """Return each process's proportional memory, if the sum is over the limit.

    It reads twice: when processes exit during one reading, the pages that they shared are counted again.
    """
    readings = []
    for _ in range(2):
        readings.append({pid: host.proportional_bytes(pid) for pid in pids})
        if sum(readings[-1].values()) <= limit_mib * MIB:
            return None
    return max(readings, key=lambda used: sum(used.values()))


def _explain(kind: str, used_bytes: dict[int, int], limit_mib: int) -> str:
    largest = max(used_bytes, key=used_bytes.__getitem__)
    command = " ".join(host.command_line(largest).split())[:120]
    detail = f"The largest process had {used_bytes[largest] // MIB} MB: pid {largest}, {command}"
    return _message(kind, sum(used_bytes.values()) // MIB, limit_mib, detail)


def _message(kind: str, used_mib: int, limit_mib: int, detail: str) -> str:
    # Spark looks for "<n> MB of <n> MB physical memory used".
    return (
        f"Killed for running beyond its {kind} memory limit. "
        f"Peak use: {used_mib} MB of {limit_mib} MB {kind} memory used. {detail}\n{_ADVICE}"
    )
