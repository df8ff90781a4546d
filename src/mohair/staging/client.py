"""Puts a caller's files where the nodes can fetch them, and takes them away again.

    ROOT/v1/cache/DIGEST/NAME          a file, kept by its content for some days after it was last used
    ROOT/v1/APPLICATION/files/NAME     what is private to one application
    ROOT/v1/APPLICATION/uses/DIGEST    keeps that file in the cache for as long as the application runs

An application's directory is removed when it ends: by whoever ran it, or else by the next sweep.

A Mohair cluster on other machines, with no other place set, keeps the files itself: see `manager_stores`.
"""

import asyncio
import hashlib
import math
import os
import re
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from mohair.config import storage
from mohair.config.discovery import default_state_dir
from mohair.config.storage import Location
from mohair.model.capabilities import Capability
from mohair.model.errors import FileSystemError, InputError, MohairError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState
from mohair.model.requests import FileKind, LocalFile
from mohair.net.session import Session
from mohair.net.threads import in_thread
from mohair.staging import tickets
from mohair.staging.cache import DAY_S, DIGEST_DIGITS, has_expired, liveness_of
from mohair.storage.base import Entry, FileSystem
from mohair.storage.opening import FileSystems
from mohair.system.common import now_ms
from mohair.wire import calls, pb
from mohair.wire.convert import basics, reports

if TYPE_CHECKING:
    from mohair.staging.manager_stores import ManagerStores

ROOT_VARIABLE = "MOHAIR_STAGING"
MANAGERS = Location("mohair", "", "/")

_CHUNK_BYTES = 1 << 20
_APPLICATIONS_REMEMBERED = 100
_HADOOP_UNPACKS = (".zip", ".jar", ".tar", ".tar.gz", ".tgz")


