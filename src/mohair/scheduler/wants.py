"""The kinds of container that one leaf's applications wait for, which are few however long its backlog is."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from mohair.model.resources import Resource

if TYPE_CHECKING:
    from mohair.scheduler.books import Seat


class Want(NamedTuple):
    """A `timed` one's application has declared its length."""

    size: Resource
    for_master: bool
    in_gang: bool
    timed: bool


class Wants:
    """Seats are filed only when the kinds are asked for, so a leaf with no backlog pays nothing."""

    def __init__(self) -> None:
        self._seats: dict[Want, dict[Seat, None]] = {}
        self._filed: dict[Seat, list[Want]] = {}
        self._unfiled: dict[Seat, None] = {}

    def note(self, seat: Seat) -> None:
        """What it waits for may have changed."""
        self._unfiled[seat] = None

    def forget(self, seat: Seat) -> None:
        self._unfiled.pop(seat, None)
        self._refile(seat, [])

    def kinds(self) -> dict[Want, dict[Seat, None]]:
        for seat in self._unfiled:
            timed = bool(seat.claimant.timeout_ms)
            demands = seat.demands + [demand for gang in seat.gangs.values() for demand, _ in gang.members]
            self._refile(seat, [*{Want(d.size, d.for_master, bool(d.key.gang), timed): None for d in demands}])
        self._unfiled.clear()
        return self._seats

    def _refile(self, seat: Seat, wants: list[Want]) -> None:
        if wants == self._filed.get(seat, []):
            return
        for want in self._filed.pop(seat, []):
            del self._seats[want][seat]
            if not self._seats[want]:
                del self._seats[want]
        for want in wants:
            self._seats.setdefault(want, {})[seat] = None
        if wants:
            self._filed[seat] = wants
