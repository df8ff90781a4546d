"""The report claims no more than the runs show."""

import json
import re

import pytest

from mohair import InputError
from mohair.model.resources import Resource
from mohair.sim import simulate
from mohair.sim.machines import resized
from mohair.sim.notes import Notes
from mohair.sim.workload import Machine
from tests.sim.support import job, task
from tests.support import Mohair

DOMINANT = "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"


def page(simulation, directory):
    simulation.write(directory)
    return (directory / "report.html").read_text()


def test_the_headline_names_a_user_who_loses_in_a_queue_that_gains(files):
    small = [job(f"s{n}", task(5), at=1, job_user="small") for n in range(3)]
    trace = files.trace(job("big", task(10, 45), job_user="big"), *small, job("other", at=900, queue="b"))
    queues = files.capacity("fifo.xml"), files.capacity("fair.xml", root__a__ordering_policy="fair")
    headline = str(simulate(trace, nodes=1, queues=queues)).splitlines()[-1]
    assert re.search(r"a gains .*, and no queue loses\. Among users, big loses \(its mean job takes", headline)


def test_a_parent_has_the_totals_of_all_beneath_it_rejected_jobs_included(files):
    leaves = {f"root__a__{leaf}__capacity": 50 for leaf in "xy"}
    queues = files.capacity(root__a__queues="x,y", root__a__y__state="STOPPED", **leaves)
    trace = files.trace(job("1", task(10), queue="x"), job("2", queue="y"), job("3", task(30), queue="b"))
    simulation = simulate(trace, nodes=2, queues=queues)
    summary = simulation.runs[0].summary
    assert list(summary.queues) == ["a.x", "a.y", "b"]
    assert [(name, each.jobs, each.total_s.worst) for name, each in summary.parents.items()] == [("a", 2, 10)]
    assert re.search(r"ALL UNDER.*MEAN TO FINISH.*\na +1 of 2 +0s +0s +0s +10s", str(simulation))


def test_the_jobs_of_a_queue_that_is_removed_still_count_under_its_parent(files):
    both = files.capacity("both.xml", root__a__queues="x,y", root__a__x__capacity=50, root__a__y__capacity=50)
    one = files.capacity("one.xml", root__a__queues="x", root__a__x__capacity=100)
    summary = (
        simulate(files.trace(job("1", queue="x"), job("2", queue="y")), nodes=2, queues=[both, one]).runs[1].summary
    )
    assert (list(summary.queues), summary.parents["a"].finished, summary.parents["a"].jobs) == (["a.x", "a.y"], 1, 2)


def test_the_errors_are_given_for_all_queues_together_and_none_is_left_out_unsaid(files):
    rows = "".join(f"q{number},{number * 1000},100,{number * 1000 + 100 + number}\n" for number in range(21))
    shown = str(simulate(files.write("jobs.csv", f"queue,submit,duration,end\n{rows}"), nodes=30))
    assert re.search(r"ERROR\n\(all\) +21 +1m 50s +1m 40s +-10s \(9%\)\nq20 ", shown)
    assert shown.endswith("-1s (1%)\nThose are the least accurate. summary.json has 1 more.")


def test_among_many_queues_the_worst_come_first(files, tmp_path):
    rows = [f"q{number:02},{number * 100},1" for number in range(39) for _ in range(3)]
    trace = files.write("jobs.csv", "\n".join(["queue,submit,duration,memory", *(f"{row},1024" for row in rows)]))
    trace.write_text(trace.read_text() + "\nzz,9000,500,10240\nzz,9000,500,10240\n")
    simulation = simulate(trace, nodes=1)
    assert re.search(r"QUEUE.*\nzz ", str(simulation))
    assert re.findall(r"<td>(zz|q\d\d) ", page(simulation, tmp_path / "out"))[0] == "zz"
    assert re.findall(r"<b>(zz|q\d\d)</b>", page(simulation, tmp_path / "out"))[0] == "zz"


def test_a_rejected_job_has_no_time_and_was_not_served(files, tmp_path):
    queues = files.capacity("open.xml"), files.capacity("shut.xml", root__a__state="STOPPED")
    simulation = simulate(files.trace(job("j")), nodes=1, queues=queues)
    assert [(each.verdict, each.total_s) for each in simulation.runs[1].changes] == [("loses", None)] * 2
    assert re.search(r"Makespan +10s +-\nUse of memory +20% +-\n", str(simulation))
    shown = page(simulation, tmp_path / "out")
    assert shown.count("had what it asked for") == 1
    assert "<td>0s</td>" not in shown.partition("Who gains")[2].partition("</section>")[0]
    saved = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (saved["format"], saved["runs"][1]["summary"]["makespan_s"]) == (2, None)


def test_what_a_scheduler_does_not_count_is_not_called_unused(files):
    queues = files.capacity("memory.xml"), files.capacity("both.xml", resource_calculator=DOMINANT)
    assert re.search("Use of vcores +not counted +20%", str(simulate(files.trace(job("j")), nodes=1, queues=queues)))


def test_sizes_are_compared_as_queue_files_are(files, tmp_path):
    files.trace(job("j", task(10, 19)))
    files.write("nodes.csv", "node,count,memory_gib\nn,3,10\n")
    shown = Mohair(tmp_path)("sim", "trace.json", "--nodes", "nodes.csv", "--nodes", "4, 1", "--out", "out").stdout
    assert (
        "With 1-nodes in place of 4-nodes, nobody gains, and default loses (its mean job takes 30s, not 10s)" in shown
    )
    assert [run["nodes"] for run in json.loads((tmp_path / "out" / "summary.json").read_text())["runs"]] == [4, 1]
    assert (tmp_path / "out" / "1-nodes" / "jobs.csv").exists()


def test_each_queue_file_runs_on_each_size(files):
    runs = simulate(files.trace(job("j")), nodes=[2, 1], queues=[files.capacity("p.xml"), files.capacity("q.xml")]).runs
    assert [run.name for run in runs] == ["p-2-nodes", "p-1-nodes", "q-2-nodes", "q-1-nodes"]
    with pytest.raises(InputError, match="both given as the nodes"):
        simulate(files.trace(job("j")), nodes=["a.csv", "b.csv"])


def test_a_resized_cluster_keeps_its_kinds_in_proportion():
    machines = [Machine(f"n{number}", Resource(1024, 1), label="gpu" * (number >= 8)) for number in range(10)]
    assert resized(machines, 10, Notes()) == machines
    for count, labelled in (2, 1), (5, 1), (20, 4):
        cluster = resized(machines, count, Notes())
        assert (len({each.name for each in cluster}), sum(bool(each.label) for each in cluster)) == (count, labelled)
