"""The process of a job's master: a managed one, in a container, or a child of the command that submitted the job."""

import asyncio
import logging
import os
import resource
import sys
from contextlib import suppress

from mohair.client.cluster import AsyncClusterClient, staging_of
from mohair.client.master import AsyncMasterClient
from mohair.jobs import bundle, keys
from mohair.jobs.master import JobMaster
from mohair.jobs.master_state import JOB_VARIABLE, ChildStart, MasterJob
from mohair.jobs.passed import with_secrets
from mohair.jobs.results_staging import StagedResults
from mohair.jobs.runner_start import unpack
from mohair.jobs.shell_text import from_pieces
from mohair.model.errors import InputError, InvalidTokenError, MohairError
from mohair.model.ids import ApplicationId

_ENDING_S = 5.0


def run_master(is_child: bool) -> None:
    logging.basicConfig(format="mohair: %(message)s")
    with suppress(ValueError, OSError):  # Each runner keeps a connection.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    try:
        if not is_child:
            asyncio.run(_run_managed())
        elif line := sys.stdin.buffer.readline():  # It has none if the job was not submitted after all.
            asyncio.run(_run_child(unpack(line, ChildStart)))
    except (MohairError, OSError) as error:
        sys.exit(f"mohair: the job's master failed: {error}")


async def _run_managed() -> None:
    held, key = keys.in_container()
    async with AsyncMasterClient.in_container() as manager, AsyncClusterClient() as cluster:
        application, packed = manager.attempt.application, from_pieces(JOB_VARIABLE, os.environ)
        job = unpack(packed, MasterJob) if packed else await _job_of_first_release(cluster, application)
        await JobMaster(job, cluster, manager, key, held).run(os.environ["NM_HOST"])
        await _unstage(cluster, application)


async def _job_of_first_release(cluster: AsyncClusterClient, application: ApplicationId) -> MasterJob:
    """Take up a job that Mohair 0.1 submitted to the local cluster before it was upgraded."""
    from mohair.jobs.v1_checkpoint import convert_saved_state
    from mohair.jobs.v1_plan import converted

    if not (job := converted(os.environ)):
        raise InputError("it is attached to a program that runs an earlier Mohair; submit it again")
    await convert_saved_state(cluster, application)
    staging = await staging_of(cluster).master_environment(application)
    return MasterJob(spec=job[0], launch=job[1], runner=bundle.own_runner(), bundle=None, staging=staging)


async def _run_child(start: ChildStart) -> None:
    """Be the master of an unmanaged application. Standard input is a pipe that only the submitter holds open."""
    application, gone, loop = ApplicationId.parse(start.application), asyncio.Event(), asyncio.get_running_loop()
    os.environ.update(start.job.staging)

    def on_closed() -> None:
        loop.remove_reader(0)
        gone.set()

    loop.add_reader(0, on_closed)
    async with AsyncClusterClient(os.fsdecode(start.conf), user=start.user) as cluster:
        try:
            async with await cluster.master(application) as manager:
                held = with_secrets(manager.credentials, start.secrets)
                await JobMaster(start.job, cluster, manager, start.key, held, gone.wait).run(start.host)
        except MohairError as error:
            if not await _has_ended(cluster, application):  # As when it is killed, which its follower will see.
                if isinstance(error, InvalidTokenError):
                    raise InvalidTokenError(f"{error}. A job outlasts its token only with --detach") from None
                raise
        await _unstage(cluster, application)


async def _has_ended(cluster: AsyncClusterClient, application: ApplicationId) -> bool:
    with suppress(MohairError):
        return (await cluster.wait(application, _ENDING_S)).state.ended
    return False


async def _unstage(cluster: AsyncClusterClient, application: ApplicationId) -> None:
    """Remove the job's files, unless its summary is among them. A manager that keeps those removes them itself."""
    with suppress(MohairError):  # A later job removes what is left.
        if await StagedResults(cluster, application).is_usable():
            await cluster.unstage(application)
