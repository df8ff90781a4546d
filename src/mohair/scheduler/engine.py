"""The scheduler's one way in."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from mohair.model.errors import InputError, YarnError
from mohair.model.ids import ApplicationId, NodeId
from mohair.model.queues import NO_LABEL, CapacitySettings, FairSettings
from mohair.model.records import QueueReport
from mohair.model.requests import Ask, AskKey, Submission
from mohair.model.resources import NOTHING, Resource
from mohair.model.saved import SavedApplication
from mohair.model.settings import SchedulerSettings
from mohair.model.tracking import Resident
from mohair.scheduler import causes, feasibility, moving, restoring, usage
from mohair.scheduler.admission import Admission, check_volume
from mohair.scheduler.books import Claimant, Demand, Host, Placement
from mohair.scheduler.fifo import Fifo
from mohair.scheduler.growth import Growth
from mohair.scheduler.ledger import Ledger
from mohair.scheduler.policy import Policy
from mohair.scheduler.preemption import Preemption
from mohair.scheduler.search import Search
from mohair.scheduler.sizing import Sizing
from mohair.scheduler.tree import Tree
from mohair.scheduler.turns import Turns
from mohair.scheduler.why import Why


def _policy(settings: SchedulerSettings, tree: Tree) -> Policy:
    # Imported here so that a cluster with no queue file starts without them.
    if isinstance(settings.queues, CapacitySettings):
        from mohair.scheduler.capacity.policy import Capacity

        return Capacity(settings, tree, settings.queues)
    if isinstance(settings.queues, FairSettings):
        from mohair.scheduler.fair.policy import Fair

        return Fair(settings, tree, settings.queues)
    return Fifo(settings, tree)


class Scheduler:
    """Tell it the time and what changed, then call `place`, which costs nothing unless that could help someone.

    While `paused` it places nothing, so that several asks can be made to compete. `wake_ms` is when `place`
    should be called although nothing has changed. `place` adds to `grown` the containers that it has made
    larger, each with its former size.
    """

    def __init__(self, settings: SchedulerSettings) -> None:
        self.paused = False
        self.tree = Tree(Sizing(settings))
        self._ledger = Ledger(self.tree, _policy(settings, self.tree))
        self.tree.adopt(self.policy.root)
        self._admission = Admission(self._ledger)
        self._turns = Turns(self._ledger)
        self._why = Why(self._ledger, self._admission, self._turns)
        self.preemption = Preemption(self._ledger)
        self._growth = Growth(self._ledger, self._turns)
        self.grown: list[tuple[Placement, Resource]] = []
        self._labels: Mapping[str, bool] = {}
        self.shared_labels = sorted(settings.shared_labels)

    @property
    def policy(self) -> Policy:
        return self._ledger.policy

    @property
    def wake_ms(self) -> int | None:
        return self._ledger.wake_ms

    def set_time(self, now_ms: int) -> None:
        self._ledger.now_ms = now_ms
        if (wake_ms := self._ledger.wake_ms) is not None and now_ms >= wake_ms:
            self._ledger.wake_ms = None
            self._ledger.unsettle()

    def vet(self, settings: SchedulerSettings) -> Policy:
        """Raises `InputError` if a new queue file cannot be taken now. Changes nothing."""
        policy = _policy(settings, self.tree)
        if policy.name != self.policy.name and self.tree.root.applications:
            raise InputError(
                f"this is a file for the {policy.name}, and the scheduler can be changed "
                "only while no application is unfinished"
            )
        for queue in self.tree.queues.values():
            if queue.spec.dynamic and queue.spec.leaf and queue.applications:
                policy.regrow(queue.spec.path)
        self.tree.check(policy.root)
        return policy

    def reconfigure(self, settings: SchedulerSettings) -> None:
        policy = self.vet(settings)
        hosts = list(self.tree.hosts.values()) if not self.tree.root.applications else []
        self._ledger.policy = policy
        self.tree.use_sizing(Sizing(settings))
        self.tree.adopt(policy.root)
        self.set_labels(self._labels, ())
        for host in hosts:
            self.relabel_node(host.id, host.node_label)

    def set_labels(self, labels: Mapping[str, bool], removed: Iterable[str]) -> None:
        """Those that operators have added, and whether each is exclusive. They can be asked for with no node."""
        self._labels = labels
        self.tree.dropped_labels = (self.tree.dropped_labels | {*removed}) - labels.keys()
        for label in labels:
            self.tree.partition(self._partition_for(label))
        shared = (label for label, exclusive in labels.items() if not exclusive)
        self.shared_labels = sorted({*self.policy.settings.shared_labels, *shared})
        self._ledger.unsettle()

    def add_node(self, node_id: NodeId, rack: str, capacity: Resource, label: str = NO_LABEL) -> None:
        self.tree.add_host(Host(node_id, rack, capacity, label, self._partition_for(label)))

    def remove_node(self, node_id: NodeId) -> None:
        """Its placements must have been released."""
        host = self.tree.hosts[node_id]
        if host.hold:
            self._ledger.unhold(host.hold)
        self.tree.remove_host(host)

    def relabel_node(self, node_id: NodeId, label: str) -> None:
        """What runs on it stays, and is charged under the new label."""
        host, ledger = self.tree.hosts[node_id], self._ledger
        host.node_label = label
        if host.label == self._partition_for(label):
            return
        for placement in host.placements:
            ledger.charge(placement, -1)
        self.remove_node(node_id)
        host.label = self._partition_for(label)
        self.tree.add_host(host)
        for placement in host.placements:
            placement.seat = ledger.seat(placement.claimant, host.label)
            ledger.charge(placement, 1)

    def drain_node(self, node_id: NodeId) -> None:
        """From now on it has only the room that is in use."""
        host = self.tree.hosts[node_id]
        if host.hold:
            self._ledger.unhold(host.hold)
        host.full_capacity = host.full_capacity or host.capacity
        self.tree.set_capacity(host, host.capacity - host.free)

    def reopen_node(self, node_id: NodeId) -> None:
        host = self.tree.hosts[node_id]
        self.tree.set_capacity(host, host.full_capacity or host.capacity)
        host.full_capacity = None

    def admit(self, app_id: ApplicationId, user: str, groups: tuple[str, ...], submission: Submission) -> Claimant:
        """Raises `QueueRefusedError` if the application is to fail, and another `YarnError` if the call is."""
        queue, applicant = self._admission.find_queue(app_id, user, groups, submission)
        self.freshen()
        return self._admission.take(app_id, queue, applicant, submission)

    def readmit(self, applications: Sequence[SavedApplication]) -> list[Claimant]:
        """Raises `InputError` if the queue of one is gone."""
        restoring.grow_queues(self._ledger, applications)
        self.freshen()
        return restoring.readmit(self._ledger, self._admission, applications)

    def adopt(
        self, claimant: Claimant, node: NodeId, resident: Resident, for_master: bool, gang: dict[Placement, None] | None
    ) -> Placement:
        return restoring.adopt(self._ledger, claimant, node, resident, for_master, gang)

    def requeue_gangs(self, claimants: Iterable[Claimant]) -> None:
        restoring.requeue_gangs(self._ledger, claimants)

    def remove(self, claimant: Claimant) -> None:
        """Its placements must have been released."""
        self.freshen()
        self._ledger.withdraw(claimant)
        self._admission.leave(claimant)
        self._admission.refill(claimant.queue)

    def move(
        self, claimant: Claimant, held: Sequence[Placement], queue: str, user: str, groups: tuple[str, ...]
    ) -> None:
        """`held` is all that it has been granted. Raises `YarnError`, having changed nothing, if it may not go."""
        self.freshen()
        if (target := moving.destination(self._ledger, claimant, queue, user, groups)) is not claimant.queue:
            for partition in self.tree.partitions.values():
                self._turns.end_all(partition)
            moving.move(self._ledger, self._admission, claimant, held, target)

    def set_priority(self, claimant: Claimant, priority: int) -> None:
        if not self.policy.has_priorities:
            raise YarnError(f"{self.policy.name} does not order applications by priority")
        claimant.priority = self.policy.priority(claimant.queue, priority)
        for seat in claimant.seats.values():
            if seat.pending_mib:
                seat.share.waiting.put(seat)
        self._admission.reorder(claimant.queue)
        self._ledger.unsettle()

    def check(self, claimant: Claimant, asks: Sequence[Ask]) -> list[Ask]:
        """The asks made ready for `update`. Refuses all of them if one is invalid, or can never fit."""
        self.freshen()
        return self._admission.check_asks(claimant, asks)

    def check_volume(self, claimant: Claimant, asks: Sequence[Ask], blacklisted: Sequence[str], most: int) -> None:
        check_volume(claimant, asks, blacklisted, most)

    def rounded(self, claimant: Claimant, size: Resource) -> Resource:
        """Raises as `check` does."""
        return self.tree.sizing.normalize(size, claimant.queue.spec, self.policy.rounds_past_queue_maximum)

    def grow(self, placement: Placement, size: Resource) -> None:
        """It replaces an earlier request, and so its present size cancels one."""
        self._growth.wanted.pop(placement, None)
        if size != placement.size:
            self._growth.wanted[placement] = size
            self._ledger.changed = True

    def shrink(self, placement: Placement, size: Resource) -> None:
        self._growth.wanted.pop(placement, None)
        self._ledger.resize(placement, size)
        if placement.host.full_capacity:
            self.drain_node(placement.host.id)

    def is_growing(self, claimant: Claimant) -> bool:
        return any(placement.claimant is claimant for placement in self._growth.wanted)

    def update(self, claimant: Claimant, asks: Iterable[Ask]) -> None:
        self._ledger.update(claimant, asks)

    def update_blacklist(self, claimant: Claimant, added: Iterable[str], removed: Iterable[str]) -> None:
        claimant.blacklist.update(added)
        claimant.blacklist.difference_update(removed)
        for hold in [
            hold for demand in claimant.demands.values() for hold in demand.holds if not demand.permits(hold.host)
        ]:
            self._ledger.unhold(hold)
        for seat in claimant.seats.values():
            if (turn := seat.share.partition.turn) and turn.gang.seat is seat:
                self._turns.end(seat.share.partition, turn)
        self._ledger.review(claimant)

    def ask_for_master(self, claimant: Claimant) -> None:
        self._ledger.ask_for_master(claimant)

    def withdraw(self, claimant: Claimant) -> None:
        """Forget all that the claimant asked for. What it holds stays charged."""
        self._ledger.withdraw(claimant)
        if wanted := self._growth.wanted:
            self._growth.wanted = {each: size for each, size in wanted.items() if each.claimant is not claimant}

    def release(self, placement: Placement) -> None:
        self._ledger.release(placement)
        if self._growth.wanted:
            self._growth.wanted.pop(placement, None)
        if placement.host.full_capacity:
            self.drain_node(placement.host.id)

    def place(self) -> list[Placement]:
        """Grant all that can be granted now."""
        ledger, tree = self._ledger, self.tree
        placements: list[Placement] = []
        if self.paused or not tree.root.applications:
            return placements
        if tree.stale:
            self.freshen()
        if not ledger.changed:
            return placements
        # Growth within a queue's guarantee comes before new containers, and beyond it after them.
        if growing := self._growth.wanted:
            self.grown += self._growth.serve(only_guaranteed=True)
        freed, ledger.freed = ledger.freed, {}
        for partition in tree.partitions.values():
            if not (tree.root.shares[partition.label].pending_mib or partition.turn or partition.queue_turns):
                continue
            search = Search(ledger, self._turns, partition, placements)
            for host in freed:
                if host.hold and host.label == partition.label:
                    search.serve_hold(host.hold)
            search.run()
        if growing:
            self.grown += self._growth.serve(only_guaranteed=False)
        ledger.changed = False
        for label in self.shared_labels:
            if label in self.tree.partitions:
                Search(ledger, self._turns, self.tree.partitions[label], placements).lend()
        return placements

    def preempt(self) -> list[Placement]:
        """One round of preemption. The caller is to end the placements that it returns."""
        self.freshen()
        return self.preemption.round()

    def is_anyone_waiting(self) -> bool:
        return any(share.pending_mib for share in self.tree.root.shares.values())

    def maximum(self, claimant: Claimant | None = None) -> Resource:
        return self.tree.sizing.maximum(claimant.queue.spec if claimant else None)

    def headroom(self, claimant: Claimant) -> Resource:
        self.freshen()
        return self.policy.headroom(self._ledger.seat(claimant, claimant.label))

    def percentages(self, claimant: Claimant) -> tuple[float, float]:
        """What it uses of its queue's guarantee, and of the cluster, under its own label."""
        self.freshen()
        seat = claimant.seats.get(claimant.label)
        return usage.percentages(self.policy, seat) if seat else (0.0, 0.0)

    def explain(self, claimant: Claimant) -> str:
        self.freshen()
        return self._why.explain(claimant) or self._growth.explain(claimant)

    def cause(self, claimant: Claimant) -> causes.Cause | None:
        self.freshen()
        return causes.cause(self._ledger, self._turns, claimant)

    def obstacle(self, claimant: Claimant, size: Resource) -> str | None:
        """Why it could not have one container of this size even on an idle cluster. Raises as `check` does."""
        size = self.check(claimant, [Ask(AskKey(), size, 1)])[0].size
        seat = self._ledger.seat(claimant, claimant.label)
        return feasibility.obstacle(self._ledger, seat, [(Demand(AskKey(), size, seat), 1)])

    def steady_share(self, path: str) -> Resource:
        """What the queue gets, under all labels together, when every queue is busy."""
        self.freshen()
        return sum(map(self.policy.steady_share, self.tree.queues[path].shares.values()), NOTHING)

    def set_pace(self, must_rest: Callable[[Placement], bool]) -> None:
        """For imitating heartbeats: asked before each grant whether its node is then to rest, until `resume`."""
        self._ledger.pace = must_rest

    def rest(self, node_id: NodeId) -> None:
        """It still counts as part of the cluster, and gets no grant until `resume`."""
        host = self.tree.hosts[node_id]
        host.resting = True
        if host.hold:
            self._ledger.unhold(host.hold)
        self.tree.partitions[host.label].hosts.reindex(host)

    def resume(self, node_id: NodeId) -> None:
        if (host := self.tree.hosts.get(node_id)) and host.resting:
            host.resting = False
            self.tree.partitions[host.label].hosts.reindex(host)
            self._ledger.changed = True

    def report(self, label: str = NO_LABEL, name: str = "root") -> QueueReport | None:
        """Of the queue that is so called, and all beneath it."""
        self.freshen()
        for queue in self.tree.called(name, by_short_name=True):
            return usage.queue_report(self.policy, queue.shares[label if label in queue.shares else NO_LABEL])
        return None

    def freshen(self) -> None:
        """Brings the shares' figures up to date: when next needed, so that ten thousand nodes can join cheaply."""
        if not self.tree.stale:
            return
        self.tree.stale = False
        for partition in self.tree.partitions.values():
            self.policy.refigure(partition)
            self._turns.end_all(partition)
            for share in self.tree.shares(partition.label):
                share.bounded = not self.tree.sizing.fits(partition.hosts.capacity, share.maximum)
                share.groups_by_ask = self.policy.gives_lone_turns
                for member in share.waiting.members():
                    share.waiting.put(member)
        self._admission.reconsider()
        self._ledger.unsettle()

    def _partition_for(self, label: str) -> str:
        return label if self.policy.has_labels and self.policy.settings.labels_enabled else NO_LABEL
