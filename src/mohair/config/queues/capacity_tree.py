"""The Capacity scheduler's queues, and the templates of those that it creates."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from mohair.config.access import has_secret
from mohair.config.queues.capacity_keys import SECTIONS
from mohair.config.queues.quotas import LABELS, check_children, label_key, labels_in, read_quota
from mohair.config.queues.resources import convert, with_unit
from mohair.config.queues.values import INT_MAX, BadValueError, Keys, integer, long, names, number, untrimmed
from mohair.model.errors import InputError
from mohair.model.queue_names import ROOT, parent_path
from mohair.model.queues import (
    ANY_LABEL,
    ANY_NAME,
    DEPTH_LIMIT,
    MAX_CREATED_CHILDREN,
    MEMORY,
    NO_LABEL,
    VCORES,
    Acl,
    AutoCreation,
    CapacityEntry,
    CapacityQueue,
    Quota,
    as_amounts,
    as_resource,
)
from mohair.model.resources import GPU, Resource
from mohair.model.settings import SchedulerSettings

V1 = "auto-create-child-queue."
V2 = "auto-queue-creation-v2."

_MASTER_SHARE = "maximum-am-resource-percent"
_MAX_CREATED_LEVELS = 8
_LEAF_ORDERINGS = {"fifo": "fifo", "fair": "fair", "fifo-with-partitions": "fifo", "fifo-for-pending-apps": "fifo"}
_LEAF_CLASSES = {"FairOrderingPolicy": "fair", "FifoOrderingPolicy": "fifo"}
_ALIASES = {"memory": MEMORY, "gpu": GPU, "fpga": "yarn.io/fpga"}
_ABOVE_ROOT = CapacityQueue(path="", ordering="utilization")


class TreeReader:
    """Reads the tree from root down. `top` has the keys under the scheduler's prefix."""

    def __init__(self, top: Keys, settings: SchedulerSettings, legacy_mode: bool) -> None:
        self._top = top
        self._settings = settings
        self._legacy_mode = legacy_mode
        self._resources = (MEMORY, VCORES, *settings.resource_types)

    def root(self) -> CapacityQueue:
        return self._declared(ROOT, None)

    def _declared(self, path: str, parent: CapacityQueue | None) -> CapacityQueue:
        """Read a queue that the file lists, with all that is under it."""
        keys = self._top.within(path)
        listed = keys.get("queues", names, list[str]())
        if listed and path.count(".") >= DEPTH_LIMIT:
            raise keys.refuse("queues", f"and queues may be nested only {DEPTH_LIMIT} deep; flatten them")
        managed, flexible = keys.flag(f"{V1}enabled", False), keys.flag(f"{V2}enabled", False)
        is_parent = bool(listed or managed or flexible)
        if not (is_parent or parent):
            raise keys.refuse("queues", "so there are no queues; list those under root in it")
        if keys.flag("reservable", False):
            if is_parent:
                raise keys.refuse("reservable", "and only a leaf can be reserved; remove the setting")
            return self._reservable(self._queue(keys, path, parent, leaf=False), keys)
        queue = self._queue(keys, path, parent, leaf=not is_parent)
        children = {name: self._declared(f"{path}.{name}", queue) for name in dict.fromkeys(listed)}
        if listed and self._legacy_mode:
            child_keys = [self._top.within(f"{path}.{name}") for name in listed]
            check_children(child_keys, keys, queue, [children[name] for name in listed], self._settings)
        creation = None
        if managed:
            creation = self._managed(keys, queue)
        elif flexible:
            creation = self._flexible(keys, queue, min(self._depth(keys), _MAX_CREATED_LEVELS))
        return replace(queue, children=tuple(children.values()), auto_creation=creation)

    def _queue(
        self, keys: Keys, path: str, parent: CapacityQueue | None, leaf: bool, auto: bool = False
    ) -> CapacityQueue:
        """Read a queue without its children. A leaf that is `auto`, from a v2 template, has looser defaults."""
        above, unset_acl = parent or _ABOVE_ROOT, Acl(everyone=parent is None)
        labels, default_label = _labels(keys, parent, leaf)
        running = keys.get("max-parallel-apps", untrimmed, self._top.get("max-parallel-apps", integer, INT_MAX))
        weights = {
            rest.removesuffix(".weight"): keys.get(f"user-settings.{rest}", number, 1)
            for rest in keys.under("user-settings.")
            if rest.endswith(".weight")
        }
        maximum_allocation, barred = self._maximum_allocation(keys, above)
        default_lifetime_ms, max_lifetime_ms = _lifetimes(keys, parent)
        parse_ordering, default_ordering = (_leaf_ordering, "fifo") if leaf else (_parent_ordering, above.ordering)
        queue = CapacityQueue(
            path=path,
            leaf=leaf,
            stopped=_is_stopped(keys, above),
            submit_acl=keys.get("acl_submit_applications", Acl.parse, unset_acl),
            admin_acl=keys.get("acl_administer_queue", Acl.parse, Acl() if has_secret(keys.properties) else unset_acl),
            max_running_apps=None if running == INT_MAX else running,
            maximum_allocation=maximum_allocation,
            barred_resources=barred,
            default_lifetime_ms=default_lifetime_ms,
            max_lifetime_ms=max_lifetime_ms,
            ordering=keys.get("ordering-policy", parse_ordering, default_ordering),
            priority=keys.get("priority", integer, 0),
            user_weights=above.user_weights | weights,
            labels=labels,
            default_label=default_label,
            preemptable=not keys.flag("disable_preemption", not above.preemptable),
            intra_queue_preemptable=not keys.flag(
                "intra-queue-preemption.disable_preemption", not above.intra_queue_preemptable
            ),
            quotas=dict(self._quotas(keys, parent, leaf, auto)),
        )
        if parent and self._legacy_mode and len({quota.min_resources is None for quota in queue.quotas.values()}) > 1:
            name = next(label_key(label) for label, quota in queue.quotas.items() if quota.min_resources is not None)
            raise keys.refuse(name, "and under another label its capacity is not absolute; use one form for all")
        return self._with_limits(queue, keys, auto) if leaf else queue

    def _quotas(self, keys: Keys, parent: CapacityQueue | None, leaf: bool, auto: bool) -> Iterator[tuple[str, Quota]]:
        default = 1 if auto and leaf else self._top.get(_MASTER_SHARE, number, Quota().master_share)
        share = keys.get(_MASTER_SHARE, number, default)
        for label in labels_in(keys) if parent else self._all_labels():
            quota = read_quota(keys, label, self._settings, parent)
            if any(entry.kind == "weight" for entry in quota.maximum_vector.values()) and not self._legacy_mode:
                raise keys.refuse(label_key(label, "maximum-capacity"), "and a maximum cannot be a weight; write a %")
            if auto and quota.weight is None:
                vector = quota.vector or dict.fromkeys(self._resources, CapacityEntry("weight", 1))
                quota = replace(quota, percent=0, min_resources=None, weight=1, vector=vector)
            yield label, replace(quota, master_share=keys.get(label_key(label, _MASTER_SHARE), number, share))

    def _all_labels(self) -> list[str]:
        """Root's labels: every one that any key mentions, even a key of a queue that does not exist."""
        labels = {NO_LABEL}
        for name in self._top.under(""):
            _, found, rest = name.partition(f"{LABELS}.")
            if found and "." not in rest:
                raise self._top.refuse(name, "and a setting must follow the label; add one such as .capacity")
            labels.add(rest.partition(".")[0])
        return sorted(labels)

    def _with_limits(self, queue: CapacityQueue, keys: Keys, auto: bool) -> CapacityQueue:
        """Add the limits on users and applications, which only a leaf has."""
        top, percent_name, factor_name = self._top, "minimum-user-limit-percent", "user-limit-factor"
        percent = keys.get(percent_name, number, top.get(percent_name, number, 100))
        for user, weight in queue.user_weights.items():
            if weight < 0 or weight * min(percent, 100) > 100.00001:
                path, name = queue.path, f"user-settings.{user}.weight"
                while not keys.has(name):
                    path = parent_path(path)
                    keys = top.within(path)
                why = f"and in {queue.path} must be from 0 to 100 / {percent_name}; lower one of them"
                raise keys.refuse(name, why)
        limit = keys.get("maximum-applications", integer, -1)
        return replace(
            queue,
            user_limit_percent=percent,
            user_limit_factor=keys.get(factor_name, number, -1 if auto else top.get(factor_name, number, 1)),
            max_applications=limit if limit >= 0 else None,
            default_application_priority=keys.get("default-application-priority", integer, 0),
        )

    def _maximum_allocation(self, keys: Keys, parent: CapacityQueue) -> tuple[Resource | None, frozenset[str]]:
        """The queue's largest container, and the named resources that it may not have."""
        cluster = as_amounts(self._settings.maximum)
        given = keys.get("maximum-allocation", self._allocation, None)
        sources = dict.fromkeys(self._resources, "maximum-allocation")
        if given is None:
            sources = {MEMORY: "maximum-allocation-mb", VCORES: "maximum-allocation-vcores"}
            given = {name: amount for name, key in sources.items() if (amount := keys.get(key, integer, -1)) != -1}
        for name, amount in given.items():
            if amount > cluster.get(name, amount):
                why = f"which is over the cluster's maximum allocation of {self._settings.maximum}"
                raise keys.refuse(sources[name], f"{why}; lower it, or raise that in yarn-site.xml")
        if not given:
            return parent.maximum_allocation, parent.barred_resources
        amounts = as_amounts(parent.maximum_allocation or self._settings.maximum) | given
        barred = {name for name in self._settings.resource_types if given.get(name) == 0}
        return as_resource(amounts), parent.barred_resources.difference(given) | barred

    def _allocation(self, text: str) -> dict[str, int]:
        amounts = dict.fromkeys(self._resources, 0)
        for pair in text.strip().rstrip(",").split(","):
            if not (match := re.fullmatch(r"([^=]+)=(\d+\s?[MmGg]?)", pair.strip(), re.ASCII)):
                raise BadValueError("which is not a list of amounts; write one such as memory-mb=4096,vcores=2")
            name, (amount, unit) = _ALIASES.get(match[1], match[1]), with_unit(match[2])
            if name not in amounts:
                raise BadValueError(f"and {name} is not a resource; add it to yarn.resource-types")
            if match[1] == "memory" or (name == MEMORY and unit):
                amount = convert(amount, f"{unit.upper()}i" if unit else "", "Mi")
            amounts[name] = amount
        return amounts

    def _reservable(self, plan: CapacityQueue, keys: Keys) -> CapacityQueue:
        """Add the one child that Hadoop makes for what has no reservation, which has no share for masters."""
        everything = dict.fromkeys(self._resources, CapacityEntry("percent", 100))
        quotas = {NO_LABEL: Quota(percent=100, vector=everything, master_share=0)}
        child = replace(plan, path=f"{plan.path}.{plan.name}-default", leaf=True, ordering="fifo", quotas=quotas)
        child = self._with_limits(child, keys, auto=False)
        return replace(plan, reservable=True, children=(replace(child, max_applications=None),))

    def _managed(self, keys: Keys, parent: CapacityQueue) -> AutoCreation:
        """Read the template of the older kind of auto-creation."""
        path = f"{parent.path}.leaf-queue-template"
        template = self._top.within(path)
        leaves = {}
        try:
            leaves[ANY_NAME] = replace(self._queue(template, path, parent, leaf=True), dynamic=True)
        except InputError as error:
            self._unusable(error)
        for label in labels_in(template):
            name = label_key(label)
            quota = read_quota(template, label, self._settings, replace(parent, quotas={}))
            if label not in parent.quotas and quota.percent:
                raise template.refuse(name, f"and its parent has no such label; set {keys.key(name)}")
            if quota.min_resources is not None and self._legacy_mode and parent.quotas[NO_LABEL].min_resources is None:
                raise template.refuse(name, "and its parent's is not absolute; use one form for both")
        return AutoCreation(
            flexible=False,
            leaves=leaves,
            max_children=keys.get(f"{V1}max-queues", integer, MAX_CREATED_CHILDREN),
            within_guarantee=keys.flag(f"{V1}fail-on-exceeding-parent-capacity", False),
        )

    def _depth(self, keys: Keys) -> int:
        return keys.get(f"{V2}maximum-queue-depth", integer, self._top.get(f"{V2}maximum-queue-depth", integer, 2))

    def _flexible(self, keys: Keys, parent: CapacityQueue, levels: int) -> AutoCreation:
        """Read the templates of auto-queue-creation-v2, down to `levels` below `parent`."""
        parts = parent.path.split(".")
        wildcards = range(min(max(self._depth(keys), 0), len(parts) - 1) + 1)
        owners = [".".join(parts[: len(parts) - count] + [ANY_NAME] * count) for count in wildcards]
        # A queue that is not declared still takes any keys of its own.
        own_keys = {rest.partition(".")[0] for rest in self._top.within(parent.path).under("") if "." in rest}
        special = sorted(own_keys - SECTIONS - {ANY_NAME, *keys.get("queues", names, ())})
        templates: dict[str, dict[str, CapacityQueue]] = {"leaf": {}, "parent": {}}
        for kind in ("leaf", "parent")[: max(levels, 0)]:
            shared = [f"{owner}.{V2}{template}" for template in (f"{kind}-template", "template") for owner in owners]
            for name in (ANY_NAME, *special):
                path = f"{parent.path}.{name}"
                own = self._top.within(*shared) if name == ANY_NAME else self._top.within(path, *shared)
                try:
                    queue = replace(self._queue(own, path, parent, leaf=kind == "leaf", auto=True), dynamic=True)
                    creation = None if queue.leaf else self._flexible(own, queue, levels - 1)
                    templates[kind][name] = replace(queue, auto_creation=creation)
                except InputError as error:
                    self._unusable(error)
        limit = keys.get(f"{V2}max-queues", integer, MAX_CREATED_CHILDREN)
        return AutoCreation(flexible=True, leaves=templates["leaf"], parents=templates["parent"], max_children=limit)

    def _unusable(self, error: InputError) -> None:
        self._top.properties.warnings.append(f"{error}. The file loads, but no queue can be created from this template")


