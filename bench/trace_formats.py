"""A trace in each format that holds any number of jobs, for timing its reader."""

import json
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path

_ZERO_S = 1_700_000_000


def _table(n: int) -> str:
    return f"j{n},u{n % 50},q{n % 2000},{n},{60 + n % 600},{1 + n % 8},{1 + n % 16},1"


def _sacct(n: int) -> str:
    at = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(_ZERO_S + n))
    return f"{n}|u{n % 50}|p|{at}|{at}|{at}|01:{n % 60:02}:00|COMPLETED|cpu={1 << n % 6},mem={1 + n % 64}G,node=1"


def _swf(n: int) -> str:
    return f"{n + 1} {n} 5 {60 + n % 600} {1 + n % 8} -1 -1 {1 + n % 8} 3600 -1 1 {n % 50} 1 -1 1 -1 -1 -1"


def _swim(n: int) -> str:
    return f"job{n}\t{n}\t1\t{(1 + n % 9) << 26}\t{n % 9 << 20}\t{n % 9 << 20}"


def _alibaba(n: int) -> str:
    return f"M{1 + n % 3},{1 + n % 8},j_{n // 3},1,Terminated,{n + 1},{n + 60 + n % 600},100,0.39"


def _sls(n: int) -> str:
    tasks = [{"container.duration.ms": 1000 + n % 600}] * 3
    return json.dumps(
        {"job.id": f"j{n}", "job.start.ms": n * 1000, "job.queue.name": f"q{n % 2000}", "job.tasks": tasks}
    )


def _rumen(n: int) -> str:
    at_ms = (_ZERO_S + n) * 1000
    attempt = {"startTime": at_ms, "finishTime": at_ms + 60_000, "hostName": f"/r/h{n % 100}", "result": "SUCCESS"}
    job = {"jobID": f"job_1_{n}", "user": "u", "queue": "q", "submitTime": at_ms, "finishTime": at_ms + 60_000}
    return json.dumps(job | {"mapTasks": [{"attempts": [attempt]}] * 3, "reduceTasks": []})


def _application(n: int) -> str:
    at_ms = (_ZERO_S + n) * 1000
    app = {"id": f"application_1_{n + 1:04}", "user": "u", "queue": f"q{n % 2000}", "state": "FINISHED"}
    times = {"startedTime": at_ms, "launchTime": at_ms, "finishedTime": at_ms + 60_000, "elapsedTime": 60_000}
    return json.dumps(app | times | {"memorySeconds": 60 * 4096, "vcoreSeconds": 60 * 4})


# Each has its heading, if any, and the line of one job.
FORMATS: dict[str, tuple[str, Callable[[int], str]]] = {
    "a table": ("job,user,queue,submit,duration,tasks,memory_gib,vcores", _table),
    "sacct": ("JobID|User|Partition|Submit|Start|End|Elapsed|State|AllocTRES", _sacct),
    "the Standard Workload Format": ("; Version: 2.2", _swf),
    "SWIM": ("", _swim),
    "Alibaba's tasks": ("", _alibaba),
    "SLS": ("", _sls),
    "Rumen": ("", _rumen),
    "a list of applications": ("", _application),
}


def write_jobs(path: Path, format_name: str, count: int) -> None:
    heading, line = FORMATS[format_name]
    with path.open("w") as file:
        file.writelines(f"{each}\n" for each in chain([heading] if heading else [], map(line, range(count))))
