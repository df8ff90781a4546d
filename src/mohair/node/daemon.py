"""The process that is `mohair node`."""

import asyncio
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress

import uvloop
from msgspec import Struct

from mohair.config import client_files, discovery
from mohair.config.site_node import NODE_BIND_HOST, NODE_HOSTNAME
from mohair.config.yarn_site import NODE_ADDRESS, ClusterSettings
from mohair.model.errors import MohairError, UnsupportedCallError
from mohair.model.ids import Address
from mohair.net import listening
from mohair.net.client import Channel
from mohair.net.listener_policy import ListenerPolicy, choose_listener_policy
from mohair.net.tasks import first_of
from mohair.net.timing import CallTimes
from mohair.node import web_port
from mohair.node.host import NodeHost, RemoteNodeOptions
from mohair.store.state_dir import StateDir
from mohair.system import daemon
from mohair.wire import calls, pb

_NO_ROUTE_S = 1.0

log = logging.getLogger(__name__)


class _Place(Struct, frozen=True):
    """Where the node was when it last ran. Tokens and the manager's books name it by that."""

    host: str
    ports: dict[str, int]


def serve(
    home: StateDir,
    given: dict[str, str],
    settings: ClusterSettings,
    managers: Sequence[Address],
    note: Callable[[str], None],
) -> None:
    """Run a node until it is told to stop. `given` are the keys that `settings` were read from."""
    lock = home.occupy_as("node")
    daemon.set_up_process(settings.logs_as_json, daemon.SERVER_OPEN_FILES)
    host = _named_host(given) or _address_towards(managers)
    listener_policy = choose_listener_policy(settings.access, given.get(NODE_BIND_HOST) or host)
    uvloop.run(_Node(home, lock, given, settings, managers, host, listener_policy).run(note))


class _Node:
    def __init__(
        self,
        home: StateDir,
        lock: int,
        given: dict[str, str],
        settings: ClusterSettings,
        managers: Sequence[Address],
        host: str,
        listener_policy: ListenerPolicy,
    ) -> None:
        self._home = home
        self._own_settings = given
        self._settings = settings
        self._managers = managers
        self._host = host
        self._listener_policy = listener_policy
        self._stack = AsyncExitStack()
        self._workers = NodeHost(home, lock, settings, 1, self._stack)
        self._manager_web = ""

    async def run(self, note: Callable[[str], None]) -> None:
        workers, told_to_stop = self._workers, daemon.stop_signal()
        if self._settings.node.supervised:
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, _make_way)
        async with AsyncExitStack() as ports, self._stack:
            await workers.prepare()
            listeners = await self._listen(ports)
            if not self._home.conf.exists():
                await asyncio.to_thread(self._write_client_files, None)
            await workers.open(
                listeners,
                self._managers,
                CallTimes(),
                self._listener_policy,
                RemoteNodeOptions(self._host, self._on_join),
            )
            (agent,), (web,) = workers.agents, workers.web_ports
            await web_port.serve(self._stack, agent, listeners[web], self._listener_policy, lambda: self._manager_web)
            for warning in (*self._listener_policy.warnings, *workers.warnings):
                note(f"warning: {warning}")

            async def join() -> None:
                await workers.join()
                await agent.joined.wait()
                note(f"the node is up at {agent.id}, with {agent.settings.capacity}")
                await told_to_stop.wait()

            await first_of(join(), told_to_stop.wait())
            log.info("stopping, and ending %d containers", len(agent.running))
            await workers.end_containers()

    async def _listen(self, stack: AsyncExitStack) -> dict[str, socket.socket]:
        """At the configured ports, or the last ones. While it has containers, no others will do."""
        state_store, listeners = self._workers.state_store, {}
        last, bound = (
            await state_store.get_value("place", _Place) or _Place(self._host, {}),
            await state_store.may_have_running(),
        )
        fixed = {name: self._settings.ports.get(key) for name, key in self._workers.ports().items()}
        if bound and (last.host != self._host or fixed["node 0"] not in (None, 0, last.ports.get("node 0"))):
            raise MohairError(
                f"this node has containers as {last.host}:{last.ports.get('node 0')}; "
                f"start it at that address until they have ended, or give them up by removing {state_store.path}"
            )
        for name in sorted(fixed, key=lambda name: (not fixed[name], name not in last.ports)):
            port = fixed[name] or last.ports.get(name, 0)
            choices = [port] if fixed[name] or bound else [port, 0]
            listeners[name] = stack.enter_context(listening.listen(choices, self._listener_policy.interface))
        place = _Place(self._host, {name: listener.getsockname()[1] for name, listener in listeners.items()})
        if place != last:
            await state_store.put_value("place", place)
        return listeners

    async def _on_join(self, manager: Channel) -> None:
        told = None
        with suppress(UnsupportedCallError):  # Hadoop's.
            answer = await manager.call(calls.CLIENT_SETTINGS, pb.ClientSettingsRequest())
            told, self._manager_web = {entry.key: entry.value for entry in answer.settings}, answer.web_url
        try:
            await asyncio.to_thread(self._write_client_files, told)
            await asyncio.to_thread(self._workers.disk.share_client_files)
        except OSError as error:
            log.error("cannot write the containers' client files in %s: %s", self._home.conf, error.strerror)

    def _write_client_files(self, told: Mapping[str, str] | None) -> None:
        """A Mohair manager's word on where it is comes first. Hadoop's is taken to be on its usual ports."""
        settings = self._own_settings | dict(told) if told else _usual_settings(self._managers) | self._own_settings
        settings.pop(discovery.LOCAL_MARK, None)  # That directory is on the manager's machine.
        client_files.write_files(self._home.conf, settings, None)


def _make_way() -> None:
    """Just as in a crash, which the next agent is ready for at any moment."""
    log.info("stopping; containers run on")
    os._exit(0)


def _usual_settings(managers: Sequence[Address]) -> dict[str, str]:
    if len(managers) == 1:
        return {discovery.HOSTNAME: managers[0].host}
    hosts = {f"rm{number}": manager.host for number, manager in enumerate(managers, 1)}
    named = {f"{discovery.HOSTNAME}.{name}": host for name, host in hosts.items()}
    return {discovery.HA: "true", "yarn.resourcemanager.ha.rm-ids": ",".join(hosts), **named}


def _named_host(settings: Mapping[str, str]) -> str | None:
    for key in (NODE_HOSTNAME, NODE_ADDRESS):
        if (
            (host := settings.get(key, "").partition(":")[0].strip())
            and host != listening.EVERY_INTERFACE
            and "$" not in host
        ):
            return host
    return None


def _address_towards(managers: Sequence[Address]) -> str:
    """Ours, on the way to a manager. Connecting a datagram socket sends nothing. At boot there may be no way yet."""
    complained = False
    while True:
        for manager in managers:
            with suppress(OSError, UnicodeError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((manager.host, manager.port))
                return str(probe.getsockname()[0])
        if not complained:
            log.warning("there is no address or route for %s, and the node keeps trying", managers[0].host)
        complained = True
        time.sleep(_NO_ROUTE_S)
