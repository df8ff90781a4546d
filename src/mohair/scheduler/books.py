"""All that the scheduler knows. Only `ledger` and `tree` change it.

A node label divides the cluster into partitions that share nothing. So a `Queue` has a `Share` in each
partition, and a `Claimant` a `Seat` in each that it uses, and those are what is ordered and charged.

Amounts on the path of every grant are plain integers, since a `Resource` costs an allocation to add.
Dictionaries with None values are ordered sets. The classes are plain ones, which is what mypyc makes fast.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mohair.model.constraints import Rule
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.queues import QueueSpec
from mohair.model.requests import ANYWHERE, Ask, AskKey, Submission
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.census import Census
from mohair.scheduler.ranking import Ranking
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.wants import Wants

if TYPE_CHECKING:
    from mohair.scheduler.hosts import Hosts


class Account:
    """Resources in use. Where the policy says so, those of queues and users include their holds."""

    def __init__(self) -> None:
        self.mib = 0
        self.vcores = 0
        self.named = NOTHING  # That very object whenever it has none, which is quick to test.

    @property
    def used(self) -> Resource:
        return Resource(self.mib, self.vcores, self.named.named)


class Contender(Account):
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


class User(Account):
    """One user in one leaf's share."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.seats = 0
        self.unadmitted = 0
        self.holds = 0
        self.pending_mib = 0
        self.admitted_masters = NOTHING


class Share(Contender):
    """One queue in one partition."""

    def __init__(self, queue: Queue, partition: Partition, parent: Share | None) -> None:
        super().__init__()
        self.queue = queue
        self.partition = partition
        self.parent = parent
        self.line: tuple[Share, ...] = (self, *(parent.line if parent else ()))  # From itself up to the root.
        self.waiting = Ranking()
        self.wants = Wants()
        self.users: dict[str, User] = {}
        self.seats: dict[Seat, None] = {}
        self.turn: Turn | None = None
        self.masters = NOTHING
        self.admitted_masters = NOTHING  # Also those that are let in and have no container yet.
        self.promises: Counter[tuple[Resource, int]] = Counter()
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
    def children(self) -> list[Share]:
        return [child.shares[self.partition.label] for child in self.queue.children.values()]

    def set_bounds(self, guarantee: Resource, maximum: Resource, counts_vcores: bool) -> None:
        self.guarantee, self.maximum = guarantee, maximum
        self.max_mib = min(maximum.memory_mib, AMPLE)
        self.max_vcores = min(maximum.vcores, AMPLE) if counts_vcores else AMPLE

    def leaves(self) -> list[Share]:
        return [self] if self.queue.spec.leaf else [leaf for child in self.children for leaf in child.leaves()]

    def all_seats(self) -> Iterator[Seat]:
        for leaf in self.leaves():
            yield from leaf.seats


class Queue:
    """The counts include the queues beneath. `running` are those past the limits on running applications."""

    def __init__(self, spec: QueueSpec) -> None:
        self.spec = spec
        self.line: tuple[Queue, ...] = ()
        self.order = 0
        self.children: dict[str, Queue] = {}
        self.shares: dict[str, Share] = {}
        self.applications = 0
        self.running = 0
        self.by_user: Counter[str] = Counter()
        self.unadmitted: list[Claimant] = []  # Running, but kept back by a limit on masters. The next is first.


class Partition:
    def __init__(self, label: str, hosts: Hosts, census: Census) -> None:
        self.label = label
        self.hosts = hosts
        self.census = census  # One for all partitions, since a rack may be in several.
        self.gangs: dict[Gang, None] = {}  # Longest waiting first.
        self.alike: dict[object, dict[Gang, None]] = {}  # The same, by `Gang.likeness`.
        self.turn: Turn | None = None
        self.queue_turns: list[Turn] = []
        self.holds: dict[Resource, dict[Placement, None]] = {}  # By size, oldest first.

    @property
    def turns(self) -> list[Turn]:
        return [*self.queue_turns, self.turn] if self.turn else [*self.queue_turns]


class Host:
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
        self.slot = 0  # Its place in `Hosts`.
        self.masters = NOTHING
        self.placements: dict[Placement, None] = {}
        self.hold: Placement | None = None
        self.resting = False  # It gets no grant meanwhile.

    @property
    def free(self) -> Resource:
        return Resource(self.mib, self.vcores, self.named.named)


