"""Why an application waits on Hadoop, which gives figures and few reasons."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from mohair.model.errors import MohairError, UnreachableError
from mohair.model.pending import PendingReason
from mohair.model.queue_names import resolve
from mohair.model.records import ApplicationReport, ApplicationState, NodeReport, NodeState, QueueReport
from mohair.model.requests import ANYWHERE, Ask, AskKey
from mohair.model.resources import NOTHING, Resource
from mohair.model.units import count_of, format_mib
from mohair.net.session import Session
from mohair.net.threads import in_thread

_MAX_NAMED = 3
_FILLED = ("guarantee", "maximum")

Nodes = Sequence[NodeReport]
Applications = Sequence[ApplicationReport]

log = logging.getLogger(__name__)


async def why(
    session: Session, report: ApplicationReport, root: QueueReport, nodes: Nodes, running: Applications
) -> str:
    """Fetch an application's asks from the manager's web port, and explain its wait even if that fails."""
    root = with_amounts(root, nodes)
    try:
        asks = _asks(await in_thread(session.manager_json, f"apps/{report.id}"))
    except MohairError as error:
        ancestry = _ancestry(root, report.queue)
        if report.state is ApplicationState.RUNNING and not _has_backlog(ancestry):
            return ""
        return "\n".join([f"What it has asked for is not known: {error}.", *_lines(report, [], root, nodes, running)])
    return explain(report, asks, root, nodes, running)


async def waiting(
    session: Session, unfinished: Applications, root: QueueReport, nodes: Nodes
) -> list[ApplicationReport]:
    """Return those that want a container, each with its cause. Each that may takes a call to the web port."""
    root, found, has_web = with_amounts(root, nodes), [], True
    for report in unfinished:
        if report.has_workers and not _has_backlog(_ancestry(root, report.queue)):
            continue
        try:
            asks = _asks(await in_thread(session.manager_json, f"apps/{report.id}")) if has_web else []
        except MohairError as error:
            log.warning("what applications have asked for is not known: %s", error)
            asks, has_web = [], False
        if reason := cause(report, asks, root, nodes):
            is_guess = reason is PendingReason.STARTING and not has_web
            found.append(replace(report, cause=PendingReason.UNKNOWN if is_guess else reason))
    return found


def cause(report: ApplicationReport, asks: Sequence[Ask], root: QueueReport, nodes: Nodes) -> PendingReason | None:
    """Return the kind of thing that an application waits for, or None if it is not waiting."""
    if report.state is not ApplicationState.RUNNING and _is_at_master_limit(report):
        return PendingReason.MASTER_LIMIT
    if asks:
        return _obstacle(asks[0], _ancestry(root, report.queue), nodes)[0]
    return None if report.state is ApplicationState.RUNNING else PendingReason.STARTING


def explain(
    report: ApplicationReport, asks: Sequence[Ask], root: QueueReport, nodes: Nodes, running: Applications
) -> str:
    """Say in a few lines what an application waits for, or nothing if it is not waiting."""
    if not asks and report.state is ApplicationState.RUNNING:
        return ""
    return "\n".join(_lines(report, asks, root, nodes, running))


def with_amounts(root: QueueReport, nodes: Nodes) -> QueueReport:
    """Add each queue's guarantee and maximum as memory on the unlabelled nodes. Hadoop gives only fractions."""
    total = sum(node.capacity.memory_mib for node in nodes if node.state is NodeState.RUNNING and not node.label)

    def fill(queue: QueueReport, guarantee: float, maximum: float) -> QueueReport:
        children = []
        weights = sum(child.weight for child in queue.children if child.weight > 0)
        for child in queue.children:
            if queue.scheduler == "FairScheduler":  # Its fractions are of the whole, and its maxima are amounts.
                children.append(fill(child, total * child.capacity, min(maximum, child.maximum.memory_mib or maximum)))
            else:
                fraction = child.weight / weights if child.weight > 0 else child.capacity
                children.append(fill(child, guarantee * fraction, maximum * child.maximum_capacity))
        amounts = Resource(round(guarantee)), Resource(round(maximum))
        unknown = *(name for name in queue.unknown if name not in _FILLED), *(f"{name}.vcores" for name in _FILLED)
        return replace(queue, guarantee=amounts[0], maximum=amounts[1], children=tuple(children), unknown=unknown)

    return fill(root, total, total)


