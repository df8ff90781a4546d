"""Applications that have a master, and their submitters. Both treat a lost call as Mohair's own client does."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from mohair.manager.core import events
from mohair.model.constraints import Cardinality, PlacementConstraint
from mohair.model.errors import (
    ApplicationNotFoundError,
    AttemptNotFoundError,
    ContainerAlreadyStartedError,
    InvalidContainerError,
    InvalidMasterRequestError,
    InvalidResourceRequestError,
    MasterNotRegisteredError,
    StandbyError,
    UnreachableError,
)
from mohair.model.ids import ApplicationId, AttemptId
from mohair.model.records import FinalStatus
from mohair.model.requests import Ask, AskKey, ExecutionType, Launch, Resize, ResizeKind, Submission
from mohair.model.resources import Resource
from tests.faults.network import Process, persist

APART = PlacementConstraint(("apart",), Cardinality(("apart",), max_count=0))
_RETYPES = {
    ExecutionType.GUARANTEED: (ResizeKind.DEMOTE_EXECUTION_TYPE, None, ExecutionType.OPPORTUNISTIC),
    ExecutionType.OPPORTUNISTIC: (ResizeKind.PROMOTE_EXECUTION_TYPE, None, ExecutionType.GUARANTEED),
}


@dataclass
class Job:
    """It is done when `tasks` containers have exited with 0. `rule` is its workers' placement constraint."""

    submission: Submission
    tasks: int
    size: Resource
    is_gang: bool
    rule: PlacementConstraint | None
    resizes: bool
    killed_after_ms: int | None
    execution_type: ExecutionType = ExecutionType.GUARANTEED
    retypes: bool = False
    id: ApplicationId | None = None
    acknowledged: bool = False
    finish_acknowledged: bool = False
    masters_started: int = 0
    done: set = field(default_factory=set)


def random_job(rng, queue):
    size, managed, is_gang = Resource(rng.choice([1024, 2048]), 1), rng.random() < 0.75, rng.random() < 0.35
    submission = Submission(
        queue=queue,
        master=Launch("true") if managed else None,
        max_attempts=rng.choice([1, 100, 100]),
        keep_containers=managed and rng.random() < 0.5,
        worker_size=size,
    )
    rule = APART if not is_gang and rng.random() < 0.4 else None
    killed_after_ms = rng.randrange(10_000) if rng.random() < 0.15 else None
    return Job(submission, rng.randint(1, 4), size, is_gang, rule, rng.random() < 0.4, killed_after_ms)


def make_opportunistic(rng, job):
    """Have a job change its containers' types, and perhaps ask for more opportunistic ones than there is room for."""
    job.retypes = not job.is_gang and rng.random() < 0.7
    if not job.is_gang and not job.rule and rng.random() < 0.8:
        job.execution_type, job.tasks = ExecutionType.OPPORTUNISTIC, job.tasks * 3


def submitter(run, job):
    manager = run.manager
    job.id = yield from persist(run, "client", manager, manager.answering(events.NewApplication()))
    run.jobs_by_id[job.id] = job
    yield from persist(run, "client", manager, manager.submitting(events.Submit(job.id, "ann", job.submission)))
    job.acknowledged = True
    if not job.submission.master:
        Master(run, job, AttemptId(job.id, 1), "client", lambda code: None)
    if job.killed_after_ms is not None:
        yield job.killed_after_ms
        with suppress(ApplicationNotFoundError):
            yield from persist(run, "client", manager, manager.answering_once_saved(job.id, events.Kill(job.id, "")))


