"""The base of an index of waiting applications that is brought up to date only when it is read."""

from collections.abc import Iterable
from typing import Any

from mohair.scheduler.state import AppPartition


class Tracker:
    """Has something `filed` for some of the waiting applications, and is told by `SearchCache` which have changed.

    So a round of preemption costs what has changed since the last, and not what waits.
    """

    def __init__(self) -> None:
        self.filed: dict[AppPartition, Any] = {}
        self._changed: dict[AppPartition, None] = {}

    def note_change(self, app_part: AppPartition) -> None:
        if app_part.pending_mib or app_part in self.filed:
            self._changed[app_part] = None
        else:
            self._changed.pop(app_part, None)

    def take_changed(self) -> Iterable[AppPartition]:
        changed, self._changed = self._changed, {}
        return changed
