"""What can happen to the manager. `Event[T]` is answered with a `T`."""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from mohair.controller.effects import ChoosePort
from mohair.model.constraints import Constraint
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.job_reports import JobChange
from mohair.model.jobs import JobSpec
from mohair.model.node_overrides import HostLists, NodeOverrides
from mohair.model.records import Allocation, Container, FinalStatus, NodeReport, Registration, Signal
from mohair.model.requests import Ask, RejectionReason, Resize, ResizeKind, ResizeRefusal, Submission
from mohair.model.resources import Resource
from mohair.model.saved import SavedApplication
from mohair.model.settings import SchedulerSettings
from mohair.model.tracking import Heartbeat, HeartbeatResponse, NodeRegistration
from mohair.scheduler.state import Assignment

Answer = TypeVar("Answer")


class Event(Struct, Generic[Answer], frozen=True):
    """Something that has happened. The core must cope with it: an error in its step is a bug."""


class RefusableEvent(Event[Answer], frozen=True):
    """An event that the core may refuse, by raising a `MohairError` before it has changed anything."""


class Recover(Event[None], frozen=True):
    """The first event, with what an earlier manager left.

    `epoch` is higher than any before it, and the `barred` ids may not be submitted. `running_ms` is size times
    milliseconds so far, for each container that the history has as running.
    """

    epoch: int
    applications: Sequence[SavedApplication]
    nodes: Sequence[NodeRegistration]
    barred: frozenset[ApplicationId] = frozenset()
    running_ms: dict[ContainerId, Resource] = {}


class Loaded(Event[None], frozen=True):
    """`Recover` is over. It can take longer than nodes are given to come back, so their time counts from now."""


class NewApplication(Event[ApplicationId], frozen=True):
    """Issue an application id."""


class Submit(RefusableEvent[None], frozen=True):
    """Submit an application. With a `job` the manager hosts it; its `launch` and `definition` are only saved."""

    application: ApplicationId
    user: str
    submission: Submission
    groups: tuple[str, ...] = ()
    job: JobSpec | None = None
    launch: bytes = b""
    definition: bytes = b""


class SubmissionSaved(Event[None], frozen=True):
    """The outcome of a `SaveSubmission`."""

    application: ApplicationId
    error: str | None = None


class EndSaved(Event[None], frozen=True):
    """An application's last record is durable."""

    application: ApplicationId


class Kill(RefusableEvent[None], frozen=True):
    """Kill an application, with this as its diagnostics. A hosted job ends once its instances have had their grace."""

    application: ApplicationId
    reason: str


class Move(RefusableEvent[str], frozen=True):
    """Move an application to a queue that `user` may submit to. Answered with the queue's path."""

    application: ApplicationId
    queue: str
    user: str
    groups: tuple[str, ...] = ()


class SetPriority(RefusableEvent[int], frozen=True):
    """Change an application's priority. Answered with the new one, which the cluster's maximum may have cut.

    If it `must_count`, one that would be cut or ignored is refused.
    """

    application: ApplicationId
    priority: int
    must_count: bool = False


class SetLifetime(RefusableEvent[int], frozen=True):
    """Change when an application is killed. Answered with that time. One that has ended is left as it was."""

    application: ApplicationId
    expires_ms: int


class FailAttempt(RefusableEvent[None], frozen=True):
    attempt: AttemptId


class SignalContainer(RefusableEvent[None], frozen=True):
    container: ContainerId
    signal: Signal


class Reconfigure(RefusableEvent[None], frozen=True):
    settings: SchedulerSettings


class MasterLaunched(Event[None], frozen=True):
    """The outcome of a `LaunchMaster`."""

    attempt: AttemptId
    error: str | None = None


class ChangeJob(RefusableEvent[bool], frozen=True):
    """Change a hosted job. Answered with whether it was still there to change."""

    application: ApplicationId
    change: JobChange


class JobSaved(Event[None], frozen=True):
    """The `SaveJob` of this number is durable, and all before it."""

    application: ApplicationId
    number: int


class PortFound(Event[None], frozen=True):
    """The outcome of a `FindPort`."""

    application: ApplicationId
    request: ChoosePort
    port: int


class PredecessorEnded(Event[None], frozen=True):
    """An application that a job comes after has ended for good, or with no `status` is unknown."""

    application: ApplicationId
    predecessor: ApplicationId
    status: FinalStatus | None


class LaunchFailed(Event[None], frozen=True):
    """A `LaunchInstance` has failed. Unless that is `in_doubt`, its container has certainly not started."""

    container: ContainerId
    error: str
    in_doubt: bool = False


