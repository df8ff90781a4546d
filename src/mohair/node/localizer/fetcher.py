"""The process that reads sources for one user: remote ones, and if the user is confined, `file:` ones too.

`downloads` starts it, and defines its protocol.
"""

import asyncio
import atexit
import functools
import hashlib
import os
import ssl
import string
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urljoin
from urllib.request import getproxies, proxy_bypass

from msgspec import json

from mohair.auth.trust import tls_context
from mohair.config.discovery import LOOPBACK, Endpoints, read_endpoints
from mohair.config.properties import Properties
from mohair.config.storage import parse_location
from mohair.model.errors import AuthenticationError, FileSystemError, MohairError, ProtocolError, UnreachableError
from mohair.model.ids import Address
from mohair.model.requests import LocalFile
from mohair.model.units import MIB
from mohair.net.backoff import backoff
from mohair.net.http_client import HttpClient, failure_reason
from mohair.net.http_codec import Origin, Request, split_url
from mohair.node.localizer.downloads import FrameKind
from mohair.node.localizer.unpack import frames_from_disk, require_unchanged
from mohair.staging import tickets
from mohair.storage.base import Entry, FileSystem
from mohair.system import sandbox
from mohair.system.accounts import Account
from mohair.system.common import reuse_large_blocks
from mohair.wire.errors import printable
from mohair.wire.tokens import HDFS_DELEGATION

Pieces = Iterator[tuple[FrameKind, bytes]]

_HDFS_READ_BYTES = 16 * MIB
_MANAGERS_PATIENCE_S = 600.0  # A job must not fail because its manager is restarting.
_WEB_TIMEOUT_S = 30.0
_MAX_REDIRECTS = 10
_HEADERS = {"accept-encoding": "identity", "user-agent": "mohair"}

_failed: set[str] = set()  # Stores that are tried last, since a dead machine takes long to be found so.


def main() -> None:
    reuse_large_blocks()
    atexit.register(Path(os.environ["HADOOP_TOKEN_FILE_LOCATION"]).unlink, True)  # Only a killed agent lets us exit.
    if (_conf() / "ssl-client.xml").exists():
        with suppress(MohairError):  # The store that it names may be outside the sandbox.
            _trust()
    try:
        sandbox.confine(*json.decode(sys.stdin.buffer.readline(), type=tuple[Account | None, sandbox.View | None]))
    except OSError as error:
        _send(FrameKind.ERROR, f"it cannot be fetched with its user's rights: {sandbox.explain(error)}".encode())
        return
    for line in sys.stdin.buffer:
        file = json.decode(line, type=LocalFile)
        try:
            for kind, data in {"hdfs": _from_hdfs, "file": frames_from_disk}.get(file.scheme, _from_web)(file):
                _send(kind, data)
            _send(FrameKind.END, b"")
        except (MohairError, ValueError) as error:
            _send(FrameKind.ERROR, printable(str(error)).encode())


def _send(kind: FrameKind, data: bytes) -> None:
    sys.stdout.buffer.writelines((bytes([kind]), len(data).to_bytes(4), data))
    sys.stdout.buffer.flush()


def _conf() -> Path:
    return Path(os.environ["HADOOP_CONF_DIR"] or "/nonexistent")


def _authority(file: LocalFile) -> str:
    return f"{file.host}:{file.port}" if file.port >= 0 else file.host


def _from_hdfs(file: LocalFile) -> Pieces:
    files = _kept_hdfs(_authority(file))
    if not (entry := files.stat(file.path)):
        raise FileSystemError("No such file or directory")
    require_unchanged(file, entry.modified_ms)
    yield from _tree(files, file.path, "", entry)


def _tree(files: FileSystem, path: str, name: str, entry: Entry) -> Pieces:
    yield FrameKind.DIRECTORY if entry.is_directory else FrameKind.FILE, name.encode()
    if entry.is_directory:
        for child in files.entries(path):
            yield from _tree(files, f"{path.rstrip('/')}/{child.name}", f"{name}/{child.name}".lstrip("/"), child)
        return
    for offset in range(0, entry.size_bytes, _HDFS_READ_BYTES):
        length = min(_HDFS_READ_BYTES, entry.size_bytes - offset)
        if len(data := files.read(path, offset, length)) != length:
            raise FileSystemError(f"{path} was cut short while it was being read")
        yield from ((FrameKind.BYTES, data[start : start + MIB]) for start in range(0, length, MIB))


