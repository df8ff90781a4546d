"""What `getQueueInfo` tells Hadoop's clients beyond a queue's report: statistics, and each scheduler's own figures."""

from collections import Counter, defaultdict

from mohair.manager.core import load
from mohair.manager.core.state import State
from mohair.model.queues import ANY_LABEL, NO_LABEL, CapacityQueue, FairQueue, Quota
from mohair.model.records import ApplicationState
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.policies.capacity.amounts import Amounts
from mohair.scheduler.policies.fair.policy import Fair
from mohair.scheduler.state import QueuePartition
from mohair.wire import pb
from mohair.wire.convert import basics


class QueueDescriber:
    """Good for one answer: it adds up the applications once, for all the queues."""

    def __init__(self, state: State) -> None:
        self._scheduler = state.scheduler
        self._loads = load.Loads(state)
        self._states = defaultdict[str, Counter[ApplicationState]](Counter)
        self._asking = defaultdict[str, set[str]](set)
        for app in state.applications.values():
            if (scheduler_app := app.scheduler_app) and not app.state.ended:
                for queue in scheduler_app.queue.ancestry:
                    self._states[queue.spec.path][app.state] += 1
                if scheduler_app.admitted and scheduler_app.asks:  # Hadoop counts active users in leaves alone.
                    self._asking[scheduler_app.queue.spec.path].add(app.user)

    def describe(self, message: pb.QueueInfoProto, steady: Resource | None = None) -> None:
        """It and the children that it lists. `steady` is its steady fair share, if its parent has worked that out."""
        policy, queue = self._scheduler.policy, self._scheduler.tree.queues[message.queuePath]
        whole, plain = load.total(self._loads.queues[message.queuePath]), queue.partitions[NO_LABEL]
        message.queueStatistics.CopyFrom(self._statistics(message, whole))
        if label := policy.default_label(queue):
            message.defaultNodeLabelExpression = label
        parts: dict[str, Resource] = {}
        if isinstance(spec := queue.spec, CapacityQueue):
            labels = {NO_LABEL, *(spec.quotas if ANY_LABEL in spec.labels else spec.labels)}
            for label in sorted(labels & queue.partitions.keys()):
                configuration = _configuration(queue.partitions[label], spec.quotas.get(label) or Quota())
                message.queueConfigurationsMap.add(partitionName=label, queueConfigurations=configuration)
        elif isinstance(spec, FairQueue) and isinstance(policy, Fair):
            steady = policy.steady_share(plain) if steady is None else steady
            message.minResourceMemory, message.minResourceVCore = plain.guarantee.memory_mib, plain.guarantee.vcores
            message.steadyFairShareMemory, message.steadyFairShareVCore = steady.memory_mib, steady.vcores
            message.reservedResourceMemory = whole.reserved.memory_mib
            message.reservedResourceVCore = whole.reserved.vcores
            message.maxRunningApp = message.maxParallelApps
            if message.childQueues:
                parts = {child.spec.path: part for child, part in policy.steady_parts(queue, steady).items()}
        for each in message.childQueues:
            self.describe(each, parts.get(each.queuePath))

    def _statistics(self, message: pb.QueueInfoProto, whole: load.Load) -> pb.QueueStatisticsProto:
        """The amounts are those on nodes with no label. `message.used` may count holds, and `allocated` does not."""
        used, pending, states = message.used, message.pending, self._states[message.queuePath]
        plain = self._loads.queues[message.queuePath][NO_LABEL]
        return pb.QueueStatisticsProto(
            numAppsRunning=states[ApplicationState.RUNNING],
            numAppsPending=states.total() - states[ApplicationState.RUNNING],
            numActiveUsers=len(self._asking[message.queuePath]),
            availableMemoryMB=max(message.guarantee.memory - used.memory, 0),
            availableVCores=max(message.guarantee.virtual_cores - used.virtual_cores, 0),
            allocatedMemoryMB=plain.used.memory_mib,
            allocatedVCores=plain.used.vcores,
            allocatedContainers=whole.containers,
            pendingMemoryMB=pending.memory,
            pendingVCores=pending.virtual_cores,
            pendingContainers=whole.pending_containers,
            reservedMemoryMB=plain.reserved.memory_mib,
            reservedVCores=plain.reserved.vcores,
            reservedContainers=whole.reserved_containers,
        )


def _configuration(share: QueuePartition, quota: Quota) -> pb.QueueConfigurationsProto:
    own: Amounts = share.figures.amounts
    return pb.QueueConfigurationsProto(
        capacity=own.capacity,
        absoluteCapacity=own.absolute_capacity,
        maxCapacity=own.maximum_capacity,
        absoluteMaxCapacity=own.absolute_maximum_capacity,
        maxAMPercentage=own.master_share,
        effectiveMinCapacity=basics.resource(share.guarantee),
        effectiveMaxCapacity=basics.resource(share.maximum),
        configuredMinCapacity=basics.resource(quota.least or NOTHING),
        configuredMaxCapacity=basics.resource(quota.most or NOTHING),
    )
