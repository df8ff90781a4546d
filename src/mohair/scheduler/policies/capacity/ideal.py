"""Works out each queue's ideal share of a partition, and from that how much it is to lose in one round.

The arithmetic is that of Hadoop 3.5.0's PreemptableResourceCalculator. Its rounding decides where preemption stops.
"""

import heapq
from collections.abc import Callable, Iterator
from typing import cast

from mohair.model.queues import CapacityPreemption, CapacityQueue, as_amounts, as_resource
from mohair.model.resources import NOTHING, Resource, component_min, excess
from mohair.scheduler.floats import f32
from mohair.scheduler.policies.capacity.asked import Asked
from mohair.scheduler.policies.capacity.calculator import Calculator
from mohair.scheduler.state import AppPartition, QueuePartition

UserLimit = Callable[[AppPartition], Resource]

_MANY_USERS = 16


def is_preemptable(queue: QueuePartition) -> bool:
    return cast(CapacityQueue, queue.spec).preemptable


class Demand:
    """What one queue has and wants at the start of a round, and what `divide` has last decided for it."""

    def __init__(self, queue: QueuePartition, calculator: Calculator, user_limit: UserLimit, asked: Asked) -> None:
        self.queue = queue
        self.children = [Demand(child, calculator, user_limit, asked) for child in queue.children]
        self.used, self.guarantee, self.maximum = map(calculator.counted, (queue.used, queue.guarantee, queue.maximum))
        extra = calculator.greater(self.used - self.guarantee, NOTHING)
        if queue.spec.leaf:
            self.pending, self.unreserved = map(calculator.counted, _pending(queue, user_limit, asked))
            takeable = extra if is_preemptable(queue) else NOTHING
        else:
            self.pending = sum((child.pending for child in self.children), NOTHING)
            self.unreserved = sum((child.unreserved for child in self.children), NOTHING)
            takeable = calculator.lesser(sum((child.takeable for child in self.children), NOTHING), extra)
        self.takeable: Resource = takeable  # The part of its use over the guarantee that may be preempted.
        self.safe = extra - takeable if calculator.is_less(takeable, extra) else NOTHING
        self.ideal = self.guarantee
        self.is_wanting = False  # Whether it uses and wants more than it was assured of.
        self.surplus = NOTHING  # Its use over its ideal, scaled down to what a round may take.

    def leaves(self) -> Iterator["Demand"]:
        if self.queue.spec.leaf:
            yield self
        for child in self.children:
            yield from child.leaves()

    def accept(self, offer: Resource, calculator: Calculator, balancing: bool) -> Resource:
        """Add to its ideal what it can use of an offer, and return that.

        Unless `balancing`, a leaf takes no more than its guarantee, or what it already has.
        """
        wanted = calculator.lesser(offer, self.used + self.unreserved - self.ideal)
        taken = component_min(excess(self.maximum, self.ideal), wanted)
        if not balancing and not self.children:
            most = calculator.greater(self.used, self.guarantee) - self.ideal
            taken = calculator.lesser(taken, calculator.greater(most, NOTHING))
        taken = component_min(excess(taken, NOTHING), offer)
        self.ideal += taken
        return taken


def _pending(leaf: QueuePartition, user_limit: UserLimit, asked: Asked) -> tuple[Resource, Resource]:
    """What a leaf's users wait for, as far as their limits would let them have it; and that less the reservations.

    Among many users it stops at twice the cluster, beyond which more makes no difference.
    """
    nodes, pending, unreserved = leaf.partition.nodes, NOTHING, NOTHING
    for count, theirs in enumerate(asked.in_leaf(leaf)):
        if count >= _MANY_USERS and nodes.sizing.shares(unreserved, nodes.capacity)[0] > 2:
            break
        room = excess(user_limit(theirs.apps[0][1]), theirs.user.used)
        pending += component_min(room, theirs.asked)
        unreserved += component_min(room, theirs.unreserved)
    return pending, unreserved


