"""The scheduler's way in. Other packages change its state only through `Scheduler` and its public parts.

Its decisions are here, and the rest of its methods in `interface`.
"""

from mohair.model.settings import SchedulerSettings
from mohair.scheduler import configuring
from mohair.scheduler.interface.questions import Questions
from mohair.scheduler.policy import Policy
from mohair.scheduler.sizing import AMPLE, Sizing
from mohair.scheduler.state import Assignment


class Scheduler(Questions):
    """Decides which application gets room on which node.

    Tell it the time and what changed, then call `place`, which costs nothing unless that could help someone. While
    `paused` it places nothing, so that several asks can be made to compete. `wake_ms` is when `place` should be called
    although nothing has changed. `place` adds to `grown` the containers that it has made larger or promoted, each with
    its former size.
    """

    def check_settings(self, settings: SchedulerSettings) -> Policy:
        """Make the policy for a new queue file, changing nothing. Raises `InputError` if it cannot be taken now."""
        return configuring.next_policy(self.policy, settings)

    def reconfigure(self, settings: SchedulerSettings) -> None:
        """Switch to a new queue file. Raises `InputError`, having changed nothing, if it cannot be taken now."""
        policy = self.check_settings(settings)
        self._accounting.policy = policy
        self.tree.use_sizing(Sizing(settings))
        self.tree.set_queues(policy.root)
        self.set_labels(self._labels, ())
        if not self.tree.root.applications:
            for node in list(self.tree.nodes.values()):
                self.relabel_node(node.id, node.node_label)

    def place(self, limit: int = AMPLE) -> list[Assignment]:
        """Grant all that can be granted now, or stop soon after `limit` grants. The next call goes on from there."""
        cache, accounting = self._cache, self._accounting
        granted: list[Assignment] = []
        if self.paused or not self.tree.root.applications:
            return granted
        if not cache.limits_valid:
            self.refresh_limits()
        if cache.search_done:
            return granted
        # An increase within a queue's guarantee comes before new containers, and one beyond it after them.
        if growing := self._increases.wanted:
            self.grown += self._increases.serve(only_guaranteed=True)
        freed, accounting.freed = accounting.freed, {}
        is_final, is_first = True, True
        for search in self._searches.values():
            count = len(granted)
            is_final &= search.run(freed, granted, limit)
            # A user whose asks are met here may have been lowering others' limits under an earlier label.
            is_final &= is_first or len(granted) == count
            is_first = False
        if len(granted) >= limit:
            return granted
        if is_final:
            cache.remember_search()
        if growing:
            self.grown += self._increases.serve(only_guaranteed=False)
        for label in self.shared_labels:
            if label in self._searches:
                self._searches[label].lend(granted)
        if self.opportunistic.is_due:
            granted += self.opportunistic.serve()
        return granted

    def preempt(self) -> list[Assignment]:
        """Run one round of preemption, and return the assignments that the caller is to end."""
        self.refresh_limits()
        return self.preemption.round()
