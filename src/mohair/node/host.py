"""The nodes of one process: those of a local cluster, or the one of `mohair node`."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mohair.config.yarn_site import NODE_ADDRESS, NODE_WEB_ADDRESS, ClusterSettings
from mohair.logs.files import LogFiles
from mohair.model.errors import InputError
from mohair.model.ids import Address
from mohair.model.resources import GPU, Resource
from mohair.net.client import Channel
from mohair.net.http_middleware import HttpRules
from mohair.net.http_server import HttpServer
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.tasks import Background
from mohair.net.timing import CallTimes
from mohair.node import gpus, limits, processes, users
from mohair.node.agent import Agent
from mohair.node.container import NodeContainer, NodeContext
from mohair.node.directories import NodeDirectories
from mohair.node.health import Health
from mohair.node.heartbeat import HeartbeatLoop
from mohair.node.lease import Lease
from mohair.node.localizer.cache import FileCache
from mohair.node.service import NodeService
from mohair.node.state_store import FetchState, StateStore
from mohair.node.workspace import Workspace, clear_node
from mohair.store.state_dir import StateDir
from mohair.system import host
from mohair.system.cgroups import Cgroup
from mohair.system.common import now_ms
from mohair.system.files import remove_tree

_TIDY_FIRST_S = 2.0
_TIDY_EVERY_S = 600.0


class RemoteNodeOptions(Struct, frozen=True):
    """For a node that is not in its manager's process. Others reach it at `host`."""

    host: str
    on_join: Callable[[Channel], Awaitable[None]]


