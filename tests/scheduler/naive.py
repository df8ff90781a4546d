"""A scheduler whose search remembers nothing, as the oracle for the real one.

For every single grant it works the limits out again, sorts each queue's children afresh, tries every application and
scans every node. It shares with the real one what states the rules: the policies, the accounting, the packing of a
gang, and whom a gang's reservation keeps out. It reads none of the search's caches or indexes.
"""

from mohair.model.queues import NO_LABEL
from mohair.model.resources import NOTHING, Resource
from mohair.scheduler.accounting import TAGGED_GANG
from mohair.scheduler.allocator import worker_headroom
from mohair.scheduler.allocator.backfill import left_beside
from mohair.scheduler.allocator.locality import may_go_anywhere, nearby
from mohair.scheduler.allocator.placer import Placer
from mohair.scheduler.binpack import pack
from mohair.scheduler.sizing import AMPLE


class QueueFullError(Exception):
    """An ask exceeds its queue's room, and nobody after it in the leaf may pass."""


def place(scheduler):
    """What `Scheduler.place` should grant."""
    tree, accounting, granted = scheduler.tree, scheduler._accounting, []
    if not tree.root.applications:
        return granted
    scheduler.refresh_limits()  # Not only a cache: after a change to the nodes or the queues, gangs plan afresh.
    forget(scheduler)
    scheduler.grown += scheduler._increases.serve(only_guaranteed=True)
    # Every reserved node is looked at. Where several have room, the order in which they got it breaks the tie.
    reserved = [node for node in {**accounting.freed, **dict.fromkeys(tree.nodes.values())} if node.reservation]
    accounting.freed = {}
    for partition in tree.partitions.values():
        NaiveSearch(scheduler, partition, granted).run([node for node in reserved if node.label == partition.label])
    scheduler.grown += scheduler._increases.serve(only_guaranteed=False)
    for label in scheduler.shared_labels:
        if label in tree.partitions:
            NaiveSearch(scheduler, tree.partitions[label], granted).lend()
    return granted


def forget(scheduler):
    """Rebuild or drop whatever the shared code would otherwise remember."""
    scheduler._recompute_limits()
    scheduler.tree.cache.invalidate()
    scheduler.tree.cache.roomy.clear()
    for partition in scheduler.tree.partitions.values():
        partition.nodes._by_load = None
    for queue in scheduler.tree.queues.values():
        for app in queue.apps:
            scheduler._accounting.rebuild_pending(app)


def is_waiting(queue):
    return any(app_part.all_asks() for app_part in queue.all_apps())


