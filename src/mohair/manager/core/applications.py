"""An application and its attempts, from submission to the end."""

from itertools import takewhile

from msgspec.structs import replace

from mohair.manager.core import containers, reports, resizing
from mohair.manager.core.effects import LaunchMaster, Notify, RecordApplication, SaveSubmission
from mohair.manager.core.events import EndSaved, Kill, MasterLaunched, NewApplication, SubmissionSaved, Submit
from mohair.manager.core.lifecycles import APPLICATION, ATTEMPT, CONTAINER, ManagedContainerState, Trigger
from mohair.manager.core.state import Application, Attempt, Deadline, ManagedContainer, State
from mohair.model.errors import ApplicationNotFoundError, QueueRefusedError, YarnError
from mohair.model.filters import FOREVER_MS
from mohair.model.ids import ApplicationId, AttemptId, NodeId, first_of_epoch
from mohair.model.queues import QueueSpec
from mohair.model.records import AttemptState, ContainerStatus, ExitStatus, FinalStatus
from mohair.model.units import format_ms
from mohair.scheduler.state import Assignment

# Ended applications stay this long to answer late calls; after that only the history knows them.
RECENTLY_ENDED = 1000

# A master that keeps its own time is given this long to end the job in good order.
_OVERRUN_GRACE_MS = 1000

# The cluster's doing and not the master's, so these do not use up an attempt.
_BLAMELESS = (ExitStatus.ABORTED, ExitStatus.DISKS_FAILED, ExitStatus.PREEMPTED, ExitStatus.KILLED_BY_MANAGER)


def issue_id(state: State, event: NewApplication) -> ApplicationId:
    state.ids_issued += 1
    return ApplicationId(state.started_ms, state.ids_issued)


def submit(state: State, event: Submit) -> None:
    if event.application in state.applications:
        return  # Clients repeat the call when its answer is lost.
    if event.application in state.barred:
        raise YarnError(f"The manager kept stopping with an internal error at {event.application}. Its log has more")
    scheduler_app, refusal, submission = None, None, event.submission
    _check_tags(state, submission.tags)
    if submission.master and submission.master.acls:  # They outlast the launch, which is dropped at the end.
        submission = replace(submission, acls=submission.master.acls)
    try:
        scheduler_app = state.scheduler.admit(event.application, event.user, event.groups, submission)
    except QueueRefusedError as error:
        refusal, submission = str(error), replace(submission, queue=error.queue or submission.queue)
    else:
        submission = replace(submission, lifetime_ms=_lifetime_ms(scheduler_app.queue.spec, submission.lifetime_ms))
    app = state.applications[event.application] = Application(
        id=event.application,
        user=event.user,
        submission=submission,
        unmanaged=event.submission.master is None,
        scheduler_app=scheduler_app,
        submitted_ms=state.now_ms,
        node_changes_told=state.node_change_count,
    )
    if refusal:
        _abort(state, app, Trigger.FAILED, refusal)
    else:
        report = reports.application(app, state.now_ms)
        state.effects.append(SaveSubmission(report, submission, reports.scheduling_state(app)))


def accept(state: State, event: SubmissionSaved) -> None:
    app = state.applications.get(event.application)
    if not app or not app.scheduler_app or app.state.ended:
        return
    if event.error:  # The submitter gets the error, and may send the same again.
        APPLICATION.advance(app, Trigger.FAILED)
        app.diagnostics = event.error
        state.scheduler.remove(app.scheduler_app)
        del state.applications[app.id]
        state.effects.append(Notify(app.id))
    else:
        begin(state, app)


def begin(state: State, app: Application) -> None:
    APPLICATION.advance(app, Trigger.SAVED)
    if app.submission.lifetime_ms:
        app.expires_ms = min(app.submitted_ms + app.submission.lifetime_ms, FOREVER_MS)
    set_deadlines(state, app, not_before_ms=state.now_ms + app.submission.start_timeout_ms)
    _start_attempt(state, app)


