"""Which applications a listing is to hold."""

from msgspec import Struct

from mohair.model.records import ApplicationReport, ApplicationState

FOREVER_MS = (1 << 63) - 1


class ApplicationFilter(Struct, frozen=True, kw_only=True):
    """An empty set admits everything. `types` and `tags` are in lower case; ranges include both ends."""

    states: frozenset[ApplicationState] = frozenset()
    types: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()
    name: str | None = None
    submitted_ms: tuple[int, int] = (0, FOREVER_MS)
    finished_ms: tuple[int, int] = (0, FOREVER_MS)
    limit: int | None = None

    def admits(self, report: ApplicationReport) -> bool:
        queue_names = (report.queue, report.queue.rpartition(".")[2])
        return (
            (not self.states or report.state in self.states)
            and (not self.types or report.type.lower() in self.types)
            and (not self.users or report.user in self.users)
            and (not self.queues or not self.queues.isdisjoint(queue_names))
            and (not self.tags or not self.tags.isdisjoint(map(str.lower, report.tags)))
            and self.name in (None, report.name)
            and self.submitted_ms[0] <= report.submitted_ms <= self.submitted_ms[1]
            and self.finished_ms[0] <= report.finished_ms <= self.finished_ms[1]
        )
