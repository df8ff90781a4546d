"""Puts into two sentences what an application is waiting for. It only reads, and only when asked."""

from collections.abc import Callable
from typing import NamedTuple

from mohair.model.constraints import UNCONSTRAINED
from mohair.model.requests import ANYWHERE
from mohair.model.resources import NOTHING, Resource, beside, lesser
from mohair.model.units import count_of, format_mib, format_ms
from mohair.scheduler import feasibility, promises
from mohair.scheduler.admission import Admission
from mohair.scheduler.books import Claimant, Demand, Gang, Host, Seat, Share, Turn
from mohair.scheduler.causes import limit_against
from mohair.scheduler.ledger import TAGGED_GANG, Ledger
from mohair.scheduler.phrases import holders, holders_on, listed, places, scarce_type
from mohair.scheduler.policy import Limit
from mohair.scheduler.turns import Turns


class Reason(NamedTuple):
    """`remedy` follows the words "It starts"."""

    cause: str
    remedy: str

    def waiting_for(self, what: str) -> str:
        return f"Waiting for {what}: {self.cause}. It starts {self.remedy}."


class Why:
    def __init__(self, ledger: Ledger, admission: Admission, turns: Turns) -> None:
        self._ledger = ledger
        self._admission = admission
        self._turns = turns
        self._said: dict[object, str] = {}
        self._said_at = (0, 0)

    def explain(self, claimant: Claimant) -> str:
        """Empty if it waits for nothing."""
        if not claimant.running:
            return self._running_limit(claimant).waiting_for("a place among the running applications")
        if not claimant.admitted:
            seat, limit = claimant.seats[claimant.master_label], self._ledger.policy.admission_limit(claimant)
            stale = Reason("its queue's limit on masters was reached", "when another application there ends")
            return (self._master_limit(seat, limit) if limit else stale).waiting_for(
                f"its master ({claimant.master_size})"
            )
        for label, seat in claimant.seats.items():
            if seat.pending_mib and not seat.share.partition.hosts.by_id:
                which = f"with the label {label}" if label else "without a label"
                return Reason("the cluster has none", "when one joins").waiting_for(f"a node {which}")
            for gang in seat.gangs.values():
                return self._gang(gang).waiting_for(feasibility.describe(gang.members))
            for demand in seat.demands:
                workers = f"{count_of(demand.count, 'container')} ({demand.size}{' each' * (demand.count > 1)})"
                return self._demand(demand).waiting_for(f"its master ({demand.size})" if demand.for_master else workers)
        if (size := claimant.first_gang) and (asked := sum(demand.count for demand in claimant.demands.values())):
            cause = (
                f"the tag {TAGGED_GANG}={size} makes its first {size} workers a gang, and it has asked for only {asked}"
            )
            return Reason(cause, "when it asks for the rest, or with a lower tag").waiting_for("its master to ask")
        return ""

    def _running_limit(self, claimant: Claimant) -> Reason:
        queue, limit = self._admission.running_limit(claimant.queue, claimant.user) or (None, 0)
        setting = self._ledger.policy.running_setting(queue, claimant.user)
        count = queue.running if queue else self._admission.running_by_user[claimant.user]

        def running() -> str:
            seats = (seat for share in (queue or self._ledger.tree.root).shares.values() for seat in share.all_seats())
            ids = {str(s.claimant.id) for s in seats if s.claimant.running and (queue or s.user.name == claimant.user)}
            return f" ({listed(sorted(ids), len(ids))})" if ids else ""

        whose = f"the queue {queue.spec.path}" if queue else f"the user {claimant.user}"
        names = self._once(("running", queue or claimant.user), running)
        return Reason(
            f"{setting} is {limit}, and {whose} has {count} running{names}", "when one ends, or the limit is raised"
        )

    def _master_limit(self, seat: Seat, limit: Limit) -> Reason:
        def masters() -> str:
            seats = (each for each in seat.share.seats if not limit.per_user or each.user is seat.user)
            return holders((each.claimant, each.claimant.master.size) for each in seats if each.claimant.master)

        whose = f"{seat.user.name}'s masters" if limit.per_user else "masters"
        names = self._once(("masters", seat.user if limit.per_user else seat.share), masters)
        return Reason(
            f"{limit.setting} is {limit.value}, so {whose} in {seat.share.queue.spec.path} may hold "
            f"{self._amount(limit.limit)}, and they hold {self._amount(limit.used)}{names}",
            "when one of those ends, or the limit is raised" if limit.used != NOTHING else "when the limit is raised",
        )

    def _limit(self, seat: Seat, size: Resource, share: Share, limit: Limit) -> Reason:
        path, total = share.queue.spec.path, share.partition.hosts.capacity
        most = lesser(limit.limit, total)
        if limit.per_user:
            rule = f"{limit.setting} is {limit.value}, so {seat.user.name} may have {self._amount(most)} in {path}"
        else:
            whole = f"the nodes labelled {label}" if (label := share.partition.label) else "the cluster"
            part = self._ledger.tree.sizing.shares(most, total)[-1]
            rule = f"{limit.setting} lets {path} have {self._amount(most)} ({part:.0%} of {whole})"
        names = self._holders_in(share, scarce_type(size, most - limit.used), seat if limit.per_user else None)
        return Reason(
            f"{rule}, and {self._amount(limit.used)} is in use{names}",
            "when some of that is freed, or the limit is raised",
        )

    def _gang(self, gang: Gang) -> Reason:
        seat, partition = gang.seat, gang.seat.share.partition
        if never := feasibility.obstacle(self._ledger, seat, gang.members):
            return Reason(never, "when nodes join, or the limit is raised")
        if turn := self._turns.queue_turn_against(seat, gang):
            return self._behind(turn)
        if obstacle := self._turns.limit_on(gang):
            return self._limit(seat, gang.total, *obstacle)
        if partition.turn and partition.turn.gang is not gang:
            return self._behind(partition.turn)
        if not partition.turn:
            return Reason("it does not fit beside its application's other containers", "when enough of those end")
        earmarks = partition.turn.earmarks
        blocked = [host for host, earmark in earmarks.items() if not partition.hosts.has_room(host, earmark)]
        scarce = {scarce_type(earmarks[host], host.free) for host in blocked}
        return Reason(
            f"it needs {self._amount(gang.total)} at once, and {self._amount(self._free(seat))} is free. "
            f"It is its turn, so room on {count_of(len(earmarks), 'node')} is being kept for it",
            f"when enough of what runs there has ended{holders_on(blocked, seat, scarce)}"
            + ", and no queue under its share wants that room" * self._turns.borrows(gang),
        )

    def _behind(self, turn: Turn) -> Reason:
        gang, left_ms = turn.gang, self._turns.earliest_start_ms(turn) - self._ledger.now_ms
        gap = f", or now if its --timeout were under {format_ms(left_ms)}" if left_ms > 0 else ""
        what = feasibility.describe(gang.members)
        cause = f"it is the turn of {gang.seat.claimant.id}, and room is being kept for {what}"
        return Reason(cause, f"once that has started{gap}")

    def _demand(self, demand: Demand) -> Reason:
        seat, size, policy, sizing = demand.seat, demand.size, self._ledger.policy, self._ledger.tree.sizing
        hosts = seat.share.partition.hosts
        if demand.for_master and (limit := policy.master_limit(seat, size)):
            return self._master_limit(seat, limit)
        if turn := self._turns.queue_turn_against(seat):
            return self._behind(turn)
        if obstacle := limit_against(self._ledger, demand):
            return self._limit(seat, size, *obstacle)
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

    def _despite_room(self, demand: Demand, roomy: list[Host]) -> Reason:
        seat, policy, sizing = demand.seat, self._ledger.policy, self._ledger.tree.sizing
        if (turn := seat.share.partition.turn) and not self._turns.earmarks_against(seat).keys().isdisjoint(roomy):
            return self._behind(turn)
        if all(host.hold for host in roomy) and (hold := roomy[0].hold):
            cause = f"{hold.host.id} has room, but is held for a larger container ({hold.size}) of {hold.claimant.id}"
            return Reason(cause, "once that has started")
        on_hosts = (promises.kept_on_hosts(demand, host, sizing) for host in roomy)
        if demand.for_master and not (promises.kept_in_queues(demand, sizing) and any(on_hosts)):
            remedy = f"when another job has ended{self._holders_in(seat.share.line[-1])}"
            return Reason("one more master would leave no room for a job's workers", remedy)
        if demand.preferred and ANYWHERE not in demand.closed:
            return Reason(f"it prefers {places(demand)}, where there is no room", "elsewhere within two seconds")
        for share in seat.share.line:
            first = min(share.waiting.members(), key=policy.rank_seat if share.queue.spec.leaf else policy.rank_share)
            if first is not seat and first not in seat.share.line:
                ahead = first.claimant.id if isinstance(first, Seat) else f"the queue {first.queue.spec.path}"
                return Reason(
                    f"the free room is kept for {ahead}, which is served first and needs more", "once that has started"
                )
        return Reason(
            "the free room is counted towards larger containers for which nodes are held", "once those have started"
        )

    def _no_room(self, demand: Demand, hosts: list[Host]) -> Reason:
        seat, sizing = demand.seat, self._ledger.tree.sizing
        partition, free = seat.share.partition, self._free(seat)
        scarce = {scarce_type(demand.size, host.free) for host in hosts}
        if demand.closed or len(hosts) < len(partition.hosts.by_id):
            rule = f"it insists on {places(demand)}, and " if demand.closed else ""
            if demand.rule and demand.rule.constraint != UNCONSTRAINED:
                rule = f"its placement constraint needs {demand.rule.constraint}, and "
            names = holders_on(hosts, seat, scarce)
            cause = f"{rule}there is no room on the {count_of(len(hosts), 'node')} it can use{names}"
        elif sizing.fits(demand.size, free):
            best = max(hosts, key=lambda host: sizing.how_many(demand.size, host.free * 100))
            cause = (
                f"{self._amount(free)} is free, but fragmented over {count_of(len(hosts), 'node')}; "
                f"the most on one is {self._amount(best.free)}, on {best.id}{holders_on([best], seat, scarce)}"
            )
        else:
            where = f"the nodes labelled {partition.label} have" if partition.label else "the cluster has"
            names = self._holders_in(seat.share.line[-1], scarce_type(demand.size, free))
            cause = f"{where} {self._amount(free)} free of {self._amount(partition.hosts.capacity)}{names}"
        held = f" ({next(iter(demand.holds)).host.id} is held for it)" if demand.holds else ""
        preempts = self._ledger.policy.preemption_hint(seat.share, demand.size)
        return Reason(cause, f"when enough is freed on one node{held}{preempts}")

    def _free(self, seat: Seat) -> Resource:
        return sum((host.free for host in seat.share.partition.hosts.by_id.values()), NOTHING)

    def _amount(self, amount: Resource) -> str:
        """Without the vcores where those are not counted."""
        sizing = self._ledger.tree.sizing
        return beside(amount, sizing.largest_node or NOTHING) if sizing.counts_vcores else format_mib(amount.memory_mib)

    def _holders_in(self, share: Share, scarce: str = "", of_user: Seat | None = None) -> str:
        seats = (seat for seat in share.all_seats() if seat.mib and (not of_user or seat.user is of_user.user))
        holdings = ((seat.claimant, seat.used) for seat in seats if not scarce or seat.named.get(scarce))
        return self._once((share, scarce, of_user and of_user.user), lambda: holders(holdings))

    def _once(self, key: object, say: Callable[[], str]) -> str:
        """A listing explains many applications at once, and most have the same holders."""
        if self._said_at != (now := (self._ledger.version, self._ledger.epoch)):
            self._said_at, self._said = now, {}
        if key not in self._said:
            self._said[key] = say()
        return self._said[key]
