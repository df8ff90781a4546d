"""Counts tagged containers by node and by rack, and tests placement constraints against the counts."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from mohair.model import constraints
from mohair.model.constraints import AllOf, Cardinality, Constraint

if TYPE_CHECKING:
    from mohair.scheduler.state import SchedulerApp, SchedulerNode


class AllocationTags:
    def __init__(self) -> None:
        self._counts: dict[tuple[SchedulerNode | str, str], Counter[SchedulerApp]] = {}

    def count(self, app: SchedulerApp, host: SchedulerNode, tags: tuple[str, ...], sign: int) -> None:
        for key in ((place, tag) for place in (host, host.rack) for tag in tags):
            owners = self._counts.setdefault(key, Counter())
            owners[app] += sign
            if not owners[app]:
                del owners[app]
            if not owners:
                del self._counts[key]

    def allows(self, constraint: Constraint, app: SchedulerApp, host: SchedulerNode) -> bool:
        if isinstance(constraint, Cardinality):
            place = host.rack if constraint.per_rack else host
            return all(
                constraint.least <= self._present(place, tag, constraint.owners, app) <= constraint.most
                for tag in constraint.tags
            )
        verdicts = (self.allows(part, app, host) for part in constraint.parts)
        return all(verdicts) if isinstance(constraint, AllOf) else any(verdicts)

    def _present(self, place: SchedulerNode | str, tag: str, whose: str, app: SchedulerApp) -> int:
        if not (owners := self._counts.get((place, tag))):
            return 0
        if whose == constraints.OWN:
            return owners[app]
        if whose == constraints.EVERYONES:
            return owners.total()
        if whose == constraints.OTHERS:
            return owners.total() - owners[app]
        if whose.startswith(constraints.BY_ID):
            return sum(count for owner, count in owners.items() if f"{constraints.BY_ID}{owner.id}" == whose)
        return sum(count for owner, count in owners.items() if whose.removeprefix(constraints.BY_TAG) in owner.tags)
