"""What a node and the manager tell each other."""

from enum import StrEnum

from msgspec import Struct

from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.records import Container, ContainerStatus, MasterKey, Signal
from mohair.model.requests import AskKey
from mohair.model.resources import Resource

DEFAULT_RACK = "/default-rack"
# Begins a tag that the members of one gang share in their tokens, so that a later manager knows them for a gang.
GANG_TAG = "mohair.gang="

_FORMER_KEYS = 2


class RunningContainer(Struct, frozen=True):
    """A running container as its token describes it, from which a new manager takes it into its books."""

    id: ContainerId
    size: Resource
    key: AskKey = AskKey()
    created_ms: int = 0
    version: int = 0
    tags: tuple[str, ...] = ()


class NodeRegistration(Struct, frozen=True, rename={"running": "residents"}):  # The stored key.
    """A node's registration, with the containers and applications that it already has."""

    node: NodeId
    http_port: int
    capacity: Resource
    statuses: tuple[ContainerStatus, ...] = ()
    applications: tuple[ApplicationId, ...] = ()
    rack: str = DEFAULT_RACK
    label: str = ""
    running: tuple[RunningContainer, ...] = ()
    version: str = ""
    isolation: str = ""


class NodeKeys(Struct, frozen=True):
    """What a node needs to check tokens without asking. `manager_id` is the manager's start time."""

    manager_id: int
    container_key: MasterKey
    node_key: MasterKey
    former_container_keys: tuple[MasterKey, ...] = ()
    former_node_keys: tuple[MasterKey, ...] = ()

    def after(self, held: "NodeKeys | None") -> "NodeKeys":
        """These, and the last of those that were `held`, whose tokens may still be about."""
        if not held:
            return self
        return NodeKeys(
            self.manager_id,
            self.container_key,
            self.node_key,
            _former(self.container_key, held.container_key, *held.former_container_keys),
            _former(self.node_key, held.node_key, *held.former_node_keys),
        )


def _former(newest: MasterKey, *earlier: MasterKey) -> tuple[MasterKey, ...]:
    return tuple(key for key in earlier if key.id != newest.id)[:_FORMER_KEYS]


class Heartbeat(Struct, frozen=True, gc=False):
    """`statuses` has every running container, and each finished one once. The `grown` have taken up an increase.

    One that is `full` lacks disk space and nothing else. It gets no new work, and keeps what runs.
    """

    node: NodeId
    response_id: int
    statuses: tuple[ContainerStatus, ...] = ()
    healthy: bool = True
    health: str = ""
    grown: tuple[Container, ...] = ()
    health_checked_ms: int = 0
    full: bool = False


class NodeAction(StrEnum):
    NORMAL = "NORMAL"
    RESYNC = "RESYNC"  # Register again.
    SHUTDOWN = "SHUTDOWN"


class HeartbeatResponse(Struct, frozen=True, kw_only=True, gc=False):
    """The answer to a beat. The ends of the `acknowledged` containers have reached their masters."""

    action: NodeAction = NodeAction.NORMAL
    response_id: int = 0
    kill: tuple[ContainerId, ...] = ()
    acknowledged: tuple[ContainerId, ...] = ()
    ended_applications: tuple[ApplicationId, ...] = ()
    signals: tuple[tuple[ContainerId, Signal], ...] = ()
    resized: tuple[Container, ...] = ()
    interval_ms: int = 1000
    reason: str = ""


def next_response_id(response_id: int) -> int:
    """Masters and nodes number their calls, and Hadoop wraps the number at 31 bits."""
    return (response_id + 1) & 0x7FFFFFFF
