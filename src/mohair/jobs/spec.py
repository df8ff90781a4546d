"""What a job is, to its user and to its master."""

from msgspec import Struct

from mohair.model.requests import Launch
from mohair.model.resources import Resource


class Surroundings(Struct, frozen=True):
    """The caller's, for a job on the caller's own machine."""

    directory: str
    env: dict[str, str]
    umask: int


class Job(Struct, frozen=True, kw_only=True):
    """Without `memory_mib` an instance is counted as 1 GiB or less, and is not held to that.

    `files` and `archives` are paths, each with an optional `#name`. A time of zero is no limit.
    """

    command: tuple[str, ...]
    instances: int = 1
    memory_mib: int | None = None
    vcores: int = 1
    gpus: int = 0
    gang: bool = False
    queue: str = "default"
    priority: int | None = None
    label: str = ""
    name: str | None = None
    env: dict[str, str] = {}
    files: tuple[str, ...] = ()
    archives: tuple[str, ...] = ()
    retries: int = 0
    start_timeout_ms: int = 0
    timeout_ms: int = 0


class Plan(Struct, frozen=True, kw_only=True):
    """A job made ready for one cluster. Every instance has the same launch, but for its rank."""

    launch: Launch
    instances: int
    size: Resource
    gang: bool
    retries: int
    submitted_ms: int
    start_timeout_ms: int
    timeout_ms: int
