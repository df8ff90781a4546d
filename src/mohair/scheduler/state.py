"""All that the scheduler knows. Only `ledger` and `tree` change it.

A node label divides the cluster into partitions that share nothing. So a `Queue` has a `QueuePartition` in each
partition, and a `SchedulerApp` a `AppPartition` in each that it uses, and those are what is ordered and charged.

Amounts on the path of every grant are plain integers, since a `Resource` costs an allocation to add.
Dictionaries with None values are ordered sets. The classes are plain ones, which is what mypyc makes fast.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mohair.model.constraints import PlacementConstraint
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.queues import QueueSpec
from mohair.model.requests import ANYWHERE, Ask, AskKey, Submission
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.indexes.allocation_tags import AllocationTags
from mohair.scheduler.indexes.ask_index import AskIndex
from mohair.scheduler.indexes.ranking import Ranking
from mohair.scheduler.sizing import AMPLE

if TYPE_CHECKING:
    from mohair.scheduler.indexes.free_index import FreeIndex


class Usage:
    """Resources in use. Where the policy says so, those of queues and users include their holds."""

    def __init__(self) -> None:
        self.mib = 0
        self.vcores = 0
        self.named = NOTHING  # That very object whenever it has none, which is quick to test.

    @property
    def used(self) -> Resource:
        return Resource(self.mib, self.vcores, self.named.named)


class Schedulable(Usage):
    """A share or a seat. While it has anything pending it is listed in its parent's `waiting`.

    `needs_mib` is what the last search beneath it learnt: nothing there can be served until one node has
    that much free. It holds while `epoch` is the search's, and any change beneath it sets it to zero.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pending_mib = 0
        self.rank: Any = None  # `Ranking`'s own.
        self.group: object = None  # Its `likeness` when it was ranked, if the `Ranking` keeps groups.
        self.needs_mib = 0
        self.epoch = 0

    def likeness(self) -> object:
        """What it has in common with those that a search may pass by together with it. None if there are none."""
        return None


