"""The scheduler's records. `accounting`, `admission` and `tree` change them.

A node label divides the cluster into partitions that share nothing. So a `Queue` has a `QueuePartition` in each
partition, and a `SchedulerApp` an `AppPartition` in each that it uses, and those are what is ordered and charged.

Amounts on the path of every grant are plain integers, since a `Resource` costs an allocation to add.
Dictionaries with None values are ordered sets. The classes are plain ones, which is what mypyc makes fast.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from mohair.model import gpu_models
from mohair.model.constraints import PlacementConstraint
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.jobs import APPLICATION_TYPE
from mohair.model.queues import QueueSpec
from mohair.model.records import NodeTraits
from mohair.model.requests import ANYWHERE, Ask, AskKey, Submission
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.indexes.allocation_tags import AllocationTags
from mohair.scheduler.indexes.free_index import FreeIndex, IndexedNode
from mohair.scheduler.indexes.gate import Gate
from mohair.scheduler.indexes.ranking import Ranking
from mohair.scheduler.indexes.user_ranking import UserRanking
from mohair.scheduler.schedulable import Schedulable, Usage
from mohair.scheduler.sizing import AMPLE

_NO_KINDS: frozenset[int] = frozenset()
_NO_NODES: frozenset[NodeId] = frozenset()

GangSerials = dict[int, list[int]]  # Of some waiting gangs: by priority, and then in order.


class User(Usage):
    """One user in one leaf queue of one partition."""

    def __init__(self, name: str, serial: int) -> None:
        super().__init__()
        self.name = name
        self.apps: dict[AppPartition, None] = {}
        self.serial = serial  # Users are in this order in their leaf.
        self.is_set_apart = False  # Whether summaries tell their demands from others'. Only `SearchCache` writes it.
        self.gang_serials: GangSerials = {}
        self.unadmitted = 0
        self.reservation_count = 0
        self.pending_mib = 0
        self.admitted_masters = NOTHING
        # The rest are readings of its leaf's `changes`.
        self.changed_at = 0  # When its use last changed, or it began to wait.
        self.waiting_since = 0
        self.gang_started_at = 0


class QueuePartition(Schedulable):
    """One queue in one partition."""

    def __init__(self, queue: Queue, partition: Partition, parent: QueuePartition | None) -> None:
        super().__init__()
        self.queue = queue
        self.spec = queue.spec
        self.partition = partition
        self.parent = parent
        self.ancestry: tuple[QueuePartition, ...] = (self, *parent.ancestry) if parent else (self,)
        self.waiting: Ranking | UserRanking = Ranking()
        self.by_user: UserRanking | None = None  # The same, where its users share it equally.
        self.changes = 0  # Counts the changes to those users, and so puts them in order of time.
        self.gang_started_at = 0
        self.gangs: UserRanking | None = None  # Made when the first waits.
        self.gang_serials: GangSerials = {}
        self.users: dict[str, User] = {}
        self.apps: dict[AppPartition, None] = {}
        self.arrivals = 0  # Counts the applications that have come.
        # These are as many as the cluster has room for, however many wait.
        self.charged_users: dict[User, None] = {}
        self.users_with_masters: dict[User, None] = {}  # Admitted ones.
        self.holders: dict[AppPartition, None] = {}  # Those that have a container or a node reservation.
        self.gang_reservation: GangReservation | None = None
        self.masters = NOTHING
        self.admitted_masters = NOTHING  # Also those that are let in and have no container yet.
        self.worker_headrooms: Counter[tuple[Resource, int, str]] = Counter()  # Each a size, a count and a user.
        # The rest follow from the queue file and the nodes.
        self.guarantee = NOTHING
        self.maximum = NOTHING
        self.max_mib = AMPLE
        self.max_vcores = AMPLE
        self.is_capped = False  # Whether it, or a queue above it, has a maximum at all.
        self.bounded = False  # Whether its maximum is less than the partition.
        self.ranks_by_use = False  # Whether what its children use bears on their order.
        self.figures: Any = None  # The policy's own.

    @property
    def children(self) -> list[QueuePartition]:
        return [child.partitions[self.partition.label] for child in self.queue.children.values()]

    def set_bounds(self, guarantee: Resource, maximum: Resource, counts_vcores: bool, is_capped: bool) -> None:
        self.guarantee, self.maximum = guarantee, maximum
        self.max_mib = min(maximum.memory_mib, AMPLE)
        self.max_vcores = min(maximum.vcores, AMPLE) if counts_vcores else AMPLE
        self.is_capped = is_capped or bool(self.parent and self.parent.is_capped)

    def order_by(self, by_user: UserRanking | None) -> None:
        """Have those that wait ranked and summarized afresh, by user or else one by one."""
        members = self.waiting.members()
        for member in members:
            self.waiting.discard(member)
            member.summary = None
        self.waiting, self.by_user = by_user or Ranking(), by_user
        for member in members:
            self.waiting.put(member)
        if self.gangs:
            for gang in self.gangs.members():
                gang.summary = None
                self.gangs.put(gang)

    def note_change(self, user: User) -> None:
        """Put a user behind the others who have the same share."""
        if self.by_user:
            user.changed_at = self.changes = self.changes + 1
            self.by_user.move(user)

    def add_app(self, app: SchedulerApp) -> AppPartition:
        user = self.users[app.user] = self.users.get(app.user) or User(app.user, self.arrivals)
        app_part = app.partitions[self.partition.label] = AppPartition(app, self, user)
        self.apps[app_part] = user.apps[app_part] = None
        self.arrivals += 1
        return app_part

    def leaves(self) -> list[QueuePartition]:
        return [self] if self.spec.leaf else [leaf for child in self.children for leaf in child.leaves()]

    def all_apps(self) -> Iterator[AppPartition]:
        for leaf in self.leaves():
            yield from leaf.apps

    def all_holders(self) -> Iterator[AppPartition]:
        for leaf in self.leaves():
            yield from leaf.holders


class Queue:
    """A queue, across all partitions. Its counts include the queues beneath."""

    def __init__(self, spec: QueueSpec) -> None:
        self.spec = spec
        self.ancestry: tuple[Queue, ...] = ()  # From itself up to the root.
        self.order = 0
        self.children: dict[str, Queue] = {}
        self.partitions: dict[str, QueuePartition] = {}
        self.applications = 0
        self.submissions = 0  # Every application that has entered it, even those that have left.
        self.running = 0  # Those past the limits on running applications.
        # Only a leaf has these.
        self.apps: dict[SchedulerApp, None] = {}
        self.by_user: Counter[str] = Counter()
        self.waiting_users: dict[str, int] = {}  # With the number of labels under which each has anything pending.
        self.held_back = Gate()  # By a limit on running applications.
        # Running, but kept back by a limit on masters: by their masters' size and label.
        self.unadmitted: dict[tuple[Resource | None, str], Gate] = {}


class Partition:
    """The nodes that have one label, and the room that is reserved on them."""

    def __init__(self, label: str, nodes: FreeIndex[SchedulerNode], tags: AllocationTags) -> None:
        self.label = label
        self.nodes = nodes
        self.tags = tags  # One for all partitions, since a rack may be in several.
        self.only_users: Counter[str] = Counter()  # How many of its nodes take each user's containers and no others.
        self.closed: dict[SchedulerNode, None] = {}  # Those of its nodes that are `is_closed`.
        self.gangs: dict[Gang, None] = {}  # Longest waiting first.
        self.has_limits = False  # Whether any queue or user may have less than all of it.
        self.gang_leaves: dict[QueuePartition, None] = {}  # Those in which they wait.
        self.first_slot = 0  # Where the next search begins.
        self.gang_reservation: GangReservation | None = None
        self.queue_gang_reservations: list[GangReservation] = []
        self.reservations: dict[Resource, dict[Assignment, None]] = {}  # Of nodes: by size, oldest first.

    @property
    def gang_reservations(self) -> list[GangReservation]:
        on_nodes = [self.gang_reservation] if self.gang_reservation else []
        return self.queue_gang_reservations + on_nodes

    def is_open_to(self, user: str) -> bool:
        """Whether every node takes this user's containers."""
        return len(self.only_users) == (user in self.only_users)


