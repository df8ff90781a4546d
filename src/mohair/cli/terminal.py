"""Prints notes, tables and trees for people, and JSON for scripts. Every command loads it, so it imports little."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, structs

from mohair.model.ids import Address, ApplicationId, AttemptId, ContainerId
from mohair.model.resources import Resource
from mohair.model.units import format_ms
from mohair.system.common import now_ms

if TYPE_CHECKING:
    from mohair.model.queues import QueueSpec
    from mohair.model.records import QueueReport

Tree = TypeVar("Tree", "QueueSpec", "QueueReport")

_MOST_INDENTED = 1000  # A longer list has a line for each item, since indenting takes four times as long.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def escaped(text: str) -> str:
    """Escape control characters, since names and diagnostics come from others and must not drive the terminal."""
    return re.sub(_CONTROL, lambda match: match[0].encode("unicode_escape").decode(), text)


def note(text: str) -> None:
    """Print a line on standard error, if that can be written."""
    with suppress(OSError, AttributeError):  # It may be absent.
        sys.stderr.write(f"mohair: {escaped(text)}\n")
        sys.stderr.flush()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def print_table(rows: Iterable[Sequence[object]]) -> None:
    print_text("\n".join(table_lines(rows)))


def table_lines(rows: Iterable[Sequence[object]]) -> list[str]:
    columns = [_cells(column) for column in zip(*rows, strict=True)]
    line = "  ".join(f"%-{max(map(len, column))}s" for column in columns)
    return [(line % row).rstrip() for row in zip(*columns, strict=True)]


def _cells(column: Sequence[object]) -> list[str]:
    cells = list(map(str, column))
    if "".join(cells).isprintable():
        return cells
    return [escaped(cell).replace("\n", "\\n").replace("\t", " ") for cell in cells]


def print_text(text: str) -> None:
    if sys.stdout:
        sys.stdout.flush()
        sys.stdout.buffer.write(f"{text}\n".encode(_encoding(), "backslashreplace"))
        sys.stdout.buffer.flush()


def branches(queue: Tree, first: str = "", rest: str = "") -> Iterator[tuple[Tree, str]]:
    """Each queue of a tree, parents first, with its name as it is drawn there."""
    tee, corner, bar = ("├─ ", "└─ ", "│  ") if "utf" in _encoding().lower() else ("|- ", "`- ", "|  ")
    yield queue, first + queue.name
    for child in queue.children:
        last = child is queue.children[-1]
        yield from branches(child, rest + (corner if last else tee), rest + ("   " if last else bar))


def _encoding() -> str:
    return sys.stdout.encoding if sys.stdout else "utf-8"


def print_json(value: object) -> None:
    import json

    if isinstance(value, list) and len(value) > _MOST_INDENTED:
        lines = ",\n  ".join(map(json.JSONEncoder(default=_for_json).encode, value))
        print_text(f"[\n  {lines}\n]")
    else:
        print_text(json.dumps(value, default=_for_json, indent=2))


def _for_json(value: object) -> object:
    """Convert one of our values for `json.dumps`."""
    if isinstance(value, ApplicationId | AttemptId | ContainerId | Address):
        return str(value)
    if isinstance(value, Resource):
        return _amounts(value)
    assert isinstance(value, Struct)
    return json_fields(value)


def _amounts(value: Resource) -> dict[str, object]:
    return {"memory_mib": value.memory_mib, "vcores": value.vcores, **dict(value.named)}


def json_fields(record: Struct) -> dict[str, object]:
    """Return a record's fields for JSON, in which a figure that is not known is None."""
    from mohair.model.records import ApplicationReport, ContainerReport, ContainerState, QueueReport

    fields = structs.asdict(record)
    if isinstance(record, ApplicationReport | QueueReport):
        for path in fields.pop("unknown"):
            name, _, part = path.partition(".")
            fields[name] = _amounts(fields[name]) | {part: None} if part else None
    if isinstance(record, ContainerReport):
        exit_status = record.exit_status if record.state is ContainerState.COMPLETE else None
        return fields | {"exit_status": exit_status, "size": record.size if record.size.memory_mib else None}
    return fields


def date_of(at_ms: int) -> str:
    """Format a time as a local date, or as `-` if it is zero."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at_ms / 1000)) if at_ms else "-"


def elapsed(began_ms: int, ended_ms: int) -> str:
    """Format the time between two others, or until now if there is no end."""
    return format_ms(max((ended_ms or now_ms()) - began_ms, 0))
