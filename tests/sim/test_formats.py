import json
import statistics

import pytest

from mohair import InputError
from mohair.model.resources import GPU, Resource
from tests.sim.support import durations

T0 = 1_700_000_000_000


def test_rumen_keeps_the_gap_between_jobs_and_takes_the_last_attempt(files):
    def ran(*spans):
        return {"attempts": [{"startTime": T0, "finishTime": T0 + ms, "hostName": "/r/h"} for ms in spans]}

    first = {"jobID": "a", "submitTime": T0, "mapTasks": [ran(1, 30), ran()], "reduceTasks": [ran(40)]}
    second = first | {"jobID": "b", "submitTime": T0 + 105_000, "jobProperties": {"mapreduce.map.memory.mb": "3072"}}
    jobs = files.read(json.dumps(first) + json.dumps(second)).jobs
    assert [(each.submit_ms, durations(each)) for each in jobs] == [(0, [[30], [40]]), (105_000, [[30], [40]])]
    assert [tasks.shape.size.memory_mib for tasks in jobs[1].tasks] == [3072, 1024]


NEWER = {
    "tasks": [
        {"type": "map", "count": {"val": 4}, "time": {"val": 10, "std": 2}},
        {"type": "reduce", "count": {"discrete": [1, 3], "weights": [0, 1]}, "time": 20, "max_memory": {"val": 2048}},
    ]
}
OLDER = {"mtasks_avg": 4, "mtime_avg": 10, "mtime_stddev": 2, "rtasks_avg": 3, "rtime_avg": 20}
OLDER |= {"reduce_max_memory_avg": 2048}


@pytest.mark.parametrize("job_class", [NEWER, OLDER], ids=["newer", "older"])
def test_synth_draws_its_jobs_in_seconds_from_the_seed(files, job_class):
    starts = [{"time": 100, "weight": 1}, {"time": 200, "weight": 0}]
    workloads = [{"queue_name": "q", "job_classes": [job_class], "time_distribution": starts}]
    description = {"num_jobs": 200, "num_nodes": 4, "nodes_per_rack": 2, "workloads": workloads}
    trace = files.read(description)
    maps = [ms for each in trace.jobs for ms in durations(each)[0]]
    assert (statistics.mean(maps), statistics.stdev(maps)) == pytest.approx((10_000, 2000), rel=0.1)
    assert {(each.task_count, each.tasks[1].shape.size.memory_mib) for each in trace.jobs} == {(7, 2048)}
    assert 100_000 <= trace.jobs[0].submit_ms < 110_000 < 190_000 < trace.jobs[-1].submit_ms < 200_000
    assert list(trace.racks.values()) == ["/rack0", "/rack0", "/rack1", "/rack1"]
    assert durations(files.read(description).jobs[0]) == durations(trace.jobs[0])
    assert durations(files.read(description, seed=1).jobs[0]) != durations(trace.jobs[0])


def test_swim_follows_its_model(files):
    mib = 1 << 20
    jobs = files.read(f"job0\t9\t9\t{256 * mib}\t{64 * mib}\t{32 * mib}\njob1\t20\t11\t0\t0\t0\n").jobs
    assert [(each.submit_ms, durations(each)) for each in jobs] == [(9000, [[10_000] * 2, [8000]]), (20_000, [[5000]])]


def shapes(trace):
    return [(each.id, each.kind, each.submit_ms, each.tasks[0].shape.size, *durations(each)) for each in trace.jobs]


ONE_GPU = Resource(1024, 1, ((GPU, 1),))


@pytest.mark.parametrize(
    "text",
    [
        "job_id,num_gpu,submit_time,duration\na,2,0,1.5\nb,1,60,1200\n",
        "\ufeffJobs of May\r\n\r\nJob ID;GPUs;Submit Time (s);Duration;\r\na;2;0;1,5;\r\n;;;;\r\nb;1;60;1 200;\r\n",
        'job, gpus, submit_ms, run time\nb, 1, "60,000", 00:20:00\na, 2.0, 0, 1500ms\n',
        "name\tgpu\tsubmitted\tstart\tend\n"
        "a\t2\t2024-05-01 09:00:00\t\t2024-05-01T09:00:01.5Z\n"
        "b\t1\t2024-05-01T11:01:00+02:00\t2024-05-01 10:00\t2024-05-01 10:20\n",
    ],
    ids=["clean", "spreadsheet", "units", "dates"],
)
def test_a_table_reads_however_it_was_written(files, text):
    assert shapes(files.read(text)) == [
        ("a", "gang", 0, ONE_GPU, [1500] * 2),
        ("b", "dag", 60_000, ONE_GPU, [1200_000]),
    ]


