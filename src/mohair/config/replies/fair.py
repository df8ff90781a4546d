"""The Fair scheduler's reply, as an allocation file. It has no weights, so those follow from the steady shares."""

import math
from collections.abc import Iterator

from mohair.config.queue_aspects import Aspect
from mohair.config.queues.values import INT_MAX
from mohair.config.replies.reply import Reply, as_list, site_of
from mohair.config.reply_fields import Fields
from mohair.config.xml import Element
from mohair.model.queue_names import ROOT, short_name
from mohair.model.queues import MEMORY, NO_LABEL, as_resource

_NEVER_SAID = (
    *(Aspect.PLACEMENT, Aspect.MASTERS, Aspect.USER_RUNNING, Aspect.PREEMPTION, Aspect.PREEMPTION_TIMING),
    *(Aspect.SUBMITTERS, Aspect.ADMINS, Aspect.TEMPLATES, Aspect.LOCALITY, Aspect.SMALLEST_CONTAINER, Aspect.ROUNDING),
)
_SAID_BY = {Aspect.PREEMPTABLE: "preemptable", Aspect.LARGEST_CONTAINER: "maxContainerAllocation"}


def read_fair(root: Fields) -> Reply:
    total = root.amounts("clusterResources")
    if not total:
        raise root.refuse("clusterResources", "")
    unknown = [*_NEVER_SAID, *(aspect for aspect, name in _SAID_BY.items() if name not in root)]
    caveats = ["Queues that were made on demand are taken as declared"]
    if total[MEMORY] and "steadyFairResources" in root:
        caveats.append("Weights are worked out from the steady shares, which is inexact at a minimum or a maximum")
    else:
        unknown += Aspect.WEIGHT, Aspect.STEADY_SHARE
    unknown += [Aspect.MAXIMUM] * (not total[MEMORY])
    return Reply(
        kind="fair",
        allocations=Element("allocations", {}, root.where, children=[_queue(root, root, ROOT, 1)]),
        site=site_of(root, "maxContainerAllocation"),
        unknown=tuple(unknown),
        caveats=tuple(caveats),
        totals={NO_LABEL: as_resource(total)} if total[MEMORY] else {},
    )


def _queue(fields: Fields, root: Fields, path: str, weight: float) -> Element:
    fields = fields.named(f"{root.where}, queue {path}")
    # Before 2.8 the children are listed with no `queue` round them.
    children = [child for each in fields.each("childQueues") for child in each.each("queue") or [each] if child]
    inside = [Element(tag, {}, fields.where, text) for tag, text in _settings(fields, root, weight)]
    for child, child_weight in zip(children, _weights(children), strict=True):
        inside.append(_queue(child, root, f"{path}.{short_name(child.text('queueName').strip())}", child_weight))
    is_leaf = not children and ("type" in fields or "numActiveApps" in fields)
    return Element(
        "queue", {"name": short_name(path)} | ({} if is_leaf else {"type": "parent"}), fields.where, "", inside
    )


def _settings(fields: Fields, root: Fields, weight: float) -> Iterator[tuple[str, str]]:
    yield "schedulingPolicy", fields.text("schedulingPolicy").lower()
    if weight != 1:
        yield "weight", f"{weight:g}"
    if (running := fields.integer("maxApps")) != INT_MAX:
        yield "maxRunningApps", str(running)
    if any((least := fields.amounts("minResources")).values()):
        yield "minResources", as_list(least)
    total, most = root.amounts("clusterResources"), fields.amounts("maxResources")
    if limited := {name: amount for name, amount in most.items() if amount < total.get(name, 0)}:
        yield "maxResources", as_list(dict.fromkeys(most, INT_MAX) | limited)  # Hadoop gives no limit as the total.
    if (largest := fields.amounts("maxContainerAllocation")) != root.amounts("maxContainerAllocation"):
        yield "maxContainerAllocation", as_list(largest)
    if not fields.flag("preemptable", True):
        yield "allowPreemptionFrom", "false"


def _weights(siblings: list[Fields]) -> list[float]:
    """Weights that give these queues their steady shares. The least of those that no bound holds is 1."""
    names = ("minResources", "steadyFairResources", "maxResources")
    rows = [[each.amounts(name).get(MEMORY, 0) for name in names] for each in siblings]
    if not (free := [share for least, share, most in rows if least < share < most]):
        return [1] * len(rows)
    return [_weight(least, share, most, min(free)) for least, share, most in rows]


def _weight(least: int, share: int, most: int, unit: int) -> float:
    """The simplest weight that gives a share, where 1 gives `unit`. Each was cut to whole MiB."""
    if share >= most:  # A bound hides the weight.
        return max(math.ceil(share / unit), 1)
    if share <= least:
        return 1 if share >= unit else share / unit
    candidates = (round(share / unit, digits) for digits in range(6))
    return next((each for each in candidates if share / (unit + 1) <= each <= (share + 1) / unit), share / unit)
