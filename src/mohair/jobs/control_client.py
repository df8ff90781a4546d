"""Finds a job's master through the manager, again after each restart, and calls it."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress

from mohair.client.cluster import AsyncClusterClient
from mohair.jobs.control_protocol import MAX_WAIT_S, ControlConnection, Event, Reply, Request, Verb
from mohair.jobs.failures import of_application
from mohair.jobs.plan import APPLICATION_TYPE
from mohair.model.errors import InputError, MohairError, UnreachableError, WaitTimeoutError
from mohair.model.ids import Address, ApplicationId
from mohair.model.records import ApplicationReport, ApplicationState, FinalStatus
from mohair.net.backoff import backoff

PATIENCE_S = 60.0

_ANSWER_S = 15.0  # What a master is given beyond the timeout.
_FIRST_CONTACT_S = 15.0
_FIRST_PAUSE_S = 0.02
_IDLE_S = 5.0


class JobEndedError(MohairError):
    """The job is over, so what was asked of it cannot be done. `report` says how it ended."""

    report: ApplicationReport

    def __init__(self, report: ApplicationReport) -> None:
        how = {FinalStatus.SUCCEEDED: "has ended", FinalStatus.KILLED: "was killed"}.get(report.final_status, "failed")
        super().__init__(f"{report.id} {how}. {of_application(report).summary}".strip())
        self.report = report

    def __reduce__(self) -> tuple[type, tuple[ApplicationReport]]:
        return type(self), (self.report,)


class JobFailedError(JobEndedError):
    """The job has failed, or was killed."""


def ended(report: ApplicationReport) -> JobEndedError:
    """Return the error to raise for a job that has ended."""
    return (JobEndedError if report.final_status is FinalStatus.SUCCEEDED else JobFailedError)(report)


class ControlClient:
    """A client of one job's master. `address` is where the master was last known to be."""

    def __init__(
        self, cluster: AsyncClusterClient, application: ApplicationId, key: bytes, address: Address | None = None
    ) -> None:
        self._cluster = cluster
        self._application = application
        self._key = key
        self._address = address
        self._loop: asyncio.AbstractEventLoop | None = None
        self._idle: dict[ControlConnection, asyncio.TimerHandle] = {}
        self._following: ControlConnection | None = None

    async def call(self, request: Request, timeout: float = PATIENCE_S) -> Reply:
        """Send a request, waiting up to `timeout` for there to be a master.

        Every request is harmless if it is made twice.
        """
        deadline = asyncio.get_running_loop().time() + timeout
        try:
            async with asyncio.timeout(None if math.isinf(timeout) else timeout + _ANSWER_S) as limit:
                reply = await self._call(request, deadline)
        except TimeoutError:
            if not limit.expired():
                raise
            raise WaitTimeoutError(f"the master of {self._application} did not answer in time") from None
        if reply.refusal:
            raise InputError(reply.refusal)
        return reply

    async def wait_for(self, key: str, timeout: float) -> bytes:
        """Wait until a key of the job's store has a value, and return that."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while True:
            left_s = max(deadline - loop.time(), 0)
            reply = await self.call(Request(Verb.GET, key, wait_s=min(left_s, MAX_WAIT_S)), left_s)
            if reply.value is not None:
                return reply.value
            if loop.time() >= deadline:
                raise WaitTimeoutError(f"the key {key!r} of {self._application} was not set within {timeout:g}s")

    async def events(self) -> AsyncIterator[Event]:
        """Yield a followed job's events, up to its outcome. The master then waits for `goodbye`.

        Raises UnreachableError if the master runs, and this machine has never been able to connect to it.
        """
        heard: Counter[Address | None] = Counter()
        while True:
            patience_s = math.inf if heard else _FIRST_CONTACT_S
            self._following = connection = await self._connect(math.inf, patience_s)
            master = self._address
            with suppress(UnreachableError):
                while True:
                    reply = await connection.call(Request(Verb.FOLLOW, count=heard[master], wait_s=MAX_WAIT_S))
                    heard[master] += len(reply.events)
                    for event in reply.events:
                        yield event
                        if event.outcome:
                            return

    async def goodbye(self) -> None:
        """Tell the master that the follower has all the output, so that the application may end."""
        if self._following:
            with suppress(UnreachableError):
                await self._following.call(Request(Verb.GOODBYE))

    def close(self) -> None:
        for connection in list(self._idle):
            self._close_idle(connection)
        if self._following:
            self._following.close()

    async def _call(self, request: Request, deadline: float) -> Reply:
        loop = asyncio.get_running_loop()
        if self._loop is not loop:  # After a fork, the connections are the parent's.
            self._loop, self._idle = loop, {}
        while True:
            if self._idle:
                connection, closing = self._idle.popitem()
                closing.cancel()
            else:
                connection = await self._connect(deadline)
            with suppress(UnreachableError):
                reply = await connection.call(request)
                self._idle[connection] = loop.call_later(_IDLE_S, self._close_idle, connection)
                return reply
            await asyncio.sleep(_FIRST_PAUSE_S)

    def _close_idle(self, connection: ControlConnection) -> None:
        self._idle.pop(connection).cancel()
        connection.close()

    async def _connect(self, deadline: float, patience_s: float = math.inf) -> ControlConnection:
        """Connect to the master, asking the manager where it is if need be.

        `patience_s` limits the tries at a master that the manager says is running.
        """
        loop = asyncio.get_running_loop()
        if self._address:
            with suppress(UnreachableError):
                return await ControlConnection.open(self._address, self._application, self._key)
        pauses_s, give_up = backoff(_FIRST_PAUSE_S, 1.0), math.inf
        while True:
            try:
                left_s = min(max(deadline - loop.time(), 0), PATIENCE_S)
                report = await self._cluster.wait(self._application, left_s, state=ApplicationState.RUNNING)
            except WaitTimeoutError:
                if loop.time() >= deadline:
                    raise
                continue
            if report.state.ended:
                raise ended(report)
            if report.type != APPLICATION_TYPE:
                raise InputError(f"{report.id} is not a Mohair job: its type is {report.type}")
            # Hadoop may give the host as NAME/ADDRESS.
            self._address = Address(report.host.rpartition("/")[2], max(report.rpc_port, 0))
            give_up = min(give_up, loop.time() + patience_s)
            try:
                return await ControlConnection.open(self._address, self._application, self._key)
            except UnreachableError:
                if loop.time() >= min(deadline, give_up):
                    raise
            await asyncio.sleep(next(pauses_s))
