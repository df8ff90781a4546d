"""The permission that each call on the clients' and the operators' ports needs, and which calls are audited.

The authorizer decides who has it. A call that has no rule here is for admins alone.
"""

from collections.abc import Awaitable
from contextlib import nullcontext
from functools import partial
from typing import Any

from google.protobuf.message import Message
from msgspec import Struct

from mohair.manager.security.audit import AuditEntry, AuditLog
from mohair.manager.security.authorization import Authorizer, Permission
from mohair.model.errors import ApplicationNotFoundError, ContainerNotFoundError, YarnError
from mohair.model.ids import ApplicationId, AttemptId, ContainerId
from mohair.net.server import Caller, Handler, RpcServer
from mohair.wire import calls, job_calls, pb
from mohair.wire.calls import Call
from mohair.wire.convert import basics

Subject = ApplicationId | AttemptId | ContainerId


class Rule(Struct, frozen=True):
    """What one call needs.

    `subject` is the request's field that names the application. A call that `changes` anything goes into the audit
    log, with its `audited` fields.
    """

    permission: Permission
    subject: str = ""
    changes: bool = False
    audited: tuple[str, ...] = ()


def _change(subject: str, *audited: str) -> Rule:
    return Rule(Permission.MODIFY, subject, True, audited)


_FOR_ANYONE: tuple[Call[Any, Any], ...] = (
    *(calls.NEW_APPLICATION, calls.AWAIT_STATE, calls.NODES, calls.METRICS, calls.RESOURCE_TYPES, calls.QUEUE_RIGHTS),
    calls.CAPABILITIES,
    calls.MAPREDUCE_JOB,
    job_calls.NEW.method,
    job_calls.DEFINITION.method,  # The service keeps it to the owner.
    *(job_calls.READ_STORE.method, job_calls.WRITE_STORE.method),  # The service keeps these to the owner.
    *(calls.LABELS, calls.NODES_TO_LABELS, calls.LABELS_TO_NODES),
    *(calls.ATTRIBUTES, calls.ATTRIBUTES_TO_NODES, calls.NODES_TO_ATTRIBUTES),
    *(calls.APPLICATION, calls.APPLICATIONS, job_calls.LIST.method, calls.QUEUE),  # They hide what may not be viewed.
    calls.USAGE,  # It leaves out what the caller may not view.
    calls.STAGING_TICKETS,  # Each user has a folder of their own.
    # These check and record for themselves.
    *(calls.MANAGER_TOKEN, calls.RENEW_TOKEN, calls.CANCEL_TOKEN),
    *(calls.ISSUE_TOKEN, calls.LIST_TOKENS, calls.REVOKE_TOKENS),
    job_calls.TUNNEL.method,
)
_RULES: list[tuple[Call[Any, Any], Rule]] = [
    *((call, Rule(Permission.NOTHING)) for call in _FOR_ANYONE),
    # The scheduler checks the queue's ACL, once it has chosen the queue.
    (calls.SUBMIT, Rule(Permission.NOTHING, "application_submission_context", True)),
    (job_calls.SUBMIT.method, Rule(Permission.NOTHING, "application", True)),
    (job_calls.STATUS.method, Rule(Permission.VIEW, "application")),
    (job_calls.FOLLOW.method, Rule(Permission.VIEW, "application")),
    (job_calls.CHANGE.method, _change("application")),
    (calls.ATTEMPTS, Rule(Permission.VIEW, "application_id")),
    (calls.ATTEMPT, Rule(Permission.VIEW, "application_attempt_id")),
    (calls.CONTAINERS, Rule(Permission.VIEW, "application_attempt_id")),
    (calls.CONTAINER, Rule(Permission.VIEW, "container_id")),
    (calls.READ_LOGS, Rule(Permission.VIEW, "container")),
    (calls.LOG_FILES, Rule(Permission.VIEW, "container")),
    # The relay checks these, since results can outlast the history that has their job's ACLs.
    *((call, Rule(Permission.NOTHING)) for call in (calls.LIST_RESULTS, calls.READ_RESULTS)),
    (calls.DELETE_RESULTS, Rule(Permission.NOTHING, "application", True)),
    (calls.KILL, _change("application_id")),
    (calls.FAIL_ATTEMPT, _change("application_attempt_id")),
    (calls.SIGNAL, _change("container_id", "command")),
    (calls.MOVE, _change("application_id", "target_queue")),
    (calls.SET_PRIORITY, _change("applicationId", "applicationPriority")),
    (calls.SET_LIFETIME, _change("applicationId", "application_timeouts")),
    (calls.REFRESH_QUEUES, Rule(Permission.ADMIN, changes=True)),
    *((call, Rule(Permission.ADMIN)) for call in (calls.GROUPS, calls.DRAINING_NODES)),
    *(
        (call, Rule(Permission.ADMIN, changes=True, audited=tuple(call.request.DESCRIPTOR.fields_by_name)))
        for call in (calls.REFRESH_NODES, calls.DRAIN, calls.ADD_LABELS, calls.REMOVE_LABELS, calls.REPLACE_LABELS)
    ),
]
RULES = {call.name: rule for call, rule in _RULES}
_NO_CHANGE = job_calls.CHANGE.request()
_UNLISTED = Rule(Permission.ADMIN, changes=True)


