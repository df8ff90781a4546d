"""What a recording says of the cluster: its period, its gaps, its nodes and its queues."""

from pathlib import Path

from msgspec import Struct

from mohair.model.errors import InputError
from mohair.model.units import count_of, format_ms
from mohair.recording.directory import cluster_entries, watched_until_ms
from mohair.recording.entries import ClusterEntry, Gap, Header, Hidden, Node, Nodes, Queues

_MAX_GAPS_NAMED = 3


class RecordedCluster(Struct):
    """The entries about the cluster, by kind and in order. It was watched until `until_ms`, but for the `gaps`."""

    header: Header
    until_ms: int
    gaps: list[Gap] = []
    nodes: list[Nodes] = []
    queues: list[Queues] = []
    hidden: Hidden | None = None

    def add(self, entry: ClusterEntry) -> None:
        self.until_ms = max(self.until_ms, entry.at_ms)
        match entry:
            case Gap():
                self.gaps.append(entry)
            case Nodes():
                self.nodes.append(entry)
            case Queues():
                self.queues.append(entry)
            case Hidden():
                self.hidden = entry

    def nodes_at(self, at_ms: int) -> dict[str, Node]:
        """The nodes that took containers at a time, by id."""
        nodes: dict[str, Node] = {}
        for change in self.nodes:
            if change.at_ms <= at_ms:
                nodes |= {node.id: node for node in change.joined}
                for gone in change.left:
                    nodes.pop(gone, None)
        return nodes

    def omissions(self) -> list[str]:
        """A sentence on each kind of thing that the recording lacks."""
        said = []
        if self.gaps:
            longest = sorted(self.gaps, key=lambda gap: gap.since_ms - gap.at_ms)[:_MAX_GAPS_NAMED]
            each = "; ".join(
                f"{rounded(gap.at_ms - gap.since_ms)} from {rounded(gap.since_ms - self.header.at_ms)} in ({gap.why})"
                for gap in longest
            )
            lost_ms, all_ms = sum(gap.at_ms - gap.since_ms for gap in self.gaps), self.until_ms - self.header.at_ms
            extent = f"{count_of(len(self.gaps), 'gap')}, {rounded(lost_ms)} of its {rounded(all_ms)}"
            said.append(f"The recording has {extent}{'. The longest' * (len(longest) < len(self.gaps))}: {each}.")
        if self.hidden:
            said.append(f"The recording lacks the applications that {self.hidden.user} may not view.")
        return said


def rounded(ms: int) -> str:
    """Format a duration to the second."""
    return format_ms(max(ms, 0) if ms < 1000 else round(ms, -3))


def read_cluster(directory: Path) -> RecordedCluster | None:
    """Read the entries about the cluster. A recording whose first poll failed has none."""
    entries = cluster_entries(directory)
    if not isinstance(header := next(entries, None), Header):
        return None
    cluster = RecordedCluster(header, max(header.at_ms, watched_until_ms(directory)))
    for entry in entries:
        cluster.add(entry)
    return cluster


def require_cluster(directory: Path) -> RecordedCluster:
    if not (cluster := read_cluster(directory)):
        raise InputError(f"nothing has been recorded in {directory}")
    return cluster
