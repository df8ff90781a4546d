"""The Capacity scheduler's queues, as /ws/v1/cluster/scheduler has them."""

from functools import partial

from mohair.config.queues import CAPACITY_PREFIX
from mohair.config.queues.values import INT_MAX
from mohair.model.queues import ANY_LABEL, NO_LABEL, Acl, CapacityQueue, Quota
from mohair.model.resources import NOTHING
from mohair.scheduler.views import CapacityLimits, Load, PartitionView, QueueView, total
from mohair.web.context import RequestContext
from mohair.web.rest import records
from mohair.web.rest.documents import Document, Typed, document

# Of the fields that every queue has, the root has only these.
_ROOT_FIELDS = (
    *("capacity", "usedCapacity", "maxCapacity", "weight", "normalizedWeight", "queueName", "queuePath"),
    *("maxParallelApps", "isAbsoluteResource", "queues", "capacities", "maximumAllocation", "queueAcls"),
    *("queuePriority", "orderingPolicyInfo", "mode", "queueType", "creationMethod", "autoCreationEligibility"),
    *("autoQueueTemplateProperties", "autoQueueParentTemplateProperties", "autoQueueLeafTemplateProperties"),
)
# A queue repeats these from its partition with no label.
_PLAIN_FIELDS = (
    *("capacity", "usedCapacity", "maxCapacity", "absoluteCapacity", "absoluteMaxCapacity", "absoluteUsedCapacity"),
    *("weight", "normalizedWeight"),
)
_TEMPLATES = {
    "leafQueueTemplate": "leaf-queue-template",
    "autoQueueTemplateProperties": "auto-queue-creation-v2.template",
    "autoQueueParentTemplateProperties": "auto-queue-creation-v2.parent-template",
    "autoQueueLeafTemplateProperties": "auto-queue-creation-v2.leaf-template",
}
_PORTION_SUFFIXES = {"absolute": "", "percent": "%", "weight": "w"}


