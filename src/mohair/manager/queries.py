"""The one object through which RPC, REST, the pages and the metrics read the cluster."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import islice
from typing import TypeVar, cast

from msgspec import Raw, Struct, json
from msgspec.structs import astuple, replace

from mohair.logs.files import node_with_logs
from mohair.manager.core import measurements, reports
from mohair.manager.core.state import Application
from mohair.manager.core.views import Views
from mohair.manager.links import Links, log_url
from mohair.manager.log_aggregation import AggregationStatuses
from mohair.manager.measurement_history import saved_measurements
from mohair.manager.shell import Shell
from mohair.manager.turns import Turns
from mohair.manager.usage import UsageAccounts
from mohair.model.errors import ApplicationNotFoundError, ContainerNotFoundError
from mohair.model.filters import FOREVER_MS, ApplicationFilter, Explanation, searched_lines
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.job_reports import Ends, JobEvents, JobSummary
from mohair.model.records import (
    NO_NODE,
    ApplicationDetail,
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    ContainerReport,
    FinalStatus,
    NodeReport,
)
from mohair.model.saved import JobData
from mohair.model.usage import Usage, UsageQuery, Viewer
from mohair.model.utilization import Sample
from mohair.store.database import Database
from mohair.store.history import ApplicationCategory, Range
from mohair.system.common import now_ms

T = TypeVar("T")

# Long lists come in batches of about this many, and other work runs between them.
BATCH = 100
_READ_AT_ONCE = 500


class _SavedEvents(Struct):
    """A `JobEvents` whose ends, which are most of it, are not decoded."""

    containers: list[tuple[ContainerId, NodeId]] = []
    notes: list[str] = []
    ends: list[Raw] = []


async def in_batches(items: list[T]) -> AsyncIterator[list[T]]:
    for start in range(0, len(items), BATCH):
        yield items[start : start + BATCH]
        await asyncio.sleep(0)


def _may_match(app: Application, wanted: ApplicationFilter) -> bool:
    """Whether an application passes those parts of a filter that the index lacks, and that need no report."""
    if app.submitted_ms < wanted.submitted_ms[0] or not wanted.admits_name((submission := app.submission).name):
        return False
    if not wanted.words:
        return True
    queue = app.scheduler_app.queue_name if app.scheduler_app else submission.queue
    text = searched_lines(app.id, submission.name, app.user, queue, submission.type, *submission.tags)
    return all(word.casefold() in text for word in wanted.words)


class Queries(Views):
    """Adds the history, the clock and links to the core's views.

    An application is read from the core while it is in memory, and then from the history. As on Hadoop, its outcome
    is not shown until that is saved.
    """

    def __init__(self, shell: Shell, links: Links, aggregates_logs: bool = False) -> None:
        super().__init__(shell.state)
        self.log_aggregation = AggregationStatuses(aggregates_logs)
        self.links = links
        self._store = shell.store
        self._unsaved_outcomes = shell.unsaved_outcomes
        self.unused_ids = shell.unused_ids
        self._require_active = shell.require_active
        self._accounts = UsageAccounts(shell.state, self.index, shell.store)
        self._nodes_by_host: dict[str, list[NodeId]] = {}
        self._nodes_indexed = 0

    @property
    def store_failure(self) -> str | None:
        """Why the history cannot be written, if it cannot."""
        return self._store.failure

    def state_of(self, app_id: ApplicationId) -> ApplicationState | None:
        """The state of an application, if it is in memory."""
        return self._shown_state(app) if (app := self._state.applications.get(app_id)) else None

    def is_saved(self, app_id: ApplicationId) -> bool:
        """Whether the saving of an application's submission is over, for better or worse."""
        return not (app := self._state.applications.get(app_id)) or app.state is not ApplicationState.NEW_SAVING

    def report(self, app_id: ApplicationId, explanation: Explanation = Explanation.WORDS) -> ApplicationReport | None:
        """The report of an application, if it is in memory."""
        return self._report(app, explanation) if (app := self._state.applications.get(app_id)) else None

    def submitted_from(self, app_id: ApplicationId) -> str:
        """The address that an unfinished application's submission came from, if that was by RPC."""
        return app.submission.submitted_from if (app := self._state.applications.get(app_id)) else ""

    async def job_summary(self, app_id: ApplicationId) -> JobSummary | None:
        """The summary of a hosted job, or None for any other application. It has no outcome until that is saved."""
        if not (app := self._state.applications.get(app_id)):
            data = await self._store.run(lambda database: database.job_data(app_id, JobData.SUMMARY))
            return json.decode(data, type=JobSummary) if data else None
        if not (job := app.job):
            return None
        summary = measurements.with_roles_measured(app, job.controller.summary()) if job.controller else job.summary
        return replace(summary, outcome=None) if summary and not self._shown_state(app).ended else summary

    async def job_events(self, app_id: ApplicationId, cursor: int, with_ends: bool) -> tuple[JobEvents, int, bool]:
        """Return some of a job's events past a cursor, the cursor after them, and whether there may be more.

        The ends are only fit to be encoded again.
        """
        after = f"{max(cursor, 0):09d}"
        rows = await self._store.run(lambda database: database.job_data_under(app_id, JobData.EVENTS, after, BATCH))
        merged = JobEvents()
        for data in rows.values():
            events = json.decode(data, type=_SavedEvents)
            merged.containers += events.containers
            merged.notes += events.notes
            if with_ends:
                merged.ends += cast("list[Ends]", events.ends)
        return merged, max(map(int, rows), default=cursor), len(rows) == BATCH

    def watch_end(self, app_id: ApplicationId) -> Callable[[], ApplicationReport | None]:
        """Give an application's report once it has ended, even if that is not saved or it has left memory."""
        app = self._state.applications[app_id]
        return lambda: reports.application(app, now_ms()) if app.state.ended else None

    async def catch_up(self) -> None:
        """Bring the index up to date a little at a time. Otherwise the next view of the queues does that at once."""
        while not self.index.update(BATCH):  # noqa: ASYNC110
            await asyncio.sleep(0)

    async def application(
        self, app_id: ApplicationId, explanation: Explanation = Explanation.WORDS
    ) -> ApplicationDetail:
        self._require_active()
        if app := self._state.applications.get(app_id):
            return self._detail(app, explanation)
        if past := await self._store.run(lambda database: database.application(app_id)):
            return past
        raise ApplicationNotFoundError(f"Application with id '{app_id}' doesn't exist in RM.")

    async def applications(
        self, wanted: ApplicationFilter, explanation: Explanation = Explanation.WORDS
    ) -> AsyncIterator[list[ApplicationDetail]]:
        """List applications, newest first. They are read in batches, so their number costs no memory."""
        self._require_active()
        within, turns = None, Turns()
        if wanted.matches_ended and wanted.limit != 0:
            within = await self._store.run(lambda database: database.history.range_of(wanted))
        left = FOREVER_MS if wanted.limit is None else wanted.limit
        while left:
            found, floor = await self._candidates(wanted, within, min(max(left, BATCH), _READ_AT_ONCE))
            batch = []
            for app_id in sorted(found, key=astuple, reverse=True):
                app = self._state.applications.get(app_id)
                if detail := self._if_wanted(app, wanted, explanation) if app else found[app_id]:
                    batch.append(detail)
                    if not (left := left - 1):
                        break
                    if len(batch) == BATCH:
                        yield batch
                        batch = []
                await turns.pause()
            if batch:
                yield batch
            if not floor:
                return
            wanted = replace(wanted, after=floor)

    async def counts(self) -> Counter[ApplicationCategory]:
        """Count all applications, those in the history too."""
        await self.catch_up()
        counts = self.index.counts().items()
        unfinished = Counter({ApplicationCategory(of, FinalStatus.UNDEFINED, kind): n for (of, kind), n in counts})
        return unfinished + await self._store.run(lambda database: database.history.counts())

    async def past_queues(self) -> list[str]:
        """The queues of the applications in the history, which outlasts a queue."""
        return await self._store.run(lambda database: database.history.queues())

    async def usage(self, wanted: UsageQuery, viewer: Viewer) -> Usage:
        """Sum a period's usage. Names and measurements are only of the jobs that the viewer owns or administers."""
        self._require_active()
        await self.catch_up()
        return await self._accounts.usage(wanted, viewer)

    async def live_containers(
        self, detail: ApplicationDetail, attempt: AttemptId, after: ContainerId | None = None, limit: int | None = None
    ) -> AsyncIterator[list[ContainerReport]]:
        """List the containers that an attempt's master has now, inherited ones included, oldest first."""
        live = self._state.live_attempt(attempt)
        containers = live[0].containers if live else {}
        ids = [each for each in containers if not after or each > after][:limit]
        async for batch in in_batches(ids):
            still_there = (containers[each] for each in batch if each in containers)
            yield [self._linked(reports.container_report(self._state, c), detail.report.user) for c in still_there]

    async def containers(
        self, detail: ApplicationDetail, attempt: AttemptId, after: ContainerId | None = None, limit: int | None = None
    ) -> AsyncIterator[list[ContainerReport]]:
        """List all containers that an attempt's master has been given, running or not, oldest first."""
        while size := BATCH if limit is None else min(limit, BATCH):
            batch = await self._store.run(partial(Database.containers, attempt=attempt, after=after, limit=size))
            if batch:
                yield [self._linked(self._with_use(container), detail.report.user) for container in batch]
            if len(batch) < size:
                return
            after, limit = batch[-1].id, limit and limit - size

    async def container(self, container_id: ContainerId) -> ContainerReport:
        user = (await self.application(container_id.application)).report.user
        app = self._state.applications.get(container_id.application)
        if app and (live := app.containers.get(container_id)):
            return self._linked(reports.container_report(self._state, live), user)
        if past := await self._store.run(lambda database: database.container(container_id)):
            return self._linked(self._with_use(past), user)
        raise ContainerNotFoundError(f"Container with id '{container_id}' doesn't exist in RM.")

    def node(self, node: NodeId) -> NodeReport:
        """A node's report. Its silence has gone on since the core's last step."""
        report = super().node(node)
        return replace(report, silent_ms=now_ms() - report.health_reported_ms) if report.silent_ms else report

    async def application_series(self, app_id: ApplicationId) -> list[Sample]:
        """What an application's containers have held and used, over its whole life. Empty if none was sampled."""
        if app := self._state.applications.get(app_id):
            return app.measurements.series.samples() if app.measurements and app.measurements.series else []
        return (await self._store.run(lambda database: saved_measurements(database, app_id))).samples

    def node_series(self, node: NodeId) -> list[Sample]:
        """What a node's containers have held and used in the last hour, under this manager."""
        return known.series.samples() if (known := self._state.nodes.get(node)) and known.series else []

    def node_with_logs(self, node: NodeId) -> NodeId | None:
        """The present node that has the logs written on `node`."""
        if self.node_count > self._nodes_indexed:  # Nodes are added, and never removed.
            for known in islice(self._state.nodes, self._nodes_indexed, None):
                self._nodes_by_host.setdefault(known.host, []).append(known)
            self._nodes_indexed = self.node_count
        return node_with_logs(node, list(filter(self.is_present, self._nodes_by_host.get(node.host, ()))))

    def master_log_url(self, attempt: AttemptReport, user: str) -> str:
        if not attempt.master_container:
            return ""
        return self._log_url(attempt.master_container, attempt.master_node, attempt.master_http_address, user)

    def _shown_state(self, app: Application) -> ApplicationState:
        return self._unsaved_outcomes.get(app.id, app.state)

    async def _candidates(
        self, wanted: ApplicationFilter, within: Range | None, limit: int
    ) -> tuple[dict[ApplicationId, ApplicationDetail | None], ApplicationId | None]:
        """Return the next applications that may be wanted, and unless they are the last, the id to go on `after`.

        Those of the history come with their details. That is read last, so that it has any which end meanwhile.
        """
        await self.catch_up()
        unsaved = [each for each in self._unsaved_outcomes if not wanted.after or each < wanted.after]
        live = self.index.newest(wanted, limit) if wanted.matches_unfinished else []
        floor = live[-1] if len(live) == limit else None
        past: list[ApplicationDetail] = []
        if within:
            past, floor = await self._store.run(lambda database: database.history.page(wanted, within, limit, floor))
        found: dict[ApplicationId, ApplicationDetail | None] = {detail.report.id: detail for detail in past}
        return dict.fromkeys(each for each in (*live, *unsaved) if not floor or each >= floor) | found, floor

    def _report(self, app: Application, explanation: Explanation) -> ApplicationReport:
        report = reports.explained(self._state, app, now_ms(), explanation)
        if (state := self._shown_state(app)) is app.state:
            return report
        why = f"It has ended, and that cannot be saved: {self._store.failure}" if self._store.failure else ""
        return replace(report, state=state, final_status=FinalStatus.UNDEFINED, finished_ms=0, diagnostics=why)

    def _detail(self, app: Application, explanation: Explanation) -> ApplicationDetail:
        return ApplicationDetail(self._report(app, explanation), reports.attempts(app))

    def _if_wanted(
        self, app: Application, wanted: ApplicationFilter, explanation: Explanation
    ) -> ApplicationDetail | None:
        """Return an application if it matches. Only then is its wait explained, which costs far more."""
        if not _may_match(app, wanted) or not wanted.matches(report := self._report(app, Explanation.PHASE)):
            return None
        if explanation is not Explanation.PHASE and not app.state.ended:
            report = reports.explained_in_list(self._state, app, report, now_ms(), explanation)
        return ApplicationDetail(report, reports.attempts(app))

    def _with_use(self, stored: ContainerReport) -> ContainerReport:
        """Bring a container from the history up to date, if it is live."""
        app = self._state.applications.get(stored.id.application)
        if app and (live := app.containers.get(stored.id)):
            return replace(stored, utilization=live.utilization, measured=live.measured)
        return replace(stored, utilization=None) if stored.utilization else stored

    def _linked(self, container: ContainerReport, user: str) -> ContainerReport:
        if container.node == NO_NODE:
            return container
        address = container.http_address.removeprefix("http://")
        return replace(container, log_url=self._log_url(container.id, container.node, address, user))

    def _log_url(self, container: ContainerId, node: NodeId | None, http_address: str, user: str) -> str:
        """Link to a container's logs. Its node may have come back on other ports, or not at all."""
        holder = node if not node or self.is_present(node) else self.node_with_logs(node)
        if not node or (holder != node and node.host == self.links.web.host):
            http_address = str(self.links.web)  # This machine's logs are on our port too.
        elif holder:
            http_address = self._state.nodes[holder].http_address
        return log_url(http_address, container, user, self.links.scheme)
