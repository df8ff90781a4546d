"""Presents an answer: what to change, how the goals fare, and who pays."""

import math
from collections.abc import Iterator
from pathlib import Path

from msgspec import json

from mohair.model.units import count_of
from mohair.sim.report import words
from mohair.sim.report.files import write_all
from mohair.sim.report.page import Section
from mohair.sim.report.text import accuracy_blocks, table
from mohair.sim.summary import NOTABLE_PART
from mohair.tune.goals import NOW_TOLERANCE, Goal, Reading, lineage
from mohair.tune.tuning import Answer, Ending

QUEUE_FILES = TUNED, UNPROVEN, NEAREST = "tuned.xml", "unproven.xml", "nearest.xml"
FIGURES = "tuning.json"
# Of tuning.json. Raise it when a key changes its meaning or goes.
FORMAT_VERSION = 1

_MAX_PAYERS = 20


def file_name(answer: Answer) -> str:
    """The name of the queue file that is written. Only a proven answer has the one that a script would apply."""
    return TUNED if answer.is_proven else UNPROVEN if answer.candidate.is_met else NEAREST


def as_text(answer: Answer) -> str:
    blocks = [words.setting(answer.findings)]
    for section in _sections(answer):
        blocks.append("\n".join([section.heading, *([table(section.rows)] if section.rows else []), *section.remarks]))
    return "\n\n".join(blocks + accuracy_blocks(answer.findings))


def write(answer: Answer, directory: Path) -> None:
    """Write the queue file and the figures beside the simulator's report, and remove an earlier search's file."""
    others: dict[str, bytes | None] = dict.fromkeys(QUEUE_FILES if (directory / FIGURES).exists() else ())
    if answer.file:
        others[file_name(answer)] = answer.file
    write_all(answer.findings, directory, list(_sections(answer)), others | {FIGURES: _figures(answer)})


def _sections(answer: Answer) -> Iterator[Section]:
    changes = [[each.setting, each.before or "not set", each.after] for each in answer.changes]
    rows = [["Setting", "Now", "Change to"], *changes] if changes else []
    remarks = [*answer.doubts, *_obstacles(answer), *_tolerated(answer), _effort(answer), *answer.cautions]
    yield Section(_headline(answer), rows, remarks)
    yield Section("The goals:", list(_goal_rows(answer)), [])
    if len(runs := answer.findings.runs) > 1:
        yield _who_pays(answer, runs[1].summary.overall.preempted - runs[0].summary.overall.preempted)


def _headline(answer: Answer) -> str:
    best, runs = answer.candidate, answer.findings.runs
    changes, nodes = count_of(len(answer.changes), "change"), count_of(runs[-1].nodes, "node")
    what = nodes if answer.of_nodes else changes if answer.changes else "the file as it is"
    if best.is_met and answer.doubts:
        return f"Not proven. The replay meets the goals with {what}, but this trace cannot show that the cluster would."
    if best.is_met and answer.of_nodes:
        fewest = (
            "smallest cluster that meets the goals has" if answer.ending is Ending.COMPLETE else "goals are met with"
        )
        return f"The {fewest} {nodes}. The given one has {runs[0].nodes:,}."
    if best.is_met:
        return f"The goals are met with {changes}." if answer.changes else "The goals are met already, with no change."
    return f"Found nothing that meets the goals. The nearest miss is with {what}."


def _obstacles(answer: Answer) -> Iterator[str]:
    """Why the nearest miss is one, where its figures do not show that."""
    best, run = answer.candidate, answer.findings.runs[-1]
    last = best.outcomes[-1]
    if not best.is_met and not best.outcomes[0].miss:
        seed = answer.seeds[len(best.outcomes) - 1]
        failure = f"misses on seed {seed}" if last.miss else "was not checked on all the others"
        yield f"It meets them on seed {answer.seeds[0]}, but {failure}."
    if last.lost:
        yield f"{count_of(last.lost, 'job')} that can finish now would not."
    for goal, reading in zip(answer.goals, best.outcomes[0].readings, strict=True):
        pairs = zip(run.groups, run.result.jobs, strict=True)
        endless = [job for queue, job in pairs if job.end_s is None and goal.queue in lineage(queue)]
        if endless and (reading.value_s == math.inf or goal.limit_s is None):
            how = "keep it from being met" if reading.value_s == math.inf else "are left out, since they do not now"
            example = f"Job {endless[0].job[:80]} is {endless[0].state}: {' '.join(endless[0].reason.split())}"
            yield f"{goal.text}: jobs that never finish ({len(endless):,}) {how}. {example}"


