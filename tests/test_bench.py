"""The benchmarks still run, and judge their figures rightly. What they measure is not tested."""

import subprocess
import sys

import pytest

from bench.table import Row
from tests.manual.pages import ROOT


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        (Row("ms", 2, stock=100, tuned=30, goal_times=10), "100 | 30 | 2 | 15 (50) | 10 times | yes"),
        (Row("ms", 5, stock=100, tuned=30, goal_times=10), "100 | 30 | 5 | 6 (20) | 10 times | only as it ships"),
        (Row("ms", 20, stock=10, tuned=40, goal_times=1), "10 | 10 | 20 | 0.5 (0.5) | 1 times | **no**"),
        (Row("/s", 41234, tuned=1e4, more_is_better=True, goal_times=4), " | 10,000 | 41,200 | 4.12 | 4 times | yes"),
        (Row("ms", 51, goal_figure=50), " |  | 51 |  | at most 50 | **no**"),
    ],
)
def test_a_row_is_judged_against_hadoops_better_figure(row, cells):
    assert str(row) == f"| {row.measure} | {cells} |"


@pytest.mark.parametrize(
    "part",
    [
        *(pytest.param(part, marks=pytest.mark.slow) for part in ("growth", "sim", "job_scale")),
        *(
            pytest.param(part, marks=pytest.mark.long)
            for part in ("cluster", "command", "load", "churn", "broker", "jobs", "functions", "usage", "images")
        ),
        *(pytest.param(part, marks=pytest.mark.long) for part in ("logs", "shipping", "results", "streams", "scale")),
    ],
)
def test_a_part_prints_its_rows_and_its_method(part):
    said = subprocess.check_output([sys.executable, "-m", "bench", "--quick", part], cwd=ROOT, text=True)
    table, method = said.split("\n### ")
    assert table.count("\n| ") > 3
    assert len(method.splitlines()) > 3
