"""What a cluster tells its clients and masters: states, reports, containers and tokens."""

from enum import IntEnum, StrEnum
from typing import NamedTuple

from msgspec import Struct

from mohair.model.errors import AttemptNotFoundError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.requests import AskKey, ExecutionType, Rejection, ResizeRefusal
from mohair.model.resources import NOTHING, Named, Resource
from mohair.model.utilization import Measured, Utilization

NO_NODE = NodeId("", 0)


class ApplicationState(StrEnum):
    """Where an application is in its life.

    FINISHED says only that its master unregistered. Its `FinalStatus` says how it went.
    """

    NEW = "NEW"
    NEW_SAVING = "NEW_SAVING"
    SUBMITTED = "SUBMITTED"
    ACCEPTED = "ACCEPTED"
    RUNNING = "RUNNING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"
    KILLED = "KILLED"

    @property
    def ended(self) -> bool:
        """Whether the state is final."""
        return self in ("FINISHED", "FAILED", "KILLED")


class FinalStatus(StrEnum):
    """How an application went, in its master's words, or in the manager's if the master gave none."""

    UNDEFINED = "UNDEFINED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    KILLED = "KILLED"
    ENDED = "ENDED"


class Phase(StrEnum):
    """An application's state as `mohair apps` lists it. One is WAITING while it is held up and has no worker."""

    WAITING = "WAITING"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    KILLED = "KILLED"


class AttemptState(StrEnum):
    """Where an attempt is in its life. These are Hadoop's states, of which Mohair's manager skips a few."""

    NEW = "NEW"
    SUBMITTED = "SUBMITTED"
    SCHEDULED = "SCHEDULED"
    ALLOCATED_SAVING = "ALLOCATED_SAVING"
    ALLOCATED = "ALLOCATED"
    LAUNCHED = "LAUNCHED"
    RUNNING = "RUNNING"
    FINISHING = "FINISHING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"
    KILLED = "KILLED"

    @property
    def ended(self) -> bool:
        """Whether the state is final."""
        return self in ("FINISHED", "FAILED", "KILLED")


class ContainerState(StrEnum):
    """Whether a container has started, or has ended."""

    NEW = "NEW"
    RUNNING = "RUNNING"
    COMPLETE = "COMPLETE"


class NodeState(StrEnum):
    """A node's state, as the manager sees it. Only a RUNNING node is given new containers."""

    NEW = "NEW"
    RUNNING = "RUNNING"
    UNHEALTHY = "UNHEALTHY"
    DECOMMISSIONING = "DECOMMISSIONING"
    DECOMMISSIONED = "DECOMMISSIONED"
    LOST = "LOST"
    REBOOTED = "REBOOTED"
    SHUTDOWN = "SHUTDOWN"


class ExitStatus(IntEnum):
    """The exit statuses that are not a process's own."""

    INVALID = -1000  # Still running, or never ran.
    ABORTED = -100
    DISKS_FAILED = -101
    PREEMPTED = -102
    OVER_VIRTUAL_MEMORY = -103
    OVER_MEMORY = -104
    KILLED_BY_MASTER = -105
    KILLED_BY_MANAGER = -106
    KILLED_AFTER_APPLICATION = -107
    KILLED_BY_NODE = -108  # An opportunistic one, to make room or because the node's queue was full.
    OVER_LOG_SIZE = -109


# The statuses of a container that was told to stop, and neither failed nor was lost.
STOPPED_STATUSES = (ExitStatus.KILLED_BY_MANAGER, ExitStatus.KILLED_BY_MASTER, ExitStatus.KILLED_AFTER_APPLICATION)


class Signal(StrEnum):
    """The signals that a container can be sent: SIGQUIT, SIGTERM and SIGKILL."""

    OUTPUT_THREAD_DUMP = "OUTPUT_THREAD_DUMP"
    GRACEFUL_SHUTDOWN = "GRACEFUL_SHUTDOWN"
    FORCEFUL_SHUTDOWN = "FORCEFUL_SHUTDOWN"


class Token(Struct, frozen=True, gc=False):
    """A credential for one kind of server. Pass it on as it is."""

    identifier: bytes
    password: bytes
    kind: str
    service: str = ""

    def __repr__(self) -> str:
        return f"<{self.kind} for {self.service or 'any service'}>"  # Keeps the password out of logs.


