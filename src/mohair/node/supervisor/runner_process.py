"""A process that the supervisor forks, which serves one container after another.

It keeps the cgroup, the account, the view and the caller's limits of the first, since it could not undo them. All else
that it has of a container goes when that ends.
"""

import os
import socket
import traceback
from collections import deque
from contextlib import suppress
from functools import partial

from msgspec import msgpack
from msgspec.structs import replace

from mohair.model.batches import Batch, BatchReport
from mohair.model.jobs import pack_env, unpack_env
from mohair.model.records import ExitStatus
from mohair.model.tunnels import TunnelReply
from mohair.model.units import MIB
from mohair.node.supervisor.channel import Channel
from mohair.node.supervisor.image_runtime import ImageRuntime
from mohair.node.supervisor.journal import SUPERVISOR_DIED
from mohair.node.supervisor.messages import (
    Assign,
    CallTunnel,
    Command,
    Done,
    Ended,
    Instances,
    Limits,
    NextBatch,
    Reported,
    SendSignal,
    Start,
    Stop,
    ToRunner,
    TunnelAnswer,
)
from mohair.node.supervisor.out_of_memory import OutOfMemoryWatch
from mohair.runner.batches import WRITE_FAILED, Runner
from mohair.runner.children import Children, Exit
from mohair.runner.disk_reserve import FILLED_DISK, room_in
from mohair.runner.logs import LogFile
from mohair.runner.runtime import Invocation
from mohair.runner.sandbox_files import SandboxFiles
from mohair.runner.tunnels import Tunnels
from mohair.system import host, limits, sandbox, tmpfs
from mohair.system.cgroups import Cgroup

_MAX_LEFT_FRACTION = 0.02  # Of a limit on memory, that earlier instances may take from a later one.
_BARELY_USED_BYTES = 16 * MIB  # Half of the least limit.

_decoder: "msgpack.Decoder[ToRunner]" = msgpack.Decoder(ToRunner)


def cannot_enter(cgroup: Cgroup, error: OSError) -> str:
    return f"Cannot enter the cgroup {cgroup.memory} ({error.strerror}); set mohair.node.isolation to polling"


def _enter(start: Start) -> str:
    """Take on a container's cgroup, view, account and caller's limits for good, or return why that cannot be done."""
    if start.cgroup:
        try:
            start.cgroup.join()
        except OSError as error:
            return cannot_enter(start.cgroup, error)
    try:
        if start.is_sandboxed:  # Or a job could have it write to the supervisor's log, by a link to /proc/self/fd/2.
            os.dup2(1, 2)
        sandbox.confine(start.account, start.view, is_forked=start.is_sandboxed)
    except OSError as error:
        has_image = start.view and start.view.image
        what = "set up the container's image" if has_image else "keep the container apart from other users'"
        return f"Cannot {what}: {sandbox.explain(error)}"
    if isinstance(start.work, Instances) and start.work.setup.caller:
        limits.take_on(start.work.setup.caller)
    return ""


def _log_failure(start: Start) -> None:
    """Put the present exception in a sandboxed container's own log, since the supervisor's is out of its reach."""
    if start.is_sandboxed:
        work = start.work
        path = work.stderr if isinstance(work, Command) else work.setup.log_dir + b"/runner.err"
        LogFile(path).append(os.fsencode(traceback.format_exc()))


