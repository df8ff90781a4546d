"""The real core, in a shell whose disk is slow and that may crash at any step."""

from collections import defaultdict

from msgspec.structs import replace

from mohair.manager.core import effects, events, nodes
from mohair.manager.core.engine import Manager
from mohair.model.errors import ContainerAlreadyStartedError, StandbyError, UnreachableError, YarnError
from mohair.model.node_overrides import NodeOverrides
from mohair.model.saved import JobData, SavedApplication
from tests.faults.network import Process
from tests.manager.job_world import saved_job, stored, validate_with_jobs


class Server:
    """`saved`, `ended`, `job_data`, `nodes` and `overrides` are its disk.

    A crash keeps some of the writes under way, in their order. The state is validated at every `validate_every`th step.
    """

    name = "manager"

    def __init__(self, run, settings, validate_every):
        self.started_ms = None
        self.crash_rate = 0.0  # The chance of a crash after a step, or after a save and before its answer.
        self.saved, self.ended, self.nodes = {}, {}, {}
        self.job_data, self.overrides = defaultdict(dict), NodeOverrides()
        self.steps = self.crashes = self.epoch = 0
        self._run = run
        self._settings = settings
        self._validate_every = validate_every
        self.start()

    def start(self):
        self.started_ms = self._run.clock.now_ms
        self._core = Manager(self._settings, self.started_ms, max_grants=self._run.max_grants)
        self.state = self._core.state
        self._writes, self._waiting, self._launches = [], [], []
        self._wake_ms = None
        self.epoch += 1
        for node_id in self._run.nodes.keys() - self.nodes.keys():  # Its registration was not saved in time.
            self._run.checker.forgotten(node_id)
        self._run.job_checker.recovered(self.saved, self.job_data)
        self.step(events.Recover(self.epoch, list(map(self._loaded, self.saved.values())), list(self.nodes.values())))
        if self.overrides.drains:
            self.step(events.RestoreNodeOverrides(self.overrides))

    def crash(self):
        if self.started_ms is None:
            return
        rng = self._run.rng
        validate_with_jobs(self.state)
        kept = self._writes[: rng.randint(0, len(self._writes))]
        if kept and isinstance(kept[-1], effects.SaveJob) and kept[-1].is_last:  # It shares the next's transaction.
            kept.pop()
        for write in kept:
            self._write(write)
        for launch in self._launches:
            launch.alive = False
        self.started_ms = None
        self.crashes += 1
        self._run.clock.after(rng.choice([300, 300, 3000]), self.start)

    def step(self, event):
        answer, made = self._core.step(self._run.clock.now_ms, event)
        self.steps += 1
        if self.steps % self._validate_every == 0:
            validate_with_jobs(self.state)
        for effect in made:
            self._perform(effect)
        if self._run.rng.random() < self.crash_rate * (5 if self._writes else 1):
            self._later(0, self.crash)
        return answer

    def answering(self, event):
        return lambda reply: reply(self.step(event))

    def answering_node(self, event):
        def serve(reply):
            if isinstance(event, events.NodeJoined):
                self._run.job_checker.registering(event.registration, self.state.nodes.get(event.registration.node))
            response = self.step(event)
            if response.jobs:
                jobs = {start.batch.container.application for start in response.jobs.batches if start.container}
                launches = {str(job): self.job_data[job][JobData.LAUNCH] for job in jobs if self._is_unfinished(job)}
                response = replace(response, jobs=replace(response.jobs, launches=launches))
            reply(response)
            if isinstance(event, events.NodeHeartbeat) and nodes.has_commands(self.state, event.heartbeat.node):
                self._wake(event.heartbeat.node)

        return serve

    def changing_nodes(self, event):
        def serve(reply):
            self.step(event)
            self._save(self.state.node_overrides)
            self._once_saved(reply)

        return serve

    def writing_store(self, app_id, key, value):
        def serve(reply):
            if is_unfinished := self._is_unfinished(app_id):
                self._save(effects.SaveJob(app_id, 0, {JobData.STORE + key: value}))
            self._once_saved(lambda: reply(is_unfinished))

        return serve

    def answering_once_saved(self, app_id, event):
        def serve(reply):
            if self.step(event) and isinstance(event, events.ChangeJob):
                self._run.jobs_by_id[app_id].scalings += 1
            app = self.state.applications.get(app_id)
            outcome = app.final_status if app and app.state.ended else None
            self._once_saved(lambda: reply(self._run.checker.promised(app_id, outcome)))

        return serve

    def submitting(self, event):
        serve = self.answering_once_saved(event.application, event)
        return lambda reply: reply() if event.application in self.ended else serve(reply)

    def _perform(self, effect):
        match effect:
            case effects.Notify(subject):
                if subject in self._run.nodes:
                    self._wake(subject)
            case effects.SaveJob(app_id, number, _, is_last):
                self._save(effect)
                if not is_last:
                    self._run.job_checker.saving(self.state.applications[app_id], number)
                    self._once_saved(lambda: self.step(events.JobSaved(app_id, number)))
            case effects.LaunchInstance():
                self._launches.append(Process(self._run.clock, self._launch_instance(effect)))
            case effects.FindPort(app_id, request):
                found = events.PortFound(app_id, request, next(self._run.ports))
                self._later(self._run.rng.choice([1, 300]), lambda: self.step(found))
            case effects.FindEnd(app_id, other):
                found = events.PredecessorEnded(app_id, other, self.ended[other].final_status)
                self._later(self._run.rng.choice([1, 300]), lambda: self.step(found))
            case effects.JobCrashed(_, error):
                raise error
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
                    self._run.checker.node_given_up(self.state.nodes[node])
            case effects.RecordContainers(reports):
                for report in reports:
                    self._run.checker.recorded(report, self.state.nodes[report.node])
            case effects.LaunchMaster(container):
                self._run.checker.granted([container])
                self._once_saved(lambda: self._launches.append(Process(self._run.clock, self._launch(effect))))
            case effects.WakeAt(at_ms):
                self._wake_ms = at_ms
                self._later(at_ms - self.state.now_ms, lambda: self._wake_ms == at_ms and self.step(events.Tick()))

    def _wake(self, node_id):
        """Answer a node's long poll."""
        node = self._run.nodes[node_id]
        self._run.network.carry(self.name, node.name, node.updates.ring)

    def _is_unfinished(self, app_id):
        return bool((app := self.state.applications.get(app_id)) and not app.state.ended)

    def _loaded(self, saved):
        return replace(saved, job=saved_job(self.job_data[saved.report.id]))

    def _launch(self, order):
        error, _ = yield from self._start(order.container)
        self.step(events.MasterLaunched(order.container.id.attempt, error))

    def _launch_instance(self, order):
        error, in_doubt = yield from self._start(order.container, order.batch)
        if error is not None:
            self.step(events.LaunchFailed(order.container.id, error, in_doubt))

    def _start(self, container, batch=None):
        """Start a container while it is wanted. Return any refusal, and whether an earlier call went unanswered."""
        node, in_doubt = self._run.nodes[container.node], False
        while (live := self.state.live_attempt(container.id.attempt)) and container.id in live[0].containers:
            try:
                yield self._run.network.call(self.name, node, node.starting(container, self.started_ms, batch))
            except (UnreachableError, StandbyError) as error:
                in_doubt |= isinstance(error, UnreachableError)
                yield 500
                continue
            except ContainerAlreadyStartedError:
                pass
            except YarnError as refusal:
                return str(refusal), in_doubt
            break
        return None, in_doubt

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
            case NodeOverrides():
                self.overrides = write
            case effects.SaveJob(app_id, number, _, is_last):
                self.job_data[app_id] = stored(self.job_data[app_id], write)
                if number and not is_last:
                    self._run.job_checker.record_saved(app_id, number, self.job_data[app_id])
            case effects.SaveSubmission(report, submission, scheduling_state, job_data):
                if job_data:
                    self.job_data[report.id] = job_data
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
