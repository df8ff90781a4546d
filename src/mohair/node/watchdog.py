"""The process that kills a node's containers when its `lease` has run out, whatever has become of the agent."""

import select
import signal
import sys
from contextlib import suppress
from pathlib import Path

from mohair.model.errors import StoreError
from mohair.node import processes
from mohair.node.lease import LeaseRecord, read_term
from mohair.system import host
from mohair.system.common import uptime_s

_LONGEST_PAUSE_S = 1.0
_SWEEP_PAUSE_S = 0.1


def guard(root: Path, agent: int) -> None:
    """It leaves once the agent has gone, if nothing runs or another agent has taken over."""
    term, agent_lives = LeaseRecord(agent), True
    while True:
        containers: list[Path] = []
        if not agent_lives or uptime_s() >= term.kills_s:
            # Listed before the lease is read, so that none that starts under a new lease is taken for an old one.
            containers = list(root.glob("records/*"))
        with suppress(StoreError):
            if (found := read_term(root)).holder:
                term = found
        families = {processes.recorded_family(records): records for records in containers}
        living = [family for family, pids in host.members(families).items() if pids] if families else []
        if not agent_lives and (term.holder != agent or not living):
            return
        left_s = term.kills_s - uptime_s()
        for family in living if left_s <= 0 else ():
            with suppress(OSError):
                (families[family] / processes.CUT_OFF).touch()
            processes.send(family, signal.SIGKILL)
        pause_s = _SWEEP_PAUSE_S if left_s <= 0 else min(left_s, _LONGEST_PAUSE_S)
        if select.select([sys.stdin] if agent_lives else [], [], [], pause_s)[0]:
            agent_lives = False


if __name__ == "__main__":
    guard(Path(sys.argv[1]), int(sys.argv[2]))
