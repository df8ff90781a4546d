"""Starting a container's processes so that they can outlive the agent, and ending every one of them."""

import asyncio
import hashlib
import logging
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from mohair.model.errors import MohairError
from mohair.system import host
from mohair.system.common import Family

SCRIPT = "launch_container.sh"

# The wrapper leaves two records for an agent that starts later, each with the format's version first:
# `pid` has "1 PID START-TIME", and `exit` has "1 CODE". Its own standard output is a pipe that it never
# writes to and that the job does not inherit, so the end of that pipe is the wrapper's end.
_WRAPPER = f"""
{host.MARK_SHELL}
echo "1 $$ $started" >"$2/pid"
trap : TERM INT HUP
records=$2 logs=$3
set --
(. "$records/{SCRIPT}") >>"$logs/prelaunch.out" 2>>"$logs/prelaunch.err"
code=$?
echo "1 $code" >"$records/exit"
exit $code
"""
_UNKILLABLE_S = 10.0

log = logging.getLogger(__name__)


@cache
def bash() -> str:
    if not (found := shutil.which("bash", path=f"/bin:/usr/bin:{os.environ.get('PATH', '')}")):
        raise MohairError("bash is not installed, and containers' commands are written for it")
    return found


def _mark(records: Path) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(records)).digest()[:7])


class Wrapper:
    """The shell that runs one launch script. Creating it blocks."""

    def __init__(self, records: Path, logs: Path, inherited: dict[str, str]) -> None:
        mark = _mark(records)
        self._process = subprocess.Popen(
            [bash(), "-c", _WRAPPER, "mohair-container", str(mark), records, logs],
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=inherited,
            start_new_session=True,
        )
        self.family = Family(mark, self._process.pid)

    async def exited(self) -> None:
        assert self._process.stdout
        loop, closed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._process.stdout.fileno(), closed.set)
        try:
            await closed.wait()
        finally:
            loop.remove_reader(self._process.stdout.fileno())

    def reap(self) -> int:
        """Its exit code. Call this last: until then its pid, which names the session, cannot be reused."""
        assert self._process.stdout
        self._process.stdout.close()
        code = self._process.wait()
        return code if code >= 0 else 128 - code


def recorded_family(records: Path) -> Family:
    """The processes of a container that an earlier agent started."""
    with suppress(OSError, ValueError):
        version, pid, started = (records / "pid").read_text().split()
        if version == "1" and host.start_time(int(pid)) == started:
            return Family(_mark(records), int(pid))
    return Family(_mark(records))


async def end_all(family: Family, grace_s: float) -> None:
    """Ask every process to end, and kill those that are left after the grace."""
    loop = asyncio.get_running_loop()
    began, pause_s = loop.time(), 0.001
    how: int | None = signal.SIGTERM if grace_s else signal.SIGKILL
    while living := await asyncio.to_thread(_signal, family, how):
        if loop.time() > began + grace_s + _UNKILLABLE_S:
            log.error("the processes %s cannot be killed", living)
            return
        await asyncio.sleep(pause_s)
        pause_s = min(pause_s * 2, 0.05)
        how = signal.SIGKILL if loop.time() >= began + grace_s else None


def _signal(family: Family, how: int | None) -> list[int]:
    living = host.members([family])[family]
    for pid in living if how else ():
        with suppress(OSError):
            os.kill(pid, how or 0)
    return living
