"""Tells the owner of an application that holds far more than it uses what to ask for."""

import math
from collections.abc import Iterable, Iterator, Mapping

from mohair.model.job_reports import RoleStatus
from mohair.model.records import ApplicationReport, ContainerReport, FinalStatus
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.units import count_of, format_mib
from mohair.model.utilization import Measured

_MARGIN = 1.25
_LEAST_SAVED_MIB = 1024  # So a job of the default size is left in peace.
_IDLE_GPUS = 0.05
_SETTLED_MS = 10 * 60_000  # A run that is cut short before this may not have reached its peak.


def advice(
    report: ApplicationReport, roles: Mapping[str, RoleStatus], containers: Iterable[ContainerReport], now_ms: int
) -> list[str]:
    """Return sentences of advice: for a job by its `roles`, and for any other application by its containers' sizes."""
    ran_ms = (report.finished_ms or now_ms) - (report.launched_ms or report.submitted_ms)
    is_settled = report.final_status is FinalStatus.SUCCEEDED or ran_ms >= _SETTLED_MS
    sentences: list[str] = []
    for name, size, measured in _roles(roles) if roles else _sizes(containers):
        whose = name if report.state.ended else f"So far {name[0].lower()}{name[1:]}"
        if is_settled:
            sentences += _on_size(whose, size, measured, has_flags=len(roles) == 1)
        if is_settled or report.state.ended:
            sentences += _on_gpus(whose, size, measured, is_settled)
    return sentences


def busy_share_of_gpus(measured: Iterable[Measured]) -> float | None:
    """Return the share of their time that some containers' GPUs were busy, or None if none was measured."""
    known = [each for each in measured if each.gpu_ms is not None]
    held_ms = sum(each.held_ms.get(GPU) for each in known)
    return sum(each.gpu_ms or 0 for each in known) / held_ms if held_ms else None


def _roles(roles: Mapping[str, RoleStatus]) -> Iterator[tuple[str, Resource, list[Measured]]]:
    for name, role in roles.items():
        if role.measured and role.size != NOTHING:
            yield f"The role {name}" if len(roles) > 1 else "It", role.size, [role.measured]


def _sizes(containers: Iterable[ContainerReport]) -> Iterator[tuple[str, Resource, list[Measured]]]:
    by_size: dict[Resource, list[Measured]] = {}
    for container in containers:
        if container.measured:
            by_size.setdefault(container.size, []).append(container.measured)
    return ((f"Its {count_of(len(found), 'container')} of {size}", size, found) for size, found in by_size.items())


def _on_size(whose: str, size: Resource, measured: list[Measured], has_flags: bool) -> Iterator[str]:
    is_whole = all(each.memory_mib_ms is not None for each in measured)  # On Hadoop a peak is only one process's.
    if is_whole and (peak_mib := max(each.peak_memory_mib or 0 for each in measured)):
        wanted_mib = _round_size(peak_mib * _MARGIN)
        if wanted_mib <= min(size.memory_mib // 2, size.memory_mib - _LEAST_SAVED_MIB):
            wanted = f"--memory {format_mib(wanted_mib).replace(' ', '')}" if has_flags else format_mib(wanted_mib)
            yield f"{whose} used at most {format_mib(peak_mib)} of {format_mib(size.memory_mib)}. Ask for {wanted}."
    if peaks := [each.peak_cores for each in measured if each.peak_cores is not None]:
        vcores = max(math.ceil(max(peaks) - 0.1), 1)  # A sample of one busy core may read a little over 1.
        if vcores <= size.vcores // 2:
            wanted = f"--vcores {vcores}" if has_flags else count_of(vcores, "vcore")
            yield f"{whose} kept at most {max(peaks):.1f} of {size.vcores} vcores busy. Ask for {wanted}."


def _on_gpus(whose: str, size: Resource, measured: list[Measured], is_settled: bool) -> Iterator[str]:
    if (share := busy_share_of_gpus(measured)) is None:
        return
    count = size.get(GPU)
    if share < _IDLE_GPUS:
        held = f"{whose} held {count_of(count, 'GPU')} idle, busy for {share:.0%} of the time."
        yield f"{held} Check that the program finds its GPUs, or ask for none."
    elif is_settled and count > 1 and share * count <= 1:  # As when a program uses only the first.
        kept = f"{whose} kept {share * count:.1f} of {count} GPUs busy on average."
        yield f"{kept} Check that the program uses them all, or ask for one if its memory is enough."


def _round_size(mib: float) -> int:
    """Round up to a size that a person would write: in steps of 128 MiB, and from 1 GiB of an eighth or less."""
    step = 128 if mib <= 1024 else max(1 << (int(mib).bit_length() - 4), 512)
    return math.ceil(mib / step) * step
