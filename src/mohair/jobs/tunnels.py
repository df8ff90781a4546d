"""The owner's end of a tunnel into a running instance."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from mohair.jobs.client import JobClient
from mohair.jobs.spec import ONLY_ROLE
from mohair.model.errors import MohairError, NotRunningError
from mohair.model.job_reports import Instance
from mohair.model.tunnels import Control, Open, Purpose, Read, TunnelCall, TunnelReply, Write
from mohair.net.tasks import abandon, first_of

_PATIENCE_S = 10.0  # For an instance that has no container, since it may only just have been submitted.
_WAIT_MS = 20_000
_OPENING_WAIT_MS = 1000
_CLOSING_S = 2.0

# Takes a piece of stdout (0) or stderr (1).
Output = Callable[[int, bytes], Awaitable[object]]


class Tunnel:
    """A tunnel that is open. `opening` is the runner's answer to that."""

    def __init__(self, job: JobClient, name: str, opening: TunnelReply) -> None:
        assert opening.instance
        self.instance: Instance = opening.instance
        self.opening = opening
        self._job = job
        self._name = name
        self._written_bytes = 0

    async def write(self, data: bytes) -> bool:
        """Send some input, or with none end it, and return once there is room for more. False if nothing reads it."""
        reply = await self._call(Write(self._written_bytes, data))
        self._written_bytes += len(data)
        return reply.is_done

    async def control(self, control: Control) -> None:
        await self._call(control)

    async def copy_output(self, output: Output) -> TunnelReply:
        """Pass on all of the output, and return the last reply, which has the exit code."""
        offsets, reply = (0, 0), await self._call(Read((0, 0)))
        while not reply.failure:
            offsets = offsets[0] + len(reply.output[0]), offsets[1] + len(reply.output[1])
            reading = asyncio.create_task(self._call(Read(offsets))) if reply.exit_code is None else None
            try:
                for stream, data in enumerate(reply.output):
                    if data:
                        await output(stream, data)
                if not reading:
                    return reply
                reply = await reading
            finally:
                if reading:
                    abandon(reading)
        raise NotRunningError(f"lost {describe(self._job, self.instance)}: {reply.failure}")

    async def converse(self, giving_input: Awaitable[object], output: Output) -> TunnelReply:
        """Like `copy_output`, while the input is given. That is abandoned if the output ends first."""

        async def give() -> None:
            await giving_input
            await asyncio.Future()

        await first_of(copying := asyncio.ensure_future(self.copy_output(output)), give())
        return copying.result()

    async def _call(self, action: Read | Write | Control) -> TunnelReply:
        while True:
            reply = await self._job.call_tunnel(TunnelCall(self._name, action, self.instance, _WAIT_MS))
            if reply.is_done or reply.failure:
                return reply


@asynccontextmanager
async def open_tunnel(job: JobClient, wanted: Open) -> AsyncIterator[Tunnel]:
    """Open a tunnel for the length of a block, once its instance runs.

    It raises `NotRunningError` if the instance has ended or has no container soon, unless that waits to be attached.
    """
    name, clock = os.urandom(16).hex(), asyncio.get_running_loop().time
    deadline_s = math.inf if wanted.purpose is Purpose.ATTACH else clock() + _PATIENCE_S
    try:
        while True:
            opening = asyncio.create_task(job.call_tunnel(TunnelCall(name, wanted, None, _OPENING_WAIT_MS)))
            if (reply := await asyncio.shield(opening)).is_done:  # If we are cancelled, it may yet need closing.
                break
            which = describe(job, reply.instance or wanted)
            if reply.failure:
                raise NotRunningError(f"cannot reach {which}: {reply.failure}")
            if not reply.instance and clock() >= deadline_s:
                raise NotRunningError(f"{which} is not running{reply.why or f'; see `mohair why {job.application}`'}")
        yield Tunnel(job, name, reply)
    finally:
        with suppress(MohairError, TimeoutError):  # The job's host closes it once our connection has gone.
            async with asyncio.timeout(_CLOSING_S):
                if (reply := await opening).is_done:
                    await Tunnel(job, name, reply).control(Control(close=True))


def describe(job: JobClient, instance: Instance | Open) -> str:
    role = f" of {instance.role}" if instance.role not in (None, ONLY_ROLE) else ""
    return f"rank {instance.rank}{role} of {job.application}"
