"""Counts what has happened since the manager started, from the effects that pass through its shell."""

from collections import Counter, deque
from itertools import accumulate

from msgspec import Struct

from mohair.manager.core.effects import RecordContainers
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, ApplicationState, ContainerState, ExitStatus
from mohair.model.resources import NOTHING, Resource
from mohair.model.saved import SavedApplication
from mohair.net.timing import Histogram

SLOT_MS = 2000
USE_HISTORY_MS = 3_600_000

_WAITS_S = (0.01, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 36_000.0)
_CAUSES = {
    0: "succeeded",
    ExitStatus.PREEMPTED: "preempted",
    ExitStatus.OVER_MEMORY: "over_memory",
    ExitStatus.OVER_VIRTUAL_MEMORY: "over_memory",
    ExitStatus.ABORTED: "stopped",
    ExitStatus.KILLED_BY_MASTER: "stopped",
    ExitStatus.KILLED_BY_MANAGER: "stopped",
    ExitStatus.KILLED_AFTER_APPLICATION: "stopped",
}
_FAILED = "failed"
CAUSES = (*dict.fromkeys(_CAUSES.values()), _FAILED)


def cause_of_end(exit_status: int) -> str:
    return _CAUSES.get(exit_status, _FAILED)


class Slot(Struct, gc=False):
    """A period of `SLOT_MS` in which use changed: the peak in it, and the use at its end."""

    start_ms: int
    peak: Resource
    last: Resource


class Metrics:
    """The counters behind /metrics, and the use over time that the overview page draws.

    `use` has only the slots in which something changed, so an idle cluster does no work to keep it.
    """

    def __init__(self) -> None:
        self.submitted = 0
        self.ended: Counter[ApplicationState] = Counter()
        self.ended_in: Counter[tuple[str, ApplicationState]] = Counter()  # By each queue at or above theirs.
        self.granted = 0
        self.container_ends: Counter[str] = Counter()
        self.steps = Histogram()
        self.waits = Histogram(_WAITS_S)
        self.use: deque[Slot] = deque(maxlen=USE_HISTORY_MS // SLOT_MS + 1)
        self.unstarted: dict[ApplicationId, int] = {}  # When each with no worker yet was submitted, oldest first.
        self.unfinished: dict[ApplicationId, ApplicationState] = {}

    def note_submission(self, report: ApplicationReport) -> None:
        self.submitted += 1
        self.unstarted[report.id] = report.submitted_ms
        self.unfinished[report.id] = report.state

    def note_unsaved(self, application: ApplicationId) -> None:
        """Forget a submission that could not be saved."""
        self.unfinished.pop(application, None)
        self.unstarted.pop(application, None)

    def note_recovery(self, saved: SavedApplication) -> None:
        if not saved.report.state.ended:
            self.unfinished[saved.report.id] = saved.report.state
            if not saved.scheduling_state.working_ms:
                self.unstarted[saved.report.id] = saved.report.submitted_ms

    def note_application(self, report: ApplicationReport) -> bool:
        """Note an application's state, and return whether it has changed."""
        if not report.state.ended:
            before, self.unfinished[report.id] = self.unfinished.get(report.id), report.state
            return before is not report.state
        if self.unfinished.pop(report.id, None):
            self.unstarted.pop(report.id, None)
            for path in accumulate(["root", *report.queue.removeprefix("root.").split(".")], "{}.{}".format):
                self.ended_in[path, report.state] += 1
        elif not report.attempt:  # No queue took it, so it was never saved.
            self.submitted += 1
        else:
            return False
        self.ended[report.state] += 1
        return True

    def note_containers(self, record: RecordContainers) -> None:
        """Count containers that have been handed over, or have ended."""
        first = record.reports[0]
        if first.state is ContainerState.COMPLETE:
            self.container_ends.update([_CAUSES.get(each.exit_status, _FAILED) for each in record.reports])
        elif not record.resized:
            self.granted += len(record.reports)
            if not record.for_master and (since := self.unstarted.pop(first.id.application, 0)):
                self.waits.add(max(first.created_ms - since, 0) / 1000)

    def note_use(self, used: Resource, now_ms: int) -> None:
        """Note the scheduler's own total after a step. A sum of grants and ends would drift from it."""
        before = self.use[-1].last if self.use else NOTHING
        if used == before:
            return
        start_ms = now_ms - now_ms % SLOT_MS
        if not self.use or self.use[-1].start_ms < start_ms:
            self.use.append(Slot(start_ms, before, before))
        slot = self.use[-1]
        slot.last = used
        if not used.fits_in(slot.peak):
            slot.peak = slot.peak.combine(used, max)
