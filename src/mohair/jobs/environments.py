"""The Python environment that a job brings: checking an archive, and putting it first on an instance's PATH."""

import os
import posixpath
import stat
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from mohair.jobs.launch import quote
from mohair.model.errors import InputError
from mohair.model.requests import ARCHIVE_SUFFIXES, FileKind

CURRENT = "current"
NAME = "environment"  # In the container, as Skein's and dask-yarn's users know it.

_PYTHON = "bin/python"
_MAX_LINKS = 40

# Only conda's `activate` does more than set PATH, and that of a plain venv holds the path where it was made.
_ACTIVATE = """\
_env=$PWD/environment
[ -x "$_env/bin/python" ] || {
echo "mohair: the environment's bin/python leads to $(readlink -m "$_env/bin/python"), which $NM_HOST lacks" >&4
exit 127
}
unset PYTHONHOME
export PATH=$_env/bin:$PATH VIRTUAL_ENV=$_env
[ ! -e "$_env/lib/interpreter" ] || export LD_LIBRARY_PATH=$_env/lib/interpreter${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
[ ! -d "$_env/conda-meta" ] || [ ! -f "$_env/bin/activate" ] || . "$_env/bin/activate" >&3 2>&4"""

# `python` becomes the pex, which must itself find the node's own.
_WRAP_PEX = """\
mkdir -p .pex/bin
export PEX_ROOT=$PWD/.pex
printf '#!%s\\nPATH=%q PEX_INTERPRETER=1 exec python3 %q "$@"\\n' "$BASH" "$PATH" "$PWD/environment" >.pex/bin/python
chmod +x .pex/bin/python
ln -s python .pex/bin/python3
export PATH=$PWD/.pex/bin:$PATH"""


class Environment(Struct, frozen=True):
    """How an instance gets its Python. `setup` is shell text. `source` is what to ship as NAME, if anything."""

    setup: str
    source: str = ""
    kind: FileKind = FileKind.ARCHIVE


def environment(python: str, directory: str, local: bool, note: Callable[[str], None]) -> Environment:
    """Turn a job's `python` field into an `Environment`, which blocks.

    On a `local` cluster, one that is installed is used where it is.
    """
    if python == CURRENT and local:
        return _in_place(os.path.dirname(sys.executable))
    named = sys.prefix if python == CURRENT else python
    path = named if "://" in named else os.path.join(directory, named)
    if os.path.isdir(path):
        if not os.path.exists(os.path.join(path, _PYTHON)) and python != CURRENT:
            raise InputError(f"{python} is not a Python environment: it has no working {_PYTHON}")
        if local:
            return _in_place(os.path.join(path, "bin"))
        from mohair.jobs.env_archive import packed

        return Environment(_ACTIVATE, str(packed(Path(path), note)))
    if path.lower().endswith(".pex"):
        return Environment(_WRAP_PEX, path, FileKind.FILE)
    if not path.lower().endswith(ARCHIVE_SUFFIXES):
        raise InputError(f"{python!r} is not {CURRENT!r}, an environment's directory, a zip or tar of one, or a pex")
    if "://" not in path:
        _check_interpreter(path)
    return Environment(_ACTIVATE, path)


def _in_place(bin_directory: str) -> Environment:
    """Use an installed environment where it is."""
    return Environment(f"export PATH={quote(bin_directory)}:$PATH")


def _check_interpreter(path: str) -> None:
    """Refuse an archive that has no usable bin/python.

    It reads no further than it must, since an environment can be gigabytes.
    """
    links: dict[str, str | None] = {}
    try:
        for name, target in _entries(path):
            links[name := posixpath.normpath(name)] = target
            if name.startswith("bin/") and ((end := _follow(links)).startswith("/") or links.get(end, "") is None):
                break
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        why = getattr(error, "strerror", None) or "it is damaged, or not the kind of archive that its name says"
        raise InputError(f"cannot read {path}: {why}") from None
    end = _follow(links)
    if _PYTHON not in links:
        raise InputError(f"{path} has no {_PYTHON} at its top; pack what is inside the environment, not its folder")
    if not (os.path.exists(end) if end.startswith("/") else links.get(end, "") is None):
        raise InputError(
            f"the interpreter in {path} is a dangling link: {_PYTHON} leads to {end}, which is neither in the archive "
            "nor on this machine. Pack it again where that exists, or name the environment's directory instead"
        )
    if links[_PYTHON] and path.lower().endswith((".zip", ".jar")):
        raise InputError(f"{_PYTHON} in {path} is a link, which nodes do not unpack from a zip; use a tar")


def _follow(links: dict[str, str | None]) -> str:
    """Return the name that bin/python leads to through `links`."""
    name = _PYTHON
    for _ in range(_MAX_LINKS):
        if target := links.get(name):
            name = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
    return name


def _entries(path: str) -> Iterator[tuple[str, str | None]]:
    """Yield each name in an archive, with its target if it is a symbolic link."""
    if path.lower().endswith((".zip", ".jar")):
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                is_link = stat.S_ISLNK(entry.external_attr >> 16) and entry.file_size <= 4096
                yield entry.filename, os.fsdecode(zipped.read(entry)) if is_link else None
    else:
        with tarfile.open(path) as tar:
            yield from ((member.name, member.linkname if member.issym() else None) for member in tar)
