"""The nodes of one process: those of a local cluster, or the one of `mohair node`."""

import asyncio
import hashlib
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack

from msgspec.structs import replace

from mohair.cluster.home import Home
from mohair.config.site import NODE_ADDRESS, NODE_WEB_ADDRESS, ClusterSettings
from mohair.model.ids import Address
from mohair.model.resources import GPU, Resource
from mohair.net.http import HttpServer
from mohair.net.tasks import Background
from mohair.net.timing import CallTimes
from mohair.node import gpus, processes
from mohair.node.agent import Agent
from mohair.node.cache import FileCache
from mohair.node.link import ManagerLink
from mohair.node.logs import LogFiles
from mohair.node.service import NodeService
from mohair.node.workspace import Workspace, clear_leftovers
from mohair.system.common import now_ms

_TIDY_FIRST_S = 2.0
_TIDY_EVERY_S = 600.0


class Workers:
    """What `prepare` and `start` set up they register with `stack`. With a `count` of 0 they do nothing."""

    def __init__(self, home: Home, lock: int, settings: ClusterSettings, count: int, stack: AsyncExitStack) -> None:
        self.agents: list[Agent] = []
        self.warnings: list[str] = []
        self.logs = LogFiles(settings.log_dir or home.container_logs)
        self.web_ports = [f"node {index} web" for index in range(count)]
        self._home = home
        self._lock = lock
        self._settings = settings
        self._count = count
        self._stack = stack
        # Clusters that are given the same directory must not clear each other's files.
        name = f"mohair-{hashlib.sha256(os.fsencode(home.path)).hexdigest()[:12]}"
        self._files = settings.local_dir / name if settings.local_dir else home.node_files

    def ports(self) -> dict[str, str]:
        """The name of each port that is needed, with the key of the setting that may fix it."""
        keys = {f"node {index}": NODE_ADDRESS for index in range(self._count)}
        keys |= {f"node {index} shuffle": "" for index in range(self._count) if self._settings.node.shuffles}
        # A port that is asked for goes to the first node.
        return keys | {name: "" if index else NODE_WEB_ADDRESS for index, name in enumerate(self.web_ports)}

    async def prepare(self) -> None:
        if not self._count:
            return
        processes.bash()
        self._finding_gpus = asyncio.get_running_loop().run_in_executor(None, self._gpus_by_node)
        await clear_leftovers(self._files)
        self._stack.push_async_callback(self._clear_own_files)
        await asyncio.to_thread(self._make_directories)

    async def start(
        self, listeners: Mapping[str, socket.socket], managers: Sequence[Address], times: CallTimes
    ) -> None:
        """Returns when every node has joined. `listeners` has those of `ports`, and the caller serves the web ones."""
        if not self._count:
            return
        cache = FileCache(self._files / "cache", self._settings.retention.cache_mib)
        self._stack.push_async_callback(cache.close)
        for index, devices in enumerate(await self._finding_gpus):
            await self._start_node(index, devices, cache, listeners, managers, times)
        chores = Background()
        chores.start(self._tidy())
        self._stack.push_async_callback(chores.cancel)

    async def end_containers(self) -> None:
        await asyncio.gather(*(agent.close() for agent in self.agents))

    def _make_directories(self) -> None:
        for directory in (self._files, self._settings.log_dir or self._home.container_logs):
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if not all(char.isalnum() or char in "/._-+@%=" for char in str(directory)):
                self.warnings.append(f"Spark's commands do not quote paths, and may fail on {directory}")

    async def _clear_own_files(self) -> None:
        if self._home.is_still_held_by(self._lock):  # If not, the paths may be another cluster's by now.
            await clear_leftovers(self._files)

    def _gpus_by_node(self) -> list[list[int]]:
        settings = self._settings.node
        found = gpus.discover() if settings.gpus is None else settings.gpus
        each, nodes = settings.capacity.get(GPU), self._count
        if 0 < len(found) < each * nodes:
            self.warnings.append(f"the settings give {each * nodes} GPUs in all, and this machine has {len(found)}")
        return gpus.divide(found, each, nodes)

    async def _start_node(
        self,
        index: int,
        devices: list[int],
        cache: FileCache,
        listeners: Mapping[str, socket.socket],
        managers: Sequence[Address],
        times: CallTimes,
    ) -> None:
        name, settings = f"node {index}", self._settings.node
        address = Address(*listeners[name].getsockname())
        capacity = settings.capacity.combine(Resource(named=((GPU, len(devices)),)), max)
        http_port = listeners[f"{name} web"].getsockname()[1]
        label = self._settings.node_labels.get(index, settings.label)
        settings = replace(settings, capacity=capacity, gpus=tuple(devices), label=label, http_port=http_port)
        if settings.shuffles:
            settings = replace(settings, shuffle_port=listeners[f"{name} shuffle"].getsockname()[1])
        workspace = Workspace(self._files / str(index), address, settings, self._home.conf, cache, self.logs)
        agent = Agent(address, settings, workspace)
        self.agents.append(agent)
        service = NodeService(agent).server
        await service.start(listeners[name], times)
        self._stack.push_async_callback(service.close)
        if shuffle := agent.shuffle:
            server = HttpServer(lambda: shuffle)
            self._stack.push_async_callback(server.close)
            await server.start(listeners[f"{name} shuffle"])
        link = ManagerLink(agent, managers[0])
        self._stack.push_async_callback(link.close)
        self._stack.push_async_callback(agent.close)
        await link.start()

    async def _tidy(self) -> None:
        await asyncio.sleep(_TIDY_FIRST_S)
        while True:
            in_use = {str(application) for agent in self.agents for application in agent.applications}
            await asyncio.to_thread(self.logs.prune, self._settings.retention, now_ms(), in_use)
            await asyncio.sleep(_TIDY_EVERY_S)
