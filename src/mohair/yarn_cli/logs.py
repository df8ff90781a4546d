"""`yarn logs`. On Mohair it reads from the nodes whatever has not been aggregated, which Hadoop's cannot."""

import re
import sys
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from mohair.config import storage
from mohair.logs.hadoop import framing
from mohair.logs.hadoop.aggregated import AggregatedLogs, Files
from mohair.model.capabilities import Capability
from mohair.model.errors import AccessDeniedError, ApplicationNotFoundError, InputError, MohairError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.model.records import ContainerReport
from mohair.model.units import MIB
from mohair.net.session import Session
from mohair.net.threads import in_thread
from mohair.system.common import PIPE_BYTES, write_output
from mohair.wire import calls, pb
from mohair.wire.convert import basics, reports
from mohair.yarn_cli import java, log_files
from mohair.yarn_cli.applications import has_ended, report_of
from mohair.yarn_cli.containers import attempts_of
from mohair.yarn_cli.flags import MANY, Action, Command, Flag, Flags, UsageError, items, number
from mohair.yarn_cli.java import FAILED, complain, say
from mohair.yarn_cli.log_files import Found, file_name

_SIZE_LIMIT_MIB = 10_240


class _RefusedError(Exception):
    """What Hadoop's tool reports itself, and exits with -1 for."""


class _Search(Struct):
    """The logs that are wanted, and where they are. `containers` is None for all. It notes if any `is_missing`."""

    session: Session
    application: ApplicationId
    attempt: AttemptId | None
    containers: Collection[ContainerId] | None
    node: str
    owner: str = ""
    is_known: bool = True
    has_ended: bool = True
    is_missing: bool = False

    async def aggregated_files(self) -> Files:
        properties = self.session.properties
        is_possible = properties.get(storage.LOG_AGGREGATION) or storage.REMOTE_LOGS in properties
        if self.is_known and await self.session.can(Capability.NODE_LOGS) and not is_possible:
            return {}
        try:
            files = await AggregatedLogs(self.session).files(self.application, self.owner)
        except MohairError as error:
            complain(str(error))
            return {}
        return {location: entry for location, entry in files.items() if self._is_on(entry.name)}

    async def listed(self) -> list[ContainerReport]:
        """Return the containers that the manager has: as in Hadoop the live ones, unless others are asked for."""
        found: list[pb.ContainerReportProto] = []
        for attempt in await attempts_of(self.session, self.application) if self.is_known else ():
            request = pb.GetContainersRequestProto(
                application_attempt_id=attempt.application_attempt_id,
                include_ended=self.has_ended or self.containers is not None,
            )
            found += (await self.session.manager.call(calls.CONTAINERS, request)).containers
        every = sorted(map(reports.read_container, found), key=lambda report: report.id)
        return [each for each in every if self._wants(each.id) and self._is_on(each.node)]

    async def files(self, in_hash_order: bool = False) -> AsyncIterator[Found]:
        """Yield each container's files together. Hadoop's tool prints a running application's `in_hash_order`."""
        logs, aggregated = AggregatedLogs(self.session), await self.aggregated_files() if self.has_ended else {}
        for location, entry in aggregated.items():
            try:
                async for file in log_files.in_aggregated(logs, self.application, location, entry):
                    if self._wants(file.container):
                        yield file
            except MohairError as error:
                self._note_missing(f"{location} cannot be read: {error}")
        done = [f"{entry.name}_" for entry in aggregated.values()]
        left = {
            str(each.id): each
            for each in await self.listed()
            if not any(name.startswith(f"{file_name(each.node)}_") for name in done)
        }
        order = java.in_hash_order if in_hash_order and not self.has_ended else list
        for container in (left[each] for each in order(left)):
            try:
                files = {each.name: each for each in await log_files.on_node(self.session, container, self.has_ended)}
            except AccessDeniedError:
                raise
            except MohairError as error:
                self._note_missing(f"Can not get the logs for the container: {container.id}: {error}")
                continue
            for name in order(files):
                yield files[name]

    def _wants(self, container: ContainerId) -> bool:
        return self.attempt in (None, container.attempt) and (self.containers is None or container in self.containers)

    def _is_on(self, node: object) -> bool:
        return not self.node or f"{file_name(node)}_".lower().startswith(f"{file_name(self.node)}_".lower())

    def _note_missing(self, why: str) -> None:
        complain(why)
        self.is_missing = True


