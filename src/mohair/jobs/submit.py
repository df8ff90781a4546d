"""Fits a job to a cluster, and submits it."""

import os
import sys
import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import PurePath

from msgspec import json
from msgspec.structs import replace

from mohair.client.cluster import AsyncClusterClient
from mohair.client.files import local_file
from mohair.jobs.launch import command_launch, in_pieces
from mohair.jobs.spec import Job, Plan, Surroundings
from mohair.model.errors import InputError, InvalidResourceRequestError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState, NodeReport, NodeState
from mohair.model.requests import ARCHIVE_SUFFIXES, FileKind, Launch, LocalFile, Submission
from mohair.model.resources import GPU, Resource
from mohair.system.common import PYTHON_VARIABLES, now_ms
from mohair.wire.errors import printable

MASTER_SIZE = Resource(256, 1)

_USUAL_MIB = 1024
_LEAST_MIB = 64
_PLAN = "MOHAIR_PLAN"


def prepare(job: Job, surroundings: Surroundings | None) -> Launch:
    """Looks at the job's files, so it blocks. `surroundings` are for a cluster on the caller's machine."""
    files = _shipped(job, with_named=bool(job.files or job.archives) or not surroundings)
    launch = command_launch(job.command, job.env, surroundings, enter=not files)
    return replace(launch, files=files, limit_memory=job.memory_mib is not None)


async def submit(cluster: AsyncClusterClient, job: Job, launch: Launch, detach: bool) -> tuple[ApplicationId, Plan]:
    """If not detached, the caller must become the master, and the job ends when `cluster` is closed."""
    app_id, maximum = await cluster.new_application()
    size = _size(job, maximum, await cluster.nodes([NodeState.RUNNING]), detach)
    if not size.fits_in(maximum):
        raise InputError(
            f"this can never fit: an instance needs {size}, and the most a container can have is {maximum.beside(size)}"
        )
    plan = Plan(
        launch=launch,
        instances=job.instances,
        size=size,
        gang=job.gang,
        retries=job.retries,
        submitted_ms=now_ms(),
        start_timeout_ms=job.start_timeout_ms,
        timeout_ms=job.timeout_ms,
    )
    submission = Submission(
        name=printable(job.name or _name(job)),
        queue=printable(job.queue),
        type="MOHAIR",
        master=_master_launch(plan) if detach else None,
        master_size=MASTER_SIZE.combine(maximum, min),
        max_attempts=1,  # A second master would run the instances again.
        priority=job.priority,
        label=printable(job.label),
        worker_size=size,
        gang_size=job.instances if job.gang else 0,
        timeout_ms=job.timeout_ms,
        # A master keeps the time itself, but one that waits for a container is not there to do so.
        start_timeout_ms=job.start_timeout_ms if detach else 0,
        attached=not detach,
    )
    try:
        await cluster.submit(submission, app_id)
    except InvalidResourceRequestError as error:
        raise InputError(str(error)) from None
    report = await cluster.application(app_id)
    if report.state is ApplicationState.FAILED and not report.attempt:  # No queue took it.
        raise InputError(report.diagnostics)
    return app_id, plan


def plan_in(env: Mapping[str, str]) -> Plan:
    """What `submit` sent to a managed master."""
    pieces = takewhile(bool, (env.get(f"{_PLAN}_{index}", "") for index in count()))
    return json.decode(zlib.decompress(b64decode("".join(pieces))), type=Plan)


def _master_launch(plan: Plan) -> Launch:
    python_env = {name: os.environ[name] for name in PYTHON_VARIABLES if name in os.environ}
    launch = command_launch([sys.executable, "-P", "-m", "mohair.jobs"], python_env)
    return replace(launch, env=launch.env | in_pieces(_PLAN, b64encode(zlib.compress(json.encode(plan))).decode()))


def _size(job: Job, maximum: Resource, nodes: list[NodeReport], detach: bool) -> Resource:
    gpus = ((GPU, job.gpus),) if job.gpus else ()
    if job.memory_mib:
        return Resource(job.memory_mib, job.vcores, gpus)
    memory_mib = min(_USUAL_MIB, maximum.memory_mib)
    if nodes:
        per_node = -(-job.instances // len(nodes))
        room_mib = min(node.capacity.memory_mib for node in nodes) - (MASTER_SIZE.memory_mib if detach else 0)
        memory_mib = min(memory_mib, max(room_mib // per_node, _LEAST_MIB))
    return Resource(memory_mib, job.vcores, gpus)


def _name(job: Job) -> str:
    """The program, and its script if it has one."""
    program, *arguments = job.command
    scripts = [word for word in arguments[:1] if PurePath(word).suffix[1:].isalpha() and " " not in word]
    return " ".join(os.path.basename(word) for word in (program, *scripts))[:80]


def _shipped(job: Job, with_named: bool) -> dict[str, LocalFile]:
    files: dict[str, LocalFile] = {}
    for kind, entries in ((FileKind.FILE, job.files), (FileKind.ARCHIVE, job.archives)):
        for entry in entries:
            path, _, name = (entry, "", "") if os.path.exists(entry) or "#" not in entry else entry.rpartition("#")
            file = local_file(path, kind)
            if kind is FileKind.ARCHIVE and not path.lower().endswith(ARCHIVE_SUFFIXES):
                raise InputError(
                    f"cannot unpack {path}: an archive's name ends in one of {', '.join(ARCHIVE_SUFFIXES)}"
                )
            name = name or os.path.basename(file.path)
            if not _is_beneath(name):
                raise InputError(f"cannot ship {path} as {name!r}: the name must stay inside the job's directory")
            if files.setdefault(name, file) != file:
                raise InputError(f"{files[name].path} and {file.path} would both be {name}; rename one with PATH#NAME")
    for word in job.command if with_named else ():
        if _is_beneath(word) and os.path.isfile(word) and PurePath(word).parts[0] not in files:
            files[os.path.normpath(word)] = local_file(word)
    return files


def _is_beneath(name: str) -> bool:
    path = PurePath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and name == printable(name)
