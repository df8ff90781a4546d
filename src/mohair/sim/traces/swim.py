"""SWIM's samples of MapReduce jobs, which give only bytes. The tasks come from the model below."""

import math
import re

from mohair.model.errors import InputError
from mohair.model.units import MIB
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.cells import Notation
from mohair.sim.traces.rows import Rows, trimmed
from mohair.sim.traces.source import TextSource
from mohair.sim.workload import MAP_PRIORITY, REDUCE_PRIORITY, Shape, Tasks, TraceJob

_MAP_BYTES, _MAX_MAPS = 128 * MIB, 100
_REDUCE_BYTES, _MAX_REDUCES = 1024 * MIB, 25
_START_MS = 5000
_BYTES_A_SECOND = 32 * MIB
_COLUMNS = ("the job", "the submit time", "the gap", "the input", "the shuffle", "the output")
_MODEL = (
    f"SWIM gives only bytes. Each job has a map for each {_MAP_BYTES // MIB} MiB of input (at most {_MAX_MAPS}) and a "
    f"reduce for each {_REDUCE_BYTES // MIB} MiB of shuffle (at most {_MAX_REDUCES}). A task takes "
    f"{_START_MS // 1000} s, and a second for each {_BYTES_A_SECOND // MIB} MiB that it reads or writes."
)


def find(source: TextSource) -> Rows | None:
    def starts(cells: list[str]) -> bool:
        numbers, paths = cells[1 : len(_COLUMNS)], cells[len(_COLUMNS) :]
        is_row = len(numbers) == len(_COLUMNS) - 1 and all(re.fullmatch(r"\d[\d,.eE+ ]*", cell) for cell in numbers)
        return is_row and _are_paths(paths)

    return Rows.find(source, starts, headed=False)


def _are_paths(cells: list[str]) -> bool:
    """Whether these can be the input and output paths that some samples have after the bytes."""
    return len(cells) <= 2 and not any(re.fullmatch(r"-?[\d,.]{1,15}", cell) for cell in cells)


def read(source: TextSource, rows: Rows, builder: TraceBuilder) -> None:
    builder.notes.add(_MODEL)
    size = builder.defaults.container
    maps, reduces = Shape(size, MAP_PRIORITY), Shape(size, REDUCE_PRIORITY, reduces=True)
    notation = Notation(rows.delimiter)
    for line, padded in rows.read(builder.notes):
        cells = trimmed(padded)
        try:
            if len(cells) < len(_COLUMNS) or not _are_paths(cells[len(_COLUMNS) :]):
                raise InputError(f"it has {len(cells)} cells, and SWIM has {len(_COLUMNS)}, and up to two paths")
            if len(cells) > len(_COLUMNS):
                builder.notes.add("SWIM's paths are not used: where the data lies does not change a task's time.")
            taken, shuffled, made = (notation.number(cells[at], _COLUMNS[at], 0, 1 << 56) for at in (3, 4, 5))
            if not all(amount.is_integer() for amount in (taken, shuffled, made)):
                raise InputError(f"bytes are whole numbers, and it has {', '.join(cells[3:6])}")
            tasks = [_phase(maps, min(taken / _MAP_BYTES, _MAX_MAPS), taken + (shuffled or made))]
            if shuffled:
                tasks.append(_phase(reduces, min(shuffled / _REDUCE_BYTES, _MAX_REDUCES), shuffled + made))
            submit_ms = notation.duration_ms(cells[1] or "?", _COLUMNS[1], 1000)
            builder.add(TraceJob(id=cells[0], submit_ms=submit_ms, master_size=builder.defaults.master, tasks=tasks))
        except InputError as error:
            builder.refuse(source.at(line), cells[0], error)


def _phase(shape: Shape, parts: float, moved_bytes: float) -> Tasks:
    count = max(math.ceil(parts), 1)
    return Tasks(shape).add(_START_MS + round(moved_bytes / count / _BYTES_A_SECOND * 1000), count)
