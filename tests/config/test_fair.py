import pytest

from mohair.model.errors import InputError
from mohair.model.queues import Acl, FairPreemption
from mohair.model.resources import Resource
from tests.config.queue_support import fair, read


def rules(inside):
    return f"<queuePlacementPolicy>{inside}</queuePlacementPolicy>"


def test_a_queue_has_the_files_defaults_and_what_it_inherits():
    queues = fair(
        """<queueMaxAppsDefault>7</queueMaxAppsDefault><userMaxAppsDefault>2</userMaxAppsDefault>
        <user name="ann"><maxRunningApps>5</maxRunningApps></user>
        <defaultFairSharePreemptionTimeout>9</defaultFairSharePreemptionTimeout>
        <pool name="p"><weight>3</weight><allowPreemptionFrom>false</allowPreemptionFrom>
          <maxContainerAllocation>99999 mb, 2 vcores</maxContainerAllocation>
          <queue name="x"><maxAMShare>-1.0</maxAMShare><aclSubmitApps> ops</aclSubmitApps></queue></pool>"""
    ).queues
    x = queues.root.find("root.p.x")
    assert (x.weight, x.max_running_apps, x.master_share, x.preemptable) == (1, 7, None, False)
    assert (x.fair_share_timeout_ms, x.min_share_timeout_ms, x.maximum_allocation) == (9000, None, Resource(8192, 2))
    assert (queues.root.admin_acl, x.submit_acl) == (Acl(everyone=True), Acl(groups=frozenset({"ops"})))
    assert queues.user_max_running_apps == {None: 2, "ann": 5}


def test_the_site_file_sets_increments_and_preemption():
    settings = fair("", "yarn.resource-types.memory-mb.increment-allocation=2Gi; yarn.scheduler.fair.preemption=true")
    assert (settings.increment, settings.queues.reservation_threshold) == (Resource(2048, 1), Resource(4096, 2))
    assert (settings.counts_vcores, settings.queues.preemption) == (True, FairPreemption())


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        ('\n<queue name="a.b"/>', "fair-scheduler.xml, line 2: <queue> has the name 'a.b'"),
        ('<queue name="root"/><queue name="a"/>', "move them inside it"),
        ('<queue name="a" type="parent"><maxAMShare>1</maxAMShare></queue>', "only for leaves"),
        ('<queue name="a"><aclSubmitApps/></queue>', "one space for nobody"),
        ('<queue name="a"><maxResources>1 gb, 1 vcores</maxResources></queue>', "no amount in mb"),
        ('<queue name="a"><maxResources>memory-mb=5%, vcores=1</maxResources></queue>', "all must be"),
        ('<queue name="a"><minResources>gpu=1</minResources></queue>', "'gpu' is not a resource"),
        ("<defaultQueueSchedulingPolicy>fifo</defaultQueueSchedulingPolicy>", "apply to parents too"),
        (rules(""), "is empty"),
        (rules('<rule name="user"/><rule name="default"/>'), "never be reached"),
        (rules('<rule name="specified"/>'), "may place nothing"),
        (rules('<rule name="nestedUserQueue"/>'), "no rule inside"),
        (rules('<rule name="nestedUserQueue"><rule name="user"/></rule>'), "cannot pick the parent"),
    ],
)
def test_what_hadoop_refuses_is_refused(inside, message):
    with pytest.raises(InputError, match=message):
        fair(inside)


@pytest.mark.parametrize(
    ("inside", "warning"),
    [
        ("<wieght>2</wieght>", "did you mean weight?"),
        ("<userMaxAppsDefault>2</userMaxAppsDefault>", "belongs directly under <allocations>"),
        ("<minResources>50%</minResources>", "because it is a percentage"),
        ("<schedulingPolicy>drf</schedulingPolicy>", "Hadoop never creates it"),
        ('<schedulingPolicy>fifo</schedulingPolicy><queue name="x"/>', "Hadoop drops the queues under it"),
    ],
)
def test_what_is_odd_loads_with_a_warning(inside, warning):
    settings, (found,) = read({}, f'<allocations><queue name="a">{inside}</queue></allocations>')
    assert warning in found
    assert settings.queues.root.find("root.a")
