"""The broker runs on a Mohair cluster and then on Hadoop as it ships, so both columns are our broker. A cold
reservation waits for the cluster, and a warm one is served from the cache. A pair is a reserve and its release.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from bench.table import Row
from bench.workbench import Workbench
from mohair.broker import Ask, Broker, Client
from mohair.testing import YarnCluster
from tests.interop.hadoop import PROBE_SETTINGS, real_hadoop

# A figure's name, its row, whether more is better, and its goal.
ROWS = [
    ("cold_ms", "Cold reserve, median (ms)", False, None),
    ("warm_ms", "Warm reserve, median (ms)", False, 1),
    ("warm_p99_ms", "Warm reserve, 99th percentile (ms)", False, None),
    ("pairs", "Warm pairs a second, as a library", True, 5000),
    ("http_pairs", "Warm pairs a second, over HTTP", True, 1000),
    ("threaded_pairs", "The same from three threads", True, None),
]
THREADS = 3


def reserve_ms(me: Client, ask: Ask) -> float:
    """From the call until the room is ours. It is then released."""
    began = time.perf_counter()
    held = me.reserve([ask], gang=True).wait(timeout=60)
    took = time.perf_counter() - began
    held.release()
    return took * 1000


def warm(broker: Broker, me: Client, ask: Ask, seconds: float) -> tuple[list[float], float]:
    """The time of each reserve, and the pairs a second."""
    reserve_ms(me, ask)
    times, began = [], time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        times.append(reserve_ms(me, ask))
    [queue] = broker.overview().queues
    assert queue.hit_ratio_5m > 0.95, "these reservations were not warm"
    return times, len(times) / elapsed


@contextmanager
def service(conf: Path) -> Iterator[Broker]:
    command = [sys.executable, "-m", "mohair", "broker", "--conf", str(conf), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            with Broker.connect(process.stdout.readline().strip()) as broker:
                yield broker
        finally:
            process.terminate()


def figures(conf: Path, cold_runs: int, seconds: float) -> dict[str, float]:
    with Broker(conf) as broker, broker.client() as me:
        ask, colds = Ask(broker.nodes()[0], memory="2 GiB", vcores=1), []
        for run in range(cold_runs + 1):
            broker.empty_cache()
            time.sleep(1 + run / cold_runs)  # The last ones stop, and the next meets another part of the heartbeat.
            colds.append(reserve_ms(me, ask))
        cold_ms = statistics.median(colds[1:])  # The first started the queue's master too.
        time.sleep(1)  # The placeholders start.
        times, pairs = warm(broker, me, ask, seconds)
    with service(conf) as broker, broker.client() as me:
        _, http_pairs = warm(broker, me, ask, seconds)
        for held in [me.reserve([ask], gang=True).wait(timeout=60) for _ in range(THREADS)]:
            held.release()
        with ThreadPoolExecutor(THREADS) as pool:
            threaded_pairs = sum(rate for _, rate in pool.map(lambda _: warm(broker, me, ask, seconds), range(THREADS)))
    return {
        "cold_ms": cold_ms,
        "warm_ms": statistics.median(times),
        "warm_p99_ms": statistics.quantiles(times, n=100)[-1],
        "pairs": pairs,
        "http_pairs": http_pairs,
        "threaded_pairs": threaded_pairs,
    }


def measure(bench: Workbench) -> Iterator[Row]:
    runs, seconds = (1, 0.5) if bench.quick else (9, 5)
    with YarnCluster(settings=PROBE_SETTINGS) as cluster:
        ours = figures(cluster.conf_dir, runs, seconds)
    with real_hadoop(home := bench.directory("hadoop")):
        theirs = figures(home / "conf", runs, seconds)
    for name, title, more_is_better, goal in ROWS:
        yield Row(title, ours[name], stock=theirs[name], more_is_better=more_is_better, goal_figure=goal)
