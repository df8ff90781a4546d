"""The manager's RPC service for masters (Hadoop's ApplicationMasterProtocol). A token says which attempt calls."""

from collections.abc import Collection, Mapping

from msgspec import Struct

from mohair.manager.core import events
from mohair.manager.core.events import Answer
from mohair.manager.queries import Queries
from mohair.manager.shell import Shell
from mohair.model.errors import AttemptNotFoundError, InvalidMasterRequestError, StoreError
from mohair.model.ids import AttemptId, ContainerId, NodeId
from mohair.model.queues import CapacitySettings
from mohair.model.records import Container, FinalStatus
from mohair.model.requests import Ask, AskKey
from mohair.net.server import Caller, RpcServer
from mohair.system.common import now_ms
from mohair.wire import calls, errors, pb, tokens
from mohair.wire.convert import allocating, basics, containers, requests
from mohair.wire.handshake import Access

_MAX_DIAGNOSTICS_CHARS = 64 << 10  # Hadoop's. It too keeps the end.


class MasterService(Struct, frozen=True):
    shell: Shell
    queries: Queries

    def make_server(self) -> RpcServer:
        # The shell's signer is replaced when the keys roll.
        access = Access(without_token=False, password_for=lambda each: self.shell.signer.master_password(each))
        server = RpcServer(access)
        server.route(calls.REGISTER, self._register)
        server.route(calls.ALLOCATE, self._allocate)
        server.route(calls.AWAIT_UPDATES, self._long_poll)
        server.route(calls.FINISH, self._finish)
        return server

    def _register(
        self, request: pb.RegisterApplicationMasterRequestProto, caller: Caller
    ) -> pb.RegisterApplicationMasterResponseProto:
        attempt = _attempt_of(caller)
        constraints = allocating.read_registered_constraints(request.placement_constraints)
        held = containers.read_held(request.held) if request.HasField("held") else None
        registration = self._step_attempt(
            events.RegisterMaster(attempt, request.host, request.rpc_port, request.tracking_url, held, constraints)
        )
        response = pb.RegisterApplicationMasterResponseProto(
            maximumCapability=basics.resource(registration.maximum),
            application_ACLs=requests.acls(registration.acls),
            queue=registration.queue,
            scheduler_resource_types=["MEMORY", "CPU"] if registration.counts_vcores else ["MEMORY"],
            resource_types=basics.resource_types(self.queries.scheduler_settings.resource_types),
            has_gangs=True,
        )
        for container in registration.inherited:
            signed = self.shell.signed(container, now_ms())
            response.containers_from_previous_attempts.append(containers.container(signed))
        nodes = {container.node for container in registration.inherited}
        user, _ = self.queries.user_and_priority(attempt)
        response.nm_tokens_from_previous_attempts.extend(self._node_tokens(attempt, user, nodes))
        return response

    def _allocate(self, request: pb.AllocateRequestProto, caller: Caller) -> pb.AllocateResponseProto:
        shell, queries, attempt = self.shell, self.queries, _attempt_of(caller)
        answer = shell.step(_read_allocate(request, attempt, queries.scheduler_settings.resource_types))
        updates = answer.allocation
        response = pb.AllocateResponseProto(response_id=answer.response_id, num_cluster_nodes=updates.node_count)
        basics.put_resource(response.limit, updates.headroom)
        user, response.application_priority.priority = queries.user_and_priority(attempt)
        if granted := updates.granted:
            signed = shell.signer.container_tokens(granted, user, answer.issued_ms, queries.settings.grant_expiry_ms)
            response.allocated_containers.extend(containers.encode_containers(granted, signed))
        if updates.completed:
            response.completed_container_statuses.extend(containers.encode_statuses(updates.completed))
        for kind, container in answer.resized:
            resized = containers.container(shell.signed(container, answer.issued_ms))
            response.updated_containers.add(update_type=kind, container=resized)
        for refusal in answer.refused_resizes:
            response.update_errors.append(allocating.resize_refusal(refusal))
        for reason, ask in answer.rejected:
            response.rejected_scheduling_requests.append(allocating.rejection(reason, ask))
        for node in answer.changed_nodes:
            response.updated_nodes.append(allocating.changed_node(node))
        if updates.warned:
            response.preempt.CopyFrom(self._preemption(attempt, updates.warned))
        nodes: Collection[NodeId] = answer.new_nodes
        if shell.signer.previous_master_key and queries.is_live(attempt):
            nodes = sorted({*nodes, *self._renew(response, granted, attempt, caller)})
        if nodes:
            response.nm_tokens.extend(self._node_tokens(attempt, user, nodes))
        return response

    def _renew(
        self, response: pb.AllocateResponseProto, granted: tuple[Container, ...], attempt: AttemptId, caller: Caller
    ) -> set[NodeId]:
        """Renew the master's token after the keys have rolled, and return the nodes whose tokens may be old too.

        It goes by what the caller has proved and keeps no record, so a reply that is lost loses nothing.
        """
        assert caller.token_identifier is not None
        signer, nodes = self.shell.signer, {each.node for each in granted}
        if not signer.is_current(caller.token_identifier):
            basics.put_token(response.am_rm_token, signer.master_token(attempt))
            nodes |= self.queries.nodes_in_use(attempt)
        return nodes

    def _preemption(self, attempt: AttemptId, warned: tuple[ContainerId, ...]) -> pb.PreemptionMessageProto:
        """Warn of preemption. Hadoop's Fair scheduler names containers; Capacity would take others as large instead."""
        listed = [{"id": basics.container_id(each)} for each in warned]
        if not isinstance(self.queries.scheduler_settings.queues, CapacitySettings):
            return pb.PreemptionMessageProto(strictContract={"container": listed})
        mib, unit = self.queries.memory_mib(attempt, warned), self.queries.scheduler().min_allocation
        room = requests.ask(Ask(AskKey(-1, -1), unit, -(-mib // unit.memory_mib)))
        return pb.PreemptionMessageProto(contract={"container": listed, "resource": [{"resource": room}]})

    async def _long_poll(self, request: pb.AwaitRequest, caller: Caller) -> pb.AwaitResponse:
        attempt = _attempt_of(caller)
        # A master that waits must still be heard from in time.
        wait_ms = min(request.wait_ms, self.queries.settings.master_expiry_ms // 3)
        return await self.shell.long_poll(attempt, lambda: self.queries.has_updates(attempt), wait_ms)

    async def _finish(
        self, request: pb.FinishApplicationMasterRequestProto, caller: Caller
    ) -> pb.FinishApplicationMasterResponseProto:
        stated = request.HasField("final_application_status")
        status = basics.FINAL_STATUS.read[request.final_application_status] if stated else FinalStatus.FAILED
        diagnostics = request.diagnostics[-_MAX_DIAGNOSTICS_CHARS:]
        self._step_attempt(events.FinishMaster(_attempt_of(caller), status, diagnostics, request.tracking_url))
        try:
            await self.shell.flush()
        except StoreError:  # Masters repeat the call until they hear yes.
            return pb.FinishApplicationMasterResponseProto(isUnregistered=False)
        return pb.FinishApplicationMasterResponseProto(isUnregistered=True)

    def _step_attempt(self, event: events.Event[Answer]) -> Answer:
        """Register or unregister a master. On Hadoop these have their own error for an attempt that is over."""
        try:
            return self.shell.step(event)
        except AttemptNotFoundError as error:
            raise InvalidMasterRequestError(f"{errors.ATTEMPT_OVER}: {error}") from None

    def _node_tokens(self, attempt: AttemptId, user: str, nodes: Collection[NodeId]) -> list[bytes]:
        return containers.encode_node_tokens(nodes, self.shell.signer.node_tokens(attempt, nodes, user))


def _read_allocate(request: pb.AllocateRequestProto, attempt: AttemptId, units: Mapping[str, str]) -> events.Allocate:
    asks = [requests.read_ask(each, units) for each in request.ask]
    asks += [allocating.read_scheduling_request(each, units) for each in request.scheduling_requests]
    return events.Allocate(
        attempt,
        request.response_id,
        request.progress,
        asks=tuple(asks),
        releases=tuple(map(basics.read_container_id, request.release)),
        blacklist_added=tuple(request.blacklist_request.blacklist_additions),
        blacklist_removed=tuple(request.blacklist_request.blacklist_removals),
        tracking_url=request.tracking_url,
        resizes=tuple([allocating.read_resize(each, units) for each in request.update_requests]),
    )


def _attempt_of(caller: Caller) -> AttemptId:
    assert caller.token_identifier is not None  # The port admits nobody without a token.
    return tokens.attempt_of(caller.token_identifier)
