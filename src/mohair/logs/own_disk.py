"""Lets the local cluster's own user take a backlog of logs from the disk, since RPC copies each byte a dozen times."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from mohair.config.discovery import LOGS_DIRECTORY
from mohair.logs.files import LogFiles
from mohair.model.errors import LogsMissingError
from mohair.net.session import Session

T = TypeVar("T")

_BETWEEN_CALLS_S = 1.0


class OwnDisk:
    """Makes some reads of one application's logs here. On any other cluster it makes none.

    That is only for a second after the node has given all that a read asked for, and only if the disk does so too. So
    the node still decides who may read, knows of a reader whose logs it must not prune, and reports any end or error.
    """

    def __init__(self, session: Session) -> None:
        state_dir = None if session.identity.proof else session.endpoints.state_dir
        self._files = LogFiles(state_dir / LOGS_DIRECTORY) if state_dir else None
        self._until_s = 0.0

    async def read(
        self, here: Callable[[LogFiles], T], by_node: Callable[[], Awaitable[T]], is_full: Callable[[T], bool]
    ) -> T:
        if self._files and time.monotonic() < self._until_s:
            with suppress(LogsMissingError):
                if is_full(found := await asyncio.to_thread(here, self._files)):
                    return found
            self._until_s = 0.0
        if is_full(found := await by_node()):
            self._until_s = time.monotonic() + _BETWEEN_CALLS_S
        return found
