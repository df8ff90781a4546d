"""One instance writes 10 GB of text, by running `cat` on a megabyte again and again. The floor of `mohair run` is that
command through `tee` to a file, and any other floor reads the log's own file. All output goes to `cksum`. From Python
it is `ClusterClient.logs`, and a handle's `logs` is left out, since it returns one string. REST is `curl`. A tail is
the last 64 KiB, or for `mohair logs` 1,000 lines.

Then 100,000 instances write a kilobyte each. Their floor is `cat` on a file for each, as Slurm would have left them,
and that of `mohair run` is `xargs -P`. Last, a log of 1 GB is aggregated to a directory, and the node's own is removed.
"""

from collections.abc import Iterator
from pathlib import Path

from bench import floors
from bench.floors import GB, Cluster, FloorRow, Pair, beside
from bench.workbench import Workbench
from mohair.system.files import remove_tree
from tests.support import until

__doc__ += floors.METHOD
HEADER = floors.HEADER

CHUNKS = """python -c 'import sys; from mohair.client import ClusterClient
with ClusterClient() as c: sys.stdout.buffer.writelines(each.data for each in c.logs("%s") if each.file == "stdout")'"""
HANDLE = """python -c 'import sys, mohair
with mohair.connect() as cluster: sys.stdout.write(cluster.application("%s").logs("stdout", rank=%s))'"""
TAIL_BYTES = 64 << 10


def writer(cluster: Cluster, size_bytes: float) -> str:
    """Return a command that writes so much."""
    megabytes, rest = divmod(int(size_bytes), 10**6)
    floors.make_file(block := cluster.directory / "block", 10**6 if megabytes else rest)
    return f"bash -c 'yes {block} | head -{megabytes or 1} | xargs cat'"


def inside(size_bytes: int) -> str:
    """Return a filter that leaves so much of what follows the heading of `yarn logs`."""
    return f"(for _ in 1 2 3 4 5 6 7; do read; done; head -c {size_bytes}; cat >/dev/null)"


def one_large(cluster: Cluster, share: float) -> Iterator[Pair]:
    write = writer(cluster, 10 * GB * share)
    teed = cluster.run(f"{cluster.there(f'{write} | tee copy')} | cksum")
    (cluster.directory / "copy").unlink()
    ours = cluster.run(f"mohair run -- {write} | cksum")
    assert ours.said == teed.said
    yield Pair("10 GB: `mohair run`", cluster.via("`tee`"), teed.wall_s, ours)
    job = cluster.last_job()
    [log] = cluster.state.rglob(f"{job}/container_*/stdout")
    rest, size_bytes = f"/ws/v1/node/containers/{log.parent.name}/logs/stdout?format=raw", log.stat().st_size
    yarn = f"yarn logs -applicationId {job} -log_files stdout -size_limit_mb -1"
    whole = cluster.run(f"{cluster.there(f'cat {log}')} | cksum")
    for measure, script in {
        "`mohair logs`": f"mohair logs --only stdout {job}",
        "`mohair logs -f`": f"mohair logs -f --only stdout {job}",
        "Python": CHUNKS % job,
        "REST": f"get '{rest}'",
        "`yarn logs`": f"{yarn} | {inside(size_bytes)}",
    }.items():
        yield beside(whole, f"10 GB: {measure}", cluster.via("`cat`"), cluster.run(f"{script} | cksum"))
    tail_bytes = min(TAIL_BYTES, size_bytes)
    tail, floor = f"{cluster.there(f'tail -c {tail_bytes} {log}')} | cksum", cluster.via("`tail`")
    ours, theirs = f"mohair logs --tail 1000 --only stdout {job}", cluster.there(f"tail -n 1000 {log}")
    yield cluster.compare("Its tail: `mohair logs`", f"{ours} | cksum", floor, f"{theirs} | cksum")
    for measure, script in {
        "REST": f"get '{rest}&size=-{tail_bytes}'",
        "`yarn logs`": f"{yarn} -size -{tail_bytes} | {inside(tail_bytes)}",
    }.items():
        yield cluster.compare(f"Its tail: {measure}", f"{script} | cksum", floor, tail)
    page = cluster.run(f"get /cluster/container/{log.parent.name}")
    yield Pair("Its tail: the page", floor, cluster.run(tail).wall_s, page)


def many_instances(cluster: Cluster, share: float) -> Iterator[Pair]:
    count, outputs = max(int(100_000 * share), 2), cluster.directory / "outputs"
    outputs.mkdir()
    for rank in range(count):
        (outputs / str(rank)).write_text(f"{rank:0999}\n")
    ranks, last, cat = f"seq 0 {count - 1}", count - 1, cluster.via("`cat`")
    yield cluster.compare(
        "100,000 instances: `mohair run`",
        f"""mohair run -n {count} --memory 64M -- sh -c 'printf "%0999d\\n" $MOHAIR_RANK' | sort | cksum""",
        "`xargs`",
        f"""{ranks} | xargs -P 8 -n 1 sh -c 'printf "%0999d\\n" $0' | sort | cksum""",
    )
    job, cat_all, cat_one = cluster.last_job(), f"cd outputs; {ranks} | xargs cat", f"cat outputs/{last}"
    for measure, script, floor in (
        ("`mohair logs`", f"mohair logs --only stdout {job}", cat_all),
        ("a handle", HANDLE % (job, None), cat_all),
        ("`mohair logs --rank`", f"mohair logs --only stdout --rank {last} {job}", cat_one),
        ("a handle, one rank", HANDLE % (job, last), cat_one),
    ):
        theirs = f"{cluster.there(floor)} | cksum"
        yield cluster.compare(f"100,000 instances: {measure}", f"{script} | cksum", cat, theirs)
    floor_s = cluster.run(f"{cluster.there(cat_all)} | cksum").wall_s
    for measure, script in {
        "with headings": f"mohair logs {job}",
        "as JSON": f"mohair logs --json {job}",
        "`yarn logs`": f"yarn logs -applicationId {job}",
    }.items():
        yield Pair(f"100,000 instances: {measure}", cat, floor_s, cluster.run(f"{script} | cksum"))


def aggregated(cluster: Cluster, share: float) -> Iterator[Pair]:
    cluster.run(f"mohair run -- {writer(cluster, GB * share)} >copy")
    job, size_bytes = cluster.last_job(), (cluster.directory / "copy").stat().st_size
    until(lambda: "SUCCEEDED" in cluster.run(f"yarn application -status {job} | grep Aggregation").said)
    [log] = cluster.state.rglob(f"{job}/container_*/stdout")
    remove_tree(log.parents[1])
    for measure, script in {
        "`mohair logs`": f"mohair logs --only stdout {job}",
        "`yarn logs`": f"yarn logs -applicationId {job} -log_files stdout | {inside(size_bytes)}",
    }.items():
        yield cluster.compare(f"1 GB, aggregated: {measure}", f"{script} | cksum", "`cat`", "cat copy | cksum")


def aggregating(directory: Path) -> dict[str, object]:
    return {"yarn.log-aggregation-enable": "true", "yarn.nodemanager.remote-app-log-dir": f"file://{directory}/remote"}


def measure(bench: Workbench) -> Iterator[FloorRow]:
    yield from floors.rows(bench, one_large)
    yield from floors.rows(bench, many_instances)
    yield from floors.rows(bench, aggregated, aggregating)
