"""Puts a manager and its nodes together on one event loop."""

import asyncio
import hashlib
import logging
import os
import socket
from contextlib import AsyncExitStack
from functools import partial

from msgspec.structs import replace

from mohair.cluster.home import Home, Recipe
from mohair.cluster.refresh import Refresher
from mohair.config import discovery
from mohair.config.site import MANAGER_PORTS, NODE_ADDRESS, NODE_WEB_ADDRESS, WEB_ADDRESS, ClusterSettings
from mohair.manager import events
from mohair.model.errors import StoreError
from mohair.model.ids import Address
from mohair.model.resources import GPU, Resource
from mohair.net import listening
from mohair.net.http import HttpServer
from mohair.net.http_guard import Application
from mohair.net.server import RpcServer
from mohair.net.tasks import Background
from mohair.net.timing import CallTimes
from mohair.node import gpus, processes
from mohair.node.agent import Agent
from mohair.node.cache import FileCache
from mohair.node.link import ManagerLink
from mohair.node.logs import LogFiles
from mohair.node.service import NodeService
from mohair.node.workspace import Workspace, clear_leftovers
from mohair.server.admin_service import AdminService
from mohair.server.client_service import ClientService
from mohair.server.links import Links
from mohair.server.lookup import Lookup
from mohair.server.master_service import MasterService
from mohair.server.shell import Shell
from mohair.server.startup import begin_term
from mohair.server.tracker_service import TrackerService
from mohair.store.database import Database
from mohair.store.writer import Store
from mohair.system.common import now_ms
from mohair.web import RULES

_FAREWELL_S = 2.0
_TIDY_FIRST_S = 2.0
_TIDY_EVERY_S = 600.0

log = logging.getLogger(__name__)


