"""The rules that a staging directory and a manager's store share: how content is named, and when files expire."""

from collections.abc import Awaitable, Callable
from enum import StrEnum

from mohair.model.errors import ApplicationNotFoundError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState

DAY_S = 86_400
DIGEST_DIGITS = 32  # A cached file is named by this much of its SHA-256, in hexadecimal.


class Liveness(StrEnum):
    """Whether an application still needs its files. Managers send each other these values."""

    LIVE = "living"
    ENDED = "over"
    UNKNOWN = "unknown"  # Forgotten long ago, or about to be submitted.


async def liveness_of(application: str, state_of: Callable[[ApplicationId], Awaitable[ApplicationState]]) -> Liveness:
    """Look up the application after which a directory is named."""
    try:
        state = await state_of(ApplicationId.parse(application))
    except ApplicationNotFoundError:
        return Liveness.UNKNOWN
    return Liveness.ENDED if state.ended else Liveness.LIVE


def has_expired(liveness: Liveness | None, idle_s: float, keep_s: float = 0) -> bool:
    """Whether to remove an application's files. An unknown one's are kept for `keep_s`, and at least a day.

    A `liveness` of None means that no manager could be asked.
    """
    return liveness is Liveness.ENDED or (liveness is Liveness.UNKNOWN and idle_s > max(keep_s, DAY_S))
