"""What the readers of all formats share: where jobs go, the limits, and what becomes of a bad job."""

import sys
from collections.abc import Iterable, Mapping

from msgspec import Struct

from mohair.model.errors import InputError
from mohair.model.units import count_of
from mohair.sim.notes import Notes
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces import fields
from mohair.sim.workload import JobKind, Trace, TraceJob

JOB_LIMIT = 2_000_000
TASK_LIMIT = 50_000_000
JOB_TASK_LIMIT = 5_000_000
NODE_LIMIT = 100_000

# No trace counts three years from its own zero, so a later first job is on the calendar.
_CALENDAR_MS = 10**11


class LimitError(InputError):
    """The trace is over a limit, so skipping the job would not help."""


class TraceBuilder(Struct):
    """Collects the jobs that a reader finds."""

    defaults: SlsSettings
    notes: Notes
    columns: Mapping[str, str]
    seed: int
    skips_invalid: bool
    racks: dict[str, str] = {}
    jobs: list[TraceJob] = []
    _skipped: list[str] = []
    _tasks: int = 0

    def add(self, job: TraceJob) -> None:
        self._tasks += job.task_count
        for tasks in job.tasks if job.kind is JobKind.STREAM else ():
            self._tasks += sum((job.end_ms - job.submit_ms) // duration_ms for duration_ms in tasks.durations_ms)
        if len(self.jobs) >= JOB_LIMIT or self._tasks > TASK_LIMIT:
            raise LimitError(f"the trace is over the limit of {JOB_LIMIT:,} jobs and {TASK_LIMIT:,} tasks")
        job.user, job.queue = sys.intern(job.user), sys.intern(job.queue)
        self.jobs.append(job)

    def refuse(self, where: str, job: object, error: InputError) -> None:
        """Reject a bad job, which stops the run unless bad jobs are to be skipped."""
        message = f"{where}: job {str(job)[:80]}: {error}" if job != "" else f"{where}: {error}"
        if isinstance(error, LimitError):
            raise InputError(message) from None
        if not self.skips_invalid:
            raise InputError(f"{message} (--skip-invalid leaves such jobs out)") from None
        self._skipped.append("" if self._skipped else message)

    def host(self, path: str) -> str:
        """The host of `/rack/host`."""
        rack, _, name = path.rpartition("/")
        if name and name not in self.racks:
            if len(self.racks) >= NODE_LIMIT:
                raise LimitError(f"the trace names more than {NODE_LIMIT:,} hosts")
            self.racks[name] = fields.rack(rack)
        return sys.intern(name)

    def name_hosts(self, count: int, rack_of: Iterable[int]) -> list[str]:
        return [self.host(f"/rack{rack}/node{number}") for number, rack in zip(range(count), rack_of, strict=False)]

    def trace(self, path: object, format_name: str) -> Trace:
        if self._skipped:
            self.notes.add(f"Skipped {count_of(len(self._skipped), 'job')}. The first: {self._skipped[0]}")
        if not self.jobs:
            raise InputError(f"{path} holds no job that can run" + "".join(f". {why}" for why in self._skipped[:1]))
        self.jobs.sort(key=lambda job: job.submit_ms)
        first_ms = self.jobs[0].submit_ms
        zero_ms = first_ms if first_ms >= _CALENDAR_MS else 0
        for job in self.jobs if zero_ms else ():
            job.submit_ms, job.end_ms = job.submit_ms - zero_ms, max(job.end_ms - zero_ms, 0)
        return Trace(format=format_name, jobs=self.jobs, racks=self.racks, zero_ms=zero_ms, skipped=len(self._skipped))


def task_count(value: object, key: str) -> int:
    """Read a count of tasks. As in SLS, less than one is one."""
    return max(fields.whole(value, key, -fields.LARGEST, JOB_TASK_LIMIT), 1)


def check_tasks(count: int) -> None:
    if not count:
        raise InputError("it has no tasks")
    if count > JOB_TASK_LIMIT:
        raise InputError(f"it has more than {JOB_TASK_LIMIT:,} tasks")
