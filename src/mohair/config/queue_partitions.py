"""What each Capacity queue gets of each label's nodes."""

from collections.abc import Mapping

from mohair.model.queues import ANY_LABEL, NO_LABEL, CapacityQueue, CapacitySettings
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.policies.capacity.amounts import Amounts, divide

Partitions = dict[str, dict[str, Amounts]]


def partitions(settings: SchedulerSettings, totals: Mapping[str, Resource]) -> Partitions:
    """The amounts of the queues that may use each label, by label and path. Only Capacity has any.

    A label that `totals` lacks has as much as the nodes with none.
    """
    if not isinstance(settings.queues, CapacitySettings):
        return {}
    root, found = settings.queues.root, {}
    for label in sorted({each for queue in root.walk() for each in (*queue.quotas, queue.default_label)}):
        amounts = divide(settings, root, label, totals.get(label, totals[NO_LABEL]))
        found[label] = {queue.path: amounts[queue.path] for queue in root.walk() if may_use(queue, label)}
    return found


def may_use(queue: CapacityQueue, label: str) -> bool:
    return label == NO_LABEL or not queue.labels.isdisjoint((label, ANY_LABEL))
