"""Words measured figures for tables. One that is not known is `-`."""

from collections.abc import Sequence

from mohair.model.advice import busy_share_of_gpus
from mohair.model.resources import GPU, Resource
from mohair.model.units import count_of, format_mib, format_ms
from mohair.model.utilization import Measured, Utilization

UNKNOWN = "-"


def memory(mib: int | None) -> str:
    return UNKNOWN if mib is None else format_mib(mib)


def busy(count: float | None) -> str:
    """Format a number of busy cores or GPUs."""
    return UNKNOWN if count is None else f"{count:.1f}"


def duration(ms: int | None) -> str:
    return UNKNOWN if ms is None else format_ms(ms) if ms >= 1000 else f"{ms}ms"


def gpu_share(measured: Measured) -> str:
    return UNKNOWN if (share := busy_share_of_gpus([measured])) is None else f"{share:.0%}"


def use_of(utilization: Utilization, held: Resource) -> str:
    """Say what is in use of what is held, such as `312 MiB of 8 GiB, 0.9 of 1 vcore`."""
    return _known(
        (memory(utilization.memory_mib), f"of {format_mib(held.memory_mib)}"),
        (busy(utilization.cores), f"of {count_of(held.vcores, 'vcore')}"),
        (busy(utilization.gpus), f"of {count_of(held.get(GPU), 'GPU')}"),
        (memory(utilization.gpu_memory_mib), "of GPU memory"),
    )


def totals_of(measured: Measured) -> str:
    """Say what has been used, such as `312 MiB at the peak, 2.1s of CPU`."""
    return _known(
        (memory(measured.peak_memory_mib), "at the peak"),
        (duration(measured.cpu_ms), "of CPU"),
        (gpu_share(measured), "of its GPUs' time"),
        (memory(measured.peak_gpu_memory_mib), "of GPU memory"),
    )


def without_unknown_columns(rows: Sequence[Sequence[object]], optional: Sequence[str]) -> list[list[object]]:
    """Drop from a table those of the `optional` columns in which nothing is known. Its first row has the headings."""
    headings, *rest = rows
    kept = [at for at, name in enumerate(headings) if name not in optional or any(row[at] != UNKNOWN for row in rest)]
    return [[row[at] for at in kept] for row in rows]


def _known(*figures: tuple[str, str]) -> str:
    return ", ".join(f"{figure} {words}" for figure, words in figures if figure != UNKNOWN)
