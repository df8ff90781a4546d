"""HDFS over its web API, which needs only the standard library."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from msgspec import ValidationError, convert

from mohair.model.errors import FileSystemError, UnreachableError
from mohair.model.records import Token
from mohair.net.hadoop_web import HadoopWeb, content, error_message
from mohair.net.http_client import Response
from mohair.storage.base import Entry
from mohair.wire import credentials


class WebHdfs:
    """A `FileSystem` on WebHDFS.

    `namenodes` are their web addresses, the active one first. `named` sends the user's name, for a cluster without
    Kerberos.
    """

    def __init__(
        self, authority: str, namenodes: Sequence[str], web: HadoopWeb, token: Token | None, named: bool
    ) -> None:
        self._prefix = f"hdfs://{authority}"
        self._namenodes = list(namenodes)
        self._web = web
        self._delegation = {"delegation": credentials.for_url(token)} if token else {}
        self._named = named

    def stat(self, path: str) -> Entry | None:
        found = self._call("look at", "GET", path, op="GETFILESTATUS")
        with self._expecting("look at", path):
            return None if found is None else _entry(found["FileStatus"], path.rpartition("/")[2])

    def entries(self, directory: str) -> list[Entry]:
        found = self._call("list", "GET", directory, op="LISTSTATUS")
        with self._expecting("list", directory):
            statuses = [] if found is None else convert(found["FileStatuses"]["FileStatus"], list[dict[str, Any]])
            return [_entry(each, each["pathSuffix"]) for each in statuses]

    def make_directory(self, path: str) -> None:
        self._call("make", "PUT", path, op="MKDIRS", permission="700")

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        with self._at_datanode("write", "PUT", path, chunks, op="CREATE", overwrite="true", permission="600"):
            pass

    def read(self, path: str, offset: int, length: int) -> bytes:
        with self._at_datanode("read", "GET", path, None, op="OPEN", offset=offset, length=length) as reply:
            return reply.read()

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        options = {"renameoptions": "OVERWRITE"} if overwrite else {}
        self._call("move", "PUT", source, op="RENAME", destination=target, **options)

    def touch(self, path: str, at_ms: int) -> None:
        self._call("touch", "PUT", path, op="SETTIMES", modificationtime=at_ms)

    def set_mode(self, path: str, mode: int) -> None:
        self._call("set the mode of", "PUT", path, op="SETPERMISSION", permission=f"{mode:o}")

    def delete(self, path: str) -> None:
        self._call("remove", "DELETE", path, op="DELETE", recursive="true")

    @contextmanager
    def _at_datanode(
        self, verb: str, method: str, path: str, body: Iterable[bytes] | None, **query: object
    ) -> Iterator[Response]:
        """Make a request of the DataNode that the NameNode redirects to, at a URL that has a token of its own."""
        if (where := self._call(verb, method, path, **query)) is None:
            raise self._error(verb, path, "it does not exist")
        with self._expecting(verb, path):
            location = convert(where["Location"], str)
        with self._web.open(location, method, body) as reply:
            if reply.status >= 300:
                raise self._error(verb, path, error_message(reply.status, content(reply)))
            yield reply

    def _call(self, verb: str, method: str, path: str, **query: object) -> dict[str, Any] | None:
        """Call the active NameNode, and return its JSON or its redirect. None if there is no such file."""
        failures = []
        for namenode in self._namenodes:
            url = self._web.url(f"{namenode}/webhdfs/v1{quote(path)}", query | self._delegation, self._named)
            try:
                with self._web.open(url, method) as reply:
                    status, body, location = reply.status, content(reply), reply.headers.get("location")
            except UnreachableError as error:
                failures.append(str(error))
                continue
            if status == 307 and location:
                return {"Location": location}
            if status == 200 and (isinstance(body, dict) or method != "GET"):
                return body if isinstance(body, dict) else {}
            if status == 404 and "FileNotFoundException" in str(body):
                return None
            if "StandbyException" not in str(body):
                raise self._error(verb, path, error_message(status, body))
            failures.append(f"{namenode} is a standby")
        raise UnreachableError(
            f"cannot use WebHDFS: {'; '.join(failures)}. With `pip install hdfs-native` it is not needed"
        )

    @contextmanager
    def _expecting(self, verb: str, path: str) -> Iterator[None]:
        """Explain JSON that is not of the form which the block reads, as from a gateway or some other service."""
        try:
            yield
        except (KeyError, TypeError, ValidationError) as error:
            why = f"it lacks {error}" if isinstance(error, KeyError) else "a value is of the wrong kind"
            raise self._error(verb, path, f"the answer is not that of WebHDFS: {why}") from None

    def _error(self, verb: str, path: str, why: str) -> FileSystemError:
        return FileSystemError(f"cannot {verb} {self._prefix}{path}: {why}")


def _entry(status: dict[str, Any], name: str) -> Entry:
    size_bytes, modified_ms = convert(status["length"], int), convert(status["modificationTime"], int)
    return Entry(convert(name, str), status["type"] == "DIRECTORY", size_bytes, modified_ms)
