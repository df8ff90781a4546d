"""The grid of a job's ranks, from events that are saved as the manager saves them."""

import asyncio
import re
from types import SimpleNamespace

import pytest
from msgspec import json
from starlette.requests import Request

from mohair.manager.rank_index import RankIndex
from mohair.model.batches import InstanceEnd
from mohair.model.ids import ApplicationId, AttemptId, ContainerId, NodeId
from mohair.model.job_reports import Ends, Instance, JobEvents, JobSummary, RoleStatus
from mohair.model.jobs import JobSpec, RoleSpec
from mohair.model.resources import Resource
from mohair.model.saved import JobData
from mohair.store.database import Database
from mohair.web.ui import rendering
from mohair.web.ui.instances import Instances
from tests.web.support import links, words

APP = ApplicationId(1, 1)


def container(number):
    return ContainerId(AttemptId(APP, 1), number)


class SavedJob:
    """Stands for the store and the queries, over a real database."""

    def __init__(self, path, **roles):
        self.database, self.saves, self.reads, self.running, self.roles = Database(path / "db"), 0, 0, (), roles
        self.index = RankIndex(self, self)
        self.put(JobData.SPEC, JobSpec(version=1, roles=roles))

    def put(self, name, value):
        with self.database.transaction():
            self.database.put_job_data(APP, {name: json.encode(value)})

    def end(self, ranks, failing=(), role="main", tries=0):
        self.saves += 1
        ends = tuple(InstanceEnd(rank, int(rank in failing)) for rank in ranks)
        self.put(f"{JobData.EVENTS}{self.saves:09d}", JobEvents(ends=[Ends(role, container(self.saves), tries, ends)]))

    async def run(self, work):
        with self.database.transaction():
            return work(self.database)

    async def job_summary(self, app_id):
        counts = {"waiting": 0, "succeeded": 0, "failures": 0, "last_failure": ""}
        roles = {
            name: RoleStatus(instances=each.instances, running=self.running, **counts)
            for name, each in self.roles.items()
        }
        return JobSummary(roles=roles)

    def look(self, address=""):
        async def read():
            return await Instances.of(ranks := await self.index.of(APP), request), ranks.summary

        request = Request({"type": "http", "path": "/job", "query_string": address.partition("?")[2].encode()})
        instances, summary = asyncio.run(read())
        values = {"instances": instances, "job": summary, "app": SimpleNamespace(id=APP), "shown": None}
        return instances, rendering.page(request, "job.html", **values).body.decode()


@pytest.fixture
def saved(tmp_path):
    jobs = []
    yield lambda **roles: jobs.append(SavedJob(tmp_path, **roles)) or jobs[-1]
    for job in jobs:
        job.database.close()


def role(instances, **more):
    return RoleSpec(size=Resource(1, 1), instances=instances, **more)


def test_100000_ranks_make_a_small_page_and_each_is_two_clicks_from_its_log(saved):
    job = saved(main=role(100_000))
    for first in range(0, 60_000, 500):
        job.end(range(first, first + 500), failing=(59_123, 65))
    job.running = (Instance("main", 60_000, container(999), NodeId("localhost", 1)),)
    instances, page = job.look()
    assert len(page) < 80_000
    assert "200 to a square 2 failed 1 running 59,998 succeeded 39,999 waiting" in words(page)
    assert [each.rank for each in instances.listed.items][:4] == [65, 59_123, 60_000, 0]
    assert instances.chosen == ("main", 65)
    assert page.count("has-failed") == 2
    (block,) = links(page, ' title="59000 to 59199: 1 failed, 199 succeeded"')
    (square,) = links(job.look(block)[1], ' title="59123: failed"')
    assert [(each.container, each.end.exit_status) for each in job.look(square)[0].tries] == [(container(119), 1)]
    assert job.look("?state=waiting&instances=3")[0].listed.items[0].rank == 60_021


def test_a_later_try_replaces_an_earlier_and_a_failure_that_is_allowed_comes_second(saved):
    job = saved(spare=role(2, allow_failures=True), main=role(3))
    job.end([0], failing=[0], role="spare")
    job.end([2], failing=[2])
    job.end([0, 1], failing=[1])
    assert job.look()[0].chosen == ("main", 2)
    job.end([2], tries=1)
    assert job.look()[0].chosen == ("main", 1)
    assert [(each.tries, each.end.exit_status) for each in job.look("?instance=main-2")[0].tries] == [(0, 1), (1, 0)]


def test_a_rerun_has_only_its_own_ranks_and_a_huge_job_costs_only_what_has_run(saved):
    job = saved(main=role(3, only=((7, 2), (10**12, 1))), huge=role(10**12))
    job.end([7, 10**12], failing=[10**12])
    squares = re.findall(r'title="(\d+: \w+)"', job.look()[1])
    assert squares == ["7: succeeded", "8: waiting", f"{10**12}: failed"]
    assert [each.rank for each in job.look("?role=main&ranks=8-99")[0].listed.items] == [8]
    assert "No instance matches" in job.look("?role=main&ranks=0-6")[1]
