"""What a recording says of each application, put together from its entries."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from mohair.model.errors import InputError
from mohair.recording.directory import APPLICATIONS_FILE, application_entries
from mohair.recording.entries import Application, Container, Ended, Held, Pending, Submitted


class Lifetime(Struct, frozen=True, gc=False):
    """A container, which ended between two times."""

    container: Container
    earliest_end_ms: int
    latest_end_ms: int

    def end_ms(self, fraction: float = 0.5) -> int:
        """A time between the two."""
        return self.earliest_end_ms + round((self.latest_end_ms - self.earliest_end_ms) * fraction)


class RecordedApplication(Struct):
    """One application. `first` is how it was first seen, and `details` how last. `seen_ms` is its last entry's time."""

    first: Application
    details: Submitted
    seen_ms: int = 0
    pending: list[Pending] = []
    live: dict[str, Container] = {}
    past: dict[str, Lifetime] = {}
    ended: Ended | None = None

    def hold(self, entry: Held) -> None:
        for container in entry.containers:  # One that seemed gone is listed again once a new manager has its node.
            self.past.pop(container.id, None)
            self.live[container.id] = container
            if container.ended_ms:
                self.past[container.id] = Lifetime(self.live.pop(container.id), container.ended_ms, container.ended_ms)
        for gone in entry.gone:
            if last := self.live.pop(gone, None):
                earliest_ms = max(entry.since_ms, last.created_ms)
                self.past[gone] = Lifetime(last, earliest_ms, max(entry.at_ms, earliest_ms))

    def lifetimes(self, until_ms: int) -> list[Lifetime]:
        """All its containers, oldest first. None outlasts the application, or the recording's end at `until_ms`."""
        end_ms = self.ended.at_ms if self.ended else until_ms
        found = [*self.past.values(), *(Lifetime(each, end_ms, end_ms) for each in self.live.values())]
        cut = (Lifetime(it.container, min(it.earliest_end_ms, end_ms), min(it.latest_end_ms, end_ms)) for it in found)
        return sorted(cut, key=lambda each: each.container.created_ms)


def read_applications(directory: Path) -> Iterator[RecordedApplication]:
    """Yield each application as it ends, and then those that have not, so that only the live ones are in memory."""
    live: dict[str, RecordedApplication] = {}
    for entry in application_entries(directory):
        if isinstance(entry, Application):
            live.setdefault(entry.id, RecordedApplication(entry, entry.details)).details = entry.details
        if not (app := live.get(entry.id)):
            raise InputError(f"{directory / APPLICATIONS_FILE} is damaged: it lacks the first entry of {entry.id}")
        app.seen_ms = max(app.seen_ms, entry.at_ms)
        match entry:
            case Pending():
                app.pending.append(entry)
            case Held():
                app.hold(entry)
            case Ended():
                app.ended = entry
                yield live.pop(entry.id)
    yield from live.values()
