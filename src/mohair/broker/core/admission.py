"""Lets reservations in. Every check comes before the first change, so a refusal leaves nothing behind."""

from collections.abc import Sequence

from mohair.broker.core import checks, clients, queues, reports, statuses, supply
from mohair.broker.core.errors import BrokerError, Code
from mohair.broker.core.inputs import Expand, LookUp, Release, Reserve, Starting
from mohair.broker.core.records import Ask, Caller, Cause, Locality, PartReport, ReservationReport, Status
from mohair.broker.core.state import Client, Part, Queue, Reservation, State
from mohair.model.queue_names import full_path


def precheck(state: State, call: Reserve) -> Client:
    """Check a reservation's caller, user and queue name, and return its client."""
    if not call.id:
        raise BrokerError(Code.NO_RESERVATION_ID, "the reservation has no id; choose one that is unique")
    client = clients.renew_lease(state, call)
    if call.user:
        checks.require_name(call.user, "user")
    checks.require_name(call.queue, "queue")
    if call.user and not _may_act_for(state, call.caller, call.user):
        raise BrokerError(Code.USER_NOT_ALLOWED, f"{call.caller.name} may not reserve for {call.user}")
    return client


def reserve(state: State, call: Reserve) -> ReservationReport | Starting:
    """Admit a reservation, or say that its queue's master must start first."""
    client, user = precheck(state, call), call.user or call.caller.name
    checks.require_id(call.id, "id")
    if type(call.gang) is not bool:
        raise checks.illegal(f"gang is {checks.shown(call.gang)}, and must be true or false")
    asks = checks.read_asks(state, call.asks)
    if known := state.reservations.get(call.id):
        same = (known.user, known.queue.name, known.gang) == (user, full_path(call.queue), call.gang)
        return _answer_repeat(known, same and not known.parent, client, asks)
    checks.require_nodes(state, asks, ())
    queue = queues.get_or_open(state, call.queue)
    if not queue.planner:
        return Starting(queue.master)
    return _admit(state, Reservation(call.id, client, user, queue, call.gang, None, state.now_ms), asks, ())


def expand(state: State, call: Expand) -> ReservationReport:
    """Admit an expansion, which is a reservation of one part in its parent's queue."""
    if not call.id:
        raise BrokerError(Code.NO_EXPANSION_ID, "the expansion has no id; choose one that is unique")
    client = clients.renew_lease(state, call)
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
        return _answer_repeat(known, known.parent is parent, client, asks)
    related = [part for each in (parent, *parent.expansions) for part in each.parts if not part.status.ended]
    checks.require_nodes(state, asks, related)
    expansion = Reservation(call.id, client, parent.user, parent.queue, False, parent, state.now_ms)
    return _admit(state, expansion, asks, related)


def release(state: State, call: Release) -> ReservationReport | None:
    if not (reservation := _own_reservation(state, call)):
        return None
    statuses.end(state, reservation, Status.RELEASED, Cause.CLIENT)
    return reports.publish(state)[-1]  # Its expansions come first.


def look_up(state: State, call: LookUp) -> ReservationReport | None:
    return reports.for_owner(reservation) if (reservation := _own_reservation(state, call)) else None


def advance_backlogs(state: State) -> None:
    """Give the throttle's slots that were freed in this step to the reservations that have waited longest."""
    to_check, state.backlogs_to_check = state.backlogs_to_check, {}
    for queue in to_check:
        while queue.backlog and queue.placed < queue.settings.max_placed:
            reservation, _ = queue.backlog.popitem(last=False)
            reservation.queued = False
            if _is_held_back(state, reservation):
                hold_back(state, reservation)
            state.add_event(reservation, Cause.BROKER, reservation.status is Status.BACKED_OFF)
            if reservation.status is Status.PENDING:
                place_late(state, reservation)


def hold_back(state: State, gang: Reservation) -> None:
    """Keep a gang out of the cluster for a random time. It keeps its slot, so the throttle cannot refuse it later."""
    min_ms, max_ms = state.settings.back_off_min_ms, state.settings.back_off_max_ms
    state.backed_off[gang] = state.now_ms + min_ms + int(state.random() * (max_ms - min_ms))
    gang.status, gang.was_backed_off = Status.BACKED_OFF, True


def place_late(state: State, reservation: Reservation) -> None:
    """Place a reservation that was kept back. Its call was answered long ago, so a failure is told as an event."""
    for part in reservation.parts:
        if part.ask.locality is Locality.MUST and part.node not in state.nodes:
            failure = BrokerError(Code.NODE_GONE, f"the node {part.node} is no longer running")
            statuses.end(state, reservation, Status.REJECTED, Cause.BROKER, str(failure))
            return
    supply.place(state, reservation)


def _admit(state: State, reservation: Reservation, asks: list[Ask], related: Sequence[Part]) -> ReservationReport:
    queue = reservation.queue
    reservation.queued = _is_throttled(queue)
    plans = checks.plan(state, queue, asks, related)
    reservation.parts = [
        Part(reservation, ask, PartReport(ask.id, ask, Status.PENDING), checks.size_of(ask), ask.node, plan)
        for ask, plan in zip(asks, plans, strict=True)
    ]
    reservation.live = len(asks)
    state.reservations[reservation.id] = reservation
    queue.reservations[reservation] = reservation.client.reservations[reservation] = None
    if reservation.parent:
        reservation.parent.expansions[reservation] = None
    if reservation.queued:
        queue.backlog[reservation] = None
    elif _is_held_back(state, reservation):
        hold_back(state, reservation)
    state.add_event(reservation, Cause.CLIENT, True)
    [report] = reports.publish(state)  # The echo comes before any grant from the cache.
    if not reservation.queued and reservation.status is Status.PENDING:
        supply.place(state, reservation)
        [report] = reports.publish(state) or [report]
    return report


def _is_throttled(queue: Queue) -> bool:
    """Whether a new reservation must wait in the queue's backlog. Raises if that is full too."""
    options = queue.settings
    if not options.throttles or (not queue.backlog and queue.placed < options.max_placed):
        return False
    if len(queue.backlog) >= options.max_queued:
        limit = f"{options.max_placed} reservations placed and {len(queue.backlog)} queued"
        raise BrokerError(Code.QUEUE_FULL, f"{queue.name} has its limit of {limit}")
    return True


def _is_held_back(state: State, reservation: Reservation) -> bool:
    """Whether a gang that is about to be placed must wait for a back-off to end.

    Only victims hold new gangs back. If new gangs did too, a steady flow of them would never end it.
    """
    return reservation.gang and bool(state.victims)


def _answer_repeat(known: Reservation, same: bool, client: Client, asks: list[Ask]) -> ReservationReport:
    """Answer a call whose id is in use: with that reservation if the call is the same, and otherwise refuse."""
    if not same or known.client is not client or [part.ask for part in known.parts] != asks:
        raise checks.illegal(f"the id {known.id} is in use for a different reservation")
    return reports.for_owner(known)


def _may_act_for(state: State, caller: Caller, user: str) -> bool:
    return caller.admin or caller.name == user or caller.name in state.settings.proxy_users


def _own_reservation(state: State, call: Release | LookUp) -> Reservation | None:
    client = clients.renew_lease(state, call)
    reservation = state.reservations.get(call.id)
    if reservation and reservation.client is not client:
        raise BrokerError(Code.NOT_OWNER, f"{call.id} is another client's reservation")
    return reservation
