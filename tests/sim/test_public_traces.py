"""The formats of public traces, several traces at once, and Mohair's own JSON. The rows are invented."""

import json

import pytest

from mohair import InputError
from mohair.sim import simulate
from tests.sim.support import amounts, containers, durations

T0 = 1_700_000_000_000


def test_the_standard_workload_format(files):
    rows = [
        "1 0 5 100 2 -1 4096 2 120 -1 1 7 1 -1 3 -1 -1 -1",
        "2 60 -1 0.5 -1 -1 1 4 300 2097152 0 -1 1 -1 -1 -1 -1 -1",
        "3 61 9 -1 -1 -1 -1 4 300 -1 5 7 1 -1 3 -1 -1 -1",
        "4 70 0 10 1 -1 -1 1 -1 -1 2 7 1 -1 3 -1 -1 -1",
        "4 -1 9 20 1 -1 -1 1 -1 -1 3 7 1 -1 3 -1 -1 -1",
        "5 80 0 30 1 -1 -1 1 -1 -1 1 7 1 -1 3 -1 -1 -1",
        "5 80 0 10 1 -1 -1 1 -1 -1 2 7 1 -1 3 -1 -1 -1",
    ]
    text = "; job, submit, duration\n" * 40 + "\n".join(f"  {row}" for row in rows)
    assert [(j.id, j.user, j.queue, j.submit_ms, containers(j), durations(j)[0][0]) for j in files.read(text).jobs] == [
        ("1", "7", "3", 0, [(2, 4, 1, 0)], 100_000),
        ("2", "default", "default", 60_000, [(4, 2048, 1, 0)], 500),
        ("4", "7", "3", 70_000, [(1, 1024, 1, 0)], 30_000),
        ("5", "7", "3", 80_000, [(1, 1024, 1, 0)], 30_000),
    ]
    assert "never ran: 1" in files.notes
    with pytest.raises(InputError, match=r"line 41: job 1: field 4 \(run time\) is 'x'"):
        files.read(text.replace(" 100 ", " x ").replace("job,", "Version:"))


def test_swim_may_have_paths_and_loses_no_first_row(files):
    text = "job0\t9\t9\t1\t0\t0\tin1\tout1\t\njob1\t20\t11\t0\t0\t0\t\t\njob2\t21\t1\t0\t0\t0\tin1\n"
    assert [job.submit_ms for job in files.read(text).jobs] == [9000, 20_000, 21_000]
    with pytest.raises(InputError, match="line 1: job job0: the input is 'x'"):
        files.read(text.replace("\t1\t0\t0\tin1\tout1", "\tx\t0\t0"))


@pytest.mark.parametrize(
    "text",
    [
        "M1,500,j_1,1,Terminated,100,200,200,2\nM1,1,j_2,1,Running,90,0,,\nR2_1,2,j_1,1,Terminated,203,210,50,0.5\n",
        "100,200,1,7,500,Terminated,200,0.02\n-5,0,2,8,1,Waiting,,\n203,210,1,9,2,Terminated,50,0.005\n",
        "a1,ps,500.0,Terminated,100.0,200.0,200.0,2.0,,\nb2,worker,1.0,Running,90.0,,600.0,2.0,50.0,V100\n"
        "a1,evaluator,2.0,Failed,203.0,210.0,50.0,0.5,,\n",
        "start_time,end_time,job_id,task_id,instance_num,status,plan_cpu,plan_mem\n"
        "100,200,1,7,500,Terminated,200,0.02\n-5,0,2,8,1,Waiting,,\n203,210,1,9,2,Terminated,50,0.005\n",
    ],
    ids=["2018", "2017", "2020", "2017 with headings"],
)
def test_alibabas_tasks_are_gathered_into_jobs(files, text):
    (job,) = files.read(text).jobs
    assert (job.submit_ms, containers(job)) == (100_000, [(500, 2048, 2, 0), (2, 512, 1, 0)])
    assert [(each.shape.delay_ms, each.durations_ms[0]) for each in job.tasks] == [(0, 100_000), (103_000, 7000)]
    assert "their instances: 1" in files.notes


