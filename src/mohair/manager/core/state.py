"""All that the manager knows.

Dictionaries with None values are ordered sets: the order of effects must not depend on hashing.
"""

from collections import deque
from enum import IntEnum, auto
from typing import Self

from msgspec import Struct

from mohair.controller.effects import SignalInstance, Stop
from mohair.controller.engine import JobController
from mohair.controller.record import Eviction, Worker
from mohair.manager.core.effects import Effect
from mohair.manager.core.events import AllocateAnswer, PortFound, PredecessorEnded
from mohair.manager.core.lifecycles import ManagedContainerState
from mohair.manager.core.timers import Timers
from mohair.model.batches import Batch, BatchReport
from mohair.model.constraints import Constraint
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.job_reports import JobSummary
from mohair.model.node_overrides import Drain, NodeOverrides
from mohair.model.records import (
    ApplicationState,
    AttemptState,
    ContainerReport,
    ContainerStatus,
    FinalStatus,
    NodeQueueStatus,
    NodeReport,
    NodeState,
    NodeTraits,
    Preempted,
    Signal,
)
from mohair.model.requests import Ask, AskKey, ResizeKind, Submission
from mohair.model.resources import NOTHING, Resource
from mohair.model.series import Series
from mohair.model.settings import ManagerSettings
from mohair.model.tracking import HeartbeatResponse, NodeRegistration
from mohair.model.utilization import Measured, Utilization
from mohair.scheduler.engine import Scheduler
from mohair.scheduler.state import Assignment, SchedulerApp

NEVER_MS = 1 << 62

_PRESENT = (NodeState.RUNNING, NodeState.UNHEALTHY, NodeState.DECOMMISSIONING)


class Deadline(IntEnum):  # Integers, since an `Enum` is slow to hash.
    """What a timer is for."""

    MASTER_EXPIRY = auto()
    NODE_EXPIRY = auto()
    CONTAINER_EXPIRY = auto()
    INCREASE_EXPIRY = auto()
    DRAIN = auto()
    START_TIMEOUT = auto()
    LIFETIME = auto()
    RUN_TIMEOUT = auto()
    SCHEDULER_WAKES = auto()
    PLACING = auto()
    PREEMPTION = auto()
    RECOVERY = auto()
    JOB = auto()
    UNCONFIRMED_END = auto()


Subject = ApplicationId | AttemptId | ContainerId | NodeId | tuple[NodeId, ContainerId] | None


class ManagedContainer(Struct, eq=False, gc=False):
    """A live container. It belongs to the application, not the attempt, which it may outlive.

    Its size is its assignment's. Until its node has taken up an increase, `confirmed` is the size to go back to.
    """

    id: ContainerId
    assignment: Assignment
    created_ms: int
    state: ManagedContainerState = ManagedContainerState.ALLOCATED
    version: int = 0
    confirmed: Resource | None = None
    resize_ms: Resource = NOTHING  # Its part of its application's.
    measured: Measured | None = None
    utilization: Utilization | None = None
    start_by_ms: int = 0  # When it expires, if it is still ACQUIRED. An application's containers share one timer.


class UnplacedAsk(Struct, frozen=True):
    """A scheduling request that the placement processor has: as it was `sent`, and what is left of it to place."""

    sent: Ask
    ask: Ask
    tries: int = 0


class Attempt(Struct, eq=False):
    """One try of an application's master. Hadoop's RMAppAttempt."""

    id: AttemptId
    started_ms: int
    state: AttemptState = AttemptState.SCHEDULED
    finished_ms: int = 0
    master_container: ContainerId | None = None
    master_node: NodeId | None = None
    master_http_address: str = ""
    host: str = "N/A"
    rpc_port: int = -1
    tracking_url: str = "N/A"
    progress: float = 0.0
    diagnostics: str = ""
    counts_as_failure: bool = False
    slept_ms: int = 0  # How long the machine has slept since it failed, which does not age the failure.
    containers_made: int = 0
    last_answer: AllocateAnswer | None = None  # None until the master registers.
    answered_id: int | None = None
    nodes_with_token: set[NodeId] = set()
    constraints: dict[str, Constraint] = {}
    unplaced: list[UnplacedAsk] = []


class NotStarted(Struct, frozen=True):
    """A job's container has gone, and certainly never began its last batch."""

    container: ContainerId
    why: str


