"""Keeps room for a waiting gang, so that smaller jobs cannot starve it.

The gang that has waited longest earmarks the hosts it will run on, and waits only for what runs there
already. A gang that its queue's or its user's limit keeps out takes a turn under that limit instead.
Others may use kept room only if they have declared that they will be gone before the gang could start.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from mohair.model.resources import NOTHING, Resource, excess
from mohair.scheduler.books import Claimant, Demand, Gang, Host, Partition, Seat, Share, Turn
from mohair.scheduler.ledger import Ledger
from mohair.scheduler.packing import pack
from mohair.scheduler.policy import Limit


class Turns:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._start_ms: dict[Turn, int] = {}
        self._version = -1

    def limit_on(self, gang: Gang) -> tuple[Share, Limit] | None:
        """The limit of a queue or of the user that keeps the gang out, and the share that it belongs to."""
        seat, policy = gang.seat, self._ledger.policy
        sizing, capacity = self._ledger.tree.sizing, seat.share.partition.hosts.capacity
        if obstacle := maximum_against(self._ledger, seat, gang.total):
            return obstacle
        # As for one container, the user must be within their part of the queue before. But that part shrinks
        # as other users wait, and gangs would wait for each other: so only the ceiling bounds how far over it goes.
        limit, ceiling = policy.user_limit(seat), policy.user_ceiling(seat)
        if not limit and ceiling and not sizing.fits(seat.user.used + gang.all_but_last, ceiling.limit):
            limit = ceiling._replace(used=seat.user.used)
        return (seat.share, limit) if limit and not sizing.fits(capacity, limit.limit) else None

    def assign(self, partition: Partition) -> None:
        """End the turns of gangs that no longer wait, and give turns to those that are next."""
        for turn in partition.turns:
            if turn.gang.lone:
                demand = turn.gang.members[0][0]
                over = bool(partition.gangs) or demand not in demand.seat.demands
                over = over or bool(demand.rule and not all(map(demand.permits, turn.earmarks)))
            else:
                over = turn.gang not in partition.gangs
            if over:
                self.end(partition, turn)
        # Of gangs that are alike, the first speaks for the rest.
        for gang in sorted((next(iter(alike)) for alike in partition.alike.values()), key=lambda gang: gang.serial):
            if obstacle := self.limit_on(gang):
                if partition.turn and partition.turn.gang is gang:
                    self.end(partition, partition.turn)  # Other queues should not wait for its own.
                if not obstacle[0].turn and not self._never_under(gang, obstacle[1]):
                    self._begin_under_limit(gang, *obstacle)
            elif not partition.turn and not self.queue_turn_against(gang.seat, gang):
                self._begin_on_hosts(gang)

    def offer_lone(self, demand: Demand) -> None:
        """A single container has found no room."""
        partition = demand.seat.share.partition
        if not partition.turn and not partition.gangs:
            self._begin_on_hosts(Gang("", demand.seat, -1, [(demand, 1)], lone=True))

    def end(self, partition: Partition, turn: Turn) -> None:
        if turn.share:
            turn.share.turn = None
            partition.queue_turns.remove(turn)
        else:
            partition.turn = None
        self._ledger.unsettle()

    def end_all(self, partition: Partition) -> None:
        """The nodes or the queues have changed, and the plans may no longer be the best or even possible."""
        for turn in partition.turns:
            self.end(partition, turn)

    def queue_turn_against(self, seat: Seat, gang: Gang | None = None) -> Turn | None:
        for share in seat.share.line:
            if (turn := share.turn) and turn.user in (None, seat.user) and self.bars(turn, seat, gang):
                return turn
        return None

    def earmarks_against(self, seat: Seat, gang: Gang | None = None) -> dict[Host, Resource]:
        turn = seat.share.partition.turn
        return turn.earmarks if turn and self.bars(turn, seat, gang) else {}

    def earmarks_against_all(self, partition: Partition) -> dict[Host, Resource]:
        """Those that `bars` holds against every other application that has declared no length."""
        turn = partition.turn
        return turn.earmarks if turn and not (turn.gang.lone or turn.exempt or self.borrows(turn.gang)) else {}

    def treats_alike(self, partition: Partition) -> bool:
        """Whether a large ask has a turn, under which a seat fares no better than an earlier one of its likeness."""
        turn = partition.turn
        return bool(turn and turn.gang.lone and all(each.master or not each.demands for each in turn.exempt))

    def bars(self, turn: Turn, seat: Seat, gang: Gang | None = None) -> bool:
        """Whether the seat, for this gang or for single containers, must keep out of the turn's room."""
        claimant, theirs, policy = seat.claimant, turn.gang, self._ledger.policy
        if gang is theirs or claimant in turn.exempt or (gang and turn.share and gang.serial < theirs.serial):
            return False
        # A job that has begun may need more before it can end, and a single container is not worth that risk.
        if theirs.lone and (seat.mib or claimant.serial <= theirs.seat.claimant.serial):
            return False
        # Preemption would only take this room back from the gang.
        if not turn.share and policy.is_owed(seat.share) and self.borrows(theirs):
            return seat.share is theirs.seat.share
        if not claimant.timeout_ms or claimant is theirs.seat.claimant:
            return True
        return (claimant.ends_ms or self._ledger.now_ms + claimant.timeout_ms) > self.earliest_start_ms(turn)

    def borrows(self, gang: Gang) -> bool:
        """Whether, once it ran, preemption could take its room for another queue."""
        policy = self._ledger.policy
        return policy.preemption_interval_ms is not None and not policy.is_owed(gang.seat.share, gang.total)

    def master_placed(self, claimant: Claimant, host: Host, seat: Seat) -> None:
        """One that has filled a gap is now in the way, and goes only once its workers have run."""
        turn = seat.share.partition.turn
        if (
            turn
            and host in turn.earmarks
            and not self._ledger.tree.sizing.fits(turn.earmarks[host], host.capacity - host.masters)
        ):
            turn.exempt.add(claimant)
        for share in seat.share.line:
            if share.turn and share.turn.user in (None, seat.user):
                share.turn.exempt.add(claimant)

    def earliest_start_ms(self, turn: Turn) -> int:
        """When the jobs in the way will have made room, if those that declared no length were to end now."""
        if self._version != self._ledger.version:
            self._version, self._start_ms = self._ledger.version, {}
        if turn not in self._start_ms:
            if turn.share:
                seats = [seat for seat in turn.share.all_seats() if turn.user in (None, seat.user)]
                obstacle = self.limit_on(turn.gang)
                room = obstacle[1].limit - obstacle[1].used if obstacle else turn.gang.total
                times = [self._when_free(turn.gang.total, room, [(s.claimant, s.used) for s in seats])]
            else:
                times = [
                    self._when_free(earmark, host.free, [(p.claimant, p.size) for p in host.placements])
                    for host, earmark in turn.earmarks.items()
                ]
            self._start_ms[turn] = max(times)
        return self._start_ms[turn]

    def _when_free(self, needed: Resource, room: Resource, holders: Iterable[tuple[Claimant, Resource]]) -> int:
        at_ms = 0
        for claimant, size in sorted(holders, key=lambda holder: holder[0].ends_ms or 0):
            if self._ledger.tree.sizing.fits(needed, room):
                break
            room, at_ms = room + size, claimant.ends_ms or 0
        return at_ms

    def _never_under(self, gang: Gang, limit: Limit) -> bool:
        """The cluster or the queue has shrunk since the gang was accepted, and nobody should wait for it."""
        if limit.per_user:
            ceiling = self._ledger.policy.user_ceiling(gang.seat)
            return bool(ceiling and not self._ledger.tree.sizing.fits(gang.all_but_last, ceiling.limit))
        return not self._ledger.tree.sizing.fits(gang.total, limit.limit)

    def _begin_under_limit(self, gang: Gang, share: Share, limit: Limit) -> None:
        turn = share.turn = Turn(gang, share, gang.seat.user if limit.per_user else None)
        if not self._ledger.tree.sizing.fits(share.masters + gang.total, limit.limit):
            turn.exempt = {seat.claimant for seat in share.all_seats() if seat.claimant.master}
            turn.exempt.discard(gang.seat.claimant)
        share.partition.queue_turns.append(turn)

    def _begin_on_hosts(self, gang: Gang) -> None:
        partition, claimant, sizing = gang.seat.share.partition, gang.seat.claimant, self._ledger.tree.sizing
        turn = Turn(gang)
        # Others' workers end by themselves. Masters end only if their workers are let in, so they come last.
        if not (packing := pack(gang.members, _rooms_to_come(gang.seat, masters_stay=True), sizing)):
            if not (packing := pack(gang.members, _rooms_to_come(gang.seat, masters_stay=False), sizing)):
                return
            turn.exempt = {p.claimant for _, host in packing for p in host.placements if p.for_master} - {claimant}
        earmarks: defaultdict[Host, Resource] = defaultdict(Resource)
        for demand, host in packing:
            earmarks[host] += demand.size
            if host.hold:
                self._ledger.unhold(host.hold)
        turn.earmarks, partition.turn = dict(earmarks), turn


def _rooms_to_come(seat: Seat, masters_stay: bool) -> Iterator[tuple[Host, Resource]]:
    """What each host will have for the seat once others have gone. The least used, which are ready soonest, first."""
    own = seat.claimant.master
    for host in seat.share.partition.hosts.least_used_first():
        room = host.capacity
        if seat.mib:  # Its own containers may be waiting for it, so it cannot wait for them.
            room -= sum((p.size for p in host.placements if p.seat is seat), NOTHING)
        if masters_stay:
            room = room - host.masters + (own.size if own and own.host is host else NOTHING)
        yield host, room


def maximum_against(ledger: Ledger, seat: Seat, extra: Resource) -> tuple[Share, Limit] | None:
    """The nearest queue that `extra` would take over a maximum that is less than the cluster."""
    for share in seat.share.line:
        if share.bounded and not ledger.tree.sizing.fits(share.used + extra, share.maximum):
            return share, Limit(ledger.policy.maximum_setting(share), "", share.maximum, share.used)
    return None


def left_beside(earmark: Resource | None, free: Resource) -> Resource:
    """What is left for others on a host."""
    return excess(free, earmark) if earmark else free
