"""What `allocate` carries beyond asks and grants: scheduling requests, resizes, and changes to nodes."""

import functools
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from mohair.model import constraints
from mohair.model.constraints import UNBOUNDED, UNCONSTRAINED, Cardinality, Constraint, PlacementConstraint, all_of
from mohair.model.errors import InputError, YarnError
from mohair.model.ids import ApplicationId
from mohair.model.records import NodeReport, NodeState
from mohair.model.requests import Ask, AskKey, Rejection, RejectionReason, Resize, ResizeKind, ResizeRefusal
from mohair.model.tracking import GANG_TAG
from mohair.wire import pb
from mohair.wire.convert import basics, reports

# A constraint is tested on every node that has room, and tags travel in every token.
_MAX_TARGETS = 64
_MAX_TAGS = 32
_MAX_TAG_LENGTH = 255
_MAX_REGISTERED = 1000

_Target = pb.PlacementConstraintTargetProto
_Composite = pb.CompositePlacementConstraintProto
_LABEL_KEY = "yarn_node_partition/"
_NAMESPACE = re.compile(r"(self|not-self|all)/*|(app-id/|app-tag/)([^/]+)/*")
_RESIZE_KIND = basics.Names(ResizeKind, pb.ContainerUpdateTypeProto)
_NODE_UPDATES = {NodeState.RUNNING: "NODE_USABLE", NodeState.DECOMMISSIONING: "NODE_DECOMMISSIONING"}


def scheduling_request(value: Ask) -> pb.SchedulingRequestProto:
    assert value.rule
    parts = [] if value.rule.constraint == UNCONSTRAINED else [_constraint(value.rule.constraint)]
    if value.label:
        parts = [_in_partition(value.label, parts)]
    return pb.SchedulingRequestProto(
        allocationRequestId=value.key.allocation_id,
        priority=pb.PriorityProto(priority=value.key.priority),
        executionType=pb.ExecutionTypeRequestProto(execution_type=value.key.execution_type),
        allocationTags=value.rule.tags,
        resourceSizing=pb.ResourceSizingProto(numAllocations=value.count, resources=basics.resource(value.size)),
        placementConstraint=parts[0] if parts else None,
    )


def _constraint(value: Constraint) -> pb.PlacementConstraintProto:
    if not isinstance(value, Cardinality):
        kind = "AND" if isinstance(value, constraints.AllOf) else "OR"
        composite = _Composite(compositeType=kind, childConstraints=map(_constraint, value.parts))
        return pb.PlacementConstraintProto(compositeConstraint=composite)
    simple = pb.SimplePlacementConstraintProto(
        scope="rack" if value.per_rack else "node",
        targetExpressions=[_Target(targetType="ALLOCATION_TAG", targetKey=value.owners, targetValues=value.tags)],
        minCardinality=value.min_count,
        maxCardinality=value.max_count,
    )
    return pb.PlacementConstraintProto(simpleConstraint=simple)


def _in_partition(label: str, others: list[pb.PlacementConstraintProto]) -> pb.PlacementConstraintProto:
    """A constraint that names a node partition too. Hadoop's scheduler looks for that only in a simple one."""
    target = _Target(targetType="NODE_ATTRIBUTE", targetKey=_LABEL_KEY, targetValues=[label])
    if others and others[0].HasField("simpleConstraint"):
        others[0].simpleConstraint.targetExpressions.append(target)
        return others[0]
    simple = {"scope": "node", "targetExpressions": [target], "minCardinality": 1, "maxCardinality": UNBOUNDED}
    own = pb.PlacementConstraintProto(simpleConstraint=simple)
    both = _Composite(compositeType="AND", childConstraints=[own, *others])
    return pb.PlacementConstraintProto(compositeConstraint=both) if others else own


def rejection(reason: RejectionReason, ask: Ask) -> pb.RejectedSchedulingRequestProto:
    return pb.RejectedSchedulingRequestProto(reason=f"RRP_{reason}", request=scheduling_request(ask))


def read_rejection(message: pb.RejectedSchedulingRequestProto) -> Rejection:
    request, reason = message.request, pb.RejectionReasonProto.Name(message.reason).removeprefix("RRP_")
    key = AskKey(request.priority.priority, request.allocationRequestId)
    return Rejection(key, request.resourceSizing.numAllocations, RejectionReason(reason))


def read_scheduling_request(message: pb.SchedulingRequestProto, units: Mapping[str, str]) -> Ask:
    if not message.resourceSizing.HasField("resources"):
        raise YarnError("No ResourceSizing found in the scheduling request")
    if message.executionType.execution_type != pb.ExecutionTypeProto.Value("GUARANTEED"):
        raise YarnError("Only GUARANTEED execution type is supported in a scheduling request")
    reader = _ConstraintReader()
    constraint = reader.read(message.placementConstraint) if message.HasField("placementConstraint") else UNCONSTRAINED
    return Ask(
        AskKey(message.priority.priority, message.allocationRequestId),
        basics.read_resource(message.resourceSizing.resources, units),
        message.resourceSizing.numAllocations,
        label=reader.label or "",
        rule=PlacementConstraint(_read_tags(message.allocationTags), constraint),
    )


