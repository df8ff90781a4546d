"""A job as its user writes it. docs/job-specs.md describes each field.

Making a `Job` or a `Role` checks it, and puts each value in one form: MiB, seconds, tuples and dicts.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from msgspec import Struct, structs

from mohair.config import fields
from mohair.jobs import skein
from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId

ONLY_ROLE = "main"
ROLE_LIMIT = 1000
AFTER_LIMIT = 1000

# A role that gives one of a pair has neither of the job's.
ALTERNATIVES = (("command", "script"), ("workdir", "chdir"), ("instances", "each"), ("allow_failures", "keep_going"))

Paths = Sequence[str | os.PathLike[str]] | Mapping[str, str | os.PathLike[str]]


class _Command(Struct, frozen=True):
    """Holds `command`, the only field that may be given by position."""

    command: Sequence[str | os.PathLike[str]] | str | None = None


class _Work(_Command, frozen=True, kw_only=True, repr_omit_defaults=True):
    """The fields that a job and a role have in common."""

    script: str | None = None
    instances: int | None = None
    memory: int | str | None = None
    vcores: int | None = None
    gpus: int | str | None = None
    resources: Mapping[str, int] | None = None
    env: Mapping[str, str] | None = None
    files: Paths | None = None
    archives: Paths | None = None
    python: str | os.PathLike[str] | None = None
    workdir: str | os.PathLike[str] | None = None
    chdir: str | os.PathLike[str] | None = None
    label: str | None = None
    nodes: Sequence[str] | None = None
    racks: Sequence[str] | None = None
    relax_locality: bool | None = None
    retries: int | None = None
    max_restarts: int | None = None
    allow_failures: bool | None = None
    each: Iterable[str | os.PathLike[str] | float] | str | os.PathLike[str] | None = None
    max_running: int | None = None
    instance_timeout: float | str | None = None
    keep_going: bool | None = None
    requeue: bool | None = None
    image: str | None = None
    mounts: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if (value := getattr(self, name)) is not None:
                structs.force_setattr(self, name, _CHECKS[name](value, name))
        for first, second in ALTERNATIVES:
            if getattr(self, first) and getattr(self, second):
                raise InputError(f"{first} and {second} are both given; keep one")


class Role(_Work, frozen=True, kw_only=True):
    """A group of a job's instances that are all alike. A field that is not given comes from the job."""

    depends: Sequence[str] | None = None
    daemon: bool | None = None
    after: Sequence[str] | None = None


class Job(_Work, frozen=True, kw_only=True):
    """A job to submit: a command or a script, or several `roles`.

    With roles, the job's own fields are their defaults.
    """

    roles: Mapping[str, Role | Mapping[str, Any]] | None = None
    gang: bool | None = None
    gang_patience: float | str | None = None
    name: str | None = None
    queue: str | None = None
    priority: int | None = None
    tags: Sequence[str] | None = None
    user: str | None = None
    start_timeout: float | str | None = None
    timeout: float | str | None = None
    max_attempts: int | None = None
    master_python: str | None = None
    directory: str | os.PathLike[str] | None = None
    outputs: Sequence[str | os.PathLike[str]] | None = None
    after: Sequence[object] | object | None = None
    grace: float | str | None = None
    pass_env: Sequence[str] | None = None
    stdin: bool | None = None
    pty: bool | None = None

    def __post_init__(self) -> None:
        if self.after is not None:
            structs.force_setattr(self, "after", _applications(self.after, "after"))
        super().__post_init__()
        merged_roles(self)

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> "Job":
        """Read a job from YAML or JSON, Mohair's or Skein's. Its relative paths start from its own folder."""
        from pathlib import Path

        from mohair.jobs.spec_files import read_document

        try:
            job = job_from(read_document(path))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        directory = Path(path).absolute().parent / os.path.expanduser(job.directory or "")
        return job_from(given(job) | {"directory": directory if job.directory else fields.FileFolder(directory)})


def job_from(document: object) -> Job:
    """Make a job from its fields, or from Skein's."""
    if not skein.is_skein(document):
        return Job(**fields.known(document, Job.__struct_fields__, ""))
    translated = skein.translate(document)
    try:
        return job_from(translated)
    except InputError as error:
        raise InputError(re.sub("^roles", "services", str(error))) from None


def given(work: _Work) -> dict[str, Any]:
    """Return the fields that are set in a job or a role."""
    return {name: value for name, value in structs.asdict(work).items() if value is not None}


