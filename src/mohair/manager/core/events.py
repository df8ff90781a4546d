"""What can happen to the manager. `Event[T]` is answered with a `T`."""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from mohair.model.constraints import Constraint
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.node_overrides import HostLists, NodeOverrides
from mohair.model.records import Allocation, Container, FinalStatus, NodeReport, Registration, Signal
from mohair.model.requests import Ask, Resize, ResizeKind, ResizeRefusal, Submission
from mohair.model.saved import SavedApplication
from mohair.model.settings import SchedulerSettings
from mohair.model.tracking import Heartbeat, HeartbeatResponse, NodeRegistration

Answer = TypeVar("Answer")


class Event(Struct, Generic[Answer], frozen=True):
    """Something that has happened. The core must cope with it: an error in its step is a bug."""


class Request(Event[Answer], frozen=True):
    """An event that the core may refuse, by raising a `MohairError` before it has changed anything."""


class Recover(Event[None], frozen=True):
    """The first event, if an earlier manager left anything. `epoch` is higher than any of theirs."""

    epoch: int
    applications: Sequence[SavedApplication]
    nodes: Sequence[NodeRegistration]
    barred: frozenset[ApplicationId] = frozenset()


class NewApplication(Event[ApplicationId], frozen=True):
    pass


class Submit(Request[None], frozen=True):
    application: ApplicationId
    user: str
    submission: Submission
    groups: tuple[str, ...] = ()


class SubmissionSaved(Event[None], frozen=True):
    application: ApplicationId
    error: str | None = None


class EndSaved(Event[None], frozen=True):
    application: ApplicationId


class Kill(Request[None], frozen=True):
    """Without a `user` it is the manager's own doing, and needs no permission."""

    application: ApplicationId
    reason: str
    user: str | None = None
    groups: tuple[str, ...] = ()


class Move(Request[str], frozen=True):
    """Answered with the queue's path."""

    application: ApplicationId
    queue: str
    user: str
    groups: tuple[str, ...] = ()


class SetPriority(Request[int], frozen=True):
    """Answered with the priority that it has now, which the cluster's maximum may have cut."""

    application: ApplicationId
    priority: int
    user: str = ""
    groups: tuple[str, ...] = ()


class SetLifetime(Request[int], frozen=True):
    """Answered with the time at which it will be killed. One that has ended is left as it was."""

    application: ApplicationId
    expires_ms: int
    user: str = ""
    groups: tuple[str, ...] = ()


class FailAttempt(Request[None], frozen=True):
    attempt: AttemptId
    user: str = ""
    groups: tuple[str, ...] = ()


class SignalContainer(Request[None], frozen=True):
    container: ContainerId
    signal: Signal
    user: str = ""
    groups: tuple[str, ...] = ()


class Reconfigure(Request[None], frozen=True):
    settings: SchedulerSettings


class MasterLaunched(Event[None], frozen=True):
    attempt: AttemptId
    error: str | None = None


class RegisterMaster(Request[Registration], frozen=True):
    """`held` comes from a Mohair master that had registered with an earlier manager.

    Each of `constraints` holds for the scheduling requests that have its tag and no other.
    """

    attempt: AttemptId
    host: str = ""
    rpc_port: int = -1
    tracking_url: str = ""
    held: Mapping[ContainerId, NodeId] | None = None
    constraints: dict[str, Constraint] = {}


class AllocateAnswer(Struct, frozen=True):
    """`new_nodes` are those for which the attempt has not had a token yet."""

    response_id: int
    allocation: Allocation
    new_nodes: tuple[NodeId, ...] = ()
    issued_ms: int = 0
    resized: tuple[tuple[ResizeKind, Container], ...] = ()
    refused_resizes: tuple[ResizeRefusal, ...] = ()
    changed_nodes: tuple[NodeReport, ...] = ()


class Allocate(Request[AllocateAnswer], frozen=True):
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


class FinishMaster(Request[None], frozen=True):
    attempt: AttemptId
    status: FinalStatus
    diagnostics: str = ""
    tracking_url: str = ""


class NodeJoined(Event[HeartbeatResponse], frozen=True):
    registration: NodeRegistration


class NodeHeartbeat(Event[HeartbeatResponse], frozen=True):
    beat: Heartbeat


class WorkersDone(Event[None], frozen=True):
    """These have exited, and their nodes and masters know. A shell that plays both saves their exchanges."""

    containers: Sequence[ContainerId]


class NodeLeft(Event[None], frozen=True):
    node: NodeId


class RestoreNodeOverrides(Request[None], frozen=True):
    """After each event that follows, the shell saves what is `roster.worth_saving`. This one brings it back."""

    node_overrides: NodeOverrides


class AddLabels(Request[None], frozen=True):
    """With whether each is exclusive."""

    labels: dict[str, bool]


class RemoveLabels(Request[None], frozen=True):
    labels: tuple[str, ...]


class AssignLabels(Request[None], frozen=True):
    """By the name of a node. An empty label is none."""

    labels: dict[str, str]
    only_known_nodes: bool = False


class DrainNodes(Request[tuple[NodeId, ...]], frozen=True):
    """Answered with the nodes that have those names."""

    names: tuple[str, ...]
    timeout_ms: int | None
    reason: str = ""


class UndrainNodes(Request[tuple[NodeId, ...]], frozen=True):
    names: tuple[str, ...]


class HostsListed(Request[None], frozen=True):
    """The files of hosts have been read. A host's own timeout counts only if this is done `gracefully`."""

    lists: HostLists
    timeout_ms: int | None = 0
    gracefully: bool = False
    starting: bool = False


class CutDrainsShort(Request[None], frozen=True):
    pass


class Tick(Event[None], frozen=True):
    """The time that a `WakeAt` asked for has come."""


class ClockJumped(Event[None], frozen=True):
    """The machine slept or its clock was set. Nobody could have been heard from meanwhile."""

    by_ms: int
