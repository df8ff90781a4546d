"""Puts a caller's files where the nodes can fetch them, and takes them away again.

Most go to a `directory`. A Mohair cluster on other machines, with no other place set, keeps the files itself: see
`manager_stores`. The local cluster has `snapshots`.
"""

import asyncio
import math
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from msgspec.structs import replace

from mohair.config import storage
from mohair.config.discovery import default_state_dir
from mohair.config.storage import Location
from mohair.model.capabilities import Capability
from mohair.model.errors import FileSystemError, InputError, MohairError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState
from mohair.model.requests import FileKind, LocalFile, Visibility
from mohair.model.settings import CACHE_SIZE, RetentionSettings
from mohair.net.session import Session
from mohair.net.threads import in_thread
from mohair.staging import tickets
from mohair.staging.cache import DAY_S
from mohair.staging.directory import (
    RESULTS,
    add_to_cache,
    affordable_s,
    as_local_file,
    mark_in_use,
    remove_application,
    sweep,
)
from mohair.staging.snapshots import snapshots_root
from mohair.storage.base import FileSystem, Mounted
from mohair.storage.opening import FileSystems
from mohair.storage.trees import largest_source_mib
from mohair.system.common import uptime_s
from mohair.wire import calls, pb
from mohair.wire.convert import basics, reports

if TYPE_CHECKING:
    from mohair.staging.content import Packing
    from mohair.staging.manager_stores import ManagerStores

ROOT_VARIABLE = "MOHAIR_STAGING"
MANAGERS = Location("mohair", "", "/")

