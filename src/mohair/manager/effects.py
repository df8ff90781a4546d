"""What the manager asks its shell to do, in the order given."""

from msgspec import Struct

from mohair.model.ids import ApplicationId, AttemptId, NodeId
from mohair.model.records import ApplicationReport, AttemptReport, Container, ContainerReport
from mohair.model.requests import Launch, Submission


class SaveSubmission(Struct, frozen=True):
    """Make it durable, then send `SubmissionSaved`. Nothing is scheduled for it until then."""

    report: ApplicationReport
    submission: Submission


class RecordApplication(Struct, frozen=True):
    """Bring the history up to date. Once the application has ended, its submission is to be erased."""

    report: ApplicationReport
    attempts: tuple[AttemptReport, ...]


class RecordContainer(Struct, frozen=True):
    report: ContainerReport


class LaunchMaster(Struct, frozen=True):
    """Start the container on its node, then send `MasterLaunched`."""

    container: Container
    user: str
    launch: Launch


class Notify(Struct, frozen=True):
    """An application changed state, an attempt has news to fetch, or a node has orders."""

    subject: ApplicationId | AttemptId | NodeId


class WakeAt(Struct, frozen=True):
    """Send `Tick` at this time. It replaces the last `WakeAt`."""

    at_ms: int


Effect = SaveSubmission | RecordApplication | RecordContainer | LaunchMaster | Notify | WakeAt
