"""What has become of each rank of a hosted job, for pages that ask every second.

An index reads only the events that were saved since it last looked. It keeps a byte of state for each rank, and for
each try the number of the save that has its end. The ends themselves stay in the store.
"""

import asyncio
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from msgspec import Struct, json

from mohair.jobs.instance_table import state_after
from mohair.jobs.status import InstanceState
from mohair.manager.queries import BATCH, Queries
from mohair.model.batches import InstanceEnd
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.job_reports import Instance, JobEvents, JobSummary, RoleStatus
from mohair.model.jobs import JobSpec, RoleSpec
from mohair.model.saved import JobData
from mohair.store.writer import Store

_JOBS_KEPT = 32
_FAILURES_COMPARED = 1000
_CODES = {state: code for code, state in enumerate(InstanceState, 1)}  # 0 is a rank of which nothing has been heard.


class RankTry(Struct, frozen=True):
    """One try of an instance, after so many earlier `tries`. It has no `end` while it runs."""

    role: str
    rank: int
    container: ContainerId
    tries: int | None = None
    end: InstanceEnd | None = None


class _Role:
    """One role's ranks by position: a rank's place among those that run, which in a rerun are only some.

    Ranks are given out in order, so the arrays grow only as far as the job has got.
    """

    def __init__(self, spec: RoleSpec | None) -> None:
        only = spec.only if spec else None
        self.may_fail = bool(spec and spec.allow_failures)
        self.size = None if only is None else sum(count for _, count in only)
        self.codes = bytearray()
        self.last_tries = array("I")
        self._firsts = [first for first, _ in only or [(0, 0)]]
        self._positions = [0, *accumulate(count for _, count in only or ())][: len(self._firsts)]

    def position_of(self, rank: int) -> int:
        """The position of a rank, or if that does not run, of the next that does."""
        if (at := bisect_right(self._firsts, rank) - 1) < 0:
            return 0
        return min([self._positions[at] + rank - self._firsts[at], *self._positions[at + 1 : at + 2]])

    def rank_at(self, position: int) -> int:
        at = bisect_right(self._positions, position) - 1
        return self._firsts[at] + position - self._positions[at]


class _Job:
    """A job's roles and tries. A try is an index of `saves`, and of `earlier`, which has its rank's try before or 0."""

    def __init__(self) -> None:
        self.reading = asyncio.Lock()
        self.cursor = 0
        self.roles: dict[str, _Role] = {}
        self.saves = array("I", [0])
        self.earlier = array("I", [0])

    def role(self, name: str) -> _Role:
        if name not in self.roles:  # The history may lack the spec after a failover.
            self.roles[name] = _Role(None)
        return self.roles[name]

    def add(self, number: int, data: bytes) -> None:
        for group in json.decode(data, type=JobEvents).ends:
            role = self.role(group.role)
            for end in group.instances:
                if (lacking := (position := role.position_of(end.rank)) + 1 - len(role.codes)) > 0:
                    role.codes += bytes(lacking)
                    role.last_tries.extend(bytes(lacking))
                role.codes[position] = _CODES[state_after(end) if end.exit_status else InstanceState.SUCCEEDED]
                self.earlier.append(role.last_tries[position])
                role.last_tries[position] = len(self.saves)
                self.saves.append(number)
        self.cursor = number


class RoleRanks:
    """The states of one role's ranks at one moment. A range is of positions, which count the ranks that run."""

    def __init__(self, name: str, role: _Role, status: RoleStatus, has_ended: bool) -> None:
        self.name, self.status = name, status
        self.position_of, self.rank_at = role.position_of, role.rank_at
        self.running: dict[int, Instance] = {each.rank: each for each in status.running}
        self._unheard = InstanceState.NOT_RUN if has_ended else InstanceState.WAITING
        self._codes = role.codes.ljust(max(map(role.position_of, self.running), default=-1) + 1, b"\0")
        for rank in self.running:
            self._codes[role.position_of(rank)] = _CODES[InstanceState.RUNNING]
        self._codes = self._codes.replace(b"\0", bytes([_CODES[self._unheard]]))
        self.all = range(max(status.instances if role.size is None else role.size, len(self._codes)))

    def between(self, first: int, last: int) -> range:
        """The positions of the ranks from one to another."""
        return self.all[self.position_of(first) : self.position_of(last + 1)]

    def counts(self, within: range) -> Counter[InstanceState]:
        """How many ranks are in each state that any has, with failures first."""
        codes = self._codes[within.start : within.stop]
        counts = Counter({state: codes.count(code) for state, code in _CODES.items()})
        counts[self._unheard] += len(within) - len(codes)
        return +counts

    def ranks(self, state: InstanceState, within: range) -> Iterator[int]:
        at = within.start - 1
        while (at := self._codes.find(_CODES[state], at + 1, within.stop)) >= 0:
            yield self.rank_at(at)
        if state is self._unheard:
            yield from map(self.rank_at, range(max(within.start, len(self._codes)), within.stop))


