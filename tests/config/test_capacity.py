import pytest

from mohair.config.queues import CLASS
from mohair.model.errors import InputError
from mohair.model.queues import Acl, CapacityPreemption
from mohair.model.resources import GPU, Resource
from mohair.model.settings import SchedulerSettings
from tests.config.queue_support import DOMINANT, HALVES, capacity, keys, read

NESTED = f"{HALVES}; root.a.queues=x; root.a.x.capacity=100"


def test_the_three_ways_to_have_no_queue_file():
    assert read({})[0] == SchedulerSettings()
    fifo = read({CLASS: "FifoScheduler"})[0]
    assert (fifo.queues, fifo.queue, fifo.master_share, fifo.minimum) == (None, None, 1, Resource(1024, 1))
    assert [queue.path for queue in read({CLASS: "CapacityScheduler"})[0].queues.root.walk()] == [
        "root",
        "root.default",
    ]


def test_some_settings_pass_down_the_tree_and_some_do_not():
    root = capacity(
        NESTED,
        "root.a.state=stopped; root.a.disable_preemption=true; root.a.maximum-allocation-mb=2048",
        "root.a.accessible-node-labels=gpu; root.a.user-limit-factor=5; user-limit-factor=2",
        "root.a.acl_submit_applications=ann,bo ops; root.ordering-policy=priority-utilization",
    ).queues.root
    a, x = root.find("root.a"), root.find("root.a.x")
    assert (x.stopped, x.preemptable, x.maximum_allocation, x.labels) == (True, False, Resource(2048, 4), {"gpu"})
    assert (x.user_limit_factor, x.ordering, a.ordering) == (2, "fifo", "priority-utilization")
    assert (root.submit_acl, x.submit_acl) == (Acl(everyone=True), Acl())
    assert a.submit_acl == Acl(users=frozenset({"ann", "bo"}), groups=frozenset({"ops"}))


def test_resource_types_preemption_and_user_limits_are_read():
    settings = capacity(
        HALVES,
        DOMINANT,
        f"yarn.resource-types={GPU},disk; yarn.resource-types.disk.units=Gi",
        "yarn.resource-types.disk.maximum-allocation=9",
        "yarn.resourcemanager.scheduler.monitor.enable=true; mohair.node-labels.shared=spot",
        "yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill=0",
        "user.max-parallel-apps=3; user.a.b.max-parallel-apps=1; root.a.maximum-allocation=memory=2G,vcores=2,disk=1",
    )
    assert (settings.resource_types, settings.maximum.named) == ({GPU: "", "disk": "Gi"}, (("disk", 9),))
    assert (settings.queues.preemption, settings.shared_labels) == (CapacityPreemption(warning_ms=0), {"spot"})
    assert settings.queues.user_max_running_apps == {None: 3, "a.b": 1}
    a = settings.queues.root.find("root.a")
    assert (a.maximum_allocation, a.barred_resources) == (Resource(2048, 2, (("disk", 1),)), {GPU})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("root.a.capacity=49.9", r"sum to 99.9 \(a 49.9, b 50\); make them add up to 100"),
        ("root.a.capacity=50%", "not a capacity"),
        ("root.reservable=true", "only a leaf can be reserved; remove the setting$"),
        ("root.a.capacity=1w", "mix percentages and weights"),
        ("root.a.capacity=[memory=4.5Gi]", "not an amount"),
        ("root.a.capacity=0; root.b.capacity=100; root.a.queues=x; root.a.x.capacity=100", "parent has none"),
        ("root.gone.accessible-node-labels.x.capacity=100", "for the label x"),
        ("root.state=STOPPED; root.a.state=RUNNING", "parent root is STOPPED"),
        ("root.a.state=RUNNING ", "no blanks"),
        ("root.ordering-policy=fair", "is a parent"),
        ("root.a.maximum-allocation-mb=9000", "over the cluster's maximum"),
        ("root.a.accessible-node-labels=x; root.a.default-node-label-expression=y", "no access to y"),
        ("root.user-settings.u.weight=2", "must be from 0 to 100 /"),
        ("queue-mappings=u:ann:c", "no queue is named c"),
        ("queue-mappings=u:%user:a.%user", "root.a is a leaf"),
        ("queue-mappings=ann:a", "not a mapping"),
        ('mapping-rule-format=json; mapping-rule-json={"rules": [{}]}', "missing required field"),
        ("root.maximum-application-lifetime=1; root.a.default-application-lifetime=2", "over the maximum"),
        ("yarn.resource-types=disk", "counts only memory"),
        ("yarn.resource-types=vcores", "built in"),
    ],
)
def test_what_hadoop_refuses_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        capacity(HALVES, change)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ("root.a.x.maximum-capasity=5", "did you mean maximum-capacity?"),
        ("root.a.xx.capacity=5", "root.a.xx, which does not exist"),
        ("root.a.user-limit-factor=5", "leaves do not inherit this"),
        ("b.capacity=5", "start with its full path, root.b"),
        ("root.b.node-locality-delay=5", "of the whole scheduler"),
        ("root.b.acl_submit_reservations=ann", "no effect on Mohair"),
        ("workflow-priority-mappings=etl:root.a:3", "has no effect unless"),
        ("root.b.disable_preemption=yes", "stays false"),
        (
            "root.b.auto-queue-creation-v2.enabled=true; root.b.auto-queue-creation-v2.template.state=x",
            "The file loads",
        ),
    ],
)
def test_what_is_odd_loads_with_a_warning(change, warning):
    (found,) = set(read(keys(NESTED, change))[1])
    assert warning in found


def test_a_sum_that_is_nearly_right_loads_in_silence():
    assert read(keys(HALVES, "root.a.capacity=49.96"))[1] == []
