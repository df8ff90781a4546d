"""Makes the frozen reports and events that clients and admins see."""

from msgspec.structs import replace

from mohair.broker.core import records
from mohair.broker.core.effects import Notify
from mohair.broker.core.records import Cause, Event, Overview, PartReport, ReservationReport, Status
from mohair.broker.core.state import Part, Queue, Reservation, State
from mohair.model.queue_names import full_path

FILTERS = ("queue", "node", "handle", "reservation")


def publish(state: State) -> list[ReservationReport]:
    """Send one event for each reservation that has changed, and return their reports."""
    published = []
    for reservation, todo in state.pending_events.items():
        client, cause = reservation.client, todo.cause
        client.events += 1
        reservation.version = client.events
        report = for_owner(reservation)
        event = Event(client.events, report, todo.status_changed, tuple(todo.parts), cause, cause is Cause.CLIENT)
        state.effects.append(Notify(client.handle, event))
        published.append(report)
    state.metrics.events += len(published)
    state.pending_events.clear()
    return published


def for_owner(reservation: Reservation) -> ReservationReport:
    """A reservation as its client sees it. A gang shows none of its grants until it has had them all."""
    if not reservation.gang or reservation.allocated_ms >= 0:
        return for_admin(reservation)
    parts = [replace(p.report, status=p.status) if p.status.ended else p.report for p in reservation.parts]
    return _report(reservation, Status.PENDING if reservation.status is Status.PARTIAL else reservation.status, parts)


def for_admin(reservation: Reservation) -> ReservationReport:
    """A reservation as it really is."""
    return _report(reservation, reservation.status, [_part(part) for part in reservation.parts])


def overview(state: State) -> Overview:
    clients = tuple(
        records.ClientReport(c.handle, c.id, c.address, c.caller, c.heard_ms, tuple(each.id for each in c.reservations))
        for c in state.clients.values()
    )
    reservations = tuple(map(for_admin, state.reservations.values()))
    return Overview(tuple(state.nodes.values()), queues(state), clients, reservations)


def filtered(whole: Overview, by: str, value: str) -> Overview | None:
    """The overview with only the reservations that match one of `FILTERS`. None if `value` names nothing."""
    owned = {client.handle: set(client.reservations) for client in whole.clients}
    match by:
        case "queue" if any(queue.name == full_path(value) for queue in whole.queues):
            kept = [each for each in whole.reservations if each.queue == full_path(value)]
        case "node" if any(node.name == value for node in whole.nodes):
            kept = [each for each in whole.reservations if any((p.node or p.ask.node) == value for p in each.parts)]
        case "handle" if value in owned:
            kept = [each for each in whole.reservations if each.id in owned[value]]
        case "reservation" if any(each.id == value for each in whole.reservations):
            kept = [each for each in whole.reservations if value in (each.id, each.parent)]
        case _:
            return None
    return replace(whole, reservations=tuple(kept))


def queues(state: State) -> tuple[records.QueueReport, ...]:
    return tuple(_queue(state, queue) for queue in state.queues.values() if queue.planner)


def _queue(state: State, queue: Queue) -> records.QueueReport:
    return records.QueueReport(
        name=queue.name,
        core=state.settings.is_core(queue.name),
        caches=queue.settings.caches,
        reservations=len(queue.reservations),
        parts=sum(reservation.live for reservation in queue.reservations),
        placed=queue.placed,
        queued=len(queue.backlog),
        waiting=len(queue.requests),
        cached=sum(len(idle) for by_node in queue.idle.values() for idle in by_node.values()),
        hit_ratio_1m=queue.metrics.hit_ratio(state.now_ms, 60),
        hit_ratio_5m=queue.metrics.hit_ratio(state.now_ms, 300),
    )


def _part(part: Part) -> PartReport:
    report = part.grant or part.report
    return report if report.status is part.status else replace(report, status=part.status)


def _report(reservation: Reservation, status: Status, parts: list[PartReport]) -> ReservationReport:
    return ReservationReport(
        reservation.id,
        status,
        tuple(parts),
        reservation.user,
        reservation.queue.name,
        reservation.gang,
        reservation.parent.id if reservation.parent else None,
        reservation.queued,
        reservation.was_backed_off,
        reservation.placed_ms,
        reservation.allocated_ms,
        reservation.reason,
        reservation.version,
    )
