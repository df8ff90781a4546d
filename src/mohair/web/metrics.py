"""/metrics for Prometheus, and /health. No series is named after an application, a user or a node."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from mohair import __version__
from mohair.manager.core import load, reports
from mohair.manager.metrics import CAUSES
from mohair.model.records import ApplicationState, NodeState
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.units import MIB
from mohair.net.timing import Histogram
from mohair.system.common import now_ms
from mohair.web.context import RequestContext, Routes

# Placement rules can make queues without end. Those nearest the root are shown, and they count the rest.
MOST_QUEUES = 100

_Labels = tuple[str, ...]


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    labels: _Labels,
    values: Mapping[_Labels, float],
) -> Metric:
    family = kind(f"mohair_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def _gauge(name: str, meaning: str, labels: _Labels, values: Mapping[_Labels, float]) -> Metric:
    return _family(GaugeMetricFamily, name, meaning, labels, values)


def _counter(name: str, meaning: str, labels: _Labels, values: Mapping[_Labels, float]) -> Metric:
    return _family(CounterMetricFamily, name, meaning, labels, values)


def _histogram(name: str, meaning: str, labels: _Labels, values: Mapping[_Labels, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"mohair_{name}", meaning, labels=labels)
    for label_values, each in values.items():
        bounds = [*map(str, each.bounds_s), "+Inf"]
        family.add_metric(label_values, list(zip(bounds, accumulate(each.counts), strict=True)), each.total_s)
    return family


def _amounts(name: str, meaning: str, labels: _Labels, values: Mapping[_Labels, Resource]) -> Iterator[Metric]:
    yield _gauge(f"{name}_memory_bytes", meaning, labels, {key: each.memory_mib * MIB for key, each in values.items()})
    yield _gauge(f"{name}_vcores", meaning, labels, {key: each.vcores for key, each in values.items()})
    yield _gauge(f"{name}_gpus", meaning, labels, {key: each.get(GPU) for key, each in values.items()})


class _Cluster(Collector):
    def __init__(self, site: RequestContext) -> None:
        self._site = site

    def collect(self) -> Iterator[Metric]:
        state, metrics, calls = self._site.state, self._site.shell.metrics, self._site.call_times
        nodes = Counter(reports.shown_state(state, node) for node in state.nodes.values())
        apps = Counter(app.state for app in state.applications.values())
        waiting = (ms for each, ms in metrics.unstarted.items() if load.is_waiting(state.applications[each]))
        oldest_ms = next(waiting, None)
        yield _gauge("build_info", "Always 1.", ("version",), {(__version__,): 1})
        yield _gauge("nodes", "Nodes, by state.", ("state",), {(each,): nodes[each] for each in NodeState})
        yield from _amounts("capacity", "What the usable nodes have.", (), {(): load.capacity(state)})
        unfinished: dict[_Labels, float] = {(each,): apps[each] for each in ApplicationState if not each.ended}
        yield _gauge("applications", "Unfinished applications, by state.", ("state",), unfinished)
        yield _counter("applications_submitted", "Applications submitted.", (), {(): metrics.submitted})
        ended: dict[_Labels, float] = {(each,): metrics.ended[each] for each in ApplicationState if each.ended}
        yield _counter("applications_ended", "Applications ended, by state.", ("state",), ended)
        yield _counter("containers_granted", "Containers handed to masters.", (), {(): metrics.granted})
        ends: dict[_Labels, float] = {(cause,): metrics.container_ends[cause] for cause in CAUSES}
        yield _counter("containers_ended", "Containers ended, by cause.", ("cause",), ends)
        yield _histogram(
            "wait_seconds", "Until an application's first container but its master.", (), {(): metrics.waits}
        )
        longest_s = max(now_ms() - oldest_ms, 0) / 1000 if oldest_ms else 0
        yield _gauge(
            "longest_wait_seconds", "The age of the oldest application that waits for its first.", (), {(): longest_s}
        )
        yield _histogram("scheduling_seconds", "Dealing with one event, placing included.", (), {(): metrics.steps})
        durations: dict[_Labels, Histogram] = {(method,): each for method, each in calls.durations.items()}
        yield _histogram("rpc_seconds", "From a call to its answer.", ("method",), durations)
        failures: dict[_Labels, float] = {(method,): calls.failures[method] for method in calls.durations}
        yield _counter("rpc_failures", "Calls that were refused or failed.", ("method",), failures)
        yield from self._queues()

    def _queues(self) -> Iterator[Metric]:
        scheduler = self._site.state.scheduler
        scheduler.refresh_limits()
        queues = sorted(scheduler.tree.queues.values(), key=lambda queue: (len(queue.ancestry), queue.spec.dynamic))
        loads = load.Loads(self._site.state)
        amounts: dict[_Labels, Resource] = {}
        containers: dict[_Labels, float] = {}
        applications: dict[_Labels, float] = {}
        for queue in queues[:MOST_QUEUES]:
            path, shares = queue.spec.path, queue.partitions.values()
            whole = load.total(loads.queues[path])
            amounts[path, "used"], amounts[path, "pending"] = whole.used, whole.pending
            amounts[path, "guarantee"] = sum(map(scheduler.policy.entitlement, shares), NOTHING)
            amounts[path, "maximum"] = sum(
                (s.maximum.combine(s.partition.nodes.capacity, min) for s in shares), NOTHING
            )
            containers[path, "running"], containers[path, "pending"] = whole.containers, whole.pending_containers
            applications[(path,)] = queue.applications
        yield from _amounts("queue", "Of a queue, with those beneath it.", ("queue", "amount"), amounts)
        yield _gauge("queue_containers", "Containers that run or are asked for.", ("queue", "state"), containers)
        yield _gauge("queue_applications", "Unfinished applications.", ("queue",), applications)
        yield _gauge("queues_not_shown", "Queues with no series of their own.", (), {(): len(queues[MOST_QUEUES:])})


async def _metrics(site: RequestContext, request: Request) -> Response:
    registry = CollectorRegistry()
    registry.register(_Cluster(site))
    ProcessCollector(registry=registry)
    encode, media = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(registry), headers={"content-type": media})


async def _health(site: RequestContext, request: Request) -> Response:
    problems = []
    if not site.state.scheduler.tree.nodes:
        problems.append("there is no usable node")
    if failure := site.shell.store.failure:
        problems.append(f"the history cannot be written: {failure}")
    return health(problems, 503 if problems else 200)


def health(problems: list[str], status: int) -> Response:
    return JSONResponse({"healthy": not problems, "problems": problems}, status)


ROUTES: Routes = [("GET", "/metrics", _metrics), ("GET", "/health", _health)]
