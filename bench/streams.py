"""1 GB goes to `cksum` as a job's standard input, as that of `mohair exec`, and as the output of `mohair exec`. The
floor is the same through one more `cat`.

For a checkpoint, an instance that is sent SIGTERM copies 1 GB into its working directory, where it is kept as a result.
The clock runs for `mohair kill`, which waits for that, and the floor is `cp` and `sync`.
"""

from collections.abc import Iterator

from bench import floors
from bench.floors import GB, Cluster, FloorRow, Pair
from bench.workbench import Workbench
from tests.support import until

__doc__ += floors.METHOD
HEADER = floors.HEADER


def through_a_job(cluster: Cluster, share: float) -> Iterator[Pair]:
    floors.make_file(data := cluster.directory / "data", int(GB * share))
    cluster.run("touch input; sync")
    saving = f"trap 'cp {data} checkpoint; exit' TERM; echo ready; sleep 1000 & wait"
    job = cluster.run(f'mohair run --detach --grace 10m --file input -- sh -c "{saving}"').said
    until(lambda: cluster.run(f"mohair logs {job}").said)
    piped = f"cat data | {cluster.there('cat')} | cksum"
    for measure, script in {
        "`mohair run --stdin`": "cat data | mohair run --stdin -- cksum",
        "into `mohair exec`": f"cat data | mohair exec {job} -- cksum",
        "out of `mohair exec`": f"mohair exec {job} -- cat {data} | cksum",
    }.items():
        yield cluster.compare(f"1 GB: {measure}", script, cluster.via("`cat`"), piped)
    kill = f"mohair kill {job} >&2"
    yield cluster.compare("1 GB: a checkpoint at SIGTERM", kill, "`cp`, `sync`", "cp data copy; sync copy")
    cluster.run(f"mohair fetch {job} --to fetched; cmp data fetched/checkpoint")


def measure(bench: Workbench) -> Iterator[FloorRow]:
    yield from floors.rows(bench, through_a_job)
