"""What clients ask of the broker, and what it tells them. Times are milliseconds since 1970."""

from enum import StrEnum

from msgspec import Struct

from mohair.model.resources import Resource


class Status(StrEnum):
    """The status of a reservation, or of one of its parts."""

    PENDING = "PENDING"
    PARTIAL = "PARTIAL"
    ALLOCATED = "ALLOCATED"
    BACKED_OFF = "BACKED_OFF"
    REJECTED = "REJECTED"
    PREEMPTED = "PREEMPTED"
    LOST = "LOST"
    RELEASED = "RELEASED"

    @property
    def ended(self) -> bool:
        """Whether this status is final."""
        return self in _FINAL


_FINAL = frozenset((Status.REJECTED, Status.PREEMPTED, Status.LOST, Status.RELEASED))


class Locality(StrEnum):
    """Whether an ask must be on the node that it names, would rather be, or may be anywhere."""

    MUST = "MUST"
    PREFERRED = "PREFERRED"
    DONT_CARE = "DONT_CARE"


class Cause(StrEnum):
    """Who brought a change about. `PARENT` is the end of the reservation that an expansion belongs to."""

    CLIENT = "CLIENT"
    CLUSTER = "CLUSTER"
    ADMIN = "ADMIN"
    PARENT = "PARENT"
    BROKER = "BROKER"


class Ask(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """Room on one node. `memory` is MiB, or text such as "2 GiB". Without an `id`, its position is its id."""

    node: str
    memory: int | str = 0
    vcores: int = 0
    locality: Locality = Locality.MUST
    id: str = ""


class PartReport(Struct, frozen=True, gc=False):
    """What became of one ask. Until it is granted there is no node, and the numbers are -1.

    It is `warned` once the cluster has said that it means to preempt it.
    """

    id: str
    ask: Ask
    status: Status
    node: str | None = None
    memory_mib: int = -1
    vcores: int = -1
    granted_ms: int = -1
    containers: tuple[str, ...] = ()
    warned: bool = False


class ReservationReport(Struct, frozen=True, gc=False):
    """A reservation at one moment. `version` is the number of its last event. An expansion has a `parent`."""

    id: str
    status: Status
    parts: tuple[PartReport, ...]
    user: str
    queue: str
    gang: bool
    parent: str | None
    queued: bool
    was_backed_off: bool
    placed_ms: int
    allocated_ms: int
    reason: str
    version: int


class Event(Struct, frozen=True, gc=False):
    """A change to one reservation. Each client's events are numbered from 1, with no gaps.

    `parts` has the ids of the parts that it is about. An `echo` reports the client's own call.
    """

    number: int
    reservation: ReservationReport
    status_changed: bool
    parts: tuple[str, ...]
    cause: Cause
    echo: bool

    @property
    def status(self) -> Status:
        """The reservation's status after this event."""
        return self.reservation.status

    @property
    def is_news(self) -> bool:
        """Whether room was gained, lost or marked for preemption, other than by the client's own call."""
        settled = self.status is Status.ALLOCATED or self.status.ended
        return not self.echo and (bool(self.parts) or (self.status_changed and settled))


class Caller(Struct, frozen=True):
    """Who is calling, as the shell has established it."""

    name: str
    admin: bool = False


class Node(Struct, frozen=True):
    """A node of the cluster. `used` counts all that the cluster has granted there, to anyone.

    One that is `awaited` has yet to join again after its manager's restart. Reservations that must be on it wait.
    """

    name: str
    capacity: Resource
    used: Resource = Resource()
    awaited: bool = False


class ClientReport(Struct, frozen=True):
    """A client, for admins. `caller` is the user who registered it, and `heard_ms` the time of its last call."""

    handle: str
    id: str
    address: str
    caller: str
    heard_ms: int
    reservations: tuple[str, ...]


class QueueReport(Struct, frozen=True, kw_only=True):
    """A queue that has a master, for admins.

    `waiting` and `cached` count containers. The ratios are those found in the cache, of those needed.
    """

    name: str
    core: bool
    caches: bool
    reservations: int
    parts: int
    placed: int
    queued: int
    waiting: int
    cached: int
    hit_ratio_1m: float
    hit_ratio_5m: float


class Overview(Struct, frozen=True):
    """All that a broker holds at one moment."""

    nodes: tuple[Node, ...]
    queues: tuple[QueueReport, ...]
    clients: tuple[ClientReport, ...]
    reservations: tuple[ReservationReport, ...]
