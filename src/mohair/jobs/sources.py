"""Finds the files that one role ships, and gives each its name in an instance's directory."""

import os
import stat
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from mohair.config.fields import is_inner
from mohair.model.errors import InputError
from mohair.model.jobs import CHANGES
from mohair.model.requests import ARCHIVE_SUFFIXES, FileKind, LocalFile
from mohair.wire.errors import printable

if TYPE_CHECKING:
    from mohair.staging.content import Packing
    from mohair.storage.trees import Member


class Source(Struct, frozen=True):
    """A file to ship: an absolute path, or the URL of a file that the cluster already has.

    A project or an environment has its `packing`. A file that Mohair makes has its `data`, and `path` is a name.
    So it is of one that an `earlier` job has staged.
    """

    path: str
    kind: FileKind = FileKind.FILE
    packing: "Packing | None" = None
    data: bytes = b""
    earlier: LocalFile | None = None

    @property
    def members(self) -> "Sequence[Member]":
        return self.packing.members if self.packing else ()


def source_at(path: str, directory: str, kind: FileKind) -> Source:
    """Check a URL, or a path that starts from `directory`. Messages have it as the user wrote it."""
    if kind is FileKind.ARCHIVE and not path.lower().endswith(ARCHIVE_SUFFIXES):
        raise InputError(f"cannot unpack {path}: an archive's name ends in one of {', '.join(ARCHIVE_SUFFIXES)}")
    if path.startswith("hdfs://"):
        return Source(path, kind)
    if "://" in path:
        raise InputError(f"cannot ship {path}: a URL must start with hdfs:// or file://")
    absolute = os.path.abspath(os.path.join(directory, path))
    if absolute != printable(absolute):
        raise InputError(f"cannot ship {absolute!r}: its name is not valid UTF-8")
    try:
        mode = os.stat(absolute).st_mode
    except OSError as error:
        raise InputError(f"cannot ship {path}: {error.strerror}") from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise InputError(f"cannot ship {path}: it is neither a file nor a directory")
    if kind is FileKind.ARCHIVE and stat.S_ISREG(mode) and not _is_archive(absolute):
        raise InputError(f"cannot unpack {path}: it is damaged, or not the kind of archive that its name says")
    return Source(absolute, kind)


def _is_archive(path: str) -> bool:
    """Look at only the start or the end of a file. One that cannot be read is refused when it is uploaded."""
    import tarfile
    import zipfile
    import zlib

    is_of_kind = zipfile.is_zipfile if path.lower().endswith((".zip", ".jar")) else tarfile.is_tarfile
    try:
        return not os.access(path, os.R_OK) or is_of_kind(path)
    except (OSError, EOFError, zlib.error):
        return False


def add_entry(sources: dict[str, Source], name: str | None, entry: str, kind: FileKind, directory: str) -> None:
    """Add an entry of `files` or `archives`. One without a `name` may be PATH#NAME."""
    path = os.path.expanduser(entry.removeprefix("file://"))
    if name is None and "#" in path and not os.path.exists(os.path.join(directory, path)):
        path, _, name = path.rpartition("#")
    if not path:
        raise InputError(f"cannot ship {entry!r}: it has no path")
    source = source_at(path, directory, kind)
    name = name or os.path.basename(source.path.rstrip("/"))
    if name.endswith(CHANGES):
        raise InputError(f"cannot ship {path} as {name!r}: names that end in {CHANGES} are Mohair's own")
    if not is_inner(name):
        raise InputError(f"cannot ship {path} as {name!r}: the name must stay inside the job's directory")
    if sources.setdefault(name := os.path.normpath(name), source) != source:
        raise InputError(f"{sources[name].path} and {source.path} would both be {name}; rename one with PATH#NAME")


def named_files(command: Iterable[str], directory: str) -> list[str]:
    """Return the words of a command that are relative paths of files in `directory`."""
    paths = (word for word in command if is_inner(word))
    return [os.path.normpath(path) for path in paths if os.path.isfile(os.path.join(directory, path))]


def project_at(path: str, directory: str, command: Iterable[str]) -> Source:
    """Choose the files of a `workdir`: those that git would not ignore, and any that the command names."""
    from mohair.staging.content import Packing, members_of, shipping
    from mohair.storage.gitignore import project_filter

    if not os.path.isdir(project := source_at(path, directory, FileKind.FILE).path):
        raise InputError(f"cannot run in {path}: it is not a directory")
    with shipping(project):
        chosen = project_filter(project, named_files(command, project))
    return Source(project, FileKind.ARCHIVE, Packing(tuple(members_of(project, chosen))))


def refuse_program_of_venv(program: str, directory: str, sources: dict[str, Source]) -> None:
    """Refuse a program such as .venv/bin/python, which would be shipped without the rest of its environment."""
    venv = os.path.dirname(os.path.dirname(os.path.normpath(program)))
    if not venv or not is_inner(program) or not os.path.isfile(os.path.join(directory, marker := f"{venv}/pyvenv.cfg")):
        return
    is_in_project = any(member.name == marker for source in sources.values() for member in source.members)
    if not is_in_project and not any(marker.startswith(f"{name}/") for name in sources):
        command = f"--python {venv} -- {os.path.basename(program)}"
        raise InputError(f"{program} would be shipped without the rest of its environment; write `{command}`")


def refuse_nested(sources: dict[str, Source]) -> None:
    for name, source in sources.items():
        outer = name
        while outer := os.path.dirname(outer):
            if outer in sources:
                raise InputError(f"cannot ship {source.path} as {name}: that is inside {outer}, which is shipped too")
