"""The adjustments of a Fair file. None removes a queue or makes a leaf a parent, so Hadoop's reload takes them."""

from collections.abc import Iterator, Sequence

from mohair.model.pending import PendingReason
from mohair.model.queue_names import short_name
from mohair.model.queues import MEMORY, VCORES, FairQueue, FairSettings, as_amounts
from mohair.model.resources import NOTHING, Resource
from mohair.tune.adjustments import (
    MASTER_SHARES,
    MULTIPLES,
    PERCENTS,
    Adjustment,
    Edit,
    Rank,
    Situation,
    above,
    below,
    larger_counts,
    setting,
    users_running_limits,
)
from mohair.tune.goals import lineage

_TIMEOUTS_S = (5, 15, 30, 60, 120, 300, 600, 1800)
_THRESHOLDS = (0.6, 0.7, 0.8, 0.9, 1)


def adjustments(settings: FairSettings, situation: Situation) -> Iterator[Adjustment]:
    """All that may help the needy leaves. One may have no levels, if its setting can go no further."""
    whole = sum(situation.capacity.values(), NOTHING)
    # Without --conf, the simulator takes preemption to be on wherever a file has a timeout.
    may_preempt = bool(settings.preemption) or not situation.has_conf
    for path in situation.needy:
        if not (queues := _lineage(settings, path, situation)):
            continue
        leaf, load = queues[0], situation.load(path)
        running_rank = situation.lifting(path, PendingReason.RUNNING_LIMIT)
        has_drf = queues[1].policy == "drf"  # Hadoop allows it only under a parent that has it.
        for policy in ("fair", "fifo", "drf") if has_drf else ("fair", "fifo"):
            if policy != leaf.policy:
                yield setting(Rank.ORDERING, path, "schedulingPolicy", [policy])
        if (share := leaf.master_share) is not None:
            rank = situation.lifting(path, PendingReason.MASTER_LIMIT)
            yield setting(rank, path, "maxAMShare", above(share, MASTER_SHARES))
        yield setting(Rank.OTHERS_LIMIT, path, "maxAMShare", below(share or 1, MASTER_SHARES, floor=0.1))
        yield from users_running_limits(
            settings.user_max_running_apps,
            load.users,
            running_rank,
            lambda user: (f"user.{user}", "maxRunningApps") if user else ("", "userMaxAppsDefault"),
        )
        for queue in queues:
            yield setting(running_rank, queue.path, "maxRunningApps", larger_counts(queue.max_running_apps))
        for queue in queues[:-1]:
            rank, present = situation.lifting(path, PendingReason.QUEUE_MAXIMUM), _maximum_percent(queue, whole)
            yield _maximum(rank, queue, whole, above(present, PERCENTS))
            yield setting(Rank.SHARE, queue.path, "weight", ((queue.weight or 1) * each for each in MULTIPLES))
            least = [each for each in above(_percent(queue.minimum, whole), PERCENTS) if each <= min(present, 80)]
            yield setting(Rank.SHARE, queue.path, "minResources", (_amounts(whole, each) for each in least))
        if may_preempt:
            yield from _preemption(leaf, whole)
        if load.preempted and leaf.preemptable:
            yield setting(Rank.PREEMPTION, path, "allowPreemptionFrom", ["false"])
        for rival in situation.rivals(path):
            for queue in _lineage(settings, rival, situation):
                if queue.path not in lineage(path):
                    yield from _against(queue, whole, bool(settings.preemption))


def _lineage(settings: FairSettings, leaf: str, situation: Situation) -> list[FairQueue]:
    """A leaf and the queues above it, with the defaults for those that are not declared.

    It is empty for one that took no job, since to declare it would change where jobs go.
    """
    queues = [settings.root]
    for path in reversed(lineage(leaf)[:-1]):
        if not (queue := settings.root.find(path)) and not situation.load(leaf).used:
            return []
        queues.insert(0, queue or queues[0].default_child(short_name(path), settings.template))
    return queues if queues[0].leaf else []


def _against(rival: FairQueue, whole: Resource, preempts: bool) -> Iterator[Adjustment]:
    percents = below(_maximum_percent(rival, whole), PERCENTS, floor=_percent(rival.minimum, whole))
    yield _maximum(Rank.OTHERS_LIMIT, rival, whole, percents)
    weights = below(rival.weight, (round(rival.weight / each, 2) for each in MULTIPLES), floor=0.01)
    yield setting(Rank.OTHERS_LIMIT, rival.path, "weight", weights)
    if rival.minimum != NOTHING:
        minimums = (_amounts(whole, each) for each in below(_percent(rival.minimum, whole), (0, *PERCENTS)))
        yield setting(Rank.OTHERS_LIMIT, rival.path, "minResources", minimums)
    if preempts and not rival.preemptable:
        yield setting(Rank.PREEMPTION, rival.path, "allowPreemptionFrom", ["true"])


def _preemption(leaf: FairQueue, whole: Resource) -> Iterator[Adjustment]:
    def sooner(timeout_ms: int | None) -> list[float]:
        return below(float("inf") if timeout_ms is None else timeout_ms / 1000, _TIMEOUTS_S)

    yield setting(Rank.PREEMPTION, leaf.path, "fairSharePreemptionTimeout", sooner(leaf.fair_share_timeout_ms))
    if leaf.fair_share_timeout_ms is not None:
        thresholds = above(leaf.fair_share_threshold, _THRESHOLDS)
        yield setting(Rank.PREEMPTION, leaf.path, "fairSharePreemptionThreshold", thresholds)
    if leaf.minimum != NOTHING:
        yield setting(Rank.PREEMPTION, leaf.path, "minSharePreemptionTimeout", sooner(leaf.min_share_timeout_ms))
    elif leaf.min_share_timeout_ms is None:
        timeout = Edit(leaf.path, "minSharePreemptionTimeout", str(_TIMEOUTS_S[0]))
        least = (Edit(leaf.path, "minResources", _amounts(whole, each)) for each in below(90, PERCENTS)[::-1])
        yield Adjustment(Rank.PREEMPTION, tuple((each, timeout) for each in least))


def _percent(amount: Resource, whole: Resource) -> float:
    return 100 * amount.memory_mib / max(whole.memory_mib, 1)


def _maximum_percent(queue: FairQueue, whole: Resource) -> float:
    """A queue's maximum as a percentage of the cluster, in the resource of which it may have least."""
    limit, parts = queue.maximum, [1.0]
    for name, amount in as_amounts(whole).items():
        if amount and (value := limit.values.get(name, limit.others)):
            parts.append(value if limit.relative else value / amount)
    return 100 * min(parts)


def _maximum(rank: Rank, queue: FairQueue, whole: Resource, percents: Sequence[float]) -> Adjustment:
    """Set a queue's maximum: in amounts if that is how it is written, and otherwise as a percentage."""
    in_amounts = queue.maximum.values and not queue.maximum.relative
    return setting(rank, queue.path, "maxResources", (_amounts(whole, n) if in_amounts else f"{n}%" for n in percents))


def _amounts(whole: Resource, percent: float) -> str:
    parts = {name: int(-(-amount * percent // 100)) for name, amount in as_amounts(whole).items()}
    if whole.named:
        return ", ".join(f"{name}={amount}" for name, amount in parts.items())
    return f"{parts[MEMORY]} mb, {parts[VCORES]} vcores"
