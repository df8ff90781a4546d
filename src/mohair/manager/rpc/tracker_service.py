"""The manager's RPC service for nodes (Hadoop's ResourceTracker)."""

import logging
import math
from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from mohair.config.queue_changes import label_warnings
from mohair.manager.address_checks import AddressChecks
from mohair.manager.core import events
from mohair.manager.included_hosts import is_included
from mohair.manager.queries import Queries
from mohair.manager.security.audit import AuditEntry, AuditLog
from mohair.manager.security.keys import KeyRoller
from mohair.manager.shell import Shell
from mohair.model.ids import NodeId
from mohair.model.node_overrides import names_of
from mohair.model.tracking import HeartbeatResponse, JobStarts, NodeAction, NodeRegistration
from mohair.net.addresses import means_loopback
from mohair.net.limits import ConnectionLimits
from mohair.net.server import Caller, RpcServer
from mohair.system.common import now_ms
from mohair.wire import calls, pb
from mohair.wire.convert import basics, tracking
from mohair.wire.handshake import Access

_MAX_NODES = 32_768  # Each keeps one connection.

log = logging.getLogger(__name__)


class TrackerService(Struct, frozen=True):
    """Answers nodes' calls. Whoever joins gets the keys, so the listener policy must keep out all others."""

    shell: Shell
    queries: Queries
    keys: KeyRoller
    audit: AuditLog
    checks: AddressChecks | None
    client_settings: Callable[[], dict[str, str]]

    def make_server(self) -> RpcServer:
        # Heartbeats never wait for a time slice, so no timer can overtake one that has arrived.
        server = RpcServer(Access(without_token=True), ConnectionLimits(connections=_MAX_NODES, slice_s=math.inf))
        server.route(calls.JOIN, self._join)
        server.route(calls.HEARTBEAT, self._heartbeat)
        server.route(calls.AWAIT_COMMANDS, self._await_commands)
        server.route(calls.LEAVE, self._leave)
        server.route(calls.CLIENT_SETTINGS, self._give_client_settings)
        return server

    def _give_client_settings(self, request: pb.ClientSettingsRequest, caller: Caller) -> pb.ClientSettingsResponse:
        settings = [pb.StringStringMapProto(key=key, value=value) for key, value in self.client_settings().items()]
        return pb.ClientSettingsResponse(settings=settings, web_url=self.queries.links.root)

    def _join(
        self, request: pb.RegisterNodeManagerRequestProto, caller: Caller
    ) -> pb.RegisterNodeManagerResponseProto | Awaitable[pb.RegisterNodeManagerResponseProto]:
        registration, included = tracking.read_registration(request), self.shell.state.included_hosts
        if (
            not registration.traits.aliases
            and caller.host != registration.node.host
            and not means_loopback(caller.host)
        ):
            # Hadoop's nodes tell only their names.
            registration = replace(registration, traits=replace(registration.traits, aliases=(caller.host,)))
        if included and included.isdisjoint(names_of(registration.node)):
            return self._look_up_and_register(registration, caller)
        return self._register(registration, caller)

    async def _look_up_and_register(
        self, registration: NodeRegistration, caller: Caller
    ) -> pb.RegisterNodeManagerResponseProto:
        state, included = self.shell.state, None
        while included is not state.included_hosts:  # The file may be read again meanwhile.
            included = state.included_hosts
            verdict = await is_included(state, included, registration.node, registration.traits.aliases)
        return self._register(registration, caller, verdict)

    def _register(
        self, registration: NodeRegistration, caller: Caller, by_other_name: bool = False
    ) -> pb.RegisterNodeManagerResponseProto:
        response = self.shell.step(events.NodeJoined(registration, bool(self.checks), by_other_name))
        if self.checks and response.action is NodeAction.NORMAL:
            self.checks.watch(registration.node)
        if (node := self.shell.state.nodes.get(registration.node)) and node.label:
            for warning in label_warnings(self.shell.state.scheduler.settings, [node.label]):
                log.warning("%s: %s", node.id, warning)
        self.keys.forget(registration.node)
        outcome = "denied" if response.action is NodeAction.SHUTDOWN else "done"
        self.audit.add(AuditEntry(caller.user, caller.host, calls.JOIN.name, str(registration.node), outcome=outcome))
        keys = self.shell.signer.node_keys
        return tracking.registration_response(response, keys, self.queries.settings.node_expiry_ms)

    def _heartbeat(
        self, request: pb.NodeHeartbeatRequestProto, caller: Caller
    ) -> pb.NodeHeartbeatResponseProto | Awaitable[pb.NodeHeartbeatResponseProto]:
        heartbeat = tracking.read_heartbeat(request)
        for each in request.log_aggregation_reports_for_apps:
            status = pb.LogAggregationStatusProto.Name(each.log_aggregation_status).removeprefix("LOG_")
            self.queries.log_aggregation.note(basics.read_application_id(each.application_id), heartbeat.node, status)
        response = self.shell.step(events.NodeHeartbeat(heartbeat))
        if response.resized:  # A node takes a new size only from a token.
            response = replace(response, resized=tuple(self.shell.signed(each, now_ms()) for each in response.resized))
        if response.jobs:
            return self._reply_with_launches(heartbeat.node, request, response, response.jobs)
        return self._reply(heartbeat.node, request, response)

    async def _reply_with_launches(
        self, node: NodeId, request: pb.NodeHeartbeatRequestProto, response: HeartbeatResponse, starts: JobStarts
    ) -> pb.NodeHeartbeatResponseProto:
        jobs = {start.batch.container.application: None for start in starts.batches if start.container}
        launches = {str(each): launch for each in jobs if (launch := await self.shell.jobs.launch(each))}
        return self._reply(node, request, replace(response, jobs=replace(starts, launches=launches)))

    def _reply(
        self, node: NodeId, request: pb.NodeHeartbeatRequestProto, response: HeartbeatResponse
    ) -> pb.NodeHeartbeatResponseProto:
        reply = tracking.heartbeat_response(response)
        if response.action is NodeAction.NORMAL:
            self.keys.tell_node(node, request, reply)
        return reply

    async def _await_commands(self, request: pb.AwaitRequest, caller: Caller) -> pb.AwaitResponse:
        node = basics.read_node_id(request.node)
        return await self.shell.long_poll(node, lambda: self.queries.has_commands(node), request.wait_ms)

    def _leave(
        self, request: pb.UnRegisterNodeManagerRequestProto, caller: Caller
    ) -> pb.UnRegisterNodeManagerResponseProto:
        self.shell.step(events.NodeLeft(node := basics.read_node_id(request.node_id)))
        self.audit.add(AuditEntry(caller.user, caller.host, calls.LEAVE.name, str(node)))
        return pb.UnRegisterNodeManagerResponseProto()
