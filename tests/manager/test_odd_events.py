"""The core either takes an odd request or refuses it, and a refusal changes nothing. It never fails."""

import contextlib
import random

import pytest
from msgspec import json
from msgspec.structs import astuple, replace

from mohair.manager.core import effects, events, reports
from mohair.manager.core.engine import Manager
from mohair.manager.core.event_log import describe
from mohair.manager.core.state import Deadline
from mohair.manager.core.validate import validate
from mohair.model.errors import MohairError
from mohair.model.ids import ApplicationId, AttemptId, NodeId
from mohair.model.node_overrides import HostLists
from mohair.model.records import FinalStatus, Signal
from mohair.model.requests import Submission
from mohair.model.resources import GPU
from mohair.model.saved import SavedApplication
from mohair.model.settings import ManagerSettings, SchedulerSettings
from mohair.model.tracking import Heartbeat
from mohair.wire.convert import allocating, basics, requests, tracking
from tests.manager import odd
from tests.manager.job_world import saved_job, stored
from tests.scheduler.policies import DOMINANT, PREEMPTS, capacity, fair, fifo

UNITS = {GPU: ""}
NODES = [NodeId(f"host{number}", 1) for number in range(3)]
POLICIES = [
    SchedulerSettings(labels_enabled=True),
    fifo(),
    capacity(
        PREEMPTS | {"root.auto-queue-creation-v2.enabled": True, "root.a.capacity": "1w", "root.b.capacity": "1w"}
    ),
    capacity(DOMINANT | PREEMPTS | {"yarn.node-labels.enabled": True, "yarn.cluster.max-application-priority": 5}),
    fair(keys={"yarn.scheduler.fair.preemption": True}),
]