def set_deadlines(state: State, app: Application, not_before_ms: int) -> None:
    """`not_before_ms` puts off the one for starting, since a worker may be running unseen."""
    submission = app.submission
    if submission.start_timeout_ms and not app.working_ms:
        due_ms = max(app.submitted_ms + submission.start_timeout_ms, not_before_ms)
        state.timers.set((Deadline.NOT_STARTED, app.id), due_ms)
    if submission.timeout_ms and app.working_ms and (Deadline.OVERRAN, app.id) not in state.timers:
        state.timers.set((Deadline.OVERRAN, app.id), app.working_ms + submission.timeout_ms + _OVERRUN_GRACE_MS)
    if app.expires_ms:
        state.timers.set((Deadline.LIFETIME, app.id), app.expires_ms)


def note_work(state: State, app: Application) -> None:
    """A node has one of its workers. The next manager must know, for its time limits and its first gang."""
    if state.durable and not app.working_ms and not app.state.ended:
        app.working_ms = state.now_ms
        state.cancel_timer(Deadline.NOT_STARTED, app.id)
        set_deadlines(state, app, state.now_ms)
        _record(state, app)


def end_saved(state: State, event: EndSaved) -> None:
    for node_id in state.unsaved_ends.pop(event.application, ()):
        state.nodes[node_id].ended_applications[event.application] = None
        state.effects.append(Notify(node_id))


def note_files(state: State, node_id: NodeId, app_id: ApplicationId) -> None:
    """The node holds files of this application, so it must hear when that is over."""
    app = state.applications.get(app_id)
    if app_id in state.unsaved_ends:
        state.unsaved_ends[app_id][node_id] = None
    elif app and app.attempts and not app.attempts[-1].state.ended:
        app.nodes_used[node_id] = None
    else:
        state.nodes[node_id].ended_applications[app_id] = None


def kill(state: State, event: Kill) -> None:
    if event.application not in state.applications:
        raise ApplicationNotFoundError(f"Trying to kill an absent application {event.application}")
    app = state.applications[event.application]
    _abort(state, app, Trigger.KILLED, event.reason)


def place(state: State) -> None:
    """Grants all that can be granted now."""
    for placement in state.scheduler.place():
        _placed(state, placement)
        state.preemption_settled = False
    if state.scheduler.grown:
        resizing.note_growth(state)


def _placed(state: State, placement: Assignment) -> None:
    app = state.applications[placement.app.id]
    attempt = app.attempts[-1]
    grant = containers.create(state, app, placement)
    if not placement.for_master:
        app.newly_allocated[grant.id] = grant
        state.effects.append(Notify(attempt.id))
        if app.submission.timeout_ms and (Deadline.OVERRAN, app.id) not in state.timers:
            state.set_timer(Deadline.OVERRAN, app.id, app.submission.timeout_ms + _OVERRUN_GRACE_MS)
        return
    ATTEMPT.advance(attempt, Trigger.MASTER_GRANTED)
    attempt.master_container = grant.id
    launch = app.submission.master
    assert launch
    variables = {
        "APP_SUBMIT_TIME_ENV": str(app.submitted_ms),
        "APPLICATION_WEB_PROXY_BASE": f"/proxy/{app.id}",
        "MAX_APP_ATTEMPTS": str(attempts_allowed(state, app)),
    }
    container = containers.hand_over(state, app, grant)
    attempt.master_node, attempt.master_http_address = container.node, container.http_address
    _record(state, app)
    state.effects.append(LaunchMaster(container, app.user, replace(launch, env=launch.env | variables)))


def master_launched(state: State, event: MasterLaunched) -> None:
    if not (live := state.live_attempt(event.attempt)):
        return
    app, attempt = live
    if event.error is None:
        mark_launched(state, app, attempt)
    elif attempt.state is AttemptState.ALLOCATED:
        master_gone(state, app, f"Error launching {attempt.id}. Got exception: {event.error}")


def seen_running(state: State, grant: ManagedContainer) -> None:
    CONTAINER.advance(grant, Trigger.SEEN_RUNNING)
    state.unstarted.pop(grant, None)
    if not (app := state.applications[grant.id.attempt.application]).working_ms and not grant.assignment.for_master:
        note_work(state, app)


def exited(state: State, grant: ManagedContainer, status: ContainerStatus) -> None:
    container_ended(state, grant, replace(status, id=grant.id, size=grant.assignment.size), Trigger.EXITED)


