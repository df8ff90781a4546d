"""The containers and applications on one node."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from mohair import __version__
from mohair.model import errors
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
from mohair.node.state_store import ContainerRecord, Localization, NodeApplication, already_started, best_effort
from mohair.system import host
from mohair.system.common import now_ms
from mohair.system.files import remove_tree
from mohair.wire import credentials
from mohair.wire.shuffle import SERVICE
from mohair.wire.tokens import TokenClaims

_KILLED = int(ExitStatus.KILLED_BY_MANAGER), "Container Killed by ResourceManager"
_REPORT_START_S = 0.05  # Nothing waits to hear of a start, and a container that ends sooner is spared a heartbeat.

log = logging.getLogger(__name__)


class CriticalTasks:
    """Turns the first exception of any watched task into an error for whoever runs the nodes.

    Without such a task a node would look alive, and neither report nor enforce.
    """

    def __init__(self) -> None:
        self._first_error: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    def watch(self, task: asyncio.Task[None]) -> None:
        task.add_done_callback(self._on_done)

    async def until_failed(self) -> None:
        error = await asyncio.shield(self._first_error)
        raise errors.MohairError(f"the node stops after an internal error, and its containers run on: {error!r}")

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if not self._first_error.done() and not task.cancelled() and (error := task.exception()):
            self._first_error.set_result(error)


class Agent:
    """One node's containers and applications, as in Hadoop's ContainerManager.

    `updates` is set when a heartbeat should go out at once. Containers start only while `joined` is set.
    """

    def __init__(self, node: NodeId, context: NodeContext, health: Health, critical: CriticalTasks) -> None:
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
        self.critical = critical
        self._context = context
        self._state_store, self._index = context.state_store, context.index
        self._monitor = Background()
        self._tasks = Background()
        self._admitting: set[ContainerId] = set()
        self._admissions = Notifier()
        self._unreported: list[ContainerStatus] = []
        self._unacknowledged: dict[ContainerId, ContainerRecord] = {}
        self._unsaved: set[ContainerId] = set()  # Their ends are only in their run records, which must stay.
        self._grown: set[ContainerId] = set()
        self._closing = False

    @property
    def applications(self) -> dict[ApplicationId, str]:
        """The user of each application that has files here."""
        return {app_id: app.user for app_id, app in self.apps.items()}

    async def recover(self) -> None:
        """Read what an earlier agent left. Nothing is ended or removed until `resume`, so it may safely fail."""
        saved = await self._state_store.load(self._index)
        self.keys = saved.keys
        for app in saved.apps:
            self._register_app(app)
        for record in saved.records:
            app_id = record.id.application
            self.apps.setdefault(app_id, NodeApplication(app_id, record.user, record.account))
            if record.ended:
                self._unacknowledged[record.id] = record
            else:
                self.running[record.id] = NodeContainer(record, self._context)
        await asyncio.gather(*(container.adopt() for container in self.running.values()))

    async def resume(self) -> None:
        """Remove what belongs to no recovered container, and supervise those that were recovered."""
        await self.workspace.remove_all_but(self.running, self.apps)
        await self._context.enforcer.remove_cgroups_but(self.running)
        self.critical.watch(self._monitor.start(self._context.enforcer.run()))
        if self.running:
            log.info("%s carries on with %d containers", self.id, len(self.running))
        for container in self.running.values():
            self.critical.watch(self._tasks.start(self._supervise(container, None)))

    async def start(self, claims: TokenClaims, wanted: RunningContainer, launch: Launch, key: MasterKey | None) -> None:
        """Start a container. On return it is saved, and a later agent would start it if this one could not.

        `key` is the one that signed its master's node token.
        """
        if self._closing:
            raise errors.YarnError(f"The node {self.id} is shutting down")
        if any(wanted.id in known for known in (self.running, self._admitting, self._unacknowledged)):
            raise already_started(wanted.id)
        for service in launch.service_data:
            if service != SERVICE or not self.shuffle:
                raise errors.InvalidAuxServiceError(f"The auxService:{service} does not exist")
        self._admitting.add(wanted.id)
        try:
            container = await self._admit(claims, wanted, launch, key)
            self.running[wanted.id] = container
            self.critical.watch(self._tasks.start(self._supervise(container, launch)))
        except (errors.InputError, errors.StoreError) as error:
            raise errors.YarnError(f"The node {self.id} cannot start {wanted.id}: {error}") from None
        finally:
            self._admitting.remove(wanted.id)
            self._admissions.notify(None)

    def status(self, container_id: ContainerId) -> ContainerStatus:
        """Return the status of a container that runs, or whose end the manager has not acknowledged."""
        if known := self.running.get(container_id) or self._unacknowledged.get(container_id):
            return known.status
        raise _not_found(container_id)

    async def find(self, container_id: ContainerId) -> NodeContainer | ContainerRecord:
        """Return the container if it runs, and its record if it ended lately."""
        await self._until_admitted([container_id])
        known = self.running.get(container_id) or self._unacknowledged.get(container_id)
        if known := known or await self._state_store.find(self._index, container_id):
            return known
        raise _not_found(container_id)

    async def stop(self, container_id: ContainerId) -> None:
        if isinstance(container := await self.find(container_id), NodeContainer):
            container.stop(ExitStatus.KILLED_BY_MASTER, "Container killed by the ApplicationMaster.")
            await best_effort(container.save())

    async def resize(self, container_id: ContainerId, size: Resource, version: int) -> None:
        if not isinstance(container := await self.find(container_id), NodeContainer):
            raise errors.ContainerNotFoundError(f"Container {container_id} was recently stopped on node manager.")
        await container.resize(size, version)
        if container.record.grown:
            self._grown.add(container_id)
            self.updates.set()

    async def registration(self) -> NodeRegistration:
        """Describe the whole node to a manager. `joined` must be clear, so that no container starts unseen by it."""
        await self._until_admitted(self._admitting)
        self._unreported.clear()
        self._grown = {container.id for container in self.running.values() if container.record.grown}
        return NodeRegistration(
            self.id,
            self.settings.http_port,
            self.settings.capacity,
            tuple(each.status for known in (self.running, self._unacknowledged) for each in known.values()),
            tuple(self.apps),
            self.settings.rack,
            self.settings.label,
            tuple(container.record.container for container in self.running.values()),
            __version__,
            self._context.enforcer.mode,
        )

    def heartbeat(self, response_id: int, to_hadoop: bool = False) -> Heartbeat:
        """Build a heartbeat, with every running container and those that have ended or grown since the last one.

        Hadoop's manager would go on sending work to a node whose disk is full, so there it is reported as unhealthy.
        """
        is_full = self.health.only_lacks_space and not to_hadoop
        ended, self._unreported = self._unreported, []
        grown = [self.running[each].record.container for each in self._grown if each in self.running]
        self._grown.clear()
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

    async def update_keys(self, keys: NodeKeys) -> None:
        if keys != self.keys:
            self.keys = keys
            await best_effort(self._state_store.put_keys(self._index, keys))

    def apply(self, response: HeartbeatResponse) -> None:
        """Carry out the commands of a heartbeat response."""
        if acknowledged := [each for each in response.acknowledged if each in self._unacknowledged]:
            self._retire(acknowledged)
        for container_id in response.kill:
            self._tasks.start(self._kill(container_id))
        for container_id, which in response.signals:
            if container := self.running.get(container_id):
                self._tasks.start(container.signal(which))
        for change in response.resized:
            self._tasks.start(self._apply_resize(change))
        for application in response.ended_applications:
            if application in self.apps:
                self._tasks.start(self._end_application(application))

    async def end_containers(self, exit_status: int, diagnostics: str, grace_s: float | None = None) -> None:
        """Tell every container to stop, without waiting for it to end."""
        await self._until_admitted(self._admitting)
        for container in self.running.values():
            container.stop(exit_status, diagnostics, grace_s)

    async def close(self) -> None:
        """End every container, wait for that, and refuse new ones."""
        self._closing = True
        await self.end_containers(ExitStatus.ABORTED, "The node shut down")
        await self._tasks.drain()
        await self.abandon()

    async def abandon(self) -> None:
        """Stop supervising. The containers run on, as after a crash."""
        self._closing = True
        await self._tasks.cancel()
        await self._monitor.cancel()

    async def _admit(
        self, claims: TokenClaims, wanted: RunningContainer, launch: Launch, key: MasterKey | None
    ) -> NodeContainer:
        """Check a launch, and save it with the container's record, so that whatever is saved can be started."""
        application, rules = wanted.id.application, self.settings.submitters
        if launch.tokens:  # Parsed only to refuse a launch that is malformed.
            credentials.load(launch.tokens)
        if SERVICE in launch.service_data:
            Shuffle.secret_in(launch.service_data[SERVICE])
        account = await asyncio.to_thread(users.account_for, claims.user, rules) if rules else None
        known = self.apps.get(application)
        shuffle_data = launch.service_data.get(SERVICE, known.shuffle_data if known else None)
        app = NodeApplication(application, claims.user, account, shuffle_data, key)
        record = ContainerRecord(
            wanted,
            claims.user,
            account,
            host.boot_id(),
            claims.expires_ms - now_ms(),
            launch.limit_memory,
            launch.retry,
            self._context.enforcer.cgroup_for(wanted.id),
            dict.fromkeys(launch.files, Localization()),
        )
        save_launch = partial(self.workspace.save_launch, wanted.id, launch)
        try:
            await self._state_store.admit(self._index, record, app if app != known else None, save_launch)
        except errors.StoreError:
            await asyncio.to_thread(remove_tree, self.workspace.records_dir(wanted.id))
            raise
        self._register_app(app)
        return NodeContainer(record, self._context)

    def _register_app(self, app: NodeApplication) -> None:
        self.apps[app.id] = app
        if self.shuffle and app.shuffle_data is not None:
            directory = self.workspace.application_dir(app.id, app.user)
            self.shuffle.add_application(app.id, app.shuffle_data, directory, app.account)

    async def _until_admitted(self, containers: Iterable[ContainerId]) -> None:
        if self._admitting:
            awaited = set(containers)
            await self._admissions.until(None, lambda: awaited.isdisjoint(self._admitting), None)

    async def _supervise(self, container: NodeContainer, launch: Launch | None) -> None:
        """Run a container to its end, queue that for the next heartbeat, and remove its directories."""
        report_start = asyncio.get_running_loop().call_later(_REPORT_START_S, self.updates.set)
        await container.run(launch)
        report_start.cancel()
        del self.running[container.id]
        self._unreported.append(container.status)
        self._unacknowledged[container.id] = container.record
        if not container.end_is_saved:
            self._unsaved.add(container.id)
        self.updates.set()
        try:
            await asyncio.to_thread(self.workspace.remove_dirs, container.record, container.end_is_saved)
        except OSError as error:
            log.error("cannot remove the files of %s: %s", container.id, error)

    async def _kill(self, container_id: ContainerId) -> None:
        await self._until_admitted([container_id])
        if container := self.running.get(container_id):
            container.stop(*_KILLED)
        else:  # Its token is still good, and must not start it now.
            blocked = ContainerRecord(RunningContainer(container_id, Resource()), exit_reason=_KILLED, ended=True)
            await best_effort(self._state_store.block_start(self._index, blocked))

    async def _apply_resize(self, change: Container) -> None:
        with suppress(errors.YarnError):  # It has ended, or its master got here first with the same change.
            await self.resize(change.id, change.size, change.version)

    async def _end_application(self, application: ApplicationId) -> None:
        while left := [c for c in self.running.values() if c.id.application == application]:
            for container in left:
                container.stop(ExitStatus.KILLED_AFTER_APPLICATION, "Container killed on application-finish event")
            await left[0].ended.wait()
        if app := self.apps.pop(application, None):
            self._retire([each for each in self._unacknowledged if each.application == application], application)
            self.workspace.cache.forget(application)
            if self.shuffle:
                self.shuffle.remove_application(application)
            await asyncio.to_thread(remove_tree, self.workspace.application_dir(app.id, app.user))

    def _retire(self, containers: Iterable[ContainerId], application: ApplicationId | None = None) -> None:
        """Drop containers whose ends need no more reporting, and their application if it is over."""
        records = [replace(self._unacknowledged.pop(each), files={}) for each in dict.fromkeys(containers)]
        written = self._state_store.retire(self._index, records, application)
        unsaved = [record for record in records if record.id in self._unsaved]
        self._unsaved.difference_update(record.id for record in unsaved)

        async def finish() -> None:
            if await best_effort(written):
                for record in unsaved:
                    await asyncio.to_thread(self.workspace.remove_dirs, record, True)

        self._tasks.start(finish())


def _not_found(container_id: ContainerId) -> errors.ContainerNotFoundError:
    return errors.ContainerNotFoundError(f"Container {container_id} is not handled by this NodeManager")
