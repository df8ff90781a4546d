"""A workload is recorded on real Hadoop under one queue file, predicted under others, and then run under those.

A busy machine takes seconds to start a process, and not equally long each time. The GiB-seconds that are printed show
whether the runs had the same work.
"""

import signal
from statistics import fmean

import pytest

from mohair.config.properties import as_xml
from mohair.sim import simulate
from tests.interop import hadoop
from tests.recording import workload
from tests.support import Mohair

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

NODE = ("--set=yarn.nodemanager.resource.memory-mb=12288", "--set=yarn.nodemanager.resource.cpu-vcores=12")
# With these, ann alone is held to 4 of the node's 12 containers, and etl takes the rest.
RECORDED = {
    "adhoc.capacity": 25,
    "adhoc.user-limit-factor": 1,
    "etl.capacity": 50,
    "etl.user-limit-factor": 4,
    "idle.capacity": 25,
}
CHANGES = {
    "user-limit": {"adhoc.user-limit-factor": 4},
    "maximum": {"etl.maximum-capacity": 50},
    "shares": {"adhoc.capacity": 50, "etl.capacity": 25},
}
WORKLOAD = [
    ("bob", "etl", 0, (26, 8), (2, 6)),
    ("ann", "adhoc", 3, (24, 9)),
    ("cat", "etl", 12, (6, 7)),
]


def queue_file(path, changes):
    keys = {f"root.{key}": value for key, value in (RECORDED | changes).items()}
    keys |= {"root.queues": "adhoc,etl,idle", "maximum-am-resource-percent": 1}
    path.write_text(as_xml({f"yarn.scheduler.capacity.{key}": str(value) for key, value in keys.items()}))
    return path


def mean_times(conf, way):
    results = list(zip(WORKLOAD, workload.run(conf, way, WORKLOAD), strict=True))
    print("\nGiB-seconds:", {job[0]: round(held) for job, (_, held) in results})
    return {queue: fmean(seconds for job, (seconds, _) in results if job[1] == queue) for queue in ("adhoc", "etl")}


@pytest.fixture(scope="module", params=[workload.grants, workload.processes, workload.sweeps])
def recorded(request, tmp_path_factory):
    """The cluster's home, the way in which jobs run, the recording, and each queue's mean time in it."""
    scratch, way = tmp_path_factory.mktemp("prediction"), request.param
    home, first = scratch / "hadoop", queue_file(scratch / "capacity-scheduler.xml", {})
    with hadoop.real_hadoop(home, *NODE, f"--file={first}"):
        workload.run(home / "conf", way, [("bob", "etl", 0, (12, 0), (12, 0))])  # Java is slow at first.
        recorder = Mohair(scratch).start("record", "recording", "--conf", str(home / "conf"))
        try:
            assert "recording until" in recorder.stderr.readline()
            times = mean_times(home / "conf", way)
        finally:
            recorder.send_signal(signal.SIGINT)
            recorder.communicate()
        yield home, way, scratch / "recording", times


def compared(real, prediction):
    return ", ".join(
        f"{q} {real[q]:.1f} predicted {prediction[q]:.1f} {prediction[q] / real[q] - 1:+.1%}" for q in real
    )


def predicted(recording, **options):
    queues = simulate(recording, **options).runs[-1].summary.queues
    return {name: queue.total_s.mean for name, queue in queues.items()}


def test_the_replay_needs_nothing_but_the_recording(recorded):
    _, _, recording, real = recorded
    print(f"as recorded: {compared(real, replayed := predicted(recording))}")
    assert replayed == pytest.approx(real, rel=0.15)


@pytest.mark.parametrize("change", CHANGES)
def test_each_queues_mean_time_is_predicted_within_15_percent(recorded, change):
    home, way, recording, before = recorded
    prediction = predicted(recording, queues=queue_file(home / "conf" / "capacity-scheduler.xml", CHANGES[change]))
    hadoop.yarn(home, "rmadmin", "-refreshQueues")
    real = mean_times(home / "conf", way)
    print(f"{change}: {compared(real, prediction)}")
    assert prediction == pytest.approx(real, rel=0.15)
    assert before != pytest.approx(real, rel=0.15), "so small a change proves nothing"
