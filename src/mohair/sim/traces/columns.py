"""Which column of a table means what, and in which unit."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mohair.model.errors import InputError
from mohair.model.resources import GPU, Resource
from mohair.sim.traces import fields, slurm
from mohair.sim.traces.cells import BLANKS, Notation
from mohair.sim.traces.rows import plain_name

# Each role's usual headings, best first. One may end in a unit, unless it has its own after a colon.
Roles = Mapping[str, str]

RESOURCE_ROLES = {
    "memory": "memory mem reqmem memoryrequest memrequest planmem:gb capmem:gb realmemory:mb ram",
    "vcores": "vcores cpus cpu numcpu numcpus cpunum ncpus cores numcores cpucores cpucount cpurequest "
    "alloccpus reqcpus plancpu:percent capcpu",
    # `gpu` is late, since `gpu_milli` beside a count is the share of each GPU.
    "gpus": "gpus numgpu numgpus gpunum ngpus gpucount gpurequest nvidiacomgpu yarniogpu capgpu gpucapacitynum "
    "plangpu:percent gpu gres",
}

_TIME_UNITS: dict[str, float] = {"": 1000, "s": 1000, "sec": 1000, "secs": 1000, "seconds": 1000, "ms": 1, "millis": 1}
_TIME_UNITS |= {"min": 60_000, "mins": 60_000, "minutes": 60_000, "h": 3_600_000, "hours": 3_600_000}
_TIME_UNITS |= {"days": 86_400_000, "us": 1e-3, "ns": 1e-6}
_MEMORY_UNITS: dict[str, float] = {"": 1, "mb": 1, "mib": 1, "gb": 1024, "gib": 1024, "tb": 2**20, "tib": 2**20}
_MEMORY_UNITS |= {
    "kb": 2**-10,
    "kib": 2**-10,
    "bytes": 2**-20,
    "100gib": 100 * 1024,
}  # The last is for Alibaba's fractions.
_PARTS = {"": 1, "percent": 0.01, "milli": 0.001}
_UNITS: dict[str, Mapping[str, float]] = {
    **dict.fromkeys(("submit", "start", "end", "duration"), _TIME_UNITS),
    "memory": _MEMORY_UNITS,
    **dict.fromkeys(("vcores", "gpus"), _PARTS),
}
_MOST_MIB = 1 << 24
_COUNTS = ("instances", "nodes", "count")


class Column(NamedTuple):
    """A role's column. `is_stated` says that its heading, or the user, gave its unit."""

    position: int
    heading: str
    unit: float
    is_stated: bool = False


