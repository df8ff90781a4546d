"""The kinds of container that one leaf's applications wait for, which are few however long its backlog is."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from mohair.model.resources import Resource

if TYPE_CHECKING:
    from mohair.scheduler.state import PendingAsk


class Want(NamedTuple):
    """A `timed` one's application has declared its length."""

    size: Resource
    for_master: bool
    in_gang: bool
    timed: bool


class AskIndex:
    """Demands are filed only when the kinds are asked for, so a leaf with no backlog pays next to nothing."""

    def __init__(self) -> None:
        self._kinds: dict[Want, dict[PendingAsk, None]] = {}
        self._filed: dict[PendingAsk, Want] = {}
        self._unfiled: dict[PendingAsk, None] = {}

    def note(self, demand: PendingAsk) -> None:
        """It waits, and may have a new size."""
        self._unfiled[demand] = None

    def forget(self, demand: PendingAsk) -> None:
        self._unfiled.pop(demand, None)
        self._unfile(demand)

    def kinds(self) -> dict[Want, dict[PendingAsk, None]]:
        for demand in self._unfiled:
            self._unfile(demand)
            want = Want(
                demand.size, demand.for_master, bool(demand.key.gang), bool(demand.app_partition.app.timeout_ms)
            )
            self._filed[demand] = want
            self._kinds.setdefault(want, {})[demand] = None
        self._unfiled.clear()
        return self._kinds

    def _unfile(self, demand: PendingAsk) -> None:
        if demand in self._filed:
            want = self._filed.pop(demand)
            alike = self._kinds[want]
            del alike[demand]
            if not alike:
                del self._kinds[want]
