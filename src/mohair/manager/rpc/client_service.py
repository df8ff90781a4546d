"""The manager's RPC service for clients (Hadoop's ApplicationClientProtocol)."""

from collections.abc import Awaitable

from msgspec import Struct
from msgspec.structs import replace

from mohair.manager import lifetimes
from mohair.manager.actions import Actions
from mohair.manager.core import events
from mohair.manager.followers import GONE
from mohair.manager.queries import Queries
from mohair.manager.rpc.queue_info import put_queue
from mohair.manager.security.authorization import Authorizer, Permission, Principal
from mohair.manager.shell import Shell
from mohair.manager.turns import Turns
from mohair.model.errors import ContainerNotFoundError, YarnError
from mohair.model.filters import Explanation, ListPage, ListRequest
from mohair.model.ids import ApplicationId
from mohair.model.queue_names import names_beneath
from mohair.model.queues import DEPTH_LIMIT
from mohair.model.records import ApplicationReport, ApplicationState, AttemptReport, ContainerState
from mohair.net.server import Caller, RpcServer
from mohair.wire import calls, job_calls, pb
from mohair.wire.convert import basics, containers, requests
from mohair.wire.convert import reports as messages

_LIFETIME = "APP_TIMEOUT_LIFETIME"
_VIEWABLE = pb.ApplicationsRequestScopeProto.Value("VIEWABLE")
_PAGE = 2000


def _lifetime(expires_ms: int) -> pb.AppTimeoutsMapProto:
    timeout = pb.ApplicationTimeoutProto(
        application_timeout_type=_LIFETIME,
        expire_time=lifetimes.expiry_text(expires_ms),
        remaining_time=lifetimes.remaining_s(expires_ms),
    )
    return pb.AppTimeoutsMapProto(application_timeout_type=_LIFETIME, application_timeout=timeout)


_UNLIMITED = _lifetime(0)


