"""Follows the applications from poll to poll, and makes an entry of each change."""

from collections.abc import Iterable

from msgspec import Struct

from mohair.model.records import AttemptReport
from mohair.recording.applications import RecordedApplication
from mohair.recording.entries import Application, Container, Ended, Entry, Held, Kind, Pending, Submitted
from mohair.recording.replies import Row
from mohair.recording.source import Source

# An end is listed only once it is saved, and may then be dated this much earlier.
_OVERLAP_MS = 30_000


class _Tracked(Struct):
    """What has been written of an unfinished application.

    Its containers were last listed at `listed_ms`, and `is_stale` says that its counts have changed since. `master`
    tells one attempt's row from another's.
    """

    details: Submitted | None = None
    counts: tuple[int, tuple[tuple[Kind, int], ...]] | None = (0, ())
    containers: dict[str, Container] = {}
    attempt: AttemptReport | None = None
    master: str | None = None
    seen_ms: int = 0
    listed_ms: int = 0
    is_stale: bool = False


class Tracker:
    """Polls the applications. `entries` grows with each change, and is the caller's to write and clear.

    A poll that fails half-way leaves the entries so far, which are true. Ends before `began_ms` are not recorded.
    """

    def __init__(self, source: Source, began_ms: int, is_mohair: bool) -> None:
        self.entries: list[Entry] = []
        self._source = source
        self._began_ms = began_ms
        self._is_mohair = is_mohair
        self._live: dict[str, _Tracked] = {}
        self._ended: dict[str, int] = {}

    def resume(self, applications: Iterable[RecordedApplication], until_ms: int) -> int:
        """Take up what a recording has, and return until when it was made: that may be a poll later than it says."""
        for app in applications:
            until_ms = max(until_ms, app.seen_ms)
            if not app.ended:
                self._live[app.first.id] = _Tracked(app.details, None, app.live, is_stale=True)
            elif app.ended.at_ms >= until_ms - 2 * _OVERLAP_MS:
                self._ended[app.first.id] = app.ended.at_ms
        for tracked in self._live.values():
            tracked.seen_ms = tracked.listed_ms = until_ms
        return until_ms

    async def poll(self, unfinished: list[Row], since_ms: int, calls: int) -> None:
        """Note the changes since the poll at `since_ms`, listing the containers of about `calls` applications."""
        rows = {row.id: row for row in unfinished}
        for row in rows.values():
            if row.id not in self._ended:
                self._see(row, since_ms)
        # Those whose counts have changed come first. The others take turns, as one container may have replaced another.
        holders = [(key, it) for key, it in self._live.items() if key in rows and (it.is_stale or it.containers)]
        for key, tracked in sorted(holders, key=lambda pair: (not pair[1].is_stale, pair[1].listed_ms))[:calls]:
            await self._list_containers(rows[key], tracked)
        ended = [row for row in await self._source.ended_since(since_ms - _OVERLAP_MS) if self._is_new_end(row)]
        for number, row in enumerate(sorted(ended, key=lambda row: -row.memory_seconds)):
            await self._end(row, lists_containers=number < calls)  # Or a flood of jobs would outrun the polls.
        for key in self._live.keys() - rows.keys():
            if not (found := await self._source.application(key)):
                self.entries.append(Ended(self._live.pop(key).seen_ms, key))
            elif found.state.ended:
                await self._end(found)
        self._ended = {key: end_ms for key, end_ms in self._ended.items() if end_ms >= since_ms - 2 * _OVERLAP_MS}

    def _describe(self, row: Row) -> _Tracked:
        tracked = self._live.setdefault(row.id, _Tracked())
        if (details := row.details) != tracked.details:
            tracked.details = details
            self.entries.append(Application(row.at_ms, row.id, details, row.seconds))
        return tracked

    def _see(self, row: Row, since_ms: int) -> None:
        tracked = self._describe(row)
        if (counts := (max(row.running_containers, 0), row.asks)) != tracked.counts:
            tracked.counts, tracked.is_stale = counts, True
            self.entries.append(Pending(row.at_ms, row.id, tracked.seen_ms or since_ms, *counts))
        if row.am_container_logs != tracked.master:
            tracked.master, tracked.attempt, tracked.is_stale = row.am_container_logs, None, True
        tracked.seen_ms = row.at_ms

    async def _list_containers(self, row: Row, tracked: _Tracked) -> None:
        tracked.attempt = tracked.attempt or await self._source.attempt(row.id)
        listed = await self._source.containers(tracked.attempt) if tracked.attempt else []
        now_ms = self._source.now_ms()
        found = {each.id: each for each in listed}
        new = tuple(each for each in listed if each.id not in tracked.containers)
        gone = tuple(key for key in tracked.containers if key not in found)
        if new or gone:
            self.entries.append(Held(now_ms, row.id, tracked.listed_ms, new, gone))
        if new and row.asks:  # If it now asks for as many as before, it has asked for more.
            tracked.counts = None
        if row.running_containers > 0 and not found:  # An attempt without a master may have replaced it.
            tracked.attempt = None
        tracked.containers, tracked.is_stale, tracked.listed_ms = found, False, now_ms

    def _is_new_end(self, row: Row) -> bool:
        is_recorded = row.id in self._live or row.at_ms >= self._began_ms
        return is_recorded and bool(row.started_time) and row.id not in self._ended

    async def _end(self, row: Row, lists_containers: bool = False) -> None:
        attempt = await self._source.attempt(row.id) if self._is_mohair and lists_containers else None
        exact = tuple(await self._source.containers(attempt, with_ended=True)) if attempt else ()
        tracked = self._describe(row)
        if exact or tracked.containers:
            self.entries.append(Held(row.at_ms, row.id, tracked.listed_ms, exact, tuple(tracked.containers)))
        preempted = max(row.num_non_a_m_container_preempted, 0)
        self.entries.append(Ended(row.at_ms, row.id, row.final_status, row.seconds, preempted))
        self._ended[row.id] = row.at_ms
        del self._live[row.id]
