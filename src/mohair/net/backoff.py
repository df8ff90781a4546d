"""The pauses between the tries of anything that is retried or polled."""

import os
from collections.abc import Iterator


def backoff(first_s: float, max_s: float) -> Iterator[float]:
    """Yield pauses that double from `first_s` to `max_s`, for ever.

    Each is cut at random by up to half, so that peers which lost a server together do not return together.
    """
    ceiling_s = first_s
    while True:
        yield ceiling_s * (1 - os.urandom(1)[0] / 512)  # Importing `random` would slow every command's start.
        ceiling_s = min(ceiling_s * 2, max_s)