class Acknowledge(Struct, frozen=True):
    """Let a node forget a job's container that has ended."""

    container: ContainerId
    node: NodeId


class Evicted(Struct, frozen=True):
    """The manager will soon take a job's container."""

    container: ContainerId
    eviction: Eviction


class Note(Struct, frozen=True):
    """Something to tell those who follow a job."""

    text: str


# A container among the updates has been granted, or granted again.
JobUpdate = (
    BatchReport | ManagedContainer | ContainerStatus | NotStarted | Evicted | Note | PortFound | PredecessorEnded
)
JobCommand = Batch | Stop | SignalInstance | Acknowledge


class PendingSave(Struct, frozen=True):
    """A job's save that is under way, with how many of its `events` will then be durable, and what waits for that."""

    number: int
    events: int
    commands: list[JobCommand]


class HostedJob(Struct, eq=False):
    """A job whose controller the manager hosts. Once it has ended it has no `controller`, and a `summary`.

    `updates` wait for the controller, and `commands` for the next save. `batches` has each container's last saved one,
    and `unsent` the containers whose last has not left this manager. `refusal` is why the job cannot ask for more.

    The fields from `is_dirty` on are `job_saving`'s. `changed` has the containers that the next save must account for.
    Since its record was last saved whole, `change_count` changes have been, which come to `changes_size` workers.
    """

    controller: JobController | None
    summary: JobSummary | None = None
    updates: list[JobUpdate] = []
    commands: list[JobCommand] = []
    batches: dict[ContainerId, Batch] = {}
    unsent: dict[ContainerId, None] = {}
    refusal: str = ""
    is_watching: bool = False  # For the ends of the applications that it comes after.
    is_dirty: bool = False
    is_urgent: bool = False
    changed: dict[ContainerId, None] = {}
    saving: list[PendingSave] = []
    save_count: int = 0
    saved_events: int = 0
    saved_nodes: int = 0
    change_count: int = 0
    changes_size: int = 0


class AppMeasurements(Struct, eq=False):
    """What nodes have measured of an application. `totals` are by the position of a job's role, or else under 0.

    They count the `unsettled` containers too, which are not live but may yet be reported: those that were taken back,
    and an earlier manager's. That one's history had none after `last_recorded`.
    """

    totals: dict[int, Measured] = {}
    series: Series | None = None
    unsettled: dict[ContainerId, ContainerReport] = {}
    last_recorded: ContainerId | None = None
    sampled_s: int = 0
    saved_ms: int = 0


class NodeRefusals(Struct):
    """The launches of an application that one node has refused. It `is_outdated` if that has taken one since."""

    count: int
    reason: str
    last_ms: int
    is_final: bool
    is_outdated: bool = False


class Application(Struct, eq=False, kw_only=True):
    """An application, Hadoop's RMApp.

    `scheduler_app` is None if no queue took it. The last attempt is the current one.
    """

    id: ApplicationId
    user: str
    submission: Submission
    unmanaged: bool
    scheduler_app: SchedulerApp | None
    submitted_ms: int
    state: ApplicationState = ApplicationState.NEW_SAVING
    final_status: FinalStatus = FinalStatus.UNDEFINED
    diagnostics: str = ""
    launched_ms: int = 0
    finished_ms: int = 0
    expires_ms: int = 0
    slept_ms: int = 0  # How long the machine has slept since it was submitted, which no lifetime counts.
    job: HostedJob | None = None
    attempts: list[Attempt] = []
    containers: dict[ContainerId, ManagedContainer] = {}
    # Updates for the master: containers that it has not fetched, and ends that it has not been sent.
    newly_allocated: dict[ContainerId, ManagedContainer] = {}
    completed_unsent: list[tuple[NodeId, ContainerStatus]] = []
    # Ends in the last answer. The next `allocate` proves that it arrived, and then nodes may forget them.
    completed_unacked: list[tuple[NodeId, ContainerStatus]] = []
    resized: dict[ContainerId, ResizeKind] = {}
    node_changes_sent: int = 0
    warned: tuple[ContainerId, ...] = ()
    newly_warned: bool = False
    nodes_used: dict[NodeId, None] = {}
    refusals: dict[NodeId, NodeRefusals] = {}  # The latest is last.
    spent_ms: Resource = NOTHING  # Size times milliseconds, over the containers that have ended.
    resize_ms: Resource = NOTHING  # A container is charged its last size for its whole life, and this corrects that.
    unadopted_ms: dict[ContainerId, Resource] = {}  # What those of an earlier manager had spent, until each is adopted.
    preempted: Preempted = Preempted()
    working_ms: int = 0
    measurements: AppMeasurements | None = None
    # `recovery`'s own, for one that an earlier manager took. Its containers of a lower `epoch` are that manager's.
    epoch: int = 0
    claimed: set[ContainerId] | None = None
    released_before_recovery: dict[ContainerId, None] = {}
    adopted_gangs: dict[str, dict[Assignment, None]] = {}

    @property
    def retired(self) -> bool:
        """Whether it is over and holds nothing. Its outcome may be known earlier, while its master still runs."""
        return self.attempts[-1].state.ended if self.attempts else self.state.ended

    def is_master(self, container: ContainerId) -> bool:
        return any(attempt.master_container == container for attempt in self.attempts)


