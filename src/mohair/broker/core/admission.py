"""Lets reservations in. Every check comes before the first change, so a refusal leaves nothing behind."""

from collections.abc import Sequence

from mohair.broker.core import checks, clients, queues, reports, statuses, supply
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.inputs import Expand, LookUp, Release, Reserve, Starting, Vet
from mohair.broker.core.records import Ask, Caller, Cause, Locality, PartReport, ReservationReport, Status
from mohair.broker.core.settings import full_name
from mohair.broker.core.state import Client, Part, Queue, Reservation, State


def vet(state: State, call: Vet | Reserve) -> Client:
    if not call.id:
        raise BrokerError(Code.NO_RESERVATION_ID, "the reservation has no id; choose one that is unique")
    client = clients.heard_from(state, call.caller, call.handle)
    if call.user:
        checks.require_name(call.user, "user")
    checks.require_name(call.queue, "queue")
    if call.user and not _may_act_for(state, call.caller, call.user):
        raise BrokerError(Code.USER_NOT_ALLOWED, f"{call.caller.name} may not reserve for {call.user}")
    return client


def reserve(state: State, call: Reserve) -> ReservationReport | Starting:
    client, user = vet(state, call), call.user or call.caller.name
    checks.require_id(call.id, "id")
    if type(call.gang) is not bool:
        raise checks.illegal(f"gang is {checks.shown(call.gang)}, and must be true or false")
    asks = checks.read_asks(state, call.asks)
    if known := state.reservations.get(call.id):
        same = (known.user, known.queue.name, known.gang) == (user, full_name(call.queue), call.gang)
        return _repeated(known, same and not known.parent, client, asks)
    checks.require_nodes(state, asks, ())
    queue = queues.opened(state, call.queue)
    if not queue.sizing:
        return Starting(queue.master)
    return _admit(state, Reservation(call.id, client, user, queue, call.gang, None, state.now_ms), asks, ())


def expand(state: State, call: Expand) -> ReservationReport:
    if not call.id:
        raise BrokerError(Code.NO_EXPANSION_ID, "the expansion has no id; choose one that is unique")
    client = clients.heard_from(state, call.caller, call.handle)
    checks.require_id(call.id, "id")
    checks.require_id(call.parent, "parent")
    asks = checks.read_asks(state, [call.ask])
    if not (parent := state.reservations.get(call.parent)):
        raise BrokerError(Code.UNKNOWN_PARENT, f"there is no reservation {call.parent}; it may have ended")
    if parent.client.caller != call.caller.name and not _may_act_for(state, call.caller, parent.user):
        raise BrokerError(Code.NOT_OWNER, f"{call.caller.name} may not expand a reservation of another user")
    if parent.parent:
        raise BrokerError(Code.PARENT_IS_EXPANSION, f"{parent.id} is an expansion; expand {parent.parent.id}")
    if parent.status is not Status.ALLOCATED:
        raise BrokerError(Code.PARENT_NOT_ALLOCATED, f"{parent.id} is not ALLOCATED yet")
    if known := state.reservations.get(call.id):
        return _repeated(known, known.parent is parent, client, asks)
    beside = [part for each in (parent, *parent.expansions) for part in each.parts if not part.status.ended]
    checks.require_nodes(state, asks, beside)
    expansion = Reservation(call.id, client, parent.user, parent.queue, False, parent, state.now_ms)
    return _admit(state, expansion, asks, beside)


def release(state: State, call: Release) -> ReservationReport | None:
    if not (reservation := _owned(state, call)):
        return None
    statuses.end(state, reservation, Status.RELEASED, Cause.CLIENT)
    return reports.publish(state)[-1]  # Its expansions come first.


def look_up(state: State, call: LookUp) -> ReservationReport | None:
    return reports.for_owner(reservation) if (reservation := _owned(state, call)) else None


def advance_lines(state: State) -> None:
    """Slots that were freed in this step go to those who have waited longest."""
    thinned, state.thinned = state.thinned, {}
    for queue in thinned:
        while queue.line and queue.placed < queue.settings.most_placed:
            reservation, _ = queue.line.popitem(last=False)
            reservation.queued = False
            if _is_held_back(state, reservation):
                hold_back(state, reservation)
            state.note(reservation, Cause.BROKER, reservation.status is Status.BACKED_OFF)
            if reservation.status is Status.PENDING:
                place_late(state, reservation)


def hold_back(state: State, gang: Reservation) -> None:
    """It keeps its slot, so the throttle cannot refuse it when it returns."""
    least_ms, most_ms = state.settings.back_off_least_ms, state.settings.back_off_most_ms
    state.backed_off[gang] = state.now_ms + least_ms + int(state.draw() * (most_ms - least_ms))
    gang.status, gang.was_backed_off = Status.BACKED_OFF, True


def place_late(state: State, reservation: Reservation) -> None:
    """Its call was answered long ago, so a failure is told as an event."""
    for part in reservation.parts:
        if part.ask.locality is Locality.MUST and part.node not in state.nodes:
            failure = BrokerError(Code.NODE_GONE, f"the node {part.node} is no longer running")
            statuses.end(state, reservation, Status.REJECTED, Cause.BROKER, str(failure))
            return
    supply.place(state, reservation)


def _admit(state: State, reservation: Reservation, asks: list[Ask], beside: Sequence[Part]) -> ReservationReport:
    queue = reservation.queue
    reservation.queued = _must_wait(queue)
    plans = checks.plan(state, queue, asks, beside)
    reservation.parts = [
        Part(reservation, PartReport(ask.id, ask, Status.PENDING), checks.size_of(ask), ask.node, plan)
        for ask, plan in zip(asks, plans, strict=True)
    ]
    reservation.live = len(asks)
    state.reservations[reservation.id] = reservation
    queue.reservations[reservation] = reservation.client.reservations[reservation] = None
    if reservation.parent:
        reservation.parent.expansions[reservation] = None
    if reservation.queued:
        queue.line[reservation] = None
    elif _is_held_back(state, reservation):
        hold_back(state, reservation)
    state.note(reservation, Cause.CLIENT, True)
    [report] = reports.publish(state)  # The echo comes before any grant from the cache.
    if not reservation.queued and reservation.status is Status.PENDING:
        supply.place(state, reservation)
        [report] = reports.publish(state) or [report]
    return report


def _must_wait(queue: Queue) -> bool:
    limits = queue.settings
    if not limits.throttles or (not queue.line and queue.placed < limits.most_placed):
        return False
    if len(queue.line) >= limits.most_queued:
        message = f"{queue.name} has its limit of {limits.most_placed} reservations placed and {len(queue.line)} queued"
        raise BrokerError(Code.QUEUE_FULL, message)
    return True


def _is_held_back(state: State, reservation: Reservation) -> bool:
    """Only victims hold newcomers back. If newcomers did too, a steady flow of them would never end it."""
    return reservation.gang and bool(state.victims)


def _repeated(known: Reservation, same: bool, client: Client, asks: list[Ask]) -> ReservationReport:
    if not same or known.client is not client or [part.ask for part in known.parts] != asks:
        raise checks.illegal(f"the id {known.id} is in use for a different reservation")
    return reports.for_owner(known)


def _may_act_for(state: State, caller: Caller, user: str) -> bool:
    return caller.admin or caller.name == user or caller.name in state.settings.proxy_users


def _owned(state: State, call: Release | LookUp) -> Reservation | None:
    client = clients.heard_from(state, call.caller, call.handle)
    reservation = state.reservations.get(call.id)
    if reservation and reservation.client is not client:
        raise BrokerError(Code.NOT_OWNER, f"{call.id} is another client's reservation")
    return reservation
