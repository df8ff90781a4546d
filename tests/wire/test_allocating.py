"""Requests as Java clients send them."""

import pytest

from mohair.model.constraints import UNBOUNDED, AllOf, Cardinality
from mohair.model.errors import YarnError
from mohair.wire import pb
from mohair.wire.convert import allocating, requests


def simple(*values, key="", kind="ALLOCATION_TAG", scope="node", least=0, most=0):
    target = {"targetType": kind, "targetKey": key, "targetValues": values}
    fields = {"scope": scope, "minCardinality": least, "maxCardinality": most, "targetExpressions": [target]}
    return {"simpleConstraint": fields}


def joined(kind, *children):
    return {"compositeConstraint": {"compositeType": kind, "childConstraints": children}}


def read(constraint, tags=("a",)):
    sizing = {"numAllocations": 1, "resources": {"memory": 1}}
    message = pb.SchedulingRequestProto(allocationTags=tags, resourceSizing=sizing, placementConstraint=constraint)
    return allocating.read_scheduling_request(message, {})


RED = simple("red", key="yarn_node_partition/", kind="NODE_ATTRIBUTE")


def test_a_partition_becomes_the_label_and_the_rest_the_constraint():
    ask = read(joined("AND", RED, simple("a"), simple("b", key="app-tag/db", scope="rack", least=1, most=UNBOUNDED)))
    assert ask.label == "red"
    assert ask.rule.constraint == AllOf(
        (Cardinality(("a",), 0, 0), Cardinality(("b",), 1, UNBOUNDED, True, "app-tag/db"))
    )


@pytest.mark.parametrize(
    ("constraint", "complaint"),
    [
        (joined("OR", RED, simple("a")), "outside any OR"),
        (joined("OR"), "joined by AND"),
        (joined("AND", *[simple("a")] * 40), "64 parts at most"),
        (simple(), "must name allocation tags"),
        (simple("a", scope="row"), "not 'row'"),
        (simple("a", least=2, most=1), "from 2 to 1"),
        (simple("a", key="app-id/7"), "Invalid namespace 'app-id/7'"),
        (simple("a" * 256), "255 characters"),
    ],
)
def test_a_constraint_that_cannot_be_kept_is_refused(constraint, complaint):
    with pytest.raises(YarnError, match=complaint):
        read(constraint)


@pytest.mark.parametrize(
    ("entry", "mib"),
    [({"units": "Gi"}, 3072), ({"units": "G"}, 2861), ({"units": "Mi"}, 3), ({}, 3), ({"units": ""}, 0)],
)
def test_a_named_resource_is_brought_to_the_clusters_unit(entry, mib):
    size = {"memory": 1, "resource_value_map": [{"key": "disk", "value": 3} | entry]}
    assert requests.read_ask(pb.ResourceRequestProto(capability=size), {"disk": "Mi"}).size.get("disk") == mib
    context = pb.ApplicationSubmissionContextProto(resource=size, am_container_spec={})
    assert requests.read_submission(context, {"disk": "Mi"}).master_size.get("disk") == mib
