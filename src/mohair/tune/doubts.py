"""Finds the goals that a replay cannot vouch for, since the trace lacks too much or the replay's error is too large."""

from collections.abc import Iterator, Sequence

from mohair.sim.accuracy import UNDER_ERROR, Accuracy, together, withholding
from mohair.sim.findings import Findings
from mohair.sim.report import words
from mohair.sim.summary import Change, compare, is_notable
from mohair.tune.goals import Goal, Reading, lineage

# `<=now` asks for no change, which is under any error. So it stands while the error is within this part of reality.
_NOW_ERROR = 0.15


def doubts_of(goals: Sequence[Goal], readings: Sequence[Reading], findings: Findings) -> list[str]:
    """A sentence for each reason to withhold the verdict on a goal. `readings` are the goals' in the last run."""
    return [
        f"The verdict on {goal.text} is withheld: {reason}."
        for goal, reading in zip(goals, readings, strict=True)
        for reason in dict.fromkeys(_reasons(goal, reading, findings))
    ]


def _reasons(goal: Goal, reading: Reading, findings: Findings) -> Iterator[str]:
    is_unchanged, groups = len(findings.runs) == 1, findings.runs[0].groups
    if is_unchanged and goal.limit_s is None:  # That is so on any trace.
        return
    beneath = {name for name in set(groups) if goal.queue in lineage(name)}
    # One leaf that lacks its demand is enough, but a change is set against the error of all the goal's jobs together.
    for change in _changes(findings, groups, findings.accuracy):
        if change.name in beneath and change.reason not in ("", UNDER_ERROR):
            yield change.reason
    if not (error := together(goal.queue, [each for each in findings.accuracy if each.name in beneath])):
        return
    pooled = _changes(findings, [goal.queue if name in beneath else "" for name in groups], [error])
    is_excused = (
        goal.limit_s is None and goal.allows_equal and abs(error.error_s) <= _NOW_ERROR * (error.recorded_s or 0)
    )
    is_under = any(each.name == goal.queue and each.reason == UNDER_ERROR for each in pooled)
    if is_under and not (is_unchanged or is_excused):
        yield UNDER_ERROR
    if goal.limit_s is None or reading.value_s is None or not is_notable(error.error_s, error.recorded_s or 0):
        return
    if 0 <= (spare_s := goal.limit_s - reading.value_s) < -error.error_s:
        yield (
            f"it is met with {words.span(spare_s)} to spare, but the mean job really took "
            f"{words.span(-error.error_s)} longer than in the replay"
        )


def _changes(findings: Findings, groups: Sequence[str], accuracy: Sequence[Accuracy]) -> list[Change]:
    """How each group of jobs fares in the last run against the first."""
    changes = compare(findings.runs[0].result.jobs, findings.runs[-1].result.jobs, groups)
    return withholding([each for each in changes if each.subject == "queue"], findings.trace.jobs, groups, accuracy)
