"""Conversions of submissions, asks, launches and filters."""

from collections.abc import Iterable, Mapping

from mohair.model.errors import InvalidLabelError, InvalidResourceRequestError, YarnError
from mohair.model.filters import FOREVER_MS, ApplicationFilter
from mohair.model.ids import ApplicationId
from mohair.model.requests import ANYWHERE, Ask, AskKey, Launch, LocalFile, Retry, Submission
from mohair.model.resources import NOTHING, Resource
from mohair.wire import pb
from mohair.wire.convert import basics

_MAX_TYPE_LENGTH = 20  # Hadoop cuts an application's type to this.
_MAX_TOKENS_CONF_BYTES = 12_800  # Hadoop's.
_MAX_MASTER_ROWS = 1000
_JAVA_PLUG_INS = ("APPLICATION_PLACEMENT_TYPE_CLASS", "MULTI_NODE_SORTING_POLICY_CLASS")


def ask(value: Ask) -> pb.ResourceRequestProto:
    return pb.ResourceRequestProto(
        priority=pb.PriorityProto(priority=value.key.priority),
        resource_name=value.location,
        capability=basics.resource(value.size),
        num_containers=value.count,
        relax_locality=value.relax_locality,
        node_label_expression=value.label or None,
        execution_type_request=pb.ExecutionTypeRequestProto(execution_type=value.key.execution_type),
        allocation_request_id=value.key.allocation_id,
        gang=value.key.gang or None,
        spread=value.spread or None,
    )


def read_ask(message: pb.ResourceRequestProto, units: Mapping[str, str] | None = None) -> Ask:
    if not message.HasField("capability"):
        raise InvalidResourceRequestError("Invalid resource request, it has no capability")
    execution_type = basics.EXECUTION_TYPE.read[message.execution_type_request.execution_type]
    return Ask(
        AskKey(message.priority.priority, message.allocation_request_id, execution_type, message.gang),
        basics.read_resource(message.capability, units),
        message.num_containers,
        message.resource_name or ANYWHERE,
        message.relax_locality,
        message.node_label_expression.strip(),
        message.spread,
    )


def acls(value: dict[str, str]) -> list[pb.ApplicationACLMapProto]:
    return [pb.ApplicationACLMapProto(accessType=f"APPACCESS_{kind}", acl=acl) for kind, acl in value.items()]


def read_acls(messages: Iterable[pb.ApplicationACLMapProto]) -> dict[str, str]:
    return {pb.ApplicationAccessTypeProto.Name(m.accessType).removeprefix("APPACCESS_"): m.acl for m in messages}


def launch(value: Launch) -> pb.ContainerLaunchContextProto:
    return pb.ContainerLaunchContextProto(
        localResources=[{"key": name, "value": _local_file(file)} for name, file in value.files.items()],
        tokens=value.tokens or None,
        service_data=[{"key": name, "value": data} for name, data in value.service_data.items()],
        environment=[{"key": name, "value": text} for name, text in value.env.items()],
        command=[value.command],
        application_ACLs=acls(value.acls),
        limit_memory=None if value.limit_memory else False,
        container_retry_context=_retry(value.retry) if value.retry else None,
    )


def read_launch(message: pb.ContainerLaunchContextProto) -> Launch:
    return Launch(
        command=" ".join(message.command),
        env={entry.key: entry.value for entry in message.environment},
        files=read_files(message.localResources),
        tokens=message.tokens,
        service_data={entry.key: entry.value for entry in message.service_data},
        acls=read_acls(message.application_ACLs),
        limit_memory=message.limit_memory,
        retry=_read_retry(message.container_retry_context),
    )


def read_files(entries: Iterable[pb.StringLocalResourceMapProto]) -> dict[str, LocalFile]:
    return {entry.key: _read_local_file(entry.value) for entry in entries}


