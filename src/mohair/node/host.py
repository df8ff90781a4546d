"""Starts, tidies up after and stops the nodes of one process: a local cluster's, or the one of `mohair node`."""

import asyncio
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mohair.config import storage
from mohair.config.discovery import read_endpoints
from mohair.logs.files import LogFiles
from mohair.model.errors import InputError
from mohair.model.ids import Address
from mohair.model.resources import GPU, Resource
from mohair.model.settings import NodeSettings, RetentionSettings
from mohair.net.client import Channel
from mohair.net.http_middleware import HttpRules
from mohair.net.http_server import HttpServer
from mohair.net.listener_policy import ListenerPolicy
from mohair.net.tasks import Background
from mohair.net.timing import CallTimes
from mohair.node import limits, ports
from mohair.node.agent import Agent
from mohair.node.aggregation.aggregator import LogAggregator
from mohair.node.container import NodeContainer, NodeContext
from mohair.node.critical import CriticalTasks
from mohair.node.disk_pressure import DiskPressure, one_on_each_disk
from mohair.node.gpus import Gpu, GpuPool, model_of
from mohair.node.health import Health
from mohair.node.heartbeat import HeartbeatLoop
from mohair.node.lease import Lease
from mohair.node.localizer.cache import FileCache
from mohair.node.machine import Machine, NodeDirectories
from mohair.node.memory_pressure import MemoryPressure
from mohair.node.meters import Meters
from mohair.node.results import ResultsArea, drop_spares
from mohair.node.results_service import ResultsService
from mohair.node.runs import Runs
from mohair.node.sampler import Sampler
from mohair.node.service import NodeService
from mohair.node.state_store import LocalizationState
from mohair.node.tunnel_service import TunnelService
from mohair.node.watching import Watchlist
from mohair.node.workspace import Workspace, remove_node
from mohair.system.cgroups import Cgroup
from mohair.system.common import now_ms
from mohair.system.files import remove_tree

Listeners = Mapping[str, socket.socket]
_FIRST_PRUNE_S = 2.0
_PRUNE_INTERVAL_S = 600.0

log = logging.getLogger(__name__)


class RemoteNodeOptions(Struct, frozen=True):
    """What a node needs if it is not in its manager's process. Others reach it at `host`."""

    host: str
    on_join: Callable[[Channel], Awaitable[None]]


class _Node(Struct, frozen=True):
    agent: Agent
    heartbeats: HeartbeatLoop
    serve: Callable[[], Awaitable[None]]


class NodeHost:
    """The nodes of one process, as `start_nodes` returns them.

    Unless `end_containers` has been called when the machine's stack unwinds, containers run on, for the next agent.
    """

    def __init__(self, nodes: list[_Node], critical: CriticalTasks, on_end: Callable[[], object]) -> None:
        self.agents = [node.agent for node in nodes]
        self._nodes = nodes
        self._critical = critical
        self._on_end = on_end
        self._ending = False

    async def join(self) -> None:
        """Register every node with its manager, however long that takes."""
        for node in self._nodes:
            is_serving = bool(node.agent.keys)
            await node.heartbeats.start()
            if not is_serving:
                await node.serve()

    async def until_failed(self) -> None:
        """Raise when a task that the nodes cannot do without has died. The caller should exit, as in a crash."""
        await self._critical.until_failed()

    async def end_containers(self) -> None:
        """End every container and refuse new ones, before a shutdown that leaves nothing behind."""
        self._ending = True
        self._on_end()
        await asyncio.gather(*(agent.close() for agent in self.agents))
        await asyncio.gather(*(agent.aggregator.finish() for agent in self.agents))

    async def close(self) -> None:
        loops = [node.heartbeats for node in self._nodes]
        await asyncio.gather(*(loop.close() if self._ending else loop.abandon() for loop in loops))
        await asyncio.gather(*(agent.abandon() for agent in self.agents))


