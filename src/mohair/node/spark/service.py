"""Decides which executors' files a connection may have, and keeps their registrations in the state store."""

import asyncio
import hmac
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mohair.model.errors import AccessDeniedError, InputError, YarnError
from mohair.model.ids import ApplicationId
from mohair.node.agent import Agent
from mohair.node.spark.files import ExecutorFiles
from mohair.node.state_store import NodeApplication, StateStore
from mohair.wire.spark.blocks import Executor, Register
from mohair.wire.spark.login import Proof


class _Served(NamedTuple):
    """An application on the node with this index, and its directories there."""

    node: int
    app: NodeApplication
    directories: Sequence[Path]

    async def files(self, executor: Executor) -> ExecutorFiles:
        return await asyncio.to_thread(ExecutorFiles, executor, self.directories, self.app.account)


class SparkService:
    """The Spark applications of a process's nodes. Each is served from its first executor there until it ends.

    One that has a secret is served only to those who prove it. One that has none is served to whoever can connect,
    unless the service `demands_login`.
    """

    def __init__(self, agents: Sequence[Agent], state_store: StateStore) -> None:
        self.demands_login = agents[0].settings.demands_spark_login
        self._agents, self._state_store = agents, state_store

    def secrets_of(self, application: str) -> set[str]:
        return {each.app.spark_secret for each in self._served(application) if each.app.spark_secret}

    async def register(self, proof: Proof | None, call: Register) -> None:
        """Save where an executor keeps its blocks. Its node is the one that has those directories."""
        *others, last = self._allowed(proof, call.application)
        for served in others:
            with suppress(AccessDeniedError):
                await self._register(served, call)
                return
        await self._register(last, call)

    async def files(self, proof: Proof | None, application: str, name: str) -> ExecutorFiles:
        served, executor = await self._find(proof, application, name)
        return await served.files(executor)

    async def executor(self, proof: Proof | None, application: str, name: str) -> Executor:
        return (await self._find(proof, application, name))[1]

    async def _register(self, served: _Served, call: Register) -> None:
        await served.files(call.layout)
        await self._state_store.put_executor(served.node, served.app.id, call.executor, call.layout)

    async def _find(self, proof: Proof | None, application: str, name: str) -> tuple[_Served, Executor]:
        allowed = self._allowed(proof, application)
        if found := await self._state_store.find_executor(allowed[0].app.id, name):
            for served in allowed:
                if served.node == found[0]:
                    return served, found[1]
        raise YarnError(  # It begins with Spark's own words.
            f"Executor is not registered (appId={application}, execId={name}). If it ran under another agent "
            "on this host, set spark.shuffle.readHostLocalDisk=false"
        )

    def _allowed(self, proof: Proof | None, application: str) -> list[_Served]:
        """Return the application on each node where a connection may have its files, or raise if there is none."""
        if proof and proof.application != application:
            raise AccessDeniedError(f"This connection is {proof.application}'s, and not {application}'s")
        if not proof and self.demands_login:
            raise AccessDeniedError("This cluster's shuffle service needs spark.authenticate=true")
        if not (known := list(self._served(application))):
            raise YarnError(
                f"{application} has no executors on this shuffle service's nodes. If it has not ended, "
                "spark.shuffle.service.port may be that of another node or cluster"
            )
        proved = proof.secret.encode() if proof else b""
        if allowed := [each for each in known if hmac.compare_digest((each.app.spark_secret or "").encode(), proved)]:
            return allowed
        raise AccessDeniedError(f"This connection has not proved the secret of {application}")

    def _served(self, application: str) -> Iterator[_Served]:
        with suppress(InputError):
            app_id = ApplicationId.parse(application)
            for index, agent in enumerate(self._agents):
                if (app := agent.yarn.apps.get(app_id)) and app.spark_secret is not None:
                    yield _Served(index, app, agent.workspace.application_dirs(app.id, app.user))
