"""Groups the waiting applications that starve alike, so that a round of preemption need look at only the first of each.

They hold nothing, and ask for the same gangs, and for single containers of the same kinds of resource. One joins its
group only once its own time of starvation tells no more than the group's, which then stands for it.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable

from mohair.model.resources import NOTHING
from mohair.scheduler.allocator.demands import places_of
from mohair.scheduler.sizing import AMPLE
from mohair.scheduler.state import AppPartition, QueuePartition, total_asked
from mohair.scheduler.tracker import Tracker

Since = dict[object, int]  # When each leaf, application or group that starves began to.


class Group:
    """Its `members` are in order of arrival. They ask for nothing unless their leaf is allowed `least_mib` more."""

    def __init__(self, key: object, first: AppPartition) -> None:
        self.key = key
        self.members: list[AppPartition] = []
        self.least_mib = -AMPLE if first.asks else min(gang.total.memory_mib for gang in first.gangs.values())


class Alike(Tracker):
    """`filed` has every waiting application, with its group or None."""

    def __init__(self) -> None:
        super().__init__()
        self.groups: defaultdict[QueuePartition, dict[object, Group]] = defaultdict(dict)
        self.alone: defaultdict[QueuePartition, dict[AppPartition, None]] = defaultdict(dict)

    def single_out(self, app_parts: Iterable[AppPartition], since_ms: Since) -> None:
        """Take applications out of their groups, each with the group's time. Forget those that no longer wait."""
        for app_part in app_parts:
            leaf = app_part.leaf
            if group := self.filed.pop(app_part, None):
                del group.members[bisect_left(group.members, _serial(app_part), key=_serial)]
                if group in since_ms:
                    since_ms[app_part] = since_ms[group]
                if not group.members:
                    del self.groups[leaf][group.key]
            if app_part.pending_mib:
                self.filed[app_part] = self.alone[leaf][app_part] = None
            else:
                self.alone[leaf].pop(app_part, None)

    def gather(self, app_part: AppPartition, since_ms: Since, is_settled: Callable[[int], bool]) -> None:
        """Put an application into its group, if their times are the same, or both such that they no longer matter."""
        leaf, key, own_ms = app_part.leaf, _key(app_part), since_ms.get(app_part)
        if not (group := self.groups[leaf].get(key)):
            group = self.groups[leaf][key] = Group(key, app_part)
            since_ms |= {} if own_ms is None else {group: own_ms}
        elif (theirs_ms := since_ms.get(group)) != own_ms and not all(
            each is not None and is_settled(each) for each in (own_ms, theirs_ms)
        ):
            return
        insort(group.members, app_part, key=_serial)
        self.filed[app_part] = group
        del self.alone[leaf][app_part]


def _key(app_part: AppPartition) -> object:
    kinds = total_asked(app_part.asks).combine(NOTHING, lambda amount, _: min(amount, 1))
    gangs = [
        tuple([(ask.size, count, ask.spread, places_of(ask), tuple(ask.preferred)) for ask, count in gang.members])
        for gang in app_part.gangs.values()
    ]
    return kinds, *gangs


def _serial(app_part: AppPartition) -> int:
    return app_part.app.serial
