"""The three calls of an application master. The refusals keep Hadoop's words, which callers match on."""

import math
from collections.abc import Sequence
from itertools import islice, takewhile

from msgspec.structs import replace

from mohair.manager.core import applications, containers, placement, recovery, reports, resizing
from mohair.manager.core.events import Allocate, AllocateAnswer, FinishMaster, RegisterMaster
from mohair.manager.core.lifecycles import APPLICATION, ATTEMPT, Trigger
from mohair.manager.core.state import Application, Attempt, Deadline, ManagedContainer, State
from mohair.model.constraints import PlacementConstraint, all_of
from mohair.model.errors import (
    AttemptNotFoundError,
    InvalidBlacklistError,
    InvalidContainerReleaseError,
    InvalidMasterRequestError,
    MasterNotRegisteredError,
)
from mohair.model.ids import AttemptId
from mohair.model.records import Allocation, AttemptState, NodeReport, Registration
from mohair.model.requests import ANYWHERE, Ask, ExecutionType, ResizeRefusal
from mohair.model.resources import NOTHING
from mohair.model.settings import PLACEMENT_PROCESSOR
from mohair.model.tracking import next_response_id
from mohair.scheduler.state import SchedulerApp

_OPPORTUNISTIC = ExecutionType.OPPORTUNISTIC
_PASSES_IN_AN_ANSWER = 5  # Each grant in an answer is signed and encoded before any other call is served.


def register(state: State, event: RegisterMaster) -> Registration:
    """Register a master, and tell it of the containers that it inherits."""
    app, attempt = _live(state, event.attempt)
    assert app.scheduler_app
    # An unmanaged master has no second attempt, so one that keeps its containers may take its own place.
    again = attempt.last_answer is not None
    if again and not (app.unmanaged and app.submission.keep_containers):
        raise InvalidMasterRequestError(f"Application Master is already registered : {app.id}")
    if event.held is None:
        recovery.check_may_register(state, app, attempt)
    if not again:
        ATTEMPT.advance(attempt, Trigger.REGISTERED)
        APPLICATION.advance(app, Trigger.REGISTERED)
    attempt.constraints = event.constraints
    _heard_from(state, attempt, event.tracking_url)
    attempt.host, attempt.rpc_port = event.host, event.rpc_port
    attempt.last_answer, attempt.answered_id = AllocateAnswer(0, Allocation()), None
    if event.held is not None:
        recovery.reconcile(state, app, event.held)
    held = app.containers.values()
    inherited = [c for c in held if c.id.attempt != attempt.id or (again and c.id not in app.newly_allocated)]
    attempt.nodes_with_token.update(container.assignment.node.id for container in inherited)
    applications.announce(state, app)
    return Registration(
        queue=app.scheduler_app.queue_name,
        maximum=state.scheduler.maximum(app.scheduler_app),
        counts_vcores=state.scheduler.tree.sizing.counts_vcores,
        inherited=tuple(reports.container(state, container) for container in inherited),
        acls=app.submission.acls,
    )


def allocate(state: State, event: Allocate) -> AllocateAnswer:
    """Apply a master's asks and releases, and answer with its updates. A repeated call gets the same answer."""
    app, attempt = _live(state, event.attempt)
    last = attempt.last_answer
    if last is None:
        raise MasterNotRegisteredError(
            f"AM is not registered for known application attempt: {attempt.id}. AM should re-register."
        )
    if next_response_id(event.response_id) == last.response_id or event.response_id == attempt.answered_id:
        _heard_from(state, attempt)
        return last  # The master never got it.
    if event.response_id != last.response_id:
        raise InvalidMasterRequestError(
            f"Invalid responseId in AllocateRequest from application attempt: {attempt.id}, "
            f"expect responseId to be {last.response_id}, but get {event.response_id}"
        )
    refusals = _apply(state, app, attempt, event)
    if attempt.state.ended:  # It released its own container.
        return AllocateAnswer(next_response_id(last.response_id), Allocation())
    # Placing now lets an ask be granted in the call that makes it.
    if event.asks or event.releases or event.blacklist_removed or event.resizes:
        applications.place(state)
    rejected = placement.try_all(state, app, attempt) if attempt.unplaced and not state.recovering else ()
    attempt.answered_id = event.response_id
    response_id = next_response_id(last.response_id or recovery.first_response_id(app))
    answer = _answer(state, app, attempt, response_id, event.wants_headroom)
    attempt.last_answer = (
        replace(answer, refused_resizes=refusals, rejected=rejected) if refusals or rejected else answer
    )
    return attempt.last_answer


