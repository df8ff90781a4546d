"""Whom a gang reservation lets into the room that it keeps: one application exactly, or any of many at best."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Final

from mohair.model.resources import Resource
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator import starvation
from mohair.scheduler.allocator.demands import Kind
from mohair.scheduler.state import AppPartition, Gang, GangReservation, QueuePartition, SchedulerApp, User
from mohair.scheduler.summary import Summary


class Standing(IntEnum):
    """Which of some applications' demands a reservation may let in, for their place in the order alone."""

    NONE = 0
    GANGS = 1
    ALL = 2


NONE: Final = Standing.NONE
GANGS: Final = Standing.GANGS
ALL: Final = Standing.ALL


class Exemptions:
    """`bars` states the rules. `standing` and `may_pass` follow it clause by clause, for a summary."""

    def __init__(self, accounting: Accounting) -> None:
        self._accounting = accounting
        self._tree = accounting.tree

    def add(self, reservation: GangReservation, apps: Iterable[SchedulerApp]) -> None:
        """Let applications in for as long as the reservation lasts."""
        for app in apps:
            reservation.exempt.add(app)
            self._accounting.cache.note_exempt(app)

    def bars(self, reservation: GangReservation, app_part: AppPartition, gang: Gang | None) -> bool:
        """Whether the application, for this gang or for single containers, must keep out of the reserved room."""
        app, theirs, policy = app_part.app, reservation.gang, self._accounting.policy
        if gang is theirs or app in reservation.exempt or (gang and reservation.queue and gang.serial < theirs.serial):
            return False
        if theirs.is_single and starvation.spares(self._accounting, reservation, app_part):
            return False
        if policy.outranks(app_part, theirs.app_partition) or app_part.user in reservation.filling:
            return False
        if app.daemons and _waits_for_daemon(app_part, reservation):
            return False
        # Preemption would only take this room back from the gang.
        if not reservation.queue and policy.is_owed(app_part.leaf) and self.borrows(theirs):
            return app_part.leaf is theirs.app_partition.leaf
        return app is theirs.app or not self._ends_in_time(app, reservation)

    def standing(self, reservation: GangReservation, summary: Summary, leaf: QueuePartition | None) -> Standing:
        """Whom in a summary their place in the order may let in. No `leaf` means that they are in several."""
        theirs = reservation.gang
        if theirs.is_single:  # Any that outranks it goes before it too.
            return ALL if leaf is None or self._may_go_before(reservation, summary) else NONE
        if self._may_outrank(theirs.app_partition, summary, leaf):
            return ALL
        if reservation.filling and any(self._may_include(summary, user) for user in reservation.filling):
            return ALL
        return GANGS if reservation.queue and summary.oldest_gang < theirs.serial else NONE

    def may_pass(
        self,
        reservation: GangReservation,
        kind: Kind,
        app: SchedulerApp,
        standing: Standing,
        leaf: QueuePartition | None,
    ) -> bool:
        """Whether any with this standing, and the same kind of demand as `app`, may be let in."""
        theirs, policy = reservation.gang, self._accounting.policy
        if kind.may_be_exempt or standing is ALL or (standing is GANGS and kind.is_gang):
            return True
        if theirs.is_single and kind.holds and not starvation.is_clearing(self._accounting, reservation):
            return True
        if not reservation.queue and self.borrows(theirs) and (leaf is None or policy.is_owed(leaf)):
            return leaf is not theirs.app_partition.leaf
        return self._ends_in_time(app, reservation)

    def are_kept_out(self, example: AppPartition, kind: Kind, user: User | None, summary: Summary) -> bool:
        """Whether reservations under limits bar a kind of demand in a summary. `user` is whose it is, if known."""
        for queue in example.leaf.ancestry:
            reservation = queue.gang_reservation
            if not reservation or reservation.user not in (None, user):
                continue
            standing = self.standing(reservation, summary, example.leaf)
            if not self.may_pass(reservation, kind, example.app, standing, example.leaf):
                return True
        return False

    def borrows(self, gang: Gang) -> bool:
        """Whether, once the gang ran, preemption could take its room for another queue."""
        policy = self._accounting.policy
        if policy.preemption_interval_ms is None:
            return False
        return not self._accounting.cache.derived(gang, lambda: policy.is_owed(gang.app_partition.leaf, gang.total))

    def earliest_start_ms(self, reservation: GangReservation) -> int:
        """When the jobs in the way will have made room, if those with no timeout were to end now."""
        return self._accounting.cache.derived(reservation, lambda: self._start_ms(reservation))

    def _may_go_before(self, reservation: GangReservation, summary: Summary) -> bool:
        """Whether any in a summary may be served no later than a starving ask."""
        first: AppPartition = summary.first
        user, starving, is_one_user = first.user, reservation.gang.user, first.user is summary.last.user
        if user is starving:
            return not is_one_user or starvation.goes_before(self._accounting.policy, reservation, first)
        assert first.leaf.by_user
        by_user = first.leaf.by_user.by_user  # Having been summarized, they are ranked.
        return by_user[user].rank < by_user[starving].rank and not (is_one_user and user in reservation.yielding)

    def _may_outrank(self, theirs: AppPartition, summary: Summary, leaf: QueuePartition | None) -> bool:
        policy = self._accounting.policy
        if leaf is None:
            return policy.is_outranked(theirs)
        if leaf.by_user and summary.first.user is not summary.last.user:
            return policy.is_outranked(theirs) and self._may_include(summary, theirs.user)
        return policy.outranks(summary.first, theirs)

    def _may_include(self, summary: Summary, user: User) -> bool:
        """Whether a user's place is among those of a summary, in a leaf that its users share."""
        first: AppPartition = summary.first
        if first.user is summary.last.user:
            return first.user is user
        assert first.leaf.by_user
        by_user = first.leaf.by_user.by_user
        return user in by_user and by_user[first.user].rank <= by_user[user].rank <= by_user[summary.last.user].rank

    def _ends_in_time(self, app: SchedulerApp, reservation: GangReservation) -> bool:
        """Whether an application's timeout says that it will be gone before the gang could start."""
        if not app.timeout_ms:
            return False
        accounting, start_ms = self._accounting, self.earliest_start_ms(reservation)
        if app.ends_ms:
            return app.ends_ms <= start_ms
        if (barred_ms := start_ms - app.timeout_ms + 1) > accounting.now_ms:  # Those behind it may pass from then on.
            accounting.wake_ms = min(accounting.wake_ms or barred_ms, barred_ms)
        return barred_ms > accounting.now_ms

    def _start_ms(self, reservation: GangReservation) -> int:
        if not reservation.queue:
            return max(
                self._when_free(kept, node.free, [(each.app.ends_ms or 0, each.size) for each in node.assignments])
                for node, kept in reservation.room.items()
            )
        in_the_way = [each for each in reservation.queue.all_holders() if reservation.user in (None, each.user)]
        limit, total = self._accounting.policy.limit_on(reservation.gang), reservation.gang.total
        room = limit.limit - limit.used if limit else total
        return self._when_free(total, room, [(each.app.ends_ms or 0, each.used) for each in in_the_way])

    def _when_free(self, needed: Resource, room: Resource, ends: Iterable[tuple[int, Resource]]) -> int:
        """When the room will have grown to what is needed, given when each amount that is in use ends."""
        at_ms = 0
        for ends_ms, size in sorted(ends, key=lambda end: end[0]):
            if self._tree.sizing.fits(needed, room):
                break
            room, at_ms = room + size, ends_ms
        return at_ms


def _waits_for_daemon(app_part: AppPartition, reservation: GangReservation) -> bool:
    """Whether a job asks for a daemon while it has workers in the reservation's way, which may be waiting for that."""
    if not app_part.mib or not any(ask.stays for ask in app_part.asks):
        return False
    nodes = app_part.partition.nodes.by_id.values() if reservation.queue else reservation.room
    return any(each.app_partition is app_part and not each.ask.stays for node in nodes for each in node.assignments)
