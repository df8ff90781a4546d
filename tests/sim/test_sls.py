import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mohair import InputError
from mohair.model.resources import GPU, Resource
from mohair.sim import simulate
from mohair.sim.notes import Notes
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces.nodes import read_nodes
from mohair.sim.workload import Machine, Shape
from tests.sim.support import durations, job, task

EVERY_KEY = {
    "yarn.sls.am.type": "dag",
    "job.id": "j",
    "job.user": "ann",
    "job.queue.name": "root.a",
    "job.start.ms": "5000",
    "job.end.ms": 9000,
    "job.label.expression": "fast",
    "am.memory-mb": 2048,
    "am.vcores": "2",
    "am.yarn.io/gpu": 1,
    "job.tasks": [
        {
            "count": 2,
            "container.host": "/r1/h1",
            "container.duration.ms": 700,
            "container.memory-mb": "3072",
            "container.vcores": 3,
            "container.yarn.io/gpu": 2,
            "container.fpga": 4,
            "container.inputBytes": 9,
            "container.priority": 5,
            "container.type": "reduce",
            "container.execution.type": "OPPORTUNISTIC",
            "container.allocation.id": 7,
            "container.request.delay": 1500,
        }
    ],
}


def test_every_key_is_read(files):
    trace = files.read(EVERY_KEY, sls_settings=SlsSettings(resource_types=frozenset({"fpga"})))
    (read,) = trace.jobs
    assert (read.id, read.kind, read.user, read.queue, read.label) == ("j", "dag", "ann", "root.a", "fast")
    assert (read.submit_ms, read.end_ms, read.master_size) == (5000, 9000, Resource(2048, 2, ((GPU, 1),)))
    size = Resource(3072, 3, (("fpga", 4), (GPU, 2)))
    assert read.tasks[0].shape == Shape(size, 5, True, 1500, 7, "OPPORTUNISTIC")
    assert (durations(read), read.tasks[0].hosts, trace.racks) == ([[700, 700]], ["h1", "h1"], {"h1": "/r1"})


def test_a_duration_is_the_new_key_then_the_old_then_end_less_start(files):
    times = {"container.start.ms": 100, "container.end.ms": 400}
    tasks = {"container.duration.ms": 1, "duration.ms": 2, **times}, {"duration.ms": 2, **times}, times
    assert durations(files.read(job("j", *tasks)).jobs[0]) == [[1, 2, 300]]


def test_counts_are_at_least_one_and_copies_get_ids(files):
    text = "".join(map(json.dumps, [job("a", task(count=0), job_count=-1), job("b", job_count=2)]))
    assert [(each.id, each.task_count) for each in files.read(text).jobs] == [("a", 1), ("b_0", 1), ("b_1", 1)]


