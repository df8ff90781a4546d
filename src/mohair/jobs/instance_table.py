"""What has become of each of a job's instances, worked out from the ends of their tries. It does no I/O."""

import re
from collections.abc import Iterable, Iterator

from mohair.jobs.status import InstanceState, InstanceStatus
from mohair.model.batches import InstanceEnd
from mohair.model.ids import ContainerId
from mohair.model.job_reports import Ends, Instance
from mohair.model.records import STOPPED_STATUSES

Ranges = Iterable[tuple[int, int]]  # Each a first rank and a count.

_CODES = {state: code for code, state in enumerate(InstanceState, 1)}
_STATES = dict(enumerate(InstanceState, 1))


class RoleTable:
    """The state of one role's instances, in a byte for each rank.

    It has the last try of each that did not succeed, and of the successes among the first `listed`. `in_doubt` has
    the ranks of which any try was lost with its node, and `outputs` those of the job's that a success has left.
    """

    def __init__(self, role: str, listed: int = 0, ranks: Ranges = (), has_ended: bool = False) -> None:
        self.in_doubt: set[int] = set()
        self.outputs: set[str] = set()
        self._role = role
        self._listed_below = listed
        self._codes = bytearray()
        self._ends: dict[int, tuple[int, ContainerId, InstanceEnd]] = {}
        self._running: dict[int, InstanceStatus] = {}
        unheard = bytes([_CODES[InstanceState.NOT_RUN if has_ended else InstanceState.WAITING]])
        for first, count in ranks:
            self._reach(first)
            self._codes += unheard * count
            if listed > 0:
                self._listed_below, listed = first + listed, listed - count

    def add(self, group: Ends) -> None:
        """Take some ends, in the order in which they came."""
        self._reach(group.instances[-1].rank + 1)
        codes, succeeded = self._codes, _CODES[InstanceState.SUCCEEDED]
        for end in group.instances:
            if end.exit_status:
                state = state_after(end)
                codes[end.rank] = _CODES[state]
                if state is InstanceState.IN_DOUBT:
                    self.in_doubt.add(end.rank)
            else:
                codes[end.rank] = succeeded
                if end.outputs:
                    self.outputs.update(end.outputs)
                if end.rank >= self._listed_below and end.rank not in self._ends:
                    continue
            self._ends[end.rank] = group.tries, group.container, end

    def run(self, instance: Instance, started_ms: int, now_ms: int) -> None:
        """Take an instance that was seen running, unless that try has ended since. Do it last."""
        self._reach(instance.rank + 1)
        last = self._ends.get(instance.rank)
        if (
            last[:2] == (instance.tries, instance.container)
            if last
            else self.state_of(instance.rank) is InstanceState.SUCCEEDED
        ):
            return
        self._codes[instance.rank] = _CODES[InstanceState.RUNNING]
        self._running[instance.rank] = InstanceStatus(
            role=self._role,
            rank=instance.rank,
            state=InstanceState.RUNNING,
            tries=instance.tries,
            container=instance.container,
            started_ms=started_ms,
            elapsed_ms=max(now_ms - started_ms, 0) if started_ms else 0,
        )

    def state_of(self, rank: int) -> InstanceState | None:
        return _STATES.get(self._codes[rank]) if rank < len(self._codes) else None

    def count(self, state: InstanceState) -> int:
        return self._codes.count(_CODES[state])

    def ranges(self, states: Iterable[InstanceState]) -> Iterator[tuple[int, int]]:
        """Yield in order the ranks that are in any of these states."""
        pattern = b"[%s]+" % re.escape(bytes(_CODES[state] for state in states))
        return ((run.start(), run.end() - run.start()) for run in re.finditer(pattern, self._codes))

    def instances(self, states: Iterable[InstanceState]) -> Iterator[InstanceStatus]:
        """Yield by rank the instances that are in any of these states, but for the successes that are not listed."""
        for first, count in self.ranges(states):
            for rank in range(first, first + count):
                state = _STATES[self._codes[rank]]
                if rank in self._running:
                    yield self._running[rank]
                elif rank in self._ends:
                    tries, container, end = self._ends[rank]
                    yield InstanceStatus(
                        role=self._role,
                        rank=rank,
                        state=state,
                        tries=tries,
                        container=container,
                        exit_status=end.exit_status,
                        started_ms=end.started_ms,
                        elapsed_ms=end.elapsed_ms,
                        why=end.why,
                    )
                elif state is not InstanceState.SUCCEEDED:
                    yield InstanceStatus(role=self._role, rank=rank, state=state)

    def _reach(self, size: int) -> None:
        self._codes += bytes(max(size - len(self._codes), 0))


def ranges_of(ranks: set[int]) -> Ranges:
    firsts, lasts = (sorted(rank for rank in ranks if rank + step not in ranks) for step in (-1, 1))
    return ((first, last - first + 1) for first, last in zip(firsts, lasts, strict=True))


def written(ranks: Ranges, most: int) -> str:
    """Write ranks as in `2-5, 9`, and after the `most` ranges as `...`."""
    words: list[str] = []
    for first, count in ranks:
        if len(words) == most:
            return ", ".join([*words, "..."])
        words.append(f"{first}-{first + count - 1}" if count > 1 else str(first))
    return ", ".join(words)


def state_after(end: InstanceEnd) -> InstanceState:
    """The state of an instance whose last try did not succeed."""
    if end.exit_status in STOPPED_STATUSES:
        return InstanceState.STOPPED
    return InstanceState.IN_DOUBT if end.in_doubt else InstanceState.FAILED