def read_registered_constraints(messages: Iterable[pb.PlacementConstraintMapEntryProto]) -> dict[str, Constraint]:
    registered = {}
    for message in messages:
        reader, tags = _ConstraintReader(), _read_tags(message.allocation_tags)
        if len(tags) != 1:
            raise YarnError(f"A registered placement constraint must be for one allocation tag, not {len(tags)}")
        registered[tags[0]] = reader.read(message.placement_constraint)
        if reader.label is not None:
            raise YarnError("A node partition goes in the scheduling request's own constraint, not in a registered one")
        if len(registered) > _MAX_REGISTERED:
            raise YarnError(f"A master may register {_MAX_REGISTERED} placement constraints at most")
    return registered


def resize(value: Resize) -> pb.UpdateContainerRequestProto:
    return pb.UpdateContainerRequestProto(
        container_version=value.version,
        container_id=basics.container_id(value.container),
        update_type=value.kind,
        capability=basics.resource(value.size) if value.size else None,
        execution_type=value.execution_type,
    )


def read_resize(message: pb.UpdateContainerRequestProto, units: Mapping[str, str] | None = None) -> Resize:
    return Resize(
        basics.read_container_id(message.container_id),
        message.container_version,
        _RESIZE_KIND.read[message.update_type],
        basics.read_resource(message.capability, units) if message.HasField("capability") else None,
        basics.EXECUTION_TYPE.read[message.execution_type] if message.HasField("execution_type") else None,
    )


def resize_refusal(value: ResizeRefusal) -> pb.UpdateContainerErrorProto:
    return pb.UpdateContainerErrorProto(
        reason=value.reason, update_request=resize(value.request), current_container_version=value.version
    )


def read_resize_refusal(message: pb.UpdateContainerErrorProto) -> ResizeRefusal:
    return ResizeRefusal(read_resize(message.update_request), message.reason, message.current_container_version)


@functools.lru_cache(16_384)
def changed_node(value: NodeReport) -> pb.NodeReportProto:
    """A node update, to be copied and not changed. It is cached, since after a restart every master gets them all."""
    message = reports.node(value)
    message.MergeFrom(pb.NodeReportProto(node_update_type=_NODE_UPDATES.get(value.state, "NODE_UNUSABLE")))
    return message


def _read_tags(tags: Iterable[str]) -> tuple[str, ...]:
    distinct = tuple(sorted(set(tags)))
    if len(distinct) > _MAX_TAGS or any(len(tag) > _MAX_TAG_LENGTH for tag in distinct):
        raise YarnError(f"There may be {_MAX_TAGS} allocation tags in one place, of {_MAX_TAG_LENGTH} characters each")
    if any(tag.startswith(GANG_TAG) for tag in distinct):
        raise YarnError(f"Allocation tags that start with {GANG_TAG} are the manager's own")
    return distinct


class _ConstraintReader:
    """Reads one placement constraint. A target that names a node partition is no part of it, and goes to `label`."""

    def __init__(self) -> None:
        self.label: str | None = None
        self._parts = 0

    def read(self, message: pb.PlacementConstraintProto, inside_or: bool = False) -> Constraint:
        self._count()
        if message.HasField("simpleConstraint"):
            simple = message.simpleConstraint
            return all_of(*(self._target(simple, target, inside_or) for target in simple.targetExpressions))
        kind, children = message.compositeConstraint.compositeType, message.compositeConstraint.childConstraints
        if kind == _Composite.AND:
            return all_of(*(self.read(child, inside_or) for child in children))
        if kind == _Composite.OR and children:
            return constraints.AnyOf(tuple(self.read(child, inside_or=True) for child in children))
        raise YarnError("Unsupported placement constraint: parts may be joined by AND, or by an OR that is not delayed")

    def _target(self, simple: pb.SimplePlacementConstraintProto, target: _Target, inside_or: bool) -> Constraint:
        self._count()
        if target.targetType == _Target.NODE_ATTRIBUTE and target.targetKey == _LABEL_KEY:
            labels = {*target.targetValues, *([] if self.label is None else [self.label])} or {""}
            if len(labels) > 1 or inside_or:
                raise YarnError("Unsupported placement constraint: it may name one node partition, outside any OR")
            self.label = labels.pop()
            return UNCONSTRAINED
        if target.targetType != _Target.ALLOCATION_TAG or not target.targetValues:
            raise YarnError("Unsupported placement constraint: a target must name allocation tags or a node partition")
        if simple.scope not in ("node", "rack"):
            raise YarnError(f"Unsupported placement constraint: the scope is node or rack, not {simple.scope[:80]!r}")
        low, high = max(simple.minCardinality, 0), min(simple.maxCardinality, UNBOUNDED)
        if low > high:
            raise YarnError(f"A placement constraint cannot be met by from {low} to {high} containers")
        return Cardinality(_read_tags(target.targetValues), low, high, simple.scope == "rack", _namespace(target))

    def _count(self) -> None:
        self._parts += 1
        if self._parts > _MAX_TARGETS:
            raise YarnError(f"A placement constraint may have {_MAX_TARGETS} parts at most")


def _namespace(target: _Target) -> str:
    if match := _NAMESPACE.fullmatch(target.targetKey or constraints.OWN):
        if match[2] != constraints.BY_ID:
            return match[1] or match[2] + match[3]
        with suppress(InputError):
            return f"{constraints.BY_ID}{ApplicationId.parse(match[3])}"
    raise YarnError(f"Invalid namespace {target.targetKey[:80]!r}; use self, not-self, all, app-id/ID or app-tag/TAG")
