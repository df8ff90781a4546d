"""What clients and masters send: submissions, asks, and how to launch a container."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.constraints import PlacementConstraint
from mohair.model.ids import ContainerId
from mohair.model.resources import Resource

ANYWHERE: Final = "*"
ARCHIVE_SUFFIXES = (".zip", ".jar", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


class ExecutionType(StrEnum):
    """Hadoop's two kinds of container. An OPPORTUNISTIC one runs only in room that no GUARANTEED one needs."""

    GUARANTEED = "GUARANTEED"
    OPPORTUNISTIC = "OPPORTUNISTIC"


class AskKey(Struct, frozen=True, order=True, gc=False):
    """The identity of one of a master's asks. Keys sort in the order in which they are served."""

    priority: int = 0
    allocation_id: int = 0
    execution_type: ExecutionType = ExecutionType.GUARANTEED
    gang: str = ""


class Ask(Struct, frozen=True, gc=False):
    """A request for containers at one location. `count` is the total still wanted, and replaces the last one.

    The rows for a host, its rack and `*` under one key describe the same containers, and `*` has the
    count. A row that does not `relax_locality` is served only through the narrower rows within it.

    The asks with one `gang` in their keys are granted together, and those that `spread` one to a node.
    One with a `rule` is what Hadoop calls a scheduling request, and has only the row for `*`.
    Only the manager's own jobs have a `gpu_model` or say that one `has_image`, which Hadoop's protocol cannot carry.
    """

    key: AskKey
    size: Resource
    count: int
    location: str = ANYWHERE
    relax_locality: bool = True
    label: str = ""
    spread: bool = False
    rule: PlacementConstraint | None = None
    gpu_model: str = ""
    has_image: bool = False


def rows_of(ask: Ask, places: Sequence[tuple[str, str]], strict: bool) -> list[Ask]:
    """Write an ask as Hadoop wants it: a row for each of these nodes' names, for each of their racks, and for `*`."""
    relaxed = {name: True for name, _ in places} | {rack: not strict for _, rack in places} | {ANYWHERE: not strict}
    return [
        replace(ask, location=place, relax_locality=relax, label=ask.label if place == ANYWHERE else "")
        for place, relax in relaxed.items()
    ]


class ResizeKind(StrEnum):
    """The ways in which a master may ask to change a container."""

    INCREASE_RESOURCE = "INCREASE_RESOURCE"
    DECREASE_RESOURCE = "DECREASE_RESOURCE"
    PROMOTE_EXECUTION_TYPE = "PROMOTE_EXECUTION_TYPE"
    DEMOTE_EXECUTION_TYPE = "DEMOTE_EXECUTION_TYPE"


class Resize(Struct, frozen=True):
    """A request to change a container's size or execution type. `version` is the one that the master knows."""

    container: ContainerId
    version: int
    kind: ResizeKind
    size: Resource | None
    execution_type: ExecutionType | None = None


class ResizeRefusal(Struct, frozen=True):
    """Why a resize was refused. `version` is the container's present one, or -1 if there is no such container."""

    request: Resize
    reason: str
    version: int


class RejectionReason(StrEnum):
    """Why a scheduling request was rejected: no node met it, or one did and a queue's or user's limit forbade it."""

    COULD_NOT_PLACE_ON_NODE = "COULD_NOT_PLACE_ON_NODE"
    COULD_NOT_SCHEDULE_ON_NODE = "COULD_NOT_SCHEDULE_ON_NODE"


class Rejection(Struct, frozen=True):
    """Says that `count` of the containers of an ask with tags or a constraint will not come."""

    key: AskKey
    count: int
    reason: RejectionReason


class FileKind(StrEnum):
    """How a node treats a fetched file. It unpacks an ARCHIVE, and the entries of a PATTERN jar that match."""

    FILE = "FILE"
    ARCHIVE = "ARCHIVE"
    PATTERN = "PATTERN"


class Visibility(StrEnum):
    """Who shares a node's copy of a file: everyone, the user's applications, or this one alone."""

    PUBLIC = "PUBLIC"
    PRIVATE = "PRIVATE"
    APPLICATION = "APPLICATION"


class LocalFile(Struct, frozen=True):
    """A file, directory or archive that the node fetches before the container starts.

    The node refuses a source whose modification time is no longer `modified_ms`.
    """

    path: str
    modified_ms: int
    size_bytes: int = 0
    kind: FileKind = FileKind.FILE
    visibility: Visibility = Visibility.APPLICATION
    pattern: str | None = None
    scheme: str = "file"
    host: str = ""
    port: int = -1


class Retry(Struct, frozen=True):
    """When a node runs a container's failed command again, in the same container.

    It does so after `pause_ms`, and `times` at most, or for ever if that is -1. If `window_ms` is set, only the
    retries within it count. `exit_codes` are the failures to retry, or None for all.
    """

    times: int
    exit_codes: tuple[int, ...] | None = None
    pause_ms: int = 0
    window_ms: int = 0


class Launch(Struct, frozen=True):
    """How to start a container. `command` and the values of `env` are shell text, as in Hadoop.

    `files` maps names in the working directory to their sources. `tokens` is a credentials file.
    Only a Mohair node heeds `limit_memory`.
    """

    command: str
    env: dict[str, str] = {}
    files: dict[str, LocalFile] = {}
    tokens: bytes = b""
    service_data: dict[str, bytes] = {}
    acls: dict[str, str] = {}
    limit_memory: bool = True
    retry: Retry | None = None


class Submission(Struct, frozen=True, kw_only=True):
    """An application to submit. Without a `master` to launch it is unmanaged: the submitter acts as its master.

    Zero means "the cluster's default" for `max_attempts`, and "no limit" for the times. `master_places`
    are the rows of the master's own ask: each a location, and whether it relaxes locality. `acls` says who
    else may VIEW_APP or MODIFY_APP, unless the master's launch does.
    Hadoop ignores the last six fields:

    worker_size: the largest container that the master will ask for. The manager keeps room for one
        clear of masters, and refuses the application if there can never be any.
    gang_size: how many of those must run at once.
    timeout_ms: the application is killed this long after its first worker is granted. It may then use
        room that is reserved for a gang, if it will be gone in time.
    start_timeout_ms: the application is killed if it has been granted no worker by then.
    attached: the application is killed when the connection that submitted it closes.
    submitted_from: the submitter's address. The manager sets it, and a client's is not sent.
    """

    name: str = "N/A"
    queue: str = "default"
    type: str = "YARN"
    tags: tuple[str, ...] = ()
    master: Launch | None = None
    master_size: Resource = Resource(1024, 1)
    priority: int | None = None
    label: str = ""
    master_label: str = ""
    acls: dict[str, str] = {}
    master_places: tuple[tuple[str, bool], ...] = ()
    max_attempts: int = 0
    failure_window_ms: int = 0
    keep_containers: bool = False
    lifetime_ms: int = 0
    worker_size: Resource | None = None
    gang_size: int = 0
    timeout_ms: int = 0
    start_timeout_ms: int = 0
    attached: bool = False
    submitted_from: str = ""
