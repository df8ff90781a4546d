"""Decides which replays to make. It has no clock and no randomness, so the same outcomes lead to the same answer.

A search is a generator. It yields trials, of which it needs the first and expects to need the others, and is sent the
first one's outcome. So a shell may run as many at once as it likes, without changing the answer.

`QueueSearch` goes on from the nearest miss so far. It tries each adjustment at its largest level, those of one value
before those of two, and bisects one that meets the goals or overshoots. An answer is then stripped of what it does not
need, and the search goes on only with candidates that change fewer values.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from msgspec import Struct

from mohair.tune.adjustments import Adjustment, Edit, Rank
from mohair.tune.goals import Outcome

# A miss must be nearer by this part to be worth one more change.
_WORTH_A_CHANGE = 0.02
# The search ends after going on from so many candidates in a row without coming nearer. With an answer it goes
# on from two more for each of its changes, since a long answer is the likeliest to have a shorter.
_PATIENCE = 4
# Fewer nodes can do better by luck, so this many sizes under the least that was found must miss too.
_SIZES_BELOW = 2


class Trial(NamedTuple):
    """One replay: the changes to the file, the count of nodes unless it is as given, and which seed, from 0."""

    edits: tuple[Edit, ...] = ()
    nodes: int | None = None
    seed: int = 0


Result = TypeVar("Result")
Asking = Generator[Sequence[Trial], Outcome | None, Result]  # An outcome of None: Hadoop would refuse the file.


class Step(NamedTuple):
    """An adjustment at one of its levels."""

    adjustment: Adjustment
    level: int


class Candidate(Struct):
    """A trial that has been made, with an outcome for each seed up to the first that missed."""

    trial: Trial
    steps: tuple[Step, ...]
    outcomes: list[Outcome]
    is_met: bool = False

    @property
    def distance(self) -> tuple[int, float]:
        """How far it is from an answer. One that misses only on another seed is nearer than any that miss at once."""
        stage = 0 if self.is_met else 2 if self.outcomes[0].miss else 1
        return stage, self.outcomes[-1].miss * (1 + _WORTH_A_CHANGE) ** len(self.trial.edits)


class Search(ABC):
    """What the two searches share. `best` is the answer or the nearest miss so far, whenever it is stopped."""

    def __init__(self, seeds: int) -> None:
        self._seeds = seeds
        self._candidates: dict[Trial, Candidate] = {}
        self._refused: set[Trial] = set()
        self._upcoming: Sequence[Trial] = ()

    @property
    def best(self) -> Candidate | None:
        return min(self._candidates.values(), key=lambda each: (each.distance, self._cost(each)), default=None)

    @abstractmethod
    def run(self) -> Asking[None]:
        """Ask for replays until there is nothing more to try."""

    @abstractmethod
    def _cost(self, candidate: Candidate) -> tuple[float, ...]:
        """What decides between candidates that are as near, of which the least is best."""

    def _try(self, trial: Trial, steps: tuple[Step, ...] = ()) -> Asking[Candidate | None]:
        """Replay a trial, and on the other seeds too for as long as it meets the goals."""
        if trial in self._candidates or trial in self._refused:
            return self._candidates.get(trial)
        candidate, trials = Candidate(trial, steps, []), [trial._replace(seed=seed) for seed in range(self._seeds)]
        for seed in range(self._seeds):
            if not (outcome := (yield [*(trials[seed:] if seed else trials[:1]), *self._upcoming])):
                self._refused.add(trial)
                return self._candidates.get(trial)
            candidate.outcomes.append(outcome)
            self._candidates[trial] = candidate
            if outcome.miss:
                return candidate
        candidate.is_met = True
        return candidate


class QueueSearch(Search):
    """Finds the fewest and smallest changes. `propose` lists the adjustments of the file that has some edits."""

    def __init__(self, seeds: int, propose: Callable[[tuple[Edit, ...], Outcome], Iterable[Adjustment]]) -> None:
        super().__init__(seeds)
        self._propose = propose
        self._fewest = math.inf  # The values that the best answer changes.

    def run(self) -> Asking[None]:
        start = yield from self._try(Trial())
        assert start
        done: set[Trial] = set()
        fruitless = 0
        while not start.is_met and fruitless < _PATIENCE + (2 * self._fewest if self._fewest < math.inf else 0):
            hopeful = [
                each
                for each in self._candidates.values()
                if each.trial not in done and len(each.trial.edits) + 1 < self._fewest and not each.outcomes[-1].lost
            ]
            # Once there is an answer, each number of changes has its turn, from the fewest.
            turns = Counter(len(trial.edits) for trial in done)
            if self._fewest < math.inf:
                by_turn = sorted(hopeful, key=lambda each: (turns[len(each.trial.edits)], len(each.trial.edits)))
                hopeful = [each for each in by_turn if len(each.trial.edits) == len(by_turn[0].trial.edits)]
            if not (parent := min(hopeful, key=lambda each: each.distance, default=None)):
                break
            done.add(parent.trial)
            before = self.best
            yield from self._go_on_from(parent)
            fruitless = fruitless + 1 if self.best is before else 0
        if (nearest := self.best) and not nearest.is_met:
            yield from self._simplify(nearest)

    def _cost(self, candidate: Candidate) -> tuple[float, ...]:
        return len(candidate.trial.edits), sum(step.level for step in candidate.steps)

    def _go_on_from(self, parent: Candidate) -> Asking[None]:
        proposed = dict.fromkeys(each for each in self._propose(parent.trial.edits, parent.outcomes[-1]) if each.levels)

        def changed(adjustment: Adjustment) -> int:
            return len(_trial((*parent.steps, Step(adjustment, 0))).edits)

        ordered = sorted(proposed, key=lambda each: (changed(each), each.rank))
        largest = {each: Step(each, len(each.levels) - 1) for each in ordered}
        left = {each: _trial((*parent.steps, step)) for each, step in largest.items()}
        helpful: list[Candidate] = []
        for count, group in groupby(ordered, changed):
            overshot = []
            for adjustment in group:
                if count >= self._fewest:
                    return
                del left[adjustment]
                self._upcoming = list(left.values())
                found = yield from self._try_steps((*parent.steps, largest[adjustment]))
                if found and found.is_met:
                    yield from self._simplify(found)
                elif _overshoots(found, parent):
                    overshot.append(adjustment)
                elif found and found.distance < parent.distance:
                    helpful.append(found)
            for adjustment in overshot:
                if count < self._fewest and (found := (yield from self._bisect(parent, adjustment))):
                    if found.is_met:
                        yield from self._simplify(found)
                    elif found.distance < parent.distance:
                        helpful.append(found)
        # Two limits can hold a queue back so that lifting either alone does nothing.
        lifts = [step for each, step in largest.items() if each.rank in (Rank.LIMIT_MET, Rank.LIMIT)]
        gains = [each.steps[-1] for each in sorted(helpful, key=lambda each: each.distance)]
        for together in lifts, gains, gains + lifts:
            if self._fewest > len(parent.trial.edits) + 2:
                found = yield from self._try_steps((*parent.steps, *_compatible(together)))
                if found and found.is_met:
                    yield from self._simplify(found)

    def _try_steps(self, steps: tuple[Step, ...]) -> Asking[Candidate | None]:
        return self._try(_trial(steps), steps)

    def _bisect(self, parent: Candidate, adjustment: Adjustment) -> Asking[Candidate | None]:
        """Look between the levels that do too little and those that overshoot, and return the nearest."""
        low, high, found = 0, len(adjustment.levels) - 1, []
        while low < high:
            level = (low + high) // 2
            if candidate := (yield from self._try_steps((*parent.steps, Step(adjustment, level)))):
                found.append(candidate)
                if candidate.is_met:
                    break
            low, high = (low, level) if not candidate or _breaks(candidate, parent) else (level + 1, high)
        return min(found, key=lambda each: each.distance, default=None)

    def _simplify(self, candidate: Candidate) -> Asking[None]:
        """Drop each step that a candidate can do without, and then lower the others, so long as it gets no further."""
        for step in candidate.steps[::-1]:
            fewer = [tuple(each for each in candidate.steps if each != one) for one in (step, *candidate.steps)]
            self._upcoming = list(map(_trial, fewer))
            if (found := (yield from self._try_steps(fewer[0]))) and found.distance <= candidate.distance:
                candidate = found
        for place, (adjustment, high) in enumerate(steps := candidate.steps):
            low = 0
            while low < high:
                lower = [_replaced(steps, place, Step(adjustment, level)) for level in _halves(low, high)]
                self._upcoming = list(map(_trial, lower))
                level = lower[0][place].level
                if (found := (yield from self._try_steps(lower[0]))) and found.distance <= candidate.distance:
                    candidate, steps, high = found, lower[0], level
                else:
                    low = level + 1
        self._upcoming = ()
        if candidate.is_met:
            self._fewest = min(self._fewest, len(candidate.trial.edits))


class NodeSearch(Search):
    """Finds the fewest nodes, from the `given` count. If that misses, it is doubled up to `most`."""

    def __init__(self, seeds: int, given: int, most: int) -> None:
        super().__init__(seeds)
        self._given, self._most = given, most

    def run(self) -> Asking[None]:
        larger = list(dict.fromkeys(min(self._given << power, self._most) for power in range(self._most.bit_length())))
        low = 1
        for place, high in enumerate(larger):
            if (yield from self._meets(larger[place:] if place else [high, *_halves(1, high)])):
                break
            low = high + 1
        else:
            return
        while True:
            while low < high:
                counts = list(_halves(low, high))
                low, high = (low, counts[0]) if (yield from self._meets(counts)) else (counts[0] + 1, high)
            counts = list(range(high - 1, max(high - 1 - _SIZES_BELOW, 0), -1))
            while counts and not (yield from self._meets(counts)):
                del counts[0]
            if not counts:
                return
            low, high = 1, counts[0]

    def _cost(self, candidate: Candidate) -> tuple[float, ...]:
        return (candidate.trial.nodes or self._given,)

    def _meets(self, counts: Sequence[int]) -> Asking[bool]:
        """Whether the first of some counts meets the goals. The others may be asked about next."""
        first, *self._upcoming = (Trial(nodes=None if count == self._given else count) for count in counts)
        candidate = yield from self._try(first)
        return bool(candidate and candidate.is_met)


def _trial(steps: Iterable[Step]) -> Trial:
    """The trial of some steps, of which a later replaces an earlier one's values."""
    edits = {edit[:2]: edit for adjustment, level in steps for edit in adjustment.levels[level]}
    return Trial(tuple(sorted(edits.values())))


