"""An application and its attempts, from submission to the end."""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from msgspec import json
from msgspec.structs import replace

from mohair.controller.engine import JobController
from mohair.manager.core import (
    bare_workers,
    containers,
    failed_starts,
    job_asks,
    job_saving,
    measurements,
    predecessors,
    refusals,
    reports,
    resizing,
)
from mohair.manager.core.effects import LaunchMaster, Notify, RecordApplication, SaveSubmission
from mohair.manager.core.events import EndSaved, Kill, MasterLaunched, NewApplication, SubmissionSaved, Submit
from mohair.manager.core.lifecycles import APPLICATION, ATTEMPT, CONTAINER, ManagedContainerState, Trigger
from mohair.manager.core.state import Application, Attempt, Deadline, HostedJob, ManagedContainer, State
from mohair.model.errors import ApplicationNotFoundError, QueueRefusedError, YarnError
from mohair.model.filters import FOREVER_MS
from mohair.model.ids import ApplicationId, AttemptId, NodeId, first_of_epoch
from mohair.model.jobs import GRACE_MS, JobSpec
from mohair.model.queues import QueueSpec
from mohair.model.records import AttemptState, ContainerStatus, ExitStatus, FinalStatus
from mohair.model.requests import Submission
from mohair.model.saved import JobData
from mohair.model.tracking import Refusal
from mohair.model.units import format_ms
from mohair.scheduler.state import Assignment, SchedulerApp

# Ended applications stay this long to answer late calls; after that only the history knows them.
RECENTLY_ENDED = 1000

# A master that keeps its own time is given this long to end the job in good order.
_OVERRUN_GRACE_MS = 1000

# The cluster's doing and not the master's, so these do not use up an attempt.
_CLUSTERS_FAULT = (ExitStatus.ABORTED, ExitStatus.DISKS_FAILED, ExitStatus.PREEMPTED, ExitStatus.KILLED_BY_MANAGER)
_NOT_STARTED = (ExitStatus.INVALID, ExitStatus.DISKS_FAILED)

_ASK = attrgetter("ask")
_SEEN_RUNNING, _EXITED = Trigger.SEEN_RUNNING, Trigger.EXITED  # Looking a member up on its class is slow.


def issue_id(state: State, event: NewApplication) -> ApplicationId:
    state.ids_issued += 1
    return ApplicationId(state.started_ms, state.ids_issued)


def submit(state: State, event: Submit) -> None:
    """Take a submission and ask for it to be saved. One that no queue takes is failed, as on Hadoop."""
    if event.application in state.applications:
        return  # Clients repeat the call when its answer is lost.
    if event.application in state.barred:
        raise YarnError(f"The manager kept stopping with an internal error at {event.application}. Its log has more")
    scheduler_app, refusal, submission = None, None, event.submission
    _check_tags(state, submission.tags)
    if (spec := event.job) and spec.timeout_ms:  # Backfill goes by this.
        submission = replace(submission, timeout_ms=spec.timeout_ms + min(spec.grace_ms, state.settings.max_grace_ms))
    if submission.master and submission.master.acls:  # They outlast the launch, which is dropped at the end.
        submission = replace(submission, acls=submission.master.acls)
    try:
        scheduler_app = state.scheduler.admit(event.application, event.user, event.groups, submission)
    except QueueRefusedError as error:
        refusal, submission = str(error), replace(submission, queue=error.queue or submission.queue)
    else:
        submission = replace(submission, lifetime_ms=_lifetime_ms(scheduler_app.queue.spec, submission.lifetime_ms))
    job = _host(state, scheduler_app, spec, submission) if spec else None
    app = state.applications[event.application] = Application(
        id=event.application,
        user=event.user,
        submission=submission,
        unmanaged=event.submission.master is None,
        scheduler_app=scheduler_app,
        submitted_ms=state.now_ms,
        job=job,
        node_changes_sent=state.node_change_count,
    )
    state.scheduler.tree.cache.note_change(app.id)
    if refusal:
        _abort(state, app, Trigger.FAILED, refusal)
    elif state.durable:
        report = reports.application(app, state.now_ms)
        job_data = {}
        if job and job.controller:
            job_data = {JobData.SPEC.value: json.encode(job.controller.spec), JobData.LAUNCH.value: event.launch}
            if event.definition:
                job_data[JobData.DEFINITION.value] = event.definition
        state.effects.append(SaveSubmission(report, submission, reports.scheduling_state(app), job_data))


