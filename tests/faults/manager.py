"""The real core, in a shell whose disk is slow and that may crash at any step."""

from itertools import count

from msgspec.structs import replace

from mohair.manager.core import effects, events
from mohair.manager.core.engine import Manager
from mohair.manager.core.validate import validate
from mohair.model.errors import ContainerAlreadyStartedError, StandbyError, UnreachableError, YarnError
from mohair.model.saved import SavedApplication
from tests.faults.network import Process


class Server:
    """`saved`, `ended` and `nodes` are its disk. A crash keeps some of the writes under way, in their order."""

    name = "manager"

    def __init__(self, run, settings):
        self.started_ms = None
        self.crash_rate = 0.0  # The chance of a crash after a step, or after a save and before its answer.
        self.saved, self.ended, self.nodes = {}, {}, {}
        self.steps = self.crashes = 0
        self._run = run
        self._settings = settings
        self._epochs = count(1)
        self.start()

    def start(self):
        self.started_ms = self._run.clock.now_ms
        self._core = Manager(self._settings, self.started_ms)
        self.state = self._core.state
        self._writes, self._waiting, self._launches = [], [], []
        self._wake_ms = None
        self.step(events.Recover(next(self._epochs), list(self.saved.values()), list(self.nodes.values())))

    def crash(self):
        if self.started_ms is None:
            return
        rng = self._run.rng
        for write in self._writes[: rng.randint(0, len(self._writes))]:
            self._write(write)
        for launch in self._launches:
            launch.alive = False
        self.started_ms = None
        self.crashes += 1
        self._run.clock.after(rng.choice([300, 300, 3000]), self.start)

    def step(self, event):
        answer, made = self._core.step(self._run.clock.now_ms, event)
        self.steps += 1
        validate(self.state)
        for effect in made:
            self._perform(effect)
        if self._run.rng.random() < self.crash_rate * (5 if self._writes else 1):
            self._later(0, self.crash)
        return answer

    def answering(self, event):
        return lambda reply: reply(self.step(event))

    def answering_once_saved(self, app_id, event):
        def serve(reply):
            self.step(event)
            app = self.state.applications.get(app_id)
            outcome = app.final_status if app and app.state.ended else None
            self._once_saved(lambda: reply(self._run.checker.promised(app_id, outcome)))

        return serve

    def submitting(self, event):
        serve = self.answering_once_saved(event.application, event)
        return lambda reply: reply() if event.application in self.ended else serve(reply)

    def _perform(self, effect):
        match effect:
            case effects.SaveSubmission(report):
                self._save(effect)
                self._once_saved(lambda: self.step(events.SubmissionSaved(report.id)))
            case effects.RecordApplication(report, _, None):
                self._save(effect)
                self._once_saved(lambda: self.step(events.EndSaved(report.id)))
            case effects.RecordApplication():
                self._save(effect)
            case effects.RecordNode(node, registration):
                self._save(effect)
                if not registration:
                    self._run.checker.node_given_up(node, self.state.nodes[node].state)
            case effects.RecordContainer(report):
                self._run.checker.recorded(report)
            case effects.LaunchMaster(container):
                self._run.checker.granted([container])
                self._once_saved(lambda: self._launches.append(Process(self._run.clock, self._launch(effect))))
            case effects.WakeAt(at_ms):
                self._wake_ms = at_ms
                self._later(at_ms - self.state.now_ms, lambda: self._wake_ms == at_ms and self.step(events.Tick()))

    def _launch(self, order):
        container, error = order.container, None
        node = self._run.nodes[container.node]
        while (live := self.state.live_attempt(container.id.attempt)) and container.id in live[0].containers:
            try:
                yield self._run.network.call(self.name, node, node.starting(container, self.started_ms))
            except (UnreachableError, StandbyError):
                yield 500
                continue
            except ContainerAlreadyStartedError:
                pass
            except YarnError as refusal:
                error = str(refusal)
            break
        self.step(events.MasterLaunched(container.id.attempt, error))

    def _later(self, ms, action):
        started_ms = self.started_ms
        self._run.clock.after(ms, lambda: started_ms == self.started_ms and action())

    def _save(self, write):
        if not self._writes:
            self._later(self._run.rng.choice([1, 20, 100, 100, 800]), self._commit)
        self._writes.append(write)

    def _once_saved(self, action):
        if self._writes:
            self._waiting.append(action)
        else:
            self._later(0, action)

    def _commit(self):
        writes, waiting, self._writes, self._waiting = self._writes, self._waiting, [], []
        for write in writes:
            self._write(write)
        if self._run.rng.random() < 10 * self.crash_rate:
            self.crash()
            return
        for action in waiting:
            action()

    def _write(self, write):
        match write:
            case effects.SaveSubmission(report, submission, scheduling_state):
                self.saved[report.id] = SavedApplication(report, (), submission, scheduling_state)
            case effects.RecordApplication(report, _, None):
                self.saved.pop(report.id, None)
                self.ended[report.id] = report
            case effects.RecordApplication(report, attempts, scheduling_state):
                self.saved[report.id] = replace(
                    self.saved[report.id], report=report, attempts=attempts, scheduling_state=scheduling_state
                )
            case effects.RecordNode(node, None):
                self.nodes.pop(node, None)
            case effects.RecordNode(node, registration):
                self.nodes[node] = registration