class Fuzzer:
    """A shell that saves in memory, restarts now and then, and sends odd requests."""

    def __init__(self, seed):
        self.rng, self.now_ms, self.epoch, self.refusals = random.Random(seed), 1_000_000, 0, 0
        self.settings = ManagerSettings(
            scheduler=POLICIES[seed % len(POLICIES)], grant_expiry_ms=30_000, late_after_ms=50_000
        )
        self.saved, self.job_data, self.nodes, self.containers, self.batches = {}, {}, {}, [], []
        self.restart()

    def restart(self):
        saved = json.decode(json.encode(list(self.saved.values())), type=list[SavedApplication])
        saved = [replace(each, job=saved_job(self.job_data[each.report.id])) for each in saved]
        self.now_ms, self.epoch = self.now_ms + 1, self.epoch + 1
        self.core = Manager(self.settings, self.now_ms)
        self.state = self.core.state
        self.perform(self.core.step(self.now_ms, events.Recover(self.epoch, saved, list(self.nodes.values())))[1])

    def step(self, event):
        before = self.snapshot()
        describe(event)
        try:
            answer, made = self.core.step(self.now_ms, event)
        except MohairError:
            self.refusals += 1
            assert self.snapshot() == before, event
            validate(self.state)
            raise
        self.perform(made)
        return answer

    def perform(self, made):
        validate(self.state)
        json.encode([each for each in made if not isinstance(each, effects.JobCrashed)])
        follow_ups = []
        for effect in made:
            match effect:
                case effects.SaveJob(app_id, number):
                    self.job_data[app_id] = stored(self.job_data[app_id], effect)
                    follow_ups.append(events.JobSaved(app_id, number))
                case effects.FindPort(app_id, request):
                    follow_ups.append(events.PortFound(app_id, request, request.candidates[0]))
                case effects.SaveSubmission(report, submission, scheduling, job_data):
                    self.job_data[report.id] = job_data
                    self.saved[report.id] = SavedApplication(report, (), submission, scheduling)
                    follow_ups.append(events.SubmissionSaved(report.id))
                case effects.RecordApplication(report, _, None):
                    self.saved.pop(report.id, None)
                    follow_ups.append(events.EndSaved(report.id))
                case effects.RecordApplication(report, attempts, scheduling):
                    saved = self.saved[report.id]
                    self.saved[report.id] = replace(
                        saved, report=report, attempts=attempts, scheduling_state=scheduling
                    )
                case effects.RecordNode(node, None):
                    self.nodes.pop(node, None)
                case effects.RecordNode(node, registration):
                    self.nodes[node] = registration
                case effects.RecordContainers(reports):
                    self.containers = [*self.containers, *(each.id for each in reports)][-13:]
                case effects.LaunchMaster(container):
                    follow_ups.append(events.MasterLaunched(container.id.attempt))
        for event in follow_ups:
            self.step(event)

    def snapshot(self):
        """All that a refusal must leave as it was. A master that is put off counts as heard from."""
        state = self.state
        apps = [
            (reports.application(app, 0), [repr(astuple(each)) for each in app.attempts], len(app.completed_unsent))
            for app in state.applications.values()
        ]
        scheduled = (app.scheduler_app for app in state.applications.values() if app.scheduler_app)
        asks = [({key: each.count for key, each in app.asks.items()}, set(app.blacklist)) for app in scheduled]
        timers = {key: due for key, due in state.timers._due_ms.items() if key[0] is not Deadline.MASTER_EXPIRY}
        nodes = [(node.state, node.label, node.drain, node.has_commands) for node in state.nodes.values()]
        return apps, asks, timers, nodes, state.node_overrides, set(state.scheduler.tree.queues)

    def play(self):
        rng, moves = self.rng, {self.submit: 5, self.register: 6, self.allocate: 14, self.join: 5, self.heartbeat: 8}
        moves |= {self.change: 3, self.administer: 2, self.wait: 3, self.read: 1}
        moves |= {self.submit_job: 4, self.change_job: 2, self.run_batches: 8}
        for move in rng.choices(list(moves), list(moves.values()), k=250):
            with contextlib.suppress(MohairError):
                move()
            if rng.random() < 0.01:
                self.restart()

    def read(self):
        """Reading brings the scheduler's caches up to date, outside any step."""
        for app in self.state.applications.values():
            reports.explained(self.state, app, self.now_ms)
        validate(self.state)

    def text(self):
        return self.rng.choice(odd.TEXTS)

    def attempt(self):
        live = [app.attempts[-1].id for app in self.state.applications.values() if app.attempts and not app.retired]
        return self.rng.choice(live[-4:] or [AttemptId(ApplicationId(1, 1), 1)])

    def submit(self):
        app_id = self.step(events.NewApplication())
        queue = self.rng.choice(["a", "b"]) if self.settings.scheduler.queues else "default"
        message = odd.submission(self.rng, app_id, queue)
        user = self.rng.choice(["ann", "ann", "bob", self.text() or "nobody"])
        self.step(events.Submit(app_id, user, requests.read_submission(message, UNITS), (self.text(),)))

    def submit_job(self):
        queue = self.rng.choice(["a", "b"]) if self.settings.scheduler.queues else "default"
        spec, tags = odd.job(self.rng, NODES), odd.seldom(self.rng, (), ("mohair.gang=1",), ("mohair.gang=2",))
        submission = Submission(queue=queue, tags=tags, timeout_ms=spec.timeout_ms % 5000)
        self.step(events.Submit(self.step(events.NewApplication()), "ann", submission, job=spec, launch=b"{}"))

    def change_job(self):
        self.step(events.ChangeJob(self.attempt().application, odd.job_change(self.rng, self.containers)))

    def run_batches(self):
        node = self.state.nodes.get(node_id := self.rng.choice(NODES))
        made = tuple(odd.report(self.rng, batch) for batch in self.batches[-6:] if batch.node == node_id)
        heartbeat = Heartbeat(node_id, node.last_response.response_id if node else 0, reports=made)
        if jobs := self.step(events.NodeHeartbeat(heartbeat)).jobs:
            self.batches += [start.batch for start in jobs.batches]

    def register(self):
        held = {each: self.rng.choice(NODES) for each in self.containers if self.rng.random() < 0.7}
        self.step(events.RegisterMaster(self.attempt(), self.text(), held=self.rng.choice([None, held])))

    def allocate(self):
        attempt = self.attempt()
        app, live = self.state.live_attempt(attempt) or (None, None)
        response_id = live.last_answer.response_id if live and live.last_answer else 0
        request = odd.allocate(self.rng, response_id, list(app.containers) if app else [])
        asks = [requests.read_ask(each, UNITS) for each in request.ask]
        asks += [allocating.read_scheduling_request(each, UNITS) for each in request.scheduling_requests]
        event = events.Allocate(
            attempt,
            request.response_id,
            request.progress,
            tuple(asks),
            tuple(map(basics.read_container_id, request.release)),
            tuple(request.blacklist_request.blacklist_additions),
            tuple(request.blacklist_request.blacklist_removals),
            resizes=tuple(allocating.read_resize(each, UNITS) for each in request.update_requests),
        )
        self.step(event)

    def join(self):
        request = odd.registration(self.rng, self.rng.choice(NODES), self.containers)
        incarnation = self.rng.choice(["", "one", "one", "one", "two"])
        self.step(events.NodeJoined(replace(tracking.read_registration(request), incarnation=incarnation)))

    def heartbeat(self):
        node = self.state.nodes.get(node_id := self.rng.choice(NODES))
        request = odd.heartbeat(self.rng, node_id, node.last_response.response_id if node else 0, self.containers)
        self.step(events.NodeHeartbeat(tracking.read_heartbeat(request)))

    def change(self):
        rng, attempt = self.rng, self.attempt()
        changes = [
            events.Move(attempt.application, rng.choice(["a", "b", self.text()]), "ann"),
            events.SetPriority(attempt.application, rng.choice(odd.INT32)),
            events.SetLifetime(attempt.application, rng.choice(odd.INT64)),
            events.Kill(attempt.application, self.text()),
            events.FailAttempt(attempt),
            events.FinishMaster(attempt, rng.choice(list(FinalStatus)), self.text(), self.text()),
            *(events.SignalContainer(each, rng.choice(list(Signal))) for each in self.containers[-1:]),
        ]
        self.step(rng.choice(changes))

    def administer(self):
        rng = self.rng
        name, label = rng.choice(["host0", "host1:1", self.text()]), rng.choice(["red", "red", "", self.text()])
        timeout_ms = rng.choice([None, *(each for each in odd.INT64 if each >= 0)])
        lists = HostLists(frozenset(rng.choice([(), (), (name,)])), rng.choice([{}, {name: rng.choice(odd.INT32)}]))
        changes = [
            *[events.AddLabels({label: rng.random() < 0.5}), events.AssignLabels({name: label})] * 2,
            events.RemoveLabels((label,)),
            events.DrainNodes((name,), timeout_ms),
            events.UndrainNodes((name,)),
            events.HostsListed(lists, timeout_ms, gracefully=True),
            events.CutDrainsShort(),
            events.NodeLeft(rng.choice(NODES)),
            events.Reconfigure(rng.choice([self.settings.scheduler, *POLICIES])),
        ]
        self.step(change := rng.choice(changes))
        if isinstance(change, events.Reconfigure):
            self.settings = replace(self.settings, scheduler=change.settings)

    def wait(self):
        self.now_ms += (by_ms := self.rng.choice([1, 3000, 3000, 20_000, -5000]))
        self.step(events.ClockJumped(by_ms) if by_ms < 0 or self.rng.random() < 0.2 else events.Tick())


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 24))])
def test_odd_requests_are_taken_or_refused(seed):
    (fuzzer := Fuzzer(seed)).play()
    assert fuzzer.refusals
