"""The nodes of the simulated cluster, where no file lists them or another count is asked for."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle, islice

from msgspec.structs import replace

from mohair.model.errors import InputError
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.units import count_of
from mohair.sim.notes import Notes
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces.builder import NODE_LIMIT
from mohair.sim.workload import JobKind, Machine, Trace, TraceJob

_USUAL_LOAD = 0.5
_RACK_SIZE = 40


def choose_machines(trace: Trace, count: int | None, defaults: SlsSettings, notes: Notes) -> list[Machine]:
    """Make `count` nodes, or enough for the trace. The hosts that it names come first."""
    if count is not None:
        _check_count(count)
    size = _node_size(trace.jobs, defaults)
    if count is None and trace.racks:
        count = len(trace.racks)
        notes.add(f"The cluster is the {count_of(count, 'host')} that the trace names, each with {size}.")
    elif count is None:
        count = min(_enough_for_each_label(trace.jobs, size), NODE_LIMIT)
        notes.add(
            f"Chose {count_of(count, 'node')} of {size}: enough for the largest job, and to be at most "
            f"{_USUAL_LOAD:.0%} busy on average. --nodes sets others."
        )
    elif not defaults.sizes_nodes:
        notes.add(f"Each node has {size}. A node file, or yarn.sls.nm.memory.mb and .vcores, sets another size.")
    named = list(trace.racks.items())[:count]
    others = [(f"node-{number}", f"/rack-{number // _RACK_SIZE}") for number in range(len(named), count)]
    machines = [Machine(name, size, rack) for name, rack in (*named, *others)]
    return _labelled(machines, trace.jobs, notes)


def resized(machines: Sequence[Machine], count: int, notes: Notes) -> list[Machine]:
    """Make a cluster of `count` nodes from another, with each size and label in proportion.

    A smaller cluster is always part of a larger one. Every kind has one node before any has a second.
    """
    _check_count(count)
    kinds = defaultdict(list)
    for machine in machines:
        kinds[machine.capacity, machine.label].append(machine)
    if len(kinds) > 1 and count != len(machines):
        notes.add("Each size of cluster has the kinds of node in about the same proportions.")

    def endless(alike: list[Machine]) -> Iterator[tuple[float, Machine]]:
        for number, machine in enumerate(cycle(alike)):
            copy = number // len(alike)
            yield number / len(alike), replace(machine, name=f"{machine.name}-copy-{copy}") if copy else machine

    merged = heapq.merge(*map(endless, kinds.values()), key=lambda pair: pair[0])
    places = {machine.name: place for place, machine in enumerate(machines)}
    return sorted((each for _, each in islice(merged, count)), key=lambda each: places.get(each.name, len(machines)))


def _check_count(count: int) -> None:
    if not 1 <= count <= NODE_LIMIT:
        raise InputError(f"a simulated cluster has from 1 to {NODE_LIMIT:,} nodes, not {count}")


def _node_size(jobs: Sequence[TraceJob], defaults: SlsSettings) -> Resource:
    """The size of each node.

    Unless it was set, it grows to hold any task beside its master, as named resources always do.
    """
    memory_mib, vcores, named = defaults.node.memory_mib, defaults.node.vcores, NOTHING
    for size, master in {(tasks.shape.size, job.master_size or NOTHING) for job in jobs for tasks in job.tasks}:
        memory_mib = max(memory_mib, -(-size.memory_mib // 1024) * 1024 + master.memory_mib)
        vcores = max(vcores, size.vcores + master.vcores)
        named = named.combine(Resource(named=(size + master).named), max)
    if named.get(GPU):
        named = named.combine(Resource(named=((GPU, defaults.node_gpus),)), max)
    named = named.combine(Resource(named=defaults.node.named), lambda needed, given: given or needed)
    if defaults.sizes_nodes:
        return replace(defaults.node, named=named.named)
    return Resource(memory_mib, vcores, named.named)


def _enough_for_each_label(jobs: Sequence[TraceJob], node: Resource) -> int:
    by_label = defaultdict(list)
    for job in jobs:
        by_label[job.label].append(job)
    return max(_enough(labelled, node) for labelled in by_label.values()) * len(by_label)


def _enough(jobs: Sequence[TraceJob], node: Resource) -> int:
    """How many nodes suffice for the largest job, for the usual load, and for the most that the trace ran at once."""
    all_ms, largest, end_ms = 0.0, 1.0, 0
    changes: list[tuple[int, float]] = []
    for job in jobs:
        parts = [(_part_of(node, tasks.shape.size), tasks.durations_ms) for tasks in job.tasks]
        master = _part_of(node, job.master_size) if job.master_size else 0
        at_once = sum(part * len(durations_ms) for part, durations_ms in parts)
        if job.kind is JobKind.STREAM:
            longest_ms = job.end_ms - job.submit_ms
            busy_ms = (at_once + master) * longest_ms
        else:
            longest_ms = max(max(durations_ms) for _, durations_ms in parts)
            busy_ms = sum(part * sum(durations_ms) for part, durations_ms in parts) + master * longest_ms
        if job.end_ms > job.submit_ms:
            average = busy_ms / max(job.end_ms - job.submit_ms, longest_ms)
            changes += [(job.submit_ms, average), (job.end_ms, -average)]
        all_ms += busy_ms
        largest = max(largest, (at_once if job.kind is JobKind.GANG else max(part for part, _ in parts)) + master)
        end_ms = max(end_ms, job.submit_ms + longest_ms)
    peak = max(accumulate(change for _, change in sorted(changes)), default=0)
    return math.ceil(round(max(largest, peak, all_ms / (end_ms - jobs[0].submit_ms) / _USUAL_LOAD), 6))


def _part_of(node: Resource, size: Resource) -> float:
    """The fraction of a node that one container takes, when the node is filled with that size."""
    pairs = [(node.memory_mib, size.memory_mib), (node.vcores, size.vcores)]
    pairs += [(node.get(name), amount) for name, amount in size.named]
    return 1 / max(min((whole // part for whole, part in pairs if part), default=1), 1)


def _labelled(machines: list[Machine], jobs: Sequence[TraceJob], notes: Notes) -> list[Machine]:
    if (labels := sorted({job.label for job in jobs})) == [""]:
        return machines
    notes.add(
        "The nodes are divided equally among the labels that the trace names. A node file divides them otherwise."
    )
    return [replace(machine, label=labels[number % len(labels)]) for number, machine in enumerate(machines)]
