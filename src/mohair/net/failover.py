"""Calls whichever of several servers is the active one."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from mohair.model.errors import MohairError, StandbyError, UnreachableError
from mohair.model.units import format_ms
from mohair.net.client import CONNECT_TIMEOUT_S, Channel
from mohair.wire import pb
from mohair.wire.calls import Call, Request, Response
from mohair.wire.handshake import AnyLogin

T = TypeVar("T")

ELECTION_S = 15.0  # How long a newcomer waits for one of several servers to take over. That usually takes ten.
_RESTART_S = 10.0  # A server that is starting again looks stopped.
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 2.0

log = logging.getLogger(__name__)


class Failover:
    """A call that fails on the way is made again, for `patience_s` at most, so it must be safe to repeat.

    Until a server has answered, the addresses may simply be wrong, and it gives up in seconds unless they
    are `trusted`. `probe` is a quick call that only the active server answers; without one, the active
    server is the one that accepts a connection. `what` and `advice` are for the message. `may_return`
    can tell that the server was stopped on purpose.
    """

    def __init__(
        self,
        channels: Sequence[Channel],
        what: str,
        advice: str = "",
        patience_s: float = 0,
        probe: Callable[[Channel], Awaitable[object]] | None = None,
        trusted: bool = False,
        may_return: Callable[[], bool] = lambda: True,
    ) -> None:
        self.active: Channel | None = None
        self._channels = channels
        self._what = what
        self._advice = advice
        self._patience_s = patience_s
        self._probe = probe
        self._trusted = trusted
        self._may_return = may_return
        self._closings = 0
        self._has_warned = False  # Once for an outage, however many calls wait.

    async def call(self, call: Call[Request, Response], request: Request) -> Response:
        return await self._persist(lambda channel: channel.call(call, request))

    async def long_poll(
        self, call: Call[pb.AwaitRequest, pb.AwaitResponse], request: pb.AwaitRequest, timeout: float
    ) -> bool:
        return await self._persist(lambda channel: channel.long_poll(call, request, timeout))

    async def find(self) -> Channel:
        return await self._persist(lambda channel: asyncio.sleep(0, channel))

    def become(self, caller: AnyLogin) -> None:
        """Later calls are made as this caller."""
        for channel in self._channels:
            channel.caller = caller
            channel.close()

    def close(self) -> None:
        """Calls under way fail. A later one connects again."""
        self._closings += 1
        for channel in self._channels:
            channel.close()

    async def _persist(self, work: Callable[[Channel], Awaitable[T]]) -> T:
        loop = asyncio.get_running_loop()
        deadline, pause_s, closings = None, _FIRST_PAUSE_S, self._closings
        hoped_for = -math.inf
        while self._closings == closings:
            began = loop.time()
            try:
                self.active = channel = self.active or await self._search()
                self._trusted, self._has_warned = True, False
                return await work(channel)
            except (UnreachableError, StandbyError) as error:
                hoped_for = loop.time() if self._may_return() else hoped_for
                is_gone = loop.time() - hoped_for > _RESTART_S
                if self.active and (is_gone or not self._patience_s):
                    self.active = None
                    raise UnreachableError(str(error)) from None
                self.active = None
                if deadline is None:
                    newcomers_s = ELECTION_S if len(self._channels) > 1 else 0
                    deadline = loop.time() + self._patience_s if self._trusted else began + newcomers_s
                if is_gone or loop.time() >= deadline:
                    raise UnreachableError(f"cannot reach {self._what}: {error}{self._advice}") from None
                if self._trusted and not self._has_warned and pause_s < _LONGEST_PAUSE_S <= pause_s * 2:
                    self._has_warned = True
                    left = "as long as it takes" if deadline == math.inf else _left(deadline - loop.time())
                    log.warning("lost %s (%s); waiting %s for it to come back", self._what, error, left)
            await asyncio.sleep(min(pause_s, max(deadline - loop.time(), 0)))
            pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)
        raise UnreachableError(f"the connection to {self._what} was closed")

    async def _search(self) -> Channel:
        """Tries all at once, so that one whose host is down holds nothing up."""
        tries = [asyncio.create_task(self._try(channel)) for channel in self._channels]
        try:
            for outcome in asyncio.as_completed(tries):
                if isinstance(found := await outcome, Channel):
                    return found
        finally:
            for task in tries:
                task.cancel()
            await asyncio.gather(*tries, return_exceptions=True)
        for task in tries:
            if isinstance(refusal := task.result(), MohairError):
                raise refusal
        raise UnreachableError("; ".join(str(task.result()) for task in tries))

    async def _try(self, channel: Channel) -> Channel | MohairError | str:
        """A refusal counts only if no other server will do, since a standby's port may be anyone's."""
        try:
            await channel.connect()
            if self._probe:
                async with asyncio.timeout(CONNECT_TIMEOUT_S):
                    await self._probe(channel)
        except StandbyError:
            return f"{channel.address} is a standby"
        except UnreachableError as error:
            return str(error)
        except TimeoutError:
            channel.close()
            return f"{channel.address} did not answer in {CONNECT_TIMEOUT_S:g}s"
        except MohairError as refusal:
            return refusal
        return channel


def _left(seconds: float) -> str:
    return f"up to {format_ms(round(seconds) * 1000)}"
