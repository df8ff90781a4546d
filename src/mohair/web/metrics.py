"""/metrics for Prometheus, and /health. No series is named after an application, a user or a node."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate
from typing import TypeVar

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from mohair import __version__
from mohair.manager.metrics import CAUSES
from mohair.model.records import ApplicationState, NodeState
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.units import MIB
from mohair.model.utilization import Utilization, summed
from mohair.net.timing import Histogram
from mohair.system.common import now_ms
from mohair.web.context import RequestContext, Routes

# Placement rules can make queues without end. Those nearest the root are shown, and they count the rest.
MAX_QUEUES = 100

_IDLE = Utilization(0, 0.0, 0.0, 0)
_MEASURES = (
    ("memory_bytes", "memory_mib", MIB),
    ("cores", "cores", 1),
    ("gpus", "gpus", 1),
    ("gpu_memory_bytes", "gpu_memory_mib", MIB),
)

# A series is known by the value of its one label, or by a tuple of values if it has none or several.
_Series = TypeVar("_Series", bound=str | tuple[str, ...])


def _values(series: str | tuple[str, ...]) -> tuple[str, ...]:
    return (series,) if isinstance(series, str) else series


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    values: Mapping[_Series, float],
    *labels: str,
) -> Metric:
    family = kind(f"mohair_{name}", meaning, labels=labels)
    for series, value in values.items():
        family.add_metric(_values(series), value)
    return family


_gauge = partial(_family, GaugeMetricFamily)
_counter = partial(_family, CounterMetricFamily)


def _histogram(name: str, meaning: str, values: Mapping[_Series, Histogram], *labels: str) -> Metric:
    family = HistogramMetricFamily(f"mohair_{name}", meaning, labels=labels)
    for series, each in values.items():
        bounds = [*map(str, each.bounds_s), "+Inf"]
        family.add_metric(_values(series), list(zip(bounds, accumulate(each.counts), strict=True)), each.total_s)
    return family


def _amounts(name: str, meaning: str, values: Mapping[_Series, Resource], *labels: str) -> Iterator[Metric]:
    yield _gauge(f"{name}_memory_bytes", meaning, {key: each.memory_mib * MIB for key, each in values.items()}, *labels)
    yield _gauge(f"{name}_vcores", meaning, {key: each.vcores for key, each in values.items()}, *labels)
    yield _gauge(f"{name}_gpus", meaning, {key: each.get(GPU) for key, each in values.items()}, *labels)


def _utilization(name: str, meaning: str, values: Mapping[str, Utilization | None], label: str) -> Iterator[Metric]:
    """A figure that is not known has no series."""
    for suffix, field, unit in _MEASURES:
        known = {
            key: figure * unit for key, each in values.items() if (figure := getattr(each, field, None)) is not None
        }
        yield _gauge(f"{name}_{suffix}", meaning, known, label)


class _ClusterCollector(Collector):
    def __init__(self, context: RequestContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        queries, metrics, calls = self._context.queries, self._context.metrics, self._context.call_times
        nodes, apps = queries.node_counts(), queries.application_counts()
        yield _gauge("build_info", "Always 1.", {__version__: 1}, "version")
        yield _gauge("nodes", "Nodes, by state.", {state: nodes[state] for state in NodeState}, "state")
        yield from _amounts("capacity", "What the usable nodes have.", {(): self._context.scheduler.capacity})
        unfinished = {state: apps[state] for state in ApplicationState if not state.ended}
        yield _gauge("applications", "Unfinished applications, by state.", unfinished, "state")
        yield _counter("applications_submitted", "Applications submitted.", {(): metrics.submitted})
        ended = {state: metrics.ended[state] for state in ApplicationState if state.ended}
        yield _counter("applications_ended", "Applications ended, by state.", ended, "state")
        yield _counter("containers_granted", "Containers handed to masters and jobs.", {(): metrics.granted})
        ends = {cause: metrics.container_ends[cause] for cause in CAUSES}
        yield _counter("containers_ended", "Containers ended, by cause.", ends, "cause")
        yield _histogram("wait_seconds", "Until an application's first container but its master.", {(): metrics.waits})
        oldest_ms = next((ms for app_id, ms in metrics.unstarted.items() if queries.is_waiting(app_id)), None)
        age_s = max(now_ms() - oldest_ms, 0) / 1000 if oldest_ms else 0
        yield _gauge("longest_wait_seconds", "The age of the oldest application that waits for its first.", {(): age_s})
        yield _histogram("scheduling_seconds", "Dealing with one event, placing included.", {(): metrics.steps})
        yield _histogram("rpc_seconds", "From a call to its answer.", calls.durations, "method")
        failures = {method: calls.failures[method] for method in calls.durations}
        yield _counter("rpc_failures", "Calls that were refused or failed.", failures, "method")
        measured = queries.node_utilizations()
        yield _gauge("nodes_measured", "Nodes that say what is in use.", {(): len(measured)})
        in_use = {
            "containers": summed([each.containers for each in measured]),
            "machines": summed([each.machine for each in measured if each.machine]),
        }
        yield from _utilization("utilization", "What is really in use on the measured nodes.", in_use, "of")
        yield from _queue_metrics(self._context, _utilization_by_queue(self._context))
        yield from ProcessCollector(registry=None).collect()


def _utilization_by_queue(context: RequestContext) -> dict[str, Utilization | None]:
    """What the containers in and under each busy queue use, unless some application there is hidden from the caller."""
    assert context.principal
    parts: dict[str, list[Utilization]] = defaultdict(list)
    hidden = set()
    for (user, queue), known in context.queries.utilizations_by_owner().items():
        for path in accumulate(queue.split("."), lambda parent, name: f"{parent}.{name}"):
            parts[path] += known
            if not context.principal.owns_or_administers(user, queue):
                hidden.add(path)
    return {path: None if path in hidden else summed(known) for path, known in parts.items()}


def _queue_metrics(context: RequestContext, utilization: Mapping[str, Utilization | None]) -> Iterator[Metric]:
    specs = sorted(context.scheduler.root.walk(), key=lambda spec: (spec.path.count("."), spec.dynamic))
    shown = {spec.path for spec in specs[:MAX_QUEUES]}
    root = context.queries.queue(is_shown=lambda spec: spec.path in shown)
    amounts, containers, applications = {}, {}, {}
    for queue in sorted(root.walk(), key=lambda queue: (queue.depth, queue.spec.dynamic)):
        path, load, partitions = queue.spec.path, queue.load, queue.partitions.values()
        amounts[path, "used"], amounts[path, "pending"] = load.used, load.pending
        amounts[path, "guarantee"] = sum((each.entitlement for each in partitions), NOTHING)
        amounts[path, "maximum"] = sum((each.reachable for each in partitions), NOTHING)
        containers[path, "running"], containers[path, "pending"] = load.containers, load.pending_containers
        applications[path] = queue.applications
    yield from _amounts("queue", "Of a queue, with those beneath it.", amounts, "queue", "amount")
    in_use = {path: utilization.get(path, _IDLE) for path in applications}
    yield from _utilization("queue_utilization", "What its containers really use.", in_use, "queue")
    yield _gauge("queue_containers", "Containers that run or are asked for.", containers, "queue", "state")
    yield _gauge("queue_applications", "Unfinished applications.", applications, "queue")
    yield _gauge("queues_not_shown", "Queues with no series of their own.", {(): len(specs) - len(shown)})


async def _metrics(context: RequestContext, request: Request) -> Response:
    await context.queries.catch_up()
    encode, media = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(_ClusterCollector(context)), headers={"content-type": media})


async def _health(context: RequestContext, request: Request) -> Response:
    problems = []
    if not context.queries.has_usable_node():
        problems.append("there is no usable node")
    if failure := context.queries.store_failure:
        problems.append(f"the history cannot be written: {failure}")
    return health(problems, 503 if problems else 200)


def health(problems: list[str], status: int) -> Response:
    return JSONResponse({"healthy": not problems, "problems": problems}, status)


ROUTES: Routes = [("GET", "/metrics", _metrics), ("GET", "/health", _health)]
