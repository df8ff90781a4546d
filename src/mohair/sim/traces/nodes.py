"""A file of nodes: SLS's, a saved reply of `/ws/v1/cluster/nodes`, or a table."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES, as_resource
from mohair.model.tracking import DEFAULT_RACK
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
_LONGEST_NAME = 1000
_LABEL = re.compile(r"([^,()\s]+)\s*(\(\s*exclusive\s*=\s*false\s*\))?", re.IGNORECASE)


def read_nodes(path: Path, sls_settings: SlsSettings, notes: Notes) -> list[Machine]:
    machines: list[Machine] = []
    with opened(path) as source:
        for machine in (_in_json if source.head.lstrip()[:1] in ("{", "[") else _in_table)(source, sls_settings, notes):
            machines.append(machine)
            if len(machines) > NODE_LIMIT:
                raise InputError(f"{path} is over the limit of {NODE_LIMIT:,} nodes")
    if not machines:
        raise InputError(f"{path} lists no nodes")
    return machines


def _in_json(source: TextSource, sls_settings: SlsSettings, notes: Notes) -> Iterator[Machine]:
    for line, value in source.values():
        try:
            rack = fields.record(value, "a rack")
            if "num.nodes" in rack:
                count = fields.whole(rack["num.nodes"], "num.nodes", 1, NODE_LIMIT)
                racks = fields.whole(rack.get("num.racks", 1), "num.racks", 1)
                yield from (
                    Machine(f"node{number}", sls_settings.node, f"/rack{number % racks}") for number in range(count)
                )
                continue
            if isinstance(listed := rack.get("nodes", None if rack else []), dict):
                yield from filter(None, map(_reported, fields.items(listed.get("node", []), "node")))
                continue
            for node in filter(None, (fields.record(each, "a node") for each in fields.items(listed, "nodes"))):
                if "node" not in node:
                    raise InputError(f"a node has no name: {fields.shown(node)}")
                label, shared = _label(fields.text(node.get("labels", ""), "labels"), notes)
                size = fields.resource(node, "", sls_settings.node, sls_settings.resource_types)
                name = fields.text(node["node"], "node")
                yield Machine(name, size, _rack(fields.text(rack.get("rack", ""), "rack")), label, shared)
        except InputError as error:
            raise InputError(f"{source.at(line)}: {error}") from None


def _reported(value: object) -> Machine | None:
    """The machine in a REST reply's node, or None if it takes no containers."""
    node = fields.record(value, "a node")
    if node.get("state", "RUNNING") != "RUNNING":
        return None

    def total(*keys: str) -> int:
        return sum(fields.whole(node.get(key.lower(), 0), key, -fields.LARGEST) for key in keys)

    amounts: dict[str, Any] = {MEMORY: total("usedMemoryMB", "availMemoryMB")}
    amounts[VCORES] = max(total("usedVirtualCores", "availableVirtualCores"), 0) or amounts[MEMORY] // 1024
    for key in ("usedResource", "availableResource"):
        kinds = fields.record(fields.record(node.get(key.lower(), {}), key).get("resourceinformations", {}), key)
        for kind in (fields.record(each, key) for each in fields.items(kinds.get("resourceinformation", []), key)):
            if (name := fields.text(kind.get("name", MEMORY), "name")) not in (MEMORY, VCORES):
                amounts[name] = amounts.get(name, 0) + fields.whole(kind.get("value", 0), name)
    label = fields.text(next(iter(fields.items(node.get("nodelabels", []), "nodeLabels")), ""), "nodeLabels")
    name = fields.text(node.get("nodehostname", node.get("id", "node")), "nodeHostName")
    return Machine(name, as_resource(amounts), _rack(fields.text(node.get("rack", ""), "rack")), label)


def _in_table(source: TextSource, sls_settings: SlsSettings, notes: Notes) -> Iterator[Machine]:
    if not (rows := Rows.find(source, lambda cells: len(find_columns(cells, _ROLES, {})) >= 2)):
        raise InputError(
            f"{source.path} is neither JSON nor a table with headings such as node, memory, vcores and gpus"
        )
    lines = iter(rows)
    columns = find_columns(headings := next(lines)[1], _ROLES, {})
    notes.add(f"Columns of the nodes: {describe(columns, headings)}")
    for line, cells in lines:
        row = Row(rows, columns, cells)
        try:
            if "node" not in row and not any(role in row for role in (*RESOURCE_ROLES, "count")):
                continue
            name = row.text("node", f"node{line}")
            if len(name) > _LONGEST_NAME:  # Each of its copies would have it.
                raise InputError(f"a node's name has over {_LONGEST_NAME} characters")
            count = row.whole("count", _hosts_in(name), 0, NODE_LIMIT)
            rest = row.size(sls_settings.node), _rack(row.text("rack")), *_label(row.text("label"), notes)
        except InputError as error:
            raise InputError(f"{source.at(line)}: {error}") from None
        yield from (Machine(f"{name}-{copy}" if count > 1 else name, *rest) for copy in range(count))


def _hosts_in(name: str) -> int:
    """Expand a range of hosts, such as Slurm's `gpu[01-08,11,12]`."""
    listed = re.search(r"\[([\d,-]+)\]", name)
    spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", listed[1]) if listed else [("0", "")]
    return sum(int(last or first) - int(first) + 1 for first, last in spans)


def _rack(name: str) -> str:
    return f"/{name.strip('/')}" if name.strip("/") else DEFAULT_RACK


def _label(text: str, notes: Notes) -> tuple[str, bool]:
    """The node's label, and whether unlabelled jobs may borrow it."""
    if not (first := _LABEL.search(text)):
        return "", False
    if "," in text.strip(", "):
        notes.add("A node has one label, so only the first of each node's is used.")
    return first[1], bool(first[2])
