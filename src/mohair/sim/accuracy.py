"""Sets what really happened beside its replay, and withholds the verdicts that the trace cannot support."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mohair.sim.results import JobResult
from mohair.sim.summary import Change, is_notable
from mohair.sim.workload import JobKind, Trace, TraceJob

LACKS_DEMAND = "the trace does not hold the demand that went unmet, which `mohair record` does"
UNDER_ERROR = "the change is smaller than the replay's error"
NOT_REPLAYED = "jobs that really ended do not finish in the replay"

# These formats' end times are whatever their author chose.
_MADE_UP = ("SLS JSON", "SYNTH")
# A verdict is withheld if more than this part of the jobs lack their demand, or do not finish in the replay.
_TOLERATED_PART = 0.25

Subject = Literal["queue", "user"]


class Accuracy(Struct, frozen=True, kw_only=True):
    """A queue's or user's mean time from submission to the end, as it really was and in a replay that changes nothing.

    The means are of the `jobs` that ended in both, and None if there are none. `unfinished` ended only in reality.
    """

    subject: Subject
    name: str
    jobs: int
    unfinished: int
    recorded_s: float | None
    simulated_s: float | None

    @property
    def error_s(self) -> float:
        """By how many seconds the replay is slower than reality."""
        return (self.simulated_s or 0) - (self.recorded_s or 0)


def accuracy_of(trace: Trace, replayed: Sequence[JobResult], queues: Sequence[str]) -> list[Accuracy]:
    """Compare by queue and then by user, the largest error first. It is empty if the trace has no real ends."""
    found: list[Accuracy] = []
    if any(name in trace.format for name in _MADE_UP):
        return found
    for subject, groups in _places(trace.jobs, queues).items():
        own = []
        for name, places in groups.items():
            if known := [at for at in places if _really_ended(trace.jobs[at])]:
                pairs = [(trace.jobs[at], total_s) for at in known if (total_s := replayed[at].total_s) is not None]
                recorded_s = round(fmean(job.end_ms - job.submit_ms for job, _ in pairs) / 1000, 3) if pairs else None
                simulated_s = round(fmean(total_s for _, total_s in pairs), 3) if pairs else None
                own.append(
                    Accuracy(
                        subject=subject,
                        name=name,
                        jobs=len(pairs),
                        unfinished=len(known) - len(pairs),
                        recorded_s=recorded_s,
                        simulated_s=simulated_s,
                    )
                )
        found += sorted(own, key=lambda each: (-each.unfinished, -abs(each.error_s), each.name))
    return found


def together(name: str, accuracy: Sequence[Accuracy]) -> Accuracy | None:
    """The accuracy of some queues' jobs as one queue, or None if none ended both really and in the replay."""
    queues = [each for each in accuracy if each.subject == "queue"]
    if not any(counts := [each.jobs for each in queues]):
        return None
    return Accuracy(
        subject="queue",
        name=name,
        jobs=sum(counts),
        unfinished=sum(each.unfinished for each in queues),
        recorded_s=fmean([each.recorded_s or 0 for each in queues], counts),
        simulated_s=fmean([each.simulated_s or 0 for each in queues], counts),
    )


def withholding(
    changes: Sequence[Change], jobs: Sequence[TraceJob], queues: Sequence[str], accuracy: Sequence[Accuracy]
) -> list[Change]:
    """The changes, with "withheld" and a reason for each verdict on time that cannot be trusted.

    That a job is rejected, or no longer is, does not depend on time, so such a verdict stands.
    """
    places, errors = _places(jobs, queues), {(each.subject, each.name): each for each in accuracy}

    def doubt(change: Change) -> str:
        own, error = places[change.subject][change.name], errors.get((change.subject, change.name))
        if change.more_finished or change.no_longer_finished or not change.total_s:
            return ""
        if sum(jobs[at].is_averaged for at in own) > len(own) * _TOLERATED_PART:
            return LACKS_DEMAND
        if not error:
            return ""
        if error.unfinished > (error.jobs + error.unfinished) * _TOLERATED_PART:
            return NOT_REPLAYED
        # "The same" claims only that a change is not notable, which an error that is not notable leaves true.
        matters = change.verdict != "same" or is_notable(error.error_s, error.recorded_s or 0)
        return UNDER_ERROR if matters and abs(change.slower_s) < abs(error.error_s) else ""

    return [replace(each, verdict="withheld", reason=why) if (why := doubt(each)) else each for each in changes]


def _really_ended(job: TraceJob) -> bool:
    return job.end_ms > job.submit_ms and job.kind is not JobKind.STREAM


def _places(jobs: Sequence[TraceJob], queues: Sequence[str]) -> dict[Subject, dict[str, list[int]]]:
    """The places in the trace of each queue's jobs, and of each user's."""
    places: dict[Subject, dict[str, list[int]]] = {"queue": defaultdict(list), "user": defaultdict(list)}
    for at, (job, queue) in enumerate(zip(jobs, queues, strict=True)):
        places["queue"][queue].append(at)
        places["user"][job.user].append(at)
    return places
