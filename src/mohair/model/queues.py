"""Queue files as values: what `config` reads, and what the scheduler's policies act on.

Defaults and inheritance are already applied, so each queue holds its own effective values.
"""

from collections.abc import Iterable, Iterator
from typing import Self

from msgspec import Struct

from mohair.model.resources import NOTHING, Resource

NO_LABEL = ""
ANY_LABEL = "*"


class Acl(Struct, frozen=True):
    everyone: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def admits(self, user: str, groups: Iterable[str]) -> bool:
        return self.everyone or user in self.users or not self.groups.isdisjoint(groups)


class Applicant(Struct, frozen=True, kw_only=True):
    """What placement rules may go by. The primary group comes first, and `id` is for messages."""

    id: str
    user: str
    groups: tuple[str, ...]
    queue: str
    name: str = ""
    tags: tuple[str, ...] = ()


class QueueSpec(Struct, frozen=True, kw_only=True):
    """The ACLs are the queue's own: access at any level from root down counts.

    A parent may have no children yet. A `dynamic` queue was made by a placement rule.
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

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def walk(self) -> Iterator[Self]:
        """Itself, then all beneath it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


class CapacityQueue(QueueSpec, frozen=True, kw_only=True):
    """`ordering` is fifo or fair for a leaf, and utilization or priority-utilization for a parent."""

    ordering: str = "fifo"
    priority: int = 0
    user_limit_percent: float = 100
    user_limit_factor: float = 1
    user_weights: dict[str, float] = {}
    labels: frozenset[str] = frozenset({ANY_LABEL})
    default_label: str = NO_LABEL
    default_application_priority: int = 0
    preemptable: bool = True


class CapacityPreemption(Struct, frozen=True, kw_only=True):
    """The fractions are Hadoop's max_ignored_over_capacity, natural_termination_factor and total_preemption_per_round."""

    interval_ms: int = 3000
    warning_ms: int = 15_000
    dead_zone: float = 0.1
    pace: float = 0.2
    per_round: float = 0.1


class CapacitySettings(Struct, frozen=True, kw_only=True):
    """The delays are counts of missed offers. `user_max_running_apps` has the default under the key None."""

    root: CapacityQueue
    node_locality_delay: int = 40
    rack_locality_additional_delay: int = -1
    user_max_running_apps: dict[str | None, int] = {}
    preemption: CapacityPreemption | None = None


class FairQueue(QueueSpec, frozen=True, kw_only=True):
    """`policy` is fair, drf or fifo. A `master_share` or a timeout of None is no limit, or never."""

    policy: str = "fair"
    weight: float = 1
    master_share: float | None = 0.5
    min_share_timeout_ms: int | None = None
    fair_share_timeout_ms: int | None = None
    fair_share_threshold: float = 0.5
    preemptable: bool = True


class FairPreemption(Struct, frozen=True, kw_only=True):
    interval_ms: int = 500
    warning_ms: int = 15_000
    utilization_threshold: float = 0.8


class FairSettings(Struct, frozen=True, kw_only=True):
    """The thresholds are fractions of the node count, and below zero nothing waits for its host.

    `user_max_running_apps` has the default under the key None.
    """

    root: FairQueue
    node_locality_threshold: float = -1
    rack_locality_threshold: float = -1
    reservable_nodes: float = 0.05
    reservation_threshold: Resource = NOTHING
    user_max_running_apps: dict[str | None, int] = {}
    preemption: FairPreemption | None = None
