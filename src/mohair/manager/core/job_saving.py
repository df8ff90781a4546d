"""Saving a hosted job, and holding back its commands until what they rest on is durable.

A job has one save under way at a time, so a busy one gathers more into each. Only its owner's changes do not wait.

A record grows with the job's containers, and a save mostly concerns a few. So a wide job saves only what has changed,
and its whole record once the changes have come to as much.
"""

from msgspec import Struct, json
from msgspec.structs import replace

from mohair.controller.engine import JobController
from mohair.controller.record import JobRecord
from mohair.manager.core import measurements
from mohair.manager.core.effects import JobCrashed, SaveJob
from mohair.manager.core.state import Application, Deadline, HostedJob, PendingSave, State
from mohair.model.errors import StoreError
from mohair.model.ids import ContainerId
from mohair.model.job_reports import KILLED, JobEvents, JobSummary, Outcome
from mohair.model.jobs import SPEC_VERSION, JobSpec
from mohair.model.records import FinalStatus
from mohair.model.saved import JobData, SavedJob

_CHANGE_OVERHEAD = 4  # What a change costs besides its workers, counted in workers.


class RecordChange(Struct):
    """A `record` that has only the workers that have changed and the nodes that are new, and the workers `gone`."""

    record: JobRecord
    gone: list[ContainerId]


def save(state: State, app: Application, job: HostedJob, controller: JobController) -> None:
    """Have the controller's record saved, with its new events. The commands so far wait for that."""
    changed, job.changed, workers = job.changed, {}, controller.workers
    job.changes_size += len(changed) + _CHANGE_OVERHEAD
    parts: dict[str, bytes | None]
    if job.changes_size < len(workers) and job.save_count:
        record, events = controller.take_record([workers[each] for each in changed if each in workers])
        gone = [each for each in changed if each not in workers]
        change = RecordChange(replace(record, nodes=record.nodes[job.saved_nodes :], slept_ms=app.slept_ms), gone)
        parts = {_numbered(JobData.RECORD_CHANGE, job.change_count): json.encode(change)}
        job.change_count += 1
    else:
        record, events = controller.take_record()
        record.slept_ms = app.slept_ms
        parts = {JobData.RECORD.value: json.encode(record)}
        for number in range(job.change_count):
            parts[_numbered(JobData.RECORD_CHANGE, number)] = None
        job.change_count = job.changes_size = 0
    job.save_count, job.saved_nodes = job.save_count + 1, len(record.nodes)
    job.saving.append(PendingSave(job.save_count, record.saves, job.commands))
    job.commands, job.is_dirty, job.is_urgent = [], False, False
    state.effects.append(SaveJob(app.id, job.save_count, parts | _events_part(record, events)))


def load(saved: SavedJob) -> tuple[HostedJob, int]:
    """Return the job that an earlier manager saved, and its `slept_ms`. Raises if that is damaged."""
    spec = json.decode(saved.spec, type=JobSpec)
    if spec.version != SPEC_VERSION:
        raise StoreError(f"its spec has format {spec.version}, and this Mohair reads {SPEC_VERSION}")
    if not saved.record:
        return HostedJob(JobController(spec, has_gangs=True)), 0
    record = json.decode(saved.record, type=JobRecord)
    workers, nodes = {worker.batch.container: worker for worker in record.workers}, record.nodes
    for data in saved.changes:
        change = json.decode(data, type=RecordChange)
        record = change.record
        nodes += record.nodes
        workers |= {worker.batch.container: worker for worker in record.workers}
        for container in change.gone:
            workers.pop(container, None)
    controller = JobController(spec, True, replace(record, workers=list(workers.values()), nodes=nodes))
    return HostedJob(controller, saved_events=record.saves, change_count=len(saved.changes)), record.slept_ms


def close(state: State, app: Application, job: HostedJob) -> None:
    """Save the last of a job whose application has ended, and let go of its controller."""
    controller, job.controller = job.controller, None
    outcome = Outcome(app.final_status, KILLED if app.final_status is FinalStatus.KILLED else 1, app.diagnostics)
    job.summary = JobSummary(outcome=outcome, keeps_results=True, nodes=tuple(app.nodes_used))
    parts: dict[str, bytes | None] = {}
    if controller:
        try:
            controller.end(outcome)
            controller.close()
            parts = _events_part(*controller.take_record())
            job.summary = measurements.with_roles_measured(app, controller.summary())
        except Exception as error:
            state.effects.append(JobCrashed(app.id, error))
    parts[JobData.SUMMARY.value] = json.encode(job.summary)
    job.updates, job.commands, job.saving, job.batches, job.unsent, job.changed = [], [], [], {}, {}, {}
    state.cancel_timer(Deadline.JOB, app.id)
    state.effects.append(SaveJob(app.id, job.save_count + 1, parts, is_last=True))


def _events_part(record: JobRecord, events: JobEvents) -> dict[str, bytes | None]:
    return {_numbered(JobData.EVENTS, record.saves): json.encode(events)} if events else {}


def _numbered(kind: JobData, number: int) -> str:
    return f"{kind}{number:09d}"
