"""Which jobs are in the cluster, why they wait, and what became of the others."""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.pending import PendingReason
from mohair.model.queue_names import resolve
from mohair.sim.event_queue import EventQueue
from mohair.sim.live_job import HEARTBEATS, NODE_QUEUE, LiveJob, unstarted_result
from mohair.sim.results import JobResult, JobState
from mohair.sim.scenario import Scenario
from mohair.sim.shell import Shell
from mohair.sim.workload import TraceJob


class JobTable(Struct):
    """Every job, by its place in the trace: `live` until it ends, and then in `results` with its queue's path."""

    jobs: Sequence[TraceJob]
    scenario: Scenario
    clock: EventQueue
    shell: Shell
    on_progress: Callable[[int], None]
    live: dict[int, LiveJob] = {}
    results: dict[int, tuple[JobResult, str]] = {}

    def reject(self, number: int, job: TraceJob, reason: str) -> None:
        self._record(number, unstarted_result(job, job.queue, JobState.REJECTED, reason), "")

    def close(self, live: LiveJob, state: JobState, reason: str) -> None:
        assert live.app.scheduler_app
        path, asked = live.app.scheduler_app.queue.spec.path, live.job.queue
        as_asked = not self.scenario.settings.scheduler.queues or asked in self.scenario.queue_paths
        queue = asked if as_asked or resolve(asked, [path]) else path
        del self.live[live.number]
        self._record(live.number, live.result(self.clock.now_ms, queue, state, reason), path)

    def plan_sample(self, live: LiveJob) -> None:
        """Plan to sample why the job waits just after now, when all that is granted at once has been."""
        live.begin_waiting(self.clock.now_ms)
        if live.sample_ms != self.clock.now_ms + 1:
            live.sample_ms = self.clock.now_ms + 1
            self.clock.at(live.sample_ms, self._sample, live)

    def _sample(self, live: LiveJob) -> None:
        if live.over or live.sample_ms != self.clock.now_ms or not live.app.scheduler_app:
            return
        cause: str | None = self.shell.scheduler.cause(live.app.scheduler_app)
        if cause is PendingReason.FRAGMENTED and self.shell.cordoned:
            cause = HEARTBEATS
        elif live.queued and not cause:
            cause = NODE_QUEUE
        if again_ms := live.note_reason(cause, live.sample_ms):
            live.sample_ms = again_ms
            self.clock.at(again_ms, self._sample, live)

    def _record(self, number: int, result: JobResult, path: str) -> None:
        if result.reason:
            result = replace(result, reason=self._with_job_ids(result.reason))
        self.results[number] = result, path
        self.on_progress(len(self.results))

    def _with_job_ids(self, reason: str) -> str:
        """Replace the manager's application ids, which follow the trace's order, with the trace's own."""

        def job(match: re.Match[str]) -> str:
            return f"job {self.jobs[int(match[1]) - 1].id}" if 0 < int(match[1]) <= len(self.jobs) else match[0]

        if "No groups" in reason:
            reason += " Give users' groups in hadoop.user.group.static.mapping.overrides."
        return re.sub(r"(?:[Aa]pplication:? )?application_0_(\d{4,9})", job, reason)
