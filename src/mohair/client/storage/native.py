"""HDFS through the hdfs-native package, which writes to DataNodes as Hadoop's own client does."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from hdfs_native import Client, FileStatus, WriteOptions

from mohair.client.storage.base import Entry, explained
from mohair.config.properties import Properties


class NativeHdfs:
    def __init__(self, authority: str, conf: Path, properties: Properties) -> None:
        """It reads the files too, but knows nothing of their variables."""
        settings = {key: properties.text(key) or "" for key in properties if key.startswith(("dfs.", "fs.", "hadoop."))}
        self._prefix = f"hdfs://{authority}"
        with self._explained("open", "/"):
            self._client = Client(self._prefix, settings, str(conf))

    def stat(self, path: str) -> Entry | None:
        with self._explained("look at", path), suppress(FileNotFoundError):
            return _entry(self._client.get_file_info(path))
        return None

    def entries(self, directory: str) -> list[Entry]:
        with self._explained("list", directory), suppress(FileNotFoundError):
            return list(map(_entry, self._client.list_status(directory)))
        return []

    def make_directory(self, path: str) -> None:
        with self._explained("make", path):
            self._client.mkdirs(path, 0o700, create_parent=True)

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        options = WriteOptions(permission=0o600, overwrite=True)
        with self._explained("write", path), self._client.create(path, options) as file:
            for chunk in chunks:
                file.write(chunk)

    def read(self, path: str, offset: int, length: int) -> bytes:
        with self._explained("read", path):
            file = self._client.read(path)
            length = min(length, file.size - offset)
            return file.read_range(offset, length) if length > 0 else b""

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        with self._explained("write", target), suppress(FileExistsError):
            self._client.rename(source, target, overwrite)

    def touch(self, path: str, at_ms: int) -> None:
        with self._explained("touch", path):
            self._client.set_times(path, at_ms, at_ms)

    def delete(self, path: str) -> None:
        with self._explained("remove", path):
            self._client.delete(path, recursive=True)

    def _explained(self, verb: str, path: str) -> AbstractContextManager[None]:
        return explained(verb, self._prefix + path, (OSError, RuntimeError, ValueError))


def _entry(status: FileStatus) -> Entry:
    return Entry(status.path.rpartition("/")[2], status.isdir, status.length, status.modification_time)
