"""The real core among simulated nodes, masters and faults. `python -m tests.faults 10000` plays many more seeds."""

import pytest

from tests.faults.run import Run


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_nothing_is_lost_and_every_job_ends(first):
    runs = [Run(seed).play() for seed in range(first, first + 50)]
    assert sum(run.manager.crashes for run in runs) > 50


def test_a_later_attempt_whose_first_registration_went_unanswered_still_inherits():
    assert Run(7645).play().manager.crashes


def test_a_seed_replays_exactly():
    assert Run(7).play().manager.ended == Run(7).play().manager.ended
