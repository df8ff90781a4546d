"""Whether a running Hadoop 3.5.0 takes new queues at `rmadmin -refreshQueues`, and Mohair at `queues apply`."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from mohair.config.queue_aspects import Aspect
from mohair.config.queue_changes import features
from mohair.config.queues import CAPACITY_PREFIX
from mohair.model.queue_names import parent_path
from mohair.model.queues import NO_LABEL, CapacityQueue, CapacitySettings, FairSettings, QueueSpec, as_amounts
from mohair.model.records import QueueReport
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings


class Refresh(Struct, frozen=True):
    """A refresh's outcome. With any `refusals` nothing changes. `caveats` are what it would not do as written."""

    refusals: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()


class Running(Struct, frozen=True, kw_only=True):
    """What a running cluster adds to its settings.

    `draining` has the stopped queues that still have applications, and `unknown` what its settings do not really say.
    `labels` are the cluster's, or None if they are not known.
    """

    draining: frozenset[str] = frozenset()
    unknown: tuple[Aspect, ...] = ()
    labels: frozenset[str] | None = None


_IDLE = Running()


def refresh(
    old: SchedulerSettings, new: SchedulerSettings, keys: Mapping[str, str], running: Running = _IDLE
) -> Refresh:
    """Judge a refresh from `old` to `new`, both of which load.

    `keys` are the new file's settings, since Hadoop goes by the `state` that is written there.
    """
    if isinstance(old.queues, CapacitySettings) and isinstance(new.queues, CapacitySettings):
        change = _CapacityChange(old, new, keys, running)
        return Refresh(tuple(change.refusals()), tuple(change.caveats()))
    if isinstance(old.queues, FairSettings) and isinstance(new.queues, FairSettings):
        return Refresh((), tuple(_fair_caveats(_by_path(old), _by_path(new))))
    return Refresh(("another scheduler needs a restart of the manager",) if old.queues or new.queues else ())


def apply_refusals(old: SchedulerSettings, new: SchedulerSettings, in_use: QueueReport) -> tuple[str, ...]:
    """Why a Mohair cluster whose queues are as `in_use` would refuse `new`. Only unfinished applications hinder it."""

    def busy(queue: QueueReport) -> Iterator[str]:
        if queue.applications and not queue.children:
            yield queue.path
        for child in queue.children:
            yield from busy(child)

    if in_use.applications and features(old)[Aspect.SCHEDULER] != features(new)[Aspect.SCHEDULER]:
        return ("the scheduler can be changed only while no application is unfinished",)
    if not new.queues:
        return ()
    root = new.queues.root

    def is_kept(path: str) -> bool:
        nearest = root.nearest(path)
        creates = not isinstance(nearest, CapacityQueue) or nearest.auto_creation
        return nearest.leaf if nearest.path == path else bool(creates and not nearest.leaf and path not in declared)

    declared = _by_path(old)
    lost = (path for path in busy(in_use) if not is_kept(path))
    return tuple(f"{path} has unfinished applications, so it must stay a leaf queue" for path in lost)


def _by_path(settings: SchedulerSettings) -> dict[str, QueueSpec]:
    return {queue.path: queue for queue in settings.queues.root.walk()} if settings.queues else {}


