"""`queues diff`: the effective changes, and whether a refresh would take them."""

import json

import pytest
from click.testing import CliRunner

from mohair.cli.queues import queues
from mohair.config.properties import as_xml
from mohair.config.queue_refresh import Running, refresh
from tests.config.queue_support import DOMINANT, HALVES, keys, read
from tests.config.refreshes import RICH, steps
from tests.config.test_replies import REPLY


@pytest.fixture
def diff(tmp_path):
    def run(old, new, *options):
        for name, text in ("old", old), ("new", new):
            (tmp_path / name).write_text(as_xml(text) if isinstance(text, dict) else text)
        return CliRunner().invoke(queues, ["diff", str(tmp_path / "old"), str(tmp_path / "new"), "--nodes=1", *options])

    return run


def changes(result):
    return [tuple(each.values()) for each in json.loads(result.stdout)["changes"]]


def fair(inside):
    return f"<allocations>{inside}</allocations>"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("root.queues=b,a; root.a.capacity=2w; root.b.capacity=2w; root.a.user-limit-factor=1.0", []),
        ("user-limit-factor=2; root.b.user-limit-factor=1", [("root.a", "user factor", "1", "2")]),
        ("root.a.maximum-capacity=75", [("root.a", "maximum", "100 GiB", "75 GiB")]),
        ("root.b.acl_submit_applications=ann ops", [("root.b", "submitters", "as its parent", "ann, group ops")]),
        ("user.ann.max-parallel-apps=2", [("", "running applications for each user (ann)", "none", "2")]),
        (
            "root.a.accessible-node-labels.gpu.capacity=100",
            [
                ("root.a", "guarantee on gpu", "none", "200 GiB"),
                ("root.a", "maximum on gpu", "none", "200 GiB"),
                ("root.a", "master limit on gpu", "none", "10%"),
                ("root.a", "applications", "5000", "10000"),
            ],
        ),
    ],
)
def test_only_effective_changes_are_listed(diff, change, expected):
    result = diff(keys(HALVES), keys(HALVES, change), "--json", "--label=gpu=2")
    assert sorted(changes(result)) == sorted(expected)
    assert result.exit_code == 0


def test_fair_queues_are_compared_by_their_shares(diff):
    old = fair('<queue name="a"/><queue name="b"/><queue name="c"/>')
    result = diff(old, fair('<pool name="a"><weight>3</weight></pool><queue name="b"/>'), "--json")
    assert {("root.b", "steady share", "33.3%", "25%"), ("root.c", "kind", "leaf", "none")} < set(changes(result))
    assert json.loads(result.stdout)["refresh"]["caveats"] == ["root.c goes only once it has no applications"]


def test_a_refusal_exits_1_with_the_remedy_and_a_file_that_does_not_load_is_an_error(diff):
    result = diff(keys(HALVES), keys("root.queues=a; root.a.capacity=100"))
    assert result.exit_code == 1
    assert "would refuse it:\n  root.b cannot be removed while it is running; first refresh with" in result.stdout
    assert "needs a restart" in diff(keys(HALVES), fair("")).stdout
    assert "sum to 110" in str(diff(keys(HALVES), keys(HALVES, "root.a.capacity=60")).exception)


def test_what_a_reply_lacks_is_named_and_not_compared(diff):
    result = diff(REPLY, RICH | keys("queue-mappings=u:ann:etl; root.one.max-parallel-apps=4"), "--json")
    assert changes(result) == [("root.one", "running applications", "1", "4")]
    assert "placement rules" in json.loads(result.stdout)["not_compared"]


def test_the_verdicts_are_those_that_hadoop_gave():
    for old, new, refusal in steps():
        refusals = refresh(read(old)[0], read(new)[0], new, Running(labels=frozenset())).refusals
        assert refusal in refusals[0] if refusal else not refusals


def test_what_a_refresh_leaves_as_it_was_is_said():
    old, new = keys(HALVES, "root.a.state=STOPPED"), keys(HALVES, DOMINANT)
    stays, calculator = refresh(read(old)[0], read(new)[0], new).caveats
    assert "root.a stays stopped" in stays
    assert "calculator" in calculator
    new = keys("root.queues=b; root.b.capacity=100")
    assert (
        "still has applications"
        in refresh(read(old)[0], read(new)[0], new, Running(draining=frozenset(["root.a"]))).refusals[0]
    )


@pytest.mark.slow
def test_one_file_is_compared_with_a_running_mohair(own_mohair, tmp_path):
    (tmp_path / "halves.xml").write_text(as_xml(keys(HALVES)))
    (tmp_path / "only.xml").write_text(as_xml(keys("root.queues=b; root.b.capacity=100")))
    assert ["root.a", "kind", "none", "leaf"] in [
        list(each.values()) for each in own_mohair.json("queues", "diff", "halves.xml")["changes"]
    ]
    own_mohair("queues", "apply", "halves.xml")
    assert own_mohair.json("queues", "diff", "halves.xml")["changes"] == []
    found = own_mohair.json("queues", "diff", "only.xml")
    assert (found["refresh"]["takes"], found["apply"]["takes"]) == (False, True)
    own_mohair("run", "--detach", "--queue", "a", "sleep", "300")
    assert "root.a has unfinished applications" in own_mohair("queues", "diff", "only.xml", code=1).stdout
    own_mohair("queues", "apply", "only.xml", code=2)