def merged_roles(job: Job) -> dict[str, dict[str, Any]]:
    """Return each role's fields on top of the job's, in the order written, and check that they go together.

    `files` and `archives` become pairs of a name, or None, and a path.
    """
    shared = {name: value for name in _Work.__struct_fields__ if (value := getattr(job, name)) is not None}
    if job.roles:
        roles: Mapping[str, Any] = job.roles
        merged = {name: _merge(given(role), shared, f"roles.{name}.") for name, role in roles.items()}
        _check_dependencies(merged)
    else:
        merged = {ONLY_ROLE: _merge({}, shared, "")}
    if job.gang:
        _check_gang(merged)
    if job.stdin or job.pty:
        _check_input("pty" if job.pty else "stdin", merged, bool(job.gang))
    if both := [name for name in job.pass_env or () if name in (job.env or ())]:
        raise InputError(f"{both[0]} is both set and passed on from the caller; keep one")
    if patterns := [str(path) for path in job.outputs or () if "*" in str(path)]:
        raise InputError(f"outputs are paths, and {patterns[0]} is a pattern; name the folder that holds those files")
    if job.outputs and all("chdir" in role for role in merged.values()):
        raise InputError("outputs and chdir are both given, but what a job writes under chdir stays there; keep one")
    return merged


def _merge(own: dict[str, Any], shared: dict[str, Any], where: str) -> dict[str, Any]:
    """Merge a role's `own` fields over those `shared` by the job."""
    replaced = [name for pair in ALTERNATIVES if own.keys() & pair for name in pair]
    role = {name: value for name, value in shared.items() if name not in replaced} | own
    for name in ("env", "resources"):
        role[name] = shared.get(name, {}) | own.get(name, {})
    for name in ("files", "archives"):
        role[name] = (*_named(shared.get(name, ())), *_named(own.get(name, ())))
        if role[name] and "chdir" in role:
            raise InputError(
                f"{where}chdir and {name} are both given, but nothing is shipped into a directory that the nodes "
                "share; keep one, or use workdir"
            )
    if "command" not in role and not role.get("script", "").strip():
        raise InputError(f"{where}command or {where}script must be given")
    return role


def _check_gang(roles: dict[str, dict[str, Any]]) -> None:
    if not any(role.get("instances", 1) for role in roles.values()):
        raise InputError("gang needs at least one instance")
    for field in ("after", "max_running", "keep_going"):
        if any(role.get(field) for role in roles.values()):
            raise InputError(f"gang and {field} are both given, but a gang's instances start and fail as one; keep one")


def _check_input(field: str, roles: dict[str, dict[str, Any]], is_gang: bool) -> None:
    """Refuse what cannot go with giving the caller's input to rank 0 of the first role."""
    name, first = next(iter(roles.items()))
    if not first.get("instances", 1):
        raise InputError(f"{field} is for rank 0 of {name}, which has no instances")
    if first.get("each") == "/dev/stdin":
        raise InputError(f"{field} and each would both read standard input; keep one")
    for other in ("retries", "max_restarts", "requeue"):
        if any(role.get(other) for role in (roles.values() if is_gang else [first])):
            raise InputError(f"{field} and {other} are both given, but a second try could not read the input again")


def _check_dependencies(roles: dict[str, dict[str, Any]]) -> None:
    from graphlib import CycleError, TopologicalSorter

    for name, role in roles.items():
        for field in ("depends", "after"):
            if missing := [other for other in role.get(field, ()) if other not in roles]:
                raise InputError(f"roles.{name}.{field}: there is no role named {missing[0]!r}")
        if daemons := [other for other in role.get("after", ()) if roles[other].get("daemon")]:
            raise InputError(f"roles.{name}.after: {daemons[0]} is a daemon, which is not waited for; use depends")
    try:
        TopologicalSorter(
            {n: (*role.get("depends", ()), *role.get("after", ())) for n, role in roles.items()}
        ).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        field = "after" if cycle[1] in roles[cycle[0]].get("after", ()) else "depends"
        raise InputError(f"roles.{cycle[0]}.{field} makes a cycle: {' -> '.join(cycle)}") from None


def _applications(value: object, where: str) -> tuple[str, ...]:
    """Check a list of applications, each an id or a handle. One alone needs no list."""
    ids = []
    for each in value if isinstance(value, list | tuple | set | frozenset) else [value]:
        try:
            ids.append(str(ApplicationId.parse(str(getattr(each, "id", each)))))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    if len(ids) > AFTER_LIMIT:
        raise InputError(f"{where} may name {AFTER_LIMIT} applications")
    return tuple(dict.fromkeys(ids))