def _replaced(steps: tuple[Step, ...], place: int, step: Step) -> tuple[Step, ...]:
    return *steps[:place], step, *steps[place + 1 :]


def _compatible(steps: Iterable[Step]) -> Iterator[Step]:
    """Those of the steps that set nothing which an earlier one has."""
    taken: set[tuple[str, str]] = set()
    for step in steps:
        if taken.isdisjoint(keys := {edit[:2] for edit in step.adjustment.levels[step.level]}):
            taken |= keys
            yield step


def _halves(low: int, high: int, most: int = 63) -> Iterator[int]:
    """The numbers from `low` and under `high` that a bisection may ask about, the soonest first."""
    ranges = [(low, high)]
    for start, end in ranges:
        if start < end and len(ranges) < 2 * most:
            yield (middle := (start + end) // 2)
            ranges += [(start, middle), (middle + 1, end)]


def _pairs(candidate: Candidate, parent: Candidate) -> Iterator[tuple[float, float]]:
    """Each goal's miss in the candidate and in its parent, on the last seed that both have."""
    seed = min(len(candidate.outcomes), len(parent.outcomes)) - 1
    for new, old in zip(candidate.outcomes[seed].readings, parent.outcomes[seed].readings, strict=True):
        yield new.miss, old.miss


def _breaks(candidate: Candidate, parent: Candidate) -> bool:
    """Whether a candidate loses jobs, or misses a goal that its parent met."""
    return bool(candidate.outcomes[-1].lost) or any(new and not old for new, old in _pairs(candidate, parent))


def _overshoots(candidate: Candidate | None, parent: Candidate) -> bool:
    """Whether less of the same may do better: the file is refused, jobs are lost, or one goal gains as one breaks."""
    if not candidate or candidate.outcomes[-1].lost:
        return True
    return _breaks(candidate, parent) and any(new < old * 0.9 for new, old in _pairs(candidate, parent))
