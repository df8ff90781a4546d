"""Works out what each application in a leaf is to lose to the others there, for their priority or their user's limit.

The rules are those of Hadoop 3.5.0's FifoIntraQueuePreemptionPlugin. Masters are left out of every amount.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from heapq import merge
from itertools import takewhile
from typing import Any

from mohair.model.queues import CapacityPreemption
from mohair.model.resources import NOTHING, Resource, excess
from mohair.scheduler.floats import f32
from mohair.scheduler.policies.capacity.asked import UserAsks
from mohair.scheduler.policies.capacity.calculator import Calculator
from mohair.scheduler.policies.capacity.ideal import UserLimit
from mohair.scheduler.preemption import pending
from mohair.scheduler.state import AppPartition, Assignment, QueuePartition, User, precedence, total_size


def _master(app_part: AppPartition) -> Resource:
    master = app_part.app.master
    return master.size if master and master.app_partition is app_part else NOTHING


def _first(user: User) -> AppPartition:
    return next(iter(user.apps))


class IntraQueue:
    """One round's account of one leaf. `chosen` has each application's victims so far, which are to go anyway."""

    def __init__(
        self,
        leaf: QueuePartition,
        settings: CapacityPreemption,
        calculator: Calculator,
        user_limit: UserLimit,
        chosen: Mapping[AppPartition, Iterable[Assignment]],
        waiting: Collection[UserAsks],
    ) -> None:
        self._leaf = leaf
        self._settings = settings
        self._calculator = calculator
        self.limits_first = settings.intra_queue_order == "userlimit_first"
        self._waiting = waiting
        self._held = {each: each.used - _master(each) - total_size(chosen.get(each, ())) for each in leaf.holders}
        self._masters: defaultdict[User, Resource] = defaultdict(Resource)
        self._user_held: defaultdict[User, Resource] = defaultdict(Resource)
        for app_part, held in self._held.items():
            self._masters[app_part.user] += _master(app_part)
            self._user_held[app_part.user] += held
        self.limit = cache(lambda user: user_limit(_first(user)))

    def losses(self, to_others: Resource, budget: Resource) -> dict[AppPartition, Resource]:
        """What applications are to lose, the last served first, in a leaf that loses `to_others` already."""
        calculator, leaf = self._calculator, self._leaf
        order = sorted(leaf.holders, key=self._rank)
        ideals = self._ideals(order, leaf.used - to_others - sum(self._masters.values(), NOTHING))
        most = leaf.guarantee.scaled(f32(self._settings.intra_queue_limit))
        left = calculator.lesser(most - to_others if calculator.is_less(to_others, most) else NOTHING, budget)
        margin = leaf.partition.nodes.sizing.minimum if self.limits_first else NOTHING
        surpluses: dict[AppPartition, Resource] = {}
        for app_part in reversed(order):
            surplus = calculator.lesser(excess(self._held[app_part] - ideals.get(app_part, NOTHING), margin), left)
            if calculator.is_positive(surplus):
                surpluses[app_part], left = surplus, excess(left, surplus)
        losses = dict.fromkeys(surpluses, NOTHING)
        spent: set[User] = set()
        for app_part, ideal in ideals.items():
            lack = ideal - self._held.get(app_part, NOTHING)
            for other, surplus in surpluses.items():
                if calculator.is_positive(lack):
                    offer = self._offer(other, app_part, surplus - losses[other], spent)
                    if calculator.is_positive(offer):
                        taken = calculator.lesser(lack, offer)
                        losses[other], lack = losses[other] + taken, lack - taken
        return {app_part: loss for app_part, loss in losses.items() if calculator.is_positive(loss)}

    def _rank(self, app_part: AppPartition) -> Any:
        if not (self.limits_first and self._leaf.ranks_by_use):
            return precedence(app_part.app)
        user = app_part.user
        of_user = self._calculator.measure(user.used - self._masters[user]), _first(user).app.serial
        return of_user, app_part.mib, app_part.app.serial

    def _ideals(self, holders: list[AppPartition], room: Resource) -> dict[AppPartition, Resource]:
        """Hand the leaf's room out afresh: to each application in order all that it wants, within its user's limit."""
        calculator, ideals = self._calculator, {}
        allowed: dict[User, Resource] = {}
        spent: set[User] = set()
        for app_part in merge(holders, self._idle(spent), key=self._rank):
            if not calculator.is_positive(room):
                break
            if self._settings.intra_queue_conservative and not calculator.has_each(room):
                break
            if (user := app_part.user) not in allowed:
                allowed[user] = self.limit(user) - self._masters[user]
            if calculator.is_positive(allowed[user]):
                wanted = calculator.lesser(
                    self._held.get(app_part, NOTHING) + pending(app_part, NOTHING), allowed[user]
                )
                ideal = ideals[app_part] = calculator.lesser(room, wanted)
                allowed[user] -= ideal
                room = excess(room, ideal)
            else:
                spent.add(user)
        return ideals

    def _idle(self, spent: set[User]) -> Iterator[AppPartition]:
        """In order, those that hold nothing and ask for single containers, each user's until that user is `spent`."""

        def of_user(theirs: UserAsks) -> Iterator[AppPartition]:
            entries = theirs.apps
            if self.limits_first and self._leaf.ranks_by_use and entries[0][0][0] != entries[-1][0][0]:
                entries = sorted(entries, key=lambda entry: entry[1].app.serial)  # Priorities do not count here.
            idle = (app_part for _, app_part in entries if app_part not in self._held)
            return takewhile(lambda _: theirs.user not in spent, idle)

        return merge(*map(of_user, self._waiting), key=self._rank)

    def _offer(self, giver: AppPartition, taker: AppPartition, surplus: Resource, spent: set[User]) -> Resource:
        """How much of its surplus one application may lose to another. `spent` users have lost all over their limit."""
        calculator, user = self._calculator, giver.user
        if not calculator.is_positive(surplus):
            return NOTHING
        if user is taker.user:
            return surplus if giver.app.priority < taker.app.priority else NOTHING
        limit = self.limit(user) - self._masters[user]
        if not calculator.is_less(limit, user.used - self._masters[user]):
            return NOTHING if self.limits_first else surplus
        over = NOTHING if user in spent else self._user_held[user] - limit
        if giver.app.priority != taker.app.priority or not calculator.is_less(over, surplus):
            return surplus
        spent.add(user)
        return over
