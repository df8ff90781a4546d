"""The core's one way in."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from mohair.broker.core import admission, checks, clients, deadlock, inputs, queues, reports, stalls, statuses, supply
from mohair.broker.core.effects import Effect
from mohair.broker.core.records import Cause, Status
from mohair.broker.core.settings import Settings, full_name
from mohair.broker.core.state import EvictionPolicy, State

Answer = TypeVar("Answer")

_BY_ADMIN = "an admin released it"


def _admin_release(state: State, call: inputs.AdminRelease) -> list[str]:
    unknown = [f"the queue {name} has no master" for name in call.queues if full_name(name) not in state.queues]
    unknown += [f"there is no reservation {each}" for each in call.reservations if each not in state.reservations]
    unknown += [f"there is no client with the handle {each}" for each in call.handles if each not in state.clients]
    for name in call.queues:
        if (queue := state.queues.get(full_name(name))) and call.cache:
            statuses.end_all(state, list(queue.reservations), Status.RELEASED, Cause.ADMIN, _BY_ADMIN)
        elif queue:
            queues.close(state, queue, Status.RELEASED, Cause.ADMIN, _BY_ADMIN)
    for reservation in filter(None, map(state.reservations.get, call.reservations)):
        statuses.end(state, reservation, Status.RELEASED, Cause.ADMIN, _BY_ADMIN, call.cache)
    for client in filter(None, map(state.clients.get, call.handles)):
        clients.drop(state, client, Cause.ADMIN, _BY_ADMIN, call.cache)
    return unknown


def _nodes_listed(state: State, news: inputs.NodesListed) -> None:
    if state.nodes.keys() != (names := {node.name: checks.host_of(node.name) for node in news.nodes}).keys():
        per_host = Counter(names.values())
        state.only_node_of_host = {host: name for name, host in names.items() if per_host[host] == 1}
    state.nodes = {node.name: node for node in news.nodes}
    supply.steer(state)


def _tick(state: State, _: inputs.Tick) -> None:
    clients.drop_silent(state)
    deadlock.bring_back_gangs(state)
    deadlock.back_off_stalled_gangs(state)
    if (late_ms := state.now_ms - state.swept_ms) >= state.settings.sweep_interval_ms:
        state.swept_ms = state.now_ms - late_ms % state.settings.sweep_interval_ms
        queues.sweep(state)
    stalls.relieve(state)


def _stop(state: State, _: inputs.Stop) -> None:
    reason = "the broker has stopped"
    for queue in list(state.queues.values()):
        queues.close(state, queue, Status.RELEASED, Cause.BROKER, reason)
    for client in list(state.clients.values()):
        clients.drop(state, client, Cause.BROKER, reason)


def _vet(state: State, call: inputs.Vet) -> None:
    admission.vet(state, call)


def _renew(state: State, call: inputs.Renew) -> None:
    clients.heard_from(state, call.caller, call.handle)


_ON_INPUT: dict[type, Callable[[State, Any], Any]] = {
    inputs.Register: clients.register,
    inputs.Unregister: clients.unregister,
    inputs.Renew: _renew,
    inputs.Vet: _vet,
    inputs.Reserve: admission.reserve,
    inputs.Expand: admission.expand,
    inputs.Release: admission.release,
    inputs.LookUp: admission.look_up,
    inputs.ListNodes: lambda state, _: list(state.nodes),
    inputs.Survey: lambda state, _: reports.overview(state),
    inputs.AdminRelease: _admin_release,
    inputs.EmptyCache: queues.empty_cache,
    inputs.OpenQueue: lambda state, call: inputs.Starting(queues.opened(state, call.queue).master),
    inputs.MasterStarted: queues.master_started,
    inputs.MasterLost: queues.master_lost,
    inputs.Heard: queues.heard,
    inputs.NodesListed: _nodes_listed,
    inputs.Tick: _tick,
    inputs.Stop: _stop,
}


class Core:
    """Send a `Tick` a few times a second. A shell may read `state`."""

    def __init__(self, settings: Settings, draw: Callable[[], float], evicts: EvictionPolicy | None = None) -> None:
        self.state = State(settings, draw, evicts)

    def step(self, now_ms: int, happened: inputs.Input[Answer]) -> tuple[Answer, list[Effect]]:
        """Raises `BrokerError`, having changed nothing, if a call is refused."""
        state = self.state
        state.now_ms = now_ms
        answer: Answer = _ON_INPUT[type(happened)](state, happened)
        # Only now, so that nothing is handed to a reservation that the same step goes on to end.
        while state.freed or state.thinned:
            supply.hand_over(state)
            admission.advance_lines(state)
        if state.crowded:
            supply.make_room(state)
        if state.changes:
            reports.publish(state)
        effects, state.effects = state.effects, []
        effects += state.farewells
        state.farewells.clear()
        return answer, effects