class SchedulerNode(IndexedNode):
    """A usable node, and what runs on it."""

    def __init__(self, node_id: NodeId, rack: str, capacity: Resource, node_label: str, label: str) -> None:
        super().__init__(node_id, rack, capacity)
        self.node_label = node_label
        self.traits = NodeTraits()
        self.label = label  # Its partition, which is its `node_label` if the policy has labels.
        self.full_capacity: Resource | None = None  # While it drains, and `capacity` is cut to what is in use.
        self.is_closed = False  # Cordoned by the manager, and so for longer than until its next heartbeat.
        self.masters = NOTHING
        self.daemons = NOTHING
        self.assignments: dict[Assignment, None] = {}
        self.reservation: Assignment | None = None
        self.opportunistic: dict[Assignment, None] = {}  # These are not among its `assignments`, and take no room.
        self.queue_limit = 0  # How many of those may wait on it.
        self.says_queue_is_full = False

    def takes(self, user: str) -> bool:
        return not self.traits.only_user or self.traits.only_user == user


class PendingAsk:
    """The rows of one ask, merged: how many containers, and where they had best or must go."""

    def __init__(self, key: AskKey, size: Resource, app_part: AppPartition, for_master: bool = False) -> None:
        self.key = key
        self.size = size
        self.app_partition = app_part
        self.for_master = for_master
        self.count = 0
        self.spread = False
        self.since_ms = 0  # When it last began to wait for a node that it prefers.
        self.preferred: dict[str, int] = {}  # Host or rack name, and how many are still wanted there.
        self.closed: dict[str, None] = {}  # The racks, or `*`, whose rows do not relax locality.
        self.reservations: dict[Assignment, None] = {}
        self.rule: PlacementConstraint | None = None
        self.gpu_model = ""
        self.has_image = False
        self.avoided = _NO_NODES  # See `avoidance`.
        daemons = app_part.app.daemons
        self.kind = key.priority if daemons is None else key.allocation_id  # What tells its role from the others.
        self.stays = for_master or (daemons is not None and self.kind in daemons)  # Until its application ends.

    @property
    def pending_mib(self) -> int:
        return self.size.memory_mib * self.count

    @property
    def is_plain(self) -> bool:
        """Whether one node with room is as good to it as another."""
        app, partition = self.app_partition.app, self.app_partition.partition
        if self.preferred or self.closed or self.for_master or self.rule or self.gpu_model or self.avoided:
            return False
        if self.has_image:
            return False
        return not app.blacklist and (not partition.only_users or partition.is_open_to(app.user))

    def draft(self) -> PendingAsk:
        """A copy, on which a change can be tried."""
        draft = PendingAsk(self.key, self.size, self.app_partition, self.for_master)
        draft.count, draft.spread, draft.rule, draft.gpu_model = self.count, self.spread, self.rule, self.gpu_model
        draft.preferred, draft.closed, draft.has_image = dict(self.preferred), dict(self.closed), self.has_image
        return draft

    def locate(self, row: Ask) -> None:
        """Take in what a row says of its host, its rack or `*`."""
        if row.location != ANYWHERE and row.count > 0:
            self.preferred[row.location] = row.count
        else:
            self.preferred.pop(row.location, None)
        if row.relax_locality:
            self.closed.pop(row.location, None)
        else:
            self.closed[row.location] = None

    def note_grant_on(self, node: SchedulerNode) -> None:
        """Want one less at the node's host and rack."""
        for location in (*node.names, node.rack):
            if (left := self.preferred.pop(location, 0) - 1) > 0:
                self.preferred[location] = left

    def names(self, node: SchedulerNode) -> bool:
        """Whether it prefers this very node."""
        return node.names[0] in self.preferred or node.names[1] in self.preferred

    def likes_gpus_of(self, node: SchedulerNode) -> bool:
        """Whether the node has the GPU model that it asks for, if it asks for one."""
        return not self.gpu_model or gpu_models.matches(self.gpu_model, node.traits.gpu_model)

    def can_run_on(self, node: SchedulerNode) -> bool:
        """Whether the node runs images, if it has one."""
        return not self.has_image or bool(node.traits.image_engine)

    def suits(self, node: SchedulerNode) -> bool:
        """Whether the node takes its user's containers, has the right GPUs, and can run its image."""
        return self.likes_gpus_of(node) and self.can_run_on(node) and node.takes(self.app_partition.app.user)

    def may_be_at(self, node: SchedulerNode) -> bool:
        """Whether strict locality and its constraint leave it this node."""
        if self.rule:
            return self.app_partition.partition.tags.allows(self.rule.constraint, self.app_partition.app, node)
        if not self.closed or self.names(node):
            return True
        return node.rack not in self.closed and (node.rack in self.preferred or ANYWHERE not in self.closed)

    def has_room_somewhere(self) -> bool:
        """Whether a node could have one of its containers now, were it not for limits and reservations."""
        nodes = self.app_partition.partition.nodes
        fitting = (node for node in nodes.by_id.values() if nodes.sizing.fits(self.size, node.free))
        return any(not node.cordoned and self.permits(node) for node in fitting)

    def permits(self, node: SchedulerNode) -> bool:
        """Whether it may have room on a node that is not cordoned."""
        app = self.app_partition.app
        if node.full_capacity or (app.blacklist and app.has_blacklisted(node)):
            return False
        if (self.gpu_model or self.has_image or node.traits.only_user) and not self.suits(node):
            return False
        if self.avoided and node.id in self.avoided:
            return False
        return not (self.rule or self.closed) or self.may_be_at(node)