class _CapacityChange:
    """The checks that Capacity makes of a file against the queues that it has."""

    def __init__(
        self, old: SchedulerSettings, new: SchedulerSettings, keys: Mapping[str, str], running: Running
    ) -> None:
        self._old, self._new = old, new
        self._before, self._after = _by_path(old), _by_path(new)
        self._keys = keys
        self._draining, self._unknown, self._labels = running.draining, running.unknown, running.labels

    def refusals(self) -> Iterator[str]:
        if self._labels is not None and (missing := ", ".join(sorted(self._labels_to_exist() - self._labels))):
            yield f"legacy mode cannot be turned off while the cluster lacks the label {missing}; add it, or restart"
        for path, was in self._before.items():
            key, queue = _state_key(path), self._after.get(path)
            is_stopped = was.stopped and path not in self._draining
            state = "still has applications" if was.stopped else "is running"
            first = "wait for them to end" if was.stopped else f"first refresh with {key}=STOPPED"
            if not queue:
                if not is_stopped and self._keys.get(key) != "STOPPED":
                    yield f"{path} cannot be removed while it {state}; {first}"
            elif was.leaf and not queue.leaf:
                if not (is_stopped or queue.stopped):
                    yield f"{path} cannot become a parent while it {state}; {first}"
            elif _is_managed(was) != _is_managed(queue):
                what = "turned off" if _is_managed(was) else "turned on for a parent"
                yield f"auto-create-child-queue cannot be {what}, as in {path}; stop and remove it, then add it again"
            elif was.leaf and Aspect.LARGEST_CONTAINER not in self._unknown and (sizes := self._shrunk(was, queue)):
                yield f"the largest container of {path} cannot fall from {sizes[0]} to {sizes[1]}; restart the manager"
            elif was.stopped and self._written_state(path) == "RUNNING" and self._stays_stopped(parent_path(path)):
                above = parent_path(path)
                yield f"{path} cannot start while {above} stays stopped; set {_state_key(above)} to RUNNING"

    def caveats(self) -> Iterator[str]:
        for path, was in self._before.items():
            if (queue := self._after.get(path)) and not queue.stopped and self._stays_stopped(path):
                yield f"{path} stays stopped until {_state_key(path)} is set to RUNNING"
            may_be_busy = was.leaf and (not was.stopped or path in self._draining)
            if not queue and may_be_busy and self._keys.get(_state_key(path)) == "STOPPED":
                yield f"{path} is removed at once, even if it has applications"
        if self._labels is None and (needed := ", ".join(sorted(self._labels_to_exist()))):
            yield f"turning legacy mode off is refused if the cluster lacks the label {needed}"
        if Aspect.LARGEST_CONTAINER in self._unknown:
            yield "it is refused if the largest container of any leaf falls, which is not known"
        if self._old.counts_vcores != self._new.counts_vcores and Aspect.RESOURCES not in self._unknown:
            yield "the resource calculator changes only when the manager restarts"
        if self._old.minimum != self._new.minimum and Aspect.SMALLEST_CONTAINER not in self._unknown:
            yield "the smallest container changes only when the manager restarts"

    def _labels_to_exist(self) -> set[str]:
        """The labels without which Hadoop fails as it leaves legacy mode, with "NONE cannot be modified"."""
        old, new = self._old.queues, self._new.queues
        if (
            isinstance(old, CapacitySettings)
            and isinstance(new, CapacitySettings)
            and old.legacy_mode > new.legacy_mode
        ):
            return (old.root.quotas.keys() & new.root.quotas.keys()) - {NO_LABEL}
        return set()

    def _written_state(self, path: str) -> str:
        return self._keys.get(_state_key(path), "").upper()

    def _stays_stopped(self, path: str) -> bool:
        was, queue = self._before.get(path), self._after.get(path)
        is_kept = was and queue and was.leaf == queue.leaf  # Otherwise it is made anew.
        return bool(was and was.stopped and is_kept and self._written_state(path) != "RUNNING")

    def _shrunk(self, was: QueueSpec, queue: QueueSpec) -> tuple[Resource, Resource] | None:
        before, after = was.maximum_allocation or self._old.maximum, queue.maximum_allocation or self._new.maximum
        amounts = as_amounts(before)
        falls = any(amount < amounts.get(name, 0) for name, amount in as_amounts(after).items())
        return (before, after) if falls or queue.barred_resources - was.barred_resources else None


def _state_key(path: str) -> str:
    return f"{CAPACITY_PREFIX}{path}.state"


def _is_managed(queue: QueueSpec) -> bool:
    return isinstance(queue, CapacityQueue) and bool(queue.auto_creation and not queue.auto_creation.flexible)


def _fair_caveats(before: dict[str, QueueSpec], after: dict[str, QueueSpec]) -> Iterator[str]:
    for path, was in before.items():
        if path not in after and parent_path(path) in after:
            yield f"{path} goes only once it has no applications"
        elif path in after and was.leaf != after[path].leaf:
            yield f"{path} becomes a {'parent' if was.leaf else 'leaf'} only once it has no applications"
