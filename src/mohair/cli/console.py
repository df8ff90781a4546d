"""The standard streams and the signals of `mohair run`, either of which can end its job."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

from mohair.cli.terminal import note
from mohair.model.job_reports import PASSED_SIGNALS, Outcome
from mohair.model.records import FinalStatus
from mohair.system.common import write_all, write_output

KILL_TIMEOUT_S = 5.0

_AT_ONCE_S = 1.5
_ERASE = b"\x1b[K"
_RECENT_BYTES = 8192
_VISIBLE_LINES = 5
_DESCRIPTORS = {"stdout": 1, "stderr": 2}


class Console:
    """Writes a job's output, and takes signals. Once either has set `interruption`, the job is to be killed.

    It is to be killed `at_once` after a second Ctrl-C. `to_pass` are signals for its instances. `on_change` is called
    for any of those, on any thread.
    """

    def __init__(self) -> None:
        self.interruption: Outcome | None = None
        self.at_once = False
        self.to_pass: list[str] = []
        self.on_change: Callable[[], object] = lambda: None
        self.signals: list[int] = []
        self._muted: set[str] = set()
        self._recent = b""
        self._deadline: threading.Timer | None = None
        self._has_progress = False

    def take_signals(self) -> None:
        """Handle the signals that mean stop and those that are passed on, which are then in `signals`."""
        is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self.signals = [signal.SIGINT, signal.SIGTERM, *([] if is_under_nohup else [signal.SIGHUP])]
        self.signals += [signal.Signals[name] for name in PASSED_SIGNALS]
        for number in self.signals:
            signal.signal(number, lambda number, frame: self.on_signal(number))

    def release_signals(self) -> None:
        """Let a signal end the command again, now that the job has ended."""
        if self._deadline:
            self._deadline.cancel()
        for number in self.signals:
            usual = signal.SIG_IGN if signal.Signals(number).name in PASSED_SIGNALS else signal.SIG_DFL
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else usual)

    def on_signal(self, number: int) -> None:
        if (name := signal.Signals(number).name) in PASSED_SIGNALS:
            self.to_pass.append(name)
        elif not self.interruption:
            self.interruption = Outcome(FinalStatus.KILLED, 128 + number, f"Killed on {name}.")
            self.exit_after(KILL_TIMEOUT_S)
        elif number == signal.SIGINT and not self.at_once:
            self.at_once = True
            self.exit_after(_AT_ONCE_S)
        else:
            os._exit(128 + number)  # The user will not wait. The cluster sees us go, and cleans up.
        self.on_change()

    def exit_after(self, seconds: float) -> None:
        """Set when an interrupted command gives up waiting, since its manager or its reader may be stalled."""
        assert self.interruption
        if self._deadline:
            self._deadline.cancel()
        self._deadline = threading.Timer(seconds, os._exit, [self.interruption.exit_code])
        self._deadline.daemon = True
        self._deadline.start()

    def show_progress(self, line: str) -> None:
        """Draw a line of progress on standard error, which the next output replaces. An empty one removes it."""
        with suppress(OSError):
            if line and self._recent[-1:] in (b"", b"\n") and os.tcgetpgrp(2) == os.getpgrp():
                width = os.get_terminal_size(2).columns or 80
                write_all(2, _ERASE + line[: width - 1].encode() + b"\r")
                self._has_progress = True
            elif self._has_progress:
                self._has_progress = False
                write_all(2, _ERASE)

    def note(self, text: str) -> None:
        self.show_progress("")
        note(text)

    def write(self, stream: str, data: bytes) -> None:
        """Write to "stdout" or "stderr". It blocks for as long as the reader does."""
        if self._has_progress:
            self.show_progress("")
        try:
            if stream not in self._muted:
                write_output(_DESCRIPTORS[stream], data)
                self._recent = (self._recent + data[-_RECENT_BYTES:])[-_RECENT_BYTES:]
        except OSError as error:
            self._muted.add(stream)
            if isinstance(error, BrokenPipeError):
                self._muted.update(_DESCRIPTORS)  # As under SIGPIPE, the job's remaining output is dropped.
                self.interrupt(128 + signal.SIGPIPE, "")
            else:
                self.interrupt(1, f"Killed because its {stream} cannot be written: {error.strerror}.")

    def conclude(self, outcome: Outcome, several: bool) -> int:
        """Say how the job has ended, if that needs saying, and return the exit code.

        The last output of one of `several` instances is repeated, unless it is still on the screen.
        """
        outcome = self.interruption or outcome
        if outcome.summary:
            is_above = not several or self._has_just_shown(outcome.last_output.partition("\n")[2])
            note(outcome.summary if is_above else outcome.diagnostics)
        return outcome.exit_code

    def _has_just_shown(self, lines: str) -> bool:
        _, found, since = self._recent.rpartition(f"{lines}\n".encode(errors="replace"))
        return bool(lines and found) and since.count(b"\n") <= _VISIBLE_LINES

    def interrupt(self, exit_code: int, summary: str) -> None:
        self.interruption = self.interruption or Outcome(FinalStatus.KILLED, exit_code, summary)
        self.on_change()