class Node(Struct, eq=False, kw_only=True):
    """A node, Hadoop's RMNode.

    The scheduler has it while it is NEW or RUNNING, and while it drains unless it was unhealthy before. `label` is
    its `own_label` unless the overrides give it one. `responses` numbers the heartbeat responses, and does not start
    again when it registers again. `expected` are the containers that it was thought to have when it registered, until
    a new heartbeat confirms them, and `unlisted` those of jobs that it lacked then, though it forgets none in one
    `incarnation`. The fields after that wait for its next heartbeat.

    Its silence counts from `heard_ms`, which is moved when the clock jumps. One that `has_expired` is shown as LOST,
    and is kept for instances that may be running on. `unconfirmed` has the ends of jobs' containers that were taken
    back and may still be running, of which their jobs have not been told.
    """

    id: NodeId
    http_address: str
    capacity: Resource
    rack: str
    label: str
    seen_ms: int
    heard_ms: int
    has_expired: bool = False
    unconfirmed: dict[ContainerId, ContainerStatus] = {}
    state: NodeState = NodeState.RUNNING
    own_label: str = ""
    version: str = ""
    isolation: str = ""
    traits: NodeTraits = NodeTraits()
    incarnation: str = ""
    healthy: bool = True
    health: str = ""
    drain: Drain | None = None
    utilization: Utilization | None = None
    machine_utilization: Utilization | None = None
    series: Series | None = None
    sampled_s: int = 0
    queue: NodeQueueStatus | None = None
    responses: int = 0
    answered_id: int | None = None
    last_response: HeartbeatResponse = HeartbeatResponse()
    containers: dict[ContainerId, ManagedContainer] = {}
    expected: dict[ContainerId, None] = {}
    unlisted: dict[ContainerId, None] = {}
    to_start: dict[ContainerId, Batch] = {}
    to_stop: dict[ContainerId, int] = {}  # Jobs' containers, each with its grace.
    to_signal_instances: list[tuple[ContainerId, str]] = []
    to_kill: dict[ContainerId, None] = {}
    to_signal: dict[tuple[ContainerId, Signal], None] = {}
    to_resize: dict[ContainerId, None] = {}
    acknowledged: dict[ContainerId, None] = {}
    ended_applications: dict[ApplicationId, None] = {}

    @classmethod
    def from_registration(cls, registration: NodeRegistration, now_ms: int, state: NodeState) -> Self:
        return cls(
            id=registration.node,
            http_address=f"{registration.node.host}:{registration.http_port}",
            capacity=registration.capacity,
            rack=registration.rack,
            label=registration.label,
            own_label=registration.label,
            traits=registration.traits,
            incarnation=registration.incarnation,
            seen_ms=now_ms,
            heard_ms=now_ms,
            state=state,
        )

    @property
    def present(self) -> bool:
        return self.state in _PRESENT

    @property
    def has_left(self) -> bool:
        return not self.present and self.state is not NodeState.NEW

    @property
    def has_commands(self) -> bool:
        """Whether it has commands that should not wait for its next heartbeat."""
        return bool(self.to_kill or self.to_signal or self.to_resize) or self.has_job_commands

    @property
    def has_job_commands(self) -> bool:
        return bool(self.to_start or self.to_stop or self.to_signal_instances)


