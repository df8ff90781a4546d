"""Every change to who asks for what and who holds what."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Container, Iterable
from operator import attrgetter

from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.policies.base import Policy
from mohair.scheduler.state import (
    AppPartition,
    Assignment,
    Gang,
    PendingAsk,
    Schedulable,
    SchedulerApp,
    SchedulerNode,
    Usage,
    User,
)
from mohair.scheduler.tree import Tree

TAGGED_GANG = "mohair.gang"
MASTER_KEY = AskKey(allocation_id=-2)  # No ask has this id.
_BY_KEY = attrgetter("key")


class Accounting:
    """`changed` says that a search may find something, and a new `epoch` voids what searches have learnt.

    `version` rises with every grant and release. `freed` are the held hosts on which room has come free.
    `wake_ms` is when an ask will next stop waiting for a host that it prefers.
    """

    def __init__(self, tree: Tree, policy: Policy) -> None:
        self.tree = tree
        self.policy = policy
        self.now_ms = 0
        self.changed = False
        self.epoch = 1
        self.version = 0
        self.wake_ms: int | None = None
        self.freed: dict[SchedulerNode, None] = {}
        self.pace: Callable[[Assignment], bool] | None = None
        self._serial = -1

    def unsettle(self) -> None:
        """Something has changed that may help anyone."""
        self.epoch += 1
        self.changed = True

    def shift_time(self, by_ms: int) -> None:
        if self.wake_ms is not None:
            self.wake_ms += by_ms
        for app in {each.app for root in self.tree.root.partitions.values() for each in root.all_apps()}:
            if app.ends_ms is not None:
                app.ends_ms += by_ms
            for ask in app.asks.values():
                ask.since_ms += by_ms
            for app_partition in app.partitions.values():
                self._add_pending(app_partition, 0)  # Its end time is part of its equivalence class.
        self.version += 1
        self.unsettle()

    def app_partition(self, app: SchedulerApp, label: str) -> AppPartition:
        if not (app_partition := app.partitions.get(label)):
            self.tree.partition(label)
            share = app.queue.partitions[label]
            user = share.users[app.user] = share.users.get(app.user) or User(app.user)
            user.app_count += 1
            app_partition = app.partitions[label] = AppPartition(app, share, user)
            share.apps[app_partition] = None
        return app_partition

    def unseat(self, app: SchedulerApp, keep: Container[str] = ()) -> None:
        """Remove an application from every partition but those to `keep`. It must use and ask for nothing there."""
        for label in [label for label in app.partitions if label not in keep]:
            app_partition = app.partitions.pop(label)
            del app_partition.leaf.apps[app_partition]
            app_partition.user.app_count -= 1
            if not app_partition.user.app_count:
                del app_partition.leaf.users[app.user]

    def update(self, app: SchedulerApp, asks: Iterable[Ask]) -> None:
        before_mib: dict[PendingAsk, int] = {}
        has_gangs = app.first_gang > 0
        for ask in asks:
            if not (demand := app.asks.get(ask.key)):
                demand = app.asks[ask.key] = PendingAsk(ask.key, ask.size, self.app_partition(app, ask.label))
            before_mib.setdefault(demand, demand.pending_mib)
            has_gangs = has_gangs or bool(ask.key.gang)
            if ask.location == ANYWHERE:
                wanted = max(ask.count, 0)
                if demand.reservations:
                    same = ask.size == demand.size and ask.label == demand.app_partition.leaf.partition.label
                    self.trim_holds(demand, wanted if same else 0)
                if not demand.count:
                    demand.since_ms = self.now_ms
                demand.app_partition = self.app_partition(app, ask.label)
                demand.size, demand.count, demand.spread, demand.rule = ask.size, wanted, ask.spread, ask.rule
            if ask.location != ANYWHERE or demand.closed or not ask.relax_locality:
                demand.locate(ask)
            if not demand.count and not demand.preferred:
                del app.asks[ask.key]
        app_partition = app.partitions.get(app.label)
        if app_partition and len(app.partitions) == 1 and app.admitted and not (has_gangs or app_partition.gangs):
            self._amend(app_partition, before_mib)
        else:
            self.review(app)

    def ask_for_master(self, app: SchedulerApp) -> None:
        assert app.master_size
        app_partition = self.app_partition(app, app.master_label)
        demand = PendingAsk(MASTER_KEY, app.master_size, app_partition, for_master=True)
        demand.count, demand.since_ms = 1, self.now_ms
        for location, relaxed in app.master_places:
            demand.locate(Ask(MASTER_KEY, demand.size, 1, location, relaxed))
        app.asks[MASTER_KEY] = demand
        self.review(app)

    def withdraw(self, app: SchedulerApp) -> None:
        for demand in app.asks.values():
            self.trim_holds(demand, 0)
            demand.count = 0
        app.asks.clear()
        app.blacklist.clear()
        self.review(app)

    def review(self, app: SchedulerApp) -> None:
        """Work out afresh what each of its seats is waiting for."""
        for app_partition in app.partitions.values():
            for demand in app_partition.all_asks():
                app_partition.leaf.ask_index.forget(demand)
            wanted = (
                [d for d in app.asks.values() if d.count and d.app_partition is app_partition] if app.admitted else []
            )
            app_partition.asks = sorted(wanted, key=_BY_KEY)
            if app.first_gang or app_partition.gangs or any(demand.key.gang for demand in wanted):
                self._form_gangs(app_partition)
            wanted = app_partition.all_asks()
            for demand in wanted:
                app_partition.leaf.ask_index.note(demand)
            self._add_pending(app_partition, sum(demand.pending_mib for demand in wanted) - app_partition.pending_mib)
        self.changed = True

    def grant(
        self,
        demand: PendingAsk,
        host: SchedulerNode,
        app_partition: AppPartition,
        gang: dict[Assignment, None] | None = None,
    ) -> Assignment:
        """`seat` is the demand's own, unless it is borrowing in another partition."""
        placement = self.lodge(demand, host, app_partition, gang)
        if demand.preferred:
            for location in (*host.names, host.rack):
                if (left := demand.preferred.pop(location, 0) - 1) > 0:
                    demand.preferred[location] = left
        self.settle(demand, app_partition, 1)
        return placement

    def lodge(
        self,
        demand: PendingAsk,
        host: SchedulerNode,
        app_partition: AppPartition,
        gang: dict[Assignment, None] | None = None,
    ) -> Assignment:
        """The first half of a grant, which takes the room on the host."""
        placement = Assignment(app_partition, host, demand, self._next_serial(), gang)
        host.assignments[placement] = None
        if self.pace and gang is None:
            host.cordoned = self.pace(placement)
        self._charge_host(placement, 1)
        return placement

    def settle(self, demand: PendingAsk, app_partition: AppPartition, count: int) -> None:
        """The second half, which charges the queues, and so is best done for many containers at once."""
        app, asking = app_partition.app, demand.app_partition
        self._charge_app_partition(app_partition, demand.size, count)
        self._add_pending(asking, -demand.size.memory_mib * count)
        demand.count -= count
        if demand.reservations:
            self.trim_holds(demand, demand.count)
        if not demand.count:
            if demand in asking.asks:  # A gang's members are not.
                asking.asks.remove(demand)
            asking.leaf.ask_index.forget(demand)
            if not demand.preferred or demand.for_master:
                del app.asks[demand.key]
        if app.timeout_ms and app.ends_ms is None and not demand.for_master:
            app.ends_ms = self.now_ms + app.timeout_ms

    def occupy(self, demand: PendingAsk, host: SchedulerNode, gang: dict[Assignment, None] | None) -> Assignment:
        """For a container that runs already, and that nobody is asking for."""
        placement = Assignment(demand.app_partition, host, demand, self._next_serial(), gang)
        host.assignments[placement] = None
        if gang is not None:
            gang[placement] = None
        self.charge(placement, 1)
        return placement

    def release(self, placement: Assignment) -> None:
        host = placement.node
        del host.assignments[placement]
        if placement.gang is not None:
            del placement.gang[placement]
        self.charge(placement, -1)
        if host.reservation:
            self.freed[host] = None
        if placement.size.named or placement.ask.for_master or self.policy.unsteady:
            self.policy.unsteady = False
            self.epoch += 1
        self.changed = True

    def resize(self, placement: Assignment, size: Resource) -> None:
        self.charge(placement, -1)
        placement.size = size
        self.charge(placement, 1)
        if placement.node.reservation:
            self.freed[placement.node] = None
        self.unsettle()

    def hold(self, demand: PendingAsk, host: SchedulerNode) -> None:
        host.reservation = hold = Assignment(demand.app_partition, host, demand, self._next_serial(), None)
        demand.reservations[hold] = demand.app_partition.leaf.partition.reservations.setdefault(hold.size, {})[hold] = (
            None
        )
        self._charge_hold(hold, 1)

    def unhold(self, hold: Assignment) -> None:
        hold.node.reservation = None
        by_size = hold.app_partition.leaf.partition.reservations
        del hold.ask.reservations[hold], by_size[hold.size][hold]
        if not by_size[hold.size]:
            del by_size[hold.size]
        self._charge_hold(hold, -1)
        self.changed = True

    def trim_holds(self, demand: PendingAsk, keep: int) -> None:
        while len(demand.reservations) > keep:
            self.unhold(next(reversed(demand.reservations)))

    def charge(self, placement: Assignment, sign: int) -> None:
        self._charge_host(placement, sign)
        self._charge_app_partition(placement.app_partition, placement.size, sign)

    def _amend(self, app_partition: AppPartition, before_mib: dict[PendingAsk, int]) -> None:
        """What `review` would do, for a seat with no gangs, without going through the demands that are as they were."""
        more_mib = 0
        for demand, mib in before_mib.items():
            more_mib += demand.pending_mib - mib
            if demand.count:
                app_partition.leaf.ask_index.note(demand)
                if not mib:
                    insort(app_partition.asks, demand, key=_BY_KEY)
            elif mib:
                app_partition.leaf.ask_index.forget(demand)
                app_partition.asks.remove(demand)
        self._add_pending(app_partition, more_mib)
        self.changed = True

    def _next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def _charge_host(self, placement: Assignment, sign: int) -> None:
        host, size, demand = placement.node, placement.size, placement.ask
        host.mib -= sign * size.memory_mib
        host.vcores -= sign * size.vcores
        if size.named:
            host.named -= Resource(named=size.named) * sign
        placement.app_partition.leaf.partition.nodes.reindex(host)
        if demand.for_master:
            self._charge_master(placement, sign)
        elif demand.rule:
            self.tree.tags.count(placement.app, host, demand.rule.tags, sign)
        self.version += 1

    def _charge_app_partition(self, app_partition: AppPartition, size: Resource, times: int) -> None:
        mib, vcores = times * size.memory_mib, times * size.vcores
        app_partition.mib += mib
        app_partition.vcores += vcores
        self._charge_line(app_partition, mib, vcores)
        if size.named:
            _charge_named([app_partition, app_partition.user, *app_partition.leaf.ancestry], size * times)

    def _charge_hold(self, hold: Assignment, sign: int) -> None:
        app_partition, size = hold.app_partition, hold.size * sign
        charged = size if self.policy.charges_holds else NOTHING
        app_partition.reservation_count += sign
        app_partition.user.reservation_count += sign
        app_partition.reserved += size
        self._charge_line(app_partition, charged.memory_mib, charged.vcores)
        if charged.named:
            _charge_named([app_partition.user, *app_partition.leaf.ancestry], charged)
        app_partition.leaf.partition.nodes.reindex(hold.node)

    def _charge_line(self, app_partition: AppPartition, mib: int, vcores: int) -> None:
        """Charges its user and its queues, and voids what searches have learnt of them."""
        app_partition.user.mib += mib
        app_partition.user.vcores += vcores
        below: Schedulable = app_partition
        for share in app_partition.leaf.ancestry:
            share.mib += mib
            share.vcores += vcores
            if below.rank is not None and (share.ranks_by_use or below.needs_mib):
                share.waiting.put(below)
            below.needs_mib = 0
            below = share
        below.needs_mib = 0

    def _charge_master(self, placement: Assignment, sign: int) -> None:
        app, size = placement.app, placement.size * sign
        app.master = placement if sign > 0 else None
        placement.node.masters += size
        for share in placement.app_partition.leaf.ancestry:
            share.masters += size
        if app.worker_headroom:
            for share in self.app_partition(app, app.label).leaf.ancestry:
                share.worker_headrooms += Counter({app.worker_headroom: sign})

    def _add_pending(self, app_partition: AppPartition, mib: int) -> None:
        app_partition.user.pending_mib += mib
        below: Schedulable = app_partition
        reorders = self.policy.ranks_by_pending
        for share in app_partition.leaf.ancestry:
            below.pending_mib += mib
            if not below.pending_mib:
                share.waiting.discard(below)
            elif reorders or below.needs_mib or below.pending_mib == mib:
                share.waiting.put(below)
            below.needs_mib = 0
            below = share
        below.needs_mib = 0
        below.pending_mib += mib

    def _form_gangs(self, app_partition: AppPartition) -> None:
        """Moves gangs' members out of the seat's demands."""
        members = gang_members(app_partition.asks, app_partition.app.first_gang)
        app_partition.asks = [
            d for d in app_partition.asks if not d.key.gang and (d.for_master or not app_partition.app.first_gang)
        ]
        partition = app_partition.leaf.partition
        for name in [name for name, gang in app_partition.gangs.items() if not _is_still(gang, members.get(name))]:
            gone = app_partition.gangs.pop(name)
            del partition.gangs[gone], partition.alike[gone.likeness][gone]
            if not partition.alike[gone.likeness]:
                del partition.alike[gone.likeness]
        for name in members:
            if name not in app_partition.gangs:
                gang = app_partition.gangs[name] = Gang(name, app_partition, self._next_serial(), members[name])
                gang.likeness = _likeness(gang)
                partition.gangs[gang] = partition.alike.setdefault(gang.likeness, {})[gang] = None


