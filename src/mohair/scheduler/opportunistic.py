"""Grants opportunistic containers, which are charged to no queue and wait on their nodes until there is room.

One is granted at once on any node whose queue is not full, as `node_queue` describes that. The length of a node's queue
is worked out from what it has been granted, so it is right between heartbeats too. It may be longer, if masters start
containers in another order, and so a node that says it is full is believed.
"""

from collections import OrderedDict
from collections.abc import Iterable

from msgspec.structs import replace

from mohair.model.ids import NodeId
from mohair.model.records import NodeQueueStatus
from mohair.model.requests import ANYWHERE, Ask, ExecutionType
from mohair.model.resources import Resource
from mohair.model.units import count_of
from mohair.scheduler.accounting import Accounting
from mohair.scheduler.state import Assignment, PendingAsk, SchedulerApp, SchedulerNode

_NODES_COMPARED = 10  # As on Hadoop. It bounds the cost of a grant.


class Opportunistic:
    """`asking` has the applications with such asks, in the order in which they are next served.

    `open` has at least the nodes whose queues are not full. One is dropped when it is found to be, until anything on it
    ends or shrinks. The search begins at the front, and the nodes that it passes over go to the back.
    """

    def __init__(self, accounting: Accounting) -> None:
        self.asking: dict[SchedulerApp, None] = {}
        self.open: OrderedDict[SchedulerNode, None] = OrderedDict()
        self.is_due = False
        self._accounting = accounting

    def update(self, app: SchedulerApp, rows: Iterable[Ask]) -> None:
        """Merge the rows of an allocate call into the application's opportunistic asks."""
        asks = app.opportunistic_asks
        for row in rows:
            app_part = self._accounting.app_partition(app, row.label)
            ask = asks[row.key] = asks.get(row.key) or PendingAsk(row.key, row.size, app_part)
            if row.location == ANYWHERE:
                ask.size, ask.count, ask.app_partition = row.size, max(row.count, 0), app_part
            ask.locate(row)
            if not ask.count and not ask.preferred:
                del asks[row.key]
        self.asking[app] = None
        self.request_serving()

    def request_serving(self) -> None:
        """Have the scheduler's next `place` call `serve`, if anyone asks."""
        if self.asking:
            self.is_due = True
            self._accounting.cache.request_search()

    def withdraw(self, app: SchedulerApp) -> None:
        app.opportunistic_asks.clear()
        self.asking.pop(app, None)

    def take_status(self, node_id: NodeId, status: NodeQueueStatus) -> None:
        """Take in what a node says of its queue."""
        node, said = self._accounting.tree.nodes.get(node_id), (status.limit, status.queued >= status.limit)
        if node and (node.queue_limit, node.says_queue_is_full) != said:
            node.queue_limit, node.says_queue_is_full = said
            self.reconsider(node)

    def reconsider(self, node: SchedulerNode) -> None:
        """Note that a node may now take one that it could not before."""
        if node.queue_limit:
            self.open[node] = None
            self.request_serving()

    def serve(self) -> list[Assignment]:
        """Grant all that the nodes can queue, one to each application in turn."""
        self.is_due, granted = False, []
        left = {app: [ask for _, ask in sorted(app.opportunistic_asks.items(), reverse=True)] for app in self.asking}
        while left and self.open:
            for app, asks in list(left.items()):
                while asks and not (asks[-1].count and (node := self._choose_node(asks[-1]))):
                    asks.pop()
                if asks and node:
                    granted.append(self._grant(asks[-1], node))
                    self.asking[app] = self.asking.pop(app)
                else:
                    del left[app]
        self.asking = {app: None for app in self.asking if app.opportunistic_asks}
        return granted

    def occupy(self, ask: PendingAsk, node: SchedulerNode) -> Assignment:
        assignment = self._accounting.new_assignment(ask, node)
        self._add(assignment)
        return assignment

    def release(self, assignment: Assignment) -> bool:
        """Take in the end of a container of either type, and return whether it was opportunistic."""
        self.reconsider(assignment.node)
        if is_opportunistic := assignment.is_opportunistic:
            del assignment.node.opportunistic[assignment]
            self._count_tags(assignment, -1)
        return is_opportunistic

    def promote(self, assignment: Assignment) -> None:
        """Make a container guaranteed, and charge for it. The caller has tested the limits."""
        self.release(assignment)
        _retype(assignment, ExecutionType.GUARANTEED)
        self._accounting.restore(assignment)

    def demote(self, assignment: Assignment) -> None:
        """Make opportunistic a container whose room has been released."""
        _retype(assignment, ExecutionType.OPPORTUNISTIC)
        assignment.gang = None
        self._add(assignment)

    def explain(self, app: SchedulerApp) -> str:
        if not (ask := next((each for each in app.opportunistic_asks.values() if each.count), None)):
            return ""
        nodes = [node for node in self._accounting.tree.nodes.values() if node.queue_limit]
        if not nodes:
            cause = "no node takes any, since none has a yarn.nodemanager.opportunistic-containers-max-queue-length"
        elif any(_may_go(ask, node) for node in nodes):
            cause = "the queue of every node that could have one is full"
        else:
            cause = "no node that takes them is large enough, in use, and among those that it asks for"
        return f"Waiting for {count_of(ask.count, 'opportunistic container')} of {ask.size}: {cause}."

    def _add(self, assignment: Assignment) -> None:
        assignment.node.opportunistic[assignment] = None
        self._count_tags(assignment, 1)

    def _count_tags(self, assignment: Assignment, sign: int) -> None:
        """Keep constraints true of a container that has been demoted, since it still runs."""
        if rule := assignment.ask.rule:
            self._accounting.tree.tags.count(assignment.app, assignment.node, rule.tags, sign)
            self._accounting.cache.invalidate()

    def _grant(self, ask: PendingAsk, node: SchedulerNode) -> Assignment:
        ask.count -= 1
        ask.note_grant_on(node)
        if not ask.count and not ask.preferred:
            del ask.app_partition.app.opportunistic_asks[ask.key]
        return self.occupy(ask, node)

    def _choose_node(self, ask: PendingAsk) -> SchedulerNode | None:
        """One of the nodes that it names, or else of its racks, or else any. It does not wait for a better one."""
        by_location = ask.app_partition.partition.nodes.by_location
        for is_rack in (False, True) if ask.preferred else ():
            places = [place for place in ask.preferred if place.startswith("/") == is_rack]
            if node := self._least_loaded(ask, (each for place in places for each in by_location.get(place, ()))):
                return node
        return self._least_loaded(ask, self.open)

    def _least_loaded(self, ask: PendingAsk, nodes: Iterable[SchedulerNode]) -> SchedulerNode | None:
        """The first of the nodes that could start the container now, or else the shortest of the first few queues."""
        lengths: dict[SchedulerNode, int] = {}
        full: dict[SchedulerNode, None] = {}
        for node in nodes:
            if node not in self.open or not _may_go(ask, node):
                continue
            queued, room = queue_of(node)
            if queued >= node.queue_limit or node.says_queue_is_full:
                full[node] = None
                continue
            lengths[node] = queued + int(not ask.size.fits_in(room) or queued > 0)
            if not lengths[node] or len(lengths) == _NODES_COMPARED:
                break
        for node in full:
            del self.open[node]
        for node, length in lengths.items():
            if length:
                self.open.move_to_end(node)
        return min(lengths, key=lengths.__getitem__, default=None)


def queue_of(node: SchedulerNode) -> tuple[int, Resource]:
    """How many of a node's opportunistic containers have no room yet, and the room that the others leave."""
    room, queued = node.free, len(node.opportunistic)
    for assignment in node.opportunistic:
        if not assignment.size.fits_in(room):
            break
        room, queued = room - assignment.size, queued - 1
    return queued, room


def _may_go(ask: PendingAsk, node: SchedulerNode) -> bool:
    is_in_partition = node.label == ask.app_partition.partition.label
    return is_in_partition and not node.is_closed and ask.size.fits_in(node.capacity) and ask.permits(node)


def _retype(assignment: Assignment, execution_type: ExecutionType) -> None:
    """Give an assignment an ask of its own with this type, since the one that it has is shared."""
    ask = assignment.ask = assignment.ask.draft()
    ask.key = replace(ask.key, execution_type=execution_type)
