"""What containers really use, as their nodes measure it. A figure that is not known is None, and never 0."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from msgspec import Struct

from mohair.model.ids import ContainerId
from mohair.model.resources import NOTHING, Resource

Figure = TypeVar("Figure", int, float)


class Utilization(Struct, frozen=True, array_like=True, gc=False):
    """What is in use at one moment. `cores` and `gpus` say how many are busy: two at half load are 1.0."""

    memory_mib: int | None = None
    cores: float | None = None
    gpus: float | None = None
    gpu_memory_mib: int | None = None
    virtual_mib: int | None = None


class Measured(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The peaks and totals of a container so far. Of several, it has the largest peaks and the sums of the totals.

    `gpu_ms` is the time for which GPUs were busy, and `held_ms` is size times milliseconds over the time measured.
    """

    peak_memory_mib: int | None = None
    peak_cores: float | None = None
    peak_gpu_memory_mib: int | None = None
    memory_mib_ms: int | None = None
    cpu_ms: int | None = None
    gpu_ms: int | None = None
    held_ms: Resource = NOTHING


class Sample(Struct, frozen=True, array_like=True, gc=False):
    """A point of an application's or a node's series: what its containers `held`, and what they used of that."""

    at_ms: int
    held: Resource
    utilization: Utilization


class Measurement(Struct, frozen=True, array_like=True, gc=False):
    """What a node tells its manager of one container. It has a `utilization` only while it runs."""

    container: ContainerId
    measured: Measured
    utilization: Utilization | None = None


class Rusage(Struct, frozen=True, array_like=True, gc=False):
    """The kernel's figures for those of a container's processes that had ended `elapsed_ms` after it began.

    `resident_mib` is the peak of the largest, with the files that it mapped, and `process_mib` the most of that which
    can have been its own. `cgroup_mib` is the peak of all together, if that is known to be higher.
    """

    elapsed_ms: int
    cpu_ms: int
    resident_mib: int
    process_mib: int
    cgroup_mib: int

    def peak_without(self, mapped_mib: int) -> int:
        """Return the peak of memory, given how much of files a process is known to have mapped."""
        return max(min(self.process_mib, self.resident_mib - mapped_mib), self.cgroup_mib)

    def measured(self, size: Resource) -> Measured:
        """Return what this alone says of a container of some size."""
        return Measured(peak_memory_mib=self.peak_without(0), cpu_ms=self.cpu_ms, held_ms=size * self.elapsed_ms)


def higher(one: Figure | None, other: Figure | None) -> Figure | None:
    return one if other is None or (one is not None and one > other) else other


def combined(total: Measured | None, added: Measured, replaced: Measured | None = None) -> Measured:
    """Add a container's figures to those of others, in place of any that were `replaced`. Peaks never fall."""
    if total is None:
        return added
    old = replaced or _UNMEASURED
    return Measured(
        peak_memory_mib=higher(total.peak_memory_mib, added.peak_memory_mib),
        peak_cores=higher(total.peak_cores, added.peak_cores),
        peak_gpu_memory_mib=higher(total.peak_gpu_memory_mib, added.peak_gpu_memory_mib),
        memory_mib_ms=_moved(total.memory_mib_ms, added.memory_mib_ms, old.memory_mib_ms),
        cpu_ms=_moved(total.cpu_ms, added.cpu_ms, old.cpu_ms),
        gpu_ms=_moved(total.gpu_ms, added.gpu_ms, old.gpu_ms),
        held_ms=total.held_ms + added.held_ms - old.held_ms,
    )


def total_of(figures: Iterable[Measured | None]) -> Measured | None:
    total = None
    for each in figures:
        total = combined(total, each) if each else total
    return total


def summed(utilizations: Collection[Utilization]) -> Utilization | None:
    """Add up what is known of each figure."""
    if not utilizations:
        return None
    return Utilization(
        _sum([each.memory_mib for each in utilizations if each.memory_mib is not None]),
        _sum([each.cores for each in utilizations if each.cores is not None]),
        _sum([each.gpus for each in utilizations if each.gpus is not None]),
        _sum([each.gpu_memory_mib for each in utilizations if each.gpu_memory_mib is not None]),
        _sum([each.virtual_mib for each in utilizations if each.virtual_mib is not None]),
    )


_UNMEASURED = Measured()


def _moved(total: int | None, added: int | None, replaced: int | None) -> int | None:
    return total if added is None and replaced is None else (total or 0) + (added or 0) - (replaced or 0)


def _sum(figures: list[Figure]) -> Figure | None:
    return round(sum(figures), 2) if figures else None
