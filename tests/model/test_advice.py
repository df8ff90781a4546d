import pytest
from msgspec.structs import replace

from mohair.model.advice import advice
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.job_reports import RoleStatus
from mohair.model.records import ApplicationReport, ApplicationState, ContainerReport, ContainerState, FinalStatus
from mohair.model.resources import GPU, Resource
from mohair.model.utilization import Measured

RUNNING = ApplicationReport(
    id=ApplicationId(1, 1), name="a", user="u", queue="q", type="t", state=ApplicationState.RUNNING, launched_ms=1000
)
DONE = replace(RUNNING, state=ApplicationState.FINISHED, final_status=FinalStatus.SUCCEEDED, finished_ms=9000)
FAILED = replace(DONE, final_status=FinalStatus.FAILED)
TWO_GPUS = Resource(1024, 1, ((GPU, 2),))


def role(size, **figures):
    measured = Measured(held_ms=size * 8000, **{"memory_mib_ms": 1} | figures)
    return RoleStatus(
        instances=1, waiting=0, running=(), succeeded=1, failures=0, last_failure="", size=size, measured=measured
    )


def advised(size, report=DONE, now_ms=10_000, **figures):
    return " ".join(advice(report, {"main": role(size, **figures)}, (), now_ms))


@pytest.mark.parametrize(
    ("size_mib", "peak_mib", "wanted"),
    [(8192, 312, "512MiB"), (2048, 3, "128MiB"), (8192, 1000, "1.5GiB"), (262_144, 40_000, "52GiB")],
)
def test_a_job_that_used_far_less_memory_is_told_what_to_ask_for(size_mib, peak_mib, wanted):
    assert advised(Resource(size_mib, 1), peak_memory_mib=peak_mib).endswith(f"Ask for --memory {wanted}.")


def test_one_of_a_fair_or_the_default_size_or_with_no_figures_is_told_nothing():
    assert advised(Resource(8192, 4), peak_memory_mib=3400, peak_cores=2.5) == ""
    assert advised(Resource(1024, 1), peak_memory_mib=3, peak_cores=0.0) == ""
    assert advised(Resource(8192, 8, ((GPU, 2),))) == ""


def test_the_peak_of_only_the_largest_process_is_no_ground_for_advice():
    assert advised(Resource(8192, 1), peak_memory_mib=300, memory_mib_ms=None) == ""


def test_idle_vcores_and_gpus_are_named():
    assert advised(Resource(1024, 8), peak_cores=1.04) == "It kept at most 1.0 of 8 vcores busy. Ask for --vcores 1."
    assert advised(TWO_GPUS, FAILED, gpu_ms=160).startswith("It held 2 GPUs idle, busy for 1% of the time.")


def test_several_gpus_that_did_the_work_of_one_are_named():
    assert advised(TWO_GPUS, gpu_ms=7200).startswith("It kept 0.9 of 2 GPUs busy on average. Check")
    assert advised(TWO_GPUS, gpu_ms=8800) == advised(TWO_GPUS, FAILED, gpu_ms=7200) == ""
    assert advised(Resource(1024, 1, ((GPU, 1),)), gpu_ms=1000) == ""


def test_a_short_run_that_has_not_succeeded_says_nothing_of_its_peak():
    assert advised(Resource(8192, 1), FAILED, peak_memory_mib=30) == ""
    assert advised(Resource(8192, 1), RUNNING, peak_memory_mib=30) == ""
    assert advised(Resource(8192, 1), RUNNING, 700_000, peak_memory_mib=30).startswith("So far it used at most 30 MiB")


def test_roles_and_other_applications_containers_are_judged_apart():
    roles = {
        "head": role(Resource(4096, 1), peak_memory_mib=100),
        "work": role(Resource(4096, 1), peak_memory_mib=3000),
    }
    assert advice(DONE, roles, (), 0) == ["The role head used at most 100 MiB of 4 GiB. Ask for 128 MiB."]
    containers = [
        ContainerReport(
            id=ContainerId(AttemptId(DONE.id, 1), number),
            size=Resource(size_mib, 1),
            state=ContainerState.COMPLETE,
            created_ms=0,
            measured=Measured(peak_memory_mib=peak_mib, memory_mib_ms=1),
        )
        for number, (size_mib, peak_mib) in enumerate([(1024, 700), (8192, 200), (8192, 800)])
    ]
    said = "Its 2 containers of 8 GiB, 1 vcore used at most 800 MiB of 8 GiB. Ask for 1 GiB."
    assert advice(DONE, {}, containers, 0) == [said]
