"""How the fate of a part decides that of its reservation."""

from mohair.broker.core import indexes
from mohair.broker.core.records import Cause, PartReport, Status
from mohair.broker.core.state import Part, Reservation, State


def part_granted(state: State, part: Part) -> None:
    """It has its last container. A gang's owner hears nothing until every part has."""
    reservation, now_ms = part.reservation, state.now_ms
    meters, waited_s = reservation.queue.meters, (now_ms - reservation.placed_ms) / 1000
    memory_mib = vcores = 0
    for holding in part.holdings:
        memory_mib += holding.size.memory_mib
        vcores += holding.size.vcores
    containers = tuple([holding.container for holding in part.holdings])
    part.status = Status.ALLOCATED
    part.grant = PartReport(part.report.id, part.ask, part.status, part.node, memory_mib, vcores, now_ms, containers)
    reservation.granted += 1
    meters.part_latency.observe(waited_s)
    if reservation.granted == len(reservation.parts):
        reservation.status, reservation.allocated_ms = Status.ALLOCATED, now_ms
        meters.reservation_latency.observe(waited_s)
        state.watched.pop(reservation, None)
        state.note(reservation, Cause.CLUSTER, True, *(reservation.parts if reservation.gang else (part,)))
    else:
        was, reservation.status = reservation.status, Status.PARTIAL
        if not reservation.gang:
            state.note(reservation, Cause.CLUSTER, was is not Status.PARTIAL, part)


def part_failed(state: State, part: Part, status: Status, reason: str) -> None:
    """One of its containers was refused, preempted or lost. The others are not trusted to the cache."""
    reservation, rejected = part.reservation, status is Status.REJECTED
    indexes.strip(state, part, cache=False)
    reservation.granted -= part.status is Status.ALLOCATED
    reservation.live -= 1
    part.status, reservation.reason = status, reason
    if reservation.gang:
        fatal = reservation.status is not Status.ALLOCATED
    else:
        fatal = reservation.status is Status.PENDING and not rejected
    if fatal or not reservation.live:
        end(state, reservation, status, Cause.CLUSTER, reason)
    if rejected or not reservation.status.ended:
        state.note(reservation, Cause.CLUSTER, False, part)


def end(
    state: State, reservation: Reservation, status: Status, cause: Cause, reason: str = "", cache: bool = True
) -> None:
    """The one way out. Parts that were still live are LOST with a lost master, and otherwise RELEASED."""
    queue = reservation.queue
    for expansion in list(reservation.expansions):
        own_call = cause is Cause.CLIENT and expansion.client is reservation.client
        why = cause if own_call or cause is Cause.ADMIN else Cause.PARENT
        end(state, expansion, Status.RELEASED, why, f"its parent is {status}", cache)
    cut_off = status is Status.LOST and queue.master not in state.by_master
    for part in reservation.parts:
        if not part.status.ended:
            indexes.strip(state, part, cache)
            part.status = Status.LOST if cut_off else Status.RELEASED
    reservation.status, reservation.reason, reservation.queued = status, reason, False
    del state.reservations[reservation.id], queue.reservations[reservation]
    del reservation.client.reservations[reservation]
    if reservation.parent:
        del reservation.parent.expansions[reservation]
    if reservation.gang:
        for index in (state.watched, state.backed_off, state.victims):
            index.pop(reservation, None)
    if queue.line:
        queue.line.pop(reservation, None)
        state.thinned[queue] = None
    queue.used_ms = state.now_ms
    state.note(reservation, cause, True)


def end_all(
    state: State, reservations: list[Reservation], status: Status, cause: Cause, reason: str, cache: bool = True
) -> None:
    """Youngest first, so that each expansion ends for this reason and not for its parent's."""
    for reservation in reversed(reservations):
        end(state, reservation, status, cause, reason, cache)
