"""A local cluster serves map outputs that are in the page cache to eight readers in Python, 200 blocks to a call.
The figures are those of the cluster's process, so the readers' own speed does not count.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil

from bench.table import Row
from bench.workbench import Workbench
from mohair.client import ClusterClient
from mohair.testing import YarnCluster
from tests.node.spark_client import Executor
from tests.support import SMALL_NODE, Master

READERS = 8


def measure(bench: Workbench) -> Iterator[Row]:
    with (
        YarnCluster(settings=SMALL_NODE) as cluster,
        ClusterClient(cluster.conf_dir) as client,
        closing(Master(client)) as master,
    ):
        process = psutil.Process(int((cluster.conf_dir.parent / "cluster.lock").read_text()))
        executor, maps = Executor(master, master.application, bench.directory("spark")), 2 if bench.quick else 200
        with executor.connect() as spark:
            spark.register()
        before_bytes = most_bytes = process.memory_info().rss

        def read(reduces: range) -> None:
            nonlocal most_bytes
            with executor.connect() as spark:
                for reduce in reduces:
                    spark.read(spark.open({map_id: [reduce] for map_id in range(maps)}))
                    most_bytes = max(most_bytes, process.memory_info().rss)

        for what, block_bytes, reduces in (
            ("1 GB in blocks of 625 kB", 625_000, 8),
            ("40,000 blocks of 1 kB", 1000, 200),
        ):
            for map_id in range(maps):
                executor.write(map_id, [os.urandom(block_bytes)] * reduces)
            began_s = sum(process.cpu_times()[:2])
            with ThreadPoolExecutor(READERS) as readers:
                list(readers.map(read, (range(first, reduces, READERS) for first in range(READERS))))
            yield Row(f"{what}: CPU (s)", sum(process.cpu_times()[:2]) - began_s)
        yield Row("Memory added meanwhile (MiB)", (most_bytes - before_bytes) / 2**20)
