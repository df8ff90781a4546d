"""Frees gangs that each hold a piece of what the other needs, where the cluster has no gangs of its own."""

from mohair.broker.core import admission, indexes
from mohair.broker.core.records import Cause, Status
from mohair.broker.core.state import Reservation, State


def back_off_stalled_gangs(state: State) -> None:
    settings = state.settings
    if not settings.breaks_deadlocks or not state.watched:
        return
    if state.now_ms - state.gang_progress_ms < settings.stall_limit_ms:
        return
    state.gang_progress_ms = state.now_ms
    share = sum(len(gang.parts) for gang in state.watched) * settings.back_off_percent / 100
    for gang in sorted(state.watched, key=lambda _: state.draw()):
        if share <= 0:
            break
        share -= len(gang.parts)
        _back_off(state, gang)


def bring_back_gangs(state: State) -> None:
    for gang in [gang for gang, due_ms in state.backed_off.items() if due_ms <= state.now_ms]:
        del state.backed_off[gang]
        state.victims.pop(gang, None)
        gang.status = Status.PENDING
        state.note(gang, Cause.BROKER, True)
        admission.place_late(state, gang)


def _back_off(state: State, gang: Reservation) -> None:
    for part in gang.parts:
        indexes.strip(state, part, cache=False)
        part.status, part.grant, part.node = Status.PENDING, None, part.ask.node
    gang.granted = 0
    del state.watched[gang]
    state.victims[gang] = None
    admission.hold_back(state, gang)
    state.meters.backed_off_reservations += 1
    state.meters.backed_off_parts += len(gang.parts)
    state.note(gang, Cause.BROKER, True)
