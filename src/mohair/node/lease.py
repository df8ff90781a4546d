"""A node's right to run containers, which ends before its manager can give their work to another node.

The manager counts its expiry from when it received the node's last call. The node counts from when it sent
that call, which is earlier, on a clock that is never set and does not stop while the machine sleeps. The agent
ends its containers when 80% has passed. At 90%, `guard` kills any that are left, even with the agent dead.
"""

import asyncio
import logging
import math
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from mohair.model.errors import StoreError
from mohair.net.threads import in_thread
from mohair.system import host
from mohair.system.accounts import make_passage
from mohair.system.common import uptime_s

FILE = "lease"

_AGENT_SHARE, _GUARD_SHARE = 0.8, 0.9
_UNWRITTEN_SHARE = 0.02  # The file is not rewritten for less.
_FILE_BYTES = 256

log = logging.getLogger(__name__)


class LeaseRecord(Struct, frozen=True):
    """`holder` is the agent's pid."""

    holder: int = 0
    from_s: float = math.inf
    expiry_s: float = 0

    @property
    def ends_s(self) -> float:
        return self.from_s + self.expiry_s * _AGENT_SHARE

    @property
    def kills_s(self) -> float:
        return self.from_s + self.expiry_s * _GUARD_SHARE


def read_term(root: Path) -> LeaseRecord:
    """One from before the machine last started binds nothing, since nothing from then still runs."""
    path = root / FILE
    try:
        while (data := path.read_bytes()) != path.read_bytes():  # It is rewritten in place.
            pass
        if not (fields := data.strip(b"\0").decode().split()):
            return LeaseRecord()
        if (version := int(fields[0])) != 1:
            raise StoreError(f"{path} has format {version}, and this Mohair reads 1: upgrade it")
        _, boot, holder, from_s, expiry_s = fields
        return LeaseRecord(int(holder), float(from_s), float(expiry_s)) if boot == host.boot_id() else LeaseRecord()
    except FileNotFoundError:
        return LeaseRecord()
    except (OSError, ValueError):
        raise StoreError(f"{path} is damaged; if it is removed, the node's containers carry on") from None


class Lease:
    """`root` is the node's directory, `shared` if submitters must pass through it.

    Creating it blocks, and takes over the term of an earlier agent.
    """

    def __init__(self, root: Path, shared: bool) -> None:
        self._root = root
        make_passage(root, shared)
        earlier = read_term(root)
        self._term = self._written = LeaseRecord(os.getpid(), earlier.from_s, earlier.expiry_s)
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def left_s(self) -> float:
        return self._term.ends_s - uptime_s()

    @property
    def grace_s(self) -> float:
        """What containers may have between SIGTERM and SIGKILL."""
        return max(self._term.kills_s - uptime_s(), 0) / 2

    async def renew(self, sent_s: float, expiry_ms: int) -> None:
        term, written = LeaseRecord(os.getpid(), sent_s, expiry_ms / 1000), self._written
        if term.expiry_s != written.expiry_s or abs(term.from_s - written.from_s) > term.expiry_s * _UNWRITTEN_SHARE:
            try:
                await in_thread(self._write, term)
            except StoreError as error:
                log.error("%s", error)
                return
        self._term = term

    async def post_guard(self) -> None:
        """Starts the guard if none is running. That of an earlier agent leaves when it sees a new holder."""
        if not self._guard or self._guard.poll() is not None:
            await asyncio.to_thread(self._start_guard)

    async def close(self) -> None:
        """For when no container is left."""
        if self._guard:
            self._guard.kill()
            await asyncio.to_thread(self._guard.communicate)
        with suppress(OSError):
            await asyncio.to_thread((self._root / FILE).unlink)

    def _start_guard(self) -> None:
        if self._guard:
            log.warning("the guard has died, and is started again")
            self._guard.communicate()
        else:
            self._write(self._term)
        # It holds no pipe of ours but its input, by which it knows that we are alive.
        self._guard = subprocess.Popen(
            [sys.executable, "-P", "-m", "mohair.node.watchdog", self._root, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def _write(self, term: LeaseRecord) -> None:
        """In place, so that it works on a full disk."""
        text = f"1 {host.boot_id()} {term.holder} {term.from_s} {term.expiry_s}".ljust(_FILE_BYTES - 1) + "\n"
        try:
            with open(os.open(self._root / FILE, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
                file.write(text.encode())
        except OSError as error:
            raise StoreError(f"cannot write {self._root / FILE}: {error.strerror}") from None
        self._written = term