def _host(state: State, scheduler_app: SchedulerApp | None, spec: JobSpec, submission: Submission) -> HostedJob:
    """Make a job's controller. One that can never fit, or whose priority would not count, is refused."""
    grace_ms = min(spec.grace_ms, state.settings.max_grace_ms)
    controller = JobController(replace(spec, submitted_ms=state.now_ms, grace_ms=grace_ms), has_gangs=True)
    if grace_ms < spec.grace_ms != GRACE_MS:
        controller.note(f"its grace is cut to {format_ms(grace_ms)}, the most that this cluster allows")
    if scheduler_app:
        try:
            if submission.priority:
                state.scheduler.check_priority(scheduler_app, submission.priority)
            job_asks.declare(state.scheduler, scheduler_app, spec)
            job_asks.check(state.scheduler, scheduler_app, spec, controller.wants_together, state.settings.max_asks)
        except YarnError:
            state.scheduler.retract(scheduler_app)
            raise
    return HostedJob(controller)


def accept(state: State, event: SubmissionSaved) -> None:
    """Go on with a submission whose save has ended, or forget it if that failed."""
    app = state.applications.get(event.application)
    if not app or not app.scheduler_app or app.state.ended:
        return
    if event.error:  # The submitter gets the error, and may send the same again.
        APPLICATION.advance(app, Trigger.FAILED)
        app.diagnostics = event.error
        state.scheduler.retract(app.scheduler_app)
        del state.applications[app.id]
        state.scheduler.tree.cache.note_change(app.id)
        predecessors.ended(state, app.id)
        state.effects.append(Notify(app.id))
    else:
        begin(state, app)


def begin(state: State, app: Application) -> None:
    """Accept a saved application: set its deadlines and start its first attempt."""
    APPLICATION.advance(app, Trigger.SAVED)
    if app.submission.lifetime_ms:
        app.expires_ms = min(app.submitted_ms + app.submission.lifetime_ms, FOREVER_MS)
    set_deadlines(state, app, not_before_ms=state.now_ms + app.submission.start_timeout_ms)
    _start_attempt(state, app)


def set_deadlines(state: State, app: Application, not_before_ms: int) -> None:
    """Set the timers for an application's start, its run time and its lifetime.

    `not_before_ms` puts off the first, since a worker may be running unseen.
    """
    submission = app.submission
    if submission.start_timeout_ms and not app.working_ms:
        due_ms = max(app.submitted_ms + submission.start_timeout_ms, not_before_ms)
        state.timers.set((Deadline.START_TIMEOUT, app.id), due_ms)
    is_timed = submission.timeout_ms and not app.job  # A controller keeps its job's time.
    if is_timed and app.working_ms and (Deadline.RUN_TIMEOUT, app.id) not in state.timers:
        state.timers.set((Deadline.RUN_TIMEOUT, app.id), app.working_ms + submission.timeout_ms + _OVERRUN_GRACE_MS)
    if app.expires_ms:
        state.timers.set((Deadline.LIFETIME, app.id), app.expires_ms)


def note_work(state: State, app: Application) -> None:
    """Note that a node has one of the application's workers.

    The next manager must know, for its time limits and its first gang.
    """
    if state.durable and not app.working_ms and not app.state.ended:
        app.working_ms = state.now_ms
        state.cancel_timer(Deadline.START_TIMEOUT, app.id)
        set_deadlines(state, app, state.now_ms)
        _record(state, app)


