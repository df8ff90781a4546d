"""Fits a job to a cluster, ships its files, and submits it."""

import asyncio
import os
import sys
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path, PurePath

from msgspec import Struct
from msgspec.structs import replace

from mohair.client.cluster import AsyncClusterClient, session_of
from mohair.client.files import Progress
from mohair.jobs import keys
from mohair.jobs.launch import command_launch, in_pieces
from mohair.jobs.plan import APPLICATION_TYPE, GANG_PATIENCE_MS, PLAN_VARIABLE, Plan, RolePlan, pack
from mohair.jobs.prepare import Prepared
from mohair.jobs.spec import Job, Needs
from mohair.model.capabilities import Capability
from mohair.model.errors import InputError, InvalidResourceRequestError, MohairError
from mohair.model.ids import ApplicationId
from mohair.model.records import ApplicationState, NodeReport, NodeState
from mohair.model.requests import FileKind, Launch, Submission
from mohair.model.resources import GPU, NOTHING, Resource, format_against
from mohair.model.units import format_mib
from mohair.system.common import PYTHON_VARIABLES, now_ms
from mohair.wire.errors import printable

MASTER_SIZE = Resource(256, 1)

_DEFAULT_MIB = 1024
_MIN_MIB = 64
_KILL_TIMEOUT_S = 5.0
_ATTEMPTS = 2
_ATTEMPT_WINDOW_MS = 3_600_000  # A master that failed longer ago is not held against the job.


class Mode(Enum):
    """Where a job's master runs, and whether the job depends on its caller."""

    DETACHED = auto()
    FOLLOWED = auto()  # A managed master, which ends the job if the caller stops following it.
    ATTACHED = auto()  # The caller is the master. Where it cannot be, the job is FOLLOWED instead.


class ClusterTarget(Struct, frozen=True):
    """Where jobs go: the directory of a cluster's client files, and that of its user's key."""

    conf: Path
    local: bool
    home: Path


class Submitted(Struct, frozen=True):
    """A job that a queue has accepted, with the nodes that were running then."""

    id: ApplicationId
    plan: Plan
    key: bytes
    nodes: list[NodeReport]


