"""Refuses at once what could never be granted, with what was asked and what there is."""

from collections.abc import Iterable, Sequence
from itertools import islice

from mohair.model.errors import InvalidResourceRequestError
from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource, component_min, format_against
from mohair.model.units import count_of
from mohair.scheduler.accounting import Accounting, gang_members
from mohair.scheduler.binpack import pack
from mohair.scheduler.phrases import for_others, gpus_there, listed, no_images, nodes_have, nodes_of, size_of
from mohair.scheduler.policy import Policy
from mohair.scheduler.state import AppPartition, Members, PendingAsk, SchedulerApp, SchedulerNode


def check_submission(accounting: Accounting, app: SchedulerApp) -> None:
    """Refuse an application whose declared workers can never fit. A tagged gang's are no smaller than the minimum."""
    for size, count in app.worker_headroom or (NOTHING, 0), (accounting.tree.sizing.minimum, app.first_gang):
        if count:
            app_part = accounting.app_partition(app, app.label)
            _require(accounting.policy, app_part, [(PendingAsk(AskKey(), size, app_part), count)])


def check_traits(accounting: Accounting, app: SchedulerApp, rows: Sequence[Ask]) -> None:
    """Refuse rows for an image or a GPU model, if no node has that or is large enough."""
    for row in rows:
        if (row.gpu_model or row.has_image) and row.location == ANYWHERE and row.count > 0:
            ask = PendingAsk(row.key, row.size, accounting.app_partition(app, row.label))
            ask.gpu_model, ask.has_image = row.gpu_model, row.has_image
            nodes = ask.app_partition.partition.nodes.by_id.values()
            if nodes and not any(map(ask.can_run_on, nodes)):
                why = no_images(ask, accounting.tree.partitions.values())
                raise _never_fits(why, accounting.policy, ask.app_partition, [(ask, 1)])
            if nodes and not any(map(ask.likes_gpus_of, nodes)):
                why = gpus_there(ask, accounting.tree.partitions.values())
                raise _never_fits(why, accounting.policy, ask.app_partition, [(ask, 1)])
            _require(accounting.policy, ask.app_partition, [(ask, 1)])


def check_gangs(accounting: Accounting, app: SchedulerApp, rows: Sequence[Ask]) -> None:
    """Refuse rows after which the application would have a gang that can never fit."""
    drafts = {key: ask.draft() for key, ask in app.asks.items()}
    for row in rows:
        app_part = accounting.app_partition(app, row.label)
        ask = drafts.setdefault(row.key, PendingAsk(row.key, row.size, app_part))
        ask.locate(row)
        if row.location == ANYWHERE:
            ask.size, ask.count, ask.spread, ask.app_partition = row.size, max(row.count, 0), row.spread, app_part
            ask.gpu_model, ask.has_image = row.gpu_model, row.has_image
    changed = {row.key for row in rows}
    for members in gang_members((ask for _, ask in sorted(drafts.items()) if ask.count), app.first_gang).values():
        if any(ask.key in changed for ask, _ in members):
            if len({ask.app_partition for ask, _ in members}) > 1:
                raise InvalidResourceRequestError("The members of a gang must all have the same node label")
            _require(accounting.policy, members[0][0].app_partition, members)


def describe(members: Members) -> str:
    """A gang, or one container, in words."""
    if sum(count for _, count in members) == 1:
        return f"a container ({size_of(members[0][0])})"
    roles = " and ".join(f"{count} x ({size_of(ask)})" for ask, count in members[:3])
    more = " and more" if len(members) > 3 else ""
    spread = ", one to a node" if any(ask.spread for ask, _ in members) else ""
    return f"a gang of {roles}{more}{spread}"


