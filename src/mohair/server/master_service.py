"""The manager's port for application masters. The token says which attempt is calling."""

from collections.abc import Iterable

from msgspec.structs import replace

from mohair.manager import events, masters
from mohair.model.errors import InvalidResourceRequestError, StoreError
from mohair.model.ids import AttemptId, NodeId
from mohair.model.records import Container
from mohair.net.server import Caller, RpcServer
from mohair.server.shell import Shell
from mohair.system.common import now_ms
from mohair.wire import calls, pb, tokens
from mohair.wire.convert import basics, containers, requests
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
        held = containers.read_held(request.held) if request.HasField("held") else None
        welcome = self._shell.step(
            events.RegisterMaster(attempt, request.host, request.rpc_port, request.tracking_url, held)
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
        if request.update_requests or request.scheduling_requests:
            raise InvalidResourceRequestError("Mohair does not resize containers or take placement constraints")
        attempt = _attempt_of(caller)
        answer = self._shell.step(
            events.Allocate(
                attempt,
                request.response_id,
                request.progress,
                asks=tuple(map(requests.read_ask, request.ask)),
                releases=tuple(map(basics.read_container_id, request.release)),
                blacklist_added=tuple(request.blacklist_request.blacklist_additions),
                blacklist_removed=tuple(request.blacklist_request.blacklist_removals),
                tracking_url=request.tracking_url,
            )
        )
        allocation = answer.allocation
        warned = [{"id": basics.container_id(container_id)} for container_id in allocation.warned]
        claimant = self._shell.state.applications[attempt.application].claimant
        return pb.AllocateResponseProto(
            response_id=answer.response_id,
            allocated_containers=self._signed(allocation.granted, answer.issued_ms),
            completed_container_statuses=map(containers.status, allocation.completed),
            nm_tokens=self._node_tokens(attempt, answer.new_nodes),
            limit=basics.resource(allocation.headroom),
            num_cluster_nodes=allocation.node_count,
            preempt={"strictContract": {"container": warned}} if warned else None,
            application_priority=pb.PriorityProto(priority=claimant.priority if claimant else 0),
        )

    async def _await_news(self, request: pb.AwaitRequest, caller: Caller) -> pb.AwaitResponse:
        attempt = _attempt_of(caller)
        state = self._shell.state
        # A master that waits must still be heard from in time.
        wait_ms = min(request.wait_ms, state.settings.master_expiry_ms // 3)
        return await self._shell.await_news(attempt, lambda: masters.has_news(state, attempt), wait_ms)

    async def _finish(
        self, request: pb.FinishApplicationMasterRequestProto, caller: Caller
    ) -> pb.FinishApplicationMasterResponseProto:
        status = basics.FINAL_STATUS.read[request.final_application_status]
        diagnostics = request.diagnostics[-_DIAGNOSTICS_LIMIT:]
        self._shell.step(events.FinishMaster(_attempt_of(caller), status, diagnostics, request.tracking_url))
        try:
            await self._shell.store.flush()
        except StoreError:  # Masters repeat the call until they hear yes.
            return pb.FinishApplicationMasterResponseProto(isUnregistered=False)
        return pb.FinishApplicationMasterResponseProto(isUnregistered=True)

    def _signed(self, granted: Iterable[Container], issued_ms: int) -> list[pb.ContainerProto]:
        state, messages = self._shell.state, []
        for container in granted:
            user = state.applications[container.id.application].user
            token = self._shell.signer.container_token(container, user, issued_ms, state.settings.grant_expiry_ms)
            messages.append(containers.container(replace(container, token=token)))
        return messages

    def _node_tokens(self, attempt: AttemptId, nodes: Iterable[NodeId]) -> list[pb.NMTokenProto]:
        messages = []
        for node in nodes:
            token = self._shell.signer.node_token(
                attempt, node, self._shell.state.applications[attempt.application].user
            )
            messages.append(pb.NMTokenProto(nodeId=basics.node_id(node), token=basics.token(token)))
        return messages


def _attempt_of(caller: Caller) -> AttemptId:
    assert caller.token_identifier is not None  # The port admits nobody without a token.
    return tokens.attempt_of(caller.token_identifier)
