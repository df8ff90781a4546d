"""Takes what has become of a job's batches and containers.

A report that comes twice or late does no harm. A rank that has been given to a container waits again only if that
container is known never to have begun it, or it has a retry left.
"""

from msgspec.structs import replace

from mohair.controller import ending, failures, retries, starts
from mohair.controller.record import Failure, Worker
from mohair.controller.state import JobState
from mohair.model.batches import Batch, BatchReport, InstanceEnd
from mohair.model.ids import ContainerId
from mohair.model.job_reports import Ends
from mohair.model.records import ContainerStatus, ExitStatus
from mohair.model.utilization import Rusage, combined

_FALSE_STARTS = 3  # How often an instance's container may be lost before it has run, at no charge.
_FAILURES_NOTED = 100
_WITH_JOB = "It was stopped because its job had ended"


def reported(job: JobState, report: BatchReport, now_ms: int) -> None:
    worker = job.workers.get(report.container)
    if not worker or report.number != worker.batch.number or len(report.ends) < worker.ended:
        return
    if report.rusage and len(report.ends) > worker.ended:
        _count_use(job, worker, report.rusage)
    batch, ends = worker.batch, report.ends[worker.ended : worker.held]
    ends = ends if report.running else ending.with_cause(worker, ends)
    begun = min(len(report.ends) + report.running, worker.held)
    if worker.stopping:
        worker.held = begun
        _stopped(job, worker, ends, now_ms)
        return
    if not begun:
        not_started(job, report.container, "its container ended before it began", now_ms)
        return
    if begun < worker.held:
        job.record.roles[batch.role].give_back(batch.first + begun, worker.held - begun)
    worker.held, worker.closed = begun, True
    if not ends:
        return
    worker.ended += len(ends)
    if not worker.unfinished:
        if batch.last or (ends[-1].exit_status and not batch.keep_going):
            job.forget(batch.container)  # It ends by itself.
        elif worker.eviction:
            job.release(batch.container)
        else:
            elapsed_ms = ends[-1].started_ms + ends[-1].elapsed_ms - report.ends[0].started_ms
            worker.next_count = starts.next_count(begun, elapsed_ms)
            job.idle[batch.container] = worker
    _count(job, _group(batch, ends), now_ms)


def completed(job: JobState, status: ContainerStatus, now_ms: int) -> None:
    if not (worker := job.forget(status.id)) or not (unfinished := worker.unfinished):
        return
    ends = tuple(failures.end_from_status(rank, status, len(unfinished) == 1) for rank in unfinished)
    ends = ending.with_cause(worker, ends)
    job.record.has_uncounted |= job.spec.keeps_results
    if not ends[0].exit_status:  # A script cannot report its outputs, and checks them itself.
        ends = (replace(ends[0], outputs=job.spec.outputs),)
    if worker.stopping:
        _stopped(job, worker, ends, now_ms)
    else:
        _count(job, _group(worker.batch, ends), now_ms)


def not_started(job: JobState, container: ContainerId, why: str, now_ms: int) -> None:
    worker = job.workers.get(container)
    if worker or container in job.held:
        job.release(container)
    if not worker or worker.stopping or not worker.unfinished:
        return
    batch, ranks = worker.batch, job.record.roles[worker.batch.role]
    failure = _group(batch, (InstanceEnd(batch.first, ExitStatus.INVALID, why=f"It could not be started: {why}"),))
    if batch.number == 1:
        false_starts = ranks.false_starts_by_rank[batch.first] = ranks.false_starts_by_rank.get(batch.first, 0) + 1
        # A gang is never scaled, so a rank that is freed is a daemon's that has ended.
        is_too_late = job.gang and any(each.finished or each.freed for each in job.record.roles.values())
        if false_starts > _FALSE_STARTS or is_too_late:
            _count(job, failure, now_ms)
            return
        who = _who(job, batch.role, batch.first)
        job.events.notes.append(f"{who} could not be started, and gets another container: {why}")
    if job.gang:
        job.record.false_start = failure
        retries.restart_gang(job)
    else:
        ranks.give_back(batch.first, batch.count)


