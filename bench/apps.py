"""Times `mohair apps` beside Hadoop's own `application -list`, each a fresh process, on one real Hadoop.

Run it as `uv run python -m bench.apps`, on an idle machine with a JDK and Maven.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from mohair.client import ClusterClient, Submission
from tests.interop.hadoop import java, real_hadoop

APPLICATIONS = 50
RUNS = 7
GOAL = 4


def seconds(listing: Callable[[], str]) -> float:
    began = time.perf_counter()
    text = listing()
    took = time.perf_counter() - began
    assert sum(line.startswith("application_") for line in text.splitlines()) == APPLICATIONS, text
    return took


def main() -> None:
    with tempfile.TemporaryDirectory() as home, real_hadoop(home):
        conf = Path(home, "conf")
        with ClusterClient(conf) as cluster:
            for number in range(APPLICATIONS):
                cluster.kill(cluster.submit(Submission(name=f"job {number}")))

        def hadoop() -> str:
            words = "application", "-list", "-appStates", "ALL"
            return java(conf, "org.apache.hadoop.yarn.client.cli.ApplicationCLI", *words)

        def mohair() -> str:
            return subprocess.check_output([sys.executable, "-m", "mohair", "apps", "--conf", conf], text=True)

        runs = [(seconds(hadoop), seconds(mohair)) for _ in range(RUNS)]
    theirs, ours = map(statistics.median, zip(*runs, strict=True))
    print("| Measure | Hadoop 3.5.0 | Mohair | Times better | Goal |\n|---|--:|--:|--:|--:|")
    print(
        f"| List {APPLICATIONS} applications on Hadoop (s) | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f} | {GOAL} |"
    )


if __name__ == "__main__":
    main()
