"""Placement constraints: where a container may go, given the tags of those that are already placed."""

from msgspec import Struct

UNBOUNDED = (1 << 31) - 1

# Whose containers are counted. The last two are followed by an application's id, or one of its tags.
OWN, OTHERS, ALL_APPS, BY_ID, BY_TAG = "self", "not-self", "all", "app-id/", "app-tag/"


class Cardinality(Struct, frozen=True):
    """A bound on how many containers with each of `tags` a node, or a rack, already has.

    Affinity is at least one, and anti-affinity at most none. `owners` says whose containers are counted.
    """

    tags: tuple[str, ...]
    min_count: int = 0
    max_count: int = UNBOUNDED
    per_rack: bool = False
    owners: str = OWN

    def __str__(self) -> str:
        if self.max_count == UNBOUNDED:
            count = f"at least {self.min_count}"
        elif self.min_count:
            count = f"{self.min_count} to {self.max_count}"
        else:
            count = f"at most {self.max_count}" if self.max_count else "none"
        whose = {OWN: "its containers", OTHERS: "other applications' containers", ALL_APPS: "the containers"}
        owned = whose.get(self.owners, f"the containers of {self.owners}")
        return f"a {'rack' if self.per_rack else 'node'} with {count} of {owned} tagged {' and '.join(self.tags)}"


class AllOf(Struct, frozen=True):
    """A constraint that holds if every part does. With no parts it allows any node."""

    parts: tuple["Constraint", ...] = ()

    def __str__(self) -> str:
        return _joined(self.parts, "and") or "any node"


class AnyOf(Struct, frozen=True):
    """A constraint that holds if any part does."""

    parts: tuple["Constraint", ...]

    def __str__(self) -> str:
        return _joined(self.parts, "or")


Constraint = Cardinality | AllOf | AnyOf
UNCONSTRAINED = AllOf()


class PlacementConstraint(Struct, frozen=True):
    """The tags of an ask's containers, and where they may go. It makes the ask a scheduling request."""

    tags: tuple[str, ...] = ()
    constraint: Constraint = UNCONSTRAINED


def all_of(*constraints: Constraint) -> Constraint:
    """Combine constraints, leaving out repeats and those that allow any node."""
    parts = tuple(dict.fromkeys(part for part in constraints if part != UNCONSTRAINED))
    return parts[0] if len(parts) == 1 else AllOf(parts)


def _joined(parts: tuple[Constraint, ...], word: str) -> str:
    return f" {word} ".join(str(part) if isinstance(part, Cardinality) else f"({part})" for part in parts)
