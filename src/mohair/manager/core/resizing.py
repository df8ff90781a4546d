"""Growing and shrinking containers.

A decrease frees the room at once, and the manager tells the node. An increase waits for room on the container's
node. The master then takes the new token there, and if it does not in time, the increase is taken back.
"""

from collections.abc import Sequence

from mohair.manager.core import reports
from mohair.manager.core.effects import Notify
from mohair.manager.core.lifecycles import ManagedContainerState
from mohair.manager.core.state import Application, Deadline, ManagedContainer, State
from mohair.model.errors import InvalidResourceRequestError
from mohair.model.ids import ContainerId
from mohair.model.records import Container
from mohair.model.requests import Resize, ResizeKind, ResizeRefusal
from mohair.model.resources import Resource

# Hadoop's words, which its clients match on.
_OUT_OF_RANGE = "RESOURCE_OUTSIDE_ALLOWED_RANGE"
_OUTSTANDING = "UPDATE_OUTSTANDING_ERROR"


def request(state: State, app: Application, resizes: Sequence[Resize]) -> tuple[ResizeRefusal, ...]:
    """Each stands or falls alone."""
    refusals, taken = [], set()
    for resize in resizes:
        grant = app.containers.get(resize.container)
        if not grant or grant.state is ManagedContainerState.ALLOCATED:
            refusals.append(ResizeRefusal(resize, "INVALID_CONTAINER_ID", -1))
        elif resize.version != grant.version:
            refusals.append(ResizeRefusal(resize, "INCORRECT_CONTAINER_VERSION_ERROR", grant.version))
        elif grant.id in taken or grant.id in app.resized:
            refusals.append(ResizeRefusal(resize, _OUTSTANDING, grant.version))
        elif reason := _take(state, app, grant, resize):
            refusals.append(ResizeRefusal(resize, reason, grant.version))
        else:
            taken.add(grant.id)
    return tuple(refusals)


def note_growth(state: State) -> None:
    grown, state.scheduler.grown = state.scheduler.grown, []
    for placement, before in grown:
        grant = next(
            each for each in state.nodes[placement.node.id].containers.values() if each.assignment is placement
        )
        grant.confirmed = grant.confirmed or before
        _note(state, state.applications[grant.id.application], grant, before, ResizeKind.INCREASE_RESOURCE)


def hand_over(state: State, app: Application) -> tuple[tuple[ResizeKind, Container], ...]:
    """As on Hadoop, a version rises when the master is told, so that its next request cannot cross the news."""
    resized, app.resized = app.resized, {}
    news = []
    for grant, kind in ((app.containers[each], kind) for each, kind in resized.items() if each in app.containers):
        grant.version += 1
        if kind is ResizeKind.DECREASE_RESOURCE:
            _tell_node(state, grant)
        if grant.confirmed:
            state.set_timer(Deadline.GROWTH_UNUSED, grant.id, state.settings.grant_expiry_ms)
        news.append((kind, reports.container(state, grant)))
    return tuple(news)


def seen(state: State, grant: ManagedContainer, size: Resource) -> None:
    """Its node runs it at this size. It may have been started with an old token after the node was told."""
    ours = grant.assignment.size
    if grant.confirmed and ours.fits_in(size):
        _confirm(state, grant)
    if not size.fits_in(ours) and grant.id not in state.applications[grant.id.application].resized:
        state.nodes[grant.assignment.node.id].to_resize[grant.id] = None


def growth_unused(state: State, container: ContainerId) -> None:
    app = state.applications[container.application]
    grant = app.containers[container]
    assert grant.confirmed
    _shrink(state, app, grant, grant.confirmed)


def _take(state: State, app: Application, grant: ManagedContainer, resize: Resize) -> str | None:
    """Returns why not."""
    assert app.scheduler_app
    if resize.kind is ResizeKind.PROMOTE_EXECUTION_TYPE:
        return None  # Every container is guaranteed already.
    if resize.kind is ResizeKind.DEMOTE_EXECUTION_TYPE:
        return "OPPORTUNISTIC_CONTAINERS_NOT_SUPPORTED"
    present = grant.assignment.size
    if resize.size is None:
        return _OUT_OF_RANGE
    if resize.size.named not in ((), present.named):
        return "ONLY_MEMORY_AND_VCORES_CAN_CHANGE"
    try:
        rounded = state.scheduler.rounded(app.scheduler_app, resize.size)
    except InvalidResourceRequestError:
        return _OUT_OF_RANGE
    size = Resource(rounded.memory_mib, rounded.vcores, present.named)
    if resize.kind is ResizeKind.INCREASE_RESOURCE:
        size = size.combine(present, max)
        if not state.scheduler.tree.sizing.fits(size, state.nodes[grant.assignment.node.id].capacity):
            return _OUT_OF_RANGE
        state.scheduler.grow(grant.assignment, size)
    elif size.fits_in(present):
        _shrink(state, app, grant, size)
    else:
        return _OUT_OF_RANGE
    return None


def _shrink(state: State, app: Application, grant: ManagedContainer, size: Resource) -> None:
    before = grant.assignment.size
    state.scheduler.shrink(grant.assignment, size)
    if grant.confirmed and size.fits_in(grant.confirmed):
        _confirm(state, grant)
    elif grant.confirmed:
        grant.confirmed = grant.confirmed.combine(size, min)
    _note(state, app, grant, before, ResizeKind.DECREASE_RESOURCE)


def _confirm(state: State, grant: ManagedContainer) -> None:
    grant.confirmed = None
    state.cancel_timer(Deadline.GROWTH_UNUSED, grant.id)


def _note(state: State, app: Application, grant: ManagedContainer, before: Resource, kind: ResizeKind) -> None:
    # Use is worked out as the last size times the whole life, so the past is set right here.
    app.spent_ms += (before - grant.assignment.size) * (state.now_ms - grant.created_ms)
    app.resized[grant.id] = kind
    state.effects.append(Notify(app.attempts[-1].id))


def _tell_node(state: State, grant: ManagedContainer) -> None:
    node = state.nodes[grant.assignment.node.id]
    node.to_resize[grant.id] = None
    state.effects.append(Notify(node.id))
