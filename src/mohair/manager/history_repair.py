"""Repairs the history after a manager that stopped while applications ran."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from mohair.manager.core.reports import in_seconds
from mohair.manager.measurement_history import recover_measurements
from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import (
    ApplicationState,
    AttemptReport,
    AttemptState,
    ContainerReport,
    ContainerState,
    ContainerStatus,
    ExitStatus,
    FinalStatus,
)
from mohair.model.resources import NOTHING, Resource
from mohair.model.saved import SavedApplication
from mohair.model.utilization import total_of
from mohair.store.database import Database

_UNSEEN = "It ended, or never started, while the manager was changing."


def usage_from_history(
    database: Database, saved: SavedApplication, now_ms: int
) -> tuple[SavedApplication, dict[ContainerId, Resource]]:
    """The application with the usage of its ended containers brought up to date, and that of each running one.

    Its scheduling state is from its last change of state, which may be days ago.
    """
    spent_ms, running_ms = NOTHING, {}
    for container in _containers(database, saved.attempts):
        if container.state is ContainerState.COMPLETE:
            spent_ms += container.size * max(container.finished_ms - container.created_ms, 0)
        else:
            running_ms[container.id] = container.size * max(now_ms - container.created_ms, 0)
    if spent_ms.memory_mib > saved.scheduling_state.spent_ms.memory_mib:
        saved = replace(saved, scheduling_state=replace(saved.scheduling_state, spent_ms=spent_ms))
    measurements = recover_measurements(database, saved, _containers(database, saved.attempts))
    return replace(saved, measurements=measurements), running_ms


def record_previous_epoch_end(database: Database, node: NodeId, status: ContainerStatus, now_ms: int) -> None:
    """Record the end of a container that an earlier manager granted."""
    known = database.container(status.id) or ContainerReport(
        id=status.id, node=node, size=status.size, state=ContainerState.RUNNING, created_ms=now_ms
    )
    _end(database, known, status.exit_status, status.diagnostics, now_ms)


def close_containers(database: Database, attempts: Sequence[AttemptReport], now_ms: int, why: str = _UNSEEN) -> None:
    """End the containers of an ended application that the history still has as running."""
    for container in _containers(database, attempts):
        _end(database, container, ExitStatus.ABORTED, why, now_ms)


def fail_unfinished(database: Database, saved: SavedApplication, now_ms: int, why: str) -> None:
    """End an application in the store without recovering it. One that had an outcome keeps it."""
    close_containers(database, saved.attempts, now_ms, why)
    saved = usage_from_history(database, saved, now_ms)[0]
    report, scheduling_state = saved.report, saved.scheduling_state
    if saved.measurements:
        report = replace(report, measured=total_of(saved.measurements.totals.values()))
    last_state = AttemptState.FINISHED if report.state.ended else AttemptState.FAILED
    attempts = tuple(a if a.state.ended else replace(a, state=last_state, finished_ms=now_ms) for a in saved.attempts)
    if not report.state.ended:
        report = replace(report, state=ApplicationState.FAILED, final_status=FinalStatus.FAILED)
        report = replace(report, finished_ms=now_ms, diagnostics=why)
    spent = in_seconds(scheduling_state.spent_ms + scheduling_state.resize_ms)
    usage = {"memory_mib_seconds": spent.memory_mib, "vcore_seconds": spent.vcores, "named_seconds": spent.named}
    database.put_application(replace(report, container_count=0, used=NOTHING, **usage), attempts)


def _end(database: Database, container: ContainerReport, exit_status: int, why: str, now_ms: int) -> None:
    """Record a container's end, unless the history has one."""
    if container.state is not ContainerState.COMPLETE:
        ended = replace(container, state=ContainerState.COMPLETE, exit_status=exit_status, utilization=None)
        database.put_containers([replace(ended, finished_ms=now_ms, diagnostics=why)])


def _containers(database: Database, attempts: Sequence[AttemptReport]) -> Iterator[ContainerReport]:
    for attempt in attempts:
        batch = database.containers(attempt.id, limit=1000)
        while batch:
            yield from batch
            batch = database.containers(attempt.id, batch[-1].id, 1000)
