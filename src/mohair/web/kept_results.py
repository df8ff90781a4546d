"""Finds a hosted job's results on its nodes, and reads them on behalf of a caller who may view the job."""

import asyncio
import os
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from mohair.jobs.results_sources import LoopCalls, Member, node_members
from mohair.manager.security.context import NodeCalls
from mohair.model.errors import ContainerNotFoundError, MohairError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.job_reports import JobSummary
from mohair.model.results import ListResults, NodeResults, ReadResults
from mohair.web.context import RequestContext
from mohair.wire import calls, job_calls

_AT_ONCE = 32
_WAIT_MS = 5000  # For the containers of a job that has ended to go.
_NODES_NAMED = 5


class KeptResults(Struct, frozen=True):
    """The `sources` that hold a job's results, one node for each store, and why those of other nodes are `missing`.

    With a `container` or a `rank`, only those results are read.
    """

    nodes: NodeCalls
    loop: LoopCalls
    application: ApplicationId
    is_several: bool
    container: ContainerId | None
    rank: int | None
    sources: dict[NodeId, NodeResults]
    missing: dict[NodeId, str]

    @classmethod
    async def of(
        cls,
        context: RequestContext,
        application: ApplicationId,
        job: JobSummary,
        container: ContainerId | None,
        rank: int | None,
    ) -> "KeptResults":
        queries, nodes, ran_on, turns = context.queries, context.security.nodes, job.nodes, asyncio.Semaphore(_AT_ONCE)
        with suppress(ContainerNotFoundError):
            ran_on = ((await queries.container(container)).node,) if container else ran_on
        answers: dict[NodeId, NodeResults] = {}
        missing: dict[NodeId, str] = {}

        async def ask(node: NodeId) -> None:
            request = job_calls.message(ListResults(node=node, wait_ms=_WAIT_MS if job.outcome else 0), application)
            try:
                async with turns:
                    reply = await nodes.call(node, calls.LIST_RESULTS, request)
                answers[node] = job_calls.read_body(reply.body, NodeResults)
            except MohairError as error:
                missing[node] = str(error) if queries.is_present(node) else "it is not in the cluster now"

        await asyncio.gather(*map(ask, {queries.node_with_logs(node) or node for node in ran_on}))
        covered = {node for each in answers.values() for node in each.nodes}
        missing = {node: why for node, why in sorted(missing.items()) if node not in covered}
        missing |= {node: "some are among its logs" for node, each in answers.items() if each.in_logs}
        stores = {each.store: node for node, each in sorted(answers.items()) if each.tries}
        sources = {node: answers[node] for node in stores.values()}
        is_several = job.is_partial or sum(role.instances for role in job.roles.values()) > 1
        return cls(nodes, LoopCalls(), application, is_several, container, rank, sources, missing)

    def why_missing(self) -> str:
        named = [f"{node} ({why})" for node, why in self.missing.items()]
        more = f" and {len(named) - _NODES_NAMED} more" if named[_NODES_NAMED:] else ""
        return f"Results may be missing from {', '.join(named[:_NODES_NAMED])}{more}." if named else ""

    def members(self, only: Sequence[str] | None, with_data: bool) -> Generator[Member, None, None]:
        """Yield `only` these paths of each try, and what leads to them. It blocks, and must be off the event loop."""
        for node in self.sources:
            for member in node_members(partial(self._read, node), self.loop, only, with_data):
                if self.container in (None, member.container) and self.rank in (None, member.of.rank):
                    yield member

    async def _read(self, node: NodeId, stream: str, only: Sequence[str] | None, with_data: bool, number: int) -> bytes:
        paths = None if only is None else tuple(map(os.fsencode, only))
        body = ReadResults(
            node=node,
            stream=stream,
            number=number,
            only=paths,
            with_data=with_data,
            container=self.container,
            rank=self.rank,
        )
        return (await self.nodes.call(node, calls.READ_RESULTS, job_calls.message(body, self.application))).body
