"""What `mohair top` reads from a cluster, and the tables that it makes of that."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

from msgspec import Struct

from mohair.cli import figures
from mohair.cli.terminal import branches, elapsed, table_lines
from mohair.client.cluster import AsyncClusterClient
from mohair.model.records import ApplicationReport, NodeReport, NodeState, Phase, QueueReport
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.units import count_of, format_mib
from mohair.model.utilization import Utilization, summed

Table = list[list[object]]

_MOST_WAITING = 1000
_IN_USE = (NodeState.RUNNING, NodeState.UNHEALTHY, NodeState.DECOMMISSIONING)
_AMOUNTS = ("MEMORY HELD", "USED", "VCORES", "BUSY", "GPUS", "GPUS BUSY")
_PAIRS = {"cpu": _AMOUNTS[2:4], "gpu": _AMOUNTS[4:], "memory": _AMOUNTS[:2]}
_SHORT_HEADINGS = {"MEMORY HELD": "MEMORY", "GPUS BUSY": "BUSY"}
_NAME_WIDTH = 12


class Snapshot(Struct, frozen=True):
    """A cluster at one moment. Of many waiting applications it has the newest. If it `is_filtered`, only some."""

    nodes: list[NodeReport]
    queues: QueueReport
    running: list[ApplicationReport]
    waiting: list[ApplicationReport]
    is_filtered: bool = False


async def read(cluster: AsyncClusterClient, user: str | None, queue: str | None, explain: bool) -> Snapshot:
    nodes = await cluster.nodes()  # Alone, so that a manager that is away is waited for once.
    rest = await asyncio.gather(
        cluster.queue(),
        cluster.applications(phases=[Phase.RUNNING], user=user, queue=queue, explain=explain),
        cluster.applications(phases=[Phase.WAITING], user=user, queue=queue, limit=_MOST_WAITING, explain=explain),
    )
    return Snapshot(nodes, *rest, is_filtered=user is not None or queue is not None)


def lines(snapshot: Snapshot, sort: str, height: int | None = None, width: int | None = None) -> list[str]:
    """Return the summary and the tables, in at most `height` lines. A table loses rows, and for `width` columns."""
    summary = _summary(snapshot)
    tables = [_nodes(snapshot, sort), _queues(snapshot), _jobs(snapshot, sort)]
    tables = [table for table in tables if len(table) > 1]
    counts = [len(table) - 1 for table in tables]
    shown = counts if height is None else _shares(counts, height - len(summary) - 2 * len(tables))
    for table, count, most in zip(tables, counts, shown, strict=True):
        kept = table[: 1 + (count if count <= most else most - 1)]
        kept = figures.without_unknown_columns(kept, _AMOUNTS[-2:])
        summary += ["", *table_lines(kept if width is None else _narrowed(kept, sort, width))]
        summary += [f"and {count + 1 - len(kept)} more"] if count > most else []
    return summary[:height]


def _narrowed(table: Table, sort: str, width: int) -> Table:
    """Shorten headings, and then drop the columns that matter least, until a table fits with some of each name."""
    unsorted = [pair for key, pair in _PAIRS.items() if key != sort]
    headings, *rows = table
    for step, dropped in enumerate(accumulate([(), (), ("TIME", "CONTAINERS"), *unsorted, ("USER",), ("STATE",)])):
        kept = [at for at, name in enumerate(headings) if name not in dropped]
        names = [_SHORT_HEADINGS.get(str(name), name) for name in headings] if step else headings
        table = [[row[at] for at in kept] for row in (names, *rows)]
        measured = [[*row[:-1], "x" * _NAME_WIDTH] for row in table] if headings[-1] == "NAME" else table
        if max(map(len, table_lines(measured))) <= width:
            break
    return table


def _shares(counts: list[int], room: int) -> list[int]:
    """Share lines evenly among tables of so many rows. What a short one leaves goes to the others."""
    shares = [0] * len(counts)
    for done, at in enumerate(sorted(range(len(counts)), key=counts.__getitem__)):
        shares[at] = min(counts[at], max(room // (len(counts) - done), 1))
        room -= shares[at]
    return shares


def _summary(snapshot: Snapshot) -> list[str]:
    nodes = [node for node in snapshot.nodes if node.state in _IN_USE]
    capacity, held = sum((n.capacity for n in nodes), NOTHING), sum((n.used for n in nodes), NOTHING)
    unwell = sum(node.state is not NodeState.RUNNING or bool(node.silent_ms) for node in nodes)
    waiting = f"{len(snapshot.waiting)}{' or more' * (len(snapshot.waiting) == _MOST_WAITING)}"
    counts = f"{count_of(len(nodes), 'node')}{f' ({unwell} closed to new work)' * bool(unwell)}"
    in_use = figures.use_of(_total(node.utilization for node in nodes), held)
    return [
        f"{counts}, {count_of(len(snapshot.running), 'job')} running, {waiting} waiting",
        f"Held: {held} of {capacity}",
        f"Used: {in_use or 'not measured'}",
    ]


def _nodes(snapshot: Snapshot, sort: str) -> Table:
    table: Table = [["NODE", "STATE", "CONTAINERS", *_AMOUNTS]]
    for node in sorted(snapshot.nodes, key=lambda node: _rank(node.used, node.utilization, sort)):
        amounts = _amounts(node.used, node.utilization, node.capacity)
        table.append([node.id, node.shown_state, node.container_count, *amounts])
    return table


def _queues(snapshot: Snapshot) -> Table:
    """List the queues that have applications. One's use is known if that of all those which run in it is."""
    under: dict[str, list[ApplicationReport]] = defaultdict(list)
    paths = {queue.name: queue.path for queue, _ in branches(snapshot.queues) if not queue.children}
    for report in snapshot.running + snapshot.waiting:
        names = paths.get(report.queue, report.queue).split(".")
        for depth in range(len(names)):
            under[".".join(names[: depth + 1])].append(report)
    table: Table = [["QUEUE", "RUNNING", "WAITING", *_AMOUNTS]]
    for queue, _ in branches(snapshot.queues):
        if (reports := under.get(queue.path)) and (queue is not snapshot.queues or not queue.children):
            hidden = [each for each in reports if _held(each) is None]
            holders = [each for each in reports if each.container_count] + hidden
            is_known = all(each.utilization for each in holders)
            utilization = _total(each.utilization for each in holders) if is_known else None
            waiting = sum(each.phase == Phase.WAITING for each in reports)
            held: Resource | None = sum((each.used for each in holders), NOTHING)
            if hidden:
                held = None if snapshot.is_filtered else queue.used
            table.append([queue.path, len(reports) - waiting, waiting, *_amounts(held, utilization)])
    return table


