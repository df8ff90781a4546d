"""A node's RPC service (ContainerManagementProtocol), where masters start, change and stop containers with a token."""

from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

from mohair.logs.service import NodeLogService
from mohair.model import errors
from mohair.model.ids import AttemptId, ContainerId
from mohair.model.records import MasterKey
from mohair.net.server import Caller, RpcServer
from mohair.net.tasks import wait_for_event
from mohair.node.agent import Agent
from mohair.node.container import NodeContainer
from mohair.node.state_store import ContainerRecord, LocalizationState, already_started
from mohair.node.yarn_container import YarnContainer
from mohair.system.common import now_ms
from mohair.wire import calls, pb, shuffle, tokens
from mohair.wire.convert import basics, containers, requests
from mohair.wire.handshake import Access

Resized = TypeVar("Resized", pb.ContainerUpdateResponseProto, pb.IncreaseContainersResourceResponseProto)

_JOINING_S = 10.0  # How long a start waits for a node that is joining.


class NodeService:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.server = RpcServer(Access(True, self._node_password))
        self.server.route(calls.START, self._start)
        self.server.route(calls.STOP, self._stop)
        self.server.route(calls.STATUSES, self._statuses)
        self.server.route(calls.RESIZE, self._resize)
        self.server.route(calls.GROW, self._grow)
        self.server.route(calls.SIGNAL_AT_NODE, self._signal)
        self.server.route(calls.LOCALIZE, self._localize)
        self.server.route(calls.LOCALIZATIONS, self._localizations)
        NodeLogService(agent.workspace.logs, agent.running).route(self.server)
        upgrades: tuple[calls.Call[Any, Any], ...] = calls.REINITIALIZE, calls.RESTART, calls.ROLL_BACK, calls.COMMIT
        for call in upgrades:
            self.server.route(call, partial(_refuse_upgrade, call.name))

    def _verifier(self) -> tokens.Verifier:
        if not self._agent.keys:
            raise errors.NodeNotReadyError("This node has not joined its manager yet")
        return tokens.Verifier(self._agent.id, self._agent.keys)

    def _node_password(self, identifier: bytes) -> bytes:
        return self._verifier().node_password(identifier, self._key_in_use)

    def _key_in_use(self, attempt: AttemptId) -> MasterKey | None:
        """Return the key that an application's master last used here, which stays good for it after a roll."""
        app = self._agent.yarn.apps.get(attempt.application)
        return app.node_key if app else None

    async def _start(self, request: pb.StartContainersRequestProto, caller: Caller) -> pb.StartContainersResponseProto:
        attempt, agent = _attempt_of(caller), self._agent
        if not agent.joined.is_set():
            await wait_for_event(agent.joined, _JOINING_S)
        self._require_joined()
        verifier = self._verifier()
        node_key = verifier.node_key(caller.token_identifier or b"", self._key_in_use)
        # As in Hadoop, a forged token fails the whole call, and any other fault only its container.
        starts = request.start_container_request
        with self._refusal_noted(attempt):
            all_claims = [verifier.container_claims(basics.read_token(each.container_token)) for each in starts]

        async def start(claims: tokens.TokenClaims, each: pb.StartContainerRequestProto) -> None:
            self._require_joined()
            try:
                self._check_claims(attempt, claims, "start container")
            except errors.YarnError:
                # A repeat is told so first, as in Hadoop, or its master would take a running container for refused.
                with suppress(errors.ContainerNotFoundError, errors.AccessDeniedError):
                    await agent.find(_require_own(attempt, claims.container, "start"))
                    raise already_started(claims.container) from None
                raise
            _check_files(each.container_launch_context.localResources)
            wanted = containers.read_running(basics.read_token(each.container_token))
            await agent.start(claims, wanted, requests.read_launch(each.container_launch_context), node_key)

        async def start_or_note(claims: tokens.TokenClaims, each: pb.StartContainerRequestProto) -> None:
            with self._refusal_noted(attempt):
                await start(claims, each)

        response = pb.StartContainersResponseProto()
        if service := agent.yarn.shuffle:
            response.services_meta_data.add(key=shuffle.SERVICE, value=shuffle.port_bytes(service.port))
        for claims, each in zip(all_claims, starts, strict=True):
            await _add_outcome(response, claims.container, start_or_note(claims, each))
        return response

    @contextmanager
    def _refusal_noted(self, attempt: AttemptId) -> Iterator[None]:
        try:
            yield
        except errors.YarnError as error:
            if not isinstance(error, errors.NodeNotReadyError | errors.ContainerAlreadyStartedError):
                self._agent.note_refusal(attempt, error)
            raise

    async def _stop(self, request: pb.StopContainersRequestProto, caller: Caller) -> pb.StopContainersResponseProto:
        attempt, response = _attempt_of(caller), pb.StopContainersResponseProto()

        async def stop(container_id: ContainerId) -> None:
            await self._agent.stop(_require_own(attempt, container_id, "stop"))

        for container_id in map(basics.read_container_id, request.container_id):
            await _add_outcome(response, container_id, stop(container_id))
        return response

    async def _statuses(
        self, request: pb.GetContainerStatusesRequestProto, caller: Caller
    ) -> pb.GetContainerStatusesResponseProto:
        response = pb.GetContainerStatusesResponseProto()
        async for record, phase in self._find_each(request.container_id, caller, response):
            response.status.append(containers.status(record.status))
            response.status[-1].MergeFrom(pb.ContainerStatusProto(container_sub_state=f"CSS_{phase}"))
        return response

    async def _resize(self, request: pb.ContainerUpdateRequestProto, caller: Caller) -> pb.ContainerUpdateResponseProto:
        return await self._resize_all(request.update_container_token, caller, pb.ContainerUpdateResponseProto())

    async def _grow(
        self, request: pb.IncreaseContainersResourceRequestProto, caller: Caller
    ) -> pb.IncreaseContainersResourceResponseProto:
        return await self._resize_all(request.increase_containers, caller, pb.IncreaseContainersResourceResponseProto())

    async def _resize_all(self, new_tokens: Iterable[pb.TokenProto], caller: Caller, response: Resized) -> Resized:
        attempt, verifier = _attempt_of(caller), self._verifier()

        async def resize(claims: tokens.TokenClaims, token: pb.TokenProto) -> None:
            self._check_claims(attempt, claims, "increase container resource")
            wanted = containers.read_running(basics.read_token(token))
            await self._agent.resize(wanted.id, wanted.size, wanted.version, wanted.key.execution_type)

        for claims, token in [(verifier.container_claims(basics.read_token(token)), token) for token in new_tokens]:
            await _add_outcome(response, claims.container, resize(claims, token))
        return response

    def _signal(self, request: pb.SignalContainerRequestProto, caller: Caller) -> pb.SignalContainerResponseProto:
        container_id = _require_own(_attempt_of(caller), basics.read_container_id(request.container_id), "signal")
        if container := self._agent.running.get(container_id):  # As in Hadoop, one that has gone is no error.
            container.signal(containers.SIGNAL.read[request.command])
        return pb.SignalContainerResponseProto()

    def _localize(
        self, request: pb.ResourceLocalizationRequestProto, caller: Caller
    ) -> pb.ResourceLocalizationResponseProto:
        container_id = basics.read_container_id(request.container_id)
        if container_id.application != _attempt_of(caller).application:
            raise errors.YarnError(
                f"ApplicationMaster not authorized to perform [LOCALIZE] on Container [{container_id}]!!"
            )
        if not isinstance(container := self._agent.running.get(container_id), YarnContainer):
            raise errors.YarnError(f"Specified {container_id} does not exist!")
        _check_files(request.local_resources)
        container.localize(requests.read_files(request.local_resources))
        return pb.ResourceLocalizationResponseProto()

    async def _localizations(
        self, request: pb.GetLocalizationStatusesRequestProto, caller: Caller
    ) -> pb.GetLocalizationStatusesResponseProto:
        response = pb.GetLocalizationStatusesResponseProto()
        async for record, _ in self._find_each(request.container_id, caller, response):
            statuses = response.cntn_localization_statuses.add(container_id=basics.container_id(record.id))
            for name, file in record.files.items():
                state, why = f"L_{file.state}", file.detail if file.state is LocalizationState.FAILED else None
                statuses.localization_statuses.add(resource_key=name, localization_state=state, diagnostics=why)
        return response

    async def _find_each(
        self,
        named: Iterable[pb.ContainerIdProto],
        caller: Caller,
        response: pb.GetContainerStatusesResponseProto | pb.GetLocalizationStatusesResponseProto,
    ) -> AsyncIterator[tuple[ContainerRecord, str]]:
        """Yield each container's record and phase. One that is unknown, or not the caller's, is listed as a failure."""
        attempt = _attempt_of(caller)
        for container_id in map(basics.read_container_id, named):
            try:
                found = await self._agent.find(_require_own(attempt, container_id, "get status for"))
            except errors.YarnError as error:
                response.failed_requests.append(containers.failure(container_id, error))
            else:
                yield (found.visible_record, found.phase) if isinstance(found, NodeContainer) else (found, "DONE")

    def _require_joined(self) -> None:
        if not self._agent.joined.is_set():
            raise errors.NodeNotReadyError(f"The node {self._agent.id} is not in touch with its manager")

    def _check_claims(self, attempt: AttemptId, claims: tokens.TokenClaims, action: str) -> None:
        refusal = f"Unauthorized request to {action}."
        if claims.container.application != attempt.application:
            why = f"The node token is of {attempt}, and the container is {claims.container}."
            raise errors.InvalidTokenError(f"{refusal} {why}")
        if claims.expires_ms < now_ms():
            raise errors.InvalidTokenError(f"{refusal} This token is expired: it was good until {claims.expires_ms}.")
        if claims.manager_id != self._verifier().keys.manager_id:
            raise errors.InvalidContainerError(
                f"Container {claims.container} rejected as it is allocated by a previous RM"
            )


