"""The store's totals of usage, against a plain recount of what it was told."""

import asyncio
import contextlib
import random
import sqlite3
from collections import defaultdict
from pathlib import Path

import pytest
from msgspec import structs
from msgspec.structs import replace

from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.records import ApplicationReport, ApplicationState, ContainerReport, ContainerState, FinalStatus
from mohair.model.resources import GPU, Resource
from mohair.model.usage import Grouping, Totals, UsageQuery, counted_name
from mohair.model.utilization import Measured
from mohair.store import usage_merging, usage_reader, usage_tables
from mohair.store.database import Database
from mohair.store.usage_reader import UsageReader
from mohair.store.writer import Store

TESTS = Path(__file__).parents[1]
HOUR, DAY = 3_600_000, 86_400_000
START = 58 * 360 * DAY
GIB = Resource(1024, 1)


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        yield database


@pytest.fixture
def small(monkeypatch):
    """Tables that a few hundred jobs fill."""
    monkeypatch.setattr(usage_merging, "RECENT_KEPT", 20)
    monkeypatch.setattr(usage_merging, "AT_ONCE", 40)
    for module in (usage_merging, usage_reader):
        monkeypatch.setattr(module, "MAX_NAMES", 10)
    for has_names, tiers in usage_merging.TIERS.items():
        monkeypatch.setitem(usage_merging.TIERS, has_names, [tier._replace(kept=120) for tier in tiers])


def job(number, submitted_ms, finished_ms, **fields):
    usual = {"name": "n", "user": "ann", "queue": "root.a", "final_status": FinalStatus.SUCCEEDED}
    times = {"submitted_ms": submitted_ms, "launched_ms": submitted_ms, "finished_ms": finished_ms}
    return ApplicationReport(
        id=ApplicationId(1, number), type="YARN", state=ApplicationState.FINISHED, **usual | times | fields
    )


def container(app, number, created_ms, finished_ms, size=GIB, measured=None):
    return ContainerReport(
        id=ContainerId(AttemptId(app.id, 1), number),
        state=ContainerState.COMPLETE if finished_ms else ContainerState.RUNNING,
        size=size,
        created_ms=created_ms,
        finished_ms=finished_ms,
        measured=measured,
    )


def random_jobs(count, period_ms, names):
    chance = random.Random(count)
    for number in range(count):
        submitted_ms = START + number * period_ms // count + chance.randrange(1000)
        launched_ms = submitted_ms + chance.randrange(5000)
        finished_ms = launched_ms + chance.choice([7, 40_000, 3 * HOUR, 2 * DAY]) + chance.randrange(1000)
        app = job(
            number,
            submitted_ms,
            finished_ms,
            launched_ms=launched_ms if number % 7 else 0,
            user=chance.choice(["ann", "bob"]),
            queue=chance.choice(["root.a", "root.b"]),
            name=chance.choice(names),
            final_status=chance.choice(list(FinalStatus)),
        )
        size = Resource(chance.choice([64, 4096]), 2, chance.choice([(), (("a", 5), (GPU, 2)), (("z", 1),)]))
        measured = chance.choice([None, Measured(cpu_ms=5), Measured(memory_mib_ms=900, cpu_ms=70, gpu_ms=3)])
        ends = [chance.randint(launched_ms, finished_ms) for _ in range(chance.randrange(3) if number % 7 else 0)]
        yield app, [container(app, at, launched_ms, end, size, measured) for at, end in enumerate(ends)]


def store(database, jobs):
    """Write as a manager does, merging on the way."""
    with database.transaction():
        for app, containers in jobs:
            database.put_application(replace(app, finished_ms=0), ())
            running = [replace(each, state=ContainerState.RUNNING, finished_ms=0) for each in containers]
            database.put_application(app, ())
            database.put_containers(running + containers)
            while database.usage.is_due:
                database.usage.merge()


def recount(jobs, wanted):
    sums = defaultdict(Totals)
    for app, containers in jobs:
        totals = sums[counted_name(getattr(app, wanted.by))]
        totals.add_job(wanted, app.submitted_ms, app.launched_ms, app.finished_ms, app.final_status)
        for each in containers:
            totals.add_container(wanted, each.created_ms, each.finished_ms, each.size, each.measured)
    return {key: pytest.approx(structs.asdict(totals)) for key, totals in sums.items() if totals != Totals()}


def counted(database, *wanted, **options):
    with contextlib.closing(database.read_usage()) as reader:
        return dict(reader.totals(UsageQuery(*wanted), options.pop("unfinished", {}), **options))


def assert_agree(database, jobs, *wanted):
    found = {key: structs.asdict(totals) for key, totals in counted(database, *wanted).items()}
    assert found == recount(jobs, UsageQuery(*wanted))


