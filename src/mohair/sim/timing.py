"""When the manager and masters hear of things: at once, as on a Mohair cluster, or at heartbeats, as on Hadoop."""

from collections.abc import Iterable
from random import Random

from msgspec import Struct

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.state import Assignment


class AssignmentLimit(Struct, frozen=True):
    """How much Hadoop's scheduler puts on a node at one heartbeat. None is no limit.

    `max_remote` counts only containers that are not on a host or rack that their ask names.
    """

    max_count: int | None = None
    max_remote: int | None = None
    up_to_half: bool = False


class Heartbeats(Struct, frozen=True):
    """Hadoop's heartbeat intervals, and how much it assigns to a node at each.

    With `only_assigns` nothing else waits for a heartbeat, since the trace's own times hold those delays.
    """

    node_ms: int
    master_ms: int
    limit: AssignmentLimit = AssignmentLimit()
    only_assigns: bool = False


class Timing:
    """No delays: Mohair's own are tens of milliseconds, and are left out."""

    # Whether a master's asks can be granted in the call that makes them.
    grants_at_once = True
    # From fetching a reply to acting on it.
    master_lag_ms = 0

    def node_reports(self, node: int, at_ms: int) -> int:
        """When the manager hears of something that happened on a node."""
        return at_ms

    def master_calls(self, submit_ms: int, at_ms: int) -> int:
        """When a master next calls the manager, after something that happened then."""
        return at_ms

    def master_heartbeat(self, submit_ms: int, at_ms: int) -> int:
        """When a master first sees that this time has come."""
        return at_ms

    def tasks_reported(self, nodes: Iterable[int], start_ms: int, durations_ms: Iterable[int]) -> list[int]:
        """When the manager hears of the ends of tasks that start together."""
        return [start_ms + ms for ms in durations_ms]


class CoarseTiming(Timing):
    """Timing that reports ends which are close together at once, to save work. None is late by over 1%."""

    def tasks_reported(self, nodes: Iterable[int], start_ms: int, durations_ms: Iterable[int]) -> list[int]:
        return [
            (end_ms := start_ms + ms) + -end_ms % (1000 if ms >= 100_000 else 100 if ms >= 10_000 else 1)
            for ms in durations_ms
        ]


class HadoopTiming(Timing):
    """Timing by heartbeats.

    As in SLS, a master's are in step with its submission, and it acts on a reply at the next.
    """

    grants_at_once = False

    def __init__(self, heartbeats: Heartbeats, node_count: int, seed: int) -> None:
        rng = Random(seed)
        self._node_ms = heartbeats.node_ms
        self._phases_ms = [rng.randrange(heartbeats.node_ms) for _ in range(node_count)]
        self.master_lag_ms = heartbeats.master_ms

    def node_reports(self, node: int, at_ms: int) -> int:
        return at_ms + (self._phases_ms[node] - at_ms) % self._node_ms

    def master_calls(self, submit_ms: int, at_ms: int) -> int:
        return at_ms + self.master_lag_ms - (at_ms - submit_ms) % self.master_lag_ms

    def master_heartbeat(self, submit_ms: int, at_ms: int) -> int:
        return self.master_calls(submit_ms, at_ms - 1)

    def tasks_reported(self, nodes: Iterable[int], start_ms: int, durations_ms: Iterable[int]) -> list[int]:
        return [self.node_reports(node, start_ms + ms) for node, ms in zip(nodes, durations_ms, strict=True)]


class AssignmentTiming(HadoopTiming):
    """Timing in which nodes take containers at their heartbeats, and masters and tasks have no delays."""

    def __init__(self, heartbeats: Heartbeats, node_count: int, seed: int) -> None:
        super().__init__(heartbeats, node_count, seed)
        self.master_lag_ms = 0

    def master_calls(self, submit_ms: int, at_ms: int) -> int:
        return at_ms

    def master_heartbeat(self, submit_ms: int, at_ms: int) -> int:
        return at_ms

    def tasks_reported(self, nodes: Iterable[int], start_ms: int, durations_ms: Iterable[int]) -> list[int]:
        return [start_ms + ms for ms in durations_ms]


class HeartbeatAssignments(Struct):
    """What one node has been given at the heartbeat of `at_ms`."""

    at_ms: int
    free: Resource
    given: Resource = NOTHING
    count: int = 0
    remote: int = 0

    def is_used_up_by(self, assignment: Assignment, limit: AssignmentLimit) -> bool:
        ask, node = assignment.ask, assignment.node
        self.count += 1
        self.remote += not (ask.names(node) or node.rack in ask.preferred)
        self.given += assignment.size
        return (
            (limit.max_count is not None and self.count >= limit.max_count)
            or (limit.max_remote is not None and self.remote >= limit.max_remote)
            or (limit.up_to_half and not (self.given * 2).fits_in(self.free))
        )
