"""What two schedulers' settings do differently on a cluster, however each is written."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from msgspec import Struct, structs

from mohair.config.queue_aspects import Aspect
from mohair.config.queue_changes import features
from mohair.config.queue_partitions import Partitions, partitions
from mohair.config.queues.figures import Figures, figures
from mohair.model.queues import (
    ANY_NAME,
    NO_LABEL,
    Acl,
    CapacityQueue,
    CapacitySettings,
    FairQueue,
    FairSettings,
    PlacementRule,
    QueueMapping,
    QueueSpec,
    Quota,
    ResourceLimit,
)
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.model.units import format_mib
from mohair.scheduler.policies.fair.shares import bounds

NONE = "none"

_NO_LIMIT = "no limit"
_ORDER = {aspect: at for at, aspect in enumerate(Aspect)}
_FEATURES = {"sizes rounded up to": Aspect.ROUNDING, "node labels": Aspect.LABELS}
_OF_NEW_QUEUE = (Aspect.KIND, Aspect.GUARANTEE, Aspect.MAXIMUM, Aspect.STEADY_SHARE)
# A template may take these from settings that a reply does not show.
_INHERITED = (
    *(Aspect.MASTERS, Aspect.RUNNING, Aspect.USER_FACTOR, Aspect.USER_PERCENT),
    *(Aspect.PREEMPTABLE, Aspect.LIFETIMES),
)

# An aspect, which one of several it is, and its value. A value of NONE need not be listed.
_Fact = tuple[Aspect, str, str]


class Change(Struct, frozen=True):
    """One effective change. `queue` is empty for the scheduler as a whole, and has a * for queues yet to be made."""

    queue: str
    what: str
    before: str
    after: str


def differences(
    old: SchedulerSettings, new: SchedulerSettings, totals: Mapping[str, Resource], unknown: Collection[Aspect] = ()
) -> list[Change]:
    """Compare on a cluster that has `totals`, by label. What is `unknown` of either side is left out."""
    counts_all = (old.counts_vcores or new.counts_vcores) and Aspect.RESOURCES not in unknown
    before, after = (_Description(each, totals, unknown, counts_all).by_queue for each in (old, new))
    is_same_scheduler, changes = type(old.queues) is type(new.queues), []
    for queue in before | after:
        was, now = before.get(queue, {}), after.get(queue, {})
        for aspect, which in was | now:
            values = was.get((aspect, which), NONE), now.get((aspect, which), NONE)
            if was and now:
                is_comparable = is_same_scheduler or (aspect, which) in was.keys() & now.keys()
            else:
                is_comparable = aspect in _OF_NEW_QUEUE
            if is_comparable and values[0] != values[1]:
                changes.append(Change(queue, f"{aspect} {which}".strip(), *values))
    return changes


class _Description:
    """Everything that a scheduler's settings decide, in words. Amounts are of memory alone, unless it `counts_all`."""

    def __init__(
        self, settings: SchedulerSettings, totals: Mapping[str, Resource], unknown: Collection[Aspect], counts_all: bool
    ) -> None:
        self._amount: Callable[[Resource], str] = str if counts_all else lambda amount: format_mib(amount.memory_mib)
        self._settings, self._unknown = settings, unknown
        self._total = totals[NO_LABEL]
        self._figures: dict[str, Figures] = figures(settings, self._total)
        self._partitions: Partitions = partitions(settings, totals)
        self.by_queue: dict[str, dict[tuple[Aspect, str], str]] = {}
        self._add("", self._scheduler())
        if not (queues := settings.queues):
            self._add("root", [(Aspect.KIND, "", "parent")])
            self._add(f"root.{settings.queue or 'default'}", [(Aspect.KIND, "", "leaf")])
        elif isinstance(queues, FairSettings):
            for fair in queues.root.walk():
                self._add(fair.path, self._fair(fair), self._fair_amounts(fair))
            if Aspect.TEMPLATES not in unknown:
                self._add("*", self._fair(queues.template), [(Aspect.MAXIMUM, "", _limit(queues.template.maximum))])
        else:
            for queue in queues.root.walk():
                self._add(queue.path, self._capacity_amounts(queue), self._capacity(queue))
                self._add_templates(queue, queue.path)

    def _add(self, queue: str, *groups: Iterable[_Fact]) -> None:
        facts = sorted((fact for group in groups for fact in group), key=lambda fact: _ORDER[fact[0]])
        self.by_queue[queue] = {(aspect, which): text for aspect, which, text in facts if aspect not in self._unknown}

    def _add_templates(self, parent: CapacityQueue, path: str) -> None:
        if not (creation := parent.auto_creation) or Aspect.TEMPLATES in self._unknown:
            return
        is_partial = Aspect.TEMPLATE_DEFAULTS in self._unknown
        for name, template in (*creation.leaves.items(), *creation.parents.items()):
            if is_partial and name != ANY_NAME:
                continue
            shown = f"{path}.{name} (created {'leaf' if template.leaf else 'parent'})"
            facts = [*_as_written(template), *self._capacity(template)]
            self._add(shown, (fact for fact in facts if not (is_partial and fact[0] in _INHERITED)))
            self._add_templates(template, f"{path}.{name}")

    def _scheduler(self) -> Iterator[_Fact]:
        for name, text in features(self._settings).items():
            yield _FEATURES.get(name) or Aspect(name), "", text
        if not (queues := self._settings.queues):
            return
        for name, value in structs.asdict(queues.preemption).items() if queues.preemption else ():
            yield Aspect.PREEMPTION_TIMING, f"({name})", str(value)
        yield Aspect.USER_RUNNING, "", _count(queues.user_max_running_apps.get(None))
        for user, limit in queues.user_max_running_apps.items():
            if user and limit != queues.user_max_running_apps.get(None):
                yield Aspect.USER_RUNNING, f"({user})", str(limit)
        if isinstance(queues, CapacitySettings):
            yield from _capacity_scheduler(queues)
        else:
            yield Aspect.LOCALITY, "", f"{queues.node_locality_threshold:g}, {queues.rack_locality_threshold:g}"
            yield from ((Aspect.PLACEMENT, f"({n})", _rule(rule)) for n, rule in enumerate(queues.rules, 1))

    def _common(self, queue: QueueSpec, is_preemptable: bool) -> Iterator[_Fact]:
        yield Aspect.KIND, "", "leaf" if queue.leaf else "parent"
        yield Aspect.STATE, "", "stopped" if queue.stopped else "running"
        yield Aspect.RUNNING, "", _count(queue.max_running_apps)
        yield Aspect.SUBMITTERS, "", _acl(queue.submit_acl)
        yield Aspect.ADMINS, "", _acl(queue.admin_acl)
        if not queue.leaf:
            return  # The rest reaches applications only through the leaves.
        barred = "".join(f", no {name}" for name in sorted(queue.barred_resources))
        if barred or queue.maximum_allocation not in (None, self._settings.maximum):
            yield Aspect.LARGEST_CONTAINER, "", f"{queue.maximum_allocation}{barred}"
        else:
            yield Aspect.LARGEST_CONTAINER, "", "the cluster's"
        yield Aspect.PREEMPTABLE, "", "yes" if is_preemptable else "no"
        default_ms = queue.default_lifetime_ms or queue.max_lifetime_ms
        for which, ms in ("(default)", default_ms), ("(maximum)", queue.max_lifetime_ms):
            yield Aspect.LIFETIMES, which, _seconds(ms or None, _NO_LIMIT)

    def _capacity(self, queue: CapacityQueue) -> Iterator[_Fact]:
        yield from self._common(queue, queue.preemptable)
        yield Aspect.ORDERING, "", queue.ordering
        yield Aspect.PRIORITY, "", str(queue.priority)
        yield Aspect.LABELS, "", ", ".join(sorted(queue.labels)) or NONE
        if creation := queue.auto_creation:
            yield Aspect.TEMPLATES, "", "v2" if creation.flexible else "leaves"
            if Aspect.TEMPLATE_DEFAULTS not in self._unknown:
                within = ", within its guarantee" * creation.within_guarantee
                yield Aspect.TEMPLATES, "(at most)", f"{creation.max_children}{within}"
        if queue.leaf:
            yield Aspect.DEFAULT_LABEL, "", queue.default_label or NONE
            yield Aspect.DEFAULT_PRIORITY, "", str(queue.default_application_priority)
            yield Aspect.USER_PERCENT, "", f"{queue.user_limit_percent:g}%"
            yield Aspect.USER_FACTOR, "", _NO_LIMIT if queue.user_limit_factor == -1 else f"{queue.user_limit_factor:g}"
            yield from ((Aspect.USER_WEIGHTS, f"({u})", f"{n:g}") for u, n in queue.user_weights.items() if n != 1)

    def _capacity_amounts(self, queue: CapacityQueue) -> Iterator[_Fact]:
        for label, by_path in self._partitions.items():
            own = by_path.get(queue.path)
            if not own or (label and (queue.path == "root" or _is_unset(queue.quotas.get(label)))):
                continue
            yield Aspect.GUARANTEE, _on(label), self._amount(own.guarantee)
            yield Aspect.MAXIMUM, _on(label), self._amount(own.maximum)
            if queue.leaf:
                yield Aspect.MASTERS, _on(label), f"{own.master_share * 100:.5g}%"
        if queue.leaf:
            yield Aspect.APPLICATIONS, "", str(self._figures[queue.path]["max_applications"])

    def _fair(self, queue: FairQueue) -> Iterator[_Fact]:
        yield from self._common(queue, queue.preemptable)
        yield Aspect.ORDERING, "", queue.policy
        yield Aspect.WEIGHT, "", f"{queue.weight:g}"
        if queue.child_maximum:
            yield Aspect.TEMPLATES, "(maximum)", _limit(queue.child_maximum)
        if queue.leaf:
            yield Aspect.MASTERS, "", _NO_LIMIT if queue.master_share is None else f"{queue.master_share * 100:g}%"
            yield Aspect.PREEMPTION_TIMING, "(for its minimum)", _seconds(queue.min_share_timeout_ms, "never")
            yield Aspect.PREEMPTION_TIMING, "(for its share)", _seconds(queue.fair_share_timeout_ms, "never")
            yield Aspect.PREEMPTION_TIMING, "(threshold)", f"{queue.fair_share_threshold:g}"

    def _fair_amounts(self, queue: FairQueue) -> Iterator[_Fact]:
        least, most = bounds(queue, self._total)
        yield Aspect.GUARANTEE, "", str(least)
        yield Aspect.MAXIMUM, "", str(most.combine(self._total, min))
        share = int(self._figures[queue.path]["steady_share_mb"]) / self._total.memory_mib
        yield Aspect.STEADY_SHARE, "", f"{share * 100:.3g}%"


