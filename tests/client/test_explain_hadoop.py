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
from mohair.client.explain_hadoop import Cluster, explain, with_amounts
from mohair.client.hadoop_limits import read_activities, read_limits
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
    assert words in explain(REPORT, [Ask(AskKey(), Resource(mib, 1), 2, **options)], Cluster(tree(maximum), NODES))


@pytest.mark.parametrize("queue", ["small", "root.small", "root.team.small", "team.small"])
def test_the_queue_is_found_by_any_of_its_names(queue):
    small = tree(1).children[0]
    team = replace(small, name="team", path="root.team", children=(replace(small, path="root.team.small"),))
    root = replace(tree(1), children=(team, small))
    words = explain(replace(REPORT, queue=queue), [Ask(AskKey(), Resource(1024, 1), 1)], Cluster(root, NODES))
    assert ("root.team.small" if "team" in queue else "root.small") + " is using" in words


def test_one_that_asks_for_nothing_is_not_waiting():
    assert explain(REPORT, [], Cluster(tree(1), NODES)) == ""


ASK = Ask(AskKey(), Resource(1024, 1), 1)
WAITING = replace(REPORT, id=ApplicationId(1, 9), state=ApplicationState.ACCEPTED)
OTHERS = [
    replace(REPORT, id=ApplicationId(1, number), user=user, queue=queue, used=Resource(1024, 1))
    for number, user, queue in ((2, "ann", "small"), (3, "bob", "small"), (4, "ann", "large"))
]


def limits(limit_mib=2048, pending=0, **fields):
    amounts = {"resourcesUsed": 2048, "userResourceLimit": limit_mib}
    each = {name: {"memory": mib, "vCores": 1} for name, mib in amounts.items()}
    each |= {"numActiveApplications": 1, "numPendingApplications": pending}
    leaf = {"queueName": "small", "numActiveApplications": 2, "minEffectiveCapacity": {"memory": 2048, "vCores": 2}}
    leaf |= {"users": {"user": [{"username": name, **each} for name in ("ann", "bob")]}} | fields
    return read_limits({"scheduler": {"schedulerInfo": {"type": "capacityScheduler", "queues": {"queue": [leaf]}}}})


def said(report, ask=ASK, known=None, maximum=1, activities=()):
    """The explanation, and the numbers of the applications that it names."""
    small = replace(tree(maximum).children[0], used=Resource(2048))
    root = replace(tree(1), children=(small, replace(small, name="large", path="root.large")))
    words = explain(report, [ask], Cluster(root, NODES, [report, *OTHERS], known or {}), activities)
    return words, [number for number in (1, 2, 3, 4, 9) if str(ApplicationId(1, number)) in words]


@pytest.mark.parametrize(
    ("report", "options", "words", "named"),
    [
        (REPORT, {"known": limits(1024, userLimitFactor=0.5)}, "limit of 1 GiB: its user-limit-factor is 0.5", [2]),
        (REPORT, {"known": limits(1024, userLimit=50)}, "its minimum-user-limit-percent is 50", [2, 3]),
        (REPORT, {"known": limits()}, "granted within seconds", []),
        (REPORT, {"known": limits(), "activities": ["Queue hits user max-capacity limit"]}, "the user limit", [2]),
        (REPORT, {"known": limits(), "activities": ["Node is blacklisted"]}, "over: Node is blacklisted", []),
        (WAITING, {"known": limits(numApplications=3, maxParallelApps=2)}, "its max-parallel-apps of 2", [2, 3]),
        (WAITING, {"known": limits(numApplications=3)}, "the user ann runs as many", [2, 4]),
        (WAITING, {"known": limits(numApplications=2, maxParallelApps=2)}, "its master's container", []),
        (replace(REPORT, unmanaged=True), {"known": limits(pending=1)}, "all that masters may", [2, 3]),
        (REPORT, {"maximum": 0.25}, "past its maximum", [2, 3]),
        (replace(REPORT, used=Resource(1024)), {"ask": replace(ASK, size=Resource(4096))}, "that much free", [2, 3, 4]),
        (REPORT, {"ask": replace(ASK, size=Resource(9999))}, "No node is that large", []),
        (replace(WAITING, diagnostics="Queue's AM resource limit exceeded."), {}, "all that masters may", [2, 3]),
        (replace(WAITING, diagnostics="User's AM resource limit exceeded."), {}, "masters of ann", [2]),
        (
            replace(
                WAITING, diagnostics='The queue "root.small" has reached the maximum limit of runnable applications'
            ),
            {},
            "root.small runs as many applications as maxRunningApps",
            [2, 3],
        ),
    ],
)
def test_the_limit_is_named_with_only_those_whose_end_would_help(report, options, words, named):
    found, numbers = said(report, **options)
    assert words in found
    assert numbers == named


def test_the_schedulers_words_are_found_at_any_depth():
    rounds = [{"children": [{"children": {"diagnostic": "Node is\nblacklisted"}}]}, {"diagnostic": "Older"}]
    assert read_activities({"appActivities": {"allocations": rounds}}) == ["Node is blacklisted"]
    assert read_activities({"appActivities": {"diagnostic": "waiting for display"}}) == []
