"""Who is next among a queue's waiting children, kept in order rather than sorted for each grant."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mohair.scheduler.state import Schedulable

_LONGEST_STRETCH = 48

Rank = Callable[[Any], Any]


class _Stretch:
    """Neighbours in the order. `modest` is the one that needs the least, if a search has passed them all by."""

    def __init__(self, ranks: list[Any], members: list[Schedulable]) -> None:
        self.ranks = ranks
        self.members = members
        self.modest: Schedulable | None = None


class _Groups:
    """The ranks of the members in each group, in order."""

    def __init__(self) -> None:
        self.ranks: dict[object, list[Any]] = {}

    def add(self, member: Schedulable) -> None:
        member.group = member.likeness()
        insort(self.ranks.setdefault(member.group, []), member.rank)

    def remove(self, member: Schedulable) -> None:
        ranks = self.ranks[member.group]
        del ranks[bisect_left(ranks, member.rank)]
        if not ranks:
            del self.ranks[member.group]

    def next_rank(self, start: Any, barred: set[object]) -> Any:
        """The first from `start` on that is in no barred group, or None."""
        ahead = [ranks for group, ranks in self.ranks.items() if group not in barred and ranks[-1] >= start]
        return min([ranks[bisect_left(ranks, start)] for ranks in ahead], default=None)


class Ranking:
    """Members that have changed are set aside, and ranked again only when the order is next wanted.

    A member's `rank` is its key while it is in the order, and None otherwise. No two keys may be equal.
    The order is cut into stretches, so that neither a change nor a search has to go through a long one.
    """

    def __init__(self) -> None:
        self._stretches = [_Stretch([], [])]
        self._cuts: list[Any] = []  # The key at which each stretch but the first begins.
        self._unranked: dict[Schedulable, None] = {}
        self.groups: _Groups | None = None  # Kept only once a search has had a use for them.

    def members(self) -> list[Any]:
        """In no order."""
        return [member for stretch in self._stretches for member in stretch.members] + [*self._unranked]

    def put(self, member: Schedulable) -> None:
        """Add it, or note that its place or its need may have changed."""
        if member.rank is not None:
            self._unrank(member)
        self._unranked[member] = None

    def discard(self, member: Schedulable) -> None:
        if member.rank is not None:
            self._unrank(member)
        else:
            self._unranked.pop(member, None)

    def ordered(self, rank: Rank) -> Iterator[Any]:
        """Good until the next change."""
        self._rank_all(rank)
        for stretch in self._stretches:
            yield from stretch.members

    def hopefuls(self, rank: Rank, ceiling_mib: int, epoch: int, barred: set[object]) -> Iterable[Schedulable]:
        """In order, but without some that need `ceiling_mib` or more. Of those, it has the one that needs least.

        It also leaves out some whose group is in `barred`, to which the caller may add as it goes.
        """
        first = self._stretches[0]
        if self._unranked:
            if len(self._unranked) == 1 and not first.members:
                return [*self._unranked]
            self._rank_all(rank)
        return self._skipping(ceiling_mib, epoch, barred) if self._cuts else first.members

    def _skipping(self, ceiling_mib: int, epoch: int, barred: set[object]) -> Iterator[Schedulable]:
        skipped: Schedulable | None = None
        which = steps = 0
        while which < len(self._stretches):
            stretch = self._stretches[which]
            which += 1
            modest = stretch.modest
            if modest is None or modest.needs_mib < ceiling_mib or modest.epoch != epoch:
                stretch.modest = None
                yield from stretch.members
                stretch.modest = _most_modest(stretch.members, epoch)
                steps += len(stretch.members)
                # A leap costs a look at each group, so it is earned by as many steps.
                if barred and which < len(self._stretches) and steps >= len(self._grouped().ranks):
                    rank = self._grouped().next_rank(self._cuts[which - 1], barred)
                    which, steps = len(self._stretches) if rank is None else bisect_right(self._cuts, rank), 0
            elif skipped is None or modest.needs_mib < skipped.needs_mib:
                skipped = modest
        if skipped is not None:
            yield skipped

    def _grouped(self) -> _Groups:
        if self.groups is None:
            self.groups = _Groups()
            for stretch in self._stretches:
                for member in stretch.members:
                    self.groups.add(member)
        return self.groups

    def _unrank(self, member: Schedulable) -> None:
        if self.groups is not None:
            self.groups.remove(member)
        which = bisect_right(self._cuts, member.rank) if self._cuts else 0
        stretch = self._stretches[which]
        at = bisect_left(stretch.ranks, member.rank)
        del stretch.ranks[at], stretch.members[at]
        member.rank = None
        if stretch.modest is member:
            stretch.modest = None
        if not stretch.members and self._cuts:
            del self._stretches[which], self._cuts[max(which - 1, 0)]

    def _rank_all(self, rank: Rank) -> None:
        for member in self._unranked:
            member.rank = key = rank(member)
            which = bisect_right(self._cuts, key) if self._cuts else 0
            stretch = self._stretches[which]
            at = bisect_left(stretch.ranks, key)
            stretch.ranks.insert(at, key)
            stretch.members.insert(at, member)
            stretch.modest = None
            if self.groups is not None:
                self.groups.add(member)
            if len(stretch.members) > _LONGEST_STRETCH:
                self._halve(which)
        self._unranked.clear()

    def _halve(self, which: int) -> None:
        stretch = self._stretches[which]
        half = len(stretch.members) // 2
        self._cuts.insert(which, stretch.ranks[half])
        self._stretches.insert(which + 1, _Stretch(stretch.ranks[half:], stretch.members[half:]))
        del stretch.ranks[half:], stretch.members[half:]


def _most_modest(members: list[Schedulable], epoch: int) -> Schedulable | None:
    """None if what one of them needs is not known."""
    modest = members[0]
    for member in members:
        if member.epoch != epoch:
            return None
        if member.needs_mib < modest.needs_mib:
            modest = member
    return modest
