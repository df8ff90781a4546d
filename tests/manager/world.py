"""A shell for the manager's core with a made-up clock, which recounts the books after every step."""

from collections import Counter

from mohair.manager import effects, events, reports
from mohair.manager.core import Manager
from mohair.model.constraints import UNCONSTRAINED, Rule
from mohair.model.ids import NodeId
from mohair.model.records import ContainerState, ContainerStatus, NodeState
from mohair.model.requests import Ask, AskKey, Launch, Submission
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.model.settings import ManagerSettings
from mohair.model.tracking import NodeBeat, NodeHello

START_MS = 1_000_000
NODE = Resource(8192, 8)


class World:
    """Saves and launches succeed at once, unless `obliging` is turned off."""

    def __init__(self, nodes=1, node=NODE, **settings):
        self.core = Manager(ManagerSettings(**settings), START_MS)
        self.state = self.core.state
        self.now_ms = START_MS
        self.wake_ms = None
        self.effects = []
        self.obliging = True
        self._response_ids = Counter()
        self.nodes = [self.join(f"host{number}", node) for number in range(nodes)]

    def step(self, event):
        answer, made = self.core.step(self.now_ms, event)
        recount(self.state)
        self.effects += made
        self.wake_ms = next((e.at_ms for e in made if isinstance(e, effects.WakeAt)), self.wake_ms)
        for effect in made if self.obliging else ():
            if isinstance(effect, effects.SaveSubmission):
                self.step(events.SubmissionSaved(effect.report.id))
            elif isinstance(effect, effects.RecordApplication) and not effect.standing:
                self.step(events.EndSaved(effect.report.id))
            elif isinstance(effect, effects.LaunchMaster):
                self.step(events.MasterLaunched(effect.container.id.attempt))
        return answer

    def pass_ms(self, ms):
        end_ms = self.now_ms + ms
        while self.wake_ms is not None and self.wake_ms <= end_ms:
            self.now_ms, self.wake_ms = max(self.wake_ms, self.now_ms), None
            self.step(events.Tick())
        self.now_ms = end_ms

    def join(self, host, capacity=NODE, statuses=(), **where):
        node = NodeId(host, 1)
        self._response_ids[node] = 0
        self.step(events.NodeJoined(NodeHello(node, 2, capacity, statuses, **where)))
        return node

    def beat(self, node, *statuses, healthy=True, health=""):
        orders = self.step(events.NodeHeartbeat(NodeBeat(node, self._response_ids[node], statuses, healthy, health)))
        self._response_ids[node] = orders.response_id
        return orders

    def node_of(self, container_id):
        return self.state.applications[container_id.application].grants[container_id].placement.host.id

    def runs(self, container_id, size=NOTHING):
        return self.beat(self.node_of(container_id), ContainerStatus(container_id, ContainerState.RUNNING, size=size))

    def exits(self, container_id, code):
        return self.beat(self.node_of(container_id), ContainerStatus(container_id, ContainerState.COMPLETE, code))

    def submit(self, managed=False, user="ann", **fields):
        app_id = self.step(events.NewApplication())
        self.step(events.Submit(app_id, user, Submission(master=Launch("true") if managed else None, **fields)))
        return app_id

    def attempt(self, app_id):
        return self.state.applications[app_id].attempts[-1]

    def report(self, app_id):
        return reports.application(self.state.applications[app_id], self.now_ms)

    def why(self, app_id):
        return reports.explained(self.state, self.state.applications[app_id], self.now_ms).diagnostics

    def held(self, app_id):
        """The ids of its workers."""
        return [grant.id for grant in self.state.applications[app_id].grants.values() if not grant.placement.for_master]

    def register(self, app_id):
        return self.step(events.RegisterMaster(self.attempt(app_id).id))

    def running(self, **fields):
        app_id = self.submit(**fields)
        self.register(app_id)
        return app_id

    def allocate(self, app_id, *asks, **fields):
        return self.answer(app_id, *asks, **fields).allocation

    def answer(self, app_id, *asks, **fields):
        attempt_id = self.attempt(app_id).id
        answer = self.step(events.Allocate(attempt_id, self._response_ids[attempt_id], asks=asks, **fields))
        self._response_ids[attempt_id] = answer.response_id
        return answer


def ask(count=1, mib=1024, vcores=1, location="*", relax=True, gpus=0, spread=False, label="", **key):
    return Ask(
        AskKey(**key), Resource(mib, vcores, ((GPU, gpus),) if gpus else ()), count, location, relax, label, spread
    )


