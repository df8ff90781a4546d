"""The words for what has become of a container, a try or a node, each with the CSS class of its colour."""

from collections import Counter

from msgspec import Struct

from mohair.manager.metrics import cause_of_end
from mohair.manager.queries import Queries
from mohair.manager.rank_index import RankTry
from mohair.model.records import ContainerReport, ContainerState, NodeReport, NodeState
from mohair.model.resources import Resource
from mohair.model.utilization import Utilization, summed

Status = tuple[str, str]

_RUNNING = "running", "running"
_NODE_STATUSES = {
    NodeState.RUNNING: ("succeeded", "in service"),
    NodeState.NEW: ("waiting", "not back yet"),
    NodeState.DECOMMISSIONING: ("waiting", "draining"),
    NodeState.DECOMMISSIONED: ("killed", "drained"),
    NodeState.SHUTDOWN: ("killed", "shut down"),
}
# Masters must be told these in Hadoop's words, which say "lost" of a drained node and "completed" of a killed job.
_HADOOPS_WORDS = {
    "Container released on a *lost* node": "Its node left the cluster",
    "Container of a completed application": "It was stopped because its application had ended",
}


def in_plain_words(diagnostics: str) -> str:
    for theirs, ours in _HADOOPS_WORDS.items():
        diagnostics = diagnostics.replace(theirs, ours)
    return diagnostics


def of_container(container: ContainerReport) -> Status:
    return _of_exit(container.exit_status) if container.state is ContainerState.COMPLETE else _RUNNING


def of_try(each: RankTry) -> Status:
    if not (end := each.end):
        return _RUNNING
    return ("waiting", "in doubt") if end.in_doubt else _of_exit(end.exit_status)


def _of_exit(exit_status: int) -> Status:
    cause = cause_of_end(exit_status)
    if cause == "failed":
        return "failed", f"exit {exit_status}" if exit_status > 0 else "did not start"
    colour = {"stopped": "killed", "preempted": "waiting", "over_memory": "failed"}.get(cause, cause)
    return colour, cause.replace("_", " ")


def of_node(node: NodeReport) -> Status:
    if node.silent_ms and node.state is NodeState.RUNNING:
        return "failed", "silent"
    return _NODE_STATUSES.get(node.state, ("failed", node.state.lower()))


def is_in_service(node: NodeReport) -> bool:
    """Whether a node is given new work."""
    return of_node(node) == _NODE_STATUSES[NodeState.RUNNING]


class Service(Struct, frozen=True):
    """How many nodes are in service and what they have, and how many of the `others` have each status.

    `utilization` is that of all containers, if every node that has any reports it.
    """

    count: int
    capacity: Resource
    others: Counter[str]
    utilization: Utilization | None

    @classmethod
    def of(cls, queries: Queries) -> "Service":
        nodes = queries.node_summary()
        others = Counter(of_node(queries.node(each))[1] for each in nodes.others)
        known = list(filter(None, nodes.utilizations))
        used = summed(known) if len(known) == len(nodes.utilizations) else None
        return cls(nodes.usable, nodes.capacity, others, used)
