"""Puts the ACLs and the audit log in front of every call on the clients' and the operators' ports.

A call that has no rule here is for admins alone.
"""

from collections.abc import Awaitable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

from google.protobuf.message import Message
from msgspec import Struct

from mohair.manager.security.audit import AuditEntry, AuditLog
from mohair.manager.security.authorization import Authorizer, Permission, Principal
from mohair.model.errors import ApplicationNotFoundError, ContainerNotFoundError, YarnError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.net.server import Caller, Handler, RpcServer
from mohair.wire import calls, pb
from mohair.wire.calls import Call
from mohair.wire.convert import basics

Subject = ApplicationId | AttemptId | ContainerId


class Rule(Struct, frozen=True):
    """`subject` is the request's field that names the application. Of a change, the audit log has the `told` fields."""

    need: Permission
    subject: str = ""
    changes: bool = False
    told: tuple[str, ...] = ()


def _change(subject: str, *told: str) -> Rule:
    return Rule(Permission.MODIFY, subject, True, told)


def _by_name(rules: Iterable[tuple[Call[Any, Any], Rule]]) -> dict[str, Rule]:
    return {call.name: rule for call, rule in rules}


_FOR_ANYONE: tuple[Call[Any, Any], ...] = (
    *(calls.NEW_APPLICATION, calls.AWAIT_STATE, calls.NODES, calls.METRICS, calls.RESOURCE_TYPES, calls.QUEUE_RIGHTS),
    calls.CAPABILITIES,
    *(calls.LABELS, calls.NODES_TO_LABELS, calls.LABELS_TO_NODES),
    *(calls.ATTRIBUTES, calls.ATTRIBUTES_TO_NODES, calls.NODES_TO_ATTRIBUTES),
    *(calls.APPLICATION, calls.APPLICATIONS, calls.QUEUE),  # Their reports are cut down on the way out.
    calls.STAGING_TICKETS,  # Each user has a folder of their own.
    # These check and record for themselves.
    *(calls.MANAGER_TOKEN, calls.RENEW_TOKEN, calls.CANCEL_TOKEN),
    *(calls.ISSUE_TOKEN, calls.LIST_TOKENS, calls.REVOKE_TOKENS),
)
RULES = _by_name(
    [
        *((call, Rule(Permission.NOTHING)) for call in _FOR_ANYONE),
        (
            calls.SUBMIT,
            Rule(Permission.NOTHING, "application_submission_context", True),
        ),  # The queue's ACL comes later.
        (calls.ATTEMPTS, Rule(Permission.VIEW, "application_id")),
        (calls.ATTEMPT, Rule(Permission.VIEW, "application_attempt_id")),
        (calls.CONTAINERS, Rule(Permission.VIEW, "application_attempt_id")),
        (calls.CONTAINER, Rule(Permission.VIEW, "container_id")),
        (calls.READ_LOGS, Rule(Permission.VIEW, "container")),
        (calls.KILL, _change("application_id")),
        (calls.FAIL_ATTEMPT, _change("application_attempt_id")),
        (calls.SIGNAL, _change("container_id", "command")),
        (calls.MOVE, _change("application_id", "target_queue")),
        (calls.SET_PRIORITY, _change("applicationId", "applicationPriority")),
        (calls.SET_LIFETIME, _change("applicationId", "application_timeouts")),
        (calls.REFRESH_QUEUES, Rule(Permission.ADMIN, changes=True)),
        *((call, Rule(Permission.ADMIN)) for call in (calls.GROUPS, calls.DRAINING_NODES)),
        *(
            (call, Rule(Permission.ADMIN, changes=True, told=tuple(call.request.DESCRIPTOR.fields_by_name)))
            for call in (calls.REFRESH_NODES, calls.DRAIN, calls.ADD_LABELS, calls.REMOVE_LABELS, calls.REPLACE_LABELS)
        ),
    ]
)
_VIEWABLE = pb.ApplicationsRequestScopeProto.Value("VIEWABLE")
_UNLISTED = Rule(Permission.ADMIN, changes=True)
_WITH_REPORTS = (calls.APPLICATION.name, calls.APPLICATIONS.name, calls.QUEUE.name)


