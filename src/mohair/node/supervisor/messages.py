"""What an agent, its supervisor and the runners tell each other. Paths are bytes, since they need not be UTF-8."""

import math

from msgspec import Struct

from mohair.model.batches import Batch, BatchReport
from mohair.model.ids import ContainerId
from mohair.model.records import ExitStatus
from mohair.model.tunnels import TunnelCall, TunnelReply
from mohair.model.utilization import Rusage
from mohair.runner.setup import ContainerSetup
from mohair.system.accounts import Account
from mohair.system.cgroups import Cgroup
from mohair.system.common import ProcessTree
from mohair.system.sandbox import View

# A supervisor can outlive an upgrade. Raise this when a message changes in any way but a new field with a default.
PROTOCOL_VERSION = 1

LEASE_EXPIRED = ExitStatus.ABORTED, "The node lost touch with its manager, and ended its containers"

_STARTS_FRACTION, _FREEZES_FRACTION = 0.8, 0.9  # Of an expiry.


class Command(Struct, frozen=True, tag=True):
    """The work of a container that is not a job's: one process, whose output is appended to two files.

    `argv` begins with an absolute path, unless it is for an image, and `env` is packed by `pack_env`.
    """

    argv: tuple[bytes, ...]
    env: bytes
    stdout: bytes
    stderr: bytes


class Instances(Struct, frozen=True, tag=True):
    """The work of a job's container, with its first batch."""

    setup: ContainerSetup
    batch: Batch


class Limits(Struct, frozen=True, omit_defaults=True):
    """A container's limits, for its cgroup. No `memory_mib` is no limit there.

    `over_memory` is the diagnostics for breaking one, or what to add to them if it `may_use_idle` memory instead.
    """

    vcores: int = 1
    max_cores: float | None = None
    memory_mib: int = 0
    over_memory: str = ""
    may_use_idle: bool = False


class NewPath(Struct, frozen=True, omit_defaults=True):
    """A private file with this `data`, or else a directory, to make before a container starts. It may exist already.

    If it is `owned` it is the container's account's. Missing parents are the node's, and accounts can pass through
    them. A `temporary` one is removed, with all that is in it, when the container has ended.
    """

    path: bytes
    data: bytes | None = None
    owned: bool = True
    temporary: bool = False


class _Message(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Start(_Message, frozen=True, kw_only=True):
    """Start a container, unless it is known already.

    `record` is the agent's own, and is given back to the next agent. It is written to disk, and the `work` never is.
    `grace_s` is the time from SIGTERM to SIGKILL. A container may be given the cgroup of an earlier one with the same
    limits instead of its own. Its lease goes by `expiry_s`, or without that by the node's.
    """

    container: ContainerId
    record: bytes = b""
    work: Instances | Command
    account: Account | None = None
    view: View | None = None
    cgroup: Cgroup | None = None
    limits: Limits = Limits()
    paths: tuple[NewPath, ...] = ()
    grace_s: float = 2.0
    expiry_s: float = 0

    @property
    def is_sandboxed(self) -> bool:
        return bool(self.view and self.view.owner)


class NextBatch(_Message, frozen=True):
    """A further batch. One that is a repeat, or whose container has ended, is ignored."""

    batch: Batch


class Stop(_Message, frozen=True):
    """End a container. The first reason is the one that is reported, and a later stop can only shorten the grace.

    One that is frozen is killed as it is, since its work may be another's by now, unless it is given more than its
    usual grace: the manager does that only for a container that it still counts.
    """

    container: ContainerId
    exit_status: int
    why: str
    grace_s: float


class SendSignal(_Message, frozen=True):
    """Signal a container's processes, but not its runner. If it has none, SIGTERM and SIGKILL end the container.

    One `to_leader` is for the first process of the running instance alone.
    """

    container: ContainerId
    number: int
    to_leader: bool = False


class Resize(_Message, frozen=True):
    """Change the limits of a container's cgroup. One that holds too much memory for them is ended."""

    container: ContainerId
    limits: Limits


class CallTunnel(_Message, frozen=True):
    """A call on one of a container's tunnels. It is answered under its `number`, unless the container ends first."""

    container: ContainerId
    number: int
    call: TunnelCall


class Forget(_Message, frozen=True):
    """Drop containers that have ended."""

    containers: tuple[ContainerId, ...]


class Lease(_Message, frozen=True):
    """A node's lease, from a time on the clock of `uptime_s`. It covers the `adopted`, which no supervisor started."""

    from_s: float = math.inf
    expiry_s: float = 0
    adopted: tuple[ProcessTree, ...] = ()

    def starts_until_s(self, expiry_s: float = 0) -> float:
        """Until when a container with this expiry, or the node's, may be started."""
        return self.from_s + (expiry_s or self.expiry_s) * _STARTS_FRACTION

    def freezes_s(self, expiry_s: float = 0) -> float:
        """From when a container with this expiry, or the node's, must not run."""
        return self.from_s + (expiry_s or self.expiry_s) * _FREEZES_FRACTION


class Started(_Message, frozen=True):
    """A container has its runner, which is the tree's leader."""

    container: ContainerId
    tree: ProcessTree


class Reported(_Message, frozen=True):
    """A report of a container that goes on."""

    report: BatchReport


class TunnelAnswer(_Message, frozen=True):
    """A runner's answer to the `CallTunnel` of this number."""

    number: int
    reply: TunnelReply


class Ended(_Message, frozen=True):
    """A container has no process left. `why` explains a status that is not its process's own.

    `report` is a job's container's last. With none, its present batch is in doubt. `rusage` is lost with a runner.
    """

    container: ContainerId
    exit_status: int
    why: str = ""
    report: BatchReport | None = None
    rusage: Rusage | None = None


class SupervisedContainer(Struct, kw_only=True, omit_defaults=True):
    """What a supervisor knows of a container until it is told to forget it.

    `batch` is the number of its latest batch, or 0 if it is not a job's, and `report` is that batch's latest.
    `temporary` has the paths that go when it ends.
    """

    id: ContainerId
    record: bytes = b""
    tree: ProcessTree
    cgroup: Cgroup | None = None
    temporary: tuple[bytes, ...] = ()
    batch: int = 0
    report: BatchReport | None = None
    stop: Stop | None = None
    end: Ended | None = None


class Welcome(_Message, frozen=True):
    """A supervisor's first message to an agent, once it has read all that the previous agent sent."""

    version: int
    incarnation: str
    containers: tuple[SupervisedContainer, ...] = ()
    lease: Lease = Lease()


class Assign(_Message, frozen=True):
    """Gives a runner a container, with the mark for its processes."""

    start: Start
    mark: int


class Done(_Message, frozen=True):
    """A runner's container has ended. Unless it `is_reusable`, the runner exits."""

    end: Ended
    is_reusable: bool


ToSupervisor = Start | NextBatch | Stop | SendSignal | Resize | CallTunnel | Forget | Lease
ToAgent = Welcome | Started | Reported | TunnelAnswer | Ended
ToRunner = Assign | NextBatch | Stop | SendSignal | Resize | CallTunnel
FromRunner = Reported | TunnelAnswer | Done
