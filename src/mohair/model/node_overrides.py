"""What operators have decided about nodes. It outlives both the nodes and the manager.

A node is named by its host, which means every node there, or by its host and port.
"""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct

from mohair.model.ids import NodeId

T = TypeVar("T")


class Drain(Struct, frozen=True, omit_defaults=True):
    """The node gets no new work, and is decommissioned when its work is done, or else after `timeout_ms`.

    One that is `listed` came from the files of hosts, and goes when they no longer name it.
    """

    began_ms: int
    timeout_ms: int | None
    reason: str = ""
    listed: bool = False


class NodeOverrides(Struct, frozen=True, kw_only=True):
    """`labels` says of each whether it is exclusive. One that is `assigned` replaces the node's own."""

    version: int = 1
    labels: dict[str, bool] = {}
    assigned: dict[str, str] = {}
    drains: dict[str, Drain] = {}


class HostLists(Struct, frozen=True):
    """Hadoop's files of hosts. With no `included`, all are. An `excluded` one may have a timeout of its own."""

    included: frozenset[str] = frozenset()
    excluded: dict[str, int | None] = {}


def canonical(name: str) -> str:
    """No name is looked up, but a machine's two names for itself are one."""
    host, colon, port = name.strip().lower().partition(":")
    return f"{'127.0.0.1' if host == 'localhost' else host}{colon}{port}"


def names_of(node: NodeId) -> tuple[str, str]:
    """The narrower first."""
    return canonical(str(node)), canonical(node.host)


def entry_for(entries: Mapping[str, T], node: NodeId) -> T | None:
    return next((entries[name] for name in names_of(node) if name in entries), None) if entries else None
