"""A manager's part in shipping files: it gives out tickets while it is active, and looks after its store always.

A client uploads to every manager that answers. Each also copies from the others what it has missed, and asks the
active one which applications are over.
"""

import asyncio
import functools
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import StrEnum, auto
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import DecodeError, Struct, json

from mohair.config.properties import Properties
from mohair.config.storage import STAGING_DAYS
from mohair.manager.queries import Queries
from mohair.model.errors import ApplicationNotFoundError, MohairError
from mohair.model.ids import ApplicationId
from mohair.model.units import MIB
from mohair.net.http_middleware import AsgiApp
from mohair.net.server import Caller, RpcServer
from mohair.net.threads import in_thread
from mohair.staging import tickets
from mohair.staging.store import LIMIT, Folder, Holding, StagingStore, user_key
from mohair.staging.tickets import Right, Ticket
from mohair.wire import calls, pb
from mohair.wire.convert import basics

if TYPE_CHECKING:
    from mohair.net.http_client import HttpClient

_SWEEP_S = 30.0
_DAY_S = 86_400  # Also how long files wait for their application to be submitted.
_ASKED_AT_ONCE = 100

log = logging.getLogger(__name__)


class StagingSettings(Struct, frozen=True):
    limit_mib: int = 51_200
    unused_days: float = 7


def read_staging(properties: Properties) -> StagingSettings:
    usual = StagingSettings()
    return StagingSettings(properties.whole(LIMIT, usual.limit_mib), properties.number(STAGING_DAYS, usual.unused_days))


class Fate(StrEnum):
    LIVING = auto()
    OVER = auto()
    UNKNOWN = auto()


class Report(Struct, frozen=True):
    """Asked about no application, a manager says what it holds. A standby knows no fates."""

    holdings: list[Holding] = []
    fates: dict[str, Fate] = {}


class StagingService:
    """`own` and `peers` are the origins of the managers' web ports, which all have `key`.

    `conf` has the client files, for the certificates to trust.
    """

    def __init__(
        self, root: Path, settings: StagingSettings, key: bytes, own: str, peers: Sequence[str], conf: Path
    ) -> None:
        self._store = StagingStore(root, settings.limit_mib)
        self._settings = settings
        self._key = key
        self._own = own
        self._peers = peers
        self._conf = conf
        self._queries: Queries | None = None

    def http(self) -> AsgiApp:
        """For the web port, under `staging.DOOR` and with no guard."""
        from mohair.staging.http import StagingHttp

        return StagingHttp(self._store, self._key, self._report)

    @contextmanager
    def active(self, clients: RpcServer, queries: Queries) -> Iterator[None]:
        clients.route(calls.STAGING_TICKETS, self._tickets)
        self._queries = queries
        try:
            yield
        finally:
            self._queries = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            try:
                await self.sweep()
            except (MohairError, OSError) as error:
                log.error("cannot look after the shipped files: %s", error)

    async def sweep(self) -> None:
        ours = {holding.folder: holding for holding in await asyncio.to_thread(self._store.holdings)}
        theirs = {peer: (await self._ask(peer, [])).holdings for peer in self._peers}
        fates = await self._fates(sorted({each.folder.application for each in chain(ours.values(), *theirs.values())}))
        for folder, holding in ours.items():
            fate = fates.get(folder.application)
            if fate is Fate.OVER or (fate is Fate.UNKNOWN and holding.idle_s > _DAY_S):
                await asyncio.to_thread(self._store.remove, folder)
        await asyncio.to_thread(self._store.forget_unused, self._settings.unused_days * _DAY_S)
        for peer, holdings in theirs.items():
            for holding in (each for each in holdings if fates.get(each.folder.application) is Fate.LIVING):
                held = ours[holding.folder].sizes if holding.folder in ours else {}
                for digest in holding.sizes.keys() - held.keys():
                    try:
                        await in_thread(self._copy, peer, holding.folder, digest, holding.sizes[digest])
                    except MohairError as error:
                        log.warning("cannot copy a file of %s from %s: %s", holding.folder.application, peer, error)

    def _tickets(self, request: pb.StagingRequest, caller: Caller) -> pb.StagingResponse:
        """Each user has a folder of their own for an application, so anyone may ask about any."""
        if not request.HasField("application"):
            return pb.StagingResponse()
        folder = Folder(user_key(caller.user), str(basics.read_application_id(request.application)))
        return pb.StagingResponse(
            fetch_ticket=self._ticket(Right.FETCH, folder), write_ticket=self._ticket(Right.WRITE, folder)
        )

    def _ticket(self, right: Right, folder: Folder) -> str:
        return tickets.signed(Ticket(right, folder.application, folder.user, (self._own, *self._peers)), self._key)

    async def _report(self, applications: list[str]) -> Report:
        if not applications:
            return Report(await asyncio.to_thread(self._store.holdings))
        queries = self._queries
        return Report(fates={name: await _fate(queries, name) for name in applications} if queries else {})

    async def _fates(self, applications: list[str]) -> dict[str, Fate]:
        fates: dict[str, Fate] = {}
        for start in range(0, len(applications), _ASKED_AT_ONCE):
            some = applications[start : start + _ASKED_AT_ONCE]
            found = (await self._report(some)).fates
            for peer in self._peers:
                found = found or (await self._ask(peer, some)).fates
            fates |= found
        return fates

    async def _ask(self, peer: str, applications: list[str]) -> Report:
        def ask() -> Report:
            ticket = tickets.signed(Ticket(Right.SWEEP), self._key)
            with self._web.open(f"{peer}{tickets.PREFIX}{ticket}?about={'+'.join(applications)}") as reply:
                return json.decode(reply.read(), type=Report)

        with suppress(MohairError, DecodeError):  # It is down, and there will be another sweep.
            return await in_thread(ask)
        return Report()

    def _copy(self, peer: str, folder: Folder, digest: str, size_bytes: int) -> None:
        if self._store.take_up(folder, digest, size_bytes):
            return
        upload = self._store.begin(size_bytes)
        try:
            with self._web.open(f"{peer}{tickets.PREFIX}{self._ticket(Right.FETCH, folder)}/cache/{digest}/-") as reply:
                while reply.status == 200 and (piece := reply.read(MIB)):
                    upload.add(piece)
            self._store.keep_shipped(upload, folder, digest)
        finally:
            self._store.end(upload)

    @functools.cached_property
    def _web(self) -> "HttpClient":
        from mohair.config.discovery import read_endpoints
        from mohair.net.session import Session

        return Session(read_endpoints(self._conf)).web


async def _fate(queries: Queries, application: str) -> Fate:
    try:
        detail = await queries.application(ApplicationId.parse(application))
    except ApplicationNotFoundError:
        return Fate.UNKNOWN
    return Fate.OVER if detail.report.state.ended else Fate.LIVING
