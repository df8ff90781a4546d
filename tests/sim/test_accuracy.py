"""Recorded beside simulated, and the verdicts that are withheld. The node has 10 GiB."""

import json

import pytest

from mohair.sim import simulate
from mohair.sim.accuracy import LACKS_DEMAND, NOT_REPLAYED, UNDER_ERROR


def compared(files, trace, **change):
    queues = [files.capacity("now.xml"), files.capacity("new.xml", **change)]
    simulation = simulate(trace, nodes=1, queues=queues)
    return simulation, {each.name: (each.verdict, each.reason) for each in simulation.runs[1].changes}


def table(files, end_s, memory=1024):
    """Ten tasks of 100 s, which a maximum of half makes take 200 s."""
    rows = f"1,a,ann,0,100,{end_s},10,{memory}\n2,b,bob,1000,100,1100,1,1024\n"
    return files.write("jobs.csv", f"job,queue,user,submit,duration,end,instances,memory\n{rows}")


@pytest.mark.parametrize(("end_s", "expected"), [(150, ("loses", "")), (250, ("withheld", UNDER_ERROR))])
def test_a_change_smaller_than_the_error_gets_no_verdict(files, tmp_path, end_s, expected):
    simulation, verdicts = compared(files, table(files, end_s), root__a__maximum_capacity=50)
    assert (verdicts["a"], verdicts["ann"], verdicts["b"]) == (expected, expected, ("same", ""))
    worst = simulation.accuracy[0]
    assert (worst.name, worst.recorded_s, worst.simulated_s, worst.error_s) == ("a", end_s, 100, 100 - end_s)
    simulation.write(tmp_path / "out")
    for shown in str(simulation), (tmp_path / "out" / "report.html").read_text():
        assert ("verdict on queue a, user ann is withheld" in shown) == bool(expected[1])
        assert "nobody loses" not in shown


@pytest.mark.parametrize(("end_s", "verdict"), [(103, "same"), (150, "withheld")])
def test_no_change_is_claimed_only_by_a_replay_that_is_near(files, end_s, verdict):
    assert compared(files, table(files, end_s))[1]["a"][0] == verdict


def test_a_replay_in_which_real_jobs_cannot_run_gives_no_verdict_on_the_rest(files):
    trace = files.write("jobs.csv", "queue,submit,duration,end,memory\na,0,10,10,1024\na,0,10,10,99999\n")
    queues = [files.capacity("now.xml"), files.capacity("new.xml")]
    conf = files.site("conf/sls-runner.xml", {"yarn.sls.nm.memory.mb": 10240}).parent
    assert simulate(trace, conf=conf, nodes=1, queues=queues).runs[1].changes[0].reason == NOT_REPLAYED


def test_a_list_of_applications_supports_no_verdict_on_time_but_does_on_rejection(files):
    app = {"id": "x", "user": "ann", "queue": "a", "startedTime": 10**12, "finishedTime": 10**12 + 99_000}
    trace = files.write("apps.json", json.dumps({"apps": {"app": [app | {"memorySeconds": 99 * 4096}]}}))
    simulation, verdicts = compared(files, trace, root__a__user_limit_factor=4)
    assert set(verdicts.values()) == {("withheld", LACKS_DEMAND)}
    assert str(simulation).endswith(f"With new in place of now, the verdict is withheld: {LACKS_DEMAND}.")
    assert compared(files, trace, root__a__state="STOPPED")[1]["a"] == ("loses", "")


def test_nothing_is_compared_if_the_trace_has_no_ends_or_was_sped_up(files):
    assert simulate(files.write("plain.csv", "submit,duration\n0,10\n")).accuracy == []
    assert simulate(table(files, 100), arrival_rate=2).accuracy == []
