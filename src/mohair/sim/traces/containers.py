"""An application whose containers are known, as in Mohair's history and in `mohair status --json`."""

from collections.abc import Sequence
from typing import NamedTuple

from mohair.model.resources import Resource
from mohair.sim.workload import Shape, Tasks

MODEL = (
    "Each container of an application's last attempt is replayed with its size and its run time. It is asked for "
    "at the start, unless it began after one of the others had ended: then it is asked for as late as it began."
)


class Ran(NamedTuple):
    """A container that has run."""

    size: Resource
    priority: int
    created_ms: int
    finished_ms: int


def master_and_tasks(containers: Sequence[Ran], is_unmanaged: bool) -> tuple[Resource | None, list[Tasks]]:
    """The size of an attempt's master, which is its first container, and the tasks that stand for the others."""
    has_master = not is_unmanaged and len(containers) > 1
    workers = containers[has_master:]
    began_ms, first_end_ms = min(each.created_ms for each in workers), min(each.finished_ms for each in workers)
    by_shape: dict[Shape, Tasks] = {}
    for each in workers:
        delay_ms = each.created_ms - began_ms if each.created_ms >= first_end_ms else 0
        shape = Shape(each.size, each.priority, delay_ms=delay_ms)
        by_shape.setdefault(shape, Tasks(shape)).add(max(each.finished_ms - each.created_ms, 1))
    return containers[0].size if has_master else None, list(by_shape.values())
