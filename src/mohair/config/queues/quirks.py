"""Finds where a valid file meets one of Hadoop's quirks. docs/queue-files.md lists them."""

from collections.abc import Iterator

from mohair.model.queues import NO_LABEL, CapacitySettings, FairSettings
from mohair.model.resources import NOTHING, Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.policies.capacity.amounts import divide

_FLOAT_ERROR = 3e-7  # Of a product of a few 32-bit floats, as a fraction.


def quirks(settings: SchedulerSettings, total: Resource) -> list[str]:
    """Describe the quirks that particular queues run into, on a cluster of this size."""
    if isinstance(settings.queues, CapacitySettings):
        return list(_capacity(settings, settings.queues, total))
    return list(_fair(settings.queues)) if settings.queues else []


def static_quirks(settings: SchedulerSettings) -> list[str]:
    """Describe the quirks that come with the scheduler, and matter only to some applications."""
    if isinstance(settings.queues, CapacitySettings) and settings.queues.node_locality_delay > 0:
        what = "Hadoop never starts them unless node-locality-delay is 0; Mohair does"
        return [f"only for jobs that insist on a rack: {what}"]
    return []


def _capacity(settings: SchedulerSettings, queues: CapacitySettings, total: Resource) -> Iterator[str]:
    amounts, step = divide(settings, queues.root, NO_LABEL, total), settings.minimum.memory_mib
    for queue in queues.root.walk():
        own = amounts[queue.path]
        for what, mib in (("guarantee", own.guarantee.memory_mib), ("maximum", own.maximum.memory_mib)):
            lost = -mib % step
            if 0 < lost <= min(1 + mib * _FLOAT_ERROR, step / 100) and queue.quotas[NO_LABEL].min_resources is None:
                yield (
                    f"the {what} of {queue.path} is {mib} MiB, not {mib + lost}, which is one container short: "
                    "Hadoop multiplies in 32-bit floats and truncates, and Mohair does the same"
                )
        if queue.reservable:
            yield f"{queue.path} is reservable: Mohair takes no reservations, and uses {queue.children[0].path}"


def _fair(queues: FairSettings) -> Iterator[str]:
    for queue in queues.root.walk():
        if queue.leaf and queue.minimum != NOTHING and queue.min_share_timeout_ms is not None:
            yield (
                f"{queue.path} preempts for its minResources. If an application wants more than the queue lacks, "
                "Hadoop overshoots and preempts the difference; Mohair preempts what the queue lacks"
            )