class NaiveSearch:
    def __init__(self, scheduler, partition, granted):
        self.scheduler, self.partition, self.granted = scheduler, partition, granted
        self.accounting, self.backfill, self.policy = scheduler._accounting, scheduler._backfill, scheduler.policy
        self.sizing, self.root = scheduler.tree.sizing, scheduler.tree.root.partitions[partition.label]
        self.cursor, self.gave_way = 0, set()
        self.withheld, self.withheld_named = NOTHING, []

    def run(self, reserved):
        self.cursor, self.partition.first_slot = self.partition.first_slot, 0
        if self.root.pending_mib or self.partition.gang_reservation or self.partition.queue_gang_reservations:
            placer = Placer(self.accounting, self.backfill, self.partition)  # This step remembers nothing.
            placer.begin(self.granted, slot=self.cursor)
            placer.serve_preempted_for()
            self.cursor = placer._cursor
        for node in reserved:
            if node.reservation and self.sizing.fits(node.reservation.size, node.free):
                ask = node.reservation.ask
                self.accounting.unreserve(node)
                queues = ask.app_partition.leaf.ancestry[:-1]
                within = all(self.sizing.fits(queue.used + ask.size, queue.maximum) for queue in queues)
                if within and self.accepts(ask, node, {}):
                    self.grant(ask, node, ask.app_partition)
        while self.step():
            forget(self.scheduler)
        self.backfill.end_pass(self.partition)

    def step(self):
        for reservation in self.partition.gang_reservations:
            if not self.backfill._is_wanted(reservation):
                self.backfill.end(reservation)
        while any(map(self.reserve_for, self.gangs_in_order())):
            pass
        if (due := self.backfill.due_gang(self.partition)) and self.try_gang(due):
            return True
        self.withheld, self.withheld_named = NOTHING, []
        return bool(self.offered()) and (self.walk(self.root, Resource(AMPLE, AMPLE)) or self.trade())

    def gangs_in_order(self):
        """By when they asked, but each behind all those that outrank it."""

        def place(gang):
            ahead = [
                each for each in self.partition.gangs if self.policy.outranks(each.app_partition, gang.app_partition)
            ]
            return max(each.serial for each in [gang, *ahead]), -gang.app.priority, gang.serial

        return sorted(self.partition.gangs, key=place)

    def reserve_for(self, gang):
        held, backfill = self.partition.gang_reservation, self.backfill
        if self.policy.limit_on(gang):
            is_due = backfill.may_reserve_under_limit(gang) or (held and held.gang is gang)
        else:
            is_free = not held or held.gang.is_single
            is_due = is_free and gang not in self.gave_way and backfill.may_reserve_on_nodes(gang)
        return is_due and backfill.reserve_for(gang, self.gave_way)

    def lend(self):
        label, policy = self.partition.label, self.policy
        leaves = self.scheduler.tree.root.partitions[NO_LABEL].leaves()
        while True:
            leaves.sort(key=lambda leaf: [policy.rank_queue(q) for q in leaf.queue.partitions[label].ancestry[-2::-1]])
            apps = [each for leaf in leaves for each in sorted(leaf.apps, key=lambda a: policy.rank_borrower(a, label))]
            asks = [ask for each in apps for ask in each.asks]
            kept = self.partition.gang_reservation.room if self.partition.gang_reservation else {}
            if not any(self.try_lending(ask, kept) for ask in asks if not ask.for_master):
                return

    def try_lending(self, ask, kept):
        for node in self.anywhere(ask, kept)[:1] if ask.closed or may_go_anywhere(self.accounting, ask) else ():
            borrower = self.accounting.app_partition(ask.app_partition.app, self.partition.label)
            if self.policy.may_borrow(borrower):
                self.grant(ask, node, borrower)
                return True
        return False

    def nodes(self, cursor):
        """Those that are neither reserved nor cordoned, going round from a slot."""
        nodes = [node for node in self.scheduler.tree.nodes.values() if node.label == self.partition.label]
        usable = [node for node in nodes if not (node.reservation or node.cordoned)]
        return sorted(usable, key=lambda node: (node.slot < cursor, node.slot))

    def open_nodes(self, cursor):
        return [node for node in self.nodes(cursor) if self.sizing.fits(self.sizing.minimum, node.free)]

    def offered(self):
        """The nodes on whose heartbeat Hadoop would search at all."""
        return self.nodes(self.cursor) if self.policy.reserves_full_nodes else self.open_nodes(self.cursor)

    def is_a_container(self, room):
        return room.memory_mib >= self.sizing.min_mib and room.vcores >= self.sizing.min_vcores

    def walk(self, queue, room):
        own = Resource(queue.max_mib - queue.mib, queue.max_vcores - queue.vcores)
        room = room.combine(own, min)
        try:
            apps = sorted((each for each in queue.apps if each.all_asks()), key=self.policy.rank_app)
            if any(self.try_app(app_part, room) for app_part in apps):
                return True
        except QueueFullError:
            if self.policy.withholds_room(queue):
                self.withheld += room if self.sizing.counts_vcores else Resource(room.memory_mib)
                for name, _ in self.partition.nodes.capacity.named:
                    self.withheld_named.append((queue, name, max(self.named_room(queue, name), 0)))
        before = self.withheld
        for child in sorted(filter(is_waiting, queue.children), key=self.policy.rank_queue):
            left = room - (self.withheld - before)
            if self.is_a_container(left) and self.walk(child, left):
                return True
        return False

    def named_room(self, leaf, name):
        rooms = [AMPLE]
        for queue in leaf.ancestry if self.policy.blocks_in_order else leaf.ancestry[:-1]:
            kept = sum(amount for by, kind, amount in self.withheld_named if kind == name and queue in by.ancestry)
            rooms.append(queue.maximum.get(name) - queue.used.get(name) - kept)
        return min(rooms)

    def try_app(self, app_part, room):
        policy = self.policy
        if any(self.try_gang(gang) for gang in app_part.gangs.values()):
            return True
        if app_part.gangs and self.backfill.reserve_in_turn(app_part):
            return True
        if self.backfill.queue_reservation_against(app_part):
            return False
        charged = app_part.reserved if policy.charges_reservations else NOTHING
        over_user = bool(policy.user_limit(app_part))
        if over_user and policy.user_limit(app_part, charged * -1):
            return False
        for ask in app_part.asks:
            if ask.for_master and not self.master_may_start(ask):
                return False
            can_trade = policy.charges_reservations and bool(ask.reservations)
            over_queue = ask.size.memory_mib > room.memory_mib or ask.size.vcores > room.vcores
            for name, amount in ask.size.named if policy.settings.queues else ():
                over_queue |= amount > self.named_room(app_part.leaf, name)
                can_trade &= self.named_room(app_part.leaf, name) >= 0
            if over_queue and not (can_trade and room.memory_mib >= 0 and room.vcores >= 0):
                if policy.blocks_in_order:
                    raise QueueFullError
                continue
            must_trade = over_queue or over_user
            if must_trade and not can_trade:
                return False
            if self.try_node(ask, must_trade):
                return True
            if len(ask.reservations) < ask.count and policy.may_reserve(ask):
                if not must_trade and self.try_reserving(ask):
                    return True
            elif policy.reserves_for_starving:
                self.backfill.reserve_for_starving(ask)
            if policy.keeps_priority_order and not ask.rule and may_go_anywhere(self.accounting, ask):
                break
        return False

    def master_may_start(self, ask):
        limit = self.policy.master_limit(ask.app_partition, ask.size)
        return not limit and worker_headroom.kept_in_queues(ask, self.sizing)

    def accepts(self, ask, node, kept):
        return (
            self.sizing.fits(ask.size, left_beside(kept.get(node), node.free))
            and ask.permits(node)
            and (not ask.for_master or worker_headroom.kept_on_nodes(ask, node, self.sizing))
        )

    def anywhere(self, ask, kept):
        nodes = [node for node in self.open_nodes(self.cursor) if self.accepts(ask, node, kept)]
        if ask.size.named and self.policy.packs(ask):
            nodes.sort(key=lambda node: (node.named.get(ask.size.named[0][0]), node.slot))
        return nodes

    def try_node(self, ask, must_trade):
        kept, usable = self.backfill.room_against(ask.app_partition), self.nodes(0)
        near = nearby(self.accounting, ask) if ask.preferred else ()
        if not (self.policy.fills_preferred or ask.closed):
            near = [node for node in near if ask.names(node) and ask not in [each.ask for each in node.assignments]]
        nodes = [node for node in near if node in usable and self.accepts(ask, node, kept)]
        if may_go_anywhere(self.accounting, ask):
            nodes += self.anywhere(ask, kept)
        if not nodes or (must_trade and not self.policy.may_trade(ask)):
            return False
        if must_trade:
            self.accounting.trim_reservations(ask, len(ask.reservations) - 1)
        elif self.reserves_on_the_way(ask, nodes[0]):
            return self.try_reserving(ask)
        self.grant(ask, nodes[0], ask.app_partition)
        return True

    def reserves_on_the_way(self, ask, found):
        policy = self.policy
        roomy = [node for node in self.open_nodes(0) if node.mib >= ask.size.memory_mib]
        if ask.count <= max(len(ask.reservations) + 1, len(roomy)) or not policy.may_reserve(ask):
            return False
        if ask.rule or self.partition.gang_reservation or (ask.size.named and policy.packs(ask)):
            return False
        if policy.reserves_only_named(ask) or ask.names(found) or not may_go_anywhere(self.accounting, ask):
            return False
        if not policy.charges_reservations and policy.maximum_against(ask.app_partition, ask.size * ask.count):
            return False
        usable = [node for node in self.offered() if self.sizing.fits(ask.size, node.capacity) and ask.permits(node)]
        return bool(usable) and not self.sizing.fits(ask.size, usable[0].free)

    def try_reserving(self, ask):
        offered, first = self.offered(), self.partition.gang_reservation
        nodes = offered if may_go_anywhere(self.accounting, ask) else nearby(self.accounting, ask)
        for node in filter(ask.names, nearby(self.accounting, ask)) if self.policy.reserves_only_named(ask) else nodes:
            is_usable = node in offered and ask.permits(node) and not (first and node in first.room)
            if is_usable and self.sizing.fits(ask.size, node.capacity) and not self.sizing.fits(ask.size, node.free):
                self.accounting.reserve(ask, node)
                self.cursor = node.slot + 1
                return True
        return False

    def trade(self):
        asks = [each.ask for sized in self.partition.reservations.values() for each in sized]
        return self.policy.charges_reservations and any(self.try_node(ask, must_trade=True) for ask in asks)

    def try_gang(self, gang):
        app_part = gang.app_partition
        if self.backfill.queue_reservation_against(app_part, gang) or self.policy.limit_on(gang):
            return False
        kept, members = self.backfill.room_against(app_part, gang), {}
        rooms = [(node, left_beside(kept.get(node), node.free)) for node in self.open_nodes(0)]
        for ask, node in pack(gang.members, rooms, self.sizing) or ():
            self.granted.append(self.accounting.grant(ask, node, app_part, members))
        if members and gang.name == TAGGED_GANG:
            app_part.app.first_gang = 0
        if members:
            self.accounting.rebuild_pending(app_part.app)
        return bool(members)

    def grant(self, ask, node, app_part):
        self.granted.append(self.accounting.grant(ask, node, app_part))
        self.cursor = node.slot + self.policy.spreads
        if ask.names(node):
            ask.since_ms = self.accounting.now_ms
        if self.partition.gangs or self.partition.gang_reservation:
            self.backfill.note_grant(ask, app_part, node)
