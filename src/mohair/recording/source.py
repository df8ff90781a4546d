"""The calls that a recorder makes. All only read, and they are made one at a time, at a bounded rate."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.model.errors import AuthenticationError, StandbyError, UnreachableError, YarnError
from mohair.model.ids import ContainerId
from mohair.model.records import ApplicationState, AttemptReport, NodeState
from mohair.net.threads import in_thread
from mohair.recording.entries import Container, Kind, Node
from mohair.recording.replies import Row, read_rows
from mohair.system.common import now_ms
from mohair.wire import calls, pb
from mohair.wire.convert import basics, reports

T = TypeVar("T")

_TIMEOUT_S = 30
_APPS = "ws/v1/cluster/apps"
_UNFINISHED = ",".join(state for state in ApplicationState if not state.ended)


class Source:
    """A cluster, of which at most `rate` calls a second are made.

    After a slow call it pauses for as long as that took, so a manager under strain is left alone half of the time.
    """

    def __init__(self, cluster: AsyncClusterClient, rate: int) -> None:
        self.cluster = cluster
        self.session = session_of(cluster)
        self.rate = rate
        self._next_s = 0.0
        self._clock_ahead_ms = 0

    def now_ms(self) -> int:
        """The time on the manager's clock, as far as its applications' ages have shown that."""
        return now_ms() + self._clock_ahead_ms

    async def is_mohair(self) -> bool:
        return await self._paced(self.cluster.is_mohair)

    async def web(self, path: str, query: Mapping[str, object] = {}) -> Any:
        """Get JSON from the active manager's web port."""
        return await self._paced(partial(in_thread, self.session.manager_web_json, path, query))

    async def unfinished(self) -> list[Row]:
        sent_ms, reply = now_ms(), await self.web(_APPS, {"states": _UNFINISHED})
        received_ms, rows = now_ms(), read_rows(reply)
        if made_ms := max((row.at_ms for row in rows if not row.finished_time), default=0):
            self._clock_ahead_ms = min(max(self._clock_ahead_ms, made_ms - received_ms), made_ms - sent_ms)
        return rows

    async def ended_since(self, at_ms: int) -> list[Row]:
        rows = read_rows(await self.web(_APPS, {"finishedTimeBegin": max(at_ms, 1)}))
        return [row for row in rows if row.state.ended]

    async def application(self, application: str) -> Row | None:
        """One application, or None if it is forgotten or hidden. Only RPC tells the former from other trouble."""
        with _unless_refused():
            await self._paced(partial(self.cluster.application, application))
            return next((row for row in read_rows(await self.web(f"{_APPS}/{application}")) if row.started_time), None)
        return None

    async def attempt(self, application: str) -> AttemptReport | None:
        """The application's last attempt, if it has had one."""
        with _unless_refused():
            return next(reversed(await self._paced(partial(self.cluster.attempts, application))), None)
        return None

    async def containers(self, attempt: AttemptReport, with_ended: bool = False) -> list[Container]:
        """An attempt's containers. Only Mohair can list those that have ended."""
        request = pb.GetContainersRequestProto(
            application_attempt_id=basics.attempt_id(attempt.id), include_ended=with_ended
        )
        response = pb.GetContainersResponseProto()
        with _unless_refused():
            response = await self._paced(partial(self.session.manager.call, calls.CONTAINERS, request))
        return [
            Container(
                id=_short_id(each.id),
                kind=Kind(each.size, each.priority, each.execution_type),
                created_ms=max(each.created_ms, 0),
                ended_ms=max(each.finished_ms, 0),
                is_master=each.id == attempt.master_container,
            )
            for each in map(reports.read_container, response.containers)
        ]

    async def nodes(self) -> dict[str, Node]:
        found = await self._paced(partial(self.cluster.nodes, [NodeState.RUNNING]))
        return {str(each.id): Node(str(each.id), each.capacity, each.rack, each.label) for each in found}

    async def _paced(self, call: Callable[[], Awaitable[T]]) -> T:
        clock = asyncio.get_running_loop().time
        await asyncio.sleep(self._next_s - clock())
        began_s = clock()
        self._next_s = began_s + 1 / self.rate
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                answer = await call()
        except TimeoutError:
            raise UnreachableError(f"no manager answered in {_TIMEOUT_S}s") from None
        self._next_s = max(self._next_s, 2 * clock() - began_s)
        return answer


@contextmanager
def _unless_refused() -> Iterator[None]:
    """Ignore the refusal of a call about one application, which may be gone or hidden. It must not stop the rest."""
    try:
        yield
    except (AuthenticationError, StandbyError):
        raise
    except YarnError:
        pass


def _short_id(container: ContainerId) -> str:
    return f"{container.attempt.number}_{container.number}"
