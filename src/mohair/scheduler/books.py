"""All that the scheduler knows. Only `ledger` and `tree` change it.

A node label divides the cluster into partitions that share nothing. So a `Queue` has a `Share` in each
partition, and a `Claimant` a `Seat` in each that it uses, and those are what is ordered and charged.

Amounts on the path of every grant are plain integers, since a `Resource` costs an allocation to add.
Dictionaries with None values are ordered sets.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from mohair.model.constraints import Rule
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.queues import QueueSpec
from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.census import Census
from mohair.scheduler.ranking import Ranking
from mohair.scheduler.sizing import UNLIMITED

if TYPE_CHECKING:
    from mohair.scheduler.hosts import Hosts


class _Entry(Struct, eq=False):
    def __repr__(self) -> str:
        return f"<{type(self).__name__} {id(self):#x}>"  # Its fields lead to all the others.


class Account(_Entry, eq=False, kw_only=True):
    """Resources in use. Where the policy says so, those of queues and users include their holds."""

    mib: int = 0
    vcores: int = 0
    named: Resource = NOTHING

    @property
    def used(self) -> Resource:
        return Resource(self.mib, self.vcores, self.named.named)


class Contender(Account, eq=False, kw_only=True):
    """A share or a seat. While it has anything pending it is listed in its parent's `waiting`.

    `needs_mib` is what the last search beneath it learnt: nothing there can be served until one node has
    that much free. It holds while `epoch` is the search's, and any change beneath it sets it to zero.
    """

    parent: Share | None
    pending_mib: int = 0
    rank: Any = None  # `Ranking`'s own.
    needs_mib: int = 0
    epoch: int = 0


class User(Account, eq=False, kw_only=True):
    """One user in one leaf's share."""

    name: str
    seats: int = 0
    unadmitted: int = 0
    pending_mib: int = 0
    admitted_masters: Resource = NOTHING


class Want(Struct, frozen=True, gc=False):
    """A kind of container that applications wait for. A `timed` one's application has declared its length."""

    size: Resource
    for_master: bool
    in_gang: bool
    timed: bool


class Share(Contender, eq=False, kw_only=True):
    """`line` runs from itself up to the root. `figures` is the policy's own."""

    queue: Queue
    partition: Partition
    line: tuple[Share, ...] = ()
    waiting: Ranking = field(default_factory=Ranking)
    guarantee: Resource = NOTHING
    maximum: Resource = NOTHING
    bounded: bool = False  # Whether its maximum is less than the partition.
    max_mib: int = UNLIMITED
    max_vcores: int = UNLIMITED
    figures: Any = None
    masters: Resource = NOTHING
    admitted_masters: Resource = NOTHING  # Also those that are let in and have no container yet.
    promises: Counter[tuple[Resource, int]] = field(default_factory=Counter)
    users: dict[str, User] = {}
    seats: dict[Seat, None] = {}
    wants: dict[Want, dict[Seat, None]] = {}
    turn: Turn | None = None

    @property
    def children(self) -> Iterator[Share]:
        return (child.shares[self.partition.label] for child in self.queue.children.values())

    def all_seats(self) -> Iterator[Seat]:
        yield from self.seats
        for child in self.children:
            yield from child.all_seats()


class Queue(_Entry, eq=False, kw_only=True):
    """The counts include the queues beneath. `running` are those past the limits on running applications."""

    spec: QueueSpec
    line: tuple[Queue, ...] = ()
    order: int = 0
    children: dict[str, Queue] = {}
    shares: dict[str, Share] = {}
    applications: int = 0
    running: int = 0
    by_user: Counter[str] = field(default_factory=Counter)
    unadmitted: Ranking = field(default_factory=Ranking)  # Running, but kept back by a limit on masters.


class Partition(_Entry, eq=False, kw_only=True):
    label: str
    hosts: Hosts
    census: Census  # One for all partitions, since a rack may be in several.
    gangs: dict[Gang, None] = {}  # Longest waiting first.
    alike: dict[object, dict[Gang, None]] = {}  # The same, by `Gang.likeness`.
    turn: Turn | None = None
    queue_turns: list[Turn] = []
    holds: dict[Resource, dict[Placement, None]] = {}  # By size, oldest first.

    @property
    def turns(self) -> list[Turn]:
        return [*self.queue_turns, self.turn] if self.turn else [*self.queue_turns]