def is_past_dead_zone(leaf: QueuePartition, settings: CapacityPreemption, calculator: Calculator) -> bool:
    """Whether a leaf is far enough over its guarantee to lose anything to another."""
    return is_preemptable(leaf) and calculator.is_less(leaf.guarantee.scaled(1 + settings.dead_zone), leaf.used)


def divide(parent: Demand, budget: Resource, dominant: bool, balancing: bool) -> None:
    """Set the ideal and the surplus of every queue under a parent. Siblings' surpluses sum to at most `budget`."""
    calculator, children = Calculator(parent.ideal, dominant), parent.children
    guaranteed = [child for child in children if calculator.is_positive(child.guarantee)]
    others = [child for child in children if not calculator.is_positive(child.guarantee)]
    for child in others:
        child.ideal = NOTHING
    spare = _share_out(guaranteed, parent.ideal, calculator, balancing)
    if others and calculator.is_positive(spare):
        _share_out(others, spare, calculator, balancing)
    over = sum((each.used - each.ideal for each in children if calculator.is_less(each.ideal, each.used)), NOTHING)
    scale = calculator.ratio(budget, over) if calculator.is_less(budget, over) else 1
    for child in children:
        kept = calculator.greater(calculator.lesser(child.used + child.pending, child.guarantee), child.ideal)
        child.surplus = _scaled(child.used - kept, scale) if calculator.is_less(kept, child.used) else NOTHING
        if child.children:
            divide(child, budget, dominant, balancing)


def _scaled(surplus: Resource, scale: float) -> Resource:
    """Scale a surplus down, but not to less than one GPU, which Hadoop would never take back."""
    named = tuple((name, max(int(amount * scale), 1)) for name, amount in surplus.named if amount > 0)
    return Resource(int(surplus.memory_mib * scale), int(surplus.vcores * scale), named)


def _share_out(queues: list[Demand], spare: Resource, calculator: Calculator, balancing: bool) -> Resource:
    """Assure each queue of its use up to its guarantee, offer the rest to the neediest, and return what is left."""

    def need(at: int) -> tuple[tuple[bool, int, float], int]:
        ratio = calculator.ratio(queues[at].ideal, queues[at].guarantee)
        return (ratio >= 1, -queues[at].queue.figures.priority, ratio), at

    wanting, guarantees = [], NOTHING
    for at, queue in enumerate(queues):
        is_over = calculator.is_less(queue.guarantee, queue.used)
        queue.ideal = component_min(queue.guarantee, queue.used) + queue.safe if is_over else queue.used
        spare -= queue.ideal
        if calculator.is_less(queue.ideal, queue.used + queue.pending):
            queue.is_wanting = True
            wanting.append(need(at))
            guarantees += queue.guarantee
    heapq.heapify(wanting)
    while wanting and calculator.is_positive(spare):
        whole, among, count, least = spare, guarantees, len(wanting), wanting[0][0]
        neediest = []
        while wanting and wanting[0][0] == least:
            neediest.append(heapq.heappop(wanting)[1])
        for at in neediest:
            queue = queues[at]
            offer = component_min(_part(whole, queue.guarantee, among, count, calculator), spare)
            taken = queue.accept(offer, calculator, balancing)
            if calculator.is_positive(taken):
                heapq.heappush(wanting, need(at))
            else:
                guarantees -= queue.guarantee
            spare = excess(spare - taken, NOTHING)
    return spare


def _part(whole: Resource, own: Resource, among: Resource, count: int, calculator: Calculator) -> Resource:
    """A queue's part of each resource, in proportion to its guarantee among those of `count` queues.

    A resource of which it is guaranteed none goes by its memory, and one that none is guaranteed goes evenly.
    """
    owns, totals = as_amounts(own), as_amounts(among)

    def fraction(name: str) -> float:
        if not totals.get(name):
            return 1 / count
        return owns[name] / totals[name] if owns.get(name) else own.memory_mib / (among.memory_mib or 1)

    amounts = as_amounts(whole).items()
    return as_resource({name: calculator.round_up(amount * f32(fraction(name))) for name, amount in amounts})
