"""The simulator's speed and memory, each as one whole `mohair sim` command.

Run it as `uv run python -m bench.sim [--quick]`, on an idle machine. SLS runs on the wall clock, so beside a
recorded run its time is at least the run's length. Those runs are read from the corpus, if there is one.
"""

import csv
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.config.queue_support import CORPUS

DAY_MS = 86_400_000
QUEUES = [f"team{number}" for number in range(10)]
MEAN_TASKS = 150
MEAN_TASK_MS = 650_000


def write_trace(path: Path, containers: int, span_ms: int, gap_ms: int = 0) -> None:
    """MapReduce jobs of very unequal sizes, with a busy half of the day. Every task has a duration of its own.

    Three million in a day keep 1,000 nodes of 64 GiB about 80% busy, and more than fill them at the peak.
    """
    dice, made, number = random.Random(1), 0, 0
    with path.open("w") as file:
        while made < containers:
            phase = dice.random()
            if dice.random() * 1.4 > 1 + 0.4 * math.sin(2 * math.pi * phase):
                continue
            count = min(math.ceil(dice.lognormvariate(math.log(MEAN_TASKS) - 1.125, 1.5)), 10_000, containers - made)
            memory_mib, typical_ms = dice.choice([1024, 2048, 2048, 4096]), dice.uniform(0.2, 1.8) * MEAN_TASK_MS
            tasks = [
                {
                    "container.type": "reduce" if index >= count * 0.9 else "map",
                    "container.duration.ms": int(typical_ms * dice.uniform(0.5, 1.5)),
                    "container.memory-mb": memory_mib,
                }
                for index in range(count)
            ]
            job = {
                "job.id": f"job_{number}",
                "job.start.ms": int(phase * span_ms) + number * gap_ms,
                "job.queue.name": dice.choice(QUEUES),
                "job.user": f"user{dice.randrange(50)}",
                "job.tasks": tasks,
            }
            print(json.dumps(job), file=file)
            made, number = made + count, number + 1


def write_nodes(path: Path, count: int) -> None:
    path.write_text(f"node,count,memory_gib,vcores\nnode,{count},64,32\n")


def measure(scratch: Path, *arguments: object) -> tuple[float, float]:
    """Seconds, and the most memory in MiB."""
    command = [sys.executable, "-m", "mohair", "sim", *map(str, arguments), "--out", str(scratch / "out")]
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def generated(scratch: Path, nodes: int, containers: int, span_ms: int, gap_ms: int = 0) -> tuple[float, float]:
    write_trace(scratch / "trace.json", containers, span_ms, gap_ms)
    write_nodes(scratch / "nodes.csv", nodes)
    return measure(scratch, scratch / "trace.json", "--nodes", scratch / "nodes.csv")


def row(case: str, figures: tuple[float, float], beside: str = "") -> None:
    print(f"| {case} | {figures[0]:.2f} s | {figures[1]:.0f} MiB | {beside} |", flush=True)


def main() -> None:
    print("| Case | Time | Memory | |\n|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for run in sorted(CORPUS.glob("sls-runs/*")):
            arguments = run / "jobs.json", "--conf", run, "--nodes", run / "nodes.json", "--like", "hadoop"
            figures = sorted(measure(scratch, *arguments) for _ in range(5))[2]
            with (run / "times.csv").open() as file:
                length_s = max(int(job["end_ms_1"]) for job in csv.DictReader(file)) / 1000
            row(f"Recorded run `{run.name}`", figures, f"at least {length_s / figures[0]:.0f} times as fast as SLS")
        day = generated(scratch, 20, 60_000, DAY_MS)
        row("20 nodes, a day, 60,000 containers", day)
        ten = generated(scratch, 20, 600_000, 10 * DAY_MS)
        row("Ten such days", ten, f"{ten[0] / day[0]:.1f} times the one")
        busy, idle = (generated(scratch, 20, 60_000, 0, gap_ms) for gap_ms in (DAY_MS, 100 * DAY_MS))
        row("The same jobs a day apart", busy)
        row("And 100 days apart", idle, f"{idle[0] / busy[0]:.2f} times that")
        if "--quick" not in sys.argv:
            row("1,000 nodes, a day, 3 million containers", generated(scratch, 1000, 3_000_000, DAY_MS))


if __name__ == "__main__":
    main()
