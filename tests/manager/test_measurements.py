"""What nodes measure, in the core's reports and in the history."""

import contextlib

import pytest
from msgspec import json

from mohair.manager.core import effects, events, reports
from mohair.manager.measurement_history import record_measurements, saved_measurements
from mohair.manager.rpc.client_service import _as_listed
from mohair.manager.security.authorization import Principal
from mohair.manager.startup import load_state
from mohair.model.job_reports import JobSummary
from mohair.model.records import ApplicationDetail, ContainerState, ContainerStatus
from mohair.model.resources import Resource
from mohair.model.saved import JobData
from mohair.model.tracking import Heartbeat, RunningContainer
from mohair.model.utilization import Measured, Measurement, Sample, Utilization
from mohair.store.database import Database
from mohair.wire import pb
from mohair.wire.convert import reports as messages
from tests.controller.host import report, role, spec
from tests.manager.job_world import JobWorld
from tests.manager.world import ask


def used(peak_mib, cpu_ms):
    return Measured(peak_memory_mib=peak_mib, cpu_ms=cpu_ms, held_ms=Resource(1024, 1) * cpu_ms)


def running(container, peak_mib, cpu_ms):
    return Measurement(container, used(peak_mib, cpu_ms), Utilization(peak_mib, 0.5))


def ended(container, peak_mib, cpu_ms):
    return Measurement(container, used(peak_mib, cpu_ms))


def statuses(measurements):
    states = {True: ContainerState.RUNNING, False: ContainerState.COMPLETE}
    return tuple(ContainerStatus(each.container, states[bool(each.utilization)], 0) for each in measurements)


class MeasuredWorld(JobWorld):
    def tell(self, *measurements, **fields):
        node = self.nodes[0]
        beat = Heartbeat(node, self._response_ids[node], statuses(measurements), measurements=measurements, **fields)
        self._response_ids[node] = self.step(events.NodeHeartbeat(beat)).response_id

    def shown(self, app_id):
        return reports.explained(self.state, self.state.applications[app_id], self.now_ms)

    def workers(self, count):
        app = self.running()
        return app, *(each.id for each in self.allocate(app, ask(count)).granted)

    def write(self, database, with_containers=True):
        for effect in self.effects:
            match effect:
                case effects.SaveSubmission(stored, submission, scheduling):
                    database.put_submission(stored, submission, scheduling)
                case effects.RecordApplication(stored, attempts, scheduling):
                    database.put_application(stored, attempts, scheduling)
                case effects.SaveJob(app_id, _, parts):
                    database.put_job_data(app_id, parts)
                case effects.RecordContainers(stored) if with_containers:
                    database.put_containers(stored)
                case effects.RecordMeasurements(app_id, parts):
                    kept = effect if with_containers else effects.RecordMeasurements(app_id, parts, ())
                    record_measurements(database, kept)


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(Database(tmp_path / "state.db")) as database:
        yield database


def test_an_application_has_the_highest_peak_and_the_sums_of_its_containers(database):
    world = MeasuredWorld()
    app, one, two = world.workers(2)
    assert (world.shown(app).measured, world.shown(app).utilization) == (None, None)
    began_ms = world.now_ms
    for _ in range(2):
        world.tell(running(one, 100, 1000), running(two, 300, 500))
    assert (world.shown(app).measured, world.shown(app).utilization) == (used(300, 1500), Utilization(400, 1.0))
    world.pass_ms(1000)
    world.tell(running(one, 120, 2000), ended(two, 350, 700))
    world.tell(ended(two, 350, 700))
    assert (world.shown(app).measured, world.shown(app).utilization) == (used(350, 2700), Utilization(120, 0.5))
    world.step(events.Kill(app, ""))
    world.write(database)
    assert (database.application(app).report.measured, database.container(two).measured) == (
        used(350, 2700),
        used(350, 700),
    )
    assert saved_measurements(database, app).samples[0] == Sample(began_ms, Resource(2048, 2), Utilization(400, 1.0))


