"""Totals and sorted lists of the applications in memory, so that a question about a few does not visit them all.

The core only notes which applications have changed. The index reads those again when it is next used, so a cluster that
nobody looks at pays almost nothing for it, and a job that comes and goes in between is never read.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby, islice
from typing import TypeVar

from msgspec import Struct

from mohair.manager.core.state import Application, State
from mohair.model.filters import ApplicationFilter, names_of_queue
from mohair.model.ids import ApplicationId
from mohair.model.queue_names import parent_path
from mohair.model.records import ApplicationState
from mohair.scheduler import views
from mohair.scheduler.state import Assignment
from mohair.scheduler.views import Load, QueueLoads

T = TypeVar("T")
Key = tuple[str, object]  # A field, and one value of it.
Loads = tuple[tuple[str, Load], ...]  # By label.

_ALL: Key = ("all", None)
_NO_LOADS, _NO_LOAD = QueueLoads(), Load()


class _Entry(Struct, frozen=True, gc=False):
    """What the index has counted of one application. `keys` name the lists that have it."""

    path: str
    user: str
    keys: tuple[Key, ...]
    loads: Loads
    category: tuple[ApplicationState, str]


class ApplicationIndex:
    """Has the applications that are in the scheduler. A state can have only one index at a time."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.reset()

    def reset(self) -> None:
        """Forget all, so that every application is read again."""
        state = self._state
        self._changed = state.scheduler.tree.cache.changed_apps = dict.fromkeys(reversed(state.applications))
        self._entries: dict[ApplicationId, _Entry] = {}
        self._lists: dict[Key, list[ApplicationId]] = {}
        self._queues: dict[str, QueueLoads] = {}
        self._counts: Counter[tuple[ApplicationState, str]] = Counter()
        self._uncounted: Counter[tuple[str, str, Loads]] = Counter()  # What `_queues` lacks, by path and user.

    def update(self, limit: int | None = None) -> bool:
        """Catch up with the state, in at most `limit` steps of each kind, and return whether that is done."""
        for _ in range(min(len(self._changed), limit or len(self._changed))):
            self._read(self._changed.popitem()[0])
        if self._changed:
            return False
        for _ in range(min(len(self._uncounted), limit or len(self._uncounted))):
            (path, user, loads), times = self._uncounted.popitem()
            self._count(path, user, {label: load * times for label, load in loads})
        return not self._uncounted

    def queue(self, path: str) -> QueueLoads:
        if self._changed or self._uncounted:
            self.update()
        return self._queues.get(path, _NO_LOADS)

    def counts(self) -> Counter[tuple[ApplicationState, str]]:
        """How many unfinished applications have each state and type. Types are in lower case."""
        self.update()
        return Counter({kind: count for kind, count in self._counts.items() if not kind[0].ended})

    def listed(self, field: str, value: object) -> list[ApplicationId]:
        """The applications that `_keys` files under a value, oldest first. The list holds until the next step."""
        self.update()
        return self._lists.get((field, value), [])

    def newest(self, wanted: ApplicationFilter, limit: int) -> list[ApplicationId]:
        """The next applications that a filter may admit, newest first, from the shortest lists that have them all."""
        self.update()
        if wanted.number is not None:
            numbered = (ApplicationId(value, wanted.number) for value in self._start_times())
            lists = [[each] for each in numbered if each in self._entries]
        else:
            choices = ([self._lists[key] for key in keys if key in self._lists] for keys in _keys_for(wanted))
            lists = min(choices, key=lambda lists: sum(map(len, lists)))
        merged = heapq.merge(*(_descending(ids, wanted.after) for ids in lists), reverse=True)
        return [app_id for app_id, _ in islice(groupby(merged), limit)]

    def _start_times(self) -> Iterator[int]:
        """The different first parts of the applications' ids."""
        ids, at = self._lists.get(_ALL, []), 0
        while at < len(ids):
            yield ids[at].cluster_timestamp
            at = bisect_left(ids, ids[at].cluster_timestamp + 1, key=lambda each: each.cluster_timestamp)

    def _read(self, app_id: ApplicationId) -> None:
        old, new = self._entries.pop(app_id, None), _entry(self._state, self._state.applications.get(app_id))
        old_keys, new_keys = old.keys if old else (), new.keys if new else ()
        if new:
            self._entries[app_id] = new
        for entry, step in (old, -1), (new, 1):
            if entry:
                _add(self._counts, entry.category, step)
                _add(self._uncounted, (entry.path, entry.user, entry.loads), step)
        for key in old_keys:
            if key not in new_keys:
                ids = self._lists[key]
                del ids[bisect_left(ids, app_id)]
                if not ids:
                    del self._lists[key]
        for key in new_keys:
            if key not in old_keys:
                if (ids := self._lists.setdefault(key, [])) and app_id < ids[-1]:
                    insort(ids, app_id)
                else:
                    ids.append(app_id)

    def _count(self, path: str, user: str, more: dict[str, Load]) -> None:
        """Add loads, which may be negative, to a user of a leaf and to the queues from there up."""
        users = self._queues.setdefault(path, QueueLoads()).users
        users[user] = _sum(users.get(user, {}), more)
        if not users[user]:
            del users[user]
        while path:
            before = self._queues.pop(path, None) or QueueLoads()
            if (loads := _sum(before.loads, more)) or before.users:
                self._queues[path] = QueueLoads(loads, before.users)
            path = parent_path(path)


