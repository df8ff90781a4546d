"""Turns a job into what each role needs and runs, and then ships its files.

`prepare` knows nothing of the cluster but whether it is local. It reads files, so it blocks. Every job passes through
it, so it imports what only some need when they need it.
"""

import os
import resource
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from mohair.config.fields import FileFolder
from mohair.jobs.sources import (
    Source,
    add_entry,
    named_files,
    project_at,
    refuse_nested,
    refuse_program_of_venv,
    source_at,
)
from mohair.jobs.spec import Job, merged_roles
from mohair.model.errors import InputError
from mohair.model.ids import ApplicationId
from mohair.model.jobs import RUNTIME_PREFIX, CallerContext, JobLaunch, Program, RoleSpec, pack_env, unpack_env
from mohair.model.requests import FileKind
from mohair.model.resources import GPU, Resource
from mohair.model.units import MIB
from mohair.wire.errors import printable

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient
    from mohair.client.files import Progress

WORKDIR = ".mohair-workdir"  # The project's name among a program's files.

_SPARE_NAME = ".mohair-environment"  # For a shipped Python, if the project has something of its usual name.
_WORD_LIMIT_BYTES = 128 << 10  # Linux's, for one argument or variable.
_PROGRAM_LIMIT_MIB = 1  # macOS's, for all of them. Linux's is usually twice that.
_LAUNCH_LIMIT_MIB = 16
_STAGED_FILE_BYTES = 600  # About what a file's address takes of a launch, with its ticket.
_PLACES = ("workdir", "chdir")
_AS_WRITTEN = (
    *("instances", "retries", "max_restarts", "allow_failures", "depends", "daemon"),
    *("after", "keep_going", "requeue", "max_running"),
)
_LIMITS = {name: kind for name, kind in vars(resource).items() if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE"}


class PreparedRole(Struct, frozen=True, kw_only=True):
    """A role that lacks only what the cluster decides. `where` starts the names of its fields in messages.

    Its `spec` has no places yet, which `nodes` and `racks` name, and no memory unless the user gave some.
    Its `program` has no files yet: they are the `sources`, by their names in an instance's directory.
    """

    where: str
    spec: RoleSpec
    nodes: tuple[str, ...]
    racks: tuple[str, ...]
    program: Program
    sources: dict[str, Source]


class PreparedJob(Struct, frozen=True, kw_only=True):
    """A job's roles in the order written, with its name for listings. Only a local job has a `caller`.

    A rerun need not leave the `earlier_outputs` that the job has left before.
    """

    name: str
    roles: dict[str, PreparedRole]
    caller: CallerContext | None
    outputs: tuple[str, ...]
    earlier_outputs: tuple[str, ...] = ()

    @property
    def ships_files(self) -> bool:
        return any(role.sources for role in self.roles.values())

    @property
    def keeps_results(self) -> bool:
        """Whether any role runs in a temporary directory."""
        return not all(role.program.directory for role in self.roles.values())


def prepare(job: Job, local: bool, note: Callable[[str], None]) -> PreparedJob:
    """Prepare a job. A `local` cluster is on the caller's machine, and instances with no image take after it."""
    try:
        directory = os.path.abspath(os.path.expanduser(job.directory or os.curdir))
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None
    if not os.path.isdir(directory):
        raise InputError(f"directory: there is none at {directory}")
    merged = merged_roles(job)
    roles = {
        name: _role(job, fields, f"roles.{name}." if job.roles else "", directory, local, note)
        for name, fields in merged.items()
    }
    if job.stdin or job.pty:
        name, first = next(iter(roles.items()))
        roles[name] = replace(first, program=replace(first.program, stdin=bool(job.stdin), pty=bool(job.pty)))
    if job.directory and type(job.directory) is not FileFolder:
        _explain_directory(directory, [roles[name] for name in roles if not merged[name].keys() & _PLACES], note)
    caller = caller_context() if local else None
    check_sizes(roles, caller)
    name = job.name or (", ".join(roles) if job.roles else _name_of(job.command or ("script",)))[:80]
    return PreparedJob(name=printable(name), roles=roles, caller=caller, outputs=tuple(map(str, job.outputs or ())))


def passed_variables(names: Iterable[str]) -> dict[bytes, bytes]:
    """Return the caller's values of some variables, all of which must be set."""
    try:
        return {name.encode(): os.environb[name.encode()] for name in names}
    except KeyError as error:
        raise InputError(f"{os.fsdecode(error.args[0])} is not set, so it cannot be passed on; export it") from None


async def stage(
    cluster: "AsyncClusterClient", application: ApplicationId, job: PreparedJob, progress: "Progress | None" = None
) -> JobLaunch:
    """Copy a job's files to where the nodes can fetch them, and return its launch, which has no tokens yet."""
    programs = {}
    if job.ships_files:
        from mohair.jobs.shipping import Shipping

        shipping = Shipping(cluster, application, progress)
    for name, role in job.roles.items():
        files = await shipping.add(role.sources, whole=role.spec.has_image) if role.sources else {}
        programs[name] = replace(role.program, files=files)
    return JobLaunch(programs=programs, caller=job.caller, outputs=job.outputs)


def _role(
    job: Job, fields: dict[str, Any], where: str, directory: str, local: bool, note: Callable[[str], None]
) -> PreparedRole:
    gpu_model, amounts, has_image = "", fields["resources"], False
    if _mentions_image(job, fields):
        from mohair.jobs.images import with_image

        fields, has_image = with_image(fields, where, job.pass_env or ())
    if fields.get("gpus"):
        from mohair.model import gpu_models

        gpu_model, gpus = gpu_models.split(fields["gpus"])
        amounts = amounts | {GPU: gpus}
    named = tuple(sorted((name, amount) for name, amount in amounts.items() if amount))
    nodes, racks, label = fields.get("nodes", ()), fields.get("racks", ()), fields.get("label", "")
    spec = RoleSpec(
        size=Resource(fields.get("memory", 0), fields.get("vcores", 1), named),
        label=printable(label) if label != job.label else "",
        gpu_model=gpu_model,
        has_image=has_image,
        strict=bool(nodes or racks) and not fields.get("relax_locality"),
        **{name: fields[name] for name in _AS_WRITTEN if name in fields},
    )
    program, sources = _program(fields, where, directory, local and not has_image, note)
    if passed := tuple(name for name in job.pass_env or () if name not in fields["env"]):
        program = replace(program, env=pack_env(unpack_env(program.env) | passed_variables(passed)), passed=passed)
    if job.grace is not None:
        program = replace(program, grace_ms=round(float(job.grace) * 1000))
    if "each" in fields:
        from mohair.jobs.items import ITEMS, items_file

        with _naming(where, "each"):
            data, count = items_file(fields["each"], directory)
        sources[ITEMS] = Source("items", data=data)
        spec, program = replace(spec, instances=count, has_items=True), replace(program, items=ITEMS)
    return PreparedRole(where=where, spec=spec, nodes=nodes, racks=racks, program=program, sources=sources)


def _mentions_image(job: Job, fields: dict[str, Any]) -> bool:
    variables = *fields["env"], *(job.pass_env or ())
    return "image" in fields or "mounts" in fields or any(name.startswith(RUNTIME_PREFIX) for name in variables)


def _program(
    fields: dict[str, Any], where: str, directory: str, local: bool, note: Callable[[str], None]
) -> tuple[Program, dict[str, Source]]:
    sources: dict[str, Source] = {}
    command, python, place = fields.get("command", ()), None, ""
    if fields.get("python"):
        from mohair.jobs.environments import NAME, environment

        with _naming(where, "python"):
            python, source = environment(os.path.expanduser(fields["python"]), directory, local, note)
        sources = {NAME: source} if source else {}
    for field, kind in (("files", FileKind.FILE), ("archives", FileKind.ARCHIVE)):
        for name, path in fields[field]:
            with _naming(where, field):
                add_entry(sources, name, path, kind, directory)
    if "chdir" in fields:
        place = os.path.abspath(os.path.join(directory, os.path.expanduser(fields["chdir"])))
        if local and not os.path.isdir(place):  # Elsewhere, only the nodes need have it.
            raise InputError(f"{where}chdir: there is no directory at {place}")
    elif "workdir" in fields:
        with _naming(where, "workdir"):
            project = project_at(os.path.expanduser(fields["workdir"]), directory, command)
        taken = {WORKDIR, *(member.name for member in project.members)}
        if python and python.is_shipped and NAME in taken:
            python, sources[_SPARE_NAME] = replace(python, path=_SPARE_NAME.encode()), sources.pop(NAME)
        for name, source in sources.items():
            if (top := name.partition("/")[0]) in taken:
                raise InputError(
                    f"cannot ship {source.path} as {name}: {where}workdir has {top} too; rename it with PATH#NAME"
                )
        sources[WORKDIR] = project
    elif sources or not local:
        for name in named_files(command, directory):
            if name.partition("/")[0] not in sources:
                sources.setdefault(name, source_at(name, directory, FileKind.FILE))
    else:
        place = directory
    refuse_nested(sources)
    if command and not place:
        refuse_program_of_venv(command[0], sources[WORKDIR].path if WORKDIR in sources else directory, sources)
    program = Program(
        argv=tuple(map(_encoded, command or (*fields.get("shell", ("bash", "-c")), fields["script"]))),
        env=pack_env({_encoded(name): _encoded(value) for name, value in fields["env"].items()}),
        directory=_encoded(place),
        workdir=WORKDIR if "workdir" in fields else "",
        python=python,
        limit_memory="memory" in fields,
        timeout_ms=round(fields.get("instance_timeout", 0) * 1000),
    )
    return program, sources


@contextmanager
def _naming(where: str, field: str) -> Iterator[None]:
    """Put a role's field before an error's message. A job without roles may have come from options."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}{field}: {error}" if where else str(error)) from None


def _explain_directory(directory: str, roles: list[PreparedRole], note: Callable[[str], None]) -> None:
    """Say so if a role will not run in the `directory` that the user wrote. Refuse one that has no effect at all."""
    if moved := [role for role in roles if not role.program.directory]:
        advice = "To run there, write workdir, which ships it, or chdir, if the nodes share it"
        if not any(role.sources for role in moved) and len(moved) == len(roles):
            raise InputError(f"directory would have no effect, since on this cluster a job runs elsewhere. {advice}")
        who = moved[0].where[:-1] or "the job"
        note(f"{who} runs in a temporary directory, and {directory} is only where its files are found. {advice}")


def check_sizes(roles: dict[str, PreparedRole], caller: CallerContext | None) -> None:
    """Refuse what no program can be given, and a launch that is too large to save and to send to every node."""
    total = inherited = len(caller.env) if caller else 0
    for role in roles.values():
        argv, env = role.program.argv, role.program.env
        size = sum(map(len, argv)) + len(argv) + len(env)
        for word in (*argv, *env.split(b"\0")) if size >= _WORD_LIMIT_BYTES else ():
            if len(word) >= _WORD_LIMIT_BYTES:
                raise InputError(
                    "a script, an argument or a variable must be under 128 KiB; "
                    f"ship {word[:40].decode(errors='replace')!r}... as a file instead"
                )
        if size + inherited > _PROGRAM_LIMIT_MIB * MIB:
            raise InputError(
                f"{role.where}command and its environment come to {size + inherited} bytes; "
                f"the limit is {_PROGRAM_LIMIT_MIB} MiB"
            )
        total += size + sum(len(name) + _STAGED_FILE_BYTES for name in role.sources)
    if total > _LAUNCH_LIMIT_MIB * MIB:
        raise InputError(
            f"the roles' commands, variables and lists of files come to over {_LAUNCH_LIMIT_MIB} MiB; "
            "ship long texts as files, and many files as a folder"
        )


def caller_context() -> CallerContext:
    """Describe this process as it is now.

    The umask can be read only by setting it. Meanwhile another thread's new file would be private, and no worse.
    """
    os.umask(umask := os.umask(0o077))
    pid = os.getpid()  # On Linux, 0 would mean this thread.
    return CallerContext(
        env=pack_env(os.environb),
        umask=umask,
        limits={name: resource.getrlimit(kind) for name, kind in _LIMITS.items()},
        niceness=os.getpriority(os.PRIO_PROCESS, pid),
        cpus=tuple(sorted(os.sched_getaffinity(pid))) if hasattr(os, "sched_getaffinity") else (),
    )


def _name_of(command: Any) -> str:
    """Name a command by its program and the script that it runs."""
    scripts = [word for word in command[1:2] if os.path.splitext(word)[1][1:].isalpha() and " " not in word]
    return " ".join(os.path.basename(word) for word in (command[0], *scripts))


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # It is from a job's file, and the locale is a narrower one.
        return text.encode(errors="surrogateescape")