def _capacity_scheduler(queues: CapacitySettings) -> Iterator[_Fact]:
    yield Aspect.LOCALITY, "", f"{queues.node_locality_delay}, {queues.rack_locality_additional_delay}"
    yield Aspect.CLUSTER_APPLICATIONS, "", str(queues.max_applications)
    yield from ((Aspect.PLACEMENT, f"({n})", _mapping(each)) for n, each in enumerate(queues.mappings, 1))
    if queues.mappings:
        yield Aspect.PLACEMENT, "(override a named queue)", "yes" if queues.mappings_override else "no"
    for (path, tag), priority in queues.workflow_priorities.items():
        yield Aspect.WORKFLOWS, f"({tag} in {path})", str(priority)


def _as_written(template: CapacityQueue) -> Iterator[_Fact]:
    """A template's quotas, which come to no amount until its queues are made."""
    for label, quota in template.quotas.items():
        yield Aspect.GUARANTEE, _on(label), _capacity_of(quota)
        yield Aspect.MAXIMUM, _on(label), str(quota.max_resources or f"{quota.maximum_percent:g}%")
        if template.leaf:
            yield Aspect.MASTERS, _on(label), f"{quota.master_share * 100:.5g}%"
    yield Aspect.APPLICATIONS, "", NONE if template.max_applications is None else str(template.max_applications)