class RpcAccess(Struct, frozen=True):
    """Asks the authorizer before each call, and writes the audit log."""

    authorizer: Authorizer
    audit: AuditLog

    def protect(self, server: RpcServer) -> RpcServer:
        """Wrap a server's routes, once all are there. Where there is nothing to do, it adds nothing to a call."""
        for (protocol, method), (kind, handler) in list(server.routes.items()):
            rule = Rule(Permission.NOTHING) if kind is pb.Unread else RULES.get(method, _UNLISTED)  # Those only say no.
            if rule.changes or (self.authorizer.enabled and rule.permission is not Permission.NOTHING):
                server.routes[protocol, method] = kind, partial(self._call, method, rule, handler)
        return server

    async def _call(self, method: str, rule: Rule, handler: Handler, request: Message, caller: Caller) -> Message:
        subject = _subject(getattr(request, rule.subject)) if rule.subject else None
        applications = [subject if isinstance(subject, ApplicationId) else subject.application] if subject else []
        audited = "; ".join(f"{name}: {' '.join(str(getattr(request, name)).split())}" for name in rule.audited)
        entry = AuditEntry(caller.user, caller.host, method, str(subject or ""), audited)
        with self.audit.recording(entry) if rule.changes else nullcontext():
            if method == job_calls.CHANGE.method.name:
                entry.detail = _kinds_of_change(request)
            try:
                await self.authorizer.authorize(caller.user, rule.permission, applications)
            except ApplicationNotFoundError:
                # Hadoop has errors of its own for these two.
                if method == calls.SIGNAL.name:
                    raise YarnError(f"Trying to signal an absent container {subject}") from None
                if method == calls.CONTAINER.name and not request.HasField(rule.subject):
                    raise ContainerNotFoundError("Invalid container id: null") from None
                raise
            if method in (calls.SUBMIT.name, job_calls.SUBMIT.method.name):
                await self.authorizer.require_unclaimed(caller.user, applications[0])
            return await _awaited(handler(request, caller))


async def _awaited(outcome: object) -> Message:
    response = await outcome if isinstance(outcome, Awaitable) else outcome
    assert isinstance(response, Message)
    return response


def _kinds_of_change(request: Message) -> str:
    """Say what a change to a job does, but not with what values, since those may be anything."""
    assert isinstance(request, pb.JobMessage)
    change = job_calls.read_body(request.body, job_calls.CHANGE.request)
    given = (name for name in change.__struct_fields__ if getattr(change, name) != getattr(_NO_CHANGE, name))
    return ", ".join("release" if name == "hold" and not change.hold else name for name in given)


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
