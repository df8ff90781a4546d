"""Text in rows and columns, as spreadsheets, scripts and commands write it."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from msgspec import Struct

from mohair.model.errors import InputError
from mohair.sim.notes import Notes
from mohair.sim.traces.source import TextSource

Numbered = tuple[int, list[str]]

_DELIMITERS = ",\t;|"
_TITLE_LINES = 30
_NAMED_LINES = 5
_OTHER_DELIMITER = re.compile(r"^[A-Za-z]+([^\w\s\"]{1,8})[A-Za-z]")
_RULE = re.compile(r" *-+(?: +-+)+\s*")
_TOTALS = re.compile(r"(?:(?:grand )?totals?|sum):?", re.IGNORECASE)


def plain_name(heading: str) -> str:
    """Normalize a heading, so that `Submit Time (s)`, `submitTime_s` and `submit_time_s` are one name."""
    return re.sub(r"[\W_]+", "", heading.lower())


class Rows(Struct, frozen=True):
    """A table that starts after `skipped` lines of titles.

    `headings` may be known although it lacks them. `spans` are where the columns are, if a rule under the headings
    shows that they have fixed widths.
    """

    source: TextSource
    delimiter: str
    skipped: int
    headings: list[str]
    has_headings: bool
    spans: tuple[tuple[int, int], ...] = ()

    @classmethod
    def find(cls, source: TextSource, starts: Callable[[list[str]], object], headed: bool = True) -> "Rows | None":
        """The table whose first row, or row of headings, `starts` accepts."""
        lines = [line[:100_000] for line in source.head.split("\n", _TITLE_LINES + 1)[: _TITLE_LINES + 1]]
        for skipped, (line, following) in enumerate(zip(lines[:_TITLE_LINES], [*lines[1:], ""], strict=False)):
            spans = (
                tuple(dashes.span() for dashes in re.finditer("-+", following)) if _RULE.fullmatch(following) else ()
            )
            if spans and headed and starts(cells := _sliced(line, spans) or []):
                return cls(source, " ", skipped, cells, headed, spans)
            others = _OTHER_DELIMITER.findall(line)
            longer = [other for other in others if len(other) > 1 and line.count(other) > 1]
            for delimiter in (*longer, *sorted(_DELIMITERS, key=line.count, reverse=True)[:2], " ", *others):
                if not starts(cells := trimmed(_cells(line, delimiter))):
                    continue
                # With no headings, an earlier line of numbers is a bad row, and no title.
                early = (at for at in range(skipped) if _has_numbers(_cells(lines[at], delimiter)))
                if not headed:
                    return cls(source, delimiter, next(early, skipped), [], False)
                return cls(source, delimiter, skipped, cells, True)
        return None

    def read(self, notes: Notes, quotes: bool = True) -> Iterator[Numbered]:
        """Each row that has anything, with its line, from the headings on. Without `quotes`, a quote is only text.

        Rules and repeated headings are passed over. Titles, comments and a last row of totals are left out and noted.
        """
        titles = self.source.head.split("\n", self.skipped)[: self.skipped]
        asides = [line for line, text in enumerate(titles, 1) if text.strip(f' "{_DELIMITERS}')]
        headings, totals = None, None
        for numbered in self._split(quotes):
            line, cells = numbered
            if not (opening := cells[0] if cells and cells[0] else next(filter(None, cells), "")):
                continue
            if headings is None and self.has_headings:
                headings = trimmed(cells)
            elif (headings and cells[0] == headings[0] and trimmed(cells) == headings) or (
                opening[0] in "-:=+" and len(opening) > 1 and not "".join(cells).strip("-:=+ ")
            ):
                continue
            elif opening[0] == "#" and (cells[0].startswith("# ") or (cells[0] == "#" and self.delimiter == " ")):
                asides.append(line)
                continue
            if totals:  # It was not the last, so it is a job of that name.
                yield totals
            if not (totals := numbered if opening[0] in "TtGgSs" and _TOTALS.fullmatch(opening) else None):
                yield numbered
        if asides := asides + ([totals[0]] if totals else []):
            more = f" and {len(asides) - _NAMED_LINES:,} more" if len(asides) > _NAMED_LINES else ""
            listed = ", ".join(map(str, asides[:_NAMED_LINES]))
            notes.add(f"Left out of {self.source.path.name} as titles, comments or totals: line {listed}{more}.")

    def _split(self, quotes: bool) -> Iterator[Numbered]:
        lines = (text.removeprefix("\ufeff") for text in islice(self.source.lines(), self.skipped, None))
        if quotes and not self.spans and len(self.delimiter) == 1:
            yield from self._quoted(lines)
            return
        for line, text in enumerate(lines, self.skipped + 1):
            cells = _sliced(text, self.spans) if self.spans else list(map(str.strip, text.split(self.delimiter)))
            if cells is None:
                raise InputError(f"{self.source.at(line)}: it does not line up with the columns")
            yield line, cells

    def _quoted(self, lines: Iterable[str]) -> Iterator[Numbered]:
        spaced = self.delimiter == " "
        reader = csv.reader(map(str.strip, lines) if spaced else lines, delimiter=self.delimiter, skipinitialspace=True)
        line = self.skipped + 1
        try:
            for row in reader:
                if (end := reader.line_num + self.skipped) > line and any(map(self._holds_a_row, row)):
                    raise csv.Error("a cell holds the rows that follow it")
                yield line, list(map(str.strip, row))
                line = end + 1
        except csv.Error as error:
            raise InputError(f"{self.source.at(line)}: {error}; is a quote left open?") from None

    def _holds_a_row(self, cell: str) -> bool:
        return any(text.count(self.delimiter) >= max(len(self.headings) - 1, 1) for text in cell.split("\n")[1:])


def trimmed(cells: list[str]) -> list[str]:
    """The cells without the empty ones at their end."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def check_width(cells: list[str], width: int) -> None:
    if len(cells) > width and any(cells[width:]):
        raise InputError(f"it has {len(trimmed(cells))} cells under {width} headings")


def _cells(line: str, delimiter: str) -> list[str]:
    if len(delimiter) > 1:
        return [cell.strip() for cell in line.split(delimiter)]
    line = line.strip() if delimiter == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _sliced(text: str, spans: tuple[tuple[int, int], ...]) -> list[str] | None:
    """The cells of a line of fixed widths, which C programs count in bytes and others in characters."""
    for form in (text.encode().decode("latin-1"), text):
        if not any(form[end : end + 1].strip() or form[start - 1 : start].strip() for start, end in spans):
            cells = [form[start:end].strip(" \n") for start, end in spans]
            return cells if form is text else [cell.encode("latin-1").decode(errors="replace") for cell in cells]
    return words if len(words := text.split()) == len(spans) else None


def _has_numbers(cells: list[str]) -> bool:
    return sum(cell[:1].isdigit() for cell in cells) >= 3
