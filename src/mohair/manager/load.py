"""What applications, users and queues hold and wait for. It is added up when asked for, and not as they change."""

from collections import Counter, defaultdict

from msgspec import Struct

from mohair.manager.state import Application, State
from mohair.model.resources import NOTHING, Resource


class Load(Struct):
    """`reserved` is in holds on nodes. An application is `active` once no limit on their number keeps it back."""

    used: Resource = NOTHING
    pending: Resource = NOTHING
    reserved: Resource = NOTHING
    masters: Resource = NOTHING
    containers: int = 0
    pending_containers: int = 0
    reserved_containers: int = 0
    active: int = 0
    inactive: int = 0

    def add(self, other: "Load") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


def wants_more(app: Application) -> bool:
    return bool(app.claimant and not app.state.ended and (app.claimant.demands or not app.claimant.admitted))


def is_waiting(app: Application) -> bool:
    """Whatever YARN calls it: one whose master runs and has been given nothing is RUNNING there."""
    return wants_more(app) and all(grant.placement.for_master for grant in app.grants.values())


def of_application(app: Application) -> dict[str, Load]:
    """By node label."""
    if not (claimant := app.claimant) or not claimant.seats:
        return {}
    loads = {label: Load(used=seat.used, containers=len(app.grants)) for label, seat in claimant.seats.items()}
    if len(loads) > 1:
        counts = Counter(grant.placement.seat for grant in app.grants.values())
        for label, seat in claimant.seats.items():
            loads[label].containers = counts[seat]
    for demand in claimant.demands.values():
        load = loads[demand.seat.share.partition.label]
        load.pending += demand.size * demand.count
        load.pending_containers += demand.count
        load.reserved += demand.size * len(demand.holds)
        load.reserved_containers += len(demand.holds)
    if claimant.master:
        loads[claimant.master.seat.share.partition.label].masters = claimant.master.size
    first = next(iter(loads.values()))
    first.active, first.inactive = int(claimant.admitted), int(not claimant.admitted)
    return loads


def total(loads: dict[str, Load]) -> Load:
    whole = Load()
    for load in loads.values():
        whole.add(load)
    return whole


class Loads:
    """`queues` is by path and then label, and counts those beneath. `users` is by leaf, user and label."""

    def __init__(self, state: State) -> None:
        self.queues: defaultdict[str, defaultdict[str, Load]] = defaultdict(lambda: defaultdict(Load))
        self.users: dict[str, dict[str, defaultdict[str, Load]]] = {}
        for app in state.applications.values():
            for label, load in of_application(app).items():
                assert app.claimant
                by_user = self.users.setdefault(app.claimant.queue.spec.path, {})
                by_user.setdefault(app.user, defaultdict(Load))[label].add(load)
        for path, by_user in self.users.items():
            for label, load in (pair for loads in by_user.values() for pair in loads.items()):
                for queue in state.scheduler.tree.queues[path].line:
                    self.queues[queue.spec.path][label].add(load)

    @property
    def cluster(self) -> Load:
        return total(self.queues["root"])


def capacity(state: State) -> Resource:
    """Of the usable nodes, whatever their labels."""
    return sum((partition.hosts.capacity for partition in state.scheduler.tree.partitions.values()), NOTHING)


def fraction(state: State, part: Resource, whole: Resource) -> float:
    """As the scheduler measures it: by memory, or by the largest share if it counts vcores."""
    sizing, everything = state.scheduler.tree.sizing, capacity(state)
    of_whole = sizing.shares(whole, everything)[0]
    return sizing.shares(part, everything)[0] / of_whole if of_whole else 0.0
