"""Ends a whole container when the kernel kills one of its processes for lack of memory, and says why."""

import math
import os
import signal
import time
from contextlib import suppress

from mohair.model.records import ExitStatus
from mohair.model.units import MIB
from mohair.node.supervisor.messages import Limits
from mohair.runner.children import Children, Exit
from mohair.system import host
from mohair.system.cgroups import Cgroup

# How much sooner the kernel kills a process, in thousandths of the machine's memory. One with no limit is the likelier
# to be over its size, and so goes first until the agent has seen which is. The others inherit the agent's score.
USUAL_SCORE, OVER_SIZE_SCORE = host.oom_score(), 1000
UNLIMITED_SCORE = (max(USUAL_SCORE, 0) + OVER_SIZE_SCORE) // 2

_MACHINE = "Killed by the kernel, because the node ran out of memory."
_READ_EVERY_S = 0.2
_DYING_S = 10.0  # A large process takes a while to exit.
_SHARED_FRACTION = 0.25  # Of a container's memory. Files in memory that take this much are named as a cause.


def diagnostics(cgroup: Cgroup, limits: Limits) -> str:
    """Say why the kernel has killed a process in a container's cgroup."""
    if not limits.memory_mib:
        return f"{_MACHINE} {limits.over_memory}"
    if not cgroup.has_met_limit():
        return f"{_MACHINE} It was within its own limit."
    cause, line_end, advice = limits.over_memory.partition("\n")
    return f"{cause}{files_in_memory(cgroup.shared_bytes(), limits.memory_mib * MIB)}{line_end}{advice}"


def files_in_memory(shared_bytes: int, used_bytes: int) -> str:
    """Return a sentence to add to diagnostics, if files in memory are a cause."""
    if shared_bytes < used_bytes * _SHARED_FRACTION:
        return ""
    return f" Its files in /dev/shm or another tmpfs count as memory, and took {shared_bytes // MIB} MB."


class OutOfMemoryWatch:
    """A runner's watch on its cgroup, or with none on the machine. Make it before the runner gives up its rights."""

    def __init__(self, cgroup: Cgroup | None, limits: Limits, children: Children) -> None:
        self._cgroup = cgroup
        self._children = children
        self._kills = 0 if cgroup else host.oom_kills()
        self._read_s, self._killed_s = time.monotonic(), -math.inf
        self._switch: int | None = None
        if limits.may_use_idle:
            host.set_oom_score(UNLIMITED_SCORE)
        if not cgroup or not limits.memory_mib:
            return
        if cgroup.version == 2:
            with suppress(OSError):  # Without either of these, a kill is still seen at the next check.
                self._switch = cgroup.open_group_kill()
        else:
            with suppress(OSError):
                alarm = cgroup.open_oom_alarm()
                children.add_reader(alarm, lambda: self._hear(alarm))

    def kill_together(self, together: bool) -> None:
        """Say whether version 2 is to kill every process at once, the runner too, so that none takes another step.

        That is wanted only while the runner's death would leave no other instance in doubt.
        """
        if self._switch is not None:
            os.pwrite(self._switch, b"%d" % together, 0)

    def check(self, limits: Limits) -> Exit | None:
        """Say whether the kernel has killed a process since this was last asked."""
        if not self._cgroup:
            return self._check_machine(limits)
        before, self._kills = self._kills, self._cgroup.oom_kills()
        # With no limit of its own, one that was met is of a group that the job has made itself.
        if self._kills <= before or (not limits.memory_mib and self._cgroup.has_met_limit()):
            return None
        return Exit(int(ExitStatus.OVER_MEMORY), diagnostics(self._cgroup, limits))

    def _hear(self, alarm: int) -> None:
        os.read(alarm, 8)
        self._children.expect_broken_limit()

    def _check_machine(self, limits: Limits) -> Exit | None:
        """With no cgroup, all that shows is a SIGKILL just after the kernel has killed some process of the machine."""
        is_killed, now_s = self._children.exit_code == 128 + signal.SIGKILL, time.monotonic()
        if is_killed or now_s > self._read_s + _READ_EVERY_S:
            before, self._kills, self._read_s = self._kills, host.oom_kills(), now_s
            self._killed_s = now_s if self._kills > before else self._killed_s
        if is_killed and now_s < self._killed_s + _DYING_S:
            why = f"It ended by SIGKILL just as the node's kernel killed a process for memory. {limits.over_memory}"
            return Exit(int(ExitStatus.OVER_MEMORY), why)
        return None
