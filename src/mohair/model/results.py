"""The names of a job's results, and what is asked of the nodes that keep them."""

import re
from collections.abc import Collection
from typing import Self

from msgspec import Struct

from mohair.model.ids import ContainerId, NodeId

# What tools make for their own use, and is not kept.
CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")

PARENT = "parent-directory"  # Among results, what an instance wrote in `..`.

_NAME = re.compile(r"([^/\0]+)-([0-9]{1,9})\.try-([1-9][0-9]{0,8})(\.sole)?")


class Try(Struct, frozen=True, gc=False):
    """One try of an instance, counted from 1. Its results are in a directory of this name, such as `main-0.try-1`.

    The name says whether it `is_sole`, the job's only instance, so that results can be laid out with no other record.
    """

    role: str
    rank: int
    number: int
    is_sole: bool = False

    def __str__(self) -> str:
        return f"{self.role}-{self.rank}.try-{self.number}{'.sole' if self.is_sole else ''}"

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """Read a directory's name, or return None if it is not a try's."""
        match = _NAME.fullmatch(name)
        return cls(match[1], int(match[2]), int(match[3]), bool(match[4])) if match else None


def tar_name(which: Try) -> str:
    """The name of the file in which a script, for want of a runner, leaves its results among its container's logs."""
    return f"results.{which}.tar"


def try_of_tar(name: str) -> Try | None:
    """Whose results a log file holds, if it is one that `tar_name` names."""
    return Try.parse(name[8:-4]) if name.startswith("results.") and name.endswith(".tar") else None


class ResultsRequest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A request to one `node` about a job's results.

    The manager sets `owner` when it no longer knows the job, and the node then serves only that user's.
    """

    node: NodeId
    owner: str | None = None


class ListResults(ResultsRequest, frozen=True, kw_only=True, omit_defaults=True):
    """Asks for `NodeResults`, as soon as the job has no container on the node or `wait_ms` have passed."""

    wait_ms: int = 0


class NodeResults(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one node keeps of a job. Nodes that share a `store` give the same answer, which covers all of `nodes`.

    `tries` counts those that left anything, and `ended` are the containers whose results will not change. More are
    `in_logs` if scripts ran there before the node was upgraded.
    """

    store: str
    nodes: tuple[NodeId, ...] = ()
    tries: int = 0
    size_bytes: int = 0
    expires_ms: int = 0
    ended: tuple[ContainerId, ...] = ()
    is_running: bool = False
    in_logs: bool = False


class ReadResults(ResultsRequest, frozen=True, kw_only=True, omit_defaults=True):
    """Asks for the piece of that `number` in a tar of CONTAINER/TRY/PATH. The last piece is empty.

    Piece 0 begins a `stream`, under a name that the caller has made up, and the latest piece may be asked for again.
    The tar has `only` these paths of each try and what leads to them, or with None all. Unless it is `with_data`,
    it is a listing: its files are empty, and each has its size in place of its owner's number. It may be kept to the
    tries in one `container`, or of one `rank`.
    """

    stream: str
    number: int
    only: tuple[bytes, ...] | None = None
    with_data: bool = True
    container: ContainerId | None = None
    rank: int | None = None


class DeleteResults(ResultsRequest, frozen=True, kw_only=True, omit_defaults=True):
    """Deletes the results of these containers, which have ended."""

    containers: tuple[ContainerId, ...]


TOP_NAMES = "/"  # In place of any paths, it selects what is at the top of a try's results, and nothing deeper.


def is_selected(path: str, only: Collection[str] | None) -> bool:
    """Say whether a path within a try's results is one of `only`, lies under one, or leads to one."""
    if only is not None and TOP_NAMES in only:
        return "/" not in path
    return only is None or any(f"{path}/".startswith(f"{each}/") or each.startswith(f"{path}/") for each in only)
