"""Polls a cluster until it is stopped, and goes on through outages, which it records as gaps."""

import asyncio
import math
from collections.abc import Callable

from mohair.model.errors import InputError, MohairError
from mohair.net.tasks import wait_for_event
from mohair.net.threads import in_thread
from mohair.recording.applications import read_applications
from mohair.recording.cluster import RecordedCluster, read_cluster, rounded
from mohair.recording.directory import Writer, application_entries
from mohair.recording.entries import FORMAT, ClusterEntry, Gap, Header, Hidden, Nodes, Queues
from mohair.recording.settings import SettingsReader
from mohair.recording.source import Source
from mohair.recording.tracking import Tracker

_POLLS_FOR_CLUSTER = 15  # The nodes and the queues are read once in so many polls.
_LISTINGS = 2  # Each poll lists the unfinished applications, and those that have ended.
_LATE_MS = 10_000  # A poll that is later than this leaves a gap.


class Recorder:
    """Adds to one recording. `tell` is given what its user should know: each gap, and what cannot be read."""

    def __init__(
        self, source: Source, writer: Writer, cluster: RecordedCluster, is_mohair: bool, tell: Callable[[str], None]
    ) -> None:
        self.cluster = cluster
        self._source = source
        self._writer = writer
        self._is_mohair = is_mohair
        self._tell = tell
        self._tracker = Tracker(source, cluster.header.at_ms, is_mohair)
        self._settings = SettingsReader(source)
        self._nodes = cluster.nodes_at(cluster.until_ms)
        self._polls = 0
        self._lacks_queues = False
        self._outage = ""

    @classmethod
    async def open(cls, source: Source, writer: Writer, tell: Callable[[str], None]) -> "Recorder":
        """Begin a recording, or resume one. Raises if the cluster does not answer, or is another's."""
        managers = tuple(map(str, source.session.endpoints.clients))
        cluster = await in_thread(read_cluster, writer.directory)
        if cluster and not set(managers) & set(cluster.header.managers):
            raise InputError(
                f"{writer.directory} is a recording of the cluster at {', '.join(cluster.header.managers)}, "
                f"and this one is at {', '.join(managers)}; name a new directory"
            )
        is_mohair = await source.is_mohair()
        await source.unfinished()  # It shows that the web port answers, and sets the clock.
        header = Header(source.now_ms(), FORMAT, managers, is_mohair)
        recorder = cls(source, writer, cluster or RecordedCluster(header, header.at_ms), is_mohair, tell)
        if cluster:
            resume = recorder._tracker.resume
            cluster.until_ms = await in_thread(resume, read_applications(writer.directory), cluster.until_ms)
            recorder._outage = "the recorder was not running"
        else:
            await in_thread(writer.write, [header], header.at_ms)
        return recorder

    async def run(self, every_ms: int, stop: asyncio.Event) -> None:
        """Poll until `stop` is set, and then once more."""
        clock = asyncio.get_running_loop().time
        while True:
            is_last, began_s = stop.is_set(), clock()
            await self.poll(every_ms)
            if is_last:
                return
            await wait_for_event(stop, began_s + every_ms / 1000 - clock())

    def summary(self) -> list[str]:
        """What to say when the recorder stops: what the recording lacks, and then what it has."""
        cluster, directory = self.cluster, self._writer.directory
        said = cluster.omissions()
        if self._outage:
            said.append(f"the last {rounded(self._source.now_ms() - cluster.until_ms)} are missing: {self._outage}")
        has_any = next(application_entries(directory), None) is not None
        rest = "; `mohair sim` replays it" if has_any else f", in which nothing ran at {cluster.header.managers[0]}"
        return [*said, f"{directory} covers {rounded(cluster.until_ms - cluster.header.at_ms)}{rest}"]

    async def poll(self, every_ms: int) -> None:
        """Write what has changed. If the cluster does not answer, the next poll that works writes the gap."""
        try:
            await self._poll(every_ms)
        except MohairError as error:
            if not self._outage:
                self._tell(f"a gap begins, and the recorder keeps trying: {error}")
            self._outage, self._polls = self._outage or str(error), 0
        entries, self._tracker.entries = self._tracker.entries, []
        await in_thread(self._writer.write, entries, self.cluster.until_ms)

    async def _poll(self, every_ms: int) -> None:
        rows, since_ms = await self._source.unfinished(), self.cluster.until_ms
        at_ms = max(self._source.now_ms(), since_ms)
        calls = max(math.floor(self._source.rate * every_ms / 1000) - _LISTINGS, 1)
        await self._tracker.poll([row for row in rows if row.started_time], since_ms, calls)
        if self._outage or at_ms - since_ms > every_ms + _LATE_MS:
            self._add(Gap(at_ms, since_ms, self._outage or "the manager was slow, or the recorder was suspended"))
            self._tell(f"recording again, after a gap of {rounded(at_ms - since_ms)}")
        self._outage, self.cluster.until_ms = "", at_ms
        if not self.cluster.hidden and not all(row.started_time for row in rows):
            self._add(hidden := Hidden(at_ms, await in_thread(lambda: self._source.cluster.user)))
            self._tell(f"{hidden.user} may not view some applications, which are left out; record as an administrator")
        if not self._polls % _POLLS_FOR_CLUSTER:
            await self._poll_nodes(at_ms)
            await self._poll_queues(at_ms)
        self._polls += 1

    async def _poll_nodes(self, at_ms: int) -> None:
        old, self._nodes = self._nodes, await self._source.nodes()
        if self._nodes != old:
            joined = tuple(node for key, node in self._nodes.items() if old.get(key) != node)
            self._add(Nodes(at_ms, joined, tuple(key for key in old if key not in self._nodes)))

    async def _poll_queues(self, at_ms: int) -> None:
        try:
            file = await self._settings.read(self._is_mohair)
        except MohairError as error:
            if not (self._lacks_queues or self.cluster.queues):
                self._tell(f"the queues cannot be read, so `mohair sim` will need --queues: {error}")
            self._lacks_queues = True
            return
        last = self.cluster.queues[-1] if self.cluster.queues else None
        if not last or (last.settings, last.allocations) != (file.settings, file.allocations):
            self._add(Queues(at_ms, file.settings, file.allocations))

    def _add(self, entry: ClusterEntry) -> None:
        self.cluster.add(entry)
        self._tracker.entries.append(entry)
