"""Hadoop's TestAMRMClient, unmodified, on our MiniYARNCluster and on the real one. Each case starts and stops a cluster
of three nodes. The time is that of one JVM, from its start to its exit, and Mohair's is the median of three. The sample
is every third method by name, from the first, with all their cases; `--all-cases` runs every method. Those that Mohair
[cannot run](minicluster.md#hadoops-own-tests) are left out on both sides. It needs root, to keep Hadoop's servers in
a network namespace.
"""

import statistics
import time
from collections.abc import Iterator

from bench.table import Row
from bench.workbench import Workbench
from tests.interop.frameworks import private_network
from tests.interop.suites import AMRM_CLIENT, UNSUPPORTED, Suites


def timed(suites: Suites, bench: Workbench, methods: list[str], on_mohair: bool) -> tuple[float, int]:
    """The seconds that the methods take, and how many of their cases pass."""
    began = time.perf_counter()
    cases = suites.run(AMRM_CLIENT, bench.directory("junit"), "|".join(methods), on_mohair)
    seconds = time.perf_counter() - began
    if failed := [case for case in cases if case.outcome == "FAILED"]:
        raise RuntimeError(f"these failed on {'Mohair' if on_mohair else 'Hadoop'}: {failed}")
    return seconds, sum(case.outcome == "SUCCESSFUL" for case in cases)


def measure(bench: Workbench) -> Iterator[Row]:
    suites = Suites(bench.directory("suites"))
    methods = [name for name in suites.methods(AMRM_CLIENT) if name not in UNSUPPORTED[AMRM_CLIENT]]
    methods = methods[:1] if bench.quick else methods if bench.all_cases else methods[::3]
    with private_network():
        theirs, count = timed(suites, bench, methods, on_mohair=False)
        ours = statistics.median(timed(suites, bench, methods, True)[0] for _ in range(1 if bench.quick else 3))
    yield Row(f"{count} cases of TestAMRMClient (s)", ours, stock=theirs, goal_times=5)
