"""/ws/v1/cluster/scheduler. Mohair's own default scheduler answers as Hadoop's FIFO one does."""

import math

from starlette.requests import Request
from starlette.responses import Response

from mohair.config.queues.figures import POLICY_NAMES
from mohair.config.queues.values import INT_MAX
from mohair.manager.core import load
from mohair.model.queues import NO_LABEL, CapacitySettings, FairQueue, FairSettings
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.policies.fair.policy import Fair
from mohair.scheduler.state import Queue
from mohair.web.context import RequestContext, Routes
from mohair.web.rest import records
from mohair.web.rest.capacity import CapacityTree
from mohair.web.rest.documents import Document, Typed, document, reply


async def _scheduler(site: RequestContext, request: Request) -> Response:
    scheduler = site.state.scheduler
    scheduler.refresh_limits()
    loads = load.Loads(site.state)
    match scheduler.policy.settings.queues:
        case CapacitySettings():
            info = CapacityTree(site, loads).root()
        case FairSettings():
            root = _fair_queue(site, loads, scheduler.tree.root, load.capacity(site.state))
            info = Typed(type="fairScheduler", rootQueue=root)
        case _:
            info = _fifo(site, loads.cluster)
    return reply(request, "scheduler", {"schedulerInfo": info})


def _fifo(site: RequestContext, whole: load.Load) -> Typed:
    scheduler, total_mib = site.state.scheduler, load.capacity(site.state).memory_mib
    return Typed(
        type="fifoScheduler",
        capacity=1.0,
        usedCapacity=whole.used.memory_mib / (total_mib or 1),
        qstate="RUNNING",
        minQueueMemoryCapacity=scheduler.tree.sizing.minimum.memory_mib,
        maxQueueMemoryCapacity=scheduler.maximum().memory_mib,
        numNodes=len(scheduler.tree.nodes),
        usedNodeCapacity=whole.used.memory_mib,
        availNodeCapacity=total_mib - whole.used.memory_mib,
        totalNodeCapacity=total_mib,
        numContainers=whole.containers,
    )


def _fair_queue(site: RequestContext, loads: load.Loads, queue: Queue, steady: Resource) -> Document:
    """`steady` is its share if every queue were busy."""
    scheduler, spec, share = site.state.scheduler, queue.spec, queue.partitions[NO_LABEL]
    policy, whole, cluster = scheduler.policy, load.total(loads.queues[spec.path]), load.capacity(site.state)
    assert isinstance(policy, Fair)
    assert isinstance(spec, FairQueue)
    fair, maximum = policy.fair_share(queue), share.maximum.combine(cluster, min)
    master_limit = NOTHING
    if spec.leaf and queue.running:
        room = fair.combine(maximum, lambda own, stand_in: own or stand_in)
        master_limit = maximum if spec.master_share is None else room.scaled(spec.master_share, math.ceil)
    amounts = {
        "minResources": share.guarantee,
        "maxResources": maximum,
        "usedResources": whole.used,
        "amUsedResources": whole.masters if spec.leaf else NOTHING,
        "amMaxResources": master_limit,
        "demandResources": (whole.used + whole.pending).combine(share.maximum, min),
        "steadyFairResources": steady,
        "fairResources": fair,
        "clusterResources": cluster,
        "reservedResources": whole.reserved,
        "maxContainerAllocation": scheduler.tree.sizing.maximum(spec),
    }
    divided = policy.steady_parts(queue, steady).items() if queue.children else ()
    children = [_fair_queue(site, loads, child, part) for child, part in divided]
    fields = document(
        maxApps=INT_MAX if spec.max_running_apps is None else spec.max_running_apps,
        **{name: records.resource(site, amount) for name, amount in amounts.items()},
        pendingContainers=whole.pending_containers,
        allocatedContainers=whole.containers,
        reservedContainers=whole.reserved_containers,
        queueName=spec.path,
        schedulingPolicy=POLICY_NAMES[spec.policy],
        preemptable=spec.preemptable,
        childQueues={"queue": children} if children else None,
    )
    if not spec.leaf:
        return fields
    return Typed(type="fairSchedulerLeafQueueInfo", **fields, numPendingApps=whole.inactive, numActiveApps=whole.active)


ROUTES: Routes = [("GET", "/ws/v1/cluster/scheduler", _scheduler)]
