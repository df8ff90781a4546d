"""Sees one process at a time to its end, with all its descendants: their output, their signals and their death."""

import math
import os
import select
import signal
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple

from mohair.model.records import ExitStatus
from mohair.runner.logs import STDERR, STDOUT
from mohair.runner.runtime import CannotRunError, Invocation, ProcessRuntime, Runtime
from mohair.runner.rusage import RusageCounter
from mohair.system import host

_LEFTOVERS_S = 1.0  # For a helper such as tee to finish writing.
_UNKILLABLE_S = 10.0
_CHECK_S = 0.25
_ALERT_CHECK_S = 0.001
_SWEEP_S = 0.02
_READ_BYTES = 1 << 16
_LAST_READS = 64  # More than a pipe holds: only a process outside the container could write for longer.


class Exit(NamedTuple):
    """An exit status, with its cause unless it is a program's own."""

    status: int
    why: str = ""


class Timeout(NamedTuple):
    """A process that still runs `after_s` is ended with this `exit`, and has `grace_s` from SIGTERM to SIGKILL."""

    after_s: float
    grace_s: float
    exit: Exit


def _nothing(*_: object) -> None:
    pass


class Children:
    """The descendants of this process. Create one, on the main thread, and start no process in any other way.

    It handles the process's signals: SIGTERM, SIGINT and SIGHUP are a `stop`. On Linux the kernel kills the running
    process's group if this process dies, or if the pipe whose read end is `parent_pipe` is closed.

    `grace_s` is the time from SIGTERM to SIGKILL. `broken_limit` is asked often, and at each end, and what it
    returns ends the running process at once. `mark` is the container's, if it has one. `rusage` counts
    what the children that have ended used.

    Others may start processes beside the running one with the same `runtime`. Those end with it, and `on_exit` hears
    of each child's end. Each of the `timers` is a time on the monotonic clock, and what to call once in a `poll` then.
    """

    def __init__(self, parent_pipe: int | None = None, runtime: Runtime | None = None) -> None:
        self.stopped: Exit | None = None
        self.grace_s = 2.0
        self.broken_limit: Callable[[], Exit | None] | None = None
        self.mark = 0
        self.rusage = RusageCounter()
        self.on_exit: Callable[[int, int], object] = _nothing
        self.timers: dict[Hashable, tuple[float, Callable[[], object]]] = {}
        self._kill_s = math.inf
        self._alert_until_s = 0.0
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], object]] = {}
        self.add_reader(self._woken, self._reap)
        self._handle_signals()
        self.runtime = runtime or ProcessRuntime()
        self._adopts_orphans = host.adopt_orphans()
        self._killers = (*os.pipe(), *(() if parent_pipe is None else (parent_pipe,)))  # Either end may close first.
        for end in self._killers:
            host.kill_when_closed(end)
        self._pid = 0
        self._code: int | None = None
        self._any_left = False
        self._pipes: dict[int, int] = {}
        self._write: Callable[[int, bytes], object] = _nothing

    @property
    def pid(self) -> int:
        """The process that `run` has started, or 0 if there is none or it has exited."""
        return self._pid if self._code is None else 0

    @property
    def exit_code(self) -> int | None:
        """That of the process which `run` last started, once it has exited."""
        return self._code

    def stop(self, status: int, why: str, grace_s: float | None = None) -> None:
        """End what is running, for this reason unless there is an earlier one. Any thread may call it."""
        self._kill_s = min(self._kill_s, time.monotonic() + (self.grace_s if grace_s is None else grace_s))
        self.stopped = self.stopped or Exit(int(status), why)
        with suppress(BlockingIOError):
            os.write(self._wake, b"\0")

    def expect_broken_limit(self) -> None:
        """Ask `broken_limit` at once, and very often for a moment."""
        self._alert_until_s = time.monotonic() + _CHECK_S

    def signal_leader(self, number: int) -> None:
        """Signal the running process alone, since its helpers would die of a signal that only it expects."""
        if self.pid:
            with suppress(OSError):
                os.kill(self.pid, number)

    def reset(self) -> bool:
        """Forget a stop, so as to serve another container. Returns False if a process has outlived its SIGKILL."""
        self.stopped, self._kill_s = None, math.inf
        return not self._any_left

    def add_reader(self, descriptor: int, read: Callable[[], object], event: int = select.POLLIN) -> None:
        """Call `read` whenever a descriptor is readable during `run` or `poll`, or has another `event`."""
        self._readers[descriptor] = read
        self._poll.register(descriptor, event)

    def remove_reader(self, descriptor: int) -> None:
        del self._readers[descriptor]
        self._poll.unregister(descriptor)

    def poll(self, timeout_s: float | None = 0) -> bool:
        """Wait until a descriptor is readable, a signal comes or there is a stop. Returns False if the time ran out."""
        if self.timers:
            left_s = min(due_s for due_s, _ in self.timers.values()) - time.monotonic()
            timeout_s = left_s if timeout_s is None else min(timeout_s, left_s)
        events = self._poll.poll(None if timeout_s is None else max(timeout_s, 0) * 1000)
        for descriptor, _ in events:
            if descriptor in self._pipes:
                self._copy(descriptor)
            elif read := self._readers.get(descriptor):
                read()
        for key in list(self.timers):
            if key in self.timers and self.timers[key][0] <= time.monotonic():
                self.timers.pop(key)[1]()
        return bool(events)

    def wait(self, descriptor: int) -> None:
        """Wait until a descriptor is readable, or there is a stop."""
        ready: list[bool] = []
        self.add_reader(descriptor, lambda: ready.append(True))
        while not ready and not self.stopped:
            self.poll(None)
        self.remove_reader(descriptor)

    def run(
        self,
        invocation: Invocation,
        write: Callable[[int, bytes], object],
        alarm_s: float = math.inf,
        on_alarm: Callable[[], object] = _nothing,
        timeout: Timeout | None = None,
    ) -> Exit:
        """Run a process until it and all that it started have ended, and `write` their output to STDOUT or STDERR.

        `on_alarm` is called if they are still running at `alarm_s`, on the monotonic clock. A process that cannot be
        started ends as it would under a shell.
        """
        # Pipes, since a program that opens /dev/stdout would truncate a file, and a failed write would go unseen.
        (out, stdout), (err, stderr) = host.open_terminal() if invocation.has_terminal else os.pipe(), os.pipe()
        self._pipes, self._write, held = {out: STDOUT, err: STDERR}, write, [stdout, stderr]
        self._poll.register(out, select.POLLIN)
        self._poll.register(err, select.POLLIN)
        try:
            self._pid = self.runtime.start(invocation, stdout, stderr)
            for end in self._killers:
                host.set_group_to_kill(end, self._pid)
            self._code, self._any_left = None, True
            cause = self._wait_for_all(held, alarm_s, on_alarm, timeout)
            for _ in range(_LAST_READS):
                if not self.poll():
                    break
        except CannotRunError as error:
            write(STDERR, os.fsencode(f"{error}\n"))
            return Exit(error.code)
        finally:
            for descriptor in self._pipes:
                self._poll.unregister(descriptor)
            for descriptor in (*self._pipes, *held):
                os.close(descriptor)
            self._pipes, self._write = {}, _nothing
        broken = self.broken_limit() if self.broken_limit else None
        return cause or broken or Exit(128 + signal.SIGKILL if self._code is None else self._code)

    def _wait_for_all(
        self, held: list[int], alarm_s: float, on_alarm: Callable[[], object], timeout: Timeout | None
    ) -> Exit | None:
        """Wait for the process, and then end those that it left. Returns why we ended it, if we did.

        All get SIGTERM at `terminate_s`, which a stop or the process's own end brings on, and from `kill_s` on they get
        SIGKILL until none is left. The pipes' write ends are `held` while it runs, so that its end wakes us only once.
        """
        now_s = time.monotonic()
        check_s, terminate_s, kill_s = now_s + _CHECK_S if self.broken_limit else math.inf, math.inf, math.inf
        late_s = now_s + timeout.after_s if timeout else math.inf
        cause, is_terminated = None, False
        while True:
            if self.stopped:
                terminate_s, kill_s = now_s, min(kill_s, self._kill_s)
                cause = cause or (self.stopped if self._code is None else None)
            if timeout and now_s >= late_s:
                late_s = math.inf
                if self._code is None and not cause:
                    cause, terminate_s, kill_s = timeout.exit, now_s, now_s + timeout.grace_s
            if now_s >= alarm_s:
                alarm_s = math.inf
                on_alarm()
            if self.broken_limit and (now_s >= check_s or now_s < self._alert_until_s):
                check_s = now_s + (_ALERT_CHECK_S if now_s < self._alert_until_s else _CHECK_S)
                if broken := self.broken_limit():
                    cause, kill_s = cause or broken, min(kill_s, now_s)
            if self._code is not None:
                while held:
                    os.close(held.pop())
                terminate_s = min(terminate_s, now_s + _LEFTOVERS_S if self._pipes else now_s)
            if now_s >= kill_s:
                self._signal_all(signal.SIGKILL)
                if now_s >= kill_s + _UNKILLABLE_S:
                    self.stop(ExitStatus.ABORTED, "The container has processes that cannot be killed")
                    return cause
            elif now_s >= terminate_s and not is_terminated:
                is_terminated, kill_s = True, kill_s if kill_s < math.inf else now_s + self.grace_s
                self._signal_all(signal.SIGTERM)
            due_s = min(alarm_s, check_s, late_s, math.inf if is_terminated else terminate_s, kill_s)
            if now_s >= kill_s or (self._code is not None and not self._adopts_orphans):
                due_s = now_s + _SWEEP_S
            self.poll(None if due_s == math.inf else due_s - time.monotonic())
            if self._code is not None:
                if not self._adopts_orphans:
                    self._any_left = bool(host.descendants(self._pid, self.mark))
                if not self._any_left:
                    return cause or (self.stopped if self._code == 128 + signal.SIGKILL else None)
            now_s = time.monotonic()

    def _copy(self, pipe: int) -> None:
        try:
            data = os.read(pipe, _READ_BYTES)
        except OSError:  # That is how a terminal ends.
            data = b""
        if data:
            self._write(self._pipes[pipe], data)
            return
        del self._pipes[pipe]
        self._poll.unregister(pipe)
        os.close(pipe)

    def _reap(self) -> None:
        os.read(self._woken, 4096)
        try:
            while (ended := self.rusage.reap())[0]:
                code = os.waitstatus_to_exitcode(ended[1])
                self.on_exit(ended[0], code := code if code >= 0 else 128 - code)
                if ended[0] == self.pid:
                    self._code = code
        except ChildProcessError:
            if self._adopts_orphans:
                self._any_left = False

    def _signal_all(self, number: int) -> None:
        """Signal the process's group in one call, so that none forks out of reach, and then those that have left it."""
        living = host.descendants(self._pid, self.mark)
        outside = []
        for pid in living:
            with suppress(OSError):
                if os.getpgid(pid) != self._pid:
                    outside.append(pid)
        for target in [-self._pid, *outside] if len(outside) < len(living) else outside:
            with suppress(OSError):
                os.kill(target, number)

    def _handle_signals(self) -> None:
        def stop(number: int, _: object) -> None:
            self.stop(ExitStatus.ABORTED, f"The container was sent {signal.Signals(number).name}")

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, stop)
        for number in (signal.SIGCHLD, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, _nothing)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
