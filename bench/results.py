"""A job leaves 1 GB of results, by running `cp -r`: as one file, and as 20,000. The floor of that job is the same
command and `sync`, since results are on the disk before a job has succeeded. They are then fetched by the command and
from Python, beside `tar` into `tar`, and compared with `diff` off the clock. Last they are downloaded from the page
with `curl` into `cksum`, beside `tar` into `cksum`.
"""

from collections.abc import Iterator
from functools import partial

from bench import floors
from bench.floors import GB, Cluster, FloorRow, Pair
from bench.workbench import Workbench

__doc__ += floors.METHOD
HEADER = floors.HEADER

HANDLE = """python -c 'import mohair
with mohair.connect() as cluster: cluster.application("%s").fetch("fetched")'"""


def kept_and_fetched(what: str, files: int, cluster: Cluster, share: float) -> Iterator[Pair]:
    top = cluster.directory / "source" / "made"
    floors.make_tree(top, int(files * share), int(GB * share))
    cluster.run("touch input; sync")
    run = f"mohair run --file input -- cp -r {top} ."
    yield cluster.compare(f"{what}: the job", run, "`cp`, `sync`", f"cp -r {top} copy; sync -f copy")
    job = cluster.last_job()
    cluster.run("mkdir untarred")
    packing, tar = cluster.there("tar -C source -c ."), cluster.via("`tar`")
    floor_s = cluster.run(f"{packing} | tar -C untarred -x").wall_s
    for measure, script in {"`mohair fetch`": f"mohair fetch {job} --to fetched >&2", "Python": HANDLE % job}.items():
        cluster.run("if test -e fetched; then mv fetched earlier; fi; sync")
        yield Pair(f"{what}: {measure}", tar, floor_s, cluster.run(script))
        cluster.run("diff -r source fetched")
    download = f"get /cluster/app/{job}/results.tar"
    floor_s = cluster.run(f"{packing} | cksum").wall_s
    yield Pair(f"{what}: the page", tar, floor_s, cluster.run(f"{download} | cksum"))
    cluster.run(f"mkdir downloaded; {download} | tar -C downloaded -x; diff -r source downloaded/{job}")


def measure(bench: Workbench) -> Iterator[FloorRow]:
    yield from floors.rows(bench, partial(kept_and_fetched, "1 GB in one file", 1))
    yield from floors.rows(bench, partial(kept_and_fetched, "1 GB in 20,000 files", 20_000))