class Staging:
    """One caller's staged files, wherever the cluster keeps them."""

    def __init__(self, session: Session) -> None:
        self.file_systems = FileSystems(session)
        self._session = session
        self._root: Location | None = None
        self._stores: dict[ApplicationId, ManagerStores] = {}
        self._next_sweep_s = math.inf if ROOT_VARIABLE in os.environ else 0  # A master leaves it to the clients.

    async def master_environment(self, application: ApplicationId) -> dict[str, str]:
        """The variables that tell a master the root, since its container has another home and maybe another user."""
        if self._root == MANAGERS:  # With its tickets, so that it needs no active manager to save its state.
            return {ROOT_VARIABLE: str(MANAGERS / "/".join((await self._managers(application)).tickets))}
        return {ROOT_VARIABLE: quote(str(self._root), ":/")} if self._root else {}

    async def root(self) -> Location:
        """Where files are staged: a directory, or `MANAGERS`."""
        if not self._root:
            self._root = await in_thread(self._configured_root)
        if not self._root:
            self._root = MANAGERS if await self._session.can(Capability.STAGING) else _local_root(default_state_dir())
        return self._root

    async def describe(self, location: Location, kind: FileKind) -> LocalFile:
        """Describe a file that is already where the nodes can fetch it."""
        if not (entry := await in_thread((await self.file_systems.at(location)).stat, location.path)):
            raise InputError(f"cannot ship {location}: it does not exist")
        return _as_local_file(location, entry, kind)

    async def add(
        self, application: ApplicationId, file: LocalFile, copy: bool, progress: Callable[[str, int, int], None] | None
    ) -> LocalFile:
        """Upload a file of this machine, unless the nodes share it and no `copy` is wanted."""
        root = await self.root()
        mohair_only = file.kind is FileKind.ARCHIVE and file.path.lower().endswith((".bz2", ".xz"))
        if mohair_only and not self._session.endpoints.state_dir and root != MANAGERS:
            endings = ", ".join(_HADOOP_UNPACKS)
            raise InputError(f"cannot unpack {file.path}: on this cluster an archive ends in {endings}")
        if not copy and root.scheme == "file":
            return file
        loop, abandoned = asyncio.get_running_loop(), threading.Event()

        def report(sent: int, size: int) -> None:
            if abandoned.is_set():
                raise FileSystemError("the upload was abandoned")
            if progress:
                loop.call_soon_threadsafe(progress, os.path.basename(file.path), sent, size)

        try:
            if root == MANAGERS:
                with ExitStack() as held:
                    source, name, kind = await in_thread(held.enter_context, _opened(file))
                    return await (await self._managers(application)).ship(source, name, kind, report)
            files = await self._prepare(application, "uses")
            return await in_thread(_add_to_cache, files, root, application, file, report)
        finally:
            abandoned.set()

    async def write(self, application: ApplicationId, name: str, data: bytes) -> LocalFile:
        """Store a small file of the application's own, replacing any of that name in one step."""
        target = await self._private_location(application, name)
        if await self.root() == MANAGERS:
            return await (await self._managers(application)).write(name, data)
        files = await self._prepare(application, "files")

        def write() -> None:
            partial = f"{target.path}.{os.urandom(8).hex()}"
            files.write(partial, [data])
            files.rename(partial, target.path, overwrite=True)

        await in_thread(write)
        return await self.describe(target, FileKind.FILE)

    async def read(self, application: ApplicationId, name: str) -> bytes | None:
        """What `write` last stored under this name, if anything."""
        source = await self._private_location(application, name)
        if await self.root() == MANAGERS:
            return await (await self._managers(application)).read(name)
        files = await self.file_systems.at(source)
        entry = await in_thread(files.stat, source.path)
        return await in_thread(files.read, source.path, 0, entry.size_bytes) if entry else None

    async def remove(self, application: ApplicationId) -> None:
        """Remove the application's own files. Its uploads stay in the cache."""
        if await self.root() == MANAGERS:
            await (await self._managers(application)).remove()
            self._stores.pop(application, None)
            return
        directory = await self.root() / application
        await in_thread((await self.file_systems.at(directory)).delete, directory.path)

    async def _managers(self, application: ApplicationId) -> "ManagerStores":
        """The managers' stores, with the tickets that a master inherited or else with new ones."""
        from mohair.staging.manager_stores import ManagerStores

        if application not in self._stores:
            given = os.environ.get(ROOT_VARIABLE, "").removeprefix(str(MANAGERS)).split("/")
            if len(given) != 2 or tickets.parse(given[0]).application != str(application):
                request = pb.StagingRequest(application=basics.application_id(application))
                response = await self._session.manager.call(calls.STAGING_TICKETS, request)
                given = [response.fetch_ticket, response.write_ticket]
            if len(self._stores) >= _APPLICATIONS_REMEMBERED:
                del self._stores[next(iter(self._stores))]
            self._stores[application] = ManagerStores(self._session.web, *given)
        return self._stores[application]

    def _configured_root(self) -> Location | None:
        """The root by the environment or the settings, or None if they name none that other machines can reach."""
        properties = self._session.properties
        if given := os.environ.get(ROOT_VARIABLE):
            return MANAGERS if given.startswith(str(MANAGERS)) else storage.parse_location(properties, unquote(given))
        if state_dir := self._session.endpoints.state_dir:
            return _local_root(state_dir)
        if named := storage.location(properties, storage.STAGING_DIRECTORY):
            return named / self._session.identity.user / "v1"
        default = storage.default_file_system(properties)
        return None if default.scheme == "file" else default / "user" / self._session.identity.user / ".mohair/v1"

    async def _private_location(self, application: ApplicationId, name: str) -> Location:
        if not re.fullmatch(r"\w[\w.-]{0,200}", name, re.ASCII):
            raise InputError(f"{name!r} cannot name a staged file: use letters, digits, dots, dashes and underscores")
        return await self.root() / application / "files" / name

    async def _prepare(self, application: ApplicationId, part: str) -> FileSystem:
        """Make a directory of the application's, after the daily sweep, and return the root's file system."""
        root = await self.root()
        files = await self.file_systems.at(root)
        if time.time() >= self._next_sweep_s:
            self._next_sweep_s = time.time() + DAY_S
            keep_s = self._session.properties.fill(storage.StagingSettings()).unused_days * DAY_S
            with suppress(MohairError):  # Another client may be sweeping too, and the next will try again.
                await self._sweep(files, root, keep_s)
        try:
            await in_thread(files.make_directory, (root / application / part).path)
        except FileSystemError as error:
            raise FileSystemError(f"{error}. To stage files elsewhere, set {storage.STAGING_DIRECTORY}") from None
        return files

    async def _sweep(self, files: FileSystem, root: Location, keep_s: float) -> None:
        """Remove the directories of ended applications, and cached files that nothing has used for `keep_s`."""
        # Listed first, so that a file which another caller starts to use meanwhile is seen to be in use.
        cached = await in_thread(files.entries, (root / "cache").path)
        stale = {entry.name for entry in cached if _idle_s(entry) > keep_s}
        for entry in await in_thread(files.entries, root.path):
            if not entry.name.startswith("application_"):
                continue
            if has_expired(await liveness_of(entry.name, self._state_of), _idle_s(entry), keep_s):
                await in_thread(files.delete, (root / entry.name).path)
            elif stale:
                stale -= {use.name for use in await in_thread(files.entries, (root / entry.name / "uses").path)}
        for digest in stale:
            await in_thread(files.delete, (root / "cache" / digest).path)

    async def _state_of(self, application: ApplicationId) -> ApplicationState:
        request = pb.GetApplicationReportRequestProto(application_id=basics.application_id(application))
        response = await self._session.manager.call(calls.APPLICATION, request)
        return reports.read_application(response.application_report).state


