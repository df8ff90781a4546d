import json
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools" / "replay_scenarios.py"


def replay(path):
    done = subprocess.run([sys.executable, TOOL, path], capture_output=True, text=True, check=False)
    return done.returncode, done.stdout.splitlines()


def test_every_recorded_scenario_but_the_quirks_agrees():
    code, lines = replay(Path(__file__).with_name("scenarios.json"))
    assert code == 0, lines


@pytest.mark.slow
def test_the_drawn_scenarios_that_are_kept_agree():
    path = Path(__file__).with_name("drawn.jsonl")
    count = len(path.read_text().splitlines())
    assert replay(path) == (0, [f"{count} of {count} agree"])


def test_a_difference_is_shown_and_fails(tmp_path):
    steps = [{"submit": "a"}, {"ask": "a", "count": 9, "expect": {"apps": {"a": {"containers": 7}}}}]
    nodes = [{"host": "n", "mb": 8192, "vcores": 8}]
    (tmp_path / "s.json").write_text(
        json.dumps({"scenarios": [{"name": "x", "scheduler": "fifo", "nodes": nodes, "steps": steps}]})
    )
    assert replay(tmp_path / "s.json") == (
        1,
        ["x differs", "  step 2: a has containers 8, and on Hadoop 7", "0 of 1 agree"],
    )
