"""What a queue file comes to on an idle cluster of a given size."""

from collections.abc import Iterator

from mohair.model.queues import NO_LABEL, CapacityQueue, CapacitySettings, FairQueue, QueueSpec, as_amounts, as_resource
from mohair.model.resources import NOTHING, Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.policies.capacity import amounts
from mohair.scheduler.policies.fair import shares
from mohair.scheduler.sizing import measure

Figures = dict[str, int | float | str | bool]

POLICY_NAMES = {"fair": "fair", "drf": "DRF", "fifo": "FIFO"}


def figures(settings: SchedulerSettings, total: Resource) -> dict[str, Figures]:
    """Each queue's figures by its path, parents first, for the nodes that have no label."""
    if isinstance(queues := settings.queues, CapacitySettings):
        labels = {label for queue in queues.root.walk() for label in queue.quotas}
        by_label = {k: amounts.divide(settings, queues.root, k, NOTHING if k else total) for k in labels}
        return dict(_capacity(settings, queues.root, by_label, total, total))
    return dict(_fair(queues.root, total.memory_mib, total)) if queues else {}


def _common(queue: QueueSpec, minimum: Resource, maximum: Resource) -> Figures:
    return {
        "guaranteed_mb": minimum.memory_mib,
        "maximum_mb": maximum.memory_mib,
        "guaranteed_vcores": minimum.vcores,
        "maximum_vcores": maximum.vcores,
        "state": "STOPPED" if queue.stopped else "RUNNING",
        "leaf": queue.leaf,
    }


def _capacity(
    settings: SchedulerSettings,
    queue: CapacityQueue,
    by_label: dict[str, dict[str, amounts.Amounts]],
    total: Resource,
    limit: Resource,
) -> Iterator[tuple[str, Figures]]:
    own, steps = by_label[NO_LABEL][queue.path], as_amounts(settings.minimum)
    maximum = as_resource({name: n - n % (steps.get(name) or 1) for name, n in as_amounts(own.maximum).items()})
    limit = min(maximum, limit, key=lambda amount: measure(amount, total, settings.counts_vcores))
    row = _common(queue, own.guarantee, own.maximum)
    if queue.leaf:
        under_labels = (by_label[label][queue.path] for label in queue.quotas)
        row["max_applications"] = amounts.application_limits(settings, queue, under_labels)[0]
        row["am_limit_mb"] = amounts.master_limit(settings, own, limit).memory_mib
        row["user_limit_factor"] = float(queue.user_limit_factor)
    yield queue.path, row
    for child in queue.children:
        yield from _capacity(settings, child, by_label, total, limit)


def _fair(queue: FairQueue, share_mib: int, total: Resource) -> Iterator[tuple[str, Figures]]:
    running = shares.NO_VCORE_LIMIT if queue.max_running_apps is None else queue.max_running_apps
    row = _common(queue, *shares.bounds(queue, total))
    row |= {"weight": float(queue.weight), "steady_share_mb": share_mib, "max_running_apps": running}
    yield queue.path, row | {"policy": POLICY_NAMES[queue.policy]}
    bounded = ((child.weight, *shares.bounds(child, total)) for child in queue.children)
    claims = [(weight, minimum.memory_mib, maximum.memory_mib) for weight, minimum, maximum in bounded]
    for child, share in zip(queue.children, shares.divide(share_mib, claims), strict=True):
        yield from _fair(child, share, total)
