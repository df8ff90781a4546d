"""The Capacity scheduler's reply, as the keys of capacity-scheduler.xml. Each release of Hadoop says more."""

from collections.abc import Iterator

from mohair.config.queue_aspects import Aspect
from mohair.config.queues import CALCULATOR, CAPACITY_PREFIX, DOMINANT
from mohair.config.queues.capacity_tree import V1, V2
from mohair.config.queues.quotas import LABELS, label_key
from mohair.config.queues.resources import TYPES
from mohair.config.queues.values import INT_MAX
from mohair.config.replies.reply import Reply, as_list, site_of
from mohair.config.reply_fields import Fields
from mohair.model.declarations import RM
from mohair.model.queue_names import ROOT
from mohair.model.queues import ANY_LABEL, CAPACITY_PREEMPTION, MEMORY, NO_LABEL, VCORES, as_resource

_NEVER_SAID = (
    *(Aspect.PLACEMENT, Aspect.USER_RUNNING, Aspect.USER_WEIGHTS, Aspect.CLUSTER_APPLICATIONS, Aspect.WORKFLOWS),
    *(Aspect.LOCALITY, Aspect.SMALLEST_CONTAINER, Aspect.ROUNDING),
)
_SAID_BY = {
    Aspect.ORDERING: "orderingPolicyInfo",
    Aspect.RUNNING: "maxParallelApps",
    Aspect.LARGEST_CONTAINER: "maximumAllocation",
    Aspect.PREEMPTION: "preemptionDisabled",
    Aspect.PREEMPTABLE: "preemptionDisabled",
    Aspect.PRIORITY: "queuePriority",
    Aspect.DEFAULT_PRIORITY: "defaultPriority",
    Aspect.LIFETIMES: "maxApplicationLifetime",
    Aspect.SUBMITTERS: "queueAcls",
    Aspect.ADMINS: "queueAcls",
    Aspect.TEMPLATES: "leafQueueTemplate",
    Aspect.LABELS: "nodeLabels",
    Aspect.DEFAULT_LABEL: "capacities",
}
# A field of whole numbers, its key, and the value for which none is needed.
_COUNTS = (
    ("maxParallelApps", "max-parallel-apps", INT_MAX),
    ("queuePriority", "priority", 0),
    ("maxApplications", "maximum-applications", -1),
    ("defaultPriority", "default-application-priority", 0),
    ("maxApplicationLifetime", "maximum-application-lifetime", -1),
    ("defaultApplicationLifetime", "default-application-lifetime", -1),
)
_ACLS = {"SUBMIT_APP": "acl_submit_applications", "ADMINISTER_QUEUE": "acl_administer_queue"}
_TEMPLATES = {
    "leafQueueTemplate": "leaf-queue-template.",
    "autoQueueTemplateProperties": f"{V2}template.",
    "autoQueueParentTemplateProperties": f"{V2}parent-template.",
    "autoQueueLeafTemplateProperties": f"{V2}leaf-template.",
}
_MASTER_SHARE = "maximum-am-resource-percent"
_TOLERANCE = 0.05  # Of a sum of percentages, as in Hadoop.

_Keys = Iterator[tuple[str, str]]


def read_capacity(info: Fields) -> Reply:
    queues = list(_Queue(info, ROOT, None, info.where).walk())
    leaves = [queue for queue in queues if queue.is_leaf]
    if len(queues) == 1 and not queues[0].creation:
        raise info.refuse("queues", "and should list the queues under root")
    preempts = any(not queue.fields.flag("preemptionDisabled", True) for queue in leaves)
    is_legacy = all(queue.fits_legacy_mode() for queue in queues)
    keys = {
        f"{CAPACITY_PREFIX}{queue.path}.{name}": value
        for queue in queues
        for name, value in queue.keys(preempts, is_legacy)
    }
    site = site_of(info, "maximumAllocation")
    unknown = [*_NEVER_SAID, *(each for each, name in _SAID_BY.items() if all(name not in q.fields for q in queues))]
    if Aspect.PREEMPTION not in unknown:
        site[f"{RM}scheduler.monitor.enable"] = str(preempts).lower()
    exempt = [leaf for leaf in leaves if leaf.fields.flag("intraQueuePreemptionDisabled", True)]
    if len(exempt) < len(leaves):
        site[f"{CAPACITY_PREEMPTION}intra-queue-preemption.enabled"] = "true"
        keys |= {f"{CAPACITY_PREFIX}{leaf.path}.intra-queue-preemption.disable_preemption": "true" for leaf in exempt}
    if any(label for queue in queues for label in queue.partitions):
        site["yarn.node-labels.enabled"] = "true"
    counts_vcores = {leaf.counts_vcores() for leaf in leaves}
    if TYPES in site or True in counts_vcores:
        keys[CALCULATOR] = DOMINANT
    elif False not in counts_vcores:
        unknown.append(Aspect.RESOURCES)
    if Aspect.PREEMPTION not in unknown:  # With none, an exempt queue looks like any other.
        unknown.append(Aspect.PREEMPTION_TIMING if preempts else Aspect.PREEMPTABLE)
    unknown += [Aspect.TEMPLATE_DEFAULTS] * any(queue.creation for queue in queues)
    unknown += [Aspect.MASTERS] * any(leaf.master_share(NO_LABEL) is None for leaf in leaves)
    caveats = []
    if not is_legacy:
        keys[f"{CAPACITY_PREFIX}legacy-queue-mode.enabled"] = "false"
        caveats.append("A maximum is taken as what it came to on that cluster")
    if any("GPUs" in leaf.fields.within("resourcesUsed") for leaf in leaves):
        caveats.append("Its field GPUs is of a patched Hadoop, and is not read")
    totals = {label: as_resource(each.amounts("effectiveMinResource")) for label, each in queues[0].partitions.items()}
    return Reply(
        kind="capacity",
        keys=keys,
        site=site,
        unknown=tuple(unknown),
        caveats=tuple(caveats),
        totals={label: total for label, total in totals.items() if total.memory_mib},
        draining=frozenset(queue.path for queue in queues if queue.state == "DRAINING"),
    )


