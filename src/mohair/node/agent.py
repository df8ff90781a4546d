"""The containers and applications on one node."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from mohair import __version__
from mohair.model.errors import (
    ContainerNotFoundError,
    InputError,
    InvalidAuxServiceError,
    StoreError,
    YarnError,
)
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import Container, ContainerStatus, ExitStatus, MasterKey
from mohair.model.requests import Launch
from mohair.model.resources import Resource
from mohair.model.tracking import Heartbeat, HeartbeatResponse, NodeKeys, NodeRegistration, RunningContainer
from mohair.net.tasks import Background, Notifier
from mohair.node import users
from mohair.node.container import NodeContainer, NodeContext
from mohair.node.health import Health
from mohair.node.shuffle import Shuffle
from mohair.node.state_store import Fetch, NodeApplication, Record, already_started, kept
from mohair.system import host
from mohair.system.common import now_ms
from mohair.system.files import remove_tree
from mohair.wire import credentials
from mohair.wire.shuffle import SERVICE
from mohair.wire.tokens import TokenClaims

_KILLED = int(ExitStatus.KILLED_BY_MANAGER), "Container Killed by ResourceManager"
_START_NEWS_S = 0.05  # Nothing waits for news of a start, and a container that ends sooner is spared a heartbeat.

log = logging.getLogger(__name__)


class Agent:
    """`news` is set when the manager should hear from us. Containers start only while `joined` is set."""

    def __init__(self, node: NodeId, context: NodeContext, health: Health) -> None:
        self.id = node
        self.started_ms = now_ms()
        self.keys: NodeKeys | None = None
        self.updates = asyncio.Event()
        self.joined = asyncio.Event()
        self.running: dict[ContainerId, NodeContainer] = {}
        self.apps: dict[ApplicationId, NodeApplication] = {}
        self.health = health
        self.workspace = context.workspace
        self.settings = context.settings
        self.shuffle = Shuffle(self.settings.shuffle_port) if self.settings.shuffle_port else None
        self._context = context
        self._state_store, self._index = context.state_store, context.index
        self._watching = Background()
        self._work = Background()
        self._admitting: set[ContainerId] = set()
        self._admissions = Notifier()
        self._unreported: list[ContainerStatus] = []
        self._unacknowledged: dict[ContainerId, Record] = {}
        self._unsaved: set[ContainerId] = set()  # Their records' files are all that a later agent would have.
        self._grown: set[ContainerId] = set()
        self._closing = False

    @property
    def applications(self) -> dict[ApplicationId, str]:
        """With their users."""
        return {application: tenant.user for application, tenant in self.apps.items()}

    async def recover(self) -> None:
        """Reads what an earlier agent left. Nothing is ended or removed until `resume`, so it may safely fail."""
        saved = await self._state_store.load(self._index)
        self.keys = saved.keys
        for tenant in saved.tenants:
            self._house(tenant)
        for record in saved.records:
            container_id = record.resident.id
            self.apps.setdefault(
                container_id.application, NodeApplication(container_id.application, record.user, record.account)
            )
            if record.ended:
                self._unacknowledged[container_id] = record
            else:
                self.running[container_id] = NodeContainer(record, self._context)
        await asyncio.gather(*(container.adopt() for container in self.running.values()))

    async def resume(self) -> None:
        await self.workspace.clear_all_but(self.running, self.apps)
        await self._context.limits.clear_all_but(self.running)
        self._watching.start(self._context.limits.run())
        if self.running:
            log.info("%s carries on with %d containers", self.id, len(self.running))
        for container in self.running.values():
            self._work.start(self._see_through(container, None))

    async def start(
        self, permit: TokenClaims, resident: RunningContainer, launch: Launch, node_key: MasterKey | None
    ) -> None:
        """When it returns, the container is on record, and a later agent would start it if this one could not."""
        if self._closing:
            raise YarnError(f"The node {self.id} is shutting down")
        if any(resident.id in known for known in (self.running, self._admitting, self._unacknowledged)):
            raise already_started(resident.id)
        for service in launch.service_data:
            if service != SERVICE or not self.shuffle:
                raise InvalidAuxServiceError(f"The auxService:{service} does not exist")
        self._admitting.add(resident.id)
        try:
            container = await self._admit(permit, resident, launch, node_key)
            self.running[resident.id] = container
            self._work.start(self._see_through(container, launch))
        except (InputError, StoreError) as error:
            raise YarnError(f"The node {self.id} cannot start {resident.id}: {error}") from None
        finally:
            self._admitting.remove(resident.id)
            self._admissions.notify(None)

    def status(self, container_id: ContainerId) -> ContainerStatus:
        """Of one that runs, or whose end has not been acknowledged."""
        if known := self.running.get(container_id) or self._unacknowledged.get(container_id):
            return known.status
        raise ContainerNotFoundError(f"Container {container_id} is not handled by this NodeManager")

    async def find(self, container_id: ContainerId) -> NodeContainer | Record:
        """The container if it runs, and its record if it ended lately."""
        await self._until_admitted([container_id])
        known = self.running.get(container_id) or self._unacknowledged.get(container_id)
        if known := known or await self._state_store.find(self._index, container_id):
            return known
        raise ContainerNotFoundError(f"Container {container_id} is not handled by this NodeManager")

    async def stop(self, container_id: ContainerId) -> None:
        if isinstance(container := await self.find(container_id), NodeContainer):
            container.stop(ExitStatus.KILLED_BY_MASTER, "Container killed by the ApplicationMaster.")
            await kept(container.save())

    async def resize(self, container_id: ContainerId, size: Resource, version: int) -> None:
        if not isinstance(container := await self.find(container_id), NodeContainer):
            raise ContainerNotFoundError(f"Container {container_id} was recently stopped on node manager.")
        await container.resize(size, version)
        if container.record.grown:
            self._grown.add(container_id)
            self.updates.set()

    async def registration(self) -> NodeRegistration:
        """Call it with `joined` clear, so that no container starts unseen by the manager that answers."""
        await self._until_admitted(self._admitting)
        self._unreported.clear()
        self._grown = {container.id for container in self.running.values() if container.record.grown}
        settings = self.settings
        return NodeRegistration(
            self.id,
            settings.http_port,
            settings.capacity,
            tuple(each.status for known in (self.running, self._unacknowledged) for each in known.values()),
            tuple(self.apps),
            settings.rack,
            settings.label,
            tuple(container.record.resident for container in self.running.values()),
            __version__,
            self._context.limits.mode,
        )

    def beat(self, response_id: int, to_hadoop: bool = False) -> Heartbeat:
        """It has all that run, and what has ended or grown since the last.

        Hadoop's manager would go on sending work to a node that is full, so there it is unhealthy.
        """
        is_full = self.health.only_lacks_space and not to_hadoop
        ended, self._unreported = self._unreported, []
        grown, self._grown = [self.running[each].record.resident for each in self._grown if each in self.running], set()
        return Heartbeat(
            self.id,
            response_id,
            (*(container.status for container in self.running.values()), *ended),
            self.health.is_good or is_full,
            self.health.report,
            tuple(Container(each.id, self.id, each.size, each.key, each.version) for each in grown),
            self.health.checked_ms,
            is_full,
        )

    async def trust(self, keys: NodeKeys) -> None:
        if keys != self.keys:
            self.keys = keys
            await kept(self._state_store.put_keys(self._index, keys))

    def obey(self, orders: HeartbeatResponse) -> None:
        if acknowledged := [each for each in orders.acknowledged if each in self._unacknowledged]:
            self._retire(acknowledged)
        for container_id in orders.kill:
            self._work.start(self._kill(container_id))
        for container_id, which in orders.signals:
            if container := self.running.get(container_id):
                self._work.start(container.signal(which))
        for change in orders.resized:
            self._work.start(self._resize_as_ordered(change))
        for application in orders.ended_applications:
            if application in self.apps:
                self._work.start(self._end_application(application))

    async def end_containers(self, exit_status: int, diagnostics: str, grace_s: float | None = None) -> None:
        await self._until_admitted(self._admitting)
        for container in self.running.values():
            container.stop(exit_status, diagnostics, grace_s)

    async def close(self) -> None:
        self._closing = True
        await self.end_containers(ExitStatus.ABORTED, "The node shut down")
        await self._work.drain()
        await self.abandon()

    async def abandon(self) -> None:
        """Its containers run on, as after a crash."""
        self._closing = True
        await self._work.cancel()
        await self._watching.cancel()

    async def _admit(
        self, permit: TokenClaims, resident: RunningContainer, launch: Launch, key: MasterKey | None
    ) -> NodeContainer:
        application, rules = resident.id.application, self.settings.submitters
        if launch.tokens:  # Either of these raises if it is not what it should be.
            credentials.load(launch.tokens)
        if SERVICE in launch.service_data:
            Shuffle.secret_in(launch.service_data[SERVICE])
        account = await asyncio.to_thread(users.account_for, permit.user, rules) if rules else None
        known = self.apps.get(application)
        shuffle_data = launch.service_data.get(SERVICE, known.shuffle_data if known else None)
        tenant = NodeApplication(application, permit.user, account, shuffle_data, key)
        record = Record(
            resident,
            permit.user,
            account,
            host.boot_id(),
            permit.expires_ms - now_ms(),
            launch.limit_memory,
            launch.retry,
            self._context.limits.cgroup_for(resident.id),
            dict.fromkeys(launch.files, Fetch()),
        )
        keep_launch = partial(self.workspace.keep_launch, resident.id, launch)  # So what is on record can be started.
        try:
            await self._state_store.admit(self._index, record, tenant if tenant != known else None, keep_launch)
        except StoreError:
            await asyncio.to_thread(remove_tree, self.workspace.records_dir(resident.id))
            raise
        self._house(tenant)
        return NodeContainer(record, self._context)

    def _house(self, tenant: NodeApplication) -> None:
        self.apps[tenant.id] = tenant
        if self.shuffle and tenant.shuffle_data is not None:
            directory = self.workspace.application_dir(tenant.id, tenant.user)
            self.shuffle.admit(tenant.id, tenant.shuffle_data, directory, tenant.account)

    async def _until_admitted(self, containers: Iterable[ContainerId]) -> None:
        if self._admitting:
            awaited = set(containers)
            await self._admissions.until(None, lambda: awaited.isdisjoint(self._admitting), None)

    async def _see_through(self, container: NodeContainer, launch: Launch | None) -> None:
        telling = asyncio.get_running_loop().call_later(_START_NEWS_S, self.updates.set)
        await container.run(launch)
        telling.cancel()
        del self.running[container.id]
        self._unreported.append(container.status)
        self._unacknowledged[container.id] = container.record
        if not container.end_is_saved:
            self._unsaved.add(container.id)
        self.updates.set()
        await asyncio.to_thread(self.workspace.vacate, container.record, container.end_is_saved)

    async def _kill(self, container_id: ContainerId) -> None:
        await self._until_admitted([container_id])
        if container := self.running.get(container_id):
            container.stop(*_KILLED)
        else:  # Its token is still good, and must not start it now.
            barred = Record(RunningContainer(container_id, Resource()), verdict=_KILLED, ended=True)
            await kept(self._state_store.bar(self._index, barred))

    async def _resize_as_ordered(self, change: Container) -> None:
        with suppress(YarnError):  # It has ended, or its master got here first with the same change.
            await self.resize(change.id, change.size, change.version)

    async def _end_application(self, application: ApplicationId) -> None:
        while left := [c for c in self.running.values() if c.id.application == application]:
            for container in left:
                container.stop(ExitStatus.KILLED_AFTER_APPLICATION, "Container killed on application-finish event")
            await left[0].ended.wait()
        if tenant := self.apps.pop(application, None):
            self._retire([each for each in self._unacknowledged if each.application == application], application)
            self.workspace.cache.forget(application)
            if self.shuffle:
                self.shuffle.forget(application)
            await asyncio.to_thread(self.workspace.evict, tenant)

    def _retire(self, containers: Iterable[ContainerId], application: ApplicationId | None = None) -> None:
        records = [replace(self._unacknowledged.pop(each), files={}) for each in dict.fromkeys(containers)]
        written = self._state_store.retire(self._index, records, application)
        unsaved = [record for record in records if record.resident.id in self._unsaved]
        self._unsaved.difference_update(record.resident.id for record in unsaved)

        async def finish() -> None:
            for record in unsaved if await kept(written) else ():
                await asyncio.to_thread(self.workspace.vacate, record, True)

        self._work.start(finish())
