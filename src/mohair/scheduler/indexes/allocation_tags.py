"""Counts tagged containers by node and by rack, and tests placement constraints against the counts."""

from collections import Counter
from typing import Protocol

from mohair.model import constraints
from mohair.model.constraints import AllOf, Cardinality, Constraint
from mohair.model.ids import ApplicationId
from mohair.scheduler.indexes.free_index import IndexedNode


class Owner(Protocol):
    """An application, as a constraint's namespace can name it."""

    id: ApplicationId
    tags: tuple[str, ...]


class AllocationTags:
    def __init__(self) -> None:
        self.counts: dict[tuple[IndexedNode | str, str], Counter[Owner]] = {}  # By node or rack, and tag.

    def count(self, app: Owner, node: IndexedNode, tags: tuple[str, ...], sign: int) -> None:
        """Add a container's tags, or with a `sign` of -1 remove them."""
        for key in ((place, tag) for place in (node, node.rack) for tag in tags):
            owners = self.counts.setdefault(key, Counter())
            owners[app] += sign
            if not owners[app]:
                del owners[app]
            if not owners:
                del self.counts[key]

    def allows(self, constraint: Constraint, app: Owner, node: IndexedNode) -> bool:
        """Whether the constraint lets the application have one more container on the node."""
        if isinstance(constraint, Cardinality):
            place = node.rack if constraint.per_rack else node
            return all(
                constraint.min_count <= self._present(place, tag, constraint.owners, app) <= constraint.max_count
                for tag in constraint.tags
            )
        results = (self.allows(part, app, node) for part in constraint.parts)
        return all(results) if isinstance(constraint, AllOf) else any(results)

    def _present(self, place: IndexedNode | str, tag: str, whose: str, app: Owner) -> int:
        if not (owners := self.counts.get((place, tag))):
            return 0
        if whose == constraints.OWN:
            return owners[app]
        if whose == constraints.ALL_APPS:
            return owners.total()
        if whose == constraints.OTHERS:
            return owners.total() - owners[app]
        if whose.startswith(constraints.BY_ID):
            return sum(count for owner, count in owners.items() if f"{constraints.BY_ID}{owner.id}" == whose)
        return sum(count for owner, count in owners.items() if whose.removeprefix(constraints.BY_TAG) in owner.tags)
