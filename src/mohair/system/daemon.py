"""Process-wide set-up for the cluster's daemons: logging, limits, memory and signals."""

import asyncio
import gc
import logging
import resource
import signal
import sys
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import json

LOCAL_OPEN_FILES = 10_240
SERVER_OPEN_FILES = 65_536

# The store's thread needs the GIL only to begin and end a transaction. By default a busy loop keeps it for 5 ms.
_SWITCH_S = 0.0001
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_OPTIONS = {_M_TRIM_THRESHOLD: 16 << 20, _M_MMAP_THRESHOLD: 1536 << 10, _M_ARENA_MAX: 1}
# What a logging call may pass in `extra`, to be a field of its own.
_LOG_FIELDS = ("application", "state", "queue", "user")


def set_up_process(logs_as_json: bool, open_files: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if logs_as_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    # No line shows these, and finding them takes half of its time. The logging manual gives this way to skip them.
    logging._srcfile, logging.logThreads, logging.logProcesses, logging.logMultiprocessing = None, False, False, False
    allow_open_files(open_files)
    _tune_malloc()
    # By default the collector takes 15% of a busy manager of 5,000 nodes, in pauses of 100 ms.
    gc.freeze()
    gc.set_threshold(20_000)
    sys.setswitchinterval(_SWITCH_S)


def allow_open_files(count: int) -> None:
    """Raise the limit on open files to `count`, or as near as the system allows. A Mac starts at 256."""
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def _tune_malloc() -> None:
    """Have glibc reuse freed blocks of a megabyte, in one heap for all threads, and give larger ones back at once.

    Logs and files move a megabyte at a time, and new pages for each copy cost ten times the copy. Python 3.11 interns
    each part of a path, and so keeps rebuilding a table of 2 MB, of which each thread's heap would keep a spare.
    """
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def stop_signal() -> asyncio.Event:
    """Handle the signals that mean stop, and return an event that they set."""
    requested = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Heed nohup.
            asyncio.get_running_loop().add_signal_handler(number, requested.set)
    # Started with `&` or nohup, we ignore some. Containers would inherit that, and not a handler that does nothing.
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM):
        if signal.getsignal(number) == signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, lambda: None)
    return requested


class _JsonLines(logging.Formatter):
    """Formats the cluster's own log as lines of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            **{name: str(getattr(record, name)) for name in _LOG_FIELDS if hasattr(record, name)},
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        encodable = {name: text.encode(errors="backslashreplace").decode() for name, text in entry.items()}
        return json.encode(encodable).decode()
