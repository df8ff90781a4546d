"""Removes the directories of what has ended: at once, or after `delete.debug-delay-sec`."""

import asyncio
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mohair.system.files import remove_tree, replace_private

_LONGEST_PAUSE_S = 60.0


class Deletion:
    """One node's removals. `delay_ms` is None for never. Every method but `run` blocks.

    Each removal that waits is a file in `directory`, which lists its paths and whose time is when it was asked for.
    """

    def __init__(self, directory: Path, delay_ms: int | None) -> None:
        self.is_delayed = delay_ms != 0
        self._directory = directory
        self._delay_s = float("inf") if delay_ms is None else delay_ms / 1000

    def remove(self, name: object, paths: Iterable[Path]) -> None:
        """Remove the paths of the container or application of this name. On a full disk that is not put off."""
        paths = list(paths)
        if self.is_delayed:
            with suppress(OSError):
                self._directory.mkdir(0o700, exist_ok=True)
                listed = json.dumps({"version": 1, "paths": [str(path) for path in paths]})
                replace_private(self._directory / str(name), listed.encode())
                return
        for path in paths:
            remove_tree(path)

    def waiting(self) -> set[str]:
        """Return the names whose paths are still kept."""
        return {path.name for path in self._directory.glob("*")}

    async def run(self) -> None:
        """Carry out each removal when it is due, an earlier agent's too."""
        while True:
            pause_s = await asyncio.to_thread(self._remove_due)
            if not self.is_delayed:
                return
            await asyncio.sleep(pause_s)

    def _remove_due(self) -> float:
        """Return the time until the next one can be due."""
        pause_s = min(self._delay_s, _LONGEST_PAUSE_S)
        for entry in self._directory.glob("*"):
            with suppress(OSError):
                if (left_s := entry.stat().st_mtime + self._delay_s - time.time()) > 0:
                    pause_s = min(pause_s, left_s)
                    continue
                with suppress(ValueError, KeyError):  # What a damaged file listed goes at the agent's next start.
                    for path in json.loads(entry.read_bytes())["paths"]:
                        remove_tree(Path(path))
                entry.unlink()
        return pause_s