class _Queue:
    """A declared queue of the reply. Those made on demand are left out, since their parent's template makes them."""

    def __init__(self, fields: Fields, path: str, parent: "_Queue | None", file: str) -> None:
        self.fields = fields = fields.named(f"{file}, queue {path}")
        self.path, self.parent = path, parent
        self.state = fields.text("state", "RUNNING").strip()
        if self.state not in ("RUNNING", "STOPPED", "DRAINING"):
            raise fields.refuse("state", "and should be RUNNING, STOPPED or DRAINING")
        self.labels = fields.texts("nodeLabels") if parent else [ANY_LABEL]
        by_label = fields.within("capacities").each("queueCapacitiesByPartition")
        self.partitions = {NO_LABEL: fields} | {each.text("partitionName", "").strip(): each for each in by_label}
        self.creation = {"legacy": V1, "flexible": V2}.get(fields.text("autoCreationEligibility", ""), "")
        self.creation = V1 if fields.flag("autoCreateChildQueueEnabled") else self.creation
        self.children: dict[str, _Queue] = {}
        for child in () if fields.flag("hideReservationQueues") else fields.within("queues").each("queue"):
            name = child.text("queueName").strip().removeprefix(f"{path}.")
            if not name or "," in name or name in self.children:
                raise child.refuse("queueName", "and each queue needs a name of its own, with no comma")
            if child.text("creationMethod", "static") == "static" and self.creation != V1:
                self.children[name] = _Queue(child, f"{path}.{name}", self, file)
        self.is_leaf = bool(parent) and not (self.children or self.creation)

    def walk(self) -> Iterator["_Queue"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def keys(self, preempts: bool, is_legacy: bool) -> _Keys:
        """Yield the queue's settings. `preempts` is whether the scheduler does."""
        fields = self.fields
        if self.children:
            yield "queues", ",".join(self.children)
        if self.parent:
            yield from self._quotas()
            yield from self._differences_from(self.parent)
        if is_legacy and any(self._needs_zero_sum(label) for label in self.partitions):
            yield "allow-zero-capacity-sum", "true"
        if self.state != "RUNNING":
            yield "state", "STOPPED"
        if fields.flag("hideReservationQueues"):
            yield "reservable", "true"
        for name, key, default in _COUNTS:
            if (count := fields.integer(name, default)) != default:
                yield key, str(count)
        for acl in fields.within("queueAcls").each("queueAcl"):
            if key := _ACLS.get(acl.text("accessType"), ""):
                yield key, acl.text("accessControlList", "") or " "
        if ordering := fields.text("orderingPolicyInfo", "").strip().lower():
            yield "ordering-policy", ordering[:4] if ordering.startswith(("fifo", "fair")) else ordering
        if self.creation:
            yield from self._templates()
        if self.is_leaf and not fields.flag("hideReservationQueues"):
            yield from self._limits()
            if preempts and fields.flag("preemptionDisabled"):
                yield "disable_preemption", "true"

    def fits_legacy_mode(self) -> bool:
        """Whether the children's capacities are such as Hadoop takes in its legacy mode. Only 3.4 has another."""
        if not any("queueCapacityVectorInfo" in child.partitions[NO_LABEL] for child in self.children.values()):
            return True
        forms = {child._form(NO_LABEL) for child in self.children.values()}
        if len(forms) > 1 or "mixed" in forms or (self.parent and ("amounts" in forms) != self._has_amounts(NO_LABEL)):
            return False
        total = self._children_percent(NO_LABEL)
        return forms != {"percent"} or min(total, abs(total - 100)) <= _TOLERANCE

    def counts_vcores(self) -> bool | None:
        """Whether the master limit shows the dominant calculator, or None. The default one gives it one vcore."""
        limit = self.fields.amounts("AMResourceLimit") or self.fields.amounts("aMResourceLimit")
        if not limit or limit[VCORES] > 1:
            return True if limit else None
        vcores = self.partitions[NO_LABEL].amounts("effectiveMinResource").get(VCORES, 0)
        return False if limit[VCORES] and vcores * (self.master_share(NO_LABEL) or 0) > 1 else None

    def master_share(self, label: str) -> float | None:
        if label == NO_LABEL and "configuredMaxAMResourceLimit" in self.fields:
            return self.fields.number("configuredMaxAMResourceLimit")
        partition = self.partitions[label]
        return partition.number("maxAMLimitPercentage") / 100 if "maxAMLimitPercentage" in partition else None

    def _portions(self, label: str) -> dict[str, str]:
        """The capacity as it was written, for each resource, which 3.4 and later give."""
        entries = self.partitions[label].within("queueCapacityVectorInfo").each("capacityVectorEntries")
        return {each.text("resourceName"): each.text("resourceValue").strip() for each in entries}

    def _has_amounts(self, label: str) -> bool:
        return self._form(label) == "amounts"

    def _form(self, label: str) -> str:
        """How the capacity is written: as a percent, a weight or amounts, or mixed."""
        partition = self.partitions[label]
        portions = set(self._portions(label).values())
        if any(text.endswith(("%", "w")) for text in portions):
            return "mixed" if len(portions) > 1 else "weight" if portions.pop().endswith("w") else "percent"
        if partition.number("weight", -1) >= 0:
            return "weight"
        is_absolute = label == NO_LABEL and self.fields.flag("isAbsoluteResource")
        return "amounts" if is_absolute or partition.amounts("configuredMinResource").get(MEMORY) else "percent"

    def _capacity(self, label: str) -> str:
        partition, portions = self.partitions[label], self._portions(label)
        match self._form(label):
            case "mixed":
                return f"[{','.join(map('='.join, portions.items()))}]"
            case "amounts":
                return _bracketed(partition.amounts("configuredMinResource"))
            case "weight":
                return portions.get(MEMORY) or f"{partition.number('weight'):g}w"
        return f"{self._percent(label):g}"

    def _percent(self, label: str) -> float:
        """The capacity as a percentage. Outside legacy mode, the field `capacity` is what that came to."""
        if label not in self.partitions or self._form(label) != "percent":
            return 0
        partition, written = self.partitions[label], self._portions(label).get(MEMORY, "")
        if written.endswith("%"):
            partition = Fields({"capacity": written[:-1]}, partition.where)
        return partition.number("capacity")

    def _children_percent(self, label: str) -> float:
        return sum(child._percent(label) for child in self.children.values())

    def _needs_zero_sum(self, label: str) -> bool:
        forms = {child._form(label) for child in self.children.values() if label in child.partitions}
        if not self.children or forms - {"percent"} or (self.parent and self._form(label) != "percent"):
            return False
        has_share = bool(self._percent(label)) if self.parent else True
        return has_share != bool(self._children_percent(label))

    def _quotas(self) -> _Keys:
        for label, partition in self.partitions.items():
            capacity, maximum = self._capacity(label), f"{partition.number('maxCapacity'):g}"
            if (most := partition.amounts("configuredMaxResource")).get(MEMORY):
                maximum = _bracketed(most)
            elif self._has_amounts(label):
                maximum = "100"  # The percentage is only what its parent's maximum came to.
            if label and (capacity, maximum) == ("0", "100"):
                continue  # Hadoop lists any label that the queue has been asked about.
            yield label_key(label), capacity
            if maximum != "100":
                yield label_key(label, "maximum-capacity"), maximum
            if self.is_leaf and (share := self.master_share(label)) is not None:
                yield label_key(label, _MASTER_SHARE), f"{share:g}"

    def _differences_from(self, parent: "_Queue") -> _Keys:
        """Yield the settings that would otherwise be inherited."""
        if self.labels != parent.labels and ("nodeLabels" in self.fields or "capacities" in self.fields):
            yield LABELS, ",".join(self.labels) or " "
        default, inherited = (each.fields.text("defaultNodeLabelExpression", "") for each in (self, parent))
        if default != inherited:
            yield "default-node-label-expression", default or " "
        largest, inherited_size = (each.fields.amounts("maximumAllocation") for each in (self, parent))
        differing = {name for name, amount in largest.items() if amount != inherited_size.get(name)}
        if differing - {MEMORY, VCORES}:
            yield "maximum-allocation", as_list(largest)
        elif differing:  # The other form would bar any resource that it does not name.
            yield "maximum-allocation-mb", str(largest[MEMORY])
            yield "maximum-allocation-vcores", str(largest[VCORES])

    def _limits(self) -> _Keys:
        yield "minimum-user-limit-percent", f"{self.fields.number('userLimit'):g}"
        yield "user-limit-factor", f"{self.fields.number('userLimitFactor'):g}"
        for user in self.fields.within("users").each("user"):
            if (weight := user.number("userWeight", 1)) != 1:
                yield f"user-settings.{user.text('username')}.weight", f"{weight:g}"

    def _templates(self) -> _Keys:
        yield f"{self.creation}enabled", "true"
        for field, prefix in _TEMPLATES.items():
            for each in self.fields.within(field).each("property"):
                yield prefix + each.text("name").removeprefix(prefix), each.text("value")


def _bracketed(amounts: dict[str, int]) -> str:
    return f"[{as_list({'memory' if name == MEMORY else name: amount for name, amount in amounts.items()})}]"
