"""Growing, shrinking, promoting and demoting containers.

A decrease frees the room at once, and the manager tells the node. An increase waits for room on the container's
node. The master then takes the new token there, and if it does not in time, the increase is taken back.

A demotion is like a decrease, and a promotion like an increase that is never taken back.
"""

from collections.abc import Sequence

from mohair.manager.core import reports
from mohair.manager.core.effects import Notify, RecordApplication, RecordContainers
from mohair.manager.core.lifecycles import ManagedContainerState
from mohair.manager.core.state import Application, Deadline, ManagedContainer, Node, State
from mohair.model.errors import InvalidResourceRequestError
from mohair.model.ids import ContainerId
from mohair.model.records import Container, ContainerStatus
from mohair.model.requests import ExecutionType, Resize, ResizeKind, ResizeRefusal
from mohair.model.resources import Resource

# Hadoop's words, which its clients match on.
_OUT_OF_RANGE = "RESOURCE_OUTSIDE_ALLOWED_RANGE"
_OUTSTANDING = "UPDATE_OUTSTANDING_ERROR"


def request(state: State, app: Application, resizes: Sequence[Resize]) -> tuple[ResizeRefusal, ...]:
    """Apply a master's resizes, each of which stands or falls alone, and return those refused."""
    refusals, taken = [], set()
    for resize in resizes:
        container = app.containers.get(resize.container)
        if not container or container.state is ManagedContainerState.ALLOCATED:
            refusals.append(ResizeRefusal(resize, "INVALID_CONTAINER_ID", -1))
        elif resize.version != container.version:
            refusals.append(ResizeRefusal(resize, "INCORRECT_CONTAINER_VERSION_ERROR", container.version))
        elif container.id in taken or container.id in app.resized:
            refusals.append(ResizeRefusal(resize, _OUTSTANDING, container.version))
        elif reason := _take(state, app, container, resize):
            refusals.append(ResizeRefusal(resize, reason, container.version))
        else:
            taken.add(container.id)
    return tuple(refusals)


def note_growth(state: State) -> None:
    """Note the containers that the scheduler has just made larger, or promoted."""
    grown, state.scheduler.grown = state.scheduler.grown, []
    for assignment, before in grown:
        on_node = state.nodes[assignment.node.id].containers.values()
        container = next(each for each in on_node if each.assignment is assignment)
        app = state.applications[container.id.application]
        if before == assignment.size:
            _note(state, app, container, before, ResizeKind.PROMOTE_EXECUTION_TYPE)
        else:
            container.confirmed = container.confirmed or before
            _note(state, app, container, before, ResizeKind.INCREASE_RESOURCE)


def hand_over(state: State, app: Application) -> tuple[tuple[ResizeKind, Container], ...]:
    """Give a master its resized containers.

    As on Hadoop, a version rises only now, so that the next request cannot cross the update.
    """
    resized, app.resized = app.resized, {}
    updates = []
    for container_id, kind in resized.items():
        if not (container := app.containers.get(container_id)):
            continue
        container.version += 1
        if _tells_node(state, node := state.nodes[container.assignment.node.id], kind):
            node.to_resize[container.id] = None
            state.effects.append(Notify(node.id))
        if container.confirmed:
            state.set_timer(Deadline.INCREASE_EXPIRY, container.id, state.settings.grant_expiry_ms)
        updates.append((kind, reports.container(state, container)))
        report = reports.container_report(state, container)
        state.effects.append(RecordContainers([report], resized=True))
    if updates:  # To save `resize_ms`.
        saved = reports.application(app, state.now_ms), reports.attempts(app), reports.scheduling_state(app)
        state.effects.append(RecordApplication(*saved))
    return tuple(updates)


