"""A manager under Capacity has 5,000 nodes that each run a job, 100,000 waiting jobs, a million in its history, and
2,000 queues with three users each. The small cluster has a hundredth of each. The store is written directly, the
manager recovers from it, and the nodes are played in the manager's process.

Each command is a fresh process. A time is the best of three, or of fewer if they take over a second together.

The floor of a feature whose answer does not grow is its time on the small cluster. One that lists a hundred times as
much has more: the time that Python's `json` takes to write and read the same records. The goal is three times the
floor. *Held* is the most processor time that the manager spent between two turns of its event loop, and so the
longest that a heartbeat could wait. Its goal is 100 ms.
"""

import asyncio
import contextlib
import http.client
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from google.protobuf.json_format import MessageToDict

from bench.large_cluster import STARTED_MS, Reading, Size, fill, queue_file, queue_path
from bench.table import rounded
from bench.workbench import Workbench
from mohair import Job, connect
from mohair.client import ClusterClient
from mohair.config.discovery import read_endpoints
from mohair.model.ids import ApplicationId
from mohair.net.session import Session
from mohair.wire import calls
from tests.support import Mohair
from tests.web.support import Web

HEADER = (
    "| Measure | Small (ms) | Floor (ms) | Large (ms) | Times the floor | Held (ms) | Met |\n"
    "|---|--:|--:|--:|--:|--:|---|"
)
MOST_TIMES, MOST_HELD_MS = 3, 100
REST = "/ws/v1/cluster"
KILLED = 100


class Feature(NamedTuple):
    """Something that a user does. If its answer grows with the cluster, `records` gives that as plain values."""

    title: str
    run: Callable[[], object]
    records: Callable[[], object] | None = None


class Timing(NamedTuple):
    ms: float
    held_ms: float
    json_ms: float = 0


class ScaleRow(NamedTuple):
    title: str
    small: Timing
    large: Timing
    growth: float

    def __str__(self) -> str:
        floor_ms = self.small.ms + self.small.json_ms * self.growth
        times = self.large.ms / floor_ms
        figures = " | ".join(map(rounded, (self.small.ms, floor_ms, self.large.ms, times, self.large.held_ms)))
        is_met = times <= MOST_TIMES and self.large.held_ms <= MOST_HELD_MS
        return f"| {self.title} | {figures} | {'yes' if is_met else '**no**'} |"


class Cluster:
    """A running manager of some size, and the ways in which users reach it."""

    def __init__(self, directory: Path, size: Size, read: Callable[[], Reading]) -> None:
        self.directory, self.size, self.read = directory, size, read
        self.conf = directory / "manager" / "conf"
        self.mohair = Mohair(directory, MOHAIR_HOME=str(directory / "home"), HADOOP_CONF_DIR=str(self.conf))
        self.web = Web.of(self.conf).address
        self.waiting = ApplicationId(STARTED_MS, size.applications)
        self.ended = ApplicationId(STARTED_MS, 1)

    def command(self, line: str, grows: bool = False) -> Feature:
        words = self._filled(line).split()
        records = partial(self.mohair.json, *(word for word in words if word != "--json"))
        run = partial(self.mohair, *words, stdout=subprocess.DEVNULL)
        return Feature(f"`mohair {line}`", run, records if grows else None)

    def yarn(self, line: str, records: Callable[[], object] | None = None) -> Feature:
        words = [sys.executable, "-m", "mohair.yarn_cli", *self._filled(line).split()]
        options = {"env": self.mohair.env, "stdout": subprocess.DEVNULL, "check": True}
        return Feature(f"`yarn {line}`", partial(subprocess.run, words, **options), records)

    def completion(self, line: str) -> Feature:
        words = {"_MOHAIR_COMPLETE": "bash_complete", "COMP_WORDS": f"mohair {line} "}
        words["COMP_CWORD"] = str(1 + len(line.split()))

        def run() -> None:
            assert self.mohair(env=words).stdout.strip()

        return Feature(f"Tab after `mohair {line}`", run)

    def http(self, path: str, grows: bool = False) -> Feature:
        def get(is_kept: bool = False) -> bytes:
            with contextlib.closing(http.client.HTTPConnection(self.web)) as connection:
                connection.request("GET", self._filled(path))
                reply = connection.getresponse()
                assert reply.status == 200, reply.read()
                while not is_kept and reply.read(1 << 20):
                    pass
                return reply.read()

        return Feature(f"`GET {path}`", get, (lambda: json.loads(get(True))) if grows else None)

    def _filled(self, text: str) -> str:
        """Put this cluster's own ids in place of the words that stand for them."""
        text = text.replace("WAITING_ID", str(self.waiting)).replace("ENDED_ID", str(self.ended))
        text = text.replace("WAITING_NUMBER", str(self.waiting.number))
        return text.replace("QUEUE", queue_path(0)).replace("NODE", "127.1.0.1:1")


