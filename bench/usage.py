"""The manager has counted a million jobs, each with one container of up to an hour, from 100 users in 10 queues. They
ended over a year under 200 names, or over a week with each a name of its own. A time is the median of five runs of the
whole command, over the whole period. Then another client asks for the nodes without pause, and its longest wait shows
whether the manager is held up. Counting and merging are in the processor time of the store's thread: the first is that
to save a short job, less the same with the triggers dropped.
"""

import contextlib
import sqlite3
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from bench.history import elapsed_ms
from bench.table import Row
from bench.workbench import Workbench
from mohair.client import ClusterClient
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.records import ApplicationReport, ApplicationState, ContainerReport, ContainerState, FinalStatus
from mohair.model.requests import Submission
from mohair.model.resources import Resource
from mohair.model.saved import SavedSchedulingState
from mohair.model.utilization import Measured
from mohair.store.database import Database
from mohair.store.state_dir import StateDir
from mohair.system.common import now_ms
from tests.support import Mohair

DAY_MS = 86_400_000

# The entries that the triggers would make, since a million real jobs would take over an hour.
ENTRIES = """
WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :count),
jobs AS (
    SELECT n, 'user' || (n % 100) AS user, 'root.queue' || (n % 10) AS queue, 'nightly job ' || (n % :names) AS name,
        :now - (:count - n) * :period / :count AS end_ms, 1000 + (n * 7919 % 1897) * (n * 7919 % 1897) AS ms
    FROM numbers)
INSERT INTO usage_recent
SELECT user, queue, name, end_ms - ms, end_ms, 2048 * ms * held, ms * held, n % 2 * ms * held,
    300 * ms * held, ms / 2 * held, n % 2 * ms / 3 * held, 2048 * ms * held,
    job, (n % 9 > 0) * job, (n % 9 = 0) * job, 0 * job, 500 * job, 500 * job
FROM jobs CROSS JOIN (SELECT 1 AS held, NULL AS job UNION ALL SELECT NULL, 1)"""


def fill(home: StateDir, count: int, names: int, period_ms: int) -> list[float]:
    """Count the jobs, and return how long each of the transactions that merged them took."""
    home.prepare()
    with contextlib.closing(Database(home.database)) as database:
        with contextlib.closing(sqlite3.connect(home.database)) as db, db:
            db.execute(ENTRIES, {"count": count, "names": names, "period": period_ms, "now": now_ms()})
        database.usage.note_added(2 * count)
        return merge(database)


def merge(database: Database) -> list[float]:
    times_ms = []
    while database.usage.is_due:
        began = time.process_time()
        with database.transaction():
            database.usage.merge()
        times_ms.append((time.process_time() - began) * 1000)
    return times_ms


def answers(scratch: Path, count: int, names: int, days: int) -> Iterator[Row]:
    home, title = StateDir(scratch / "home"), f"{names:,} names"
    merges_ms = fill(home, count, names, days * DAY_MS)
    yield Row(f"{title}: merging, for each job (µs)", sum(merges_ms) * 1000 / count)
    yield Row(f"{title}: its longest transaction (ms)", max(merges_ms, default=0))
    with contextlib.closing(sqlite3.connect(home.database)) as db:
        used, free = (db.execute(f"PRAGMA {name}_count").fetchone()[0] for name in ("page", "freelist"))
    yield Row(f"{title}: the totals take (MiB)", (used - free) / 256)
    mohair = Mohair(scratch, MOHAIR_HOME=str(home.path))
    mohair("up", "--detach")
    try:
        with ClusterClient(home.conf) as cluster, ThreadPoolExecutor(1) as pool:
            waits_ms = []
            for by in ("user", "name"):
                command = "usage", "--since", f"{days + 1}d", "--by", by, "--json"
                times_ms = [elapsed_ms(lambda c=command: mohair(*c)) for _ in range(5)]
                yield Row(f"{title}: `usage --by {by}` (ms)", statistics.median(times_ms), goal_figure=1000)
                answered = pool.submit(mohair.json, *command[:-1])
                while not answered.done():
                    waits_ms.append(elapsed_ms(cluster.nodes))
                assert sum(row["jobs"] for row in answered.result()) == count
            yield Row(f"{title}: another call's longest wait (ms)", max(waits_ms), goal_figure=50)
    finally:
        mohair("down")


def saving_us(path: Path, count: int, is_counted: bool) -> float:
    """The processor time in which the store saves a job of one container, eight jobs to a transaction."""
    with contextlib.closing(Database(path)) as database:
        for trigger in () if is_counted else ("count_container", "count_new_job", "count_job"):
            database._db.execute(f"DROP TRIGGER {trigger}")
        began = time.process_time()
        for first in range(1, count, 8):
            with database.transaction():
                for number in range(first, first + 8):
                    save_job(database, ApplicationId(1, number))
        return (time.process_time() - began) * 1e6 / count


def save_job(database: Database, app: ApplicationId) -> None:
    owner = {"name": "job", "user": "ann", "queue": "root.default", "type": "MOHAIR"}
    report = ApplicationReport(id=app, state=ApplicationState.RUNNING, submitted_ms=1, launched_ms=2, **owner)
    container = ContainerId(AttemptId(app, 1), 1)
    running = ContainerReport(id=container, size=Resource(1024, 1), state=ContainerState.RUNNING, created_ms=2)
    measured = Measured(peak_memory_mib=3, memory_mib_ms=9, cpu_ms=1)
    database.put_submission(report, Submission(), SavedSchedulingState(queue_path="root.default"))
    database.put_containers([running])
    database.put_containers([replace(running, state=ContainerState.COMPLETE, finished_ms=9, measured=measured)])
    ended = replace(report, state=ApplicationState.FINISHED, final_status=FinalStatus.SUCCEEDED, finished_ms=9)
    database.put_application(ended, ())


def measure(bench: Workbench) -> Iterator[Row]:
    count, saved = (30_000, 80) if bench.quick else (1_000_000, 8000)
    plain, counted = (saving_us(bench.directory("usage") / "state.db", saved, each) for each in (False, True))
    yield Row("Counting a job and its container (µs)", counted - plain)
    yield from answers(bench.directory("usage"), count, 200, 365)
    yield from answers(bench.directory("usage"), count, count, 7)
