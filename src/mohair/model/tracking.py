"""What a node and the manager tell each other: registrations, heartbeats and their responses."""

from enum import StrEnum

from msgspec import Struct

from mohair.model.batches import Batch, BatchReport
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.jobs import JobLaunch
from mohair.model.records import Container, ContainerStatus, MasterKey, NodeQueueStatus, NodeTraits, Signal
from mohair.model.requests import AskKey
from mohair.model.resources import Resource
from mohair.model.utilization import Measurement, Utilization

DEFAULT_RACK = "/default-rack"
# Begins a tag that the members of one gang share in their tokens, so that a later manager knows them for a gang.
GANG_TAG = "mohair.gang="

MAX_REFUSAL_LENGTH = 500

_PREVIOUS_KEYS = 2
_STORED_NAMES = {"previous_container_keys": "former_container_keys", "previous_node_keys": "former_node_keys"}


class RunningContainer(Struct, frozen=True):
    """A running container as its token describes it, from which a restarted manager recovers it."""

    id: ContainerId
    size: Resource
    key: AskKey = AskKey()
    created_ms: int = 0
    version: int = 0
    tags: tuple[str, ...] = ()


class NodeRegistration(Struct, frozen=True, rename={"running": "residents"}):  # The stored key.
    """A node's registration, with the containers and applications that it already has.

    A node that runs jobs' batches has an `incarnation`. That changes whenever the node may have forgotten a container
    whose end was not acknowledged, so while it is the same, one that the node does not list has never begun. `reports`
    has the latest report of each such container's present batch, if it has made one. It `is_frozen` if its lease has
    ended, so that a manager may have given it up.
    """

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
    incarnation: str = ""
    reports: tuple[BatchReport, ...] = ()
    traits: NodeTraits = NodeTraits()
    is_frozen: bool = False
    measurements: tuple[Measurement, ...] = ()


class NodeKeys(Struct, frozen=True, rename=_STORED_NAMES):
    """The keys with which a node checks tokens offline. `manager_id` is the manager's start time."""

    manager_id: int
    container_key: MasterKey
    node_key: MasterKey
    previous_container_keys: tuple[MasterKey, ...] = ()
    previous_node_keys: tuple[MasterKey, ...] = ()

    def with_previous(self, held: "NodeKeys | None") -> "NodeKeys":
        """These keys, with the latest of those that were `held` before, whose tokens may still be in use."""
        if not held:
            return self
        container_keys = _previous(self.container_key, held.container_key, *held.previous_container_keys)
        node_keys = _previous(self.node_key, held.node_key, *held.previous_node_keys)
        return NodeKeys(self.manager_id, self.container_key, self.node_key, container_keys, node_keys)


def _previous(newest: MasterKey, *earlier: MasterKey) -> tuple[MasterKey, ...]:
    return tuple(key for key in earlier if key.id != newest.id)[:_PREVIOUS_KEYS]


class Refusal(Struct, frozen=True):
    """A node has refused `count` of an attempt's launches since its last heartbeat, the latest for this `reason`.

    That `is_final` if only a new submission could change it.
    """

    attempt: AttemptId
    reason: str
    count: int = 1
    is_final: bool = False


class Heartbeat(Struct, frozen=True, gc=False):
    """A node's periodic report to the manager.

    `statuses` has every running container, and each finished one once. The `increased` containers have taken up a
    larger size. A node that is `full` lacks disk space and nothing else: it gets no new work, and keeps what runs.
    `reports` are those made since the last heartbeat. A finished container comes with its latest, even if that was sent
    before, unless its present batch is in doubt. It is among the `measurements` too, as is one that has a report, and
    now and then one that runs. `utilization` is that of all its containers.
    """

    node: NodeId
    response_id: int
    statuses: tuple[ContainerStatus, ...] = ()
    healthy: bool = True
    health: str = ""
    increased: tuple[Container, ...] = ()
    health_checked_ms: int = 0
    full: bool = False
    reports: tuple[BatchReport, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    utilization: Utilization | None = None
    machine_utilization: Utilization | None = None
    queue: NodeQueueStatus | None = None  # If it takes opportunistic containers.
    refusals: tuple[Refusal, ...] = ()


class BatchStart(Struct, frozen=True, omit_defaults=True):
    """A batch for a node of this `incarnation`, and for no other. A first one has the `container` and its user.

    A node that already has the batch, or a later one, or has ended the container, ignores it. The container's lease
    goes by `expiry_ms`: 0 is the node's own expiry, and with `UNLIMITED` it needs no lease.
    """

    batch: Batch
    incarnation: str
    container: RunningContainer | None = None
    user: str = ""
    expiry_ms: int = 0


class JobStarts(Struct, frozen=True):
    """The batches of a heartbeat response. `launches` has that of each job with a first batch here, by its id.

    `signals` are for instances, by name, and `stops` are containers to end, each with its grace in milliseconds.
    """

    batches: tuple[BatchStart, ...] = ()
    launches: dict[str, JobLaunch] = {}
    signals: tuple[tuple[ContainerId, str], ...] = ()
    stops: tuple[tuple[ContainerId, int], ...] = ()


class NodeAction(StrEnum):
    """What the manager tells a node to do next."""

    NORMAL = "NORMAL"
    RESYNC = "RESYNC"  # Register again.
    SHUTDOWN = "SHUTDOWN"


class HeartbeatResponse(Struct, frozen=True, kw_only=True, gc=False):
    """The manager's commands to a node. The exits of the `acknowledged` containers have reached their masters.

    The node takes the `jobs` first, and then the rest.
    """

    action: NodeAction = NodeAction.NORMAL
    response_id: int = 0
    kill: tuple[ContainerId, ...] = ()
    acknowledged: tuple[ContainerId, ...] = ()
    ended_applications: tuple[ApplicationId, ...] = ()
    signals: tuple[tuple[ContainerId, Signal], ...] = ()
    resized: tuple[Container, ...] = ()
    jobs: JobStarts | None = None
    interval_ms: int = 1000
    reason: str = ""


def next_response_id(response_id: int) -> int:
    """The number of a master's or a node's next call. Hadoop wraps it at 31 bits."""
    return (response_id + 1) & 0x7FFFFFFF
