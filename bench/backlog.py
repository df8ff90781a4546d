"""Mohair alone, as plain Python, on 8 nodes of 8 GPUs. Each ratio is the CPU time for 3,000 jobs over that for 300.

In the scheduler's rows every job is submitted at once, and the time is until the last has ended. A job wants one GPU,
or one in three a gang of 2 to 16. They are of three users in four queues. Each row is the worst of five backlogs: that
one, and one each with 160 sizes of job, with a user for every five jobs, with declared lengths and priorities, and with
masters and two asks. The limits are maximums, with users' limits under Capacity and `fifo` queues under Fair.

The simulator's rows are whole runs of `mohair sim` with a queue for each of 11 users. The jobs come in six hours, and
are generated to be like those of Microsoft's Philly trace, which has 30,940. With PHILLY_TRACE set to the path of its
philly-gang-slo.csv, that is replayed too.
"""

import csv
import gc
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

from bench.sim import simulate
from bench.table import Row
from bench.workbench import Workbench
from tests.scheduler.backlog import KINDS, POLICIES, Backlog, Jobs

GOAL = 15
GPUS = {0: 7, 1: 915, 2: 7, 4: 38, 8: 29, 16: 4}  # With how many in a thousand ask for so many.

Job = tuple[str, object, object, object]  # Its user, submission, duration and GPUs.


def drain_s(policy: str, jobs: Jobs, total: int) -> float:
    backlog = Backlog(policy, jobs, total)
    gc.collect()
    began = time.process_time()
    backlog.submit_all()
    backlog.run()
    return time.process_time() - began


def like_philly(total: int) -> Iterator[Job]:
    rng = Random(0)
    for gpus in rng.choices([*GPUS], [*GPUS.values()], k=total):
        yield f"vc{rng.randrange(11)}", rng.randrange(6 * 3600), 1 + int(rng.lognormvariate(5, 1.5)), gpus


def from_philly(path: Path) -> Iterator[Job]:
    with path.open() as file:
        for row in csv.DictReader(file):
            yield row["user"], row["submit_time"], row["duration"], row["num_gpu"]


def replay_s(scratch: Path, jobs: Iterable[Job]) -> float:
    with (scratch / "jobs.csv").open("w") as file:
        csv.writer(file).writerows([("queue", "user", "submit", "duration", "gpus"), *((job[0], *job) for job in jobs)])
    (scratch / "nodes.csv").write_text("node,count,memory_gib,vcores,gpus\nnode,8,64,32,8\n")
    return simulate(scratch, scratch / "jobs.csv", "--nodes", scratch / "nodes.csv")[0]


def measure(bench: Workbench) -> Iterator[Row]:
    least, scratch = (5 if bench.quick else 300), bench.directory("backlog")
    for policy in POLICIES:
        # As on Hadoop, FIFO has no limit on masters, and so many would fill the cluster for good.
        kinds = [jobs for name, jobs in KINDS.items() if policy != "FIFO" or "masters" not in name]
        ratio = max(drain_s(policy, jobs, 10 * least) / drain_s(policy, jobs, least) for jobs in kinds)
        yield Row(f"{policy[0].upper()}{policy[1:]}: ten times the backlog", ratio, goal_figure=GOAL)
    tenth_s, all_s = (replay_s(scratch, like_philly(total)) for total in (10 * least, 100 * least))
    yield Row("Simulating 30,000 jobs (s)", all_s, goal_figure=30)
    yield Row("That, over 3,000", all_s / tenth_s, goal_figure=GOAL)
    if path := os.environ.get("PHILLY_TRACE"):
        yield Row("Simulating the whole Philly trace (s)", replay_s(scratch, from_philly(Path(path))), goal_figure=30)
