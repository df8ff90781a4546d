"""Which cluster and application a command means, and starting the local cluster if that is the one."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mohair.cli.terminal import note
from mohair.config.discovery import default_state_dir
from mohair.local import finding
from mohair.model.errors import ApplicationNotFoundError, InputError
from mohair.model.ids import ApplicationId

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient
    from mohair.jobs.client import JobClient
    from mohair.model.records import ApplicationReport

T = TypeVar("T")
Item = TypeVar("Item")

_MATCHES_NAMED = 3
_AT_ONCE = 32


def target(conf: Path | None) -> AbstractContextManager[tuple[Path, bool]]:
    """The directory of the cluster's client files, and whether it is a local cluster."""
    return finding.found(conf, note)


def with_client(conf: Path | None, work: "Callable[[AsyncClusterClient], Awaitable[T]]") -> T:
    """Run `work` with a client of the cluster that the command means."""
    with target(conf) as (directory, _):
        import asyncio
        import logging

        from mohair.client.cluster import AsyncClusterClient

        async def connected(cluster: AsyncClusterClient) -> T:
            async with cluster:
                return await work(cluster)

        logging.basicConfig(format="mohair: %(message)s")  # A client warns while it waits for a manager.
        return asyncio.run(connected(AsyncClusterClient(directory)))


def pass_client(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Decorate an async command so that its first argument is a client, in place of the option --conf."""

    @functools.wraps(command)
    def run(conf: Path | None, **arguments: Any) -> None:
        with_client(conf, functools.partial(command, **arguments))

    return run


def chosen_user(cluster: "AsyncClusterClient", mine: bool, user: str | None) -> str | None:
    """Return the user whom --mine or --user names, if either is given."""
    if mine and user is not None:
        raise InputError("give --mine or --user, but not both")
    return cluster.user if mine else user


async def full_id(cluster: "AsyncClusterClient", given: ApplicationId | int) -> ApplicationId:
    """Expand an application's number to its id."""
    if isinstance(given, ApplicationId):
        return given
    from mohair.client.cluster import session_of
    from mohair.client.listing import listed
    from mohair.model.filters import ApplicationFilter, Explanation, ListRequest

    request = ListRequest(ApplicationFilter(number=given), explanation=Explanation.PHASE)
    return meant(given, await listed(session_of(cluster), request))


async def predecessor_id(cluster: "AsyncClusterClient", given: ApplicationId | int) -> ApplicationId:
    """Expand the value of --after. An unknown one is a wrong call, and must not pass for one that has failed."""
    try:
        return await full_id(cluster, given)
    except ApplicationNotFoundError as error:
        raise InputError(f"--after: {error}") from None


def meant(given: int, matches: "list[ApplicationReport]") -> ApplicationId:
    """Return the one application that has a number. Several may, since Hadoop and Mohair 0.1 count again from 1."""
    if not matches:
        raise ApplicationNotFoundError(f"no application's id ends in {given:04d}; `mohair apps` lists them")
    if len(matches) > 1:
        newest = " or ".join(str(report.id) for report in matches[-_MATCHES_NAMED:])
        older = ", or an older one" if len(matches) > _MATCHES_NAMED else ""
        raise InputError(f"{given} could be {newest}{older}; give the whole id")
    return matches[0].id


async def reports_of(cluster: "AsyncClusterClient", given: Iterable[ApplicationId | int]) -> "list[ApplicationReport]":
    """Look up all of a command's applications, so that it does nothing if one is unknown."""

    async def report_of(each: ApplicationId | int) -> "ApplicationReport":
        return await cluster.application(await full_id(cluster, each))

    return [report async for report in each_of(report_of, given)]


async def each_of(work: Callable[[Item], Awaitable[T]], items: Iterable[Item]) -> AsyncIterator[T]:
    """Yield the result of some work on each item, in order. Many are under way at once, and share the manager's saves.

    The first failure is raised after the results of those that were under way with it.
    """
    import asyncio

    rest = iter(items)
    while batch := list(islice(rest, _AT_ONCE)):
        outcomes = await asyncio.gather(*map(work, batch), return_exceptions=True)
        for outcome in outcomes:
            if not isinstance(outcome, BaseException):
                yield outcome
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome


def job_client(cluster: "AsyncClusterClient", application: ApplicationId) -> "JobClient":
    """A client of a job, with the key that its owner keeps for this cluster."""
    from mohair.client.cluster import session_of
    from mohair.jobs.client import JobClient

    return JobClient(cluster, application, session_of(cluster).endpoints.state_dir or default_state_dir())
