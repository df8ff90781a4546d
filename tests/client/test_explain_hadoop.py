"""Reasons drawn from Hadoop's figures."""

import pytest
from msgspec.structs import replace

from mohair.client import (
    ApplicationId,
    ApplicationReport,
    ApplicationState,
    AskKey,
    NodeId,
    NodeReport,
    NodeState,
    QueueReport,
    Resource,
)
from mohair.client.explain_hadoop import explain, with_amounts
from mohair.model.requests import Ask

REPORT = ApplicationReport(
    id=ApplicationId(1, 1), name="", user="ann", queue="small", type="", state=ApplicationState.RUNNING
)
NODES = [
    NodeReport(
        id=NodeId("host", 1),
        state=NodeState.RUNNING,
        rack="",
        container_count=1,
        http_address="",
        capacity=Resource(8192, 8),
        used=Resource(5120, 1),
    )
]


def tree(maximum):
    small = QueueReport(name="small", path="root.small", capacity=0.25, maximum_capacity=maximum, used_capacity=0)
    root = QueueReport(name="root", path="root", capacity=1, maximum_capacity=1, used_capacity=0, children=(small,))
    return with_amounts(root, NODES)


@pytest.mark.parametrize(
    ("mib", "options", "maximum", "words"),
    [
        (1024, {"label": "gpu"}, 1, "No node labelled gpu is running."),
        (9216, {}, 1, "the largest has 8 GiB."),
        (3072, {}, 0.25, "root.small past its maximum of 2 GiB."),
        (4096, {}, 1, "the most is 3 GiB."),
        (1024, {"relax_locality": False}, 1, "only on the nodes that it has named."),
        (1024, {}, 0.5, "root.small is using 0 MiB, of a share of 2 GiB and a maximum of 4 GiB."),
    ],
)
def test_the_first_obstacle_is_named(mib, options, maximum, words):
    assert words in explain(REPORT, [Ask(AskKey(), Resource(mib, 1), 2, **options)], tree(maximum), NODES, [])


@pytest.mark.parametrize("queue", ["small", "root.small", "root.team.small", "team.small"])
def test_the_queue_is_found_by_any_of_its_names(queue):
    small = tree(1).children[0]
    team = replace(small, name="team", path="root.team", children=(replace(small, path="root.team.small"),))
    root = replace(tree(1), children=(team, small))
    words = explain(replace(REPORT, queue=queue), [Ask(AskKey(), Resource(1024, 1), 1)], root, NODES, [])
    assert ("root.team.small" if "team" in queue else "root.small") + " is using" in words


def test_one_that_asks_for_nothing_is_not_waiting():
    assert explain(REPORT, [], tree(1), NODES, []) == ""
