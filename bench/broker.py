"""Times the broker on Mohair and on Hadoop: a cold reservation, a warm one, and how many a second.

Run it as `uv run python -m bench.broker`, on an idle machine with a JDK and Maven. `--no-hadoop` needs neither.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from mohair.broker import Ask, Broker, Client
from mohair.testing import YarnCluster
from tests.interop.hadoop import PROBE_SETTINGS, real_hadoop

ROWS = [
    ("cold_ms", "Cold reserve, median (ms)", ""),
    ("warm_ms", "Warm reserve, median (ms)", "under 1"),
    ("warm_p99_ms", "Warm reserve, 99th percentile (ms)", ""),
    ("ratio", "Cold over warm", "100 on Hadoop"),
    ("pairs", "Warm pairs a second, as a library", "5,000"),
    ("http_ms", "Warm reserve over HTTP, median (ms)", ""),
    ("http_pairs", "Warm pairs a second, over HTTP", "1,000"),
    ("threaded_pairs", "The same from three threads", ""),
]
COLD_RUNS = 9
SECONDS = 5
THREADS = 3


def reserve_ms(me: Client, ask: Ask) -> float:
    """From the call until the room is ours. It is then released."""
    began = time.perf_counter()
    held = me.reserve([ask], gang=True).wait(timeout=60)
    took = time.perf_counter() - began
    held.release()
    return took * 1000


def warm(broker: Broker, me: Client, ask: Ask) -> tuple[list[float], float]:
    """The time of each reserve, and the pairs a second."""
    reserve_ms(me, ask)
    times, began = [], time.perf_counter()
    while (elapsed := time.perf_counter() - began) < SECONDS:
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


def measure(conf: Path) -> dict[str, float]:
    with Broker(conf) as broker, broker.client() as me:
        ask, colds = Ask(broker.nodes()[0], memory="2 GiB", vcores=1), []
        for run in range(COLD_RUNS + 1):
            broker.empty_cache()
            time.sleep(1 + run / COLD_RUNS)  # The last ones stop, and the next meets another part of the heartbeat.
            colds.append(reserve_ms(me, ask))
        cold_ms = statistics.median(colds[1:])  # The first started the queue's master too.
        time.sleep(1)  # The placeholders start.
        times, pairs = warm(broker, me, ask)
    with service(conf) as broker, broker.client() as me:
        http_times, http_pairs = warm(broker, me, ask)
        for held in [me.reserve([ask], gang=True).wait(timeout=60) for _ in range(THREADS)]:
            held.release()
        with ThreadPoolExecutor(THREADS) as pool:
            threaded_pairs = sum(rate for _, rate in pool.map(lambda _: warm(broker, me, ask), range(THREADS)))
    return {
        "cold_ms": cold_ms,
        "warm_ms": statistics.median(times),
        "warm_p99_ms": statistics.quantiles(times, n=100)[-1],
        "ratio": cold_ms / statistics.median(times),
        "pairs": pairs,
        "http_ms": statistics.median(http_times),
        "http_pairs": http_pairs,
        "threaded_pairs": threaded_pairs,
    }


def main() -> None:
    columns = {}
    with YarnCluster(settings=PROBE_SETTINGS) as cluster:
        columns["On Mohair"] = measure(cluster.conf_dir)
    if "--no-hadoop" not in sys.argv:
        with tempfile.TemporaryDirectory() as home, real_hadoop(home):
            columns["On Hadoop 3.5.0"] = measure(Path(home, "conf"))
    print(f"| Measure | {' | '.join(columns)} | Goal |\n|---|{'--:|' * len(columns)}--:|")
    for figure, title, goal in ROWS:
        cells = (f"{float(f'{column[figure]:.3g}'):,g}" for column in columns.values())
        print(f"| {title} | {' | '.join(cells)} | {goal} |")


if __name__ == "__main__":
    main()