async def start_nodes(
    machine: Machine,
    listeners: Listeners,
    managers: Sequence[Address],
    times: CallTimes,
    policy: ListenerPolicy,
    remote: RemoteNodeOptions | None = None,
) -> NodeHost:
    """Make the nodes and carry on with the containers of an earlier agent, with no need of a manager.

    `listeners` has the sockets of `node_ports`, of which the caller serves the web ones.
    """
    settings, directories, stack = machine.settings, machine.directories, machine.stack
    cgroup = await asyncio.to_thread(limits.claim_cgroup, settings.node.isolation, bool(remote))
    await asyncio.to_thread(directories.share_client_files, machine.separation, machine.images)
    # Adopted containers hold links into the caches of earlier agents, so each agent has a new one.
    cache_root = directories.caches / str(now_ms())
    cache = FileCache(cache_root, settings.retention.cache_mib, directories.conf, machine.separation.has_other_uids)
    stack.push_async_callback(cache.close)
    if image_store := machine.images.store:
        stack.push_async_callback(image_store.close)
    nodes: list[_Node] = []
    is_all_roots = not os.geteuid() and not machine.separation.has_other_uids
    on_change = partial(_send_heartbeats, nodes)
    health = Health(settings.node.health, directories.written, on_change, is_all_roots, directories.more_files)
    stack.push_async_callback(health.close)
    servers = await stack.enter_async_context(AsyncExitStack())
    logs = LogFiles(directories.logs, *directories.more_logs)
    critical, watchlist = CriticalTasks(), Watchlist()
    results = ResultsArea(directories.results, directories.logs, settings.retention.results_age_ms)
    results_service = ResultsService(results)
    stack.push_async_callback(results_service.close)

    # First read all that was saved. Nothing is ended or removed, so a damaged file does no harm.
    for index, devices in enumerate(gpus_by_node := await machine.gpus):
        own = _node_settings(machine, index, devices, listeners, policy)
        root, *more_roots = directories.roots_of(index)
        interface, port = listeners[ports.rpc_port(index)].getsockname()
        address = Address(remote.host if remote else interface, port)
        workspace = Workspace(
            root,
            address,
            own,
            directories.conf,
            cache,
            logs,
            machine.separation,
            more_roots,
            len(gpus_by_node),
            settings.retention.prunes_logs,
        )
        enforcer = limits.ResourceEnforcer(own, cgroup, root, logs, watchlist)
        runs, gpus = Runs(directories.supervisors / str(index)), GpuPool(devices)
        aggregator = await _new_aggregator(machine, address, index, logs, runs, bool(remote))
        meters = Meters(directories.supervisors / str(index), devices)
        context = NodeContext(
            index,
            own,
            machine.state_store,
            workspace,
            enforcer,
            gpus,
            results,
            runs,
            asyncio.Event(),
            health,
            meters,
            aggregator,
            machine.images,
        )
        agent = Agent(address, context, health, critical)
        agent.traits = replace(
            machine.separation.traits, gpu_model=own.gpu_model, image_engine=machine.images.engine_name
        )
        await agent.recover()
        results.add_node(address, agent.running)
        lease = None
        if remote:
            lease = await asyncio.to_thread(
                Lease, root, machine.separation.has_other_uids, runs.supervisor, agent.wrapped_trees
            )
        on_join = partial(_on_join, remote, aggregator, directories.conf) if remote else None
        heartbeats = HeartbeatLoop(agent, managers, policy.login(), lease, on_join)
        serve = partial(_serve, agent, results_service, index, listeners, times, policy, servers)
        nodes.append(_Node(agent, heartbeats, serve))
    on_end = partial(machine.after_close.push_async_callback, _remove_files, machine, cgroup, bool(remote))
    running = NodeHost(nodes, critical, on_end)
    stack.push_async_callback(running.close)

    # Only then remove what it does not name, and carry on with what it does.
    for directory in await asyncio.to_thread(directories.supervisors_from, len(nodes)):
        await Runs.end_all(directory)
        await asyncio.to_thread(remove_tree, directory)
    await _remove_nodes_from(len(nodes), machine, cgroup)
    await machine.state_store.drop_nodes_from(len(nodes))
    applications = {application for agent in running.agents for application in agent.yarn.apps}
    if listener := listeners.get(ports.SPARK_PORT):
        _serve_spark(listener, running.agents, machine, policy, await stack.enter_async_context(AsyncExitStack()))
    for node in nodes:
        await node.heartbeats.enforce_lease()
        await node.agent.aggregator.recover(len(nodes))
        await node.agent.resume(applications)
        if node.agent.keys:  # Without them it could check no token, so callers wait in the backlog until it has joined.
            await node.serve()
    await health.start()
    adopted = [container for node in nodes for container in node.agent.running.values()]
    tasks = Background()
    stack.push_async_callback(tasks.cancel)
    for monitor in await asyncio.to_thread(_pressure_monitors, settings.node, directories, watchlist, health):
        critical.watch(tasks.start(monitor.run()))
    for agent in running.agents:
        tasks.start(agent.workspace.deletion.run())
    tasks.start(Sampler(watchlist, [each.meters for each in running.agents], settings.node.monitor_interval_ms).run())
    if settings.retention.prunes_logs:
        tasks.start(_prune_logs(logs, settings.retention, running.agents))
    tasks.start(results_service.prune())
    if image_store:
        tasks.start(image_store.tidy())
    tasks.start(_remove_old_caches(directories, cache_root, adopted))
    return running


