"""What a job's controller tells its master to do."""

from msgspec import Struct

from mohair.jobs.plan import Instance
from mohair.model.ids import ContainerId
from mohair.model.records import Container

Member = tuple[Container, str, dict[str, str]]  # With its role and its variables.


class AskFor(Struct, frozen=True):
    """Ask for more containers, by role. If `together`, they are a gang that the manager grants whole."""

    counts: dict[str, int]
    together: bool = False


class Withdraw(Struct, frozen=True):
    """Withdraw all that is still asked for one role."""

    role: str


class Start(Struct, frozen=True):
    """Start instances, one wave after another."""

    waves: list[list[Member]]


class Stop(Struct, frozen=True):
    instance: Instance


class Release(Struct, frozen=True):
    container: ContainerId


class Note(Struct, frozen=True):
    text: str


Effect = AskFor | Withdraw | Start | Stop | Release | Note