def _effort(answer: Answer) -> str:
    replays = count_of(answer.replays, "replay")
    if answer.ending is Ending.COMPLETE:
        return f"The search took {replays}."
    why = "The budget was spent" if answer.ending is Ending.OUT_OF_TIME else "The search was interrupted"
    return f"{why} after {replays}, so there may be a better answer."


def _goal_rows(answer: Answer) -> Iterator[list[str]]:
    yield ["Goal", "Seed", "Now", "After", "Change", "Met"]
    for place, goal in enumerate(answer.goals):
        for seed, outcome in zip(answer.seeds, answer.candidate.outcomes, strict=False):
            reading = outcome.readings[place]
            times = ("never" if each == math.inf else words.span(each) for each in (reading.now_s, reading.value_s))
            met = "no jobs" if reading.value_s is None else "no" if reading.miss else "yes"
            met = f"within {NOW_TOLERANCE:.1%}" if _is_tolerated(goal, reading) else met
            yield [goal.text, str(seed), *times, _change(reading), met]


def _change(reading: Reading) -> str:
    if not reading.now_s or reading.value_s is None or math.inf in (reading.now_s, reading.value_s):
        return "-"
    part = reading.value_s / reading.now_s - 1
    return f"{part:+.2%}" if abs(part) < 0.01 else f"{part:+.1%}"


def _is_tolerated(goal: Goal, reading: Reading) -> bool:
    """Whether a goal of `<=now` counts as met only by the tolerance for other seeds."""
    return goal.limit_s is None and not reading.miss and (reading.value_s or 0) > (reading.now_s or 0)


def _tolerated(answer: Answer) -> Iterator[str]:
    for place, goal in enumerate(answer.goals):
        readings = zip(answer.seeds, (each.readings[place] for each in answer.candidate.outcomes), strict=False)
        if over := [f"{_change(each)} on seed {seed}" for seed, each in readings if _is_tolerated(goal, each)]:
            yield f"{goal.text} is met only within the {NOW_TOLERANCE:.1%} that other seeds allow: {', '.join(over)}."


def _who_pays(answer: Answer, more_preempted: int) -> Section:
    first, run = answer.findings.runs
    rows, remarks = [], [words.verdict(run, first)]
    for subject in ("queue", "user"):
        payers = words.losers([change for change in run.changes if change.subject == subject])
        rows += [[f"{subject} {each.name}", f"{each.jobs:,}", words.effect(each)] for each in payers[:_MAX_PAYERS]]
        if len(payers) > _MAX_PAYERS:
            remarks.append(f"summary.json has {len(payers) - _MAX_PAYERS} more {subject}s that lose.")
    if more_preempted > 0:
        remarks.append(f"Containers preempted: {more_preempted:,} more.")
    if not rows and any(change.reason for change in run.changes):
        return Section("Who pays is not known.", [], remarks)
    if not rows:
        return Section(f"Who pays: no queue's or user's mean job is {NOTABLE_PART:.0%} slower.", [], remarks)
    return Section("Who pays:", [["Who", "Jobs", "What"], *rows], remarks)


def _figures(answer: Answer) -> bytes:
    best = answer.candidate
    goals = [
        {
            "goal": goal.text,
            "queue": goal.queue,
            "seeds": [
                {"seed": seed, "now_s": each.now_s, "after_s": each.value_s, "met": not each.miss}
                | ({"by_tolerance": True} if _is_tolerated(goal, each) else {})
                for seed, each in zip(answer.seeds, (each.readings[place] for each in best.outcomes), strict=False)
            ],
        }
        for place, goal in enumerate(answer.goals)
    ]
    figures = {
        "format": FORMAT_VERSION,
        "met": answer.is_proven,
        "doubts": answer.doubts,
        "cautions": answer.cautions,
        "search": answer.ending,
        "nodes": answer.findings.runs[-1].nodes,
        "changes": answer.changes,
        "goals": goals,
    }
    return json.format(json.encode(figures)) + b"\n"
