"""Has a job, or an application's next master, go elsewhere when a node has failed to start one of its containers."""

from mohair.controller.record import Worker
from mohair.manager.core.state import Application, State
from mohair.model.batches import BatchReport
from mohair.model.ids import NodeId
from mohair.model.records import ExitStatus


def avoid(state: State, app: Application, node_id: NodeId | None) -> None:
    if app.scheduler_app and node_id:
        state.scheduler.avoidance.add(app.scheduler_app, node_id)


def never_began(state: State, app: Application, worker: Worker) -> None:
    """Note that a job's container has ended before its batch began. The node is to blame if it was never of use."""
    if worker.batch.number == 1 and not (worker.stopping or worker.kill_ms):
        avoid(state, app, worker.batch.node)


def may_start_elsewhere(state: State, app: Application, worker: Worker, report: BatchReport) -> bool:
    """Whether a report says that an instance's files, account or directory could not be had, and a node is left to try.

    If none is, the fault may well be the job's, and the instance has failed.
    """
    first = report.ends[0]
    if first.exit_status != ExitStatus.INVALID or first.started_ms or first.in_doubt:
        return False
    if worker.batch.number > 1 or worker.stopping or worker.ended:
        return False
    never_began(state, app, worker)
    container = app.containers.get(report.container)
    return container is not None and state.scheduler.avoidance.has_other_node(container.assignment)
