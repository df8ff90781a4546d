"""Finds values in a queue file that load and cannot be meant. docs/queue-files.md lists them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from mohair.config.properties import Properties
from mohair.config.queue_partitions import Partitions, may_use, partitions
from mohair.config.queues import CAPACITY_PREFIX
from mohair.config.queues.quotas import LABELS, label_key
from mohair.config.queues.values import BadValueError, number
from mohair.config.xml import Element
from mohair.model.queues import NO_LABEL, CapacityQueue, CapacitySettings, FairQueue, FairSettings
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.policies.capacity.amounts import application_limits
from mohair.scheduler.policies.fair.shares import bounds

_DEFAULT = "root.default"

_Doubt = tuple[Callable[[float], bool], str]

_NOT_A_FRACTION: _Doubt = (lambda n: n > 1, "and is a fraction, in which 1 is everything; write {hundredth:g}")
_STARTS_NOTHING: _Doubt = (lambda n: n <= 0, "so no application ever starts; raise it, or remove it for no limit")
_BY_KEY: dict[str, tuple[_Doubt, ...]] = {
    "maximum-am-resource-percent": (
        _NOT_A_FRACTION,
        (lambda n: n <= 0, "so a queue runs one application at a time; write a fraction such as 0.1"),
    ),
    "user-limit-factor": (
        (lambda n: n <= 0 and n != -1, "so a user gets at most one container; write 1 or more, or -1 for no limit"),
    ),
    "minimum-user-limit-percent": (
        (lambda n: 0 < n < 1, "and is a percentage, not a fraction; write {hundredfold:g}"),
        (lambda n: not 0 < n <= 100, "and is a percentage; write one from 1 to 100"),
    ),
    "maximum-capacity": ((lambda n: n > 100 or (n < 0 and n != -1), "and is a percentage; write one up to 100"),),
    "max-parallel-apps": (_STARTS_NOTHING,),
    "weight": ((lambda n: n == 0, "so that user gets at most one container in the queue; raise it"),),
}
_MASTER_SHARE = (
    _NOT_A_FRACTION,
    (lambda n: n <= 0 and n != -1, "so no master ever starts; write a fraction such as 0.5, or -1 for no limit"),
)
_BY_TAG: dict[str, tuple[_Doubt, ...]] = {
    "maxAMShare": _MASTER_SHARE,
    "queueMaxAMShareDefault": _MASTER_SHARE,
    "fairSharePreemptionThreshold": (_NOT_A_FRACTION,),
    "defaultFairSharePreemptionThreshold": (_NOT_A_FRACTION,),
    "weight": ((lambda n: n < 0, "and counts as 0; write a weight above that"),),
    # Zero is how a queue or a user is shut out, since Fair cannot stop one.
    **dict.fromkeys(
        ("maxRunningApps", "queueMaxAppsDefault", "userMaxAppsDefault"), ((lambda n: n < 0, _STARTS_NOTHING[1]),)
    ),
}


def doubts(
    settings: SchedulerSettings, properties: Properties, allocations: Element | None, totals: Mapping[str, Resource]
) -> list[str]:
    """Describe what cannot be meant. `settings` were read from `properties` and `allocations`."""
    if isinstance(queues := settings.queues, CapacitySettings):
        amounts = partitions(settings, totals)
        by_queue = (each for queue in queues.root.walk() for each in _capacity(settings, queue, amounts, properties))
        return [*_keys(properties), *by_queue]
    if isinstance(queues, FairSettings) and allocations:
        return [*_elements(allocations), *_fair(queues, totals[NO_LABEL])]
    return []


def _judge(text: str, rules: tuple[_Doubt, ...]) -> Iterator[str]:
    with suppress(BadValueError, StopIteration):  # It is an amount, or nothing is wrong with it.
        value = number(text)
        why = next(why for is_wrong, why in rules if is_wrong(value))
        yield f"is {text.strip()}, {why.format(hundredth=value / 100, hundredfold=value * 100)}"


def _keys(properties: Properties) -> Iterator[str]:
    for key, text in properties.expanded().items():
        if key.startswith(CAPACITY_PREFIX):
            for why in _judge(text, _BY_KEY.get(key.rpartition(".")[2], ())):
                yield f"{properties.origin(key)}: {key} {why}"


def _elements(element: Element) -> Iterator[str]:
    for why in _judge(element.text, _BY_TAG.get(element.tag, ())):
        yield f"{element.origin}: <{element.tag}> {why}"
    for child in element.children:
        yield from _elements(child)


def _capacity(
    settings: SchedulerSettings, queue: CapacityQueue, amounts: Partitions, properties: Properties
) -> Iterator[str]:
    for label, name, why in () if queue.stopped else _capacity_doubts(settings, queue, amounts):
        key = f"{CAPACITY_PREFIX}{queue.path}.{label_key(label, name)}"
        yield f"{f'{properties.origin(key)}: ' if key in properties else ''}{queue.path} {why} {key}"


def _capacity_doubts(
    settings: SchedulerSettings, queue: CapacityQueue, amounts: Partitions
) -> Iterator[tuple[str, str, str]]:
    """Yield the label and the name of a setting, and words that its key completes."""
    own = {label: by_path[queue.path] for label, by_path in amounts.items() if queue.path in by_path}
    for label, quota in queue.quotas.items():
        if not may_use(queue, label) and (quota.percent or quota.weight or quota.min_resources):
            yield NO_LABEL, LABELS, f"has a capacity for the label {label}, and may not use it; add {label} to"
        elif label in own and 0 < own[label].maximum.memory_mib < own[label].guarantee.memory_mib * 0.999:
            yield label, "maximum-capacity", "has a maximum below its guarantee, which it can never reach; raise"
    if not queue.leaf:
        return
    label = queue.default_label if queue.default_label in own else NO_LABEL
    where = f" for its default label {label}" if label else ""
    has_other_label = not label and any(each.guarantee.memory_mib for other, each in own.items() if other)
    if not application_limits(settings, queue, own.values())[0]:
        if any(each.absolute_capacity for each in own.values()) or queue.max_applications == 0:
            yield NO_LABEL, "maximum-applications", "may hold 0 applications, so it rejects every one; raise"
        else:
            yield label, "capacity", "has no capacity, so it rejects every application; stop it, or raise"
    elif not own[label].guarantee.memory_mib and (label or queue.path == _DEFAULT):
        yield label, "capacity", f"has no capacity{where}, where applications go unless they choose; raise"
    elif not own[label].maximum.memory_mib and not has_other_label:
        yield label, "maximum-capacity", "has a maximum of 0, so nothing runs in it; stop it, or raise"
    if queue.maximum_allocation and queue.maximum_allocation.memory_mib < settings.minimum.memory_mib:
        yield NO_LABEL, "maximum-allocation-mb", "allows no container as large as the smallest there is; raise"


def _fair(queues: FairSettings, total: Resource) -> Iterator[str]:
    def runs_nothing(queue: FairQueue) -> bool:
        return queue.max_running_apps == 0 or not bounds(queue, total)[1].memory_mib

    if runs_nothing(queues.root):
        yield "root allows no application or no memory, so nothing runs; give it <maxRunningApps> and <maxResources>"
    if queues.user_max_running_apps == {None: 0}:
        yield "<userMaxAppsDefault> is 0 and no <user> has more, so nothing runs; raise it"
    for queue in queues.root.walk():
        _, maximum = bounds(queue, total)
        if maximum.memory_mib and not maximum.vcores:
            yield f"{queue.path} has a maximum of 0 vcores, so nothing can run in it; give <maxResources> some vcores"
        if maximum.vcores and maximum.memory_mib < 128 and (queue.maximum.values and not queue.maximum.relative):
            yield f"{queue.path} has a maximum of {maximum.memory_mib} MiB; <maxResources> counts memory in MiB"
        written = queue.maximum.values.get("memory-mb", total.memory_mib)
        if not queue.maximum.relative and queue.maximum.values and written < queue.minimum.memory_mib:
            yield f"{queue.path} has <minResources> above its <maxResources>, which is raised to that; lower the first"
