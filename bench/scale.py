"""With `--size 1`, a manager under Capacity has 5,000 nodes that each run a job, 100,000 waiting jobs, a million in its
history, and 2,000 queues with three users each. The default is a tenth of each, and the small cluster has a hundredth.
The store is written directly, the manager recovers from it, and the nodes are played in the manager's process. The
history is not in the totals of usage, which the part `usage` measures.

Each command is a fresh process. A time is the best of three, or of fewer if they take over a second together. The two
rows on the restart are the manager's processor time.

The floor of a feature whose answer does not grow is its time on the small cluster. For one that must read or list more
on a larger cluster, the bare work is added: Python's `json` writing and reading the same records, or SQLite and `json`
reading the same rows. That is measured on the small cluster, and multiplied. The goal is three times the floor.

*Held* is the most processor time that the manager spent between two turns of its event loop, and so about the longest
that a heartbeat could wait. Its goal is 100 ms.
"""

import asyncio
import contextlib
import http.client
import itertools
import json
import sqlite3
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
from mohair.broker import Broker
from mohair.client import ClusterClient
from mohair.config.discovery import read_endpoints
from mohair.model.ids import ApplicationId
from mohair.net.session import Session
from mohair.store.state_dir import StateDir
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


SEARCH = "SELECT count(*) FROM applications NOT INDEXED WHERE instr(searched, x'00')"
SAVED = """
    SELECT report, attempts, submission, standing, value FROM submissions JOIN applications USING (cluster, number)
    JOIN standings USING (cluster, number) JOIN job_data USING (cluster, number) WHERE name = CAST('spec' AS BLOB)"""


class Feature(NamedTuple):
    """Something that a user does. If its work grows with the cluster, `bare_ms` times the least that it must do."""

    title: str
    run: Callable[[], object]
    bare_ms: Callable[[], float] | None = None


class Timing(NamedTuple):
    ms: float
    held_ms: float
    bare_ms: float = 0


class ScaleRow(NamedTuple):
    title: str
    small: Timing
    large: Timing
    growth: float

    def __str__(self) -> str:
        floor_ms = self.small.ms + self.small.bare_ms * self.growth
        times = self.large.ms / floor_ms
        figures = " | ".join(map(rounded, (self.small.ms, floor_ms, self.large.ms, times, self.large.held_ms)))
        is_met = times <= MOST_TIMES and self.large.held_ms <= MOST_HELD_MS
        return f"| {self.title} | {figures} | {'yes' if is_met else '**no**'} |"


def elapsed_ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


def as_json(records: Callable[[], object]) -> Callable[[], float]:
    """The bare work of an answer, which `records` gives as plain values."""

    def bare_ms() -> float:
        answer = records()
        return min(elapsed_ms(lambda: json.loads(json.dumps(answer))) for _ in range(3))

    return bare_ms


def query_ms(directory: Path, query: str) -> float:
    """The time to run a query on a manager's store, and to decode the JSON that it gives."""
    with contextlib.closing(sqlite3.connect(StateDir(directory / "manager").database)) as db:

        def read() -> object:
            return [json.loads(cell) for row in db.execute(query) for cell in row if isinstance(cell, bytes)]

        return min(elapsed_ms(read) for _ in range(3))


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
        run = partial(self.mohair, *words, stdout=subprocess.DEVNULL)
        return Feature(f"`mohair {line}`", run, self.listed(*words) if grows else None)

    def listed(self, *words: str) -> Callable[[], float]:
        """The bare work of what a command lists."""
        return as_json(partial(self.mohair.json, *words))

    def yarn(self, line: str, bare_ms: Callable[[], float] | None = None) -> Feature:
        words = [sys.executable, "-m", "mohair.yarn_cli", *self._filled(line).split()]
        options = {"env": self.mohair.env, "stdout": subprocess.DEVNULL, "check": True}
        return Feature(f"`yarn {line}`", partial(subprocess.run, words, **options), bare_ms)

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

        return Feature(f"`GET {path}`", get, as_json(lambda: json.loads(get(True))) if grows else None)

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
        *("nodes", "queues"),
    ):
        yield cluster.command(line, grows=True)
    yield cluster.command("usage", grows=True)
    listed = {name: cluster.listed(name) for name in ("nodes", "queues")}
    for line in ("why", "kill"):
        yield cluster.completion(line)
    yield cluster.completion("drain")._replace(bare_ms=listed["nodes"])
    yield cluster.completion("apps --queue")._replace(bare_ms=listed["queues"])
    yield cluster.yarn("application -status WAITING_ID")
    yield cluster.yarn("queue -status QUEUE")
    yield cluster.yarn("application -list", cluster.listed("apps", "--state=waiting"))
    yield cluster.yarn("node -list", listed["nodes"])
    yield cluster.yarn("queue -list all", listed["queues"])