@pytest.mark.parametrize(("more", "is_scaled"), [("", True), (",plan_gpu", False)])
def test_the_reports_first_sentence_says_that_alibabas_memory_is_assumed(files, more, is_scaled):
    text = f"task_name,inst_num,job_name,start_time,end_time,plan_cpu,plan_mem{more}\nM1,1,j_1,1,2,100,0.5"
    shown = str(simulate(files.write("tasks.csv", text)))
    assert ("its largest machine is given 100 GiB" in shown.splitlines()[0]) == is_scaled


def test_alibabas_services_run_from_the_traces_start_and_to_its_end(files):
    text = "instance_sn,cpu_request,gpu_request,memory_request,max_instance_per_node,creation_time,scheduled_time,"
    jobs = files.read(f"{text}deletion_time\ni1,12,1,120.0,8,,,\ni2,2,0,8.0,-1,10,20,50").jobs
    assert [(job.submit_ms, containers(job), durations(job)) for job in jobs] == [
        (0, [(1, 122880, 12, 1)], [[50_000]]),
        (10_000, [(1, 8192, 2, 0)], [[30_000]]),
    ]


@pytest.mark.parametrize(
    ("headings", "cells", "expected"),
    [
        ("cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec", "1000,1024,8,1000,", [(1, 1024, 1, 8)]),
        ("gpu_model,cpu_request,gpu_request,worker_num", "3090,8,0.5,16", [(16, 1024, 8, 1)]),
        ("num_inst,num_cpu,num_gpu,gpu_util", "12,6,1,80", [(12, 1024, 6, 1)]),
    ],
)
def test_alibabas_sizes(files, headings, cells, expected):
    assert containers(files.read(f"submit,duration,{headings}\n0,1,{cells}").jobs[0]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("m_1,0,219,17,96,100,USING\nm_1,900,219,17,96,100,USING", (102400, 96, 0)),
        ("0,7,add,,64,0.5,1\n900,7,softerror,agent_check,0,0,0", (51200, 64, 0)),
        (f"{'a' * 24},V100,96,512,8", (524288, 96, 8)),
        ("gpu_model,gpu_capacity_num,cpu_num,node_name\nA10,4,192,0", (196608, 192, 4)),
    ],
)
def test_alibabas_machines(files, text, expected):
    assert [amounts(each.capacity) for each in files.nodes(text)] == [expected]


@pytest.mark.parametrize(
    ("text", "message", "columns", "expected"),
    [
        (
            "submit,duration,gpus_asked\n0,1,2",
            "line 1: gpus_asked seems to give",
            {"gpus": "gpus_asked"},
            (2, 1024, 1, 1),
        ),
        ("submit,duration,nExecutors\n0,1,2", "--column instances=nExecutors", {"instances": ""}, (1, 1024, 1, 0)),
        ("submit,duration,memory\n0,1,16", "memory is too small for MiB", {"memory": "memory:gib"}, (1, 16384, 1, 0)),
        ("submit,duration,mem\n0,1,2147483648", "too large for MiB", {"memory": "mem:bytes"}, (1, 2048, 1, 0)),
        ("submit,duration,tasks,nodes,cpus\n0,1,4,2,8", "leave one out", {"instances": ""}, (2, 1024, 4, 0)),
        ("submit,duration\n45355.375,1", "a spreadsheet's dates", {"submit": "submit:s"}, (1, 1024, 1, 0)),
        ("submit,duration\n20240304,1", "seems to hold dates", {"submit": "submit:s"}, (1, 1024, 1, 0)),
        ("start,end,duration\n0,600,10", "60 times as long", {"duration": "duration:min"}, (1, 1024, 1, 0)),
        ("a,5,60,3\nb,6,60,3", "count them", {"submit": "2", "duration": "3", "vcores": "4"}, (1, 1024, 3, 0)),
        (
            "submit,duration,num_resources\n0,1,8",
            "each job's instances",
            {"instances": "num_resources"},
            (8, 1024, 1, 0),
        ),
        ("submit,duration,size_gb,batch_size\n0,1,8,64", "job's memory", {"memory": "size_gb"}, (1, 8192, 1, 0)),
        ("submit,duration,nodes,gpus_per_node\n0,1,2,4", "job's gpus", {"gpus": "gpus_per_node"}, (2, 1024, 1, 4)),
        ("submit,duration,cpus,mem_per_cpu\n0,1,4,500", "job's memory", {"memory": "mem_per_cpu"}, (1, 2000, 4, 0)),
    ],
    ids=range(13),
)
def test_what_is_in_doubt_stops_the_run_until_a_column_is_named(files, text, message, columns, expected):
    with pytest.raises(InputError, match=message):
        files.read(text)
    assert containers(files.read(text, **columns).jobs[0]) == [expected]


