"""What a controller must remember to carry on under another host. It grows with containers, not instances."""

from msgspec import Struct

from mohair.controller.ranks import Ranks
from mohair.model.batches import Batch
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.job_reports import Ends, Outcome
from mohair.model.records import ExitStatus
from mohair.model.utilization import Rusage


class Eviction(Struct, frozen=True, array_like=True):
    """Why the cluster wants a container back."""

    exit_status: int
    why: str


PREEMPTION = Eviction(int(ExitStatus.PREEMPTED), "It was preempted")
DRAIN = Eviction(int(ExitStatus.ABORTED), "Its node was drained")


class Failure(Struct, frozen=True, array_like=True):
    """A try that has failed, with the outcome that the job has if it ends for that."""

    role: str
    rank: int
    exit_status: int
    outcome: Outcome


class Worker(Struct, omit_defaults=True):
    """A container that has been given a batch.

    Of the batch's ranks it answers for the first `held`, and has reported the ends of the first `ended`. It is `closed`
    once it has reported at all, and `stopping` once it has been told to. A manager notes its node's `incarnation` here,
    and the `expiry_ms` that it gives the node. `next_count` is how many ranks it seems able to run in a batch's time.
    An instance that has been given its grace is killed at `kill_ms`. If that is for an `eviction`, its end is a
    failure, where that of one `stopping` is nothing. `rusage` is what its role's figures have of it.
    """

    batch: Batch
    held: int
    incarnation: str = ""
    expiry_ms: int = 0
    ended: int = 0
    closed: bool = False
    stopping: bool = False
    next_count: int = 1
    kill_ms: int = 0
    eviction: Eviction | None = None
    rusage: Rusage | None = None

    @property
    def unfinished(self) -> range:
        return range(self.batch.first + self.ended, self.batch.first + self.held)


class JobRecord(Struct, omit_defaults=True):
    """The controller's record.

    `saves` counts the `JobEvents` that have been taken. `outputs` are those of the spec's that a success has left.
    `false_start` is the failure of one of a gang that did not start, which counts only if any of the others did.
    A manager notes in `slept_ms` how far the controller's clock is behind its own: sleep does not count.

    `after` are the applications that have yet to succeed. `first_failure` is that of a role that is to keep going, and
    a gang's is `unjudged` until all its members have ended. A job that is `ending` has that outcome by `ending_ms`. Its
    instances get `ending_grace_ms`, or if that is negative their nodes' usual.
    """

    roles: dict[str, Ranks]
    workers: list[Worker] = []
    started_ms: int = 0
    outcome: Outcome | None = None
    saves: int = 0
    nodes: list[NodeId] = []
    result_bytes: int = 0
    has_uncounted: bool = False
    outputs: list[str] = []
    last_allowed: Outcome | None = None
    false_start: Ends | None = None
    slept_ms: int = 0
    after: list[ApplicationId] = []
    is_held: bool = False
    first_failure: Outcome | None = None
    unjudged: Failure | None = None
    ending: Outcome | None = None
    ending_grace_ms: int = -1
    ending_ms: int = 0
