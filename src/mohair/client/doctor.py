"""Tries, one at a time, each thing that a job will need of a cluster."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing, suppress
from typing import Literal

from msgspec import Struct

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.config import storage
from mohair.logs.reader import LogReader
from mohair.model.capabilities import Capability
from mohair.model.errors import FileSystemError, MohairError, UnreachableError
from mohair.model.ids import ApplicationId
from mohair.model.records import NodeState
from mohair.model.resources import NOTHING
from mohair.model.units import count_of
from mohair.net.client import CONNECT_TIMEOUT_S
from mohair.net.threads import in_thread
from mohair.system.common import now_ms
from mohair.wire import credentials, tokens

_STEP_S = 3 * CONNECT_TIMEOUT_S


class Finding(Struct, frozen=True):
    step: str
    outcome: Literal["ok", "failed", "skipped"]
    detail: str


async def check(conf: str | os.PathLike[str]) -> AsyncIterator[Finding]:
    """Nothing is submitted. One small file is staged, and removed."""
    try:
        cluster = AsyncClusterClient(conf)
    except MohairError as error:
        yield Finding("Settings", "failed", str(error))
        return
    async with cluster:
        checkup, failed = _Checkup(cluster), set()
        for step, needs, run in checkup.steps():
            if needs in failed:
                failed.add(step)
                yield Finding(step, "skipped", f"it needs {needs.lower()}")
                continue
            try:
                yield Finding(step, "ok", await asyncio.wait_for(run(), _STEP_S))
            except (MohairError, TimeoutError) as error:
                failed.add(step)
                detail = str(error).removesuffix("; `mohair doctor` helps") or f"no answer in {_STEP_S:g}s"
                yield Finding(step, "failed", detail)


class _Checkup:
    def __init__(self, cluster: AsyncClusterClient) -> None:
        self._cluster = cluster
        self._session = session_of(cluster)
        self._identity = self._session.identity

    def steps(self) -> list[tuple[str, str, Callable[[], Awaitable[str]]]]:
        """Each with the one that it cannot do without."""
        tokens = [("Tokens", "Manager", self._tokens)] * self._identity.security.kerberos
        return [
            ("Settings", "", self._settings),
            ("Login", "Settings", self._login),
            ("Manager", "Login", self._manager),
            ("Nodes", "Manager", self._nodes),
            *tokens,
            ("Staging", "Login", self._staging),
            ("Live logs", "Nodes", self._live_logs),
            ("Kept logs", "Manager", self._kept_logs),
        ]

    async def _settings(self) -> str:
        endpoints = self._session.endpoints
        managers = " and ".join(map(str, endpoints.clients))
        return "\n".join([f"{endpoints.directory} names {managers}", *endpoints.properties.warnings])

    async def _login(self) -> str:
        identity = self._identity
        user = await in_thread(lambda: identity.real_user)
        if identity.acting_for:
            user += f", acting for {identity.acting_for}"
        if identity.proof:
            return f"{user}, by {'a token' if identity.manager_token else 'the cluster secret'}"
        if not identity.security.kerberos:
            return f"{user}, with no Kerberos"
        proof = "a container's tokens" if identity.token(tokens.MANAGER_DELEGATION) else "Kerberos"
        return f"{user}, by {proof}; RPC protection is {identity.security.protections[0]}"

    async def _manager(self) -> str:
        active = await self._session.manager.find()
        return f"{'Mohair' if await self._cluster.is_mohair() else 'Hadoop'}, active at {active.address}"

    async def _nodes(self) -> str:
        if not (nodes := await self._cluster.nodes([NodeState.RUNNING])):
            raise UnreachableError("no node is running, so a job would wait; `mohair nodes` shows their states")
        return f"{count_of(len(nodes), 'node')} running, with {sum((node.capacity for node in nodes), NOTHING)}"

    async def _tokens(self) -> str:
        fetched = credentials.load(await self._cluster.credentials()).tokens.values()
        return ", ".join(token.kind for token in fetched)

    async def _staging(self) -> str:
        cluster, scratch, data = self._cluster, ApplicationId(now_ms(), 0), os.urandom(16)
        root = await self._session.staging.root()
        try:
            await cluster.stage_bytes(scratch, "checkup", data)
            if await cluster.staged_bytes(scratch, "checkup") != data:
                raise FileSystemError(f"a file in {root} did not read back as it was written")
        finally:
            with suppress(MohairError):
                await cluster.unstage(scratch)
        if root.scheme == "mohair":
            return "wrote and read a file that the managers keep"
        ways = {"NativeHdfs": "by hdfs-native", "WebHdfs": "by WebHDFS"}
        way = ways.get(type(await self._session.file_systems.at(root)).__name__, "which the nodes are taken to share")
        return f"wrote and read a file in {root}, {way}"

    async def _live_logs(self) -> str:
        if await self._session.can(Capability.NODE_LOGS):
            return "served by the nodes, over RPC"
        node = (await self._cluster.nodes([NodeState.RUNNING]))[0]
        with closing(LogReader(self._cluster)) as reader:
            await in_thread((await reader.web_node(node.id)).holds, ApplicationId(0, 1))
        return f"a node's web port answers at {node.http_address}"

    async def _kept_logs(self) -> str:
        properties = self._session.properties
        if await self._session.can(Capability.NODE_LOGS):
            return "kept by the nodes"
        if not properties.flag(storage.AGGREGATION, False):
            hours = properties.whole("yarn.nodemanager.log.retain-seconds", 10_800, least=0) / 3600
            return f"kept by the nodes for {hours:g} hours, since {storage.AGGREGATION} is off"
        places = dict.fromkeys(root / self._identity.user for root in storage.log_roots(properties).values())
        for place in places:
            await in_thread((await self._session.file_systems.at(place)).entries, place.path)
        return f"gathered in {' and '.join(map(str, places))}"
