"""The command `sim`: its options, and its progress bar."""

import sys
import time
from pathlib import Path
from typing import Any

import click

from mohair.cli.options import PATH, PATH_TEXT, between, pairs
from mohair.cli.terminal import escaped, note, print_text
from mohair.model.errors import InputError
from mohair.model.units import format_ms, parse_ms

_BAR_WIDTH = 30


class _ProgressBar:
    """A progress bar, drawn only on a terminal and only once a run has taken a second."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._next = self._began + 1 if sys.stderr and sys.stderr.isatty() else float("inf")
        self._drawn = False

    def draw(self, fraction: float) -> None:
        if (now := time.monotonic()) >= self._next:
            self._next, self._drawn = now + 0.2, True
            bar = ("#" * int(fraction * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            elapsed = format_ms(int(now - self._began) * 1000)
            click.echo(f"\r[{bar}] {fraction:4.0%} after {elapsed}\x1b[K", err=True, nl=False)

    def erase(self) -> None:
        if self._drawn:
            click.echo("\r\x1b[K", err=True, nl=False)


def _parse_loss(text: str) -> tuple[int, float]:
    count, _, when = (part.strip() for part in text.partition("@"))
    if not count.isdecimal() or len(count) > 9:
        raise InputError(f"--lose-nodes {text}: write a count, or a count and a time such as 20@6h")
    return int(count), parse_ms(when) / 1000 if when.lstrip("0") not in ("", "s") else 0


@click.command()
@click.argument("trace", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="Where the report and the tables go.")
@click.option("--conf", type=PATH, metavar="DIR", help="The site's settings, and sls-runner.xml.")
@click.option(
    "--nodes", type=PATH_TEXT, metavar="FILE|N", help="A node file, or how many. Default: the trace's hosts, or enough."
)
@click.option("--queues", type=PATH, multiple=True, metavar="FILE", help="A queue file. Give several to compare them.")
@click.option(
    "--like",
    type=click.Choice(["mohair", "hadoop"], case_sensitive=False),
    default="mohair",
    help="With hadoop, add the delays of its heartbeats.",
)
@click.option("--seed", type=between(0, 1 << 62), default=0, help="For all that is drawn at random.")
@click.option("--arrival-rate", type=float, default=1, metavar="X", help="Submit the jobs X times as fast.")
@click.option("--lose-nodes", multiple=True, metavar="N[@TIME]", help="Take nodes away, as 20@6h does.")
@pairs("--column", "columns", metavar="ROLE=NAME", help="Name a table's column.")
@click.option("--skip-invalid", is_flag=True, help="Leave out and count the jobs that cannot be read.")
def sim(
    trace: Path, out: Path, nodes: str | None, lose_nodes: tuple[str, ...], columns: dict[str, str], **given: Any
) -> None:
    """Replay a trace, and report who waited and why.

    It runs on a virtual clock, and needs no cluster. TRACE may be a CSV file with a job in each row, and columns
    such as submit, duration, user, queue, instances, memory and gpus. Or it is a cluster's MOHAIR_HOME, a saved
    /ws/v1/cluster/apps reply, or one of Hadoop's traces: SLS JSON, Rumen, SYNTH or SWIM. It may be gzipped.

    \b
    Examples:  mohair sim jobs.csv --nodes 100 --queues now.xml --queues proposed.xml --out result
               mohair sim ~/.local/state/mohair --nodes 2 --out result    # the jobs that ran here
    """
    from mohair.sim import simulate

    if not (nearest := next(path for path in (out, *out.absolute().parents) if path.exists())).is_dir():
        raise InputError(f"--out {out}: {nearest} is a file, and a directory is needed")
    bar = _ProgressBar()
    try:
        simulation = simulate(
            trace,
            nodes=int(nodes) if nodes and nodes.removeprefix("-").isdecimal() and len(nodes) < 20 else nodes,
            lose_nodes=list(map(_parse_loss, lose_nodes)),
            columns={role.lower(): name for role, name in columns.items()},
            progress=bar.draw,
            **given,
        )
    finally:
        bar.erase()
    simulation.write(out)
    for text in simulation.notes:
        note(text)
    print_text(escaped(str(simulation)))
    note(f"The report is {out / 'report.html'}")
