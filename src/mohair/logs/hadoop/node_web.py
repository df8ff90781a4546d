"""A Hadoop node's web API for logs. Every method blocks."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from mohair.model.errors import AccessDeniedError, ProtocolError, UnreachableError
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.records import LogChunk
from mohair.net.http_client import HttpClient, content, error_message

READ_BYTES = 8 << 20
_SLACK_BYTES = 4096
_HEADER_LINES = 20


class WebNode:
    def __init__(self, web: HttpClient, address: str) -> None:
        self._web = web
        self._base = f"{address}/ws/v1/node"

    def holds(self, application: ApplicationId) -> bool:
        """A node knows an application from its first container there until it lets go of the logs."""
        return self._get(f"apps/{application}") is not None

    def runs(self, container: ContainerId) -> bool:
        found = self._get(f"containers/{container}")
        return found is not None and found.get("container", found).get("state") != "DONE"

    def sizes(self, container: ContainerId) -> dict[str, int] | None:
        """None if the node will not say: the container has not started, or the application is forgotten."""
        status, body = self._web.json(self._web.url(f"{self._base}/containers/{container}/logs"))
        if status == 403 or (status != 200 and "not authorized" in str(body)):
            raise AccessDeniedError(
                f"{self._base} keeps the logs of {container} from you: {error_message(status, body)}"
            )
        if status != 200:
            return None
        listings = _many(
            body.get("containerLogsInfo") if isinstance(body, dict) and "containerId" not in body else body
        )
        local = (each for each in listings if each.get("logAggregationType") == "LOCAL")
        return {f["fileName"]: int(f["fileSize"]) for each in local for f in _many(each.get("containerLogInfo"))}

    def read(self, container: ContainerId, sizes: Mapping[str, int], offsets: Mapping[str, int]) -> list[LogChunk]:
        chunks = []
        for name, size in sorted(sizes.items()):
            offset = offsets.get(name, 0)
            offset = offset if offset <= size else 0  # The job has truncated it.
            if offset < size and (data := self._read(container, name, offset, size)):
                chunks.append(LogChunk(container, name, offset, data))
        return chunks

    def _read(self, container: ContainerId, name: str, offset: int, size: int) -> bytes:
        """The node serves only the tail of a file. It says how long the file was, and so where that began."""
        tail = size - offset + _SLACK_BYTES
        while True:
            url = self._web.url(f"{self._base}/containers/{container}/logs/{quote(name, '')}", {"size": -tail})
            with self._web.open(url) as reply:
                if reply.status in (307, 404):
                    return b""
                if reply.status != 200:
                    raise UnreachableError(
                        f"{self._base} withholds {name}: {error_message(reply.status, content(reply))}"
                    )
                header = b""
                while not (found := re.search(rb"\nLogLength:(\d+)\nLogContents:\n\Z", header)):
                    if not (line := reply.readline(4096)) or header.count(b"\n") > _HEADER_LINES:
                        raise ProtocolError(f"{self._base} sent {name} without its heading")
                    header += line
                size = int(found[1])
                if (start := max(size - tail, 0)) <= offset:
                    reply.read(offset - start)
                    return reply.read(min(max(size - offset, 0), READ_BYTES))
            tail = (size - offset) * 2  # It grew by more than the slack.

    def _get(self, path: str) -> dict[str, Any] | None:
        status, body = self._web.json(self._web.url(f"{self._base}/{path}"))
        if status == 404:
            return None
        if status != 200 or not isinstance(body, dict):
            kind = AccessDeniedError if status == 403 else UnreachableError
            raise kind(f"{self._base} answers: {error_message(status, body)}")
        return body


def _many(value: Any) -> list[dict[str, Any]]:
    """Hadoop's JSON has a lone member in place of a list of one."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
