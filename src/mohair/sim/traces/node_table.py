"""A table of nodes: a spreadsheet's, `sinfo`'s, or Alibaba's."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.sim.notes import Notes
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces import alibaba, doubts, fields, slurm
from mohair.sim.traces.builder import NODE_LIMIT
from mohair.sim.traces.cells import Notation
from mohair.sim.traces.columns import RESOURCE_ROLES, Row, describe, find_columns, unused
from mohair.sim.traces.rows import Rows, check_width, plain_name
from mohair.sim.traces.source import TextSource
from mohair.sim.workload import Machine

_ROLES = {
    "node": "nodelist hostnames node nodename name host hostname sn machine machineid nodeid id",
    "rack": "rack",
    "label": "label labels nodelabel",
    "count": "count nodes numnodes nodecount quantity",
    "state": "state status nodestate",
    **RESOURCE_ROLES,
}
_ROLES["memory"] += " memsize:gib memfraction:100gib"
_ROLES["vcores"] += " cpusaiot sct"
_LEAST_MIB = 1024
_LABEL = re.compile(r"([^,()\s]+)\s*(\(\s*exclusive\s*=\s*false\s*\))?", re.IGNORECASE)
_OUT_OF_USE = re.compile(
    r"(?i)down|drain|drng|fail|futr|future|inval|lost|decommission|unhealthy|shutdown|\w+error|off|retired"
)
_IS_A_STATE = re.compile(r"(?i)down|drain(?:ed|ing)?|failed|lost|decommissioned|unhealthy|offline|retired")
# sinfo's --Format cuts a cell at 20 characters, with no mark. This one has lost the count of its last type.
_CUT_GRES = re.compile(r"(?=.{20}$)(?:.*,)?gpu:(?!\d+$)[^:,(]*:?")
_SUMMARY = re.compile(r"(?i)(?:(?:grand |sub-?)?totals?|sum|average|mean)\b:?(?: .*)?")


def read(source: TextSource, defaults: SlsSettings, notes: Notes) -> Iterator[tuple[int, str, Machine | str]]:
    """Each node with its line and what identifies it. For one that is out of use, its state stands in its place."""
    rows = Rows.find(source, lambda cells: len(find_columns(cells, _ROLES, {})) >= 2 or "NODELIST" in cells)
    if not (rows := rows or alibaba.find_unheaded(source, alibaba.MACHINE_TABLES)):
        usual = "node, memory, vcores and gpus"
        raise InputError(f"{source.path} is neither JSON nor a table with headings such as {usual}")
    lines = islice(rows.read(notes), rows.has_headings, None)
    sample = list(islice(lines, doubts.SAMPLE_ROWS))
    try:
        table = _NodeTable(rows, [cells for _, cells in sample], defaults, notes)
    except InputError as error:
        raise InputError(f"{source.at(rows.skipped + 1)}: {error}") from None
    for line, cells in chain(sample, lines):
        try:
            yield from ((line, key, machine) for key, machine in table.nodes(line, cells))
        except InputError as error:
            raise InputError(f"{source.at(line)}: {error}") from None


class _NodeTable:
    """The checked columns of a table of nodes, and what its rows have said so far."""

    def __init__(self, rows: Rows, sample: list[list[str]], defaults: SlsSettings, notes: Notes) -> None:
        self._headings, self._defaults, self._notes = rows.headings, defaults, notes
        self._notation, self._is_spaced = Notation(rows.delimiter), rows.delimiter == " " and not rows.spans
        self._columns = columns = find_columns(rows.headings, _ROLES, {})
        self._names = list(map(plain_name, rows.headings))
        self._is_sinfo = bool({"nodelist", "hostnames", "partition"} & set(self._names))
        self._kinds: dict[tuple[str, ...], int] = {}
        self._copies = Counter[str]()
        self._check(sample)
        notes.add(f"Columns of the nodes: {describe(columns, rows.headings)}")
        if {"memsize", "memfraction"} & set(self._names):
            notes.add(alibaba.SCALED_MEMORY)
        if "vcores" not in columns:
            notes.add(f"No column gives the nodes' vcores, so each has {defaults.node.vcores}.")
        if "memory" not in columns:
            more = ", or 1 GiB for each vcore if that is more" * ("vcores" in columns and not defaults.sizes_nodes)
            notes.add(f"No column gives the nodes' memory, so each has {defaults.node.memory_mib} MiB{more}.")

    def _check(self, sample: list[list[str]]) -> None:
        columns, sizes = self._columns, [*RESOURCE_ROLES, "count"]
        doubts.check_repeats(columns, self._headings, sizes)
        wanted = sizes[:-1] if self._is_sinfo and "node" in columns else sizes
        for role, heading in doubts.unread_sizes(columns, self._headings, sample, wanted):
            name = "memory_gib or memory_mib" if role == "memory" else role
            raise InputError(f"{heading} seems to give the nodes' {role}; head it {name}, or else remove it")
        if (
            "vcores" in columns
            and plain_name(heading := columns["vcores"].heading) == "cores"
            and "sockets" in self._names
        ):
            remedy = "add %c to sinfo's format" if self._is_sinfo else "give each node's in a column headed vcores"
            raise InputError(f"{heading} may be for each socket; {remedy}")
        for at, heading in unused(columns, self._headings).items() if "state" not in columns else ():
            states = (cells[at] for cells in sample if at < len(cells) and cells[at].isalpha())
            if heading != "AVAIL" and (state := next(filter(_IS_A_STATE.fullmatch, states), None)):
                raise InputError(f"{heading} seems to say that a node is {state}; head it state, or else remove it")
        rows = [Row(self._notation, columns, cells) for cells in sample]
        # sinfo counts in MiB, and says 1 where it has not been told.
        if doubts.has_small_memory(columns, rows, 2 if self._is_sinfo else _LEAST_MIB):
            heading = columns["memory"].heading
            raise InputError(f"{heading} is too small for MiB; give its unit, as the heading memory_gib does")
        if "partition" in self._names and "node" not in columns:
            at = self._names.index("partition")
            if len({cells[at] for cells in sample if at < len(cells)}) > 1:
                raise InputError("a node may be in several partitions, and no NODELIST tells; add %N to sinfo's format")

    def nodes(self, line: int, cells: list[str]) -> Iterator[tuple[str, Machine | str]]:
        row = Row(self._notation, self._columns, self._fitted(cells))
        if _SUMMARY.fullmatch(next(filter(None, cells))):
            self._notes.add(f"Left out of the nodes as a summary: line {line}.")
            return
        if row.text("count") == "0":
            return
        for role in "count", "memory", "vcores":
            if (
                role in self._columns
                and role not in row
                and (role != "count" or row.text(role) or not self._has_sizes(row))
            ):
                raise InputError(
                    f"{row.heading(role)} has no number, so {fields.shown(' '.join(cells).strip())} is no node"
                )
        if " " in row.text("node") and not self._has_sizes(row) and not any(cells[1:]):
            raise InputError(f"{fields.shown(row.text('node'))} is not the name of a node")
        names = self._host_names(line, row, cells)
        if _OUT_OF_USE.match(state := row.text("state")) or "+drain" in state.lower():
            yield from ((name, state) for name in names)
            return
        rest = self._size(row, len(names)), fields.rack(row.text("rack")), *label_of(row.text("label"), self._notes)
        yield from ((name, Machine(name, *rest)) for name in names)

    def _has_sizes(self, row: Row) -> bool:
        return any(role in row for role in RESOURCE_ROLES)

    def _fitted(self, cells: list[str]) -> list[str]:
        """The cells under their headings. sinfo leaves a RESERVATION blank, and a REASON may have spaces."""
        width = len(self._headings)
        if self._is_spaced and len(cells) < width and "reservation" in self._names:
            at = self._names.index("reservation")
            cells = [*cells[:at], "", *cells[at:]]
        if self._names[-1] == "reason":
            cells = cells[:width]
        check_width(cells, width)
        if self._is_spaced and len(cells) < width and Row(self._notation, self._columns, cells).text("count") != "0":
            raise InputError(f"it has {len(cells)} cells under {width} headings")
        return cells

    def _host_names(self, line: int, row: Row, cells: list[str]) -> list[str]:
        """The hosts of a row, which lists them, or counts those of one kind."""
        names = slurm.hosts(row.text("node"), row.heading("node")) if "node" in row else []
        count = row.whole("count", len(names) or 1, 0, NODE_LIMIT)
        if "count" in self._columns and "count" not in row and count == 1:
            self._notes.add(f"Where {row.heading('count')} is empty, a row is one node.")
        if names and (len(names) > 1 or self._is_sinfo or "count" not in row):
            if count != len(names):
                raise InputError(f"{row.heading('count')} is {count}, but {row.heading('node')} has {len(names)}")
            return names
        if "count" in row and (earlier := self._kinds.setdefault(tuple(cells), line)) != line:
            raise InputError(f"it repeats line {earlier}; remove it, or add to that line's {row.heading('count')}")
        kind = names[0] if names else f"node{line}"
        first = self._copies[kind]
        self._copies[kind] += count
        return [kind] if count == 1 and not first else [f"{kind}-{copy}" for copy in range(first, first + count)]

    def _size(self, row: Row, count: int) -> Resource:
        default, columns = self._defaults.node, self._columns
        cpus = plain_name(row.heading("vcores")) if "vcores" in columns else ""
        if cpus in ("cpusaiot", "sct"):
            default = Resource(default.memory_mib, _slurm_cpus(row, count, cpus == "sct"), default.named)
            row = row.without("vcores")
        if self._is_sinfo and _CUT_GRES.fullmatch(gres := row.text("gpus")):
            raise InputError(f"{row.heading('gpus')} is {gres!r}, which seems cut short; add %G to sinfo's format")
        size = row.size(default)
        for role, amount in ("memory", size.memory_mib), ("vcores", size.vcores):
            if not amount:
                raise InputError(f"{columns[role].heading} is 0")
        if "memory" in columns or not cpus or self._defaults.sizes_nodes:
            return size
        return Resource(max(size.memory_mib, size.vcores * 1024), size.vcores, size.named)


def _slurm_cpus(row: Row, count: int, is_layout: bool) -> int:
    """Read sockets, cores and threads, or the allocated, idle, other and total CPUs of a row's one node."""
    heading, parts = row.heading("vcores"), row.text("vcores").split(":" if is_layout else "/")
    if len(parts) != (3 if is_layout else 4) or (count > 1 and not is_layout):
        raise InputError(f"{heading} is {row.text('vcores')!r}, which is not one node's CPUs; add %c to sinfo's format")
    numbers = [slurm.count(part, heading) for part in parts]
    return fields.whole(math.prod(numbers) if is_layout else numbers[-1], heading)


def label_of(text: str, notes: Notes) -> tuple[str, bool]:
    """The node's label, and whether unlabelled jobs may borrow it."""
    if not (first := _LABEL.search(text)):
        return "", False
    if "," in text.strip(", "):
        notes.add("A node has one label, so only the first of each node's is used.")
    return first[1], bool(first[2])
