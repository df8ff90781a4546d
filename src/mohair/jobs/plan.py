"""What passes between a job's submitter, its master and its owner."""

import zlib
from base64 import b64decode, b64encode

from msgspec import Struct, json

from mohair.model.ids import ContainerId, NodeId
from mohair.model.records import FinalStatus, NodeReport
from mohair.model.requests import Launch
from mohair.model.resources import Resource

APPLICATION_TYPE = "MOHAIR"
PLAN_VARIABLE = "MOHAIR_PLAN"
UNFOLLOWED_FILE = "unfollowed"  # Staged by a follower that lives, but cannot reach the master.
GANG_PATIENCE_MS = 30_000
UNLIMITED = -1


class RolePlan(Struct, frozen=True, kw_only=True):
    """One role of a `Plan`: what to ask the cluster for, and what to launch.

    Every instance has the same launch, but for the variables that say which it is.
    """

    launch: Launch
    size: Resource
    instances: int = 1
    label: str = ""
    on: tuple[NodeReport, ...] = ()
    strict: bool = False
    retries: int = 0
    max_restarts: int = 0
    allow_failures: bool = False
    depends: tuple[str, ...] = ()
    daemon: bool = False


class Plan(Struct, frozen=True, kw_only=True):
    """A job made ready for one cluster. Zero is no limit.

    `room_mib` is all the memory that a gang could have. A `followed` job has a managed master, and a
    caller that follows its events and without which it ends.
    """

    roles: dict[str, RolePlan]
    gang: bool = False
    gang_patience_ms: int = GANG_PATIENCE_MS
    room_mib: int = 0
    submitted_ms: int = 0
    start_timeout_ms: int = 0
    timeout_ms: int = 0
    followed: bool = False


class Outcome(Struct, frozen=True):
    """How a job ended. `exit_code` is the job's, from 0 to 255. `last_output` is that of the instance that failed."""

    status: FinalStatus
    exit_code: int
    summary: str = ""
    last_output: str = ""


class Instance(Struct, frozen=True):
    """An instance of a role that has been given a container. `rank` is its number within its role."""

    role: str
    rank: int
    container: ContainerId
    node: NodeId


class RoleStatus(Struct, frozen=True, kw_only=True):
    """The state of one role's instances.

    `instances` is how many the role has, finished ones too. `failures` counts every try that has failed.
    """

    instances: int
    waiting: int
    running: tuple[Instance, ...]
    succeeded: int
    failures: int
    last_failure: str


def pack(plan: Plan) -> str:
    """Encode a plan as text for a managed master, which is always of the submitter's own version."""
    return b64encode(zlib.compress(json.encode(plan))).decode()


def unpack(text: str) -> Plan:
    return json.decode(zlib.decompress(b64decode(text)), type=Plan)
