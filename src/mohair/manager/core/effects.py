"""What the manager asks its shell to do, in the order given."""

from msgspec import Struct

from mohair.controller.effects import ChoosePort
from mohair.model.batches import Batch
from mohair.model.ids import ApplicationId, AttemptId, NodeId
from mohair.model.records import ApplicationReport, AttemptReport, Container, ContainerReport, ContainerStatus
from mohair.model.requests import Launch, Submission
from mohair.model.saved import SavedSchedulingState
from mohair.model.tracking import NodeRegistration
from mohair.model.utilization import Measured
from mohair.scheduler.state import Assignment


class Effect(Struct, frozen=True):
    """Something for the shell to do."""


class SaveSubmission(Effect, frozen=True):
    """Make a submission durable, then send `SubmissionSaved`. Nothing is scheduled for it until then."""

    report: ApplicationReport
    submission: Submission
    scheduling_state: SavedSchedulingState
    job_data: dict[str, bytes] = {}


class RecordApplication(Effect, frozen=True):
    """Save an application soon.

    With no `scheduling_state` it is the last record: erase the submission, and send `EndSaved` when durable.
    """

    report: ApplicationReport
    attempts: tuple[AttemptReport, ...]
    scheduling_state: SavedSchedulingState | None


class RecordNode(Effect, frozen=True):
    """Save soon that a node is part of the cluster, or with no `registration` that it is not."""

    node: NodeId
    registration: NodeRegistration | None


class RecordContainers(Effect, frozen=True):
    """Write to the history some containers, which have all been handed over, all been `resized`, or all ended.

    Those that are handed over are of one application, and may be `for_master`.
    """

    reports: list[ContainerReport]
    for_master: bool = False
    resized: bool = False


class RecordPreviousEpochEnd(Effect, frozen=True):
    """Write to the history the end of an earlier manager's container, of which nothing else is known."""

    node: NodeId
    status: ContainerStatus


class RecordMeasurements(Effect, frozen=True):
    """Write to the history an application's `parts`, and the figures of some of its `containers`.

    `measured` is the application's own, if that has changed since its last record.
    """

    application: ApplicationId
    parts: dict[str, bytes]
    containers: tuple[ContainerReport, ...]
    measured: Measured | None = None


class LaunchMaster(Effect, frozen=True):
    """Once all earlier records are durable, start the container on its node, then send `MasterLaunched`."""

    container: Container
    user: str
    launch: Launch


class SaveJob(Effect, frozen=True):
    """Make parts of a hosted job durable all at once, then send `JobSaved`. A part that is None is removed.

    The last erases those that must not outlive the job, and must share a transaction with its application's end.
    """

    application: ApplicationId
    number: int
    parts: dict[str, bytes | None]
    is_last: bool = False


class LaunchInstance(Effect, frozen=True):
    """Start a job's container with a script that runs its one instance. If that fails, send `LaunchFailed`."""

    container: Container
    user: str
    batch: Batch


class FindPort(Effect, frozen=True):
    """Choose a gang's port, and send `PortFound`."""

    application: ApplicationId
    request: ChoosePort


class FindEnd(Effect, frozen=True):
    """Look in the history for an application that a job comes after, and send `PredecessorEnded`."""

    application: ApplicationId
    predecessor: ApplicationId


class JobCrashed(Effect, frozen=True):
    """Log an internal error for which one job has been failed."""

    application: ApplicationId
    error: Exception


class Notify(Effect, frozen=True, gc=False):
    """Wake those who wait: an application changed state, an attempt has updates, or a node has commands."""

    subject: ApplicationId | AttemptId | NodeId


class BareWorkersGranted(Effect, frozen=True):
    """Hold these workers, of which the core keeps no record, until `BareWorkersDone` or `RecordBareWorkers`."""

    application: ApplicationId
    assignments: list[Assignment]


class WakeAt(Effect, frozen=True):
    """Send `Tick` at this time. It replaces the last `WakeAt`."""

    at_ms: int
