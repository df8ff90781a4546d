"""Who is next among a queue's waiting children, kept in order rather than sorted for each grant.

Rows of the growth benchmark need its shortcuts. Blocks, and skipping them by their least need: applications in one
queue. Skipping them by their summaries: behind a user at their limit, and every row of the backlog benchmark.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mohair.scheduler.schedulable import Schedulable
from mohair.scheduler.summary import Summary, merged

_MAX_BLOCK = 24
_MAX_BRANCHES = 8

Rank = Callable[[Any], Any]
Summarize = Callable[[Any], Summary]


class Filter:
    """Says which members a search may skip, going by their summaries. It skips none unless it `is_on`."""

    def __init__(self, summarize: Summarize) -> None:
        self.summarize = summarize
        self.is_on = False

    def admits(self, summary: Summary) -> bool:
        """Whether any of these members may be what the search is for."""
        return True

    def skips(self, summary: Summary) -> bool:
        return not self.admits(summary)

    def skips_member(self, member: Schedulable) -> bool:
        return self.skips(summary_of(member, self.summarize))


class _Block:
    """Neighbours in the order: either some `members`, or the `branches` that hold them.

    `least_needy` is known from when a search has passed all its members until one changes. If `summary` is known, so
    are those of all beneath it.
    """

    def __init__(self, ranks: list[Any], members: list[Schedulable], branches: list[_Block]) -> None:
        self.ranks = ranks
        self.members = members
        self.branches = branches
        self.parent: _Block | None = None
        self.least_needy: Schedulable | None = None
        self.summary: Summary | None = None
        for branch in branches:
            branch.parent = self

    def summarized(self, summarize: Summarize) -> Summary:
        if self.summary is None:
            parts = [branch.summarized(summarize) for branch in self.branches]
            self.summary = merged(parts or [member.summary or summary_of(member, summarize) for member in self.members])
        return self.summary

    def forget_summary(self) -> None:
        block: _Block | None = self
        while block is not None and block.summary is not None:
            block.summary = None
            block = block.parent


class Ranking:
    """A sorted set. Members that have changed are set aside, and ranked again only when the order is next wanted.

    A member's `rank` is its key while it is in the order, and None otherwise. No two keys may be equal.
    The order is cut into blocks, so that neither a change nor a search has to go through a long one. They are the
    leaves of a B-tree, by which a search skips many at once.
    """

    def __init__(self) -> None:
        self._root = _Block([], [], [])
        self._blocks = [self._root]  # Those that have members.
        self._cuts: list[Any] = []  # The key at which each but the first begins.
        self._unranked: dict[Schedulable, None] = {}

    def members(self) -> list[Any]:
        """The ranked in their order, and then the rest."""
        return [member for block in self._blocks for member in block.members] + [*self._unranked]

    def is_empty(self) -> bool:
        return not (self._unranked or self._blocks[0].members)

    def is_summarized(self) -> bool:
        """Whether `summary` would cost nothing."""
        return self._root.summary is not None and not self._unranked

    def put(self, member: Schedulable) -> None:
        """Add a member, or note that its place or its need may have changed."""
        if member.rank is not None:
            self._unrank(member)
        self._unranked[member] = None

    def discard(self, member: Schedulable) -> None:
        if member.rank is not None:
            self._unrank(member)
        else:
            self._unranked.pop(member, None)

    def forget_summary(self, member: Schedulable) -> None:
        """Note that a member's demands may have changed. Unlike the other changes, this spoils no iterator."""
        member.summary = None
        if member.rank is not None:
            self._blocks[bisect_right(self._cuts, member.rank)].forget_summary()

    def first(self, rank: Rank) -> Any:
        """The first member. There must be one."""
        if self._unranked:
            self._rank_all(rank)
        return self._blocks[0].members[0]

    def move_first(self, key: Any) -> None:
        """Give a new key to the member that `first` has just returned."""
        block = self._blocks[0]
        if self._cuts:
            self.put(block.members[0])
            return
        member = block.members.pop(0)
        del block.ranks[0]
        member.rank, at = key, bisect_left(block.ranks, key)
        block.ranks.insert(at, key)
        block.members.insert(at, member)

    def ordered(self, rank: Rank) -> Iterator[Any]:
        """Every member, in order. The iterator is good until the next change."""
        self._rank_all(rank)
        for block in self._blocks:
            yield from block.members

    def summary(self, rank: Rank, summarize: Summarize) -> Summary:
        """The summary of all the members. There must be one."""
        if self._unranked:
            self._rank_all(rank)
        return self._root.summarized(summarize)

    def candidates(self, rank: Rank, ceiling_mib: int, by: Filter) -> Iterable[Any]:
        """The members in order, skipping blocks in which all need `ceiling_mib` or more, and those filtered out.

        The least needy of the former comes last, so the caller learns the least need of all. It may switch the filter
        on as it goes.
        """
        first = self._blocks[0]
        if self._unranked:
            if len(self._unranked) == 1 and not first.members:
                return [*self._unranked]  # One alone needs no rank, as in churn at load 0.9.
            self._rank_all(rank)
        return self._skipping(ceiling_mib, by) if self._cuts or by.is_on else first.members

    def entries(self, rank: Rank) -> Iterator[tuple[str, object, object]]:
        """For validation, each thing that is filed: its name, its value, and what that should be."""
        ranked = [member for block in self._blocks for member in block.members]
        yield "ranks", [key for block in self._blocks for key in block.ranks], sorted(map(rank, ranked))
        ahead, blocks = [self._root], []
        while ahead:
            block = ahead.pop()
            ahead += reversed(block.branches)
            blocks += [] if block.branches else [block]
            if block.least_needy and self._cuts:
                least_mib = min([member.needs_mib for member in block.members])
                yield "least need in a block", block.least_needy.needs_mib, least_mib
            if block.summary:
                parts = [each.summary for each in block.branches] + [each.summary for each in block.members]
                known = [part for part in parts if part]
                actual = merged(known).demands.keys() if len(known) == len(parts) else None
                yield "demands in a block", block.summary.demands.keys(), actual
        yield "tree of blocks", blocks, self._blocks

    def _skipping(self, ceiling_mib: int, by: Filter) -> Iterator[Schedulable]:
        skipped: Schedulable | None = None
        ahead = [self._root]
        while ahead:
            block = ahead.pop()
            least_needy = block.least_needy
            if least_needy is not None and least_needy.needs_mib >= ceiling_mib:
                if skipped is None or least_needy.needs_mib < skipped.needs_mib:
                    skipped = least_needy
            elif by.is_on and by.skips(block.summarized(by.summarize)):
                continue
            elif block.branches:
                ahead += reversed(block.branches)
            else:
                block.least_needy = None
                yield from block.members
                block.least_needy = _least_needy(block.members) if self._cuts else None
        if skipped is not None:
            yield skipped

    def _unrank(self, member: Schedulable) -> None:
        which = bisect_right(self._cuts, member.rank) if self._cuts else 0
        block = self._blocks[which]
        at = bisect_left(block.ranks, member.rank)
        del block.ranks[at], block.members[at]
        member.rank = None
        if block.least_needy is member:
            block.least_needy = None
        if block.summary is not None:
            block.forget_summary()
        if not block.members and self._cuts:
            del self._blocks[which], self._cuts[max(which - 1, 0)]
            self._prune(block)

    def _rank_all(self, rank: Rank) -> None:
        for member in self._unranked:
            member.rank = key = rank(member)
            which = bisect_right(self._cuts, key) if self._cuts else 0
            block = self._blocks[which]
            at = bisect_left(block.ranks, key)
            block.ranks.insert(at, key)
            block.members.insert(at, member)
            block.least_needy = None
            if block.summary is not None:
                block.forget_summary()
            if len(block.members) > _MAX_BLOCK:
                self._halve(which)
        self._unranked.clear()

    def _halve(self, which: int) -> None:
        block = self._blocks[which]
        half = len(block.members) // 2
        later = _Block(block.ranks[half:], block.members[half:], [])
        del block.ranks[half:], block.members[half:]
        self._cuts.insert(which, later.ranks[0])
        self._blocks.insert(which + 1, later)
        self._attach(later, block)

    def _attach(self, block: _Block, after: _Block) -> None:
        """Put a new block into the tree, and halve each parent that it overfills."""
        if (parent := after.parent) is None:
            self._root = _Block([], [], [after, block])
            return
        block.parent, branches = parent, parent.branches
        branches.insert(branches.index(after) + 1, block)
        if len(branches) > _MAX_BRANCHES:
            half = len(branches) // 2
            parent.branches = branches[:half]
            self._attach(_Block([], [], branches[half:]), parent)

    def _prune(self, block: _Block) -> None:
        """Take an empty block out of the tree, with the parents that it leaves empty."""
        while block.parent is not None and not block.branches:
            block.parent.branches.remove(block)
            block = block.parent
        while len(self._root.branches) == 1:
            self._root = self._root.branches[0]
            self._root.parent = None


def summary_of(member: Schedulable, summarize: Summarize) -> Summary:
    """A member's summary, which it keeps until its ranking is told to forget that."""
    if member.summary is None:
        member.summary = summarize(member)
    return member.summary


def _least_needy(members: list[Schedulable]) -> Schedulable | None:
    """The member that needs the least, or None if one needs nothing, since their block cannot then be skipped."""
    least = members[0]
    for member in members:
        if not member.needs_mib:
            return None
        if member.needs_mib < least.needs_mib:
            least = member
    return least
