"""The searches, against outcomes that a formula gives."""

import pytest

from mohair.tune.adjustments import Adjustment, Edit, Rank, setting
from mohair.tune.goals import Outcome, Reading
from mohair.tune.search import NodeSearch, QueueSearch


def run(search, misses):
    asking, outcome = search.run(), None
    while True:
        try:
            trial = asking.send(outcome)[0]
        except StopIteration:
            return search.best
        found = misses(trial)
        outcome = found and Outcome([Reading(0, 0, max(miss, 0)) for miss in found])


def tuned(misses, seeds=1):
    """There are settings x, y and z from 0 to 9, and p with q. `misses` gives each goal's, or None to refuse."""
    pair = Adjustment(Rank.LIMIT_MET, ((Edit("", "p", "1"), Edit("", "q", "1")),))
    adjustments = [pair, *(setting(Rank.LIMIT, "", name, range(1, 10)) for name in "xyz")]

    def values(trial):
        return {edit.name: int(edit.value) for edit in trial.edits}

    best = run(QueueSearch(seeds, lambda *_: adjustments), lambda trial: misses(seed=trial.seed, **values(trial)))
    return best.is_met, values(best.trial)


def test_one_small_change_is_preferred():
    assert tuned(lambda y=0, p=0, **_: [3 - y - 3 * p]) == (True, {"y": 3})
    assert tuned(lambda **_: [0]) == (True, {})


def test_a_change_that_overshoots_or_is_refused_is_made_smaller():
    assert tuned(lambda x=0, **_: [6 - x, x - 7]) == (True, {"x": 6})
    assert tuned(lambda x=0, **_: None if x > 3 else [2 - x]) == (True, {"x": 2})


def test_changes_are_combined_even_if_neither_helps_alone():
    assert tuned(lambda x=0, z=0, **_: [4 - x, 2 - z]) == (True, {"x": 4, "z": 2})
    assert tuned(lambda x=0, z=0, **_: [5 - min(x, z)]) == (True, {"x": 5, "z": 5})


def test_an_answer_must_hold_on_every_seed():
    assert tuned(lambda seed, x=0, y=0, **_: [2 + seed - y - (0 if seed else x)], seeds=3) == (True, {"y": 4})


def test_the_nearest_miss_has_no_change_that_does_not_help():
    assert tuned(lambda y=0, **_: [20 - min(y, 5)]) == (False, {"y": 5})


@pytest.mark.parametrize(
    ("enough", "fewest"), [({1}, 1), ({7}, 7), ({24}, 24), ({25}, 25), ({90}, 90), ({13, 11}, 11), ({101}, None)]
)
def test_the_fewest_nodes(enough, fewest):
    def misses(trial):
        return [0 if (trial.nodes or 24) in enough else max(enough) - (trial.nodes or 24)]

    best = run(NodeSearch(2, 24, 100), misses)
    assert (best.is_met, best.trial.nodes or 24) == (bool(fewest), fewest or 100)
