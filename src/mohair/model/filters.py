"""The filter that selects the applications of a listing."""

from itertools import accumulate

from msgspec import Struct

from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, ApplicationState, FinalStatus

FOREVER_MS = (1 << 63) - 1


def searched_text(report: ApplicationReport) -> str:
    """The text in which a listing's search words are looked for, case-folded."""
    return "\n".join((str(report.id), report.name, report.user, report.queue, report.type, *report.tags)).casefold()


def _queue_names(report: ApplicationReport) -> list[str]:
    """The paths and short names of the queues that an application is in.

    As on Hadoop, it is in its queue's parents too until it ends.
    """
    names = report.queue.split(".")
    if report.state.ended:
        return [report.queue, names[-1]]
    return [*names, *accumulate(names, "{}.{}".format)]


class ApplicationFilter(Struct, frozen=True, kw_only=True):
    """Which applications to list. An empty set matches everything.

    `types` and `tags` are in lower case, and ranges include both ends. Each of `words` must be somewhere in the
    `searched_text`. Listings are newest first, and start `after` an id.
    """

    states: frozenset[ApplicationState] = frozenset()
    final_statuses: frozenset[FinalStatus] = frozenset()
    types: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()
    name: str | None = None
    submitted_ms: tuple[int, int] = (0, FOREVER_MS)
    finished_ms: tuple[int, int] = (0, FOREVER_MS)
    words: tuple[str, ...] = ()
    after: ApplicationId | None = None
    limit: int | None = None

    @property
    def matches_ended(self) -> bool:
        """Whether an application that has ended could match."""
        return not self.states or any(state.ended for state in self.states)

    def matches(self, report: ApplicationReport) -> bool:
        return (
            (not self.states or report.state in self.states)
            and (not self.final_statuses or report.final_status in self.final_statuses)
            and (not self.types or report.type.lower() in self.types)
            and (not self.users or report.user in self.users)
            and (not self.queues or not self.queues.isdisjoint(_queue_names(report)))
            and (not self.tags or not self.tags.isdisjoint(map(str.lower, report.tags)))
            and self.name in (None, report.name)
            and self.submitted_ms[0] <= report.submitted_ms <= self.submitted_ms[1]
            and self.finished_ms[0] <= report.finished_ms <= self.finished_ms[1]
            and (not self.words or all(word.casefold() in searched_text(report) for word in self.words))
            and (not self.after or report.id < self.after)
        )
