"""/ws/v1/cluster/scheduler. Mohair's own default scheduler answers as Hadoop's FIFO one does."""

import asyncio
from collections.abc import Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from mohair.config.queues.figures import POLICY_NAMES
from mohair.config.queues.values import INT_MAX
from mohair.model.queues import NO_LABEL, CapacitySettings, FairQueue, FairSettings
from mohair.model.resources import NOTHING
from mohair.scheduler.views import QueueView
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import records
from mohair.web.rest.capacity import CapacityTree
from mohair.web.rest.documents import Document, Typed, document, reply


async def _scheduler(context: RequestContext, request: Request) -> Response:
    queries = context.queries
    await queries.catch_up()
    describe: Callable[[], Document]
    match queries.scheduler_settings.queues:
        case CapacitySettings():
            describe = partial(CapacityTree(context).root, queries.queue(with_limits=True))
        case FairSettings():
            describe = partial(_fair, context, queries.queue())
        case _:
            return reply(request, "scheduler", {"schedulerInfo": _fifo(context)})
    # Thousands of queues take a second, and the views are frozen.
    return await asyncio.to_thread(lambda: reply(request, "scheduler", {"schedulerInfo": describe()}))


def _fair(context: RequestContext, root: QueueView) -> Typed:
    return Typed(type="fairScheduler", rootQueue=_fair_queue(context, root))


def _fifo(context: RequestContext) -> Typed:
    scheduler, load = context.scheduler, context.queries.queue().load
    total_mib = scheduler.capacity.memory_mib
    return Typed(
        type="fifoScheduler",
        capacity=1.0,
        usedCapacity=load.used.memory_mib / (total_mib or 1),
        qstate="RUNNING",
        minQueueMemoryCapacity=scheduler.min_allocation.memory_mib,
        maxQueueMemoryCapacity=scheduler.max_allocation.memory_mib,
        numNodes=scheduler.usable_nodes,
        usedNodeCapacity=load.used.memory_mib,
        availNodeCapacity=total_mib - load.used.memory_mib,
        totalNodeCapacity=total_mib,
        numContainers=load.containers,
    )


def _fair_queue(context: RequestContext, queue: QueueView) -> Document:
    spec, load, plain = queue.spec, queue.load, queue.partitions[NO_LABEL]
    assert isinstance(spec, FairQueue)
    assert queue.fair
    amounts = {
        "minResources": plain.guarantee,
        "maxResources": plain.reachable,
        "usedResources": load.used,
        "amUsedResources": load.masters if spec.leaf else NOTHING,
        "amMaxResources": queue.fair.master_limit,
        "demandResources": (load.used + load.pending).combine(plain.maximum, min),
        "steadyFairResources": queue.fair.steady,
        "fairResources": queue.fair.instantaneous,
        "clusterResources": plain.capacity,
        "reservedResources": load.reserved,
        "maxContainerAllocation": queue.max_allocation,
    }
    children = [_fair_queue(context, child) for child in queue.children]
    fields = document(
        maxApps=INT_MAX if spec.max_running_apps is None else spec.max_running_apps,
        **{name: records.resource(context, amount) for name, amount in amounts.items()},
        pendingContainers=load.pending_containers,
        allocatedContainers=load.containers,
        reservedContainers=load.reserved_containers,
        queueName=spec.path,
        schedulingPolicy=POLICY_NAMES[spec.policy],
        preemptable=spec.preemptable,
        childQueues={"queue": children} if children else None,
    )
    if not spec.leaf:
        return fields
    counts = {"numPendingApps": load.inactive_apps, "numActiveApps": load.active_apps}
    return Typed(type="fairSchedulerLeafQueueInfo", **fields, **counts)


ROUTES: Routes = [("GET", "/ws/v1/cluster/scheduler", _scheduler)]