_LEAST_SWEEP_S = 300.0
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
        return as_local_file(location, entry, kind)

    async def add(
        self,
        application: ApplicationId,
        file: LocalFile,
        copy: bool,
        progress: Callable[[str, int, int], None] | None,
        packing: "Packing | None" = None,
    ) -> LocalFile:
        """Upload a file of this machine, unless the nodes share it and no `copy` is wanted.

        Of a folder it takes everything, or what `packing` says.
        """
        from mohair.staging.content import Content, Packing

        root = await self.root()
        mohair_only = file.kind is FileKind.ARCHIVE and file.path.lower().endswith((".bz2", ".xz"))
        if mohair_only and not self._session.endpoints.state_dir and root != MANAGERS:
            endings = ", ".join(_HADOOP_UNPACKS)
            raise InputError(f"cannot unpack {file.path}: on this cluster an archive ends in {endings}")
        if not copy and root.scheme == "file":
            return file
        loop, abandoned = asyncio.get_running_loop(), threading.Event()

        def check() -> None:
            if abandoned.is_set():
                raise FileSystemError("the upload was abandoned")

        def report(sent: int, size: int) -> None:
            if progress and not abandoned.is_set():
                loop.call_soon_threadsafe(progress, os.path.basename(file.path), sent, size)

        content = await in_thread(Content, file.path, file.kind, packing or Packing(), check)
        try:
            snapshots, properties = self._snapshots(root), self._session.properties
            if root == MANAGERS:
                content.refuse_over(self.settings.limit_mib, storage.STAGING_LIMIT)
            elif snapshots:  # Other clusters' nodes may each have a setting of their own.
                content.refuse_over(largest_source_mib(properties.fill(RetentionSettings()).cache_mib), CACHE_SIZE)
            await in_thread(content.identify)
            if root == MANAGERS:
                return await (await self._managers(application)).ship(content, report)
            if not snapshots:
                files = await self._prepare(application, "uses")
                return await in_thread(add_to_cache, files, root, application, content, report)
            copied = await in_thread(add_to_cache, Mounted(), snapshots, application, content, report)
            is_packed = copied.kind is FileKind.ARCHIVE  # The node then keeps it for the next job.
            return replace(copied, visibility=Visibility.PRIVATE) if is_packed else copied
        finally:
            abandoned.set()
            content.close()

    async def add_again(self, application: ApplicationId, file: LocalFile) -> LocalFile | None:
        """Give an application a file that another had, `without_ticket`. Returns None if it has gone or changed."""
        if file.scheme == MANAGERS.scheme:
            return await (await self._managers(application)).take_cached(file)
        at, root = _location(file), await self.root()
        files, root = await self.file_systems.at(at), self._snapshots(root) or root
        if is_cached := str(at).startswith(f"{root}/cache/"):  # Its name is its content's, whatever its time.
            await in_thread(mark_in_use, files, root, application, at.path.split("/")[-2])
        entry = await in_thread(files.stat, at.path)
        is_same = entry and (is_cached or entry.modified_ms == file.modified_ms)
        return replace(file, modified_ms=entry.modified_ms) if entry and is_same else None

    async def read_shipped(self, application: ApplicationId, file: LocalFile) -> bytes | None:
        """Read a file that an application has shipped, `without_ticket`, unless it has gone."""
        if file.scheme == MANAGERS.scheme:
            return await (await self._managers(application)).read_cached(file)
        return await self._read_whole(_location(file))

    async def write_lasting(self, application: ApplicationId, name: str, data: bytes) -> None:
        """Store a small file that outlasts the application for as long as its uploads do. It needs a directory."""
        root, files = await self.root(), await self._prepare(application, f"uses/{application}")
        await in_thread(files.make_directory, (directory := root / "cache" / application).path)
        await in_thread(files.write, (directory / name).path, [data])

    async def read_lasting(self, application: ApplicationId, name: str) -> bytes | None:
        return await self._read_whole(await self.root() / "cache" / application / name)

    @property
    def settings(self) -> storage.StagingSettings:
        return self._session.properties.fill(storage.StagingSettings())

    @property
    def results_age_ms(self) -> int:
        """How long a job's results are kept here."""
        return self._session.properties.fill(RetentionSettings()).results_age_ms

    async def results(self, application: ApplicationId) -> Location:
        """Where a job's results go if its nodes do not keep them. They outlast its other files."""
        return await self.root() / RESULTS / application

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
        return await self._read_whole(source)

    async def remove(self, application: ApplicationId) -> None:
        """Remove the application's own files. Its uploads stay in the cache."""
        if await self.root() == MANAGERS:
            await (await self._managers(application)).remove()
            self._stores.pop(application, None)
            return
        for root in filter(None, (await self.root(), self._snapshots(await self.root()))):
            await in_thread(remove_application, await self.file_systems.at(root), root, application)

    async def _read_whole(self, source: Location) -> bytes | None:
        files = await self.file_systems.at(source)
        entry = await in_thread(files.stat, source.path)
        return await in_thread(files.read, source.path, 0, entry.size_bytes) if entry else None

    def _snapshots(self, root: Location) -> Location | None:
        """The place for copies, if this is the local cluster."""
        state_dir = self._session.endpoints.state_dir
        return snapshots_root(state_dir) if state_dir and root == _local_root(state_dir) else None

    async def _managers(self, application: ApplicationId) -> "ManagerStores":
        """The managers' stores, with the tickets that a master inherited or else with some that are not old."""
        from mohair.staging.manager_stores import ManagerStores

        given = os.environ.get(ROOT_VARIABLE, "").removeprefix(str(MANAGERS)).split("/")
        is_inherited = len(given) == 2 and tickets.parse(given[0]).application == str(application)
        held = self._stores.get(application)
        if not held or (not is_inherited and uptime_s() - held.made_s > tickets.LIFE_S / 2):
            if not is_inherited:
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
        """Make a directory of the application's, after a sweep if one is due, and return the root's file system."""
        root = await self.root()
        files = await self.file_systems.at(root)
        if time.time() >= self._next_sweep_s:
            keep_s = unused_s = self.settings.unused_days * DAY_S
            is_at_home = root == _local_root(default_state_dir())
            self._next_sweep_s = time.time() + (
                _LEAST_SWEEP_S if is_at_home else min(max(keep_s, _LEAST_SWEEP_S), DAY_S)
            )
            with suppress(MohairError):  # Another client may be sweeping too, and the next will try again.
                if is_at_home:
                    unused_s = await in_thread(affordable_s, root, self.settings)
                await sweep(files, root, self._state_of, unused_s, keep_s, results_s=self.results_age_ms / 1000)
        try:
            await in_thread(files.make_directory, (root / application / part).path)
        except FileSystemError as error:
            raise FileSystemError(f"{error}. To stage files elsewhere, set {storage.STAGING_DIRECTORY}") from None
        return files

    async def _state_of(self, application: ApplicationId) -> ApplicationState:
        request = pb.GetApplicationReportRequestProto(application_id=basics.application_id(application))
        response = await self._session.manager.call(calls.APPLICATION, request)
        return reports.read_application(response.application_report).state


def without_ticket(file: LocalFile) -> LocalFile:
    """Describe a staged file so that only its owner can find it again, with `Staging.add_again`."""
    if not (shipped := tickets.parse_path(file.path)):
        return file
    return replace(file, path=f"/cache/{shipped.digest}/{shipped.name}", scheme=MANAGERS.scheme, host="", port=-1)


def _location(file: LocalFile) -> Location:
    return Location(file.scheme, f"{file.host}:{file.port}".removesuffix(":-1"), file.path)


def _local_root(state_dir: Path) -> Location:
    return Location("file", "", str(state_dir)) / "staging/v1"
