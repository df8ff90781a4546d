"""The filter that selects the applications of a listing."""

from enum import StrEnum, auto
from itertools import accumulate

from msgspec import Struct

from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationReport, ApplicationState, FinalStatus, Phase

FOREVER_MS = (1 << 63) - 1

ENDED_STATES = frozenset(state for state in ApplicationState if state.ended)
# The states that an application in each phase may have. A master that unregisters may report any outcome.
_STATES_IN = {
    Phase.WAITING: frozenset(ApplicationState) - ENDED_STATES,
    Phase.RUNNING: frozenset([ApplicationState.RUNNING]),
    Phase.SUCCEEDED: frozenset([ApplicationState.FINISHED]),
    Phase.FAILED: frozenset([ApplicationState.FINISHED, ApplicationState.FAILED]),
    Phase.KILLED: frozenset([ApplicationState.FINISHED, ApplicationState.KILLED]),
}


def searched_text(report: ApplicationReport) -> str:
    """The text in which a listing's search words are looked for, case-folded. Its first line is the id."""
    return searched_lines(report.id, report.name, report.user, report.queue, report.type, *report.tags)


def searched_lines(app_id: ApplicationId, *texts: str) -> str:
    return "\n".join((str(app_id), *texts)).casefold()


def _has_words(report: ApplicationReport, words: tuple[str, ...]) -> bool:
    """Whether each word is in the searched text. Ids are much alike, so not just any part of one will do."""
    its_id, _, rest = searched_text(report).partition("\n")
    _, timestamp, number = its_id.split("_")

    def names_it(word: str) -> bool:
        if "_" in word:
            return word in its_id and any(map(str.isdigit, word))
        return word in (timestamp, number, str(report.id.number))

    return all(word in rest or names_it(word) for word in map(str.casefold, words))


def _fits_pattern(pattern: str, name: str) -> bool:
    """Whether a name is the pattern, in which each `*` stands for any text."""
    if "*" not in pattern:
        return name == pattern
    first, *middle, last = pattern.split("*")
    at = len(first)
    for piece in middle:
        if (found := name.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return name.startswith(first) and name.endswith(last, at)


def names_of_queue(queue: str, has_ended: bool = False) -> list[str]:
    """The paths and short names of the queues that an application is in.

    As on Hadoop, it is in its queue's parents too until it ends.
    """
    names = queue.split(".")
    return [queue, names[-1]] if has_ended else [*names, *accumulate(names, "{}.{}".format)]


class ApplicationFilter(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which applications to list. An empty set matches everything.

    `types` and `tags` are in lower case, and ranges include both ends. Each of `words` must be somewhere in the
    `searched_text`. In `name_pattern` a `*` is any text, and `number` is the last part of an id. Listings are newest
    first, and start `after` an id.
    """

    states: frozenset[ApplicationState] = frozenset()
    final_statuses: frozenset[FinalStatus] = frozenset()
    phases: frozenset[Phase] = frozenset()
    types: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()
    tags: frozenset[str] = frozenset()
    name: str | None = None
    name_pattern: str | None = None
    number: int | None = None
    submitted_ms: tuple[int, int] = (0, FOREVER_MS)
    finished_ms: tuple[int, int] = (0, FOREVER_MS)
    words: tuple[str, ...] = ()
    after: ApplicationId | None = None
    limit: int | None = None

    @property
    def possible_states(self) -> frozenset[ApplicationState]:
        """The states in which an application could match."""
        states = self.states or frozenset(ApplicationState)
        return states & frozenset().union(*map(_STATES_IN.__getitem__, self.phases)) if self.phases else states

    @property
    def matches_ended(self) -> bool:
        """Whether an application that has ended could match."""
        return not ENDED_STATES.isdisjoint(self.possible_states)

    @property
    def matches_unfinished(self) -> bool:
        """Whether an application that has not ended could match."""
        return not self.finished_ms[0] and not self.possible_states <= ENDED_STATES

    def admits_name(self, name: str) -> bool:
        return self.name in (None, name) and (self.name_pattern is None or _fits_pattern(self.name_pattern, name))

    def matches(self, report: ApplicationReport) -> bool:
        return (
            (not self.states or report.state in self.states)
            and (not self.final_statuses or report.final_status in self.final_statuses)
            and (not self.phases or report.phase in self.phases)
            and (not self.types or report.type.lower() in self.types)
            and (not self.users or report.user in self.users)
            and (not self.queues or not self.queues.isdisjoint(names_of_queue(report.queue, report.state.ended)))
            and (not self.tags or not self.tags.isdisjoint(map(str.lower, report.tags)))
            and self.admits_name(report.name)
            and self.number in (None, report.id.number)
            and self.submitted_ms[0] <= report.submitted_ms <= self.submitted_ms[1]
            and self.finished_ms[0] <= report.finished_ms <= self.finished_ms[1]
            and (not self.words or _has_words(report, self.words))
            and (not self.after or report.id < self.after)
        )


class Explanation(StrEnum):
    """How much a report says of why its application waits. Each costs the manager more than the one before."""

    PHASE = auto()  # Only as much as tells its phase.
    CAUSE = auto()
    WORDS = auto()


class ListRequest(Struct, frozen=True):
    """Asks a Mohair manager for a `ListPage`. A `queue` takes the place of the filter's, with those under it."""

    wanted: ApplicationFilter
    queue: str | None = None
    explanation: Explanation = Explanation.WORDS


class ListPage(Struct, frozen=True):
    """Some of a listing, newest first. If it `has_more`, the next page is `after` its last."""

    reports: list[ApplicationReport]
    has_more: bool = False