def _asks(reply: dict[str, Any]) -> list[Ask]:
    rows = reply.get("app", {}).get("resourceRequests") or []
    asks = []
    for row in rows if isinstance(rows, list) else [rows]:
        try:
            if row["resourceName"] == ANYWHERE and row["numContainers"] > 0:
                size, label = row["capability"], row.get("nodeLabelExpression") or ""
                wanted = Resource(size["memory"], size["vCores"])
                asks.append(Ask(AskKey(), wanted, row["numContainers"], ANYWHERE, row["relaxLocality"], label))
        except (KeyError, TypeError):
            raise UnreachableError("the manager's web port does not list asks in a form that Mohair knows") from None
    return asks


def _ancestry(root: QueueReport, name: str) -> list[QueueReport]:
    """The queues from the root down to the leaf of this name, which an older Hadoop gives without its parents."""

    def branches(queue: QueueReport) -> list[list[QueueReport]]:
        return [[queue, *below] for child in queue.children for below in branches(child)] or [[queue]]

    by_leaf = {branch[-1].path: branch for branch in branches(root)}
    return next((by_leaf[path] for path in resolve(name, by_leaf)), [])


def _lines(
    report: ApplicationReport, asks: Sequence[Ask], root: QueueReport, nodes: Nodes, running: Applications
) -> Iterator[str]:
    ancestry, starting = _ancestry(root, report.queue), report.state is not ApplicationState.RUNNING
    if _is_at_master_limit(report):
        yield (
            f"Its master is waiting because other masters hold all that masters may in {report.queue}. "
            "It starts when one of their applications ends."
        )
    elif starting and not asks:
        yield "It is waiting for its master to start and register."
    else:
        for ask in asks[:_MAX_NAMED]:
            what = "its master's container" if starting else count_of(ask.count, "container")
            yield f"It is waiting for {what} of {ask.size}. {_obstacle(ask, ancestry, nodes)[1]}"
    if ancestry:
        queue = ancestry[-1]
        used, guarantee, maximum, pending = (
            format_mib(each.memory_mib) for each in (queue.used, queue.guarantee, queue.maximum, queue.pending)
        )
        wanted = f" Its applications want {pending} more." if queue.pending != NOTHING else ""
        yield f"{queue.path} is using {used}, of a share of {guarantee} and a maximum of {maximum}.{wanted}"
    holders = sorted((each for each in running if each.used.memory_mib), key=lambda each: -each.used.memory_mib)
    if named := [f"{each.id} of {each.user} ({format_mib(each.used.memory_mib)})" for each in holders[:_MAX_NAMED]]:
        yield f"The most is held by {', '.join(named)}."
    if report.diagnostics.strip():
        yield f"Hadoop says: {report.diagnostics.strip()}"


def _has_backlog(ancestry: Sequence[QueueReport]) -> bool:
    return bool(ancestry and ancestry[-1].pending.memory_mib)


def _is_at_master_limit(report: ApplicationReport) -> bool:
    return "AM resource limit exceeded" in report.diagnostics or "MaxAMShare" in report.diagnostics


def _obstacle(ask: Ask, ancestry: Sequence[QueueReport], nodes: Nodes) -> tuple[PendingReason, str]:
    """The first thing in the way of an ask, judged by memory, which every scheduler counts."""
    usable, need = (
        [node for node in nodes if node.state is NodeState.RUNNING and node.label == ask.label],
        ask.size.memory_mib,
    )
    if not usable:
        return (
            PendingReason.NO_NODE,
            f"No node labelled {ask.label} is running." if ask.label else "No node is running.",
        )
    if need > (largest := max(node.capacity.memory_mib for node in usable)):
        return PendingReason.NO_NODE, f"No node is that large: the largest has {format_mib(largest)}."
    for queue in () if ask.label else reversed(ancestry[1:]):
        if queue.used.memory_mib + need > queue.maximum.memory_mib < ancestry[0].maximum.memory_mib:
            maximum = format_mib(queue.maximum.memory_mib)
            return PendingReason.QUEUE_MAXIMUM, f"That would take {queue.path} past its maximum of {maximum}."
    if need > (free := max((node.capacity - node.used).memory_mib for node in usable)):
        return PendingReason.CLUSTER_FULL, f"No node has that much free: the most is {format_mib(max(free, 0))}."
    if not ask.relax_locality:
        only = (
            "It will run only on the nodes that it has named. Some node has the memory, which may not be one of those."
        )
        return PendingReason.UNKNOWN, only
    return PendingReason.UNKNOWN, (
        "A node has the memory, so it is granted within seconds unless a limit for each user, "
        "another resource or an application ahead of it is in the way."
    )