def _idle_s(entry: Entry) -> float:
    return time.time() - entry.modified_ms / 1000


def _local_root(state_dir: Path) -> Location:
    return Location("file", "", str(state_dir)) / "staging/v1"


def _add_to_cache(
    files: FileSystem, root: Location, application: ApplicationId, file: LocalFile, report: Callable[[int, int], None]
) -> LocalFile:
    """Upload a file unless the cache has its content, and mark it as in use by the application. It blocks."""
    with _opened(file) as (source, name, kind):
        digest, size = hashlib.file_digest(source, "sha256").hexdigest()[:DIGEST_DIGITS], source.tell()
        directory, partial = root / "cache" / digest, root / application / f"upload-{os.urandom(8).hex()}"
        target = directory / name
        files.make_directory((root / application / "uses" / digest).path)
        if entry := files.stat(target.path):
            files.touch(directory.path, now_ms())
            return _as_local_file(target, entry, kind)
        sent = hashlib.sha256()

        def chunks() -> Iterator[bytes]:
            source.seek(0)
            while chunk := source.read(_CHUNK_BYTES):
                report(source.tell() - len(chunk), size)
                sent.update(chunk)
                yield chunk

        files.write(partial.path, chunks())
    if not sent.hexdigest().startswith(digest):
        raise InputError(f"cannot ship {file.path}: it changed while it was being uploaded")
    files.make_directory(directory.path)
    # Whoever is first wins: a node refuses a file that is newer than its launch says.
    files.rename(partial.path, target.path, overwrite=False)
    files.delete(partial.path)
    if not (entry := files.stat(target.path)):
        raise FileSystemError(f"{target} was removed as soon as it was written")
    report(size, size)
    return _as_local_file(target, entry, kind)


@contextmanager
def _opened(file: LocalFile) -> Iterator[tuple[BufferedIOBase, str, FileKind]]:
    """Open a file for upload, giving its bytes, a name that Hadoop accepts, and its kind.

    A directory travels as a tar, with its modes and links.
    """
    name = re.sub(r"[^\w.-]|^[._]", "-", os.path.basename(file.path), flags=re.ASCII)[-100:]
    try:
        if os.path.isdir(file.path):
            with tempfile.TemporaryFile() as packed:
                with tarfile.open(fileobj=packed, mode="w") as archive:
                    archive.add(os.path.realpath(file.path), ".", filter=_without_directory_time)
                packed.seek(0)
                yield packed, f"{name}.tar", FileKind.ARCHIVE
        elif os.path.isfile(file.path):
            with open(file.path, "rb") as source:
                yield source, name, file.kind
        else:
            raise InputError(f"cannot ship {file.path}: it is neither a file nor a directory")
    except MohairError:
        raise
    except OSError as error:
        raise InputError(f"cannot ship {error.filename or file.path}: {error.strerror}") from None


def _without_directory_time(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Zero a directory's time, which would change the digest whenever a file came and went in it."""
    member.mtime = 0 if member.isdir() else int(member.mtime)
    return member


def _as_local_file(at: Location, entry: Entry, kind: FileKind) -> LocalFile:
    host, _, port = at.authority.partition(":")
    return LocalFile(
        at.path, entry.modified_ms, entry.size_bytes, kind, scheme=at.scheme, host=host, port=int(port or -1)
    )
