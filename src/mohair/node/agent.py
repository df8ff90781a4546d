"""The containers and applications on one node."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from mohair import __version__
from mohair.model import errors
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.records import Container, ContainerStatus, ExitStatus, MasterKey, NodeTraits
from mohair.model.requests import ExecutionType, Launch
from mohair.model.resources import Resource
from mohair.model.tracking import (
    MAX_REFUSAL_LENGTH,
    Heartbeat,
    HeartbeatResponse,
    NodeKeys,
    NodeRegistration,
    Refusal,
    RunningContainer,
)
from mohair.net.tasks import Background, Notifier
from mohair.node.container import KILLED_BY_MANAGER, NodeContainer, NodeContext
from mohair.node.critical import CriticalTasks
from mohair.node.health import Health
from mohair.node.job_admission import JobAdmission
from mohair.node.job_container import JobContainer
from mohair.node.queueing import Queueing
from mohair.node.runs import SupervisedRun
from mohair.node.state_store import ContainerRecord, already_started, best_effort
from mohair.node.yarn_admission import SparkLoginMissingError, YarnAdmission
from mohair.node.yarn_container import YarnContainer
from mohair.system.common import ProcessTree, now_ms
from mohair.wire.errors import printable
from mohair.wire.tokens import TokenClaims

_SHUT_DOWN = ExitStatus.ABORTED, "The node shut down"
_REPORT_START_S = 0.05  # Nothing waits to hear of a start, and a container that ends sooner is spared a heartbeat.

log = logging.getLogger(__name__)


class Agent:
    """One node's containers and applications, as in Hadoop's ContainerManager.

    `updates` is set when a heartbeat should go out at once. Containers start only while `joined` is set.
    """

    def __init__(self, node: NodeId, context: NodeContext, health: Health, critical: CriticalTasks) -> None:
        self.id = node
        self.started_ms = now_ms()
        self.keys: NodeKeys | None = None
        self.traits = NodeTraits()
        self.updates = context.runs.updates
        self.joined = context.joined
        self.running: dict[ContainerId, NodeContainer] = {}
        self.health = health
        self.meters = context.meters
        self.workspace = context.workspace
        self.aggregator = context.aggregator
        self.settings = context.settings
        self.critical = critical
        self._context = context
        self._state_store, self._index, self._runs = context.state_store, context.index, context.runs
        self._monitor = Background()
        self._tasks = Background()
        self.yarn = YarnAdmission(context, self._tasks)
        self._jobs = JobAdmission(context, self.running)
        self._queueing = Queueing(context.settings, self.running)
        self._admitting: set[ContainerId] = set()
        self._admissions = Notifier()
        self._unclaimed: list[SupervisedRun] = []
        self._wrapped: list[YarnContainer] = []
        self._unreported: list[ContainerStatus] = []
        self._grown: set[ContainerId] = set()
        self._refusals: dict[AttemptId, Refusal] = {}
        self._closing = False

    @property
    def applications(self) -> dict[ApplicationId, str]:
        """The user of each application that has files here."""
        return self._jobs.users | {app_id: app.user for app_id, app in self.yarn.apps.items()}

    @property
    def is_busy(self) -> bool:
        """Whether it runs several containers, or one of several unfinished jobs. More updates are then likely soon."""
        return len(self.running) > 1 or bool(self.running and len(self._jobs.users) > 1)

    @property
    def incarnation(self) -> str:
        return self._runs.supervisor.incarnation

    def wrapped_trees(self) -> tuple[ProcessTree, ...]:
        """Return the processes of the running containers that no supervisor started."""
        self._wrapped = [each for each in self._wrapped if each.wrapper_tree and not each.ended.is_set()]
        return tuple(tree for each in self._wrapped if (tree := each.wrapper_tree))

    async def recover(self) -> None:
        """Read what an earlier agent left. Nothing is ended or removed until `resume`, so it may safely fail."""
        saved = await self._state_store.load(self._index)
        self.keys = saved.keys
        await asyncio.to_thread(self.meters.load)
        found = {each.id: (each, run) for each, run in await self._runs.open()}
        self._wrapped = self.yarn.recover(saved)
        await asyncio.gather(*(container.recover(found.pop(container.id, None)) for container in self._wrapped))
        jobs = [self._jobs.recover(each, run) for each, run in found.values() if each.batch]
        self._unclaimed = [run for each, run in found.values() if not each.batch]
        self.running |= {container.id: container for container in (*self._wrapped, *jobs)}

    async def resume(self, applications: Iterable[ApplicationId]) -> None:
        """Remove what belongs to no recovered container, and supervise those that were recovered.

        The directories of `applications` stay. Those are all the process's, since another node's sandbox may have one.
        """
        await asyncio.gather(*(run.discard() for run in self._unclaimed))
        self._unclaimed.clear()
        await self.workspace.remove_all_but(self.running, applications)
        await asyncio.to_thread(self.workspace.write_own_command)
        await self._context.enforcer.remove_cgroups_but(self.running, self._runs.trees())
        self.critical.watch(self._monitor.start(self._context.enforcer.run()))
        if self.running:
            log.info("%s carries on with %d containers", self.id, len(self.running))
        self._queueing.recover(self.running.values())
        for container in self.running.values():
            self.critical.watch(self._tasks.start(self._supervise(container)))

    async def start(self, claims: TokenClaims, wanted: RunningContainer, launch: Launch, key: MasterKey | None) -> None:
        """Start a container. On return it is saved, and a later agent would start it if this one could not.

        `key` is the one that signed its master's node token.
        """
        if self._closing:
            raise errors.YarnError(f"The node {self.id} is shutting down")
        if any(wanted.id in known for known in (self.running, self._admitting, self.yarn.unacknowledged)):
            raise already_started(wanted.id)
        self._admitting.add(wanted.id)
        try:
            self._run(await self.yarn.admit(claims, wanted, launch, key))
        except (errors.InputError, errors.StoreError) as error:
            raise errors.YarnError(f"The node {self.id} cannot start {wanted.id}: {error}") from None
        finally:
            self._admitting.remove(wanted.id)
            self._admissions.notify(None)

    def note_refusal(self, attempt: AttemptId, error: errors.YarnError) -> None:
        """Have the next heartbeat tell the manager why a launch was refused, since its master may tell nobody."""
        count = before.count + 1 if (before := self._refusals.get(attempt)) else 1
        reason, is_final = printable(str(error))[:MAX_REFUSAL_LENGTH], isinstance(error, SparkLoginMissingError)
        self._refusals[attempt] = Refusal(attempt, reason, count, is_final)
        self.updates.set()

    def status(self, container_id: ContainerId) -> ContainerStatus:
        """Return the status of a container that runs, or whose end the manager has not acknowledged."""
        if known := self._known(container_id):
            return known.status
        raise _not_found(container_id)

    async def find(self, container_id: ContainerId) -> NodeContainer | ContainerRecord:
        """Return the container if it runs, and its record if it ended lately."""
        await self._until_admitted([container_id])
        if known := self._known(container_id) or await self._state_store.find(self._index, container_id):
            return known
        raise _not_found(container_id)

    async def stop(self, container_id: ContainerId) -> None:
        if isinstance(container := await self.find(container_id), NodeContainer):
            container.stop(ExitStatus.KILLED_BY_MASTER, "Container killed by the ApplicationMaster.")
            if isinstance(container, YarnContainer):
                await best_effort(container.save())

    async def resize(
        self, container_id: ContainerId, size: Resource, version: int, execution_type: ExecutionType
    ) -> None:
        if not isinstance(container := await self.find(container_id), YarnContainer):
            raise errors.ContainerNotFoundError(f"Container {container_id} was recently stopped on node manager.")
        await container.resize(size, version, execution_type)
        self._queueing.changed(container)
        if container.record.grown:
            self._grown.add(container_id)
            self.updates.set()

    async def registration(self) -> NodeRegistration:
        """Describe the whole node to a manager. `joined` must be clear, so that no container starts unseen by it."""
        await self._until_admitted(self._admitting)
        self._unreported.clear()
        self._runs.reports.clear()
        tables = self.running, self.yarn.unacknowledged, self._jobs.unacknowledged
        self._grown = {container.id for container in self.running.values() if container.record.grown}
        registration = NodeRegistration(
            self.id,
            self.settings.http_port,
            self.settings.capacity,
            tuple(each.status for table in tables for each in table.values()),
            tuple({*self.applications, *self.aggregator.awaited}),
            self.settings.rack,
            self.settings.label,
            tuple(container.record.container for container in self.running.values()),
            __version__,
            self._context.enforcer.mode,
            self.incarnation,
            self._jobs.reports(),
            self.traits,
            not self._runs.supervisor.is_leased(0),
        )
        return self.meters.add_to_registration(registration)

    def heartbeat(self, response_id: int, to_hadoop: bool = False) -> Heartbeat:
        """Build a heartbeat, with every running container and those that have ended or grown since the last one.

        Hadoop's manager would go on sending work to a node whose disk is full, so there it is reported as unhealthy.
        A node that is shutting down passes for full, so that the work which it gives up is not sent back to it.
        """
        is_full = self.health.only_lacks_space and not to_hadoop
        ended, self._unreported = self._unreported, []
        grown = [self.running[each].record.container for each in self._grown if each in self.running]
        self._grown.clear()
        reports = tuple(self._runs.reports.values())
        self._runs.reports.clear()
        refusals, self._refusals = tuple(self._refusals.values()), {}
        heartbeat = Heartbeat(
            self.id,
            response_id,
            (*(container.status for container in self.running.values()), *ended),
            self.health.is_good or is_full,
            self.health.report,
            tuple(Container(each.id, self.id, each.size, each.key, each.version) for each in grown),
            self.health.checked_ms,
            is_full or (self._closing and self.health.is_good and not to_hadoop),
            reports,
            queue=self._queueing.status,
            refusals=refusals,
        )
        heartbeat = self.meters.add_to_heartbeat(heartbeat)
        self.meters.forget_unless(self._known)
        return heartbeat

    async def update_keys(self, keys: NodeKeys) -> None:
        if keys != self.keys:
            self.keys = keys
            await best_effort(self._state_store.put_keys(self._index, keys))

    def apply(self, response: HeartbeatResponse) -> None:
        """Carry out the commands of a heartbeat response."""
        if response.jobs:
            self._jobs.take(response.jobs, self._run)
            for container_id, grace_ms in response.jobs.stops:
                if container := self.running.get(container_id):
                    container.stop_within(*KILLED_BY_MANAGER, grace_ms / 1000)
                else:
                    self._kill(container_id)
        if response.acknowledged:
            self.yarn.acknowledge(response.acknowledged)
            self._jobs.acknowledge(response.acknowledged)
        for container_id in response.kill:
            self._kill(container_id)
        for container_id, which in response.signals:
            if container := self.running.get(container_id):
                container.signal(which)
        for change in response.resized:
            self._tasks.start(self._apply_resize(change))
        for application in response.ended_applications:
            if left := self._stop_application(application):
                self._tasks.start(self._end_application_after(application, left))
            else:
                self._forget_application(application)

    async def end_containers(self, exit_status: int, diagnostics: str, grace_s: float | None = None) -> None:
        """Tell every container to stop, without waiting for it to end."""
        await self._until_admitted(self._admitting)
        for container in self.running.values():
            container.stop(exit_status, diagnostics, grace_s)

    async def until_empty(self) -> None:
        """Wait until every container has ended, and all that follows from that is done."""
        await self._tasks.drain()

    async def close(self) -> None:
        """End every container, wait for that, and refuse new ones."""
        self._closing = True
        await self.end_containers(*_SHUT_DOWN)
        await self.until_empty()
        await self.abandon()

    async def abandon(self) -> None:
        """Stop supervising. The containers run on, as after a crash."""
        self._closing = True
        await self._tasks.cancel()
        await self._monitor.cancel()
        await self._runs.supervisor.close()

    def _known(self, container_id: ContainerId) -> NodeContainer | ContainerRecord | None:
        if ended := self._jobs.unacknowledged.get(container_id):
            return ended.record
        return self.running.get(container_id) or self.yarn.unacknowledged.get(container_id)

    async def _until_admitted(self, containers: Iterable[ContainerId]) -> None:
        if self._admitting:
            awaited = set(containers)
            await self._admissions.until(None, lambda: awaited.isdisjoint(self._admitting), None)

    def _run(self, container: NodeContainer) -> None:
        self.running[container.id] = container
        self.aggregator.add(container.record, isinstance(container, JobContainer))
        if self._closing:
            container.stop(*_SHUT_DOWN)
        self._queueing.add(container)
        self.critical.watch(self._tasks.start(self._supervise(container)))

    async def _supervise(self, container: NodeContainer) -> None:
        """Run a container to its end, and queue that for the next heartbeat."""
        report_start = asyncio.get_running_loop().call_later(_REPORT_START_S, self.updates.set)
        await self._queueing.wait_for_turn(container)
        await container.run()
        report_start.cancel()
        del self.running[container.id]
        self._queueing.ended(container)
        self._unreported.append(container.status)
        self.updates.set()
        if isinstance(container, JobContainer):
            self._jobs.ended(container)
        elif isinstance(container, YarnContainer):
            await self.yarn.ended(container)

    def _kill(self, container_id: ContainerId) -> None:
        if container := self.running.get(container_id):
            container.stop(*KILLED_BY_MANAGER)
        elif not self._jobs.has_ended(container_id):
            self._jobs.block(container_id)
            self._tasks.start(self._kill_or_block(container_id))

    async def _kill_or_block(self, container_id: ContainerId) -> None:
        await self._until_admitted([container_id])
        if container := self.running.get(container_id):
            container.stop(*KILLED_BY_MANAGER)
        else:
            await self.yarn.block(container_id)

    async def _apply_resize(self, change: Container) -> None:
        with suppress(errors.YarnError):  # It has ended, or its master got here first with the same change.
            await self.resize(change.id, change.size, change.version, change.key.execution_type)

    def _stop_application(self, application: ApplicationId) -> list[NodeContainer]:
        """Tell an application's containers to stop, and return them."""
        left = [each for each in self.running.values() if each.id.application == application]
        for container in left:
            container.stop(ExitStatus.KILLED_AFTER_APPLICATION, "Container killed on application-finish event")
        return left

    async def _end_application_after(self, application: ApplicationId, left: list[NodeContainer]) -> None:
        while left:
            await left[0].ended.wait()
            left = self._stop_application(application)
        self._forget_application(application)

    def _forget_application(self, application: ApplicationId) -> None:
        self._jobs.end_application(application)
        self.yarn.end_application(application)
        self.workspace.cache.forget(application)
        self.aggregator.end_application(application)


def _not_found(container_id: ContainerId) -> errors.ContainerNotFoundError:
    return errors.ContainerNotFoundError(f"Container {container_id} is not handled by this NodeManager")
