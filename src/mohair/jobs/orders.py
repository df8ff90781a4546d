"""What a job's tally tells its master to do."""

from msgspec import Struct

from mohair.jobs.plan import Instance
from mohair.model.ids import ContainerId
from mohair.model.records import Container


class Ask(Struct, frozen=True):
    """For more containers, by role. If `together`, they are a gang that the manager grants whole."""

    counts: dict[str, int]
    together: bool = False


class Withdraw(Struct, frozen=True):
    """All that is still asked for this role."""

    role: str


class Start(Struct, frozen=True):
    """`waves` are started one after another. Each member is a container, its role and its variables."""

    waves: list[list[tuple[Container, str, dict[str, str]]]]


class Stop(Struct, frozen=True):
    instance: Instance


class Release(Struct, frozen=True):
    container: ContainerId


class Note(Struct, frozen=True):
    text: str


Order = Ask | Withdraw | Start | Stop | Release | Note
