"""The manager has 100,000 finished applications. In square brackets is the same figure with 1,000. A page's time is the
median of twenty requests.
"""

import contextlib
import http.client
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from msgspec import json

from bench.table import Row, rounded
from bench.workbench import Workbench
from mohair.client import ClusterClient
from mohair.model.batches import InstanceEnd
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.job_reports import Ends, JobEvents, JobSummary, Outcome, RoleStatus
from mohair.model.records import ApplicationReport, ApplicationState, AttemptReport, AttemptState, FinalStatus
from mohair.model.saved import JobData
from mohair.store.database import Database
from mohair.store.state_dir import StateDir
from mohair.system.common import now_ms
from tests.support import ONE_GIB, Master, Mohair
from tests.web.support import APPS, Web

REPEATS = 20
PAGES = {
    "The first 100 by REST": f"{APPS}?limit=100",
    "The oldest 100 by REST": f"{APPS}?limit=100&after=application_1_0101",
    "The applications page": "/cluster/apps",
    "A search that matches only the oldest": "/cluster/apps?q=application_1_0001",
    "A search that matches all": "/cluster/apps?q=nightly",
    "The page of a job with as many instances": "/cluster/app/application_1_0001",
}


def fill(home: StateDir, count: int) -> None:
    home.prepare()
    with contextlib.closing(Database(home.database)) as database, database.transaction():
        for number in range(1, count + 1):
            app, ended_ms = ApplicationId(1, number), now_ms() - count + number
            attempt = AttemptReport(
                id=AttemptId(app, 1), state=AttemptState.FINISHED, started_ms=ended_ms - 60_000, finished_ms=ended_ms
            )
            report = ApplicationReport(
                id=app,
                name=f"nightly job {number}",
                user=f"user{number % 20}",
                queue="root.default",
                type="SPARK",
                state=ApplicationState.FINISHED,
                final_status=FinalStatus.SUCCEEDED if number % 10 else FinalStatus.FAILED,
                submitted_ms=attempt.started_ms,
                finished_ms=ended_ms,
                attempt=attempt.id,
            )
            database.put_application(report, (attempt,))
        database.put_job_data(first := ApplicationId(1, 1), sweep(first, count))


def sweep(app: ApplicationId, count: int) -> dict[str, bytes]:
    """The saved parts of a job whose instances ended 50 at a time, and of which one in a thousand failed."""
    failures, container = count // 1000, ContainerId(AttemptId(app, 1), 1)
    role = RoleStatus(
        instances=count, waiting=0, running=(), succeeded=count - failures, failures=failures, last_failure=""
    )
    parts = {JobData.SUMMARY: JobSummary(roles={"main": role}, outcome=Outcome(FinalStatus.SUCCEEDED, 0))}
    for number, first in enumerate(range(0, count, 50), 1):
        ends = tuple(InstanceEnd(rank, int(rank % 1000 == 999), now_ms(), 10) for rank in range(first, first + 50))
        parts[f"{JobData.EVENTS}{number:09d}"] = JobEvents(ends=[Ends("main", container, 0, ends)])
    return {name: json.encode(part) for name, part in parts.items()}


def elapsed_ms(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def list_all(address: str, count: int) -> None:
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", APPS)
        assert connection.getresponse().read().count(b'"finalStatus"') >= count


def list_for_ever(address: str, count: int) -> None:
    while True:
        list_all(address, count)


def grants_ms(master: Master, seconds: float) -> list[float]:
    """From an ask to its grant, over and over."""

    def ask_and_release() -> None:
        master.manager.ask(ONE_GIB)
        (container,) = master.manager.allocate(wait=60).granted
        master.manager.release(container.id)

    times, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        times.append(elapsed_ms(ask_and_release))
        time.sleep(0.005)
    return times


def figures(scratch: Path, count: int) -> dict[str, float]:
    home = StateDir(scratch / f"home{count}")
    fill(home, count)
    mohair = Mohair(scratch, MOHAIR_HOME=str(home.path))
    mohair("up", "--detach", f"--set=yarn.resourcemanager.max-completed-applications={2 * count}")
    try:
        web, process = Web.of(home.conf), psutil.Process(home.running().pid)
        found = {"Memory before any request (MiB)": process.memory_info().rss / 2**20}
        found["The first request, which loads the web stack (ms)"] = elapsed_ms(lambda: web("/health"))
        for title, path in PAGES.items():
            assert web(path).status == 200
            found[f"{title} (ms)"] = statistics.median(elapsed_ms(lambda p=path: web(p)) for _ in range(REPEATS))
        found["All of them by REST (ms)"] = elapsed_ms(lambda: list_all(web.address, count))
        with ClusterClient(home.conf) as cluster, contextlib.closing(Master(cluster)) as master:
            alone = grants_ms(master, 3)
            lister = multiprocessing.get_context("spawn").Process(target=list_for_ever, args=(web.address, count))
            lister.start()
            beside, peak = [], 0
            for _ in range(20):
                beside += grants_ms(master, 0.5)
                peak = max(peak, process.memory_info().rss)
            assert lister.is_alive()
            lister.kill()
            lister.join()
        found["The most memory while listing all (MiB)"] = peak / 2**20
        for title, times in (("alone", alone), ("while all are listed without pause", beside)):
            found[f"Ask until grant, {title}: median (ms)"] = statistics.median(times)
            found[f"Ask until grant, {title}: worst (ms)"] = max(times)
        return found
    finally:
        mohair("down")


def measure(bench: Workbench) -> Iterator[Row]:
    short, long = (figures(bench.directory("history"), count) for count in (1_000, 2_000 if bench.quick else 100_000))
    for title in long:
        yield Row(f"{title} [{rounded(short[title])}]", long[title])
