"""Reading a trace, whose format is told by what it holds. One module reads each format."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from mohair.model.errors import InputError
from mohair.recording.directory import is_recording
from mohair.sim.traces import (
    alibaba,
    applications,
    fields,
    recorded,
    rumen,
    sacct,
    sacct_json,
    sls,
    swf,
    swim,
    synth,
    table,
    table_jobs,
)
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.source import TextSource, opened
from mohair.sim.workload import Trace

_TABLE, _SACCT, _ALIBABA = "a table of jobs", "Slurm's accounting", "Alibaba's table"
_SCALED = f"{_ALIBABA}, whose unit of memory is assumed: its largest machine is given 100 GiB"
_HISTORY_FILE = "state.db"
_APPLICATION_LIST = re.compile(r'\s*\{\s*"apps"\s*:\s*\{\s*"app"\s*:\s*\[', re.IGNORECASE)
_FORMATS = (
    "a table of jobs, sacct's output, the Standard Workload Format, SLS JSON, Rumen, SYNTH, SWIM, a list of "
    "applications, a recording, or Mohair's history"
)


def read_trace(paths: Path | Sequence[Path], builder: TraceBuilder) -> Trace:
    """Read one file, or several as one trace."""
    paths = [paths] if isinstance(paths, Path) else paths
    formats = []
    for number, path in enumerate(paths, 1):
        formats.append(_read_file(path, builder))
        builder.end_file(path, is_last=number == len(paths))
    if builder.columns and not builder.has_table:
        raise InputError(f"{paths[0]} is not a table, so --column does not apply")
    return builder.trace(" with ".join(map(str, paths)), "; ".join(dict.fromkeys(formats)))


def _read_file(path: Path, builder: TraceBuilder) -> str:
    """Give a file's jobs to the builder, and return the name of its format."""
    if is_recording(path):
        recorded.read(path, builder)
        return "a recording"
    if history := _history_at(path):
        from mohair.sim.traces.history import read

        read(history, builder)
        return "Mohair's history"
    with opened(path) as source:
        return (_read_json if source.head.lstrip()[:1] in ("{", "[") else _read_text)(source, builder)


def _history_at(path: Path) -> Path | None:
    """The state database that a path names, if it is one. A pipe never is, and must not be read from here."""
    try:
        if path.is_dir():
            if not (path / _HISTORY_FILE).is_file():
                raise InputError(f"{path} is a directory with no {_HISTORY_FILE}; give a trace, a recording or a home")
            return path / _HISTORY_FILE
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return path if file.read(15) == b"SQLite format 3" else None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _read_json(source: TextSource, builder: TraceBuilder) -> str:
    if wrapped := _APPLICATION_LIST.match(source.head):
        applications.read(source, source.values(wrapped.end()), builder)
        return "a list of applications"
    values = ((line, value) for line, value in source.values() if value != {})
    line, value = first = next(values, (1, {"apps": None}))
    keys = fields.record(value, f"{source.at(line)}: this")
    for name, module, is_its in (
        ("SLS JSON", sls, any(key.startswith(("job.", "am.", "num.nodes", "yarn.sls.")) for key in keys)),
        ("Rumen", rumen, "maptasks" in keys or "reducetasks" in keys),
        ("SYNTH", synth, "workloads" in keys),
        (_SACCT, sacct_json, sacct_json.is_its(keys)),
        ("a list of applications", applications, not keys or applications.is_one(keys)),
    ):
        if is_its:
            module.read(source, chain([first], values), builder)
            return name
    hint = "give it with --nodes" if "nodes" in keys or "capacity" in keys else f"a trace is {_FORMATS}"
    raise InputError(f"{source.at(line)}: an object with {', '.join(list(keys)[:5])[:200]} is not a job; {hint}")


def _read_text(source: TextSource, builder: TraceBuilder) -> str:
    if not source.head.strip():
        raise InputError(f"{source.path} is empty")
    if source.head.lstrip().startswith("<"):
        applications.read(source, applications.in_xml(source), builder)
        return "a list of applications"
    if swf.is_its(source):
        swf.read(source, builder)
        return "the Standard Workload Format"
    if rows := table.find(source, builder.columns) or alibaba.find_unheaded(source, alibaba.TASK_TABLES):
        for name, read, is_its in (
            (_SACCT, sacct.read, sacct.is_its(rows, builder.columns)),
            (_SCALED if alibaba.has_scaled_memory(rows) else _ALIBABA, alibaba.read_tasks, alibaba.holds_tasks(rows)),
            (_ALIBABA, alibaba.read_services, alibaba.holds_services(rows)),
        ):
            if is_its:
                read(rows, builder)
                return name
        table_jobs.read(rows, builder)
        return _TABLE
    if rows := swim.find(source):
        swim.read(source, rows, builder)
        return "SWIM"
    raise InputError(
        f"{source.path} starts with {fields.shown(source.head.strip().splitlines()[0])}, and is none of {_FORMATS}. "
        "For a table with other headings, name them: --column submit=NAME --column duration=NAME. For one with none, "
        "count them: --column submit=2 --column duration=5"
    )
