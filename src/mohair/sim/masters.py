"""What each kind of master asks for, and when. These know nothing of the manager."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush

from mohair.model.requests import Ask, AskKey
from mohair.sim.workload import JobKind, RecordedJob, Tasks, TraceJob


class TaskGroup:
    """A job's tasks of one shape, which are asked for under one key and run in their order."""

    __slots__ = ("again", "key", "next", "tasks")

    def __init__(self, tasks: Tasks, number: int, gang: str) -> None:
        self.tasks = tasks
        self.key = AskKey(tasks.shape.priority, number, tasks.shape.execution_type, gang)
        self.next = 0
        self.again: deque[int] | None = None

    @property
    def waiting(self) -> int:
        return len(self.tasks.durations_ms) - self.next + len(self.again or ())

    def take(self) -> int:
        if self.again:
            return self.again.popleft()
        self.next += 1
        return self.next - 1

    def take_many(self, count: int) -> Sequence[int]:
        if self.again:
            return [self.take() for _ in range(count)]
        self.next += count
        return range(self.next - count, self.next)

    def put_back(self, task: int) -> None:
        self.again = self.again or deque()
        self.again.append(task)

    def asks(self, count: int, racks: Mapping[str, str]) -> Iterator[Ask]:
        """The asks for `count` tasks. Only a task's first run prefers its host, if the cluster has it."""
        size = self.tasks.shape.size
        if self.tasks.hosts and not self.next:
            hosts = [host for host in self.tasks.hosts if host in racks]
            for location, wanted in Counter([*hosts, *(racks[host] for host in hosts)]).items():
                yield Ask(self.key, size, wanted, location)
        yield Ask(self.key, size, count)


class MasterModel:
    """A master that asks for everything at once, and ends with its last task.

    `due` has the groups whose count the manager is to be told. `unfinished` counts the tasks of those that have been
    opened, and `unstarted` the ones among them that have no container.
    """

    restarts_whole = False
    heeds_each_end = False  # Or else `finish_many` may be told of them when the last has come.

    def __init__(self, job: TraceJob) -> None:
        gang = "gang" if self.restarts_whole else ""
        self.groups = [TaskGroup(tasks, number, gang) for number, tasks in enumerate(job.tasks)]
        self.opened: list[TaskGroup] = []
        self.due: dict[TaskGroup, None] = {}
        self.unfinished = self.unstarted = 0
        self._job = job
        self._closed = deque(sorted(self.groups, key=self._order))

    def advance(self, now_ms: int) -> None:
        """Open the groups whose time has come."""
        while self._closed and self._may_open(self._closed[0], now_ms):
            self._open(self._closed.popleft())

    def finish(self, group: TaskGroup, task: int) -> bool:
        """Note that a task has finished, and return whether the master now has something to do."""
        return self.finish_many(1)

    def finish_many(self, count: int) -> bool:
        self.unfinished -= count
        return not self.unfinished

    def lose(self, group: TaskGroup, task: int) -> None:
        """Note that a task was lost, so that it runs again in full."""
        group.put_back(task)
        self.due[group] = None
        self.unstarted += 1

    def is_done(self, now_ms: int) -> bool:
        return not self.unfinished and not self._closed

    def next_ms(self) -> int | None:
        """When the master next has something to do, whatever else happens."""
        return None

    def _open(self, group: TaskGroup) -> None:
        self.opened.append(group)
        self.due[group] = None
        self.unfinished += group.waiting
        self.unstarted += group.waiting

    def _order(self, group: TaskGroup) -> int:
        return 0

    def _may_open(self, group: TaskGroup, now_ms: int) -> bool:
        return True


class MapReduceMaster(MasterModel):
    """A master that asks for the reduces when the last map has finished. Any task that is not a reduce is a map."""

    def _order(self, group: TaskGroup) -> int:
        return group.tasks.shape.reduces

    def _may_open(self, group: TaskGroup, now_ms: int) -> bool:
        return not self.unfinished or self._order(group) == self._order(self.opened[-1])


class DagMaster(MasterModel):
    """A master that asks for each task when its delay has passed. The trace has no edges."""

    def next_ms(self) -> int | None:
        return self._job.submit_ms + self._order(self._closed[0]) if self._closed else None

    def _order(self, group: TaskGroup) -> int:
        return group.tasks.shape.delay_ms

    def _may_open(self, group: TaskGroup, now_ms: int) -> bool:
        return self._job.submit_ms + self._order(group) <= now_ms


class StreamMaster(MasterModel):
    """A master that asks again for each task that ends, until the job's end."""

    heeds_each_end = True

    def finish(self, group: TaskGroup, task: int) -> bool:
        self.lose(group, task)
        return True

    def is_done(self, now_ms: int) -> bool:
        return now_ms >= self._job.end_ms

    def next_ms(self) -> int:
        return self._job.end_ms


class GangMaster(MasterModel):
    """A master whose tasks start together. If one is lost, all that are unfinished start again."""

    restarts_whole = True


class RecordedMaster(MasterModel):
    """A master that asks for each group a delay after so many of its tasks have ended, and lingers after the last."""

    heeds_each_end = True

    def __init__(self, job: RecordedJob) -> None:
        super().__init__(job)
        self._linger_ms = job.linger_ms
        self._finished = 0
        self._delayed: list[tuple[int, int]] = []  # A heap of times, and the groups to open then.
        self._end_ms: int | None = None

    def advance(self, now_ms: int) -> None:
        while self._has_next():
            group = self._closed.popleft()
            heappush(self._delayed, (now_ms + group.tasks.shape.delay_ms, group.key.allocation_id))
        while self._delayed and self._delayed[0][0] <= now_ms:
            self._open(self.groups[heappop(self._delayed)[1]])
        if self._end_ms is None and self._has_run_all():
            self._end_ms = now_ms + self._linger_ms

    def finish(self, group: TaskGroup, task: int) -> bool:
        self._finished += 1
        return super().finish(group, task) or self._has_next()

    def is_done(self, now_ms: int) -> bool:
        return self._has_run_all() and (not self._linger_ms or (self._end_ms is not None and self._end_ms <= now_ms))

    def next_ms(self) -> int | None:
        return self._delayed[0][0] if self._delayed else self._end_ms

    def _order(self, group: TaskGroup) -> int:
        return group.tasks.shape.after_tasks

    def _has_next(self) -> bool:
        return bool(self._closed) and self._order(self._closed[0]) <= self._finished

    def _has_run_all(self) -> bool:
        return not (self.unfinished or self._closed or self._delayed)


_MODELS: dict[JobKind, type[MasterModel]] = {
    JobKind.MAPREDUCE: MapReduceMaster,
    JobKind.DAG: DagMaster,
    JobKind.STREAM: StreamMaster,
    JobKind.GANG: GangMaster,
}


def master_of(job: TraceJob) -> MasterModel:
    return RecordedMaster(job) if isinstance(job, RecordedJob) else _MODELS[job.kind](job)
