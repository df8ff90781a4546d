"""Recomputes the core's indexes and counts from its reservations, and asserts that they agree.

It holds between any two steps, and takes time in proportion to all that the broker holds.
"""

from collections import defaultdict

from mohair.broker.core import indexes
from mohair.broker.core.records import Locality, Status
from mohair.broker.core.state import Queue, Reservation, State
from mohair.model.resources import NOTHING, Resource


def validate(state: State) -> None:
    """Raise `AssertionError` if the state contradicts itself, which is a fault in the core."""
    live = set(state.reservations.values())
    assert live == {each for queue in state.queues.values() for each in queue.reservations}
    assert live == {each for client in state.clients.values() for each in client.reservations}
    assert {*state.gathering_gangs, *state.backed_off, *state.victims} <= live
    assert state.by_master == {queue.master: queue for queue in state.queues.values()}
    assert state.by_client_id == {(client.caller, client.id): client for client in state.clients.values()}
    claimed: dict[str, Resource] = defaultdict(Resource)
    for queue in state.queues.values():
        _validate_queue(queue)
        for held in queue.containers.values():
            claimed[held.node] += held.size
        for request in queue.requests.values():
            claimed[request.order.node] += request.order.size
    assert claimed == state.claimed
    for reservation in live:
        _validate_reservation(reservation)
        assert (reservation in state.backed_off) == (reservation.status is Status.BACKED_OFF), reservation.id
        assert not reservation.parent or reservation.parent in live, reservation.id


def _validate_queue(queue: Queue) -> None:
    parts = [part for reservation in queue.reservations for part in reservation.parts]
    idle = list(indexes.all_idle(queue))
    containers = idle + [held for part in parts for held in part.containers]
    assert sorted(held.name for held in containers) == sorted(queue.containers), queue.name
    assert sorted(each.order.number for part in parts for each in part.requests) == sorted(queue.requests), queue.name
    assert sum(map(len, queue.waiting.values())) == len(queue.requests), queue.name
    assert all(reservation.queue is queue for reservation in queue.reservations), queue.name
    assert list(queue.backlog) == [each for each in queue.reservations if each.queued], queue.name
    assert not queue.backlog or queue.placed == queue.settings.max_placed, queue.name
    assert not any(held.part or held.warned for held in idle), queue.name
    for key in {(node, held.size) for held in idle for node in (held.node, None)}:  # None waits for what is idle.
        for request in queue.waiting.get(key, ()):
            assert request.in_cluster_gang or request.order.locality is Locality.PREFERRED, queue.name


def _validate_reservation(reservation: Reservation) -> None:
    name, parts = reservation.id, reservation.parts
    placed = not reservation.queued and reservation.status is not Status.BACKED_OFF
    assert reservation.live == sum(not part.status.ended for part in parts) > 0, name
    assert reservation.granted == sum(part.status is Status.ALLOCATED for part in parts), name
    for part in parts:
        assert all(held.part is part and held.node == part.node for held in part.containers), name
        assert bool(part.requests) == (placed and part.status is Status.PENDING), name
        assert not part.containers or (placed and not part.status.ended), name
        if part.status is Status.ALLOCATED:
            assert part.size.fits_in(sum((held.size for held in part.containers), NOTHING)), name
