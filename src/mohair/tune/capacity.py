"""The adjustments of a Capacity file. None adds or removes a queue, so Hadoop's refresh takes what still loads."""

from collections.abc import Iterator, Mapping
from functools import reduce

from mohair.config.queues.capacity_tree import V2
from mohair.config.queues.quotas import label_key
from mohair.model.declarations import RM
from mohair.model.pending import PendingReason
from mohair.model.queue_names import parent_path
from mohair.model.queues import (
    ANY_NAME,
    MEMORY,
    CapacityEntry,
    CapacityQueue,
    CapacitySettings,
    Quota,
    as_amounts,
)
from mohair.model.resources import NOTHING, Resource
from mohair.tune.adjustments import (
    MASTER_SHARES,
    MAX_OTHERS,
    MULTIPLES,
    PERCENTS,
    Adjustment,
    Edit,
    Rank,
    Situation,
    above,
    below,
    larger_counts,
    number,
    setting,
    users_running_limits,
)
from mohair.tune.goals import lineage

PREEMPTION = Edit("", f"{RM}scheduler.monitor.enable", "true")

_USER_FACTORS = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 5, 10, 20, 100)
_USER_PERCENTS = (10, 20, 25, 33, 50)
_PARTS_MOVED = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9)
_MAX_WEIGHT = 10_000
_UNITS = {"absolute": "", "percent": "%", "weight": "w"}
_MASTERS = "maximum-am-resource-percent"

Vector = Mapping[str, CapacityEntry]


def adjustments(settings: CapacitySettings, situation: Situation) -> Iterator[Adjustment]:
    """All that may help the needy leaves. One may have no levels, if its setting can go no further."""
    root = settings.root
    for leaf in situation.needy:
        for owner, queue in _leaf_or_template(root, leaf):
            yield from _within_leaf(owner, queue, leaf, settings, situation)
        for queue, parent in _declared_lineage(root, leaf):
            yield setting(
                situation.lifting(leaf, PendingReason.RUNNING_LIMIT),
                queue.path,
                "max-parallel-apps",
                larger_counts(queue.max_running_apps),
            )
            for label in sorted(queue.quotas.keys() & situation.capacity.keys()):
                rank, whole = situation.lifting(leaf, PendingReason.QUEUE_MAXIMUM), situation.capacity[label]
                yield _maximum(rank, queue, parent, label, whole, raises=True)
                yield from _shares(queue, parent, label, whole)
            yield _priority(queue, parent)
        for rival in situation.rivals(leaf):
            yield from _against(rival, leaf, settings, situation)
    if not settings.preemption:
        yield Adjustment(Rank.PREEMPTION, ((PREEMPTION,),))


def crossings(root: CapacityQueue) -> Iterator[tuple[str, str, str]]:
    """Where an absolute amount is over its bound in any one resource: the queue, the label, and which bound.

    A file with such amounts may load when Hadoop starts, and yet be refused once there are nodes to compare them by.
    """
    for queue in root.walk():
        for label, quota in queue.quotas.items():
            beneath = [child.quotas[label] for child in queue.children if label in child.quotas]
            largest = reduce(lambda a, b: a.combine(b, max), (q.max_resources or NOTHING for q in beneath), NOTHING)
            for name, amount, bound in (
                ("own", quota.min_resources, quota.max_resources),
                ("guarantees", sum((each.min_resources or NOTHING for each in beneath), NOTHING), quota.min_resources),
                ("maximums", largest, quota.max_resources),
            ):
                if amount and bound and amount.combine(bound, max) != bound:
                    yield queue.path, label, name


def _leaf_or_template(root: CapacityQueue, leaf: str) -> Iterator[tuple[str, CapacityQueue]]:
    """Where a leaf's settings are, and what they come to: its own if it is declared, or else its template's."""
    queue = root.nearest(leaf)
    if queue.path == leaf and queue.leaf:
        yield leaf, queue
    elif (creation := queue.auto_creation) and queue.path == parent_path(leaf) and ANY_NAME in creation.leaves:
        template = f"{V2}leaf-template" if creation.flexible else "leaf-queue-template"
        yield f"{queue.path}.{template}", creation.leaves[ANY_NAME]