def _retry(value: Retry) -> pb.ContainerRetryContextProto:
    return pb.ContainerRetryContextProto(
        retry_policy="RETRY_ON_ALL_ERRORS" if value.exit_codes is None else "RETRY_ON_SPECIFIC_ERROR_CODES",
        error_codes=value.exit_codes,
        max_retries=value.times,
        retry_interval=value.pause_ms,
        failures_validity_interval=value.window_ms or None,
    )


def _read_retry(message: pb.ContainerRetryContextProto) -> Retry | None:
    policy = pb.ContainerRetryPolicyProto.Name(message.retry_policy)
    if policy == "NEVER_RETRY":
        return None
    codes = None if policy == "RETRY_ON_ALL_ERRORS" else tuple(message.error_codes)
    return Retry(message.max_retries, codes, message.retry_interval, max(message.failures_validity_interval, 0))


def _local_file(value: LocalFile) -> pb.LocalResourceProto:
    return pb.LocalResourceProto(
        resource=pb.URLProto(scheme=value.scheme, host=value.host or None, port=value.port, file=value.path),
        size=value.size_bytes,
        timestamp=value.modified_ms,
        type=value.kind,
        visibility=value.visibility,
        pattern=value.pattern,
    )


def _read_local_file(message: pb.LocalResourceProto) -> LocalFile:
    url = message.resource
    return LocalFile(
        path=url.file,
        modified_ms=message.timestamp,
        size_bytes=message.size,
        kind=basics.FILE_KIND.read[message.type],
        visibility=basics.VISIBILITY.read[message.visibility],
        pattern=message.pattern if message.HasField("pattern") else None,
        scheme=url.scheme or "file",
        host=url.host,
        port=url.port,
    )


def submission(app_id: ApplicationId, value: Submission) -> pb.ApplicationSubmissionContextProto:
    # Hadoop needs a launch context even for an unmanaged master.
    spec = launch(value.master) if value.master else pb.ContainerLaunchContextProto()
    if not spec.application_ACLs:
        spec.application_ACLs.extend(acls(value.acls))
    message = pb.ApplicationSubmissionContextProto(
        application_id=basics.application_id(app_id),
        application_name=value.name,
        queue=value.queue,
        am_container_spec=spec,
        unmanaged_am=value.master is None,
        maxAppAttempts=value.max_attempts,
        resource=basics.resource(value.master_size),
        applicationType=value.type,
        keep_containers_across_application_attempts=value.keep_containers,
        applicationTags=value.tags,
        attempt_failures_validity_interval=value.failure_window_ms or None,
        node_label_expression=value.label or None,
        worker_size=basics.resource(value.worker_size) if value.worker_size else None,
        start_timeout_ms=value.start_timeout_ms or None,
        attached=value.attached or None,
        gang_size=value.gang_size or None,
        timeout_ms=value.timeout_ms or None,
        priority=None if value.priority is None else pb.PriorityProto(priority=value.priority),
    )
    default_places = [(ANYWHERE, True)] if value.master_label else []  # Only a row can carry the master's label.
    for place, relaxed in value.master_places or default_places:
        row = Ask(AskKey(), value.master_size, 1, place, relaxed, value.master_label if place == ANYWHERE else "")
        message.am_container_resource_request.append(ask(row))
    if value.lifetime_ms:
        seconds = (value.lifetime_ms + 999) // 1000
        message.application_timeouts.add(application_timeout_type="APP_TIMEOUT_LIFETIME", timeout=seconds)
    return message