def end_saved(state: State, event: EndSaved) -> None:
    """Tell the nodes that hold an application's files that it is over, now that a crash cannot undo that."""
    for node_id in state.unsaved_ends.pop(event.application, ()):
        state.nodes[node_id].ended_applications[event.application] = None
    predecessors.ended(state, event.application)


def note_files(state: State, node_id: NodeId, app_id: ApplicationId) -> None:
    """Note that a node holds files of this application, and so must hear when that is over."""
    app = state.applications.get(app_id)
    if app_id in state.unsaved_ends:
        state.unsaved_ends[app_id][node_id] = None
    elif app and app.attempts and not app.attempts[-1].state.ended:
        app.nodes_used[node_id] = None
    else:
        state.nodes[node_id].ended_applications[app_id] = None


def kill(state: State, event: Kill) -> None:
    if not (app := state.applications.get(event.application)):
        raise ApplicationNotFoundError(f"Trying to kill an absent application {event.application}")
    _abort(state, app, Trigger.KILLED, event.reason)


def place(state: State) -> None:
    """Grant all that can be granted now. A long pass is made in parts, so that other events come between them.

    They leave the rest to the timer, unless a job's idle containers wait to hear whether they go on.
    """
    if state.is_placing and not state.offered:
        return
    if granted := state.scheduler.place(state.max_grants):
        if len(granted) >= state.max_grants:
            state.is_placing = True
            state.set_timer(Deadline.PLACING, None, 1)
        state.preemption_settled = False
        if state.has_bare_workers:
            granted = bare_workers.pass_on(state, granted)
        for ask, assignments in groupby(granted, _ASK):
            app = state.applications[ask.app_partition.app.id]
            if app.job:
                for each in assignments:
                    state.tell_job(app, _reused(state, each) or containers.create(state, app, each))
            elif ask.for_master:
                _master_placed(state, app, containers.create(state, app, next(assignments)))
            else:
                _workers_placed(state, app, assignments)
    if state.scheduler.grown:
        resizing.note_growth(state)


def resume_placing(state: State, subject: None) -> None:
    """Let the step end by placing."""
    state.is_placing = False


def _workers_placed(state: State, app: Application, assignments: Iterable[Assignment]) -> None:
    """Make containers that wait for their master's next call."""
    for assignment in assignments:
        container = containers.create(state, app, assignment)
        app.newly_allocated[container.id] = container
    state.effects.append(Notify(app.attempts[-1].id))
    if app.submission.timeout_ms and (Deadline.RUN_TIMEOUT, app.id) not in state.timers:
        state.set_timer(Deadline.RUN_TIMEOUT, app.id, app.submission.timeout_ms + _OVERRUN_GRACE_MS)


def _master_placed(state: State, app: Application, container: ManagedContainer) -> None:
    """Have a master launched."""
    attempt = app.attempts[-1]
    ATTEMPT.advance(attempt, Trigger.MASTER_GRANTED)
    attempt.master_container = container.id
    launch = app.submission.master
    assert launch
    variables = {
        "APP_SUBMIT_TIME_ENV": str(app.submitted_ms),
        "APPLICATION_WEB_PROXY_BASE": f"/proxy/{app.id}",
        "MAX_APP_ATTEMPTS": str(attempts_allowed(state, app)),
    }
    (granted,) = containers.hand_over(state, app, [container])
    attempt.master_node, attempt.master_http_address = granted.node, granted.http_address
    _record(state, app)
    state.effects.append(LaunchMaster(granted, app.user, replace(launch, env=launch.env | variables)))


def _reused(state: State, assignment: Assignment) -> ManagedContainer | None:
    """Give a job's grant to an idle container of the same role, if there is one whose room is still free."""
    offered = state.offered.get((assignment.app.id, assignment.ask.key, assignment.size), [])
    container = next((each for each in reversed(offered) if each.assignment.node is assignment.node), None)
    if not container and offered and (moved := state.scheduler.relocate(assignment, offered[-1].assignment.node)):
        container, assignment = offered[-1], moved
    if container:
        offered.remove(container)
        container.assignment = assignment
    return container


