"""A call that is refused leaves the scheduler as it was, without the queues that a rule would have created for it."""

import pytest

from mohair.model.errors import YarnError
from mohair.model.ids import NodeId
from mohair.model.queues import PlacementRequest
from mohair.model.requests import Ask, AskKey, Launch
from mohair.model.resources import Resource
from mohair.scheduler.validate import validate
from tests.manager.world import ask
from tests.scheduler.cluster import Cluster
from tests.scheduler.policies import capacity, read

CLOSED = "<aclSubmitApps>ann</aclSubmitApps><aclAdministerApps>ops</aclAdministerApps>"
CREATING = {
    "fair": read("fair", {}, f"<allocations><queue name='root'>{CLOSED}<queue name='a'/></queue></allocations>"),
    "capacity": capacity(
        {
            "yarn.acl.enable": "true",
            "yarn.node-labels.enabled": "true",
            "root.acl_submit_applications": "ann",
            "root.acl_administer_queue": "ops",
            "root.a.capacity": "1w",
            "root.b.capacity": "1w",
            "root.auto-queue-creation-v2.enabled": "true",
        }
    ),
}
REFUSALS = {
    "size": {"master": Launch("true"), "master_size": Resource(1 << 30, 1)},
    "acl": {"user": "bob"},
    "label": {"label": "absent"},
    "gang": {"worker_size": Resource(8192, 1), "gang_size": 3},
    "tag": {"tags": ("mohair.gang=many",)},
}
creating = pytest.mark.parametrize("settings", CREATING.values(), ids=CREATING)


def with_a_waiting_gang(settings):
    cluster = Cluster(settings, nodes=2)
    cluster.ask(cluster.admit("a"), ask(2))
    cluster.ask(app := cluster.admit("a"), ask(2, 7680, gang="all"))
    assert cluster.scheduler.tree.partitions[""].gang_reservations
    return cluster, app


def state_of(scheduler):
    validate(scheduler)
    queues = [each for queue in scheduler.tree.queues.values() for each in queue.partitions.values()]
    members = [(queue, list(queue.apps), list(queue.users)) for queue in queues]
    return scheduler.policy.root, scheduler.report(), members, scheduler.tree.partitions[""].gang_reservations


@creating
@pytest.mark.parametrize("queue", ["a", "root.new", "root.team.new"])
@pytest.mark.parametrize("submission", REFUSALS.values(), ids=REFUSALS)
def test_a_refused_submission_changes_nothing(settings, queue, submission):
    cluster, _ = with_a_waiting_gang(settings)
    before = state_of(cluster.scheduler)
    with pytest.raises(YarnError):
        cluster.admit(queue, **submission)
    assert state_of(cluster.scheduler) == before
    assert cluster.admit(queue).queue.spec.path in cluster.scheduler.tree.queues


def test_a_queue_that_may_hold_no_application_is_not_created():
    creates = {"root.auto-queue-creation-v2.enabled": "true", "root.a.capacity": "1w", "root.b.capacity": "1w"}
    cluster = Cluster(capacity(creates | {"root.auto-queue-creation-v2.template.maximum-applications": 0}))
    with pytest.raises(YarnError, match="maximum-applications"):
        cluster.admit("root.new")
    assert list(cluster.scheduler.tree.queues) == ["root", "root.a", "root.b"]


@creating
def test_a_refused_move_changes_nothing(settings):
    cluster, app = with_a_waiting_gang(settings)
    cluster.admit("root.other")
    cluster.scheduler.place()
    before = state_of(cluster.scheduler)
    for queue in ("root.new", "root"):
        with pytest.raises(YarnError):
            cluster.scheduler.move(app, [], queue, "ann", ())
        assert state_of(cluster.scheduler) == before


def test_a_refused_gang_leaves_its_application_out_of_the_partition():
    cluster = Cluster(CREATING["capacity"])
    cluster.scheduler.add_node(NodeId("red", 1), "/r", Resource(8192, 8), "red")
    app = cluster.admit("a")
    before = state_of(cluster.scheduler)
    with pytest.raises(YarnError, match="never fit"):
        cluster.ask(app, Ask(AskKey(gang="all"), Resource(8192, 1), 2, label="red"))
    assert state_of(cluster.scheduler) == before


@creating
def test_a_retracted_submission_takes_with_it_only_the_queues_that_nobody_else_used(settings):
    cluster = Cluster(settings)
    scheduler = cluster.scheduler
    scheduler.remove(cluster.admit("root.team.used"))
    before = state_of(scheduler)
    apps = [cluster.admit(queue) for queue in ("root.team.used", "root.team.new", "root.x.new", "root.x.new")]
    for app in apps:
        assert app.queue.spec.path in scheduler.tree.queues
        scheduler.retract(app)
    assert state_of(scheduler) == before


@creating
def test_asking_where_an_application_would_go_creates_no_queue(settings):
    scheduler = Cluster(settings).scheduler
    before = state_of(scheduler)
    for user, allowed in (("ann", True), ("ops", True), ("bob", False)):
        applicant = PlacementRequest(id="", user=user, groups=(), queue="root.team.new")
        assert scheduler.route(applicant) == ("root.team.new", allowed)
    assert [acl.allows("ops", ()) for acl in scheduler.admin_acls("root.team.new")] == [True]
    assert state_of(scheduler) == before
