"""Lets a manager in another process list and read this node's logs. It is the manager that checks ACLs."""

import asyncio
import os

from mohair.model.errors import AccessDeniedError
from mohair.model.ids import ContainerId
from mohair.net.server import Caller, RpcServer
from mohair.node.agent import Agent
from mohair.wire import calls, pb, tokens
from mohair.wire.convert import basics


def require_reader(caller: Caller, container: ContainerId) -> None:
    """A caller with no token has already met the port's rule: on a secured cluster, it has the secret."""
    identifier = caller.token_identifier
    if identifier is not None and tokens.attempt_of(identifier).application != container.application:
        raise AccessDeniedError(f"This node token is not of the application of {container}")


def serve_logs(server: RpcServer, agent: Agent) -> None:
    async def log_files(request: pb.LogFilesRequest, caller: Caller) -> pb.LogFilesResponse:
        container, logs = basics.read_container_id(request.container), agent.workspace.logs
        require_reader(caller, container)
        if request.file:
            part = max(request.offset, 0), min(max(request.length, 0), calls.LOG_READ_BYTES)
            data = await asyncio.to_thread(logs.read_file, container, os.fsdecode(request.file), *part)
            return pb.LogFilesResponse(data=data)
        return pb.LogFilesResponse(
            files=[
                pb.LogFileEntry(name=os.fsencode(file.name), size_bytes=file.size_bytes, modified_ms=file.modified_ms)
                for file in (await asyncio.to_thread(logs.files, container)).values()
            ]
        )

    server.route(calls.LOG_FILES, log_files)
