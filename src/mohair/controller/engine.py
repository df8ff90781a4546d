"""The entry to a job's controller: what its host reports to it, and reads from it."""

from mohair.controller import dependencies, ending, ends, outcomes, retries, scaling, starts
from mohair.controller.effects import ChoosePort, Effect, SignalInstance
from mohair.controller.gang import Grant
from mohair.controller.ranks import Ranks
from mohair.controller.record import Eviction, JobRecord, Worker
from mohair.controller.state import JobState
from mohair.model.batches import BatchReport
from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.job_reports import PASSED_SIGNALS, Instance, JobChange, JobEvents, JobSummary, Outcome, RoleStatus
from mohair.model.jobs import JobSpec
from mohair.model.pending import PendingReason
from mohair.model.records import ContainerStatus, FinalStatus
from mohair.model.units import count_of, format_ms


class JobController:
    """The state machine of one job, new or carried on from a `record`. `has_gangs` is whether the manager has those.

    `workers` are the containers that have had a batch. After `decide`, `wanted` is how many more containers each role
    could use, and `idle` has the workers that could take another batch: the host must `reuse` or `give_back` each.
    Only checks may read `state`.
    """

    __slots__ = ("idle", "spec", "state", "wanted", "workers")

    def __init__(self, spec: JobSpec, has_gangs: bool, record: JobRecord | None = None) -> None:
        record = record or JobRecord({name: Ranks.of(role) for name, role in spec.roles.items()}, after=[*spec.after])
        if record.roles.keys() != spec.roles.keys():
            raise ValueError("the record is not of this job")
        self.state = JobState(spec, record, has_gangs)
        self.spec, self.workers, self.idle = spec, self.state.workers, self.state.idle
        self.wanted: dict[str, int] = {}

    def decide(self, now_ms: int) -> list[Effect]:
        """Return the effects that bring the job closer to its spec, and set `wanted`."""
        job, record = self.state, self.state.record
        if not record.ending:
            self._advance(now_ms)
        if record.ending and not record.outcome:
            self.wanted = {}
            ending.advance(job, now_ms)
        effects, job.effects = job.effects, []
        if record.outcome:
            self.wanted = {}
            self.idle.clear()
            return []
        return effects

    def _advance(self, now_ms: int) -> None:
        job, record = self.state, self.state.record
        for name, ranks in record.roles.items():
            if ranks.target is not None:
                scaling.shrink(job, name, ranks, ranks.target)
        retries.judge_if_stopped(job, now_ms)
        if record.last_allowed:
            dependencies.skip_roles(job)
        outcomes.end_if_finished(job)
        if record.started_ms:
            outcomes.end_if_timed_out(job, now_ms)
        if not (record.outcome or record.ending or record.after):
            self.wanted = starts.advance_gang(job, job.gang, now_ms) if job.gang else starts.advance_roles(job, now_ms)
        if not record.started_ms:  # Only now, since it may have been granted a container at the last moment.
            outcomes.end_if_timed_out(job, now_ms)

    # What the host reads

    @property
    def predecessors(self) -> list[ApplicationId]:
        """The applications that the job still waits for. The host reports each one's end."""
        return self.state.record.after

    @property
    def is_dormant(self) -> bool:
        """Whether it runs nothing, and its waiting instances are held or come after another application."""
        record = self.state.record
        is_kept_back = (record.is_held or record.after) and not self.workers
        return bool(is_kept_back) and any(ranks.waiting for ranks in record.roles.values())

    @property
    def outcome(self) -> Outcome | None:
        """How the job has ended, once it has. The host then ends every container."""
        return self.state.record.outcome

    @property
    def wants_together(self) -> bool:
        """Whether what is `wanted` is to be asked for as a gang."""
        return bool(self.state.gang and self.state.gang.granted_whole)

    @property
    def has_events(self) -> bool:
        return bool(self.state.events)

    @property
    def progress(self) -> float:
        awaited = self.state.awaited()
        return sum([ranks.finished for ranks in awaited]) / max(sum([ranks.size for ranks in awaited]), 1)

    def restart_of(self, role: str) -> retries.Restart:
        return retries.restart_of(self.state, role)

    def summary(self) -> JobSummary:
        record, queued = self.state.record, self.state.queued()
        running: dict[str, list[Instance]] = {name: [] for name in record.roles}
        for worker in sorted(self.state.running(), key=lambda worker: worker.unfinished.start):
            batch, rank = worker.batch, worker.unfinished.start
            running[batch.role].append(Instance(batch.role, rank, batch.container, batch.node, batch.tries))
        roles = {
            name: RoleStatus(
                size=self.spec.roles[name].size,
                instances=ranks.size,
                waiting=ranks.waiting + queued[name],
                running=tuple(running[name]),
                succeeded=ranks.succeeded,
                failures=ranks.failures,
                last_failure=ranks.last_failure,
                in_doubt=ranks.in_doubt,
                measured=ranks.measured,
            )
            for name, ranks in record.roles.items()
        }
        return JobSummary(
            roles=roles,
            outcome=record.outcome,
            keeps_results=self.spec.keeps_results,
            nodes=tuple(record.nodes),
            result_bytes=record.result_bytes,
            has_uncounted=record.has_uncounted,
            is_partial=any(ranks.omitted for ranks in record.roles.values()),
        )

    def explain(self, now_ms: int) -> str:
        """Why instances wait that the job asks no container for, in words. Empty if none does."""
        job = self.state
        if job.record.ending:
            left = format_ms(max(max([worker.kill_ms for worker in job.stopping.values()], default=0) - now_ms, 0))
            return f"Waiting for its instances to stop, which have {left} of grace left. {job.record.ending.summary}"
        if not any(ranks.waiting for ranks in job.record.roles.values()):
            return ""
        if job.record.is_held:
            return "Waiting to be released, since it is held. `mohair release` lets it go on."
        if job.stopping:
            stopping = count_of(len(job.stopping), "container")
            return f"Waiting for {stopping} of its own to stop, so that no instance runs twice at once."
        if (left_ms := starts.paused_until_ms(job) - now_ms) > 0:
            return f"Waiting to try again, after several tries in vain. It asks again in {format_ms(left_ms)}."
        for name, busy in starts.busy_containers(job).items():
            if busy >= (cap := job.spec.roles[name].max_running) > 0 and job.record.roles[name].waiting:
                return f"Waiting for an instance of its own to end, since max_running is {cap}."
        return dependencies.explain(job)

    @property
    def cause(self) -> PendingReason:
        """The kind of thing that `explain` puts into words, if it says anything."""
        if self.state.record.is_held:
            return PendingReason.HELD
        return PendingReason.AFTER if self.state.record.after else PendingReason.OWN_INSTANCES

    def take_record(self, workers: list[Worker] | None = None) -> tuple[JobRecord, JobEvents]:
        """Return the record, which is valid only until the next call, and the events since this was last called.

        If there are any events, they are to be saved with it under the number `saves`. A host that saves only
        what has changed names the `workers` that the record is to have.
        """
        job = self.state
        events, job.events, job.changed = job.events, JobEvents(), {}
        job.record.workers = list(self.workers.values()) if workers is None else workers
        job.record.saves += bool(events)
        return job.record, events

    def take_changed(self) -> dict[ContainerId, None]:
        """Return the containers that have been told to stop since this was last called."""
        changed, self.state.changed = self.state.changed, {}
        return changed

    def next_decision_ms(self, now_ms: int) -> int | None:
        """Return when `decide` may next have something new to say, though nothing has happened."""
        job = self.state
        times = [outcomes.deadline_ms(job), job.record.ending_ms]
        times += [ranks.paused_until_ms for ranks in job.record.roles.values()]
        if job.gang:
            times.append(job.gang.gives_up_ms if job.held else job.gang.paused_until_ms)
        return min([time for time in times if time > now_ms], default=None)

    # What the host reports

    def granted(self, grant: Grant, now_ms: int) -> None:
        self.state.held[grant.container] = grant
        if gang := self.state.gang:
            gang.last_grant_ms = now_ms

    def port_chosen(self, request: ChoosePort, port: int) -> None:
        if (gang := self.state.gang) and gang.port_asked == request:
            gang.port = port

    def reuse(self, container: ContainerId) -> None:
        """Keep an idle container for another batch."""
        self.state.reused.append(self.idle.pop(container))

    def give_back(self, container: ContainerId) -> None:
        """Give up an idle container."""
        self.state.release(container)

    def reported(self, report: BatchReport, now_ms: int) -> None:
        ends.reported(self.state, report, now_ms)

    def completed(self, status: ContainerStatus, now_ms: int) -> None:
        """Record a container's end. Whatever it had been given and has not reported has failed with it."""
        ends.completed(self.state, status, now_ms)

    def not_started(self, container: ContainerId, why: str, now_ms: int) -> None:
        """Record that a container is gone, and certainly never began its last batch. That is no fault of the job's."""
        ends.not_started(self.state, container, why, now_ms)

    def evict(self, container: ContainerId, eviction: Eviction, now_ms: int) -> None:
        """Record that the cluster will soon take a container. Its instance is told at once, and has its grace."""
        ending.evict(self.state, container, eviction, now_ms)

    def predecessor_ended(self, application: ApplicationId, status: FinalStatus | None) -> None:
        """Record how one of the `predecessors` has ended, or with no `status` that the cluster does not know it."""
        dependencies.predecessor_ended(self.state, application, status)

    def note(self, text: str) -> None:
        """Add a note for those who follow the job."""
        self.state.events.notes.append(text)

    def is_too_late_for(self, change: JobChange) -> bool:
        """Whether the job has ended, or is to be scaled when its outcome is already decided."""
        return bool(self.outcome or (self.state.record.ending and change.instances is not None))

    def change(self, change: JobChange) -> None:
        """Make a change that the owner asks for. An `InputError` means that nothing has changed."""
        job = self.state
        if change.signal and change.signal not in PASSED_SIGNALS:
            raise InputError(f"signal must be {' or '.join(PASSED_SIGNALS)}, not {change.signal!r}")
        if change.instances is not None:
            scaling.resize(job, change.role, change.instances)
        for container in change.dismiss:
            scaling.dismiss(job, container)
        if change.hold is not None:
            job.record.is_held = change.hold
        for worker in job.running() if change.signal else ():
            job.effects.append(SignalInstance(worker.batch.container, worker.batch.node, change.signal))
        if change.outcome and change.outcome.status is FinalStatus.KILLED:
            ending.kill(job, change.outcome, 0 if change.at_once else job.spec.grace_ms)
        elif change.outcome:
            job.end(change.outcome)

    def end(self, outcome: Outcome) -> None:
        """End the job at once, with no grace."""
        self.state.record.outcome = self.outcome or outcome

    def close(self) -> None:
        """Record that the host has ended what still ran when the job ended."""
        ends.ended_with_job(self.state)
