"""The parts of a `/ws/v1/cluster/apps` reply that are recorded. It is the only listing that has applications' asks."""

from collections import Counter
from typing import Any

from msgspec import Struct, ValidationError, convert

from mohair.model.errors import ProtocolError
from mohair.model.queues import MEMORY, VCORES, as_resource
from mohair.model.records import ApplicationState, FinalStatus
from mohair.model.requests import ANYWHERE, ExecutionType
from mohair.model.resources import Resource
from mohair.recording.entries import Kind, Submitted


class _Amount(Struct):
    name: str
    value: int


class _Amounts(Struct, rename="camel"):
    resource_information: list[_Amount] = []


class _Size(Struct, rename="camel"):
    memory: int
    v_cores: int
    resource_informations: _Amounts | None = None


class _Execution(Struct, rename="camel"):
    execution_type: ExecutionType = ExecutionType.GUARANTEED


class _Priority(Struct):
    priority: int


class _Sizing(Struct, rename="camel"):
    num_allocations: int
    resources: _Size


class _Ask(Struct, rename="camel"):
    """A resource request, or with a `resource_sizing`, a scheduling request. Hadoop 2 wraps the priority."""

    priority: int | _Priority = 0
    resource_name: str | None = None
    capability: _Size | None = None
    num_containers: int = 0
    resource_sizing: _Sizing | None = None
    execution_type_request: _Execution | None = None


class _Seconds(Struct):
    key: str
    value: int


class _SecondsMap(Struct):
    entry: list[_Seconds] | _Seconds = []


class Row(Struct, rename="camel"):
    """One application. Hadoop gives no times for one that the caller may not view."""

    id: str
    user: str
    queue: str
    state: ApplicationState
    final_status: FinalStatus
    name: str | int | float | bool = ""
    application_type: str | int | float | bool = ""
    priority: int = 0
    started_time: int = 0
    launch_time: int = 0
    finished_time: int = 0
    elapsed_time: int = 0
    unmanaged_application: bool = False
    app_node_label_expression: str | None = None
    am_container_logs: str | None = None
    running_containers: int = 0
    memory_seconds: int = 0
    vcore_seconds: int = 0
    resource_seconds_map: _SecondsMap | None = None
    num_non_a_m_container_preempted: int = 0
    resource_requests: list[_Ask] | _Ask | None = None

    @property
    def at_ms(self) -> int:
        """The manager's time when it made this row, or the application's end."""
        return self.started_time + self.elapsed_time

    @property
    def details(self) -> Submitted:
        return Submitted(
            name=str(self.name),
            user=self.user,
            queue=self.queue,
            submitted_ms=self.started_time,
            launched_ms=max(self.launch_time, 0),
            unmanaged=self.unmanaged_application,
            priority=self.priority,
            label=self.app_node_label_expression or "",
            type=str(self.application_type),
        )

    @property
    def seconds(self) -> Resource:
        entries = self.resource_seconds_map.entry if self.resource_seconds_map else []
        amounts = {each.key: each.value for each in (entries if isinstance(entries, list) else [entries])}
        amounts |= {MEMORY: self.memory_seconds, VCORES: self.vcore_seconds}
        return as_resource({name: max(amount, 0) for name, amount in amounts.items()})

    @property
    def asks(self) -> tuple[tuple[Kind, int], ...]:
        """How many more workers of each kind it wants. One with a master in a container first wants only that."""
        counts: Counter[Kind] = Counter()
        is_for_workers = self.state is ApplicationState.RUNNING or self.unmanaged_application
        given = (self.resource_requests or []) if is_for_workers else []
        for ask in given if isinstance(given, list) else [given]:
            sizing, execution = ask.resource_sizing, ask.execution_type_request or _Execution()
            size, count = (sizing.resources, sizing.num_allocations) if sizing else (ask.capability, ask.num_containers)
            if size and count > 0 and (sizing or ask.resource_name == ANYWHERE):
                priority = ask.priority if isinstance(ask.priority, int) else ask.priority.priority
                counts[Kind(_resource(size), priority, execution.execution_type)] += count
        return tuple(sorted(counts.items(), key=repr))


def read_rows(reply: Any) -> list[Row]:
    try:
        found = (reply.get("apps") or {}).get("app") or [] if "app" not in reply else reply["app"]
        return convert(found if isinstance(found, list) else [found], list[Row], strict=False)
    except (ValidationError, AttributeError) as error:
        raise ProtocolError(f"the manager lists applications in a form that Mohair does not know: {error}") from None


def _resource(size: _Size) -> Resource:
    named = size.resource_informations.resource_information if size.resource_informations else []
    return as_resource({each.name: each.value for each in named} | {MEMORY: size.memory, VCORES: size.v_cores})
