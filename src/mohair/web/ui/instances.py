"""A hosted job's instances as its page shows them: a grid for each role, and a list with the failures first.

A grid has a bounded number of cells. With more ranks, each cell stands for several, and leads to a grid of those.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice

from msgspec import Struct
from starlette.requests import Request

from mohair.jobs.status import InstanceState
from mohair.manager.rank_index import JobRanks, RankTry, RoleRanks
from mohair.model.errors import InputError
from mohair.web import query
from mohair.web.ui.logs import named_instance
from mohair.web.ui.paging import Page, Pager

_MAX_CELLS = 500
_MIN_CELLS = 10
_MAX_ROLES = 200
_ROWS = 10
_TRIES_SHOWN = 10
_LAST_RANK = 10**18
_NOTABLE = InstanceState.FAILED, InstanceState.IN_DOUBT, InstanceState.RUNNING


class Cell(Struct, frozen=True, gc=False):
    """The ranks from `first` to `last`, and how many of them are in each state."""

    first: int
    last: int
    counts: Counter[InstanceState]

    @property
    def commonest(self) -> InstanceState:
        return self.counts.most_common(1)[0][0]

    @property
    def notable(self) -> InstanceState | None:
        """A state that the commonest should not hide."""
        state = next((state for state in _NOTABLE if state in self.counts), None)
        return None if state is self.commonest else state


class Grid(Struct, frozen=True):
    """Some of a role's ranks, `step` to a cell."""

    role: RoleRanks
    counts: Counter[InstanceState]
    step: int
    cells: list[Cell]

    @classmethod
    def of(cls, role: RoleRanks, within: range, max_cells: int) -> "Grid":
        steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        step = next(step for step in steps if len(within) <= step * max_cells)
        parts = (within[at : at + step] for at in range(0, len(within), step))
        cells = [Cell(role.rank_at(part[0]), role.rank_at(part[-1]), role.counts(part)) for part in parts]
        return cls(role, role.counts(within), step, cells)


class InstanceRow(Struct, frozen=True):
    """An instance, with its last try if it has had one."""

    role: str
    rank: int
    state: InstanceState
    last: RankTry | None


class Instances(Struct, frozen=True):
    """The instances that an address selects, and the last `tries` of the `chosen` one, whose logs are shown."""

    grids: list[Grid]
    listed: Page[InstanceRow]
    chosen: tuple[str, int] | None
    tries: list[RankTry]

    @classmethod
    async def of(cls, job: JobRanks, request: Request) -> "Instances":
        given, ranks = request.query_params, _ranks(request)
        roles = [role for name, role in job.roles.items() if (given.get("role") or name) == name]
        selected = [(role, role.between(*ranks)) for role in roles]
        states = [query.one_of(InstanceState, each, "state") for each in query.items(request, "state")]
        states = [state for state in InstanceState if not states or state in states]

        def in_order() -> Iterator[tuple[str, int, InstanceState]]:
            for state in states:
                yield from ((role.name, rank, state) for role, within in selected for rank in role.ranks(state, within))

        max_cells = max(_MAX_CELLS // (sum(len(within) > 1 for _, within in selected) or 1), _MIN_CELLS)
        grids = [Grid.of(role, within, max_cells) for role, within in selected[:_MAX_ROLES]]
        total = sum(counts[state] for counts in (role.counts(within) for role, within in selected) for state in states)
        pager = Pager.of(request, _ROWS, "instances")
        shown = list(islice(in_order(), pager.start, pager.stop))
        lasts = await job.tries([each[:2] for each in shown], 1)
        rows = [InstanceRow(*each, last[0] if last else None) for each, last in zip(shown, lasts, strict=True)]
        chosen = _chosen(job, request, rows)
        tries = (await job.tries([chosen], _TRIES_SHOWN))[0] if chosen else []
        return cls(grids, Page(pager, rows, total), chosen, tries)


def _ranks(request: Request) -> tuple[int, int]:
    """The first and the last of the ranks in an address."""
    text = request.query_params.get("ranks", "").strip() or "0-"
    if not (match := re.fullmatch(r"([0-9]{1,18})(-([0-9]{0,18}))?", text)):
        raise InputError(f"{text[:100]!r} is not a rank or a range of them, such as 7 or 100-199")
    return int(match[1]), int(match[3] or _LAST_RANK) if match[2] else int(match[1])


def _chosen(job: JobRanks, request: Request, rows: list[InstanceRow]) -> tuple[str, int] | None:
    """The instance in the address, or else the job's first failure if the list is whole, or else the first that ran."""
    if key := named_instance(request):
        if key[0] not in job.roles:
            raise InputError(f"this job has no role {key[0][:100]!r}")
        return key[:2]
    if request.query_params.get("container"):
        return None
    is_whole = not any(map(request.query_params.get, ("role", "ranks", "state", "instances")))
    if is_whole and (failure := job.first_failure()):
        return failure
    ran = [row for row in rows if row.last]
    best = min(ran, key=lambda row: row.state is InstanceState.STOPPED, default=None)
    return (best.role, best.rank) if best else None
