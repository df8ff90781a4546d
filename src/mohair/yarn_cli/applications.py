"""`yarn application`."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from mohair.config.discovery import Endpoints
from mohair.config.properties import read_directory
from mohair.config.queues.resources import TYPES
from mohair.model.errors import ApplicationNotFoundError, InputError
from mohair.model.ids import ApplicationId
from mohair.model.queues import MEMORY, VCORES
from mohair.net.session import Session
from mohair.wire import calls, pb
from mohair.wire.convert import basics
from mohair.yarn_cli import java
from mohair.yarn_cli.flags import MANY, Action, Command, Flag, Flags, items, number
from mohair.yarn_cli.java import FAILED, enum_name, optional, say

_STATES = tuple(pb.YarnApplicationStateProto.keys())
_UNFINISHED = ("SUBMITTED", "ACCEPTED", "RUNNING")
_COLUMNS = {
    "Application-Id": 30,
    "Application-Name": 20,
    "Application-Type": 20,
    "User": 10,
    "Queue": 10,
    "State": 18,
    "Final-State": 18,
    "Progress": 15,
    "Tracking-URL": 35,
}
_KILL_POLL_S = 0.05


async def report_of(session: Session, application: ApplicationId) -> pb.ApplicationReportProto:
    request = pb.GetApplicationReportRequestProto(application_id=basics.application_id(application))
    return (await session.manager.call(calls.APPLICATION, request)).application_report


def has_ended(report: pb.ApplicationReportProto) -> bool:
    return enum_name(report, "yarn_application_state") in ("FINISHED", "FAILED", "KILLED")


async def _list(session: Session, flags: Flags) -> int | None:
    types = java.in_hash_order(map(str.upper, items(flags, "appTypes")))
    tags, wanted = java.in_hash_order(items(flags, "appTags")), set[str]()
    for state in items(flags, "appStates"):
        if state.upper() not in ("ALL", *_STATES):
            say(f"The application state {state} is invalid.")
            say(f"The valid application state can be one of the following: {','.join(('ALL', *_STATES))}")
            return FAILED
        wanted.update(_STATES if state.upper() == "ALL" else [state.upper()])
    states = [state for state in _STATES if state in (wanted or _UNFINISHED)]
    request = pb.GetApplicationsRequestProto(
        application_types=types, application_states=states, applicationTags=[tag.lower() for tag in tags]
    )
    reports = (await session.manager.call(calls.APPLICATIONS, request)).applications
    asked = f"application-types: {java.listed(types)}, states: {java.listed(states)} and tags: {java.listed(tags)}"
    say(f"Total number of applications ({asked}):{len(reports)}")
    java.say_table(list(_COLUMNS.values()), [list(_COLUMNS), *map(_row, reports)])
    return None


def _row(report: pb.ApplicationReportProto) -> list[object]:
    return [
        basics.read_application_id(report.applicationId),
        *(optional(report, field) for field in ("name", "applicationType", "user", "queue")),
        enum_name(report, "yarn_application_state"),
        enum_name(report, "final_application_status", "APP_"),
        _progress(report),
        optional(report, "originalTrackingUrl"),
    ]


def _progress(report: pb.ApplicationReportProto) -> str:
    return f"{report.progress * 100:.2f}".rstrip("0").removesuffix(".") + "%"


async def _status(session: Session, flags: Flags) -> int | None:
    try:
        report = await report_of(session, ApplicationId.parse(given := flags["status"][0]))
    except ApplicationNotFoundError:
        say(f"Application with id '{given}' doesn't exist in RM or Timeline Server.")
        return FAILED
    usage, has_usage = report.app_resource_Usage, report.HasField("app_resource_Usage")
    units = _resource_units(session.endpoints)
    used = _seconds(usage.memory_seconds, usage.vcore_seconds, usage.application_resource_usage_map, units)
    preempted = _seconds(
        usage.preempted_memory_seconds,
        usage.preempted_vcore_seconds,
        usage.application_preempted_resource_usage_map,
        units,
    )
    fields = {
        "Application-Id": basics.read_application_id(report.applicationId),
        "Application-Name": optional(report, "name"),
        "Application-Type": optional(report, "applicationType"),
        "User": optional(report, "user"),
        "Queue": optional(report, "queue"),
        "Application Priority": report.priority.priority if report.HasField("priority") else "null",
        "Start-Time": report.startTime,
        "Finish-Time": report.finishTime,
        "Progress": _progress(report),
        "State": enum_name(report, "yarn_application_state"),
        "Final-State": enum_name(report, "final_application_status", "APP_"),
        "Tracking-URL": optional(report, "originalTrackingUrl"),
        "RPC Port": report.rpc_port,
        "AM Host": optional(report, "host"),
        "Aggregate Resource Allocation": used if has_usage else "N/A",
        "Aggregate Resource Preempted": preempted if has_usage else "N/A",
        "Log Aggregation Status": enum_name(report, "log_aggregation_status", "LOG_", "N/A"),
        "Diagnostics": optional(report, "diagnostics"),
        "Unmanaged Application": str(report.unmanaged_application).lower(),
        "Application Node Label Expression": optional(report, "appNodeLabelExpression"),
        "AM container Node Label Expression": optional(report, "amNodeLabelExpression"),
    }
    for timeout in (each.application_timeout for each in report.appTimeouts):
        left = f"RemainingTime : {timeout.remaining_time}seconds"
        fields["TimeoutType"] = f"LIFETIME\tExpiryTime : {timeout.expire_time}\t{left}"
    if report.HasField("rmClusterId"):
        fields["RMClusterId"] = report.rmClusterId
    say(java.report("Application Report : ", fields) + "\n")
    return None


def _resource_units(endpoints: Endpoints) -> dict[str, str]:
    """Return the named resources that the client files know, with their units. Hadoop lists even the unused."""
    known = read_directory(endpoints.directory, "core-site.xml", "yarn-site.xml", "resource-types.xml")
    return {name: known.text(f"{TYPES}.{name}.units") or "" for name in known.items(TYPES) or ()}


def _seconds(memory: int, vcores: int, every: Iterable[pb.StringLongMapProto], units: dict[str, str]) -> str:
    amounts = dict.fromkeys(units, 0) | {each.key: each.value for each in every}
    named = [name for name in java.in_hash_order(amounts) if name not in (MEMORY, VCORES)]
    others = (f"{amounts[name]} {name}-{units.get(name, '')}seconds" for name in named)
    return ", ".join([f"{memory} MB-seconds", f"{vcores} vcore-seconds", *others])


async def _kill(session: Session, flags: Flags) -> int:
    """Kill each application. As in Hadoop, it fails only if none of them exists."""
    code = FAILED
    for given in " ".join(flags["kill"]).split():
        try:
            report = await report_of(session, ApplicationId.parse(given))
        except ApplicationNotFoundError:
            say(f"Application with id '{given}' doesn't exist in RM.")
            continue
        code = 0
        say(f"Application {given} has already finished " if has_ended(report) else f"Killing application {given}")
        request = pb.KillApplicationRequestProto(application_id=report.applicationId)
        while not has_ended(report) and not (await session.manager.call(calls.KILL, request)).is_kill_completed:  # noqa: ASYNC110
            await asyncio.sleep(_KILL_POLL_S)
    return code


async def _move(session: Session, flags: Flags) -> None:
    names = ("movetoqueue", "queue") if "movetoqueue" in flags else ("appId", "changeQueue")
    given, queue = (flags[name][0] for name in names)
    if has_ended(report := await report_of(session, ApplicationId.parse(given))):
        say(f"Application {given} has already finished ")
        return
    say(f"Moving application {given} to queue {queue}")
    request = pb.MoveApplicationAcrossQueuesRequestProto(application_id=report.applicationId, target_queue=queue)
    await session.manager.call(calls.MOVE, request)
    say("Successfully completed move.")


async def _set_priority(session: Session, flags: Flags) -> None:
    application, wanted = ApplicationId.parse(given := flags["appId"][0]), number(flags, "updatePriority", 31)
    say(f"Updating priority of an application {given}")
    request = pb.UpdateApplicationPriorityRequestProto(
        applicationId=basics.application_id(application), applicationPriority=pb.PriorityProto(priority=wanted)
    )
    if (await session.manager.call(calls.SET_PRIORITY, request)).applicationPriority.priority == wanted:
        say(f"Successfully updated the application {given} with priority '{flags['updatePriority'][0]}'")
    else:
        why = "to cluster max priority OR keeping old priority as application is in final states"
        say(f"Updated priority of an application  {given} {why}")


async def _set_lifetime(session: Session, flags: Flags) -> None:
    application = ApplicationId.parse(given := flags["appId"][0])
    try:
        end = (datetime.now(UTC) + timedelta(seconds=number(flags, "updateLifetime") or 0)).astimezone()
    except (OverflowError, ValueError):
        raise InputError(f"-updateLifetime has {flags['updateLifetime'][0]}, which is too many seconds") from None
    wanted = f"{end:%Y-%m-%dT%H:%M:%S}.{end.microsecond // 1000:03d}{end:%z}"
    say(f"Updating timeout for given timeoutType: LIFETIME of an application {given}")
    request = pb.UpdateApplicationTimeoutsRequestProto(
        applicationId=basics.application_id(application),
        application_timeouts=[{"application_timeout_type": "APP_TIMEOUT_LIFETIME", "expire_time": wanted}],
    )
    granted = (await session.manager.call(calls.SET_LIFETIME, request)).application_timeouts[0].expire_time
    if granted[:1].isdigit() and datetime.fromisoformat(granted) == datetime.fromisoformat(wanted):
        say(f"Successfully updated LIFETIME of an application {given}. New expiry time is {granted}")
    else:
        say(f"Updated lifetime of an application  {given} to queue max/default lifetime. New expiry time is {granted}")


APPLICATION = Command(
    "application",
    {
        "list": Flag("List the unfinished applications, or those that the next three choose."),
        "appStates": Flag(f"With -list: ALL, or some of {','.join(_STATES)}.", "States", MANY),
        "appTags": Flag("With -list: those that have any of these tags.", "Tags", MANY),
        "appTypes": Flag("With -list: those of these types.", "Types", MANY),
        "status": Flag("Print an application's report.", "Application ID"),
        "kill": Flag("Kill these applications.", "Application ID", MANY),
        "appId": Flag("The application for -changeQueue, -updateLifetime or -updatePriority.", "Application ID"),
        "changeQueue": Flag("Move it to this queue.", "Queue Name"),
        "updateLifetime": Flag("Let it live for so many seconds from now.", "Timeout"),
        "updatePriority": Flag("Give it this priority.", "Priority"),
        "movetoqueue": Flag("Move this application to the -queue.", "Application ID"),
        "queue": Flag("The queue for -movetoqueue.", "Queue Name"),
    },
    {
        "status": Action(_status, only_with=("appTypes",)),
        "list": Action(_list),
        "kill": Action(_kill, only_with=()),
        "movetoqueue": Action(_move, needs=("queue",)),
        "updatePriority": Action(_set_priority, needs=("appId",)),
        "updateLifetime": Action(_set_lifetime, needs=("appId",)),
        "changeQueue": Action(_move, needs=("appId",)),
    },
)