def entries(database, query):
    with contextlib.closing(sqlite3.connect(database.path)) as db:
        return db.execute(query).fetchall()


def test_a_job_on_an_edge_counts_by_what_it_held_within_the_period(database):
    app = job(1, 1000, 9000, launched_ms=1500)
    used = Measured(memory_mib_ms=800, cpu_ms=400)
    gpu = Resource(2048, 4, ((GPU, 2),))
    store(database, [(app, [container(app, 1, 1500, 2500, gpu), container(app, 2, 5000, 9000, measured=used)])])
    waited = {"jobs": 1, "wait_ms": 500, "max_wait_ms": 500}
    assert counted(database, Grouping.USER, 2000, 6000) == {
        "ann": Totals(2048 * 500 + 1024 * 1000, 4 * 500 + 1000, 2 * 500, 200, 100, None, 1024 * 1000, **waited)
    }
    assert counted(database, Grouping.USER, 3000, 4000) == {"ann": Totals(**waited)}
    assert counted(database, Grouping.USER, 8999)["ann"].succeeded == 1
    assert counted(database, Grouping.USER, 9000) == counted(database, Grouping.USER, 0, 1000) == {}


def test_any_period_of_recent_jobs_is_exact_and_outlasts_pruning(database):
    jobs = list(random_jobs(80, DAY, ["", "a", "a\0b", "é" * 300, '"\\']))
    store(database, jobs)
    with database.transaction():
        database.prune(0, keep=1)
    assert entries(database, "SELECT count(*) FROM applications") == [(1,)]
    chance = random.Random(1)
    for by in [*Grouping] * 4:
        assert_agree(database, jobs, by, *sorted(START + chance.randrange(DAY) for _ in range(2)))


@pytest.mark.parametrize(("period_ms", "step_ms"), [(HOUR, HOUR), (4 * DAY, DAY), (2000 * DAY, 360 * DAY)])
def test_merged_entries_are_exact_between_steps(small, database, period_ms, step_ms):
    jobs = list(random_jobs(150, period_ms, ["a"]))
    store(database, jobs)
    ((longest_ms,),) = entries(database, "SELECT max(step_ms) FROM usage_merged")
    step_ms = max(step_ms, longest_ms)
    for by in Grouping:
        assert_agree(database, jobs, by)
        assert_agree(database, jobs, by, 0, START + step_ms)
        assert_agree(database, jobs, by, START + step_ms, START + 3 * step_ms)


def test_an_edge_within_a_step_takes_its_share(small, database):
    apps = [job(n, START + n * 10_000, START + (n + 1) * 10_000) for n in range(200)]
    store(database, [(app, [container(app, 1, app.submitted_ms, app.finished_ms)]) for app in apps])
    assert entries(database, "SELECT count(*) FROM usage_recent")[0][0] < 100
    for by in Grouping:
        (totals,) = counted(database, by, START + 15_000, START + 100_000).values()
        assert totals.vcore_ms == pytest.approx(85_000)


def test_many_names_cost_neither_room_nor_any_total(small, database):
    jobs = [(replace(app, name=f"job {app.id.number}"), each) for app, each in random_jobs(300, 100 * DAY, ["n"])]
    largest = job(1000, START, START + DAY, name="largest")
    jobs.insert(0, (largest, [container(largest, 1, START, START + DAY, Resource(1, 1, ((GPU, 999),)))]))
    store(database, jobs)
    assert max(entries(database, "SELECT count(*) FROM usage_merged GROUP BY has_names, step_ms"))[0] <= 120
    assert_agree(database, jobs, Grouping.USER)
    by_name = counted(database, Grouping.NAME)
    assert (len(by_name), next(iter(by_name)), list(by_name)[-1]) == (11, "largest", None)
    assert by_name["largest"].gpu_ms == pytest.approx(999 * DAY)
    for column in ("memory_mib_ms", "jobs"):
        in_all = sum(getattr(each, column) for each in counted(database, Grouping.USER).values())
        assert sum(getattr(each, column) for each in by_name.values()) == pytest.approx(in_all)


def test_a_record_that_is_written_again_counts_once_as_it_last_was(database):
    app = job(1, 1000, 9000)
    first, last = container(app, 1, 1000, 3000), container(app, 1, 1200, 9000, measured=Measured(cpu_ms=7))
    store(database, [(replace(app, finished_ms=3000), [first])])
    store(database, [(app, [last])])
    with database.transaction():
        database.put_application(app, ())
        database.put_containers([last])
    assert_agree(database, [(app, [last])], Grouping.USER)
    assert_agree(database, [(app, [last])], Grouping.USER, 2000, 4000)