class Guard:
    def __init__(self, rights: Authorizer, audit: AuditLog) -> None:
        self._rights = rights
        self._audit = audit

    def protect(self, server: RpcServer) -> RpcServer:
        """Call it once all the routes are there. Where there is nothing to do, it adds nothing to a call."""
        for (protocol, method), (kind, handler) in list(server.routes.items()):
            rule = Rule(Permission.NOTHING) if kind is pb.Unread else RULES.get(method, _UNLISTED)  # Those only say no.
            if rule.changes or (
                self._rights.enabled and (rule.need is not Permission.NOTHING or method in _WITH_REPORTS)
            ):
                guarded = self._report if method == calls.APPLICATION.name else partial(self._call, method, rule)
                server.routes[protocol, method] = kind, partial(guarded, handler)
        return server

    async def _call(self, method: str, rule: Rule, handler: Handler, request: Message, caller: Caller) -> Message:
        subject = _subject(getattr(request, rule.subject)) if rule.subject else None
        application = subject if isinstance(subject, ApplicationId | None) else subject.application
        told = "; ".join(f"{name}: {' '.join(str(getattr(request, name)).split())}" for name in rule.told)
        entry = AuditEntry(caller.user, caller.host, method, str(subject or ""), told)
        with self._audit.recording(entry) if rule.changes else nullcontext():
            principal = await self._rights.principal(caller.user)
            try:
                await self._rights.require(principal, rule.need, application)
            except ApplicationNotFoundError:
                # Hadoop has errors of its own for these two.
                if method == calls.SIGNAL.name:
                    raise YarnError(f"Trying to signal an absent container {subject}") from None
                if method == calls.CONTAINER.name and not request.HasField(rule.subject):
                    raise ContainerNotFoundError("Invalid container id: null") from None
                raise
            if method == calls.SUBMIT.name and application:
                await self._rights.require_unclaimed(caller.user, application)
            response = await _settled(handler(request, caller))
        if not principal.is_admin:
            _cut_down(response, principal)
            if isinstance(request, pb.GetApplicationsRequestProto) and request.scope == _VIEWABLE:
                await self._keep_viewable(response, principal)
        return response

    async def _keep_viewable(self, response: Message, principal: Principal) -> None:
        assert isinstance(response, pb.GetApplicationsResponseProto)
        kept = [
            report
            for report in response.applications
            if principal.oversees(report.user, report.queue)
            or await self._rights.may_view(principal, basics.read_application_id(report.applicationId))
        ]
        response.CopyFrom(pb.GetApplicationsResponseProto(applications=kept))

    def _report(self, handler: Handler, request: pb.GetApplicationReportRequestProto, caller: Caller) -> object:
        """The commonest call by far, and mostly by the owner, who is answered at once."""
        outcome = handler(request, caller)
        if isinstance(outcome, pb.GetApplicationReportResponseProto) and outcome.application_report.user == caller.user:
            return outcome
        return self._anothers_report(outcome, basics.read_application_id(request.application_id), caller)

    async def _anothers_report(self, outcome: object, application: ApplicationId, caller: Caller) -> Message:
        response = await _settled(outcome)
        assert isinstance(response, pb.GetApplicationReportResponseProto)
        if not await self._rights.may_view(await self._rights.principal(caller.user), application):
            _blank(response.application_report)
        return response


async def _settled(outcome: object) -> Message:
    response = await outcome if isinstance(outcome, Awaitable) else outcome
    assert isinstance(response, Message)
    return response


def _subject(field: Message) -> Subject:
    match field:
        case pb.ApplicationSubmissionContextProto():
            return basics.read_application_id(field.application_id)
        case pb.ApplicationAttemptIdProto():
            return basics.read_attempt_id(field)
        case pb.ContainerIdProto():
            return basics.read_container_id(field)
    assert isinstance(field, pb.ApplicationIdProto)
    return basics.read_application_id(field)


def _cut_down(response: Message, principal: Principal) -> None:
    """A list does not carry the applications' own ACLs, so whom those admit must ask for the one application."""
    match response:
        case pb.GetQueueInfoResponseProto() if response.HasField("queueInfo"):
            _cut_down(response.queueInfo, principal)
        case pb.QueueInfoProto():  # Hadoop leaves them out of a queue's list, and blanks them in the cluster's.
            for at, report in reversed(list(enumerate(response.applications))):
                if not principal.oversees(report.user, report.queue):
                    del response.applications[at]
        case pb.GetApplicationsResponseProto():
            for report in response.applications:
                if not principal.oversees(report.user, report.queue):
                    _blank(report)


def _blank(report: pb.ApplicationReportProto) -> None:
    report.diagnostics = report.host = report.trackingUrl = report.originalTrackingUrl = "N/A"
    report.rpc_port = -1
    hidden = pb.ResourceProto(memory=-1, virtual_cores=-1)
    usage = pb.ApplicationResourceUsageReportProto(
        num_used_containers=-1, used_resources=hidden, reserved_resources=hidden, needed_resources=hidden
    )
    report.app_resource_Usage.CopyFrom(usage)
    report.ClearField("client_to_am_token")
