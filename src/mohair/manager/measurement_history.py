"""Writes what nodes have measured to the history, and reads it back for a client or for the next manager."""

from collections.abc import Iterable

from msgspec import json
from msgspec.structs import replace

from mohair.manager.core.effects import RecordMeasurements
from mohair.model.ids import ApplicationId
from mohair.model.records import ContainerReport, ContainerState
from mohair.model.saved import JobData, RecoveredMeasurements, SavedApplication, SavedMeasurements
from mohair.model.utilization import Measured, combined
from mohair.store.database import Database


def record_measurements(database: Database, effect: RecordMeasurements) -> None:
    """Put new figures in the records that the history has, and change nothing else in those."""
    if not (stored := database.application(effect.application)):
        return
    if effect.containers:
        known = ((database.container(each.id) or each, each.measured) for each in effect.containers)
        database.put_containers([replace(each, measured=measured, utilization=None) for each, measured in known])
    if effect.parts:
        database.put_job_data(effect.application, effect.parts)
    if effect.measured and stored.report.state.ended:
        database.put_application(replace(stored.report, measured=effect.measured), stored.attempts)


def saved_measurements(database: Database, application: ApplicationId) -> SavedMeasurements:
    data = database.job_data(application, JobData.MEASUREMENTS)
    return json.decode(data, type=SavedMeasurements) if data else SavedMeasurements()


def recover_measurements(
    database: Database, application: SavedApplication, containers: Iterable[ContainerReport]
) -> RecoveredMeasurements:
    """Add up an unfinished application's containers, which come in order.

    A standby's history has only the first of them, so the totals that were saved count if they are larger.
    """
    saved, running, last = saved_measurements(database, application.report.id), [], None
    totals: dict[int, Measured] = {}

    def count(container: ContainerReport) -> None:
        if container.measured:
            role = container.allocation_id if application.job else 0
            totals[role] = combined(totals.get(role), container.measured)

    for container in containers:
        last = container.id
        if container.state is ContainerState.COMPLETE:
            count(container)
        else:
            running.append(container)
    for role, ended in saved.ended.items():
        if ended.held_ms.memory_mib > totals.get(role, Measured()).held_ms.memory_mib:
            totals[role] = ended
    for container in running:
        count(container)
    return RecoveredMeasurements(saved, totals, tuple(running), last)
