"""Puts a manager together. Its web port lasts as long as the process, and all the rest for an active period."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from mohair.auth.identity import service_names
from mohair.config import discovery
from mohair.config.access import SECRET_FILE
from mohair.config.cluster_config import ClusterConfig
from mohair.config.discovery import WEB_ADDRESS
from mohair.config.security import PROTECTION
from mohair.config.yarn_site import PROXY_ADDRESS, ClusterSettings
from mohair.manager.actions import Actions
from mohair.manager.address_checks import AddressChecks
from mohair.manager.crashes import Leadership
from mohair.manager.followers import Followers
from mohair.manager.links import Links
from mohair.manager.node_overrides import restore_node_overrides
from mohair.manager.ports import open_ports
from mohair.manager.queries import Queries
from mohair.manager.refresh import Refresher, with_applied_queues
from mohair.manager.rpc.admin_service import AdminService
from mohair.manager.rpc.client_service import ClientService
from mohair.manager.rpc.cluster_calls import ClusterCalls
from mohair.manager.rpc.job_service import JobService
from mohair.manager.rpc.mapreduce_history import MapReduceHistory
from mohair.manager.rpc.master_service import MasterService
from mohair.manager.rpc.tracker_service import TrackerService
from mohair.manager.rpc.usage_service import UsageService
from mohair.manager.security.audit import AuditLog
from mohair.manager.security.authorization import Authorizer
from mohair.manager.security.context import ManagerSecurity, NodeCalls
from mohair.manager.security.keys import KeyRoller
from mohair.manager.security.results_relay import ResultsRelay
from mohair.manager.security.rpc_rules import RpcAccess
from mohair.manager.security.token_service import TokenService
from mohair.manager.security.tunnel_relay import TunnelRelay
from mohair.manager.self_checks import keep_checking
from mohair.manager.startup import start_shell
from mohair.manager.web_backend import WebBackend, WebFactory
from mohair.model.capabilities import capabilities_of
from mohair.model.errors import StoreError
from mohair.model.ids import Address
from mohair.net import listening
from mohair.net.http_server import HttpServer
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.server import RpcServer
from mohair.net.tasks import Background
from mohair.net.timing import CallTimes
from mohair.staging.snapshots import keep_swept
from mohair.staging.tickets import HTTP_PREFIX
from mohair.store.database import Database
from mohair.store.state_dir import StateDir
from mohair.store.writer import Store
from mohair.system.common import now_ms
from mohair.wire import calls
from mohair.wire.handshake import Access

if TYPE_CHECKING:
    from mohair.staging.service import StagingService

_PRUNE_FIRST_S = 2.0
_PRUNE_EVERY_S = 600.0

log = logging.getLogger(__name__)


class ActiveServices(Struct, frozen=True):
    """The parts of a manager that exist only while it is active."""

    backend: WebBackend
    clients: RpcServer


class ManagerHost:
    """One manager: call `serve_web` once, `start` and `stop` in turn as often as need be, and then `close`.

    Others reach it by the name `host`. One that `is_local` shares its process and its disk with its nodes.
    """

    def __init__(
        self,
        state_dir: StateDir,
        config: ClusterConfig,
        settings: ClusterSettings,
        listener_policy: ListenerPolicy,
        make_web: WebFactory,
        host: str = discovery.LOOPBACK,
        is_local: bool = False,
    ) -> None:
        self._active: ActiveServices | None = None
        self.addresses: dict[str, Address] = {}
        self.of_own_nodes: dict[str, str] = {}  # The client settings of the nodes in its process.
        self.times = CallTimes()
        self._state_dir = state_dir
        self._given = self._config = config
        self.settings = settings
        self.listener_policy = listener_policy
        self._host = host
        self._is_local = is_local
        self._make_web = make_web
        self._audit = AuditLog(state_dir.audit_log)
        self._stack = AsyncExitStack()
        self._web: HttpServer | None = None
        self._staging: StagingService | None = None
        self._sweeping = Background()

    @property
    def links(self) -> Links:
        return Links(self.addresses[WEB_ADDRESS], self.listener_policy.scheme)

    @property
    def client_settings(self) -> dict[str, str]:
        """What clients need besides the settings that the manager was given."""
        settings = {key: str(address) for key, address in self.addresses.items()} | self.of_own_nodes
        settings |= {discovery.HOSTNAME: self._host, PROXY_ADDRESS: settings[WEB_ADDRESS]}
        if self.listener_policy.tls:
            settings["yarn.http.policy"] = "HTTPS_ONLY"
            settings["yarn.resourcemanager.webapp.https.address"] = settings[WEB_ADDRESS]
        defaults = {PROTECTION: "privacy"} if self.listener_policy.secret else {}
        if secret_file := self.settings.access.secret_file:  # A local cluster may have made its own.
            defaults[SECRET_FILE] = str(secret_file)
        if not self._is_local:  # Applications outlive this manager, so it is worth waiting for.
            defaults["yarn.resourcemanager.recovery.enabled"] = "true"
            defaults["yarn.resourcemanager.connect.max-wait.ms"] = "900000"
        return {key: value for key, value in defaults.items() if key not in self._config.settings} | settings

    async def serve_web(self, listener: socket.socket, *node_listeners: socket.socket) -> None:
        """Open the web port, which answers as a standby while this is not active. The caller closes the sockets."""
        self.addresses[WEB_ADDRESS] = Address(self._host, listener.getsockname()[1])
        unfiltered, policy, pin = {}, self.listener_policy, ""
        if not self._is_local:  # Its nodes may share no disk with its clients.
            if policy.secret and not policy.tls:
                from mohair.manager.web_tls import own_tls

                context, pin = own_tls(policy.secret, self._host, self._state_dir)
                policy = replace(policy, own_tls=context)
            self._staging = staging = self._make_staging(pin)
            self._sweeping.start(staging.run())
            unfiltered[HTTP_PREFIX] = staging.http
        self._web = self._make_web(policy, self._backend, unfiltered)
        for each in (listener, *node_listeners):
            await self._web.start(each)

    async def start(
        self,
        store: Store,
        listeners: Mapping[str, socket.socket] | None = None,
        before_clients: Callable[[], Awaitable[None]] | None = None,
        leadership: Leadership | None = None,
    ) -> ActiveServices:
        """Recover from the store and become active, opening the RPC ports unless they are given.

        If it fails, it has stopped again. The store stays open either way.
        """
        try:
            if not self._is_local:
                self._config = await store.run(lambda database: with_applied_queues(database, self._given))
                self.settings = await asyncio.to_thread(self._config.interpret, "the manager's settings")
                for warning in self.settings.for_other_queues:
                    log.warning("%s", warning)
            if not listeners:
                keys, fixed = {key: key for key in discovery.RPC_PORTS}, discovery.RPC_PORTS | self.settings.ports
                interface = self.listener_policy.interface
                listeners = await store.run(lambda database: open_ports(database, keys, fixed, interface, self._stack))
            for key in discovery.RPC_PORTS:
                self.addresses[key] = Address(self._host, listeners[key].getsockname()[1])
            self._active = await self._activate(store, listeners, before_clients, leadership)
        except BaseException:
            await self.stop()
            raise
        return self._active

    async def stop(self) -> None:
        """Stop being active. Applications are left as they are, to be recovered."""
        if active := self._active:
            self._active = None
            await active.backend.shell.close()  # First, or those who are hung up on would be taken to have left.
        await self._stack.aclose()

    async def close(self) -> None:
        if self._web:
            await self._web.close()
        await self._sweeping.cancel()
        await self.stop()
        await self._audit.close()

    async def _activate(
        self,
        store: Store,
        listeners: Mapping[str, socket.socket],
        before_clients: Callable[[], Awaitable[None]] | None,
        leadership: Leadership | None,
    ) -> ActiveServices:
        async def serve(server: RpcServer, key: str) -> None:
            await server.start(listeners[key], self.times, self.listener_policy)
            self._stack.push_async_callback(server.close)

        await asyncio.to_thread(self.write_files)
        service = await asyncio.to_thread(self._token_service)
        access, demands_tokens = self.settings.access, self.listener_policy.secret is not None
        shell, tokens = await start_shell(self.settings.manager, store, access, service, demands_tokens, leadership)
        self._stack.push_async_callback(shell.close)
        await restore_node_overrides(shell)
        queries = Queries(shell, self.links, self.settings.aggregates_logs)
        authorizer, nodes = Authorizer(shell, queries), NodeCalls(queries, self.listener_policy)
        self._stack.callback(nodes.close)
        keys = KeyRoller(shell, tokens, self._audit, access.key_life_ms)
        for warning in self.settings.queue_warnings:
            log.warning("%s", warning)
        refresher = Refresher(self._state_dir, self._config, shell)

        checks = AddressChecks(shell) if self.settings.manager.checks_addresses and not self._is_local else None
        if checks:
            self._stack.push_async_callback(checks.close)
        tracker = TrackerService(
            shell, queries, keys, self._audit, checks, lambda: self._config.settings | self.client_settings
        )
        await serve(tracker.make_server(), discovery.TRACKER_ADDRESS)
        await serve(MasterService(shell, queries).make_server(), discovery.MASTER_ADDRESS)
        if before_clients:
            await before_clients()

        by_token = Access(without_token=True, password_for=tokens.password)
        clients = RpcServer(by_token, owner_of=tokens.owner_of)
        tasks = Background()
        actions, followers = Actions(shell, queries), Followers(shell, queries, tasks)
        ClientService(shell, queries, actions, authorizer).add_routes(clients)
        JobService(shell, queries, actions, followers, self.settings.staging).add_routes(clients)
        ClusterCalls(shell, queries, capabilities_of(stores_files=bool(self._staging))).add_routes(clients)
        TokenService(queries, tokens, authorizer, self._audit).add_routes(clients)
        UsageService(queries, authorizer).add_routes(clients)
        clients.route(calls.READ_LOGS, nodes.relay_logs)
        clients.route(calls.LOG_FILES, nodes.relay_log_files)
        MapReduceHistory(queries).add_routes(clients)
        ResultsRelay(queries, authorizer, nodes).add_routes(clients)
        tunnels = TunnelRelay(queries, self._audit, NodeCalls(queries, self.listener_policy))
        self._stack.push_async_callback(tunnels.close)
        tunnels.add_routes(clients)
        if self._staging:
            self._stack.enter_context(self._staging.active(clients, queries))
        operators = RpcServer(by_token, owner_of=tokens.owner_of)
        AdminService(shell, queries, refresher).add_routes(operators)
        protect = RpcAccess(authorizer, self._audit).protect
        await serve(protect(operators), discovery.ADMIN_ADDRESS)
        await serve(protect(clients), discovery.CLIENT_ADDRESS)

        tasks.start(self._prune_history(store))
        tasks.start(keys.run())
        tasks.start(keep_checking(shell, queries))
        if self._is_local:
            tasks.start(keep_swept(self._state_dir.path, self.settings.staging, queries.application))
        tasks.start(followers.watch_recovered())
        self._stack.push_async_callback(tasks.cancel)
        security = ManagerSecurity(demands_tokens, tokens, authorizer, self._audit, nodes)
        return ActiveServices(WebBackend(shell, queries, security, refresher, self.times, bool(leadership)), clients)

    def write_files(self) -> None:
        """Write the client files and, unless this is a local cluster's manager, save its config."""
        if not self._is_local:
            self._state_dir.save_cluster_config(self._config)
        self._state_dir.write_client_files(self._config.settings, self.client_settings, local=self._is_local)

    def _backend(self) -> WebBackend | None:
        return self._active.backend if self._active else None

    def _make_staging(self, pin: str) -> "StagingService":
        from mohair.staging.service import StagingService

        key, standby = self.listener_policy.secret or b"", self.settings.standby
        peers = [f"{self.listener_policy.scheme}://{peer}" for peer in standby.peers] if standby else []
        folder = self._state_dir.path / "shipped"
        return StagingService(folder, self.settings.staging, key, self.links.root, peers, self._state_dir.conf, pin)

    def _token_service(self) -> str:
        """Every address by which a client may know this cluster's managers. It blocks."""
        ours = self.addresses[discovery.CLIENT_ADDRESS]
        hosts = listening.addresses_of(self.listener_policy.interface)
        configured = discovery.read_endpoints(self._state_dir.conf).clients
        known = [ours, *configured, *(Address(host, ours.port) for host in hosts)]
        return ",".join(dict.fromkeys(name for address in known for name in service_names(address)))

    async def _prune_history(self, store: Store) -> None:
        retention, erased_ms = self.settings.retention, 0.0
        await asyncio.sleep(_PRUNE_FIRST_S)
        while True:
            try:
                oldest_ms = now_ms() - retention.history_age_ms
                while await store.run(partial(Database.prune, ended_before_ms=oldest_ms, keep=retention.history_count)):
                    pass
                unused_ms = now_ms() - self.settings.staging.unused_ms
                while erased_ms < unused_ms:
                    erase = partial(Database.erase_definitions, ended_before_ms=unused_ms, since_ms=erased_ms)
                    erased_ms = await store.run(erase)
            except StoreError as error:
                log.error("%s", error)
            await asyncio.sleep(_PRUNE_EVERY_S)