def test_what_a_silent_node_uses_is_unknown():
    world = MeasuredWorld(late_after_ms=3000)
    app, one = world.workers(1)
    world.tell(running(one, 100, 1000), utilization=Utilization(100, 0.5), machine_utilization=Utilization(900))
    node = world.state.nodes[world.nodes[0]]
    assert reports.node(world.state, node).machine_utilization == Utilization(900)
    assert node.series.samples() == [Sample(world.now_ms, Resource(1024, 1), Utilization(100, 0.5))]
    world.pass_ms(3001)
    assert (reports.node(world.state, node).utilization, world.shown(app).utilization) == (None, None)
    assert world.shown(app).measured == used(100, 1000)


def test_a_container_that_is_stopped_with_its_job_counts_for_its_role_afterwards(database):
    world = MeasuredWorld()
    app = world.host(spec(roles={"first": role(), "second": role()}))
    first, second = sorted(world.batches(), key=lambda batch: batch.role)
    world.tell(running(second.container, 10, 10), ended(first.container, 50, 70), reports=(report(first, 1),))
    assert world.shown(app).state.ended
    world.tell(ended(second.container, 200, 900))
    world.write(database)
    summary = json.decode(database.job_data(app, JobData.SUMMARY), type=JobSummary)
    assert [each.measured for each in summary.roles.values()] == [used(50, 70), used(200, 900)]
    assert database.application(app).report.measured == used(200, 970)
    stopped = database.container(second.container)
    assert (stopped.state, stopped.measured) == (ContainerState.COMPLETE, used(200, 900))
    assert not world.state.applications[app].measurements.unsettled


@pytest.mark.parametrize("with_containers", [True, False], ids=["restart", "standby"])
def test_the_next_manager_counts_each_container_once(database, with_containers):
    old = MeasuredWorld()
    app, done, goes_on, ends_meanwhile = old.workers(3)
    old.tell(ended(done, 500, 1), running(goes_on, 10, 10), running(ends_meanwhile, 10, 100))
    old.pass_ms(5000)
    old.tell(running(goes_on, 10, 20), running(ends_meanwhile, 10, 200))
    old.write(database, with_containers)
    new = MeasuredWorld(nodes=0)
    new.now_ms, new.nodes = old.now_ms, old.nodes
    new.step(load_state(database, new.now_ms).first_event)
    assert new.shown(app).measured == used(500, 221 if with_containers else 1)
    told = running(goes_on, 10, 30), ended(ends_meanwhile, 10, 300), *[ended(done, 500, 1)] * with_containers
    for _ in range(2):
        new.join(
            "host0", statuses=statuses(told), running=(RunningContainer(goes_on, Resource(1024, 1)),), measurements=told
        )
    new.tell(running(goes_on, 10, 40))
    assert new.shown(app).measured == used(500, 341)
    assert len(new.state.applications[app].measurements.series.samples()) == 2


def test_only_those_who_may_view_an_application_see_what_it_uses():
    world = MeasuredWorld()
    app, one = world.workers(1)
    world.tell(running(one, 100, 1000))
    for user, expected in (("ann", (used(100, 1000), Utilization(100, 0.5))), ("bob", (None, None))):
        principal, response = Principal(user, (), False, lambda _: []), pb.GetApplicationsResponseProto()
        messages.put_application(response.applications.add(), _as_listed(world.shown(app), principal))
        on_the_web = principal.shown(ApplicationDetail(world.shown(app), ())).report
        for seen in (messages.read_application(response.applications[0]), on_the_web):
            assert (seen.measured, seen.utilization) == expected


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ({}, None),
        ({"pmem": 0, "vmem": 7, "cpu": 0.1}, Utilization(0, 0.1, virtual_mib=7)),
        ({"pmem": 5, "cpu": -1}, Utilization(5)),
        ({"cpu": float("nan"), "gpus": float("inf")}, None),
    ],
)
def test_a_figure_that_hadoop_could_not_read_is_unknown(given, read):
    assert messages.read_utilization(pb.ResourceUtilizationProto(**given)) == read
