"""Which column of a table means what, and in which unit."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mohair.model.errors import InputError
from mohair.model.resources import GPU, Resource
from mohair.sim.traces import fields
from mohair.sim.traces.rows import Rows, is_blank, plain_name

# Each role's usual headings, best first. One may end in a unit, unless it has its own after a colon.
Roles = Mapping[str, str]

RESOURCE_ROLES = {
    "memory": "memory mem reqmem memoryrequest planmem:gb ram",
    "vcores": "vcores cpus cpu numcpu numcpus cpunum ncpus cores reqcpus alloccpus plancpu:percent",
    "gpus": "gpus gpu numgpu numgpus gpunum ngpus gpucount nvidiacomgpu yarniogpu "
    "plangpu:percent alloctres reqtres gres allocgres",
}

_TIME_UNITS = {"": 1000, "s": 1000, "sec": 1000, "secs": 1000, "seconds": 1000, "ms": 1, "millis": 1}
_TIME_UNITS |= {"min": 60_000, "mins": 60_000, "minutes": 60_000, "h": 3_600_000, "hours": 3_600_000}
_PARTS = {"": 1, "percent": 0.01, "milli": 0.001}
_UNITS: dict[str, Mapping[str, float]] = {
    **dict.fromkeys(("submit", "start", "end", "duration"), _TIME_UNITS),
    "memory": {"": 1, "mb": 1, "mib": 1, "gb": 1024, "gib": 1024, "kb": 2**-10, "kib": 2**-10, "bytes": 2**-20},
    **dict.fromkeys(("vcores", "gpus"), _PARTS),
}


class Column(NamedTuple):
    position: int
    heading: str
    unit: float


def find_columns(headings: Sequence[str], roles: Roles, chosen: Mapping[str, str]) -> dict[str, Column]:
    """Find the column for each role.

    `chosen` gives roles their headings, which may end in a unit, as `submit=arrived:ms` does.
    """
    names = {plain_name(heading): index for index, heading in reversed(list(enumerate(headings)))}
    columns: dict[str, Column] = {}
    for role, choice in chosen.items():
        units = _UNITS.get(role, {"": 1})
        heading, colon, unit = choice.rpartition(":")
        if not colon or plain_name(choice) in names:
            heading, unit = choice, next((u for u in units if u and choice.lower().endswith(f"_{u}")), "")
        if unit.lower() not in units:
            allowed = ", ".join(filter(None, units)) or "none"
            raise InputError(f"--column {role}={choice}: the units for {role} are {allowed}")
        if (index := names.get(plain_name(heading))) is not None:
            columns[role] = Column(index, headings[index], units[unit.lower()])
    taken = {column.position for column in columns.values()}
    for role, usual in roles.items():
        for name, size in _spellings(usual, _UNITS.get(role, {"": 1})) if role not in chosen else ():
            if name in names and names[name] not in taken:
                columns[role] = Column(names[name], headings[names[name]], size)
                taken.add(names[name])
                break
    return columns


def describe(columns: Mapping[str, Column], headings: Sequence[str]) -> str:
    used = ", ".join(f"{role}={column.heading}" for role, column in sorted(columns.items(), key=lambda pair: pair[1]))
    taken = {column.position for column in columns.values()}
    others = ", ".join(heading for at, heading in enumerate(headings) if at not in taken)[:300]
    return f"{used}. Not used: {others}." if others else f"{used}."


def _spellings(usual: str, units: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    for name, _, own_unit in (entry.partition(":") for entry in usual.split()):
        yield from [(name, units[own_unit])] if own_unit else ((name + unit, size) for unit, size in units.items())


class Row:
    """The cells of one row by their roles. A role that is `in` it has a column, and something in its cell."""

    def __init__(self, rows: Rows, columns: Mapping[str, Column], cells: Sequence[str]) -> None:
        self._rows = rows
        self._columns = columns
        self._cells = {role: cells[column.position] for role, column in columns.items() if column.position < len(cells)}

    def __contains__(self, role: str) -> bool:
        return not is_blank(self._cells.get(role, ""))

    def text(self, role: str, default: str = "") -> str:
        return self._cells.get(role) or default

    def whole(self, role: str, default: int, minimum: int = 0, maximum: int = fields.LARGEST) -> int:
        """A whole number, rounded up, since a part of a core or a GPU takes a whole one."""
        if role not in self:
            return default
        cell, column = self._cells[role], self._columns[role]
        if role == "memory" and cell[-1].isalpha():
            # Slurm may count it for each core or each node.
            each = self.whole({"c": "vcores", "n": "nodes"}.get(cell[-1], ""), 1)
            return fields.memory_mib(cell.rstrip("cn"), column.heading) * each
        if role == "gpus" and (re.search(r"[a-z)][=:]", cell) or cell == "(null)"):
            return int(found[1]) if (found := re.search(r"gpu(?::[a-z][\w.-]*)?[=:](\d{1,6})", cell)) else 0
        return math.ceil(round(self._rows.number(cell, column.heading, minimum, maximum) * column.unit, 6))

    def time_ms(self, role: str) -> int:
        return self._rows.time_ms(*self._timed(role))

    def duration_ms(self, role: str) -> int:
        return self._rows.duration_ms(*self._timed(role))

    def size(self, default: Resource) -> Resource:
        gpus = self.whole("gpus", default.get(GPU))
        memory_mib, vcores = self.whole("memory", default.memory_mib), self.whole("vcores", default.vcores)
        return Resource(memory_mib, vcores, ((GPU, gpus),) if gpus else ())

    def _timed(self, role: str) -> tuple[str, str, float]:
        column = self._columns[role]
        if role not in self:
            raise InputError(f"{column.heading} is empty")
        return self._cells[role], column.heading, column.unit
