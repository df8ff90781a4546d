"""One of a job's inputs as the node has it: a file or a folder, and perhaps the changes that bring that up to date."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from mohair.model.jobs import CHANGED_PATHS, CHANGED_TREE


class Source:
    """Says where the node has each part of an input. A path is relative to the input, whose own is empty.

    `changed` are the paths that `changes` removes or replaces, with all that is under them.
    """

    def __init__(self, original: str, changes: str = "") -> None:
        self.original, self.changes = original, changes
        self.changed = set(os.fsdecode(Path(changes, CHANGED_PATHS).read_bytes()).split("\0")[:-1] if changes else ())
        self._changed_in: dict[str, set[str]] = {}
        for path in self.changed:
            parent, _, name = path.rpartition("/")
            self._changed_in.setdefault(parent, set()).add(name)

    def place_of(self, path: str) -> str:
        """Return where something is, if the input has it."""
        if path in self.changed or is_under(path, self.changed):
            return f"{self.changes}/{CHANGED_TREE}/{path}"
        return f"{self.original}/{path}" if path else self.original

    def has(self, path: str) -> bool:
        return os.path.lexists(self.place_of(path))

    def entries(self, path: str, place: str) -> list[tuple[str, str]]:
        """Return the name and the place of each entry of a directory."""
        changed, prefix = self._changed_in.get(path, ()), path and f"{path}/"
        found = [(name, f"{place}/{name}") for name in os.listdir(place) if name not in changed]
        return found + [(name, self.place_of(prefix + name)) for name in changed if self.has(prefix + name)]


def is_under(path: str, directories: Collection[str]) -> bool:
    while directories and (path := path.rpartition("/")[0]):
        if path in directories:
            return True
    return False


def outermost(paths: Iterable[str]) -> list[str]:
    every = set(paths)
    return [path for path in every if not is_under(path, every)]