def obstacle(policy: Policy, app_part: AppPartition, members: Members) -> str | None:
    """Why these containers could not be granted even on an idle cluster. The application's own master counts."""
    app, sizing, nodes = app_part.app, policy.tree.sizing, app_part.partition.nodes
    master = app.master_size if app.master_label == app_part.partition.label else None
    total = sum((ask.size * count for ask, count in members), master or NOTHING)

    def asked() -> str:
        what = "a container" if total == members[0][0].size else describe(members)
        return f"{what} and its master ({master}) need {total}" if master else f"{what} needs {total}"

    def they_have() -> str:
        return nodes_have(app_part.partition, policy.tree.partitions.values())

    if not sizing.fits(total, nodes.capacity):
        return f"{asked()}, and {they_have()} {format_against(nodes.capacity, total)}"
    for queue in app_part.leaf.ancestry:
        if not sizing.fits(total, queue.maximum):
            setting = policy.maximum_setting(queue)
            most = format_against(component_min(queue.maximum, nodes.capacity), total)
            return f"{asked()}, and the queue {queue.spec.path} may have {most} ({setting})"
    ceiling = policy.user_ceiling(app_part)
    if ceiling and not sizing.fits(total - members[-1][0].size, ceiling.limit):
        return f"{asked()}, and one user may have {ceiling.limit} ({ceiling.setting} is {ceiling.value})"
    # Mostly a few nodes will do, and then the size of the cluster costs nothing, as growth's row of gangs needs.
    few = islice(nodes.by_id.values(), sum(count for _, count in members) + 1)
    if not any(_fit_on(some, members, app_part, master) for some in (few, nodes.by_id.values())):
        suited = [node for node in nodes.by_id.values() if any(ask.suits(node) for ask, _ in members)]
        rooms = [node.capacity for node in suited or nodes.by_id.values()]
        largest = max(rooms, key=lambda room: sizing.shares(room, nodes.capacity))
        allowed = " that it may use" if app.blacklist or any(ask.closed for ask, _ in members) else ""
        which = " that could run it" if len(rooms) < len(nodes.by_id) else ""
        there = f"{they_have()} {count_of(len(rooms), 'node')}{which}, the largest with {largest}"
        others = for_others(nodes.by_id.values(), app.user)
        return f"{asked()}, which cannot be divided among the nodes{allowed}: {there}{others and f'; {others}'}"
    return None


def _fit_on(nodes: Iterable[SchedulerNode], members: Members, app_part: AppPartition, master: Resource | None) -> bool:
    """Whether they fit on these nodes beside the master: where it is, or on any kind of node where it might go."""
    app, sizing = app_part.app, app_part.partition.nodes.sizing
    rooms = {node: node.capacity for node in nodes}
    if not master or (app.master and app.master.node not in rooms):
        return bool(pack(members, rooms.items(), sizing))
    kinds = {room: node for node, room in rooms.items() if sizing.fits(master, room)}
    places = [app.master.node] if app.master else kinds.values()
    return any(pack(members, (rooms | {node: rooms[node] - master}).items(), sizing) for node in places)


def _require(policy: Policy, app_part: AppPartition, members: Members) -> None:
    # Nodes may yet join a cluster that has none for this user, and draining ones may be taken back.
    nodes, user = app_part.partition.nodes.by_id.values(), app_part.app.user
    has_any = any(not node.full_capacity and node.takes(user) for node in nodes)
    if has_any and (why := obstacle(policy, app_part, members)):
        raise _never_fits(why, policy, app_part, members)


def _never_fits(why: str, policy: Policy, app_part: AppPartition, members: Members) -> InvalidResourceRequestError:
    """Make the refusal, which also names the other labels whose nodes are large enough."""
    roomy = [
        nodes_of(each)
        for each in policy.tree.partitions.values()
        if each is not app_part.partition
        and pack(members, [(node, node.capacity) for node in each.nodes.by_id.values()], policy.tree.sizing)
    ]
    elsewhere = f". It would fit on {listed(roomy, len(roomy), ', or ')}" if roomy else ""
    return InvalidResourceRequestError(f"This can never fit: {why}{elsewhere}")
