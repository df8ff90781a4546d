"""Takes what nodes have measured, into containers' figures, applications' totals, and the series of those and of nodes.

A node always tells a container's figures so far, and an application's totals move by the difference. So a measurement
that comes twice does no harm, and the totals are the sum of the containers' at any time.
"""

from collections.abc import Iterable

from msgspec import json
from msgspec.structs import replace

from mohair.manager.core import reports
from mohair.manager.core.effects import RecordMeasurements
from mohair.manager.core.state import Application, AppMeasurements, Node, State
from mohair.model.ids import ContainerId
from mohair.model.job_reports import JobSummary
from mohair.model.records import ContainerReport, ContainerState
from mohair.model.resources import NOTHING
from mohair.model.saved import JobData, RecoveredMeasurements, SavedMeasurements
from mohair.model.series import FIRST_STEP_MS, Series
from mohair.model.tracking import NodeRegistration
from mohair.model.utilization import Measured, Measurement, Utilization, combined

_NODE_STEP_MS = 32_000  # So a node's series has its last hour.
_MIN_SAVE_MS, _MAX_SAVE_MS, _SAVES_IN_A_LIFE = 5000, 300_000, 4
_MAX_UNSETTLED = 10_000  # A container that was never started is never reported.

# Figures of containers that are not live, which the history has yet to be given.
Late = dict[Application, list[ContainerReport]]


def take_node(state: State, node: Node, containers: Utilization | None, machine: Utilization | None) -> None:
    node.utilization, node.machine_utilization = containers, machine
    if containers and (second := state.now_ms // FIRST_STEP_MS) != node.sampled_s:
        scheduled = state.scheduler.tree.nodes.get(node.id)
        node.sampled_s, node.series = second, node.series or Series(max_step_ms=_NODE_STEP_MS)
        node.series.add(state.now_ms, scheduled.capacity - scheduled.free if scheduled else NOTHING, containers)


def fell_silent(node: Node) -> None:
    """Forget what a node and its containers were using, since that is no longer known."""
    node.utilization = node.machine_utilization = None
    for container in node.containers.values():
        container.utilization = None


def take(state: State, node: Node | None, measurements: Iterable[Measurement]) -> Late:
    """Take a node's figures, and return those that the caller must `record` when it has taken the node's statuses."""
    late: Late = {}
    sampled: dict[Application, None] = {}
    for each in measurements:
        if not (app := state.applications.get(each.container.application)):
            continue
        if node and (container := node.containers.get(each.container)):
            _count(app, container.assignment.ask.key.allocation_id, container.measured, each.measured)
            container.measured, container.utilization = each.measured, each.utilization
            if each.utilization:
                sampled[app] = None
        elif app.measurements and (known := app.measurements.unsettled.get(each.container)):
            _count(app, known.allocation_id, known.measured, each.measured)
            app.measurements.unsettled[known.id] = updated = replace(known, measured=each.measured)
            late.setdefault(app, []).append(updated)
    for app in sampled:
        _sample(state, app)
    return late


def record(state: State, late: Late) -> None:
    for app, containers in late.items():
        parts = {}
        if app.retired and app.job and app.job.summary:
            app.job.summary = with_roles_measured(app, app.job.summary)
            parts[JobData.SUMMARY.value] = json.encode(app.job.summary)
        measured = reports.measured(app) if app.retired else None
        state.effects.append(RecordMeasurements(app.id, parts, tuple(containers), measured))


def await_last(app: Application, report: ContainerReport) -> None:
    """Wait for the last figures of a container that has been taken back, and that its node has yet to stop."""
    unsettled = _of(app).unsettled
    unsettled[report.id] = report
    if len(unsettled) > _MAX_UNSETTLED:
        del unsettled[next(iter(unsettled))]


def settle(app: Application, container: ContainerId) -> Measured | None:
    """Stop waiting for a container that has ended or is live again, and return its figures so far."""
    known = app.measurements.unsettled.pop(container, None) if app.measurements else None
    return known.measured if known else None


def expect_unrecorded(state: State, registration: NodeRegistration) -> None:
    """Have an earlier manager's containers count though its history never got them. Call it once for each node."""
    for each in registration.measurements:
        app = state.applications.get(each.container.application)
        if not app or not (own := app.measurements) or each.container.epoch >= app.epoch:
            continue
        if each.container not in own.unsettled and (not own.last_recorded or each.container > own.last_recorded):
            worker, controller = state.worker(each.container), app.job and app.job.controller
            own.unsettled[each.container] = ContainerReport(
                id=each.container,
                node=registration.node,
                state=ContainerState.RUNNING,
                created_ms=state.now_ms,
                allocation_id=list(controller.spec.roles).index(worker.batch.role) if controller and worker else 0,
            )


def recovered(found: RecoveredMeasurements | None) -> AppMeasurements:
    if not found:
        return AppMeasurements()
    series = Series(found.saved.samples, found.saved.step_ms) if found.saved.samples else None
    unsettled = {each.id: each for each in found.running}
    return AppMeasurements(dict(found.totals), series, unsettled, found.last_recorded)


def with_roles_measured(app: Application, summary: JobSummary) -> JobSummary:
    if not app.measurements or not (totals := app.measurements.totals):
        return summary
    roles = {name: replace(role, measured=totals.get(at)) for at, (name, role) in enumerate(summary.roles.items())}
    return replace(summary, roles=roles)


def save(state: State, app: Application) -> None:
    """Have an application's series written to the history if it has one, with its live containers' figures."""
    if not state.durable or not (own := app.measurements) or not own.series:
        return
    running = [reports.container_report(state, each) for each in app.containers.values() if each.measured]
    ended = dict(own.totals)
    for each in (*running, *(each for each in own.unsettled.values() if each.state is ContainerState.RUNNING)):
        if each.measured:
            role = _role(app, each.allocation_id)
            ended[role] = combined(ended[role], Measured(), each.measured)
    saved = SavedMeasurements(step_ms=own.series.step_ms, samples=own.series.samples(), ended=ended)
    state.effects.append(RecordMeasurements(app.id, {JobData.MEASUREMENTS.value: json.encode(saved)}, tuple(running)))


def _sample(state: State, app: Application) -> None:
    own, now_ms = _of(app), state.now_ms
    if now_ms // FIRST_STEP_MS == own.sampled_s or not app.scheduler_app or not (used := reports.utilization(app)):
        return
    own.sampled_s, own.series = now_ms // FIRST_STEP_MS, own.series or Series()
    own.series.add(now_ms, app.scheduler_app.used, used)
    own.saved_ms = own.saved_ms or now_ms
    pause_ms = min(max((now_ms - app.launched_ms) // _SAVES_IN_A_LIFE, _MIN_SAVE_MS), _MAX_SAVE_MS)
    if abs(now_ms - own.saved_ms) >= pause_ms:
        own.saved_ms = now_ms
        save(state, app)


def _count(app: Application, allocation_id: int, before: Measured | None, after: Measured) -> None:
    totals, role = _of(app).totals, _role(app, allocation_id)
    totals[role] = combined(totals.get(role), after, before)


def _role(app: Application, allocation_id: int) -> int:
    return allocation_id if app.job else 0


def _of(app: Application) -> AppMeasurements:
    app.measurements = app.measurements or AppMeasurements()
    return app.measurements
