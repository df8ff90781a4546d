"""File operations that have to be done just so."""

import os
import shutil
import subprocess
from pathlib import Path


def write_private(path: Path, data: bytes) -> None:
    with open(path, "wb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[file.write(remaining) :]


def replace_private(path: Path, data: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    write_private(partial, data)
    partial.replace(path)


def remove_tree(path: Path) -> None:
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # A job can leave directories that are read-only, or deeper than Python's stack.
        if os.path.lexists(path):
            # Root needs no chmod, which a link that is put in place at the right moment would lead astray.
            script = 'test -L "$0" || chmod -R u+rwx "$0"; rm -rf "$0"' if os.geteuid() else 'rm -rf "$0"'
            subprocess.run(["/bin/sh", "-c", script, path.absolute()], stderr=subprocess.DEVNULL, check=False)