def commands(cluster: Cluster) -> Iterator[Feature]:
    for line in (
        *("apps --limit 100", "apps --state waiting --limit 100", "apps --user user1", "apps --queue QUEUE"),
        *("apps --since 1s", "status WAITING_NUMBER", "status 1", "why WAITING_ID"),
    ):
        yield cluster.command(line)
    for line in (
        *("apps --state running", "apps --state waiting", "apps --state waiting --json", "apps", "why", "top --once"),
        *("nodes", "queues", "usage"),
    ):
        yield cluster.command(line, grows=True)
    listed = {name: partial(cluster.mohair.json, name) for name in ("nodes", "queues")}
    for line in ("why", "kill"):
        yield cluster.completion(line)
    yield cluster.completion("drain")._replace(records=listed["nodes"])
    yield cluster.completion("apps --queue")._replace(records=listed["queues"])
    yield cluster.yarn("application -status WAITING_ID")
    yield cluster.yarn("queue -status QUEUE")
    yield cluster.yarn("application -list", partial(cluster.mohair.json, "apps", "--state=waiting"))
    yield cluster.yarn("node -list", listed["nodes"])
    yield cluster.yarn("queue -list all", listed["queues"])


def python(cluster: Cluster, stack: contextlib.ExitStack) -> Iterator[Feature]:
    client, connection = stack.enter_context(ClusterClient(cluster.conf)), stack.enter_context(connect(cluster.conf))
    yield Feature("`Application.status()`", connection.application(cluster.waiting).status)
    yield Feature("`ClusterClient.application(ID)`", partial(client.application, cluster.waiting))
    yield Feature("`ClusterClient.applications(limit=100)`", partial(client.applications, limit=100))
    yield Feature("`ClusterClient.queue(QUEUE)`", partial(client.queue, queue_path(0)))
    for method in client.waiting, client.nodes, client.queue:
        yield Feature(f"`ClusterClient.{method.__name__}()`", method, lambda m=method: msgspec.to_builtins(m()))
    job = Job(["true"], queue=queue_path(0), memory="8 GiB")
    yield Feature("`submit` and `kill`", lambda: connection.submit(job).kill())


def rpc(cluster: Cluster) -> Iterator[Feature]:
    def call(title: str, method: calls.Call, grows: bool = False, **fields: object) -> Feature:
        async def once() -> object:
            with contextlib.closing(Session(read_endpoints(cluster.conf), None)) as session:
                return await session.manager.call(method, method.request(**fields))

        def records() -> object:
            return MessageToDict(asyncio.run(once()))

        return Feature(f"`{method.name}`{title}", lambda: asyncio.run(once()), records if grows else None)

    yield call("", calls.METRICS)
    yield call(", 100", calls.APPLICATIONS, limit=100)
    yield call(", by a tag", calls.APPLICATIONS, applicationTags=["rare"], application_states=["ACCEPTED", "RUNNING"])
    yield call(", the root alone", calls.QUEUE, queueName="root")
    yield call(", a leaf's applications", calls.QUEUE, queueName=queue_path(0), includeApplications=True)
    yield call(", unfinished", calls.APPLICATIONS, True, application_states=["ACCEPTED", "RUNNING"])
    yield call(", all", calls.QUEUE, True, queueName="root", includeChildQueues=True, recursive=True)
    yield call("", calls.NODES, True)
    yield call("", calls.QUEUE_RIGHTS, True)


