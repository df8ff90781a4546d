"""The entries of a recording, each one line of JSON. Times are milliseconds since 1970, on the manager's clock.

A reader ignores fields that it does not know. Any other change needs a new `FORMAT`.
"""

from typing import Annotated

from msgspec import Meta, Struct

from mohair.model.records import FinalStatus
from mohair.model.requests import ExecutionType
from mohair.model.resources import NOTHING, Resource

FORMAT = 1

Time = Annotated[int, Meta(ge=0, le=1 << 46)]
Count = Annotated[int, Meta(ge=0, le=1 << 31)]


class Entry(Struct, frozen=True, omit_defaults=True, tag_field="is", tag=str.lower):
    """Something that was seen at `at_ms`."""

    at_ms: Time


class Header(Entry, frozen=True):
    """The first entry. `managers` are the addresses by which the cluster is known again."""

    format: int
    managers: tuple[str, ...]
    is_mohair: bool = False


class Gap(Entry, frozen=True):
    """Nothing was seen from `since_ms` until this."""

    since_ms: Time
    why: str


class Hidden(Entry, frozen=True):
    """The manager listed applications that `user` may not view, which are left out."""

    user: str


class Node(Struct, frozen=True, omit_defaults=True):
    """A node that takes containers."""

    id: str
    capacity: Resource
    rack: str
    label: str = ""


class Nodes(Entry, frozen=True):
    """The nodes that are new or have changed, and the ids of those that take no more containers."""

    joined: tuple[Node, ...] = ()
    left: tuple[str, ...] = ()


class Queues(Entry, frozen=True):
    """The scheduler's settings from now on. `allocations` is the text of a Fair file."""

    settings: dict[str, str]
    allocations: str | None = None


class Submitted(Struct, frozen=True, omit_defaults=True):
    """What an application is, and where it is."""

    name: str
    user: str
    queue: str
    submitted_ms: Time
    launched_ms: Time = 0
    unmanaged: bool = False
    priority: int = 0
    label: str = ""
    type: str = ""


class Application(Entry, frozen=True):
    """An application is new or has changed. `seconds` are the resource-seconds that it has had so far."""

    id: str
    details: Submitted
    seconds: Resource = NOTHING


class Kind(Struct, frozen=True, omit_defaults=True):
    """What an ask has in common with the containers that meet it."""

    size: Resource
    priority: int = 0
    execution_type: ExecutionType = ExecutionType.GUARANTEED


class Pending(Entry, frozen=True):
    """How many containers an application holds, and how many more of each kind it asks for.

    The poll before was at `since_ms`.
    """

    id: str
    since_ms: Time
    held: Count = 0
    asks: tuple[tuple[Kind, Count], ...] = ()


class Container(Struct, frozen=True, omit_defaults=True):
    """A container, whose `id` is its attempt's number and its own. Only Mohair says when one has ended."""

    id: str
    kind: Kind
    created_ms: Time
    ended_ms: Time = 0
    is_master: bool = False


class Held(Entry, frozen=True):
    """An application's containers that are new or better known, and the ids of those that went after `since_ms`."""

    id: str
    since_ms: Time
    containers: tuple[Container, ...] = ()
    gone: tuple[str, ...] = ()


class Ended(Entry, frozen=True):
    """An application ended at `at_ms`. `seconds` are its resource-seconds, and `preempted` the workers that it lost.

    Without a `status`, the manager had forgotten it, and it was last seen then.
    """

    id: str
    status: FinalStatus | None = None
    seconds: Resource = NOTHING
    preempted: Count = 0


ClusterEntry = Header | Gap | Hidden | Nodes | Queues
ApplicationEntry = Application | Pending | Held | Ended