class Host(_Entry, eq=False, kw_only=True):
    """A usable node. `mib`, `vcores` and `named` are what is free on it, and `slot` its place in `Hosts`.

    An ask may call it by either of its `names`: its host, or its host and port. While `resting` it gets no grant.
    One that is draining has a `full_capacity`, and its `capacity` is cut to what is in use.
    """

    id: NodeId
    names: tuple[str, str]
    rack: str
    label: str  # Its partition, which is its `node_label` if the policy has labels.
    node_label: str
    capacity: Resource
    mib: int
    vcores: int
    named: Resource
    slot: int = 0
    masters: Resource = NOTHING
    placements: dict[Placement, None] = {}
    hold: Placement | None = None
    resting: bool = False
    full_capacity: Resource | None = None

    @property
    def free(self) -> Resource:
        return Resource(self.mib, self.vcores, self.named.named)


class Demand(_Entry, eq=False):
    """The rows of one ask, merged: how many containers, and where they had best or must go."""

    key: AskKey
    size: Resource
    seat: Seat
    for_master: bool = False
    count: int = 0
    spread: bool = False
    since_ms: int = 0  # When it last began to wait for a host that it prefers.
    preferred: dict[str, int] = {}  # Host or rack name, and how many are still wanted there.
    closed: set[str] = set()  # The racks, or `*`, whose rows do not relax locality.
    holds: dict[Placement, None] = {}
    rule: Rule | None = None

    def locate(self, ask: Ask) -> None:
        if ask.location != ANYWHERE and ask.count > 0:
            self.preferred[ask.location] = ask.count
        else:
            self.preferred.pop(ask.location, None)
        if ask.relax_locality:
            self.closed.discard(ask.location)
        else:
            self.closed.add(ask.location)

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


class Gang(_Entry, eq=False, kw_only=True):
    """Containers that are granted together or not at all. A `lone` one is a single large ask, with a turn."""

    name: str
    seat: Seat
    serial: int
    members: list[tuple[Demand, int]]
    lone: bool = False
    likeness: object = None  # Gangs that share it meet the same limits, and fit on the same hosts.
    sizes: list[Resource] = []
    total: Resource = NOTHING

    def __post_init__(self) -> None:
        self.sizes = [demand.size for demand, _ in self.members]
        self.total = sum((demand.size * count for demand, count in self.members), NOTHING)

    @property
    def all_but_last(self) -> Resource:
        """What counts against a user's limit, which is tested before the last container is added."""
        return self.total - self.members[-1][0].size


class Turn(_Entry, eq=False, kw_only=True):
    """Room that is kept for a gang: `earmarks` on hosts, or else what is left of a limit of `share`.

    With a `user` it is that user's limit. The `exempt` have masters in the gang's way, and must go on.
    """

    gang: Gang
    earmarks: dict[Host, Resource] = {}
    share: Share | None = None
    user: User | None = None
    exempt: set[Claimant] = set()


class Seat(Contender, eq=False, kw_only=True):
    """`demands` has those that want containers one by one, in the order of their keys."""

    claimant: Claimant
    share: Share
    user: User
    demands: list[Demand] = []
    gangs: dict[str, Gang] = {}
    wants: list[Want] = []  # As of its last review, until it waits for nothing.
    held: Resource = NOTHING


class Claimant(_Entry, eq=False, kw_only=True):
    """An application. It is `running` once past the limits on those, and `admitted` once past that on masters.

    `promise` is a size and a count of workers that its master must leave room for. `first_gang` is how
    many of its first workers are still to come together. `ends_ms` is known once a timed one has started.
    `rows_bound` is never less than the rows of its asks and its blacklist.
    """

    id: ApplicationId
    serial: int
    user: str
    queue: Queue
    queue_name: str
    priority: int = 0
    master_size: Resource | None = None
    master_label: str = ""
    master_places: tuple[tuple[str, bool], ...] = ()
    tags: tuple[str, ...] = ()
    label: str = ""
    promise: tuple[Resource, int] | None = None
    first_gang: int = 0
    timeout_ms: int = 0
    ends_ms: int | None = None
    running: bool = False
    admitted: bool = False
    rank: Any = None  # `Ranking`'s own.
    seats: dict[str, Seat] = {}
    demands: dict[AskKey, Demand] = {}
    blacklist: set[str] = set()
    rows_bound: int = 0
    master: Placement | None = None

    @property
    def used(self) -> Resource:
        return sum((seat.used for seat in self.seats.values()), NOTHING)


class Placement(_Entry, eq=False):
    """Room on a host that is charged to a seat until it is released, or a hold on the host for such room.

    The members of one gang share `gang`, which lists those that have not been released.
    """

    seat: Seat
    host: Host
    demand: Demand
    size: Resource
    serial: int
    gang: dict[Placement, None] | None = None

    @property
    def claimant(self) -> Claimant:
        return self.seat.claimant

    @property
    def key(self) -> AskKey:
        return self.demand.key

    @property
    def for_master(self) -> bool:
        return self.demand.for_master