class User(Usage):
    """One user in one leaf's share."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.app_count = 0
        self.unadmitted = 0
        self.reservation_count = 0
        self.pending_mib = 0
        self.admitted_masters = NOTHING


class QueuePartition(Schedulable):
    """One queue in one partition."""

    def __init__(self, queue: Queue, partition: Partition, parent: QueuePartition | None) -> None:
        super().__init__()
        self.queue = queue
        self.partition = partition
        self.parent = parent
        self.ancestry: tuple[QueuePartition, ...] = (
            self,
            *(parent.ancestry if parent else ()),
        )  # From itself up to the root.
        self.waiting = Ranking()
        self.ask_index = AskIndex()
        self.users: dict[str, User] = {}
        self.apps: dict[AppPartition, None] = {}
        self.gang_reservation: GangReservation | None = None
        self.masters = NOTHING
        self.admitted_masters = NOTHING  # Also those that are let in and have no container yet.
        self.worker_headrooms: Counter[tuple[Resource, int]] = Counter()
        # The rest follow from the queue file and the nodes.
        self.guarantee = NOTHING
        self.maximum = NOTHING
        self.max_mib = AMPLE
        self.max_vcores = AMPLE
        self.bounded = False  # Whether its maximum is less than the partition.
        self.ranks_by_use = False  # Whether what its children use bears on their order, or on their likeness.
        self.groups_by_ask = False  # Whether its seats are alike by what they ask for, and not by their user.
        self.figures: Any = None  # The policy's own.

    @property
    def children(self) -> list[QueuePartition]:
        return [child.partitions[self.partition.label] for child in self.queue.children.values()]

    def set_bounds(self, guarantee: Resource, maximum: Resource, counts_vcores: bool) -> None:
        self.guarantee, self.maximum = guarantee, maximum
        self.max_mib = min(maximum.memory_mib, AMPLE)
        self.max_vcores = min(maximum.vcores, AMPLE) if counts_vcores else AMPLE

    def leaves(self) -> list[QueuePartition]:
        return [self] if self.queue.spec.leaf else [leaf for child in self.children for leaf in child.leaves()]

    def all_apps(self) -> Iterator[AppPartition]:
        for leaf in self.leaves():
            yield from leaf.apps


class Queue:
    """The counts include the queues beneath. `running` are those past the limits on running applications."""

    def __init__(self, spec: QueueSpec) -> None:
        self.spec = spec
        self.ancestry: tuple[Queue, ...] = ()
        self.order = 0
        self.children: dict[str, Queue] = {}
        self.partitions: dict[str, QueuePartition] = {}
        self.apps: dict[SchedulerApp, None] = {}  # Only a leaf has any.
        self.applications = 0
        self.submissions = 0  # Every application that has entered it, even those that have left.
        self.running = 0
        self.by_user: Counter[str] = Counter()
        self.unadmitted: list[SchedulerApp] = []  # Running, but kept back by a limit on masters. The next is first.


class Partition:
    def __init__(self, label: str, hosts: FreeIndex, census: AllocationTags) -> None:
        self.label = label
        self.nodes = hosts
        self.tags = census  # One for all partitions, since a rack may be in several.
        self.gangs: dict[Gang, None] = {}  # Longest waiting first.
        self.alike: dict[object, dict[Gang, None]] = {}  # The same, by `Gang.likeness`.
        self.gang_reservation: GangReservation | None = None
        self.queue_gang_reservations: list[GangReservation] = []
        self.reservations: dict[Resource, dict[Assignment, None]] = {}  # By size, oldest first.

    @property
    def gang_reservations(self) -> list[GangReservation]:
        return (
            [*self.queue_gang_reservations, self.gang_reservation]
            if self.gang_reservation
            else [*self.queue_gang_reservations]
        )


class SchedulerNode:
    """A usable node. `mib`, `vcores` and `named` are what is free on it."""

    def __init__(self, node_id: NodeId, rack: str, capacity: Resource, node_label: str, label: str) -> None:
        self.id = node_id
        self.names = node_id.host, str(node_id)  # An ask may call it by either.
        self.rack = rack
        self.node_label = node_label
        self.label = label  # Its partition, which is its `node_label` if the policy has labels.
        self.capacity = capacity
        self.full_capacity: Resource | None = None  # While it drains, and `capacity` is cut to what is in use.
        self.mib = capacity.memory_mib
        self.vcores = capacity.vcores
        self.named = Resource(named=capacity.named) if capacity.named else NOTHING
        self.slot = 0  # Its place in `FreeIndex`.
        self.masters = NOTHING
        self.assignments: dict[Assignment, None] = {}
        self.reservation: Assignment | None = None
        self.cordoned = False  # It gets no grant meanwhile.

    @property
    def free(self) -> Resource:
        return Resource(self.mib, self.vcores, self.named.named)


class PendingAsk:
    """The rows of one ask, merged: how many containers, and where they had best or must go."""

    def __init__(self, key: AskKey, size: Resource, app_partition: AppPartition, for_master: bool = False) -> None:
        self.key = key
        self.size = size
        self.app_partition = app_partition
        self.for_master = for_master
        self.count = 0
        self.spread = False
        self.since_ms = 0  # When it last began to wait for a host that it prefers.
        self.preferred: dict[str, int] = {}  # Host or rack name, and how many are still wanted there.
        self.closed: dict[str, None] = {}  # The racks, or `*`, whose rows do not relax locality.
        self.reservations: dict[Assignment, None] = {}
        self.rule: PlacementConstraint | None = None

    @property
    def pending_mib(self) -> int:
        return self.size.memory_mib * self.count

    @property
    def is_plain(self) -> bool:
        """Whether one host with room is as good to it as another."""
        return not (self.preferred or self.closed or self.for_master or self.rule or self.app_partition.app.blacklist)

    def draft(self) -> PendingAsk:
        """A copy, on which a change can be tried."""
        draft = PendingAsk(self.key, self.size, self.app_partition, self.for_master)
        draft.count, draft.spread, draft.rule = self.count, self.spread, self.rule
        draft.preferred, draft.closed = dict(self.preferred), dict(self.closed)
        return draft

    def locate(self, ask: Ask) -> None:
        if ask.location != ANYWHERE and ask.count > 0:
            self.preferred[ask.location] = ask.count
        else:
            self.preferred.pop(ask.location, None)
        if ask.relax_locality:
            self.closed.pop(ask.location, None)
        else:
            self.closed[ask.location] = None

    def names(self, host: SchedulerNode) -> bool:
        return host.names[0] in self.preferred or host.names[1] in self.preferred

    def permits(self, host: SchedulerNode) -> bool:
        """Whether strict locality, the blacklist and its constraint leave it this host."""
        rack, blacklist = host.rack, self.app_partition.app.blacklist
        if host.full_capacity or (blacklist and not blacklist.isdisjoint((*host.names, rack))):
            return False
        if self.rule:
            return self.app_partition.leaf.partition.tags.allows(self.rule.constraint, self.app_partition.app, host)
        return (
            not self.closed
            or self.names(host)
            or (rack not in self.closed and (rack in self.preferred or ANYWHERE not in self.closed))
        )


class Gang:
    """Containers that are granted together or not at all. A `lone` one is a single large ask, with a turn."""

    def __init__(
        self,
        name: str,
        app_partition: AppPartition,
        serial: int,
        members: list[tuple[PendingAsk, int]],
        lone: bool = False,
    ):
        self.name = name
        self.app_partition = app_partition
        self.serial = serial
        self.members = members
        self.lone = lone
        self.likeness: object = None  # Gangs that share it meet the same limits, and fit on the same hosts.
        self.sizes = [demand.size for demand, _ in members]
        self.total = sum([demand.size * count for demand, count in members], NOTHING)

    @property
    def all_but_last(self) -> Resource:
        """What counts against a user's limit, which is tested before the last container is added."""
        return self.total - self.members[-1][0].size


