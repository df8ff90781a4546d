"""Puts a caller's files where the nodes can fetch them, and takes them away again.

    ROOT/v1/cache/DIGEST/NAME          a file, kept by its content for some days after it was last used
    ROOT/v1/APPLICATION/files/NAME     what is private to one application
    ROOT/v1/APPLICATION/uses/DIGEST    keeps that file in the cache for as long as the application runs

An application's directory is removed when it ends: by whoever ran it, or else by the next sweep.

A Mohair cluster on other machines, with no other place set, keeps the files itself: see `storage.managers`.
"""

import asyncio
import hashlib
import math
import os
import re
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from mohair.client.files import Progress, local_file
from mohair.config import storage
from mohair.config.discovery import default_home
from mohair.config.storage import Location
from mohair.model.capabilities import Capability
from mohair.model.errors import ApplicationNotFoundError, FileSystemError, InputError, MohairError
from mohair.model.ids import ApplicationId
from mohair.model.requests import FileKind, LocalFile
from mohair.net.session import Session
from mohair.net.threads import in_thread
from mohair.staging import tickets
from mohair.storage.base import Entry, FileSystem
from mohair.system.common import now_ms
from mohair.wire import calls, pb
from mohair.wire.convert import basics, reports

if TYPE_CHECKING:
    from mohair.staging.manager_stores import ManagerStores

ROOT_VARIABLE = "MOHAIR_STAGING"
MANAGERS = Location("mohair", "", "/")

_CHUNK_BYTES = 1 << 20
_APPLICATIONS_REMEMBERED = 100
_DAY_MS = 86_400_000
_HADOOP_UNPACKS = (".zip", ".jar", ".tar", ".tar.gz", ".tgz")


