"""Each row is one whole `mohair sim`, with reading the trace and writing the report. The generated days have
MapReduce jobs of very unequal sizes in ten queues, and every task has its own duration. They keep nodes of 64 GiB
about 80% busy, and more than fill them at the peak. Above a million tasks, a task's end is rounded up by at most
1 s and 1%. Hadoop's simulator runs on the wall clock, so it would take the day.
"""

import json
import math
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.table import Row
from bench.trace_formats import FORMATS, write_jobs
from bench.workbench import Workbench
from mohair.sim.notes import Notes
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces import read_trace
from mohair.sim.traces.builder import TraceBuilder

DAY_MS = 86_400_000
QUEUES = [f"team{number}" for number in range(10)]
MEAN_TASKS = 150
MEAN_TASK_MS = 650_000  # 3,000 such tasks a day keep a node 80% busy.
# The peak that `wait` reports would include this process's own, from before the exec.
WEIGHED_COMMAND = """
import atexit, mohair.__main__
atexit.register(lambda: print(open("/proc/self/status").read()))
mohair.__main__.main()
"""


def write_trace(path: Path, containers: int, span_ms: int, gap_ms: int, task_ms: int) -> None:
    """With a busy half of the day."""
    rng, made, number = random.Random(1), 0, 0
    with path.open("w") as file:
        while made < containers:
            phase = rng.random()
            if rng.random() * 1.4 > 1 + 0.4 * math.sin(2 * math.pi * phase):
                continue
            count = min(math.ceil(rng.lognormvariate(math.log(MEAN_TASKS) - 1.125, 1.5)), 10_000, containers - made)
            memory_mib, typical_ms = rng.choice([1024, 2048, 2048, 4096]), rng.uniform(0.2, 1.8) * task_ms
            tasks = [
                {
                    "container.type": "reduce" if index >= count * 0.9 else "map",
                    "container.duration.ms": int(typical_ms * rng.uniform(0.5, 1.5)),
                    "container.memory-mb": memory_mib,
                }
                for index in range(count)
            ]
            job = {
                "job.id": f"job_{number}",
                "job.start.ms": int(phase * span_ms) + number * gap_ms,
                "job.queue.name": rng.choice(QUEUES),
                "job.user": f"user{rng.randrange(50)}",
                "job.tasks": tasks,
            }
            print(json.dumps(job), file=file)
            made, number = made + count, number + 1


def write_nodes(path: Path, count: int) -> None:
    path.write_text(f"node,count,memory_gib,vcores\nnode,{count},64,32\n")


def simulate(scratch: Path, *arguments: object) -> tuple[float, float]:
    """Seconds, and the most memory in MiB."""
    command = [sys.executable, "-c", WEIGHED_COMMAND, "sim", *map(str, arguments), "--out", str(scratch / "out")]
    began = time.perf_counter()
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - began, int(re.search(r"VmHWM:\s*(\d+)", said)[1]) / 1024


def generated(
    scratch: Path, nodes: int, containers: int, span_ms: int, gap_ms: int = 0, task_ms: int = MEAN_TASK_MS
) -> tuple[float, float]:
    write_trace(scratch / "trace.json", containers, span_ms, gap_ms, task_ms)
    write_nodes(scratch / "nodes.csv", nodes)
    return simulate(scratch, scratch / "trace.json", "--nodes", scratch / "nodes.csv")


def many_queues_s(scratch: Path, queues: int) -> float:
    """The time for an hour in which each queue has three small jobs, and there is a node for every two queues."""
    rng = random.Random(1)
    with (scratch / "queues.csv").open("w") as file:
        print("user,queue,submit,duration,tasks,memory_gib", file=file)
        for number in range(3 * queues):
            times = f"{rng.randrange(3600)},{rng.randrange(200, 900)}"
            print(
                f"u{rng.randrange(queues)},q{number % queues},{times},{rng.randrange(1, 8)},{1 << number % 3}",
                file=file,
            )
    return simulate(scratch, scratch / "queues.csv", "--nodes", queues // 2)[0]


def reading_s(path: Path, format_name: str, count: int) -> float:
    """The CPU time that reading so many jobs takes, without a replay."""
    write_jobs(path, format_name, count)
    began = time.process_time()
    read_trace(path, TraceBuilder(SlsSettings(), Notes(), {}, 0, False))
    return time.process_time() - began


def measure(bench: Workbench) -> Iterator[Row]:
    scratch, scale = bench.directory("sim"), 100 if bench.quick else 1
    day_s, _ = generated(scratch, 20, 60_000 // scale, DAY_MS)
    ten_s, _ = generated(scratch, 20, 600_000 // scale, 10 * DAY_MS)
    yield Row("A day of 20 nodes and 60,000 containers (s)", day_s)
    yield Row("Ten such days, over one", ten_s / day_s, goal_figure=12)
    near_s, far_s = (generated(scratch, 20, 60_000 // scale, 0, gap_ms)[0] for gap_ms in (DAY_MS, 100 * DAY_MS))
    yield Row("The same jobs 100 days apart, over a day apart", far_s / near_s)
    large_s, mib = generated(scratch, 10_000 // scale, 15_000_000 // scale**2, DAY_MS, task_ms=2 * MEAN_TASK_MS)
    yield Row("A day of 10,000 nodes and 15 million containers (s)", large_s, goal_figure=229)
    yield Row("The most memory that it takes (MiB)", mib, goal_figure=4e9 / 2**20)
    tenth_s, all_s = (reading_s(scratch / "sacct.txt", "sacct", count // scale) for count in (100_000, 1_000_000))
    yield Row("Reading a million of sacct's jobs (s of CPU)", all_s)
    yield Row("That, over a tenth as many", all_s / tenth_s, goal_figure=12)
    for name in FORMATS:
        few_s, many_s = (reading_s(scratch / "jobs.txt", name, count // scale) for count in (1000, 100_000))
        yield Row(f"Reading a hundred times the jobs: {name}", many_s / few_s, goal_figure=150)
    few_s, many_s = (many_queues_s(scratch, max(queues // scale, 2)) for queues in (20, 2000))
    yield Row("An hour of 2,000 queues (s)", many_s)
    yield Row("That, over 20 queues", many_s / few_s, goal_figure=100)
