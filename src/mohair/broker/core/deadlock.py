"""Frees gangs that each hold a piece of what the other needs, where the cluster has no gangs of its own."""

from mohair.broker.core import admission, indexes
from mohair.broker.core.records import Cause, Status
from mohair.broker.core.state import Reservation, State


def back_off_stalled_gangs(state: State) -> None:
    """If no gathering gang has had a grant for too long, make a random few give everything back."""
    settings = state.settings
    if not settings.breaks_deadlocks or not state.gathering_gangs:
        return
    if state.now_ms - state.gang_progress_ms < settings.stall_limit_ms:
        return
    state.gang_progress_ms = state.now_ms
    parts_to_go = sum(len(gang.parts) for gang in state.gathering_gangs) * settings.back_off_percent / 100
    for gang in sorted(state.gathering_gangs, key=lambda _: state.random()):
        if parts_to_go <= 0:
            break
        parts_to_go -= len(gang.parts)
        _back_off(state, gang)


def bring_back_gangs(state: State) -> None:
    """Place again the gangs whose back-off is over."""
    for gang in [gang for gang, due_ms in state.backed_off.items() if due_ms <= state.now_ms]:
        del state.backed_off[gang]
        state.victims.pop(gang, None)
        gang.status = Status.PENDING
        state.add_event(gang, Cause.BROKER, True)
        admission.place_late(state, gang)


def _back_off(state: State, gang: Reservation) -> None:
    for part in gang.parts:
        indexes.clear_part(state, part, cache=False)
        part.status, part.grant, part.node = Status.PENDING, None, part.ask.node
    gang.granted = 0
    del state.gathering_gangs[gang]
    state.victims[gang] = None
    admission.hold_back(state, gang)
    state.metrics.backed_off_reservations += 1
    state.metrics.backed_off_parts += len(gang.parts)
    state.add_event(gang, Cause.BROKER, True)
