"""sacct's jobs and sinfo's nodes. The rows are invented, in the forms that Slurm prints."""

import pytest

from mohair import InputError
from mohair.sim import simulate
from tests.sim.support import amounts, containers, durations

AT = "2024-03-01T10:00:00"


def sacct(headings, *rows):
    return "\n".join([f"JobID|Submit|Elapsed|{headings}", *(f"{n}|{AT}|05:30|{row}" for n, row in enumerate(rows, 1))])


@pytest.mark.parametrize(
    ("headings", "cells", "expected"),
    [
        ("AllocTRES", "billing=9,cpu=128,gres/gpu=16,mem=240G,node=4", [(4, 61440, 32, 4)]),
        ("AllocTRES", "cpu=2,gres/gpu:a100=2,gres/gpu=2,gres/gpumem=80G,mem=1.50T,node=1", [(1, 1572864, 2, 2)]),
        ("AllocTRES", "cpu=2,gres/gpu:1g.5gb=2,gres/gpu:2080ti=1,mem=2048K,node=1", [(1, 2, 2, 3)]),
        ("AllocTRES", "cpu=7,gres/gpu=3,mem=4000M,node=2", [(1, 2000, 4, 2), (1, 2000, 3, 1)]),
        ("Alloc TRES", "cpu=2,mem=4G,node=1", [(1, 4096, 2, 0)]),
        ("Comment|NCPUS|NNodes|JobName", "|2|1||b", [(1, 1024, 2, 0)]),
        ("ReqTRES|AllocTRES", "cpu=1,mem=1G,node=1|cpu=2,mem=4G,node=1", [(1, 4096, 2, 0)]),
        ("ReqTRES|NCPUS|NNodes", "cpu=1,gres/gpu=2,mem=4G,node=1|8|2", [(2, 2048, 4, 1)]),
        ("AllocNodes|AllocCPUS|ReqMem", "4|128|240G", [(4, 61440, 32, 0)]),
        ("NNodes|NCPUS|ReqMem", "2|8|1000Mc", [(2, 4000, 4, 0)]),
        ("NNodes|NCPUS|ReqMem", "2|8|2.50Gn", [(2, 2560, 4, 0)]),
        ("NNodes|NCPUS|ReqMem", "1K|1.50K|0?", [(512, 1024, 2, 0), (512, 1024, 1, 0)]),
        ("NNodes|NCPUS|ReqMem|NTasks", "1|2|0n|2", [(1, 1024, 2, 0)]),
        ("ReqNodes|ReqCPUS|ReqGRES", "2|4|gpu:v100:2", [(2, 1024, 2, 2)]),
        ("NNodes|NCPUS|AllocGRES", "2|4|7696487:4,mic:1", [(2, 1024, 2, 2)]),
        ("NNodes|AllocTRES|ReqGRES", "2|cpu=2,mem=2G,node=2|gpu", [(2, 1024, 1, 1)]),
        ("NCPUS|NodeList|MaxRSSNode|TotalCPU|CPUTimeRAW", "6|a[1-2],b7|7|01:00|60", [(3, 1024, 2, 0)]),
    ],
)
def test_a_job_has_a_container_on_each_node(files, headings, cells, expected):
    (job,) = files.read(sacct(headings, cells)).jobs
    assert (containers(job), durations(job)[0][0]) == (expected, 330_000)


def test_a_gang_of_unequal_members_starts_together_and_fills_its_nodes(files):
    trace = files.write("jobs", sacct("AllocTRES", "cpu=1,mem=1G,node=1", "cpu=7,gres/gpu=3,mem=2G,node=2"))
    nodes = files.write("nodes", "node,vcores,memory_gib,gpus\na,4,8,2\nb,3,8,1")
    assert [(each.start_s, each.end_s) for each in simulate(trace, nodes=nodes).runs[0].jobs] == [(0, 330), (330, 660)]