def finish(state: State, event: FinishMaster) -> None:
    """Unregister a master, which sets the application's outcome."""
    known = state.applications.get(event.attempt.application)
    if known and known.state.ended:
        return
    app, attempt = _live(state, event.attempt)
    assert app.scheduler_app
    if attempt.last_answer is None:
        raise MasterNotRegisteredError(f"Application Master is trying to unregister before registering for: {app.id}")
    ATTEMPT.advance(attempt, Trigger.UNREGISTERED)
    APPLICATION.advance(app, Trigger.UNREGISTERED)
    attempt.tracking_url = "N/A"  # Its own page goes with it. What it names now is where its history is.
    _heard_from(state, attempt, event.tracking_url)
    attempt.progress, attempt.diagnostics, attempt.unplaced = 1.0, event.diagnostics, []
    applications.conclude(state, app, event.status, event.diagnostics)
    state.scheduler.withdraw(app.scheduler_app)
    if app.unmanaged:
        applications.master_gone(state, app, "")
    else:
        # Its containers stay until the master exits: Spark, Flink and MapReduce still use them.
        applications.announce(state, app)


def has_updates(state: State, attempt_id: AttemptId) -> bool:
    """Whether `allocate` would say anything, if only that the attempt is over."""
    if not (live := state.live_attempt(attempt_id)):
        return True
    app, attempt = live
    if attempt.unplaced and not state.recovering:  # Their next try is at its next call.
        return True
    return bool(app.newly_allocated or app.completed_unsent or app.resized or app.newly_warned)


def _live(state: State, attempt_id: AttemptId) -> tuple[Application, Attempt]:
    live = state.live_attempt(attempt_id)
    if not live or live[0].job or live[1].state is AttemptState.SCHEDULED:
        raise AttemptNotFoundError(f"Application attempt {attempt_id} doesn't exist in ApplicationMasterService cache.")
    return live


def _heard_from(state: State, attempt: Attempt, tracking_url: str = "") -> None:
    state.set_timer(Deadline.MASTER_EXPIRY, attempt.id, state.settings.master_expiry_ms)
    attempt.tracking_url = tracking_url.strip() or attempt.tracking_url


def _apply(state: State, app: Application, attempt: Attempt, event: Allocate) -> tuple[ResizeRefusal, ...]:
    """Check all of an `allocate` call, then apply it, and return the resizes that were refused."""
    assert app.scheduler_app
    if event.asks or event.blacklist_added:
        state.scheduler.check_volume(app.scheduler_app, event.asks, event.blacklist_added, state.settings.max_asks)
    wanted = [_constrained(attempt, ask) for ask in event.asks] if attempt.constraints else event.asks
    asks: Sequence[Ask] = state.scheduler.check(app.scheduler_app, wanted) if wanted else ()
    if has_processor := asks and state.settings.placement_handler == PLACEMENT_PROCESSOR:
        placement.check_volume(state, attempt, asks)
    if ANYWHERE in event.blacklist_added:
        raise InvalidBlacklistError(f"Cannot add {ANYWHERE} to the blacklist!")
    for released in event.releases:
        inherited = app.submission.keep_containers and released.application == app.id
        if released.attempt != attempt.id and not inherited:
            raise InvalidContainerReleaseError(
                f"Cannot release container : {released} not belonging to this application attempt : {attempt.id}"
            )
    _heard_from(state, attempt, event.tracking_url)
    if attempt.state is AttemptState.FINISHING:
        return ()
    attempt.progress = 0.0 if math.isnan(event.progress) else min(max(event.progress, 0.0), 1.0)
    if event.blacklist_added or event.blacklist_removed:
        state.scheduler.update_blacklist(app.scheduler_app, event.blacklist_added, event.blacklist_removed)
    if has_processor:
        asks = placement.take(attempt, event.asks, asks)
    for ask in asks:
        if ask.key.execution_type is _OPPORTUNISTIC:
            asks = _take_opportunistic(state, app.scheduler_app, asks)
            break
    if asks:
        state.scheduler.update(app.scheduler_app, asks)
    if app.epoch and event.releases:
        recovery.release_unseen(state, app, [each for each in event.releases if each not in app.containers])
    for released in event.releases:
        if container := app.containers.get(released):
            applications.revoke(state, container, "Container released by application")
    return resizing.request(state, app, event.resizes) if event.resizes else ()


