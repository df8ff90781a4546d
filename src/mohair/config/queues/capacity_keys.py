"""Checks the Capacity scheduler's keys that Mohair does not act on.

One that is misspelt, misplaced, or of no queue gets a warning. One whose value stops Hadoop from starting is refused.
"""

import re

from mohair.config.hadoop_defaults import CAPACITY_ASYNC
from mohair.config.hints import hint
from mohair.config.queues.values import BadValueError, Keys, integer, long
from mohair.model.queue_names import parent_path
from mohair.model.queues import ANY_NAME, CapacityQueue

_MAX_WARNINGS = 50
_V1, _V2 = "auto-create-child-queue", "auto-queue-creation-v2"
_TEMPLATES = ("leaf-queue-template.", *(f"{_V2}.{kind}template." for kind in ("", "leaf-", "parent-")))

# What may follow a queue's path and have more after it, and so is not the name of a child.
SECTIONS = frozenset(
    {_V1, _V2, "accessible-node-labels", "user-settings", "leaf-queue-template", "ordering-policy"}
    | {"intra-queue-preemption", "multi-node-sorting"}
)

_FOR_LEAVES = (
    *("user-limit-factor", "minimum-user-limit-percent", "maximum-applications", "maximum-am-resource-percent"),
    "default-application-priority",
)
_FOR_QUEUES = (
    *_FOR_LEAVES,
    *("queues", "capacity", "maximum-capacity", "state", "acl_submit_applications", "acl_administer_queue"),
    *("accessible-node-labels", "default-node-label-expression", "ordering-policy", "priority", "reservable"),
    *("maximum-allocation", "maximum-allocation-mb", "maximum-allocation-vcores", "max-parallel-apps"),
    *("disable_preemption", "allow-zero-capacity-sum", f"{_V1}.enabled", f"{_V1}.max-queues", f"{_V2}.enabled"),
    "intra-queue-preemption.disable_preemption",
    *(f"{_V1}.fail-on-exceeding-parent-capacity", f"{_V2}.max-queues", f"{_V2}.maximum-queue-depth"),
)
_FOR_ALL = (
    *("maximum-applications", "global-queue-max-application", "maximum-am-resource-percent", "resource-calculator"),
    *("user-limit-factor", "minimum-user-limit-percent", "max-parallel-apps", "user.max-parallel-apps"),
    *("node-locality-delay", "rack-locality-additional-delay", "legacy-queue-mode.enabled", "queue-mappings"),
    *("queue-mappings-override.enable", "mapping-rule-format", "mapping-rule-json", "mapping-rule-json-file"),
    *("workflow-priority-mappings", "workflow-priority-mappings-override.enable"),
)
# The starts of keys that Hadoop acts on and Mohair does not.
_UNSUPPORTED = (
    *("acl_administer_reservations", "acl_list_reservations", "acl_submit_reservations"),
    *("acl_application_max_priority", "multi-node-"),
    *("ordering-policy.", "reservation", "average-capacity", "instantaneous-max-capacity", "show-reservations-as"),
    *(f"{_V1}.management-policy", f"{_V2}.queue-", "schedule-asynchronously.", "per-node-heartbeat."),
    *("rack-locality-full-reset", "application.fail-fast", "lazy-preemption-enabled", "user-metrics.enable"),
    *("skip-allocate-on-nodes", "queue.auto.refresh.", "configuration."),
)
_COUNTS = (
    *("per-node-heartbeat.maximum-offswitch-assignments", "per-node-heartbeat.maximum-container-assignments"),
    *("schedule-asynchronously.maximum-threads", "schedule-asynchronously.scheduling-interval-ms"),
    "schedule-asynchronously.maximum-pending-backlogs",
)
_SORTING = "multi-node-sorting.policy"


