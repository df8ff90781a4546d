"""HDFS through the hdfs-native package, which writes to DataNodes as Hadoop's own client does."""

from collections.abc import Callable, Iterable
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from hdfs_native import Client, FileStatus, WriteOptions

from mohair.config.properties import Properties
from mohair.model.errors import UnreachableError
from mohair.net.client import CALL_TIMEOUT_S
from mohair.net.threads import started
from mohair.storage.base import Entry, explained

T = TypeVar("T")


class NativeHdfs:
    """A `FileSystem` on hdfs-native."""

    def __init__(self, authority: str, conf: Path, properties: Properties) -> None:
        # The package reads `conf` too, but does not expand its variables.
        settings = {key: properties.text(key) or "" for key in properties if key.startswith(("dfs.", "fs.", "hadoop."))}
        self._prefix = f"hdfs://{authority}"
        self._client = self._do("open", "/", lambda: Client(self._prefix, settings, str(conf)))

    def stat(self, path: str) -> Entry | None:
        return self._do("look at", path, lambda: _if_present(lambda: _entry(self._client.get_file_info(path))))

    def entries(self, directory: str) -> list[Entry]:
        found = self._do("list", directory, lambda: _if_present(lambda: list(self._client.list_status(directory))))
        return list(map(_entry, found or ()))

    def make_directory(self, path: str) -> None:
        self._do("make", path, lambda: self._client.mkdirs(path, 0o700, create_parent=True))

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        options = WriteOptions(permission=0o600, overwrite=True)
        file = self._do("write", path, lambda: self._client.create(path, options))
        for chunk in chunks:
            self._do("write", path, partial(file.write, chunk))
        self._do("write", path, file.close)

    def read(self, path: str, offset: int, length: int) -> bytes:
        file = self._do("read", path, lambda: self._client.read(path))
        length = min(length, file.size - offset)
        return self._do("read", path, lambda: file.read_range(offset, length)) if length > 0 else b""

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        def rename() -> None:
            with suppress(FileExistsError):
                self._client.rename(source, target, overwrite)

        self._do("write", target, rename)

    def touch(self, path: str, at_ms: int) -> None:
        self._do("touch", path, lambda: self._client.set_times(path, at_ms, at_ms))

    def set_mode(self, path: str, mode: int) -> None:
        self._do("set the mode of", path, lambda: self._client.set_permission(path, mode))

    def delete(self, path: str) -> None:
        self._do("remove", path, lambda: self._client.delete(path, recursive=True))

    def _do(self, verb: str, path: str, call: Callable[[], T]) -> T:
        """Make one call with a time limit, since the package has none of its own."""
        outcome = started(call)
        if wait([outcome], CALL_TIMEOUT_S).not_done:
            raise UnreachableError(
                f"cannot {verb} {self._prefix}{path}: no answer in {CALL_TIMEOUT_S:g}s; "
                "check that this machine can reach the DataNodes"
            )
        with explained(verb, self._prefix + path, (OSError, RuntimeError, ValueError)):
            return outcome.result()


def _if_present(call: Callable[[], T]) -> T | None:
    with suppress(FileNotFoundError):
        return call()
    return None


def _entry(status: FileStatus) -> Entry:
    return Entry(status.path.rpartition("/")[2], status.isdir, status.length, status.modification_time)
