"""The Python environment that a job brings: finding what to ship, and checking an archive."""

import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from mohair.jobs.sources import Source, source_at
from mohair.model.errors import InputError
from mohair.model.jobs import PythonEnvironment
from mohair.model.requests import ARCHIVE_SUFFIXES, FileKind

CURRENT = "current"
NAME = "environment"  # In the container, as Skein's and dask-yarn's users know it.

_PYTHON = "bin/python"
_MAX_LINKS = 40


def environment(
    python: str, directory: str, local: bool, note: Callable[[str], None]
) -> tuple[PythonEnvironment, Source | None]:
    """Return how an instance finds the Python that a job's `python` field names, and what to ship as NAME. It blocks.

    On a `local` cluster, one that is installed is used where it is.
    """
    if python == CURRENT and local:
        return PythonEnvironment(os.fsencode(os.path.dirname(sys.executable))), None
    named = sys.prefix if python == CURRENT else python
    path = named if "://" in named else os.path.join(directory, named)
    is_pex = False
    if os.path.isdir(path):
        if not os.path.exists(os.path.join(path, _PYTHON)) and python != CURRENT:
            raise InputError(f"{python} is not a Python environment: it has no working {_PYTHON}")
        if local:
            return PythonEnvironment(os.fsencode(os.path.abspath(os.path.join(path, "bin")))), None
        from mohair.jobs.env_archive import source_of

        return PythonEnvironment(NAME.encode(), is_shipped=True), source_of(Path(os.path.abspath(path)), note)
    if path.lower().endswith(".pex"):
        is_pex = True
    elif not path.lower().endswith(ARCHIVE_SUFFIXES):
        raise InputError(f"{python!r} is not {CURRENT!r}, an environment's directory, a zip or tar of one, or a pex")
    elif "://" not in path:
        _check_interpreter(path)
    source = source_at(path, directory, FileKind.FILE if is_pex else FileKind.ARCHIVE)
    return PythonEnvironment(NAME.encode(), is_shipped=True, is_pex=is_pex), source


def _check_interpreter(path: str) -> None:
    """Refuse an archive that has no usable bin/python.

    It reads no further than it must, since an environment can be gigabytes.
    """
    import tarfile
    import zipfile
    import zlib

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
    import tarfile
    import zipfile

    if path.lower().endswith((".zip", ".jar")):
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                is_link = stat.S_ISLNK(entry.external_attr >> 16) and entry.file_size <= 4096
                yield entry.filename, os.fsdecode(zipped.read(entry)) if is_link else None
    else:
        with tarfile.open(path) as tar:
            yield from ((member.name, member.linkname if member.issym() else None) for member in tar)
