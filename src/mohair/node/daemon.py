"""The process that is `mohair node`."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress

import uvloop
from msgspec import Struct
from msgspec.structs import replace

from mohair.config import client_files, discovery
from mohair.config.yarn_site import ClusterSettings
from mohair.config.yarn_site_node import NODE_BIND_HOST
from mohair.model.errors import MohairError, UnsupportedCallError
from mohair.model.ids import Address
from mohair.model.settings import USUAL_SPARK_PORT
from mohair.net import listening
from mohair.net.addresses import aliases_of, interface_for, means_loopback
from mohair.net.client import Channel
from mohair.net.http_server import HttpServer
from mohair.net.listener_policy import ListenerPolicy, choose_listener_policy
from mohair.net.tasks import first_of
from mohair.net.threads import started
from mohair.net.timing import CallTimes
from mohair.node.address import choose_host, configured_host
from mohair.node.agent import Agent
from mohair.node.host import NodeHost, RemoteNodeOptions, start_nodes
from mohair.node.machine import Machine, prepare_machine
from mohair.node.ports import SPARK_PORT, node_ports, rpc_port, web_port
from mohair.store.state_dir import StateDir
from mohair.system import daemon
from mohair.wire import calls, pb

_ADDRESS_KEY = "place"  # Its name in the state store.
_LOOKUP_S = 2.0

log = logging.getLogger(__name__)


class _SavedAddress(Struct, frozen=True):
    """Where the node listened when it last ran. Tokens and the manager know it by that address."""

    host: str
    ports: dict[str, int]


class _ClientFiles(Struct):
    """Keeps the containers' client files in step with the manager. `manager_web` is a Mohair manager's web address."""

    machine: Machine
    given: dict[str, str]
    managers: Sequence[Address]
    manager_web: str = ""

    async def refresh(self, manager: Channel) -> None:
        received, conf = None, self.machine.state_dir.conf
        with suppress(UnsupportedCallError):  # The manager is Hadoop's.
            answer = await manager.call(calls.CLIENT_SETTINGS, pb.ClientSettingsRequest())
            received, self.manager_web = {entry.key: entry.value for entry in answer.settings}, answer.web_url
        try:
            await asyncio.to_thread(self.write, received)
            machine = self.machine
            await asyncio.to_thread(machine.directories.share_client_files, machine.separation, machine.images)
        except OSError as error:
            log.error("cannot write the containers' client files in %s: %s", conf, error.strerror)

    def write(self, received: dict[str, str] | None) -> None:
        """Write the files. A Mohair manager's settings override ours; Hadoop's is taken to be on its usual ports."""
        settings = self.given | received if received else _usual_settings(self.managers) | self.given
        settings.pop(discovery.LOCAL_MARK, None)  # That directory is on the manager's machine.
        client_files.write_files(self.machine.state_dir.conf, settings, None)


def serve(
    state_dir: StateDir,
    given: dict[str, str],
    settings: ClusterSettings,
    managers: Sequence[Address],
    make_web_server: Callable[[ListenerPolicy, Agent, Callable[[], str]], HttpServer],
    note: Callable[[str], None],
) -> None:
    """Run a node until it is told to stop. `given` has the keys that `settings` were read from."""
    lock = state_dir.acquire_as("node")
    daemon.set_up_process(settings.logs_as_json, daemon.SERVER_OPEN_FILES)
    named, chosen = configured_host(given), choose_host(given, settings.access, managers)
    if named and named != chosen:
        note(f"{named} resolves to loopback here, so the node is known as {chosen}")
    policy = choose_listener_policy(settings.access, interface_for(given.get(NODE_BIND_HOST) or chosen))
    aliases = started(aliases_of, chosen, named or chosen)

    async def run() -> None:
        stop_requested = daemon.stop_signal()
        if settings.node.supervised:
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, _exit_leaving_containers)
        async with AsyncExitStack() as stack:
            machine = await prepare_machine(state_dir, lock, settings, 1, stack)
            host = await _host_with_containers(machine, named) or chosen
            interface = policy.interface if host == chosen else given.get(NODE_BIND_HOST) or host
            listeners = await _listen(machine, host, interface)
            files = _ClientFiles(machine, given, managers)
            if not state_dir.conf.exists():
                await asyncio.to_thread(files.write, None)
            remote = RemoteNodeOptions(host, files.refresh)
            nodes = await start_nodes(machine, listeners, managers, CallTimes(), policy, remote)
            (agent,) = nodes.agents
            web = make_web_server(policy, agent, lambda: files.manager_web)
            stack.push_async_callback(web.close)
            await web.start(listeners[web_port(0)])
            for warning in (*policy.warnings, *machine.warnings):
                note(f"warning: {warning}")
            await first_of(_join(nodes, aliases, note), nodes.until_failed(), stop_requested.wait())
            log.info("stopping, and ending %d containers", len(agent.running))
            await nodes.end_containers()

    uvloop.run(run())


async def _join(nodes: NodeHost, aliases: Future[tuple[str, ...]], note: Callable[[str], None]) -> None:
    """Join the manager and say so. It ends only by raising, or by being cancelled."""
    (agent,) = nodes.agents

    def take(found: Iterable[str]) -> None:
        others = tuple(each for each in found if each != agent.id.host and not means_loopback(each))
        agent.traits = replace(agent.traits, aliases=others)

    take([socket.gethostname().lower()])
    lookups = asyncio.wrap_future(aliases)
    lookups.add_done_callback(lambda _: take(aliases.result()))
    await asyncio.wait([lookups], timeout=_LOOKUP_S)  # If they come later, they go with the next registration.
    await nodes.join()
    await agent.joined.wait()
    note(f"the node is up at {agent.id}, with {agent.settings.capacity}")
    await asyncio.Future()


async def _host_with_containers(machine: Machine, named: str | None) -> str | None:
    """Return the configured host if the node has containers under it. It must keep that, even if it is misleading."""
    last = await machine.state_store.get_value(_ADDRESS_KEY, _SavedAddress)
    return named if last and last.host == named and await machine.may_have_running() else None


async def _listen(machine: Machine, host: str, interface: str) -> dict[str, socket.socket]:
    """Listen at the configured ports, or else at the last ones. While the node has containers, no others will do."""
    store, settings, listeners = machine.state_store, machine.settings, {}
    last = await store.get_value(_ADDRESS_KEY, _SavedAddress) or _SavedAddress(host, {})
    has_containers, last_port = await machine.may_have_running(), last.ports.get(rpc_port(0))
    fixed = {name: settings.ports.get(key) for name, key in node_ports(settings, 1).items()}
    if has_containers and (last.host != host or fixed[rpc_port(0)] not in (None, 0, last_port)):
        raise MohairError(
            f"this node has containers as {last.host}:{last_port}; "
            f"start it at that address until they have ended, or give them up by removing {store.path}"
        )
    # Ports of the system's choosing come last, so that they cannot take one that is wanted.
    for name in sorted(fixed, key=lambda name: (not fixed[name], name not in last.ports)):
        port = fixed[name] or last.ports.get(name, 0)
        choices = [port] if fixed[name] or has_containers else [port, 0]
        if name == SPARK_PORT and not fixed[name]:  # Spark can make its outputs again, so the node starts regardless.
            keeps_last = fixed[name] == 0 or (port and (has_containers or await store.has_executors()))
            choices = [port, 0] if keeps_last else [USUAL_SPARK_PORT, port, 0]
        listeners[name] = machine.stack.enter_context(listening.listen(choices, interface))
    address = _SavedAddress(host, {name: listener.getsockname()[1] for name, listener in listeners.items()})
    if address != last:
        await store.put_value(_ADDRESS_KEY, address)
    return listeners


def _exit_leaving_containers() -> None:
    """Exit just as in a crash, for which the next agent is ready at any moment."""
    log.info("stopping; containers run on")
    os._exit(0)


def _usual_settings(managers: Sequence[Address]) -> dict[str, str]:
    """Return client settings that name only the managers' hosts, and so imply Hadoop's usual ports."""
    if len(managers) == 1:
        return {discovery.HOSTNAME: managers[0].host}
    hosts = {f"rm{number}": manager.host for number, manager in enumerate(managers, 1)}
    named = {f"{discovery.HOSTNAME}.{name}": host for name, host in hosts.items()}
    return {discovery.HA: "true", discovery.HA_IDS: ",".join(hosts), **named}