def container_ended(state: State, grant: ManagedContainer, status: ContainerStatus, trigger: Trigger) -> None:
    app = state.applications[grant.id.application]
    containers.end(state, app, grant, status, trigger)
    if grant.assignment.for_master:
        master_exited(state, app, status)


def master_exited(state: State, app: Application, status: ContainerStatus, never_ran: bool = False) -> None:
    diagnostics = (
        f"AM Container for {status.id.attempt} exited with  exitCode: {status.exit_status}\n"
        f"Failing this attempt.Diagnostics: {status.diagnostics}"
    )
    master_gone(state, app, diagnostics, status.exit_status not in _BLAMELESS, never_ran)


def revoke(state: State, grant: ManagedContainer, reason: str) -> None:
    container_ended(state, grant, containers.aborted(grant, reason), Trigger.REVOKED)


def master_gone(state: State, app: Application, diagnostics: str, blamed: bool = True, never_ran: bool = False) -> None:
    """The attempt is over. Unless its master had unregistered it has failed, and another may follow."""
    attempt = app.attempts[-1]
    if attempt.state is not AttemptState.FINISHING:
        attempt.diagnostics, attempt.counts_as_failure = diagnostics, blamed
    _end_attempt(state, app, Trigger.MASTER_GONE)
    allowed = attempts_allowed(state, app)
    if attempt.state is AttemptState.FINISHED:
        _retire(state, app)
    elif app.unmanaged:
        _fail(state, app, f"Unmanaged application {app.id} failed due to {diagnostics}")
    # One attempt means that running a second time is unsafe.
    elif (allowed == 1 and not never_ran) or _recent_failures(state, app) >= allowed:
        _fail(state, app, f"Application {app.id} failed {allowed} times due to {diagnostics}")
    else:
        APPLICATION.advance(app, Trigger.RETRIED)
        _revoke_all(state, app, keep_running=app.submission.keep_containers)
        _start_attempt(state, app)


def conclude(state: State, app: Application, status: FinalStatus, diagnostics: str) -> None:
    """Set the outcome that clients see, once the application has moved to a final state."""
    app.final_status, app.diagnostics, app.finished_ms = status, diagnostics, state.now_ms
    for deadline in (Deadline.NOT_STARTED, Deadline.LIFETIME, Deadline.OVERRAN):
        state.cancel_timer(deadline, app.id)


def announce(state: State, app: Application) -> None:
    _record(state, app)
    state.effects.append(Notify(app.id))


def master_silent(state: State, attempt_id: AttemptId) -> None:
    app = state.applications[attempt_id.application]
    master_gone(state, app, f"ApplicationMaster for attempt {attempt_id} timed out")


def grants_unused(state: State, subject: None) -> None:
    for grant in list(takewhile(lambda grant: state.unstarted[grant] <= state.now_ms, state.unstarted)):
        if grant in state.unstarted:  # Unless it went along with its master.
            revoke(state, grant, "Container expired since it was unused")
    if state.unstarted:
        state.timers.set((Deadline.GRANT_UNUSED, None), next(iter(state.unstarted.values())))


def not_started(state: State, app_id: ApplicationId) -> None:
    app = state.applications[app_id]
    limit = format_ms(app.submission.start_timeout_ms)
    _abort(state, app, Trigger.KILLED, f"Killed because it had not started within {limit}")


def overran(state: State, app_id: ApplicationId) -> None:
    app = state.applications[app_id]
    limit = format_ms(app.submission.timeout_ms)
    _abort(state, app, Trigger.KILLED, f"Killed because it was still running after {limit}")


def outlived(state: State, app_id: ApplicationId) -> None:
    reason = "Application is killed by ResourceManager as it has exceeded the lifetime period."
    _abort(state, state.applications[app_id], Trigger.KILLED, reason)


def _record(state: State, app: Application) -> None:
    scheduling = None if app.retired else reports.scheduling_state(app)
    state.effects.append(RecordApplication(reports.application(app, state.now_ms), reports.attempts(app), scheduling))


