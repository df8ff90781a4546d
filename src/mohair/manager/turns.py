"""Lets long work on the event loop take turns with heartbeats."""

import asyncio
import time

_TURN_S = 0.005


class Turns:
    """Call `pause` between the steps of some work. Other work then runs, if this has had its turn."""

    def __init__(self) -> None:
        self._until_s = time.monotonic() + _TURN_S

    async def pause(self) -> None:
        if time.monotonic() > self._until_s:
            await asyncio.sleep(0)
            self._until_s = time.monotonic() + _TURN_S