class Staging:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._root: Location | None = None
        self._stores: dict[ApplicationId, ManagerStores] = {}
        self._next_sweep_ms = math.inf if ROOT_VARIABLE in os.environ else 0  # A master leaves it to the clients.

    async def for_master(self, application: ApplicationId) -> dict[str, str]:
        """Tells a master where the root is, since its container has another home and may have another user."""
        if self._root == MANAGERS:  # With its tickets, so that it needs no active manager to save its state.
            return {ROOT_VARIABLE: str(MANAGERS / "/".join((await self._managers(application)).tickets))}
        return {ROOT_VARIABLE: quote(str(self._root), ":/")} if self._root else {}

    async def root(self) -> Location:
        if not self._root:
            root = await in_thread(self._find_root)
            self._root = root or (
                MANAGERS if await self._session.can(Capability.STAGING) else _own_root(default_home())
            )
        return self._root

    async def add(
        self, application: ApplicationId, path: str, kind: FileKind, copy: bool, progress: Progress | None
    ) -> LocalFile:
        if path.startswith("hdfs:/"):
            return await self._describe(storage.parse_location(self._session.properties, path), kind)
        rare = kind is FileKind.ARCHIVE and path.lower().endswith((".bz2", ".xz"))
        if rare and not self._session.endpoints.home and await self.root() != MANAGERS:
            raise InputError(f"cannot unpack {path}: on this cluster an archive ends in {', '.join(_HADOOP_UNPACKS)}")
        here = await in_thread(local_file, path, kind)
        if not copy and (await self.root()).scheme == "file":
            return here
        loop, abandoned = asyncio.get_running_loop(), threading.Event()

        def report(sent: int, size: int) -> None:
            if abandoned.is_set():
                raise FileSystemError("the upload was abandoned")
            if progress:
                loop.call_soon_threadsafe(progress, os.path.basename(here.path), sent, size)

        root = await self.root()
        try:
            if root == MANAGERS:
                with ExitStack() as held:
                    source, name, kind = await in_thread(held.enter_context, _opened(here))
                    return await (await self._managers(application)).ship(source, name, kind, report)
            await self._prepare(application, "uses")
            files = await self._session.file_systems.at(root)
            return await in_thread(_cache, files, root, application, here, report)
        finally:
            abandoned.set()

    async def write(self, application: ApplicationId, name: str, data: bytes) -> LocalFile:
        target = await self._own(application, name)
        if await self.root() == MANAGERS:
            return await (await self._managers(application)).write(name, data)
        await self._prepare(application, "files")
        files = await self._session.file_systems.at(target)

        def replace() -> None:
            files.write(partial := f"{target.path}.{os.urandom(8).hex()}", [data])
            files.rename(partial, target.path, overwrite=True)

        await in_thread(replace)
        return await self._describe(target, FileKind.FILE)

    async def read(self, application: ApplicationId, name: str) -> bytes | None:
        source = await self._own(application, name)
        if await self.root() == MANAGERS:
            return await (await self._managers(application)).read(name)
        files = await self._session.file_systems.at(source)
        entry = await in_thread(files.stat, source.path)
        return await in_thread(files.read, source.path, 0, entry.size_bytes) if entry else None

    async def remove(self, application: ApplicationId) -> None:
        if await self.root() == MANAGERS:
            await (await self._managers(application)).remove()
            self._stores.pop(application, None)
            return
        directory = await self.root() / application
        await in_thread((await self._session.file_systems.at(directory)).delete, directory.path)

    async def _managers(self, application: ApplicationId) -> "ManagerStores":
        from mohair.staging.manager_stores import ManagerStores

        if application not in self._stores:
            told = os.environ.get(ROOT_VARIABLE, "").removeprefix(str(MANAGERS)).split("/")
            if len(told) != 2 or tickets.read(told[0]).application != str(application):
                request = pb.StagingRequest(application=basics.application_id(application))
                response = await self._session.manager.call(calls.STAGING_TICKETS, request)
                told = [response.fetch_ticket, response.write_ticket]
            if len(self._stores) >= _APPLICATIONS_REMEMBERED:
                del self._stores[next(iter(self._stores))]
            self._stores[application] = ManagerStores(self._session.web, *told)
        return self._stores[application]

    def _find_root(self) -> Location | None:
        """None if the settings name no place that other machines can reach."""
        properties = self._session.properties
        if told := os.environ.get(ROOT_VARIABLE):
            return MANAGERS if told.startswith(str(MANAGERS)) else storage.parse_location(properties, unquote(told))
        home, identity = self._session.endpoints.home, self._session.identity
        if not home and (named := storage.location(properties, storage.STAGING_DIRECTORY)):
            return named / identity.user / "v1"
        if home or (default := storage.default_file_system(properties)).scheme == "file":
            return _own_root(home) if home else None
        return default / "user" / identity.user / ".mohair/v1"

    async def _own(self, application: ApplicationId, name: str) -> Location:
        if not re.fullmatch(r"\w[\w.-]{0,200}", name, re.ASCII):
            raise InputError(f"{name!r} cannot name a staged file: use letters, digits, dots, dashes and underscores")
        return await self.root() / application / "files" / name

    async def _describe(self, location: Location, kind: FileKind) -> LocalFile:
        if not (entry := await in_thread((await self._session.file_systems.at(location)).stat, location.path)):
            raise InputError(f"cannot ship {location}: it does not exist")
        return _file(location, entry, kind)

    async def _prepare(self, application: ApplicationId, part: str) -> None:
        root = await self.root()
        files = await self._session.file_systems.at(root)
        if now_ms() >= self._next_sweep_ms:
            self._next_sweep_ms = now_ms() + _DAY_MS
            keep_ms = self._session.properties.number(storage.STAGING_DAYS, 7) * _DAY_MS
            with suppress(MohairError):  # Another may be sweeping too, and the next will try again.
                await self._sweep(files, root, now_ms() - keep_ms)
        try:
            await in_thread(files.make_directory, (root / application / part).path)
        except FileSystemError as error:
            raise FileSystemError(f"{error}. To stage files elsewhere, set {storage.STAGING_DIRECTORY}") from None

    async def _sweep(self, files: FileSystem, root: Location, stale_ms: float) -> None:
        # Listed first, so that a file which another caller takes up meanwhile is seen to be in use.
        cached = await in_thread(files.entries, (root / "cache").path)
        stale = {entry.name for entry in cached if entry.modified_ms < stale_ms}
        for entry in await in_thread(files.entries, root.path):
            if not entry.name.startswith("application_"):
                continue
            try:
                over = await self._has_ended(ApplicationId.parse(entry.name))
            except ApplicationNotFoundError:  # Forgotten long ago, or about to be submitted.
                over = entry.modified_ms < min(stale_ms, now_ms() - _DAY_MS)
            if over:
                await in_thread(files.delete, (root / entry.name).path)
            elif stale:
                stale -= {use.name for use in await in_thread(files.entries, (root / entry.name / "uses").path)}
        for digest in stale:
            await in_thread(files.delete, (root / "cache" / digest).path)

    async def _has_ended(self, application: ApplicationId) -> bool:
        request = pb.GetApplicationReportRequestProto(application_id=basics.application_id(application))
        response = await self._session.manager.call(calls.APPLICATION, request)
        return reports.read_application(response.application_report).state.ended


