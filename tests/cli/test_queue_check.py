import json
import re

import pytest
from click.testing import CliRunner

from mohair.cli.queue_check import check
from mohair.config.properties import as_xml
from tests.config.queue_support import CORPUS, HALVES, VERDICTS, keys, needs_corpus
from tests.support import Mohair

ABOUT = ("needs", "with_needs", "converted")


def verdict(path, *arguments):
    return json.loads(CliRunner().invoke(check, [str(path), "--json", *arguments]).stdout)


def as_options(values):
    return [f"--set={key}={value}" for key, value in values.items()]


def comparable(value):
    """Errors are in our own words."""
    if not isinstance(value, dict):
        return value
    return "error" if "error" in value else {key: comparable(each) for key, each in value.items()}


@needs_corpus
@pytest.mark.parametrize("name", VERDICTS)
def test_real_files_get_hadoops_verdict_and_figures(name):
    expected = {key: value for key, value in VERDICTS[name].items() if key not in ABOUT}
    added = re.findall(r"root\.\S+=\S+", VERDICTS[name].get("needs", ""))
    found = verdict(CORPUS / name, *as_options(keys(*added)))
    if expected["loads"]:
        assert comparable({key: found.get(key) for key in expected}) == comparable(expected)
    else:
        assert re.search(r", line \d+: .*; ", found["error"])


@needs_corpus
@pytest.mark.parametrize(
    ("name", "faulty"),
    [
        ("capacity/hdp-label-minus-one.xml", r"<name>[^<]*accessible-node-labels\.default\.[^<]*</name>"),
        ("fair/default-fifo-broken.xml", "<defaultQueueSchedulingPolicy>.*</defaultQueueSchedulingPolicy>"),
    ],
)
def test_the_fix_that_is_named_works(name, faulty, tmp_path):
    (tmp_path / "file").write_text(re.sub(faulty, "<name>other</name>", (CORPUS / name).read_text()))
    assert verdict(tmp_path / "file")["queues"] == VERDICTS[name]["repaired_queues"]


def test_the_tree_is_drawn_and_a_refusal_exits_2(tmp_path):
    mohair, file = Mohair(tmp_path, MOHAIR_HOME=str(tmp_path / "home"), PYTHONIOENCODING="utf-8"), tmp_path / "q.xml"
    file.write_text(as_xml(keys(HALVES, "root.a.capacity=70; root.b.capacity=30")))
    result = mohair("queues", "check", "q.xml", "--nodes", "5", "--node-memory", "8GiB", "--node-vcores", "4")
    assert re.search(r"└─ b +12 GiB, 6 vcores +40 GiB, 20 vcores +3000 +4 GiB", result.stdout)
    assert "root.a is 28671 MiB, not 28672" in result.stderr
    file.write_text(as_xml(keys(HALVES, "root.a.capacity=70")))
    assert "q.xml, line 3: the queues under root have" in mohair("queues", "check", "q.xml", code=2).stderr
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("inside", "warning"),
    [
        ("<maxResources>memory-mb=4096</maxResources>", "maximum of 0 vcores"),
        (
            "<minResources>1mb,1vcores</minResources><minSharePreemptionTimeout>1</minSharePreemptionTimeout>",
            "overshoots",
        ),
    ],
)
def test_quirks_of_a_fair_queue_are_warned_of(tmp_path, inside, warning):
    (tmp_path / "file").write_text(f'<allocations><queue name="a">{inside}</queue></allocations>')
    (found,) = verdict(tmp_path / "file")["warnings"]
    assert warning in found


def test_a_site_file_loads_and_a_bad_value_holds_its_own_error(tmp_path):
    values = {"yarn.resourcemanager.hostname": "rm.example.com", "yarn.nodemanager.resource.memory-mb": "${size}"}
    (file := tmp_path / "yarn-site.xml").write_text(as_xml(values))
    found = verdict(file)
    assert (found["loads"], found["resource_managers"][""]["admin.address"]) == (True, "rm.example.com:8033")
    assert "not a whole number" in found["node_mb"]["error"]
    assert verdict(file, "--set=size=4096")["node_mb"] == 4096