def master_launched(state: State, event: MasterLaunched) -> None:
    """Take the outcome of a `LaunchMaster`."""
    if not (live := state.live_attempt(event.attempt)):
        return
    app, attempt = live
    if event.error is None:
        mark_launched(state, app, attempt)
    elif attempt.state is AttemptState.ALLOCATED:
        failed_starts.avoid(state, app, attempt.master_node)
        master_gone(state, app, f"Error launching {attempt.id}. Got exception: {event.error}")


def seen_running(state: State, app: Application, container: ManagedContainer) -> None:
    """Note that a node has reported a container, which therefore no longer expires."""
    CONTAINER.advance(container, _SEEN_RUNNING)
    if app.refusals and not container.assignment.for_master:
        refusals.worker_started(app, container.assignment.node.id)
    if not app.working_ms and not container.assignment.for_master:
        note_work(state, app)


def exited(state: State, app: Application, container: ManagedContainer, status: ContainerStatus) -> None:
    """End a container whose node has reported its exit."""
    if status.exit_status:
        _blame_node(state, container, status)
    assignment = container.assignment
    if status.size != assignment.size:
        status = replace(status, size=assignment.size)
    containers.end(state, app, container, status, _EXITED)
    if assignment.ask.for_master:
        master_exited(state, app, status)


def _blame_node(state: State, container: ManagedContainer, status: ContainerStatus) -> None:
    """Avoid the node of a job's container that it could not start, or of a master that failed before it registered."""
    app, could_not_start = state.applications[container.id.application], status.exit_status in _NOT_STARTED
    if container.assignment.for_master:
        is_early = app.attempts[-1].state in (AttemptState.ALLOCATED, AttemptState.LAUNCHED)
        could_not_start |= is_early and status.exit_status > 0
    if could_not_start and (app.job or container.assignment.for_master):
        failed_starts.avoid(state, app, container.assignment.node.id)
    elif could_not_start:
        refusals.note(state, container.assignment.node.id, Refusal(container.id.attempt, status.diagnostics))


def take_back(state: State, container: ManagedContainer, status: ContainerStatus) -> None:
    """End a container that may still be running, and its attempt if it is the master's."""
    app = state.applications[container.id.application]
    containers.end(state, app, container, status, Trigger.REVOKED)
    if container.assignment.for_master:
        master_exited(state, app, status)


def master_exited(state: State, app: Application, status: ContainerStatus, never_ran: bool = False) -> None:
    """End the attempt whose master's container has ended."""
    diagnostics = (
        f"AM Container for {status.id.attempt} exited with  exitCode: {status.exit_status}\n"
        f"Failing this attempt.Diagnostics: {status.diagnostics}"
    )
    master_gone(state, app, diagnostics, status.exit_status not in _CLUSTERS_FAULT, never_ran)


def revoke(state: State, container: ManagedContainer, reason: str) -> None:
    """Take a container back, and have its node kill it."""
    take_back(state, container, containers.aborted(container, reason))


def master_gone(state: State, app: Application, diagnostics: str, blamed: bool = True, never_ran: bool = False) -> None:
    """End the current attempt. Unless its master had unregistered it has failed, and another may follow."""
    attempt = app.attempts[-1]
    if attempt.state is not AttemptState.FINISHING:
        attempt.diagnostics, attempt.counts_as_failure = diagnostics, blamed
    _end_attempt(state, app, Trigger.MASTER_GONE)
    allowed = attempts_allowed(state, app)
    if attempt.state is AttemptState.FINISHED:
        _retire(state, app)
    elif app.unmanaged:
        fail(state, app, f"Unmanaged application {app.id} failed due to {diagnostics}")
    # One attempt means that running a second time is unsafe.
    elif (allowed == 1 and not never_ran) or _recent_failures(state, app) >= allowed:
        fail(state, app, f"Application {app.id} failed {allowed} times due to {diagnostics}")
    else:
        APPLICATION.advance(app, Trigger.RETRIED)
        _revoke_all(state, app, keep_running=app.submission.keep_containers)
        _start_attempt(state, app)


