"""A client's questions about the cluster itself: nodes, labels, rights, and the parts of Hadoop that are off."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NoReturn

from mohair.manager.core import node_admin, reports
from mohair.manager.core.state import Node
from mohair.manager.shell import Shell
from mohair.model.errors import FeatureOffError, YarnError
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


class ClusterCalls:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._state = shell.state

    def route(self, server: RpcServer) -> None:
        server.route(calls.NODES, self._nodes)
        server.route(calls.METRICS, self._metrics)
        server.route(calls.RESOURCE_TYPES, self._resource_types)
        server.route(calls.QUEUE_RIGHTS, self._queue_rights)
        server.route(calls.LABELS, self._labels)
        server.route(calls.NODES_TO_LABELS, self._nodes_to_labels)
        server.route(calls.LABELS_TO_NODES, self._labels_to_nodes)
        server.route(calls.ATTRIBUTES, lambda *_: pb.GetClusterNodeAttributesResponseProto())
        server.route(calls.ATTRIBUTES_TO_NODES, lambda *_: pb.GetAttributesToNodesResponseProto())
        server.route(calls.NODES_TO_ATTRIBUTES, lambda *_: pb.GetNodesToAttributesResponseProto())
        for method, (kind, reason) in _REFUSED.items():
            server.route(calls.Call(calls.CLIENT, method, pb.Unread, pb.Unread), _refusing(kind, reason))

    def _nodes(self, request: pb.GetClusterNodesRequestProto, caller: Caller) -> pb.GetClusterNodesResponseProto:
        states = {basics.NODE_STATE.read[state] for state in request.nodeStates} or set(NodeState)
        found = (
            reports.node(self._state, node)
            for node in self._state.nodes.values()
            if reports.shown_state(self._state, node) in states
        )
        return pb.GetClusterNodesResponseProto(nodeReports=map(messages.node, found))

    def _metrics(self, request: object, caller: Caller) -> pb.GetClusterMetricsResponseProto:
        count = Counter(reports.shown_state(self._state, node) for node in self._state.nodes.values())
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
            resource_type_info=basics.resource_types(self._state.scheduler.policy.settings.resource_types)
        )

    async def _queue_rights(self, request: object, caller: Caller) -> pb.GetQueueUserAclsInfoResponseProto:
        user, groups = caller.user, await self._shell.groups_of(caller.user)
        scheduler, response = self._state.scheduler, pb.GetQueueUserAclsInfoResponseProto()
        for queue in scheduler.tree.queues.values():
            unguarded = not scheduler.policy.settings.queues
            rights = {
                "QACL_SUBMIT_APPLICATIONS": any(each.spec.submit_acl.admits(user, groups) for each in queue.ancestry),
                "QACL_ADMINISTER_QUEUE": any(each.spec.admin_acl.admits(user, groups) for each in queue.ancestry),
            }
            held = [right for right, granted in rights.items() if granted or unguarded]
            response.queueUserAcls.add(queueName=queue.spec.path, userAcls=held)
        return response

    def _labels(self, request: object, caller: Caller) -> pb.GetClusterNodeLabelsResponseProto:
        known = node_admin.known_labels(self._state)
        return pb.GetClusterNodeLabelsResponseProto(
            deprecatedNodeLabels=known,
            nodeLabels=[pb.NodeLabelProto(name=name, isExclusive=exclusive) for name, exclusive in known.items()],
        )

    def _nodes_to_labels(self, request: object, caller: Caller) -> pb.GetNodesToLabelsResponseProto:
        entries = (pb.NodeIdToLabelsProto(nodeId=basics.node_id(n.id), nodeLabels=[n.label]) for n in self._labelled())
        return pb.GetNodesToLabelsResponseProto(nodeToLabels=entries)

    def _labels_to_nodes(self, request: pb.GetLabelsToNodesRequestProto, _: Caller) -> pb.GetLabelsToNodesResponseProto:
        found, wanted = defaultdict(list), set(request.nodeLabels)
        for node in self._labelled():
            if not wanted or node.label in wanted:
                found[node.label].append(basics.node_id(node.id))
        entries = (pb.LabelsToNodeIdsProto(nodeLabels=label, nodeId=nodes) for label, nodes in found.items())
        return pb.GetLabelsToNodesResponseProto(labelsToNodes=entries)

    def _labelled(self) -> list[Node]:
        return [node for node in self._state.nodes.values() if node.label and node.present]


def _refusing(kind: type[YarnError], reason: str) -> Callable[[object, Caller], NoReturn]:
    def refuse(request: object, caller: Caller) -> NoReturn:
        raise kind(reason)

    return refuse
