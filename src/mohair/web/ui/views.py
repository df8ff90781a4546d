"""What the pages show, worked out from the cluster's records."""

import re
from collections.abc import Iterator

from msgspec import Struct

from mohair.logs.sources import ContainerLogs
from mohair.manager.core import load
from mohair.manager.core.state import State
from mohair.manager.metrics import cause_of_end
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, ApplicationState, ContainerReport, ContainerState, FinalStatus
from mohair.model.resources import Resource
from mohair.scheduler.state import Queue
from mohair.web.ui.charts import hundredths

_MOST_FILES = 8
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_APPLICATION_ID = re.compile(r"(application_\d{1,18}_\d{1,9})", re.ASCII)
_OUTCOMES = {FinalStatus.SUCCEEDED: "succeeded", FinalStatus.FAILED: "failed", FinalStatus.KILLED: "killed"}


class Row(Struct, frozen=True):
    """`reason` is why an unfinished application lacks something. `names` are of those that it mentions, by id."""

    report: ApplicationReport
    status: str
    reason: str = ""
    names: dict[str, str] = {}

    @classmethod
    def of(cls, state: State, report: ApplicationReport) -> "Row":
        app = state.applications.get(report.id)
        if report.state.ended or not app:
            return cls(report, _OUTCOMES.get(report.final_status, "finished"))
        status = (
            "waiting" if load.is_waiting(app) else "running" if app.state is ApplicationState.RUNNING else "starting"
        )
        reason = report.diagnostics if load.wants_more(app) else ""
        mentioned = (state.applications.get(ApplicationId.parse(each)) for each in _APPLICATION_ID.findall(reason))
        return cls(report, status, reason, {str(each.id): each.submission.name for each in mentioned if each})

    @property
    def gist(self) -> str:
        """The reason's first sentence."""
        return "".join(self.reason.partition(". ")[:2]).rstrip()

    @property
    def details(self) -> list[str]:
        """The rest of it, cut so that each id is a piece."""
        return _APPLICATION_ID.split(self.reason.partition(". ")[2])


class Bar(Struct, frozen=True):
    """A container on the timeline."""

    container: ContainerReport
    status: str
    words: str
    left: float
    width: float

    @classmethod
    def of(cls, container: ContainerReport, start_ms: int, end_ms: int) -> "Bar":
        left = min(hundredths(container.created_ms - start_ms, end_ms - start_ms), 99.5)
        right = hundredths((container.finished_ms or end_ms) - start_ms, end_ms - start_ms)
        return cls(container, *container_status(container), left, round(max(right - left, 0.5), 2))


def container_status(container: ContainerReport) -> tuple[str, str]:
    """Its colour, and its words."""
    if container.state is not ContainerState.COMPLETE:
        return "running", "running"
    cause = cause_of_end(container)
    if cause == "failed":
        return "failed", f"exit {container.exit_status}" if container.exit_status > 0 else "did not start"
    colour = {"stopped": "killed", "preempted": "waiting", "over_memory": "failed"}.get(cause, cause)
    return colour, cause.replace("_", " ")


class Tail(Struct, frozen=True):
    name: str
    size_bytes: int
    text: str
    cut: bool


async def tails(logs: ContainerLogs, most_bytes: int, only: str = "") -> tuple[list[Tail], list[str]]:
    """The ends of the files that have anything in them, and the names of those for which there is no room."""
    files = await logs.files()
    names = [only] if only in files else [name for name, file in files.items() if file.size_bytes]
    names.sort(key=lambda name: ("stdout" not in name, "stderr" not in name))
    found = []
    for name in names[:_MOST_FILES]:
        file = files[name]
        start = max(file.size_bytes - most_bytes, 0)
        data = b"".join([piece async for piece in logs.pieces(file, start, file.size_bytes)])
        text = data.decode(errors="replace")
        found.append(
            Tail(name, file.size_bytes, as_on_a_terminal(text.partition("\n")[2] or text if start else text), start > 0)
        )
    return found, names[_MOST_FILES:100]


def as_on_a_terminal(text: str) -> str:
    """Without colours, and with only the last drawing of a progress bar."""
    lines = _ESCAPE_SEQUENCE.sub("", text).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


class Branch(Struct, frozen=True):
    """A queue under one label. `marks` are its use, guarantee and maximum, as parts of all that has that label."""

    queue: Queue
    held: load.Load
    guarantee: Resource
    maximum: Resource
    marks: tuple[float, ...]


def branches(state: State, loads: load.Loads, queue: Queue, label: str) -> Iterator[Branch]:
    """The queue and all beneath it, parents first."""
    share, held = queue.partitions[label], loads.queues[queue.spec.path][label]
    whole = share.partition.nodes.capacity
    guarantee, maximum = state.scheduler.policy.entitlement(share), share.maximum.combine(whole, min)
    marks = tuple(hundredths(load.fraction(state, each, whole), 1) for each in (held.used, guarantee, maximum))
    yield Branch(queue, held, guarantee, maximum, marks)
    for child in queue.children.values():
        yield from branches(state, loads, child, label)
