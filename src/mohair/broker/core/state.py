"""The broker's books. Dictionaries with no values are ordered sets, so that a run replays exactly."""

from collections import OrderedDict
from collections.abc import Callable
from itertools import count

from msgspec import Struct, field

from mohair.broker.core.cluster import Order
from mohair.broker.core.effects import CloseStream, Effect
from mohair.broker.core.meters import Meters, QueueMeters
from mohair.broker.core.records import Ask, Cause, Node, PartReport, Status
from mohair.broker.core.settings import QueueSettings, Settings
from mohair.broker.core.sizing import Plan, Sizing
from mohair.model.resources import NOTHING, Resource


class Client(Struct, eq=False):
    handle: str
    id: str
    address: str
    caller: str
    leased: bool
    heard_ms: int
    events: int = 0
    reservations: "dict[Reservation, None]" = {}


class Holding(Struct, eq=False):
    """A container of ours. It is idle if it has no `part`. A `doomed` one is about to be preempted."""

    container: str
    queue: "Queue"
    node: str
    size: Resource
    part: "Part | None" = None
    idle_since_ms: int = 0
    doomed: bool = False


class Want(Struct, eq=False):
    """An order that the cluster has not yet met. `together` marks a member of one of the cluster's own gangs."""

    order: Order
    part: "Part"
    anywhere: bool
    together: bool

    @property
    def line(self) -> tuple[str | None, Resource]:
        return None if self.anywhere else self.order.node, self.order.size


class Part(Struct, eq=False):
    """`report` is as it was asked, and `grant` is set once it has all its containers. They are all on `node`."""

    reservation: "Reservation"
    report: PartReport
    size: Resource
    node: str
    plan: Plan
    status: Status = Status.PENDING
    grant: PartReport | None = None
    progress_ms: int = 0
    relieved_ms: int = 0  # When idle containers last went back for its sake.
    holdings: list[Holding] = []
    wants: dict[Want, None] = {}

    @property
    def ask(self) -> Ask:
        return self.report.ask


class Reservation(Struct, eq=False):
    """`granted` and `live` count its parts that are ALLOCATED, and that have not ended."""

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
    """One master's term in a queue. It has no `sizing` until the master has started.

    `line` has the reservations that the throttle keeps back. `idle` is by size and node, oldest first, and
    `waiting` has the wants by `Want.line`, oldest first.
    """

    name: str
    master: int
    settings: QueueSettings
    meters: QueueMeters
    used_ms: int
    sizing: Sizing | None = None
    reservations: dict[Reservation, None] = {}
    line: OrderedDict[Reservation, None] = field(default_factory=OrderedDict)
    holdings: dict[str, Holding] = {}
    idle: dict[Resource, dict[str, OrderedDict[Holding, None]]] = {}
    wants: dict[int, Want] = {}
    waiting: dict[tuple[str | None, Resource], OrderedDict[Want, None]] = {}

    @property
    def placed(self) -> int:
        return len(self.reservations) - len(self.line)


class Change(Struct):
    """What this step has done to one reservation, to be told in one event."""

    cause: Cause
    status_changed: bool = False
    parts: dict[str, None] = {}


EvictionPolicy = Callable[[str, str, Resource, int], bool]


class State:
    """`draw` gives a number from 0 up to 1. `evicts` gets an idle container's queue, node, size and time idle."""

    def __init__(self, settings: Settings, draw: Callable[[], float], evicts: EvictionPolicy | None) -> None:
        self.settings = settings
        self.draw = draw
        self.evicts = evicts or (lambda queue, node, size, idle_ms: idle_ms >= settings.cache_idle_ms)
        self.now_ms = 0
        self.swept_ms = 0
        self.numbers = count(1)
        self.meters = Meters()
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
        self.watched: dict[Reservation, None] = {}
        self.gang_progress_ms = 0
        # When each backed-off gang returns. The victims are those that had been placed.
        self.backed_off: dict[Reservation, int] = {}
        self.victims: dict[Reservation, None] = {}
        # What is left to do before this step ends.
        self.effects: list[Effect] = []
        self.changes: dict[Reservation, Change] = {}
        self.freed: list[Holding] = []
        self.crowded: dict[str, None] = {}
        self.thinned: dict[Queue, None] = {}
        self.farewells: list[CloseStream] = []

    def claim(self, node: str, size: Resource) -> None:
        if (claimed := self.claimed.pop(node, NOTHING) + size) != NOTHING:
            self.claimed[node] = claimed

    def note(self, reservation: Reservation, cause: Cause, status_changed: bool, *parts: Part) -> None:
        if not (change := self.changes.get(reservation)):
            change = self.changes[reservation] = Change(cause)
        change.cause = cause
        change.status_changed |= status_changed
        for part in parts:
            change.parts[part.report.id] = None