async def submit(
    cluster: AsyncClusterClient,
    where: ClusterTarget,
    job: Job,
    prepared: dict[str, Prepared],
    mode: Mode,
    progress: Progress | None = None,
) -> Submitted:
    """Stage a job's files, submit it, and return once a queue has accepted it."""
    # Asking also settles where files are staged, which a managed master must be told.
    info = await cluster.info() if mode is not Mode.ATTACHED or not where.local else None
    mode = Mode.FOLLOWED if mode is Mode.ATTACHED and info and info.kerberos else mode
    managed = mode is not Mode.ATTACHED
    app_id, maximum = await cluster.new_application()
    nodes = await cluster.nodes([NodeState.RUNNING])
    default_mib = min(_DEFAULT_MIB, maximum.memory_mib)
    if where.local and nodes:  # Elsewhere the figure may be enforced.
        per_node = -(-sum(each.needs.instances for each in prepared.values()) // len(nodes)) or 1
        room_mib = min(node.capacity.memory_mib for node in nodes) - (MASTER_SIZE.memory_mib if managed else 0)
        default_mib = min(default_mib, max(room_mib // per_node, _MIN_MIB))
    roles = {name: _role(each, job, default_mib, maximum, nodes, where.local) for name, each in prepared.items()}
    capacity = sum((node.capacity for node in nodes), NOTHING)
    if job.gang and nodes and not await session_of(cluster).can(Capability.GANGS):  # Or it refuses these itself.
        _require_room(roles, capacity)
    key = await asyncio.to_thread(keys.job_key, where.home, app_id)
    try:
        for name, each in prepared.items():
            files = {
                target: await cluster.stage(app_id, source.path, source.kind, progress=progress)
                for target, source in each.sources.items()
            }
            roles[name] = replace(roles[name], launch=replace(each.launch, files=files))
        master = await _master(cluster, where, job, app_id, progress) if managed else None
        plan = Plan(
            roles=roles,
            gang=bool(job.gang),
            gang_patience_ms=_ms(job.gang_patience) or GANG_PATIENCE_MS,
            room_mib=capacity.memory_mib,
            submitted_ms=now_ms(),
            start_timeout_ms=_ms(job.start_timeout),
            timeout_ms=_ms(job.timeout),
            followed=mode is Mode.FOLLOWED,
        )
        if master:
            held = await cluster.credentials(file for role in roles.values() for file in role.launch.files.values())
            env = master.env | in_pieces(PLAN_VARIABLE, pack(plan))
            master = replace(master, env=env, tokens=keys.with_key(held, key))
        submission = _submission(job, prepared, plan, master, maximum)
        try:
            await _send(cluster, app_id, submission)
        except asyncio.CancelledError:  # The caller will never learn its id, so it must not run.
            with suppress(MohairError, TimeoutError):
                async with asyncio.timeout(_KILL_TIMEOUT_S):
                    await cluster.kill(app_id, "Killed because its submission was interrupted.")
            raise
    except MohairError:
        if not where.local:
            with suppress(MohairError):
                await cluster.unstage(app_id)
        raise
    return Submitted(app_id, plan, key, nodes)


async def _send(cluster: AsyncClusterClient, app_id: ApplicationId, submission: Submission) -> None:
    try:
        await cluster.submit(submission, app_id)
    except InvalidResourceRequestError as error:
        raise InputError(str(error)) from None
    undecided = (ApplicationState.NEW, ApplicationState.NEW_SAVING, ApplicationState.SUBMITTED)
    while (report := await cluster.application(app_id)).state in undecided:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    if report.state is ApplicationState.FAILED and not (report.attempt and report.attempt.number):  # No queue took it.
        raise InputError(report.diagnostics)


def _submission(
    job: Job, prepared: dict[str, Prepared], plan: Plan, master: Launch | None, maximum: Resource
) -> Submission:
    roles = plan.roles.values()
    largest = max((role for role in roles if role.instances or not plan.gang), key=lambda role: role.size.memory_mib)
    alike = sum(role.instances for role in roles if largest.size.fits_in(role.size))
    return Submission(
        name=printable(job.name or _name(prepared)),
        queue=printable(job.queue or "default"),
        type=APPLICATION_TYPE,
        tags=tuple(map(printable, job.tags or ())),
        master=master,
        master_size=MASTER_SIZE.combine(maximum, min),
        max_attempts=(job.max_attempts or _ATTEMPTS) if master else 1,
        failure_window_ms=_ATTEMPT_WINDOW_MS if master else 0,
        keep_containers=master is not None,
        priority=job.priority,
        label=printable(job.label or ""),
        worker_size=None if any(role.label for role in roles) else largest.size,
        gang_size=alike if plan.gang else 0,
        timeout_ms=plan.timeout_ms,
        # A master keeps the time itself, but one that waits for a container is not there to do so.
        start_timeout_ms=plan.start_timeout_ms if master else 0,
        attached=master is None,
    )


async def _master(
    cluster: AsyncClusterClient, where: ClusterTarget, job: Job, app_id: ApplicationId, progress: Progress | None
) -> Launch:
    """Make a managed master's launch, shipping the bundle unless this Python can run it."""
    if where.local and not job.master_python:
        python_env = {name: os.environ[name] for name in PYTHON_VARIABLES if name in os.environ}
        return command_launch([sys.executable, "-P", "-m", "mohair.jobs"], python_env)
    import tempfile

    from mohair.jobs import bundle

    with tempfile.TemporaryDirectory() as scratch:
        await asyncio.to_thread(bundle.write, path := Path(scratch, f"{bundle.NAME}.zip"))
        file = await cluster.stage(app_id, path, FileKind.ARCHIVE, copy=True, progress=progress)
    return replace(command_launch(bundle.command(job.master_python), {}), files={bundle.NAME: file})


def _role(
    prepared: Prepared, job: Job, default_mib: int, maximum: Resource, nodes: list[NodeReport], local: bool
) -> RolePlan:
    """Plan one role, or refuse it if an instance can never fit."""
    role = prepared.needs
    amounts = role.resources | {GPU: role.gpus} if role.gpus else role.resources
    named = sorted((name, amount) for name, amount in amounts.items() if amount)
    size = Resource(role.memory or default_mib, role.vcores, tuple(named))
    if not size.fits_in(maximum):
        who = f"an instance of {role.where[:-1]}" if role.where else "an instance"
        limit, hint = format_against(maximum, size), _hint(size, maximum, nodes, local)
        raise InputError(f"this can never fit: {who} needs {size}, and the most a container can have is {limit}{hint}")
    places = _places(role, nodes)
    return RolePlan(
        launch=prepared.launch,
        size=size,
        instances=role.instances,
        label=printable(role.label) if role.label != job.label else "",
        on=places,
        strict=bool(places) and not role.relax_locality,
        retries=role.retries,
        max_restarts=role.max_restarts,
        allow_failures=role.allow_failures,
        depends=role.depends,
        daemon=role.daemon,
    )


def _hint(size: Resource, maximum: Resource, nodes: list[NodeReport], local: bool) -> str:
    """Name the setting that keeps a size from fitting, where that and not the machines is the cause."""
    if size.get(GPU) and not maximum.get(GPU):
        if local and not any(node.capacity.get(GPU) for node in nodes):
            return (
                ". The local cluster has none. To pretend, start it again with "
                f"`mohair up --set yarn.nodemanager.resource-type.{GPU}=4`. With a queue file, real ones too "
                f"need yarn.resource-types={GPU}"
            )
        return f". GPUs count only if the nodes have some, and yarn.resource-types lists {GPU}"
    if any(size.fits_in(node.capacity) for node in nodes):
        if size.memory_mib > maximum.memory_mib:
            return ". A node is large enough, so see yarn.scheduler.maximum-allocation-mb"
        if size.vcores > maximum.vcores:
            return ". A node is large enough, so see yarn.scheduler.maximum-allocation-vcores"
    return ""


def _places(role: Needs, nodes: list[NodeReport]) -> tuple[NodeReport, ...]:
    """Return the nodes that a role names. An ask names hosts, so a rack stands for those that it has now."""
    chosen: dict[NodeReport, None] = {}
    for field, names in (("nodes", role.nodes), ("racks", role.racks)):
        for name in names:
            if field == "nodes":
                found = [node for node in nodes if name.lower() in (node.id.host.lower(), str(node.id).lower())]
            else:
                found = [node for node in nodes if node.rack.lstrip("/") == name.lstrip("/")]
            if not found and not role.relax_locality:
                raise InputError(f"{role.where}{field}: no running node matches {name!r}; `mohair nodes` lists them")
            chosen |= dict.fromkeys(found)
    return tuple(chosen)


def _require_room(roles: dict[str, RolePlan], capacity: Resource) -> None:
    """Refuse a gang that is larger than the cluster. Vcores are left out, since Hadoop may not count them."""
    total = sum((role.size * role.instances for role in roles.values()), NOTHING)
    if total.memory_mib > capacity.memory_mib:
        need, room = format_mib(total.memory_mib), format_mib(capacity.memory_mib)
        raise InputError(f"this can never fit: the gang needs {need}, and the cluster has {room}")
    if not replace(total, vcores=0).fits_in(capacity):
        room = format_against(capacity, total)
        raise InputError(f"this can never fit: the gang needs {total}, and the cluster has {room}")


def _name(prepared: dict[str, Prepared]) -> str:
    """Make a job's default name from its roles, or else from its program and the script that it runs."""
    first = next(iter(prepared.values())).needs
    if first.where:
        return ", ".join(prepared)[:80]
    program, *arguments = first.command or ("script",)
    scripts = [word for word in arguments[:1] if PurePath(word).suffix[1:].isalpha() and " " not in word]
    return " ".join(os.path.basename(word) for word in (program, *scripts))[:80]


def _ms(seconds: float | str | None) -> int:
    return round(float(seconds or 0) * 1000)
