"""The containers and applications on one node."""

import asyncio
from collections import OrderedDict

from mohair.model.errors import ContainerAlreadyStartedError, ContainerNotFoundError, InvalidAuxServiceError, YarnError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import ContainerState, ContainerStatus, ExitStatus
from mohair.model.requests import Launch
from mohair.model.settings import NodeSettings
from mohair.model.tracking import NodeHello, NodeKeys, NodeOrders
from mohair.net.tasks import Background
from mohair.node.container import NodeContainer
from mohair.node.gpus import GpuPool
from mohair.node.memory import MemoryMonitor
from mohair.node.shuffle import Shuffle
from mohair.node.workspace import Workspace
from mohair.system.common import now_ms
from mohair.system.files import remove_tree
from mohair.wire.shuffle import SERVICE
from mohair.wire.tokens import Permit

# Ended containers are remembered so that they can be asked about and cannot be started again. If a
# forgotten one is, the manager does not know it either, and has it killed.
_ENDS_REMEMBERED = 10_000


class Agent:
    """`news` is set when the manager should hear from us. `keys` are None until it has answered."""

    def __init__(self, node: NodeId, settings: NodeSettings, workspace: Workspace) -> None:
        self.id = node
        self.started_ms = now_ms()
        self.keys: NodeKeys | None = None
        self.news = asyncio.Event()
        self.running: dict[ContainerId, NodeContainer] = {}
        self.applications: dict[ApplicationId, str] = {}  # With their users.
        self.workspace = workspace
        self.settings = settings
        self.shuffle = Shuffle(settings.shuffle_port) if settings.shuffle_port else None
        self._monitor = MemoryMonitor(settings)
        self._watching = asyncio.create_task(self._monitor.run())
        self._gpus = GpuPool(settings.gpus or ())
        self._work = Background()
        self._ended: OrderedDict[ContainerId, ContainerStatus] = OrderedDict()
        self._unreported: list[ContainerStatus] = []
        self._unacknowledged: dict[ContainerId, ContainerStatus] = {}
        self._closing = False

    def start(self, permit: Permit, launch: Launch) -> None:
        if self._closing:
            raise YarnError(f"The node {self.id} is shutting down")
        if permit.container in self.running or permit.container in self._ended:
            raise ContainerAlreadyStartedError(f"Attempt to relaunch the same container with id {permit.container}.")
        for service in launch.service_data:
            if service != SERVICE or not self.shuffle:
                raise InvalidAuxServiceError(f"The auxService:{service} does not exist")
        if self.shuffle and (data := launch.service_data.get(SERVICE)) is not None:
            application = permit.container.application
            self.shuffle.admit(application, data, self.workspace.application_dir(application, permit.user))
        container = NodeContainer(permit, self.workspace, self._monitor, self._gpus, self.settings.kill_grace_ms / 1000)
        self.running[container.id] = container
        self.applications[container.id.application] = permit.user
        self._work.start(self._see_through(container, launch))
        self.news.set()

    def status(self, container_id: ContainerId) -> ContainerStatus:
        if container := self.running.get(container_id):
            return container.status
        if status := self._ended.get(container_id):
            return status
        raise ContainerNotFoundError(f"Container {container_id} is not handled by this NodeManager")

    def stop(self, container_id: ContainerId) -> None:
        if self.status(container_id).state is ContainerState.RUNNING:
            self.running[container_id].stop(ExitStatus.KILLED_BY_MASTER, "Container killed by the ApplicationMaster.")

    def hello(self) -> NodeHello:
        self._unreported.clear()
        statuses = (*(container.status for container in self.running.values()), *self._unacknowledged.values())
        settings = self.settings
        return NodeHello(
            self.id,
            settings.http_port,
            settings.capacity,
            statuses,
            tuple(self.applications),
            settings.rack,
            settings.label,
        )

    def take_statuses(self) -> tuple[ContainerStatus, ...]:
        """For a heartbeat: all that run, and those that have ended since the last."""
        ended, self._unreported = self._unreported, []
        return (*(container.status for container in self.running.values()), *ended)

    def obey(self, orders: NodeOrders) -> None:
        for container_id in orders.acknowledged:
            self._unacknowledged.pop(container_id, None)
        for container_id in orders.kill:
            verdict = ExitStatus.KILLED_BY_MANAGER, "Container Killed by ResourceManager"
            if container := self.running.get(container_id):
                container.stop(*verdict)
            elif container_id not in self._ended:  # Its token is still good, and must not start it now.
                self._remember(ContainerStatus(container_id, ContainerState.COMPLETE, *verdict))
        for application in orders.ended_applications:
            if application in self.applications:
                self._work.start(self._end_application(application))

    async def close(self) -> None:
        self._closing = True
        for container in self.running.values():
            container.stop(ExitStatus.ABORTED, "The node shut down")
        await self._work.drain()
        self._watching.cancel()

    async def _see_through(self, container: NodeContainer, launch: Launch) -> None:
        await container.run(launch)
        del self.running[container.id]
        self._remember(container.status)
        self._unreported.append(container.status)
        self._unacknowledged[container.id] = container.status
        self.news.set()
        await asyncio.to_thread(remove_tree, self.workspace.work_dir(container.id, container.user))

    async def _end_application(self, application: ApplicationId) -> None:
        while left := [c for c in self.running.values() if c.id.application == application]:
            for container in left:
                container.stop(ExitStatus.KILLED_AFTER_APPLICATION, "Container killed on application-finish event")
            await left[0].ended.wait()
        if (user := self.applications.pop(application, None)) is not None:
            self._unacknowledged = {c: s for c, s in self._unacknowledged.items() if c.application != application}
            self.workspace.cache.forget(application)
            if self.shuffle:
                self.shuffle.forget(application)
            await asyncio.to_thread(remove_tree, self.workspace.application_dir(application, user))

    def _remember(self, status: ContainerStatus) -> None:
        self._ended[status.id] = status
        if len(self._ended) > _ENDS_REMEMBERED:
            self._ended.popitem(last=False)