class MasterKey(Struct, frozen=True):
    """A secret from which the passwords of tokens are derived."""

    id: int
    secret: bytes

    def __repr__(self) -> str:
        return f"<key {self.id}>"


class Container(Struct, frozen=True, gc=False):
    """A container: resources granted on one node. `version` rises whenever its size or type changes."""

    id: ContainerId
    node: NodeId
    size: Resource
    key: AskKey = AskKey()
    version: int = 0
    http_address: str = ""
    token: Token | None = None
    tags: tuple[str, ...] = ()


class ContainerStatus(Struct, frozen=True, gc=False):
    """A container's state, and how it ended. `exit_status` is the process's own, or an `ExitStatus`."""

    id: ContainerId
    state: ContainerState
    exit_status: int = ExitStatus.INVALID
    diagnostics: str = ""
    size: Resource = NOTHING
    execution_type: ExecutionType = ExecutionType.GUARANTEED


class ContainerReport(Struct, frozen=True, kw_only=True, gc=False, omit_defaults=True):
    """What the manager knows of a container. One that has not been placed yet is on `NO_NODE`, and has no size.

    It has a `utilization` only while it runs.
    """

    id: ContainerId
    node: NodeId = NO_NODE
    size: Resource = NOTHING
    priority: int = 0
    state: ContainerState
    created_ms: int
    finished_ms: int = 0
    exit_status: int = 0
    diagnostics: str = ""
    http_address: str = ""
    log_url: str = ""
    execution_type: ExecutionType = ExecutionType.GUARANTEED
    utilization: Utilization | None = None
    measured: Measured | None = None
    allocation_id: int = 0  # A hosted job's role, by its position. The manager's own; clients are not sent it.


class AttemptReport(Struct, frozen=True, kw_only=True):
    """What the manager knows of an attempt. `host`, `rpc_port` and `tracking_url` are as its master gave them."""

    id: AttemptId
    state: AttemptState
    started_ms: int
    finished_ms: int = 0
    master_container: ContainerId | None = None
    master_node: NodeId | None = None
    master_http_address: str = ""
    host: str = "N/A"
    rpc_port: int = -1
    tracking_url: str = "N/A"
    diagnostics: str = ""


class Preempted(Struct, frozen=True, omit_defaults=True):
    """The containers that an application has lost to preemption, and the work that went with them."""

    masters: int = 0
    workers: int = 0
    size: Resource = NOTHING
    memory_mib_ms: int = 0
    vcore_ms: int = 0


class ApplicationReport(Struct, frozen=True, kw_only=True):
    """What the manager knows of an application. Times are milliseconds since 1970, and zero until they have come.

    `unknown` names the figures that the manager has hidden or cannot give, whose zeros mean nothing.
    """

    id: ApplicationId
    name: str
    user: str
    queue: str
    type: str
    state: ApplicationState
    final_status: FinalStatus = FinalStatus.UNDEFINED
    progress: float = 0.0
    diagnostics: str = ""
    submitted_ms: int = 0
    launched_ms: int = 0
    finished_ms: int = 0
    expires_ms: int = 0
    attempt: AttemptId | None = None
    host: str = "N/A"
    rpc_port: int = -1
    tracking_url: str = "N/A"
    tags: tuple[str, ...] = ()
    unmanaged: bool = False
    priority: int = 0
    container_count: int = 0
    used: Resource = NOTHING
    memory_mib_seconds: int = 0
    vcore_seconds: int = 0
    named_seconds: Named = ()
    label: str = ""
    master_label: str = ""
    preempted: Preempted = Preempted()
    acls: dict[str, str] = {}  # The manager's own; clients are not sent them.
    cause: str = ""  # The kind of thing that it waits for, if the manager is Mohair's. `diagnostics` has the details.
    utilization: Utilization | None = None  # Of its running containers together.
    measured: Measured | None = None
    unknown: tuple[str, ...] = ()

    @property
    def has_workers(self) -> bool:
        """Whether it has any container but its master's."""
        return self.container_count > (0 if self.unmanaged else 1)

    @property
    def phase(self) -> str:
        """Its `Phase`, or for one whose master ended without saying how it went, YARN's word for that."""
        if self.final_status is not FinalStatus.UNDEFINED:
            return self.final_status
        if self.state.ended:
            return self.state
        is_held_up = not self.has_workers and (self.cause or self.diagnostics.startswith("Waiting for"))
        return Phase.WAITING if is_held_up or self.state is not ApplicationState.RUNNING else Phase.RUNNING