def _declared_lineage(root: CapacityQueue, leaf: str) -> Iterator[tuple[CapacityQueue, CapacityQueue]]:
    """The declared queues from a leaf up to the root, each with its parent."""
    for path in lineage(leaf)[:-1]:
        if (queue := root.find(path)) and (parent := root.find(parent_path(path))):
            yield queue, parent


def _within_leaf(
    owner: str, queue: CapacityQueue, leaf: str, settings: CapacitySettings, situation: Situation
) -> Iterator[Adjustment]:
    load = situation.load(leaf)
    yield setting(Rank.ORDERING, owner, "ordering-policy", ["fifo" if queue.ordering == "fair" else "fair"])
    user_rank = situation.lifting(leaf, PendingReason.USER_LIMIT)
    if queue.user_limit_factor >= 0:
        yield setting(user_rank, owner, "user-limit-factor", above(queue.user_limit_factor, _USER_FACTORS))
    if len(load.users) > 1:
        percent, name = queue.user_limit_percent, "minimum-user-limit-percent"
        yield setting(Rank.ORDERING, owner, name, below(percent, _USER_PERCENTS))
        yield setting(user_rank, owner, name, above(percent, (*_USER_PERCENTS, 100)))
        yield _lower_user_limit(owner, queue)
    for label in sorted(queue.quotas.keys() & situation.capacity.keys()):
        share, rank = queue.quotas[label].master_share, situation.lifting(leaf, PendingReason.MASTER_LIMIT)
        yield setting(rank, owner, label_key(label, _MASTERS), above(share, MASTER_SHARES))
        yield setting(Rank.OTHERS_LIMIT, owner, label_key(label, _MASTERS), below(share, MASTER_SHARES, floor=0.1))
    running_rank = situation.lifting(leaf, PendingReason.RUNNING_LIMIT)
    yield from users_running_limits(
        settings.user_max_running_apps,
        load.users,
        running_rank,
        lambda user: (f"user.{user}" if user else "user", "max-parallel-apps"),
    )
    if load.unfinished:
        yield setting(Rank.LIMIT_MET, owner, "maximum-applications", larger_counts(queue.max_applications))
    if load.preempted and queue.preemptable:
        yield setting(Rank.PREEMPTION, owner, "disable_preemption", ["true"])


def _against(rival: str, leaf: str, settings: CapacitySettings, situation: Situation) -> Iterator[Adjustment]:
    """Limits on a rival, and on the queues above it that the leaf is not in."""
    for queue, parent in _declared_lineage(settings.root, rival):
        if queue.path not in lineage(leaf):
            for label in sorted(queue.quotas.keys() & situation.capacity.keys()):
                yield _maximum(Rank.OTHERS_LIMIT, queue, parent, label, situation.capacity[label], raises=False)
    for owner, queue in _leaf_or_template(settings.root, rival):
        yield _lower_user_limit(owner, queue)
        if settings.preemption and not queue.preemptable:
            yield setting(Rank.PREEMPTION, owner, "disable_preemption", ["false"])


def _lower_user_limit(owner: str, queue: CapacityQueue) -> Adjustment:
    present = queue.user_limit_factor if queue.user_limit_factor >= 0 else max(_USER_FACTORS)
    return setting(Rank.OTHERS_LIMIT, owner, "user-limit-factor", below(present, _USER_FACTORS))


def _maximum(
    rank: Rank, queue: CapacityQueue, parent: CapacityQueue, label: str, whole: Resource, raises: bool
) -> Adjustment:
    """Move a queue's maximum, in the form that it has, and never below its guarantee."""
    quota, name = queue.quotas[label], label_key(label, "maximum-capacity")
    if not (quota.min_resources or quota.max_resources):
        present = quota.maximum_percent
        if (entry := quota.maximum_vector.get(MEMORY)) and entry.kind == "percent":
            present = min(present, entry.value)
        floor = _percent(queue, parent, label)
        percents = above(present, PERCENTS) if raises else below(present, (*PERCENTS, round(floor, 6) or 5), floor)
        return setting(rank, queue.path, name, percents)
    present = 100 * (quota.max_resources or whole).memory_mib / max(whole.memory_mib, 1)
    least = as_amounts(quota.min_resources) if quota.min_resources else {}
    floor = 100 * least.get(MEMORY, 0) / max(whole.memory_mib, 1)

    def amounts(percent: float) -> str:
        parts = {key: max(round(total * percent / 100), least.get(key, 1)) for key, total in as_amounts(whole).items()}
        return _text({key: CapacityEntry("absolute", amount) for key, amount in parts.items()})

    percents = above(present, PERCENTS) if raises else below(present, PERCENTS, floor)
    return setting(rank, queue.path, name, map(amounts, percents))


