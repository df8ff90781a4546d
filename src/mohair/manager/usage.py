"""Answers a question about usage, from the store's totals for what has ended and the core's state for the rest."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

from mohair.manager.core import reports
from mohair.manager.core.index import ApplicationIndex
from mohair.manager.core.lifecycles import ManagedContainerState
from mohair.manager.core.state import Application, ManagedContainer, State
from mohair.model.ids import ContainerId
from mohair.model.records import FinalStatus
from mohair.model.usage import Grouping, Totals, Usage, UsageQuery, Viewer, counted_name
from mohair.store.usage_reader import Owner, UsageReader
from mohair.store.writer import Store
from mohair.system.common import now_ms

_BATCH = 500  # Other work runs after each so many applications, containers or rows.


class _Unfinished(NamedTuple):
    """An application as it was when the store was read. `unadopted` are an earlier manager's containers."""

    app: Application
    has_ended: bool
    containers: Collection[ManagedContainer]
    unadopted: Collection[ContainerId]


class UsageAccounts:
    """Answers one question at a time. The store and the core are read as of one moment, so nothing counts twice."""

    def __init__(self, state: State, index: ApplicationIndex, store: Store) -> None:
        self._index = index
        self._state = state
        self._store = store
        self._lock = asyncio.Lock()

    async def usage(self, wanted: UsageQuery, viewer: Viewer) -> Usage:
        async with self._lock:
            await self._store.catch_up()
            at_ms = now_ms()
            apps, queued = self._state.applications.copy(), self._index.listed("is_queued", True).copy()
            unfinished = [
                _Unfinished(app, bool(app.finished_ms), tuple(app.containers.values()), tuple(app.unadopted_ms))
                for app in map(apps.__getitem__, self._index.listed("is_queued", False))
            ]
            async with self._store.reading_usage() as read:
                rest = (_Unfinished(apps[each], False, (), ()) for each in queued)
                so_far = await self._so_far(wanted, chain(unfinished, rest), at_ms)
                unadopted = {container: each.app for each in unfinished for container in each.unadopted}
                for report in await read(partial(UsageReader.running, containers=list(unadopted))):
                    totals = so_far[_owner(unadopted[report.id], wanted.by)]
                    totals.add_container(wanted, report.created_ms, at_ms, report.size, report.measured)
                complete_ms, viewable = await read(UsageReader.complete_since_ms), None
                if not viewer.is_admin:
                    queues = {*await read(UsageReader.queues), *(queue for _, queue, _ in so_far)}
                    viewable = viewer.name, [queue for queue in queues if viewer.owns_or_administers("", queue)]
                found = await read(partial(UsageReader.totals, wanted=wanted, unfinished=so_far, viewable=viewable))
        rows = []
        for count, (key, totals) in enumerate(found, 1):
            rows.append(totals.row(key))
            if not count % _BATCH:
                await asyncio.sleep(0)
        return wanted.answer(rows, at_ms, complete_ms if complete_ms > wanted.since_ms else None)

    async def _so_far(self, wanted: UsageQuery, unfinished: Iterable[_Unfinished], at_ms: int) -> dict[Owner, Totals]:
        """Sum the jobs and the containers that had not ended."""
        so_far: dict[Owner, Totals] = defaultdict(Totals)
        count = 0
        for app, has_ended, containers, _ in unfinished:
            totals = so_far[_owner(app, wanted.by)]
            if not has_ended:
                totals.add_job(wanted, app.submitted_ms, app.launched_ms, at_ms, FinalStatus.UNDEFINED)
            for container in (*containers, None):
                if container and container.state is not ManagedContainerState.ALLOCATED:  # The history has no others.
                    report = reports.container_report(self._state, container)
                    totals.add_container(wanted, report.created_ms, at_ms, report.size, report.measured)
                if not (count := count + 1) % _BATCH:
                    await asyncio.sleep(0)
        return so_far


def _owner(app: Application, by: Grouping) -> Owner:
    queue = app.scheduler_app.queue_name if app.scheduler_app else app.submission.queue
    return app.user, queue, counted_name(app.submission.name) if by is Grouping.NAME else ""