class Demand:
    """The rows of one ask, merged: how many containers, and where they had best or must go."""

    def __init__(self, key: AskKey, size: Resource, seat: Seat, for_master: bool = False) -> None:
        self.key = key
        self.size = size
        self.seat = seat
        self.for_master = for_master
        self.count = 0
        self.spread = False
        self.since_ms = 0  # When it last began to wait for a host that it prefers.
        self.preferred: dict[str, int] = {}  # Host or rack name, and how many are still wanted there.
        self.closed: dict[str, None] = {}  # The racks, or `*`, whose rows do not relax locality.
        self.holds: dict[Placement, None] = {}
        self.rule: Rule | None = None

    @property
    def pending_mib(self) -> int:
        return self.size.memory_mib * self.count

    @property
    def is_plain(self) -> bool:
        """Whether one host with room is as good to it as another."""
        return not (self.preferred or self.closed or self.for_master or self.rule or self.seat.claimant.blacklist)

    def draft(self) -> Demand:
        """A copy, on which a change can be tried."""
        draft = Demand(self.key, self.size, self.seat, self.for_master)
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

    def names(self, host: Host) -> bool:
        return host.names[0] in self.preferred or host.names[1] in self.preferred

    def permits(self, host: Host) -> bool:
        """Whether strict locality, the blacklist and its constraint leave it this host."""
        rack, blacklist = host.rack, self.seat.claimant.blacklist
        if host.full_capacity or (blacklist and not blacklist.isdisjoint((*host.names, rack))):
            return False
        if self.rule:
            return self.seat.share.partition.census.allows(self.rule.constraint, self.seat.claimant, host)
        return (
            not self.closed
            or self.names(host)
            or (rack not in self.closed and (rack in self.preferred or ANYWHERE not in self.closed))
        )


class Gang:
    """Containers that are granted together or not at all. A `lone` one is a single large ask, with a turn."""

    def __init__(self, name: str, seat: Seat, serial: int, members: list[tuple[Demand, int]], lone: bool = False):
        self.name = name
        self.seat = seat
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


class Turn:
    """Room that is kept for a gang: `earmarks` on hosts, or else what is left of a limit of `share`.

    With a `user` it is that user's limit. The `exempt` have masters in the gang's way, and must go on.
    """

    def __init__(self, gang: Gang, share: Share | None = None, user: User | None = None) -> None:
        self.gang = gang
        self.share = share
        self.user = user
        self.earmarks: dict[Host, Resource] = {}
        self.exempt: set[Claimant] = set()


class Seat(Contender):
    """One application in one partition."""

    def __init__(self, claimant: Claimant, share: Share, user: User) -> None:
        super().__init__()
        self.claimant = claimant
        self.share = share
        self.user = user
        self.demands: list[Demand] = []  # Those that want containers one by one, in the order of their keys.
        self.gangs: dict[str, Gang] = {}
        self.holds = 0
        self.held = NOTHING

    def likeness(self) -> object:
        """Its user, or else all that decides whether it gets a container while a large ask has a turn."""
        if not self.share.groups_by_ask:
            return self.user
        if len(self.demands) != 1 or self.gangs:
            return None
        demand, claimant = self.demands[0], self.claimant
        if demand.preferred or demand.closed or demand.rule or claimant.blacklist:
            return None
        length = None if self.mib else (claimant.timeout_ms, claimant.ends_ms)
        return demand.size, length, demand.for_master, claimant.promise if demand.for_master else None

    def all_demands(self) -> list[Demand]:
        return self.demands + [demand for gang in self.gangs.values() for demand, _ in gang.members]


class Claimant:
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
        self.promise: tuple[Resource, int] | None = None  # A size and a count of workers that masters leave room for.
        self.first_gang = 0  # How many of its first workers are still to come together.
        self.timeout_ms = submission.timeout_ms
        self.ends_ms: int | None = None  # Known once a timed one has started.
        self.running = False  # Past the limits on running applications.
        self.admitted = False  # Past that on masters too.
        self.seats: dict[str, Seat] = {}
        self.demands: dict[AskKey, Demand] = {}
        self.blacklist: set[str] = set()
        self.rows_bound = 0  # Never less than the rows of its asks and its blacklist.
        self.master: Placement | None = None

    @property
    def used(self) -> Resource:
        return sum([seat.used for seat in self.seats.values()], NOTHING)


class Placement:
    """Room on a host that is charged to a seat until it is released, or a hold on the host for such room.

    The members of one gang share `gang`, which lists those that have not been released.
    """

    __slots__ = ("demand", "gang", "host", "seat", "serial", "size")

    def __init__(self, seat: Seat, host: Host, demand: Demand, serial: int, gang: dict[Placement, None] | None) -> None:
        self.seat = seat
        self.host = host
        self.demand = demand
        self.size = demand.size
        self.serial = serial
        self.gang = gang

    @property
    def claimant(self) -> Claimant:
        return self.seat.claimant

    @property
    def key(self) -> AskKey:
        return self.demand.key

    @property
    def for_master(self) -> bool:
        return self.demand.for_master