class NodeChange(Struct):
    """A change of a node's state. The first master to hear of it has the `report` made, and the others get the same."""

    number: int
    report: NodeReport | None = None


class State:
    """The manager's state. The fields from `preemption_settled` on belong to the step in progress."""

    def __init__(self, settings: ManagerSettings, started_ms: int, durable: bool, max_grants: int) -> None:
        self.settings = settings
        self.max_grants = max_grants
        self.is_placing = False  # A pass of the scheduler has stopped at `max_grants`, and a timer will go on with it.
        self.durable = durable
        self.has_bare_workers = False  # The simulator may set it, before the first submission.
        self.started_ms = started_ms
        self.scheduler = Scheduler(settings.scheduler)
        self.timers: Timers[tuple[Deadline, Subject]] = Timers()
        self.applications: dict[ApplicationId, Application] = {}
        self.recently_ended: deque[ApplicationId] = deque()  # Still in `applications`, oldest first.
        # The nodes that hold files of an ended application keep them, and its exit codes, until its end is saved.
        self.unsaved_ends: dict[ApplicationId, dict[NodeId, None]] = {}
        self.dependents: dict[ApplicationId, dict[ApplicationId, None]] = {}  # The jobs that come after each.
        self.quiet_nodes: dict[NodeId, None] = {}
        self.heard_ms = self.in_touch_ms = started_ms  # When any node was last heard from, and since when with no gap.
        self.full_nodes: dict[NodeId, None] = {}
        self.unreached_nodes: dict[NodeId, str] = {}
        self.recovering = False
        self.awaited_nodes: list[NodeId] = []
        self.awaited_masters: list[Attempt] = []
        self.barred: frozenset[ApplicationId] = frozenset()  # Earlier managers kept crashing with these.
        self.ids_issued = 0
        self.nodes: dict[NodeId, Node] = {}
        self.node_overrides = NodeOverrides()
        self.included_hosts: frozenset[str] = frozenset()
        # Each node's last change of state, in order. Masters are told those that they have not seen.
        self.node_changes: dict[NodeId, NodeChange] = {}
        self.node_change_count = 0
        self.warned_applications: list[Application] = []
        self.preemption_settled = False
        self.now_ms = started_ms
        self.effects: list[Effect] = []
        self.ended_containers: list[ContainerReport] = []  # For the history, which gets them as the last effect.
        self.finished: list[Assignment] = []  # Of workers that have succeeded, to be released together.
        self.woken_jobs: dict[Application, None] = {}
        # Jobs' idle containers, whose room has been released: by job, ask and size.
        self.offered: dict[tuple[ApplicationId, AskKey, Resource], list[ManagedContainer]] = {}

    @property
    def idle_since_ms(self) -> int | None:
        """When the last application ended or the manager started, or None while any is unfinished."""
        if len(self.applications) > len(self.recently_ended):
            return None
        return self.applications[self.recently_ended[-1]].finished_ms if self.recently_ended else self.started_ms

    def set_timer(self, deadline: Deadline, subject: Subject, after_ms: int) -> None:
        if after_ms < NEVER_MS:
            self.timers.set((deadline, subject), self.now_ms + after_ms)

    def cancel_timer(self, deadline: Deadline, subject: Subject) -> None:
        self.timers.cancel((deadline, subject))

    def tell_job(self, app: Application, update: JobUpdate | Acknowledge) -> None:
        """Leave an update for a hosted job that has not ended, or an acknowledgement to send once it is saved."""
        if (job := app.job) and job.controller:
            if isinstance(update, Acknowledge):
                job.commands.append(update)
            else:
                job.updates.append(update)
            self.woken_jobs[app] = None

    def worker(self, container_id: ContainerId) -> Worker | None:
        """The controller's record of a hosted job's container."""
        app = self.applications.get(container_id.application)
        return app.job.controller.workers.get(container_id) if app and app.job and app.job.controller else None

    def live_attempt(self, attempt_id: AttemptId) -> tuple[Application, Attempt] | None:
        """The application and the attempt, if that is its current one and has not ended."""
        app = self.applications.get(attempt_id.application)
        if app and app.attempts and app.attempts[-1].id == attempt_id and not app.attempts[-1].state.ended:
            return app, app.attempts[-1]
        return None
