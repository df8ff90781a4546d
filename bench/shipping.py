"""A project has 50,000 files of text, and 250 MB. An environment is a venv with 30,000 such files, and 2 GB. Each is
shipped with a job that does nothing, three times: first, again, and after one file has been changed in place, with its
length and time kept, which the job must see. The clock runs until `mohair run` has ended.

The floor is `rsync -a` to another directory, which does not see such a change, and so is told of it by `touch`. On the
local cluster an environment is used where it is, so it is left out there.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from bench import floors
from bench.floors import GB, Cluster, FloorRow, Pair
from bench.workbench import Workbench

__doc__ += floors.METHOD
HEADER = floors.HEADER

SETTLING_S = 2.1  # Files that are newer are not trusted to show a change, and are read again.


def three_times(cluster: Cluster, what: str, source: Path, file: Path, run: str) -> Iterator[Pair]:
    """`run` prints the job's copy of `file`."""
    rsync = cluster.via("`rsync`")
    target = f"-e '{cluster.ssh}' here:{cluster.directory}/synced" if cluster.ssh else "synced"
    sync = f"rsync -a {source}/ {target}; cat synced/{file.relative_to(source)}"
    file.write_text("first")
    os.sync()
    time.sleep(SETTLING_S)
    for when in ("first", "again"):
        yield cluster.compare(f"{what}: {when}", run, rsync, sync)
    before = file.stat()
    file.write_text("later")
    floor = cluster.run(f"touch {file}; {sync}")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    ours = cluster.run(run)
    assert ours.said == floor.said == "later"
    yield Pair(f"{what}: one file changed", rsync, floor.wall_s, ours)


def project(cluster: Cluster, share: float) -> Iterator[Pair]:
    floors.make_tree(top := cluster.directory / "project", int(50_000 * share), int(GB / 4 * share))
    run = "mohair run --workdir project -- cat edited"
    yield from three_times(cluster, "50,000 files", top, top / "edited", run)


def environment(cluster: Cluster, share: float) -> Iterator[Pair]:
    cluster.run("python -m venv --without-pip venv")
    [site] = (top := cluster.directory / "venv").glob("lib/*/site-packages")
    floors.make_tree(site, int(30_000 * share), int(2 * GB * share))
    run = f"mohair run --python venv -- cat environment/{site.relative_to(top)}/edited"
    yield from three_times(cluster, "A 2 GB environment", top, site / "edited", run)


def measure(bench: Workbench) -> Iterator[FloorRow]:
    yield from floors.rows(bench, project)
    yield from floors.rows(bench, environment, clusters=("secret",))
