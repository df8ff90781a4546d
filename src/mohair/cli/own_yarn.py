"""Offers Mohair's `yarn` executable to a shell that has none of Hadoop's. It has a directory to itself."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from mohair.cli.terminal import note
from mohair.runner import own_command

_DIRECTORY = "yarn-bin"
_READ_BYTES = 64 << 10


def directory_to_add(state_dir: Path, path: str) -> Path | None:
    """Write the executable, and return the directory that must go first on this PATH, if any must."""
    found = [Path(each) for directory in path.split(":") if (each := shutil.which("yarn", path=directory or "."))]
    if any(map(_is_hadoops, found)):
        return None
    (ours := state_dir / _DIRECTORY).mkdir(0o700, exist_ok=True)
    own_command.write(bytes(ours), [sys.executable, "-P", "-m", "mohair.yarn_cli"], b"yarn")
    if found and found[0].parent == ours:
        return None
    if found and found[0].parent.name != _DIRECTORY:
        note(f"{found[0]} is not Hadoop's, so in this shell `yarn` will be Mohair's")
    return ours


def _is_hadoops(program: Path) -> bool:
    """Hadoop's is a script that names it, and so are its vendors' wrappers. JavaScript's does not."""
    with suppress(OSError), program.open("rb") as file:
        return program.parent.name != _DIRECTORY and b"hadoop" in file.read(_READ_BYTES).lower()
    return False
