"""Drives masters that run task after task in a container, and so keep room that their queues are not due."""

from collections import Counter
from functools import cached_property
from weakref import WeakKeyDictionary

from mohair.model.ids import ContainerId
from mohair.model.resources import Resource
from mohair.sim.live_job import LiveJob
from mohair.sim.master_driver import MasterDriver
from mohair.sim.masters import TaskGroup


class ReusingDriver(MasterDriver):
    """Keeps a container busy when its task ends, as its shape's `repeats` and `reuse_ms` allow."""

    @cached_property
    def _repeats_left(self) -> WeakKeyDictionary[LiveJob, dict[tuple[Resource, int], int]]:
        return WeakKeyDictionary()

    def _report_exits(self, now_ms: int) -> None:
        ending, must_ask = [], dict[LiveJob, None]()
        for live, container in self._exits[now_ms]:
            if live.over or container not in live.app.containers:
                continue
            group, task = live.running[container]
            if not self._take_repeat(live, group):
                if not (following := self._next_group(live, container, now_ms)):
                    ending.append((live, container))
                    continue
                group, task, must_ask[live] = following, self._take_next(live, container, following, now_ms), None
            end_ms = now_ms + group.tasks.durations_ms[task]
            (self._exits.get(end_ms) or self._plan_exits(end_ms)).append((live, container))
        self._exits[now_ms] = ending
        # The asks must fall before any room is freed, or that might be granted for a task that has been taken.
        for live in must_ask:
            if not live.over:
                self._act(live)
        super()._report_exits(now_ms)

    def _take_repeat(self, live: LiveJob, group: TaskGroup) -> bool:
        """Take one of the repeats that a job's tasks of one size and priority share. Return False if none is left."""
        if not (shape := group.tasks.shape).repeats:
            return False
        if (kind := (shape.size, shape.priority)) not in (left := self._repeats_left.setdefault(live, {})):
            alike = (each for each in live.job.tasks if (each.shape.size, each.shape.priority) == kind)
            left[kind] = sum(each.shape.repeats * len(each.durations_ms) for each in alike)
        left[kind] -= 1
        return left[kind] >= 0

    def _next_group(self, live: LiveJob, container: ContainerId, now_ms: int) -> TaskGroup | None:
        """A group with a task that a container is young enough to take, and for which no grant is on its way."""
        shape, app = live.running[container][0].tasks.shape, live.app
        if now_ms - app.containers[container].created_ms >= shape.reuse_ms:
            return None
        coming = Counter(each.assignment.key for each in app.newly_allocated.values())
        alike = (each for each in live.plan.opened if each.tasks.shape.size == shape.size and each.tasks.shape.reuse_ms)
        return next((group for group in alike if group.waiting > coming[group.key]), None)

    def _take_next(self, live: LiveJob, container: ContainerId, group: TaskGroup, now_ms: int) -> int:
        """Finish a container's task, and return the next of a group, which it now has."""
        plan = live.plan
        plan.finish(*live.running[container])
        live.running[container], plan.due[group] = (group, task := group.take()), None
        plan.unstarted -= 1
        if not plan.unstarted:
            live.note_reason(None, now_ms)
        return task
