"""Frozen views of the scheduler, which are all that RPC, REST, the pages and the metrics see of it.

A view is built when it is asked for, so keeping them costs the scheduler nothing.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce
from typing import TYPE_CHECKING, cast

from msgspec import Struct
from msgspec.structs import astuple

from mohair.model.queues import NO_LABEL, CapacityQueue, FairQueue, QueueSpec
from mohair.model.records import ApplicationState
from mohair.model.requests import ANYWHERE, Ask
from mohair.model.resources import NOTHING, Resource, component_min
from mohair.scheduler.engine import Scheduler
from mohair.scheduler.sizing import measure
from mohair.scheduler.state import Assignment, Queue, QueuePartition, SchedulerApp, total_asked

if TYPE_CHECKING:  # A cluster with no queue file starts without these.
    from mohair.scheduler.policies.capacity.amounts import Amounts
    from mohair.scheduler.policies.capacity.policy import Capacity
    from mohair.scheduler.policies.fair.policy import Fair


class Load(Struct, frozen=True, gc=False):
    """What an application, a user or a queue holds and waits for. `reserved` is in node reservations."""

    used: Resource = NOTHING
    pending: Resource = NOTHING
    reserved: Resource = NOTHING
    masters: Resource = NOTHING
    containers: int = 0
    pending_containers: int = 0
    reserved_containers: int = 0
    active_apps: int = 0  # Past the limits on applications and on masters.
    inactive_apps: int = 0
    running_apps: int = 0  # In the state RUNNING.
    pending_apps: int = 0  # In an earlier state.
    asking_apps: int = 0  # Active, and with asks.
    active_pending: Resource = NOTHING  # The part of `pending` that active applications wait for.

    def __add__(self, other: Load) -> Load:
        return Load(*map(operator.add, astuple(self), astuple(other)))

    def __mul__(self, times: int) -> Load:
        return Load(*[each * times for each in astuple(self)])


def total(loads: Collection[Load]) -> Load:
    return reduce(operator.add, loads) if loads else Load()


def merged(parts: Iterable[dict[str, Load]]) -> dict[str, Load]:
    """Add up loads, label by label."""
    sums: dict[str, Load] = {}
    for part in parts:
        for label, load in part.items():
            sums[label] = sums[label] + load if label in sums else load
    return sums


class SchedulerView(Struct, frozen=True, kw_only=True):
    """The scheduler as a whole. `capacities` has the partition with no label, and each other that has a node."""

    name: str
    root: QueueSpec
    has_labels: bool
    preempts: bool
    preempts_inside_queues: bool
    counts_vcores: bool
    min_allocation: Resource
    max_allocation: Resource
    usable_nodes: int
    capacities: dict[str, Resource]
    capacity: Resource

    def fraction(self, part: Resource, whole: Resource) -> float:
        """Divide as the scheduler measures: by memory, or by the dominant share if it counts vcores."""
        of_part, of_whole = (measure(each, self.capacity, self.counts_vcores)[0] for each in (part, whole))
        return of_part / of_whole if of_whole else 0.0


class AppView(Struct, frozen=True):
    """What an application holds and asks for. `loads` is by label, and `entitlement` is its queue's."""

    load: Load
    loads: dict[str, Load]
    entitlement: Resource
    asks: tuple[Ask, ...]


class PartitionView(Struct, frozen=True, kw_only=True):
    """One queue in one partition, with the queues beneath it."""

    label: str
    capacity: Resource  # Of the whole partition.
    load: Load
    charged: Resource  # What counts against its limits, which under Capacity includes node reservations.
    guarantee: Resource
    entitlement: Resource  # The guarantee, or under Fair the fair share if that is more.
    maximum: Resource
    amounts: Amounts | None  # Under Capacity.

    @property
    def reachable(self) -> Resource:
        """Its maximum, cut to what the nodes have."""
        return component_min(self.maximum, self.capacity)


class FairShares(Struct, frozen=True):
    """A queue's share among those that are busy, its share if all were, and the limit on its masters."""

    instantaneous: Resource
    steady: Resource
    master_limit: Resource


