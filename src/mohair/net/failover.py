"""Calls whichever of several servers is the active one."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from msgspec import Struct

from mohair.model.errors import MohairError, StandbyError, UnreachableError
from mohair.model.units import format_ms
from mohair.net.backoff import backoff
from mohair.net.client import CONNECT_TIMEOUT_S, Channel
from mohair.wire import pb
from mohair.wire.calls import Call, Request, Response
from mohair.wire.handshake import AnyLogin

T = TypeVar("T")

ELECTION_S = 15.0  # How long a new client waits for one of several servers to take over. That usually takes ten.
_RESTART_S = 10.0  # A server that is starting again looks stopped.
_WARN_AFTER_S = 1.5

log = logging.getLogger(__name__)


class Failover(Struct):
    """Makes calls at the active one of several servers, and retries them while there is none.

    A call that fails on the way is made again, for `patience_s` at most, so it must be safe to repeat.
    Until a server has answered, the addresses may simply be wrong, and it gives up in seconds unless they
    are `trusted`. `probe` is a quick call that only the active server answers; without one, the active
    server is the one that accepts a connection. `what` and `advice` are for the message. `may_return`
    can tell that the server was stopped on purpose.
    """

    channels: Sequence[Channel]
    what: str
    advice: str = ""
    patience_s: float = 0
    probe: Callable[[Channel], Awaitable[object]] | None = None
    trusted: bool = False
    may_return: Callable[[], bool] = lambda: True
    active: Channel | None = None
    _close_count: int = 0
    _has_warned: bool = False  # Once for an outage, however many calls wait.

    async def call(self, call: Call[Request, Response], request: Request) -> Response:
        return await self._retry(lambda channel: channel.call(call, request))

    async def long_poll(
        self, call: Call[pb.AwaitRequest, pb.AwaitResponse], request: pb.AwaitRequest, timeout: float
    ) -> bool:
        return await self._retry(lambda channel: channel.long_poll(call, request, timeout))

    async def find(self) -> Channel:
        """Return the channel to the active server."""
        return await self._retry(lambda channel: asyncio.sleep(0, channel))

    def become(self, caller: AnyLogin) -> None:
        """Make later calls as this caller."""
        for channel in self.channels:
            channel.caller = caller
            channel.close()

    def close(self) -> None:
        """Close the connections. Calls under way fail, and a later one connects again."""
        self._close_count += 1
        for channel in self.channels:
            channel.close()

    async def _retry(self, work: Callable[[Channel], Awaitable[T]]) -> T:
        loop = asyncio.get_running_loop()
        deadline, close_count = None, self._close_count
        expected_at = -math.inf  # When the server last seemed likely to return.
        while self._close_count == close_count:
            began = loop.time()
            try:
                self.active = channel = self.active or await self._search()
                self.trusted, self._has_warned = True, False
                return await work(channel)
            except (UnreachableError, StandbyError) as error:
                expected_at = loop.time() if self.may_return() else expected_at
                is_gone = loop.time() - expected_at > _RESTART_S
                if self.active and (is_gone or not self.patience_s):
                    self.active = None
                    raise UnreachableError(str(error)) from None
                self.active = None
                if deadline is None:
                    failed_at, pauses = loop.time(), backoff(0.1, 2)
                    election_s = ELECTION_S if len(self.channels) > 1 else 0
                    deadline = failed_at + self.patience_s if self.trusted else began + election_s
                if is_gone or loop.time() >= deadline:
                    raise UnreachableError(f"cannot reach {self.what}: {error}{self.advice}") from None
                if self.trusted and not self._has_warned and loop.time() - failed_at >= _WARN_AFTER_S:
                    self._has_warned = True
                    left = _left(deadline - loop.time())
                    log.warning("lost %s (%s); waiting %s for it to come back", self.what, error, left)
            await asyncio.sleep(min(next(pauses), max(deadline - loop.time(), 0)))
        raise UnreachableError(f"the connection to {self.what} was closed")

    async def _search(self) -> Channel:
        """Find the active server. All are tried at once, so that one whose host is down holds nothing up."""
        tries = [asyncio.create_task(self._try(channel)) for channel in self.channels]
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
        """Return the channel if its server is active, and otherwise its refusal or why it is absent.

        A refusal counts only if no other server will do, since a standby's port may be anyone's.
        """
        try:
            await channel.connect()
            if self.probe:
                async with asyncio.timeout(CONNECT_TIMEOUT_S):
                    await self.probe(channel)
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
    return "as long as it takes" if seconds == math.inf else f"up to {format_ms(round(seconds) * 1000)}"
