"""What the readers of all formats share: where jobs go, the limits, and what becomes of a bad job."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct, field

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
CALENDAR_MS = 10**11

NEVER_RAN = "Jobs left out because they never ran"


class LimitError(InputError):
    """The trace is over a limit, so skipping the job would not help."""


class TraceBuilder(Struct):
    """Collects the jobs that the readers find, in one file after another.

    `_places` has the index of each job that may come again, and `_exact` those whose containers are known.
    """

    defaults: SlsSettings
    notes: Notes
    columns: Mapping[str, str]
    seed: int
    skips_invalid: bool
    racks: dict[str, str] = {}
    jobs: list[TraceJob] = []
    has_table: bool = False
    _skipped: list[str] = []
    _tasks: int = 0
    _counts: Counter[str] = field(default_factory=Counter)
    _places: dict[tuple[str, int, str], int] = {}
    _exact: set[int] = set()
    _spans: list[range] = []

    def add(self, job: TraceJob) -> None:
        if self._spans and job.submit_ms >= CALENDAR_MS and (job.id, job.submit_ms, "") in self._places:
            self.add_once(job)
        else:
            self._append(job)

    def add_once(self, job: TraceJob, run: str = "", is_exact: bool = False) -> None:
        """Add a job whose id is its cluster's. Of two records of one `run` of it, the fuller is kept."""
        place = self._places.setdefault((job.id, job.submit_ms, run), len(self.jobs))
        if place == len(self.jobs):
            self._append(job)
        else:
            self.count("Repeated records of a job, of which only the fullest is used")
            if (is_exact, *_extent(job)) > (place in self._exact, *_extent(self.jobs[place])):
                self._tasks -= self.jobs[place].task_count
                self._append(job)
                self.jobs[place] = self.jobs.pop()
        if is_exact:
            self._exact.add(place)

    def count(self, what: str) -> None:
        """Count something that was left out or assumed, for a note."""
        self._counts[what] += 1

    def end_file(self, path: object, is_last: bool) -> None:
        span = range(self._spans[-1].stop if self._spans else 0, len(self.jobs))
        self._spans.append(span)
        if not span and not (is_last and len(self._spans) == 1):
            self.notes.add(f"{path} has no new job that can run.")
        for place in () if is_last else span:
            if (job := self.jobs[place]).submit_ms >= CALENDAR_MS:
                self._places.setdefault((job.id, job.submit_ms, ""), place)

    def _append(self, job: TraceJob) -> None:
        self._tasks += job.task_count
        for tasks in job.tasks if job.kind is JobKind.STREAM else ():
            self._tasks += sum((job.end_ms - job.submit_ms) // duration_ms for duration_ms in tasks.durations_ms)
        check_limits(len(self.jobs) + 1, self._tasks)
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
        counts = [f"{what}: {count:,}." for what, count in self._counts.items()]
        if not self.jobs:
            raise InputError(" ".join([f"{path} holds no job that can run.", *counts, *self._skipped[:1]]).rstrip("."))
        for text in counts:
            self.notes.add(text)
        firsts_ms = {span: min(self.jobs[place].submit_ms for place in span) for span in self._spans if span}
        dated = [span for span, first_ms in firsts_ms.items() if first_ms >= CALENDAR_MS]
        zero_ms = min((firsts_ms[span] for span in dated), default=0)
        if 0 < len(dated) < len(firsts_ms):
            self.notes.add("The traces that have no dates count from the first submission of those that do.")
        for job in (self.jobs[place] for span in dated for place in span):
            job.submit_ms, job.end_ms = job.submit_ms - zero_ms, max(job.end_ms - zero_ms, 0)
        self.jobs.sort(key=lambda job: job.submit_ms)
        return Trace(format=format_name, jobs=self.jobs, racks=self.racks, zero_ms=zero_ms, skipped=len(self._skipped))


def _extent(job: TraceJob) -> tuple[int, int]:
    return job.end_ms, max(max(tasks.durations_ms) for tasks in job.tasks)


def check_limits(jobs: int, tasks: int) -> None:
    if jobs > JOB_LIMIT or tasks > TASK_LIMIT:
        raise LimitError(f"the trace is over the limit of {JOB_LIMIT:,} jobs and {TASK_LIMIT:,} tasks")


def task_count(value: object, key: str) -> int:
    """Read a count of tasks. As in SLS, less than one is one."""
    return max(fields.whole(value, key, -fields.LARGEST, JOB_TASK_LIMIT), 1)


def check_tasks(count: int) -> None:
    if not count:
        raise InputError("it has no tasks")
    if count > JOB_TASK_LIMIT:
        raise InputError(f"it has more than {JOB_TASK_LIMIT:,} tasks")
