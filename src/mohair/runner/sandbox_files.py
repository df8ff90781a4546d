"""Counts and gives back what an instance has written in its sandbox's HOME and /tmp. Every call blocks.

It runs inside the sandbox, so whatever a job leaves there can lead it to nothing that the job could not reach itself.
"""

import math
import os
import time
from contextlib import suppress

from mohair.runner.disk_reserve import allocated_bytes, changed_since, files_in, is_cause, recent_s, remove_newest
from mohair.system.common import written_in

TMP = b"/sandbox-tmp"  # In a container's scratch directory. Its sandbox has this as /tmp and as /var/tmp.


def empty_directory(number: int, tmp: bytes = b"/tmp") -> bytes:
    """Return the path, in a sandbox's /tmp, of one of the empty directories that its image has elsewhere."""
    return b"%s/.mohair-%d" % (tmp, number)


class SandboxFiles:
    """A sandbox's `home`, which its user's other jobs write too. Make it before the runner gives up its rights.

    Call `begin` before each instance. `scratch_dir` is that of a job's container.
    """

    def __init__(self, home: bytes, scratch_dir: bytes = b"") -> None:
        self.home = home
        self._tmp = os.fsdecode(scratch_dir and scratch_dir + TMP)
        self._counters: int | None = None  # The runner's own, which have those of its ended children.
        with suppress(OSError):
            self._counters = os.open("/proc/self/io", os.O_RDONLY)
        self.begin()

    def begin(self) -> None:
        self._began_s, self._written_before_bytes = time.time(), self._all_written_bytes()

    def written_bytes(self) -> int:
        """Return what the instance has left. Of what is new in HOME, that is no more than it has written anywhere."""
        in_home = min(self._new_in_home_bytes(), self._all_written_bytes() - self._written_before_bytes)
        return in_home + sum(allocated_bytes(status) for _, status in files_in(self._tmp))

    def clear_tmp(self) -> None:
        for path, _ in files_in(self._tmp):
            with suppress(OSError):
                os.unlink(path)

    def give_back_home(self, lost_bytes: int) -> str:
        """Remove all of HOME's latest files, if it has most of what the disk has lost. Returns a sentence on that."""
        if not is_cause(self._new_in_home_bytes(), lost_bytes):
            return ""
        home = os.fsdecode(self.home)
        said = remove_newest(home, changed_since(home, recent_s(self._began_s)), math.inf)
        return said and f"{said} from its HOME"

    def _new_in_home_bytes(self) -> int:
        return sum(allocated_bytes(status) for _, status in changed_since(os.fsdecode(self.home), self._began_s))

    def _all_written_bytes(self) -> int:
        return 0 if self._counters is None else written_in(os.pread(self._counters, 4096, 0).decode())