@pytest.mark.parametrize(
    ("headings", "cells", "kind", "size", "count"),
    [
        ("cpu_milli,memory_mib,num_gpu", "2500,100,8", "dag", Resource(100, 3, ((GPU, 8),)), 1),
        ("cpus,gpus", "32,16", "gang", Resource(1024, 16, ((GPU, 8),)), 2),
        ("nodes,cpus,mem", "4,32,8G", "gang", Resource(2048, 8), 4),
        ("instances,memory_gb", "3,2", "dag", Resource(2048, 1), 3),
        ("inst_num,plan_cpu,plan_mem,plan_gpu", "2,600.0,29.5,50.0", "gang", Resource(30208, 6, ((GPU, 1),)), 2),
        ("instances,gang", "3,yes", "gang", Resource(1024, 1), 3),
    ],
)
def test_a_row_becomes_containers(files, headings, cells, kind, size, count):
    assert shapes(files.read(f"submit,duration,{headings}\n0,1,{cells}")) == [("0", kind, 0, size, [1000] * count)]


def test_sacct_is_read_without_its_steps(files):
    text = "JobID|Partition|Submit|Elapsed|NCPUS|ReqMem|AllocTRES\n-----|---|---\n"
    text += "7|p|2024-05-01T09:00:00|05:30|4|1000Mc|cpu=4,gres/gpu:a100=2\n7.batch||2024-05-01T09:00:00|05:30|4||\n"
    assert shapes(files.read(f"{text}Total|||11:00|8")) == [("7", "dag", 0, Resource(4000, 4, ((GPU, 2),)), [330_000])]


@pytest.mark.parametrize(("cell", "queue"), [("60.0", "default"), ("7", "7")])
def test_a_queue_column_that_holds_waits_names_no_queue(files, cell, queue):
    assert files.read(f"submit_time,start_time,duration,queue\n5,65,1,{cell}").jobs[0].queue == queue


def test_other_columns_can_be_named(files):
    text = "wer,wann,dauer\nann,2000,3\n"
    with pytest.raises(InputError, match="--column submit=NAME"):
        files.read(text)
    (job,) = files.read(text, user="wer", submit="wann:ms", duration="Dauer:min").jobs
    assert (job.user, job.submit_ms, durations(job)) == ("ann", 2000, [[180_000]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("job;submit;duration\nx;0;1.200", "line 2: job x: duration is '1.200', which might be thousands"),
        ("job,submit,duration\nx,01/02/2024 10:00,1", "may have its day or its month first"),
        ("job,submit,duration\n\nx,0,", "line 3: job x: duration is empty"),
        ("job,submit,duration\nx,0,-4", "duration is '-4', and must be from 0"),
        ("job,submit,duration\nx,0,1,5", "4 cells under 3 headings"),
        ("job,submit,gpus\nx,0,1", "no column gives each job's duration"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(files, text, message):
    with pytest.raises(InputError, match=message):
        files.read(text)


APP = {"id": "app", "user": "ann", "queue": "q", "startedTime": T0, "launchTime": T0 + 5000}
APP |= {"finishedTime": T0 + 105_000, "memorySeconds": (1024 + 5120) * 100, "vcoreSeconds": 350}
IDLE = {"id": "failed", "startedTime": T0, "finishedTime": T0 + 1, "memorySeconds": 0}


def as_xml(app):
    inner = "".join(f"<{key}>{value}</{key}>" for key, value in app.items())
    return f"<app>{inner}<timeouts><timeout><id>other</id></timeout></timeouts></app>"


@pytest.mark.parametrize(
    "reply",
    [{"apps": {"app": [APP, IDLE]}}, {"app": APP}, f'<?xml version="1.0"?>\n<apps>{as_xml(APP)}{as_xml(IDLE)}</apps>'],
    ids=["list", "one", "xml"],
)
def test_an_application_keeps_its_run_time_and_its_memory_seconds(files, reply):
    trace = files.read(reply)
    assert shapes(trace) == [("app", "dag", 0, Resource(2048, 1), [100_000, 100_000, 50_000])]
    assert (trace.jobs[0].master_size, trace.jobs[0].queue, trace.zero_ms) == (Resource(1024, 1), "q", T0)


@pytest.mark.parametrize("reply", ['{"apps": null}', '{"apps": {}}', "<apps/>"])
def test_a_cluster_with_no_applications_is_said_to_have_none(files, reply):
    with pytest.raises(InputError, match="holds no job"):
        files.read(reply)
