"""Queue files as values: what `config` reads, and what the scheduler's policies act on.

Defaults and inheritance are already applied, so each queue holds its own effective values.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.declarations import RM, Setting
from mohair.model.queue_names import parent_path, short_name
from mohair.model.resources import NOTHING, Resource

NO_LABEL = ""
ANY_LABEL = "*"
ANY_NAME = "*"
DEPTH_LIMIT = 64  # Of a queue's path, so that a submission cannot exhaust the stack.
MAX_CREATED_CHILDREN = 1000  # Of one parent, unless it sets another limit.
CAPACITY_PREEMPTION = f"{RM}monitor.capacity.preemption."

_FAIR = "yarn.scheduler.fair."
_BALANCE = f"{CAPACITY_PREEMPTION}preemption-to-balance-queue-after-satisfied."
_INTRA_QUEUE = f"{CAPACITY_PREEMPTION}intra-queue-preemption."
_MAX_MS = (1 << 63) - 1

# The names of the first two resources, where a file lists them beside the named ones.
MEMORY = "memory-mb"
VCORES = "vcores"


def as_amounts(resource: Resource) -> dict[str, int]:
    """A resource as a mapping from each type's name to its amount."""
    return {MEMORY: resource.memory_mib, VCORES: resource.vcores, **dict(resource.named)}


def as_resource(amounts: Mapping[str, int]) -> Resource:
    """The inverse of `as_amounts`. A type that is missing is zero."""
    named = sorted(pair for pair in amounts.items() if pair[1] and pair[0] not in (MEMORY, VCORES))
    return Resource(amounts.get(MEMORY, 0), amounts.get(VCORES, 0), tuple(named))


class Acl(Struct, frozen=True):
    """An access control list: everyone, or some users and groups."""

    everyone: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read Hadoop's form: users, a space, and groups, each with commas between. Either may be `*`."""
        parts = text.partition(" ")[::2]
        if "*" in map(str.strip, parts):
            return cls(everyone=True)
        users, groups = (frozenset(filter(None, map(str.strip, p.replace("\n", ",").split(",")))) for p in parts)
        return cls(users=users, groups=groups)

    def allows(self, user: str, groups: Iterable[str]) -> bool:
        return self.everyone or user in self.users or not self.groups.isdisjoint(groups)


class PlacementRequest(Struct, frozen=True, kw_only=True):
    """A submission as the queue placement rules see it. The primary group is first, and `id` is for messages."""

    id: str
    user: str
    groups: tuple[str, ...]
    queue: str
    name: str = ""
    tags: tuple[str, ...] = ()


class QueueSpec(Struct, frozen=True, kw_only=True, dict=True):
    """One queue's configuration, with the queues under it: the part that all schedulers share.

    The ACLs are the queue's own, and access at any level from root down counts. A parent may have no children yet. A
    `dynamic` queue was made by a placement rule. `barred_resources` are the named ones whose maximum allocation is
    zero, which a `Resource` cannot say. The lifetimes are those of its applications, and zero is no limit.
    """

    path: str
    leaf: bool = True
    children: tuple[Self, ...] = ()
    dynamic: bool = False
    stopped: bool = False
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    max_running_apps: int | None = None
    maximum_allocation: Resource | None = None
    barred_resources: frozenset[str] = frozenset()
    default_lifetime_ms: int = 0
    max_lifetime_ms: int = 0

    @property
    def name(self) -> str:
        return short_name(self.path)

    def walk(self) -> Iterator[Self]:
        """Yield this queue and all beneath it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()

    @cached_property
    def by_name(self) -> dict[str, Self]:
        """The children, by the names under which their parent lists them. In a Capacity file these may have dots."""
        return {child.path[len(self.path) + 1 :]: child for child in self.children}

    def nearest(self, path: str) -> Self:
        """The queue at a full path, or else its nearest ancestor. Call it on the root."""
        queue, name = self, ""
        for part in path.split(".", 2 * DEPTH_LIMIT)[1:]:
            name += part
            queue, name = (queue.by_name[name], "") if name in queue.by_name else (queue, f"{name}.")
        return queue

    def find(self, path: str) -> Self | None:
        """The queue at a full path, or None. Call it on the root."""
        queue = self.nearest(path)
        return queue if queue.path == path else None

    def with_queue(self, queue: Self) -> Self:
        """A copy of the tree with one more queue, whose parent must exist. Other branches are shared."""
        if parent_path(queue.path) == self.path:
            return replace(self, children=(*self.children, queue))
        branch = next(child for child in self.children if queue.path.startswith(f"{child.path}."))
        return replace(self, children=tuple(c.with_queue(queue) if c is branch else c for c in self.children))


class CapacityEntry(Struct, frozen=True):
    """One resource's entry in a capacity vector."""

    kind: Literal["absolute", "percent", "weight"]
    value: float


