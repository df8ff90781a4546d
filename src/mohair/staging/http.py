"""A staging store over HTTP, at the paths that `tickets` lists. A standby manager serves it too."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs

from msgspec import json

from mohair.model.errors import InputError, InvalidTokenError
from mohair.model.units import MIB
from mohair.net.http_middleware import Receive, Scope, Send
from mohair.staging import tickets
from mohair.staging.store import Folder, StagingStore, StoreFullError, Upload
from mohair.staging.tickets import DIGEST, NAME, Right, Ticket

SMALL_FILE_MIB = 64

_PIECE_BYTES = MIB // 2
_PATH = re.compile(rf"{tickets.PREFIX}([\w.-]+)(?:/cache/({DIGEST})/{NAME}|/files/({DIGEST}/)?({NAME}))?", re.ASCII)
_HEADERS = [(b"content-type", b"application/octet-stream"), (b"x-content-type-options", b"nosniff")]


class StagingHttp:
    """The store's ASGI application.

    `admit` reads a ticket, or raises unless it is good. `report` answers another manager that is sweeping.
    """

    def __init__(
        self,
        store: StagingStore,
        admit: Callable[[str], Awaitable[Ticket]],
        report: Callable[[list[str]], Awaitable[object]],
    ) -> None:
        self._store = store
        self._admit = admit
        self._report = report

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            answer = await self._answer(scope, receive)
            if isinstance(answer, tuple):
                await _send_file(*answer, receive, send)
                return
            status, body = 200, answer
        except InvalidTokenError as error:
            status, body = 403, str(error).encode()
        except InputError as error:
            status, body = 400, str(error).encode()
        except FileNotFoundError:
            status, body = 404, b"there is no such file"
        except StoreFullError as error:
            status, body = 507, str(error).encode()
        except OSError as error:
            status, body = 500, f"the manager's disk failed: {error.strerror}".encode()
        await _start_response(send, status, len(body))
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: Scope, receive: Receive) -> bytes | tuple[Path, int]:
        """The reply's body, or the file and the offset from which to read it."""
        if not (match := _PATH.fullmatch(scope["path"])):
            raise FileNotFoundError
        ticket = await self._admit(match[1])
        digest, for_node, name = match.groups()[1:]
        store, folder, method = self._store, Folder(ticket.user, ticket.application), scope["method"]
        if ticket.right is Right.SWEEP:
            asked = parse_qs(scope["query_string"].decode("latin-1")).get("about", [""])[0]
            return json.encode(await self._report(asked.split()))
        if method == "GET" and digest:
            return store.shipped(folder, digest), 0
        if method == "GET" and for_node:
            return store.small(folder, name), tickets.STAMP_BYTES
        if ticket.right is not Right.WRITE:
            raise InvalidTokenError("the ticket is only for fetching")
        if method == "GET" and name:
            return store.small(folder, name), 0
        if method == "DELETE" and not digest and not name:
            await asyncio.to_thread(store.remove, folder)
        elif method == "POST" and digest:
            if not await asyncio.to_thread(store.link_cached, folder, digest, _size(scope)):
                raise FileNotFoundError
        elif method == "PUT" and digest:
            await self._upload(folder, _size(scope), receive, partial(store.commit_shipped, digest=digest))
        elif method == "PUT" and name:
            if _size(scope) > SMALL_FILE_MIB * MIB:
                raise InputError(f"such a file may have {SMALL_FILE_MIB} MiB")
            await self._upload(folder, _size(scope), receive, partial(store.commit_small, name=name))
        else:
            raise InputError(f"{method} means nothing here")
        return b""

    async def _upload(
        self, folder: Folder, size_bytes: int, receive: Receive, commit: Callable[[Upload], None]
    ) -> None:
        upload = await asyncio.to_thread(self._store.begin, folder, size_bytes)
        try:
            more, arrived = True, bytearray()
            while more:
                message = await receive()
                arrived += message.get("body", b"")
                more = message.get("more_body", False)
                if len(arrived) >= _PIECE_BYTES or not more:
                    await asyncio.to_thread(upload.add, bytes(arrived))
                    arrived.clear()
            await asyncio.to_thread(commit, upload)
        finally:
            await asyncio.shield(asyncio.to_thread(self._store.end, upload))


def _size(scope: Scope) -> int:
    if not (size := re.fullmatch(rb"size=(\d{1,18})", scope["query_string"])):
        raise InputError("an upload must give its size")
    return int(size[1])


async def _start_response(send: Send, status: int, length: int) -> None:
    headers = [*_HEADERS, (b"content-length", b"%d" % length)]
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def _send_file(path: Path, offset: int, receive: Receive, send: Send) -> None:
    """Stream a file from `offset`. `send` waits while the reader is behind, so only one piece is in memory."""
    with await asyncio.to_thread(path.open, "rb") as file:
        await _start_response(send, 200, max(os.fstat(file.fileno()).st_size - file.seek(offset), 0))
        await receive()  # The empty body. What comes after it is the reader's hanging up.
        hung_up = asyncio.ensure_future(receive())
        try:
            while not hung_up.done() and (piece := await asyncio.to_thread(file.read, _PIECE_BYTES)):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            hung_up.cancel()
