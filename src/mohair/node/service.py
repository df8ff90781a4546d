"""A node's port: masters start and stop containers with a token, and the cluster's user reads logs."""

import asyncio
import os

from mohair.model.errors import (
    AccessDeniedError,
    InvalidContainerError,
    InvalidTokenError,
    YarnError,
)
from mohair.model.ids import AttemptId, ContainerId
from mohair.net.server import Caller, RpcServer
from mohair.net.tasks import wait_for_event
from mohair.node.agent import Agent
from mohair.system.common import now_ms
from mohair.wire import calls, pb, shuffle, tokens
from mohair.wire.calls import LONGEST_WAIT_S
from mohair.wire.convert import basics, containers, requests
from mohair.wire.handshake import Access


class NodeService:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.server = RpcServer(Access(True, lambda identifier: self._verifier().node_password(identifier)))
        self.server.route(calls.START, self._start)
        self.server.route(calls.STOP, self._stop)
        self.server.route(calls.STATUSES, self._statuses)
        self.server.route(calls.READ_LOGS, self._read_logs)

    def _verifier(self) -> tokens.Verifier:
        if not self._agent.keys:
            raise YarnError("This node has not joined its manager yet")
        return tokens.Verifier(self._agent.id, self._agent.keys)

    def _start(self, request: pb.StartContainersRequestProto, caller: Caller) -> pb.StartContainersResponseProto:
        attempt, verifier = _attempt_of(caller), self._verifier()
        # As in Hadoop, a forged token fails the whole call, and any other fault only its container.
        permits = [verifier.permit(basics.read_token(each.container_token)) for each in request.start_container_request]
        response = pb.StartContainersResponseProto()
        if service := self._agent.shuffle:
            response.services_meta_data.add(key=shuffle.SERVICE, value=shuffle.port_bytes(service.port))
        for permit, each in zip(permits, request.start_container_request, strict=True):
            launch = requests.read_launch(each.container_launch_context)
            try:
                _check_start(attempt, permit, verifier.keys.manager_id)
                self._agent.start(permit, launch)
                response.succeeded_requests.append(basics.container_id(permit.container))
            except YarnError as error:
                response.failed_requests.append(containers.failure(permit.container, error))
        return response

    def _stop(self, request: pb.StopContainersRequestProto, caller: Caller) -> pb.StopContainersResponseProto:
        attempt, response = _attempt_of(caller), pb.StopContainersResponseProto()
        for container_id in map(basics.read_container_id, request.container_id):
            try:
                self._agent.stop(_own(attempt, container_id, "stop"))
                response.succeeded_requests.append(basics.container_id(container_id))
            except YarnError as error:
                response.failed_requests.append(containers.failure(container_id, error))
        return response

    def _statuses(
        self, request: pb.GetContainerStatusesRequestProto, caller: Caller
    ) -> pb.GetContainerStatusesResponseProto:
        attempt, response = _attempt_of(caller), pb.GetContainerStatusesResponseProto()
        for container_id in map(basics.read_container_id, request.container_id):
            try:
                status = self._agent.status(_own(attempt, container_id, "get status for"))
                response.status.append(containers.status(status))
            except YarnError as error:
                response.failed_requests.append(containers.failure(container_id, error))
        return response

    async def _read_logs(self, request: pb.ReadLogsRequest, caller: Caller) -> pb.ReadLogsResponse:
        container_id = basics.read_container_id(request.container)
        offsets = {os.fsdecode(cursor.file): cursor.offset for cursor in request.cursors}
        logs, loop = self._agent.workspace.logs, asyncio.get_running_loop()
        deadline, pause_s = loop.time() + min(request.wait_ms / 1000, LONGEST_WAIT_S), 0.01
        while True:
            running = self._agent.running.get(container_id)  # Before the read, so that an end means all is there.
            chunks = await asyncio.to_thread(logs.read, container_id, offsets, calls.LOG_READ_BYTES)
            if chunks or not running or loop.time() >= deadline or caller.hung_up.done():
                break
            await wait_for_event(running.ended, pause_s)
            pause_s = min(pause_s * 2, 0.1)
        return pb.ReadLogsResponse(
            pieces=[pb.LogPiece(file=os.fsencode(c.file), offset=c.offset, data=c.data) for c in chunks],
            complete=not running and sum(len(chunk.data) for chunk in chunks) < calls.LOG_READ_BYTES,
        )


def _attempt_of(caller: Caller) -> AttemptId:
    if caller.token_identifier is None:
        raise AccessDeniedError("SIMPLE authentication is not enabled for this call.  Available:[TOKEN]")
    return tokens.attempt_of(caller.token_identifier)


def _own(attempt: AttemptId, container_id: ContainerId, verb: str) -> ContainerId:
    if container_id.application != attempt.application:
        raise AccessDeniedError(f"{attempt} attempted to {verb} non-application container : {container_id}")
    return container_id


def _check_start(attempt: AttemptId, permit: tokens.Permit, manager_id: int) -> None:
    refusal = "Unauthorized request to start container."
    if permit.container.application != attempt.application:
        raise InvalidTokenError(f"{refusal} The node token is of {attempt}, and the container is {permit.container}.")
    if permit.expires_ms < now_ms():
        raise InvalidTokenError(f"{refusal} This token is expired: it was good until {permit.expires_ms}.")
    if permit.manager_id != manager_id:
        raise InvalidContainerError(f"Container {permit.container} rejected as it is allocated by a previous RM")