@pytest.mark.parametrize(
    ("text", "message", "columns", "duration_s"),
    [
        ("submit,launched,end\n0,500,600", "launched seems to give each job's start", {"start": "launched"}, 100),
        ("submit,end,walltime\n0,600,90", "walltime seems to give each job's duration", {"duration": "walltime"}, 90),
        ("submit,wait_time,end\n0,500,600", "wait_time seems to say that jobs waited", {"start": ""}, 600),
        ("submit,duration\n1710406800000,5000", "so duration may be too", {"duration": "duration:ms"}, 5),
    ],
    ids=range(4),
)
def test_how_long_a_job_ran_is_not_guessed(files, text, message, columns, duration_s):
    with pytest.raises(InputError, match=message):
        files.read(text)
    assert list(files.read(text, **columns).jobs[0].tasks[0].durations_ms) == [duration_s * 1000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("submit,duration\n0,01:30", "might be hours or minutes"),
        ("submit,duration\n1700000000,1\n0,1", "line 3: submit is '0', but the first row's is a date"),
        ("submit,start,end\n1700000000,0,1700000060", "start is '0', years before"),
        ("submit,duration,instances\n0,1,2.5", "instances is '2.5', which is not a whole number"),
        ("submit,duration,gpu\n0,1,2gpus", "gpu is '2gpus', and should be a count"),
        ("submit,duration,gpus,GPUs\n0,1,2,3", "two columns are headed gpus"),
        ('submit,duration,name\n0,1,"a\n0,1,b\n', "line 2: .* is a quote left open"),
        ('{"submitTime": 1709542800, "mapTasks": [{"attempts": [{"startTime": 1, "finishTime": 2}]}]}', "in seconds"),
        ("submit,duration\n14 Mar 2024 09:00,1", "a form of date that is not read; write 2024-01-31"),
    ],
    ids=range(9),
)
def test_what_cannot_be_meant_is_refused(files, text, message):
    with pytest.raises(InputError, match=message):
        files.read(text)


def test_lines_that_are_not_jobs_are_named(files):
    files.read("Jobs of May\njob,submit,duration\n# checked\na,0,1\nTotal,,1")
    assert "titles, comments or totals: line 1, 3, 5." in files.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "node,count,vcores\nw,4,16\nExported on 4 March",
            "line 3: count has no number, so 'Exported on 4 March' is no node",
        ),
        ("node,vcores\na,16\ndraft", "line 3: vcores has no number"),
        ("node,rack\na,r\nSee the wiki", "line 3: 'See the wiki' is not the name of a node"),
        ("node,count,vcores\nw,4,16\nw,4,16", "line 3: it repeats line 2"),
        ("node,vcores\na,16\na,32", "line 3: a is also on line 2"),
        ("node,vcores\na,16,4", "3 cells under 2 headings"),
        ("node,memory\na,512", "memory is too small for MiB"),
        ("node,vcores,total_gpus\na,4,8", "total_gpus seems to give the nodes' gpus"),
        ("node,vcores,health\na,4,ok\nb,4,down", "health seems to say that a node is down"),
        ("NODELIST SOCKETS CORES THREADS\na 2 8 2", "CORES may be for each socket"),
        ("NODELIST CPUS GRES\na 8 gpu:nvidia_a100_80gb", "which seems cut short"),
    ],
    ids=range(11),
)
def test_no_stray_row_becomes_a_node(files, text, message):
    with pytest.raises(InputError, match=message):
        files.nodes(text)


