"""A job once it is resolved for one cluster: the spec that its controller follows, and how its instances are launched.

The two are kept apart. The spec is small and holds no secret, so it stays in the manager's memory and its history.
The launch has the commands, the environments and the tokens: only nodes read it, and it is erased when the job ends.
Text that a program must get byte for byte is bytes, since JSON has no way to write what is not UTF-8.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from mohair.model.ids import ApplicationId, NodeId
from mohair.model.requests import LocalFile
from mohair.model.resources import Resource

APPLICATION_TYPE = "MOHAIR"
# Raise it, and add a migration, when these structs or the controller's record change in any way but a new default.
SPEC_VERSION = 2
DEFINITION_VERSION = 1
GANG_PATIENCE_MS = 30_000
GRACE_MS = 30_000
UNLIMITED = -1
RUNTIME_PREFIX = "YARN_CONTAINER_RUNTIME_"  # Of the variables with which a container asks for an image.
# A program's file NAME may be an earlier copy of a folder, which its file NAME + CHANGES brings up to date. That lists
# the paths to remove, each ended by a zero byte, and has a tree with whatever takes their places.
CHANGES, CHANGED_PATHS, CHANGED_TREE = ".mohair-changes", "paths", "tree"


class Place(Struct, frozen=True, array_like=True):
    """A node that a role asks for, with its rack."""

    node: NodeId
    rack: str


class RoleSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One role of a job, with every default filled in. It prefers its `places`, or if `strict` takes no others.

    If it has `only`, just those of its ranks run: ranges in order, each a first rank and a count.
    """

    size: Resource
    instances: int = 1
    label: str = ""
    places: tuple[Place, ...] = ()
    strict: bool = False
    retries: int = 0
    max_restarts: int = 0
    allow_failures: bool = False
    depends: tuple[str, ...] = ()
    daemon: bool = False
    after: tuple[str, ...] = ()
    keep_going: bool = False
    requeue: bool = False
    max_running: int = 0
    has_items: bool = False
    only: tuple[tuple[int, int], ...] | None = None
    gpu_model: str = ""
    has_image: bool = False


class Follower(Struct, frozen=True, array_like=True):
    """The process to which a job is attached. `machine` is equal wherever `pid` means the same process."""

    machine: str
    pid: int
    started: str


class JobSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that a job's controller needs. A time of zero is no limit.

    `room_mib` is all the memory that a gang could have. The job fails unless some instance leaves each of `outputs`.
    It `keeps_results` if any role runs in a temporary directory. It is killed when its `follower` has gone.
    Nothing starts until the applications that it comes `after` have succeeded.
    """

    version: int
    roles: dict[str, RoleSpec]
    gang: bool = False
    gang_patience_ms: int = GANG_PATIENCE_MS
    room_mib: int = 0
    submitted_ms: int = 0
    start_timeout_ms: int = 0
    timeout_ms: int = 0
    outputs: tuple[str, ...] = ()
    keeps_results: bool = False
    follower: Follower | None = None
    after: tuple[ApplicationId, ...] = ()
    grace_ms: int = GRACE_MS


class CallerContext(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a job on the local cluster takes from the process that submitted it.

    `limits` has the soft and hard value of each resource limit, by its name in `resource`, such as RLIMIT_NOFILE.
    `cpus` is empty where the system has no CPU affinity.
    """

    env: bytes
    umask: int
    limits: dict[str, tuple[int, int]] = {}
    niceness: int = 0
    cpus: tuple[int, ...] = ()


class PythonEnvironment(Struct, frozen=True, omit_defaults=True):
    """The Python that is put first on an instance's PATH.

    `path` is an installed one's bin directory, or else the name among the role's files of an archive or a pex.
    """

    path: bytes
    is_shipped: bool = False
    is_pex: bool = False


class Program(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What each instance of one role runs. `env` goes on top of the caller's, or else of the node's.

    With a `directory` it runs there, and has no `files` but a shipped Python. Without one it runs in a temporary
    directory that holds `files` by their names, and what it leaves there is kept. `workdir` is the name of one
    of those, an archive, whose contents are put at the top of that directory instead. `items` is the name of
    another, a sweep's list, which no instance sees. `passed` names the secrets in `env`, whose values are the caller's.
    An instance that runs for `timeout_ms` is stopped, with `grace_ms`. With `stdin` or `pty`, rank 0 has the
    caller's standard input or terminal.
    """

    argv: tuple[bytes, ...]
    env: bytes = b""
    directory: bytes = b""
    files: dict[str, LocalFile] = {}
    workdir: str = ""
    python: PythonEnvironment | None = None
    limit_memory: bool = False
    items: str = ""
    passed: tuple[str, ...] = ()
    timeout_ms: int = 0
    grace_ms: int = GRACE_MS
    stdin: bool = False
    pty: bool = False


class JobLaunch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How to launch a job's instances, by role. `tokens` is a credentials file, and `outputs` are the spec's."""

    programs: dict[str, Program]
    caller: CallerContext | None = None
    tokens: bytes = b""
    outputs: tuple[str, ...] = ()


class RoleDefinition(Struct, frozen=True, array_like=True):
    """A role as it was prepared. Its `program` lacks the values that are `passed`, and its files have no tickets."""

    spec: RoleSpec
    program: Program
    nodes: tuple[str, ...]
    racks: tuple[str, ...]


class JobDefinition(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is kept of a job so that its owner can run it again. It has nothing of its caller's.

    `fields` are those of the user's `Job` that are not its roles'. Earlier runs have left its `earlier_outputs`.
    """

    version: int
    name: str
    fields: dict[str, Any] = {}
    roles: dict[str, RoleDefinition]
    outputs: tuple[str, ...] = ()
    earlier_outputs: tuple[str, ...] = ()
    was_attached: bool = False


def pack_env(env: Mapping[bytes, bytes]) -> bytes:
    """Encode variables as a process has them: each NAME=VALUE, with a NUL between two."""
    return b"\0".join([name + b"=" + value for name, value in env.items()])


def unpack_env(packed: bytes) -> dict[bytes, bytes]:
    return {name: value for name, _, value in (entry.partition(b"=") for entry in packed.split(b"\0") if entry)}
