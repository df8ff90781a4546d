"""Puts a manager together. Its web port lasts as long as the process, and all the rest for a term."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from mohair.auth.identity import service_names
from mohair.config import discovery
from mohair.config.cluster_config import ClusterConfig
from mohair.config.discovery import WEB_ADDRESS
from mohair.config.properties import Properties
from mohair.config.security import PROTECTION
from mohair.config.yarn_site import PROXY_ADDRESS, ClusterSettings
from mohair.manager.links import Links
from mohair.manager.ports import open_ports
from mohair.manager.queries import Queries
from mohair.manager.refresh import Refresher, with_applied_queues
from mohair.manager.rpc.admin_service import AdminService
from mohair.manager.rpc.client_service import ClientService
from mohair.manager.rpc.master_service import MasterService
from mohair.manager.rpc.tracker_service import TrackerService
from mohair.manager.security.audit import AuditLog
from mohair.manager.security.context import ManagerSecurity
from mohair.manager.shell import Shell
from mohair.manager.startup import start_shell
from mohair.model.capabilities import capabilities_of
from mohair.model.errors import StoreError
from mohair.model.ids import Address
from mohair.net import listening
from mohair.net.http_middleware import AsgiApp
from mohair.net.http_server import HttpServer
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.server import RpcServer
from mohair.net.tasks import Background
from mohair.net.timing import CallTimes
from mohair.staging.tickets import HTTP_PREFIX
from mohair.store.state_dir import StateDir
from mohair.store.writer import Store
from mohair.system.common import now_ms
from mohair.web import RULES

if TYPE_CHECKING:
    from mohair.node.host import NodeHost
    from mohair.staging.service import StagingService
    from mohair.web.context import RequestContext

_TIDY_FIRST_S = 2.0
_TIDY_EVERY_S = 600.0

log = logging.getLogger(__name__)


class ActiveServices(Struct, frozen=True):
    """What there is from a manager's start to its stop."""

    shell: Shell
    queries: Queries
    refresher: Refresher
    security: ManagerSecurity
    clients: RpcServer