def warn_of_unread(top: Keys, root: CapacityQueue) -> None:
    """Warn of each key under the scheduler's prefix that has no effect, with the likely reason."""
    properties, count = top.properties, 0
    for name in top.under(""):
        queue = root.nearest(parent_path(name)) if name.startswith("root.") else None
        rest = name[len(queue.path) + 1 :] if queue else name
        # This is read, so that a bad value is refused, and then not used.
        unused = queue and not queue.leaf and rest == "maximum-am-resource-percent"
        if unused or top.key(name) not in properties.consulted:
            properties.accept(top.key(name))
            count += 1
            if count <= _MAX_WARNINGS:
                top.warn(name, _explain_queue_key(top, rest, queue) if queue else _explain_scheduler_key(name, root))
    if count > _MAX_WARNINGS:
        properties.warnings.append(f"{count - _MAX_WARNINGS} more keys of the Capacity scheduler have no effect")


def _explain_scheduler_key(name: str, root: CapacityQueue) -> str:
    if name.startswith(_UNSUPPORTED):
        return "has no effect on Mohair"
    if name in _FOR_ALL:
        return "has no effect with the other settings as they are"
    if name in _FOR_QUEUES:
        return "is a setting of one queue; put the queue's path before it"
    if found := root.by_short_name.get(name.partition(".")[0]):
        return f"has no effect; a queue's keys start with its full path, {found[0].path}"
    return f"is not a setting{hint(name, _FOR_ALL)}"


def _explain_queue_key(top: Keys, rest: str, queue: CapacityQueue) -> str:
    first, dot, _ = rest.partition(".")
    if rest.startswith(_UNSUPPORTED):
        return "has no effect on Mohair"
    if rest in _FOR_LEAVES and not queue.leaf:
        return f"has no effect: {queue.path} is a parent, and its leaves do not inherit this; set it on each"
    if rest in _FOR_QUEUES:
        return f"has no effect with the other settings of {queue.path} as they are"
    if rest in _FOR_ALL:
        return f"is a setting of the whole scheduler; write {top.key(rest)}"
    for template in _TEMPLATES:
        if template in rest:
            inner = rest.partition(template)[2]
            if queue.auto_creation or first == ANY_NAME:
                return f"has no effect in this template{hint(inner, _FOR_QUEUES)}"
            return f"has no effect: {queue.path} does not create queues of that kind"
    if dot and first not in SECTIONS and not queue.auto_creation and not hint(first, SECTIONS):
        fix = hint(first, queue.by_name) or f"; add {first} to {top.key(queue.path)}.queues"
        return f"is for the queue {queue.path}.{first}, which does not exist{fix}"
    return f"is not a setting{hint(rest, _FOR_QUEUES) or hint(rest.rpartition('.')[2], _FOR_QUEUES)}"


def check_extras(top: Keys, root: CapacityQueue) -> None:
    """Refuse the values that Hadoop would. The keys stay unconsulted, so that they are still warned of."""
    consulted = set(top.properties.consulted)
    threaded = top.at("").value(CAPACITY_ASYNC)
    for name in _COUNTS:
        if threaded or not name.startswith("schedule-"):
            top.get(name, long, None)
    for queue in root.walk():
        _check_queue(top, queue)
    top.properties.consulted = consulted


def _check_queue(top: Keys, queue: CapacityQueue) -> None:
    keys = top.within(queue.path)
    owner = keys if keys.has(_SORTING) else top
    if (policy := owner.get(_SORTING, str.strip, None)) and not top.has(f"{_SORTING}.{policy}.class"):
        raise owner.refuse(_SORTING, f"which has no class; set {top.key(f'{_SORTING}.{policy}.class')}")
    if queue.leaf:
        keys.get("acl_application_max_priority", _priority_acl, None)


def _priority_acl(text: str) -> None:
    for group in re.findall(r"\[([^][]+)\]", text):
        for name, _, value in (pair.partition("=") for pair in group.split()):
            if value and name.lower() in ("max_priority", "default_priority"):
                integer(value)
            elif value and name.lower() not in ("user", "group"):
                raise BadValueError(f"and {name} is not a field; use user, group, max_priority or default_priority")
