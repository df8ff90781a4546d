"""Ties a broker to the process that made it."""

import os

from mohair.model.errors import InputError


class OwnProcess:
    """Detects a fork.

    A forked child has a copy of the state and shares the sockets, so it would hand out room a second time.
    """

    def __init__(self) -> None:
        self._pid = os.getpid()

    def is_this(self) -> bool:
        return os.getpid() == self._pid

    def require(self) -> None:
        if not self.is_this():
            raise InputError(
                "this broker was made before the process forked; make one in each process, "
                "or run `mohair broker` and call Broker.connect() after the fork"
            )
