"""A local cluster with Podman, in which jobs with no image take turns with jobs in a small one, already unpacked.
Each runs `sleep 0`, and is timed from `submit` to the end of `wait`. A figure is the median of 31 single jobs, or of
five arrays.
"""

import shutil
import statistics
from collections.abc import Iterator

from bench.peers import seconds
from bench.table import Row
from bench.workbench import Workbench
from mohair import Job, connect
from mohair.testing import YarnCluster
from tests.node.imaging import Podman, engine_in
from tests.support import SMALL_NODE

IMAGES = {"with no image": None, "in an image": "localhost/small"}


def measure(bench: Workbench) -> Iterator[Row]:
    if not shutil.which("podman"):
        return
    with (
        engine_in(bench.directory("engine"), Podman) as engine,
        YarnCluster(settings=SMALL_NODE | engine.settings) as running,
        connect(running.conf_dir) as cluster,
    ):
        cluster.submit(Job(["sleep", "0"], image="localhost/small")).wait()
        for what, instances, rounds in (("One job", 1, 31), ("2,000 instances", 20 if bench.quick else 2000, 5)):
            times = {name: [] for name in IMAGES}
            for _ in range(1 if bench.quick else rounds):
                for name, image in IMAGES.items():
                    job = Job(["sleep", "0"], instances=instances, image=image)
                    times[name].append(seconds(lambda: cluster.submit(job).wait()))  # noqa: B023
            yield from (Row(f"{what}, {name} (ms)", 1000 * statistics.median(times[name])) for name in IMAGES)
