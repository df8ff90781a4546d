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