def test_a_resized_container_counts_at_each_size(database):
    app = job(1, 1000, 9000)
    grown = container(app, 1, 1000, 9000, Resource(4096, 3))
    with database.transaction():
        database.put_application(app, ())
        database.put_containers([container(app, 1, 1000, 0)])
        database.count_resize(grown, 3000)
        database.put_containers([grown])
    held = [counted(database, Grouping.USER, *period)["ann"] for period in ((0, 2000), (2000, 4000))]
    assert [(each.memory_mib_ms, each.vcore_ms) for each in held] == [(1024_000, 1000), (5120_000, 4000)]


def test_other_users_names_and_measurements_are_left_out(database):
    owners = [("ann", "root.a", "mine"), ("bob", "root.a", "secret"), ("cy", "root.b", "administered")]
    apps = [job(n, 1000, 2000, user=user, queue=queue, name=name) for n, (user, queue, name) in enumerate(owners)]
    store(database, [(app, [container(app, 1, 1000, 2000, measured=Measured(cpu_ms=9))]) for app in apps])
    unfinished = {("bob", "root.a", "running"): Totals(vcore_ms=5, used_vcore_ms=4)}

    def seen(by):
        found = counted(database, by, unfinished=unfinished, viewable=("ann", ["root.b"]))
        return {key: (totals.vcore_ms, totals.used_vcore_ms) for key, totals in found.items()}

    assert seen(Grouping.USER) == {"ann": (1000, 9), "bob": (1005, None), "cy": (1000, 9)}
    assert seen(Grouping.QUEUE) == {"root.a": (2005, None), "root.b": (1000, 9)}
    assert seen(Grouping.NAME) == {"mine": (1000, 9), "administered": (1000, 9), None: (1005, None)}


def test_a_reader_holds_up_no_write_and_sees_none_that_came_later(small, tmp_path):
    def jobs_in(reader):
        return reader.totals(UsageQuery(), {})[0][1].jobs

    async def play(store):
        store.write_soon(lambda database: database.put_application(job(0, 1, 2), ()))
        async with store.reading_usage() as read:
            for number in range(1, 200):
                store.persist(number, lambda database, n=number: database.put_application(job(n, 1, 2), ()))
            await store.flush()
            assert await read(jobs_in) == 1
        while await store.run(lambda database: database.usage.is_due):
            pass
        async with store.reading_usage() as read:
            assert (await read(UsageReader.queues), await read(jobs_in)) == (["root.a"], 200)
        await store.close()

    asyncio.run(play(Store(database := Database(tmp_path / "state.db"))))
    assert entries(database, "SELECT count(*) FROM usage_recent")[0][0] < 60


@pytest.mark.parametrize(
    ("sample", "name"),
    [
        ("store/format_1.sql", "done"),
        ("formats/killed_home/state.sql", "ended"),
        ("formats/version_2/state.sql", "ended"),
    ],
)
def test_an_earlier_releases_history_is_counted_once(tmp_path, sample, name):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as old:
        old.executescript((TESTS / sample).read_text())
    for _ in range(2):
        with contextlib.closing(Database(tmp_path / "state.db")) as database:
            ((cluster, number),) = entries(database, "SELECT cluster, number FROM applications WHERE finished_ms")
            report, _ = database.application(ApplicationId(cluster, number))
            totals = counted(database, Grouping.NAME)[name]
            expected = recount([(report, database.containers(report.attempt))], UsageQuery(Grouping.NAME))
            assert structs.asdict(totals) == expected[name]
            assert (totals.memory_mib_ms // 1000, totals.jobs) == (report.memory_mib_seconds, 1)


def test_an_earlier_job_whose_containers_are_missing_counts_by_its_report(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as old:
        old.executescript((TESTS / "store/format_1.sql").read_text() + "DELETE FROM containers")
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        assert counted(database, Grouping.USER, 1500)["ann"] == Totals(1024_000, 1000, jobs=1, succeeded=1)


def test_format_three_opens(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as old:
        old.executescript((TESTS / "store/format_3_usage.sql").read_text())
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        assert counted(database, Grouping.NAME) == {
            "train": Totals(4096e3, 2e3, 1e3, 900, 70, 3, 4096e3, jobs=1, failed=1, wait_ms=500, max_wait_ms=500),
            "recent": Totals(1024e3, 1e3, jobs=1, succeeded=1),
            None: Totals(64e3, 1e3, jobs=1, killed=1),
        }
        assert counted(database, Grouping.USER)["ann"].memory_mib_ms == 5184e3


def test_the_columns_are_the_fields_of_totals(database):
    for table in ("usage_recent", "usage_merged"):
        names = tuple(row[1] for row in entries(database, f"PRAGMA table_info({table})"))
        assert names[-len(usage_tables.COLUMNS) :] == Totals.__struct_fields__
