"""Putting sacct's rows back together. It does not quote, so a cell of text may hold delimiters and line breaks."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from mohair.model.errors import InputError
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.rows import Numbered, Rows, plain_name

_MAX_EXTRA_CELLS = 1000
_MAX_LINES = 1000

_TEXT = "jobname constraints submitline comment admincomment systemcomment workdir extra container stdin stdout stderr"
_TEXT += " licenses wckey"
_LISTS = {
    "alloctres reqtres": r"[\w/:.-]+=\S*|",
    "allocgres reqgres": r"[a-zA-Z(7].*|\d\S*\)|",
    "nodelist": r"None assigned|[\w.\[\]-]*",
    "partition flags": r"[\w.-]*",
}
_SINGLE = {
    "jobid jobidraw": r"\d+(?:[_+.]\S+)?",
    "submit eligible start end": r"\d{4}-\d\d-\d\d.*|\d{9,}|Unknown|None|",
    "elapsed cputime totalcpu usercpu systemcpu suspended": r"(?:\d+ days? )?[\d:.-]*:[\d.]+|INVALID|",
    "elapsedraw cputimeraw uid gid priority associd": r"\d*",
    "ncpus alloccpus nnodes allocnodes": r"\d[\d.]*[KM]?",
    "reqcpus reqnodes ntasks": r"(?:\d[\d.-]*[KM]?)?",
    "reqmem": r"(?:\d[\d.]*[KMGTP]?[cn?]?)?",
    "exitcode derivedexitcode": r"(?:\d+:\d+)?",
    "state": r"[A-Z_]+(?: by \d+)?\+?|",
    "user group account qos cluster": r"[\w.@$\\-]*",
    "": "",
}


class _Field:
    """What one of sacct's fields may hold. One that `stretches` may have been split into several cells."""

    def __init__(self, heading: str, delimiter: str) -> None:
        def pattern_in(patterns: dict[str, str]) -> str | None:
            return next((each for names, each in patterns.items() if plain_name(heading) in names.split(" ")), None)

        self.heading, self.is_text = heading, plain_name(heading) in _TEXT.split()
        listed, single = pattern_in(_LISTS), pattern_in(_SINGLE)
        self.stretches = self.is_text or (delimiter == "," and listed is not None)
        known = single if listed is None or delimiter != "," else listed
        self.fits = re.compile("(?s).*" if self.is_text else ".*" if known is None else known).fullmatch


class Realigner:
    """Gives each field its own cell, by what the fields around a field of text may hold."""

    def __init__(self, rows: Rows, needed: Collection[int], builder: TraceBuilder) -> None:
        self._rows, self._needed, self._builder = rows, needed, builder
        self._fields: list[_Field] = []

    def rows(self, lines: Iterable[Numbered]) -> Iterator[Numbered]:
        lines = iter(lines)
        yield (first := next(lines))
        self._fields = [_Field(heading, self._rows.delimiter) for heading in first[1]]
        width, named = len(self._fields), len(self._rows.headings)
        ends_in_text = self._fields[named - 1].is_text
        start, broken = 0, list[str]()
        for line, cells in lines:
            whole = cells if named <= len(cells) <= width else self._aligned(cells)
            if broken and (whole or line - start > _MAX_LINES):
                self._refuse(start, broken)
                broken = []
            if whole:
                yield line, whole
            elif broken:
                broken[-1:] = [f"{broken[-1]}\n{cells[0]}", *cells[1:]]
                if whole := self._aligned(broken):
                    yield start, whole
                    broken = []
            elif _starts_a_row(cells) or not ends_in_text or line == first[0] + 1:
                start, broken = line, cells
            else:
                self._builder.count(f"Lines taken as more of the {self._fields[named - 1].heading} above them")
        if broken:
            self._refuse(start, broken)

    def _refuse(self, line: int, cells: list[str]) -> None:
        texts = [field.heading for field in self._fields if field.stretches]
        why = f"it has {len(cells)} cells under {len(self._fields)} headings"
        if len(cells) > len(self._fields) and texts:
            why += f", and which belong to {' or '.join(texts)} cannot be told; give sacct another --delimiter"
        self._builder.refuse(self._rows.source.at(line), "", InputError(why))

    def _aligned(self, cells: list[str]) -> list[str] | None:
        """The row with a cell for each field, unless there is no such row, or the needed fields are in doubt."""
        width = len(self._fields)
        if not 0 <= len(cells) - width <= _MAX_EXTRA_CELLS:
            return None
        from_left, from_right = _boundaries(self._fields, cells), _boundaries(self._fields[::-1], cells[::-1])[::-1]
        bounds = [left & {len(cells) - at for at in right} for left, right in zip(from_left, from_right, strict=True)]
        if not bounds[0]:
            return None if any(cells[width:]) or len(cells) == width else cells[:width]
        for at in self._needed:
            starts, ends = bounds[at : at + 2]
            if len(starts) + len(ends) > 2 if self._fields[at].stretches else len({cells[each] for each in starts}) > 1:
                return None
        return [self._rows.delimiter.join(cells[min(bounds[at]) : min(bounds[at + 1])]) for at in range(width)]


def _boundaries(fields: Sequence[_Field], cells: Sequence[str]) -> list[set[int]]:
    """For each number of fields, how many cells those first fields can hold."""
    counts, extra = [{0}], len(cells) - len(fields)
    for number, field in enumerate(fields):
        ends: set[int] = set()
        for at in range(number, number + extra + 1) if field.stretches else counts[-1]:
            if (at in counts[-1] or at in ends) and field.fits(cells[at]):
                ends.add(at + 1)
        counts.append(ends)
    return counts


def _starts_a_row(cells: list[str]) -> bool:
    """Whether a line has a job's id or a time among its cells, which a line of a script hardly has."""
    return len(cells) > 1 and any(re.fullmatch(r"\d+(?:[_+.]\S+)?|\d{4}-\d\d-\d\dT.*", cell) for cell in cells)