class JobRanks:
    """A job's summary and ranks at one moment, and the means to look up their tries."""

    def __init__(self, store: Store, app_id: ApplicationId, job: _Job, summary: JobSummary) -> None:
        self.summary = summary
        has_ended = bool(summary.outcome)
        self.roles = {name: RoleRanks(name, job.role(name), each, has_ended) for name, each in summary.roles.items()}
        self._store, self._app_id, self._job = store, app_id, job

    def first_failure(self) -> tuple[str, int] | None:
        """The role and rank that failed first, of those whose last try has failed. One that may fail comes last."""
        failed = [
            (self._job.role(name).may_fail, self._last_try(name, rank), name, rank)
            for name, role in self.roles.items()
            for state in (InstanceState.FAILED, InstanceState.IN_DOUBT)
            for rank, _ in zip(role.ranks(state, role.all), range(_FAILURES_COMPARED), strict=False)
        ]
        return min(failed)[2:] if failed else None

    async def tries(self, ranks: Sequence[tuple[str, int]], limit: int) -> list[list[RankTry]]:
        """Return the last tries of each of these ranks, oldest first."""
        saves = [sorted(set(self._saves_of(*each, limit))) for each in ranks]
        names = {number: f"{JobData.EVENTS}{number:09d}" for numbers in saves for number in numbers}
        rows = await self._store.run(lambda db: {n: db.job_data(self._app_id, name) for n, name in names.items()})
        found: dict[tuple[str, int], list[RankTry]] = {each: [] for each in ranks}
        for _, data in sorted(rows.items()):
            for group in json.decode(data or b"{}", type=JobEvents).ends:
                for end in group.instances:
                    if (tries := found.get((group.role, end.rank))) is not None:
                        tries.append(RankTry(group.role, end.rank, group.container, group.tries, end))
        for (role, rank), tries in found.items():
            if running := self.roles[role].running.get(rank):
                tries.append(RankTry(role, rank, running.container, running.tries))
        return [found[each][-limit:] for each in ranks]

    def _last_try(self, name: str, rank: int) -> int:
        role = self._job.role(name)
        return role.last_tries[position] if (position := role.position_of(rank)) < len(role.last_tries) else 0

    def _saves_of(self, name: str, rank: int, limit: int) -> Iterable[int]:
        at = self._last_try(name, rank)
        while at and (limit := limit - 1) >= 0:
            yield self._job.saves[at]
            at = self._job.earlier[at]


class RankIndex:
    """The indexes of the jobs that were looked at last."""

    def __init__(self, store: Store, queries: Queries) -> None:
        self._store, self._queries = store, queries
        self._jobs: dict[ApplicationId, _Job] = {}

    async def of(self, app_id: ApplicationId) -> JobRanks | None:
        """Return the ranks of a hosted job, or None for any other application."""
        if not (summary := await self._queries.job_summary(app_id)):
            return None
        self._jobs[app_id] = job = self._jobs.pop(app_id, _Job())
        if len(self._jobs) > _JOBS_KEPT:
            del self._jobs[next(iter(self._jobs))]
        async with job.reading:
            await self._catch_up(app_id, job)
        if not summary.outcome:  # What it said was running may be among the ends that have been read since.
            summary = await self._queries.job_summary(app_id) or summary
        return JobRanks(self._store, app_id, job, summary)

    async def _catch_up(self, app_id: ApplicationId, job: _Job) -> None:
        if not job.cursor and (spec := await self._store.run(lambda db: db.job_data(app_id, JobData.SPEC))):
            job.roles = {name: _Role(role) for name, role in json.decode(spec, type=JobSpec).roles.items()}
        while True:
            rows = await self._store.run(
                lambda db: db.job_data_under(app_id, JobData.EVENTS, f"{job.cursor:09d}", BATCH)
            )
            for number, data in rows.items():
                job.add(int(number), data)
                await asyncio.sleep(0)
            if len(rows) < BATCH:
                return
