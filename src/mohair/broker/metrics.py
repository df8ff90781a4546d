"""The broker's gauges, counters and timers, for Prometheus."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from mohair.broker.core import reports
from mohair.broker.core.meters import BOUNDS, Timer
from mohair.broker.core.state import State
from mohair.broker.shell import Shell

_PREFIX = "mohair_broker_"
_QUEUE_GAUGES = {
    "reservations": ("queue_reservations", "Live reservations"),
    "parts": ("queue_parts", "Live parts of reservations"),
    "placed": ("queue_placed_reservations", "Reservations that the throttle has let through"),
    "queued": ("queue_queued_reservations", "Reservations that the throttle keeps back"),
    "waiting": ("queue_waiting_containers", "Containers asked of the cluster and not yet granted"),
    "cached": ("queue_cached_containers", "Idle containers"),
    "hit_ratio_1m": ("queue_cache_hit_ratio_1m", "Of the containers needed in the last minute, those in the cache"),
    "hit_ratio_5m": ("queue_cache_hit_ratio_5m", "The same over five minutes"),
}


class ServiceMeters:
    def __init__(self) -> None:
        self.calls: dict[str, Timer] = {}
        self.deliveries = Timer()
        self.streams = 0
        self.broken_streams = 0


class _Gathered(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def exposition(shell: Shell, service: ServiceMeters | None = None) -> bytes:
    registry = CollectorRegistry()
    families = shell.read(lambda state: list(_of_core(state)))
    registry.register(_Gathered(families + list(_of_service(service) if service else ())))
    return generate_latest(registry)


def _of_core(state: State) -> Iterator[Metric]:
    meters, queues = state.meters, reports.queues(state)
    yield _gauge("queues", "Queues that have a master", len(queues))
    yield _gauge("reservations", "Live reservations", len(state.reservations))
    yield _gauge("clients", "Registered clients", len(state.clients))
    yield _counter("clients_lost", "Clients dropped for their silence", meters.clients_lost)
    yield _counter("events", "Events for clients, echoes included", meters.events)
    yield _counter("backed_off_reservations", "Gangs made to give everything back", meters.backed_off_reservations)
    yield _counter("backed_off_parts", "The parts of those gangs", meters.backed_off_parts)
    for field, (name, meaning) in _QUEUE_GAUGES.items():
        family = GaugeMetricFamily(_PREFIX + name, meaning, labels=["queue"])
        for queue in queues:
            family.add_metric([queue.name], getattr(queue, field))
        yield family
    for what in ("reservation", "part"):
        timers = {name: getattr(each, f"{what}_latency") for name, each in meters.queues.items()}
        yield _histogram(f"queue_{what}_allocation", f"From the call until a {what} is ALLOCATED", "queue", timers)


def _of_service(meters: ServiceMeters) -> Iterator[Metric]:
    yield _histogram("call", "The time taken to answer a call", "call", meters.calls)
    yield _histogram("delivery", "The time taken to write events to a stream", None, {"": meters.deliveries})
    yield _gauge("streams", "Open event streams", meters.streams)
    yield _counter("broken_streams", "Event streams that were dropped before their end", meters.broken_streams)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, meaning, value)


def _counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(_PREFIX + name, meaning, value)


def _histogram(name: str, meaning: str, label: str | None, timers: Mapping[str, Timer]) -> Metric:
    family = HistogramMetricFamily(f"{_PREFIX}{name}_seconds", meaning, labels=[label] if label else [])
    for value, timer in timers.items():
        buckets = list(zip([*map(str, BOUNDS), "+Inf"], accumulate(timer.buckets), strict=True))
        family.add_metric([value] if label else [], buckets, timer.total_s)
    return family