def test_times_on_the_calendar_count_from_the_first_job(files):
    jobs = files.read([job("late", at=1_700_000_060), job("early", at=1_700_000_000)]).jobs
    assert [(each.id, each.submit_ms) for each in jobs] == [("early", 0), ("late", 60_000)]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: "\n\n[" + text.replace("}\n{", "},\n{") + "]",
        lambda text: text.replace('"job.', '"Job.').replace("container.dur", "CONTAINER.Dur"),
    ],
    ids=["windows", "utf-16", "gzip", "list", "case"],
)
def test_it_reads_however_it_was_saved(files, saved):
    # The long one spans several reads of the file.
    text = "\n".join(json.dumps(each, indent=1) for each in (job("a"), job("b", *[task(2)] * 9000), job("c")))
    assert [(each.id, sum(durations(each)[0])) for each in files.read(saved(text)).jobs] == [
        ("a", 10_000),
        ("b", 18_000_000),
        ("c", 10_000),
    ]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"job.id": "bad", "job.tasks": []}, "it has no tasks"),
        (job("bad", task(), task(0)), "task 2: container.duration.ms is 0, and a task needs a positive duration"),
        (job("bad", {"container.start.ms": 5, "container.end.ms": 5}), "positive duration"),
        (job("bad", {}), "it has no duration"),
        (job("bad", task(vcores="many")), "container.vcores is 'many', which is not a number"),
        (job("bad", task(count=10**12)), "count is 1000000000000, and must be"),
        (job("bad", kind="spark"), "am.type is 'spark', and must be one of mapreduce"),
        (job("bad", kind="stream"), "job.end.ms"),
    ],
)
def test_a_bad_job_stops_the_run_or_is_skipped_and_counted(files, bad, message):
    text = f"{json.dumps(job('good'))}\n\n{json.dumps(bad)}"
    with pytest.raises(InputError, match=f"trace, line 3: job bad: .*{message}"):
        files.read(text)
    trace = files.read(text, skips=True)
    assert ([each.id for each in trace.jobs], trace.skipped) == (["good"], 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"job.id": 1,\n "job.tasks": [}', "line 2: not valid JSON"),
        ('{"job.id": 1,\n', "the file ends early"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('{"rack": "r", "nodes": []}', "give it with --nodes"),
        (gzip.compress(b'{"job.id": 1}')[:-9], "damaged gzip"),
        (b"\x89PNG\xff\xfe\xfd", "not UTF-8"),
        (json.dumps(job("j", task(count=5_000_000), job_count=1000)), "over the limit"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(files, content, message):
    with pytest.raises(InputError, match=f"trace.*{message}"):
        files.read(content)


def test_node_files_and_the_runners_defaults(files):
    racks = [{"rack": "r", "nodes": [{"node": "a", "vcores": 2, "labels": "x(exclusive=false), y"}, {}]}]
    assert read_nodes(files.write("nodes", json.dumps(racks)), SlsSettings(), Notes()) == [
        Machine("a", Resource(10240, 2), "/r", "x", shares_label=True)
    ]
    table = files.write("nodes", "sn;cpu_milli;memory_gib;gpu;count\nn;2500;4;1;2\n")
    assert [each.capacity for each in read_nodes(table, SlsSettings(), Notes())] == [Resource(4096, 3, ((GPU, 1),))] * 2
    for text in "nodes,gpus\n3,1\nTotal,3", 'host,gres\n"g[01-02,07]",gpu:v100:1', "host,gpus\ng[03-01],1":
        assert [each.capacity.get(GPU) for each in read_nodes(files.write("nodes", text), SlsSettings(), Notes())] == [
            1
        ] * 3
    sls_settings = files.site(
        "conf/sls-runner.xml", {"yarn.sls.nm.memory.mb": 5120, "yarn.sls.container.memory.mb": 2048}
    )
    assert files.play(job("j", task(count=4)), conf=sls_settings.parent)["j"].end_s == 20


def test_the_cluster_is_the_hosts_that_the_trace_names_or_counts(files):
    trace = files.trace({"num.nodes": 3, "num.racks": 2}, job("j", task(host="/r/extra")))
    assert "the 4 hosts that the trace names" in simulate(trace).notes[0]


KEYS = [*EVERY_KEY, *EVERY_KEY["job.tasks"][0], "job.count", "workloads", "mapTasks", "attempts", "apps", "app"]
KEYS += ["submitTime", "startedTime", "finishedTime", "memorySeconds", "num_jobs", "job_classes", "num.nodes"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 50) | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.binary(max_size=40) | VALUES | VALUES.map(lambda value: job("j", value)))
def test_anything_gives_a_trace_or_our_own_error(files, content):
    try:
        assert files.read(content).jobs
    except InputError as error:
        assert str(files.directory) in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        ({"container.type": "map", "container.duration.ms": 3}, [[1, 3], [2]]),
        ({"container.type": "map", "container.duration.ms": "3"}, [[1, 3], [2]]),
        ({"container.priority": 1, "container.duration.ms": 3}, [[1], [2], [3]]),
        ({"container.type": "map", "container.duration.ms": 3, "count": 2}, [[1, 3, 3], [2]]),
    ],
)
def test_a_task_that_is_written_unlike_the_first_is_read_as_it_is(files, odd, expected):
    tasks = [{"container.type": kind, "container.duration.ms": ms} for kind, ms in (("map", 1), ("reduce", 2))]
    assert durations(files.read({"job.tasks": [*tasks, odd]}).jobs[0]) == expected


@pytest.mark.parametrize("chunk", [40, 97, 1 << 18])
def test_jobs_need_not_go_on_being_one_to_a_line(files, monkeypatch, chunk):
    monkeypatch.setattr("mohair.sim.traces.source._CHUNK", chunk)
    a, b, c, d = (json.dumps(job(name)) for name in "abcd")
    text = f"{a}\r\n\n{b}\n{c} {d}\n{json.dumps(job('e'), indent=1)}\n"
    assert [each.id for each in files.read(text).jobs] == list("abcde")
    with pytest.raises(InputError, match="line 4: job f"):
        files.read(f"{a}\n\n{b}\n{json.dumps(job('f', task(0)))}\n")