DAY = f"""\
JobID|JobName|User|Submit|Start|Elapsed|State|AllocTRES
7_1|"my run|ann|{AT}|{AT}|1-00:00:01|TIMEOUT|cpu=2,license/x=1,mem=2G,node=1
7_1.batch|batch||{AT}|{AT}|1-00:00:01|FAILED|cpu=2,mem=2G,node=1
7_[2-9%2]|run|ann|{AT}|Unknown|00:00:00|PENDING|
8|held|bob|{AT}|2024-03-02T10:00:00|00:00:00|CANCELLED by 1000|
9+0|naïve|bob|{AT}|{AT}|00:00:00|FAILED|cpu=1,mem=1G,node=1
6.0|srun||{AT}|{AT}|00:10:00|COMPLETED|cpu=2,mem=2G,node=1
"""


def of_fixed_widths(text):
    rows = [line.split("|") for line in text.splitlines()]
    rows.insert(1, ["-" * 34] * len(rows[0]))
    return b"\n".join(b"".join(cell.encode().rjust(34) + b" " for cell in row) for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        DAY,
        DAY.replace("\n", "|\r\n"),
        DAY.replace("|", "^|^"),
        DAY.replace("|", "@"),
        DAY.replace("|", ",").replace('"', ""),
        of_fixed_widths(DAY),
        DAY + DAY,
    ],
    ids=["-P", "-p", "long delimiter", "other delimiter", "commas", "fixed", "twice"],
)
def test_only_the_jobs_that_ran_are_jobs(files, text):
    assert [(job.id, job.user, containers(job), durations(job)) for job in files.read(text).jobs] == [
        ("7_1", "ann", [(1, 2048, 2, 0)], [[86_401_000]]),
        ("9+0", "bob", [(1, 1024, 1, 0)], [[1]]),
    ]
    assert all(words in files.notes for words in ("Steps left out", "never ran", "license/x in AllocTRES is not"))


def test_without_elapsed_a_wait_is_not_taken_for_a_run(files):
    later = "2024-03-01T11:00:00"
    text = f"JobIDRaw|Submit|Start|End\n1|{AT}|{AT}|{later}\n2|{AT}|None|{later}\n3|{AT}|{AT}|Unknown"
    assert [(job.id, durations(job)) for job in files.read(text).jobs] == [("1", [[3_600_000]])]
    assert "never ran: 1" in files.notes
    assert "no Elapsed column gives: 1" in files.notes


def test_text_may_hold_bars_and_line_breaks(files):
    text = sacct(
        "Constraints|NCPUS|JobName|User|ReqMem|SubmitLine", "a|b|2|x|y|ann|4G|sh -c 'ls|wc\nls | wc'", "|3|z|bob|1G|"
    )
    assert [(job.user, containers(job)) for job in files.read(text).jobs] == [
        ("ann", [(1, 4096, 2, 0)]),
        ("bob", [(1, 1024, 3, 0)]),
    ]
    text = sacct("SubmitLine|NCPUS", "sbatch --wrap 'a|b|c\n\nd\ne'|4", "srun|5")
    assert [containers(job) for job in files.read(text).jobs] == [[(1, 1024, 4, 0)], [(1, 1024, 5, 0)]]


def test_json_is_read_as_the_text_is(files):
    held = {
        ("cpu", None): 8,
        ("mem", ""): 4000,
        ("energy", ""): -2,
        ("node", ""): 2,
        ("gres", "gpu"): 2,
        ("gres", "gpu:a"): 2,
    }
    tres = {"allocated": [{"type": kind, "name": name, "count": count} for (kind, name), count in held.items()]}
    time = {"submission": 1_700_000_000, "start": 1_700_000_005, "end": 1_700_000_065, "elapsed": 60}
    ran = {"job_id": 7, "user": "ann", "partition": "p", "time": time, "tres": tres, "steps": [{}]}
    cancelled = ran | {"job_id": 8, "time": time | {"elapsed": 0}, "tres": {"allocated": []}}
    (job,) = files.read({"meta": {}, "jobs": [ran, cancelled]}).jobs
    assert (job.id, job.user, job.queue, job.kind) == ("7", "ann", "p", "gang")
    assert (containers(job), durations(job)) == ([(2, 2000, 4, 1)], [[60_000] * 2])
    assert "never ran: 1" in files.notes