def _jobs(snapshot: Snapshot, sort: str) -> Table:
    table: Table = [["JOB", "USER", "STATE", *_AMOUNTS, "TIME", "NAME"]]
    running = sorted(snapshot.running, key=lambda report: _rank(report.used, report.utilization, sort))
    for report in running + snapshot.waiting:
        amounts, age = _amounts(_held(report), report.utilization), elapsed(report.submitted_ms, 0)
        table.append([report.id.number, report.user, report.phase, *amounts, age, report.name])
    return table


def _held(report: ApplicationReport) -> Resource | None:
    return None if "used" in report.unknown else report.used


def _amounts(
    held: Resource | None, utilization: Utilization | None, capacity: Resource | None = None
) -> Sequence[object]:
    if held is None:
        return [figures.UNKNOWN] * len(_AMOUNTS)
    used = utilization or Utilization()
    memory, vcores, gpus = format_mib(held.memory_mib), str(held.vcores), str(held.get(GPU) or figures.UNKNOWN)
    if capacity:
        memory, vcores = f"{memory} of {format_mib(capacity.memory_mib)}", f"{vcores} of {capacity.vcores}"
        gpus = f"{held.get(GPU)} of {capacity.get(GPU)}" if capacity.get(GPU) else gpus
    return memory, figures.memory(used.memory_mib), vcores, figures.busy(used.cores), gpus, figures.busy(used.gpus)


def _rank(held: Resource, utilization: Utilization | None, sort: str) -> tuple[float, int]:
    """Return a key that puts first what uses most, and then what holds most."""
    used = utilization or Utilization()
    use, amount = {
        "memory": (used.memory_mib, held.memory_mib),
        "cpu": (used.cores, held.vcores),
        "gpu": (used.gpus, held.get(GPU)),
    }[sort]
    return -(use or 0), -amount


def _total(parts: Iterable[Utilization | None]) -> Utilization:
    return summed([each for each in parts if each]) or Utilization()
