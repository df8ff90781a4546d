"""A local cluster: a manager and its nodes on one event loop."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

from msgspec import Struct

from mohair.config import discovery
from mohair.config.cluster_config import ClusterConfig
from mohair.config.discovery import MANAGER_PORTS, WEB_ADDRESS
from mohair.config.yarn_site import ClusterSettings
from mohair.manager.core import events
from mohair.manager.core.state import State
from mohair.manager.host import ActiveServices, ManagerHost
from mohair.manager.ports import open_ports
from mohair.model.records import NodeState
from mohair.net import listening
from mohair.net.listener_policy import choose_listener_policy
from mohair.node.host import NodeHost, start_nodes
from mohair.node.machine import prepare_machine
from mohair.node.ports import node_ports, web_port
from mohair.store.database import Database
from mohair.store.state_dir import StateDir
from mohair.store.writer import Store
from mohair.web.servers import manager_server

_DISCONNECT_WAIT_S = 2.0


class LocalCluster(Struct, frozen=True):
    """A local cluster that has started. `addresses` are the settings by which clients find it."""

    state: State
    nodes: NodeHost
    addresses: dict[str, str]
    warnings: tuple[str, ...]


async def start_cluster(
    state_dir: StateDir, lock: int, config: ClusterConfig, settings: ClusterSettings, stack: AsyncExitStack
) -> LocalCluster:
    """Start the manager and its nodes, and return when all have joined. Unwinding `stack` stops them."""
    node_stack, policy, warnings = AsyncExitStack(), choose_listener_policy(settings.access), []
    nodes: NodeHost | None = None
    make_web = partial(manager_server, agents=lambda: nodes.agents if nodes else ())
    manager = ManagerHost(state_dir, config, settings, policy, make_web, is_local=True)
    store = Store(await asyncio.to_thread(Database, state_dir.database))
    stack.push_async_callback(store.close)
    keys = {key: key for key in MANAGER_PORTS} | node_ports(settings, config.nodes)
    listeners = await store.run(lambda db: open_ports(db, keys, settings.ports, discovery.LOOPBACK, stack))
    if not policy.is_shared and not listening.can_tell_users(listeners[discovery.TRACKER_ADDRESS]):
        warnings.append(listening.CANNOT_TELL_USERS)
    stack.push_async_callback(manager.close)
    stack.push_async_callback(node_stack.aclose)
    machine = await prepare_machine(state_dir, lock, settings, config.nodes, node_stack)

    async def join_nodes() -> None:
        nonlocal nodes
        nodes = await start_nodes(
            machine, listeners, [manager.addresses[discovery.TRACKER_ADDRESS]], manager.times, policy
        )
        await nodes.join()

    await manager.serve_web(*(listeners[name] for name in (WEB_ADDRESS, *map(web_port, range(config.nodes)))))
    active = await manager.start(store, listeners, join_nodes)  # No client sees a cluster without its nodes.
    assert nodes
    state = active.backend.shell.state
    for node in [node.id for node in state.nodes.values() if node.state is NodeState.NEW]:
        active.backend.shell.step(events.NodeLeft(node))  # Of a run with more nodes, or other ports.
    stack.push_async_callback(_end_applications, active, nodes)
    return LocalCluster(state, nodes, manager.client_settings, (*warnings, *policy.warnings, *machine.warnings))


async def _end_applications(active: ActiveServices, nodes: NodeHost) -> None:
    """Kill every application while the ports are open, so that attached commands learn why and read the last output."""
    state = active.backend.shell.state
    busy = state.idle_since_ms is None
    for app_id in reversed(list(state.applications)):  # The waiting first, or they would start.
        if app_id in state.applications:
            active.backend.shell.step(events.Kill(app_id, "Killed because the cluster was stopped."))
    await nodes.end_containers()
    await active.clients.wait_for_disconnects(_DISCONNECT_WAIT_S if busy else 0)
    await active.clients.close()
