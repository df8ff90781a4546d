"""The files of the output directory."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Annotated, TextIO

from msgspec import DecodeError, Meta, Struct, json, structs

from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId
from mohair.model.resources import NOTHING
from mohair.sim.findings import Findings, RunFindings
from mohair.sim.meter import Levels
from mohair.sim.report import words
from mohair.sim.report.page import Section, as_page
from mohair.sim.workload import Trace

# Of summary.json. Raise it when a key changes its meaning or goes.
FORMAT_VERSION = 2

_JOB_COLUMNS = (
    *("job", "user", "queue", "submit_s", "start_s", "end_s", "state", "wait_s", "total_s"),
    *("tasks", "preempted", "restarts", "waited_for", "name", "reason"),
)
_SLS_COLUMNS = ("JobID", "real_start_time", "real_end_time", "simulate_start_time", "simulate_end_time")


def write_all(
    findings: Findings, directory: Path, opening: Sequence[Section] = (), others: Mapping[str, bytes | None] = {}
) -> None:
    """Write the page, the summary and the tables. `others` are more files by name, and one that is None is removed."""

    def is_input(path: Path) -> bool:
        return path.exists() and any(each.exists() and path.samefile(each) for each in findings.inputs)

    writers = {
        directory / "report.html": partial(_text, as_page(findings, opening)),
        directory / "summary.json": partial(_text, _summary(findings)),
    }
    for run in findings.runs:
        own = directory / run.name if len(findings.runs) > 1 else directory
        writers[own / "jobs.csv"] = partial(_csv, _jobs(run))
        writers[own / "jobruntime.csv"] = partial(_csv, _job_runtimes(run, findings.trace))
        writers[own / "realtimetrack.json"] = partial(_track, run, findings.trace)
    try:
        for path in *writers, *(directory / name for name in others):
            if is_input(path):
                raise InputError(f"{path} is an input, and would be overwritten; choose another output directory")
        for path in *_earlier_tables(directory), *(directory / name for name in others):
            if path.exists() and not is_input(path):
                path.unlink()
                if path.parent != directory and not any(path.parent.iterdir()):
                    path.parent.rmdir()
        for path, write in writers.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
                write(file)
        for name, data in others.items():
            if data:
                (directory / name).write_bytes(data)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or directory}: {error.strerror}") from None


class _EarlierRun(Struct):
    name: Annotated[str, Meta(pattern=r"^[\w-]+$")]


class _Earlier(Struct):
    format: int
    runs: list[_EarlierRun]


def _earlier_tables(directory: Path) -> list[Path]:
    """The tables of the last simulation that was written here, which must not be taken for this one's."""
    try:
        runs = json.decode((directory / "summary.json").read_bytes(), type=_Earlier).runs
    except (OSError, DecodeError):
        return []
    places = [directory / run.name for run in runs] if len(runs) > 1 else [directory]
    return [place / name for place in places for name in ("jobs.csv", "jobruntime.csv", "realtimetrack.json")]


def _text(text: str, file: TextIO) -> None:
    file.write(text + "\n")


def _csv(rows: Iterable[Iterable[object]], file: TextIO) -> None:
    csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """Format a CSV cell, so that a spreadsheet does not run text that starts like a formula."""
    if isinstance(value, str):
        text = value.replace("\r", " ").replace("\0", " ")
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return f"{value:.3f}".rstrip("0").rstrip(".") if isinstance(value, float) else value


def _jobs(run: RunFindings) -> Iterator[Iterable[object]]:
    yield _JOB_COLUMNS
    for job in run.result.jobs:
        yield [words.main_reason(job) if name == "waited_for" else getattr(job, name) for name in _JOB_COLUMNS]


def _job_runtimes(run: RunFindings, trace: Trace) -> Iterator[Iterable[object]]:
    yield _SLS_COLUMNS
    ends = sorted((round(job.end_s * 1000), at) for at, job in enumerate(run.result.jobs) if job.end_s is not None)
    for end_ms, at in ends:
        job, zero_ms = trace.jobs[at], trace.zero_ms
        yield ApplicationId(0, at + 1), job.submit_ms, job.end_ms, zero_ms + job.submit_ms, zero_ms + end_ms


def _track(run: RunFindings, trace: Trace, file: TextIO) -> None:
    """Write the lines of SLS's `realtimetrack.json`, which counts memory in GiB."""
    result = run.result

    @cache  # With many queues, most are as they were at the last step.
    def of_queue(path: str, memory_mib: float, vcores: float) -> str:
        return _members({f"queue.{path}.allocated.memory": memory_mib / 1024, f"queue.{path}.allocated.vcores": vcores})

    file.write("[")
    for step, levels in enumerate(zip(*result.usage.values(), strict=True)):
        at_ms, total = result.start_ms + step * result.step_ms, Levels(*map(sum, zip(*levels, strict=True)))
        capacity = next((interval.capacity for interval in result.intervals if at_ms < interval.until_ms), NOTHING)
        row = {
            "time": trace.zero_ms + at_ms,
            "running.applications": round(total.running_jobs),
            "running.containers": round(total.containers),
            "cluster.allocated.memory": total.memory_mib / 1024,
            "cluster.allocated.vcores": total.vcores,
            "cluster.available.memory": max(capacity.memory_mib - total.memory_mib, 0) / 1024,
            "cluster.available.vcores": max(capacity.vcores - total.vcores, 0),
        }
        queues = [of_queue(path, own.memory_mib, own.vcores) for path, own in zip(result.usage, levels, strict=True)]
        file.write((",\n{" if step else "{") + ",".join([_members(row), *queues]) + "}")
    file.write("]\n")


def _members(figures: Mapping[str, float]) -> str:
    """Some members of a JSON object, without its braces."""
    return json.encode({key: round(value, 3) for key, value in figures.items()})[1:-1].decode()


def _summary(findings: Findings) -> str:
    summary = {
        "format": FORMAT_VERSION,
        "trace": findings.source_name.encode(errors="replace").decode(),
        "zero_ms": findings.trace.zero_ms,
        "skipped": findings.trace.skipped,
        "nodes": len(findings.scenario.machines),
        "like": "hadoop" if findings.scenario.heartbeats else "mohair",
        "seed": findings.scenario.seed,
        "notes": [note.encode(errors="replace").decode() for note in findings.notes],
        "accuracy": [structs.asdict(each) | {"error_s": round(each.error_s, 3)} for each in findings.accuracy],
        "runs": [
            {
                "name": run.name,
                "nodes": run.nodes,
                "scheduler": run.result.scheduler,
                "summary": run.summary,
                "changes": run.changes,
            }
            for run in findings.runs
        ],
    }
    return json.format(json.encode(summary)).decode()
