"""Numbers, durations and times as they are written in a table's cells."""

import re
from datetime import UTC, datetime

from msgspec import Struct

from mohair.model.errors import InputError
from mohair.model.units import parse_ms
from mohair.sim.traces import fields

BLANKS = frozenset(("", "-", "na", "n/a", "nan", "nat", "none", "null", "(null)", "unknown", "#n/a"))

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:([,.])\d{3})(?:\1\d{3})*(?:(?!\1)[,.]\d+)?")
_CLOCK = re.compile(r"(?:(?:(\d{1,6})(?:-| days?,? ))?(\d{1,6}):)?(\d\d?):([0-5]\d(?:\.\d+)?)")
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")
_LOCAL_DATE = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")
_NAMED_DATE = re.compile(r"(?i)(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|[a-z]{3} \d\d:\d\d")
_AS_ISO = "write 2024-01-31 09:30:00"
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)


class Notation(Struct, frozen=True):
    """How one table writes its values. In Slurm's, `05:30` is known to be minutes and seconds."""

    delimiter: str
    is_slurm: bool = False

    def number(self, cell: str, key: str, minimum: float = 0, maximum: float = fields.LARGEST) -> float:
        """Read a number. A comma is a decimal point or groups thousands, unless it might be either."""
        if cell.isdecimal() and minimum <= (amount := float(cell)) <= maximum:
            return amount
        digits = re.sub(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3})", "", cell).replace("\u2212", "-")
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
        if cell.isdecimal() and (duration_ms := float(cell) * unit_ms) <= fields.LARGEST:
            return round(duration_ms)
        if ":" in cell and (clock := _CLOCK.fullmatch(cell)):
            days, hours, minutes, seconds = clock.groups()
            if hours is None and not self.is_slurm:
                raise InputError(f"{key} is {cell!r}, which might be hours or minutes; write it as 01:30:00")
            return round((((int(days or 0) * 24 + int(hours or 0)) * 60 + int(minutes)) * 60 + float(seconds)) * 1000)
        if cell[-1].isalpha() and cell[0].isdigit():
            try:
                return parse_ms(cell) if cell.rstrip("smh ") != "0" else 0
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
        return round(self.number(cell, key, 0, fields.LARGEST / unit_ms) * unit_ms)

    def time_ms(self, cell: str, key: str, unit_ms: float) -> int:
        """Read a time.

        A date with no zone is taken as UTC. A number too large for seconds is since 1970, in a smaller unit.
        """
        if len(cell) < 13 and cell.isdecimal():
            return self.duration_ms(cell, key, unit_ms)
        if (digits := cell.partition(".")[0]).isdecimal() and cell.count(".") < 2:
            if unit_ms == 1000 and len(digits) in (13, 16, 19):
                return int(digits[:13])
        elif _DATE.match(cell):
            return _date_ms(cell, key)
        elif _LOCAL_DATE.match(cell) and not _GROUPED.fullmatch(cell):
            raise InputError(f"{key} is {cell!r}, a form of date that may have its day or its month first; {_AS_ISO}")
        elif _NAMED_DATE.search(cell):
            raise InputError(f"{key} is {fields.shown(cell)}, a form of date that is not read; {_AS_ISO}")
        return self.duration_ms(cell, key, unit_ms)


def _date_ms(cell: str, key: str) -> int:
    try:
        moment = datetime.fromisoformat(cell.replace("/", "-").removesuffix("UTC").strip())
    except ValueError as error:
        raise InputError(f"{key} is {fields.shown(cell)}: {error}") from None
    at_ms = round((moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)).total_seconds() * 1000)
    if not 0 <= at_ms <= fields.LARGEST:
        raise InputError(f"{key} is {cell!r}, and must be from 1970 to 2286")
    return at_ms