def test_repeated_headings_and_subtotals_are_no_nodes(files):
    text = "node,count,vcores\nw,2,16\nSubtotal,2,32\nnode,count,vcores\nw,1,8\nw0,0,8\n"
    assert [(each.name, each.capacity.vcores) for each in files.nodes(text)] == [("w-0", 16), ("w-1", 16), ("w-2", 8)]


def reply(*numbers, ran_s=60):
    times = ({"startedTime": T0 + n * 1000, "finishedTime": T0 + (n + ran_s) * 1000, "id": f"a{n}"} for n in numbers)
    return json.dumps({"apps": {"app": [each | {"memorySeconds": 1024 * ran_s} for each in times]}})


def test_replies_may_follow_each_other_and_overlap(files):
    for contents in (reply(1, 2) + '{"apps":null}\n' + reply(2, 3, ran_s=90),), (reply(2, 3, ran_s=90), reply(1, 2)):
        jobs = files.read(*contents).jobs
        assert [(job.id, job.submit_ms, durations(job)) for job in jobs] == [
            ("a1", 0, [[60_000]]),
            ("a2", 1000, [[90_000]]),
            ("a3", 2000, [[90_000]]),
        ]
        assert "only the fullest is used: 1" in files.notes


def test_a_trace_without_dates_starts_with_those_that_have_them(files):
    dated = "job,submit,duration\nx,2023-11-14 22:13:30,1"
    trace = files.read("job,submit,duration\nx,3,1", reply(5), dated, dated)
    assert [(job.id, job.submit_ms) for job in trace.jobs] == [("a5", 0), ("x", 3000), ("x", 5000)]
    assert (trace.zero_ms, trace.format) == (T0 + 5000, "a table of jobs; a list of applications")


OURS = {"id": "app", "submitted_ms": T0, "finished_ms": T0 + 10_000, "unmanaged": True, "label": "fast"}
OURS |= {"memory_mib_seconds": 40_960, "vcore_seconds": 60, "named_seconds": [["yarn.io/gpu", 20]]}


def test_our_list_keeps_gpus_and_labels_and_our_status_each_container(files):
    (job,) = files.read([OURS, OURS | {"id": "running", "finished_ms": 0}]).jobs
    assert (job.label, containers(job), durations(job)) == ("fast", [(2, 2048, 3, 1)], [[10_000] * 2])
    assert "had not ended: 1" in files.notes
    size = {"memory_mib": 4096, "vcores": 6, "yarn.io/gpu": 2}
    ran = [{"id": f"c_1_0{n}_01", "size": size, "created_ms": T0, "finished_ms": T0 + n * 3000} for n in (2, 1)]
    (job,) = files.read(OURS | {"containers": ran}, [OURS]).jobs
    assert (containers(job), durations(job)) == ([(1, 4096, 6, 2)], [[6000]])


def test_our_nodes(files):
    node = {"id": "h:1", "state": "RUNNING", "rack": "/r", "label": "x"}
    node |= {"capacity": {"memory_mib": 4096, "vcores": 2, "yarn.io/gpu": 1, "FPGA": 3}}
    machines = files.nodes([node, node | {"id": "h:2"}, node | {"id": "h:3", "state": "LOST"}, node])
    assert [(each.rack, each.label, amounts(each.capacity), each.capacity.get("FPGA")) for each in machines] == [
        ("/r", "x", (4096, 2, 1), 3)
    ] * 2
    assert "1 LOST" in files.notes


def test_several_traces_are_replayed_together(files):
    paths = [files.write(name, f"job,submit,duration\n{name},0,1") for name in "ab"]
    simulation = simulate(paths)
    assert [job.job for job in simulation.runs[0].jobs] == ["a", "b"]
    assert "2 jobs from a + b" in str(simulation)
    with pytest.raises(InputError, match="length >= 1"):
        simulate([])
