"""The real core among simulated nodes, masters and faults. `python -m tests.faults 10000` plays many more seeds."""

import pytest
from msgspec.structs import replace

from mohair.controller import ends, failures, outcomes, starts
from mohair.controller.gang import Gang
from mohair.controller.ranks import Ranks
from mohair.manager.core import applications, containers, job_nodes, job_saving
from mohair.manager.core.state import State
from mohair.model.records import ExitStatus
from mohair.model.requests import ResizeKind
from mohair.scheduler.engine import Scheduler
from mohair.scheduler.node_queue import NodeQueue
from mohair.scheduler.state import PendingAsk
from tests.faults.run import Run


@pytest.mark.parametrize("first", [0, 50, *(pytest.param(first, marks=pytest.mark.slow) for first in (100, 150))])
def test_nothing_is_lost_and_every_job_ends(first):
    runs = [Run(seed, validate_every=3).play() for seed in range(first, first + 50)]
    assert sum(run.manager.crashes for run in runs) > 50
    assert any(ExitStatus.KILLED_BY_NODE in run.checker.exits.values() for run in runs)
    assert {kind for run in runs for kind in run.checker.changes} == set(ResizeKind)


RARE = {
    "a job is scaled up while its last instances have their grace": [39495],
    "a heartbeat for an earlier manager comes late": [93014],
    "an old registration of another size comes before a job's end is passed on": [45712],
    "a batch is stopped before it is sent, and the manager crashes": [5997, 7098],
    "an old batch is sent again while the next is being saved": [12889, 13548],
}


@pytest.mark.parametrize("seeds", RARE.values(), ids=RARE)
def test_rare_orders_of_events(seeds):
    assert all(Run(seed, validate_every=3).play().manager.steps for seed in seeds)


def test_a_seed_replays_exactly():
    first, second = Run(7).play().manager, Run(7, validate_every=9).play().manager
    assert (first.ended, first.job_data) == (second.ended, second.job_data)


def send_before_saving(real):
    def save(state, app, job, controller):
        commands, job.commands = job.commands, []
        job_nodes.carry_out(state, app, job, commands)
        real(state, app, job, controller)

    return save


def acknowledge_before_saving(real):
    def tell_job(state, app, update):
        if isinstance(update, job_nodes.Acknowledge):
            job_nodes.carry_out(state, app, app.job, [update])
        else:
            real(state, app, update)

    return tell_job


def keep_the_launch(real):
    def close(state, app, job):
        real(state, app, job)
        state.effects[-1] = replace(state.effects[-1], is_last=False, number=0)

    return close


RAN_TWICE = r"began \d+ times|no end|is reported as|in doubt for no cause"
# Each is where it is planted, what replaces the real thing, and the words of the check that must catch it.
BUGS = {
    "a batch is sent before it is saved": (job_saving, "save", send_before_saving, "before it was saved"),
    "an end is forgotten before it is saved": (State, "tell_job", acknowledge_before_saving, RAN_TWICE),
    "what is in doubt runs again": (
        ends,
        "completed",
        lambda real: lambda job, status, now_ms: ends.not_started(job, status.id, "", now_ms),
        RAN_TWICE,
    ),
    "a node that has restarted is believed": (
        job_nodes,
        "may_never_have_begun",
        lambda real: lambda *_: True,
        RAN_TWICE,
    ),
    "doubt is not marked": (
        failures,
        "end_from_status",
        lambda real: lambda *given: replace(real(*given), in_doubt=False),
        "is reported as",
    ),
    "ranks that did not run are dropped": (
        Ranks,
        "give_back",
        lambda real: lambda ranks, first, count: setattr(ranks, "finished", ranks.finished + count),
        "hides a failure|has outcomes for|keeps a finished rank",
    ),
    "a job whose every instance failed succeeds": (
        outcomes,
        "_of_finishing",
        lambda real: lambda job, _: real(job, True),
        "succeeded",
    ),
    "part of a gang starts": (Gang, "take_members", lambda real: lambda gang: real(gang)[1:], "of its gang"),
    "a role starts before those it depends on": (
        starts,
        "open_roles",
        lambda real: lambda job: [setattr(ranks, "opened", True) for ranks in job.record.roles.values()],
        "before all of|too soon",
    ),
    "the environment is kept": (job_saving, "close", keep_the_launch, "left"),
    "a node is not told of a job's end": (applications, "note_files", lambda real: lambda *_: None, "is left"),
    "a lost batch is not sent again": (job_nodes, "registered", lambda real: lambda *_: None, "no cause|did not end"),
    "a retry does not wait for a revoked container": (
        containers,
        "_await_end",
        lambda real: lambda *_: False,
        "beside",
    ),
    "a draining node gets work": (Scheduler, "drain_node", lambda real: lambda *_: None, "free room|drains"),
    "no room is made for guaranteed containers": (NodeQueue, "_choose_victims", lambda real: lambda _: [], "no room"),
    "a constraint is ignored": (PendingAsk, "permits", lambda real: lambda *_: True, "runs beside"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("owner", "name", "plant", "words"), BUGS.values(), ids=BUGS)
def test_a_planted_bug_is_caught(monkeypatch, owner, name, plant, words):
    monkeypatch.setattr(owner, name, plant(getattr(owner, name)))

    def play():
        for seed in range(2000):
            Run(seed, validate_every=25).play()

    with pytest.raises(AssertionError, match=words):
        play()
