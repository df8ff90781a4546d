"""Recounts, slowly and from the live containers alone, every total that the manager keeps."""

from collections.abc import Iterable

from mohair.manager.core.state import ManagedContainer, State
from mohair.model.records import NodeState
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.validate import validate as validate_scheduler


def validate(state: State) -> None:
    """Raise `AssertionError` at the first figure that differs from its recount."""
    containers = [each for app in state.applications.values() for each in app.containers.values()]
    usable = state.scheduler.tree.nodes
    draining = {node.id for node in state.nodes.values() if node.state is NodeState.DECOMMISSIONING}
    running = {node.id for node in state.nodes.values() if node.state in (NodeState.NEW, NodeState.RUNNING)}
    assert set(usable) - draining == running
    assert {each for node in usable.values() for each in node.assignments} == {each.assignment for each in containers}
    for node in state.nodes.values():
        here = [each for each in containers if each.assignment.node.id == node.id]
        assert set(node.containers) == {each.id for each in here}
        if scheduled := usable.get(node.id):
            assert scheduled.free == (NOTHING if node.id in draining else node.capacity - _total(here))
            assert scheduled.node_label == node.label
            assert state.scheduler.tree.sizing.fits(_total(here), node.capacity)
        else:
            assert not here
    for app in state.applications.values():
        if app.scheduler_app:
            assert app.scheduler_app.master in (None, *(each.assignment for each in app.containers.values()))
            assert app.scheduler_app.used == _total(app.containers.values())
        assert set(app.newly_allocated) <= set(app.containers)
        assert all(attempt.state.ended for attempt in app.attempts[:-1])
        retired = app.id in state.recently_ended
        assert retired == (app.attempts[-1].state.ended if app.attempts else app.state.ended)
        assert not retired or (app.state.ended and not app.containers)
    validate_scheduler(state.scheduler)


def _total(containers: Iterable[ManagedContainer]) -> Resource:
    return sum((each.assignment.size for each in containers), NOTHING)