def _attempt_of(caller: Caller) -> AttemptId:
    if caller.token_identifier is None:
        raise errors.AccessDeniedError("SIMPLE authentication is not enabled for this call.  Available:[TOKEN]")
    return tokens.attempt_of(caller.token_identifier)


def _require_own(attempt: AttemptId, container_id: ContainerId, verb: str) -> ContainerId:
    if container_id.application != attempt.application:
        raise errors.AccessDeniedError(f"{attempt} attempted to {verb} non-application container : {container_id}")
    return container_id


async def _add_outcome(
    response: pb.StartContainersResponseProto | pb.StopContainersResponseProto | Resized,
    container_id: ContainerId,
    work: Awaitable[None],
) -> None:
    """Do the work for one container, and list it among the response's successes or failures."""
    try:
        await work
        response.succeeded_requests.append(basics.container_id(container_id))
    except errors.NodeNotReadyError:
        raise  # For the whole call, which its client then makes again.
    except errors.YarnError as error:
        response.failed_requests.append(containers.failure(container_id, error))


def _check_files(entries: Iterable[pb.StringLocalResourceMapProto]) -> None:
    for entry in entries:
        for field, word in (("resource", "URL"), ("type", "type"), ("visibility", "visibility")):
            if not entry.value.HasField(field):
                raise errors.YarnError(f"Null resource {word} for local resource {entry.key}")


def _refuse_upgrade(method: str, request: object, caller: Caller) -> NoReturn:
    raise errors.YarnError(f"Mohair's nodes do not support {method}: stop the container, and ask for another")