def find_columns(headings: Sequence[str], roles: Roles, chosen: Mapping[str, str]) -> dict[str, Column]:
    """Find the column for each role.

    `chosen` gives roles their headings, which may end in a unit, as `submit=arrived:ms` does. An empty one gives none.
    """
    names = {plain_name(heading): index for index, heading in reversed(list(enumerate(headings)))}
    columns: dict[str, Column] = {}
    for role, choice in chosen.items():
        units = _UNITS.get(role, {"": 1})
        heading, colon, unit = choice.rpartition(":")
        if not colon or plain_name(choice) in names:
            last_word = (re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", choice).lower())[1:] or [""])[-1]
            own = dict(entry.partition(":")[::2] for entry in roles.get(role, "").split()).get(plain_name(choice), "")
            heading, unit = choice, last_word if last_word in units else own
        if unit.lower() not in units:
            allowed = ", ".join(filter(None, units)) or "none"
            raise InputError(f"--column {role}={choice}: the units for {role} are {allowed}")
        if choice and (index := names.get(plain_name(heading))) is not None:
            columns[role] = Column(index, headings[index], units[unit.lower()], bool(unit))
    taken = {column.position for column in columns.values()}
    for role, usual in roles.items():
        units = _UNITS.get(role, {"": 1})
        for name, unit in _spellings(usual, units) if role not in chosen else ():
            if name in names and names[name] not in taken:
                columns[role] = Column(names[name], headings[names[name]], units[unit], bool(unit))
                taken.add(names[name])
                break
    return columns


def unused(columns: Mapping[str, Column], headings: Sequence[str]) -> dict[int, str]:
    taken = {column.position for column in columns.values()}
    return {at: heading for at, heading in enumerate(headings) if heading and at not in taken}


def describe(columns: Mapping[str, Column], headings: Sequence[str]) -> str:
    used = ", ".join(f"{role}={column.heading}" for role, column in sorted(columns.items(), key=lambda pair: pair[1]))
    others = ", ".join(unused(columns, headings).values())
    return f"{used}. Not used: {others[:300]}{'..' * (len(others) > 300)}." if others else f"{used}."


def _spellings(usual: str, units: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    for name, _, own_unit in (entry.partition(":") for entry in usual.split()):
        yield from [(name, own_unit)] if own_unit else ((name + unit, unit) for unit in units)


class Row:
    """The cells of one row by their roles. A role that is `in` it has a column, and something in its cell."""

    __slots__ = ("_cells", "_columns", "_notation")

    def __init__(self, notation: Notation, columns: Mapping[str, Column], cells: Sequence[str]) -> None:
        self._notation = notation
        self._columns = columns
        self._cells = cells

    def __contains__(self, role: str) -> bool:
        return role in self._columns and self.text(role).lower() not in BLANKS

    def text(self, role: str, default: str = "") -> str:
        column = self._columns.get(role)
        return (self._cells[column[0]] or default) if column and column[0] < len(self._cells) else default

    def without(self, role: str) -> "Row":
        return Row(self._notation, {key: each for key, each in self._columns.items() if key != role}, self._cells)

    def heading(self, role: str) -> str:
        return self._columns[role].heading

    def whole(self, role: str, default: int, minimum: int = 0, maximum: int = fields.LARGEST) -> int:
        """A whole number. An amount is rounded up, since a part of a core or a GPU takes a whole one."""
        if role not in self:
            return default
        cell, column = self.text(role), self._columns[role]
        if role == "memory" and cell[-1].isalpha():
            return fields.memory_mib(cell, column.heading)
        if role == "gpus" and re.search(r"(?i)gpu|[a-z][:=]", cell):
            listed = slurm.gres(cell, column.heading)
            if listed.others and not listed.gpus and "gres" not in column.heading.lower():
                raise InputError(f"{column.heading} is {fields.shown(cell)}, and should be a count, or as gpu:a100:2")
            return listed.gpus
        slurm.check_whole(cell, column.heading)
        number = self._notation.number(cell, column.heading, minimum, maximum / min(column.unit, 1))
        amount = round(number * column.unit, 6)
        if role in _COUNTS and amount % 1:
            raise InputError(f"{column.heading} is {cell!r}, which is not a whole number")
        if role == "memory" and not column.is_stated and amount >= _MOST_MIB:
            raise InputError(f"{column.heading} is {cell}, which is too large for MiB; give its unit")
        return math.ceil(amount)

    def time_ms(self, role: str) -> int:
        return self._notation.time_ms(*self._timed(role))

    def duration_ms(self, role: str) -> int:
        return self._notation.duration_ms(*self._timed(role))

    def size(self, default: Resource) -> Resource:
        gpus = self.whole("gpus", 0 if "gpus" in self._columns else default.get(GPU))
        memory_mib, vcores = self.whole("memory", default.memory_mib), self.whole("vcores", default.vcores)
        return Resource(memory_mib, vcores, ((GPU, gpus),) if gpus else ())

    def _timed(self, role: str) -> tuple[str, str, float]:
        cell, column = self.text(role), self._columns[role]
        if cell.lower() in BLANKS:
            raise InputError(f"{column.heading} is {repr(cell) if cell else 'empty'}")
        return cell, column.heading, column.unit