class ManagerHost:
    """`serve_web` once, and `start` and `stop` in turn as often as need be. `close` ends it all.

    Others reach it by the name `host`. `workers` are the nodes in this process, if it is a local cluster.
    """

    def __init__(
        self,
        home: StateDir,
        cluster_config: ClusterConfig,
        settings: ClusterSettings,
        listener_policy: ListenerPolicy,
        host: str = discovery.LOOPBACK,
        workers: "NodeHost | None" = None,
    ) -> None:
        self.term: ActiveServices | None = None
        self.addresses: dict[str, Address] = {}
        self.times = CallTimes()
        self.peers: list[str] = []  # The other managers' web origins, to be set before `serve_web`.
        self._home = home
        self._given = self._cluster_config = cluster_config
        self._settings = settings
        self._listener_policy = listener_policy
        self._host = host
        self._workers = workers
        self._audit = AuditLog(home.audit_log)
        self._parts = AsyncExitStack()
        self._web: HttpServer | None = None
        self._staging: StagingService | None = None
        self._sweeping = Background()

    @property
    def links(self) -> Links:
        return Links(self.addresses[WEB_ADDRESS], self._listener_policy.scheme)

    @property
    def client_settings(self) -> dict[str, str]:
        """What clients need besides the settings that the manager was given."""
        settings = {key: str(address) for key, address in self.addresses.items()}
        settings |= {discovery.HOSTNAME: self._host, PROXY_ADDRESS: settings[WEB_ADDRESS]}
        if self._listener_policy.tls:
            settings["yarn.http.policy"] = "HTTPS_ONLY"
            settings["yarn.resourcemanager.webapp.https.address"] = settings[WEB_ADDRESS]
        defaults = {PROTECTION: "privacy"} if self._listener_policy.secret else {}
        if not self._workers:  # Applications outlive this manager, so it is worth waiting for.
            defaults["yarn.resourcemanager.recovery.enabled"] = "true"
            defaults["yarn.resourcemanager.connect.max-wait.ms"] = "900000"
        return {key: value for key, value in defaults.items() if key not in self._cluster_config.settings} | settings

    async def serve_web(self, listener: socket.socket, *node_listeners: socket.socket) -> None:
        """Between terms it answers that this is a standby. The caller closes the sockets."""
        self.addresses[WEB_ADDRESS] = Address(self._host, listener.getsockname()[1])
        rules, unguarded = replace(RULES, anyone=self._listener_policy.is_shared, tls=self._listener_policy.tls), {}
        if not self._workers:  # Its nodes may share no disk with its clients.
            self._staging = staging = self._make_staging()
            self._sweeping.start(staging.run())
            unguarded[HTTP_PREFIX] = staging.http
        self._web = HttpServer(self._load_web, rules, unguarded)
        for each in (listener, *node_listeners):
            await self._web.start(each)

    async def start(
        self,
        store: Store,
        listeners: Mapping[str, socket.socket] | None = None,
        before_clients: Callable[[], Awaitable[None]] | None = None,
    ) -> ActiveServices:
        """Opens the RPC ports, unless it is given them. If it fails, it has stopped again. The store stays open."""
        try:
            if not self._workers:
                self._cluster_config = await store.run(lambda database: with_applied_queues(database, self._given))
                self._settings = await asyncio.to_thread(self._cluster_config.interpret, str(self._home.path))
            if not listeners:
                keys, fixed = {key: key for key in discovery.USUAL_PORTS}, discovery.USUAL_PORTS | self._settings.ports
                listeners = await store.run(
                    lambda db: open_ports(db, keys, fixed, self._listener_policy.interface, self._parts)
                )
            for key in discovery.USUAL_PORTS:
                self.addresses[key] = Address(self._host, listeners[key].getsockname()[1])
            self.term = await self._begin(store, listeners, before_clients)
        except BaseException:
            await self.stop()
            raise
        return self.term

    async def stop(self) -> None:
        """Applications are left as they are, for the next term."""
        if term := self.term:
            self.term = None
            await term.shell.close()  # First, or those who are hung up on would be taken to have left.
        await self._parts.aclose()

    async def close(self) -> None:
        if self._web:
            await self._web.close()
        await self._sweeping.cancel()
        await self.stop()
        await self._audit.close()

    async def _begin(
        self,
        store: Store,
        listeners: Mapping[str, socket.socket],
        before_clients: Callable[[], Awaitable[None]] | None,
    ) -> ActiveServices:
        async def serve(server: RpcServer, key: str) -> None:
            await server.start(listeners[key], self.times, self._listener_policy)
            self._parts.push_async_callback(server.close)

        await asyncio.to_thread(self.write_files)
        shell = await start_shell(self._settings.manager, store)
        self._parts.push_async_callback(shell.close)
        queries, service = Queries(shell, self.links), await asyncio.to_thread(self._token_service)
        security = ManagerSecurity(shell, queries, self._listener_policy, self._settings.access, self._audit, service)
        self._parts.callback(security.nodes.close)
        await security.tokens.load()
        shell.add_tokens = security.add_tokens
        for warning in self._settings.queue_warnings:
            log.warning("%s", warning)
        refresher = Refresher(self._home, self._cluster_config, shell)

        tracker = TrackerService(
            shell, security, lambda: self._cluster_config.settings | self.client_settings, self.links
        )
        await serve(tracker.server, discovery.TRACKER_ADDRESS)
        await serve(MasterService(shell).server, discovery.MASTER_ADDRESS)
        if before_clients:
            await before_clients()
        clients = ClientService(shell, queries, capabilities_of(stores_files=bool(self._staging))).server
        if self._staging:
            self._parts.enter_context(self._staging.active(clients, queries))
        operators = AdminService(shell, refresher.refresh).server
        await serve(security.for_operators(operators), discovery.ADMIN_ADDRESS)
        await serve(security.for_clients(clients), discovery.CLIENT_ADDRESS)
        chores = Background()
        chores.start(self._tidy(store))
        chores.start(security.keys.run())
        self._parts.push_async_callback(chores.cancel)
        return ActiveServices(shell, queries, refresher, security, clients)

    def write_files(self) -> None:
        if not self._workers:
            self._home.save_cluster_config(self._cluster_config)
        self._home.write_client_files(self._cluster_config.settings, self.client_settings, local=bool(self._workers))

    def _make_staging(self) -> "StagingService":
        from mohair.staging.service import StagingService, read_staging

        properties = Properties()
        properties.update(self._cluster_config.settings, str(self._home.path))
        key, home = self._listener_policy.secret or b"", self._home
        return StagingService(
            home.path / "shipped", read_staging(properties), key, self.links.root, self.peers, home.conf
        )

    def _token_service(self) -> str:
        """Every address by which a client may know this cluster's managers. It blocks."""
        ours = self.addresses[discovery.CLIENT_ADDRESS]
        hosts = listening.addresses_of(self._listener_policy.interface)
        known = [
            ours,
            *discovery.read_endpoints(self._home.conf).clients,
            *(Address(host, ours.port) for host in hosts),
        ]
        return ",".join(dict.fromkeys(name for address in known for name in service_names(address)))

    def _load_web(self) -> AsgiApp:
        from mohair.web.context import RequestContext
        from mohair.web.routes import application

        elected = bool(self._settings.standby)

        def site() -> "RequestContext | None":
            if not (term := self.term):
                return None
            agents = {agent.id: agent for agent in (self._workers.agents if self._workers else ())}
            return RequestContext(term.shell, term.queries, agents, term.security, term.refresher, self.times, elected)

        return application(site)

    async def _tidy(self, store: Store) -> None:
        retention = self._settings.retention
        await asyncio.sleep(_TIDY_FIRST_S)
        while True:
            try:
                await store.run(lambda db: db.prune(now_ms() - retention.history_age_ms, retention.history_count))
            except StoreError as error:
                log.error("%s", error)
            await asyncio.sleep(_TIDY_EVERY_S)
