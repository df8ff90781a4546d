"""`mohair doctor`: tries, one at a time, each thing that a job will need of a cluster."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.config import storage
from mohair.config.hadoop_defaults import LOG_RETAIN_S
from mohair.logs.hadoop.aggregated import require_within_reach
from mohair.logs.hadoop.reader import WebLogReader
from mohair.model.capabilities import Capability
from mohair.model.errors import FileSystemError, MohairError, UnreachableError
from mohair.model.ids import ApplicationId
from mohair.model.records import NodeState
from mohair.model.resources import NOTHING
from mohair.model.units import count_of
from mohair.net.client import CONNECT_TIMEOUT_S
from mohair.net.threads import in_thread
from mohair.staging.client import MANAGERS, Staging
from mohair.system.common import now_ms
from mohair.wire import credentials, tokens

_STEP_S = 3 * CONNECT_TIMEOUT_S


class Finding(Struct, frozen=True):
    """The outcome of one step."""

    step: str
    outcome: Literal["ok", "failed", "skipped"]
    detail: str


async def check(conf: str | os.PathLike[str]) -> AsyncIterator[Finding]:
    """Run every step, and yield what each finds. Nothing is submitted; one small file is staged, and removed."""
    try:
        cluster = AsyncClusterClient(conf)
    except MohairError as error:
        yield Finding("Settings", "failed", str(error))
        return
    async with cluster:
        failed = set()
        for step, needs, run in _Checks(cluster).steps():
            if needs in failed:
                failed.add(step)
                yield Finding(step, "skipped", f"it needs {needs.lower()}")
                continue
            try:
                async with asyncio.timeout(_STEP_S):
                    detail = await run()
                yield Finding(step, "ok", detail)
            except (MohairError, TimeoutError) as error:
                failed.add(step)
                detail = str(error).removesuffix("; `mohair doctor` helps") or f"no answer in {_STEP_S:g}s"
                yield Finding(step, "failed", detail)


class _Checks:
    """The steps of `mohair doctor`. Each returns what it found, or raises why it failed."""

    def __init__(self, cluster: AsyncClusterClient) -> None:
        self._cluster = cluster
        self._session = session_of(cluster)
        self._identity = self._session.identity
        self._staging = Staging(self._session)

    def steps(self) -> list[tuple[str, str, Callable[[], Awaitable[str]]]]:
        """Each step's name, the name of the step that it needs, and its method."""
        tokens = [("Tokens", "Manager", self._tokens)] if self._identity.security.kerberos else []
        return [
            ("Settings", "", self._settings),
            ("Login", "Settings", self._login),
            ("Manager", "Login", self._manager),
            ("Nodes", "Manager", self._nodes),
            *tokens,
            ("Staging", "Login", self._staged_file),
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
        return f"{'Mohair' if await self._session.capabilities() else 'Hadoop'}, active at {active.address}"

    async def _nodes(self) -> str:
        if not (nodes := await self._cluster.nodes([NodeState.RUNNING])):
            raise UnreachableError("no node is running, so a job would wait; `mohair nodes` shows their states")
        return f"{count_of(len(nodes), 'node')} running, with {sum((node.capacity for node in nodes), NOTHING)}"

    async def _tokens(self) -> str:
        fetched = credentials.load(await self._cluster.credentials()).tokens.values()
        return ", ".join(token.kind for token in fetched)

    async def _staged_file(self) -> str:
        scratch, data = ApplicationId(now_ms(), 0), os.urandom(16)
        root = await self._staging.root()
        try:
            await self._staging.write(scratch, "doctor", data)
            if await self._staging.read(scratch, "doctor") != data:
                raise FileSystemError(f"a file in {root} did not read back as it was written")
        finally:
            with suppress(MohairError):
                await self._staging.remove(scratch)
        if root == MANAGERS:
            return "wrote and read a file that the managers keep"
        ways = {"NativeHdfs": "by hdfs-native", "WebHdfs": "by WebHDFS"}
        way = ways.get(type(await self._staging.file_systems.at(root)).__name__, "which the nodes are taken to share")
        return f"wrote and read a file in {root}, {way}"

    async def _live_logs(self) -> str:
        if await self._session.can(Capability.NODE_LOGS):
            return "served by the nodes, over RPC"
        node = (await self._cluster.nodes([NodeState.RUNNING]))[0]
        await WebLogReader(self._cluster, self._session).call(node.id, lambda web: web.holds(ApplicationId(0, 1)))
        return f"a node's web port answers at {node.http_address}"

    async def _kept_logs(self) -> str:
        properties = self._session.properties
        if await self._session.can(Capability.NODE_LOGS):
            return "kept by the nodes"
        if not properties.get(storage.LOG_AGGREGATION):
            hours = properties.get(LOG_RETAIN_S) / 3600
            return f"kept by the nodes for {hours:g} hours, since {storage.LOG_AGGREGATION.key} is off"
        require_within_reach(properties, "ID")
        places = dict.fromkeys(root / self._identity.user for root in storage.log_roots(properties).values())
        for place in places:
            await in_thread((await self._staging.file_systems.at(place)).entries, place.path)
        return f"aggregated in {' and '.join(map(str, places))}"
