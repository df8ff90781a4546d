"""The names by which people refer to a queue: its path, with or without `root.`, or the last part of that."""

from collections.abc import Collection

ROOT = "root"


def full_path(name: str) -> str:
    """The path that starts at the root: `etl.daily` becomes `root.etl.daily`."""
    return name if name.partition(".")[0] == ROOT else f"{ROOT}.{name}"


def relative_path(path: str) -> str:
    """The path without the root: `root.etl.daily` becomes `etl.daily`."""
    return path.removeprefix(f"{ROOT}.")


def short_name(path: str) -> str:
    """The last part of a path: `root.etl.daily` becomes `daily`."""
    return path.rpartition(".")[2]


def parent_path(path: str) -> str:
    """The path of the queue above, which is empty for the root."""
    return path.rpartition(".")[0]


def names_beneath(name: str, paths: Collection[str]) -> frozenset[str]:
    """The names that the applications of a queue, and of those under it, may have for their queue.

    The history outlasts a queue, so the name need not be among the cluster's `paths`.
    """
    meant = resolve(name, paths)
    above = tuple(f"{path}." for path in meant)
    return frozenset([name, full_path(name), *meant, *(path for path in paths if path.startswith(above))])


def resolve(name: str, paths: Collection[str], by_short_name: bool = True) -> list[str]:
    """The paths that `name` may mean: the one that it spells, or else all whose last part it is.

    An empty list means that there is no such queue, and several paths that the name is ambiguous.
    """
    if (path := full_path(name)) in paths:
        return [path]
    return [path for path in paths if short_name(path) == name] if by_short_name else []