class ClientService(Struct, frozen=True):
    """Answers a client's calls about applications and queues. `cluster_calls` has the others."""

    shell: Shell
    queries: Queries
    actions: Actions
    authorizer: Authorizer

    def add_routes(self, server: RpcServer) -> None:
        server.route(calls.NEW_APPLICATION, self._new_application)
        server.route(calls.SUBMIT, self._submit)
        server.route(calls.KILL, self._kill)
        server.route(calls.FAIL_ATTEMPT, self._fail_attempt)
        server.route(calls.SIGNAL, self._signal)
        server.route(calls.MOVE, self._move)
        server.route(calls.SET_PRIORITY, self._set_priority)
        server.route(calls.SET_LIFETIME, self._set_lifetime)
        server.route(calls.APPLICATION, self._application)
        server.route(calls.AWAIT_STATE, self._await_state)
        server.route(calls.APPLICATIONS, self._applications)
        server.route(job_calls.LIST.method, self._list_page)
        server.route(calls.ATTEMPT, self._attempt)
        server.route(calls.ATTEMPTS, self._attempts)
        server.route(calls.CONTAINER, self._container)
        server.route(calls.CONTAINERS, self._containers)
        server.route(calls.QUEUE, self._queue)

    def _new_application(self, request: object, caller: Caller) -> pb.GetNewApplicationResponseProto:
        return pb.GetNewApplicationResponseProto(
            application_id=basics.application_id(self.actions.new_id()),
            maximumCapability=basics.resource(self.queries.scheduler().max_allocation),
        )

    async def _submit(
        self, request: pb.SubmitApplicationRequestProto, caller: Caller
    ) -> pb.SubmitApplicationResponseProto:
        context = request.application_submission_context
        if not context.HasField("application_id"):
            raise YarnError("The submission has no application id; getNewApplication gives one")
        app_id, user = basics.read_application_id(context.application_id), caller.user or "nobody"
        submission = requests.read_submission(context, self.queries.scheduler_settings.resource_types)
        await self.actions.submit(app_id, user, replace(submission, submitted_from=caller.host))
        if submission.attached:
            caller.hung_up.add_done_callback(lambda _: self._abandon(app_id, user))
        return pb.SubmitApplicationResponseProto()

    def _abandon(self, app_id: ApplicationId, user: str) -> None:
        """Kill an attached application, whose submitter has hung up."""
        if (report := self.queries.report(app_id)) and report.user == user:
            self.shell.step(events.Kill(app_id, GONE))

    async def _kill(self, request: pb.KillApplicationRequestProto, caller: Caller) -> pb.KillApplicationResponseProto:
        app_id = basics.read_application_id(request.application_id)
        await self.queries.application(app_id, Explanation.PHASE)
        has_ended = await self.actions.kill(app_id, caller.user, request.diagnostics)
        return pb.KillApplicationResponseProto(is_kill_completed=has_ended)

    async def _fail_attempt(
        self, request: pb.FailApplicationAttemptRequestProto, caller: Caller
    ) -> pb.FailApplicationAttemptResponseProto:
        attempt = basics.read_attempt_id(request.application_attempt_id)
        (await self.queries.application(attempt.application)).attempt(attempt)
        await self.actions.fail_attempt(attempt)
        return pb.FailApplicationAttemptResponseProto()

    async def _signal(self, request: pb.SignalContainerRequestProto, caller: Caller) -> pb.SignalContainerResponseProto:
        if not request.HasField("command"):
            raise YarnError("The request names no signal")
        container, signal = basics.read_container_id(request.container_id), containers.SIGNAL.read[request.command]
        self.shell.step(events.SignalContainer(container, signal))
        return pb.SignalContainerResponseProto()

    async def _move(
        self, request: pb.MoveApplicationAcrossQueuesRequestProto, caller: Caller
    ) -> pb.MoveApplicationAcrossQueuesResponseProto:
        report, _ = await self.queries.application(basics.read_application_id(request.application_id))
        await self.actions.move(report, caller.user, request.target_queue)
        return pb.MoveApplicationAcrossQueuesResponseProto()

    async def _set_priority(
        self, request: pb.UpdateApplicationPriorityRequestProto, caller: Caller
    ) -> pb.UpdateApplicationPriorityResponseProto:
        report, _ = await self.queries.application(basics.read_application_id(request.applicationId))
        priority = await self.actions.set_priority(report, request.applicationPriority.priority, request.must_count)
        return pb.UpdateApplicationPriorityResponseProto(applicationPriority={"priority": priority})

    async def _set_lifetime(
        self, request: pb.UpdateApplicationTimeoutsRequestProto, caller: Caller
    ) -> pb.UpdateApplicationTimeoutsResponseProto:
        report, _ = await self.queries.application(basics.read_application_id(request.applicationId))
        if not request.application_timeouts:
            raise YarnError("At least one ApplicationTimeoutType should be configured for updating timeouts.")
        wanted_ms = lifetimes.read_expiry_ms(request.application_timeouts[-1].expire_time)
        expiry = lifetimes.expiry_text(await self.actions.set_lifetime(report, wanted_ms))
        return pb.UpdateApplicationTimeoutsResponseProto(
            application_timeouts=[{"application_timeout_type": _LIFETIME, "expire_time": expiry}]
        )

    def _application(
        self, request: pb.GetApplicationReportRequestProto, caller: Caller
    ) -> pb.GetApplicationReportResponseProto | Awaitable[pb.GetApplicationReportResponseProto]:
        app_id = basics.read_application_id(request.application_id)
        report = self.queries.report(app_id)
        if not report or (report.user != caller.user and self.authorizer.enabled):
            return self._past_or_anothers(app_id, report, caller)
        response = pb.GetApplicationReportResponseProto()
        self._put_report(message := response.application_report, report)
        attempt = report.attempt if report.unmanaged and caller.user == report.user else None
        if attempt and report.state is not ApplicationState.RUNNING and self.queries.awaits_registration(attempt):
            basics.put_token(message.am_rm_token, self.shell.signer.master_token(attempt))
        return response

    async def _past_or_anothers(
        self, app_id: ApplicationId, report: ApplicationReport | None, caller: Caller
    ) -> pb.GetApplicationReportResponseProto:
        report = report or (await self.queries.application(app_id)).report
        principal = None if report.user == caller.user else await self.authorizer.principal(caller.user)
        if principal and not principal.may(Permission.VIEW, report):
            report = messages.hidden(report)
        self._put_report((response := pb.GetApplicationReportResponseProto()).application_report, report)
        return response

    def _tracking_url(self, report: ApplicationReport) -> str:
        return report.tracking_url if report.unknown else self.queries.links.tracking(report)

    def _put_report(self, message: pb.ApplicationReportProto, report: ApplicationReport) -> None:
        messages.put_application(message, report)
        message.trackingUrl = self._tracking_url(report)
        if not (status := self.queries.log_aggregation.of(report)):
            message.ClearField("log_aggregation_status")
        elif status != "DISABLED":
            message.MergeFrom(pb.ApplicationReportProto(log_aggregation_status=f"LOG_{status}"))
        if not report.state.ended and not report.unknown and (use := self.queries.reported_use(report.id)):
            usage = message.app_resource_Usage
            if report.container_count:
                usage.queue_usage_percentage, usage.cluster_usage_percentage = use.queue_percent, use.cluster_percent
            if use.load:
                usage.num_reserved_containers = use.load.reserved_containers
                usage.reserved_resources.CopyFrom(basics.resource(use.load.reserved))
                usage.needed_resources.CopyFrom(basics.resource(report.used + use.load.reserved))
        message.appTimeouts.add().CopyFrom(_lifetime(report.expires_ms) if report.expires_ms else _UNLIMITED)

    def _attempt_message(self, report: ApplicationReport, attempt: AttemptReport) -> pb.ApplicationAttemptReportProto:
        message = messages.attempt(attempt)
        message.tracking_url = self.queries.links.tracking(report, attempt.tracking_url)
        return message

    async def _await_state(self, request: pb.AwaitRequest, caller: Caller) -> pb.AwaitResponse:
        app_id, seen = basics.read_application_id(request.application), basics.APPLICATION_STATE.read[request.seen]
        return await self.shell.long_poll(app_id, lambda: self.queries.state_of(app_id) is not seen, request.wait_ms)

    async def _applications(
        self, request: pb.GetApplicationsRequestProto, caller: Caller
    ) -> pb.GetApplicationsResponseProto:
        response, wanted = pb.GetApplicationsResponseProto(), requests.read_filter(request)
        if request.scope == pb.ApplicationsRequestScopeProto.Value("OWN"):
            if wanted.users and caller.user not in wanted.users:
                return response
            wanted = replace(wanted, users=frozenset([caller.user]))
        principal, only_viewable = await self.authorizer.principal(caller.user), request.scope == _VIEWABLE
        async for batch in self.queries.applications(wanted):
            for report, _ in batch:
                if not only_viewable or principal.may(Permission.VIEW, report):
                    self._put_report(response.applications.add(), _as_listed(report, principal))
        return response

    async def _list_page(self, message: pb.JobMessage, caller: Caller) -> pb.JobMessage:
        request = job_calls.read_body(message.body, ListRequest)
        principal = await self.authorizer.principal(caller.user)
        limit = _PAGE if request.wanted.limit is None else min(max(request.wanted.limit, 0), _PAGE)
        wanted = replace(request.wanted, limit=limit)
        if request.queue is not None:
            wanted = replace(wanted, queues=names_beneath(request.queue, self.queries.queue_paths))
        found = []
        async for batch in self.queries.applications(wanted, request.explanation):
            shown = [_as_listed(report, principal) for report, _ in batch]
            found += [messages.as_read(report, self._tracking_url(report)) for report in shown]
        return job_calls.message(ListPage(found, has_more=len(found) == _PAGE))

    async def _attempts(
        self, request: pb.GetApplicationAttemptsRequestProto, caller: Caller
    ) -> pb.GetApplicationAttemptsResponseProto:
        report, attempts = await self.queries.application(basics.read_application_id(request.application_id))
        return pb.GetApplicationAttemptsResponseProto(
            application_attempts=(self._attempt_message(report, attempt) for attempt in attempts)
        )

    async def _attempt(
        self, request: pb.GetApplicationAttemptReportRequestProto, caller: Caller
    ) -> pb.GetApplicationAttemptReportResponseProto:
        attempt_id = basics.read_attempt_id(request.application_attempt_id)
        detail = await self.queries.application(attempt_id.application)
        message = self._attempt_message(detail.report, detail.attempt(attempt_id))
        return pb.GetApplicationAttemptReportResponseProto(application_attempt_report=message)

    async def _containers(self, request: pb.GetContainersRequestProto, caller: Caller) -> pb.GetContainersResponseProto:
        attempt_id = basics.read_attempt_id(request.application_attempt_id)
        detail = await self.queries.application(attempt_id.application)
        detail.attempt(attempt_id)
        response = pb.GetContainersResponseProto()
        listing = self.queries.containers if request.include_ended else self.queries.live_containers
        async for batch in listing(detail, attempt_id):
            response.containers.extend(map(messages.container, batch))
        return response

    async def _container(
        self, request: pb.GetContainerReportRequestProto, caller: Caller
    ) -> pb.GetContainerReportResponseProto:
        if not request.HasField("container_id"):
            raise ContainerNotFoundError("Invalid container id: null")
        container_id = basics.read_container_id(request.container_id)
        (await self.queries.application(container_id.application)).attempt(container_id.attempt)
        report = await self.queries.container(container_id)
        if report.state is ContainerState.COMPLETE:  # Hadoop's manager forgets a container as it ends.
            raise ContainerNotFoundError(f"Container with id '{container_id}' doesn't exist in RM.")
        return pb.GetContainerReportResponseProto(container_report=messages.container(report))

    async def _queue(self, request: pb.GetQueueInfoRequestProto, caller: Caller) -> pb.GetQueueInfoResponseProto:
        await self.queries.catch_up()
        depth = (DEPTH_LIMIT if request.recursive else 1) if request.includeChildQueues else 0
        if not (queue := self.queries.queue_report(request.queueName, request.label, depth)):
            return pb.GetQueueInfoResponseProto()  # Hadoop's way to say that there is none.
        deepest = queue.path.count(".") + depth
        view = self.queries.queue(queue.path, is_shown=lambda spec: spec.path.count(".") <= deepest)
        ids = self.queries.applications_in(queue.path) if request.includeApplications else []
        response, turns = pb.GetQueueInfoResponseProto(), Turns()
        await put_queue(response.queueInfo, queue, view, self.shell.metrics.ended_in, turns)
        principal = await self.authorizer.principal(caller.user) if ids else None
        for report in map(self.queries.report, ids):
            # Hadoop leaves out of a queue's list what it hides in the cluster's.
            is_shown = report and principal and principal.owns_or_administers(report.user, report.queue)
            if report and is_shown and not report.state.ended:
                self._put_report(response.queueInfo.applications.add(), report)
            await turns.pause()
        return response


def _as_listed(report: ApplicationReport, principal: Principal) -> ApplicationReport:
    """Hide what the user may not view. Whom only an application's own ACLs admit must ask for that one."""
    return report if principal.owns_or_administers(report.user, report.queue) else messages.hidden(report)