def seen(state: State, container: ManagedContainer, status: ContainerStatus) -> None:
    """Note the size and type with which a node runs a container.

    It may have been started with an old token after the node was told.
    """
    ours = container.assignment
    if container.confirmed and ours.size.fits_in(status.size):
        _confirm(state, container)
    if not status.size.fits_in(ours.size):
        kind = ResizeKind.DECREASE_RESOURCE
    elif status.execution_type is not ours.key.execution_type:
        kind = ResizeKind.DEMOTE_EXECUTION_TYPE if ours.is_opportunistic else ResizeKind.PROMOTE_EXECUTION_TYPE
    elif status.size != ours.size:
        kind = ResizeKind.INCREASE_RESOURCE
    else:
        return
    node = state.nodes[ours.node.id]
    if _tells_node(state, node, kind) and container.id not in state.applications[container.id.application].resized:
        node.to_resize[container.id] = None


def increase_expired(state: State, container_id: ContainerId) -> None:
    """Take back an increase that the node has not taken up in time."""
    app = state.applications[container_id.application]
    container = app.containers[container_id]
    assert container.confirmed
    _shrink(state, app, container, container.confirmed)


def _tells_node(state: State, node: Node, kind: ResizeKind) -> bool:
    """Whether the manager tells a node of a change, and does not leave that to the master.

    A node of ours must hear of a demotion, or it would start the next guaranteed container on top of this one.
    """
    is_needed = kind is ResizeKind.DEMOTE_EXECUTION_TYPE and bool(node.incarnation)
    return is_needed or kind is ResizeKind.DECREASE_RESOURCE or state.settings.auto_updates


def _take(state: State, app: Application, container: ManagedContainer, resize: Resize) -> str | None:
    """Apply one resize, or return why not."""
    assert app.scheduler_app
    if resize.kind in (ResizeKind.PROMOTE_EXECUTION_TYPE, ResizeKind.DEMOTE_EXECUTION_TYPE):
        return _retype(state, app, container, resize.execution_type)
    present = container.assignment.size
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
        if not state.scheduler.tree.sizing.fits(size, state.nodes[container.assignment.node.id].capacity):
            return _OUT_OF_RANGE
        if not container.assignment.is_opportunistic:
            state.scheduler.grow(container.assignment, size)
        elif size != present:
            state.scheduler.resize(container.assignment, size)
            _note(state, app, container, present, resize.kind)
    elif size.fits_in(present):
        _shrink(state, app, container, size)
    else:
        return _OUT_OF_RANGE
    return None


def _retype(state: State, app: Application, container: ManagedContainer, wanted: ExecutionType | None) -> str | None:
    """Promote or demote a container, or return why not. As on Hadoop, asking for the type that it has does nothing."""
    assignment = container.assignment
    if wanted in (None, assignment.key.execution_type):
        return None
    if wanted is ExecutionType.GUARANTEED:
        state.scheduler.promote(assignment)
        return None
    if not state.settings.grants_opportunistic or not assignment.node.queue_limit:
        return "OPPORTUNISTIC_CONTAINERS_NOT_SUPPORTED"
    if assignment.for_master:
        return "A_MASTER_CANNOT_BE_OPPORTUNISTIC"
    state.scheduler.demote(assignment)
    _confirm(state, container)  # Its new token has any increase too, and nothing is charged for that any more.
    _note(state, app, container, assignment.size, ResizeKind.DEMOTE_EXECUTION_TYPE)
    return None


def _shrink(state: State, app: Application, container: ManagedContainer, size: Resource) -> None:
    before = container.assignment.size
    state.scheduler.resize(container.assignment, size)
    if container.confirmed and size.fits_in(container.confirmed):
        _confirm(state, container)
    elif container.confirmed:
        container.confirmed = container.confirmed.combine(size, min)
    _note(state, app, container, before, ResizeKind.DECREASE_RESOURCE)


def _confirm(state: State, container: ManagedContainer) -> None:
    container.confirmed = None
    state.cancel_timer(Deadline.INCREASE_EXPIRY, container.id)


def _note(state: State, app: Application, container: ManagedContainer, before: Resource, kind: ResizeKind) -> None:
    correction_ms = (before - container.assignment.size) * (state.now_ms - container.created_ms)
    container.resize_ms += correction_ms
    app.resize_ms += correction_ms
    app.resized[container.id] = kind
    state.effects.append(Notify(app.attempts[-1].id))