async def _logs(session: Session, flags: Flags) -> int | None:
    try:
        search = await _search(session, flags)
        if "show_container_log_info" in flags:
            await _say_files(search)
        elif "list_nodes" in flags:
            await _say_nodes(search)
        elif "show_application_log_info" in flags:
            await _say_containers(search)
        else:
            await _print(search, flags)
    except _RefusedError as refusal:
        complain(str(refusal))
        return FAILED
    return FAILED if search.is_missing else None


async def _search(session: Session, flags: Flags) -> _Search:
    application, attempt, container = _ids(flags)
    for one, other in (("show_application_log_info", "show_container_log_info"), ("log_files", "log_files_pattern")):
        if one in flags and other in flags:
            raise _RefusedError(f"Invalid options. Can only accept one of {one}/{other}.")
    search = _Search(
        session, application, attempt, [container] if container else None, flags.get("nodeAddress", [""])[0]
    )
    try:
        report = await report_of(session, application)
    except ApplicationNotFoundError:
        complain("Unable to get ApplicationState. Attempting to fetch logs directly from the filesystem.")
        search.is_known, owner = False, session.identity.user
    else:
        if java.enum_name(report, "yarn_application_state") in ("NEW", "NEW_SAVING", "SUBMITTED"):
            raise _RefusedError("Logs are not available right now.")
        search.has_ended, owner = has_ended(report), report.user
    search.owner = flags.get("appOwner", [owner])[0]
    return search


def _ids(flags: Flags) -> tuple[ApplicationId, AttemptId | None, ContainerId | None]:
    kind = "ApplicationId"
    try:
        application = ApplicationId.parse(flags["applicationId"][0]) if "applicationId" in flags else None
        kind = "AppAttemptId"
        attempt = AttemptId.parse(flags["applicationAttemptId"][0]) if "applicationAttemptId" in flags else None
        kind = "ContainerId"
        container = ContainerId.parse(flags["containerId"][0]) if "containerId" in flags else None
    except InputError:
        raise _RefusedError(f"Invalid {kind} specified") from None
    if not (application := application or (part.application if (part := attempt or container) else None)):
        raise UsageError(complaint="One of -applicationId, -applicationAttemptId and -containerId must be given.")
    if attempt and attempt.application != application:
        raise _RefusedError(f"The Application:{application} does not have the AppAttempt:{attempt}")
    if container and attempt and container.attempt != attempt:
        raise _RefusedError(f"The AppAttempt:{attempt} does not have the container:{container}")
    if container and container.application != application:
        raise _RefusedError(f"The Application:{application} does not have the container:{container}")
    return application, attempt, container


async def _masters(search: _Search, wanted: list[str]) -> list[ContainerId]:
    """Return the masters' containers that `-am` names: by their attempts' numbers, or -1 for the last."""
    if not all(re.fullmatch(r"ALL|-1|0*[1-9]\d{0,8}", each, re.ASCII | re.IGNORECASE) for each in wanted):
        raise UsageError(complaint="Invalid input for option -am. It takes ALL, -1, and numbers from 1.")
    attempts = await attempts_of(search.session, search.application) if search.is_known else ()
    masters = sorted(basics.read_container_id(a.am_container_id) for a in attempts if a.HasField("am_container_id"))
    if not masters:
        raise _RefusedError(
            f"Can not get AMContainers logs for the application:{search.application}, which has had none"
        )
    if "ALL" in map(str.upper, wanted):
        say("\nSpecified ALL for -am option. Printed logs for all am containers.")
        return masters
    if (last := max(map(int, wanted), default=0)) > len(masters):
        raise _RefusedError(
            f"ERROR: Specified AM containerId ({last}) exceeds the number of AM containers ({len(masters)})."
        )
    return [masters[-1 if each == "-1" else int(each) - 1] for each in wanted]


def _name_test(flags: Flags) -> tuple[list[str], Callable[[str], bool]]:
    """Return what the flags ask for, and the test of a file's name."""
    names, patterns = items(flags, "log_files") or items(flags, "logFiles"), items(flags, "log_files_pattern")
    if not (names or patterns) or {"ALL", "*"} & set(names):
        return ["ALL"], lambda _: True
    try:
        compiled = list(map(re.compile, patterns))
    except re.error as error:
        raise InputError(f"-log_files_pattern has {error.pattern!r}: {error}") from None
    return names or patterns, lambda name: name in names or any(each.search(name) for each in compiled)