def python(cluster: Cluster, stack: contextlib.ExitStack) -> Iterator[Feature]:
    client, connection = stack.enter_context(ClusterClient(cluster.conf)), stack.enter_context(connect(cluster.conf))
    yield Feature("`Application.status()`", connection.application(cluster.waiting).status)
    yield Feature("`ClusterClient.application(ID)`", partial(client.application, cluster.waiting))
    yield Feature("`ClusterClient.applications(limit=100)`", partial(client.applications, limit=100))
    yield Feature("`ClusterClient.queue(QUEUE)`", partial(client.queue, queue_path(0)))
    for method in client.waiting, client.nodes, client.queue:
        bare_ms = as_json(lambda method=method: msgspec.to_builtins(method()))
        yield Feature(f"`ClusterClient.{method.__name__}()`", method, bare_ms)
    job = Job(["true"], queue=queue_path(0), memory="8 GiB")
    yield Feature("`submit` and `kill`", lambda: connection.submit(job).kill())


def rpc(cluster: Cluster) -> Iterator[Feature]:
    def call(title: str, method: calls.Call, grows: bool = False, **fields: object) -> Feature:
        async def once() -> object:
            with contextlib.closing(Session(read_endpoints(cluster.conf), None)) as session:
                return await session.manager.call(method, method.request(**fields))

        def records() -> object:
            return MessageToDict(asyncio.run(once()))

        return Feature(f"`{method.name}`{title}", lambda: asyncio.run(once()), as_json(records) if grows else None)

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
    yield from map(cluster.http, ("/cluster/apps?queue=QUEUE", "/cluster/app/WAITING_ID"))
    yield from map(cluster.http, ("/cluster/nodes", "/cluster/nodes/NODE", "/cluster/scheduler"))
    yield cluster.http("/cluster/usage")._replace(bare_ms=cluster.http(f"{REST}/usage", grows=True).bare_ms)
    yield cluster.http("/cluster/apps?q=ENDED_ID")._replace(bare_ms=partial(query_ms, cluster.directory, SEARCH))


def services(cluster: Cluster) -> Iterator[Feature]:
    yield Feature("A broker's start", lambda: Broker(cluster.conf).close(), cluster.listed("nodes"))
    unfinished_ms, numbers = cluster.http(f"{REST}/apps?states=ACCEPTED,RUNNING", grows=True).bare_ms, itertools.count()

    def record() -> None:
        cluster.mohair("record", f"recording{next(numbers)}", "--for=1ms", "--every=100ms", "--rate=100")

    yield Feature("`mohair record`, three listings", record, lambda: 3 * unfinished_ms())


def changes(cluster: Cluster) -> Iterator[Feature]:
    (cluster.directory / "proposed.xml").write_text(queue_file(cluster.size, weight=2))
    tree_ms = cluster.http(f"{REST}/scheduler", grows=True).bare_ms
    for action in "check", "diff", "apply":
        yield cluster.command(f"queues {action} proposed.xml")._replace(bare_ms=tree_ms)
    numbers = map(str, itertools.count(cluster.waiting.number - 1, -1))
    yield Feature(f"`mohair kill` of {KILLED}", lambda: cluster.mohair("kill", *itertools.islice(numbers, KILLED)))


def features(cluster: Cluster, stack: contextlib.ExitStack) -> list[Feature]:
    readers = [*commands(cluster), *python(cluster, stack), *rpc(cluster), *web(cluster), *services(cluster)]
    return [*readers, *changes(cluster)]


def timed(cluster: Cluster, feature: Feature, runs: int, with_floor: bool) -> Timing:
    times: list[float] = []
    cluster.read()
    while len(times) < runs and sum(times) < 1000:
        times.append(elapsed_ms(feature.run))
    return Timing(min(times), cluster.read().held_ms, feature.bare_ms() if with_floor and feature.bare_ms else 0)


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


def timings(directory: Path, scale: float, runs: int, with_floors: bool) -> Iterator[tuple[str, Timing]]:
    saved_ms = query_ms(directory, SAVED) if with_floors else 0
    with running(directory, scale) as read, contextlib.ExitStack() as stack:
        yield "A manager's restart, until it answers", Timing(read().busy_ms, 0, saved_ms)
        yield "Its nodes join, and are given jobs", Timing(*(joined := read()), joined.busy_ms)
        cluster = Cluster(directory, Size.of(scale), read)
        cluster.http("/metrics").run()  # It loads the web stack, and waits until the recovered jobs are indexed.
        for feature in features(cluster, stack):
            yield feature.title, timed(cluster, feature, runs, with_floors)


def measure(bench: Workbench) -> Iterator[ScaleRow]:
    small_scale, scale, runs = (0.002, 0.004, 1) if bench.quick else (0.01, bench.size, 3)
    fill(directory := bench.directory("scale"), Size.of(small_scale))
    small = dict(timings(directory, small_scale, runs, with_floors=True))
    fill(directory := bench.directory("scale"), Size.of(scale))
    for title, large in timings(directory, scale, runs, with_floors=False):
        yield ScaleRow(title, small[title], large, scale / small_scale)