class CapacityLimits(Struct, frozen=True):
    """The limits of a leaf under Capacity. `masters` has, by label, the queue's limit and one user's."""

    max_apps: int
    max_apps_per_user: int
    masters: dict[str, tuple[Resource, Resource]]
    users: dict[str, Resource]


class QueueView(Struct, frozen=True, kw_only=True):
    """A queue and all beneath it. `load` is over all partitions. A leaf has `users`, by name and then by label."""

    spec: QueueSpec
    depth: int
    applications: int
    default_label: str
    max_allocation: Resource
    load: Load
    partitions: dict[str, PartitionView]
    users: dict[str, dict[str, Load]]
    fair: FairShares | None
    limits: CapacityLimits | None
    children: tuple[QueueView, ...]

    def walk(self) -> Iterator[QueueView]:
        """Yield itself and then all beneath it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


def scheduler_view(scheduler: Scheduler) -> SchedulerView:
    tree, policy = scheduler.tree, scheduler.policy
    capacities = {label: p.nodes.capacity for label, p in sorted(tree.partitions.items()) if p.nodes.by_id or not label}
    return SchedulerView(
        name=policy.name,
        root=tree.root.spec,
        has_labels=policy.has_labels,
        preempts=bool(policy.preemption_interval_ms),
        preempts_inside_queues=policy.preempts_inside_queues,
        counts_vcores=tree.sizing.counts_vcores,
        min_allocation=tree.sizing.minimum,
        max_allocation=scheduler.maximum(),
        usable_nodes=len(tree.nodes),
        capacities=capacities,
        capacity=sum(capacities.values(), NOTHING),
    )


def used(scheduler: Scheduler) -> Resource:
    """The total size of all containers, read from the root queue. It is cheap enough to ask after every step."""
    amount = NOTHING
    for root in scheduler.tree.root.partitions.values():
        amount = root.used if amount is NOTHING else amount + root.used
        if root.partition.reservations and scheduler.policy.charges_reservations:
            for size, reservations in root.partition.reservations.items():
                amount -= size * len(reservations)
    return amount


def app_loads(app: SchedulerApp, state: ApplicationState, granted: Iterable[Assignment], count: int) -> dict[str, Load]:
    """An application's load by label, given its `count` containers. It is itself counted under the first label."""
    counts = Counter(each.app_partition for each in granted) if len(app.partitions) > 1 else None
    is_running, is_admitted = state is ApplicationState.RUNNING, app.admitted
    itself = (
        *(int(is_admitted), int(not is_admitted), int(is_running), int(not is_running and not state.ended)),
        int(is_admitted and bool(app.asks) and not state.ended),
    )
    loads = {}
    for label, part in app.partitions.items():
        asks = [ask for ask in app.asks.values() if ask.app_partition is part]
        pending = total_asked(asks)
        masters = app.master.size if app.master and app.master.app_partition is part else NOTHING
        containers = count if counts is None else counts[part], sum([ask.count for ask in asks]), part.reservation_count
        active_pending = pending if is_admitted else NOTHING
        loads[label] = Load(part.used, pending, part.reserved, masters, *containers, *itself, active_pending)
        itself = 0, 0, 0, 0, 0
    # One that a limit on running applications holds back is in no partition yet.
    return loads or {NO_LABEL: Load(NOTHING, NOTHING, NOTHING, NOTHING, 0, 0, 0, *itself)}


def app_view(scheduler: Scheduler, app: SchedulerApp, loads: dict[str, Load]) -> AppView:
    scheduler.refresh_limits()
    rows = [
        Ask(ask.key, ask.size, count, location, location not in ask.closed, ask.app_partition.partition.label)
        for ask in app.all_asks()
        for location, count in (ask.preferred | {ANYWHERE: ask.count}).items()
    ]
    entitlement = sum((scheduler.policy.entitlement(part.leaf) for part in app.partitions.values()), NOTHING)
    return AppView(total(loads.values()), loads, entitlement, tuple(rows))


class QueueLoads(Struct, frozen=True):
    """The load of a queue with all beneath it, by label, and in a leaf that of each user."""

    loads: dict[str, Load] = {}
    users: dict[str, dict[str, Load]] = {}