Members = list[tuple[PendingAsk, int]]  # Of a gang: each ask, and how many containers it has in the gang.


class Gang(Schedulable):
    """Containers that are granted together or not at all.

    One that `is_single` stands for one container of a starving ask, so that room can be reserved for it too.
    """

    def __init__(self, name: str, app_part: AppPartition, serial: int, members: Members, is_single: bool = False):
        super().__init__()
        self.name = name
        self.app_partition = app_part
        self.app = app_part.app
        self.serial = serial
        self.members = members
        self.is_single = is_single
        self.user = app_part.user
        self.priority = app_part.app.priority  # That under which it is filed.
        self.sizes = [ask.size for ask, _ in members]
        self.total = sum([ask.size * count for ask, count in members], NOTHING)
        # What counts against a user's limit, which is tested before the last container is added.
        self.all_but_last = self.total - self.sizes[-1]

    def has_members(self, members: Members | None) -> bool:
        """Whether it still has just these members. An ask may have been given a new size, and be the same ask."""
        return self.members == members and self.sizes == [ask.size for ask, _ in self.members]


class GangReservation:
    """Room that is kept for a gang: `room` on particular nodes, or else what is left under a limit of `queue`.

    With a `user` it is that user's limit. The `exempt` have masters or daemons in the gang's way, and must go on.
    The `filling` were being served when it was made, and go on until that pass ends. See `starvation` for `yielding`.
    """

    def __init__(self, gang: Gang, queue: QueuePartition | None = None, user: User | None = None) -> None:
        self.gang = gang
        self.queue = queue
        self.user = user
        self.room: dict[SchedulerNode, Resource] = {}
        self.exempt: set[SchedulerApp] = set()
        self.filling: set[User] = set()
        self.yielding: set[User] = set()


