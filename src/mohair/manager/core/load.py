"""What applications, users and queues hold and wait for. It is added up when asked for, and not as they change."""

from collections import Counter, defaultdict

from msgspec import Struct

from mohair.manager.core.state import Application, State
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
    return bool(
        app.scheduler_app and not app.state.ended and (app.scheduler_app.asks or not app.scheduler_app.admitted)
    )


def is_waiting(app: Application) -> bool:
    """Whatever YARN calls it: one whose master runs and has been given nothing is RUNNING there."""
    return wants_more(app) and all(grant.assignment.for_master for grant in app.containers.values())


def of_application(app: Application) -> dict[str, Load]:
    """By node label."""
    if not (scheduler_app := app.scheduler_app) or not scheduler_app.partitions:
        return {}
    loads = {
        label: Load(used=app_partition.used, containers=len(app.containers))
        for label, app_partition in scheduler_app.partitions.items()
    }
    if len(loads) > 1:
        counts = Counter(grant.assignment.app_partition for grant in app.containers.values())
        for label, app_partition in scheduler_app.partitions.items():
            loads[label].containers = counts[app_partition]
    for demand in scheduler_app.asks.values():
        load = loads[demand.app_partition.leaf.partition.label]
        load.pending += demand.size * demand.count
        load.pending_containers += demand.count
        load.reserved += demand.size * len(demand.reservations)
        load.reserved_containers += len(demand.reservations)
    if scheduler_app.master:
        loads[scheduler_app.master.app_partition.leaf.partition.label].masters = scheduler_app.master.size
    first = next(iter(loads.values()))
    first.active, first.inactive = int(scheduler_app.admitted), int(not scheduler_app.admitted)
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
                assert app.scheduler_app
                by_user = self.users.setdefault(app.scheduler_app.queue.spec.path, {})
                by_user.setdefault(app.user, defaultdict(Load))[label].add(load)
        for path, by_user in self.users.items():
            for label, load in (pair for loads in by_user.values() for pair in loads.items()):
                for queue in state.scheduler.tree.queues[path].ancestry:
                    self.queues[queue.spec.path][label].add(load)

    @property
    def cluster(self) -> Load:
        return total(self.queues["root"])


def capacity(state: State) -> Resource:
    """Of the usable nodes, whatever their labels."""
    return sum((partition.nodes.capacity for partition in state.scheduler.tree.partitions.values()), NOTHING)


def fraction(state: State, part: Resource, whole: Resource) -> float:
    """As the scheduler measures it: by memory, or by the largest share if it counts vcores."""
    sizing, everything = state.scheduler.tree.sizing, capacity(state)
    of_whole = sizing.shares(whole, everything)[0]
    return sizing.shares(part, everything)[0] / of_whole if of_whole else 0.0