def ended_with_job(job: JobState) -> None:
    """Record the ends of the instances that still ran when the job ended."""
    for container in list(job.workers):
        if (worker := job.forget(container)) and (unfinished := worker.unfinished):
            job.record.has_uncounted = job.spec.keeps_results
            end = InstanceEnd(0, ExitStatus.KILLED_AFTER_APPLICATION, why=_WITH_JOB, in_doubt=len(unfinished) > 1)
            _record(job, _group(worker.batch, tuple(replace(end, rank=rank) for rank in unfinished)))


def _count_use(job: JobState, worker: Worker, rusage: Rusage) -> None:
    """Bring a role's figures up to date with what one of its runners has counted so far."""
    ranks, size = job.record.roles[worker.batch.role], job.spec.roles[worker.batch.role].size
    if rusage.resident_mib:  # Or no process could be started.
        before, worker.rusage = worker.rusage, rusage
        ranks.measured = combined(ranks.measured, rusage.measured(size), before.measured(size) if before else None)


def _group(batch: Batch, ends: tuple[InstanceEnd, ...]) -> Ends:
    return Ends(batch.role, batch.container, batch.tries, ends)


def _record(job: JobState, group: Ends) -> None:
    record, ends = job.record, group.instances
    record.result_bytes += sum([end.result_bytes for end in ends])
    if any(end.last_output for end in ends):  # That is in the logs.
        group = replace(group, instances=tuple(replace(end, last_output="") for end in ends))
    job.events.ends.append(group)


def _note_outputs(job: JobState, end: InstanceEnd) -> None:
    job.record.outputs += [path for path in end.outputs if path not in job.record.outputs]


def _count(job: JobState, group: Ends, now_ms: int) -> None:
    """Record and count instances that have ended in one container, and deal with those that failed."""
    name, ends = group.role, group.instances
    ranks, is_daemon = job.record.roles[name], job.spec.roles[name].daemon
    _record(job, group)
    for end in ends:
        ranks.in_doubt += end.in_doubt
        if not end.exit_status:
            _note_outputs(job, end)
            ranks.succeeded += 1
            ranks.retire(end.rank, is_daemon)
            continue
        is_shared = end.in_doubt and len(ends) > 1  # Those that were lost together have one note.
        who = _who(job, name, ends[0].rank, ends[-1].rank) if is_shared else _who(job, name, end.rank)
        failure = failures.of_instance(who, end)
        what_next = retries.failed(job, Failure(name, end.rank, end.exit_status, failure), now_ms)
        if what_next and (not is_shared or end is ends[0]) and ranks.failures <= _FAILURES_NOTED:
            job.events.notes.append(f"{failure.summary} {what_next}")
        if ranks.failures == _FAILURES_NOTED:
            job.events.notes.append(f"That makes {_FAILURES_NOTED} failures. `mohair status` lists any that follow.")


def _stopped(job: JobState, worker: Worker, ends: tuple[InstanceEnd, ...], now_ms: int) -> None:
    """Record the ends of instances that were told to stop. They count for nothing, but that they had begun."""
    if not ends:
        return
    worker.ended += len(ends)
    _record(job, _group(worker.batch, ends))
    if job.spec.roles[worker.batch.role].daemon and job.has_finished():  # That is how a daemon succeeds.
        _note_outputs(job, ends[0])
    if (unjudged := job.record.unjudged) and ends[0].exit_status in retries.LOST:
        lost = failures.of_instance(_who(job, worker.batch.role, ends[0].rank), ends[0])
        job.record.unjudged = replace(unjudged, exit_status=ends[0].exit_status, outcome=lost)
    if (failure := job.record.false_start) and not job.record.ending:  # Or a part of the gang would run twice.
        job.record.false_start = None
        _count(job, failure, now_ms)


def _who(job: JobState, role: str, rank: int, last: int | None = None) -> str:
    which = f"Instance {rank}" if last is None else f"Each of instances {rank} to {last}"
    return f"{which} of {role}" if len(job.spec.roles) > 1 else which