class CapacityTree:
    """Builds the documents of the Capacity queues, for one reply."""

    def __init__(self, context: RequestContext) -> None:
        self._context = context
        self._resource = partial(records.resource, context)
        self._scheduler = context.scheduler
        self._settings = context.refresher.capacity_settings
        self._weights: dict[tuple[str, str], float] = {}  # Of each parent's children together, by label.

    def root(self, view: QueueView) -> Typed:
        fields = self._queue(view, None)
        vector = fields["capacities"]["queueCapacitiesByPartition"][0]["queueCapacityVectorInfo"]
        own = {name: fields[name] for name in _ROOT_FIELDS if name in fields}
        return Typed(type="capacityScheduler", queueCapacityVectorInfo=vector, **own)

    def _queue(self, queue: QueueView, parent: CapacityQueue | None) -> Document:
        spec, plain = queue.spec, queue.partitions[NO_LABEL]
        assert isinstance(spec, CapacityQueue)
        partitions = [p for label, p in queue.partitions.items() if not label or spec.labels & {label, ANY_LABEL}]
        capacities, quota = [self._capacities(spec, parent, each) for each in partitions], _quota(spec, NO_LABEL)
        creation_method = "dynamicLegacy" if parent and _eligibility(parent) == "legacy" else "dynamicFlexible"
        fields = document(
            queuePath=spec.path,
            **{name: capacities[0][name] for name in _PLAIN_FIELDS},
            numApplications=queue.applications,
            maxParallelApps=INT_MAX if spec.max_running_apps is None else spec.max_running_apps,
            queueName=spec.name,
            isAbsoluteResource=quota.min_resources is not None,
            state="STOPPED" if spec.stopped else "RUNNING",
            queues=None if spec.leaf else document(queue=[self._queue(child, spec) for child in queue.children]),
            resourcesUsed=self._resource(plain.charged),
            hideReservationQueues=False,
            nodeLabels=sorted(spec.labels),
            allocatedContainers=queue.load.containers,
            reservedContainers=queue.load.reserved_containers,
            pendingContainers=queue.load.pending_containers,
            capacities={"queueCapacitiesByPartition": capacities},
            resources=self._usages({each.label: each.load for each in partitions}, queue.limits),
            minEffectiveCapacity=self._resource(plain.guarantee),
            maxEffectiveCapacity=self._resource(plain.maximum),
            maximumAllocation=self._resource(queue.max_allocation),
            queueAcls=_acls(spec),
            queuePriority=spec.priority,
            orderingPolicyInfo=spec.ordering,
            autoCreateChildQueueEnabled=_eligibility(spec) == "legacy",
            mode="absolute" if quota.min_resources is not None else "percentage" if quota.weight is None else "weight",
            queueType="leaf" if spec.leaf else "parent",
            creationMethod=creation_method if spec.dynamic else "static",
            autoCreationEligibility=_eligibility(spec),
            **{name: self._template(spec, part) for name, part in _TEMPLATES.items()},
        )
        if not spec.leaf:
            return fields
        return Typed(type="capacitySchedulerLeafQueueInfo", **fields, **self._leaf(queue, spec))

    def _capacities(self, spec: CapacityQueue, parent: CapacityQueue | None, partition: PartitionView) -> Document:
        amounts, quota, fraction = partition.amounts, _quota(spec, partition.label), self._scheduler.fraction
        assert amounts
        weights = self._weights_in(parent, partition.label) if parent and quota.weight else quota.weight
        entries = {name: f"{float(each.value)}{_PORTION_SUFFIXES[each.kind]}" for name, each in quota.vector.items()}
        entries = entries or dict.fromkeys(self._context.resource_units(), f"{float(quota.percent)}%")
        return {
            "partitionName": partition.label,
            "queueCapacityVectorInfo": {
                "configuredCapacityVector": f"[{','.join(map('='.join, entries.items()))}]",
                "capacityVectorEntries": [{"resourceName": n, "resourceValue": v} for n, v in entries.items()],
            },
            "capacity": records.percent(amounts.capacity),
            "usedCapacity": records.percent(fraction(partition.charged, partition.guarantee)),
            "maxCapacity": records.percent(amounts.maximum_capacity),
            "absoluteCapacity": records.percent(amounts.absolute_capacity),
            "absoluteUsedCapacity": records.percent(fraction(partition.charged, partition.capacity)),
            "absoluteMaxCapacity": records.percent(amounts.absolute_maximum_capacity),
            "maxAMLimitPercentage": records.percent(amounts.master_share if spec.leaf else 0),
            "weight": -1.0 if quota.weight is None else float(quota.weight),
            "normalizedWeight": (quota.weight or 0) / (weights or 1),
            "configuredMinResource": self._resource(quota.min_resources or NOTHING),
            "configuredMaxResource": self._resource(quota.max_resources or NOTHING),
            "effectiveMinResource": self._resource(partition.guarantee),
            "effectiveMaxResource": self._resource(partition.maximum),
        }

    def _weights_in(self, parent: CapacityQueue, label: str) -> float:
        if (key := (parent.path, label)) not in self._weights:
            self._weights[key] = sum(_quota(each, label).weight or 0 for each in parent.children)
        return self._weights[key]

    def _leaf(self, queue: QueueView, spec: CapacityQueue) -> Document:
        plain, limits = queue.partitions[NO_LABEL], queue.limits
        assert limits
        assert plain.amounts
        master_limit, user_master_limit = limits.masters[NO_LABEL]
        return document(
            numActiveApplications=queue.load.active_apps,
            numPendingApplications=queue.load.inactive_apps,
            numContainers=queue.load.containers,
            maxApplications=limits.max_apps,
            maxApplicationsPerUser=limits.max_apps_per_user,
            userLimit=float(spec.user_limit_percent),
            users=document(user=[self._user(spec, limits, name, loads) for name, loads in queue.users.items()]),
            userLimitFactor=float(spec.user_limit_factor),
            configuredMaxAMResourceLimit=round(float(plain.amounts.master_share), 7),
            AMResourceLimit=self._resource(master_limit),
            usedAMResource=self._resource(plain.load.masters),
            userAMResourceLimit=self._resource(user_master_limit),
            preemptionDisabled=not (self._scheduler.preempts and spec.preemptable),
            intraQueuePreemptionDisabled=not (self._scheduler.preempts_inside_queues and spec.may_preempt_inside),
            defaultNodeLabelExpression=spec.default_label or None,
            defaultPriority=spec.default_application_priority,
            isAutoCreatedLeafQueue=spec.dynamic,
            maxApplicationLifetime=spec.max_lifetime_ms // 1000 or -1,
            defaultApplicationLifetime=(spec.default_lifetime_ms or spec.max_lifetime_ms) // 1000 or -1,
        )

    def _user(self, spec: CapacityQueue, limits: CapacityLimits, name: str, loads: dict[str, Load]) -> Document:
        load = total(loads.values())
        return {
            "username": name,
            "resourcesUsed": self._resource(load.used),
            "numPendingApplications": load.inactive_apps,
            "numActiveApplications": load.active_apps,
            "AMResourceUsed": self._resource(load.masters),
            "userResourceLimit": self._resource(limits.users.get(name, NOTHING)),
            "resources": self._usages(dict(sorted(loads.items())), limits),
            "userWeight": float(spec.user_weights.get(name, 1)),
            "isActive": load.pending_containers > 0,
        }

    def _usages(self, loads: dict[str, Load], limits: CapacityLimits | None) -> Document:
        return records.usages(self._context, loads, limits.masters if limits else {})

    def _template(self, spec: CapacityQueue, part: str) -> Document:
        prefix, settings = f"{CAPACITY_PREFIX}{spec.path}.{part}.", self._settings if spec.auto_creation else {}
        keys = (key for key in settings if key.startswith(prefix))
        return document(property=[{"name": key.removeprefix(prefix), "value": settings[key]} for key in keys])


def _quota(spec: CapacityQueue, label: str) -> Quota:
    return spec.quotas.get(label) or Quota()


def _acls(spec: CapacityQueue) -> Document:
    acls = {"ADMINISTER_QUEUE": spec.admin_acl, "APPLICATION_MAX_PRIORITY": Acl(True), "SUBMIT_APP": spec.submit_acl}
    return {"queueAcl": [{"accessType": kind, "accessControlList": _acl_text(acl)} for kind, acl in acls.items()]}


def _acl_text(acl: Acl) -> str:
    return "*" if acl.everyone else f"{','.join(sorted(acl.users))} {','.join(sorted(acl.groups))}"


def _eligibility(spec: CapacityQueue) -> str:
    """How a parent creates queues on demand."""
    return "off" if not spec.auto_creation else "flexible" if spec.auto_creation.flexible else "legacy"
