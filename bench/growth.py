"""Mohair alone, as plain Python. Each figure is the CPU time of a decision after one dimension has grown tenfold,
over that before. A decision is one container ending and one being asked for, with a round of placing after each,
so nothing is batched.

Unless a row says otherwise there are 1,000 nodes of 32 GiB, and 1,000 applications in ten parents of ten leaf
queues, with containers of 1 to 8 GiB. *With room*, 80% of the memory is in use and any application may ask next.
*In a backlog* the demand is 120%, and two more containers for every application besides. Waiting asks each have
their own allocation id. *Preemption* is the time for each container that is chosen, when the first half of the
queues fill the cluster and the second half want their share.

The last seven rows have workloads of their own. Under the default scheduler, jobs of one container wait for 100 nodes,
or gangs of 1 to 8 GPUs for 800 GPUs, and a decision is one job ending and one coming. Behind a user at their limit, it
is a container of another user's later application. With gangs, ten of four containers wait for a full cluster, and it
is one starting and room being reserved for the next. Short of vcores, jobs of one container of 4 vcores wait while
every node has memory and 1 to 3 vcores free, and a decision is again one job ending and one coming. On every node, one
application's containers leave room for no more of its own but where another's run, and a decision is one of its ending.

Some costs do grow, and have no row. Reserving room for a gang that asks for GPUs, names hosts or fits nowhere goes
through every node, and so do preempting for a gang and the first plan after the nodes change. A gang that cannot start
looks at every node that has room for a member. An ask may step through the nodes if some lack memory and the rest lack
vcores. Waiting applications are tried one by one if each names or refuses different hosts, or has a placement
constraint, and a non-exclusive label with idle room is offered to each in turn.
"""

import gc
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from bench.churning import leaves, settings, traits
from bench.table import Row
from bench.workbench import Workbench
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.requests import Ask, AskKey, Submission
from mohair.model.resources import GPU, Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.engine import Scheduler
from mohair.scheduler.preemption import together
from mohair.scheduler.state import Assignment, SchedulerApp

NODE = Resource(32 * 1024, 32)
QUARTER = Resource(8 * 1024, 1)
GPU_NODE = Resource(32 * 1024, 32, ((GPU, 8),))
ONE_GPU = Resource(2048, 2, ((GPU, 1),))
FOUR_VCORES = Resource(2048, 4)
GPU_GANGS_THAT_FIT = 213
MEAN_MIB = 4608
GOAL = 1.5

Decision = Callable[[], object]


@dataclass(frozen=True)
class Shape:
    nodes: int = 1000
    queues: tuple[int, ...] = (10, 10)
    applications: int = 1000
    numbered_asks: int = 0  # That wait, in all.
    one_user: bool = False  # Who may have half of the cluster.


# What grows, from what, and to what.
STEPS = [
    ("nodes, to 10,000", Shape(), Shape(nodes=10_000)),
    ("queues, to 1,000 in three levels", Shape(), Shape(queues=(10, 10, 10))),
    ("queues, to 1,000 siblings", Shape(queues=(100,)), Shape(queues=(1000,))),
    ("applications, to 10,000", Shape(), Shape(applications=10_000)),
    ("applications in one queue, to 10,000", Shape(queues=(1,)), Shape(queues=(1,), applications=10_000)),
    (
        "applications of one user who is at their limit, to 10,000",
        Shape(queues=(1,), one_user=True),
        Shape(queues=(1,), applications=10_000, one_user=True),
    ),
    (
        "waiting asks, to 1,000 in each of 100 applications",
        Shape(applications=100, numbered_asks=10_000),
        Shape(applications=100, numbered_asks=100_000),
    ),
]


class Cluster:
    def __init__(self, policy: str, shape: Shape, preempts: bool = False) -> None:
        self.shape, self.rng, self.ids = shape, Random(0), itertools.count()
        self.scheduler = Scheduler(settings(policy, shape.queues, preempts, user_part=0.5 if shape.one_user else 1))
        for number in range(shape.nodes):
            self.scheduler.add_node(NodeId(f"node{number}", 1), f"/rack{number // 40}", NODE)
        paths = leaves(*shape.queues)
        self.apps = []
        for number in range(shape.applications):
            user = "ann" if shape.one_user else traits(number)[0]
            submission = Submission(queue=paths[number % len(paths)])
            self.apps.append(self.scheduler.admit(ApplicationId(1, number), user, (), submission))
        self.running: list[Assignment] = []

    def fill(self, apps: list[SchedulerApp], load: float, extra_each: int = 0) -> None:
        """Have all the applications ask for their part of the load before any is served."""
        each, odd = divmod(round(load * self.shape.nodes * NODE.memory_mib / MEAN_MIB), len(apps))
        for place, app in enumerate(apps):
            self.ask(app, each + (place < odd) + extra_each)
        self.running += self.scheduler.place()

    def ask(self, app: SchedulerApp, count: int) -> None:
        size = traits(app.id.number)[1]
        if self.shape.numbered_asks:
            asks = [Ask(AskKey(allocation_id=next(self.ids)), size, 1) for _ in range(count)]
        else:
            pending = app.asks.get(AskKey())
            asks = [Ask(AskKey(), size, count + (pending.count if pending else 0))]
        self.scheduler.update(app, self.scheduler.check(app, asks))

    def decide(self, count: int, backlog: bool) -> float:
        """Make so many decisions, and return the CPU time that they took."""
        running, began = self.running, time.process_time()
        for _ in range(count):
            self.scheduler.release(ended := take_any(running, self.rng))
            running += self.scheduler.place()
            self.ask(ended.app if backlog else self.rng.choice(self.apps), 1)
            running += self.scheduler.place()
        return time.process_time() - began


