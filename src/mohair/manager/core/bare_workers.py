"""Workers that are only assignments, with no id and no record, which would be half of a simulation's work.

The shell holds them and plays their masters and nodes. The core does not know of them, so cannot take them back.
"""

from collections import defaultdict

from mohair.manager.core import containers
from mohair.manager.core.effects import BareWorkersGranted
from mohair.manager.core.events import BareWorkersDone, RecordBareWorkers
from mohair.manager.core.state import State
from mohair.scheduler.state import Assignment, SchedulerApp


def pass_on(state: State, granted: list[Assignment]) -> list[Assignment]:
    """Give the shell the workers among some grants, and return the masters."""
    masters: list[Assignment] = []
    workers: defaultdict[SchedulerApp, list[Assignment]] = defaultdict(list)
    for each in granted:
        if each.ask.for_master:
            masters.append(each)
        else:
            workers[each.app_partition.app].append(each)
    for app, assignments in workers.items():
        state.effects.append(BareWorkersGranted(app.id, assignments))
    return masters


def done(state: State, event: BareWorkersDone) -> None:
    state.scheduler.release_finished(event.assignments)


def record(state: State, event: RecordBareWorkers) -> None:
    for each in event.assignments:
        containers.create(state, state.applications[each.app.id], each)
