"""What `getQueueInfo` tells Hadoop's clients beyond a queue's report: statistics, and each scheduler's own figures."""

from collections import Counter

from mohair.manager.turns import Turns
from mohair.model.queues import ANY_LABEL, NO_LABEL, CapacityQueue, Quota
from mohair.model.records import ApplicationState, QueueReport
from mohair.model.resources import NOTHING
from mohair.scheduler.views import PartitionView, QueueView
from mohair.wire import pb
from mohair.wire.convert import basics, reports

Ended = Counter[tuple[str, ApplicationState]]  # By the queue's path.


async def put_queue(
    message: pb.QueueInfoProto, report: QueueReport, view: QueueView, ended: Ended, turns: Turns
) -> None:
    """Fill in the message of a queue, and of the children that its report and its view have."""
    message.CopyFrom(reports.queue(report))
    _add_figures(message, view, ended)
    for child_report, child_view in zip(report.children, view.children, strict=True):
        await turns.pause()
        await put_queue(message.childQueues.add(), child_report, child_view, ended, turns)


def _add_figures(message: pb.QueueInfoProto, queue: QueueView, ended: Ended) -> None:
    spec, plain = queue.spec, queue.partitions[NO_LABEL]
    message.queueStatistics.CopyFrom(_statistics(message, queue, ended))
    if queue.default_label:
        message.defaultNodeLabelExpression = queue.default_label
    if isinstance(spec, CapacityQueue):
        for label, partition in queue.partitions.items():
            if not label or label in (spec.quotas if ANY_LABEL in spec.labels else spec.labels):
                configuration = _configuration(partition, spec.quotas.get(label) or Quota())
                message.queueConfigurationsMap.add(partitionName=label, queueConfigurations=configuration)
    elif queue.fair:
        steady, reserved = queue.fair.steady, queue.load.reserved
        message.minResourceMemory, message.minResourceVCore = plain.guarantee.memory_mib, plain.guarantee.vcores
        message.steadyFairShareMemory, message.steadyFairShareVCore = steady.memory_mib, steady.vcores
        message.reservedResourceMemory, message.reservedResourceVCore = reserved.memory_mib, reserved.vcores
        message.maxRunningApp = message.maxParallelApps


def _statistics(message: pb.QueueInfoProto, queue: QueueView, ended: Ended) -> pb.QueueStatisticsProto:
    """The amounts are those on nodes with no label. `message.used` may count reservations, and `allocated` does not."""
    whole, plain = queue.load, queue.partitions[NO_LABEL].load
    states = ApplicationState.FINISHED, ApplicationState.KILLED, ApplicationState.FAILED
    completed, killed, failed = (ended[message.queuePath, state] for state in states)
    return pb.QueueStatisticsProto(
        numAppsSubmitted=whole.running_apps + whole.pending_apps + completed + killed + failed,
        numAppsCompleted=completed,
        numAppsKilled=killed,
        numAppsFailed=failed,
        numAppsRunning=whole.running_apps,
        numAppsPending=whole.pending_apps,
        numActiveUsers=sum(any(load.asking_apps for load in loads.values()) for loads in queue.users.values()),
        availableMemoryMB=max(message.guarantee.memory - message.used.memory, 0),
        availableVCores=max(message.guarantee.virtual_cores - message.used.virtual_cores, 0),
        allocatedMemoryMB=plain.used.memory_mib,
        allocatedVCores=plain.used.vcores,
        allocatedContainers=whole.containers,
        pendingMemoryMB=message.pending.memory,
        pendingVCores=message.pending.virtual_cores,
        pendingContainers=whole.pending_containers,
        reservedMemoryMB=plain.reserved.memory_mib,
        reservedVCores=plain.reserved.vcores,
        reservedContainers=whole.reserved_containers,
    )


def _configuration(partition: PartitionView, quota: Quota) -> pb.QueueConfigurationsProto:
    amounts = partition.amounts
    assert amounts
    return pb.QueueConfigurationsProto(
        capacity=amounts.capacity,
        absoluteCapacity=amounts.absolute_capacity,
        maxCapacity=amounts.maximum_capacity,
        absoluteMaxCapacity=amounts.absolute_maximum_capacity,
        maxAMPercentage=amounts.master_share,
        effectiveMinCapacity=basics.resource(partition.guarantee),
        effectiveMaxCapacity=basics.resource(partition.maximum),
        configuredMinCapacity=basics.resource(quota.min_resources or NOTHING),
        configuredMaxCapacity=basics.resource(quota.max_resources or NOTHING),
    )