def decision_ratio(policy: str, shapes: list[Shape], backlog: bool, decisions: int) -> float:
    clusters = [Cluster(policy, shape) for shape in shapes]
    for cluster in clusters:
        extra = cluster.shape.numbered_asks // len(cluster.apps) or 2 * backlog
        cluster.fill(cluster.apps, 1.2 if backlog else 0.8, extra)
        cluster.decide(decisions, backlog)
    gc.collect()
    # Alternately, so that a change in the machine's speed falls on both.
    rounds = [[cluster.decide(decisions // 10, backlog) for cluster in clusters] for _ in range(10)]
    before, after = map(sum, zip(*rounds, strict=True))
    return after / before


def take_any(running: list[Assignment], rng: Random) -> Assignment:
    at = rng.randrange(len(running))
    running[at], running[-1] = running[-1], running[at]
    return running.pop()


def coming_and_going(waiting: int, gpu_gangs: bool = False, users: int = 0) -> Decision:
    """Jobs of one container, or of one gang, fill 100 nodes, so room is always reserved. One ends, and one comes."""
    scheduler, rng, numbers = Scheduler(SchedulerSettings()), Random(0), itertools.count()
    running: list[Assignment] = []  # One of each job.
    for number in range(100):
        scheduler.add_node(NodeId(f"node{number}", 1), "/rack", GPU_NODE if gpu_gangs else NODE)

    def come() -> None:
        user, size = traits(number := next(numbers))
        user = f"user{number * 7919 % users}" if users else user
        app = scheduler.admit(ApplicationId(1, number), user, (), Submission())
        ask = Ask(AskKey(gang="all"), ONE_GPU, 2 ** (number % 4)) if gpu_gangs else Ask(AskKey(), size, 1)
        scheduler.update(app, scheduler.check(app, [ask]))

    def place() -> None:
        running.extend({each.app: each for each in scheduler.place()}.values())

    def decide() -> None:
        ended = take_any(running, rng)
        for member in together(ended):
            scheduler.release(member)
        scheduler.remove(ended.app)
        place()
        come()
        place()

    for _ in range(waiting + (GPU_GANGS_THAT_FIT if gpu_gangs else 100 * NODE.memory_mib // MEAN_MIB)):
        come()
    place()
    return decide


def among_users(users: int) -> Decision:
    return coming_and_going(2 * users, users=users)


def behind_a_limit(ahead: int) -> Decision:
    """One user's applications wait at their limit. A container of another user's later one ends, and it asks again."""
    cluster = Cluster("capacity", Shape(queues=(1,), applications=ahead, one_user=True))
    cluster.fill(cluster.apps, 1.2, 2)
    cluster.running.clear()
    cluster.fill([cluster.scheduler.admit(ApplicationId(1, ahead), "bob", (), Submission(queue="root.q0"))], 0.01)
    return lambda: cluster.decide(1, backlog=True)


def waiting_gangs(nodes: int) -> Decision:
    """Ten gangs of four wait for a full cluster. Four containers end, a gang starts, and the next reserves room."""
    cluster = Cluster("capacity", Shape(nodes=nodes, queues=(1,), applications=11))
    scheduler, (filler, *others) = cluster.scheduler, cluster.apps
    scheduler.update(filler, scheduler.check(filler, [Ask(AskKey(), QUARTER, 4 * nodes)]))
    running = scheduler.place()

    def ask(app: SchedulerApp) -> None:
        scheduler.update(app, scheduler.check(app, [Ask(AskKey(gang="all"), QUARTER, 4)]))

    def decide() -> None:
        for _ in range(4):
            scheduler.release(take_any(running, cluster.rng))
        running.extend(started := scheduler.place())
        ask(started[0].app)
        running.extend(scheduler.place())

    for app in others:
        ask(app)
    return decide


def short_of_vcores(nodes: int) -> Decision:
    """Each node runs one job of 4 vcores and has 1 to 3 left, and ten more jobs wait. One ends, and one comes."""
    scheduler, rng, numbers = Scheduler(SchedulerSettings()), Random(0), itertools.count()
    for number in range(nodes):
        scheduler.add_node(NodeId(f"node{number}", 1), "/rack", Resource(NODE.memory_mib, 5 + number % 3))

    def come() -> None:
        app = scheduler.admit(ApplicationId(1, next(numbers)), "ann", (), Submission())
        scheduler.update(app, scheduler.check(app, [Ask(AskKey(), FOUR_VCORES, 1)]))

    def decide() -> None:
        scheduler.release(ended := take_any(running, rng))
        scheduler.remove(ended.app)
        running.extend(scheduler.place())
        come()
        running.extend(scheduler.place())

    for _ in range(nodes + 10):
        come()
    running = scheduler.place()
    return decide


def on_every_node(nodes: int) -> Decision:
    """One application fills all nodes but the last few, and wants more. A container of its ends, and it has another."""
    scheduler, rng = Scheduler(SchedulerSettings()), Random(0)
    array, other = (scheduler.admit(ApplicationId(1, number), "ann", (), Submission()) for number in (1, 2))
    running: list[Assignment] = []
    for app, numbers in (array, range(nodes - 3)), (other, range(nodes - 3, nodes)):
        for number in numbers:
            scheduler.add_node(NodeId(f"node{number}", 1), "/rack", Resource(2 * QUARTER.memory_mib + 1024, 3))
        scheduler.update(app, scheduler.check(app, [Ask(AskKey(), QUARTER, 2 * len(numbers))]))
        running += [each for each in scheduler.place() if each.app is array]

    def decide() -> None:
        scheduler.update(array, scheduler.check(array, [Ask(AskKey(), QUARTER, 10)]))
        scheduler.release(take_any(running, rng))
        running.extend(scheduler.place())

    return decide


# Each is made with 1,000 and with 10,000 of what grows, and makes so many decisions.
OBSTACLES = [
    ("Default scheduler, while large asks reserve room: ten times the waiting jobs, to 10,000", coming_and_going, 1000),
    ("Default scheduler, with two waiting jobs for each user: ten times the users, to 10,000", among_users, 1000),
    ("Capacity, behind a user who is at their limit: ten times their applications, to 10,000", behind_a_limit, 2000),
    ("Capacity, while gangs reserve room: ten times the nodes, to 10,000", waiting_gangs, 1000),
    (
        "Default scheduler, while gangs wait for GPUs: ten times the waiting gangs, to 10,000",
        partial(coming_and_going, gpu_gangs=True),
        300,
    ),
    ("Default scheduler, while asks are short of vcores: ten times the nodes, to 10,000", short_of_vcores, 1000),
    ("Default scheduler, while an application is on every node: ten times the nodes, to 10,000", on_every_node, 1000),
]


def obstacle_ratio(make: Callable[[int], Decision], least: int, decisions: int) -> float:
    def cost(decide: Decision, count: int) -> float:
        began = time.process_time()
        for _ in range(count):
            decide()
        return time.process_time() - began

    pair = make(least), make(10 * least)
    for decide in pair:
        cost(decide, decisions)
    gc.collect()
    rounds = [[cost(decide, decisions // 10) for decide in pair] for _ in range(10)]
    before, after = map(sum, zip(*rounds, strict=True))
    return after / before


def preemption_cost(policy: str, shape: Shape) -> float:
    cluster = Cluster(policy, shape, preempts=True)
    paths = leaves(*shape.queues)
    early = set(paths[: len(paths) // 2])
    cluster.fill([each for each in cluster.apps if each.queue.spec.path in early], 1.1)
    cluster.fill([each for each in cluster.apps if each.queue.spec.path not in early], 0.5)
    gc.collect()
    began = time.process_time()
    cluster.scheduler.preempt()
    return (time.process_time() - began) / len(cluster.scheduler.preemption.warned)


def measure(bench: Workbench) -> Iterator[Row]:
    def sized(shape: Shape) -> Shape:
        return replace(shape, nodes=shape.nodes // 10) if bench.quick else shape

    for policy in ("capacity", "fair"):
        for grown, *shapes in STEPS[:1] if bench.quick else STEPS:
            if shapes[0].one_user and policy == "fair":  # It has no such limit.
                continue
            for backlog in (True,) if shapes[0].numbered_asks or shapes[0].one_user else (False, True):
                ratio = decision_ratio(policy, [*map(sized, shapes)], backlog, 500 if bench.quick else 8000)
                state = "in a backlog" if backlog else "with room"
                yield Row(f"{policy.title()} {state}: ten times the {grown}", ratio, goal_figure=GOAL)
        before, after = (preemption_cost(policy, sized(Shape(nodes=nodes))) for nodes in (1000, 10_000))
        yield Row(f"{policy.title()} preemption: ten times the nodes, to 10,000", after / before, goal_figure=GOAL)
    for name, make, decisions in OBSTACLES:
        ratio = obstacle_ratio(make, 100, 10) if bench.quick else obstacle_ratio(make, 1000, decisions)
        yield Row(name, ratio, goal_figure=GOAL)
