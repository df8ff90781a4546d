"""Everything that the scheduler remembers from one search to the next, and what makes it forget.

    Cached          Meaning                                           Reset by
    limits_valid    The queues' guarantees, maximums and user limits  invalidate_limits
                    match the nodes and the queue file.
    search_done     Another search would find nothing.                invalidate, invalidate_app, request_search
    needs_mib       Nothing in this `Schedulable` can be served until invalidate, and invalidate_app for the
                    one node has so much memory free.                 application and the queues above it
    `derived`       Figures and texts that follow from the state.     invalidate, invalidate_app
    `roomy`         The only nodes that may have room for a size      invalidate_limits; note_less_on_node adds
                    beside an application's own containers.           a node
    summary         The easiest demands in a `Schedulable`.           invalidate_app, forget_summaries
    `newcomers`     Nothing has changed since the last search, but    All that reset `search_done`
                    that these have begun to ask.
    `tracker`       What preemption keeps of each that waits.         invalidate_app
    `settled`       No gang in this leaf may reserve under a limit.   invalidate, invalidate_app

Other modules read these, and change them only through the methods here. The rule for callers: a change to what one
application uses, reserves or asks for is `invalidate_app`. One that can lift a limit or end a wait elsewhere is
`invalidate`. More free room needs neither, since `needs_mib` is compared with the free room at each search.

Benchmarks that need them: `search_done`, churn at load 0.9; `needs_mib`, Fair's churn at load 1.2, which would cost
three times as much; `roomy`, an array that runs on each of 1,000 nodes and wants more.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, TypeVar

from mohair.model.ids import ApplicationId
from mohair.model.resources import Resource
from mohair.scheduler.schedulable import Schedulable
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import AppPartition, Assignment, Queue, QueuePartition, SchedulerApp, SchedulerNode, User
from mohair.scheduler.tracker import Tracker

MORE_THAN_ANY_NODE: Final = AMPLE  # As a need: free room alone will not help.

_FEW_APPS = 16  # So few are as soon tried as told apart.

T = TypeVar("T")


class SearchCache:
    def __init__(self) -> None:
        self.limits_valid = False
        self.limits_lag = False  # They count as valid, though `limit_pacing` has put off a change to them.
        self.search_done = False
        self.keeps_summaries = False  # Until one may have been made, none need be forgotten.
        self.remembered: dict[Schedulable, None] = {}  # All whose `needs_mib` may be above zero.
        self.roomy: dict[AppPartition, dict[Resource, dict[SchedulerNode, None]]] = {}
        self.settled: set[QueuePartition] = set()
        self.changed_apps: dict[ApplicationId, None] | None = None  # For the manager's index, if it has one.
        self.newcomers: list[AppPartition] | None = None
        self.tracker: Tracker | None = None
        self._derived: dict[object, Any] = {}
        self._invalidates_on_release = False

    def remember_limits(self, lag: bool = False) -> None:
        self.limits_valid, self.limits_lag = True, lag

    def remember_search(self) -> None:
        self.search_done = True
        self.newcomers = []

    def remember_newcomers(self, earlier: list[AppPartition] | None, app: SchedulerApp) -> None:
        """Note that an application has begun to ask, and that nothing else has changed since `newcomers` was read."""
        self.newcomers = None if earlier is None or len(earlier) > _FEW_APPS else [*earlier, *app.partitions.values()]

    def remember_summaries(self) -> None:
        self.keeps_summaries = True

    def remember_need(self, member: Schedulable, needs_mib: int) -> None:
        """Record that nothing in a queue or an application can be served until one node has so much memory free."""
        member.needs_mib = needs_mib
        if needs_mib:
            self.remembered[member] = None

    def remember_roomy(self, app_part: AppPartition, size: Resource, nodes: Iterable[SchedulerNode]) -> None:
        self.roomy.setdefault(app_part, {})[size] = dict.fromkeys(nodes)

    def forget_roomy(self, app_part: AppPartition, size: Resource, nodes: Iterable[SchedulerNode]) -> None:
        """Note that an application's own containers leave these nodes no room for a size."""
        for node in nodes:
            del self.roomy[app_part][size][node]

    def note_less_on_node(self, app_part: AppPartition, node: SchedulerNode) -> None:
        """Note that an application holds less on a node."""
        for nodes in self.roomy.get(app_part, {}).values():
            nodes[node] = None

    def forget_app(self, app_part: AppPartition) -> None:
        self.roomy.pop(app_part, None)

    def track(self, tracker: Tracker, root: Queue) -> None:
        """Tell a tracker of every change from now on, in place of any other. At first all that wait have changed."""
        if tracker is not self.tracker:
            self.tracker = tracker
            for queue in root.partitions.values():
                for app_part in queue.all_apps():
                    tracker.note_change(app_part)

    def set_apart(self, user: User) -> None:
        """Have summaries tell a user's demands from the rest, since a limit has stopped them that does not stop all."""
        if not user.is_set_apart and len(user.apps) > _FEW_APPS:
            user.is_set_apart = True
            self.forget_summaries(user.apps)

    def note_exempt(self, app: SchedulerApp) -> None:
        """Have summaries tell an application's demands from the rest, since a reservation lets it in by name."""
        if not app.was_exempt:
            app.was_exempt = True
            self.forget_summaries(app.partitions.values())

    def forget_summaries(self, app_parts: Iterable[AppPartition]) -> None:
        for app_part in app_parts:
            _forget_summaries(app_part)

    def forget_derived(self) -> None:
        """Note a change that bears on explanations, and on no search."""
        self._derived.clear()

    def derived(self, key: object, compute: Callable[[], T]) -> T:
        """A value that is computed once until the state next changes. It keeps a pass over many applications linear."""
        if key not in self._derived:
            self._derived[key] = compute()
        value: T = self._derived[key]
        return value

    def note_change(self, app_id: ApplicationId) -> None:
        """Note a change to an application that no search depends on."""
        if self.changed_apps is not None:
            self.changed_apps[app_id] = None

    def request_search(self) -> None:
        """Note that a search may now find something, although every need still holds."""
        self.search_done, self.newcomers = False, None

    def invalidate_limits(self) -> None:
        """Note that the nodes or the queues have changed. The rest is forgotten when the limits are recomputed."""
        self.limits_valid = self.limits_lag = False
        self.roomy.clear()

    def invalidate(self) -> None:
        """Forget all that searches have learnt, after a change that may help anyone."""
        for member in self.remembered:
            member.needs_mib = 0
        self.remembered.clear()
        self.settled.clear()
        self.newcomers = None
        self._derived.clear()
        self.search_done = self._invalidates_on_release = False

    def invalidate_app(self, app_part: AppPartition) -> None:
        """Forget what searches have learnt of one application, and of the queues above it."""
        self.search_done = False
        self.newcomers = None
        if self.changed_apps is not None:
            self.changed_apps[app_part.app.id] = None
        if self._derived:
            self._derived.clear()
        leaf = app_part.leaf
        if self.keeps_summaries:
            _forget_summaries(app_part)
        if self.tracker is not None:
            self.tracker.note_change(app_part)
        if self.settled:
            self.settled.difference_update(leaf.queue.partitions.values())
            for queue in leaf.ancestry[1:]:
                if queue.bounded:
                    self.settled.clear()
        if self.remembered:
            _forget_needs(app_part, leaf.ancestry)
            for other in leaf.queue.partitions.values():  # Users' limits depend on who is active under any label.
                if other is not leaf and other.needs_mib:
                    _forget_needs(other, other.ancestry[1:])

    def invalidate_on_release(self) -> None:
        """Note that a limit was measured against the cluster's free room, so that any release may lift it."""
        self._invalidates_on_release = True

    def note_release(self, assignment: Assignment) -> None:
        """Forget what a release may change in other queues, whose masters may be waiting for this one to go."""
        if self._invalidates_on_release or assignment.ask.for_master:
            self.invalidate()


def _forget_summaries(app_part: AppPartition) -> None:
    member: Schedulable = app_part
    for queue in app_part.leaf.ancestry:
        if member.summary is not None:
            queue.waiting.forget_summary(member)
        member = queue
    if app_part.gangs and (gangs := app_part.leaf.gangs):
        for gang in app_part.gangs.values():
            gangs.forget_summary(gang)


def _forget_needs(member: Schedulable, above: Sequence[QueuePartition]) -> None:
    for queue in above:
        if member.needs_mib:
            member.needs_mib = 0
            if member.rank is not None:
                queue.waiting.put(member)  # Its block has a least need of its own.
        member = queue
    member.needs_mib = 0
