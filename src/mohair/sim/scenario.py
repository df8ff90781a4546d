"""All that a run needs besides its jobs."""

from collections.abc import Sequence

from msgspec import Struct

from mohair.model.settings import ManagerSettings
from mohair.sim.timing import Heartbeats
from mohair.sim.workload import Machine


class Scenario(Struct, frozen=True, kw_only=True):
    """A cluster, its settings, and what happens to it.

    `losses` has times and how many nodes go then. `queue_paths` has the queues that were made for a trace's names.
    `queue_limit` is how many opportunistic containers may wait on a node.

    Without `heartbeats`, time passes as on a Mohair cluster: exactly, unless it is `coarse`.
    """

    name: str
    settings: ManagerSettings
    machines: Sequence[Machine]
    losses: Sequence[tuple[int, int]] = ()
    queue_paths: dict[str, str] = {}
    heartbeats: Heartbeats | None = None
    queue_limit: int = 0
    coarse: bool = False
    seed: int = 0

    def has_cluster_of(self, other: "Scenario") -> bool:
        """Whether both have the same settings and nodes."""
        return (self.settings, self.machines) == (other.settings, other.machines)