class Cluster:
    """What `start` sets up it registers with `stack`, which takes it down in the reverse order."""

    def __init__(self, home: Home, lock: int, recipe: Recipe, settings: ClusterSettings, stack: AsyncExitStack) -> None:
        self.warnings: list[str] = []
        self.addresses: dict[str, Address] = {}
        self._home = home
        self._lock = lock
        self._recipe = recipe
        self._settings = settings
        self._stack = stack
        self._listeners: dict[str, socket.socket] = {}
        self._agents: list[Agent] = []
        self._call_times = CallTimes()
        self._logs = LogFiles(settings.log_dir or home.container_logs)
        # Clusters that are given the same directory must not clear each other's files.
        name = f"mohair-{hashlib.sha256(os.fsencode(home.path)).hexdigest()[:12]}"
        self._node_files = settings.local_dir / name if settings.local_dir else home.node_files

    async def start(self) -> None:
        """Returns when every node has joined."""
        processes.bash()
        finding_gpus = asyncio.get_running_loop().run_in_executor(None, self._gpus_by_node)
        store = Store(await asyncio.to_thread(Database, self._home.database))
        self._stack.push_async_callback(store.close)
        await store.run(self._open_ports)
        signer = await store.run(partial(begin_term, now_ms=now_ms()))
        await clear_leftovers(self._node_files)
        self._stack.push_async_callback(self._clear_own_files)
        await asyncio.to_thread(self._prepare_files)

        self.shell = Shell(self._settings.manager, store, signer)
        self._stack.push_async_callback(self.shell.close)
        await self._serve(TrackerService(self.shell).server, discovery.TRACKER_ADDRESS)
        await self._serve(MasterService(self.shell).server, discovery.MASTER_ADDRESS)
        cache = FileCache(self._node_files / "cache", self._settings.retention.cache_mib)
        self._stack.push_async_callback(cache.close)
        for index, devices in enumerate(await finding_gpus):
            await self._start_node(index, devices, cache)
        # Last, so that no client sees a cluster without its nodes.
        refresher = Refresher(self._home, self._recipe, self.shell)
        lookup = Lookup(self.shell, Links(self.addresses[WEB_ADDRESS]))
        await self._serve(AdminService(refresher.refresh).server, discovery.ADMIN_ADDRESS)
        clients = ClientService(self.shell, lookup).server
        await self._serve(clients, discovery.CLIENT_ADDRESS)
        self._stack.push_async_callback(self._end_applications, clients)
        await self._serve_web(lookup, refresher)
        chores = Background()
        chores.start(self._tidy(store))
        self._stack.push_async_callback(chores.cancel)

    @property
    def manager_addresses(self) -> dict[str, str]:
        return {key: str(self.addresses[key]) for key in MANAGER_PORTS}

    def has_its_home(self) -> bool:
        """If not, the paths may be another cluster's by now, and nothing is to be removed."""
        return self._home.is_still_held_by(self._lock)

    def idle_since_ms(self) -> int | None:
        """None while any application is unfinished."""
        state = self.shell.state
        if len(state.applications) > len(state.recently_ended):
            return None
        return state.applications[state.recently_ended[-1]].finished_ms if state.recently_ended else state.started_ms

    def _open_ports(self, database: Database) -> None:
        """The configured port, or Hadoop's usual one, or the last one. After a crash the last one comes first."""
        saved = database.fact("ports", dict[str, int]) or {}
        crashed = bool(database.unfinished())
        fixed = self._settings.ports
        keys = {key: key for key in MANAGER_PORTS}
        keys |= {_node_key(index): NODE_ADDRESS for index in range(self._recipe.nodes)}
        keys |= {_shuffle_key(index): "" for index in range(self._recipe.nodes) if self._settings.node.shuffles}
        # A port that is asked for goes to the first node.
        keys |= {_node_web_key(index): "" if index else NODE_WEB_ADDRESS for index in range(self._recipe.nodes)}
        # Those that were asked for come first, or another might take one as its usual or its last.
        for name, key in sorted(keys.items(), key=lambda item: not fixed.get(item[1])):
            liked = [port for port in (MANAGER_PORTS.get(key), saved.get(name)) if port]
            choices = [fixed[key]] if key in fixed else [*(reversed(liked) if crashed else liked), 0]
            listener = self._listeners[name] = self._stack.enter_context(listening.listen(choices))
            self.addresses[name] = Address(*listener.getsockname())
        database.put_fact("ports", {name: address.port for name, address in self.addresses.items()})
        if not listening.can_tell_users(self._listeners[discovery.TRACKER_ADDRESS]):
            self.warnings.append(listening.CANNOT_TELL_USERS)

    def _prepare_files(self) -> None:
        log_dir = self._settings.log_dir or self._home.container_logs
        for directory in (self._node_files, log_dir):
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if not all(char.isalnum() or char in "/._-+@%=" for char in str(directory)):
                self.warnings.append(f"Spark's commands do not quote paths, and may fail on {directory}")
        self._home.write_client_files(self._recipe.settings, self.manager_addresses)

    async def _clear_own_files(self) -> None:
        if self.has_its_home():
            await clear_leftovers(self._node_files)

    async def _serve(self, server: RpcServer, name: str) -> None:
        await server.start(self._listeners[name], self._call_times)
        self._stack.push_async_callback(server.close)

    async def _serve_web(self, lookup: Lookup, refresher: Refresher) -> None:
        def load() -> Application:
            from mohair.web.routes import application
            from mohair.web.site import Site

            agents = {agent.id: agent for agent in self._agents}
            return application(Site(self.shell, lookup, agents, self._logs, refresher, self._call_times))

        server = HttpServer(load, RULES)
        self._stack.push_async_callback(server.close)
        for name in (WEB_ADDRESS, *map(_node_web_key, range(self._recipe.nodes))):
            await server.start(self._listeners[name])

    def _gpus_by_node(self) -> list[list[int]]:
        settings = self._settings.node
        found = gpus.discover() if settings.gpus is None else settings.gpus
        each, nodes = settings.capacity.get(GPU), self._recipe.nodes
        if 0 < len(found) < each * nodes:
            self.warnings.append(f"the settings give {each * nodes} GPUs in all, and this machine has {len(found)}")
        return gpus.divide(found, each, nodes)

    async def _start_node(self, index: int, devices: list[int], cache: FileCache) -> None:
        address, settings = self.addresses[_node_key(index)], self._settings.node
        capacity = settings.capacity.combine(Resource(named=((GPU, len(devices)),)), max)
        http_port = self.addresses[_node_web_key(index)].port
        label = self._settings.node_labels.get(index, settings.label)
        settings = replace(settings, capacity=capacity, gpus=tuple(devices), label=label, http_port=http_port)
        if settings.shuffles:
            settings = replace(settings, shuffle_port=self.addresses[_shuffle_key(index)].port)
        workspace = Workspace(self._node_files / str(index), address, settings, self._home.conf, cache, self._logs)
        agent = Agent(address, settings, workspace)
        self._agents.append(agent)
        await self._serve(NodeService(agent).server, _node_key(index))
        if shuffle := agent.shuffle:
            server = HttpServer(lambda: shuffle)
            self._stack.push_async_callback(server.close)
            await server.start(self._listeners[_shuffle_key(index)])
        link = ManagerLink(agent, self.addresses[discovery.TRACKER_ADDRESS])
        self._stack.push_async_callback(link.close)
        self._stack.push_async_callback(agent.close)
        await link.start()

    async def _end_applications(self, clients: RpcServer) -> None:
        """While the ports are still open, so that attached commands learn why and read the last output."""
        busy = self.idle_since_ms() is None
        for app_id in reversed(list(self.shell.state.applications)):  # The waiting first, or they would start.
            if app_id in self.shell.state.applications:
                self.shell.step(events.Kill(app_id, "Killed because the cluster was stopped."))
        await asyncio.gather(*(agent.close() for agent in self._agents))
        await clients.until_deserted(_FAREWELL_S if busy else 0)

    async def _tidy(self, store: Store) -> None:
        retention = self._settings.retention
        await asyncio.sleep(_TIDY_FIRST_S)
        while True:
            in_use = {str(application) for agent in self._agents for application in agent.applications}
            await asyncio.to_thread(self._logs.prune, retention, now_ms(), in_use)
            try:
                await store.run(lambda db: db.prune(now_ms() - retention.history_age_ms, retention.history_count))
            except StoreError as error:
                log.error("%s", error)
            await asyncio.sleep(_TIDY_EVERY_S)


def _node_key(index: int) -> str:
    return f"node {index}"


def _shuffle_key(index: int) -> str:
    return f"node {index} shuffle"


def _node_web_key(index: int) -> str:
    return f"node {index} web"
