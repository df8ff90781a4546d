"""The process that is a local cluster: a manager and its nodes on one event loop."""

import asyncio
import fcntl
import logging
import os
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import uvloop
from msgspec import Struct, json
from msgspec.structs import replace

from mohair import __version__
from mohair.config import discovery
from mohair.config.cluster_config import ClusterConfig
from mohair.config.discovery import MANAGER_PORTS, WEB_ADDRESS
from mohair.config.yarn_site import ClusterSettings
from mohair.local import closing, inheritance
from mohair.local.control import LEAVE_SIGNAL, Lifetime, SpawnRequest, wait_until_stopped
from mohair.manager.core import events
from mohair.manager.core.state import Application, State
from mohair.manager.host import ActiveServices, ManagerHost
from mohair.manager.ports import open_ports
from mohair.model.errors import MohairError
from mohair.model.job_reports import KILLED, JobChange, Outcome
from mohair.model.jobs import GRACE_MS
from mohair.model.records import FinalStatus, NodeState
from mohair.model.settings import SPARK_PORT_KEY
from mohair.net.listener_policy import choose_listener_policy
from mohair.net.tasks import first_of, wait_for_event
from mohair.node.host import NodeHost, start_nodes
from mohair.node.machine import prepare_machine
from mohair.node.ports import SPARK_PORT, node_ports, web_port
from mohair.store.database import Database
from mohair.store.state_dir import Inherited, RunningCluster, StateDir
from mohair.store.writer import Store
from mohair.system import daemon
from mohair.system.common import now_ms
from mohair.system.files import remove_tree
from mohair.web.servers import manager_server

_DISCONNECT_WAIT_S = 2.0

log = logging.getLogger(__name__)


class LocalCluster(Struct, frozen=True):
    """A local cluster that has started. `addresses` are the settings by which clients find it."""

    state: State
    nodes: NodeHost
    addresses: dict[str, str]
    warnings: tuple[str, ...]


def serve(
    state_dir: StateDir, config: ClusterConfig, lifetime: Lifetime, on_ready: Callable[[RunningCluster], None]
) -> None:
    """Run a cluster until it is told to stop. The caller holds the start lock until `on_ready`."""
    inherited = (
        Inherited() if lifetime is Lifetime.OWNED else inheritance.shed()
    )  # An owned one serves its owner alone.
    settings = config.interpret(str(state_dir.path))
    daemon.set_up_process(settings.logs_as_json, daemon.LOCAL_OPEN_FILES)
    wait_until_stopped(state_dir)
    state_dir.withdraw_running()
    lock = state_dir.acquire()
    try:
        uvloop.run(_serve(state_dir, lock, config, settings, lifetime, inherited, on_ready))
    except OSError as error:
        raise MohairError(str(error)) from error
    if state_dir.is_still_held_by(lock):
        state_dir.note_stopped()


async def _serve(
    state_dir: StateDir,
    lock: int,
    config: ClusterConfig,
    settings: ClusterSettings,
    lifetime: Lifetime,
    inherited: Inherited,
    on_ready: Callable[[RunningCluster], None],
) -> None:
    loop, told_to_stop = asyncio.get_running_loop(), daemon.stop_signal()
    loop.add_signal_handler(LEAVE_SIGNAL, (asked_to_leave := asyncio.Event()).set)
    if lifetime is Lifetime.OWNED:

        def on_owner_gone() -> None:
            loop.remove_reader(sys.stdin.fileno())
            told_to_stop.set()

        loop.add_reader(sys.stdin.fileno(), on_owner_gone)
    async with AsyncExitStack() as stack:
        cluster = await _start_cluster(state_dir, lock, config, settings, stack)
        embedded = lifetime is Lifetime.EMBEDDED
        running = RunningCluster(
            pid=os.getpid(),
            version=__version__,
            addresses=cluster.addresses,
            embedded=embedded,
            cluster_config=config,
            warnings=cluster.warnings,
            inherited=inherited,
        )
        await asyncio.to_thread(state_dir.save_cluster_config, config)
        await asyncio.to_thread(state_dir.set_running, running)
        # A directory that has been deleted may be another cluster's by now, and then nothing is to be removed.
        stack.callback(lambda: state_dir.withdraw_running() if state_dir.is_still_held_by(lock) else None)
        on_ready(running)
        unwanted = _until_unwanted(cluster.state, state_dir, lock, embedded, settings.idle_s, asked_to_leave)
        await first_of(told_to_stop.wait(), unwanted, _exit_on_failure(cluster))
        log.info("stopping")