def _percent(queue: CapacityQueue, parent: CapacityQueue, label: str) -> float:
    """A queue's guarantee as a percentage of its parent's."""
    if not (weight := queue.quotas[label].weight):
        return queue.quotas[label].percent
    return 100 * weight / sum(child.quotas.get(label, Quota()).weight or 0 for child in parent.children)


def _shares(queue: CapacityQueue, parent: CapacityQueue, label: str, whole: Resource) -> Iterator[Adjustment]:
    """Give a queue more: by its weight alone, from what its parent has to spare, or from one of its siblings."""
    quota, name = queue.quotas[label], label_key(label)
    if quota.weight is not None:
        weights = (min((quota.weight or 1) * each, _MAX_WEIGHT) for each in MULTIPLES)
        yield setting(Rank.SHARE, queue.path, name, (f"{number(each)}w" for each in above(quota.weight, weights)))
        return
    siblings = {each.path: each.quotas[label].vector for each in parent.children if label in each.quotas}
    donors = {path: vector for path, vector in siblings.items() if path != queue.path and MEMORY in vector}
    largest = sorted(donors, key=lambda path: -donors[path][MEMORY].value)[:MAX_OTHERS]
    if quota.min_resources:
        limit = parent.quotas.get(label, Quota()).min_resources or whole
        donors[""] = {
            key: CapacityEntry("absolute", amount - sum(each[key].value for each in siblings.values() if key in each))
            for key, amount in as_amounts(limit).items()
        }
        largest.insert(0, "")
    for donor in largest:
        theirs, levels = donors[donor], []
        own = quota.vector or {key: CapacityEntry(entry.kind, 0) for key, entry in theirs.items()}
        for part in _PARTS_MOVED:
            moved = {key: _round(theirs[key].value * part, theirs[key].kind) for key in _alike(own, theirs)}
            if not any(moved.values()):
                continue
            more = _plus(own, moved, 1)
            edits = [Edit(queue.path, name, _text(more))]
            if donor:
                edits.append(Edit(donor, name, _text(_plus(theirs, moved, -1))))
            if more[MEMORY].kind == "percent" and more[MEMORY].value > quota.maximum_percent:
                edits.append(Edit(queue.path, label_key(label, "maximum-capacity"), _text(more)))
            levels.append(tuple(edits))
        yield Adjustment(Rank.SHARE, tuple(dict.fromkeys(levels)))


def _alike(own: Vector, theirs: Vector) -> list[str]:
    """The resources that can be moved between two capacities, which are those that both give in one form."""
    return [key for key, entry in own.items() if key in theirs and theirs[key].kind == entry.kind]


def _round(amount: float, kind: str) -> float:
    """Round an amount to move to what a person would write: whole GiB, whole numbers, or else tenths."""
    if amount >= 1024:
        return amount // 1024 * 1024
    return max(int(amount) if amount >= 1 or kind == "absolute" else int(amount * 10) / 10, 0)


def _plus(vector: Vector, moved: Mapping[str, float], sign: int) -> Vector:
    return {key: CapacityEntry(each.kind, each.value + sign * moved.get(key, 0)) for key, each in vector.items()}


def _text(vector: Vector) -> str:
    """Write a capacity: as one number if it is the same percentage of every resource."""
    if len(set(vector.values())) == 1 and vector[MEMORY].kind == "percent":
        return number(vector[MEMORY].value)
    parts = (f"{'memory' if key == MEMORY else key}={number(e.value)}{_UNITS[e.kind]}" for key, e in vector.items())
    return f"[{','.join(parts)}]"


def _priority(queue: CapacityQueue, parent: CapacityQueue) -> Adjustment:
    """Serve a queue before its siblings."""
    others = [child.priority for child in parent.children if child is not queue]
    edits = []
    if others and queue.priority <= max(others):
        edits.append(Edit(queue.path, "priority", str(max(others) + 1)))
    if others and parent.ordering != "priority-utilization":
        edits.append(Edit(parent.path, "ordering-policy", "priority-utilization"))
    return Adjustment(Rank.PREEMPTION, (tuple(edits),) if edits else ())
