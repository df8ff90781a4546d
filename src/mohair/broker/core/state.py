"""The broker's mutable records. Dictionaries with no values are ordered sets, so that a run replays exactly."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import count

from msgspec import Struct, field

from mohair.broker.core.chunks import ChunkPlanner, Plan
from mohair.broker.core.cluster import Order
from mohair.broker.core.effects import CloseStream, Effect
from mohair.broker.core.metrics import BrokerMetrics, QueueMetrics
from mohair.broker.core.records import Ask, Cause, Node, PartReport, Status
from mohair.broker.core.settings import QueueOptions, Settings
from mohair.model.resources import NOTHING, Resource


class Client(Struct, eq=False):
    """A registered client. `events` counts those that it has been sent."""

    handle: str
    id: str
    address: str
    caller: str
    leased: bool
    heard_ms: int
    events: int = 0
    reservations: "dict[Reservation, None]" = {}


class HeldContainer(Struct, eq=False):
    """A container of ours. It is idle if it has no `part`. A `warned` one is about to be preempted."""

    name: str
    queue: "Queue"
    node: str
    size: Resource
    part: "Part | None" = None
    idle_since_ms: int = 0
    warned: bool = False


class PendingRequest(Struct, eq=False):
    """An order that the cluster has not yet met, and the part that it is for."""

    order: Order
    part: "Part"
    anywhere: bool
    in_cluster_gang: bool

    @property
    def key(self) -> tuple[str | None, Resource]:
        """The node, or None for any, and the size of the containers that could meet it."""
        return None if self.anywhere else self.order.node, self.order.size


class Part(Struct, eq=False):
    """One ask of a reservation, with its containers, which are all on `node`.

    `report` is as it was asked, and `grant` is set once it has all its containers.
    """

    reservation: "Reservation"
    ask: Ask
    report: PartReport
    size: Resource
    node: str
    plan: Plan
    status: Status = Status.PENDING
    grant: PartReport | None = None
    progress_ms: int = 0
    relieved_ms: int = 0  # When idle containers last went back for its sake.
    containers: list[HeldContainer] = []
    requests: dict[PendingRequest, None] = {}

    @property
    def missing(self) -> Resource:
        """The total of what it has ordered and not yet been granted."""
        return sum((request.order.size for request in self.requests), NOTHING)


class Reservation(Struct, eq=False):
    """A live reservation. `granted` counts its parts that are ALLOCATED, and `live` those that have not ended."""

    id: str
    client: Client
    user: str
    queue: "Queue"
    gang: bool
    parent: "Reservation | None"
    placed_ms: int
    parts: list[Part] = []
    status: Status = Status.PENDING
    granted: int = 0
    live: int = 0
    queued: bool = False
    was_backed_off: bool = False
    allocated_ms: int = -1
    reason: str = ""
    version: int = 0
    expansions: "dict[Reservation, None]" = {}


class Queue(Struct, eq=False):
    """A queue, for as long as it has one master. It has no `planner` until the master has started.

    `backlog` has the reservations that the throttle keeps back. `idle` is by size and node, oldest first, and
    `waiting` has the requests by `PendingRequest.key`, oldest first.
    """

    name: str
    master: int
    settings: QueueOptions
    metrics: QueueMetrics
    used_ms: int
    planner: ChunkPlanner | None = None
    reservations: dict[Reservation, None] = {}
    backlog: OrderedDict[Reservation, None] = field(default_factory=OrderedDict)
    containers: dict[str, HeldContainer] = {}
    idle: dict[Resource, dict[str, OrderedDict[HeldContainer, None]]] = {}
    requests: dict[int, PendingRequest] = {}
    waiting: dict[tuple[str | None, Resource], OrderedDict[PendingRequest, None]] = {}

    @property
    def placed(self) -> int:
        return len(self.reservations) - len(self.backlog)


class PendingEvent(Struct):
    """What this step has done to one reservation, to be told in one event."""

    cause: Cause
    status_changed: bool = False
    parts: dict[str, None] = {}


EvictionPolicy = Callable[[str, str, Resource, int], bool]


class State:
    """All that the core knows. A shell may read it between steps.

    `random` gives a number from 0 up to 1. `evicts` gets an idle container's queue, node, size and time idle.
    """

    def __init__(self, settings: Settings, random: Callable[[], float], evicts: EvictionPolicy | None) -> None:
        self.settings = settings
        self.random = random
        self.evicts = evicts or (lambda queue, node, size, idle_ms: idle_ms >= settings.cache_idle_ms)
        self.now_ms = 0
        self.swept_ms = 0
        self.numbers = count(1)
        self.metrics = BrokerMetrics()
        self.nodes: dict[str, Node] = {}
        self.only_node_of_host: dict[str, str] = {}
        self.clients: dict[str, Client] = {}
        self.by_client_id: dict[tuple[str, str], Client] = {}
        self.by_address: dict[tuple[str, str], Client] = {}
        self.queues: dict[str, Queue] = {}
        self.by_master: dict[int, Queue] = {}
        self.reservations: dict[str, Reservation] = {}
        # What all the queues hold and have ordered on each node.
        self.claimed: dict[str, Resource] = {}
        # Gangs that are gathering their parts one by one, and when any of them last got something.
        self.gathering_gangs: dict[Reservation, None] = {}
        self.gang_progress_ms = 0
        # When each backed-off gang returns. The victims are those that had been placed.
        self.backed_off: dict[Reservation, int] = {}
        self.victims: dict[Reservation, None] = {}
        # What is left to do before this step ends.
        self.effects: list[Effect] = []
        self.pending_events: dict[Reservation, PendingEvent] = {}
        self.freed: list[HeldContainer] = []
        self.nodes_to_check: dict[str, None] = {}  # Where idle containers may be in an order's way.
        self.backlogs_to_check: dict[Queue, None] = {}  # Where the throttle may have a free slot.
        self.stream_closes: list[CloseStream] = []  # These follow the clients' last events.

    def claim(self, node: str, size: Resource) -> None:
        """Add to what we hold or have ordered on a node. A negative size subtracts."""
        if (claimed := self.claimed.pop(node, NOTHING) + size) != NOTHING:
            self.claimed[node] = claimed

    def add_event(self, reservation: Reservation, cause: Cause, status_changed: bool, *parts: Part) -> None:
        """Record a change for the reservation's next event."""
        if not (event := self.pending_events.get(reservation)):
            event = self.pending_events[reservation] = PendingEvent(cause)
        event.cause = cause
        event.status_changed |= status_changed
        for part in parts:
            event.parts[part.ask.id] = None
