"""Runs a container's batches, one instance after another, and reports what has become of them."""

import os
import time
from collections.abc import Callable

from mohair.model.batches import Batch, BatchReport, InstanceEnd
from mohair.model.errors import FileSystemError
from mohair.model.job_reports import TIMED_OUT
from mohair.model.records import ExitStatus
from mohair.model.units import format_ms
from mohair.runner.children import Children, Exit, Timeout
from mohair.runner.directory import Directories
from mohair.runner.disk_reserve import says_no_room
from mohair.runner.environment import Environment
from mohair.runner.instance_disk import InstanceDisk
from mohair.runner.logs import STDERR, InstanceLogs
from mohair.runner.runtime import CannotRunError
from mohair.runner.sandbox_files import SandboxFiles
from mohair.runner.setup import ContainerSetup
from mohair.runner.tunnels import Running, Tunnels
from mohair.system.common import now_ms

WRITE_FAILED = 74  # EX_IOERR, for an instance that exits with 0 but whose output or results could not be written.

_QUICK_S = 0.05  # A batch's last instance has no rank waiting behind it. If it ends within this, one report will do.


class Runner:
    """Runs the instances of one container. Once it has an `exit`, the container is over.

    It sets this process's umask to the caller's. The caller's limits cannot be undone, so they are left to its user.
    `spoiled` is asked after each instance, and returns why the container is not fit for another, if it is not.
    """

    def __init__(
        self,
        setup: ContainerSetup,
        children: Children,
        tunnels: Tunnels,
        spoiled: Callable[[], str] = lambda: "",
        sandbox: SandboxFiles | None = None,
    ) -> None:
        self._spoiled = spoiled
        self._tunnels = tunnels
        self._program = setup.program
        self._children = children
        self._exit: Exit | None = None
        self._environment = Environment(setup)
        self._logs = InstanceLogs(setup.log_dir, setup.disk_reserve_mib)
        self._disk = InstanceDisk(setup, self._logs, children, sandbox)
        self._directories = Directories(
            setup.program,
            {name: os.fsdecode(path) for name, path in setup.files.items() if name != setup.program.items},
            os.fsdecode(setup.scratch_dir),
            os.fsdecode(setup.results_dir),
            outputs=setup.outputs,
            is_only_role=setup.is_only_role,
            spares=os.fsdecode(setup.spares_dir),
        )
        self._timeout = None
        if timeout_ms := setup.program.timeout_ms:
            late = Exit(TIMED_OUT, f"It was still running after {format_ms(timeout_ms)}")
            self._timeout = Timeout(timeout_ms / 1000, setup.program.grace_ms / 1000, late)
        if setup.caller:
            os.umask(setup.caller.umask)

    @property
    def exit(self) -> Exit | None:
        return self._exit or self._children.stopped

    def run(self, batch: Batch, on_closed: Callable[[BatchReport], object]) -> BatchReport:
        """Run a batch, and return its last report. `on_closed` may get an earlier one, while an instance still runs."""
        ends: list[InstanceEnd] = []
        rusage = self._children.rusage
        close_s, last_rank, is_closed = time.monotonic() + batch.close_ms / 1000, batch.first + batch.count - 1, False

        def close() -> None:
            nonlocal is_closed
            is_closed = True
            on_closed(BatchReport(batch.container, batch.number, tuple(ends), True, rusage.read()))

        for rank in range(batch.first, last_rank + 1):
            alarm_s = time.monotonic() + _QUICK_S if rank == last_rank else close_s
            if self.exit or not (end := self._run_instance(batch, rank, alarm_s, close)):
                break
            ends.append(end)
            is_done = is_closed or rank == last_rank or time.monotonic() >= close_s
            if (end.exit_status and not batch.keep_going) or (is_done and batch.last):
                self._exit = Exit(end.exit_status, end.why)
            elif why := self._spoiled():
                self._exit = Exit(int(ExitStatus.ABORTED), why)
            if is_done:
                break
        return BatchReport(batch.container, batch.number, tuple(ends), rusage=rusage.read())

    def close(self) -> None:
        self._logs.close()
        os.chdir("/")
        self._directories.close()

    def _run_instance(
        self, batch: Batch, rank: int, alarm_s: float, on_alarm: Callable[[], None]
    ) -> InstanceEnd | None:
        """Run one instance, or return None if a stop or the node's lack of room came before it began."""
        logs, children = self._logs, self._children
        self._disk.begin()
        try:
            paths = self._directories.enter(batch, rank)
        except FileSystemError as error:
            if says_no_room(str(error)) and (self._disk.is_full or not self._program.files):  # Or those are too large.
                self._exit = Exit(int(ExitStatus.DISKS_FAILED), _sentence(str(error)))
                return None
            return InstanceEnd(rank, int(ExitStatus.INVALID), why=_sentence(str(error)))
        children.poll()
        if children.stopped:
            return None
        started_ms, started_s = now_ms(), time.monotonic()
        logs.begin(batch.role, rank, batch.tries)
        try:
            with children.runtime.seeing_files():
                invocation = self._environment.invocation(batch, rank, paths)
        except CannotRunError as error:
            logs.write(STDERR, os.fsencode(f"{error}\n"))
            status, why = error.code, ""
        else:
            running = Running(batch, rank, self._program, invocation, self._environment, logs.write_terminal)
            invocation = self._tunnels.begin(running)
            status, why = children.stopped or children.run(
                invocation, self._disk.write, alarm_s, on_alarm, self._timeout
            )
        elapsed_ms = round((time.monotonic() - started_s) * 1000)
        status, why = self._disk.end(Exit(status, why), paths, started_ms / 1000)
        self._tunnels.end(status)
        left = self._directories.leave()
        if logs.error or left.error:
            status = status or WRITE_FAILED
            why = ". ".join(_sentence(each) for each in (why, logs.error, left.error) if each)
        last_output = logs.last_output() if status else ""
        return InstanceEnd(
            rank,
            status,
            started_ms,
            elapsed_ms,
            left.result_bytes,
            why,
            last_output,
            left.outputs,
            logged_bytes=logs.written_bytes,
        )


def _sentence(text: str) -> str:
    """Return text that any encoder takes, with a capital and no full stop."""
    return (text[:1].upper() + text[1:]).rstrip(".").encode(errors="replace").decode()