def open_hdfs(authority: str) -> FileSystem:
    """Open an HDFS. A job that has a token for it logs in with that, whatever the cluster's own servers ask for."""
    from mohair.auth.identity import held_credentials
    from mohair.net.session import Session
    from mohair.storage.opening import FileSystems

    properties = read_endpoints(_conf()).properties if _conf().exists() else Properties()
    secure = any(token.kind == HDFS_DELEGATION for token in held_credentials().tokens.values())
    properties.update({"hadoop.security.authentication": "kerberos" if secure else "simple"}, "the job's tokens")
    session = Session(Endpoints(_conf(), properties, (Address(LOOPBACK, 0),)))  # No manager is called.

    async def opened() -> FileSystem:
        try:
            return await FileSystems(session).at(parse_location(properties, f"hdfs://{authority}/"))
        except AuthenticationError:
            if secure:
                raise
            raise AuthenticationError("its file system demands Kerberos, and the job has no token for it") from None
        finally:
            session.close()

    return asyncio.run(opened())


_kept_hdfs = functools.cache(open_hdfs)


def _from_web(file: LocalFile) -> Pieces:
    """Download from a web server, or from whichever manager's staging store has the file.

    A web server's times mean nothing to Hadoop either, so `modified_ms` only tells versions apart in the cache.
    """
    origin = f"{file.scheme}://{_authority(file)}"
    if not (shipped := tickets.parse_path(file.path)):
        yield from _download(origin + quote(file.path), use_proxies=True)
        return
    deadline = time.monotonic() + _MANAGERS_PATIENCE_S
    for pause_s in backoff(0.25, 2):
        failures: dict[str, MohairError] = {}
        for store in sorted(dict.fromkeys((origin, *shipped.ticket.stores)), key=_failed.__contains__):
            try:
                yield from _checked(_download(store + file.path, False, shipped.ticket.pin), shipped.digest)
                return
            except MohairError as error:
                failures[store] = error
                _failed.add(store)
        if time.monotonic() > deadline or not any(isinstance(each, UnreachableError) for each in failures.values()):
            raise FileSystemError("; ".join(f"{store}: {error}" for store, error in failures.items()))
        yield FrameKind.FILE, b""  # So that the agent knows that we are alive.
        time.sleep(pause_s)


def _checked(pieces: Pieces, digest: str) -> Pieces:
    content = hashlib.sha256()
    for kind, data in pieces:
        content.update(data)
        yield kind, data
    if not content.hexdigest().startswith(digest):
        raise FileSystemError("its copy has changed")


def _download(url: str, use_proxies: bool, pin: str = "") -> Pieces:
    """GET a URL, following redirects. No request carries a credential, so none can leak to another host."""
    for _ in range(_MAX_REDIRECTS + 1):
        request = Request(*split_url(url, pin), headers=_HEADERS)
        try:
            with _http(use_proxies).send(request, _WEB_TIMEOUT_S, _WEB_TIMEOUT_S) as response:
                if 200 <= response.status < 300:
                    yield FrameKind.FILE, b""
                    while data := response.read(MIB):
                        yield FrameKind.BYTES, data
                    return
        except (UnreachableError, ProtocolError) as error:
            raise UnreachableError(failure_reason(error)) from None
        if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
            raise FileSystemError(f"HTTP {response.status} {response.reason}")
        url = urljoin(url, quote(response.headers["location"], string.punctuation, "latin-1"))
    raise FileSystemError(f"it was redirected more than {_MAX_REDIRECTS} times")


@functools.cache
def _trust() -> ssl.SSLContext:
    return tls_context(_conf())


@functools.cache
def _http(use_proxies: bool) -> HttpClient:
    def proxy_for(origin: Origin) -> str | None:
        return getproxies().get(origin.scheme) if use_proxies and not proxy_bypass(origin.authority) else None

    return HttpClient(_trust, proxy_for)


if __name__ == "__main__":
    main()
