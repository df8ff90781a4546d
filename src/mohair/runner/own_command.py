"""The `mohair` command that is put last on the PATH of an instance that would otherwise have none."""

import os
import shlex
from collections.abc import Sequence

from mohair.system.common import PYTHON_VARIABLES

NAME = b"mohair"


def write(directory: bytes, argv: Sequence[str], called: bytes = NAME) -> None:
    """Write a script that runs `argv` with its own arguments, and with this Python's variables, not the instance's."""
    names = [name for name in PYTHON_VARIABLES if name != "HOME"]  # That is the user's, and Mohair's state is there.
    exports = [f"export {name}={shlex.quote(os.environ[name])}" for name in names if name in os.environ]
    lines = ["#!/bin/sh", f"unset {' '.join(names)}", *exports, f'exec {shlex.join(argv)} "$@"\n']
    path = os.path.join(directory, called)
    with open(draft := path + b".%d" % os.getpid(), "wb") as file:  # An instance may be running the last one.
        file.write(os.fsencode("\n".join(lines)))
    os.chmod(draft, 0o755)
    os.replace(draft, path)
