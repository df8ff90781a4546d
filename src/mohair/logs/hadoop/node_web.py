"""A Hadoop node's web API for logs. Every method blocks."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from mohair.model.errors import AccessDeniedError, ProtocolError, UnreachableError
from mohair.model.ids import ApplicationId, ContainerId
from mohair.model.records import LogChunk
from mohair.net.hadoop_web import HadoopWeb, content, error_message

READ_BYTES = 8 << 20
_SLACK_BYTES = 4096
_HEADING_BYTES = 4096


class WebNode:
    """Reads containers' logs from one NodeManager's web port."""

    def __init__(self, web: HadoopWeb, address: str) -> None:
        self._web = web
        self._base = f"{address}/ws/v1/node"

    def holds(self, application: ApplicationId) -> bool:
        """Whether the node knows an application, as it does from the first container until it lets go of the logs."""
        return self._get(f"apps/{application}") is not None

    def runs(self, container: ContainerId) -> bool:
        found = self._get(f"containers/{container}")
        return found is not None and found.get("container", found).get("state") != "DONE"

    def sizes(self, container: ContainerId) -> dict[str, int] | None:
        """The size of each log file. None if the container has not started, or its application is forgotten."""
        return None if (files := self.files(container)) is None else {name: size for name, (size, _) in files.items()}

    def files(self, container: ContainerId) -> dict[str, tuple[int, str]] | None:
        """The `sizes`, each with its file's time in the node's words."""
        status, body = self._web.json(self._web.url(f"{self._base}/containers/{container}/logs"))
        if status == 403 or (status != 200 and "not authorized" in str(body)):
            why = error_message(status, body)
            raise AccessDeniedError(f"{self._base} keeps the logs of {container} from you: {why}")
        if status != 200:
            return None
        if isinstance(body, dict) and "containerId" not in body:
            body = body.get("containerLogsInfo")
        local = (each for each in _as_list(body) if each.get("logAggregationType") == "LOCAL")
        files = (file for each in local for file in _as_list(each.get("containerLogInfo")))
        return {file["fileName"]: (int(file["fileSize"]), str(file.get("lastModifiedTime", "N/A"))) for file in files}

    def framed(self, container: ContainerId, name: str, size: int | None) -> Iterator[bytes]:
        """Yield a file as the node sends it, between its heading and its ending."""
        query = {} if size is None else {"size": size}
        with self._web.open(
            self._web.url(f"{self._base}/containers/{container}/logs/{quote(name, '')}", query)
        ) as reply:
            if reply.status != 200:
                raise UnreachableError(f"{self._base} withholds {name}: {error_message(reply.status, content(reply))}")
            while data := reply.read(READ_BYTES):
                yield data

    def read(self, container: ContainerId, sizes: Mapping[str, int], offsets: Mapping[str, int]) -> list[LogChunk]:
        """Read what each file has beyond its offset, up to `READ_BYTES`."""
        chunks = []
        for name, size in sorted(sizes.items()):
            offset = offsets.get(name, 0)
            offset = offset if offset <= size else 0  # The job has truncated it.
            if offset < size and (data := self._read(container, name, offset, size)):
                chunks.append(LogChunk(container, name, offset, data))
        return chunks

    def _read(self, container: ContainerId, name: str, offset: int, size: int) -> bytes:
        """Read a file from an offset. The node serves only a tail, and the length in its heading locates that."""
        tail = size - offset + _SLACK_BYTES
        while True:
            url = self._web.url(f"{self._base}/containers/{container}/logs/{quote(name, '')}", {"size": -tail})
            with self._web.open(url) as reply:
                if reply.status in (307, 404):
                    return b""
                if reply.status != 200:
                    why = error_message(reply.status, content(reply))
                    raise UnreachableError(f"{self._base} withholds {name}: {why}")
                data = reply.read(_HEADING_BYTES)
                if not (heading := re.search(rb"\nLogLength:(\d+)\nLogContents:\n", data)):
                    raise ProtocolError(f"{self._base} sent {name} without its heading")
                size = int(heading[1])
                if (start := max(size - tail, 0)) <= offset:
                    begin = heading.end() + offset - start
                    end = begin + min(max(size - offset, 0), READ_BYTES)
                    return (data + reply.read(end - len(data)))[begin:end]
            tail = (size - offset) * 2  # It grew by more than the slack.

    def _get(self, path: str) -> dict[str, Any] | None:
        status, body = self._web.json(self._web.url(f"{self._base}/{path}"))
        if status == 404:
            return None
        if status != 200 or not isinstance(body, dict):
            kind = AccessDeniedError if status == 403 else UnreachableError
            raise kind(f"{self._base} answers: {error_message(status, body)}")
        return body


def _as_list(value: Any) -> list[dict[str, Any]]:
    """The objects of a JSON list. Hadoop writes a lone member in place of a list of one."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