@pytest.mark.parametrize("delay", [0, 40])
def test_the_quirk_of_strict_racks_is_a_note_while_it_applies(tmp_path, delay):
    (tmp_path / "q.xml").write_text(as_xml(keys(HALVES, f"node-locality-delay={delay}")))
    assert ["rack" in note for note in verdict(tmp_path / "q.xml")["notes"]] == ([True] if delay else [])


ZERO = "root.queues=default,b; root.default.capacity=0; root.b.capacity=100"
GPU_ONLY = f"{ZERO}; root.default.accessible-node-labels.gpu.capacity=100"


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (ZERO, "root.default has no capacity, so it rejects every application"),
        (f"{ZERO}; root.default.maximum-applications=9", "root.default has no capacity, where applications go"),
        (GPU_ONLY, "root.default has no capacity, where applications go"),
        (f"{GPU_ONLY}; root.default.default-node-label-expression=gpu", None),
        (f"{ZERO}; root.default.state=STOPPED", None),
        (f"{HALVES}; maximum-am-resource-percent=50", "is 50, and is a fraction, in which 1 is everything; write 0.5"),
        (f"{HALVES}; root.a.maximum-am-resource-percent=0", "one application at a time"),
        (f"{HALVES}; root.a.user-limit-factor=0", "at most one container"),
        (f"{HALVES}; root.a.user-limit-factor=-1; root.b.maximum-capacity=-1; maximum-am-resource-percent=1", None),
        (f"{HALVES}; root.a.minimum-user-limit-percent=0.25", "write 25"),
        (f"{HALVES}; root.a.maximum-capacity=25", "a maximum below its guarantee"),
        (f"{HALVES}; root.a.maximum-capacity=0", "a maximum of 0"),
        (f"{HALVES}; root.a.max-parallel-apps=0", "no application ever starts"),
        (f"{HALVES}; root.a.maximum-applications=0", "may hold 0 applications"),
        (f"{HALVES}; root.a.maximum-allocation-mb=8", "allows no container"),
        (f"{HALVES}; root.a.default-node-label-expression=gpu", "no capacity for its default label gpu"),
        (f"{HALVES}; root.a.accessible-node-labels=x; root.a.accessible-node-labels.y.capacity=100", "may not use it"),
        ('<queue name="a"><maxAMShare>50</maxAMShare></queue>', "write 0.5"),
        ('<queue name="a"><maxResources>64 mb, 8 vcores</maxResources></queue>', "counts memory in MiB"),
        ("<queueMaxAppsDefault>0</queueMaxAppsDefault>", "nothing runs"),
        ('<queue name="a"><maxRunningApps>0</maxRunningApps><maxAMShare>-1</maxAMShare></queue>', None),
    ],
)
def test_values_that_cannot_be_meant_are_warned_of(tmp_path, text, warning):
    (tmp_path / "q").write_text(f"<allocations>{text}</allocations>" if text[0] == "<" else as_xml(keys(text)))
    assert [warning in each for each in verdict(tmp_path / "q")["warnings"]] == ([True] if warning else [])


def test_each_label_has_its_figures(tmp_path):
    (tmp_path / "q").write_text(as_xml(keys(GPU_ONLY, "root.b.accessible-node-labels= ")))
    (label, rows), *others = verdict(tmp_path / "q", "--label=gpu=2")["by_label"].items()
    assert (label, list(rows), others) == ("gpu", ["root", "root.default"], [])
    assert rows["root.default"]["guaranteed_mb"] == 2 * 100 * 1024


@pytest.mark.parametrize(
    ("arguments", "code"),
    [("good odd", 0), ("good --strict", 0), ("odd good --strict", 1), ("bad odd --strict", 2), ("missing good", 2)],
)
def test_every_file_is_checked_and_the_worst_gives_the_exit_code(tmp_path, monkeypatch, arguments, code):
    monkeypatch.chdir(tmp_path)
    truncated = "root.a.capacity=70; root.b.capacity=30"
    for name, change in {"good": truncated, "odd": "user-limit-factor=0", "bad": "root.a.capacity=1"}.items():
        (tmp_path / name).write_text(as_xml(keys(HALVES, change)))
    assert CliRunner().invoke(check, arguments.split()).exit_code == code
    found = verdict("bad", "good")
    assert [(each["file"], each["loads"]) for each in found] == [("bad", False), ("good", True)]
