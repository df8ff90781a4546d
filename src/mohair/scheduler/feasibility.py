"""Refuses at once what could never be granted, with what was asked and what there is."""

from collections.abc import Iterable, Sequence
from itertools import islice

from mohair.model.errors import InvalidResourceRequestError
from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource, beside, lesser
from mohair.model.units import count_of
from mohair.scheduler.accounting import Accounting, gang_members
from mohair.scheduler.allocator.binpack import Members, pack
from mohair.scheduler.sizing import Sizing
from mohair.scheduler.state import AppPartition, PendingAsk, SchedulerApp, SchedulerNode


def check_promise(accounting: Accounting, app: SchedulerApp) -> None:
    if app.worker_headroom:
        size, count = app.worker_headroom
        app_partition = accounting.app_partition(app, app.label)
        _require(accounting, app_partition, [(PendingAsk(AskKey(), size, app_partition), count)])


def check_tag(accounting: Accounting, app: SchedulerApp) -> None:
    """The size of its workers is not known yet, but they are no smaller than the minimum."""
    if app.first_gang:
        app_partition = accounting.app_partition(app, app.label)
        _require(
            accounting,
            app_partition,
            [(PendingAsk(AskKey(), accounting.tree.sizing.minimum, app_partition), app.first_gang)],
        )


def check_gangs(accounting: Accounting, app: SchedulerApp, asks: Sequence[Ask]) -> None:
    """Looks at the gangs that the claimant would have after these asks."""
    demands = {key: demand.draft() for key, demand in app.asks.items()}
    for ask in asks:
        app_partition = accounting.app_partition(app, ask.label)
        demand = demands.setdefault(ask.key, PendingAsk(ask.key, ask.size, app_partition))
        demand.locate(ask)
        if ask.location == ANYWHERE:
            demand.size, demand.count, demand.spread, demand.app_partition = (
                ask.size,
                max(ask.count, 0),
                ask.spread,
                app_partition,
            )
    asked = {ask.key for ask in asks}
    for members in gang_members((d for _, d in sorted(demands.items()) if d.count), app.first_gang).values():
        if any(demand.key in asked for demand, _ in members):
            if len({demand.app_partition for demand, _ in members}) > 1:
                raise InvalidResourceRequestError("The members of a gang must all have the same node label")
            _require(accounting, members[0][0].app_partition, members)


def describe(members: Members) -> str:
    count = sum(count for _, count in members)
    if count == 1:
        return f"a container ({members[0][0].size})"
    roles = " and ".join(f"{count} x ({demand.size})" for demand, count in members[:3]) + " and more" * (
        len(members) > 3
    )
    return f"a gang of {roles}{', one to a node' * any(demand.spread for demand, _ in members)}"


def obstacle(accounting: Accounting, app_partition: AppPartition, members: Members) -> str | None:
    """Why these could not be granted even on an idle cluster. The claimant's own master counts."""
    app, sizing, hosts = app_partition.app, accounting.tree.sizing, app_partition.leaf.partition.nodes
    master = app.master_size if app.master_label == app_partition.leaf.partition.label else None
    total = sum((demand.size * count for demand, count in members), master or NOTHING)
    what = "a container" if total == members[0][0].size else describe(members)
    asked = f"{what} and its master ({master}) need {total}" if master else f"{what} needs {total}"
    if not sizing.fits(total, hosts.capacity):
        return f"{asked}, and the cluster has {beside(hosts.capacity, total)}"
    for share in app_partition.leaf.ancestry:
        if not sizing.fits(total, share.maximum):
            setting = accounting.policy.maximum_setting(share)
            most = beside(lesser(share.maximum, hosts.capacity), total)
            return f"{asked}, and the queue {share.queue.spec.path} may have {most} ({setting})"
    ceiling = accounting.policy.user_ceiling(app_partition)
    if ceiling and not sizing.fits(total - members[-1][0].size, ceiling.limit):
        return f"{asked}, and one user may have {ceiling.limit} ({ceiling.setting} is {ceiling.value})"
    # Mostly a few hosts will do, and then the size of the cluster costs nothing.
    few = islice(hosts.by_id.values(), sum(count for _, count in members) + 1)
    if not any(_fit_on(some, members, app, master, sizing) for some in (few, hosts.by_id.values())):
        rooms = [host.capacity for host in hosts.by_id.values()]
        largest = max(rooms, key=lambda room: sizing.shares(room, hosts.capacity))
        allowed = " that it may use" * any(demand.closed or app.blacklist for demand, _ in members)
        nodes = f"the cluster has {count_of(len(rooms), 'node')}, the largest with {largest}"
        return f"{asked}, which cannot be divided among the nodes{allowed}: {nodes}"
    return None


def _fit_on(
    hosts: Iterable[SchedulerNode], members: Members, app: SchedulerApp, master: Resource | None, sizing: Sizing
) -> bool:
    """Beside the master: where it is, or else on any kind of node where it might go."""
    rooms = {host: host.capacity for host in hosts}
    if not master or (app.master and app.master.node not in rooms):
        return bool(pack(members, rooms.items(), sizing))
    kinds = {room: host for host, room in rooms.items() if sizing.fits(master, room)}
    places = [app.master.node] if app.master else kinds.values()
    return any(pack(members, (rooms | {host: rooms[host] - master}).items(), sizing) for host in places)


def _require(accounting: Accounting, app_partition: AppPartition, members: Members) -> None:
    # Nodes may yet join a cluster that has none, and draining ones may be taken back.
    hosts = app_partition.leaf.partition.nodes.by_id.values()
    if not all(host.full_capacity for host in hosts) and (why := obstacle(accounting, app_partition, members)):
        raise InvalidResourceRequestError(f"This can never fit: {why}")
