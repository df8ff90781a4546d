"""Puts into two sentences what an application is waiting for. It only reads, and only when asked."""

from collections.abc import Callable
from typing import NamedTuple

from mohair.model.constraints import UNCONSTRAINED
from mohair.model.requests import ANYWHERE
from mohair.model.resources import NOTHING, Resource, beside, lesser
from mohair.model.units import count_of, format_mib, format_ms
from mohair.scheduler import feasibility
from mohair.scheduler.accounting import TAGGED_GANG, Accounting
from mohair.scheduler.admission import Admission
from mohair.scheduler.allocator import worker_headroom
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.explain.pending_reason import limit_against
from mohair.scheduler.explain.phrases import holders, holders_on, listed, places, scarce_type
from mohair.scheduler.policies.base import Limit
from mohair.scheduler.state import (
    AppPartition,
    Gang,
    GangReservation,
    PendingAsk,
    QueuePartition,
    SchedulerApp,
    SchedulerNode,
)


class Reason(NamedTuple):
    """`remedy` follows the words "It starts"."""

    cause: str
    remedy: str

    def waiting_for(self, what: str) -> str:
        return f"Waiting for {what}: {self.cause}. It starts {self.remedy}."


class Why:
    def __init__(self, accounting: Accounting, admission: Admission, turns: Backfill) -> None:
        self._accounting = accounting
        self._admission = admission
        self._turns = turns
        self._said: dict[object, str] = {}
        self._said_at = (0, 0)

    def explain(self, app: SchedulerApp) -> str:
        """Empty if it waits for nothing."""
        if not app.running:
            return self._running_limit(app).waiting_for("a place among the running applications")
        if not app.admitted:
            app_partition, limit = app.partitions[app.master_label], self._accounting.policy.admission_limit(app)
            stale = Reason("its queue's limit on masters was reached", "when another application there ends")
            return (self._master_limit(app_partition, limit) if limit else stale).waiting_for(
                f"its master ({app.master_size})"
            )
        for label, app_partition in app.partitions.items():
            if app_partition.pending_mib and not app_partition.leaf.partition.nodes.by_id:
                which = f"with the label {label}" if label else "without a label"
                return Reason("the cluster has none", "when one joins").waiting_for(f"a node {which}")
            for gang in app_partition.gangs.values():
                return self._gang(gang).waiting_for(feasibility.describe(gang.members))
            for demand in app_partition.asks:
                workers = f"{count_of(demand.count, 'container')} ({demand.size}{' each' * (demand.count > 1)})"
                return self._demand(demand).waiting_for(f"its master ({demand.size})" if demand.for_master else workers)
        if (size := app.first_gang) and (asked := sum(demand.count for demand in app.asks.values())):
            cause = (
                f"the tag {TAGGED_GANG}={size} makes its first {size} workers a gang, and it has asked for only {asked}"
            )
            return Reason(cause, "when it asks for the rest, or with a lower tag").waiting_for("its master to ask")
        return ""

    def _running_limit(self, app: SchedulerApp) -> Reason:
        queue, limit = self._admission.running_limit(app.queue, app.user) or (None, 0)
        setting = self._accounting.policy.running_setting(queue, app.user)
        count = queue.running if queue else self._admission.running_by_user[app.user]

        def running() -> str:
            app_partitions = (
                app_partition
                for share in (queue or self._accounting.tree.root).partitions.values()
                for app_partition in share.all_apps()
            )
            ids = {str(s.app.id) for s in app_partitions if s.app.running and (queue or s.user.name == app.user)}
            return f" ({listed(sorted(ids), len(ids))})" if ids else ""

        whose = f"the queue {queue.spec.path}" if queue else f"the user {app.user}"
        names = self._once(("running", queue or app.user), running)
        return Reason(
            f"{setting} is {limit}, and {whose} has {count} running{names}", "when one ends, or the limit is raised"
        )

    def _master_limit(self, app_partition: AppPartition, limit: Limit) -> Reason:
        def masters() -> str:
            app_partitions = (
                each for each in app_partition.leaf.apps if not limit.per_user or each.user is app_partition.user
            )
            return holders((each.app, each.app.master.size) for each in app_partitions if each.app.master)

        whose = f"{app_partition.user.name}'s masters" if limit.per_user else "masters"
        names = self._once(("masters", app_partition.user if limit.per_user else app_partition.leaf), masters)
        return Reason(
            f"{limit.setting} is {limit.value}, so {whose} in {app_partition.leaf.queue.spec.path} may hold "
            f"{self._amount(limit.limit)}, and they hold {self._amount(limit.used)}{names}",
            "when one of those ends, or the limit is raised" if limit.used != NOTHING else "when the limit is raised",
        )

    def _limit(self, app_partition: AppPartition, size: Resource, share: QueuePartition, limit: Limit) -> Reason:
        path, total = share.queue.spec.path, share.partition.nodes.capacity
        most = lesser(limit.limit, total)
        if limit.per_user:
            user = app_partition.user.name
            rule = f"{limit.setting} is {limit.value}, so {user} may have {self._amount(most)} in {path}"
        else:
            whole = f"the nodes labelled {label}" if (label := share.partition.label) else "the cluster"
            part = self._accounting.tree.sizing.shares(most, total)[-1]
            rule = f"{limit.setting} lets {path} have {self._amount(most)} ({part:.0%} of {whole})"
        names = self._holders_in(share, scarce_type(size, most - limit.used), app_partition if limit.per_user else None)
        return Reason(
            f"{rule}, and {self._amount(limit.used)} is in use{names}",
            "when some of that is freed, or the limit is raised",
        )

    def _gang(self, gang: Gang) -> Reason:
        app_partition, partition = gang.app_partition, gang.app_partition.leaf.partition
        if never := feasibility.obstacle(self._accounting, app_partition, gang.members):
            return Reason(never, "when nodes join, or the limit is raised")
        if turn := self._turns.queue_turn_against(app_partition, gang):
            return self._behind(turn)
        if obstacle := self._turns.limit_on(gang):
            return self._limit(app_partition, gang.total, *obstacle)
        if partition.gang_reservation and partition.gang_reservation.gang is not gang:
            return self._behind(partition.gang_reservation)
        if not partition.gang_reservation:
            return Reason("it does not fit beside its application's other containers", "when enough of those end")
        earmarks = partition.gang_reservation.earmarks
        blocked = [host for host, earmark in earmarks.items() if not partition.nodes.has_room(host, earmark)]
        scarce = {scarce_type(earmarks[host], host.free) for host in blocked}
        return Reason(
            f"it needs {self._amount(gang.total)} at once, and {self._amount(self._free(app_partition))} is free. "
            f"It is its turn, so room on {count_of(len(earmarks), 'node')} is being kept for it",
            f"when enough of what runs there has ended{holders_on(blocked, app_partition, scarce)}"
            + ", and no queue under its share wants that room" * self._turns.borrows(gang),
        )

    def _behind(self, turn: GangReservation) -> Reason:
        gang, left_ms = turn.gang, self._turns.earliest_start_ms(turn) - self._accounting.now_ms
        gap = f", or now if its --timeout were under {format_ms(left_ms)}" if left_ms > 0 else ""
        what = feasibility.describe(gang.members)
        cause = f"it is the turn of {gang.app_partition.app.id}, and room is being kept for {what}"
        return Reason(cause, f"once that has started{gap}")

    def _demand(self, demand: PendingAsk) -> Reason:
        app_partition, size, policy, sizing = (
            demand.app_partition,
            demand.size,
            self._accounting.policy,
            self._accounting.tree.sizing,
        )
        hosts = app_partition.leaf.partition.nodes
        if demand.for_master and (limit := policy.master_limit(app_partition, size)):
            return self._master_limit(app_partition, limit)
        if turn := self._turns.queue_turn_against(app_partition):
            return self._behind(turn)
        if obstacle := limit_against(self._accounting, demand):
            return self._limit(app_partition, size, *obstacle)
        if not (allowed := [host for host in hosts.by_id.values() if demand.permits(host)]):
            if all(host.full_capacity for host in hosts.by_id.values()):
                return Reason("every node that it could use is draining", "when another joins, or a drain is undone")
            if demand.rule and demand.rule.constraint != UNCONSTRAINED:
                cause = f"its placement constraint needs {demand.rule.constraint}, and it may use none such"
                return Reason(cause, "when tagged containers start or end so that there is one, or a node joins")
            rule = f"it insists on {places(demand)}" if demand.closed else "it has blacklisted every node"
            return Reason(f"{rule}, and no node that it allows is running", "when one joins, or the ask is relaxed")
        if not (large := [host for host in allowed if sizing.fits(size, host.capacity)]):
            return Reason("no one node that it may use is so large", "when a larger node joins")
        roomy = [host for host in large if hosts.has_room(host, size)]
        return self._despite_room(demand, roomy) if roomy else self._no_room(demand, large)

    def _despite_room(self, demand: PendingAsk, roomy: list[SchedulerNode]) -> Reason:
        app_partition, policy, sizing = demand.app_partition, self._accounting.policy, self._accounting.tree.sizing
        if (turn := app_partition.leaf.partition.gang_reservation) and not self._turns.earmarks_against(
            app_partition
        ).keys().isdisjoint(roomy):
            return self._behind(turn)
        if all(host.reservation for host in roomy) and (hold := roomy[0].reservation):
            cause = f"{hold.node.id} has room, but is held for a larger container ({hold.size}) of {hold.app.id}"
            return Reason(cause, "once that has started")
        on_hosts = (worker_headroom.kept_on_hosts(demand, host, sizing) for host in roomy)
        if demand.for_master and not (worker_headroom.kept_in_queues(demand, sizing) and any(on_hosts)):
            remedy = f"when another job has ended{self._holders_in(app_partition.leaf.ancestry[-1])}"
            return Reason("one more master would leave no room for a job's workers", remedy)
        if demand.preferred and ANYWHERE not in demand.closed:
            return Reason(f"it prefers {places(demand)}, where there is no room", "elsewhere within two seconds")
        for share in app_partition.leaf.ancestry:
            first = min(
                share.waiting.members(), key=policy.rank_app_partition if share.queue.spec.leaf else policy.rank_share
            )
            if first is not app_partition and first not in app_partition.leaf.ancestry:
                ahead = first.app.id if isinstance(first, AppPartition) else f"the queue {first.queue.spec.path}"
                return Reason(
                    f"the free room is kept for {ahead}, which is served first and needs more", "once that has started"
                )
        return Reason(
            "the free room is counted towards larger containers for which nodes are held", "once those have started"
        )

    def _no_room(self, demand: PendingAsk, hosts: list[SchedulerNode]) -> Reason:
        app_partition, sizing = demand.app_partition, self._accounting.tree.sizing
        partition, free = app_partition.leaf.partition, self._free(app_partition)
        scarce = {scarce_type(demand.size, host.free) for host in hosts}
        if demand.closed or len(hosts) < len(partition.nodes.by_id):
            rule = f"it insists on {places(demand)}, and " if demand.closed else ""
            if demand.rule and demand.rule.constraint != UNCONSTRAINED:
                rule = f"its placement constraint needs {demand.rule.constraint}, and "
            names = holders_on(hosts, app_partition, scarce)
            cause = f"{rule}there is no room on the {count_of(len(hosts), 'node')} it can use{names}"
        elif sizing.fits(demand.size, free):
            best = max(hosts, key=lambda host: sizing.how_many(demand.size, host.free * 100))
            cause = (
                f"{self._amount(free)} is free, but fragmented over {count_of(len(hosts), 'node')}; "
                f"the most on one is {self._amount(best.free)}, on {best.id}{holders_on([best], app_partition, scarce)}"
            )
        else:
            where = f"the nodes labelled {partition.label} have" if partition.label else "the cluster has"
            names = self._holders_in(app_partition.leaf.ancestry[-1], scarce_type(demand.size, free))
            cause = f"{where} {self._amount(free)} free of {self._amount(partition.nodes.capacity)}{names}"
        held = f" ({next(iter(demand.reservations)).node.id} is held for it)" if demand.reservations else ""
        preempts = self._accounting.policy.preemption_hint(app_partition.leaf, demand.size)
        return Reason(cause, f"when enough is freed on one node{held}{preempts}")

    def _free(self, app_partition: AppPartition) -> Resource:
        return sum((host.free for host in app_partition.leaf.partition.nodes.by_id.values()), NOTHING)

    def _amount(self, amount: Resource) -> str:
        """Without the vcores where those are not counted."""
        sizing = self._accounting.tree.sizing
        return beside(amount, sizing.largest_node or NOTHING) if sizing.counts_vcores else format_mib(amount.memory_mib)

    def _holders_in(self, share: QueuePartition, scarce: str = "", of_user: AppPartition | None = None) -> str:
        app_partitions = (
            app_partition
            for app_partition in share.all_apps()
            if app_partition.mib and (not of_user or app_partition.user is of_user.user)
        )
        holdings = (
            (app_partition.app, app_partition.used)
            for app_partition in app_partitions
            if not scarce or app_partition.named.get(scarce)
        )
        return self._once((share, scarce, of_user and of_user.user), lambda: holders(holdings))

    def _once(self, key: object, say: Callable[[], str]) -> str:
        """A listing explains many applications at once, and most have the same holders."""
        if self._said_at != (now := (self._accounting.version, self._accounting.epoch)):
            self._said_at, self._said = now, {}
        if key not in self._said:
            self._said[key] = say()
        return self._said[key]
