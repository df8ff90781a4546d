"""Brings files through `fetcher` processes, which have a job's tokens, account and view, and none of ours.

Libraries for HDFS take their caller from the environment, have no time limits, and are large. A process of its
own solves all three. Its first line of JSON says how it is confined, and it answers each later one with frames: a
letter, a length in four bytes, and the bytes.
"""

import os
import select
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from msgspec import Struct, json

from mohair.model.errors import InputError
from mohair.model.requests import LocalFile
from mohair.system.accounts import Account, chown_to
from mohair.system.common import PYTHON_VARIABLES
from mohair.system.sandbox import Kind, Mount, View
from mohair.wire.credentials import Credentials, dump

LINGER_S = 1.0  # A launch's files come one after another, and share a process.

_READ_TIMEOUT_S = 300.0
_POLL_S = 0.2
_INHERITED = (*PYTHON_VARIABLES, "PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "http_proxy", "https_proxy", "no_proxy")


class FrameKind(IntEnum):
    """The kind of a frame that a fetcher sends.

    Names are relative to the source, whose own is empty. A file that is named again begins again. A link's name
    is followed by a zero byte and its target.
    """

    DIRECTORY = ord("D")
    FILE = ord("F")
    LINK = ord("L")
    BYTES = ord("B")
    ERROR = ord("E")
    END = ord("Z")


class Requester(Struct, frozen=True):
    """Whose rights a file is fetched with. One who is confined may have their own `cache`, and client files.

    The agent reads a `file:` source itself only if that `is_trusted`: even with a user's uid, it could be led to its
    own /proc/self/fd.
    """

    user: str
    tokens: bytes = b""
    account: Account | None = None
    view: View | None = None
    cache: Path | None = None
    conf: Path | None = None
    is_trusted: bool = True


class Downloads:
    """A pool of fetcher processes. Its methods block, on any thread. `conf` has the cluster's client files."""

    def __init__(self, conf: Path | None) -> None:
        self._conf = conf
        self._idle: dict[_Fetcher, float] = {}
        self._lock = threading.Lock()

    def frames(
        self, file: LocalFile, requester: Requester, abandoned: threading.Event
    ) -> Generator[tuple[FrameKind, bytes], None, None]:
        """Yield the frames of one source, from an idle fetcher of the same requester or from a new one."""
        with self._lock:
            if fetcher := next((each for each in self._idle if each.requester == requester), None):
                del self._idle[fetcher]
        fetcher = fetcher or _Fetcher(requester, self._conf)
        try:
            yield from fetcher.frames(file, abandoned)
        except BaseException:
            fetcher.close()
            raise
        with self._lock:
            self._idle[fetcher] = time.monotonic()

    def close_idle(self, idle_s: float = 0) -> None:
        with self._lock:
            stale = [fetcher for fetcher, since in self._idle.items() if time.monotonic() - since >= idle_s]
            for fetcher in stale:
                del self._idle[fetcher]
        for fetcher in stale:
            fetcher.close()


def environment_for(user: str, tokens_file: str, conf: Path | None) -> dict[str, str]:
    """Return the variables of a process that calls file systems as a job's user, and has no ticket of the agent's."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "HADOOP_USER_NAME": user,
        "HADOOP_TOKEN_FILE_LOCATION": tokens_file,
        "HADOOP_CONF_DIR": str(conf or ""),
        "KRB5CCNAME": "MEMORY:none",
    }


class _Fetcher:
    def __init__(self, requester: Requester, conf: Path | None) -> None:
        self.requester = requester
        self._tokens = tempfile.NamedTemporaryFile(prefix="mohair-tokens-", buffering=0)  # noqa: SIM115
        self._tokens.write(requester.tokens or dump(Credentials()))
        env = environment_for(requester.user, self._tokens.name, requester.conf or conf)
        if (view := requester.view) and view.owner:
            view = View((*view.mounts, Mount(Kind.READ, os.fsencode(self._tokens.name))), view.owner)
        if account := requester.account:
            chown_to(Path(self._tokens.name), account)
            env["HOME"] = account.home
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mohair.node.localizer.fetcher"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if account or view else None,
            cwd="/",
            env=env,
            start_new_session=True,
        )
        self._send((account, view))

    def frames(self, file: LocalFile, abandoned: threading.Event) -> Iterator[tuple[FrameKind, bytes]]:
        self._send(file)
        while True:
            head = self._read(5, abandoned)
            kind, data = FrameKind(head[0]), self._read(int.from_bytes(head[1:]), abandoned)
            if kind is FrameKind.END:
                return
            if kind is FrameKind.ERROR:
                raise InputError(data.decode())
            yield kind, data

    def close(self) -> None:
        with suppress(FileNotFoundError), self._process, self._tokens:  # One that failed has removed them.
            self._process.kill()

    def _send(self, line: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # The first read says so.
            self._process.stdin.write(json.encode(line) + b"\n")

    def _read(self, length: int, abandoned: threading.Event) -> bytes:
        assert self._process.stdout
        data, ready, deadline = bytearray(), select.poll(), time.monotonic() + _READ_TIMEOUT_S
        ready.register(self._process.stdout, select.POLLIN)
        while len(data) < length:
            if abandoned.is_set():
                raise InputError("nobody wants it any more")
            if time.monotonic() > deadline:
                raise InputError(f"its server has sent nothing for {_READ_TIMEOUT_S:g}s")
            if ready.poll(_POLL_S * 1000):
                if not (more := self._process.stdout.read(length - len(data))):
                    raise InputError("the process that fetched it has died; the node's log may say why")
                data += more
        return bytes(data)
