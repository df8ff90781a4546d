"""How the manager's core and the scheduler report that their own state is wrong."""

from collections.abc import Callable
from typing import Any

_MAX_SHOWN = 5


class InvariantError(AssertionError):
    """The manager has a bug, and its state can no longer be trusted."""


def expect(subject: object, what: str, kept: object, recounted: object, name: Callable[[Any], str] = str) -> None:
    """Raise `InvariantError` unless the two are equal. Of two sets it shows the difference, by `name`."""
    if kept == recounted:
        return
    if isinstance(kept, set) and isinstance(recounted, set):
        extra, missing = ([name(each) for each in side][:_MAX_SHOWN] for side in (kept - recounted, recounted - kept))
        raise InvariantError(f"{subject}: {what}: extra {extra}, missing {missing}")
    raise InvariantError(f"{subject}: {what}: found {kept}, and a recount gives {recounted}")