def tagged(count, tag, constraint=UNCONSTRAINED, mib=1024, **key):
    return Ask(AskKey(**key), Resource(mib, 1), count, rule=Rule((tag,), constraint))


def total(grants):
    return sum((grant.placement.size for grant in grants), NOTHING)


def recount(state):
    """Works out from the live containers alone every total that the core keeps."""
    grants = [grant for app in state.applications.values() for grant in app.grants.values()]
    hosts = state.scheduler.tree.hosts
    draining = {node.id for node in state.nodes.values() if node.state is NodeState.DECOMMISSIONING}
    usable = {node.id for node in state.nodes.values() if node.state in (NodeState.NEW, NodeState.RUNNING)}
    assert set(hosts) - draining == usable
    for partition in state.scheduler.tree.partitions.values():
        assert partition.hosts.capacity == sum((host.capacity for host in partition.hosts.by_id.values()), NOTHING)
        here, sizing = partition.hosts, state.scheduler.tree.sizing
        loads = {host: sizing.shares(host.capacity - host.free, here.capacity) for host in here.by_id.values()}
        assert list(here.least_used_first()) == sorted(loads, key=loads.get)
    for node in state.nodes.values():
        here = [grant for grant in grants if grant.placement.host.id == node.id]
        assert set(node.grants) == {grant.id for grant in here}
        if host := hosts.get(node.id):
            assert host.free == (NOTHING if node.id in draining else node.capacity - total(here))
            assert host.node_label == node.label
            assert host.masters == total(grant for grant in here if grant.placement.for_master)
            assert state.scheduler.tree.sizing.fits(total(here), node.capacity)
        else:
            assert not here
    for app in state.applications.values():
        if app.claimant:
            assert app.claimant.master in (None, *(grant.placement for grant in app.grants.values()))
            assert app.claimant.used == total(app.grants.values())
        assert set(app.unfetched) <= set(app.grants)
        assert all(attempt.state.ended for attempt in app.attempts[:-1])
        retired = app.id in state.recently_ended
        assert retired == (app.attempts[-1].state.ended if app.attempts else app.state.ended)
        assert not retired or (app.state.ended and not app.grants)
    recount_queues(state.scheduler, [grant.placement for grant in grants])


def recount_queues(scheduler, placements):
    holds = [host.hold for host in scheduler.tree.hosts.values() if host.hold]
    charged = placements + holds * scheduler.policy.charges_holds
    assert {p for host in scheduler.tree.hosts.values() for p in host.placements} == set(placements)
    for partition in scheduler.tree.partitions.values():
        assert {hold for sized in partition.holds.values() for hold in sized} == {
            h for h in holds if h.host.label == partition.label
        }
        for share in scheduler.tree.shares(partition.label):
            assert share.used == sum((p.size for p in charged if share in p.seat.share.line), NOTHING)
            assert share.masters == sum(
                (p.size for p in placements if p.for_master and share in p.seat.share.line), NOTHING
            )
            below = list(share.seats or share.children)
            assert share.pending_mib == sum(each.pending_mib for each in below)
            assert set(share.waiting.members()) == {each for each in below if each.pending_mib}
            if groups := share.waiting.groups:
                ranked = sorted((each for each in below if each.rank is not None), key=lambda each: each.rank)
                assert all(each.group == each.likeness() for each in ranked)
                assert groups.ranks == {a.group: [b.rank for b in ranked if b.group == a.group] for a in ranked}
            filed = {(want.size, demand) for want, demands in share.wants.kinds().items() for demand in demands}
            assert filed == {(demand.size, demand) for seat in share.seats for demand in seat.all_demands()}
            for user in share.users.values():
                assert user.holds == sum(hold.seat.user is user for hold in holds)
                assert user.used == sum((p.size for p in charged if p.seat.user is user), NOTHING)
            for seat in share.seats:
                wanted = [*seat.demands, *(demand for gang in seat.gangs.values() for demand, _ in gang.members)]
                assert seat.pending_mib == sum(demand.count * demand.size.memory_mib for demand in wanted)
                assert seat.holds == sum(hold.seat is seat for hold in holds)
                assert seat.demands == sorted(seat.demands, key=lambda demand: demand.key)
                assert seat.held == sum((hold.size for hold in holds if hold.seat is seat), NOTHING)
