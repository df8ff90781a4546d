"""The command `sim`: its options, and its progress bar."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from mohair.cli.options import PATH, PATH_TEXT, Command, between, pairs
from mohair.cli.terminal import escaped, note, print_text
from mohair.model.errors import InputError
from mohair.model.units import format_ms, parse_ms

_BAR_WIDTH = 30


class ProgressBar:
    """A progress bar, drawn only on a terminal and only once a run has taken a second."""

    def __init__(self) -> None:
        self.is_shown = bool(sys.stderr and sys.stderr.isatty())
        self._began = time.monotonic()
        self._next = self._began + 1 if self.is_shown else float("inf")
        self._drawn = False

    def draw(self, fraction: float, text: str = "") -> None:
        if (now := time.monotonic()) >= self._next:
            self._next, self._drawn = now + 0.2, True
            bar = ("#" * int(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            elapsed = format_ms(int(now - self._began) * 1000)
            click.echo(f"\r[{bar}] {fraction:4.0%} after {elapsed}{text}\x1b[K", err=True, nl=False)

    def erase(self) -> None:
        if self._drawn:
            click.echo("\r\x1b[K", err=True, nl=False)


def _parse_loss(text: str) -> tuple[int, float]:
    count, _, when = (part.strip() for part in text.partition("@"))
    if not count.isdecimal() or len(count) > 9:
        raise InputError(f"--lose-nodes {text}: write a count, or a count and a time such as 20@6h")
    return int(count), parse_ms(when) / 1000 if when.lstrip("0") not in ("", "s") else 0


def _parse_nodes(text: str) -> Sequence[str | int]:
    """Read a value of --nodes: counts with commas between them, or else the name of a file."""
    parts = [part.strip() for part in text.split(",")]
    if not all(part.removeprefix("-").isdecimal() and len(part) < 20 for part in parts):
        return [text]
    if any(part.startswith("0") for part in parts[1:]):
        raise InputError(f"--nodes {text}: write counts from 1 as in 1200,1000, with commas only between them")
    return list(map(int, parts))


_INPUTS = (
    click.argument("trace", type=PATH, nargs=-1, required=True),
    click.option("--out", type=PATH, required=True, metavar="DIR", help="Where the report and the tables go."),
    click.option("--conf", type=PATH, metavar="DIR", help="The site's settings, and sls-runner.xml."),
    click.option(
        "--nodes",
        type=PATH_TEXT,
        multiple=True,
        metavar="FILE|N",
        callback=lambda ctx, param, given: [each for text in given for each in _parse_nodes(text)],
        help="A node file, how many, or both. Default: the trace's hosts, or enough.",
    ),
    click.option(
        "--like",
        type=click.Choice(["mohair", "hadoop"], case_sensitive=False),
        default="mohair",
        help="With hadoop, add the delays of its heartbeats.",
    ),
    click.option("--seed", type=between(0, 1 << 62), default=0, help="For all that is drawn at random."),
    click.option("--arrival-rate", type=float, default=1, metavar="X", help="Submit the jobs X times as fast."),
    click.option(
        "--lose-nodes",
        multiple=True,
        metavar="N[@TIME]",
        callback=lambda ctx, param, given: list(map(_parse_loss, given)),
        help="Take nodes away, as 20@6h does.",
    ),
    pairs("--column", "columns", metavar="ROLE=NAME", help="Name a table's column."),
    click.option("--skip-invalid", is_flag=True, help="Leave out and count the jobs that cannot be read."),
)


def inputs(command: Command) -> Command:
    """Give a command the arguments that `sim` and `tune` share."""
    for add in reversed(_INPUTS):
        command = add(command)
    return command


def check_out(out: Path) -> None:
    """Refuse, before any work is done, an output directory that is or lies in a file."""
    if not (nearest := next(path for path in (out, *out.absolute().parents) if path.exists())).is_dir():
        raise InputError(f"--out {out}: {nearest} is a file, and a directory is needed")


@click.command()
@inputs
@click.option("--queues", type=PATH, multiple=True, metavar="FILE", help="A queue file. Give several to compare them.")
def sim(out: Path, **given: Any) -> None:
    """Replay a trace, and report who waited and why.

    It runs on a virtual clock, and needs no cluster. TRACE may be a CSV file with a job in each row, and columns
    such as submit, duration, user, queue, instances, memory and gpus. Or it is the output of `mohair apps --json` or of
    Slurm's sacct, a cluster's MOHAIR_HOME, a saved /ws/v1/cluster/apps reply, the Standard Workload Format, or one of
    Hadoop's traces: SLS JSON, Rumen, SYNTH or SWIM. It may be gzipped. Several are replayed together.

    \b
    Examples:  mohair sim jobs.csv --nodes 100 --queues now.xml --queues proposed.xml --out result
               mohair sim jobs.csv --nodes 400,360,320 --out result        # compares those sizes
               mohair sim ~/.local/state/mohair --nodes 2 --out result    # the jobs that ran here
    """
    from mohair.sim import simulate

    check_out(out)
    bar = ProgressBar()
    try:
        simulation = simulate(progress=bar.draw, **given)
    finally:
        bar.erase()
    simulation.write(out)
    for text in simulation.notes:
        note(text)
    print_text(escaped(str(simulation)))
    note(f"The report is {out / 'report.html'}")
