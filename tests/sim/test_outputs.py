import csv
import json
import re
from pathlib import Path

import pytest

from mohair import InputError
from mohair.sim import simulate
from tests.sim.support import job, task
from tests.support import Mohair

EXAMPLE = Path(__file__).parents[2] / "examples" / "simulator"


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_tables(files, tmp_path):
    jobs = job("x", task(10, 9), at=2, job_end_ms=77), job("y", task(1.5), at=3), job("z", task(vcores=99))
    simulate(files.trace(*jobs), nodes=files.write("nodes", "node,vcores\nn,10")).write(tmp_path / "out")
    lines = (tmp_path / "out" / "jobs.csv").read_text().splitlines()
    assert [line.split(",")[:7] for line in lines] == [
        ["job", "user", "queue", "submit_s", "start_s", "end_s", "state"],
        ["z", "default", "a", "0", "", "", "REJECTED"],
        ["x", "default", "a", "2", "2", "12", "FINISHED"],
        ["y", "default", "a", "3", "12", "13.5", "FINISHED"],
    ]
    assert list(rows(tmp_path / "out" / "jobruntime.csv")[0].values()) == [
        "application_0_0002",
        "2000",
        "77",
        "2000",
        "12000",
    ]
    track = json.loads((tmp_path / "out" / "realtimetrack.json").read_text())
    assert [step["cluster.allocated.memory"] for step in track] == [0, 0, *[10] * 10, 2, 1]
    assert (track[5]["time"], track[5]["running.containers"]) == (5000, 10)
    (run,) = json.loads((tmp_path / "out" / "summary.json").read_text())["runs"]
    assert run["summary"]["queues"]["a"]["wait_s"] == {"mean": 4.5, "median": 4.5, "p95": 9, "worst": 9}


def test_a_comparison_says_who_gains_and_who_loses(files, tmp_path):
    trace = files.trace(job("bulk", task(100, 9)), job("urgent", task(10), at=1, queue="b"))
    queues = files.capacity("open.xml"), files.capacity("capped.xml", root__a__maximum_capacity=60)
    simulation = simulate(trace, nodes=1, queues=queues)
    assert [(each.name, each.verdict, each.total_s) for each in simulation.runs[1].changes[:2]] == [
        ("b", "gains", (109, 10)),
        ("a", "loses", (100, 200)),
    ]
    verdict = "With capped in place of open, b gains (its mean job takes 10s, not 1m 49s), and a loses"
    simulate(trace).write(tmp_path / "out")
    simulation.write(tmp_path / "out")
    assert verdict in str(simulation)
    assert verdict in (tmp_path / "out" / "report.html").read_text()
    assert not (tmp_path / "out" / "jobs.csv").exists()
    assert [rows(tmp_path / "out" / name / "jobs.csv")[1]["end_s"] for name in ("open", "capped")] == ["110", "11"]


def test_queue_files_that_lack_the_traces_queue_are_not_called_alike(files):
    trace = files.write("jobs.csv", "queue,submit,duration\nlaptop,0,5\n")
    simulation = simulate(trace, queues=[EXAMPLE / "current.xml", EXAMPLE / "proposed.xml"])
    assert any(re.search("current does not have: laptop. It has root.*analysts", note) for note in simulation.notes)
    assert str(simulation).endswith("No job finishes with current or with proposed, so there is nothing to compare.")


def test_names_stay_text_and_the_page_fetches_nothing(files, tmp_path):
    name = '=cmd|"<script>\x1b[2J\n</script>'
    files.trace(job("first", task(10, 9)), job(name, queue=name, job_user=name), job(name, task(vcores=99), queue=name))
    files.write("nodes", "node,vcores\nn,10")
    shown = Mohair(tmp_path)("sim", "trace.json", "--nodes", "nodes", "--out", "out").stdout
    page = (tmp_path / "out" / "report.html").read_text()
    assert "\x1b" not in shown
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|https?:|\b(?:src|href)=|url\(", page)
    assert [rows(tmp_path / "out" / "jobs.csv")[1][key] for key in ("job", "user", "queue")] == [f"'{name}"] * 3


@pytest.mark.slow
def test_the_same_seed_gives_the_same_bytes(tmp_path):
    day = json.loads((EXAMPLE / "day.json").read_text()) | {"num_jobs": 15}
    (tmp_path / "day.json").write_text(json.dumps(day))
    options = [f"--queues={EXAMPLE / name}" for name in ("current.xml", "proposed.xml")]
    options += [f"--nodes={EXAMPLE / 'nodes.csv'}", "--like=hadoop", "--lose-nodes=4@9h"]

    def written(hash_seed, seed):
        out = tmp_path / f"{hash_seed}-{seed}"
        Mohair(tmp_path, PYTHONHASHSEED=hash_seed)("sim", "day.json", *options, "--seed", seed, "--out", str(out))
        return {path.relative_to(out): path.read_bytes() for path in out.rglob("*.*")}

    assert written("1", "5") == written("2", "5") != written("1", "6")


def test_an_input_is_never_overwritten(files, tmp_path):
    trace = files.write("jobs.csv", text := "submit,duration\n0,1\n")
    with pytest.raises(InputError, match="would be overwritten"):
        simulate(trace).write(tmp_path)
    assert trace.read_text() == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": 0}, "from 1 to 100,000 nodes"),
        ({"nodes": "absent"}, "cannot read absent"),
        ({"nodes": 2, "lose_nodes": [(3, 0)]}, "cannot lose 3 of 2 nodes"),
        ({"arrival_rate": float("nan")}, "arrival rate"),
        ({"lose_nodes": ["4@6h"]}, r"got `str` - at `lose_nodes\[0\]`"),
        ({"like": "slurm"}, "must be mohair or hadoop"),
        ({"columns": {"user": "x"}}, "is not a table"),
    ],
)
def test_a_wrong_argument_is_named(files, options, message):
    with pytest.raises(InputError, match=message):
        simulate(files.trace(job("j")), **options)