def _charge_named(accounts: list[Usage], amount: Resource) -> None:
    named = Resource(named=amount.named)
    for account in accounts:
        total = account.named + named
        account.named = total if total.named else NOTHING


def _is_still(gang: Gang, members: list[tuple[PendingAsk, int]] | None) -> bool:
    """A demand may have been given a new size, and be the same demand."""
    return gang.members == members and gang.sizes == [demand.size for demand, _ in gang.members]


def _likeness(gang: Gang) -> object:
    app_partition, app = gang.app_partition, gang.app_partition.app
    if app_partition.mib or app.timeout_ms or app.blacklist or any(demand.closed for demand, _ in gang.members):
        return gang.serial
    return app_partition.user, *[(demand.size, count, demand.spread) for demand, count in gang.members]


def gang_members(demands: Iterable[PendingAsk], first_gang: int) -> dict[str, list[tuple[PendingAsk, int]]]:
    """Each gang among the demands. That of the first `first_gang` workers exists once so many are wanted."""
    gangs: dict[str, list[tuple[PendingAsk, int]]] = {}
    first, lacking = [], first_gang
    for demand in demands:
        if demand.key.gang:
            gangs.setdefault(demand.key.gang, []).append((demand, demand.count))
        elif lacking and not demand.for_master:
            first.append((demand, min(demand.count, lacking)))
            lacking -= first[-1][1]
    return gangs | {TAGGED_GANG: first} if first and not lacking else gangs
