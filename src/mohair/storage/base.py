"""What staging and the reading of logs need of a file system, and one that is mounted here."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from stat import S_ISDIR
from typing import Protocol

from msgspec import Struct

from mohair.model.errors import FileSystemError, MohairError

_FICLONE = 0x40049409  # Linux's. Other systems refuse it.


class Entry(Struct, frozen=True):
    """A file or a directory."""

    name: str
    is_directory: bool
    size_bytes: int
    modified_ms: int


class FileSystem(Protocol):
    """A file system. Every method blocks, and raises a `MohairError` if it fails. What it makes is private."""

    def stat(self, path: str) -> Entry | None: ...

    def entries(self, directory: str) -> list[Entry]:
        """List a directory. One that does not exist is empty."""

    def make_directory(self, path: str) -> None: ...

    def write(self, path: str, chunks: Iterable[bytes]) -> None: ...

    def read(self, path: str, offset: int, length: int) -> bytes: ...

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        """Rename atomically. Without `overwrite`, a target that exists stays as it is, and so does the source."""

    def touch(self, path: str, at_ms: int) -> None: ...

    def set_mode(self, path: str, mode: int) -> None: ...

    def delete(self, path: str) -> None:
        """Remove a file or a whole directory, if it exists."""


@contextmanager
def explained(verb: str, path: str, kinds: tuple[type[Exception], ...] = (OSError,)) -> Iterator[None]:
    """Turn these kinds of error into a `FileSystemError` that says what was being done."""
    try:
        yield
    except MohairError:
        raise
    except kinds as error:
        why = getattr(error, "strerror", None) or re.split(r"\n|\\n\\t", str(error))[0]  # Or a Java stack trace.
        raise FileSystemError(f"cannot {verb} {path}: {why}") from None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o700)


class Mounted:
    """The `FileSystem` that is mounted on this machine."""

    def stat(self, path: str) -> Entry | None:
        with explained("look at", path), suppress(FileNotFoundError):
            status = os.stat(path)
            return Entry(os.path.basename(path), S_ISDIR(status.st_mode), status.st_size, status.st_mtime_ns // 10**6)
        return None

    def entries(self, directory: str) -> list[Entry]:
        with explained("list", directory), suppress(FileNotFoundError):
            return [entry for name in os.listdir(directory) if (entry := self.stat(f"{directory}/{name}"))]
        return []

    def make_directory(self, path: str) -> None:
        with explained("make", path):
            if not os.path.isdir(parent := os.path.dirname(path)):
                self.make_directory(parent)
            os.makedirs(path, 0o700, exist_ok=True)

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        with explained("write", path), open(path, "wb", opener=_private) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file)

    def clone(self, descriptor: int, path: str) -> bool:
        """Make a copy of an open file that shares its blocks, and say whether the file system could."""
        with suppress(OSError), open(path, "wb", opener=_private) as file:
            fcntl.ioctl(file, _FICLONE, descriptor)
            os.fsync(file)
            return True
        return False

    def read(self, path: str, offset: int, length: int) -> bytes:
        with explained("read", path), open(path, "rb") as file:
            file.seek(offset)
            return file.read(length)

    def rename(self, source: str, target: str, overwrite: bool) -> None:
        with explained("write", target), suppress(FileExistsError):
            if not overwrite:
                with suppress(PermissionError):  # Some shared file systems have no links.
                    os.link(source, target)
            if overwrite or not os.path.exists(target):
                os.replace(source, target)

    def touch(self, path: str, at_ms: int) -> None:
        with explained("touch", path):
            os.utime(path, ns=(at_ms * 10**6,) * 2)

    def set_mode(self, path: str, mode: int) -> None:
        with explained("set the mode of", path):
            os.chmod(path, mode)

    def delete(self, path: str) -> None:
        with explained("remove", path), suppress(FileNotFoundError):
            if os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.remove(path)