class RunnerProcess:
    """The runner's side of its connection. `parent_pipe` is closed only by the supervisor's death."""

    def __init__(self, connection: socket.socket, parent_pipe: int) -> None:
        os.setsid()
        self._umask: int | None = None  # Known once it has entered its first container.
        self._channel = Channel(connection, _decoder)
        self._children = Children(parent_pipe)
        self._children.add_reader(connection.fileno(), self._receive)
        self._tunnels = Tunnels(self._children)
        self._assigned: Assign | None = None
        self._batches: deque[Batch] = deque()
        self._cgroup: Cgroup | None = None
        self._limits = Limits()
        self._memory: OutOfMemoryWatch | None = None
        self._sandbox: SandboxFiles | None = None
        self._shm_bytes = 0
        self._is_orphan = False

    def serve(self) -> None:
        """Serve containers until the supervisor hangs up, or this process is not fit for another."""
        while True:
            while not self._assigned:
                if self._is_orphan or self._children.stopped:
                    return
                self._children.poll(None)
            try:
                done = self._serve(self._assigned)
            except Exception:
                _log_failure(self._assigned.start)
                raise
            self._assigned = None
            self._batches.clear()
            done = replace(done, is_reusable=self._children.reset() and done.is_reusable)
            self._channel.send(done)
            if not done.is_reusable:
                return

    def _serve(self, assigned: Assign) -> Done:
        start, children = assigned.start, self._children
        report = BatchReport(start.container, start.work.batch.number) if isinstance(start.work, Instances) else None
        children.mark, children.grace_s = assigned.mark, start.grace_s
        children.broken_limit = self._over_memory
        marking = host.set_mark(assigned.mark)
        if self._umask is None:
            self._memory = OutOfMemoryWatch(start.cgroup, start.limits, children)
            if start.cgroup:
                children.rusage.watch(start.cgroup)
            if start.view and start.view.owner:
                scratch_dir = start.work.setup.scratch_dir if isinstance(start.work, Instances) else b""
                self._sandbox, self._shm_bytes = SandboxFiles(start.view.owner.home, scratch_dir), start.view.shm_bytes
            if why := _enter(start):
                return Done(Ended(start.container, int(ExitStatus.INVALID), why, report), False)
            if start.view and start.view.image:
                children.runtime = ImageRuntime()
            self._cgroup, self._umask = start.cgroup, 0o077 if start.account else os.umask(0o077)
        os.umask(self._umask)
        children.rusage.begin()
        if isinstance(start.work, Instances):
            ending, report = self._run_batches(start.work, marking)
        else:
            ending = self._run_command(start.work, marking)
        host.set_mark(0)
        rusage = report.rusage if report else children.rusage.read()
        return Done(Ended(start.container, ending.status, ending.why, report, rusage), self._is_as_new())

    def _is_as_new(self) -> bool:
        """Say whether a next container would find the limited cgroup as good as new."""
        if not self._cgroup or not self._limits.memory_mib:
            return True
        with suppress(OSError):
            is_barely_used = 0 < self._children.rusage.cgroup_peak_bytes() <= _BARELY_USED_BYTES
            return is_barely_used and not self._cgroup.has_leftovers()
        return False

    def _run_batches(self, work: Instances, marking: dict[bytes, bytes]) -> tuple[Exit, BatchReport]:
        setup, batch = work.setup, work.batch
        if marking:
            setup = replace(setup, variables=pack_env(unpack_env(setup.variables) | marking))
        runner = Runner(setup, self._children, self._tunnels, self._spoiled, self._sandbox)
        while True:
            self._kill_together(batch.count == 1)
            report = runner.run(batch, self._report)
            self._kill_together(False)
            if not runner.exit:
                self._report(report)
            while not runner.exit and not self._batches:
                self._children.poll(None)
            if ending := runner.exit:
                runner.close()
                return ending, report
            batch = self._batches.popleft()

    def _run_command(self, command: Command, marking: dict[bytes, bytes]) -> Exit:
        files, lost = (LogFile(command.stdout), LogFile(command.stderr)), ""

        def write(stream: int, data: bytes) -> None:
            nonlocal lost
            try:
                files[stream].append(data)
            except OSError as error:
                lost = f"Some of its output could not be written: {error.strerror}"

        for file in files:
            with suppress(OSError):
                file.size_bytes()
        self._kill_together(True)
        self._children.poll()
        invocation = Invocation(command.argv, unpack_env(command.env) | marking, b"/")
        free_bytes = room_in(self._sandbox.home, 0).free_bytes if self._sandbox else 0
        ending = self._children.stopped or self._children.run(invocation, write)
        if self._sandbox and ending.why.startswith(FILLED_DISK):
            said = self._sandbox.give_back_home(free_bytes - room_in(self._sandbox.home, 0).free_bytes)
            ending = Exit(ending.status, ". ".join(filter(None, (ending.why, said))))
        for file in files:
            file.close()
        return Exit(WRITE_FAILED, lost) if lost and not ending.status else ending

    def _receive(self) -> None:
        if (messages := self._channel.receive()) is None:
            self._is_orphan = True
            self._children.remove_reader(self._channel.socket.fileno())
            self._children.stop(ExitStatus.ABORTED, SUPERVISOR_DIED, 0)
            return
        for message in messages:
            if isinstance(message, Assign):
                self._assigned, self._limits = message, message.start.limits
            elif not self._assigned:
                continue  # It crossed the container's end. So did any that comes before the next is assigned.
            elif isinstance(message, NextBatch):
                self._batches.append(message.batch)
            elif isinstance(message, Stop):
                self._children.stop(message.exit_status, message.why, message.grace_s)
            elif isinstance(message, SendSignal):
                self._children.signal_leader(message.number)
            elif isinstance(message, CallTunnel):
                self._tunnels.call(message.call, partial(self._answer, message.number))
            else:
                self._limits = message.limits

    def _answer(self, number: int, reply: TunnelReply) -> None:
        self._channel.send(TunnelAnswer(number, reply))

    def _over_memory(self) -> Exit | None:
        return self._memory.check(self._limits) if self._memory else None

    def _report(self, report: BatchReport) -> None:
        self._channel.send(Reported(report))
        self._kill_together(report.running)

    def _kill_together(self, together: bool) -> None:
        if self._memory:
            self._memory.kill_together(together)

    def _spoiled(self) -> str:
        if self._shm_bytes:
            limit_bytes, left_bytes = self._shm_bytes, tmpfs.used_bytes(tmpfs.SHM)
        else:
            limit_bytes = self._limits.memory_mib * MIB
            left_bytes = self._cgroup.shared_bytes() if self._cgroup and limit_bytes else 0
        if left_bytes > limit_bytes * _MAX_LEFT_FRACTION:
            return "Files that the container left in memory count against its limit, so its job goes on in another"
        return ""