async def _print(search: _Search, flags: Flags) -> None:
    if "am" in flags:
        search.containers = await _masters(search, items(flags, "am"))
    elif search.node and search.containers is None:
        raise UsageError(complaint="Should at least provide ContainerId!")
    (asked, is_wanted), size, limit_mib = _name_test(flags), number(flags, "size"), number(flags, "size_limit_mb")
    limit_mib = _SIZE_LIMIT_MIB if limit_mib is None else limit_mib
    folder = Path(flags["out"][0]) if "out" in flags else None
    if folder and folder.is_file():
        raise _RefusedError("Invalid value for -out option. Please provide a directory.")
    total_bytes, last, out = 0, None, sys.stdout.buffer
    with ExitStack() as opened:
        async for file in search.files(in_hash_order=True):
            if not is_wanted(file.name):
                continue
            total_bytes += len(range(*framing.span(file.size_bytes, size)))
            if 0 <= limit_mib * MIB < total_bytes:
                raise InputError(f"the logs are over {limit_mib} MB; give -size, or for all of them, -size_limit_mb -1")
            if folder and file.container != last:
                opened.close()
                (of_node := folder / file_name(file.node).replace("/", "_")).mkdir(parents=True, exist_ok=True)
                out = opened.enter_context((of_node / str(file.container)).open("wb"))
            last = file.container
            async for piece in file.text(size):
                if len(piece) <= PIPE_BYTES:
                    out.write(piece)
                else:  # The next pieces arrive meanwhile, however long a pager takes over this one.
                    out.flush()
                    await in_thread(write_output, out.fileno(), piece)
    if not last:
        nothing = f"Can not find any log file matching the pattern: {java.listed(asked)} for the application: "
        raise _RefusedError(
            f"{nothing}{search.application}\n"
            f"Can not find the logs for the application: {search.application} with the appOwner: {search.owner}"
        )


async def _say_files(search: _Search) -> None:
    last = None
    async for file in search.files():
        if file.container != last:
            title, last = framing.title(file.container, file.node), file.container
            say(f"{title}\n{'=' * len(title)}")
            java.say_table([30] * 4, [("LogFile", "LogLength", "LastModificationTime", "LogAggregationType")])
            say("=" * 2 * len(title))
        java.say_table([30] * 4, [(file.name, file.size_bytes, file.modified, file.kind)])
    if not last:
        raise _RefusedError(f"Can not find any matched containers for the application: {search.application}")


async def _say_containers(search: _Search) -> None:
    if search.has_ended:
        nodes: dict[ContainerId, object] = {file.container: file.node async for file in search.files()}
    elif not (nodes := {each.id: each.node for each in await search.listed()}):
        raise _RefusedError(f"Can not find any containers for the application:{search.application}.")
    say(f"Application State: {'Completed.' if search.has_ended else 'Running.'}")
    for container, node in nodes.items():
        say(framing.title(container, node))
    if not nodes:
        complain(f"Can not find any container information for the application: {search.application}")


async def _say_nodes(search: _Search) -> None:
    if not search.has_ended:
        raise _RefusedError("The -list_nodes command can be only used with finished applications")
    if files := await search.aggregated_files():
        say("".join(f"{entry.name}\n" for entry in files.values()))
    else:
        complain(f"No nodes found that aggregated logs for the application: {search.application}")


LOGS = Command(
    "logs",
    {
        "applicationId": Flag("Print this application's logs.", "Application ID"),
        "applicationAttemptId": Flag("Print one attempt's.", "Application Attempt ID"),
        "containerId": Flag("Print one container's.", "Container ID"),
        "am": Flag("Print its masters': ALL, some by number, or -1 for the last.", "AM Containers", MANY),
        "nodeAddress": Flag("Look only on this node.", "Node Address"),
        "appOwner": Flag("Whose it is, if the manager has forgotten it.", "Application Owner"),
        "log_files": Flag("Print only the files with these names.", "Log File Name", MANY),
        "logFiles": Flag("The same as -log_files.", "Log File Name", MANY),
        "log_files_pattern": Flag("Print only those that match a regular expression.", "Log File Pattern", MANY),
        "size": Flag("Print so many bytes of each file: its first, or if negative, its last.", "size"),
        "size_limit_mb": Flag(f"Stop at so much in all, by default {_SIZE_LIMIT_MIB}; -1 is no limit.", "Size Limit"),
        "out": Flag("Write each container's logs to a file beneath this directory.", "Local Directory"),
        "show_container_log_info": Flag("List the files, and print none."),
        "show_application_log_info": Flag("List the containers."),
        "list_nodes": Flag("List the nodes that have aggregated their logs."),
        "client_max_retries": Flag("Accepted, with no effect.", "Max Retries"),
        "client_retry_interval_ms": Flag("Accepted, with no effect.", "Retry Interval"),
    },
    {"": Action(_logs)},
    takes_strays=True,
)
