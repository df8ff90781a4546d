"""A supervisor's runners: forking them, and keeping idle ones for a while, since a fork costs more than a container."""

import gc
import os
import signal
import socket
import subprocess  # noqa: F401  A runner's account may be unable to read it.
import traceback
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NoReturn

from msgspec import msgpack

from mohair.model.ids import ContainerId
from mohair.node.supervisor.channel import Channel
from mohair.node.supervisor.messages import FromRunner, Instances, Start
from mohair.node.supervisor.runner_process import RunnerProcess
from mohair.system import sandbox
from mohair.system.cgroups import Cgroup
from mohair.system.common import uptime_s
from mohair.system.files import close_descriptors_but

_IDLE_S = 5.0
_MAX_IDLE = 64

_decoder: "msgpack.Decoder[FromRunner]" = msgpack.Decoder(FromRunner)


class PooledRunner:
    """The supervisor's side of a runner. Closing `pipe` kills what it runs.

    `kind` is what it can be reused for, if anything. It stays in its `cgroup`, which goes when it does.
    `mounts` holds its sandbox's, so that /dev/shm can still be measured after a kill for memory.
    """

    def __init__(self, pid: int, channel: Channel[FromRunner], pipe: int) -> None:
        self.pid = pid
        self.channel = channel
        self.pipe = pipe
        self.kind: Hashable = None
        self.cgroup: Cgroup | None = None
        self.mounts: int | None = None
        self.is_new = True
        self.container: ContainerId | None = None


class Pool:
    """Forks runners and reuses them. `closed` is called before one is let go."""

    def __init__(self, closed: Callable[[PooledRunner], None]) -> None:
        self._closed = closed
        self._idle: dict[PooledRunner, float] = {}  # With when each is let go, the earliest first.
        self._cgroups: set[Cgroup] = set()

    def take(self, start: Start) -> PooledRunner:
        kind = _kind_of(start)
        for runner in reversed(self._idle):
            if runner.kind == kind:
                del self._idle[runner]
                return runner
        runner = self._fork(sandbox.fork if start.is_sandboxed else os.fork)
        runner.kind = kind
        if cgroup := start.cgroup:
            while cgroup in self._cgroups:  # The container is run again, and its first runner has gone on to another.
                cgroup = cgroup.with_suffix("-again")
            self._cgroups.add(cgroup)
            runner.cgroup = cgroup
        if start.is_sandboxed and start.cgroup:
            with suppress(OSError):  # Only until the runner has its container can this be opened.
                runner.mounts = os.open(f"/proc/{runner.pid}/ns/mnt", os.O_RDONLY)
        return runner

    def put(self, runner: PooledRunner) -> None:
        if runner.kind is None:
            self.discard(runner)
            return
        runner.is_new = False
        self._idle[runner] = uptime_s() + _IDLE_S
        if len(self._idle) > _MAX_IDLE:
            self.discard(next(iter(self._idle)))

    def discard(self, runner: PooledRunner) -> int:
        """Kill a runner, and return its exit code, which is minus the number of a signal."""
        self._idle.pop(runner, None)
        self._closed(runner)
        runner.channel.socket.close()
        os.close(runner.pipe)
        if runner.mounts is not None:
            os.close(runner.mounts)
        with suppress(OSError):
            os.kill(runner.pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(runner.pid, 0)[1])
        if runner.cgroup:
            runner.cgroup.remove()
            self._cgroups.remove(runner.cgroup)
        return code

    def expire(self, now_s: float) -> float | None:
        """Let go of the runners that have been idle for long, and return when the next will have been."""
        while self._idle:
            runner, due_s = next(iter(self._idle.items()))
            if due_s > now_s:
                return due_s
            self.discard(runner)
        return None

    def _fork(self, fork: Callable[[], int]) -> PooledRunner:
        ours, theirs = socket.socketpair()
        pipe: tuple[int, ...] = ()
        try:
            pipe = os.pipe()
            if not (pid := fork()):
                self._be_runner(theirs, pipe[0])
        except OSError:
            ours.close()
            for end in pipe:
                os.close(end)
            raise
        finally:
            theirs.close()
        os.close(pipe[0])
        ours.setblocking(False)
        return PooledRunner(pid, Channel(ours, _decoder), pipe[1])

    def _be_runner(self, connection: socket.socket, pipe: int) -> NoReturn:
        """Run a runner, with none of the supervisor's descriptors but its standard ones and these two."""
        try:
            gc.freeze()  # Or a collection would copy every page, and close descriptors that are no longer its own.
            close_descriptors_but(connection.fileno(), pipe)
            RunnerProcess(connection, pipe).serve()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


def _kind_of(start: Start) -> Hashable:
    """Return what is equal for containers that can follow one another in a runner, or None if this one needs its own.

    Sharing a runner means sharing its cgroup, with the limits that it has. A sandbox is one container's.
    """
    if start.is_sandboxed:
        return None
    caller, limits = start.work.setup.caller if isinstance(start.work, Instances) else None, start.limits
    shares = start.cgroup and (limits.vcores, limits.max_cores, limits.memory_mib), limits.may_use_idle
    return start.account, start.view, shares, caller and (tuple(caller.limits.items()), caller.niceness, caller.cpus)