class Quota(Struct, frozen=True, kw_only=True):
    """A Capacity queue's guarantee and maximum under one label.

    Hadoop reads the same text in two ways. Its legacy mode goes by `percent`, `weight` or the absolute
    `min_resources`, and by `maximum_percent` or `max_resources`. Otherwise only the vectors count.
    """

    percent: float = 0
    weight: float | None = None
    min_resources: Resource | None = None
    maximum_percent: float = 100
    max_resources: Resource | None = None
    vector: dict[str, CapacityEntry] = {}
    maximum_vector: dict[str, CapacityEntry] = {}
    master_share: float = 0.1


class AutoCreation(Struct, frozen=True, kw_only=True):
    """The templates of the queues that a Capacity parent creates on demand, by name or else under ANY_NAME.

    `flexible` is auto-queue-creation-v2. The older kind makes only leaves, and only for a mapping.
    """

    flexible: bool
    leaves: "dict[str, CapacityQueue]"
    parents: "dict[str, CapacityQueue]" = {}
    max_children: int = MAX_CREATED_CHILDREN
    within_guarantee: bool = False


class QueueMapping(Struct, frozen=True, kw_only=True):
    """One of Capacity's placement rules. `matches` is None for everyone, and `target` may hold variables (%user)."""

    subject: Literal["user", "group", "application"]
    matches: str | None
    action: Literal["place", "reject", "set-default"] = "place"
    target: str = ""
    create: bool = True
    fallback: Literal["skip", "placeDefault", "reject"] = "placeDefault"


class CapacityQueue(QueueSpec, frozen=True, kw_only=True):
    """A queue of the Capacity scheduler.

    `ordering` is fifo or fair for a leaf, and utilization or priority-utilization for a parent. `quotas` has the
    labels that the file gives it a capacity under. A `reservable` queue is a parent that passes applications on to
    its only child.
    """

    ordering: str = "fifo"
    priority: int = 0
    user_limit_percent: float = 100
    user_limit_factor: float = 1
    user_weights: dict[str, float] = {}
    labels: frozenset[str] = frozenset({ANY_LABEL})
    default_label: str = NO_LABEL
    default_application_priority: int = 0
    preemptable: bool = True
    intra_queue_preemptable: bool = True
    quotas: dict[str, Quota] = {}
    max_applications: int | None = None
    auto_creation: AutoCreation | None = None
    reservable: bool = False

    @property
    def may_preempt_inside(self) -> bool:
        return self.preemptable and self.intra_queue_preemptable

    @cached_property
    def by_short_name(self) -> dict[str, list[Self]]:
        """Every queue of the tree, by the last part of its path. Call it on the root."""
        found: dict[str, list[Self]] = {}
        for queue in self.walk():
            found.setdefault(queue.name, []).append(queue)
        return found


class CapacityPreemption(Struct, frozen=True, kw_only=True):
    """How the Capacity scheduler preempts."""

    interval_ms: Annotated[int, Setting(f"{CAPACITY_PREEMPTION}monitoring_interval", min=1, max=_MAX_MS)] = 3000
    """Between rounds, in ms."""
    warning_ms: Annotated[int, Setting(f"{CAPACITY_PREEMPTION}max_wait_before_kill", min=0, max=_MAX_MS)] = 15_000
    """From warning to kill, in ms."""
    dead_zone: Annotated[float, Setting(f"{CAPACITY_PREEMPTION}max_ignored_over_capacity")] = 0.1
    """The excess that is ignored, as a fraction of a queue's guarantee."""
    termination_factor: Annotated[float, Setting(f"{CAPACITY_PREEMPTION}natural_termination_factor")] = 0.2
    """The fraction of the excess that a round takes."""
    per_round: Annotated[float, Setting(f"{CAPACITY_PREEMPTION}total_preemption_per_round")] = 0.1
    """The largest fraction of the cluster that a round takes."""
    conservative: Annotated[bool, Setting(f"{CAPACITY_PREEMPTION}conservative-drf")] = False
    """Takes nothing from a queue unless it is over its share of every resource."""
    balances: Annotated[bool, Setting(f"{_BALANCE}enabled")] = False
    """Also preempts for queues that have their guarantee, until the spare room is shared in proportion."""
    balance_warning_ms: Annotated[int, Setting(f"{_BALANCE}max-wait-before-kill", min=0, max=_MAX_MS)] = 300_000
    """From warning to kill for that, in ms. Zero is `max_wait_before_kill`."""
    intra_queue: Annotated[bool, Setting(f"{_INTRA_QUEUE}enabled")] = False
    """Also preempts inside a queue, for priorities and users' limits."""
    intra_queue_threshold: Annotated[float, Setting(f"{_INTRA_QUEUE}minimum-threshold")] = 0.5
    """The fraction of its guarantee that a queue must use first."""
    intra_queue_limit: Annotated[float, Setting(f"{_INTRA_QUEUE}max-allowable-limit")] = 0.2
    """The largest fraction of its guarantee that a round takes inside it."""
    intra_queue_order: Annotated[
        str, Setting(f"{_INTRA_QUEUE}preemption-order-policy", choices=("userlimit_first", "priority_first"))
    ] = "userlimit_first"
    """Under `priority_first`, even a user within their limit loses containers to higher priorities."""
    intra_queue_conservative: Annotated[bool, Setting(f"{_INTRA_QUEUE}conservative-drf")] = True
    """Takes nothing inside a queue unless some of every resource is owed."""