def test_output_without_headings_is_read_by_the_numbers_of_its_columns(files):
    text = sacct("AllocTRES", "cpu=4,mem=2G,node=2").partition("\n")[2] + f"\n1.0|{AT}|05:30|cpu=1"
    (job,) = files.read(text, job="1", submit="2", duration="3", tres="4").jobs
    assert containers(job) == [(2, 1024, 2, 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (sacct("AllocTRES", "billing=3+"), "line 2: job 1: AllocTRES is 'billing=3\\+', which was cut short"),
        (sacct("AllocTRES", "1=4,2=8000,4=1"), "AllocTRES is '1=4,2=8000,4=1', and should be a list"),
        (sacct("AllocTRES", "cpu=4,mem=lots"), "mem in AllocTRES is 'lots'"),
        (sacct("ReqMem", "2Gc"), "ReqMem is '2Gc' for each CPU, and no column"),
        (sacct("ReqMem", "536870912000"), "ReqMem is 536870912000, which is too large for MiB"),
        (sacct("JobName|User|Comment", "a|b|c|d"), "line 2: .* JobName or Comment cannot be told"),
        (sacct("JobName|NCPUS", "cut", "whole|1"), "line 2: it has 4 cells under 5 headings"),
        ("JobID|Partition|AllocCPUS|State\n1|p|1|FAILED", "add Submit and Elapsed to sacct's --format"),
    ],
    ids=range(8),
)
def test_doubtful_accounting_is_refused(files, text, message):
    with pytest.raises(InputError, match=message):
        files.read(text)


@pytest.mark.parametrize(
    "text",
    [
        "PARTITION|NODELIST|NODES|CPUS|MEMORY|GRES|STATE\nall*|c9,g[08-09]|3|8|900|gpu:a:1(S:0,1),gpu:bb|idle\n"
        "gpu|g[08-09]|2|8|900|gpu:2|mix\ngpu|r[1-2]n[1,3]|4|8|900|(null)|down*\nnew||0|0|0|(null)|n/a",
        "Fri Mar 01 10:00:00 2024\nNODELIST  NODES PARTITION STATE S:C:T MEMORY GRES REASON   \n"
        + "".join(
            f"{name}    1   {part}  idle 2:2:2  900 gpu:2 none  \n" for name in ("c9", "g08", "g09") for part in "ab"
        )
        + "r[1-4]  4 a drained 2:2:2 900 (null) Not responding today",
    ],
    ids=["by partition", "by node"],
)
def test_sinfo_gives_each_node_that_is_up_once(files, text):
    assert {each.name: amounts(each.capacity) for each in files.nodes(text)} == dict.fromkeys(
        ("c9", "g08", "g09"), (900, 8, 2)
    )
    assert "Repeated listings" in files.notes
    assert "take no containers: 4 d" in files.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NODELIST CPUS MEMORY\nn[1-4] 32+ 64000", "line 2: CPUS is '32\\+', which was cut short; use .* sinfo -N -e"),
        ("NODELIST NODES CPUS\nn[1-4] 3 32", "NODES is 3, but NODELIST has 4"),
        ("NODELIST CPUS\nn[1-4 32", "brackets do not match"),
        ("NODELIST CPUS\nn[1-999][1-999] 32", "over the limit"),
        ("PARTITION NODES CPUS\na 4 32\nb 4 32", "a node may be in several partitions"),
        ("NODELIST CPUS(A/I/O/T)\nn[1-2] 0/64/0/64", "not one node's CPUs"),
    ],
    ids=range(6),
)
def test_a_doubtful_node_list_is_refused(files, text, message):
    with pytest.raises(InputError, match=message):
        files.nodes(text)
