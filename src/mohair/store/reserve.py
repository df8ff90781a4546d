"""A file that only takes up room, so that a manager has some to use when others have filled its disk. It blocks."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from mohair.model.units import MIB

_MOST_BYTES = 8 * MIB
_LARGEST_SHARE = 8  # It is no more than one part in this many of the disk.
_STEP_BYTES = MIB // 2  # Enough to start with. It goes in steps, since whatever filled the disk may take each one too.


class Reserve:
    """The reserve beside a database. Nothing is kept in it, so it may be missing or of any size."""

    def __init__(self, database: Path) -> None:
        self._path = Path(f"{database}-reserve")

    def fill(self) -> bool:
        """Bring it to its full size if the disk has room to spare, and say whether it has."""
        with suppress(OSError):
            disk = shutil.disk_usage(self._path.parent)
            size_bytes = min(_MOST_BYTES, disk.total // _LARGEST_SHARE)
            if disk.free < 2 * size_bytes:
                return False
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "ab") as file:
                if (missing := size_bytes - file.tell()) > 0:
                    if sys.platform == "linux":
                        os.posix_fallocate(file.fileno(), 0, size_bytes)
                    else:
                        file.write(bytes(missing))
            return True
        return False

    def spend(self, has_failed: bool = False) -> bool:
        """Give a part back to the disk if that is nearly full, and say whether any was.

        A write that `has_failed` has given back what it took, and may need more than is then free.
        """
        low_bytes = _MOST_BYTES if has_failed else _STEP_BYTES // 2
        with suppress(OSError):
            size_bytes = self._path.stat().st_size
            if size_bytes and shutil.disk_usage(self._path.parent).free < low_bytes:
                os.truncate(self._path, max(size_bytes - _STEP_BYTES, 0))
                return True
        return False