async def _start_cluster(
    state_dir: StateDir, lock: int, config: ClusterConfig, settings: ClusterSettings, stack: AsyncExitStack
) -> LocalCluster:
    """Start the manager and its nodes, and return when all have joined. Unwinding `stack` stops them."""
    access = closing.closed_to_others(settings.access, state_dir)
    node_stack, policy = AsyncExitStack(), choose_listener_policy(access)
    nodes: NodeHost | None = None
    make_web = partial(manager_server, agents=lambda: nodes.agents if nodes else ())
    manager = ManagerHost(state_dir, config, replace(settings, access=access), policy, make_web, is_local=True)
    store = Store(await asyncio.to_thread(Database, state_dir.database))
    stack.push_async_callback(store.close)
    keys = {key: key for key in MANAGER_PORTS} | node_ports(settings, config.nodes)
    listeners = await store.run(lambda db: open_ports(db, keys, settings.ports, discovery.LOOPBACK, stack))
    if SPARK_PORT in listeners:
        manager.of_own_nodes[SPARK_PORT_KEY] = str(listeners[SPARK_PORT].getsockname()[1])
    stack.push_async_callback(manager.close)
    stack.push_async_callback(node_stack.aclose)
    machine = await prepare_machine(state_dir, lock, settings, config.nodes, node_stack)

    async def join_nodes() -> None:
        nonlocal nodes
        tracker = manager.addresses[discovery.TRACKER_ADDRESS]
        nodes = await start_nodes(machine, listeners, [tracker], manager.times, policy)
        await nodes.join()

    await manager.serve_web(*(listeners[name] for name in (WEB_ADDRESS, *map(web_port, range(config.nodes)))))
    active = await manager.start(store, listeners, join_nodes)  # No client sees a cluster without its nodes.
    assert nodes
    if access != settings.access:
        await closing.keep_owners_token(state_dir, active.backend.security.tokens)
    state = active.backend.shell.state
    for node in [node.id for node in state.nodes.values() if node.state is NodeState.NEW]:
        active.backend.shell.step(events.NodeLeft(node))  # Of a run with more nodes, or other ports.
    stack.push_async_callback(_end_applications, active, nodes)
    return LocalCluster(state, nodes, manager.client_settings, (*policy.warnings, *machine.warnings))


async def _end_applications(active: ActiveServices, nodes: NodeHost) -> None:
    """Kill every application while the ports are open, so that attached commands learn why and read the last output."""
    shell, why = active.backend.shell, "Killed because the cluster was stopped."
    state = shell.state
    busy = state.idle_since_ms is None
    for app_id in reversed(list(state.applications)):  # The waiting first, or they would start.
        if app_id in state.applications:
            shell.step(events.Kill(app_id, why))

    async def end_job(app: Application) -> None:
        """Wait for a job that is in its grace, but for no longer than the default."""
        if not await shell.notifier.until(app.id, lambda: app.state.ended, GRACE_MS / 1000):
            shell.step(events.ChangeJob(app.id, JobChange(outcome=Outcome(FinalStatus.KILLED, KILLED), at_once=True)))
            await shell.notifier.until(app.id, lambda: app.state.ended, None)

    await asyncio.gather(*(end_job(app) for app in state.applications.values() if not app.state.ended))
    await nodes.end_containers()
    await active.clients.wait_for_disconnects(_DISCONNECT_WAIT_S if busy else 0)
    await active.clients.close()


async def _exit_on_failure(cluster: LocalCluster) -> None:
    """Exit as in a crash if a node fails. Stopping in good order would kill the jobs, which the next start recovers."""
    try:
        await cluster.nodes.until_failed()
    except MohairError as error:
        log.critical("%s", error)
        os._exit(os.EX_SOFTWARE)


async def _until_unwanted(
    state: State, state_dir: StateDir, lock: int, embedded: bool, idle_s: float, asked: asyncio.Event
) -> None:
    """Wait until an embedded cluster is idle, for long enough or when `asked`, or any cluster's directory is gone."""
    while await asyncio.to_thread(state_dir.is_still_held_by, lock):
        since_ms = state.idle_since_ms
        if embedded and since_ms and (asked.is_set() or now_ms() - since_ms >= idle_s * 1000):
            use_lock = state_dir.open_lock("use")
            with suppress(BlockingIOError):
                fcntl.flock(use_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                running = state_dir.running()
                embedded = not running or running.embedded  # `mohair up` may have kept it.
                if embedded:
                    return  # With the lock, so that a command waits for our exit and then starts another.
            os.close(use_lock)
        if asked.is_set():
            asked.clear()
            await asyncio.to_thread(state_dir.touch_running)
        await wait_for_event(asked, min(max(idle_s, 0.05), 1))


def main() -> None:
    request = json.decode(sys.stdin.buffer.readline(), type=SpawnRequest)

    def answer(what: RunningCluster | str) -> None:
        with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
            pipe.write(json.encode(what) + b"\n")

    def on_ready(running: RunningCluster) -> None:
        os.close(request.start_lock)
        answer(running)

    try:
        serve(StateDir(Path(request.state_dir)), request.cluster_config, request.lifetime, on_ready)
    except MohairError as error:
        log.error("%s", error)
        answer(str(error))
        sys.exit(1)
    if request.lifetime is Lifetime.OWNED:
        remove_tree(Path(request.state_dir))  # Its owner may not be there to do it.


if __name__ == "__main__":
    main()
