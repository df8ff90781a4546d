"""`yarn applicationattempt` and `yarn container`."""

from collections.abc import Sequence

from mohair.logs.hadoop.framing import date
from mohair.model.errors import ApplicationNotFoundError, AttemptNotFoundError, ContainerNotFoundError, InputError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.net.session import Session
from mohair.wire import calls, pb
from mohair.wire.convert import basics
from mohair.yarn_cli import java
from mohair.yarn_cli.flags import Action, Command, Flag, Flags
from mohair.yarn_cli.java import FAILED, enum_name, optional, say

_SIGNALS = tuple(pb.SignalContainerCommandProto.keys())
_UNKNOWN = "doesn't exist in RM or Timeline Server."
_MISSING_PARENT: dict[type, str] = {
    ApplicationNotFoundError: "Application for ",
    AttemptNotFoundError: "Application Attempt for ",
}


async def attempts_of(session: Session, application: ApplicationId) -> Sequence[pb.ApplicationAttemptReportProto]:
    request = pb.GetApplicationAttemptsRequestProto(application_id=basics.application_id(application))
    return (await session.manager.call(calls.ATTEMPTS, request)).application_attempts


async def _list_attempts(session: Session, flags: Flags) -> None:
    reports = await attempts_of(session, ApplicationId.parse(flags["list"][0]))
    say(f"Total number of application attempts :{len(reports)}")
    rows = [list(_attempt_fields(each).values())[:4] for each in reports]
    java.say_table((30, 20, 35, 35), [("ApplicationAttempt-Id", "State", "AM-Container-Id", "Tracking-URL"), *rows])


def _attempt_fields(report: pb.ApplicationAttemptReportProto) -> dict[str, object]:
    has_master = report.HasField("am_container_id")
    return {
        "ApplicationAttempt-Id": basics.read_attempt_id(report.application_attempt_id),
        "State": enum_name(report, "yarn_application_attempt_state", "APP_ATTEMPT_"),
        "AMContainer": basics.read_container_id(report.am_container_id) if has_master else "N/A",
        "Tracking-URL": optional(report, "tracking_url"),
        "RPC Port": report.rpc_port,
        "AM Host": optional(report, "host"),
        "Diagnostics": optional(report, "diagnostics"),
    }


async def _attempt_status(session: Session, flags: Flags) -> int | None:
    attempt = basics.attempt_id(AttemptId.parse(given := flags["status"][0]))
    request = pb.GetApplicationAttemptReportRequestProto(application_attempt_id=attempt)
    try:
        report = (await session.manager.call(calls.ATTEMPT, request)).application_attempt_report
    except (ApplicationNotFoundError, AttemptNotFoundError) as error:
        what = "Application Attempt" if isinstance(error, AttemptNotFoundError) else "Application for AppAttempt"
        say(f"{what} with id '{given}' {_UNKNOWN}")
        return FAILED
    say(java.report("Application Attempt Report : ", _attempt_fields(report)))
    return None


async def _fail(session: Session, flags: Flags) -> None:
    attempt = AttemptId.parse(flags["fail"][0])
    say(f"Failing attempt {attempt} of application {attempt.application}")
    request = pb.FailApplicationAttemptRequestProto(application_attempt_id=basics.attempt_id(attempt))
    await session.manager.call(calls.FAIL_ATTEMPT, request)


async def _list_containers(session: Session, flags: Flags) -> None:
    request = pb.GetContainersRequestProto(application_attempt_id=basics.attempt_id(AttemptId.parse(flags["list"][0])))
    reports = (await session.manager.call(calls.CONTAINERS, request)).containers
    rows = [
        [
            basics.read_container_id(each.container_id),
            *(date(at_ms, None) if at_ms > 0 else "N/A" for at_ms in (each.creation_time, each.finish_time)),
            enum_name(each, "container_state", "C_"),
            basics.read_node_id(each.node_id),
            optional(each, "node_http_address", "N/A"),
            optional(each, "log_url"),
        ]
        for each in reports
    ]
    say(f"Total number of containers :{len(reports)}")
    headings = "Container-Id", "Start Time", "Finish Time", "State", "Host", "Node Http Address", "LOG-URL"
    java.say_table((30, 20, 20, 20, 20, 20, 35), [headings, *rows])


async def _container_status(session: Session, flags: Flags) -> int | None:
    container = ContainerId.parse(given := flags["status"][0])
    request = pb.GetContainerReportRequestProto(container_id=basics.container_id(container))
    try:
        report = (await session.manager.call(calls.CONTAINER, request)).container_report
    except (ApplicationNotFoundError, AttemptNotFoundError, ContainerNotFoundError) as error:
        say(f"{_MISSING_PARENT.get(type(error), '')}Container with id '{given}' {_UNKNOWN}")
        return FAILED
    fields = {
        "Container-Id": container,
        "Start-Time": report.creation_time,
        "Finish-Time": report.finish_time,
        "State": enum_name(report, "container_state", "C_"),
        "Execution-Type": enum_name(report, "executionType", absent="GUARANTEED"),
        "LOG-URL": optional(report, "log_url"),
        "Host": basics.read_node_id(report.node_id),
        "NodeHttpAddress": optional(report, "node_http_address", "N/A"),
        "ExposedPorts": report.exposed_ports,
        "Diagnostics": optional(report, "diagnostics_info"),
    }
    say(java.report("Container Report : ", fields))
    return None


async def _signal(session: Session, flags: Flags) -> None:
    given, which, *_ = *flags["signal"], _SIGNALS[0]
    if which not in _SIGNALS:
        raise InputError(f"{which} is none of {', '.join(_SIGNALS)}")
    request = pb.SignalContainerRequestProto(container_id=basics.container_id(ContainerId.parse(given)), command=which)
    say(f"Signalling container {given}")
    await session.manager.call(calls.SIGNAL, request)


ATTEMPT = Command(
    "applicationattempt",
    {
        "status": Flag("Print an attempt's report.", "Application Attempt ID"),
        "list": Flag("List an application's attempts.", "Application ID"),
        "fail": Flag("Fail an attempt.", "Application Attempt ID"),
    },
    {
        "status": Action(_attempt_status, only_with=()),
        "list": Action(_list_attempts, only_with=()),
        "fail": Action(_fail),
    },
)
CONTAINER = Command(
    "container",
    {
        "status": Flag("Print a running container's report.", "Container ID"),
        "list": Flag("List an attempt's running containers.", "Application Attempt ID"),
        "signal": Flag(f"Send one of {', '.join(_SIGNALS)}; by default the first.", "container ID [signal command]", 2),
    },
    {
        "status": Action(_container_status, only_with=()),
        "list": Action(_list_containers, only_with=()),
        "signal": Action(_signal, only_with=()),
    },
)
