"""Each row is one whole `mohair tune` of the README's day, on every core, with its check on two other seeds. The goals
are `analysts.wait.p95<2m` and `etl.total.mean<=now`.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.table import Row
from bench.workbench import Workbench

EXAMPLE = Path(__file__).parents[1] / "examples" / "simulator"
GOALS = "analysts.wait.p95<2m", "etl.total.mean<=now"


def measure(bench: Workbench) -> Iterator[Row]:
    scratch, day = bench.directory("tune"), json.loads((EXAMPLE / "day.json").read_text())
    (scratch / "day.json").write_text(json.dumps(day | {"num_jobs": 4} if bench.quick else day))
    command = [sys.executable, "-m", "mohair", "tune", scratch / "day.json", "--out", scratch / "out"]
    command += ["--nodes", EXAMPLE / "nodes.csv", "--queues", EXAMPLE / "current.xml"]
    goals = ["root.total.mean<=now"] if bench.quick else GOALS
    began = time.perf_counter()
    subprocess.run([*command, *(f"--goal={goal}" for goal in goals)], capture_output=True, check=True)
    yield Row("Finding the fix for the README's day (s)", time.perf_counter() - began, goal_figure=60)
    changes = json.loads((scratch / "out" / "tuning.json").read_text())["changes"]
    yield Row("The values that it changes", len(changes), goal_figure=1)
