"""Finds the next waiting gang that may reserve room, without going through those that may not.

Gangs go by when they asked, but each behind all those that outrank it. A leaf ranks its gangs by user, and the same
summaries that spare a walk spare this search.
"""

from collections.abc import Callable, Iterable
from functools import partial

from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator import demands
from mohair.scheduler.allocator.exemptions import Exemptions
from mohair.scheduler.indexes.ranking import Filter, summary_of
from mohair.scheduler.indexes.user_ranking import UsersMembers
from mohair.scheduler.policy import Policy
from mohair.scheduler.state import AppPartition, Gang, Partition, QueuePartition, User
from mohair.scheduler.summary import Summary

Place = tuple[int, int, int]
Test = Callable[[Gang], bool]


class GangOrder:
    def __init__(self, accounting: Accounting, exemptions: Exemptions) -> None:
        self._accounting = accounting
        self._exemptions = exemptions

    def first_at_limit(self, partition: Partition, may_reserve: Test) -> Gang | None:
        """The first gang that passes the test, which only one at a limit under which nothing is reserved may."""
        policy, settled, found = self._accounting.policy, self._accounting.cache.settled, []
        for leaf in [leaf for leaf in partition.gang_leaves if leaf not in settled]:
            assert leaf.gangs
            by, among = _AtLimit(policy), []
            if any(queue.bounded and not queue.gang_reservation for queue in leaf.ancestry):
                among.append(leaf.gangs.users(by))
            if not leaf.gang_reservation and policy.limits_users(leaf):  # One who holds nothing is within theirs.
                for user in leaf.charged_users:
                    among += [iter([theirs])] if (theirs := leaf.gangs.by_user.get(user)) else []
            if firsts := [gang for users in among if (gang := self._first(users, by, may_reserve, None))]:
                found += firsts
            else:
                settled.add(leaf)
        return min(found, key=self.place, default=None)

    def first_within_limits(self, partition: Partition, may_reserve: Test) -> Gang | None:
        """The first gang that passes the test, which only one that no limit and no other user's turn keeps back may."""
        by, best = _WithinLimits(self._accounting.policy, self._exemptions), None
        leaves = list(partition.gang_leaves)
        for leaf in sorted(leaves, key=self._first_place) if len(leaves) > 1 else leaves:
            assert leaf.gangs
            if best and self._first_place(leaf) > self.place(best):
                break
            if only := _only_user(leaf):
                users = [leaf.gangs.by_user[only]] if only in leaf.gangs.by_user else []
                best = self._first(users, by, may_reserve, best)
            elif may_reserve(head := leaf.gangs.first(self.place)):  # As it mostly does, and that needs no summary.
                best = head
            else:
                best = self._first(leaf.gangs.users(by), by, may_reserve, best)
        return best

    def place(self, gang: Gang) -> Place:
        """A gang's key in the order: that of its asking, or of the last that outranks it."""
        scope, latest = self._accounting.policy.priority_scope(gang.app_partition), gang.serial
        if scope is not None:
            for priority, serials in scope.gang_serials.items():
                if priority > gang.priority and serials[-1] > latest:
                    latest = serials[-1]
        return latest, -gang.priority, gang.serial

    def _first_place(self, leaf: QueuePartition) -> Place:
        assert leaf.gangs
        return self.place(leaf.gangs.first(self.place))

    def _first(self, users: Iterable[UsersMembers], by: Filter, test: Test, best: Gang | None) -> Gang | None:
        """The first of these users' gangs that passes the test, or else `best` if that is earlier."""
        for theirs in users:
            if best and self.place(theirs.first()) > self.place(best):
                break
            for gang in theirs.candidates(1, by):
                if by.admits(summary_of(gang, by.summarize)) and test(gang):
                    best = min(best or gang, gang, key=self.place)
                    break
        return best


class _AtLimit(Filter):
    """Admits gangs of which one may be at a limit under which nothing is reserved."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(partial(demands.summarize, policy))
        self.is_on = True
        self._policy = policy

    def admits(self, summary: Summary) -> bool:
        largest = [gang for demand, gang in summary.demands.items() if demand.kind.is_excess]
        least = [gang for demand, gang in summary.demands.items() if not demand.kind.is_excess]
        leaf: QueuePartition = summary.first.app_partition.leaf
        fits = self._policy.tree.sizing.fits
        for queue in leaf.ancestry:
            if queue.bounded:
                room = queue.maximum - queue.used
                if not queue.gang_reservation and not all(fits(gang.total, room) for gang in largest):
                    return True
                if queue.gang_reservation and not any(fits(gang.total, room) for gang in least):
                    return False
        if leaf.gang_reservation or summary.first.user is not summary.last.user:
            return False
        return any(map(self._policy.limit_on, largest))


class _WithinLimits(Filter):
    """Admits gangs of which one may be kept back by no limit, no reservation under one, and no other user's turn."""

    def __init__(self, policy: Policy, exemptions: Exemptions) -> None:
        super().__init__(partial(demands.summarize, policy))
        self.is_on = True
        self._policy = policy
        self._exemptions = exemptions

    def admits(self, summary: Summary) -> bool:
        first: Gang = summary.first
        user = first.user if first.user is summary.last.user else None
        if user and waits_for_turn(first.app_partition):
            return False
        of_apps = Summary(summary.demands, first.app_partition, summary.last.app_partition, summary.oldest_gang)
        for demand, gang in summary.demands.items():
            if demand.kind.is_excess or self._exemptions.are_kept_out(gang.app_partition, demand.kind, user, of_apps):
                continue
            if not (
                self._policy.limit_on(gang) if user else self._policy.maximum_against(gang.app_partition, gang.total)
            ):
                return True
        return False


def waits_for_turn(app_part: AppPartition) -> bool:
    """Whether the user who is next has waited through a gang of this user's or, holding nothing, through anyone's."""
    leaf = app_part.leaf
    if not leaf.by_user:
        return False
    first: User = leaf.by_user.first_user()
    if first is app_part.user:
        return False
    return _only_user(leaf) is not None or first.waiting_since <= app_part.user.gang_started_at


def _only_user(leaf: QueuePartition) -> User | None:
    """The user who is next, if they hold nothing and have waited through a gang, so that all others wait for them."""
    if not leaf.by_user:
        return None
    first: User = leaf.by_user.first_user()
    return first if not first.mib and first.changed_at <= leaf.gang_started_at else None