class CapacitySettings(Struct, frozen=True, kw_only=True):
    """The Capacity scheduler's queues, and its settings as a whole.

    The delays are counts of missed offers. `user_max_running_apps` has the default under the key None.
    """

    root: CapacityQueue
    node_locality_delay: int = 40
    rack_locality_additional_delay: int = -1
    user_max_running_apps: dict[str | None, int] = {}
    preemption: CapacityPreemption | None = None
    legacy_mode: bool = True
    max_applications: int = 10_000
    queue_max_applications: int | None = None
    mappings: tuple[QueueMapping, ...] = ()
    mappings_override: bool = False
    workflow_priorities: dict[tuple[str, str], int] = {}  # By a queue's path and an application's tag.


class ResourceLimit(Struct, frozen=True, kw_only=True):
    """A limit in a Fair file: amounts by resource, or fractions of the cluster if it is `relative`.

    `others` is for the resources that `values` lacks, and None is no limit.
    """

    values: dict[str, float] = {}
    others: float | None = None
    relative: bool = False


class PlacementRule(Struct, frozen=True, kw_only=True):
    """One of Fair's placement rules, under Hadoop's `name`.

    `queue` is for the default rule. `parent` chooses the queue to go under.
    """

    name: str
    create: bool = True
    queue: str = "root.default"
    parent: "PlacementRule | None" = None


class FairQueue(QueueSpec, frozen=True, kw_only=True):
    """A queue of the Fair scheduler.

    `policy` is fair, drf or fifo. A `master_share` of None is no limit, and a timeout of None is never.
    """

    policy: str = "fair"
    weight: float = 1
    master_share: float | None = 0.5
    min_share_timeout_ms: int | None = None
    fair_share_timeout_ms: int | None = None
    fair_share_threshold: float = 0.5
    preemptable: bool = True
    minimum: Resource = NOTHING
    maximum: ResourceLimit = ResourceLimit()
    child_maximum: ResourceLimit | None = None

    def default_child(self, name: str, template: "FairQueue") -> "FairQueue":
        """Make a child that sets nothing: it has the file's defaults, and what it inherits from this queue."""
        return replace(
            template,
            path=f"{self.path}.{name}",
            min_share_timeout_ms=self.min_share_timeout_ms,
            fair_share_timeout_ms=self.fair_share_timeout_ms,
            fair_share_threshold=self.fair_share_threshold,
            preemptable=self.preemptable,
            maximum_allocation=self.maximum_allocation,
            barred_resources=self.barred_resources,
        )


class FairPreemption(Struct, frozen=True, kw_only=True):
    """How the Fair scheduler preempts."""

    utilization_threshold: Annotated[float, Setting(f"{_FAIR}preemption.cluster-utilization-threshold")] = 0.8
    """The fraction of the cluster that must be in use first."""
    interval_ms: Annotated[int, Setting(f"{_FAIR}update-interval-ms", max=_MAX_MS)] = 500
    """Between rounds."""
    warning_ms: Annotated[int, Setting(f"{_FAIR}waitTimeBeforeKill", min=0)] = 15_000
    """From warning to kill, in ms."""


class FairSettings(Struct, frozen=True, kw_only=True):
    """The Fair scheduler's queues, and its settings as a whole.

    `user_max_running_apps` has the default under the key None. `template` has the defaults of a queue.
    """

    root: FairQueue
    node_locality_threshold: Annotated[float, Setting(f"{_FAIR}locality.threshold.node")] = -1
    """The fraction of nodes to pass over while waiting for a host. Below zero, nothing waits."""
    rack_locality_threshold: Annotated[float, Setting(f"{_FAIR}locality.threshold.rack")] = -1
    """The same for a rack."""
    reservable_nodes: Annotated[float, Setting(f"{_FAIR}reservable-nodes")] = 0.05
    """The fraction of nodes that one application may reserve."""
    reservation_threshold: Resource = NOTHING
    user_max_running_apps: dict[str | None, int] = {}
    preemption: FairPreemption | None = None
    template: FairQueue = FairQueue(path="")
    rules: tuple[PlacementRule, ...] = (PlacementRule(name="specified"), PlacementRule(name="user"))
