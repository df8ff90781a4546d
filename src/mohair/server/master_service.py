"""The manager's port for application masters. The token says which attempt is calling."""

from collections.abc import Iterable

from msgspec.structs import replace

from mohair.manager import events, masters
from mohair.manager.events import Answer
from mohair.model.errors import AttemptNotFoundError, InvalidMasterRequestError, StoreError
from mohair.model.ids import AttemptId, ContainerId, NodeId
from mohair.model.queues import CapacitySettings
from mohair.model.records import Container, FinalStatus
from mohair.model.requests import Ask, AskKey
from mohair.net.server import Caller, RpcServer
from mohair.server.shell import Shell
from mohair.system.common import now_ms
from mohair.wire import calls, errors, pb, tokens
from mohair.wire.convert import allocating, basics, containers, requests
from mohair.wire.handshake import Access

_DIAGNOSTICS_LIMIT = 64 << 10  # Hadoop's. It too keeps the end.


class MasterService:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self.server = RpcServer(Access(without_token=False, password_for=shell.signer.master_password))
        self.server.route(calls.REGISTER, self._register)
        self.server.route(calls.ALLOCATE, self._allocate)
        self.server.route(calls.AWAIT_NEWS, self._await_news)
        self.server.route(calls.FINISH, self._finish)

    def _register(
        self, request: pb.RegisterApplicationMasterRequestProto, caller: Caller
    ) -> pb.RegisterApplicationMasterResponseProto:
        attempt = _attempt_of(caller)
        constraints = allocating.read_registered_constraints(request.placement_constraints)
        held = containers.read_held(request.held) if request.HasField("held") else None
        welcome = self._enrol(
            events.RegisterMaster(attempt, request.host, request.rpc_port, request.tracking_url, held, constraints)
        )
        return pb.RegisterApplicationMasterResponseProto(
            maximumCapability=basics.resource(welcome.maximum),
            application_ACLs=requests.acls(welcome.acls),
            queue=welcome.queue,
            scheduler_resource_types=["MEMORY", "CPU"] if welcome.counts_vcores else ["MEMORY"],
            resource_types=basics.resource_types(self._shell.state.scheduler.policy.settings.resource_types),
            has_gangs=True,
            containers_from_previous_attempts=self._signed(welcome.inherited, now_ms()),
            nm_tokens_from_previous_attempts=self._node_tokens(attempt, {c.node for c in welcome.inherited}),
        )

    def _allocate(self, request: pb.AllocateRequestProto, caller: Caller) -> pb.AllocateResponseProto:
        attempt, units = _attempt_of(caller), self._shell.state.scheduler.policy.settings.resource_types
        asks = [requests.read_ask(each, units) for each in request.ask]
        asks += [allocating.read_scheduling_request(each, units) for each in request.scheduling_requests]
        answer = self._shell.step(
            events.Allocate(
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
        )
        allocation = answer.allocation
        claimant = self._shell.state.applications[attempt.application].claimant
        response = pb.AllocateResponseProto(
            response_id=answer.response_id,
            allocated_containers=self._signed(allocation.granted, answer.issued_ms),
            completed_container_statuses=map(containers.status, allocation.completed),
            nm_tokens=self._node_tokens(attempt, answer.new_nodes),
            limit=basics.resource(allocation.headroom),
            num_cluster_nodes=allocation.node_count,
            preempt=self._preemption(allocation.warned) if allocation.warned else None,
            application_priority=pb.PriorityProto(priority=claimant.priority if claimant else 0),
        )
        for kind, container in answer.resized:
            response.updated_containers.add(update_type=kind, container=self._signed([container], answer.issued_ms)[0])
        if answer.refused_resizes or answer.changed_nodes:
            response.update_errors.extend(map(allocating.resize_refusal, answer.refused_resizes))
            response.updated_nodes.extend(map(allocating.changed_node, answer.changed_nodes))
        return response

    def _preemption(self, warned: tuple[ContainerId, ...]) -> pb.PreemptionMessageProto:
        """Hadoop's Fair scheduler names containers. Its Capacity scheduler would take others as large instead."""
        state, listed = self._shell.state, [{"id": basics.container_id(each)} for each in warned]
        if not isinstance(state.scheduler.policy.settings.queues, CapacitySettings):
            return pb.PreemptionMessageProto(strictContract={"container": listed})
        grants, least = state.applications[warned[0].application].grants, state.scheduler.tree.sizing.minimum
        mib = sum(grants[each].placement.size.memory_mib for each in warned if each in grants)
        room = requests.ask(Ask(AskKey(-1, -1), least, -(-mib // least.memory_mib)))
        return pb.PreemptionMessageProto(contract={"container": listed, "resource": [{"resource": room}]})

    async def _await_news(self, request: pb.AwaitRequest, caller: Caller) -> pb.AwaitResponse:
        attempt = _attempt_of(caller)
        state = self._shell.state
        # A master that waits must still be heard from in time.
        wait_ms = min(request.wait_ms, state.settings.master_expiry_ms // 3)
        return await self._shell.await_news(attempt, lambda: masters.has_news(state, attempt), wait_ms)

    async def _finish(
        self, request: pb.FinishApplicationMasterRequestProto, caller: Caller
    ) -> pb.FinishApplicationMasterResponseProto:
        stated = request.HasField("final_application_status")
        status = basics.FINAL_STATUS.read[request.final_application_status] if stated else FinalStatus.FAILED
        diagnostics = request.diagnostics[-_DIAGNOSTICS_LIMIT:]
        self._enrol(events.FinishMaster(_attempt_of(caller), status, diagnostics, request.tracking_url))
        try:
            await self._shell.store.flush()
        except StoreError:  # Masters repeat the call until they hear yes.
            return pb.FinishApplicationMasterResponseProto(isUnregistered=False)
        return pb.FinishApplicationMasterResponseProto(isUnregistered=True)

    def _enrol(self, event: events.Event[Answer]) -> Answer:
        """Registering and unregistering have their own error on Hadoop for an attempt that is over."""
        try:
            return self._shell.step(event)
        except AttemptNotFoundError as error:
            raise InvalidMasterRequestError(f"{errors.ATTEMPT_OVER}: {error}") from None

    def _signed(self, granted: Iterable[Container], issued_ms: int) -> list[pb.ContainerProto]:
        return [containers.container(signed(self._shell, container, issued_ms)) for container in granted]

    def _node_tokens(self, attempt: AttemptId, nodes: Iterable[NodeId]) -> list[pb.NMTokenProto]:
        messages = []
        for node in nodes:
            token = self._shell.signer.node_token(
                attempt, node, self._shell.state.applications[attempt.application].user
            )
            messages.append(pb.NMTokenProto(nodeId=basics.node_id(node), token=basics.token(token)))
        return messages


def signed(shell: Shell, container: Container, issued_ms: int) -> Container:
    app, valid_ms = shell.state.applications[container.id.application], shell.state.settings.grant_expiry_ms
    token = shell.signer.container_token(container, app.user, issued_ms, valid_ms, app.is_master(container.id))
    return replace(container, token=token)


def _attempt_of(caller: Caller) -> AttemptId:
    assert caller.token_identifier is not None  # The port admits nobody without a token.
    return tokens.attempt_of(caller.token_identifier)
