"""Turns each role of a job into a launch and the files to ship with it. It reads those, so it blocks."""

import os
from collections.abc import Callable
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from mohair.client.files import local_file
from mohair.jobs.launch import CallerEnvironment, command_launch
from mohair.jobs.spec import Job, Needs, needs
from mohair.model.errors import InputError
from mohair.model.requests import ARCHIVE_SUFFIXES, FileKind, Launch
from mohair.wire.errors import printable


class Source(Struct, frozen=True):
    """A file to ship: an absolute path, or the URL of a file that the cluster already has."""

    path: str
    kind: FileKind = FileKind.FILE


class Prepared(Struct, frozen=True):
    """A role that is ready to submit. `sources` are by their names in the container."""

    needs: Needs
    launch: Launch
    sources: dict[str, Source]


def prepare(job: Job, local: bool, note: Callable[[str], None]) -> dict[str, Prepared]:
    """Prepare each of a job's roles.

    A `local` cluster is on the caller's machine, and its instances take on the caller's environment.
    """
    try:
        directory = os.path.abspath(job.directory or os.curdir)
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None
    if not os.path.isdir(directory):
        raise InputError(f"directory: there is none at {directory}")
    caller = CallerEnvironment(directory, dict(os.environ), _umask()) if local else None
    return {name: _prepare(role, directory, caller, bool(job.gang), note) for name, role in needs(job).items()}


def _prepare(
    role: Needs, directory: str, caller: CallerEnvironment | None, gang: bool, note: Callable[[str], None]
) -> Prepared:
    sources: dict[str, Source] = {}
    setup, field = "", ""
    try:
        if role.python:
            from mohair.jobs.environments import NAME, environment

            field = "python"
            python = environment(os.path.expanduser(role.python), directory, bool(caller), note)
            setup = python.setup
            if python.source:
                _add(sources, NAME, python.source, python.kind, directory)
        for kind, entries in ((FileKind.FILE, role.files), (FileKind.ARCHIVE, role.archives)):
            field = f"{kind.lower()}s"
            for name, path in entries:
                _add(sources, name, path, kind, directory)
    except InputError as error:
        raise InputError(f"{role.where}{field}: {error}" if role.where else str(error)) from None
    for word in role.command if sources or not caller else ():
        path = os.path.join(directory, word)
        if _is_beneath(word) and os.path.isfile(path) and PurePath(word).parts[0] not in sources:
            sources[os.path.normpath(word)] = Source(local_file(path).path)
    for name, source in sources.items():
        if outer := next((str(folder) for folder in PurePath(name).parents if str(folder) in sources), None):
            raise InputError(f"cannot ship {source.path} as {name}: that is inside {outer}, which is shipped too")
    command = role.command or ("bash", "-c", role.script)
    launch = command_launch(command, role.env, caller, enter=not sources, gang=gang, last_setup=setup)
    return Prepared(role, replace(launch, limit_memory=role.memory is not None), sources)


def _add(sources: dict[str, Source], name: str | None, entry: str, kind: FileKind, directory: str) -> None:
    path = os.path.expanduser(entry.removeprefix("file://"))
    if name is None and "#" in path and not os.path.exists(os.path.join(directory, path)):
        path, _, name = path.rpartition("#")
    source = Source(path, kind)
    if "://" not in path:
        try:
            source = Source(local_file(os.path.join(directory, path)).path, kind)
        except InputError as error:  # The user knows it by the path that they wrote.
            raise InputError(str(error).replace(os.path.join(directory, path), path)) from None
    if kind is FileKind.ARCHIVE and not path.lower().endswith(ARCHIVE_SUFFIXES):
        raise InputError(f"cannot unpack {path}: an archive's name ends in one of {', '.join(ARCHIVE_SUFFIXES)}")
    name = name or os.path.basename(source.path)
    if not _is_beneath(name):
        raise InputError(f"cannot ship {path} as {name!r}: the name must stay inside the job's directory")
    if sources.setdefault(name := os.path.normpath(name), source) != source:
        raise InputError(f"{sources[name].path} and {source.path} would both be {name}; rename one with PATH#NAME")


def _is_beneath(name: str) -> bool:
    path = PurePath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and name == printable(name)


def _umask() -> int:
    """Read the umask, which can be done only by setting it.

    Meanwhile another thread's new file would be private, and no worse.
    """
    umask = os.umask(0o077)
    os.umask(umask)
    return umask
