"""Settings that Mohair does not act on, but that stop Hadoop from starting if they are wrong."""

import re

from mohair.config.hadoop_defaults import CAPACITY_ASYNC
from mohair.config.queues.values import BadValueError, Keys, integer, long, names
from mohair.model.queues import CapacityQueue

_COUNTS = (
    *("per-node-heartbeat.maximum-offswitch-assignments", "per-node-heartbeat.maximum-container-assignments"),
    *("schedule-asynchronously.maximum-threads", "schedule-asynchronously.scheduling-interval-ms"),
    "schedule-asynchronously.maximum-pending-backlogs",
)
_SORTING = "multi-node-sorting.policy"


def check_extras(top: Keys, root: CapacityQueue) -> None:
    """Refuse the values that Hadoop would. The keys stay unconsulted, so that they are still warned of."""
    consulted = set(top.properties.consulted)
    threaded = top.at("").value(CAPACITY_ASYNC)
    for name in _COUNTS:
        if threaded or not name.startswith("schedule-"):
            top.get(name, long, None)
    top.get("workflow-priority-mappings", _workflows, None)
    _check_queue(top, root)
    top.properties.consulted = consulted


def _check_queue(top: Keys, queue: CapacityQueue) -> None:
    keys = top.within(queue.path)
    owner = keys if keys.has(_SORTING) else top
    if (policy := owner.get(_SORTING, str.strip, None)) and not top.has(f"{_SORTING}.{policy}.class"):
        raise owner.refuse(_SORTING, f"which has no class; set {top.key(f'{_SORTING}.{policy}.class')}")
    if queue.leaf:
        keys.get("acl_application_max_priority", _priority_acl, None)
    for child in queue.children:
        _check_queue(top, child)


def _workflows(text: str) -> None:
    for entry in names(text.replace("\n", ",")):
        if not re.fullmatch(r"[^:]+:[^:]+:\s*[+-]?\d+", entry):
            raise BadValueError(f"and {entry!r} is not a mapping; write WORKFLOW:QUEUE:PRIORITY")


def _priority_acl(text: str) -> None:
    for group in re.findall(r"\[([^][]+)\]", text):
        for name, _, value in (pair.partition("=") for pair in group.split()):
            if value and name.lower() in ("max_priority", "default_priority"):
                integer(value)
            elif value and name.lower() not in ("user", "group"):
                raise BadValueError(f"and {name} is not a field; use user, group, max_priority or default_priority")