async def _new_aggregator(
    machine: Machine, node: Address, index: int, logs: LogFiles, runs: Runs, is_remote: bool
) -> LogAggregator:
    pending, conf, settings = machine.directories.pending_logs, machine.directories.conf, machine.settings
    aggregator = LogAggregator(node, index, pending, logs, conf, machine.separation.has_other_uids, runs.updates.set)
    machine.stack.push_async_callback(aggregator.close)
    aggregator.target = storage.log_copies(conf) if settings.keeps_log_copies else settings.log_target
    if is_remote:
        await _follow_client_files(aggregator, conf)
    return aggregator


async def _on_join(remote: RemoteNodeOptions, aggregator: LogAggregator, conf: Path, manager: Channel) -> None:
    await remote.on_join(manager)
    await _follow_client_files(aggregator, conf)


async def _follow_client_files(aggregator: LogAggregator, conf: Path) -> None:
    """Aggregate logs where the client files say, since those have the manager's settings over the node's own."""
    try:
        aggregator.target = await asyncio.to_thread(lambda: storage.log_target(read_endpoints(conf).properties))
    except (InputError, OSError) as error:
        log.error("cannot tell where logs are to be aggregated: %s", error)


def _node_settings(
    machine: Machine, index: int, devices: list[Gpu], listeners: Listeners, policy: ListenerPolicy
) -> NodeSettings:
    """Return the common settings, with one node's own GPUs, label and ports."""
    common = machine.settings.node
    return replace(
        common,
        capacity=common.capacity.combine(Resource(named=((GPU, len(devices)),)), max),
        gpus=tuple(gpu.name for gpu in devices),
        gpu_model=(common.gpu_model or model_of(devices)) if devices else "",
        label=machine.settings.node_labels.get(index, common.label),
        http_port=listeners[ports.web_port(index)].getsockname()[1],
        shuffle_port=listeners[ports.shuffle_port(index)].getsockname()[1] if common.shuffles else 0,
        spark_port=listeners[ports.SPARK_PORT].getsockname()[1] if common.serves_spark else 0,
        demands_spark_login=common.demands_spark_login or policy.secret is not None,
    )


def _pressure_monitors(
    settings: NodeSettings, directories: NodeDirectories, watchlist: Watchlist, health: Health
) -> list[MemoryPressure | DiskPressure]:
    """Return the monitors of what the nodes share. Blocks."""
    interval_ms, reserve_mib = settings.monitor_interval_ms, settings.disk_reserve_mib
    disks = one_on_each_disk((*directories.more_files, *directories.written)) if reserve_mib else ()
    memory = [MemoryPressure(watchlist, interval_ms)] if settings.check_memory else []
    return [*memory, *(DiskPressure(each, watchlist, reserve_mib, interval_ms, health.suspect_disks) for each in disks)]


def _send_heartbeats(nodes: list[_Node]) -> None:
    for node in nodes:
        node.agent.updates.set()


