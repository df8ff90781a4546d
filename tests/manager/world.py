"""A shell for the manager's core with a made-up clock, which validates the state after every step."""

from collections import Counter

from mohair.manager.core import effects, events, reports
from mohair.manager.core.engine import Manager
from mohair.manager.core.validate import validate
from mohair.model.constraints import UNCONSTRAINED, PlacementConstraint
from mohair.model.ids import NodeId
from mohair.model.records import ContainerState, ContainerStatus
from mohair.model.requests import Ask, AskKey, Launch, Submission
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.settings import ManagerSettings
from mohair.model.tracking import Heartbeat, NodeRegistration

START_MS = 1_000_000
NODE = Resource(8192, 8)


class World:
    """Saves and launches succeed at once, unless `completes_effects` is turned off."""

    def __init__(self, nodes=1, node=NODE, max_grants=10**9, **settings):
        self.core = Manager(ManagerSettings(**settings), START_MS, max_grants=max_grants)
        self.state = self.core.state
        self.now_ms = START_MS
        self.wake_ms = None
        self.effects = []
        self.completes_effects = True
        self.queue = None  # What nodes say of their opportunistic containers.
        self._response_ids = Counter()
        self.nodes = [self.join(f"host{number}", node) for number in range(nodes)]

    def step(self, event):
        answer, made = self.core.step(self.now_ms, event)
        validate(self.state)
        sizing = self.state.scheduler.tree.sizing
        for node in self.state.nodes.values():  # No invariant of a live manager's: recovery may overcommit a node.
            charged = (c.assignment.size for c in node.containers.values() if not c.assignment.is_opportunistic)
            assert sizing.fits(sum(charged, NOTHING), node.capacity)
        self.effects += made
        self.wake_ms = next((e.at_ms for e in made if isinstance(e, effects.WakeAt)), self.wake_ms)
        for effect in made if self.completes_effects else ():
            if isinstance(effect, effects.SaveSubmission):
                self.step(events.SubmissionSaved(effect.report.id))
            elif isinstance(effect, effects.RecordApplication) and not effect.scheduling_state:
                self.step(events.EndSaved(effect.report.id))
            elif isinstance(effect, effects.LaunchMaster):
                self.step(events.MasterLaunched(effect.container.id.attempt))
        return answer

    def pass_ms(self, ms):
        end_ms = self.now_ms + ms
        while self.wake_ms is not None and self.wake_ms <= end_ms:
            self.now_ms, self.wake_ms = max(self.wake_ms, self.now_ms), None
            self.step(events.Tick())
        self.now_ms = end_ms

    def join(self, host, capacity=NODE, statuses=(), **where):
        node = NodeId(host, 1)
        self._response_ids[node] = 0
        self.step(events.NodeJoined(NodeRegistration(node, 2, capacity, statuses, **where)))
        return node

    def heartbeat(self, node, *statuses, healthy=True, health=""):
        sent = Heartbeat(node, self._response_ids[node], statuses, healthy, health, queue=self.queue)
        response = self.step(events.NodeHeartbeat(sent))
        self._response_ids[node] = response.response_id
        return response

    def node_of(self, container_id):
        return self.state.applications[container_id.application].containers[container_id].assignment.node.id

    def runs(self, container_id, size=NOTHING):
        return self.heartbeat(
            self.node_of(container_id), ContainerStatus(container_id, ContainerState.RUNNING, size=size)
        )

    def exits(self, container_id, code):
        return self.heartbeat(self.node_of(container_id), ContainerStatus(container_id, ContainerState.COMPLETE, code))

    def submit(self, managed=False, user="ann", **fields):
        app_id = self.step(events.NewApplication())
        self.step(events.Submit(app_id, user, Submission(master=Launch("true") if managed else None, **fields)))
        return app_id

    def attempt(self, app_id):
        return self.state.applications[app_id].attempts[-1]

    def report(self, app_id):
        return reports.application(self.state.applications[app_id], self.now_ms)

    def why(self, app_id):
        return reports.explained(self.state, self.state.applications[app_id], self.now_ms).diagnostics

    def held(self, app_id):
        """The ids of its workers."""
        return [
            grant.id for grant in self.state.applications[app_id].containers.values() if not grant.assignment.for_master
        ]

    def register(self, app_id):
        return self.step(events.RegisterMaster(self.attempt(app_id).id))

    def running(self, **fields):
        app_id = self.submit(**fields)
        self.register(app_id)
        return app_id

    def allocate(self, app_id, *asks, **fields):
        return self.answer(app_id, *asks, **fields).allocation

    def answer(self, app_id, *asks, **fields):
        attempt_id = self.attempt(app_id).id
        answer = self.step(events.Allocate(attempt_id, self._response_ids[attempt_id], asks=asks, **fields))
        self._response_ids[attempt_id] = answer.response_id
        return answer


def ask(count=1, mib=1024, vcores=1, location="*", relax=True, gpus=0, spread=False, label="", **key):
    return Ask(
        AskKey(**key), Resource(mib, vcores, ((GPU, gpus),) if gpus else ()), count, location, relax, label, spread
    )


def tagged(count, tag, constraint=UNCONSTRAINED, mib=1024, **key):
    return Ask(AskKey(**key), Resource(mib, 1), count, rule=PlacementConstraint((tag,), constraint))
