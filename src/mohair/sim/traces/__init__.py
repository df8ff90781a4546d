"""Reading a trace, whose format is told by what it holds. One module reads each format."""

import re
from itertools import chain
from pathlib import Path

from mohair.model.errors import InputError
from mohair.sim.traces import applications, fields, rumen, sls, swim, synth, table
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.source import TextSource, opened
from mohair.sim.workload import Trace

_HISTORY_FILE = "state.db"
_APPLICATION_LIST = re.compile(r'\s*\{\s*"apps"\s*:\s*\{\s*"app"\s*:\s*\[', re.IGNORECASE)
_FORMATS = "SLS JSON, Rumen, SYNTH, SWIM, a table of jobs, a list of applications, or Mohair's history"


def read_trace(path: Path, builder: TraceBuilder) -> Trace:
    if history := _history_at(path):
        from mohair.sim.traces.history import read

        read(history, builder)
        return builder.trace(path, "Mohair's history")
    with opened(path) as source:
        first = source.head.lstrip()[:1]
        if first in ("{", "[", "<") and builder.columns:
            raise InputError(f"{path} is not a table, so --column does not apply")
        return builder.trace(path, (_read_json if first in ("{", "[") else _read_text)(source, builder))


def _history_at(path: Path) -> Path | None:
    """The state database that a path names, if it is one. A pipe never is, and must not be read from here."""
    try:
        if path.is_dir():
            if not (path / _HISTORY_FILE).is_file():
                raise InputError(f"{path} is a directory with no {_HISTORY_FILE}; give a trace, or a cluster's home")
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
    if not keys or "apps" in keys or "app" in keys:  # One application, or none, is not in a list.
        inner = fields.record(keys.get("apps", keys), f"{source.at(line)}: apps").get("app", [])
        applications.read(source, ((line, app) for app in (inner if isinstance(inner, list) else [inner])), builder)
        return "a list of applications"
    for name, module, is_its in (
        ("SLS JSON", sls, any(key.startswith(("job.", "am.", "num.nodes", "yarn.sls.")) for key in keys)),
        ("Rumen", rumen, "maptasks" in keys or "reducetasks" in keys),
        ("SYNTH", synth, "workloads" in keys),
        ("a list of applications", applications, applications.is_one(keys)),
    ):
        if is_its:
            module.read(source, chain([first], values), builder)
            return name
    hint = "give it with --nodes" if "nodes" in keys else f"a trace is {_FORMATS}"
    raise InputError(f"{source.at(line)}: an object with {', '.join(list(keys)[:5])[:200]} is not a job; {hint}")


def _read_text(source: TextSource, builder: TraceBuilder) -> str:
    if not source.head.strip():
        raise InputError(f"{source.path} is empty")
    if source.head.lstrip().startswith("<"):
        applications.read(source, applications.in_xml(source), builder)
        return "a list of applications"
    if rows := table.find(source, builder.columns):
        table.read(source, rows, builder)
        return "a table of jobs"
    if rows := swim.find(source):
        swim.read(source, rows, builder)
        return "SWIM"
    raise InputError(
        f"{source.path} starts with {fields.shown(source.head.strip().splitlines()[0])}, and is none of {_FORMATS}. "
        "For a table with other headings, name them: --column submit=NAME --column duration=NAME"
    )
