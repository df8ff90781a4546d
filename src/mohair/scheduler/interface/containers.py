"""The calls that tell the scheduler of asks, and of the containers that it has granted."""

from collections.abc import Iterable, Sequence

from mohair.model.ids import NodeId
from mohair.model.requests import Ask
from mohair.model.resources import Resource
from mohair.model.tracking import RunningContainer
from mohair.scheduler import recovery
from mohair.scheduler.admission import check_volume
from mohair.scheduler.allocator import starvation
from mohair.scheduler.interface.nodes import Nodes
from mohair.scheduler.state import Assignment, Peers, SchedulerApp, SchedulerNode

_MAX_KINDS = 64  # A master may give every ask a priority of its own.


class Containers(Nodes):
    """Applications ask, and their containers change and end."""

    def check(self, app: SchedulerApp, asks: Sequence[Ask]) -> list[Ask]:
        """Make asks ready for `update`. Refuses all of them if one is invalid, or can never fit."""
        self.refresh_limits()
        return self._admission.check_asks(app, asks)

    def check_volume(self, app: SchedulerApp, asks: Sequence[Ask], blacklisted: Sequence[str], max_rows: int) -> None:
        check_volume(app, asks, blacklisted, max_rows)

    def rounded(self, app: SchedulerApp, size: Resource) -> Resource:
        """The size that a worker's container would be granted as. Raises as `check` does."""
        return self.tree.sizing.normalize(size, app.queue.spec, self.policy.rounds_past_queue_maximum)

    def update(self, app: SchedulerApp, asks: Iterable[Ask]) -> None:
        was_asking, newcomers = bool(app.asks), self._cache.newcomers
        self._accounting.update(app, asks)
        if not was_asking:
            self._cache.remember_newcomers(newcomers, app)
        if self.avoidance.until_ms:
            self.avoidance.apply(app)
        if app.asks and not was_asking:
            self._backfill.end_outranked(app)

    def set_daemons(self, app: SchedulerApp, allocation_ids: Iterable[int]) -> None:
        """Say that a job has an ask for each role, and which of those stay until it ends. It must have none yet."""
        app.daemons = frozenset(allocation_ids)

    def update_blacklist(self, app: SchedulerApp, added: Iterable[str], removed: Iterable[str]) -> None:
        self.avoidance.update_blacklist(app, added, removed)
        self.opportunistic.request_serving()

    def ask_for_master(self, app: SchedulerApp) -> None:
        self._accounting.ask_for_master(app)
        self.avoidance.apply(app)
        self._backfill.end_outranked(app)

    def withdraw(self, app: SchedulerApp) -> None:
        """Forget all that an application asked for. What it holds stays charged."""
        self._accounting.withdraw(app)
        self.opportunistic.withdraw(app)
        if wanted := self._increases.wanted:
            self._increases.wanted = {each: size for each, size in wanted.items() if each.app is not app}

    def adopt(
        self, app: SchedulerApp, node_id: NodeId, container: RunningContainer, for_master: bool, gang: Peers | None
    ) -> Assignment:
        """Take back a container that a node reports from a previous manager. No limit is tested."""
        node = self.tree.nodes[node_id]
        return recovery.adopt(self._accounting, self.opportunistic, app, node, container, for_master, gang)

    def requeue_gangs(self, apps: Iterable[SchedulerApp]) -> None:
        """Have these applications' gangs wait afresh, in this order."""
        recovery.requeue_gangs(self._accounting, apps)

    def grow(self, assignment: Assignment, size: Resource) -> None:
        """Ask for a container to grow. This replaces an earlier request, so its present size cancels one."""
        self._increases.wanted.pop(assignment, None)
        if size != assignment.size:
            self._increases.wanted[assignment] = size
            self._cache.request_search()

    def promote(self, assignment: Assignment) -> None:
        """Ask for an opportunistic container to become guaranteed."""
        self._increases.wanted[assignment] = assignment.size
        self._cache.request_search()

    def demote(self, assignment: Assignment) -> None:
        self.release(assignment, has_finished=False)
        self.opportunistic.demote(assignment)

    def resize(self, assignment: Assignment, size: Resource) -> None:
        """Change a size at once, in place of any change that waits. Only an opportunistic container may grow so."""
        self._increases.wanted.pop(assignment, None)
        self.opportunistic.reconsider(assignment.node)
        if assignment.is_opportunistic:
            assignment.size = size
            return
        self._accounting.resize(assignment, size)
        if assignment.node.full_capacity:
            self.drain_node(assignment.node.id)

    def is_growing(self, app: SchedulerApp) -> bool:
        return any(assignment.app is app for assignment in self._increases.wanted)

    def release(self, assignment: Assignment, has_finished: bool = True) -> None:
        """Free a container's room. It `has_finished` if its work is done, and it was not taken or given back."""
        if self._increases.wanted:
            self._increases.wanted.pop(assignment, None)
        if assignment.node.opportunistic and self.opportunistic.release(assignment):
            return
        self._accounting.release(assignment)
        if has_finished and assignment.app_partition.leaf.by_user:
            self._note_finished(assignment)
        if assignment.node.full_capacity:
            self.drain_node(assignment.node.id)

    def release_finished(self, assignments: Sequence[Assignment]) -> None:
        """Release containers whose work is done. Where nothing depends on each one's end, they go together."""
        is_plain = len(assignments) > 1 and not (self._increases.wanted or self.policy.reserves_for_starving)
        if is_plain and not [
            each for each in assignments if each.ask.for_master or each.node.opportunistic or each.node.full_capacity
        ]:
            self._accounting.release_workers(assignments)
        else:
            for assignment in assignments:
                self.release(assignment)

    def relocate(self, assignment: Assignment, node: SchedulerNode) -> Assignment | None:
        """Move a new grant to a node that its application has just released, unless anyone else has a claim there."""
        partition = assignment.app_partition.partition
        is_open = self.tree.nodes.get(node.id) is node and node.label == partition.label and not node.cordoned
        is_claimed, ask = node.reservation or partition.gang_reservations, assignment.ask
        is_as_good = not (ask.preferred or ask.closed or ask.rule) and ask.permits(node)
        if not is_open or is_claimed or not is_as_good or not self.tree.sizing.fits(assignment.size, node.free):
            return None
        self.release(assignment, has_finished=False)
        moved = self._accounting.charge_node(assignment.ask, node, assignment.app_partition, None)
        self._accounting.charge_app(moved)
        return moved

    def _note_finished(self, assignment: Assignment) -> None:
        """Learn that containers like this one end by themselves, which a starvation reservation goes by."""
        app, ask = assignment.app, assignment.ask
        if ask.stays:
            return
        if ask.kind not in app.finished_kinds and len(app.finished_kinds) < _MAX_KINDS:
            app.finished_kinds |= {ask.kind}
        reservation = assignment.app_partition.partition.gang_reservation
        if reservation and reservation.gang.is_single:
            starvation.follow_release(self._accounting, reservation, assignment.node)
