"""The Capacity scheduler's queues, as /ws/v1/cluster/scheduler has them."""

import math

from mohair.config.queues.values import INT_MAX
from mohair.manager.core import load
from mohair.model.queues import ANY_LABEL, NO_LABEL, Acl, CapacityQueue, Portion, Quota
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.policies.capacity import amounts
from mohair.scheduler.policies.capacity.policy import Capacity, spec_of
from mohair.scheduler.state import Queue, QueuePartition
from mohair.web.context import RequestContext
from mohair.web.rest import records
from mohair.web.rest.documents import Document, Typed, document

# Of what every queue has, the root has only these.
_ROOTS_OWN = (
    *("capacity", "usedCapacity", "maxCapacity", "weight", "normalizedWeight", "queueName", "queuePath"),
    *("maxParallelApps", "isAbsoluteResource", "queues", "capacities", "maximumAllocation", "queueAcls"),
    *("queuePriority", "orderingPolicyInfo", "mode", "queueType", "creationMethod", "autoCreationEligibility"),
    *("autoQueueTemplateProperties", "autoQueueParentTemplateProperties", "autoQueueLeafTemplateProperties"),
)
_HEADLINE = (
    *("capacity", "usedCapacity", "maxCapacity", "absoluteCapacity", "absoluteMaxCapacity", "absoluteUsedCapacity"),
    *("weight", "normalizedWeight"),
)
_TEMPLATES = {
    "leafQueueTemplate": "leaf-queue-template",
    "autoQueueTemplateProperties": "auto-queue-creation-v2.template",
    "autoQueueParentTemplateProperties": "auto-queue-creation-v2.parent-template",
    "autoQueueLeafTemplateProperties": "auto-queue-creation-v2.leaf-template",
}


