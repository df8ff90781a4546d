"""An order that goes by user: the users in one `Ranking`, and each one's members in another.

A grant moves its user, and none of their applications. The growth benchmark's rows for the default scheduler need that.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from mohair.scheduler.indexes.ranking import Filter, Rank, Ranking, Summarize
from mohair.scheduler.schedulable import Schedulable, Usage
from mohair.scheduler.summary import Summary


class UsersMembers(Schedulable):
    """One user's members, which take one place among the users."""

    def __init__(self, user: Any, rank_within: Rank) -> None:
        super().__init__()
        self.user = user
        self.ranking = Ranking()
        self._rank_within = rank_within

    def first(self) -> Any:
        return self.ranking.first(self._rank_within)

    def candidates(self, ceiling_mib: int, by: Filter) -> Iterable[Any]:
        return self.ranking.candidates(self._rank_within, ceiling_mib, by)

    def summarized(self, summarize: Summarize) -> Summary:
        return self.ranking.summary(self._rank_within, summarize)


class UserRanking:
    """Stands in for a `Ranking` whose members each have a `user`. It has its own keys, and ignores a caller's `rank`.

    `rank_user` is given a `UsersMembers`, and so is whatever summarizes.
    """

    def __init__(self, rank_user: Rank, rank_within: Rank) -> None:
        self.by_user: dict[Usage, UsersMembers] = {}
        self._rank_user = rank_user
        self._rank_within = rank_within
        self._users = Ranking()

    def members(self) -> list[Any]:
        return [member for theirs in self.by_user.values() for member in theirs.ranking.members()]

    def is_summarized(self) -> bool:
        return self._users.is_summarized()

    def put(self, member: Any) -> None:
        """Add a member, or note that its place or its need may have changed."""
        if (theirs := self.by_user.get(member.user)) is None:
            theirs = self.by_user[member.user] = UsersMembers(member.user, self._rank_within)
        theirs.ranking.put(member)
        theirs.summary = None
        self._users.put(theirs)

    def discard(self, member: Any) -> None:
        if (theirs := self.by_user.get(member.user)) is None:
            return
        theirs.ranking.discard(member)
        theirs.summary = None
        if theirs.ranking.is_empty():
            del self.by_user[member.user]
            self._users.discard(theirs)
        else:
            self._users.put(theirs)

    def move(self, user: Usage) -> None:
        """Note that a user's key has changed."""
        if theirs := self.by_user.get(user):
            self._users.put(theirs)

    def forget_summary(self, member: Any) -> None:
        member.summary = None
        if theirs := self.by_user.get(member.user):
            theirs.ranking.forget_summary(member)
            self._users.forget_summary(theirs)

    def first_user(self) -> Any:
        return self._users.first(self._rank_user).user

    def first(self, rank: Rank) -> Any:
        return self._users.first(self._rank_user).first()

    def ordered(self, rank: Rank) -> Iterator[Any]:
        for theirs in self._users.ordered(self._rank_user):
            yield from theirs.ranking.ordered(self._rank_within)

    def summary(self, rank: Rank, summarize: Summarize) -> Summary:
        return self._users.summary(self._rank_user, summarize)

    def users(self, by: Filter) -> Iterable[UsersMembers]:
        """Each user's members in the users' order, but for those that the filter skips."""
        return self._users.candidates(self._rank_user, 1, by)

    def candidates(self, rank: Rank, ceiling_mib: int, by: Filter) -> Iterable[Any]:
        """As `Ranking.candidates`, for one user after another."""
        if len(self.by_user) == 1:
            return next(iter(self.by_user.values())).candidates(ceiling_mib, by)
        return self._user_by_user(ceiling_mib, by)

    def entries(self, rank: Rank) -> Iterator[tuple[str, object, object]]:
        """For validation, each thing that is filed: its name, its value, and what that should be."""
        yield "ranked users", {*self._users.members()}, {*self.by_user.values()}
        yield from self._users.entries(self._rank_user)
        for theirs in self.by_user.values():
            yield from theirs.ranking.entries(self._rank_within)

    def _user_by_user(self, ceiling_mib: int, by: Filter) -> Iterator[Any]:
        for theirs in self.users(by):
            if not (by.is_on and by.skips_member(theirs)):
                yield from theirs.candidates(ceiling_mib, by)
