"""Puts a manager and its nodes together on one event loop."""

import asyncio
import logging
import socket
from contextlib import AsyncExitStack

from mohair.cluster.home import Home, Recipe
from mohair.cluster.refresh import Refresher
from mohair.cluster.worker import Workers
from mohair.config import discovery
from mohair.config.site import MANAGER_PORTS, WEB_ADDRESS, ClusterSettings
from mohair.manager import events
from mohair.model.errors import StoreError
from mohair.model.ids import Address
from mohair.model.records import NodeState
from mohair.net import listening
from mohair.net.http import HttpServer
from mohair.net.http_guard import Application
from mohair.net.server import RpcServer
from mohair.net.tasks import Background
from mohair.net.timing import CallTimes
from mohair.server.admin_service import AdminService
from mohair.server.client_service import ClientService
from mohair.server.links import Links
from mohair.server.lookup import Lookup
from mohair.server.master_service import MasterService
from mohair.server.startup import start_shell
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
        self._workers = Workers(home, lock, settings, recipe.nodes, stack)
        self._call_times = CallTimes()

    async def start(self) -> None:
        """Returns when every node has joined."""
        store = Store(await asyncio.to_thread(Database, self._home.database))
        self._stack.push_async_callback(store.close)
        await store.run(self._open_ports)
        await self._workers.prepare()
        await asyncio.to_thread(self._home.write_client_files, self._recipe.settings, self.manager_addresses)

        self.shell = await start_shell(self._settings.manager, store)
        self._stack.push_async_callback(self.shell.close)
        await self._serve(TrackerService(self.shell).server, discovery.TRACKER_ADDRESS)
        await self._serve(MasterService(self.shell).server, discovery.MASTER_ADDRESS)
        await self._workers.start(self._listeners, [self.addresses[discovery.TRACKER_ADDRESS]], self._call_times)
        self.warnings += self._workers.warnings
        for node in [node.id for node in self.shell.state.nodes.values() if node.state is NodeState.NEW]:
            self.shell.step(events.NodeLeft(node))  # Of a run with more nodes, or other ports.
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
        keys = {key: key for key in MANAGER_PORTS} | self._workers.ports()
        # Those that were asked for come first, or another might take one as its usual or its last.
        for name, key in sorted(keys.items(), key=lambda item: not fixed.get(item[1])):
            liked = [port for port in (MANAGER_PORTS.get(key), saved.get(name)) if port]
            choices = [fixed[key]] if key in fixed else [*(reversed(liked) if crashed else liked), 0]
            listener = self._listeners[name] = self._stack.enter_context(listening.listen(choices))
            self.addresses[name] = Address(*listener.getsockname())
        database.put_fact("ports", {name: address.port for name, address in self.addresses.items()})
        if not listening.can_tell_users(self._listeners[discovery.TRACKER_ADDRESS]):
            self.warnings.append(listening.CANNOT_TELL_USERS)

    async def _serve(self, server: RpcServer, name: str) -> None:
        await server.start(self._listeners[name], self._call_times)
        self._stack.push_async_callback(server.close)

    async def _serve_web(self, lookup: Lookup, refresher: Refresher) -> None:
        def load() -> Application:
            from mohair.web.routes import application
            from mohair.web.site import Site

            agents = {agent.id: agent for agent in self._workers.agents}
            return application(Site(self.shell, lookup, agents, self._workers.logs, refresher, self._call_times))

        server = HttpServer(load, RULES)
        self._stack.push_async_callback(server.close)
        for name in (WEB_ADDRESS, *self._workers.web_ports):
            await server.start(self._listeners[name])

    async def _end_applications(self, clients: RpcServer) -> None:
        """While the ports are still open, so that attached commands learn why and read the last output."""
        busy = self.idle_since_ms() is None
        for app_id in reversed(list(self.shell.state.applications)):  # The waiting first, or they would start.
            if app_id in self.shell.state.applications:
                self.shell.step(events.Kill(app_id, "Killed because the cluster was stopped."))
        await self._workers.end_containers()
        await clients.until_deserted(_FAREWELL_S if busy else 0)

    async def _tidy(self, store: Store) -> None:
        retention = self._settings.retention
        await asyncio.sleep(_TIDY_FIRST_S)
        while True:
            try:
                await store.run(lambda db: db.prune(now_ms() - retention.history_age_ms, retention.history_count))
            except StoreError as error:
                log.error("%s", error)
            await asyncio.sleep(_TIDY_EVERY_S)