def _check_tags(state: State, tags: tuple[str, ...]) -> None:
    if len(tags) > state.settings.most_tags:
        raise YarnError(f"Too many applicationTags, a maximum of only {state.settings.most_tags} are allowed!")
    for tag in tags:
        if len(tag) > (longest := state.settings.longest_tag):
            raise YarnError(f"Tag {tag[:200]} is too long, maximum allowed length of a tag is {longest}")
        if not (tag.isascii() and tag.isprintable()):
            raise YarnError(f"A tag can only have ASCII characters! Invalid tag - {tag!r}")


def _lifetime_ms(queue: QueueSpec, asked_ms: int) -> int:
    return min(filter(None, (asked_ms or queue.default_lifetime_ms, queue.longest_lifetime_ms)), default=0)


def _start_attempt(state: State, app: Application) -> None:
    assert app.scheduler_app
    attempt = Attempt(AttemptId(app.id, len(app.attempts) + 1), state.now_ms)
    attempt.containers_made = first_of_epoch(app.epoch)
    app.attempts.append(attempt)
    if app.unmanaged:
        mark_launched(state, app, attempt)
    else:
        state.scheduler.ask_for_master(app.scheduler_app)
    announce(state, app)


def mark_launched(state: State, app: Application, attempt: Attempt) -> None:
    app.launched_ms = app.launched_ms or state.now_ms
    if ATTEMPT.advance(attempt, Trigger.MASTER_LAUNCHED):
        state.set_timer(Deadline.MASTER_SILENT, attempt.id, state.settings.master_expiry_ms)


def _end_attempt(state: State, app: Application, trigger: Trigger) -> bool:
    if not app.attempts or not ATTEMPT.advance(attempt := app.attempts[-1], trigger):
        return False
    assert app.scheduler_app
    attempt.finished_ms = state.now_ms
    attempt.last_answer = app.claimed = None
    if attempt.state is AttemptState.FINISHED:
        attempt.progress = 1.0
    state.cancel_timer(Deadline.MASTER_SILENT, attempt.id)
    state.scheduler.withdraw(app.scheduler_app)
    state.effects.append(Notify(attempt.id))
    return True


def _fail(state: State, app: Application, why: str) -> None:
    _abort(state, app, Trigger.FAILED, f"{why.rstrip().rstrip('.')}. Failing the application.")


def _abort(state: State, app: Application, trigger: Trigger, diagnostics: str) -> None:
    """Fail or kill. An application whose master has unregistered keeps its outcome, and loses the rest."""
    concluded = APPLICATION.advance(app, trigger)
    if concluded:
        conclude(state, app, FinalStatus(app.state), diagnostics)
    if _end_attempt(state, app, Trigger.KILLED) or concluded:
        _retire(state, app)


def _revoke_all(state: State, app: Application, keep_running: bool = False) -> None:
    for grant in list(app.containers.values()):
        if not keep_running or grant.state is not ManagedContainerState.RUNNING or grant.assignment.for_master:
            status = containers.aborted(grant, "Container of a completed application")
            containers.end(state, app, grant, status, Trigger.REVOKED)
    # A successor that inherits containers must also hear of the ends that the last master may have missed.
    app.completed_unsent, app.completed_unacked = (
        (app.completed_unacked + app.completed_unsent if keep_running else []),
        [],
    )


def _retire(state: State, app: Application) -> None:
    _revoke_all(state, app)
    if app.scheduler_app:
        state.scheduler.remove(app.scheduler_app)
    state.unsaved_ends[app.id], app.nodes_used = app.nodes_used, {}
    if not state.durable:
        end_saved(state, EndSaved(app.id))
    app.submission = replace(app.submission, master=None)  # It may be large, and holds secrets.
    announce(state, app)
    state.recently_ended.append(app.id)
    if len(state.recently_ended) > RECENTLY_ENDED:
        del state.applications[state.recently_ended.popleft()]


def attempts_allowed(state: State, app: Application) -> int:
    return min(app.submission.max_attempts or state.settings.default_attempts, state.settings.most_attempts)


def _recent_failures(state: State, app: Application) -> int:
    window_ms = app.submission.failure_window_ms
    since_ms = state.now_ms - window_ms if window_ms else 0
    return sum(each.counts_as_failure and each.finished_ms + each.slept_ms >= since_ms for each in app.attempts)
