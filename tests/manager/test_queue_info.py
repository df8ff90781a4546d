"""The figures in reports that only Hadoop's clients read."""

import asyncio
import contextlib

from mohair.client import Resource
from mohair.client.cluster import AsyncClusterClient
from mohair.testing import YarnCluster
from mohair.wire import calls, pb
from mohair.wire.convert import basics
from tests.support import SMALL_NODE, Master, until
from tests.web.support import QUEUES

ALLOCATIONS = """<allocations>
  <queue name="a">
    <weight>3</weight><minResources>1024 mb, 1 vcores</minResources><maxRunningApps>7</maxRunningApps>
  </queue>
  <queue name="default"/>
</allocations>"""


def call(cluster, method, request):
    async def once():
        async with AsyncClusterClient(cluster.conf_dir) as client:
            return await client._channel.call(method, request)

    return asyncio.run(once())


def queue(cluster, name):
    return call(cluster, calls.QUEUE, pb.GetQueueInfoRequestProto(queueName=name, includeChildQueues=True)).queueInfo


def test_capacity_gives_what_is_reserved_and_its_configuration():
    with (
        YarnCluster(nodes=2, settings=SMALL_NODE | QUEUES) as cluster,
        cluster.client() as client,
        contextlib.closing(Master(client)) as master,
    ):
        large = Resource(5120, 1)
        master.obtain(large)
        master.obtain(large)
        master.manager.ask(large)
        master.manager.allocate()
        until(lambda: queue(cluster, "default").queueStatistics.reservedContainers)
        figures = queue(cluster, "default").queueStatistics
        assert (figures.reservedMemoryMB, figures.reservedVCores, figures.numActiveUsers) == (5120, 1, 1)
        assert (figures.allocatedMemoryMB, figures.pendingMemoryMB) == (10240, 5120)
        assert queue(cluster, "root").queueStatistics.numActiveUsers == 0
        request = pb.GetApplicationReportRequestProto(application_id=basics.application_id(master.application))
        usage = call(cluster, calls.APPLICATION, request).application_report.app_resource_Usage
        assert usage.num_reserved_containers == 1
        assert (usage.reserved_resources.memory, usage.needed_resources.memory) == (5120, 15360)

        (entry,) = queue(cluster, "root.team.other").queueConfigurationsMap
        own = entry.queueConfigurations
        assert (entry.partitionName, own.capacity, own.absoluteCapacity, own.maxAMPercentage) == ("", 1, 0.5, 0.5)
        assert (own.effectiveMinCapacity.memory, own.effectiveMaxCapacity.memory) == (8192, 16384)


def test_fair_gives_its_minimum_and_steady_shares(tmp_path):
    (file := tmp_path / "fair-scheduler.xml").write_text(ALLOCATIONS)
    fair = {"yarn.resourcemanager.scheduler.class": "FairScheduler", "yarn.scheduler.fair.allocation.file": file}
    with YarnCluster(settings=SMALL_NODE | fair) as cluster:
        root, alone = queue(cluster, "root"), queue(cluster, "a")
    assert (root.minResourceMemory, root.steadyFairShareMemory) == (0, 8192)
    assert (alone.minResourceMemory, alone.steadyFairShareMemory, alone.maxRunningApp) == (1024, 6144, 7)
    assert alone in root.childQueues


def test_fifo_lists_its_applications_under_whatever_queue_they_named():
    with (
        YarnCluster(settings=SMALL_NODE | {"yarn.resourcemanager.scheduler.class": "FifoScheduler"}) as cluster,
        cluster.client() as client,
        contextlib.closing(Master(client)) as master,
    ):
        request = pb.GetQueueInfoRequestProto(queueName="default", includeApplications=True)
        listed = call(cluster, calls.QUEUE, request).queueInfo.applications
        assert [basics.read_application_id(each.applicationId) for each in listed] == [master.application]
