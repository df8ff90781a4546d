"""Reads what `mohair record` wrote: the cluster as it was, and its applications as jobs."""

from collections import Counter
from pathlib import Path

from msgspec import Struct

from mohair.config.properties import Properties
from mohair.config.queue_files import QueueFile
from mohair.config.xml import read_xml
from mohair.model.errors import InputError
from mohair.model.units import count_of
from mohair.recording.applications import read_applications
from mohair.recording.cluster import require_cluster, rounded
from mohair.recording.directory import CLUSTER_FILE
from mohair.sim.notes import Notes
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.recorded_jobs import job_of
from mohair.sim.workload import Machine

_UNUSED = "Applications left out because they held nothing while they were recorded"
_PARTIAL = "Applications whose start or end was not recorded, of which only the recorded part is replayed"
_DIVIDED = "Applications that reused their containers, whose work is taken to divide among all that they asked for"
_AVERAGED = "Applications that ran mostly between polls or in a gap, and hold their average memory"


class RecordedSite(Struct, frozen=True):
    """A cluster's nodes and settings as they were in the middle of its recording. Either may be missing."""

    machines: list[Machine]
    properties: Properties | None
    file: QueueFile
    is_mohair: bool


def recorded_site(path: Path, notes: Notes) -> RecordedSite:
    """Read the cluster of a recording."""
    cluster, origin = require_cluster(path), path / CLUSTER_FILE
    began_ms = cluster.header.at_ms
    middle_ms = (began_ms + cluster.until_ms) // 2
    # If there was no node in the middle, the time nearest to it at which there was one.
    times_ms = sorted((each.at_ms for each in cluster.nodes if each.joined), key=lambda at_ms: abs(at_ms - middle_ms))
    nodes = cluster.nodes_at(middle_ms) or cluster.nodes_at(next(iter(times_ms), 0))
    machines = [Machine(key.rpartition(":")[0], it.capacity, it.rack, it.label) for key, it in sorted(nodes.items())]
    if len(cluster.nodes) > 1:
        changes, kept = count_of(len(cluster.nodes) - 1, "time"), count_of(len(machines), "node")
        notes.add(f"The nodes changed {changes} while they were recorded. The replay has the {kept} of half-way.")
    if not cluster.queues:
        notes.add("The recording lacks the queues' settings. --queues or --conf gives them.")
        return RecordedSite(machines, None, QueueFile(), cluster.header.is_mohair)
    queues = next((each for each in reversed(cluster.queues) if each.at_ms <= middle_ms), cluster.queues[0])
    if len(cluster.queues) > 1:
        changes, since = count_of(len(cluster.queues) - 1, "time"), rounded(queues.at_ms - began_ms)
        notes.add(f"The queues changed {changes} while they were recorded. The replay has those seen {since} in.")
    properties = Properties()
    properties.update(queues.settings, str(origin))
    tree = read_xml(origin, queues.allocations.encode()) if queues.allocations else None
    return RecordedSite(
        machines, properties, QueueFile(allocations=queues.allocations, tree=tree), cluster.header.is_mohair
    )


def read(path: Path, builder: TraceBuilder) -> None:
    cluster, counts = require_cluster(path), Counter[str]()
    for app in read_applications(path):
        try:
            if made := job_of(app, cluster.header, max(cluster.until_ms, app.seen_ms), builder.defaults):
                builder.add_once(made.job, is_exact=not made.job.is_averaged)
                found = {_PARTIAL: not made.job.end_ms, _DIVIDED: made.is_divided, _AVERAGED: made.job.is_averaged}
                counts.update(what for what, is_so in found.items() if is_so)
            else:
                counts[_UNUSED] += 1
        except InputError as error:
            builder.refuse(str(path), app.first.id, error)
    for text in (*cluster.omissions(), *(f"{what}: {count:,}." for what, count in counts.items())):
        builder.notes.add(text)