class CapacityTree:
    def __init__(self, site: RequestContext, loads: load.Loads) -> None:
        policy = site.state.scheduler.policy
        assert isinstance(policy, Capacity)
        self._site = site
        self._loads = loads
        self._policy = policy
        self._settings = site.queues.capacity_settings

    def root(self) -> Typed:
        fields = self._queue(self._policy.tree.root)
        vector = fields["capacities"]["queueCapacitiesByPartition"][0]["queueCapacityVectorInfo"]
        own = {name: fields[name] for name in _ROOTS_OWN if name in fields}
        return Typed(type="capacityScheduler", queueCapacityVectorInfo=vector, **own)

    def _queue(self, queue: Queue) -> Document:
        spec, plain, loads = spec_of(queue), queue.partitions[NO_LABEL], self._loads.queues[queue.spec.path]
        shares = [s for label, s in sorted(queue.partitions.items()) if not label or spec.labels & {label, ANY_LABEL}]
        capacities, whole, quota = list(map(self._capacities, shares)), load.total(loads), _quota(plain)
        usages = [self._usage(share, loads[share.partition.label]) for share in shares]
        children = list(map(self._queue, queue.children.values()))
        acls = {
            "ADMINISTER_QUEUE": spec.admin_acl,
            "APPLICATION_MAX_PRIORITY": Acl(True),
            "SUBMIT_APP": spec.submit_acl,
        }
        fields = document(
            queuePath=spec.path,
            **{name: capacities[0][name] for name in _HEADLINE},
            numApplications=queue.applications,
            maxParallelApps=INT_MAX if spec.max_running_apps is None else spec.max_running_apps,
            queueName=spec.name,
            isAbsoluteResource=quota.least is not None,
            state="STOPPED" if spec.stopped else "RUNNING",
            queues=None if spec.leaf else document(queue=children),
            resourcesUsed=self._resource(plain.used),
            hideReservationQueues=False,
            nodeLabels=sorted(spec.labels),
            allocatedContainers=whole.containers,
            reservedContainers=whole.reserved_containers,
            pendingContainers=whole.pending_containers,
            capacities={"queueCapacitiesByPartition": capacities},
            resources={"resourceUsagesByPartition": usages},
            minEffectiveCapacity=self._resource(plain.guarantee),
            maxEffectiveCapacity=self._resource(plain.maximum),
            maximumAllocation=self._resource(self._policy.tree.sizing.maximum(spec)),
            queueAcls={"queueAcl": [{"accessType": kind, "accessControlList": _text(a)} for kind, a in acls.items()]},
            queuePriority=spec.priority,
            orderingPolicyInfo=spec.ordering,
            autoCreateChildQueueEnabled=bool(spec.creation and not spec.creation.flexible),
            mode="absolute" if quota.least is not None else "percentage" if quota.weight is None else "weight",
            queueType="leaf" if spec.leaf else "parent",
            creationMethod=_creation_method(queue),
            autoCreationEligibility="off" if not spec.creation else "flexible" if spec.creation.flexible else "legacy",
            **{name: self._template(spec, part) for name, part in _TEMPLATES.items()},
        )
        return Typed(type="capacitySchedulerLeafQueueInfo", **fields, **self._leaf(queue)) if spec.leaf else fields

    def _capacities(self, share: QueuePartition) -> Document:
        own: amounts.Amounts = share.figures.amounts
        quota, state = _quota(share), self._site.state
        weights = sum(_quota(sibling).weight or 0 for sibling in (share.parent.children if share.parent else (share,)))
        vector = quota.vector or dict.fromkeys(self._site.resource_units(), Portion("percent", quota.percent))
        entries = {name: _portion(portion) for name, portion in vector.items()}
        return {
            "partitionName": share.partition.label,
            "queueCapacityVectorInfo": {
                "configuredCapacityVector": f"[{','.join(map('='.join, entries.items()))}]",
                "capacityVectorEntries": [{"resourceName": n, "resourceValue": v} for n, v in entries.items()],
            },
            "capacity": records.percent(own.capacity),
            "usedCapacity": records.percent(load.fraction(state, share.used, share.guarantee)),
            "maxCapacity": records.percent(own.maximum_capacity),
            "absoluteCapacity": records.percent(own.absolute_capacity),
            "absoluteUsedCapacity": records.percent(load.fraction(state, share.used, share.partition.nodes.capacity)),
            "absoluteMaxCapacity": records.percent(own.absolute_maximum_capacity),
            "maxAMLimitPercentage": records.percent(own.master_share if share.queue.spec.leaf else 0),
            "weight": -1.0 if quota.weight is None else float(quota.weight),
            "normalizedWeight": (quota.weight or 0) / (weights or 1),
            "configuredMinResource": self._resource(quota.least or NOTHING),
            "configuredMaxResource": self._resource(quota.most or NOTHING),
            "effectiveMinResource": self._resource(share.guarantee),
            "effectiveMaxResource": self._resource(share.maximum),
        }

    def _leaf(self, queue: Queue) -> Document:
        spec, plain, policy = spec_of(queue), queue.partitions[NO_LABEL], self._policy
        whole, users = load.total(self._loads.queues[spec.path]), self._loads.users.get(spec.path, {})
        most, most_each = amounts.application_limits(
            policy.settings, spec, [share.figures.amounts for share in queue.partitions.values()]
        )
        for_masters, for_one_users = self._master_limits(plain)
        return document(
            numActiveApplications=whole.active,
            numPendingApplications=whole.inactive,
            numContainers=whole.containers,
            maxApplications=most,
            maxApplicationsPerUser=most_each,
            userLimit=float(spec.user_limit_percent),
            users=document(user=[self._user(queue, name, loads) for name, loads in users.items()]),
            userLimitFactor=float(spec.user_limit_factor),
            configuredMaxAMResourceLimit=round(float(plain.figures.amounts.master_share), 7),
            AMResourceLimit=self._resource(for_masters),
            usedAMResource=self._resource(plain.masters),
            userAMResourceLimit=self._resource(for_one_users),
            preemptionDisabled=not (policy.preemption_interval_ms and spec.preemptable),
            intraQueuePreemptionDisabled=True,
            defaultNodeLabelExpression=spec.default_label or None,
            defaultPriority=spec.default_application_priority,
            isAutoCreatedLeafQueue=spec.dynamic,
            maxApplicationLifetime=-1,
            defaultApplicationLifetime=-1,
        )

    def _user(self, queue: Queue, name: str, loads: dict[str, load.Load]) -> Document:
        whole, plain = load.total(loads), queue.partitions[NO_LABEL]
        app_partition = next((app_partition for app_partition in plain.apps if app_partition.user.name == name), None)
        usages = [self._usage(queue.partitions[label], each) for label, each in sorted(loads.items())]
        return {
            "username": name,
            "resourcesUsed": self._resource(whole.used),
            "numPendingApplications": whole.inactive,
            "numActiveApplications": whole.active,
            "AMResourceUsed": self._resource(whole.masters),
            "userResourceLimit": self._resource(
                self._policy.limit_for_user(app_partition) if app_partition else NOTHING
            ),
            "resources": {"resourceUsagesByPartition": usages},
            "userWeight": float(spec_of(queue).user_weights.get(name, 1)),
            "isActive": whole.pending_containers > 0,
        }

    def _usage(self, share: QueuePartition, held: load.Load) -> Document:
        limits = self._master_limits(share) if share.queue.spec.leaf else None
        return records.usage(self._site, share.partition.label, held, limits)

    def _master_limits(self, share: QueuePartition) -> tuple[Resource, Resource]:
        """The queue's, and that of one user among those who are there now."""
        spec, own = spec_of(share.queue), share.figures.amounts
        current = NOTHING if share.partition.label else self._policy.current_limit(share)
        limit = amounts.master_limit(self._policy.settings, own, current)
        if spec.user_limit_factor == -1:
            return limit, limit
        part = min(max(spec.user_limit_percent / 100, 1 / max(len(share.users), 1)), 1)
        fraction = min(own.master_share * part * spec.user_limit_factor, 1e6)
        return limit, share.guarantee.scaled(fraction, math.ceil).combine(limit, min)

    def _template(self, spec: CapacityQueue, part: str) -> Document:
        prefix = f"yarn.scheduler.capacity.{spec.path}.{part}."
        found = (
            ((key, value) for key, value in self._settings.items() if key.startswith(prefix)) if spec.creation else ()
        )
        return document(property=[{"name": key.removeprefix(prefix), "value": value} for key, value in found])

    def _resource(self, amount: Resource) -> Document:
        return records.resource(self._site, amount)


def _quota(share: QueuePartition) -> Quota:
    return spec_of(share.queue).quotas.get(share.partition.label) or Quota()


def _portion(portion: Portion) -> str:
    return f"{float(portion.value)}{ {'absolute': '', 'percent': '%', 'weight': 'w'}[portion.kind] }"


def _text(acl: Acl) -> str:
    return "*" if acl.everyone else f"{','.join(sorted(acl.users))} {','.join(sorted(acl.groups))}"


def _creation_method(queue: Queue) -> str:
    if not queue.spec.dynamic:
        return "static"
    creation = spec_of(queue.ancestry[1]).creation
    return "dynamicLegacy" if creation and not creation.flexible else "dynamicFlexible"
