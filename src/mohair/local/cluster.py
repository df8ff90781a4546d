"""A local cluster: a manager and its nodes on one event loop."""

import asyncio
from contextlib import AsyncExitStack

from mohair.config import discovery
from mohair.config.cluster_config import ClusterConfig
from mohair.config.discovery import MANAGER_PORTS, WEB_ADDRESS
from mohair.config.yarn_site import ClusterSettings
from mohair.manager.core import events
from mohair.manager.host import ManagerHost
from mohair.manager.ports import open_ports
from mohair.model.records import NodeState
from mohair.net import listening
from mohair.net.listener_policy import choose_listener_policy
from mohair.net.server import RpcServer
from mohair.node.host import NodeHost
from mohair.store.database import Database
from mohair.store.state_dir import StateDir
from mohair.store.writer import Store

_FAREWELL_S = 2.0


class LocalCluster:
    """What `start` sets up it registers with `stack`, which takes it down in the reverse order."""

    def __init__(
        self, home: StateDir, lock: int, cluster_config: ClusterConfig, settings: ClusterSettings, stack: AsyncExitStack
    ) -> None:
        self.warnings: list[str] = []
        self._home = home
        self._lock = lock
        self._settings = settings
        self._stack = stack
        self._nodes = AsyncExitStack()
        self._workers = NodeHost(home, lock, settings, cluster_config.nodes, self._nodes)
        self._listener_policy = choose_listener_policy(settings.access)
        self._manager = ManagerHost(home, cluster_config, settings, self._listener_policy, workers=self._workers)

    async def start(self) -> None:
        """Returns when every node has joined."""
        manager, workers, stack = self._manager, self._workers, self._stack
        store = Store(await asyncio.to_thread(Database, self._home.database))
        stack.push_async_callback(store.close)
        keys = {key: key for key in MANAGER_PORTS} | workers.ports()
        listeners = await store.run(lambda db: open_ports(db, keys, self._settings.ports, discovery.LOOPBACK, stack))
        if not self._listener_policy.is_shared and not listening.can_tell_users(listeners[discovery.TRACKER_ADDRESS]):
            self.warnings.append(listening.CANNOT_TELL_USERS)
        stack.push_async_callback(manager.close)
        stack.push_async_callback(self._nodes.aclose)
        await workers.prepare()

        async def start_nodes() -> None:
            await workers.open(
                listeners, [manager.addresses[discovery.TRACKER_ADDRESS]], manager.times, self._listener_policy
            )
            await workers.join()

        await manager.serve_web(*(listeners[name] for name in (WEB_ADDRESS, *workers.web_ports)))
        term = await manager.start(store, listeners, start_nodes)  # No client sees a cluster without its nodes.
        self.shell = term.shell
        for node in [node.id for node in self.shell.state.nodes.values() if node.state is NodeState.NEW]:
            self.shell.step(events.NodeLeft(node))  # Of a run with more nodes, or other ports.
        self.warnings += (*self._listener_policy.warnings, *workers.warnings)
        stack.push_async_callback(self._end_applications, term.clients)

    @property
    def manager_addresses(self) -> dict[str, str]:
        return self._manager.client_settings

    def has_its_home(self) -> bool:
        """If not, the paths may be another cluster's by now, and nothing is to be removed."""
        return self._home.is_still_held_by(self._lock)

    def idle_since_ms(self) -> int | None:
        """None while any application is unfinished."""
        state = self.shell.state
        if len(state.applications) > len(state.recently_ended):
            return None
        return state.applications[state.recently_ended[-1]].finished_ms if state.recently_ended else state.started_ms

    async def _end_applications(self, clients: RpcServer) -> None:
        """While the ports are still open, so that attached commands learn why and read the last output."""
        busy = self.idle_since_ms() is None
        for app_id in reversed(list(self.shell.state.applications)):  # The waiting first, or they would start.
            if app_id in self.shell.state.applications:
                self.shell.step(events.Kill(app_id, "Killed because the cluster was stopped."))
        await self._workers.end_containers()
        await clients.until_deserted(_FAREWELL_S if busy else 0)
        await clients.close()