def queue_view(
    scheduler: Scheduler,
    path: str,
    loads_of: Callable[[str], QueueLoads],
    with_limits: bool,
    is_shown: Callable[[QueueSpec], bool],
) -> QueueView:
    """Build the view of one queue, with those beneath it that are shown. `loads_of` is given a queue's path.

    Capacity's limits are left out unless `with_limits`, since each user's depends on all the others.
    """
    scheduler.refresh_limits()
    policy, fair = scheduler.policy, cast("Fair", scheduler.policy)

    def view(queue: Queue, steady: Resource) -> QueueView:
        spec, is_fair = queue.spec, isinstance(queue.spec, FairQueue)
        shown = [child for child in queue.children.values() if is_shown(child.spec)]
        steady_parts = fair.steady_parts(queue, steady) if is_fair and shown else {}
        children = tuple([view(child, steady_parts.get(child, NOTHING)) for child in shown])
        loads, users = astuple(loads_of(spec.path))
        has_limits = with_limits and spec.leaf and isinstance(spec, CapacityQueue)
        return QueueView(
            spec=spec,
            depth=len(queue.ancestry) - 1,
            applications=queue.applications,
            default_label=policy.default_label(queue),
            max_allocation=scheduler.tree.sizing.maximum(spec),
            load=total(loads.values()),
            partitions={label: in_partition(queue.partitions[label], loads) for label in sorted(queue.partitions)},
            users=dict(users),
            fair=_fair_shares(fair, queue, steady) if is_fair else None,
            limits=_capacity_limits(cast("Capacity", policy), queue) if has_limits else None,
            children=children,
        )

    def in_partition(queue: QueuePartition, loads: dict[str, Load]) -> PartitionView:
        return PartitionView(
            label=queue.partition.label,
            capacity=queue.partition.nodes.capacity,
            load=loads.get(queue.partition.label) or Load(),
            charged=queue.used,
            guarantee=queue.guarantee,
            entitlement=policy.entitlement(queue),
            maximum=queue.maximum,
            amounts=queue.figures.amounts if isinstance(queue.queue.spec, CapacityQueue) else None,
        )

    top = scheduler.tree.queues[path]
    return view(top, policy.steady_share(top.partitions[NO_LABEL]))


def _fair_shares(policy: Fair, queue: Queue, steady: Resource) -> FairShares:
    spec, plain = cast("FairQueue", queue.spec), queue.partitions[NO_LABEL]
    share, limit = policy.fair_share(queue), NOTHING
    if spec.leaf and queue.running:
        limit = component_min(plain.maximum, plain.partition.nodes.capacity)
        if spec.master_share is not None:  # The maximum stands in for any resource that is not shared out.
            limit = share.combine(limit, lambda own, maximum: own or maximum).scaled(spec.master_share, math.ceil)
    return FairShares(share, steady, limit)


def _capacity_limits(policy: Capacity, queue: Queue) -> CapacityLimits:
    from mohair.scheduler.policies.capacity import amounts

    spec, leaves = cast("CapacityQueue", queue.spec), queue.partitions
    masters = {}
    for label, leaf in leaves.items():
        own = leaf.figures.amounts
        limit = per_user = amounts.master_limit(policy.settings, own, NOTHING if label else policy.current_limit(leaf))
        if spec.user_limit_factor != -1:
            part = min(max(spec.user_limit_percent / 100, 1 / max(len(leaf.users), 1)), 1)
            fraction = min(own.master_share * part * spec.user_limit_factor, 1e6)
            per_user = component_min(leaf.guarantee.scaled(fraction, math.ceil), limit)
        masters[label] = limit, per_user
    one_of_each_user = {each.user.name: each for each in leaves[NO_LABEL].apps}
    users = {name: policy.limit_for_user(each) for name, each in one_of_each_user.items()}
    app_limits = amounts.application_limits(policy.settings, spec, [leaf.figures.amounts for leaf in leaves.values()])
    return CapacityLimits(*app_limits, masters, users)
