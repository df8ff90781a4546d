"""A node's right to run containers, which ends before its manager can give their work to another node.

The manager counts its expiry from when it received the node's last call. The node counts from when it sent
that call, which is earlier, on a clock that is never set and does not stop while the machine sleeps. The agent
ends its containers when 80% has passed. At 90%, `watchdog` kills any that are left, even with the agent dead.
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
from mohair.system.accounts import make_traversable
from mohair.system.common import uptime_s

FILE = "lease"

_AGENT_FRACTION, _WATCHDOG_FRACTION = 0.8, 0.9
_REWRITE_FRACTION = 0.02  # The file is not rewritten for a renewal that gains less of the expiry.
_FILE_BYTES = 256

log = logging.getLogger(__name__)


class LeaseRecord(Struct, frozen=True):
    """What the lease file holds. `holder` is the agent's pid, and `from_s` is on the clock of `uptime_s`."""

    holder: int = 0
    from_s: float = math.inf
    expiry_s: float = 0

    @property
    def ends_s(self) -> float:
        return self.from_s + self.expiry_s * _AGENT_FRACTION

    @property
    def kills_s(self) -> float:
        return self.from_s + self.expiry_s * _WATCHDOG_FRACTION


def read_lease(root: Path) -> LeaseRecord:
    """Read a node's lease. One from before the machine last started binds nothing, since nothing of then still runs."""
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
    """The agent's side of the lease. `root` is the node's directory, `shared` if submitters must pass through it.

    Creating it blocks, and takes over the lease of an earlier agent.
    """

    def __init__(self, root: Path, shared: bool) -> None:
        self._root = root
        make_traversable(root, shared)
        earlier = read_lease(root)
        self._record = self._written = LeaseRecord(os.getpid(), earlier.from_s, earlier.expiry_s)
        self._watchdog: subprocess.Popen[bytes] | None = None

    @property
    def left_s(self) -> float:
        return self._record.ends_s - uptime_s()

    @property
    def grace_s(self) -> float:
        """How long containers may have between SIGTERM and SIGKILL, so as to end before the watchdog acts."""
        return max(self._record.kills_s - uptime_s(), 0) / 2

    async def renew(self, sent_s: float, expiry_ms: int) -> None:
        """Count the lease from when an answered call was sent. If that cannot be written, the old lease stands."""
        record, written = LeaseRecord(os.getpid(), sent_s, expiry_ms / 1000), self._written
        if record.expiry_s != written.expiry_s or abs(sent_s - written.from_s) > record.expiry_s * _REWRITE_FRACTION:
            try:
                await in_thread(self._write, record)
            except StoreError as error:
                log.error("%s", error)
                return
        self._record = record

    async def ensure_watchdog(self) -> None:
        """Start the watchdog if none is running. That of an earlier agent exits when it sees a new holder."""
        if not self._watchdog or self._watchdog.poll() is not None:
            await asyncio.to_thread(self._start_watchdog)

    async def close(self) -> None:
        """Stop the watchdog and remove the file. No container may be left."""
        if self._watchdog:
            self._watchdog.kill()
            await asyncio.to_thread(self._watchdog.communicate)
        with suppress(OSError):
            await asyncio.to_thread((self._root / FILE).unlink)

    def _start_watchdog(self) -> None:
        if self._watchdog:
            log.warning("the watchdog has died, and is started again")
            self._watchdog.communicate()
        else:
            self._write(self._record)
        # It holds no pipe of ours but its input, by which it knows that we are alive.
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", "-m", "mohair.node.watchdog", self._root, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def _write(self, record: LeaseRecord) -> None:
        """Rewrite the file in place, which works on a full disk."""
        text = f"1 {host.boot_id()} {record.holder} {record.from_s} {record.expiry_s}".ljust(_FILE_BYTES - 1) + "\n"
        try:
            with open(os.open(self._root / FILE, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
                file.write(text.encode())
        except OSError as error:
            raise StoreError(f"cannot write {self._root / FILE}: {error.strerror}") from None
        self._written = record
