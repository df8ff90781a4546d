"""A file of nodes: SLS's, a saved reply of `/ws/v1/cluster/nodes`, what `mohair nodes --json` prints, or a table."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES, as_resource
from mohair.sim.notes import Notes
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces import fields, node_table
from mohair.sim.traces.builder import NODE_LIMIT
from mohair.sim.traces.fields import Record
from mohair.sim.traces.source import TextSource, opened
from mohair.sim.workload import Machine

_MAX_REPEATS = 30 * NODE_LIMIT


def read_nodes(path: Path, defaults: SlsSettings, notes: Notes) -> list[Machine]:
    """The nodes that take containers. One that is listed again, as for each of Slurm's partitions, counts once."""
    found: dict[str, tuple[int, Machine]] = {}
    out_of_use: dict[str, str] = {}
    repeats = 0
    with opened(path) as source:
        read = _in_json if source.head.lstrip()[:1] in ("{", "[") else node_table.read
        for line, key, machine in read(source, defaults, notes):
            if isinstance(machine, str):
                out_of_use[key] = machine
            elif key not in found:
                found[key] = line, machine
            elif found[key][1] == machine:
                repeats += 1
            else:
                raise InputError(f"{source.at(line)}: {key[:80]} is also on line {found[key][0]}, and differs there")
            if len(found) + len(out_of_use) > NODE_LIMIT or repeats > _MAX_REPEATS:
                raise InputError(f"{path} is over the limit of {NODE_LIMIT:,} nodes")
    if repeats:
        notes.add(f"Repeated listings of a node, which counts once: {repeats:,}.")
    states = Counter(state[:40] for key, state in out_of_use.items() if key not in found)
    left_out = ", ".join(f"{count:,} {state}" for state, count in states.most_common(8))
    if not found:
        raise InputError(f"{path} lists no nodes" + (f" that are in use, only {left_out}" if states else ""))
    if states:
        notes.add(f"Nodes left out because they take no containers: {left_out}.")
    return [machine for _, machine in found.values()]


def _in_json(source: TextSource, defaults: SlsSettings, notes: Notes) -> Iterator[tuple[int, str, Machine | str]]:
    for line, value in source.values():
        try:
            yield from ((line, *each) for each in _in_value(fields.record(value, "a rack"), defaults, notes))
        except InputError as error:
            raise InputError(f"{source.at(line)}: {error}") from None


def _in_value(value: Record, defaults: SlsSettings, notes: Notes) -> Iterator[tuple[str, Machine | str]]:
    """Each node with what identifies it. For one that is out of use, its state stands in its place."""
    if "num.nodes" in value:
        count, racks = value.whole("num.nodes", None, 1, NODE_LIMIT), value.whole("num.racks", 1, 1)
        for number in range(count):
            yield f"node{number}", Machine(f"node{number}", defaults.node, f"/rack{number % racks}")
    elif "capacity" in value:
        size = fields.our_size(value["capacity"], "capacity")
        name = value.text("id").rpartition(":")[0] or value.text("id", "node")
        yield _if_running(value, Machine(name, size, fields.rack(value.text("rack")), value.text("label")))
    elif isinstance(listed := value.get("nodes", None if value else []), dict):
        for node in (fields.record(each, "a node") for each in fields.items(listed.get("node", []), "node")):
            yield _if_running(node, _reported(node))
    else:
        for node in filter(None, (fields.record(each, "a node") for each in fields.items(listed, "nodes"))):
            if "node" not in node:
                raise InputError(f"a node has no name: {fields.shown(node)}")
            rack, size = (
                fields.rack(value.text("rack")),
                fields.resource(node, "", defaults.node, defaults.resource_types),
            )
            machine = Machine(node.text("node"), size, rack, *node_table.label_of(node.text("labels"), notes))
            yield f"{rack}/{machine.name}", machine


def _if_running(node: Record, machine: Machine) -> tuple[str, Machine | str]:
    state = node.text("state", "RUNNING").upper()
    return node.text("id", machine.name), machine if state == "RUNNING" else state


def _reported(node: Record) -> Machine:
    """The machine in a REST reply's node."""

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
