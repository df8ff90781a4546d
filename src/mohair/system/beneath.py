"""Opens what is beneath a directory that a job can change, through no link, whatever it does meanwhile."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mohair.system.accounts import Account, acting_as

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class OpenFile(NamedTuple):
    descriptor: int
    size_bytes: int


@contextmanager
def directory_beneath(top: Path | int, names: Sequence[str], make: bool = False) -> Iterator[int]:
    """Yield a descriptor of the directory that the names lead to. No job may be able to replace `top` itself."""
    at = os.dup(top) if isinstance(top, int) else os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names:
            if name == ".." or "/" in name:
                raise OSError(errno.EINVAL, "it leads outside its directory", name)
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=at)
            at, outer = os.open(name, _DIRECTORY, dir_fd=at), at
            os.close(outer)
        yield at
    finally:
        os.close(at)


@contextmanager
def open_beneath(top: Path, folders: Sequence[str], name: str, account: Account | None) -> Iterator[OpenFile]:
    """Open a plain file for reading, with an account's rights. A pipe in its place is refused, and holds no thread."""
    with directory_beneath(top, folders) as at, acting_as(account):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=at)
    try:
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            raise OSError(errno.EINVAL, "it is not a plain file", name)
        yield OpenFile(descriptor, status.st_size)
    finally:
        os.close(descriptor)
