"""The routes for containers' logs, from a node or from the history. Logs outlast their container and the cluster."""

import re
from collections.abc import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from mohair.logs.files import LogFile
from mohair.logs.hadoop import framing
from mohair.logs.sources import ContainerLogs
from mohair.web import query
from mohair.web.context import NodeRequestContext, NodeRoutes
from mohair.web.rest.documents import XML, accepted_media, document, reply


async def _list(context: NodeRequestContext, request: Request) -> Response:
    logs = await context.logs_of(query.container_id(request))
    rows = [
        {"fileName": name, "fileSize": str(file.size_bytes), "lastModifiedTime": framing.date(file.modified_ms)}
        for name, file in (await logs.files()).items()
    ]
    info = document(
        containerLogInfo=rows, logAggregationType="LOCAL", containerId=str(logs.container), nodeId=str(logs.node)
    )
    if accepted_media(request) == XML:
        return reply(request, "containerLogsInfoes", {"containerLogsInfo": info})
    return reply(request, "containerLogsInfo", info)


async def _file(context: NodeRequestContext, request: Request) -> Response:
    """Send a log file between Hadoop's header and trailer, unless it is asked for by `Range` or as `format=raw`."""
    logs, name = await context.logs_of(query.container_id(request)), request.path_params["file"]
    if not (file := (await logs.files()).get(name)):
        return PlainTextResponse(f"{logs.container} has no log file of that name", 404)
    form = request.query_params.get("format", "text")
    if form not in ("text", "octet-stream", "raw"):
        raise HTTPException(400, "The valid values for the parameter : format are text,octet-stream,raw")
    media = "application/octet-stream" if form == "octet-stream" else "text/plain;charset=utf-8"
    if asked := _range(request.headers.get("range", ""), file.size_bytes):
        start, end = asked
        if start >= end:
            return Response(status_code=416, headers={"content-range": f"bytes */{file.size_bytes}"})
        headers = {"content-range": f"bytes {start}-{end - 1}/{file.size_bytes}"}
        return StreamingResponse(logs.pieces(file, start, end), 206, headers, media)
    start, end = framing.span(file.size_bytes, query.number(request, "size"))
    content = logs.pieces(file, start, start if request.method == "HEAD" else end)  # `yarn logs` asks so first.
    if form == "raw":
        return StreamingResponse(content, headers={"accept-ranges": "bytes"}, media_type=media)
    return StreamingResponse(_framed(logs, name, file, content), media_type=media)


def _range(header: str, size_bytes: int) -> tuple[int, int] | None:
    """Read a Range header that has one range. HTTP lets a server answer any other kind with the whole."""
    if not (match := re.fullmatch(r"bytes=(?:(\d{1,19})-(\d{0,19})|-(\d{1,19}))", header.strip(), re.ASCII)):
        return None
    first, last, from_end = match.groups()
    if from_end:
        return max(size_bytes - int(from_end), 0), size_bytes
    return int(first), min(int(last) + 1, size_bytes) if last else size_bytes


async def _framed(logs: ContainerLogs, name: str, file: LogFile, content: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield framing.heading(
        logs.container, logs.node, "LOCAL", name, framing.date(file.modified_ms), file.size_bytes
    ).encode()
    async for piece in content:
        yield piece
    yield framing.local_ending(logs.container, name, logs.running).encode()


_PATHS = {
    "/containers/{container}/logs": _list,
    "/containers/{container}/logs/{file}": _file,
    "/containerlogs/{container}/{file}": _file,
}
_SERVERS = ("/ws/v1/node", "/ws/v1/applicationhistory")
ROUTES: NodeRoutes = [("GET", server + path, handler) for server in _SERVERS for path, handler in _PATHS.items()]
