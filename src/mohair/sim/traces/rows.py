"""Delimited text as spreadsheets and scripts save it."""

import csv
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import islice

from msgspec import Struct

from mohair.model.errors import InputError
from mohair.model.units import parse_ms
from mohair.sim.traces import fields
from mohair.sim.traces.source import TextSource

_DELIMITERS = ",\t;|"
_TITLE_LINES = 30
_BLANKS = ("", "-", "na", "n/a", "nan", "none", "null", "unknown", "#n/a")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:([,.])\d{3})(?:\1\d{3})*(?:(?!\1)[,.]\d+)?")
_TOTALS = re.compile(r"(?:(?:grand )?totals?|sum):?", re.IGNORECASE)
_CLOCK = re.compile(r"(?:(?:(\d{1,6})-)?(\d{1,6}):)?(\d\d):(\d\d(?:\.\d+)?)")


def plain_name(heading: str) -> str:
    """Normalize a heading, so that `Submit Time (s)`, `submitTime_s` and `submit_time_s` are one name."""
    return re.sub(r"[\W_]+", "", heading.lower())


class Rows(Struct, frozen=True):
    """A table that starts at the first line that `starts` accepts. Titles may come before it."""

    source: TextSource
    delimiter: str
    skipped: int

    @classmethod
    def find(cls, source: TextSource, starts: Callable[[list[str]], bool]) -> "Rows | None":
        for skipped, line in enumerate(source.head.split("\n", _TITLE_LINES)[:_TITLE_LINES]):
            for delimiter in (*sorted(_DELIMITERS, key=line.count, reverse=True)[:2], " "):
                if starts(_trimmed(next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), []))):
                    return cls(source, delimiter, skipped)
        return None

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that has anything, with its line. Comments, rules and a last row of totals are left out."""
        lines = islice(self.source.lines(), self.skipped, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        started, totals = False, None
        try:
            for row in reader:
                if not (cells := _trimmed(row)) or (started and _is_decoration(cells)):
                    continue
                if totals:  # It was not the last, so it is a job of that name.
                    yield totals
                numbered, started = (reader.line_num + self.skipped, cells), True
                if not (totals := numbered if _TOTALS.fullmatch(next(filter(None, cells))) else None):
                    yield numbered
        except csv.Error as error:
            where = self.source.at(reader.line_num + self.skipped)
            raise InputError(f"{where}: {error}; is a quote left open?") from None

    def number(self, cell: str, key: str, minimum: float = 0, maximum: float = fields.LARGEST) -> float:
        """Read a number. A comma is a decimal point or groups thousands, unless it might be either."""
        if cell.isdecimal():
            return fields.number(cell, key, minimum, maximum)
        digits = re.sub(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3})", "", cell)
        if grouped := _GROUPED.fullmatch(digits):
            mark, lone = grouped[1], digits.count(",") + digits.count(".") == 1
            # Where commas separate the cells a point is the decimal mark, and after semicolons a comma may be.
            if lone and (self.delimiter == ";" if mark == "." else self.delimiter != ","):
                raise InputError(f"{key} is {cell!r}, which might be thousands or a fraction; write it plainly")
            if mark == "," or not lone:
                digits = digits.replace(mark, "")
        try:
            return fields.number(digits.replace(",", "."), key, minimum, maximum)
        except InputError:
            return fields.number(cell, key, minimum, maximum)  # Fails again, naming the cell as it was written.

    def duration_ms(self, cell: str, key: str, unit_ms: float) -> int:
        if clock := _CLOCK.fullmatch(cell):
            days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
            return round((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000)
        if cell[-1].isalpha() and cell[0].isdigit():
            try:
                return parse_ms(cell)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
        return round(self.number(cell, key, 0, fields.LARGEST / unit_ms) * unit_ms)

    def time_ms(self, cell: str, key: str, unit_ms: float) -> int:
        """Read a time.

        A date with no zone is taken as UTC. A number too large for seconds is since 1970, in a smaller unit.
        """
        if (digits := cell.partition(".")[0]).isdecimal() and cell.count(".") < 2:
            if unit_ms == 1000 and len(digits) in (13, 16, 19):
                return int(digits[:13])
        elif re.match(r"\d{4}[-/]\d\d[-/]\d\d", cell):
            try:
                moment = datetime.fromisoformat(cell.replace("/", "-").removesuffix("UTC").strip())
            except ValueError as error:
                raise InputError(f"{key} is {fields.shown(cell)}: {error}") from None
            return round(fields.number(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), key) * 1000)
        elif re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d", cell) and not _GROUPED.fullmatch(cell):
            raise InputError(f"{key} is {cell!r}, whose day and month cannot be told apart; write 2024-01-31 09:30:00")
        return self.duration_ms(cell, key, unit_ms)


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANKS


def _is_decoration(cells: list[str]) -> bool:
    return cells[0].startswith("# ") or (cells[0].startswith("--") and not "".join(cells).strip("-+ "))


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip().removeprefix("\ufeff") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