class NodeHost:
    """`prepare`, `open` and `join`, in turn. What they set up they register with `stack`.

    Unless `end_containers` has been called by the time it unwinds, containers run on, for the next agent.
    """

    def __init__(self, home: StateDir, lock: int, settings: ClusterSettings, count: int, stack: AsyncExitStack) -> None:
        self.agents: list[Agent] = []
        self.warnings: list[str] = []
        self.disk = NodeDirectories(home, settings)
        self.logs = LogFiles(self.disk.logs)
        self.web_ports = [f"node {index} web" for index in range(count)]
        self._home = home
        self._lock = lock
        self._settings = settings
        self._count = count
        self._stack = stack
        self._links: list[HeartbeatLoop] = []
        self._unserved: dict[HeartbeatLoop, Callable[[], Awaitable[None]]] = {}
        self._chores = Background()
        self._ending = False
        self._cgroup: Cgroup | None = None
        self._apart: RemoteNodeOptions | None = None
        self._as_submitters = settings.node.submitters is not None

    def ports(self) -> dict[str, str]:
        """The name of each port that is needed, with the key of the setting that may fix it."""
        keys = {f"node {index}": NODE_ADDRESS for index in range(self._count)}
        keys |= {f"node {index} shuffle": "" for index in range(self._count) if self._settings.node.shuffles}
        # A port that is asked for goes to the first node.
        return keys | {name: "" if index else NODE_WEB_ADDRESS for index, name in enumerate(self.web_ports)}

    async def prepare(self) -> None:
        self._finding_gpus = asyncio.get_running_loop().run_in_executor(None, self._gpus_by_node)
        await asyncio.to_thread(self._prepare_machine)
        self._stack.push_async_callback(self._clear_own_files)
        self.state_store = await asyncio.to_thread(StateStore, self._home.node_files / "nodes.db")
        self._stack.push_async_callback(self.state_store.close)
        if (former := await self.state_store.get_value("files", str)) != str(self.disk.files):
            if former and await self.state_store.may_have_running():
                raise InputError(
                    f"this node still has containers in {former}; set yarn.nodemanager.local-dirs as it was, "
                    "and change it once they have ended"
                )
            await self.state_store.put_value("files", str(self.disk.files))

    async def open(
        self,
        listeners: Mapping[str, socket.socket],
        managers: Sequence[Address],
        times: CallTimes,
        listener_policy: ListenerPolicy,
        apart: RemoteNodeOptions | None = None,
    ) -> None:
        """It needs no manager. `listeners` has those of `ports`, and the caller serves the web ones."""
        self._apart = apart
        self._cgroup = await asyncio.to_thread(limits.claim_cgroup, self._settings.node.isolation, bool(apart))
        await asyncio.to_thread(self.disk.share_client_files)
        # Containers that are adopted hold links into the caches of earlier agents, so each has a new one.
        self._cache_root = self.disk.caches / f"{now_ms()}"
        cache = FileCache(self._cache_root, self._settings.retention.cache_mib, self.disk.conf)
        self._stack.push_async_callback(cache.close)
        written = dict.fromkeys((self.disk.files, self.disk.logs, self._home.node_files))
        health = Health(self._settings.node.health, list(written), self._tell_news)
        self._stack.push_async_callback(health.close)
        servers = AsyncExitStack()
        self._stack.push_async_callback(servers.aclose)
        self._stack.push_async_callback(self._stop)
        for index, devices in enumerate(await self._finding_gpus):
            agent = self._make_agent(index, devices, listeners, cache, health)
            self.agents.append(agent)
            await agent.recover()
            lease = await asyncio.to_thread(Lease, agent.workspace.root, self._as_submitters) if apart else None
            self._links.append(
                HeartbeatLoop(agent, managers, listener_policy.login(), lease, apart.on_join if apart else None)
            )
        # All that was saved has been read without fault, so what it does not name can go.
        await self._clear_nodes_from(self._count)
        for index, (agent, link) in enumerate(zip(self.agents, self._links, strict=True)):
            await link.fence()
            await agent.resume()
            serve = partial(_serve, agent, listeners, f"node {index}", times, listener_policy, servers)
            if agent.keys:
                await serve()
            else:  # It could check no token, so callers wait in the backlog until it has joined.
                self._unserved[link] = serve
        await health.start()
        self._chores.start(self._tidy())
        self._chores.start(self._clear_old_caches([each for agent in self.agents for each in agent.running.values()]))

    async def join(self) -> None:
        """Returns when every node has joined."""
        for link in self._links:
            await link.start()
            if serve := self._unserved.pop(link, None):
                await serve()

    async def end_containers(self) -> None:
        self._ending = True
        await asyncio.gather(*(agent.close() for agent in self.agents))

    def _prepare_machine(self) -> None:
        processes.program("bash")
        host.boot_id()
        if self._as_submitters:
            users.require_root()
            if self._settings.access.insecure:
                raise InputError(
                    "mohair.node.run-as-submitter needs submitters who have proved their names, so not --insecure"
                )
            if not self._settings.access.secret_file:
                self.warnings.append("without a secret file only root may connect, so submitters' masters cannot run")
        self.warnings += self.disk.prepare()

    def _gpus_by_node(self) -> list[list[int]]:
        settings = self._settings.node
        found = gpus.discover() if settings.gpus is None else settings.gpus
        each, nodes = settings.capacity.get(GPU), self._count
        if 0 < len(found) < each * nodes:
            self.warnings.append(f"the settings give {each * nodes} GPUs in all, and this machine has {len(found)}")
        return gpus.divide(found, each, nodes)

    def _make_agent(
        self, index: int, devices: list[int], listeners: Mapping[str, socket.socket], cache: FileCache, health: Health
    ) -> Agent:
        name, settings, root = f"node {index}", self._settings.node, self.disk.files / str(index)
        bound = Address(*listeners[name].getsockname())
        address = Address(self._apart.host, bound.port) if self._apart else bound
        settings = replace(
            settings,
            capacity=settings.capacity.combine(Resource(named=((GPU, len(devices)),)), max),
            gpus=tuple(devices),
            label=self._settings.node_labels.get(index, settings.label),
            http_port=listeners[f"{name} web"].getsockname()[1],
            shuffle_port=listeners[f"{name} shuffle"].getsockname()[1] if settings.shuffles else 0,
        )
        workspace = Workspace(root, address, settings, self.disk.conf, cache, self.logs)
        held = limits.ResourceEnforcer(settings, self._cgroup, root, self.logs)
        return Agent(
            address, NodeContext(index, settings, self.state_store, workspace, held, gpus.GpuPool(devices)), health
        )

    def _tell_news(self) -> None:
        for agent in self.agents:
            agent.updates.set()

    async def _stop(self) -> None:
        await self._chores.cancel()
        await asyncio.gather(*(link.close() if self._ending else link.abandon() for link in self._links))
        await asyncio.gather(*(agent.close() if self._ending else agent.abandon() for agent in self.agents))

    async def _clear_own_files(self) -> None:
        if not self._ending or not self._home.is_still_held_by(self._lock):  # The paths may be another's by now.
            return
        await self._clear_nodes_from(0, in_state_store=False)
        # A manager elsewhere lives on, and so do its tokens: the ledger still keeps them from being used twice.
        for path in (self.disk.caches,) if self._apart else (self.disk.files, self._home.node_files):
            await asyncio.to_thread(remove_tree, path)

    async def _clear_nodes_from(self, first: int, in_state_store: bool = True) -> None:
        for root in await asyncio.to_thread(self.disk.nodes_from, first):
            await limits.clear_cgroups(self._cgroup, root)
            await clear_node(root)
        if in_state_store:
            await self.state_store.drop_nodes_from(first)

    async def _clear_old_caches(self, adopted: list[NodeContainer]) -> None:
        """What earlier agents fetched goes as the containers that use it end."""
        endings = {asyncio.create_task(each.ended.wait()): each for each in adopted if each.record.files}
        try:
            while True:
                fetched = (fetch for container in endings.values() for fetch in container.record.files.values())
                in_use = {Path(fetch.detail).parent for fetch in fetched if fetch.state is FetchState.COMPLETED}
                await asyncio.to_thread(self.disk.clear_caches, self._cache_root, in_use)
                if not endings:
                    return
                for done in (await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED))[0]:
                    del endings[done]
        finally:
            for ending in endings:
                ending.cancel()

    async def _tidy(self) -> None:
        await asyncio.sleep(_TIDY_FIRST_S)
        while True:
            in_use = {str(application) for agent in self.agents for application in agent.apps}
            await asyncio.to_thread(self.logs.prune, self._settings.retention, now_ms(), in_use)
            await asyncio.sleep(_TIDY_EVERY_S)


async def _serve(
    agent: Agent,
    listeners: Mapping[str, socket.socket],
    name: str,
    times: CallTimes,
    listener_policy: ListenerPolicy,
    stack: AsyncExitStack,
) -> None:
    service = NodeService(agent).server
    await service.start(listeners[name], times, listener_policy)
    stack.push_async_callback(service.close)
    if shuffle := agent.shuffle:
        server = HttpServer(lambda: shuffle, HttpRules(anyone=listener_policy.is_shared))  # A fetch signs itself.
        stack.push_async_callback(server.close)
        await server.start(listeners[f"{name} shuffle"])
