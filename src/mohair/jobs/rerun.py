"""Prepares a job that has ended to be submitted again, from its definition: whole, or only what did not succeed."""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from mohair.jobs.client import JobClient, JobState
from mohair.jobs.definitions import definition_of
from mohair.jobs.instance_table import RoleTable
from mohair.jobs.instances import read_tables
from mohair.jobs.prepare import PreparedJob, PreparedRole, caller_context, check_sizes, passed_variables
from mohair.jobs.sources import Source
from mohair.jobs.spec import ONLY_ROLE, Job, job_from
from mohair.jobs.status import InstanceState
from mohair.model.errors import InputError
from mohair.model.jobs import CHANGES, JobDefinition, RoleDefinition, pack_env, unpack_env
from mohair.model.records import FinalStatus
from mohair.net.threads import in_thread
from mohair.runner.setup import TERMINAL_VARIABLE

_UNSUCCESSFUL = [state for state in InstanceState if state is not InstanceState.SUCCEEDED]


class NothingFailedError(InputError):
    """Only what failed was to be run again, and the job and all its instances have succeeded."""


async def prepare_rerun(
    job: JobClient,
    local: bool,
    note: Callable[[str], None],
    *,
    failed: bool,
    after: object = None,
    on_terminal: bool = False,
) -> tuple[Job, PreparedJob]:
    """Return what `submit` takes. The `Job` has only the fields that are not its roles', and a command for form's sake.

    `after` takes the place of the job's own. Its instances get a terminal if its new caller is `on_terminal`.
    """
    state = await job.status()
    definition = await definition_of(job, state.application)
    if not state.outcome:
        raise InputError(f"{job.application} has not ended; wait for it or kill it, and then run it again")
    if not any(role.spec.instances for role in definition.roles.values()):
        raise InputError(f"{job.application} began with no instances, as an Executor's job does; run its program again")
    if failed:
        if not (tables := await read_tables(job, state, definition)):
            raise InputError(f"no record was kept of the instances of {job.application}, so it can only be rerun whole")
        definition = await in_thread(unsuccessful_part, definition, state, tables, note)
    after = after or await _still_awaited(job, state, definition.fields.get("after", ()))
    prepared = await in_thread(_prepared, definition, local, on_terminal)
    return job_from(definition.fields | {"command": [definition.name], "after": after or None}), prepared


def unsuccessful_part(
    definition: JobDefinition, state: JobState, tables: dict[str, RoleTable], note: Callable[[str], None]
) -> JobDefinition:
    """Cut a job down to the ranks that did not succeed, and its daemons. A gang stays whole."""
    assert state.summary
    assert state.outcome
    application, has_succeeded = state.application.id, state.outcome.status is FinalStatus.SUCCEEDED
    roles = dict(definition.roles)
    awaited = [name for name, role in roles.items() if not role.spec.daemon]
    for name in awaited:
        only, spec = tuple(tables[name].ranges(_UNSUCCESSFUL)), roles[name].spec
        size = max(spec.instances, *(first + count for first, count in only[-1:]), 0)  # It may have been scaled.
        roles[name] = replace(roles[name], spec=replace(spec, instances=size, only=only))
    has_any = any(roles[name].spec.only for name in awaited)
    if has_succeeded and not has_any:
        raise NothingFailedError(f"no instance of {application} failed, so there is nothing to run again")
    if definition.fields.get("gang"):
        note(f"{application} is a gang, so all of its instances run again")
        return definition
    if not awaited:
        return definition
    if not has_any:
        raise InputError(
            f"every instance of {application} succeeded, but the job did not, so it can only be rerun whole. "
            f"{state.outcome.summary}".rstrip()
        )
    left = {path for name in awaited for path in tables[name].outputs}
    fields, (name, first) = definition.fields, next(iter(roles.items()))
    if first.spec.only is not None and not any(rank == 0 for rank, _ in first.spec.only[:1]):  # It has the input.
        fields = {field: value for field, value in fields.items() if field not in ("stdin", "pty")}
        roles[name] = replace(first, program=replace(first.program, stdin=False, pty=False))
    return replace(
        definition,
        fields=fields,
        roles=roles,
        outputs=tuple(path for path in definition.outputs if path not in left),
        earlier_outputs=(*definition.earlier_outputs, *(path for path in definition.outputs if path in left)),
    )


async def _still_awaited(job: JobClient, state: JobState, after: Sequence[str]) -> list[str]:
    """Return the applications that a job was to run after, and that have yet to end. Refuse one that has failed."""
    if state.summary and any(role.succeeded or role.failures for role in state.summary.roles.values()):
        return []  # They had all succeeded, and the history may since have dropped them.
    reports = [await job.cluster.application(each) for each in after]
    for report in reports:
        if report.state.ended and report.final_status is not FinalStatus.SUCCEEDED:
            raise InputError(
                f"{job.application} runs after {report.id}, which did not succeed; "
                "rerun that first, and name the new job with --after"
            )
    return [str(report.id) for report in reports if not report.state.ended]


def _prepared(definition: JobDefinition, local: bool, on_terminal: bool) -> PreparedJob:
    """Add to a definition what comes from its new caller."""
    roles = {}
    for name, role in definition.roles.items():
        env, directory = unpack_env(role.program.env), role.program.directory
        if local and directory and not os.path.isdir(directory):
            raise InputError(f"the job ran in {os.fsdecode(directory)}, which no longer exists")
        if definition.was_attached and env.get(TERMINAL_VARIABLE.encode()) == b"1":  # That was its caller's.
            del env[TERMINAL_VARIABLE.encode()]
        if on_terminal:
            env.setdefault(TERMINAL_VARIABLE.encode(), b"1")
        roles[name] = _role(name, role, env | passed_variables(role.program.passed))
    caller = caller_context() if local else None
    check_sizes(roles, caller)
    return PreparedJob(
        name=definition.name,
        roles=roles,
        caller=caller,
        outputs=definition.outputs,
        earlier_outputs=definition.earlier_outputs,
    )


def _role(name: str, role: RoleDefinition, env: dict[bytes, bytes]) -> PreparedRole:
    program = role.program
    shown = {program.workdir: "its workdir", program.items: "its list of items"}
    return PreparedRole(
        where="" if name == ONLY_ROLE else f"roles.{name}.",
        spec=role.spec,
        nodes=role.nodes,
        racks=role.racks,
        program=replace(program, env=pack_env(env), files={}),
        sources={
            path: Source(shown.get(whose := path.removesuffix(CHANGES), whose), earlier=file)
            for path, file in program.files.items()
        },
    )