class RegisterMaster(RefusableEvent[Registration], frozen=True):
    """A master registers.

    `held` comes from a Mohair master that had registered with an earlier manager.

    Each of `constraints` holds for the scheduling requests that have its tag and no other.
    """

    attempt: AttemptId
    host: str = ""
    rpc_port: int = -1
    tracking_url: str = ""
    held: Mapping[ContainerId, NodeId] | None = None
    constraints: dict[str, Constraint] = {}


class AllocateAnswer(Struct, frozen=True):
    """The answer to `Allocate`. `new_nodes` are those for which the attempt has not had a token yet."""

    response_id: int
    allocation: Allocation
    new_nodes: tuple[NodeId, ...] = ()
    issued_ms: int = 0
    resized: tuple[tuple[ResizeKind, Container], ...] = ()
    refused_resizes: tuple[ResizeRefusal, ...] = ()
    changed_nodes: tuple[NodeReport, ...] = ()
    rejected: tuple[tuple[RejectionReason, Ask], ...] = ()


class Allocate(RefusableEvent[AllocateAnswer], frozen=True):
    attempt: AttemptId
    response_id: int
    progress: float = 0.0
    asks: tuple[Ask, ...] = ()
    releases: tuple[ContainerId, ...] = ()
    blacklist_added: tuple[str, ...] = ()
    blacklist_removed: tuple[str, ...] = ()
    tracking_url: str = ""
    wants_headroom: bool = True
    resizes: tuple[Resize, ...] = ()


class FinishMaster(RefusableEvent[None], frozen=True):
    attempt: AttemptId
    status: FinalStatus
    diagnostics: str = ""
    tracking_url: str = ""


class NodeJoined(Event[HeartbeatResponse], frozen=True):
    """A node registers. If it `needs_check`, a `NodeChecked` follows. One that `is_included` is so by another name."""

    registration: NodeRegistration
    needs_check: bool = False
    is_included: bool = False


class NodeChecked(Event[None], frozen=True):
    """The manager has reached a node at its address, or else `fault` says why not."""

    node: NodeId
    fault: str = ""


class NodeHeartbeat(Event[HeartbeatResponse], frozen=True):
    heartbeat: Heartbeat


class WorkersDone(Event[None], frozen=True):
    """Containers have exited, and their nodes and masters know. A shell that plays both is spared their calls."""

    containers: Sequence[ContainerId]


class BareWorkersDone(Event[None], frozen=True):
    """Workers that the shell holds have finished."""

    assignments: Sequence[Assignment]


class RecordBareWorkers(Event[None], frozen=True):
    """Make ordinary containers of workers that the shell holds, so that they can end with their application."""

    assignments: Sequence[Assignment]


class NodeLeft(Event[None], frozen=True):
    node: NodeId


class RestoreNodeOverrides(RefusableEvent[None], frozen=True):
    """Bring back the labels and drains. The shell saves what is `worth_saving` after each of the events below."""

    node_overrides: NodeOverrides


class AddLabels(RefusableEvent[None], frozen=True):
    """Add node labels. Maps each name to its exclusivity."""

    labels: dict[str, bool]


class RemoveLabels(RefusableEvent[None], frozen=True):
    labels: tuple[str, ...]


class AssignLabels(RefusableEvent[None], frozen=True):
    """Give labels to nodes. Maps a node's name to its label, or to an empty one for none."""

    labels: dict[str, str]
    only_known_nodes: bool = False


class DrainNodes(RefusableEvent[tuple[NodeId, ...]], frozen=True):
    """Start to drain nodes. Answered with the nodes that have those names."""

    names: tuple[str, ...]
    timeout_ms: int | None
    reason: str = ""


class UndrainNodes(RefusableEvent[tuple[NodeId, ...]], frozen=True):
    names: tuple[str, ...]


class HostsListed(RefusableEvent[None], frozen=True):
    """The files of hosts have been read. A host's own timeout counts only if this is done `gracefully`."""

    lists: HostLists
    timeout_ms: int | None = 0
    gracefully: bool = False
    starting: bool = False


class CutDrainsShort(RefusableEvent[None], frozen=True):
    """Decommission at once every node that is draining."""


class Tick(Event[None], frozen=True):
    """The time that a `WakeAt` asked for has come."""


class ClockJumped(Event[None], frozen=True):
    """The machine slept or its clock was set. Nobody could have been heard from meanwhile."""

    by_ms: int