async def _serve(
    agent: Agent,
    results: ResultsService,
    index: int,
    listeners: Listeners,
    times: CallTimes,
    policy: ListenerPolicy,
    stack: AsyncExitStack,
) -> None:
    """Serve a node's RPC and shuffle ports."""
    service = NodeService(agent).server
    results.route(service)
    TunnelService(agent.running).route(service)
    await service.start(listeners[ports.rpc_port(index)], times, policy)
    stack.push_async_callback(service.close)
    if shuffle := agent.yarn.shuffle:
        server = HttpServer(lambda: shuffle, HttpRules(anyone=policy.is_shared))  # Each request is signed.
        stack.push_async_callback(server.close)
        await server.start(listeners[ports.shuffle_port(index)])


def _serve_spark(
    listener: socket.socket, agents: list[Agent], machine: Machine, policy: ListenerPolicy, stack: AsyncExitStack
) -> None:
    """Serve the port of Spark's shuffle service, which is loaded when its first connection comes."""
    loop = asyncio.get_running_loop()

    def start() -> None:
        from mohair.node.spark.server import SparkServer
        from mohair.node.spark.service import SparkService

        watching.close()
        server = SparkServer(SparkService(agents, machine.state_store), policy)
        server.start(listener)
        stack.push_async_callback(server.close)

    policy.require_rule_for(listener.getsockname()[0])
    loop.add_reader(listener.fileno(), start)
    watching = stack.enter_context(ExitStack())
    watching.callback(loop.remove_reader, listener.fileno())


async def _remove_nodes_from(first: int, machine: Machine, cgroup: Cgroup | None) -> None:
    """End the containers of the nodes from that index on, and remove their cgroups and directories."""
    for root in await asyncio.to_thread(machine.directories.nodes_from, first):
        await limits.remove_cgroups(cgroup, root)
        await remove_node(root)


async def _remove_files(machine: Machine, cgroup: Cgroup | None, is_remote: bool) -> None:
    """Remove the nodes' files after a clean shutdown, unless the paths are another process's by now."""
    if machine.state_dir.is_still_held_by(machine.lock) and machine.settings.node.deletion_delay_ms != 0:
        for root in await asyncio.to_thread(machine.directories.nodes_from, 0):  # The next agent removes the files.
            await limits.remove_cgroups(cgroup, root)
    elif machine.state_dir.is_still_held_by(machine.lock):
        await _remove_nodes_from(0, machine, cgroup)
        # A manager elsewhere lives on, and so do its tokens: the state store stays, so that none is used twice.
        # So do the supervisors' journals, with the ends that it may not have heard of.
        directories = machine.directories
        await asyncio.to_thread(drop_spares, directories.results)
        every = directories.files, *directories.more_files, machine.state_dir.node_files
        for path in (directories.caches,) if is_remote else every:
            await asyncio.to_thread(remove_tree, path)


async def _prune_logs(logs: LogFiles, retention: RetentionSettings, agents: Sequence[Agent]) -> None:
    """Prune the logs of ended applications at intervals, for ever."""
    await asyncio.sleep(_FIRST_PRUNE_S)
    while True:
        in_use = {
            str(application) for agent in agents for application in (*agent.applications, *agent.aggregator.pending)
        }
        try:
            await asyncio.to_thread(logs.prune, retention, now_ms(), in_use)
            await asyncio.to_thread(agents[0].aggregator.prune_copies)
        except Exception:
            log.exception("cannot prune containers' logs, and will try again")
        await asyncio.sleep(_PRUNE_INTERVAL_S)


async def _remove_old_caches(directories: NodeDirectories, current: Path, adopted: list[NodeContainer]) -> None:
    """Remove what earlier agents fetched, as the adopted containers that use it end."""
    waits = {asyncio.create_task(each.ended.wait()): each for each in adopted if each.record.files}
    try:
        while True:
            files = (file for container in waits.values() for file in container.record.files.values())
            in_use = {Path(file.detail).parent for file in files if file.state is LocalizationState.COMPLETED}
            await asyncio.to_thread(directories.remove_caches, current, in_use)
            if not waits:
                return
            for done in (await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED))[0]:
                del waits[done]
    finally:
        for wait in waits:
            wait.cancel()
