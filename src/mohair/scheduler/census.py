"""Counts tagged containers by node and by rack, and tests placement constraints against the counts."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from mohair.model import constraints
from mohair.model.constraints import AllOf, Cardinality, Constraint

if TYPE_CHECKING:
    from mohair.scheduler.books import Claimant, Host


class Census:
    def __init__(self) -> None:
        self._counts: dict[tuple[Host | str, str], Counter[Claimant]] = {}

    def count(self, claimant: Claimant, host: Host, tags: tuple[str, ...], sign: int) -> None:
        for key in ((place, tag) for place in (host, host.rack) for tag in tags):
            owners = self._counts.setdefault(key, Counter())
            owners[claimant] += sign
            if not owners[claimant]:
                del owners[claimant]
            if not owners:
                del self._counts[key]

    def allows(self, constraint: Constraint, claimant: Claimant, host: Host) -> bool:
        if isinstance(constraint, Cardinality):
            place = host.rack if constraint.per_rack else host
            return all(
                constraint.least <= self._present(place, tag, constraint.owners, claimant) <= constraint.most
                for tag in constraint.tags
            )
        verdicts = (self.allows(part, claimant, host) for part in constraint.parts)
        return all(verdicts) if isinstance(constraint, AllOf) else any(verdicts)

    def _present(self, place: Host | str, tag: str, whose: str, claimant: Claimant) -> int:
        if not (owners := self._counts.get((place, tag))):
            return 0
        if whose == constraints.OWN:
            return owners[claimant]
        if whose == constraints.EVERYONES:
            return owners.total()
        if whose == constraints.OTHERS:
            return owners.total() - owners[claimant]
        if whose.startswith(constraints.BY_ID):
            return sum(count for owner, count in owners.items() if f"{constraints.BY_ID}{owner.id}" == whose)
        return sum(count for owner, count in owners.items() if whose.removeprefix(constraints.BY_TAG) in owner.tags)
