"""Localized files, fetched once and shared by the containers that may see them."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.errors import InputError, MohairError
from mohair.model.ids import ApplicationId
from mohair.model.requests import LocalFile, Visibility
from mohair.model.units import MIB
from mohair.net.tasks import Background
from mohair.node.unpack import Unpacker
from mohair.system.files import remove_tree

# One source may be as large as the cache, and at least this large however small that is.
_LEAST_LIMIT_MIB = 10_240

_Key = tuple[LocalFile, ApplicationId | str | None]


class _Entry(Struct):
    path: Path
    unpacker: Unpacker
    fetched: asyncio.Future[None]
    users: int = 0


class FileCache:
    """Entries in use are never removed. The rest go, least recently used first, while it is over its size."""

    def __init__(self, root: Path, size_mib: int) -> None:
        self._root = root
        self._size_mib = size_mib
        self._entries: dict[_Key, _Entry] = {}
        self._serials = count()
        self._threads = ThreadPoolExecutor(4, "localizer")  # Its own, so that launches never queue behind it.
        self._removals = Background()

    @asynccontextmanager
    async def use(self, file: LocalFile, application: ApplicationId, user: str) -> AsyncIterator[Path]:
        audience = user if file.visibility is Visibility.PRIVATE else application
        key = replace(file, size_bytes=0), None if file.visibility is Visibility.PUBLIC else audience
        entry = self._entries.pop(key) if key in self._entries else self._begin(file)
        self._entries[key] = entry  # At the end, as the most recently used.
        entry.users += 1
        try:
            await asyncio.shield(entry.fetched)
            self._trim()
            yield entry.path
        finally:
            entry.users -= 1
            if not entry.users and (not entry.fetched.done() or entry.fetched.exception()):
                self._remove(key)
            self._trim()

    def forget(self, application: ApplicationId) -> None:
        for key in [key for key, entry in self._entries.items() if key[1] == application and not entry.users]:
            self._remove(key)

    async def close(self) -> None:
        await self._removals.drain()
        self._threads.shutdown(wait=False)

    def _begin(self, file: LocalFile) -> _Entry:
        name = Path(file.path).name  # Kept, since programs follow the link and look at the suffix.
        path = self._root / str(next(self._serials)) / (name if name.strip(".") else "file")
        unpacker = Unpacker(max(self._size_mib, _LEAST_LIMIT_MIB) * MIB)
        fetched = asyncio.get_running_loop().run_in_executor(self._threads, _fetch, unpacker, file, path)
        return _Entry(path, unpacker, fetched)

    def _trim(self) -> None:
        excess = sum(entry.unpacker.written_bytes for entry in self._entries.values()) - self._size_mib * MIB
        for key, entry in list(self._entries.items()) if excess > 0 else ():
            if excess > 0 and not entry.users:
                excess -= entry.unpacker.written_bytes
                self._remove(key)

    def _remove(self, key: _Key) -> None:
        entry = self._entries.pop(key)
        entry.unpacker.abandoned.set()

        async def delete() -> None:
            with suppress(MohairError):
                await entry.fetched
            await asyncio.to_thread(remove_tree, entry.path.parent)

        self._removals.start(delete())


def _fetch(unpacker: Unpacker, file: LocalFile, path: Path) -> None:
    try:
        if file.scheme != "file":
            raise InputError("this node fetches only file: URLs")
        path.parent.mkdir(0o700, parents=True)
        unpacker.fetch(file, path)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) and error.filename == file.path else error
        raise InputError(f"Cannot localize {file.scheme}:{file.path}: {why}") from None
