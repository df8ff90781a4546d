"""Puts into two sentences what an application is waiting for. It only reads, and only when asked."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from mohair.model.constraints import UNCONSTRAINED
from mohair.model.resources import NOTHING, Resource, component_min, format_against
from mohair.model.units import count_of, format_mib, format_ms
from mohair.scheduler import feasibility
from mohair.scheduler.accounting import TAGGED_GANG, Accounting
from mohair.scheduler.admission import Admission
from mohair.scheduler.allocator import worker_headroom
from mohair.scheduler.allocator.backfill import Backfill
from mohair.scheduler.binpack import pack
from mohair.scheduler.explain import obstacles
from mohair.scheduler.explain.obstacles import Obstacle, Survey
from mohair.scheduler.explain.pending_reason import limit_against
from mohair.scheduler.explain.recent import Recent
from mohair.scheduler.phrases import (
    for_others,
    gpus_there,
    holders,
    holders_on,
    listed,
    no_images,
    node_names,
    nodes_have,
    places,
    scarce_type,
    size_of,
)
from mohair.scheduler.policy import Limit
from mohair.scheduler.state import (
    AppPartition,
    Gang,
    GangReservation,
    Partition,
    PendingAsk,
    QueuePartition,
    SchedulerApp,
    SchedulerNode,
    User,
)


class Reason(NamedTuple):
    """Why an application waits, and what would end that. `remedy` follows the words "It starts"."""

    cause: str
    remedy: str

    def waiting_for(self, what: str) -> str:
        return f"Waiting for {what}: {self.cause}." + (self.remedy and f" It starts {self.remedy}.")


_UNKNOWN = Reason("the cause is not known", "")
_NEVER = "when nodes join, or the limit is raised"
_NEXT_TEST = "when another application there ends"
_ONCE_STARTED = "once those have started"
_DESPITE_ROOM = {kind for kind in Obstacle if kind.value > Obstacle.NO_ROOM.value}


class Explainer:
    """Explains waits. A listing explains many at once, mostly with the same holders, so those are named once."""

    def __init__(self, accounting: Accounting, admission: Admission, backfill: Backfill, recent: Recent) -> None:
        self._accounting = accounting
        self._admission = admission
        self._backfill = backfill
        self._recent = recent

    def explain(self, app: SchedulerApp) -> str:
        """What an application is waiting for, in words. Empty if nothing."""
        if not app.running:
            return self._running_limit(app).waiting_for("a place among the running applications")
        if not app.admitted:
            app_part, limit = app.partitions[app.master_label], self._accounting.policy.admission_limit(app)
            stale = Reason("its queue's limit on masters was reached when that was last tested", _NEXT_TEST)
            reason = self._master_limit(app_part, limit) if limit else stale
            return reason.waiting_for(f"its master ({app.master_size})")
        for label, app_part in app.partitions.items():
            if app_part.pending_mib and not app_part.partition.nodes.by_id:
                which = f"with the label {label}" if label else "without a label"
                return Reason("the cluster has none", "when one joins").waiting_for(f"a node {which}")
            if app_part.pending_mib and not any(
                node.takes(app.user) for node in app_part.partition.nodes.by_id.values()
            ):
                cause = for_others(app_part.partition.nodes.by_id.values(), app.user)
                return Reason(cause, "when there is one").waiting_for(f"a node that takes {app.user}'s jobs")
            for gang in app_part.gangs.values():
                return self._gang(gang).waiting_for(feasibility.describe(gang.members))
            for ask in app_part.asks:
                workers = f"{count_of(ask.count, 'container')} ({size_of(ask)}{' each' if ask.count > 1 else ''})"
                return self._ask(ask).waiting_for(f"its master ({ask.size})" if ask.for_master else workers)
        if (size := app.first_gang) and (asked := sum(ask.count for ask in app.asks.values())):
            rule = f"the tag {TAGGED_GANG}={size} makes its first {size} workers a gang"
            cause = f"{rule}, and it has asked for only {asked}"
            return Reason(cause, "when it asks for the rest, or with a lower tag").waiting_for("its master to ask")
        return ""

    def _running_limit(self, app: SchedulerApp) -> Reason:
        if not (reached := self._admission.running_limit(app.queue, app.user)):
            return _UNKNOWN
        queue, limit = reached
        setting = self._accounting.policy.running_setting(queue, app.user)
        root = self._accounting.tree.root
        count = queue.running if queue else self._admission.running_by_user[app.user]

        def running() -> str:
            app_parts = (each for part in (queue or root).partitions.values() for each in part.all_apps())
            ids = {str(each.app.id) for each in app_parts if each.app.running and (queue or each.user.name == app.user)}
            return f" ({listed(sorted(ids), len(ids))})" if ids else ""

        whose = f"the queue {queue.spec.path}" if queue else f"the user {app.user}"
        names = self._names(("running", queue or app.user), running)
        cause = f"{setting} is {limit}, and {whose} has {count} running{names}"
        return Reason(cause, "when one ends, or the limit is raised")

    def _master_limit(self, app_part: AppPartition, limit: Limit) -> Reason:
        def masters() -> str:
            app_parts = (each for each in app_part.leaf.apps if not limit.per_user or each.user is app_part.user)
            return holders((each.app, each.app.master.size) for each in app_parts if each.app.master)

        whose = f"{app_part.user.name}'s masters" if limit.per_user else "masters"
        names = self._names(("masters", app_part.user if limit.per_user else app_part.leaf), masters)
        return Reason(
            f"{limit.setting} is {limit.value}, so {whose} in {app_part.leaf.spec.path} may hold "
            f"{self._amount(limit.limit)}, and they hold {self._amount(limit.used)}{names}",
            "when one of those ends, or the limit is raised" if limit.used != NOTHING else "when the limit is raised",
        )

    def _limit(self, app_part: AppPartition, size: Resource, limit: Limit) -> Reason:
        queue, path, total = limit.queue, limit.queue.spec.path, app_part.partition.nodes.capacity
        most = component_min(limit.limit, total)
        if limit.per_user:
            user = app_part.user.name
            rule = f"{limit.setting} is {limit.value}, so {user} may have {self._amount(most)} in {path}"
        else:
            whole = f"the nodes labelled {label}" if (label := queue.partition.label) else "the cluster"
            part = self._accounting.tree.sizing.shares(most, total)[-1]
            rule = f"{limit.setting} lets {path} have {self._amount(most)} ({part:.0%} of {whole})"
        names = self._holders_in(queue, scarce_type(size, most - limit.used), app_part.user if limit.per_user else None)
        cause = f"{rule}, and {self._amount(limit.used)} is in use{names}"
        return Reason(cause, "when some of that is freed, or the limit is raised")

    def _gang(self, gang: Gang) -> Reason:
        app_part, partition, backfill = gang.app_partition, gang.app_partition.partition, self._backfill
        reservation = partition.gang_reservation
        if limit := self._accounting.policy.limit_on(gang):
            never = feasibility.obstacle(self._accounting.policy, app_part, gang.members)
            return Reason(never, _NEVER) if never else self._limit(app_part, gang.total, limit)
        kind = gang if app_part.mib else tuple((self._recent.kind_of(ask), n, ask.spread) for ask, n in gang.members)
        is_next = reservation and reservation.gang is gang
        if not is_next and not self._recent.get(("could reserve", kind), lambda: backfill.could_reserve(gang)):
            return self._unplanned(gang)
        if under_limit := backfill.queue_reservation_against(app_part, gang):
            return self._behind(under_limit)
        needs = f"it needs {self._amount(gang.total)} at once, and {self._amount(self._free(app_part))} is free"
        if not reservation or reservation.gang is not gang:
            if reservation and backfill.room_against(app_part, gang):
                return self._behind(reservation)
            if self._recent.get(("fits", kind), lambda: _fits_now(gang, on_reserved_nodes=False)):
                return self._passed_over(app_part, gang.total)
            if self._recent.get(("fits reserved", kind), lambda: _fits_now(gang, on_reserved_nodes=True)):
                return Reason("it needs room on nodes that are reserved for larger containers", _ONCE_STARTED)
            names = self._holders_in(app_part.leaf.ancestry[-1])
            cause = f"{needs}, which is not enough on the nodes that it may use{names}"
            return Reason(cause, f"when enough is freed{self._others_first(app_part)}")
        room = reservation.room
        blocked = [node for node, kept in room.items() if not partition.nodes.has_room(node, kept)]
        scarce = {scarce_type(room[node], node.free) for node in blocked}
        unless = ", and no queue under its share wants that room" if backfill.exemptions.borrows(gang) else ""
        return Reason(
            f"{needs}. It is next, so room on {count_of(len(room), 'node')} is being kept for it",
            f"when enough of what runs there has ended{holders_on(blocked, app_part, scarce)}{unless}",
        )

    def _unplanned(self, gang: Gang) -> Reason:
        """Why a gang would not fit even once all other applications had gone."""
        app_part, nodes = gang.app_partition, gang.app_partition.partition.nodes
        by_node = {node: {obstacles.unusable(ask, node) for ask, _ in gang.members} for node in nodes.by_id.values()}
        if closed := [node for node, found in by_node.items() if found & {Obstacle.DRAINING, Obstacle.CORDONED}]:
            rooms = [(node, node.capacity) for node in by_node if not node.cordoned]
            if not pack(gang.members, rooms, nodes.sizing):
                cause = f"it does not fit on the nodes that take work now, and {_take_no_work(closed)}"
                return Reason(cause, "when more nodes do")
        if never := feasibility.obstacle(self._accounting.policy, app_part, gang.members):
            return Reason(never, _NEVER)
        if app_part.mib:
            return Reason("it does not fit beside its application's other containers", "when enough of those end")
        return _UNKNOWN

    def _behind(self, reservation: GangReservation) -> Reason:
        gang, left_ms = (
            reservation.gang,
            self._backfill.exemptions.earliest_start_ms(reservation) - self._accounting.now_ms,
        )
        gap = f", or now if its --timeout were under {format_ms(left_ms)}" if left_ms > 0 else ""
        what = feasibility.describe(gang.members)
        cause = f"{gang.app.id} is next, and room is being kept for {what}"
        return Reason(cause, f"once that has started{gap}")

    def _ask(self, ask: PendingAsk) -> Reason:
        app_part, size, policy = ask.app_partition, ask.size, self._accounting.policy
        if ask.for_master and (limit := policy.master_limit(app_part, size)):
            return self._master_limit(app_part, limit)
        if reservation := self._backfill.queue_reservation_against(app_part):
            return self._behind(reservation)
        if limit := limit_against(policy, ask):
            return self._limit(app_part, size, limit)
        if ask.for_master and not worker_headroom.kept_in_queues(ask, app_part.partition.nodes.sizing):
            return self._no_headroom(app_part)
        kind = self._recent.kind_of(ask), bool(self._backfill.room_against(app_part))
        found = self._recent.get(("survey", kind), lambda: obstacles.survey(self._accounting, self._backfill, ask))
        if found.keys() & _DESPITE_ROOM:
            return self._despite_room(ask, found)
        if Obstacle.NO_ROOM not in found:
            return _no_node(ask, found, self._accounting.tree.partitions.values())
        cause, remedy = self._no_room(ask, kind, found[Obstacle.NO_ROOM])
        others = self._recent.get(("out of reach", kind), lambda: _out_of_reach(ask, _with_room(ask, found)))
        return Reason("; ".join([cause, *others]), remedy)

    def _despite_room(self, ask: PendingAsk, found: Survey) -> Reason:
        """Why an ask waits although nodes that it may use have room. It goes by those that it is nearest to."""
        app_part = ask.app_partition
        if Obstacle.NONE in found:
            return self._passed_over(app_part, ask.size)
        if Obstacle.NOT_PREFERRED in found:
            return Reason(f"it prefers {places(ask)}, where it can have no room now", "elsewhere within two seconds")
        if Obstacle.WORKER_HEADROOM in found:
            return self._no_headroom(app_part)
        if Obstacle.ROOM_RESERVED in found and (reservation := app_part.partition.gang_reservation):
            return self._behind(reservation)
        node = next((each for each in found.get(Obstacle.NODE_RESERVED, ()) if each.reservation), None)
        if not node or not node.reservation:  # The survey is a moment old.
            return _UNKNOWN
        theirs = f"a larger container ({node.reservation.size}) of {node.reservation.app.id}"
        return Reason(f"{node.id} has room, but is reserved for {theirs}", "once that has started")

    def _passed_over(self, app_part: AppPartition, size: Resource) -> Reason:
        """Why an application waits although nothing on the nodes is in its way."""
        policy = self._accounting.policy
        if first := obstacles.blocker(policy, app_part):
            cause = f"the free room is kept for {first.app.id}, which is served first and needs more"
            return Reason(cause, "once that has started")
        is_over = obstacles.exceeds_room(app_part, size) or policy.user_limit(app_part)
        if is_over and policy.charges_reservations and app_part.partition.reservations:
            cause = "the free room is counted towards larger containers for which nodes are reserved"
            return Reason(cause, _ONCE_STARTED)
        return _UNKNOWN

    def _no_headroom(self, app_part: AppPartition) -> Reason:
        remedy = f"when another job has ended{self._holders_in(app_part.leaf.ancestry[-1])}"
        return Reason("one more master would leave no room for a job's workers", remedy)

    def _no_room(self, ask: PendingAsk, kind: object, nodes: list[SchedulerNode]) -> Reason:
        app_part, sizing = ask.app_partition, self._accounting.tree.sizing
        partition, free = app_part.partition, self._free(app_part)
        scarce = self._recent.get(("scarce", kind), lambda: {scarce_type(ask.size, node.free) for node in nodes})
        if ask.closed or len(nodes) < len(partition.nodes.by_id):
            rule = f"it insists on {places(ask)}, and " if ask.closed else ""
            if ask.rule and ask.rule.constraint != UNCONSTRAINED:
                rule = f"its placement constraint needs {ask.rule.constraint}, and "
            key = "holders", kind, app_part.app.master  # Its own master is not named.
            names = self._recent.get(key, lambda: holders_on(nodes, app_part, scarce))
            cause = f"{rule}there is no room on the {count_of(len(nodes), 'node')} it can use{names}"
        elif len(nodes) > 1 and sizing.fits(ask.size, free):
            best = self._recent.get(
                ("best", kind), lambda: max(nodes, key=lambda node: sizing.how_many(ask.size, node.free * 100))
            )
            cause = (
                f"{self._amount(free)} is free, but fragmented over {count_of(len(nodes), 'node')}; "
                f"the most on one is {self._amount(best.free)}, on {best.id}{holders_on([best], app_part, scarce)}"
            )
        else:
            where = nodes_have(partition, self._accounting.tree.partitions.values())
            names = self._holders_in(app_part.leaf.ancestry[-1], scarce_type(ask.size, free))
            cause = f"{where} {self._amount(free)} free of {self._amount(partition.nodes.capacity)}{names}"
        reserved = f" ({next(iter(ask.reservations)).node.id} is reserved for it)" if ask.reservations else ""
        preempts = self._accounting.policy.preemption_hint(app_part.leaf, ask.size)
        return Reason(cause, f"when enough is freed on one node{reserved}{preempts}{self._others_first(app_part)}")

    def _others_first(self, app_part: AppPartition) -> str:
        """Words to end a remedy, where users share the leaf and another application is next."""
        if not app_part.leaf.by_user:
            return ""
        first: AppPartition = app_part.leaf.waiting.first(self._accounting.policy.rank_app)
        if first.user is not app_part.user:
            return f"; {first.user.name} uses no more of the cluster than {app_part.user.name}, and is served first"
        return "" if first is app_part else f"; {first.app.id} is served first"

    def _free(self, app_part: AppPartition) -> Resource:
        rooms = (node.free for node in app_part.partition.nodes.by_id.values() if not node.cordoned)
        return self._recent.get(("free", app_part.partition), lambda: sum(rooms, NOTHING))

    def _amount(self, amount: Resource) -> str:
        """Format an amount, without the vcores where those are not counted."""
        sizing = self._accounting.tree.sizing
        if not sizing.counts_vcores:
            return format_mib(amount.memory_mib)
        return format_against(amount, sizing.largest_node or NOTHING)

    def _holders_in(self, queue: QueuePartition, scarce: str = "", user: User | None = None) -> str:
        app_parts = (each for each in queue.all_apps() if each.mib and (not user or each.user is user))
        holdings = ((app_part.app, app_part.used) for app_part in app_parts if not scarce or app_part.named.get(scarce))
        return self._names((queue, scarce, user), lambda: holders(holdings))

    def _names(self, key: object, compute: Callable[[], str]) -> str:
        return self._recent.get(key, lambda: self._accounting.cache.derived(key, compute))


def _no_node(ask: PendingAsk, found: Survey, among: Iterable[Partition]) -> Reason:
    """Why an ask could have no node even if all were idle. It goes by those that it comes nearest to having."""
    if found.keys() & {Obstacle.OTHER_USER, Obstacle.CORDONED, Obstacle.AVOIDED}:
        cause = f"no node that it could use is open to it: {'; '.join(_out_of_reach(ask, found))}"
        return Reason(cause, "when one is, or another joins")
    if Obstacle.DRAINING in found:
        return Reason("every node that it could use is draining", "when another joins, or a drain is undone")
    if Obstacle.TOO_SMALL in found:
        return Reason("no one node that it may use is so large", "when a larger node joins")
    if Obstacle.ELSEWHERE in found and ask.rule:
        cause = f"its placement constraint needs {ask.rule.constraint}, and it may use none such"
        return Reason(cause, "when tagged containers start or end so that there is one, or a node joins")
    if found.keys() == {Obstacle.GPU_MODEL}:
        return Reason(gpus_there(ask, among), "when such a node joins")
    if Obstacle.NO_IMAGES in found and found.keys() <= {Obstacle.GPU_MODEL, Obstacle.NO_IMAGES}:
        return Reason(no_images(ask, among), "when such a node joins")
    rule = f"it insists on {places(ask)}" if Obstacle.ELSEWHERE in found else "it has a blacklist"
    return Reason(f"{rule}, and no node that it allows is running", "when one joins, or the ask is relaxed")


def _with_room(ask: PendingAsk, found: Survey) -> Survey:
    """The surveyed nodes that have room for an ask, or are draining."""
    has_room = ask.app_partition.partition.nodes.has_room
    return {kind: [n for n in nodes if n.full_capacity or has_room(n, ask.size)] for kind, nodes in found.items()}


def _out_of_reach(ask: PendingAsk, found: Survey) -> list[str]:
    """A clause for each kind of node that would do for an ask, and is closed to it."""
    closed, avoided = found.get(Obstacle.CORDONED, []) + found.get(Obstacle.DRAINING, []), found.get(Obstacle.AVOIDED)
    clauses = [
        _take_no_work(closed) if closed else "",
        f"{node_names(avoided)} failed to start one of its containers, so it keeps away for now" if avoided else "",
        for_others(found.get(Obstacle.OTHER_USER, ()), ask.app_partition.app.user),
    ]
    return list(filter(None, clauses))


def _take_no_work(nodes: list[SchedulerNode]) -> str:
    if all(node.full_capacity for node in nodes):
        return f"{node_names(nodes)} {'are' if len(nodes) > 1 else 'is'} draining"
    return f"{node_names(nodes)} {'take' if len(nodes) > 1 else 'takes'} no work now"


def _fits_now(gang: Gang, on_reserved_nodes: bool) -> bool:
    nodes = gang.app_partition.partition.nodes
    usable = (
        node for node in nodes.by_id.values() if not node.cordoned and (on_reserved_nodes or not node.reservation)
    )
    return bool(pack(gang.members, ((node, node.free) for node in usable), nodes.sizing))
