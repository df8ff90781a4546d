"""What a manager saves of each application, for recovery. Containers are not saved: their nodes report them."""

from msgspec import Struct

from mohair.model.records import ApplicationReport, AttemptReport
from mohair.model.requests import Submission
from mohair.model.resources import NOTHING, Resource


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


class SavedApplication(Struct, frozen=True):
    """All that a restarted manager needs to take over an unfinished application."""

    report: ApplicationReport
    attempts: tuple[AttemptReport, ...]
    submission: Submission
    scheduling_state: SavedSchedulingState
