"""Describes a file of this machine for a node to fetch."""

import os
from collections.abc import Callable

from mohair.model.errors import InputError
from mohair.model.requests import FileKind, LocalFile, Visibility

# During an upload it is given the file's name, the bytes sent so far, and its size.
Progress = Callable[[str, int, int], None]


def local_file(
    path: str | os.PathLike[str], kind: FileKind = FileKind.FILE, *, visibility: Visibility = Visibility.APPLICATION
) -> LocalFile:
    """Describe a file or directory as it is now, on a file system that the nodes share with this machine."""
    absolute = os.path.abspath(path)
    try:
        absolute.encode()
        status = os.stat(absolute)
    except UnicodeEncodeError:
        raise InputError(f"cannot ship {absolute!r}: its name is not valid UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot ship {path}: {error.strerror}") from None
    return LocalFile(absolute, status.st_mtime_ns // 1_000_000, status.st_size, kind, visibility)
