"""The broker's gauges, counters and histograms, for Prometheus."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from mohair.broker.core import reports
from mohair.broker.core.metrics import BOUNDS_S
from mohair.broker.core.state import State
from mohair.broker.shell import Shell
from mohair.net.timing import Histogram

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


class ServiceMetrics:
    """What the HTTP service measures, beside the core. `calls` are the names of its routes."""

    def __init__(self, calls: Iterable[str]) -> None:
        self.calls = {name: Histogram(BOUNDS_S) for name in calls}
        self.deliveries = Histogram(BOUNDS_S)
        self.streams = 0
        self.broken_streams = 0


class _Snapshot(list[Metric]):
    """Metric families, in the form that `generate_latest` takes."""

    def collect(self) -> list[Metric]:
        return self


def exposition(shell: Shell, service: ServiceMetrics | None = None) -> bytes:
    """All the metrics, in Prometheus's text format."""
    families = shell.read(lambda state: _Snapshot(_of_core(state)))
    if service:
        families += _of_service(service)
    return generate_latest(families)


def _of_core(state: State) -> Iterator[Metric]:
    metrics, queues = state.metrics, reports.queues(state)
    yield _gauge("queues", "Queues that have a master", len(queues))
    yield _gauge("reservations", "Live reservations", len(state.reservations))
    yield _gauge("clients", "Registered clients", len(state.clients))
    yield _counter("clients_lost", "Clients dropped because their lease expired", metrics.clients_lost)
    yield _counter("events", "Events for clients, echoes included", metrics.events)
    yield _counter("backed_off_reservations", "Gangs made to give everything back", metrics.backed_off_reservations)
    yield _counter("backed_off_parts", "The parts of those gangs", metrics.backed_off_parts)
    for field, (name, meaning) in _QUEUE_GAUGES.items():
        family = GaugeMetricFamily(_PREFIX + name, meaning, labels=["queue"])
        for queue in queues:
            family.add_metric([queue.name], getattr(queue, field))
        yield family
    for what in ("reservation", "part"):
        histograms = {name: getattr(each, f"{what}_latency") for name, each in metrics.queues.items()}
        yield _histogram(f"queue_{what}_allocation", f"From the call until a {what} is ALLOCATED", "queue", histograms)


def _of_service(metrics: ServiceMetrics) -> Iterator[Metric]:
    yield _histogram("call", "The time taken to answer a call", "call", metrics.calls)
    yield _histogram("delivery", "The time taken to write events to a stream", None, {"": metrics.deliveries})
    yield _gauge("streams", "Open event streams", metrics.streams)
    yield _counter("broken_streams", "Event streams that were dropped before their end", metrics.broken_streams)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, meaning, value)


def _counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(_PREFIX + name, meaning, value)


def _histogram(name: str, meaning: str, label: str | None, histograms: Mapping[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"{_PREFIX}{name}_seconds", meaning, labels=[label] if label else [])
    for value, histogram in histograms.items():
        buckets = list(zip([*map(str, BOUNDS_S), "+Inf"], accumulate(histogram.counts), strict=True))
        family.add_metric([value] if label else [], buckets, histogram.total_s)
    return family
