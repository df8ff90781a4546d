"""Admits the containers that masters start, and keeps them in the state store until none could be started again."""

import asyncio
import logging
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mohair.model import errors
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.records import MasterKey
from mohair.model.requests import Launch
from mohair.model.resources import Resource
from mohair.model.settings import SPARK_SHUFFLE
from mohair.model.tracking import RunningContainer
from mohair.net.tasks import Background
from mohair.node.container import KILLED_BY_MANAGER, NodeContext
from mohair.node.shuffle import Shuffle
from mohair.node.state_store import ContainerRecord, Localization, NodeApplication, RecoveredNode, best_effort
from mohair.node.yarn_container import YarnContainer
from mohair.system import host
from mohair.system.common import now_ms
from mohair.system.files import remove_tree
from mohair.wire import credentials
from mohair.wire.shuffle import SERVICE
from mohair.wire.tokens import TokenClaims

if TYPE_CHECKING:
    from mohair.wire.spark.login import ServiceData

log = logging.getLogger(__name__)


class SparkLoginMissingError(errors.YarnError):
    """A launch that asks for Spark's shuffle service has no secret. Only a new submission can change that."""


class YarnAdmission:
    """What one node has saved: the `apps` that have files here, and the ends that are `unacknowledged`."""

    def __init__(self, context: NodeContext, tasks: Background) -> None:
        self.apps: dict[ApplicationId, NodeApplication] = {}
        self.unacknowledged: dict[ContainerId, ContainerRecord] = {}
        self.shuffle = Shuffle(port) if (port := context.settings.shuffle_port) else None
        self._context = context
        self._workspace, self._state_store, self._index = context.workspace, context.state_store, context.index
        self._tasks = tasks
        self._unsaved: set[ContainerId] = set()  # Their ends are only with the supervisor or in their run records.
        self._with_unsaved_secrets: set[ApplicationId] = set()

    def recover(self, saved: RecoveredNode) -> list[YarnContainer]:
        """Take up what an earlier agent saved, and return the containers that had not ended."""
        for app in saved.apps:
            self._register_app(app)
        for record in saved.records:
            app_id = record.id.application
            self.apps.setdefault(app_id, NodeApplication(app_id, record.user, record.account))
            if record.ended:
                self.unacknowledged[record.id] = record
        return [YarnContainer(record, self._context) for record in saved.records if not record.ended]

    async def admit(
        self, claims: TokenClaims, wanted: RunningContainer, launch: Launch, key: MasterKey | None
    ) -> YarnContainer:
        """Check a launch, and save it with the container's record, so that whatever is saved can be started."""
        context, application = self._context, wanted.id.application
        offered = {SERVICE: context.settings.shuffle_port, SPARK_SHUFFLE: context.settings.spark_port}
        for service in launch.service_data:
            if not offered.get(service):
                raise errors.InvalidAuxServiceError(f"The auxService:{service} does not exist")
        spark = self._spark_data(launch) if SPARK_SHUFFLE in launch.service_data else None
        if launch.tokens:  # Parsed only to refuse a launch that is malformed.
            credentials.load(launch.tokens)
        if SERVICE in launch.service_data:
            Shuffle.secret_in(launch.service_data[SERVICE])
        account, is_sandboxed = await self._workspace.separation.admit(claims.user)
        known = self.apps.get(application)
        shuffle_data = launch.service_data.get(SERVICE, known.shuffle_data if known else None)
        spark_secret = spark.secret if spark else known.spark_secret if known else None
        app = NodeApplication(application, claims.user, account, shuffle_data, key, spark_secret)
        if spark and spark.must_not_be_saved:
            self._with_unsaved_secrets.add(application)
        saved = replace(app, spark_secret=None) if application in self._with_unsaved_secrets else app
        record = ContainerRecord(
            wanted,
            claims.user,
            account,
            host.boot_id(),
            claims.expires_ms - now_ms(),
            launch.limit_memory,
            launch.retry,
            context.enforcer.cgroup_for(wanted.id),
            dict.fromkeys(launch.files, Localization()),
            incarnation=context.runs.supervisor.incarnation,
            is_sandboxed=is_sandboxed,
        )
        without_secrets = dict.fromkeys(launch.service_data, b"")
        save_launch = partial(self._workspace.save_launch, wanted.id, replace(launch, service_data=without_secrets))
        try:
            await self._state_store.admit(self._index, record, saved if app != known else None, save_launch)
        except errors.StoreError:
            await asyncio.to_thread(remove_tree, self._workspace.records_dir(wanted.id))
            raise
        self._register_app(app)
        return YarnContainer(record, context, launch)

    async def block(self, container: ContainerId) -> None:
        """Keep a container that has not started, and whose token is still good, from ever starting."""
        blocked = ContainerRecord(RunningContainer(container, Resource()), exit_reason=KILLED_BY_MANAGER, ended=True)
        await best_effort(self._state_store.block_start(self._index, blocked))

    async def ended(self, container: YarnContainer) -> None:
        """Keep a container's end, and remove its directories once that is saved."""
        self.unacknowledged[container.id] = container.record
        assert container.end_saved
        self._unsaved.add(container.id)
        is_saved = await best_effort(container.end_saved)
        if container.id not in self._unsaved:  # It has been acknowledged meanwhile.
            return
        if is_saved:
            self._unsaved.remove(container.id)
            self._context.runs.supervisor.forget(container.id)
        try:
            await asyncio.to_thread(self._workspace.remove_dirs, container.record, is_saved)
        except OSError as error:
            log.error("cannot remove the files of %s: %s", container.id, error)

    def acknowledge(self, containers: Iterable[ContainerId]) -> None:
        if known := [each for each in containers if each in self.unacknowledged]:
            self._retire(known)

    def end_application(self, application: ApplicationId) -> None:
        """Forget an application and remove its files. None of its containers may be running."""
        self._with_unsaved_secrets.discard(application)
        if app := self.apps.pop(application, None):
            self._retire([each for each in self.unacknowledged if each.application == application], application)
            if self.shuffle:
                self.shuffle.remove_application(application)
            self._tasks.start(asyncio.to_thread(self._workspace.remove_application, app.id, app.user))

    def _spark_data(self, launch: Launch) -> "ServiceData":
        from mohair.wire.spark.login import read_service_data

        data = read_service_data(launch.service_data[SPARK_SHUFFLE])
        if self._context.settings.demands_spark_login and not data.secret:
            raise SparkLoginMissingError(
                "This cluster's shuffle service serves only applications that prove a secret: "
                "submit with --conf spark.authenticate=true"
            )
        return data

    def _register_app(self, app: NodeApplication) -> None:
        self.apps[app.id] = app
        if self.shuffle and app.shuffle_data is not None:
            directories = self._workspace.application_dirs(app.id, app.user)
            self.shuffle.add_application(app.id, app.shuffle_data, directories, app.account)

    def _retire(self, containers: Iterable[ContainerId], application: ApplicationId | None = None) -> None:
        """Drop containers whose ends need no more reporting, and their application if it is over."""
        records = [replace(self.unacknowledged.pop(each), files={}) for each in dict.fromkeys(containers)]
        written = self._state_store.retire(self._index, records, application)
        unsaved = [record for record in records if record.id in self._unsaved]
        self._unsaved.difference_update(record.id for record in unsaved)

        async def finish() -> None:
            if await best_effort(written):
                for record in unsaved:
                    self._context.runs.supervisor.forget(record.id)
                    await asyncio.to_thread(self._workspace.remove_dirs, record, True)

        self._tasks.start(finish())