class AppPartition(Schedulable):
    """One application in one partition."""

    def __init__(self, app: SchedulerApp, leaf: QueuePartition, user: User) -> None:
        super().__init__()
        self.app = app
        self.leaf = leaf
        self.partition = leaf.partition
        self.user = user
        self.asks: list[PendingAsk] = []  # Those that want containers one by one, in the order of their keys.
        self.gangs: dict[str, Gang] = {}
        self.reservation_count = 0
        self.reserved = NOTHING

    def all_asks(self) -> list[PendingAsk]:
        return self.asks + [ask for gang in self.gangs.values() for ask, _ in gang.members]


class SchedulerApp:
    """An application, across all partitions."""

    def __init__(self, app_id: ApplicationId, serial: int, user: str, queue: Queue, submission: Submission) -> None:
        self.id = app_id
        self.serial = serial
        self.user = user
        self.queue = queue
        self.queue_name = queue.spec.path  # What reports call it.
        self.priority = 0
        self.label = ""
        self.tags = submission.tags
        self.is_job = submission.type == APPLICATION_TYPE
        self.master_size: Resource | None = None
        self.master_label = ""
        self.master_places = submission.master_places
        self.worker_headroom: tuple[Resource, int] | None = None  # The size and count that masters leave room for.
        self.daemons: frozenset[int] | None = None  # Of a hosted job, the roles that stay, by their allocation ids.
        self.finished_kinds = _NO_KINDS  # Kinds of ask of which a container has finished, under the default policy.
        self.first_gang = 0  # How many of its first workers are still to come together.
        self.timeout_ms = submission.timeout_ms
        self.ends_ms: int | None = None  # Known once a timed one has started.
        self.was_exempt = False  # Whether a gang reservation ever named it. Only `SearchCache` writes it.
        self.dormant = False  # It holds nothing and will ask for nothing, so it needs no place among the running.
        self.gate_key: tuple[int, int] | None = None  # Its place at the gate where it waits, if it does.
        self.running = False  # Past the limits on running applications.
        self.admitted = False  # Past that on masters too.
        self.partitions: dict[str, AppPartition] = {}
        self.asks: dict[AskKey, PendingAsk] = {}
        self.opportunistic_asks: dict[AskKey, PendingAsk] = {}
        self.blacklist: set[str] = set()
        self.rows_bound = 0  # Never less than the rows of its asks and its blacklist.
        self.master: Assignment | None = None

    @property
    def used(self) -> Resource:
        return sum([app_part.used for app_part in self.partitions.values()], NOTHING)

    def all_asks(self) -> list[PendingAsk]:
        return [*self.asks.values(), *self.opportunistic_asks.values()]

    def has_blacklisted(self, node: SchedulerNode) -> bool:
        return not self.blacklist.isdisjoint((*node.names, node.rack))