def read_submission(message: pb.ApplicationSubmissionContextProto, units: Mapping[str, str]) -> Submission:
    _check_submission(message)
    rows = [] if message.unmanaged_am else list(message.am_container_resource_request)
    places = tuple((row.resource_name, row.relax_locality) for row in rows)
    lifetime_s = max((entry.timeout for entry in message.application_timeouts), default=0)
    return Submission(
        name=message.application_name,
        queue=message.queue or "default",
        type=message.applicationType[:_MAX_TYPE_LENGTH],
        tags=tuple(dict.fromkeys(message.applicationTags)),
        master=None if message.unmanaged_am else read_launch(message.am_container_spec),
        master_size=_master_size(message, units),
        master_places=() if places == ((ANYWHERE, True),) else places,
        label=message.node_label_expression.strip(),
        acls=read_acls(message.am_container_spec.application_ACLs),
        max_attempts=max(message.maxAppAttempts, 0),
        failure_window_ms=max(message.attempt_failures_validity_interval, 0),
        keep_containers=message.keep_containers_across_application_attempts,
        lifetime_ms=min(lifetime_s * 1000, FOREVER_MS),
        worker_size=basics.read_resource(message.worker_size) if message.HasField("worker_size") else None,
        start_timeout_ms=max(message.start_timeout_ms, 0),
        attached=message.attached,
        gang_size=max(message.gang_size, 0),
        timeout_ms=min(max(message.timeout_ms, 0), FOREVER_MS // 2),
        priority=message.priority.priority if message.HasField("priority") else None,
        master_label="".join(row.node_label_expression.strip() for row in rows),
    )


def _check_submission(message: pb.ApplicationSubmissionContextProto) -> None:
    if not message.HasField("am_container_spec") and not message.unmanaged_am:
        raise YarnError("The submission has no launch context for its master")
    if message.HasField("reservation_id"):
        raise YarnError("Reservation is not enabled, so a submission cannot name one")
    if len(message.am_container_spec.tokens_conf) > _MAX_TOKENS_CONF_BYTES:
        raise YarnError(f"The submission's tokens_conf is over the limit of {_MAX_TOKENS_CONF_BYTES} bytes")
    for entry in message.application_timeouts:
        if entry.timeout <= 0:
            raise YarnError(f"Invalid application timeout, value={entry.timeout} for type=LIFETIME")
    for setting in message.application_scheduling_properties:
        if setting.key in _JAVA_PLUG_INS:
            raise YarnError(f"The scheduling property {setting.key} names a Java class, which Mohair cannot run")


def _master_size(message: pb.ApplicationSubmissionContextProto, units: Mapping[str, str]) -> Resource:
    if message.unmanaged_am:
        return NOTHING
    if rows := message.am_container_resource_request:
        if len(anywhere := [row for row in rows if row.resource_name == ANYWHERE]) != 1:
            raise InvalidResourceRequestError(
                f"Invalid resource request, the master needs one resource request with {ANYWHERE}, not {len(anywhere)}"
            )
        if len(rows) > _MAX_MASTER_ROWS:
            raise InvalidResourceRequestError(f"The master may have {_MAX_MASTER_ROWS} resource requests at most")
        if any(row.node_label_expression.strip() for row in rows if row.resource_name != ANYWHERE):
            raise InvalidLabelError(f"Invalid resource request: only the row for {ANYWHERE} may have a label")
        return read_ask(anywhere[0], units).size
    if message.HasField("resource"):
        return basics.read_resource(message.resource, units)
    raise InvalidResourceRequestError("Invalid resource request, no resources requested for the master")


def application_filter(value: ApplicationFilter) -> pb.GetApplicationsRequestProto:
    """Encode the parts of a filter that Mohair's clients use and Hadoop knows, but for the limit, which keeps any."""
    return pb.GetApplicationsRequestProto(
        application_states=sorted(value.possible_states) if value.states or value.phases else (),
        users=value.users,
        queues=value.queues,
        start_begin=value.submitted_ms[0] or None,
    )


def read_filter(message: pb.GetApplicationsRequestProto) -> ApplicationFilter:
    return ApplicationFilter(
        states=frozenset(basics.APPLICATION_STATE.read[state] for state in message.application_states),
        types=frozenset(kind.lower() for kind in message.application_types),
        users=frozenset(message.users),
        queues=frozenset(message.queues),
        tags=frozenset(tag.lower() for tag in message.applicationTags),
        name=message.name if message.HasField("name") else None,
        submitted_ms=(message.start_begin, message.start_end if message.HasField("start_end") else FOREVER_MS),
        finished_ms=(message.finish_begin, message.finish_end if message.HasField("finish_end") else FOREVER_MS),
        limit=max(message.limit, 0) if message.HasField("limit") else None,
    )
