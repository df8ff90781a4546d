"""When news travels: at once, as on a Mohair cluster, or with heartbeats, as on Hadoop."""

from random import Random

from msgspec import Struct

from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.state import Assignment


class Pace(Struct, frozen=True):
    """How much Hadoop's scheduler puts on a node at one heartbeat. None is no limit.

    `most_remote` counts only containers that are not on a host or rack that their ask names.
    """

    most: int | None = None
    most_remote: int | None = None
    up_to_half: bool = False


class Heartbeats(Struct, frozen=True):
    node_ms: int
    master_ms: int
    pace: Pace = Pace()


class Timing:
    """Mohair's own delays are tens of milliseconds, and are left out."""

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

    def master_beat(self, submit_ms: int, at_ms: int) -> int:
        """When a master first sees that this time has come."""
        return at_ms

    def task_reported(self, node: int, start_ms: int, duration_ms: int) -> int:
        return self.node_reports(node, start_ms + duration_ms)


class CoarseTiming(Timing):
    """Ends that are close together are reported together, which is much less work. None is late by over 1%."""

    def task_reported(self, node: int, start_ms: int, duration_ms: int) -> int:
        step_ms = 1000 if duration_ms >= 100_000 else 100 if duration_ms >= 10_000 else 1
        return -(-(start_ms + duration_ms) // step_ms) * step_ms


class HadoopTiming(Timing):
    """As in SLS, a master beats in step with its submission, and acts on a reply at the beat after."""

    grants_at_once = False

    def __init__(self, heartbeats: Heartbeats, node_count: int, seed: int) -> None:
        dice = Random(seed)
        self._node_ms = heartbeats.node_ms
        self._phases_ms = [dice.randrange(heartbeats.node_ms) for _ in range(node_count)]
        self.master_lag_ms = heartbeats.master_ms

    def node_reports(self, node: int, at_ms: int) -> int:
        return at_ms + (self._phases_ms[node] - at_ms) % self._node_ms

    def master_calls(self, submit_ms: int, at_ms: int) -> int:
        return at_ms + self.master_lag_ms - (at_ms - submit_ms) % self.master_lag_ms

    def master_beat(self, submit_ms: int, at_ms: int) -> int:
        return self.master_calls(submit_ms, at_ms - 1)


class Allowance:
    """What one node has been given at the heartbeat of `at_ms`."""

    def __init__(self, at_ms: int, free: Resource) -> None:
        self.at_ms = at_ms
        self._free = free
        self._given = NOTHING
        self._count = self._remote = 0

    def is_used_up_by(self, placement: Assignment, pace: Pace) -> bool:
        demand, host = placement.ask, placement.node
        self._count += 1
        self._remote += not (demand.names(host) or host.rack in demand.preferred)
        self._given += placement.size
        return (
            (pace.most is not None and self._count >= pace.most)
            or (pace.most_remote is not None and self._remote >= pace.most_remote)
            or (pace.up_to_half and not (self._given * 2).fits_in(self._free))
        )