def conclude(state: State, app: Application, status: FinalStatus, diagnostics: str) -> None:
    """Set the outcome that clients see, once the application has moved to a final state."""
    if app.refusals and status is not FinalStatus.SUCCEEDED:
        diagnostics = refusals.with_refusals(app, diagnostics, state.now_ms)
    app.final_status, app.diagnostics, app.finished_ms = status, diagnostics, state.now_ms
    for deadline in (Deadline.START_TIMEOUT, Deadline.LIFETIME, Deadline.RUN_TIMEOUT):
        state.cancel_timer(deadline, app.id)


def announce(state: State, app: Application) -> None:
    """Save the application's state, and wake those who wait for it."""
    _record(state, app)
    state.effects.append(Notify(app.id))


def master_expired(state: State, attempt_id: AttemptId) -> None:
    """End an attempt whose master has not been heard from in time."""
    app = state.applications[attempt_id.application]
    if app.attempts[-1].state is AttemptState.LAUNCHED:
        failed_starts.avoid(state, app, app.attempts[-1].master_node)
    master_gone(state, app, f"ApplicationMaster for attempt {attempt_id} timed out")


def unstarted(app: Application) -> list[ManagedContainer]:
    """The containers that have been handed over, and that their nodes have not reported."""
    acquired = ManagedContainerState.ACQUIRED
    return [container for container in app.containers.values() if container.state is acquired]


def containers_expired(state: State, app_id: ApplicationId) -> None:
    """Take back an application's containers that were not started in time."""
    app = state.applications[app_id]
    for container in unstarted(app):
        if container.start_by_ms <= state.now_ms and container.id in app.containers:  # It may go with its master.
            revoke(state, container, "Container expired since it was unused")
    if left := unstarted(app):
        state.timers.set((Deadline.CONTAINER_EXPIRY, app_id), min(container.start_by_ms for container in left))


def start_timed_out(state: State, app_id: ApplicationId) -> None:
    """Kill an application whose `start_timeout_ms` is over."""
    app = state.applications[app_id]
    limit = format_ms(app.submission.start_timeout_ms)
    _abort(state, app, Trigger.KILLED, f"Killed because it had not started within {limit}")


def run_timed_out(state: State, app_id: ApplicationId) -> None:
    """Kill an application whose `timeout_ms` is over."""
    app = state.applications[app_id]
    limit = format_ms(app.submission.timeout_ms)
    _abort(state, app, Trigger.KILLED, f"Killed because it was still running after {limit}")


def lifetime_expired(state: State, app_id: ApplicationId) -> None:
    """Kill an application whose lifetime is over."""
    reason = "Application is killed by ResourceManager as it has exceeded the lifetime period."
    _abort(state, state.applications[app_id], Trigger.KILLED, reason)


def _record(state: State, app: Application) -> None:
    state.scheduler.tree.cache.note_change(app.id)
    if not state.durable:
        return
    scheduling = None if app.retired else reports.scheduling_state(app)
    state.effects.append(RecordApplication(reports.application(app, state.now_ms), reports.attempts(app), scheduling))


def _check_tags(state: State, tags: tuple[str, ...]) -> None:
    if len(tags) > state.settings.max_tags:
        raise YarnError(f"Too many applicationTags, a maximum of only {state.settings.max_tags} are allowed!")
    for tag in tags:
        if len(tag) > (max_length := state.settings.max_tag_length):
            raise YarnError(f"Tag {tag[:200]} is too long, maximum allowed length of a tag is {max_length}")
        if not (tag.isascii() and tag.isprintable()):
            raise YarnError(f"A tag can only have ASCII characters! Invalid tag - {tag!r}")


def _lifetime_ms(queue: QueueSpec, asked_ms: int) -> int:
    """The lifetime asked for, or the queue's default, cut to the queue's maximum. Zero is no limit."""
    return min(filter(None, (asked_ms or queue.default_lifetime_ms, queue.max_lifetime_ms)), default=0)


