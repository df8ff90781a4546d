import json

import pytest

from mohair.model.errors import QueueRefusedError, YarnError
from mohair.model.resources import Resource
from mohair.scheduler.policies.capacity.amounts import divide
from mohair.scheduler.policies.capacity.mappings import choose, recreate_queue
from tests.config.queue_support import HALVES, applicant, capacity

V2 = "auto-queue-creation-v2"
TREE = "; ".join(
    [
        "root.queues=default,a,p,m",
        *(f"root.{name}.capacity=1w" for name in ("default", "a", "p", "m")),
        f"root.p.{V2}.enabled=true; root.m.auto-create-child-queue.enabled=true",
        "root.m.leaf-queue-template.capacity=60",
    ]
)


def placed(settings, root=None, **who):
    return choose(settings.queues, root or settings.queues.root, applicant(**who))


def in_json(*rules):
    listed = [{"type": "user", "matches": "*", **rule} for rule in rules]
    return f"mapping-rule-format=json; mapping-rule-json={json.dumps({'rules': listed})}"


def test_an_existing_queue_leaves_the_tree_as_it_is():
    settings = capacity(TREE)
    path, root = placed(settings, queue="a")
    assert (path, root is settings.queues.root) == ("root.a", True)


@pytest.mark.parametrize(
    ("queue", "message", "reported"),
    [
        ("nowhere", "unknown queue: nowhere. The queues are root.", None),
        ("a.x", "unknown queue: a.x", None),
        ("x", "ambiguous queue: x", None),
        ("a", "non-leaf queue : a", "root.a"),
    ],
)
def test_a_name_that_is_not_one_leaf(queue, message, reported):
    settings = capacity(HALVES, *(f"root.{name}.queues=x; root.{name}.x.capacity=100" for name in "ab"))
    with pytest.raises(QueueRefusedError, match=message) as refusal:
        placed(settings, queue=queue)
    assert refusal.value.queue == reported


@pytest.mark.parametrize(
    ("mappings", "who", "expected"),
    [
        ("queue-mappings=u:bob:default,g:staff:a", {}, "root.a"),
        ("queue-mappings=u:%user:%user,g:staff:a", {}, "root.default"),
        ("queue-mappings=u:alice:p.%user", {"queue": "a"}, "root.a"),
        ("queue-mappings=u:alice:p.%user; queue-mappings-override.enable=true", {"queue": "a"}, "root.p.alice"),
        ("queue-mappings=u:%user:p.%primary_group.%user", {"user": "a.b"}, "root.p.staff.a_dot_b"),
        ("queue-mappings=u:%user:%secondary_group", {"groups": ("p", "none", "a")}, "root.a"),
        ("yarn.scheduler.queue-placement-rules.app-name=job:a", {}, "root.a"),
        (in_json({"policy": "user"}, {"policy": "applicationName", "parentQueue": "root.p"}), {}, "root.p.job"),
        (in_json({"policy": "setDefaultQueue", "value": "a"}, {"policy": "defaultQueue"}), {}, "root.a"),
        (in_json({"policy": "user", "parentQueue": "p", "create": False}), {}, "root.default"),
    ],
)
def test_mappings(mappings, who, expected):
    path, root = placed(capacity(TREE, mappings), **who)
    assert (path, root.find(path).leaf) == (expected, True)


def test_a_rule_that_rejects_refuses_the_call():
    with pytest.raises(YarnError, match="rejected by a mapping rule") as refusal:
        placed(capacity(TREE, in_json({"policy": "reject"})))
    assert type(refusal.value) is YarnError


def test_created_queues_take_their_templates():
    settings = capacity(TREE, f"root.p.{V2}.parent-template.capacity=2w; root.p.*.{V2}.template.maximum-capacity=80")
    path, root = placed(settings, queue="root.p.team.x")
    team, x = root.find("root.p.team"), root.find(path)
    assert (team.dynamic, team.leaf, team.quotas[""].weight) == (True, False, 2)
    assert (x.dynamic, x.user_limit_factor, x.quotas[""].master_share, x.quotas[""].maximum_percent) == (
        True,
        -1,
        1,
        80,
    )
    assert recreate_queue(settings.queues, settings.queues.root, path) == root
    assert recreate_queue(settings.queues, root, "root.p.team.too.deep") is None
    assert recreate_queue(settings.queues, root, "root.a.x") is None


def test_creation_stops_at_the_limit():
    settings = capacity(TREE, f"root.p.{V2}.max-queues=1; queue-mappings=u:%user:p.%user")
    with pytest.raises(QueueRefusedError, match="limit of 1 queues"):
        placed(settings, placed(settings)[1], user="bob")


def test_the_older_template_is_only_for_mappings_and_gives_all_or_nothing():
    settings = capacity(TREE, "queue-mappings=u:%user:m.%user")
    _, root = placed(settings, placed(settings)[1], user="bob")
    amounts = divide(settings, root, "", Resource(40000, 40))
    assert [amounts[f"root.m.{user}"].guarantee.memory_mib for user in ("alice", "bob")] == [6000, 0]
    with pytest.raises(QueueRefusedError, match="prohibited"):
        placed(settings, root, queue="root.m.alice")