def web(cluster: Cluster) -> Iterator[Feature]:
    for path in ("metrics", "appstatistics", "apps?limit=100", "apps?user=user1", "apps/WAITING_ID", "nodes?limit=50"):
        yield cluster.http(f"{REST}/{path}")
    for path in ("apps?states=ACCEPTED,RUNNING", "nodes", "scheduler"):
        yield cluster.http(f"{REST}/{path}", grows=True)
    yield from map(cluster.http, ("/health", "/metrics", "/cluster", "/cluster/apps", "/cluster/apps?show=unfinished"))
    yield from map(cluster.http, ("/cluster/apps?queue=QUEUE", "/cluster/apps?q=ENDED_ID", "/cluster/app/WAITING_ID"))
    yield from map(cluster.http, ("/cluster/nodes", "/cluster/nodes/NODE", "/cluster/scheduler", "/cluster/usage"))


def changes(cluster: Cluster) -> Iterator[Feature]:
    (cluster.directory / "proposed.xml").write_text(queue_file(cluster.size, weight=2))
    for action in "check", "diff", "apply":
        yield cluster.command(f"queues {action} proposed.xml")._replace(records=partial(cluster.mohair.json, "queues"))
    numbers = map(str, itertools.count(cluster.waiting.number - 1, -1))
    yield Feature(f"`mohair kill` of {KILLED}", lambda: cluster.mohair("kill", *itertools.islice(numbers, KILLED)))


def features(cluster: Cluster, stack: contextlib.ExitStack) -> list[Feature]:
    return [*commands(cluster), *python(cluster, stack), *rpc(cluster), *web(cluster), *changes(cluster)]


def elapsed_ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def timed(cluster: Cluster, feature: Feature, with_floor: bool) -> Timing:
    times: list[float] = []
    cluster.read()
    while len(times) < 3 and sum(times) < 1000:
        times.append(elapsed_ms(feature.run))
    timing = Timing(min(times), cluster.read().held_ms)
    if with_floor and feature.records:
        records = feature.records()
        return timing._replace(json_ms=min(elapsed_ms(lambda: json.loads(json.dumps(records))) for _ in range(3)))
    return timing


@contextlib.contextmanager
def running(directory: Path, scale: float, module: str = "bench.large_cluster") -> Iterator[Callable[[], Reading]]:
    """Start a manager on a filled directory, and give the way to read it. The first two readings are of its start."""
    command, unasked = [sys.executable, "-m", module, str(directory), str(scale)], iter((True, True))
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (directory / "log").open("w") as log, subprocess.Popen(command, stderr=log, **options) as process:

        def read() -> Reading:
            if not next(unasked, False):
                print(file=process.stdin, flush=True)
            return Reading(*json.loads(process.stdout.readline()))

        try:
            yield read
        finally:
            process.kill()


def timings(directory: Path, scale: float, with_floors: bool) -> Iterator[tuple[str, Timing]]:
    fill(directory, size := Size.of(scale))
    with running(directory, scale) as read, contextlib.ExitStack() as stack:
        yield "A manager's restart, until it answers", Timing(read().busy_ms, 0)
        yield "Its nodes join, and are given jobs", Timing(*read())
        cluster = Cluster(directory, size, read)
        cluster.http("/health").run()  # The first request loads the web stack.
        for feature in features(cluster, stack):
            yield feature.title, timed(cluster, feature, with_floors)


def measure(bench: Workbench) -> Iterator[ScaleRow]:
    small_scale, scale = (0.005, 0.01) if bench.quick else (0.01, 1)
    small = dict(timings(bench.directory("scale"), small_scale, with_floors=True))
    for title, large in timings(bench.directory("scale"), scale, with_floors=False):
        yield ScaleRow(title, small[title], large, scale / small_scale)