def _start_attempt(state: State, app: Application) -> None:
    assert app.scheduler_app
    attempt = Attempt(AttemptId(app.id, len(app.attempts) + 1), state.now_ms, containers_made=first_of_epoch(app.epoch))
    app.attempts.append(attempt)
    if app.job:
        ATTEMPT.advance(attempt, Trigger.MASTER_LAUNCHED)
        state.woken_jobs[app] = None
    elif app.unmanaged:
        mark_launched(state, app, attempt)
    else:
        state.scheduler.ask_for_master(app.scheduler_app)
    announce(state, app)


def mark_launched(state: State, app: Application, attempt: Attempt) -> None:
    app.launched_ms = app.launched_ms or state.now_ms
    if ATTEMPT.advance(attempt, Trigger.MASTER_LAUNCHED):
        state.set_timer(Deadline.MASTER_EXPIRY, attempt.id, state.settings.master_expiry_ms)


def _end_attempt(state: State, app: Application, trigger: Trigger) -> bool:
    """End the current attempt, and return whether there was one to end."""
    if not app.attempts or not ATTEMPT.advance(app.attempts[-1], trigger):
        return False
    attempt = app.attempts[-1]
    assert app.scheduler_app
    attempt.finished_ms = state.now_ms
    attempt.last_answer = app.claimed = None
    if attempt.state is AttemptState.FINISHED:
        attempt.progress = 1.0
    state.cancel_timer(Deadline.MASTER_EXPIRY, attempt.id)
    state.scheduler.withdraw(app.scheduler_app)
    state.effects.append(Notify(attempt.id))
    return True


def fail(state: State, app: Application, why: str) -> None:
    _abort(state, app, Trigger.FAILED, f"{why.rstrip().rstrip('.')}. Failing the application.")


def _abort(state: State, app: Application, trigger: Trigger, diagnostics: str) -> None:
    """Fail or kill an application. One whose master has unregistered keeps its outcome, and loses the rest."""
    concluded = APPLICATION.advance(app, trigger)
    if concluded:
        conclude(state, app, FinalStatus(app.state), diagnostics)
    if _end_attempt(state, app, Trigger.KILLED) or concluded:
        _retire(state, app)


def _revoke_all(state: State, app: Application, keep_running: bool = False) -> None:
    for container in list(app.containers.values()):
        if not keep_running or container.state is not ManagedContainerState.RUNNING or container.assignment.for_master:
            status = containers.aborted(container, "Container of a completed application")
            containers.end(state, app, container, status, Trigger.REVOKED)
    # A successor that inherits containers must also hear of the ends that the last master may have missed.
    app.completed_unsent = app.completed_unacked + app.completed_unsent if keep_running else []
    app.completed_unacked = []


def _retire(state: State, app: Application) -> None:
    """Release all that an ended application holds, and save its last record."""
    if app.job:
        job_saving.close(state, app, app.job)
    _revoke_all(state, app)
    state.cancel_timer(Deadline.CONTAINER_EXPIRY, app.id)
    measurements.save(state, app)
    if app.scheduler_app:
        state.scheduler.remove(app.scheduler_app)
    app.refusals = {}
    state.unsaved_ends[app.id], app.nodes_used = app.nodes_used, {}
    if not state.durable:
        end_saved(state, EndSaved(app.id))
    app.submission = replace(app.submission, master=None)  # It may be large, and holds secrets.
    announce(state, app)
    state.recently_ended.append(app.id)
    if len(state.recently_ended) > RECENTLY_ENDED:
        del state.applications[state.recently_ended.popleft()]


def attempts_allowed(state: State, app: Application) -> int:
    return min(app.submission.max_attempts or state.settings.default_attempts, state.settings.max_attempts)


def _recent_failures(state: State, app: Application) -> int:
    window_ms = app.submission.failure_window_ms
    since_ms = state.now_ms - window_ms if window_ms else 0
    return sum(each.counts_as_failure and each.finished_ms + each.slept_ms >= since_ms for each in app.attempts)
