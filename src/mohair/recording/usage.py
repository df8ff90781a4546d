"""Sums what a recording's applications held, as `mohair usage` does for a cluster."""

from pathlib import Path

from msgspec.structs import replace

from mohair.client.usage import from_reports
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, ApplicationState, FinalStatus
from mohair.model.resources import NOTHING
from mohair.model.usage import Usage, UsageQuery
from mohair.recording.applications import RecordedApplication, read_applications
from mohair.recording.cluster import RecordedCluster


def recorded_usage(directory: Path, cluster: RecordedCluster, wanted: UsageQuery) -> Usage:
    """Sum the part of a period that was recorded."""
    since_ms = max(wanted.since_ms, cluster.header.at_ms)
    wanted = replace(wanted, since_ms=since_ms, until_ms=max(min(wanted.until_ms, cluster.until_ms), since_ms))
    reports = [_report(app, cluster.until_ms) for app in read_applications(directory)]
    return replace(from_reports(reports, wanted, cluster.until_ms), remembered_since_ms=None)


def _first_grant_ms(app: RecordedApplication, has_held: bool, until_ms: int) -> int:
    """When an application whose master was not launched first had a container, or 0. If no poll saw that, at once."""
    first = next(iter(app.lifetimes(until_ms)), None)
    return first.container.created_ms if first else app.details.submitted_ms if has_held else 0


def _report(app: RecordedApplication, until_ms: int) -> ApplicationReport:
    """An application's report, with the manager's own resource-seconds if it was seen to end."""
    details, ended = app.details, app.ended
    if ended and ended.status:
        seconds = ended.seconds
    else:
        held = (
            each.container.kind.size * max(each.end_ms() - max(each.container.created_ms, app.first.at_ms), 0)
            for each in app.lifetimes(until_ms)
        )
        seconds = app.first.seconds + sum(held, NOTHING).scaled(0.001)
    return ApplicationReport(
        id=ApplicationId.parse(app.first.id),
        name=details.name,
        user=details.user,
        queue=details.queue,
        type="",
        state=ApplicationState.FINISHED if ended else ApplicationState.RUNNING,
        final_status=(ended and ended.status) or FinalStatus.UNDEFINED,
        submitted_ms=details.submitted_ms,
        launched_ms=details.launched_ms or _first_grant_ms(app, bool(seconds.memory_mib), until_ms),
        finished_ms=ended.at_ms if ended else 0,
        memory_mib_seconds=seconds.memory_mib,
        vcore_seconds=seconds.vcores,
        named_seconds=seconds.named,
    )
