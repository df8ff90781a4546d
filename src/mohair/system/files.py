"""Writing private files, replacing them atomically, removing trees, and closing descriptors."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def write_private(path: Path | str | bytes, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError as error:
        error.filename = os.fsdecode(path)
        raise
    finally:
        os.close(descriptor)


def replace_private(path: Path, data: bytes) -> None:
    """Replace a file atomically. If the content is unchanged it writes nothing, and so needs no room on the disk."""
    with suppress(OSError):
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            return
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        write_private(partial, data)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        error.filename = str(path)
        raise
    partial.replace(path)


def close_descriptors_but(*kept: int) -> None:
    """Close all of a new process's descriptors but these and the standard three."""
    for descriptor in map(int, os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")):
        if descriptor > 2 and descriptor not in kept:
            with suppress(OSError):
                os.close(descriptor)


def remove_tree(path: Path | str) -> None:
    """Remove a directory with all that is in it, as far as that can be done. It may be missing."""
    import shutil  # Every command loads this module, and few remove a tree.
    import subprocess

    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # A job can leave directories that are read-only, or deeper than Python's stack.
        if os.path.lexists(path):
            # Root needs no chmod, which a link that is put in place at the right moment would lead astray.
            script = 'test -L "$0" || chmod -R u+rwx "$0"; rm -rf "$0"' if os.geteuid() else 'rm -rf "$0"'
            subprocess.run(["/bin/sh", "-c", script, Path(path).absolute()], stderr=subprocess.DEVNULL, check=False)


def sync_file_system(path: Path | str) -> None:
    """Wait until all that was written to a directory's file system is on the disk."""
    if sys.platform == "linux":
        import ctypes

        descriptor = os.open(path, os.O_RDONLY)
        try:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        finally:
            os.close(descriptor)
    else:
        os.sync()
