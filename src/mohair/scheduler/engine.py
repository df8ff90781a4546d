"""The part of scheduling that every policy shares."""

from collections import Counter
from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from mohair.model.errors import InvalidResourceRequestError
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.requests import Ask, AskKey, Submission
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.books import Claimant, Demand, Host, Placement
from mohair.scheduler.hosts import Hosts
from mohair.scheduler.policy import Policy
from mohair.scheduler.single_queue import SingleQueue
from mohair.scheduler.sizing import Sizing


class Scheduler:
    """Tell it what changed, then call `place`, which costs nothing unless a change could help someone."""

    def __init__(self, settings: SchedulerSettings) -> None:
        self.sizing = Sizing(settings)
        self.hosts = Hosts(self.sizing)
        self.policy: Policy = SingleQueue(settings, self.sizing, self.hosts)
        self._serials = count()
        self._wanting_master: set[ApplicationId] = set()
        self._promised: Counter[Resource] = Counter()  # The worker sizes of the masters that hold room.
        self._changed = False

    def add_node(self, node_id: NodeId, rack: str, capacity: Resource) -> None:
        self.hosts.add(Host(node_id, rack, capacity, free=capacity))
        self._changed = True

    def remove_node(self, node_id: NodeId) -> None:
        """Its placements must have been released."""
        self.hosts.remove(node_id)

    def admit(self, app_id: ApplicationId, user: str, submission: Submission) -> Claimant:
        """Raises `InvalidResourceRequestError` or `QueueRefusedError`, and then has changed nothing."""
        _refuse_label(submission.label)
        master = self.sizing.normalize(submission.master_size) if submission.master else None
        worker = self.sizing.normalize(submission.worker_size) if submission.worker_size else None
        if master and worker:
            self._require_room_for_both(master, worker)
        queue = self.policy.queue_for(submission.queue, user)
        serial = next(self._serials)
        return Claimant(id=app_id, serial=serial, user=user, queue=queue, master_size=master, worker_size=worker)

    def check(self, asks: Iterable[Ask]) -> list[Ask]:
        """The asks with their sizes rounded, ready for `update`. Refuses all of them if one is invalid."""
        checked = []
        for ask in asks:
            _refuse_label(ask.label)
            if ask.key.gang:
                raise InvalidResourceRequestError("Invalid resource request! This scheduler has no gangs")
            checked.append(replace(ask, size=self.sizing.normalize(ask.size)))
        return checked

    def update(self, claimant: Claimant, asks: Iterable[Ask]) -> None:
        for ask in asks:
            demand = claimant.demands.setdefault(ask.key, Demand(ask.key, ask.size))
            demand.update(ask)
            self._drop_if_spent(claimant, demand)
        self._review(claimant)

    def update_blacklist(self, claimant: Claimant, added: Iterable[str], removed: Iterable[str]) -> None:
        claimant.blacklist.update(added)
        claimant.blacklist.difference_update(removed)
        self._changed = True

    def ask_for_master(self, claimant: Claimant) -> None:
        self._wanting_master.add(claimant.id)
        self._review(claimant)

    def withdraw(self, claimant: Claimant) -> None:
        """Forget all that the claimant asked for. What it holds stays charged."""
        self._wanting_master.discard(claimant.id)
        claimant.demands.clear()
        claimant.blacklist.clear()
        self._review(claimant)

    def release(self, placement: Placement) -> None:
        claimant, host = placement.claimant, placement.host
        claimant.used -= placement.size
        self.hosts.give_back(host, placement.size)
        if placement.for_master:
            host.masters -= placement.size
            if claimant.worker_size:
                self._promised -= Counter([claimant.worker_size])
        self.policy.discharge(placement)
        self._changed = True

    def place(self) -> list[Placement]:
        """Grant all that can be granted now."""
        placements: list[Placement] = []
        refused: set[ApplicationId] = set()  # Room only shrinks in a pass, so a refusal stands.
        while self._changed and self.hosts.any_room() and (placement := self._place_one(refused)):
            placements.append(placement)
        self._changed = False
        return placements

    def _place_one(self, refused: set[ApplicationId]) -> Placement | None:
        for claimant in self.policy.waiting():
            if claimant.id not in refused:
                attempt = self._try_master if claimant.id in self._wanting_master else self._try_worker
                if placement := attempt(claimant):
                    return self._commit(placement)
                refused.add(claimant.id)
        return None

    def _try_master(self, claimant: Claimant) -> Placement | None:
        size = claimant.master_size
        assert size
        if self.policy.allows(claimant, size, for_master=True):
            for host in self.hosts.with_room_for(size):
                if self._leaves_room_for_workers(host, size, claimant.worker_size):
                    return Placement(claimant, host, AskKey(), size, for_master=True)
        return None

    def _try_worker(self, claimant: Claimant) -> Placement | None:
        for key, demand in sorted(claimant.demands.items()):
            if demand.count and self.policy.allows(claimant, demand.size, for_master=False):
                for host in self.hosts.suiting(demand):
                    if claimant.blacklist.isdisjoint((host.id.host, host.rack)):
                        return Placement(claimant, host, key, demand.size, for_master=False)
        return None

    def _commit(self, placement: Placement) -> Placement:
        claimant, host = placement.claimant, placement.host
        claimant.used += placement.size
        self.hosts.take(host, placement.size)
        if placement.for_master:
            self._wanting_master.remove(claimant.id)
            host.masters += placement.size
            if claimant.worker_size:
                self._promised[claimant.worker_size] += 1
        else:
            demand = claimant.demands[placement.key]
            demand.take(host)
            self._drop_if_spent(claimant, demand)
        self.policy.charge(placement)
        self._review(claimant)
        return placement

    def _leaves_room_for_workers(self, chosen: Host, master: Resource, worker: Resource | None) -> bool:
        """Whether, with one more master there, every master's worker would still fit among masters alone.

        Workers end by themselves and masters do not, so this is what rules out a deadlock of masters.
        """

        def has_room(host: Host, size: Resource) -> bool:
            room = host.capacity - host.masters
            return self.sizing.fits(size, room - master if host is chosen else room)

        sizes = [*self._promised, worker] if worker else self._promised
        return all(any(has_room(host, size) for host in self.hosts.by_id.values()) for size in sizes)

    def _require_room_for_both(self, master: Resource, worker: Resource) -> None:
        nodes = [host.capacity for host in self.hosts.by_id.values()]
        for_master = [n for n, node in enumerate(nodes) if self.sizing.fits(master, node)]
        for_worker = [n for n, node in enumerate(nodes) if self.sizing.fits(worker, node)]
        apart = for_master and for_worker and len({*for_master, *for_worker}) > 1
        if nodes and not apart and not any(self.sizing.fits(master + worker, node) for node in nodes):
            largest = max(nodes, key=lambda node: node.memory_mib)
            raise InvalidResourceRequestError(
                f"This can never fit: a container ({worker}) and its master ({master}) "
                f"need {master + worker}, and the largest node has {largest}"
            )

    def _drop_if_spent(self, claimant: Claimant, demand: Demand) -> None:
        if not demand.count and not demand.preferred:
            del claimant.demands[demand.key]

    def _review(self, claimant: Claimant) -> None:
        wants = claimant.id in self._wanting_master or any(d.count for d in claimant.demands.values())
        self.policy.set_waiting(claimant, wants)
        self._changed |= wants


def _refuse_label(label: str) -> None:
    if label:
        raise InvalidResourceRequestError(
            f"Invalid resource request, node label not enabled but request contains label expression {label!r}"
        )
