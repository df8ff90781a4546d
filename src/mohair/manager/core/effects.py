"""What the manager asks its shell to do, in the order given."""

from msgspec import Struct

from mohair.model.ids import ApplicationId, AttemptId, NodeId
from mohair.model.records import ApplicationReport, AttemptReport, Container, ContainerReport, ContainerStatus
from mohair.model.requests import Launch, Submission
from mohair.model.saved import SavedSchedulingState
from mohair.model.tracking import NodeRegistration


class SaveSubmission(Struct, frozen=True):
    """Make it durable, then send `SubmissionSaved`. Nothing is scheduled for it until then."""

    report: ApplicationReport
    submission: Submission
    scheduling_state: SavedSchedulingState


class RecordApplication(Struct, frozen=True):
    """Save it soon. With no `standing` it is the last: erase the submission, and send `EndSaved` when durable."""

    report: ApplicationReport
    attempts: tuple[AttemptReport, ...]
    scheduling_state: SavedSchedulingState | None


class RecordNode(Struct, frozen=True):
    """Save soon that it is part of the cluster, or with no `hello` that it is not."""

    node: NodeId
    registration: NodeRegistration | None


class RecordContainer(Struct, frozen=True, gc=False):
    """It has been handed over, or has ended."""

    report: ContainerReport
    for_master: bool


class RecordPreviousEpochEnd(Struct, frozen=True):
    """Of a container that an earlier manager granted, and of which this one knows only how it ended."""

    node: NodeId
    status: ContainerStatus


class LaunchMaster(Struct, frozen=True):
    """Once all earlier records are durable, start the container on its node, then send `MasterLaunched`."""

    container: Container
    user: str
    launch: Launch


class Notify(Struct, frozen=True, gc=False):
    """An application changed state, an attempt has news to fetch, or a node has orders."""

    subject: ApplicationId | AttemptId | NodeId


class WakeAt(Struct, frozen=True):
    """Send `Tick` at this time. It replaces the last `WakeAt`."""

    at_ms: int


Effect = (
    SaveSubmission
    | RecordApplication
    | RecordNode
    | RecordContainer
    | RecordPreviousEpochEnd
    | LaunchMaster
    | Notify
    | WakeAt
)