def _labels(keys: Keys, parent: CapacityQueue | None, leaf: bool) -> tuple[frozenset[str], str]:
    """The labels that a queue may use, and its default one."""
    above = parent or _ABOVE_ROOT
    labels = frozenset(keys.get(LABELS, names, above.labels))
    if not parent or ANY_LABEL in labels:
        labels = frozenset({ANY_LABEL})
    if ANY_LABEL not in above.labels and (extra := labels - above.labels):
        raise keys.refuse(LABELS, f"and {above.path} has no access to {', '.join(sorted(extra))}; give it access too")
    name = "default-node-label-expression"
    default = keys.get(name, str.strip, above.default_label if labels >= above.labels else NO_LABEL)
    if leaf and ANY_LABEL not in labels and not labels.issuperset(names(default.replace("&&", ","))):
        raise keys.refuse(name, f"and the queue has no access to {default}; add it to {keys.key(LABELS)}")
    return labels, default


def _lifetimes(keys: Keys, parent: CapacityQueue | None) -> tuple[int, int]:
    """The default and the maximum lifetime of a queue's applications, in ms. Below zero each is inherited."""
    default_s, max_s = (keys.get(f"{which}-application-lifetime", long, -1) for which in ("default", "maximum"))
    above = parent or _ABOVE_ROOT
    max_ms = max_s * 1000 if max_s >= 0 else above.max_lifetime_ms
    if default_s < 0:
        return above.default_lifetime_ms, max_ms
    if parent and 0 < max_ms < default_s * 1000:
        raise keys.refuse("default-application-lifetime", f"which is over the maximum of {max_ms // 1000}; lower it")
    return default_s * 1000, max_ms


def _is_stopped(keys: Keys, parent: CapacityQueue) -> bool:
    state = keys.get("state", str.upper, None)
    if state not in (None, "RUNNING", "STOPPED"):
        raise keys.refuse("state", "which is not a state; write RUNNING or STOPPED, with no blanks round it")
    if state == "RUNNING" and parent.stopped:
        raise keys.refuse("state", f"and its parent {parent.path} is STOPPED; remove one of the two settings")
    return parent.stopped or state == "STOPPED"


def _leaf_ordering(text: str) -> str:
    package, _, name = text.strip().rpartition(".")
    if not (ordering := (_LEAF_CLASSES if package else _LEAF_ORDERINGS).get(name)):
        raise BadValueError("which is not an ordering for a leaf; write fifo or fair")
    return ordering


def _parent_ordering(text: str) -> str:
    if text.strip() not in ("utilization", "priority-utilization"):
        fix = "write utilization or priority-utilization, or move it to the leaves"
        raise BadValueError(f"and this queue is a parent; {fix}")
    return text.strip()
