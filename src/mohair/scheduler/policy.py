"""What a scheduling policy supplies: where an application goes, who is next, and the limits."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from mohair.model.priorities import under_scheduler
from mohair.model.queues import PlacementRequest, QueueSpec
from mohair.model.requests import Submission
from mohair.model.resources import NOTHING, Resource, excess
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.indexes.user_ranking import UserRanking
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import (
    AppPartition,
    Assignment,
    Gang,
    Partition,
    PendingAsk,
    Queue,
    QueuePartition,
    SchedulerApp,
    User,
)
from mohair.scheduler.tree import Tree

HEARTBEAT_MS = 1000  # Hadoop counts missed offers, of which each node makes one in this time.


class Limit(NamedTuple):
    """A limit that stands in the way: whose it is, the setting that makes it, and the room under it."""

    queue: QueuePartition
    setting: str
    value: str
    limit: Resource
    used: Resource
    per_user: bool = False


class Policy(ABC):
    """A scheduling policy, by default without limits. The switches are the ways in which Hadoop's three differ."""

    name: str
    # An ask that is over a queue's maximum stops the rest of the leaf, and keeps the room from later queues.
    blocks_in_order = False
    # An ask that finds no node stops the application's later priorities.
    keeps_priority_order = True
    # Containers go to one node after another, rather than filling each.
    spreads = True
    # GPUs are packed for any master, and not only for Mohair's jobs and for asks that name a model.
    packs_for_masters = True
    # An ask fills the hosts that it prefers, and then their racks, rather than taking one container on each host.
    fills_preferred = True
    # Whether nodes are reserved at all, whether that counts towards use, and whether a full node may be reserved.
    reserves_nodes = False
    charges_reservations = False
    reserves_full_nodes = False
    # When a master has ended, the search begins after its node, whose heartbeat has just brought that news.
    starts_after_master = False
    # An ask that finds no node gets a starvation reservation: room is kept for it as for a gang.
    reserves_for_starving = False
    has_labels = False
    has_priorities = False
    # Whether a leaf is known by the last part of its path, and whether a move must stay within its limits.
    has_short_names = False
    limits_moves = False
    # Whether what a queue asks for, and not only what it uses, bears on its place in the order.
    ranks_by_pending = False
    # Rounding may take a worker over its queue's maximum allocation.
    rounds_past_queue_maximum = False
    # The time between rounds of preemption, or None if it is off; and from a warning to the kill.
    preemption_interval_ms: int | None = None
    preemption_warning_ms = 0
    preempts_inside_queues = False

    def __init__(self, settings: SchedulerSettings, tree: Tree, root: QueueSpec) -> None:
        self.settings = settings
        self.tree = tree
        self.root = root
        self.user_max_running: dict[str | None, int] = {}
        self.preempted_for: dict[Assignment, AppPartition] = {}  # Who has first call on the room of a victim that ends.

    @abstractmethod
    def route(self, request: PlacementRequest) -> tuple[str, QueueSpec]:
        """The path of the applicant's leaf, and `root` with any queues that a rule would create for it.

        It changes nothing, and raises `QueueRefusedError` if no queue will do.
        """

    def recreate_queue(self, path: str) -> None:
        """Add to `root` a leaf that a rule created under the last queue file, if it still may."""

    def check_entry(self, queue: Queue, request: PlacementRequest, allowed: bool) -> None:
        """Raise if the queue does not take one more application. `allowed` is whether its ACLs admit the user."""

    def priority_asked(self, queue: Queue, submission: Submission) -> int | None:
        """The priority that a submission to this leaf is taken to ask for."""
        return submission.priority

    def priority(self, queue: Queue, asked: int | None) -> int:
        return 0

    def priority_refusal(self, queue: Queue, asked: int) -> str:
        """Why a priority would be ignored or cut in this leaf. Empty if it would count."""
        return "" if self.has_priorities else under_scheduler(self.name)

    def priority_scope(self, app_part: AppPartition) -> QueuePartition | User | None:
        """What an application has in common with those that priorities order it against, or None if they do not."""
        return None

    def outranks(self, app_part: AppPartition, other: AppPartition) -> bool:
        """Whether priorities put one application before another."""
        if app_part.app.priority <= other.app.priority:
            return False
        scope = self.priority_scope(app_part)
        return scope is not None and scope is self.priority_scope(other)

    def is_outranked(self, app_part: AppPartition) -> bool:
        """Whether any application that outranks this waiting one is waiting too."""
        return False

    def default_label(self, queue: Queue) -> str:
        return ""

    def may_use_label(self, queue: Queue, label: str) -> bool:
        return False

    @abstractmethod
    def recompute_limits(self, partition: Partition) -> None:
        """Set the bounds and `ranks_by_use` of every queue, after the nodes or the queues have changed."""

    def running_changed(self, queue: Queue) -> None:
        """Note that an application in this leaf began or ceased to count as running."""

    @abstractmethod
    def rank_app(self, app_part: AppPartition) -> Any:
        """An application's key in its leaf's order, where lower goes first.

        It may depend on what `recompute_limits` sets, and where `ranks_by_use` says so on the application's own use.
        """

    def rank_borrower(self, app_part: AppPartition, label: str) -> Any:
        """An application's key in its leaf's order for what is idle under a non-exclusive label."""
        return self.rank_app(app_part)

    def user_ranking(self, leaf: QueuePartition) -> UserRanking | None:
        """An empty index that keeps the order of `rank_app`, if that goes by user."""
        return None

    def rank_queue(self, queue: QueuePartition) -> Any:
        """A queue's key among its siblings, on the same terms as `rank_app`."""
        return queue.queue.order

    def maximum_against(self, app_part: AppPartition, extra: Resource) -> Limit | None:
        """The nearest queue's maximum that is less than the cluster, and that `extra` would exceed."""
        for queue in app_part.leaf.ancestry:
            if queue.bounded and not self.tree.sizing.fits(queue.used + extra, queue.maximum):
                return Limit(queue, self.maximum_setting(queue), "", queue.maximum, queue.used)
        return None

    def limit_on(self, gang: Gang) -> Limit | None:
        """The limit of a queue or of the user that keeps the gang out."""
        app_part, fits = gang.app_partition, self.tree.sizing.fits
        if maximum := self.maximum_against(app_part, gang.total):
            return maximum
        if not self.limits_users(app_part.leaf):
            return None
        # As for one container, the user must be within their part of the queue before. But that part shrinks
        # as other users wait, and gangs would wait for each other: so only the ceiling bounds how far over it goes.
        limit, ceiling = self.user_limit(app_part), self.user_ceiling(app_part)
        if not limit and ceiling and not fits(app_part.user.used + gang.all_but_last, ceiling.limit):
            limit = ceiling._replace(used=app_part.user.used)
        return limit if limit and not fits(app_part.partition.nodes.capacity, limit.limit) else None

    def limits_users(self, leaf: QueuePartition) -> bool:
        """Whether a user's limit in the leaf may ever be less than the cluster."""
        return False

    def admission_limit(self, app: SchedulerApp) -> Limit | None:
        """A limit on masters that is tested before the application may ask for anything."""
        return None

    def master_limit(self, app_part: AppPartition, size: Resource) -> Limit | None:
        """A limit on masters that is tested as the master is placed."""
        return None

    def user_limit(self, app_part: AppPartition, extra: Resource = NOTHING) -> Limit | None:
        """The user's limit, if it would let them have no more once they had `extra`."""
        return None

    def count_within_user_limit(self, app_part: AppPartition, size: Resource) -> int:
        """How many of this size an application could take in a row before `user_limit` need be asked."""
        return AMPLE

    def user_ceiling(self, app_part: AppPartition) -> Limit | None:
        """The highest that the user's limit can ever be."""
        return None

    def may_borrow(self, borrower: AppPartition) -> bool:
        """Whether its user's limit lets an application have more of what is idle under a non-exclusive label."""
        return True

    def packs(self, ask: PendingAsk) -> bool:
        """Whether an ask for a named resource, such as GPUs, goes where the least is free and not to the next node."""
        return self.packs_for_masters or ask.app_partition.app.is_job or bool(ask.gpu_model)

    def may_trade(self, ask: PendingAsk) -> bool:
        """Whether an ask that is at a limit may give up a node reservation for room elsewhere."""
        return True

    def could_reserve(self, ask: PendingAsk) -> bool:
        """Whether `may_reserve` may come true of an ask while nothing changes in its own application."""
        return self.reserves_nodes

    def may_reserve(self, ask: PendingAsk) -> bool:
        """Whether one more node may be reserved for the ask."""
        return False

    def reserves_only_named(self, ask: PendingAsk) -> bool:
        """Whether an ask that `may_reserve` may have only a host that it names."""
        return False

    def locality_delays_ms(self, node_count: int) -> tuple[int, int]:
        """How long an ask waits for a node that it names before it takes its rack, and before it takes any."""
        return 0, 0

    def is_owed(self, queue: QueuePartition, extra: Resource = NOTHING) -> bool:
        """Whether the leaf, even with `extra`, would be within what preemption defends."""
        return False

    def preemption_hint(self, queue: QueuePartition, size: Resource) -> str:
        """Words to follow "It starts when enough is freed"."""
        return ", or preemption makes room" if self.is_owed(queue, size) else ""

    def victims(self, now_ms: int) -> Iterable[Assignment]:
        """The containers and node reservations that should make way, as things stand."""
        return ()

    def shift_time(self, by_ms: int) -> None:
        """Move the times that it keeps, after a jump of the clock."""

    def withholds_room(self, leaf: QueuePartition) -> bool:
        """Whether a leaf whose next ask exceeds its room keeps that room from later queues. A full one has none.

        As in Hadoop, less than a container counts. Otherwise what was preempted for it would go back to the victim.
        """
        if leaf.mib >= leaf.max_mib or leaf.vcores < leaf.max_vcores:
            return leaf.mib < leaf.max_mib
        sizing, total = self.tree.sizing, leaf.partition.nodes.capacity
        return leaf.vcores == leaf.max_vcores and sizing.shares(leaf.used, total) < sizing.shares(leaf.maximum, total)

    def check_named(self, queue: Queue, size: Resource) -> None:
        """Refuse an ask for a named resource that its queue may not have."""
        return

    def warning_ms(self, victim: Assignment) -> int:
        """How long one of the last round's victims has, from its warning to its end."""
        return self.preemption_warning_ms

    def is_timing(self) -> bool:
        """Whether the last round left a timeout running, after which it may choose victims."""
        return False

    def headroom(self, app_part: AppPartition) -> Resource:
        """How much more the application could have, as its master is told."""
        return excess(app_part.partition.nodes.capacity, app_part.leaf.ancestry[-1].used)

    def entitlement(self, queue: QueuePartition) -> Resource:
        """What reports call a queue's guarantee."""
        return queue.guarantee

    def steady_share(self, queue: QueuePartition) -> Resource:
        """What a queue gets when every queue is busy."""
        return queue.guarantee

    def maximum_setting(self, queue: QueuePartition) -> str:
        """The name of the setting that makes a queue's maximum."""
        return ""

    def running_setting(self, queue: Queue | None, user: str) -> str:
        """The setting that limits the running applications of the queue, or else of the user."""
        return ""
