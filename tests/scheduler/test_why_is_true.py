"""On random histories, every waiting application is given a cause, and a recount of the cluster bears each one out."""

import re
from collections import Counter

import pytest

from mohair.model.pending import PendingReason
from mohair.model.resources import NOTHING
from mohair.scheduler.binpack import pack
from mohair.scheduler.engine import Scheduler
from tests.scheduler.test_against_naive import POLICIES, History


class Facts:
    """What is true of the first thing that an application waits for, worked out from the nodes alone."""

    def __init__(self, scheduler, app):
        self.scheduler, self.app, self.fits = scheduler, app, scheduler.tree.sizing.fits
        self.part = next(each for each in app.partitions.values() if each.pending_mib)
        self.partition = self.part.partition
        gang = next(iter(self.part.gangs.values()), None)
        self.members = gang.members if gang else [(self.part.asks[0], 1)]
        self.ask = self.members[0][0]
        self.nodes = list(self.partition.nodes.by_id.values())
        self.usable = [node for node in self.nodes if not node.cordoned]
        self.free = sum((node.free for node in self.nodes), NOTHING)

    def fits_in(self, room_of, nodes=None):
        rooms = [(node, room_of(node)) for node in (self.usable if nodes is None else nodes)]
        return bool(pack(self.members, rooms, self.scheduler.tree.sizing))

    def has_room(self, nodes=None):
        return self.fits_in(lambda node: node.free, nodes)

    def could_ever_fit(self):
        return self.fits_in(lambda node: node.capacity)

    def beside_own(self, node):
        return node.capacity - sum((each.size for each in node.assignments if each.app is self.app), NOTHING)

    def named(self, names):
        return [node for node in self.nodes if str(node.id) in names.split(", ")]

    def is_kept_for(self, app_id):
        return any(str(each.gang.app.id) == app_id for each in self.partition.gang_reservations)

    def is_served_after(self, app_id):
        (other,) = [each for each in self.part.leaf.ancestry[-1].all_apps() if str(each.app.id) == app_id]
        needs_more = any(
            not self.fits(ask.size + queue.used, queue.maximum) for ask in other.asks for queue in other.leaf.ancestry
        )
        rank = self.scheduler.policy.rank_app
        return needs_more and (other.leaf is not self.part.leaf or rank(other) < rank(self.part))

    def is_over_a_maximum(self, path):
        queue = self.scheduler.tree.queues[path].partitions[self.partition.label]
        wanted = sum((ask.size * count for ask, count in self.members), queue.used)
        return queue in self.part.leaf.ancestry and not self.fits(wanted, queue.maximum)


NAMES = r"((?:n\d+:1(?:, )?)+)(?:and \d+ more)?"
CLAIMS = {
    r"the cluster has none": lambda facts: not facts.nodes,
    r"free of|is free, but fragmented|there is no room on": lambda facts: not facts.has_room(),
    r"is free, but fragmented": lambda facts: facts.fits(facts.ask.size, facts.free),
    r"which is not enough on the nodes": lambda facts: not facts.has_room(),
    r"It is next": lambda facts: facts.is_kept_for(str(facts.app.id)),
    r"(\S+) is next, and room is being kept": Facts.is_kept_for,
    r"kept for (\S+), which is served first": Facts.is_served_after,
    r"lets (\S+) have": Facts.is_over_a_maximum,
    r"so \w+ may have": lambda facts: facts.part.user.mib > 0,
    r"masters in \S+ may hold": lambda facts: facts.ask.for_master,
    r"one more master": lambda facts: facts.ask.for_master,
    r"larger containers": lambda facts: facts.has_room() and any(node.reservation for node in facts.nodes),
    r"(\S+) has room, but is reserved": lambda facts, name: (
        facts.has_room(facts.named(name)) and facts.named(name)[0].reservation
    ),
    r"it prefers": lambda facts: facts.scheduler.wake_ms is not None and facts.has_room(),
    r"is open to it|is so large|may use none such|that it allows is running|no usable node|for a node that takes": (
        lambda facts: not facts.could_ever_fit()
    ),
    r"every node that it could use is draining": lambda facts: (
        not facts.could_ever_fit() and any(node.full_capacity for node in facts.nodes)
    ),
    r"does not fit on the nodes that take work": lambda facts: not facts.could_ever_fit(),
    r"and the cluster has|cannot be divided|and the queue \S+ may|and one user may": lambda facts: (
        facts.app.master or not facts.could_ever_fit() or facts.part.leaf.is_capped
    ),
    r"beside its application's other": lambda facts: facts.could_ever_fit() and not facts.fits_in(facts.beside_own),
    rf"{NAMES} takes? no work": lambda facts, names: all(n.cordoned or n.full_capacity for n in facts.named(names)),
    rf"{NAMES} (?:is|are) draining": lambda facts, names: all(node.full_capacity for node in facts.named(names)),
    rf"{NAMES} failed to start": lambda facts, names: all(node.id in facts.ask.avoided for node in facts.named(names)),
    r"(\S+) takes only (\w+)'s jobs": lambda facts, name, user: (
        facts.named(name)[0].traits.only_user == user != facts.app.user
    ),
}
KINDS = {
    PendingReason.FRAGMENTED: lambda facts: not facts.has_room() or facts.part.gangs,
    PendingReason.ROOM_KEPT: lambda facts: (
        facts.partition.gang_reservations
        or facts.partition.reservations
        or facts.ask.for_master
        or facts.scheduler.policy.blocks_in_order
    ),
    PendingReason.LOCALITY: lambda facts: not facts.ask.is_plain,
    PendingReason.UNKNOWN: lambda facts: False,
}


def check(policy, seeds, steps=100):
    """Return how often each claim was made."""
    made = Counter()
    for seed in seeds:
        history = History(policy, seed, Scheduler.place)
        for step in range(steps):
            history.step()
            for app in history.apps:
                if not any(each.pending_mib for each in app.partitions.values()):
                    continue
                facts, said = Facts(history.scheduler, app), history.scheduler.explain(app)
                where, cause = f"seed {seed}, step {step}: {said}", said.partition(" It starts ")[0]
                claims = {pattern: found for pattern in CLAIMS if (found := re.search(pattern, cause))}
                assert claims, where
                for pattern, found in claims.items():
                    assert CLAIMS[pattern](facts, *found.groups()), f"{pattern!r} is false at {where}"
                kind = history.scheduler.cause(app)
                assert KINDS.get(kind, bool)(facts), f"{kind} is false at {where}"
                made.update(claims.keys())
    return made


@pytest.mark.parametrize("policy", POLICIES)
def test_each_stated_cause_is_true(policy):
    assert check(policy, range(1))


@pytest.mark.long
@pytest.mark.timeout(600)
def test_that_holds_on_enough_histories_to_make_every_claim():
    made = sum((check(policy, range(2, 14), steps=150) for policy in POLICIES), Counter())
    assert [pattern for pattern in CLAIMS if not made[pattern]] == []
