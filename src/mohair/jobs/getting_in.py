"""Runs a command in an instance, or gives an instance its input: from bytes, or from this process's own streams."""

import asyncio
import os
import select
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from subprocess import CompletedProcess

from mohair.jobs.client import JobClient
from mohair.jobs.own_terminal import RawMode, describe_terminal
from mohair.jobs.terminal import note
from mohair.jobs.tunnels import Output, Tunnel, open_tunnel
from mohair.model.errors import InputError, MohairError
from mohair.model.tunnels import WINDOW_BYTES, Control, Open, Purpose, Terminal, TunnelReply
from mohair.net.tasks import abandon
from mohair.net.threads import in_thread
from mohair.system.common import PIPE_BYTES, widen_pipe, write_output

_LOOK_S = 0.1  # How often a terminal's size is looked at. A signal would reach only the main thread.
_SILENT_S = 5.0
_REFILL_S = 0.001
_FLOOD_BYTES = 4096
_COMMAND_LIMIT_BYTES = 1 << 20
_END_OF_FILE = b"\x04"


def exec_request(command: Sequence[str], role: str | None, rank: int, has_terminal: bool = False) -> Open:
    argv = tuple(map(os.fsencode, command))
    if sum(map(len, argv)) > _COMMAND_LIMIT_BYTES:
        raise InputError("a command and its arguments may come to 1 MiB")
    terminal = describe_terminal() if has_terminal else None
    return Open(purpose=Purpose.EXEC, role=role, rank=rank, argv=argv, terminal=terminal)


async def run_captured(
    job: JobClient, command: Sequence[str], role: str | None, rank: int, data: bytes
) -> CompletedProcess[bytes]:
    """Run a command in an instance with `data` as its input, and return its exit code and all its output."""
    outputs = bytearray(), bytearray()

    async def keep(stream: int, piece: bytes) -> None:
        outputs[stream].extend(piece)

    async with open_tunnel(job, exec_request(command, role, rank)) as tunnel:
        last = await tunnel.converse(_give_bytes(tunnel, data), keep)
    return CompletedProcess(list(command), last.exit_code or 0, *map(bytes, outputs))


async def attach(
    job: JobClient, data: bytes | None = None, output: Output | None = None, raw: RawMode | None = None
) -> None:
    """Give the instance that waits for it `data`, or else our own input or terminal, and return when it has ended."""
    async with open_tunnel(job, Open(purpose=Purpose.ATTACH, terminal=describe_terminal())) as tunnel:
        if data is None:
            await with_own_streams(tunnel, output, raw)
        else:
            await tunnel.converse(_give_bytes(tunnel, data), output or _write_own)


async def with_own_streams(tunnel: Tunnel, output: Output | None = None, raw: RawMode | None = None) -> TunnelReply:
    """Join a tunnel to this process's standard streams, and return its last reply."""
    output, raw = output or _write_own, raw or RawMode()
    if not tunnel.opening.has_terminal:
        return await tunnel.converse(_give_own_input(tunnel), output)
    async with raw.held():
        return await tunnel.converse(_give_keys(tunnel, raw), output)


async def _give_bytes(tunnel: Tunnel, data: bytes) -> None:
    for start in range(0, len(data), WINDOW_BYTES):
        if not await tunnel.write(data[start : start + WINDOW_BYTES]):
            return
    await _end_input(tunnel)


async def _give_own_input(tunnel: Tunnel) -> None:
    """Pass on our input, reading each piece while the one before is on its way."""
    data = await _own_input()
    while data != b"":
        reading = asyncio.create_task(_own_input())
        try:
            if data and not await tunnel.write(data):
                return
            data = await reading
        finally:
            abandon(reading)
    await _end_input(tunnel)


async def _give_keys(tunnel: Tunnel, raw: RawMode) -> None:
    """Pass on keys, and changes of size. While the cluster is silent the terminal is its usual self, for Ctrl-C."""
    known: Terminal | None = None

    def on_silence() -> None:
        if raw.is_on:
            raw.switch(False)
            note("the instance is not answering. Until it does, Ctrl-C ends this command")

    while (data := await _own_input()) != b"":
        silence = asyncio.get_running_loop().call_later(_SILENT_S, on_silence)
        try:
            if (present := describe_terminal()) != known:
                await tunnel.control(Control(terminal=(known := present)))
            if data and not await tunnel.write(data):
                return
        finally:
            silence.cancel()
        raw.switch(True)
    await _end_input(tunnel)


async def _end_input(tunnel: Tunnel) -> None:
    """End the input. A terminal's has no end but Ctrl-D, which serves for one read, and is lost if modes change."""
    if not tunnel.opening.has_terminal:
        await tunnel.write(b"")
        return
    while await asyncio.sleep(_LOOK_S, True) and await tunnel.write(_END_OF_FILE):
        pass


async def _own_input() -> bytes | None:
    """Return the next of our standard input, which is empty at its end, or None if none comes soon."""
    try:
        return await in_thread(_read_soon) if sys.__stdin__ else b""
    except OSError as error:
        raise MohairError(f"cannot read standard input: {error.strerror}") from None


def _read_soon() -> bytes | None:
    if not _has_input(_LOOK_S):
        return None
    with suppress(OSError):
        if os.tcgetpgrp(0) != os.getpgrp():  # In the background, the keys are another's and a read would suspend us.
            time.sleep(_LOOK_S)
            return None
    data = bytearray()
    with suppress(BlockingIOError):
        while piece := os.read(0, WINDOW_BYTES - len(data)):
            data += piece
            if len(piece) == PIPE_BYTES:
                widen_pipe(0)
            # A pipe's writer needs a moment to fill it again. Keys are sent at once.
            if len(piece) < _FLOOD_BYTES or len(data) == WINDOW_BYTES or not _has_input(_REFILL_S):
                break
        return bytes(data)
    return bytes(data) or None


def _has_input(wait_s: float) -> bool:
    return bool(select.select([0], [], [], wait_s)[0])


async def _write_own(stream: int, data: bytes) -> None:
    await in_thread(write_output, stream + 1, data)
