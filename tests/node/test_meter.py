from msgspec import json

from mohair.model.ids import ContainerId
from mohair.model.records import ContainerState, ContainerStatus
from mohair.model.resources import Resource
from mohair.model.tracking import NodeRegistration
from mohair.model.utilization import Measured, Rusage, Utilization
from mohair.node.meter import Meter
from mohair.node.meters import FILE, Meters

SIZE = Resource(1000, 2)


def sampled():
    meter = Meter(0, 100.0, SIZE)
    meter.add_sample(101.0, Utilization(100, gpus=1.0, gpu_memory_mib=70), 2000, 50, most_cores=8)
    meter.add_sample(103.0, Utilization(40, gpus=0.25, gpu_memory_mib=20), 3000, 0, most_cores=8)
    return meter


def test_a_container_of_which_nothing_is_known_has_no_figures():
    meter = Meter(0, 100.0, SIZE)
    meter.add_rusage(Rusage(50, 0, 0, 0, 0))
    assert (meter.measured(), meter.utilization) == (None, None)


def test_samples_give_rates_and_totals_and_the_kernel_has_the_last_word_once():
    meter = sampled()
    assert meter.utilization == Utilization(40, 0.5, 0.25, 20)
    for _ in range(2):
        meter.add_rusage(Rusage(4000, 3300, resident_mib=350, process_mib=350, cgroup_mib=0))
    assert meter.measured() == Measured(
        peak_memory_mib=300,
        peak_cores=2.0,
        peak_gpu_memory_mib=70,
        memory_mib_ms=100_000 + 3 * 40_000,
        cpu_ms=3300,
        gpu_ms=1000 + 750,
        held_ms=SIZE * 4000,
    )


def test_a_retry_adds_to_the_runs_before_it():
    meter = Meter(1, 200.0, SIZE, sampled().measured())
    meter.add_rusage(Rusage(1000, 500, 10, 10, 0))
    measured = meter.measured()
    assert (measured.peak_memory_mib, measured.cpu_ms, measured.held_ms) == (100, 3500, SIZE * 4000)


def test_the_file_of_format_1_is_read_and_a_meter_goes_with_its_container(tmp_path):
    container = ContainerId.parse("container_1_0001_01_000002")
    (tmp_path / FILE).write_text("""{"version":1,"meters":[[[[[1,1],1],2],{
        "run":0,"began_s":100.0,"size":{"memory_mib":1000,"vcores":2},"elapsed_ms":3000,
        "held_ms":{"memory_mib":3000000,"vcores":6000},"latest":[40,0.5,0.25,20,null],"mapped_mib":50,
        "peak_memory_mib":100,"memory_mib_ms":180000,"cpu_ms":3000,"window":[3000,3000],"peak_cores":2.0,
        "gpu_ms":1500.0,"peak_gpu_memory_mib":70}]]}""")
    (meters := Meters(tmp_path, ())).load()
    registration = NodeRegistration(None, 0, SIZE, (ContainerStatus(container, ContainerState.RUNNING),))
    assert [each.measured for each in meters.add_to_registration(registration).measurements] == [sampled().measured()]
    meters.forget_unless(lambda _: False)
    meters.saving()()
    assert json.decode((tmp_path / FILE).read_bytes()) == {"version": 1, "meters": []}
    assert meters.saving() is None
