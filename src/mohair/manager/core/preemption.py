"""Rounds of preemption: warning masters, and ending the containers whose time is up."""

from mohair.controller.record import PREEMPTION
from mohair.manager.core import applications, containers
from mohair.manager.core.effects import Notify
from mohair.manager.core.state import Deadline, Evicted, State
from mohair.model.records import ExitStatus


def plan_round(state: State) -> None:
    """Set the timer for the next round.

    Rounds come only while someone waits or stands warned, and stop once the next would only repeat the last.
    """
    scheduler, interval_ms = state.scheduler, state.scheduler.policy.preemption_interval_ms
    wanted = scheduler.preemption.warned or (interval_ms and scheduler.is_anyone_waiting())
    if wanted and not state.preemption_settled and (Deadline.PREEMPTION, None) not in state.timers:
        state.set_timer(Deadline.PREEMPTION, None, interval_ms or 0)


def run_round(state: State, subject: None) -> None:
    """Run one round: warn the masters of new victims, and end those whose time is up."""
    if state.is_placing:  # Those who wait may be about to get free room. The round is planned again.
        return
    due = set(state.scheduler.preempt())
    warned = state.scheduler.preemption.warned
    state.preemption_settled = not (warned or state.scheduler.policy.is_timing())
    affected = [state.applications[app_id] for app_id in {victim.app.id: None for victim in warned}]
    for app in state.warned_applications:
        if app not in affected:
            app.warned = ()
    state.warned_applications = affected
    for app in affected:
        before = app.warned
        app.warned = tuple(each.id for each in app.containers.values() if each.assignment in warned)
        if app.job and app.job.controller:
            for container_id in app.warned if app.job.controller.spec.grace_ms else ():
                state.tell_job(app, Evicted(container_id, PREEMPTION))
        elif not set(before).issuperset(app.warned):
            app.newly_warned = True
            state.effects.append(Notify(app.attempts[-1].id))
        # Newest first, so that workers go before a master that would take them along.
        for container in [each for each in reversed(app.containers.values()) if each.assignment in due]:
            if container.id in app.containers:
                status = containers.aborted(container, "Container preempted by scheduler", ExitStatus.PREEMPTED)
                applications.take_back(state, container, status)
