"""The process that kills a node's containers when its `lease` has run out, whatever has become of the agent."""

import select
import signal
import sys
from contextlib import suppress
from pathlib import Path

from mohair.model.errors import StoreError
from mohair.node import processes
from mohair.node.lease import LeaseRecord, read_lease
from mohair.system import host
from mohair.system.common import uptime_s

_MAX_PAUSE_S = 1.0
_SWEEP_PAUSE_S = 0.1


def watch(root: Path, agent: int) -> None:
    """Enforce the lease until the agent has gone, and either nothing runs or another agent has taken over."""
    lease, agent_lives = LeaseRecord(agent), True
    while True:
        containers: list[Path] = []
        if not agent_lives or uptime_s() >= lease.kills_s:
            # Listed before the lease is read, so that none that starts under a new lease is taken for an old one.
            containers = list(root.glob("records/*"))
        with suppress(StoreError):
            if (found := read_lease(root)).holder:
                lease = found
        trees = {processes.recorded_tree(records): records for records in containers}
        living = [tree for tree, pids in host.members(trees).items() if pids] if trees else []
        if not agent_lives and (lease.holder != agent or not living):
            return
        left_s = lease.kills_s - uptime_s()
        if left_s <= 0:
            for tree in living:
                with suppress(OSError):
                    (trees[tree] / processes.KILLED_BY_WATCHDOG).touch()
                processes.send_signal(tree, signal.SIGKILL)
        pause_s = _SWEEP_PAUSE_S if left_s <= 0 else min(left_s, _MAX_PAUSE_S)
        if select.select([sys.stdin] if agent_lives else [], [], [], pause_s)[0]:
            agent_lives = False


if __name__ == "__main__":
    watch(Path(sys.argv[1]), int(sys.argv[2]))