class Master:
    def __init__(self, run, job, attempt, host, exit_with):
        self._run, self._job, self._attempt, self._host = run, job, attempt, host
        self._held, self._wanted, self._released = {}, {}, {}
        self._latest = {}  # Each held container as it was last granted or resized.
        self._ask_ids = count(1)
        self._processes = [Process(run.clock, self._live(exit_with))]

    def die(self, code):
        for process in self._processes:
            process.alive = False

    def _live(self, exit_with):
        try:
            yield from self._register(again=False)
            while not self._job.finish_acknowledged:
                try:
                    yield from self._work()
                except MasterNotRegisteredError:
                    yield from self._register(again=True)
        except AttemptNotFoundError:
            exit_with(1)
        else:
            yield self._run.rng.choice([0, 0, 2000])
            exit_with(0)

    def _register(self, again):
        manager, self._response_id = self._run.manager, 0
        event = events.RegisterMaster(self._attempt, held=dict(self._held) if again else None)
        self._unsent = list(self._wanted)
        try:
            response = yield from persist(self._run, self._host, manager, manager.answering(event))
        except InvalidMasterRequestError:  # It had got through, and the answer was lost, with what it inherits.
            self._run.checker.never_told(self._attempt)
        else:
            self._held |= {container.id: container.node for container in response.inherited}

    def _work(self):
        run, job, manager = self._run, self._job, self._run.manager
        while len(job.done) < job.tasks:
            if (lacking := job.tasks - len(job.done) - len(self._held) - sum(self._wanted.values())) > 0:
                number = next(self._ask_ids)
                key = AskKey(0, number, job.execution_type, f"gang-{number}" * job.is_gang)
                self._wanted[key] = lacking
                self._unsent.append(key)
            asks = tuple(Ask(key, job.size, self._wanted[key], rule=job.rule) for key in self._unsent)
            changes = {"asks": asks, "releases": tuple(self._released), "resizes": self._resizes()}
            event = events.Allocate(self._attempt, self._response_id, **changes)
            try:
                manager_id, answer = yield from persist(run, self._host, manager, self._allocating(event))
            except InvalidResourceRequestError:  # Too few nodes are left.
                yield 2000
                continue
            self._response_id, self._unsent = answer.response_id, []
            self._take(answer.allocation, manager_id)
            for kind, container in answer.resized:
                self._resized(kind, container)
            for _, ask in answer.rejected:
                if (left := self._wanted.pop(ask.key, 0) - ask.count) > 0:
                    self._wanted[ask.key] = left
            self._unsent = [key for key in self._unsent if key in self._wanted]
            yield 100 if answer.allocation.completed else 1000
        finish = events.FinishMaster(self._attempt, FinalStatus.SUCCEEDED)
        yield from persist(run, self._host, manager, manager.answering_once_saved(job.id, finish))
        job.finish_acknowledged = True

    def _resizes(self):
        rng, held = self._run.rng, [self._latest[each] for each in self._held if each in self._latest]
        if self._job.retypes and held and rng.random() < 0.4:
            container = rng.choice(held)
            return (Resize(container.id, container.version, *_RETYPES[container.key.execution_type]),)
        if not (self._job.resizes and held and rng.random() < 0.4):
            return ()
        container, size = rng.choice(held), Resource(rng.choice([1024, 2048, 3072]), 1)
        kind = ResizeKind.DECREASE_RESOURCE if size.fits_in(container.size) else ResizeKind.INCREASE_RESOURCE
        self._run.checker.sizes_asked.add((container.id, size))
        return (Resize(container.id, container.version, kind, size),)

    def _resized(self, kind, container):
        """Take a change but a decrease to its node, or now and then forget to."""
        run, node = self._run, self._run.nodes[container.node]
        run.checker.resized(kind, container)
        self._latest[container.id] = container
        if kind is not ResizeKind.DECREASE_RESOURCE and run.rng.random() < 0.9:
            run.network.carry(self._host, node.name, lambda: node.started_ms and node.resize(container))

    def _allocating(self, event):
        manager = self._run.manager
        return lambda reply: reply((manager.started_ms, manager.step(event)))

    def _take(self, allocation, manager_id):
        run = self._run
        run.checker.granted(allocation.granted)
        for container in allocation.granted:
            self._held[container.id], self._latest[container.id] = container.node, container
            if container.key not in self._wanted or run.rng.random() < 0.05:
                self._release(container.id)
            else:
                self._processes.append(Process(run.clock, self._start(container, manager_id)))
            if container.key in self._wanted:
                self._wanted[container.key] -= 1
        for key in {container.key for container in allocation.granted} & self._wanted.keys():
            run.checker.gang_is_whole(key, self._wanted[key], allocation.completed)
        self._wanted = {key: left for key, left in self._wanted.items() if left > 0}
        for status in allocation.completed:
            self._released.pop(status.id, None)
            if self._held.pop(status.id, None):
                run.checker.told(status)
                if status.exit_status == 0:
                    self._job.done.add(status.id)
            elif status.id.attempt == self._attempt and status.exit_status and not run.checker.was_granted(status.id):
                self._unsent = list(self._wanted)  # It was lost before we fetched it, and used up an ask.

    def _start(self, container, manager_id):
        node = self._run.nodes[container.node]
        while container.id in self._held:
            try:
                yield self._run.network.call(self._host, node, node.starting(container, manager_id))
            except (UnreachableError, StandbyError):
                yield 500
                continue
            except ContainerAlreadyStartedError:
                pass
            except InvalidContainerError:
                self._release(container.id)
            return

    def _release(self, container_id):
        if container_id in self._held:
            self._released[container_id] = None
            self._run.checker.released.add(container_id)