def precedence(app: SchedulerApp) -> tuple[int, int]:
    """The key by which higher priorities go first, and then earlier submissions."""
    return -app.priority, app.serial


Peers = dict["Assignment", None]  # The containers that were granted as one gang.


class Assignment:
    """Room on a node that is charged to an application until it is released, or a node reservation for such room.

    The members of one gang share `gang`, which lists those that have not been released. One that
    `is_opportunistic` is charged to nothing.
    """

    __slots__ = ("app_partition", "ask", "gang", "node", "serial", "size")

    def __init__(self, app_part: AppPartition, node: SchedulerNode, ask: PendingAsk, serial: int, gang: Peers | None):
        self.app_partition = app_part
        self.node = node
        self.ask = ask
        self.size = ask.size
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

    @property
    def is_opportunistic(self) -> bool:
        return self in self.node.opportunistic

    def is_like(self, other: Assignment) -> bool:
        """Whether the two are charged in just the same way, and to no gang or tags."""
        is_same = self.ask is other.ask and self.node is other.node and self.app_partition is other.app_partition
        return is_same and self.size is other.size and self.gang is None and other.gang is None and not self.ask.rule


def total_size(assignments: Iterable[Assignment]) -> Resource:
    return sum([each.size for each in assignments], NOTHING)


def total_asked(asks: Iterable[PendingAsk]) -> Resource:
    return sum([ask.size * ask.count for ask in asks], NOTHING)
