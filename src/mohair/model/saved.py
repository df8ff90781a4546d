"""What a manager saves of each application, for recovery. Containers are not saved: their nodes report them."""

from enum import StrEnum

from msgspec import Struct

from mohair.model.ids import ContainerId
from mohair.model.records import ApplicationReport, AttemptReport, ContainerReport
from mohair.model.requests import Submission
from mohair.model.resources import NOTHING, Resource
from mohair.model.series import FIRST_STEP_MS
from mohair.model.utilization import Measured, Sample


class SavedSchedulingState(Struct, frozen=True, kw_only=True, rename={"worker_headroom": "promise"}):  # The stored key.
    """What the manager has worked out about an unfinished application, and does not report.

    `working_ms` is when a worker was first seen on a node. `failures` are the numbers of the attempts that
    count against its limit. `spent_ms` is size times milliseconds, over the containers that have ended, each at
    its last size. `resize_ms` corrects the total for the other sizes that any container has had.
    """

    queue_path: str
    admitted: bool = False
    master_size: Resource | None = None
    worker_headroom: tuple[Resource, int] | None = None
    working_ms: int = 0
    failures: tuple[int, ...] = ()
    spent_ms: Resource = NOTHING
    resize_ms: Resource = NOTHING


class JobData(StrEnum):
    """The names under which a hosted job's parts are stored, each as JSON but for the store's values.

    Those that end in a slash begin the names of many: STORE with a key, and the others with a number of nine digits.
    Any application may have MEASUREMENTS.
    """

    SPEC = "spec"
    DEFINITION = "definition"
    SUMMARY = "summary"
    MEASUREMENTS = "measurements"
    EVENTS = "events/"
    LAUNCH = "launch"
    RECORD = "record"
    RECORD_CHANGE = "record/"
    STORE = "store/"


# Parts whose names begin with these are erased when the job ends. The others last as long as its history,
# but for its definition, which goes after `mohair.staging-days`.
ERASED_JOB_DATA = (JobData.LAUNCH, JobData.RECORD, JobData.STORE)


class SavedJob(Struct, frozen=True):
    """A hosted job's spec, its controller's record if it has one, and the `changes` to that, in order.

    They are decoded where a fault harms no other job.
    """

    spec: bytes
    record: bytes | None = None
    changes: tuple[bytes, ...] = ()


class SavedMeasurements(Struct, frozen=True, kw_only=True):
    """An application's series, and the figures of its containers that have `ended`, by the position of their role."""

    step_ms: int = FIRST_STEP_MS
    samples: list[Sample] = []
    ended: dict[int, Measured] = {}


class RecoveredMeasurements(Struct, frozen=True):
    """What the history has of an unfinished application's use. The `totals` count the `running` containers too."""

    saved: SavedMeasurements
    totals: dict[int, Measured]
    running: tuple[ContainerReport, ...]
    last_recorded: ContainerId | None


class SavedApplication(Struct, frozen=True):
    """All that a restarted manager needs to take over an unfinished application."""

    report: ApplicationReport
    attempts: tuple[AttemptReport, ...]
    submission: Submission
    scheduling_state: SavedSchedulingState
    job: SavedJob | None = None
    measurements: RecoveredMeasurements | None = None
