"""What a job's owner asks of its controller, and is told: its status, its events and its outcome."""

from msgspec import Struct

from mohair.model.batches import InstanceEnd
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.jobs import JobLaunch, JobSpec
from mohair.model.records import ApplicationReport, FinalStatus
from mohair.model.requests import Submission
from mohair.model.resources import NOTHING, Resource
from mohair.model.utilization import Measured

# A job's exit codes that are not an instance's own.
NEVER_FITS = 2
TIMED_OUT = 124  # As timeout(1) has it.
OVER_MEMORY = 137
KILLED = 143

PASSED_SIGNALS = ("SIGUSR1", "SIGUSR2")


class Outcome(Struct, frozen=True):
    """How a job ended. `exit_code` is the job's, from 0 to 255. `last_output` is that of the instance that failed."""

    status: FinalStatus
    exit_code: int
    summary: str = ""
    last_output: str = ""

    @property
    def diagnostics(self) -> str:
        """The summary and the last output, as one text."""
        return f"{self.summary}\n{self.last_output}".strip()


def unmet(application: ApplicationId, status: FinalStatus | None) -> str:
    """Say that a job did not run because of how one that it comes after ended, which may be unknown."""
    fate = {FinalStatus.FAILED: "failed", FinalStatus.KILLED: "was killed", None: "the cluster does not know"}
    return f"It did not run, since it comes after {application}, which {fate.get(status, 'did not succeed')}."


class Instance(Struct, frozen=True):
    """An instance of a role that has been given a container. `rank` is its number within its role.

    It has had so many earlier `tries`.
    """

    role: str
    rank: int
    container: ContainerId
    node: NodeId
    tries: int = 0


class RoleStatus(Struct, frozen=True, kw_only=True):
    """The state of one role's instances.

    `instances` is how many the role has, finished ones too. `failures` counts every try that has failed, and
    `in_doubt` those of them that were lost with their node, and may have run in part, in full, or not at all.
    """

    instances: int
    waiting: int
    running: tuple[Instance, ...]
    succeeded: int
    failures: int
    last_failure: str
    in_doubt: int = 0
    size: Resource = NOTHING
    measured: Measured | None = None


class JobSummary(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A job's state, which once it has an `outcome` is its last.

    If it `keeps_results`, any of its `nodes` may have some. `result_bytes` counts those of the instances that ended
    before the job did. It `has_uncounted` ones if any ended with no report, as one that a script runs does.
    It `is_partial` if it is a rerun of only some ranks.
    """

    roles: dict[str, RoleStatus] = {}
    outcome: Outcome | None = None
    keeps_results: bool = False
    nodes: tuple[NodeId, ...] = ()
    result_bytes: int = 0
    has_uncounted: bool = False
    is_partial: bool = False


class Ends(Struct, frozen=True, array_like=True):
    """Instances that have ended in one container, each after so many earlier `tries`."""

    role: str
    container: ContainerId
    tries: int
    instances: tuple[InstanceEnd, ...]


class JobEvents(Struct, omit_defaults=True):
    """What has happened to a job between two saves: the containers that were started, notes, and instances' ends."""

    containers: list[tuple[ContainerId, NodeId]] = []
    notes: list[str] = []
    ends: list[Ends] = []

    def __bool__(self) -> bool:
        return bool(self.containers or self.notes or self.ends)


class NewJob(Struct, frozen=True):
    """An id for a job, and what sizing it needs: the largest container, and the nodes' count and least memory."""

    application: ApplicationId
    maximum: Resource
    node_count: int
    smallest_node_mib: int


class JobSubmission(Struct, frozen=True):
    """A job for the manager to host. Its `submission` has no master, and its encoded `definition` is only kept."""

    submission: Submission
    spec: JobSpec
    launch: JobLaunch
    wants_next: bool = False
    definition: bytes = b""


class Accepted(Struct, frozen=True, omit_defaults=True):
    """The answer to a `JobSubmission`. If that `wants_next`, it has an id for another, which saves a call."""

    next: NewJob | None = None


class KeptDefinition(Struct, frozen=True):
    """A job's encoded definition, or nothing if that has gone. It is kept for some `days` after the job's end."""

    data: bytes
    days: float


class StatusRequest(Struct, frozen=True, omit_defaults=True):
    """Asks for a `JobReport`, as soon as the job has ended or `wait_ms` have passed."""

    wait_ms: int = 0


class JobReport(Struct, frozen=True, omit_defaults=True):
    """The answer to a `StatusRequest`. A manager adds `application`, and has a `summary` only if it is the host.

    A master adds the `cause` and the `explanation` of a wait that the manager cannot know of.
    """

    summary: JobSummary | None = None
    application: ApplicationReport | None = None
    counts_vcores: bool = False
    cause: str = ""
    explanation: str = ""


class FollowRequest(Struct, frozen=True, omit_defaults=True):
    """Asks for a job's events past a cursor, as soon as there are any or `wait_ms` have passed.

    The first cursor is 0. With `attach`, an attached job is killed when this connection closes.
    """

    cursor: int = 0
    wait_ms: int = 0
    with_ends: bool = False
    attach: bool = False


class FollowReply(Struct, frozen=True, omit_defaults=True):
    """Some events, and the cursor after them. `summary` comes with the last, once the job has ended.

    If it `has_more`, others may be had without waiting.
    """

    events: JobEvents
    cursor: int
    summary: JobSummary | None = None
    has_more: bool = False


class JobChange(Struct, frozen=True, omit_defaults=True):
    """Changes a running job. But for a `signal` to its instances, it is harmless if made twice.

    It gives `role` (or the only one) so many `instances`, stops those in the `dismiss` containers and makes their
    roles smaller, puts the job on `hold` or releases it, or ends it with an `outcome`. The instances of one that is
    killed have their grace, unless that is done `at_once`.
    """

    role: str | None = None
    instances: int | None = None
    dismiss: tuple[ContainerId, ...] = ()
    outcome: Outcome | None = None
    hold: bool | None = None
    at_once: bool = False
    signal: str = ""


class StoreRead(Struct, frozen=True, omit_defaults=True):
    """Asks for a value of a job's store, once there is one or `wait_ms` have passed, or with no `key` for the keys."""

    key: str | None = None
    wait_ms: int = 0


class StoreWrite(Struct, frozen=True):
    """Sets a key of a job's store, or with no `value` deletes it."""

    key: str
    value: bytes | None


class StoreReply(Struct, frozen=True, omit_defaults=True):
    """What was read, or whether the key that was written `existed`. A job that `has_ended` has no store."""

    value: bytes | None = None
    keys: tuple[str, ...] = ()
    existed: bool = False
    has_ended: bool = False


class Done(Struct, frozen=True, omit_defaults=True):
    """The answer to a change, which is saved, unless the job `has_ended` before it."""

    has_ended: bool = False


class Empty(Struct, frozen=True):
    """A request that says nothing."""