def _own_root(home: Path) -> Location:
    return Location("file", "", str(home)) / "staging/v1"


def _cache(
    files: FileSystem, root: Location, application: ApplicationId, here: LocalFile, report: Callable[[int, int], None]
) -> LocalFile:
    with _opened(here) as (source, name, kind):
        digest, size = hashlib.file_digest(source, "sha256").hexdigest()[:32], source.tell()
        directory, partial = root / "cache" / digest, root / application / f"upload-{os.urandom(8).hex()}"
        files.make_directory((root / application / "uses" / digest).path)
        if entry := files.stat((directory / name).path):
            files.touch(directory.path, now_ms())
            return _file(directory / name, entry, kind)
        sent = hashlib.sha256()

        def chunks() -> Iterator[bytes]:
            source.seek(0)
            while chunk := source.read(_CHUNK_BYTES):
                report(source.tell() - len(chunk), size)
                sent.update(chunk)
                yield chunk

        files.write(partial.path, chunks())
    if not sent.hexdigest().startswith(digest):
        raise InputError(f"cannot ship {here.path}: it changed while it was being uploaded")
    files.make_directory(directory.path)
    # Whoever is first wins: a node refuses a file that is newer than its launch says.
    files.rename(partial.path, (directory / name).path, overwrite=False)
    files.delete(partial.path)
    if not (entry := files.stat((directory / name).path)):
        raise FileSystemError(f"{directory / name} was removed as soon as it was written")
    report(size, size)
    return _file(directory / name, entry, kind)


@contextmanager
def _opened(here: LocalFile) -> Iterator[tuple[BufferedIOBase, str, FileKind]]:
    """Its bytes, a name that Hadoop can take, and its kind. A directory travels as a tar, with its modes and links."""
    name = re.sub(r"[^\w.-]|^[._]", "-", os.path.basename(here.path), flags=re.ASCII)[-100:]
    try:
        if os.path.isdir(here.path):
            with tempfile.TemporaryFile() as packed:
                with tarfile.open(fileobj=packed, mode="w") as archive:
                    archive.add(os.path.realpath(here.path), ".", filter=_timeless)
                packed.seek(0)
                yield packed, f"{name}.tar", FileKind.ARCHIVE
        elif os.path.isfile(here.path):
            with open(here.path, "rb") as file:
                yield file, name, here.kind
        else:
            raise InputError(f"cannot ship {here.path}: it is neither a file nor a directory")
    except MohairError:
        raise
    except OSError as error:
        raise InputError(f"cannot ship {error.filename or here.path}: {error.strerror}") from None


def _timeless(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """A directory's time changes with every file that comes and goes in it."""
    member.mtime = 0 if member.isdir() else int(member.mtime)
    return member


def _file(location: Location, entry: Entry, kind: FileKind) -> LocalFile:
    host, _, port = location.authority.partition(":")
    return LocalFile(
        location.path,
        entry.modified_ms,
        entry.size_bytes,
        kind,
        scheme=location.scheme,
        host=host,
        port=int(port or -1),
    )
