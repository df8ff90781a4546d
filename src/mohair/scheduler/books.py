"""The scheduler's view of nodes and applications."""

from msgspec import Struct

from mohair.model.ids import ApplicationId, NodeId
from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource


class Host(Struct, eq=False):
    """A usable node. `free` is its capacity less every placement on it; `masters` is their share of those."""

    id: NodeId
    rack: str
    capacity: Resource
    free: Resource
    masters: Resource = NOTHING


class Demand(Struct, eq=False):
    """The rows of one ask, merged: how many containers, and where they had best or must go."""

    key: AskKey
    size: Resource
    count: int = 0
    preferred: dict[str, int] = {}  # Host or rack name, and how many are still wanted there.
    closed: set[str] = set()  # The racks, or `*`, whose rows do not relax locality.

    def update(self, ask: Ask) -> None:
        if ask.location == ANYWHERE:
            self.size, self.count = ask.size, max(ask.count, 0)
        elif ask.count > 0:
            self.preferred[ask.location] = ask.count
        else:
            self.preferred.pop(ask.location, None)
        if ask.relax_locality:
            self.closed.discard(ask.location)
        else:
            self.closed.add(ask.location)

    def take(self, host: Host) -> None:
        self.count -= 1
        for location in (host.id.host, host.rack):
            if (left := self.preferred.pop(location, 0) - 1) > 0:
                self.preferred[location] = left


class Claimant(Struct, eq=False, kw_only=True):
    """An application. `master_size` is None for an unmanaged one; `serial` is its order of arrival."""

    id: ApplicationId
    serial: int
    user: str
    queue: str
    master_size: Resource | None
    worker_size: Resource | None
    demands: dict[AskKey, Demand] = {}
    blacklist: set[str] = set()
    used: Resource = NOTHING


class Placement(Struct, frozen=True, eq=False):
    """Room on a host that is charged to a claimant until it is released."""

    claimant: Claimant
    host: Host
    key: AskKey
    size: Resource
    for_master: bool
