"""All of an application's output on Mohair, whose manager lists every container and whose nodes keep their logs."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, closing

from mohair.config.storage import LOG_AGGREGATION
from mohair.logs.files import node_with_logs
from mohair.logs.follower import (
    LIVE_NODE_STATES,
    SHORT_PATIENCE_S,
    ClusterReports,
    LogFollower,
    LogReader,
    Read,
    RpcLogReader,
    unread,
)
from mohair.model.errors import (
    ApplicationNotFoundError,
    AuthenticationError,
    LogsMissingError,
    MohairError,
    UnreachableError,
    YarnError,
)
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import AttemptReport, ContainerReport, ContainerState, LogChunk
from mohair.model.units import count_of
from mohair.net.session import Session
from mohair.wire.calls import Call, Request, Response

_POLL_S = 0.1


async def application_logs(
    cluster: ClusterReports,
    session: Session,
    application: ApplicationId,
    follow: bool,
    starts: Mapping[ContainerId, Mapping[str, int]] = {},
) -> AsyncIterator[LogChunk]:
    """Yield each container's output in turn, and with `follow`, go round again until the application has ended.

    Where logs are aggregated, those files make up for a node that has gone or has removed its own, and for a manager
    that has forgotten the application. A node is asked only for what lies past the offsets in `starts`.
    """
    if aggregates := session.properties.get(LOG_AGGREGATION):
        try:
            await cluster.application(application)
        except ApplicationNotFoundError:
            from mohair.logs.hadoop.aggregated import AggregatedLogs

            aggregated = AggregatedLogs(session)
            if not (files := await aggregated.files(application, session.identity.user)):
                raise
            async for chunk in aggregated.read(application, files):
                yield chunk
            return
    heard: set[NodeId] = set()
    finished: set[ContainerId] = set()
    missing: dict[ContainerId, str] = {}  # A node that is down may be back before the end.
    with closing(LogFollower(cluster, LiveNodeReader(cluster, session), SHORT_PATIENCE_S)) as follower:
        follower.offsets.update({container: dict(offsets) for container, offsets in starts.items()})
        while True:
            # Asked first: if all had ended by then, what is read afterwards is whole.
            report, attempts = await cluster.application(application), await cluster.attempts(application)
            containers = await all_containers(cluster, attempts)
            failures: dict[NodeId, str] = {}  # A node that fails is not tried again in this round.
            for container in (each for each in containers if each.id not in finished):
                if container.node in failures:
                    missing[container.id] = failures[container.node]
                    continue
                ended = container.state is ContainerState.COMPLETE
                try:
                    async for chunks, _ in follower.follow(container.id, container.node, to_the_end=ended):
                        for chunk in chunks:
                            heard.add(container.node)
                            yield chunk
                except (UnreachableError, YarnError) as error:
                    if isinstance(error, UnreachableError):
                        failures[container.node] = str(error)
                    elif type(error) is not YarnError:  # It is a refusal, and no trouble with these files.
                        raise
                    missing[container.id] = str(error)
                    continue
                missing.pop(container.id, None)
                if ended:
                    finished.add(container.id)
            if not follow or (report.state.ended and all(attempt.state.ended for attempt in attempts)):
                break
            await asyncio.sleep(_POLL_S)
        wanted = [each for each in containers if each.id in missing or (each.id in finished and each.node not in heard)]
        if aggregates and wanted:
            async for chunk in _from_aggregated(session, report.user, wanted, follower.offsets, missing):
                yield chunk
    require_all(missing)


async def all_containers(cluster: ClusterReports, attempts: Iterable[AttemptReport]) -> list[ContainerReport]:
    return [each for attempt in attempts for each in await cluster.containers(attempt.id)]


def require_all(missing: Mapping[ContainerId, str]) -> None:
    """Raise if any containers' logs are `missing`, for the reasons given."""
    if missing:
        first = next(iter(missing.values()))
        raise LogsMissingError(f"the logs of {count_of(len(missing), 'container')} are unavailable: {first}")


async def _from_aggregated(
    session: Session,
    user: str,
    wanted: Iterable[ContainerReport],
    offsets: Mapping[ContainerId, Mapping[str, int]],
    missing: dict[ContainerId, str],
) -> AsyncIterator[LogChunk]:
    """Yield what is unread of these containers. Those that their nodes have aggregated are no longer `missing`."""
    from mohair.logs.hadoop.aggregated import AggregatedLogs

    aggregated, by_node = AggregatedLogs(session), dict[tuple[ApplicationId, NodeId], set[ContainerId]]()
    for container in wanted:
        by_node.setdefault((container.id.application, container.node), set()).add(container.id)
    for (application, node), containers in by_node.items():
        try:
            files = await aggregated.files(application, user, node)
            async for whole in aggregated.read(application, files):
                if whole.container in containers and (chunk := unread(whole, offsets.get(whole.container, {}))):
                    yield chunk
        except MohairError as error:
            missing |= {each: f"{missing[each]}, and {error}" for each in containers & missing.keys()}
            continue
        for each in containers if files else ():
            missing.pop(each, None)


class AnyNodeReader(RpcLogReader):
    """Reads from the nodes of a Mohair manager. Any of Hadoop's among them refuses the call, and is polled instead."""

    def __init__(self, cluster: ClusterReports, session: Session) -> None:
        super().__init__(session)
        self._cluster = cluster
        self._polled: dict[NodeId, LogReader] = {}

    async def read(self, container: ContainerId, node: NodeId, offsets: Mapping[str, int], wait_s: float) -> Read:
        if node not in self._polled:
            try:
                return await super().read(container, node, offsets, wait_s)
            except AuthenticationError:
                from mohair.logs.hadoop.reader import PollingLogReader

                if not any(each.id == node and not each.isolation for each in await self._cluster.nodes()):
                    raise
                self._polled.setdefault(node, PollingLogReader(self._cluster, self._session))
        return await self._polled[node].read(container, node, offsets, wait_s)

    def close(self) -> None:
        super().close()
        for reader in self._polled.values():
            reader.close()


class LiveNodeReader(AnyNodeReader):
    """Calls only nodes that the manager lists, since an old container's node may have gone, or changed its port."""

    def __init__(self, cluster: ClusterReports, session: Session) -> None:
        super().__init__(cluster, session)
        self._holders: dict[NodeId, NodeId] = {}
        self._listing = asyncio.Lock()

    async def read(self, container: ContainerId, node: NodeId, offsets: Mapping[str, int], wait_s: float) -> Read:
        async with self._holder(node, f"those of {container}") as holder:
            return await super().read(container, holder, offsets, wait_s)

    async def call(self, node: NodeId, call: Call[Request, Response], request: Request, /) -> Response:
        async with self._holder(node, "they") as holder:
            return await super().call(holder, call, request)

    @asynccontextmanager
    async def _holder(self, node: NodeId, which: str) -> AsyncIterator[NodeId]:
        """Give the live node that has the logs of `node`, and forget that if it cannot be reached."""
        async with self._listing:
            if not (holder := self._holders.get(node)):
                live = [each.id for each in await self._cluster.nodes(LIVE_NODE_STATES)]
                if not (holder := node_with_logs(node, live)):
                    raise UnreachableError(f"{which} are on {node.host}, where no node is running")
                self._holders |= {each: each for each in live} | {node: holder}
        try:
            yield holder
        except UnreachableError:
            self._holders.pop(node, None)
            raise