class ApplicationDetail(NamedTuple):
    """An application with its attempts, of which the last is the current one."""

    report: ApplicationReport
    attempts: tuple[AttemptReport, ...]

    def attempt(self, attempt_id: AttemptId) -> AttemptReport:
        for attempt in self.attempts:
            if attempt.id == attempt_id:
                return attempt
        raise AttemptNotFoundError(f"ApplicationAttempt with id '{attempt_id}' doesn't exist in RM.")


class NodeTraits(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a node of ours says of itself, beyond what Hadoop's do.

    `separation` is how it keeps users' containers apart. One that cannot do so takes those of its `only_user`, and
    `remedy` says what would change that. `aliases` are its other names and addresses. One that runs containers in
    images names its `image_engine`.
    """

    gpu_model: str = ""
    separation: str = ""
    only_user: str = ""
    remedy: str = ""
    aliases: tuple[str, ...] = ()
    image_engine: str = ""


class NodeQueueStatus(Struct, frozen=True, gc=False):
    """A node's opportunistic containers: how many may be `queued`, how many are, and what the `running` ones hold."""

    limit: int = 0
    queued: int = 0
    running: int = 0
    memory_gib: int = 0
    vcores: int = 0


class NodeReport(Struct, frozen=True, kw_only=True):
    """What the manager knows of a node. `health` says what is wrong with it, if anything.

    `silent_ms` is the time since it was last heard from, if that has cost it its new work, and otherwise 0.
    `utilization` is its containers', and `machine_utilization` that of everything on its machine.
    """

    id: NodeId
    state: NodeState
    rack: str
    capacity: Resource
    used: Resource
    container_count: int
    http_address: str
    health: str = ""
    health_reported_ms: int = 0
    label: str = ""
    version: str = ""
    isolation: str = ""
    drain_timeout_s: int | None = None
    traits: NodeTraits = NodeTraits()
    silent_ms: int = 0
    opportunistic: NodeQueueStatus = NodeQueueStatus()
    utilization: Utilization | None = None
    machine_utilization: Utilization | None = None

    @property
    def shown_state(self) -> str:
        """Its state, or SILENT for a running one that has not been heard from."""
        return "SILENT" if self.silent_ms and self.state is NodeState.RUNNING else self.state


class QueueReport(Struct, frozen=True, kw_only=True):
    """A queue's limits and use, with those of the queues under it.

    `capacity` and `maximum_capacity` are fractions of the parent, and `used_capacity` is a fraction of `capacity`.
    `unknown` names the figures that Hadoop does not give, whose zeros mean nothing.
    """

    name: str
    path: str
    capacity: float
    maximum_capacity: float
    used_capacity: float
    running: bool = True
    guarantee: Resource = NOTHING
    maximum: Resource = NOTHING
    used: Resource = NOTHING
    pending: Resource = NOTHING
    applications: int = 0
    scheduler: str = ""
    labels: tuple[str, ...] = ()
    preemptable: bool = False
    weight: float = -1
    max_running_apps: int | None = None
    children: tuple["QueueReport", ...] = ()
    unknown: tuple[str, ...] = ()
    preempts_inside: bool = False


class Registration(Struct, frozen=True, kw_only=True):
    """What a master learns when it registers. The `inherited` containers still run from earlier attempts."""

    queue: str
    maximum: Resource
    counts_vcores: bool
    inherited: tuple[Container, ...] = ()
    acls: dict[str, str] = {}


class Allocation(Struct, frozen=True, kw_only=True, gc=False):
    """What has happened since a master's last `allocate`. The `warned` containers are about to be preempted.

    The `updated` ones have a new size or type, with a new version and token. `refused` has the changes that will not be
    made, and `rejected` the asks that will not be met.
    """

    granted: tuple[Container, ...] = ()
    completed: tuple[ContainerStatus, ...] = ()
    warned: tuple[ContainerId, ...] = ()
    headroom: Resource = NOTHING
    node_count: int = 0
    updated: tuple[Container, ...] = ()
    refused: tuple[ResizeRefusal, ...] = ()
    rejected: tuple[Rejection, ...] = ()


class LogChunk(Struct, frozen=True):
    """Some bytes of one of a container's log files."""

    container: ContainerId
    file: str
    offset: int
    data: bytes