def _capacity_of(quota: Quota) -> str:
    if quota.min_resources is None and len(set(quota.vector.values())) > 1:
        return ", ".join(f"{name} {entry.kind} {entry.value:g}" for name, entry in quota.vector.items())
    return str(quota.min_resources or (f"{quota.percent:g}%" if quota.weight is None else f"{quota.weight:g}w"))


def _is_unset(quota: Quota | None) -> bool:
    """Whether a queue has neither a share of a label nor a maximum there."""
    return not quota or (_capacity_of(quota), quota.maximum_percent, quota.max_resources) == ("0%", 100, None)


def _on(label: str) -> str:
    return f"on {label}" if label else ""


def _count(limit: int | None) -> str:
    return _NO_LIMIT if limit is None else str(limit)


def _seconds(ms: int | None, otherwise: str) -> str:
    return otherwise if ms is None else f"{ms // 1000} s"


def _acl(acl: Acl) -> str:
    names = [*sorted(acl.users), *(f"group {name}" for name in sorted(acl.groups))]
    return "everyone" if acl.everyone else ", ".join(names) or "as its parent"


def _limit(limit: ResourceLimit) -> str:
    values = limit.values | ({} if limit.others is None else {"other": limit.others})
    texts = (f"{name} {n * 100:g}%" if limit.relative else f"{name} {n:.0f}" for name, n in values.items())
    return ", ".join(texts) or _NO_LIMIT


def _mapping(each: QueueMapping) -> str:
    who = f"any {each.subject}" if each.matches is None else f"{each.subject} {each.matches}"
    return f"{who}: {each.action} {each.target}".strip() + ", not created" * (not each.create) + f", or {each.fallback}"


def _rule(rule: PlacementRule) -> str:
    name = f"default {rule.queue}" if rule.name == "default" else rule.name
    return name + ", not created" * (not rule.create) + (f", under {_rule(rule.parent)}" if rule.parent else "")
