"""The parts of an explanation that take a pass over the cluster, which a large one keeps for a moment."""

from collections.abc import Callable
from typing import Any, TypeVar

from mohair.scheduler.accounting import Accounting
from mohair.scheduler.allocator.locality import may_go_anywhere
from mohair.scheduler.state import PendingAsk

T = TypeVar("T")

LARGE = 20_000  # Nodes times applications.
KEPT_MS = 2000


class Recent:
    """Keeps values whatever changes meanwhile, since a busy cluster changes at every step. No decision may use them."""

    def __init__(self, accounting: Accounting) -> None:
        self._accounting = accounting
        self._values: dict[object, Any] = {}
        self._since_ms = 0

    def get(self, key: object, compute: Callable[[], T]) -> T:
        """The value of `compute`, which on a large cluster may be up to `KEPT_MS` old."""
        tree, now_ms = self._accounting.tree, self._accounting.now_ms
        if not self._since_ms <= now_ms < self._since_ms + KEPT_MS:
            self._values, self._since_ms = {}, now_ms
        if len(tree.nodes) * tree.root.applications < LARGE:
            return compute()
        if key not in self._values:
            self._values[key] = compute()
        value: T = self._values[key]
        return value

    def kind_of(self, ask: PendingAsk) -> object:
        """A key that is the same for the asks that could use the same nodes, if those were idle."""
        app, partition = ask.app_partition.app, ask.app_partition.partition
        if ask.closed or ask.rule or ask.avoided or app.blacklist or not may_go_anywhere(self._accounting, ask):
            return ask
        user = app.user if partition.only_users else ""
        headroom = ask.for_master and (app.worker_headroom, app.label == app.master_label)
        return partition, ask.size, ask.gpu_model, ask.has_image, user, headroom
