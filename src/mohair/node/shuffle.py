"""Serves maps' outputs to reducers, for MapReduce and Tez."""

import asyncio
import hmac
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mohair.model.errors import InputError, InvalidAuxServiceError, ProtocolError
from mohair.model.ids import ApplicationId
from mohair.model.units import MIB
from mohair.net.http_middleware import Receive, Scope, Send
from mohair.system.accounts import Account
from mohair.system.beneath import OpenFile, open_beneath
from mohair.wire import credentials, shuffle
from mohair.wire.shuffle import Fetch, Segment

# What one fetch holds in memory at a time.
_CHUNK_BYTES = MIB // 4
_MAX_INDEX_BYTES = 24 * MIB


class _Job(NamedTuple):
    secret: bytes
    directories: Sequence[Path]
    account: Account | None


class _RefusedError(Exception):
    def __init__(self, status: int, reason: object) -> None:
        super().__init__(str(reason))
        self.status = status


class Shuffle:
    """The shuffle service, as an ASGI application. It serves a job from its first container here until it ends."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._jobs: dict[ApplicationId, _Job] = {}

    def add_application(
        self,
        application: ApplicationId,
        service_data: bytes,
        directories: Sequence[Path],
        account: Account | None = None,
    ) -> None:
        """Serve an application's files, through no link and with the rights of `account`: the job controls them."""
        self._jobs[application] = _Job(self.secret_in(service_data), directories, account)

    @staticmethod
    def secret_in(service_data: bytes) -> bytes:
        try:
            return credentials.load_token(service_data).password
        except InputError as error:
            raise InvalidAuxServiceError(f"The data for {shuffle.SERVICE} is not a token: {error}") from None

    def remove_application(self, application: ApplicationId) -> None:
        self._jobs.pop(application, None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            fetch, job, proof = self._check(scope)
            parts = await asyncio.to_thread(_locate, job, fetch)
        except _RefusedError as refusal:
            text = f"{refusal}\n".encode()
            await _send_headers(send, refusal.status, len(text), [(b"content-type", b"text/plain; charset=utf-8")])
            await send({"type": "http.response.body", "body": text})
            return
        length = sum(len(header) + segment.stored_bytes for header, _, segment in parts)
        await _send_headers(send, 200, length, [(b"ReplyHash", proof)])
        await receive()  # The empty body. What comes after it is the reducer's hanging up.
        hung_up = asyncio.ensure_future(receive())
        try:
            for header, path, segment in parts:
                await send({"type": "http.response.body", "body": header, "more_body": True})
                await _stream(job, path, segment, send, hung_up.done)
            await send({"type": "http.response.body"})
        except FileNotFoundError:
            pass  # Its job has ended. The reducer finds the reply cut short.
        finally:
            hung_up.cancel()

    def _check(self, scope: Scope) -> tuple[Fetch, _Job, bytes]:
        """Parse and authenticate a request. Return it, its job, and the signature that proves us to the reducer."""
        headers: dict[bytes, bytes] = dict(scope["headers"])
        if scope["method"] != "GET" or any(headers.get(name) != value for name, value in shuffle.VERSION_HEADERS):
            raise _RefusedError(400, "Incompatible shuffle request version")
        try:
            fetch = shuffle.read_fetch(scope["query_string"].decode("latin-1"))
        except ProtocolError as error:
            raise _RefusedError(400, error) from None
        job, presented = self._jobs.get(fetch.application), headers.get(b"urlhash", b"")
        signed = b"%d%b?%b" % (self.port, scope["raw_path"], scope["query_string"])
        if not job or not hmac.compare_digest(presented, shuffle.signature(job.secret, signed)):
            raise _RefusedError(401, "the job is not running here, or the request is not signed with its secret")
        return fetch, job, shuffle.signature(job.secret, presented)


def _locate(job: _Job, fetch: Fetch) -> list[tuple[bytes, Path, Segment]]:
    """Return the header, file and segment of each map output that is asked for. Blocks."""
    parts = []
    for map_id in fetch.maps:
        path = Path("output", map_id, "file.out")
        try:
            with _opened(job, path.with_name("file.out.index")) as index, _opened(job, path) as output:
                entries = os.pread(index.descriptor, min(index.size_bytes, _MAX_INDEX_BYTES), 0)
                segment = shuffle.read_segment(entries, fetch.reduce)
                if segment.offset + segment.stored_bytes > output.size_bytes:
                    raise ProtocolError("it is shorter than its index says")
        except (OSError, ProtocolError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise _RefusedError(500, f"cannot serve the output of {map_id}: {why}") from None
        parts.append((shuffle.segment_header(map_id, segment, fetch.reduce), path, segment))
    return parts


async def _send_headers(send: Send, status: int, length: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
    every = [*shuffle.VERSION_HEADERS, (b"content-length", b"%d" % length), *headers]
    await send({"type": "http.response.start", "status": status, "headers": every})


async def _stream(job: _Job, path: Path, segment: Segment, send: Send, is_unwanted: Callable[[], bool]) -> None:
    """Send one segment. `send` waits while the reducer is behind, so no more than a chunk is held."""
    end = segment.offset + segment.stored_bytes
    for offset in range(segment.offset, end, _CHUNK_BYTES):
        if is_unwanted():
            return
        chunk = await asyncio.to_thread(_read, job, path, offset, min(_CHUNK_BYTES, end - offset))
        await send({"type": "http.response.body", "body": chunk, "more_body": True})


def _read(job: _Job, path: Path, offset: int, length: int) -> bytes:
    with _opened(job, path) as file:
        return os.pread(file.descriptor, length, offset)


@contextmanager
def _opened(job: _Job, path: Path) -> Iterator[OpenFile]:
    """Open a file in whichever of the job's directories has it. A map's output and its index may be in two."""
    first, *others = (open_beneath(each, path.parent.parts, path.name, job.account) for each in job.directories)
    with ExitStack() as opened:
        for other in others:
            with suppress(OSError):
                file = opened.enter_context(other)
                break
        else:
            file = opened.enter_context(first)
        yield file
