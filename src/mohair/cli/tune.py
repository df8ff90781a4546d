"""The command `tune`: its options, its progress, and its exit code."""

import math
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mohair.cli.options import DURATION, PATH, between
from mohair.cli.sim import ProgressBar, check_out, inputs
from mohair.cli.terminal import escaped, note, print_text
from mohair.model.errors import InputError
from mohair.model.units import count_of

if TYPE_CHECKING:
    from mohair.tune.search import Candidate

_LINE_EVERY_S = 10
_MISSED, _UNPROVEN = 1, 3


class _Progress:
    """A bar on a terminal, and elsewhere a line every ten seconds."""

    def __init__(self) -> None:
        self.bar = ProgressBar()
        self._next_line = math.inf if self.bar.is_shown else time.monotonic() + _LINE_EVERY_S

    def show(self, spent: float, replays: int, best: "Candidate | None") -> None:
        text = f"{count_of(replays, 'replay')}, {'goals met' if best and best.is_met else 'searching'}"
        self.bar.draw(spent, f": {text}")
        if time.monotonic() >= self._next_line:
            self._next_line += _LINE_EVERY_S
            note(f"{spent:.0%} of the budget: {text}")


@click.command()
@inputs
@click.option("--queues", type=PATH, multiple=True, metavar="FILE", help="The queue file. Default: that of --conf.")
@click.option("--goal", "goals", multiple=True, required=True, metavar="GOAL", help="Such as 'etl.total.mean<=now'.")
@click.option("--fewest-nodes", is_flag=True, help="Keep the queues, and find the fewest nodes that meet the goals.")
@click.option("--budget", type=DURATION, default="5m", metavar="TIME", help="Search for at most so long. Default: 5m.")
@click.option("--other-seeds", type=between(0, 100), default=2, help="Check the answer on so many. Default: 2.")
@click.option("--workers", type=between(1, 1024), help="How many replays run at once. Default: one for each core.")
def tune(
    out: Path,
    goals: tuple[str, ...],
    fewest_nodes: bool,
    budget: int,
    other_seeds: int,
    workers: int | None,
    **given: Any,
) -> int:
    """Find the fewest changes to a queue file that meet some goals.

    It replays TRACE as `mohair sim` does, with other shares, maximums, limits, orderings and preemption. A GOAL is
    QUEUE.wait|total.mean|median|p95|worst, then < or <=, then a time or `now`. It writes DIR/tuned.xml and a report of
    who pays. If it finds nothing that meets the goals, it writes DIR/nearest.xml and exits with 1. If the trace
    cannot show that its answer would hold on the cluster, it writes DIR/unproven.xml and exits with 3.

    \b
    Example:  mohair tune jobs.csv --nodes 100 --queues now.xml --out result \\
                  --goal 'analysts.wait.p95<2m' --goal 'etl.total.mean<=now'
    """
    from mohair.system import host
    from mohair.tune import report
    from mohair.tune.goals import parse_goal
    from mohair.tune.tuning import Ending, Tuner

    check_out(out)
    tuner = Tuner(list(map(parse_goal, dict.fromkeys(goals))), given, other_seeds, fewest_nodes)
    for written in filter(Path.exists, (out / name for name in report.QUEUE_FILES)):
        if any(map(written.samefile, tuner.inputs.paths)):
            raise InputError(f"{written} is an input, and would be overwritten; choose another output directory")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    progress = _Progress()
    try:
        answer = tuner.run(budget, workers or math.ceil(host.cores()), progress.show)
    finally:
        progress.bar.erase()
    report.write(answer, out)
    for text in answer.findings.notes:
        note(text)
    print_text(escaped(report.as_text(answer)))
    if answer.file:
        note(f"The queue file is {out / report.file_name(answer)}")
    note(f"The report is {out / 'report.html'}")
    if answer.ending is Ending.INTERRUPTED:
        return 128 + signal.SIGINT
    return 0 if answer.is_proven else _UNPROVEN if answer.candidate.is_met else _MISSED