def _items(value: object, where: str) -> str | tuple[str, ...]:
    """Check a sweep's items, or the path of a file of them."""
    if isinstance(value, str | os.PathLike):
        return fields.text(value, where)
    if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes):
        raise fields.wrong(where, "a list of items, or the path of a file of them", value)
    return fields.texts(list(islice(value, fields.MAX_COUNT + 1)), where)


def _variable_names(value: object, where: str) -> tuple[str, ...]:
    for name in (names := fields.texts(value, where)):
        if not (name.isascii() and name.isidentifier()):
            raise InputError(f"{name[:80]!r} is not the name of a variable; to give a value, write NAME=VALUE")
    return names


def _image(value: object, where: str) -> str:
    from mohair.model import images

    return images.checked_name(fields.text(value, where), where)


def _mounts(value: object, where: str) -> tuple[str, ...]:
    from mohair.model import images

    images.parse_mounts(mounts := fields.texts(value, where), where)
    return mounts


def _named(paths: tuple[str, ...] | dict[str, str]) -> list[tuple[str | None, str]]:
    """Pair each path with the name that it is shipped as, or None if it has none."""
    return list(paths.items()) if isinstance(paths, dict) else [(None, path) for path in paths]


def _role(value: object, where: str) -> Role:
    for name in value if isinstance(value, Mapping) else ():
        if name in Job.__struct_fields__ and name not in Role.__struct_fields__:
            raise InputError(f"{where}.{name} is a field of the whole job; move it to the top")
    if type(value) is Role:
        return value
    written = fields.known(value, Role.__struct_fields__, where)
    try:
        return Role(**written)
    except InputError as error:
        raise InputError(f"{where}.{error}") from None


def _roles(value: object, where: str) -> dict[str, Role]:
    roles: dict[str, Role] = fields.mapping(_role)(value, where)
    if not 0 < len(roles) <= ROLE_LIMIT:
        raise InputError(f"{where} must have from 1 to {ROLE_LIMIT} entries")
    for name in roles:
        if not re.fullmatch(r"[\w.-]{1,80}", name, re.ASCII):
            raise InputError(f"{where}: {name[:80]!r} is not a name; use letters, digits, and . _ -")
    return roles


def _resources(value: object, where: str) -> dict[str, int]:
    for name in value if isinstance(value, Mapping) else ():
        if field := _OWN_FIELDS.get(str(name).lower()):
            raise InputError(f"{where}.{name} has a field of its own; write {field} beside {where}, not inside it")
    return dict(fields.mapping(fields.whole(0, 1 << 59))(value, where))


_OWN_FIELDS = {"memory": "memory", "memory-mb": "memory", "vcores": "vcores", "gpus": "gpus"}
_CHECKS: dict[str, fields.Check] = {
    **dict.fromkeys(("script", "python", "label", "name", "queue", "user", "master_python"), fields.text),
    **dict.fromkeys(("workdir", "chdir"), fields.folder),
    **dict.fromkeys(("nodes", "racks", "depends", "after", "tags"), fields.texts),
    **dict.fromkeys(("relax_locality", "allow_failures", "daemon", "gang"), fields.flag),
    **dict.fromkeys(("keep_going", "requeue", "stdin", "pty"), fields.flag),
    **dict.fromkeys(("start_timeout", "timeout", "gang_patience", "instance_timeout"), fields.seconds),
    **dict.fromkeys(("files", "archives"), fields.paths),
    **dict.fromkeys(("retries", "max_restarts"), fields.whole(-1)),
    **dict.fromkeys(("vcores", "max_attempts", "max_running"), fields.whole(1)),
    "directory": lambda value, where: value if type(value) is fields.FileFolder else fields.text(value, where),
    "outputs": fields.inner_paths,
    "command": fields.words,
    "instances": fields.whole(0),
    "memory": fields.size_mib,
    "gpus": fields.gpus,
    "resources": _resources,
    "env": fields.variables,
    "priority": fields.whole(-fields.MAX_COUNT),
    "roles": _roles,
    "each": _items,
    "image": _image,
    "mounts": _mounts,
    "grace": fields.seconds_or_zero,
    "pass_env": _variable_names,
}
