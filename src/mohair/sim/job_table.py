"""Which jobs are in the cluster, why they wait, and what became of the others."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from mohair.scheduler.explain.pending_reason import PendingReason
from mohair.sim.event_queue import EventQueue
from mohair.sim.live_job import HEARTBEATS, LiveJob, job_result
from mohair.sim.results import JobResult, JobState
from mohair.sim.scenario import Scenario
from mohair.sim.shell import Shell
from mohair.sim.workload import Job


class JobTable:
    """`live` and `results` are by a job's place in the trace. A result comes with the path of its queue."""

    def __init__(
        self,
        jobs: Sequence[Job],
        scenario: Scenario,
        event_queue: EventQueue,
        shell: Shell,
        on_progress: Callable[[int], None],
    ) -> None:
        self.live: dict[int, LiveJob] = {}
        self.results: dict[int, tuple[JobResult, str]] = {}
        self._jobs = jobs
        self._scenario = scenario
        self._event_queue = event_queue
        self._shell = shell
        self._on_progress = on_progress

    def turn_away(self, number: int, job: Job, reason: str) -> None:
        self._record(number, job_result(job, job.queue, JobState.REJECTED, reason), "")

    def close(self, live: LiveJob, state: JobState, reason: str) -> None:
        assert live.app.scheduler_app
        path, asked = live.app.scheduler_app.queue.spec.path, live.job.queue
        as_asked = not self._scenario.settings.scheduler.queues or asked in self._scenario.queue_paths
        queue = asked if as_asked or f".{path}".endswith(f".{asked}") else path
        del self.live[live.number]
        self._record(live.number, live.result(self._event_queue.now_ms, queue, state, reason), path)

    def plan_look(self, live: LiveJob) -> None:
        """Just after now, when all that is granted at once has been."""
        live.begin_wanting(self._event_queue.now_ms)
        if live.look_ms != self._event_queue.now_ms + 1:
            live.look_ms = self._event_queue.now_ms + 1
            self._event_queue.at(live.look_ms, self._look, live)

    def _look(self, live: LiveJob) -> None:
        if live.over or live.look_ms != self._event_queue.now_ms or not live.app.scheduler_app:
            return
        cause: str | None = self._shell.scheduler.cause(live.app.scheduler_app)
        if cause is PendingReason.FRAGMENTED and self._shell.resting:
            cause = HEARTBEATS
        if again_ms := live.note_cause(cause, live.look_ms):
            live.look_ms = again_ms
            self._event_queue.at(again_ms, self._look, live)

    def _record(self, number: int, result: JobResult, path: str) -> None:
        if result.reason:
            result = replace(result, reason=self._in_the_traces_words(result.reason))
        self.results[number] = result, path
        self._on_progress(len(self.results))

    def _in_the_traces_words(self, reason: str) -> str:
        """The manager numbers applications in the order of the trace."""

        def job(match: re.Match[str]) -> str:
            return f"job {self._jobs[int(match[1]) - 1].id}" if 0 < int(match[1]) <= len(self._jobs) else match[0]

        hint = " Give users' groups in hadoop.user.group.static.mapping.overrides." * ("No groups" in reason)
        return re.sub(r"(?:[Aa]pplication:? )?application_0_(\d{4,9})", job, reason) + hint
