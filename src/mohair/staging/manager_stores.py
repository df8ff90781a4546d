"""The staging stores of a Mohair cluster's managers. All that answer are written to, and one is enough."""

import asyncio
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from io import BufferedIOBase
from typing import TypeVar
from urllib.parse import urlsplit

from mohair.model.errors import FileSystemError, InputError, MohairError, UnreachableError
from mohair.model.requests import FileKind, LocalFile, Visibility
from mohair.model.units import MIB
from mohair.net.http_client import HttpClient
from mohair.net.threads import in_thread
from mohair.staging import tickets

T = TypeVar("T")

_GRACE_S = 2.0
_PAUSE_S = 0.5
_SHIPPING_PATIENCE_S = 15.0  # A person may be waiting.
_READING_PATIENCE_S = 600.0  # A master that cannot read its predecessor's state fails its job.


class ManagerStores:
    """For one application."""

    def __init__(self, web: HttpClient, fetch_ticket: str, write_ticket: str) -> None:
        self.tickets = fetch_ticket, write_ticket
        self._web = web
        self._stores = tickets.read(write_ticket).stores
        self._stamp = 0
        self._late: dict[str, asyncio.Task[object]] = {}

    async def ship(
        self, source: BufferedIOBase, name: str, kind: FileKind, report: Callable[[int, int], None]
    ) -> LocalFile:
        content = await in_thread(hashlib.file_digest, source, "sha256")
        path, size, furthest = f"/cache/{content.hexdigest()[:32]}/{name}", source.tell(), 0

        def chunks() -> Iterator[bytes]:
            nonlocal furthest
            for offset in range(0, size, MIB):
                report(furthest := max(furthest, offset), size)
                yield os.pread(source.fileno(), min(MIB, size - offset), offset)

        def send(store: str) -> str:
            if self._call(store, "POST", f"{path}?size={size}") is None:
                self._call(store, "PUT", f"{path}?size={size}", chunks())
            return store

        # One that is left behind copies the file from the others later.
        holders = await self._everywhere(f"ship {name}", send, _SHIPPING_PATIENCE_S)
        if furthest:
            report(size, size)
        return self._file(holders[0], path, size, kind, Visibility.PRIVATE)  # A node keeps it for the next job.

    async def write(self, name: str, data: bytes) -> LocalFile:
        self._stamp = max(self._stamp + 1, time.time_ns())
        body = self._stamp.to_bytes(tickets.STAMP_BYTES) + data
        await self._everywhere(
            f"save {name}", lambda at: self._call(at, "PUT", f"/files/{name}?size={len(body)}", [body])
        )
        path = f"/files/{hashlib.sha256(data).hexdigest()[:32]}/{name}"
        return self._file(self._stores[0], path, len(data), FileKind.FILE, Visibility.APPLICATION)

    async def read(self, name: str) -> bytes | None:
        copies = await self._everywhere(
            f"read {name}", lambda store: self._call(store, "GET", f"/files/{name}"), _READING_PATIENCE_S
        )
        if not (latest := max(filter(None, copies), default=None)):
            return None
        self._stamp = max(self._stamp, int.from_bytes(latest[: tickets.STAMP_BYTES]))
        return latest[tickets.STAMP_BYTES :]

    async def remove(self) -> None:
        await self._everywhere("remove the job's files", lambda store: self._call(store, "DELETE", ""))

    async def _everywhere(self, deed: str, work: Callable[[str], T], patience_s: float = 0) -> list[T]:
        """What it came to at the stores that did it. `patience_s` is for when none can be reached."""
        deadline = time.monotonic() + patience_s
        while True:
            outcomes = await self._outcomes(work)
            if done := [outcome for outcome in outcomes if not isinstance(outcome, MohairError)]:
                return done
            if time.monotonic() >= deadline or not all(isinstance(each, UnreachableError) for each in outcomes):
                kind = InputError if any(isinstance(each, InputError) for each in outcomes) else FileSystemError
                raise kind(f"cannot {deed}: {'; '.join(dict.fromkeys(map(str, outcomes)))}")
            await asyncio.sleep(_PAUSE_S)

    async def _outcomes(self, work: Callable[[str], T]) -> list[T | MohairError]:
        """A store far slower than the first is left to it, and is then passed over until it has finished."""
        began = time.monotonic()
        ready = [store for store in self._stores if store not in self._late or self._late[store].done()]
        tasks = {store: asyncio.create_task(_outcome(work, store)) for store in ready or self._stores}
        for each in asyncio.as_completed(tasks.values()):
            if not isinstance(await each, MohairError):
                await asyncio.wait(tasks.values(), timeout=_GRACE_S + time.monotonic() - began)
                break
        self._late |= {store: task for store, task in tasks.items() if not task.done()}
        return [task.result() for task in tasks.values() if task.done()]

    def _file(self, store: str, path: str, size: int, kind: FileKind, visibility: Visibility) -> LocalFile:
        origin = urlsplit(store)
        return LocalFile(
            f"{tickets.PREFIX}{self.tickets[0]}{path}",
            0,
            size,
            kind,
            visibility,
            scheme=origin.scheme,
            host=origin.hostname or "",
            port=origin.port or -1,
        )

    def _call(self, store: str, method: str, path: str, body: Iterable[bytes] | None = None) -> bytes | None:
        """None if there is no such file."""
        with self._web.open(f"{store}{tickets.PREFIX}{self.tickets[1]}{path}", method, body) as reply:
            status, answer = reply.status, reply.read()
        if status in (200, 404):
            return answer if status == 200 else None
        why = answer[:300].decode(errors="replace")
        raise InputError(why) if status in (400, 507) else FileSystemError(f"{store} answers: {why} (HTTP {status})")


async def _outcome(work: Callable[[str], T], store: str) -> T | MohairError:
    try:
        return await in_thread(work, store)
    except MohairError as error:
        return error
    except ValueError as error:  # The caller has gone on, and closed the file.
        return FileSystemError(str(error))
