"""Hadoop's placement processor, under which a scheduling request is placed within a few calls or else rejected.

Each request stands alone, even beside another with its key. It is tried at each of its master's calls, and is not
pending in between, so nothing is reserved or preempted for it.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from mohair.manager.core import applications
from mohair.manager.core.state import Application, Attempt, State, UnplacedAsk
from mohair.model.errors import InvalidResourceRequestError
from mohair.model.requests import Ask, RejectionReason


def check_volume(state: State, attempt: Attempt, asks: Sequence[Ask]) -> None:
    if (count := len(attempt.unplaced) + sum(bool(ask.rule) for ask in asks)) > state.settings.max_asks:
        raise InvalidResourceRequestError(
            f"{attempt.id.application} would have {count} scheduling requests to place, and the limit is "
            f"{state.settings.max_asks} (mohair.application.max-asks)"
        )


def take(attempt: Attempt, sent: Sequence[Ask], checked: Sequence[Ask]) -> list[Ask]:
    """Keep the scheduling requests among a call's asks for `try_all`, and return the other asks."""
    pairs = zip(sent, checked, strict=True)
    attempt.unplaced += [UnplacedAsk(own, ask) for own, ask in pairs if ask.rule and ask.count > 0]
    return [ask for ask in checked if not ask.rule]


def try_all(state: State, app: Application, attempt: Attempt) -> tuple[tuple[RejectionReason, Ask], ...]:
    """Try each request in the order of its coming, and return what is left of those that have had their last try."""
    assert app.scheduler_app
    scheduler, rejected = state.scheduler, []
    requests, attempt.unplaced = attempt.unplaced, []
    for request in requests:
        ask, has_node = request.ask, True
        if ask.key not in app.scheduler_app.asks:  # Or it would replace an ordinary ask.
            scheduler.update(app.scheduler_app, [ask])
            applications.place(state)
            if not (left := app.scheduler_app.asks.get(ask.key)):
                continue
            ask, has_node = replace(ask, count=left.count), left.has_room_somewhere()
            scheduler.update(app.scheduler_app, [replace(ask, count=0)])
        if state.is_placing:  # The scheduler may not have come to it, so the try does not count.
            attempt.unplaced.append(UnplacedAsk(request.sent, ask, request.tries))
        elif request.tries + 1 < state.settings.placement_tries:
            attempt.unplaced.append(UnplacedAsk(request.sent, ask, request.tries + 1))
        else:
            reason = RejectionReason.COULD_NOT_SCHEDULE_ON_NODE if has_node else RejectionReason.COULD_NOT_PLACE_ON_NODE
            rejected.append((reason, replace(request.sent, size=ask.size, count=ask.count)))
    return tuple(rejected)
