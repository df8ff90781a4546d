"""Answers a client's calls about the cluster itself: nodes, labels, queue ACLs, and the features that are off."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import NoReturn

from msgspec import Struct

from mohair.manager.queries import Queries, in_batches
from mohair.manager.shell import Shell
from mohair.model.capabilities import Capability
from mohair.model.errors import FeatureOffError, YarnError
from mohair.model.queues import QueueSpec
from mohair.model.records import NodeState
from mohair.net.server import Caller, RpcServer
from mohair.wire import calls, pb
from mohair.wire.convert import basics
from mohair.wire.convert import reports as messages

_NO_RESERVATIONS = YarnError, "Reservation is not enabled. Mohair has gangs and a broker in its place"
_NO_PROFILES = FeatureOffError, "Resource profile is not enabled. Mohair has none; give sizes"
_REFUSED = {
    **dict.fromkeys(("getNewReservation", "submitReservation", "updateReservation"), _NO_RESERVATIONS),
    **dict.fromkeys(("deleteReservation", "listReservations"), _NO_RESERVATIONS),
    **dict.fromkeys(("getResourceProfiles", "getResourceProfile"), _NO_PROFILES),
}


class ClusterCalls(Struct, frozen=True):
    shell: Shell
    queries: Queries
    capabilities: frozenset[Capability]

    def add_routes(self, server: RpcServer) -> None:
        server.route(calls.CAPABILITIES, lambda *_: pb.CapabilitiesResponse(capabilities=sorted(self.capabilities)))
        server.route(calls.NODES, self._nodes)
        server.route(calls.METRICS, self._metrics)
        server.route(calls.RESOURCE_TYPES, self._resource_types)
        server.route(calls.QUEUE_RIGHTS, self._queue_acls)
        server.route(calls.LABELS, self._labels)
        server.route(calls.NODES_TO_LABELS, self._nodes_to_labels)
        server.route(calls.LABELS_TO_NODES, self._labels_to_nodes)
        server.route(calls.ATTRIBUTES, lambda *_: pb.GetClusterNodeAttributesResponseProto())
        server.route(calls.ATTRIBUTES_TO_NODES, lambda *_: pb.GetAttributesToNodesResponseProto())
        server.route(calls.NODES_TO_ATTRIBUTES, lambda *_: pb.GetNodesToAttributesResponseProto())
        for method, (kind, reason) in _REFUSED.items():
            server.route(calls.Call(calls.CLIENT, method, pb.Unread, pb.Unread), partial(_refuse, kind, reason))

    async def _nodes(self, request: pb.GetClusterNodesRequestProto, caller: Caller) -> pb.GetClusterNodesResponseProto:
        states = {basics.NODE_STATE.read[state] for state in request.nodeStates}
        response = pb.GetClusterNodesResponseProto()
        async for batch in in_batches(self.queries.node_ids(states)):
            response.nodeReports.extend([messages.node(self.queries.node(each)) for each in batch])
        return response

    def _metrics(self, request: object, caller: Caller) -> pb.GetClusterMetricsResponseProto:
        count = self.queries.node_counts()
        metrics = pb.YarnClusterMetricsProto(
            num_node_managers=count[NodeState.RUNNING] + count[NodeState.UNHEALTHY] + count[NodeState.DECOMMISSIONING],
            num_active_nms=count[NodeState.RUNNING],
            num_unhealthy_nms=count[NodeState.UNHEALTHY],
            num_decommissioning_nms=count[NodeState.DECOMMISSIONING],
            num_decommissioned_nms=count[NodeState.DECOMMISSIONED],
            num_lost_nms=count[NodeState.LOST],
            num_rebooted_nms=count[NodeState.REBOOTED],
            num_shutdown_nms=count[NodeState.SHUTDOWN],
        )
        return pb.GetClusterMetricsResponseProto(cluster_metrics=metrics)

    def _resource_types(self, request: object, caller: Caller) -> pb.GetAllResourceTypeInfoResponseProto:
        return pb.GetAllResourceTypeInfoResponseProto(
            resource_type_info=basics.resource_types(self.queries.scheduler_settings.resource_types)
        )

    async def _queue_acls(self, request: object, caller: Caller) -> pb.GetQueueUserAclsInfoResponseProto:
        user, groups = caller.user, await self.shell.groups_of(caller.user)
        response = pb.GetQueueUserAclsInfoResponseProto()

        def add(queue: QueueSpec, inherited: Collection[str]) -> None:
            acls = {"QACL_SUBMIT_APPLICATIONS": queue.submit_acl, "QACL_ADMINISTER_QUEUE": queue.admin_acl}
            held = [name for name, acl in acls.items() if has_no_acls or name in inherited or acl.allows(user, groups)]
            response.queueUserAcls.add(queueName=queue.path, userAcls=held)
            for child in queue.children:
                add(child, held)

        has_no_acls = not self.queries.scheduler_settings.queues
        add(self.queries.scheduler().root, ())
        return response

    def _labels(self, request: object, caller: Caller) -> pb.GetClusterNodeLabelsResponseProto:
        known = self.queries.known_labels()
        return pb.GetClusterNodeLabelsResponseProto(
            deprecatedNodeLabels=known,
            nodeLabels=[pb.NodeLabelProto(name=name, isExclusive=exclusive) for name, exclusive in known.items()],
        )

    def _nodes_to_labels(self, request: object, caller: Caller) -> pb.GetNodesToLabelsResponseProto:
        labels = self.queries.node_labels()
        entries = (pb.NodeIdToLabelsProto(nodeId=basics.node_id(node), nodeLabels=[labels[node]]) for node in labels)
        return pb.GetNodesToLabelsResponseProto(nodeToLabels=entries)

    def _labels_to_nodes(self, request: pb.GetLabelsToNodesRequestProto, _: Caller) -> pb.GetLabelsToNodesResponseProto:
        found, wanted = defaultdict(list), set(request.nodeLabels)
        for node, label in self.queries.node_labels().items():
            if not wanted or label in wanted:
                found[label].append(basics.node_id(node))
        entries = (pb.LabelsToNodeIdsProto(nodeLabels=label, nodeId=nodes) for label, nodes in found.items())
        return pb.GetLabelsToNodesResponseProto(labelsToNodes=entries)


def _refuse(kind: type[YarnError], reason: str, request: object, caller: Caller) -> NoReturn:
    raise kind(reason)
