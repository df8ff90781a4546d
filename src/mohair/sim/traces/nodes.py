"""A file of nodes: SLS's, a saved reply of `/ws/v1/cluster/nodes`, or a table."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES, as_resource
from mohair.sim.notes import Notes
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces import fields
from mohair.sim.traces.builder import NODE_LIMIT
from mohair.sim.traces.columns import RESOURCE_ROLES, Row, describe, find_columns
from mohair.sim.traces.rows import Rows
from mohair.sim.traces.source import TextSource, opened
from mohair.sim.workload import Machine

_ROLES = {
    "node": "node name host hostname sn machine machineid nodeid id",
    "rack": "rack",
    "label": "label labels nodelabel",
    "count": "count nodes numnodes nodecount quantity",
    **RESOURCE_ROLES,
}
_MAX_NAME_CHARS = 1000
_LABEL = re.compile(r"([^,()\s]+)\s*(\(\s*exclusive\s*=\s*false\s*\))?", re.IGNORECASE)


def read_nodes(path: Path, defaults: SlsSettings, notes: Notes) -> list[Machine]:
    machines: list[Machine] = []
    with opened(path) as source:
        for machine in (_in_json if source.head.lstrip()[:1] in ("{", "[") else _in_table)(source, defaults, notes):
            machines.append(machine)
            if len(machines) > NODE_LIMIT:
                raise InputError(f"{path} is over the limit of {NODE_LIMIT:,} nodes")
    if not machines:
        raise InputError(f"{path} lists no nodes")
    return machines


def _in_json(source: TextSource, defaults: SlsSettings, notes: Notes) -> Iterator[Machine]:
    for line, value in source.values():
        try:
            rack = fields.record(value, "a rack")
            if "num.nodes" in rack:
                count, racks = rack.whole("num.nodes", None, 1, NODE_LIMIT), rack.whole("num.racks", 1, 1)
                for number in range(count):
                    yield Machine(f"node{number}", defaults.node, f"/rack{number % racks}")
                continue
            if isinstance(listed := rack.get("nodes", None if rack else []), dict):
                yield from filter(None, map(_reported, fields.items(listed.get("node", []), "node")))
                continue
            for node in filter(None, (fields.record(each, "a node") for each in fields.items(listed, "nodes"))):
                if "node" not in node:
                    raise InputError(f"a node has no name: {fields.shown(node)}")
                label, shared = _label(node.text("labels"), notes)
                size = fields.resource(node, "", defaults.node, defaults.resource_types)
                yield Machine(node.text("node"), size, fields.rack(rack.text("rack")), label, shared)
        except InputError as error:
            raise InputError(f"{source.at(line)}: {error}") from None


def _reported(value: object) -> Machine | None:
    """The machine in a REST reply's node, or None if it takes no containers."""
    node = fields.record(value, "a node")
    if node.get("state", "RUNNING") != "RUNNING":
        return None

    def total(*keys: str) -> int:
        return sum(node.whole(key, 0, -fields.LARGEST) for key in keys)

    amounts: dict[str, Any] = {MEMORY: total("usedMemoryMB", "availMemoryMB")}
    amounts[VCORES] = max(total("usedVirtualCores", "availableVirtualCores"), 0) or amounts[MEMORY] // 1024
    for key in ("usedResource", "availableResource"):
        kinds = fields.record(fields.record(node.get(key.lower(), {}), key).get("resourceinformations", {}), key)
        for kind in (fields.record(each, key) for each in fields.items(kinds.get("resourceinformation", []), key)):
            if (name := kind.text("name", MEMORY)) not in (MEMORY, VCORES):
                amounts[name] = amounts.get(name, 0) + fields.whole(kind.get("value", 0), name)
    label = fields.text(next(iter(node.listed("nodeLabels")), ""), "nodeLabels")
    name = node.text("nodeHostName", node.get("id", "node"))
    return Machine(name, as_resource(amounts), fields.rack(node.text("rack")), label)


def _in_table(source: TextSource, defaults: SlsSettings, notes: Notes) -> Iterator[Machine]:
    if not (rows := Rows.find(source, lambda cells: len(find_columns(cells, _ROLES, {})) >= 2)):
        usual = "node, memory, vcores and gpus"
        raise InputError(f"{source.path} is neither JSON nor a table with headings such as {usual}")
    lines = iter(rows)
    columns = find_columns(headings := next(lines)[1], _ROLES, {})
    notes.add(f"Columns of the nodes: {describe(columns, headings)}")
    for line, cells in lines:
        row = Row(rows, columns, cells)
        try:
            if not any(role in row for role in ("node", "count", *RESOURCE_ROLES)):
                continue
            name = row.text("node", f"node{line}")
            if len(name) > _MAX_NAME_CHARS:  # Each of its copies would have it.
                raise InputError(f"a node's name has over {_MAX_NAME_CHARS} characters")
            count = row.whole("count", _hosts_in(name), 0, NODE_LIMIT)
            rest = row.size(defaults.node), fields.rack(row.text("rack")), *_label(row.text("label"), notes)
        except InputError as error:
            raise InputError(f"{source.at(line)}: {error}") from None
        yield from (Machine(f"{name}-{copy}" if count > 1 else name, *rest) for copy in range(count))


def _hosts_in(name: str) -> int:
    """Count the hosts in a range, such as Slurm's `gpu[01-08,11,12]`."""
    listed = re.search(r"\[([\d,-]+)\]", name)
    spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", listed[1]) if listed else [("0", "")]
    return sum(abs(int(last or first) - int(first)) + 1 for first, last in spans)


def _label(text: str, notes: Notes) -> tuple[str, bool]:
    """The node's label, and whether unlabelled jobs may borrow it."""
    if not (first := _LABEL.search(text)):
        return "", False
    if "," in text.strip(", "):
        notes.add("A node has one label, so only the first of each node's is used.")
    return first[1], bool(first[2])