def loads_of(state: State, app: Application) -> dict[str, Load]:
    """An application's load by label. Opportunistic containers are charged to nothing, and so are left out."""
    assert app.scheduler_app
    granted: Iterable[Assignment] = (each.assignment for each in app.containers.values())
    count = len(app.containers)
    if state.settings.grants_opportunistic:
        count = len(granted := [each for each in granted if not each.is_opportunistic])
    return views.app_loads(app.scheduler_app, app.state, granted, count)


def _entry(state: State, app: Application | None) -> _Entry | None:
    if not app or not (scheduled := app.scheduler_app) or app.retired:
        return None
    # It waits for its first container, and will until it changes. Whether any other waits takes a closer look.
    is_queued = not (app.containers or app.unadopted_ms or app.state is ApplicationState.RUNNING or app.state.ended)
    is_queued &= bool(app.job or scheduled.asks or not scheduled.admitted)
    kind = app.submission.type.lower()
    keys = _keys(app.user, scheduled.queue_name, app.state, kind, app.submission.tags, is_queued)
    loads = tuple(loads_of(state, app).items())
    return _Entry(scheduled.queue.spec.path, app.user, keys, _shared_loads(loads), (app.state, kind))


@lru_cache(maxsize=10_000)
def _keys(
    user: str, queue: str, state: ApplicationState, kind: str, tags: tuple[str, ...], is_queued: bool
) -> tuple[Key, ...]:
    keys = [_ALL, ("user", user), ("state", state), ("type", kind), ("is_queued", is_queued)]
    keys += [("queue", name) for name in names_of_queue(queue)] + [("tag", tag.lower()) for tag in tags]
    return tuple(dict.fromkeys(keys))


def _keys_for(wanted: ApplicationFilter) -> Iterator[list[Key]]:
    """Each set of lists that together have all the applications which a filter admits."""
    fields = {"user": wanted.users, "queue": wanted.queues, "type": wanted.types, "tag": wanted.tags}
    yield [_ALL]
    yield [("state", state) for state in wanted.possible_states]
    for field, values in fields.items():
        if values:
            yield [(field, value) for value in values]


@lru_cache(maxsize=1000)
def _shared_loads(loads: Loads) -> Loads:
    """One object for equal loads, since most waiting applications have the same."""
    return loads


def _descending(ids: list[ApplicationId], below: ApplicationId | None) -> Iterator[ApplicationId]:
    return map(ids.__getitem__, reversed(range(bisect_left(ids, below) if below else len(ids))))


def _add(counts: Counter[T], key: T, step: int) -> None:
    if count := counts.pop(key, 0) + step:
        counts[key] = count


def _sum(one: dict[str, Load], other: dict[str, Load]) -> dict[str, Load]:
    return {label: load for label, load in views.merged([one, other]).items() if load != _NO_LOAD}