class GangReservation:
    """Room that is kept for a gang: `earmarks` on hosts, or else what is left of a limit of `share`.

    With a `user` it is that user's limit. The `exempt` have masters in the gang's way, and must go on.
    """

    def __init__(self, gang: Gang, share: QueuePartition | None = None, user: User | None = None) -> None:
        self.gang = gang
        self.queue = share
        self.user = user
        self.earmarks: dict[SchedulerNode, Resource] = {}
        self.exempt: set[SchedulerApp] = set()


class AppPartition(Schedulable):
    """One application in one partition."""

    def __init__(self, app: SchedulerApp, share: QueuePartition, user: User) -> None:
        super().__init__()
        self.app = app
        self.leaf = share
        self.user = user
        self.asks: list[PendingAsk] = []  # Those that want containers one by one, in the order of their keys.
        self.gangs: dict[str, Gang] = {}
        self.reservation_count = 0
        self.reserved = NOTHING

    def likeness(self) -> object:
        """Its user, or else all that decides whether it gets a container while a large ask has a turn."""
        if not self.leaf.groups_by_ask:
            return self.user
        if len(self.asks) != 1 or self.gangs:
            return None
        demand, app = self.asks[0], self.app
        if demand.preferred or demand.closed or demand.rule or app.blacklist:
            return None
        length = None if self.mib else (app.timeout_ms, app.ends_ms)
        return demand.size, length, demand.for_master, app.worker_headroom if demand.for_master else None

    def all_asks(self) -> list[PendingAsk]:
        return self.asks + [demand for gang in self.gangs.values() for demand, _ in gang.members]


class SchedulerApp:
    """An application."""

    def __init__(self, app_id: ApplicationId, serial: int, user: str, queue: Queue, submission: Submission) -> None:
        self.id = app_id
        self.serial = serial
        self.user = user
        self.queue = queue
        self.queue_name = queue.spec.path  # What reports call it.
        self.priority = 0
        self.label = ""
        self.tags = submission.tags
        self.master_size: Resource | None = None
        self.master_label = ""
        self.master_places = submission.master_places
        self.worker_headroom: tuple[Resource, int] | None = (
            None  # A size and a count of workers that masters leave room for.
        )
        self.first_gang = 0  # How many of its first workers are still to come together.
        self.timeout_ms = submission.timeout_ms
        self.ends_ms: int | None = None  # Known once a timed one has started.
        self.running = False  # Past the limits on running applications.
        self.admitted = False  # Past that on masters too.
        self.partitions: dict[str, AppPartition] = {}
        self.asks: dict[AskKey, PendingAsk] = {}
        self.blacklist: set[str] = set()
        self.rows_bound = 0  # Never less than the rows of its asks and its blacklist.
        self.master: Assignment | None = None

    @property
    def used(self) -> Resource:
        return sum([app_partition.used for app_partition in self.partitions.values()], NOTHING)


class Assignment:
    """Room on a host that is charged to a seat until it is released, or a hold on the host for such room.

    The members of one gang share `gang`, which lists those that have not been released.
    """

    __slots__ = ("app_partition", "ask", "gang", "node", "serial", "size")

    def __init__(
        self,
        app_partition: AppPartition,
        host: SchedulerNode,
        demand: PendingAsk,
        serial: int,
        gang: dict[Assignment, None] | None,
    ) -> None:
        self.app_partition = app_partition
        self.node = host
        self.ask = demand
        self.size = demand.size
        self.serial = serial
        self.gang = gang

    @property
    def app(self) -> SchedulerApp:
        return self.app_partition.app

    @property
    def key(self) -> AskKey:
        return self.ask.key

    @property
    def for_master(self) -> bool:
        return self.ask.for_master
