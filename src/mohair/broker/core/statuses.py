"""Changes the statuses of parts, and derives those of their reservations."""

from msgspec.structs import replace

from mohair.broker.core import indexes
from mohair.broker.core.records import Cause, PartReport, Status
from mohair.broker.core.state import Part, Reservation, State


def part_granted(state: State, part: Part) -> None:
    """Mark a part that has its last container as ALLOCATED. A gang's owner hears nothing until every part is."""
    reservation, now_ms = part.reservation, state.now_ms
    metrics, waited_s = reservation.queue.metrics, (now_ms - reservation.placed_ms) / 1000
    memory_mib, vcores, warned = 0, 0, False
    for held in part.containers:
        memory_mib += held.size.memory_mib
        vcores += held.size.vcores
        warned |= held.warned
    containers = tuple([held.name for held in part.containers])
    part.status = Status.ALLOCATED
    part.grant = PartReport(
        part.ask.id, part.ask, part.status, part.node, memory_mib, vcores, now_ms, containers, warned
    )
    reservation.granted += 1
    metrics.part_latency.add(waited_s)
    if reservation.granted == len(reservation.parts):
        reservation.status, reservation.allocated_ms = Status.ALLOCATED, now_ms
        metrics.reservation_latency.add(waited_s)
        state.gathering_gangs.pop(reservation, None)
        state.add_event(reservation, Cause.CLUSTER, True, *(reservation.parts if reservation.gang else (part,)))
    else:
        was, reservation.status = reservation.status, Status.PARTIAL
        if not reservation.gang:
            state.add_event(reservation, Cause.CLUSTER, was is not Status.PARTIAL, part)


def part_warned(state: State, part: Part) -> None:
    """Tell a part's owner that it is to be preempted. One that has not heard of the grant is told with that."""
    if part.grant and not part.grant.warned:
        part.grant = replace(part.grant, warned=True)
        if not part.reservation.gang or part.reservation.status is Status.ALLOCATED:
            state.add_event(part.reservation, Cause.CLUSTER, False, part)


def part_failed(state: State, part: Part, status: Status, reason: str) -> None:
    """End a part, one of whose containers was refused, preempted or lost. The others are not cached."""
    reservation, rejected = part.reservation, status is Status.REJECTED
    indexes.clear_part(state, part, cache=False)
    if part.status is Status.ALLOCATED:
        reservation.granted -= 1
    reservation.live -= 1
    part.status, reservation.reason = status, reason
    if reservation.gang:
        fatal = reservation.status is not Status.ALLOCATED
    else:
        fatal = reservation.status is Status.PENDING and not rejected
    if fatal or not reservation.live:
        end(state, reservation, status, Cause.CLUSTER, reason)
    if rejected or not reservation.status.ended:
        state.add_event(reservation, Cause.CLUSTER, False, part)


def end(
    state: State, reservation: Reservation, status: Status, cause: Cause, reason: str = "", cache: bool = True
) -> None:
    """End and forget a reservation and its expansions. Every ending comes through here.

    Parts that were still live are LOST with a lost master, and otherwise RELEASED.
    """
    queue = reservation.queue
    for expansion in list(reservation.expansions):
        own_call = cause is Cause.CLIENT and expansion.client is reservation.client
        why = cause if own_call or cause is Cause.ADMIN else Cause.PARENT
        end(state, expansion, Status.RELEASED, why, f"its parent is {status}", cache)
    master_lost = status is Status.LOST and queue.master not in state.by_master
    for part in reservation.parts:
        if not part.status.ended:
            indexes.clear_part(state, part, cache)
            part.status = Status.LOST if master_lost else Status.RELEASED
    reservation.status, reservation.reason, reservation.queued = status, reason, False
    del state.reservations[reservation.id], queue.reservations[reservation]
    del reservation.client.reservations[reservation]
    if reservation.parent:
        del reservation.parent.expansions[reservation]
    if reservation.gang:
        for index in (state.gathering_gangs, state.backed_off, state.victims):
            index.pop(reservation, None)
    if queue.backlog:
        queue.backlog.pop(reservation, None)
        state.backlogs_to_check[queue] = None
    queue.used_ms = state.now_ms
    state.add_event(reservation, cause, True)


def end_all(
    state: State, reservations: dict[Reservation, None], status: Status, cause: Cause, reason: str, cache: bool = True
) -> None:
    """End reservations, youngest first, so that each expansion ends for this reason and not for its parent's."""
    for reservation in list(reversed(reservations)):
        end(state, reservation, status, cause, reason, cache)