def _take_opportunistic(state: State, app: SchedulerApp, asks: Sequence[Ask]) -> list[Ask]:
    """Pass on the asks that will be granted as opportunistic, and return the rest, which are all guaranteed.

    So are a gang's, whose members must run together, and as on Hadoop all where none are enabled.
    """
    may_be = state.settings.grants_opportunistic and not app.first_gang
    taken, rest = [], []
    for ask in asks:
        if may_be and ask.key.execution_type is _OPPORTUNISTIC and not ask.key.gang:
            taken.append(ask)
        else:
            rest.append(replace(ask, key=replace(ask.key, execution_type=ExecutionType.GUARANTEED)))
    if taken:
        state.scheduler.opportunistic.update(app, taken)
    return rest


def _constrained(attempt: Attempt, ask: Ask) -> Ask:
    """The ask with the constraint that the master registered for its tag."""
    if ask.rule and len(ask.rule.tags) == 1 and (registered := attempt.constraints.get(ask.rule.tags[0])):
        return replace(ask, rule=PlacementConstraint(ask.rule.tags, all_of(ask.rule.constraint, registered)))
    return ask


def _changed_nodes(state: State, app: Application) -> tuple[NodeReport, ...]:
    """The nodes whose state has changed since the master was last told."""
    last_sent, app.node_changes_sent = app.node_changes_sent, state.node_change_count
    changed = []
    for node, change in reversed(state.node_changes.items()):
        if change.number <= last_sent:
            break
        change.report = change.report or reports.node(state, state.nodes[node])
        changed.append(change.report)
    return tuple(changed)


def _take_grants(state: State, app: Application) -> list[ManagedContainer]:
    """Take as many of a master's grants as one answer may carry, with no gang divided. The rest wait for the next."""
    waiting = list(islice(app.newly_allocated.values(), _PASSES_IN_AN_ANSWER * state.max_grants))
    if len(waiting) == len(app.newly_allocated):
        app.newly_allocated.clear()
        return waiting
    if gang := waiting[-1].assignment.gang:
        rest = islice(app.newly_allocated.values(), len(waiting), None)
        waiting += takewhile(lambda container: container.assignment.gang is gang, rest)
    return [app.newly_allocated.pop(container.id) for container in waiting]


def _answer(state: State, app: Application, attempt: Attempt, response_id: int, with_headroom: bool) -> AllocateAnswer:
    """Hand a master its updates. Its call proves that the last answer arrived, so nodes may forget those ends."""
    assert app.scheduler_app
    for node_id, status in app.completed_unacked:
        if node := state.nodes.get(node_id):
            node.acknowledged[status.id] = None
    app.completed_unacked, app.completed_unsent = app.completed_unsent, []
    granted = containers.hand_over(state, app, _take_grants(state, app)) if app.newly_allocated else ()
    app.newly_warned = False
    if granted and app.submission.start_timeout_ms:
        state.cancel_timer(Deadline.START_TIMEOUT, app.id)
    new_nodes = tuple({c.node: None for c in granted if c.node not in attempt.nodes_with_token})
    attempt.nodes_with_token.update(new_nodes)
    allocation = Allocation(
        granted=granted,
        completed=tuple([status for _, status in app.completed_unacked]) if app.completed_unacked else (),
        warned=tuple(warned for warned in app.warned if warned in app.containers) if app.warned else (),
        headroom=state.scheduler.headroom(app.scheduler_app) if with_headroom else NOTHING,
        node_count=len(state.scheduler.tree.nodes),
    )
    resized = resizing.hand_over(state, app) if app.resized else ()
    nodes = _changed_nodes(state, app) if app.node_changes_sent != state.node_change_count else ()
    return AllocateAnswer(response_id, allocation, new_nodes, state.now_ms, resized, (), nodes)
