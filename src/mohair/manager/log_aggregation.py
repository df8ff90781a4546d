"""How far the nodes have got with aggregating each application's logs, as their heartbeats say."""

from mohair.model.ids import ApplicationId, NodeId
from mohair.model.records import ApplicationReport
from mohair.system.common import now_ms

_REMEMBERED = 10_000
_TIME_OUT_MS = 600_000  # Hadoop's.


class AggregationStatuses:
    """The latest applications' statuses, in Hadoop's words. They are not saved, so a new manager knows none."""

    def __init__(self, is_enabled: bool = False) -> None:
        self._is_enabled = is_enabled
        self._statuses: dict[ApplicationId, dict[NodeId, str]] = {}

    def note(self, application: ApplicationId, node: NodeId, status: str) -> None:
        self._statuses.setdefault(application, {})[node] = status
        if len(self._statuses) > _REMEMBERED:
            del self._statuses[next(iter(self._statuses))]

    def of(self, report: ApplicationReport) -> str | None:
        """Return an application's status, or None if that is not known."""
        if not (by_node := self._statuses.get(report.id)) and not self._is_enabled:
            return "DISABLED"
        if not report.state.ended:
            return "NOT_START"
        if not by_node:
            return None
        if (statuses := set(by_node.values())) <= {"SUCCEEDED", "FAILED"}:
            return "FAILED" if "FAILED" in statuses else "SUCCEEDED"
        if now_ms() > report.finished_ms + _TIME_OUT_MS:
            return "TIME_OUT"
        return "RUNNING_WITH_FAILURE" if "FAILED" in statuses else "RUNNING"
