"""`python -m bench`."""

import compileall
import importlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import click
import psutil

import mohair
from bench.table import HEADER, LEGEND
from bench.workbench import Workbench

MAIN_PARTS = {
    "cluster": "A live cluster",
    "command": "The command",
    "load": "A manager under load",
    "churn": "The scheduler alone",
    "growth": "How cost grows",
    "sim": "The simulator",
    "tune": "Tuning",
}
PARTS = MAIN_PARTS | {
    "backlog": "A deep backlog",
    "jobs": "Jobs beside other tools",
    "functions": "Functions beside other tools",
    "job_scale": "Very large jobs",
    "wordcount": "A word count",
    "minicluster": "Hadoop's own tests",
    "broker": "The broker",
    "privacy": "RPC with privacy",
    "isolation": "A sandbox",
    "images": "A container image",
    "sampling": "Sampling containers",
    "spark_shuffle": "Spark's shuffle service",
    "history": "A long history",
    "scale": "A large cluster",
    "squeue": "Listings beside Slurm",
    "usage": "A million jobs' usage",
    "endurance": "Endurance",
    "logs": "Large logs",
    "shipping": "Projects and environments",
    "results": "Large results",
    "streams": "Input, exec and checkpoints",
}
WITHOUT_JAVA = (
    "backlog",
    "growth",
    "sim",
    "tune",
    "functions",
    "job_scale",
    "privacy",
    "isolation",
    "images",
    "sampling",
    "spark_shuffle",
    "history",
    "scale",
    "squeue",
    "usage",
    "endurance",
    "logs",
    "shipping",
    "results",
    "streams",
)


@click.command()
@click.argument("names", metavar="[PART]...", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--quick", is_flag=True, help="Only show that the parts work. The figures mean nothing.")
@click.option("--all-cases", is_flag=True, help="In minicluster, run every case and not a sample.")
@click.option("--size", type=click.FloatRange(0, min_open=True), default=0.1, help="The share of its full size.")
def main(names: tuple[str, ...], quick: bool, all_cases: bool, size: float) -> None:
    """Measure Mohair beside Hadoop, and print the table and its method. Use an idle machine.

    The default parts are cluster, command, load, churn, growth, sim and tune. The others are jobs and wordcount (as
    root), functions, job_scale, minicluster, broker, privacy, isolation, images, sampling, spark_shuffle, history,
    backlog, usage and endurance; scale and squeue (as root), which take a `--size`; and logs, shipping, results and
    streams, which take that too, and need curl, rsync, sshd and GNU time.
    """
    names = names or tuple(MAIN_PARTS)
    if set(names) - set(WITHOUT_JAVA) and not (shutil.which("javac") and shutil.which("mvn")):
        raise click.ClickException(f"Hadoop needs a JDK and Maven. These parts do not: {', '.join(WITHOUT_JAVA)}")
    parts = {PARTS[name]: importlib.import_module(f"bench.{name}") for name in names}
    compileall.compile_dir(Path(mohair.__file__).parent, quiet=1)  # As an installer does.
    failed = []
    if quick:
        click.echo("These runs are cut short, so the figures mean nothing.\n")
    header = ""
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        bench = Workbench(Path(scratch), quick, all_cases, size)
        for title, part in parts.items():
            before, header = header, getattr(part, "HEADER", HEADER)
            if header != before:
                click.echo(f"\n{header}")
            click.echo(f"| **{title}** | | | | | | |")
            try:
                for row in part.measure(bench):
                    click.echo(row)
            except Exception:  # The other parts are still worth their minutes.
                traceback.print_exc()
                failed.append(title)
    click.echo(f"\n{LEGEND}\n{machine()}")
    for title, part in parts.items():
        click.echo(f"\n### {title}\n\n{part.__doc__.strip()}")
    if failed:
        raise click.ClickException(f"these parts failed: {', '.join(failed)}")


def machine() -> str:
    gib = psutil.virtual_memory().total / 2**30
    text = f"Measured on {platform.system()} with {os.cpu_count()} cores and {gib:.0f} GiB"
    text += f", Python {platform.python_version()}"
    if shutil.which("java"):
        text += f" and {subprocess.check_output(['java', '--version'], text=True).split(' 20')[0]}"
    return f"{text}."


if __name__ == "__main__":
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    if clean != os.environ:  # Users have none of these set, and some change what is measured.
        os.execve(sys.executable, sys.orig_argv, clean)
    main(prog_name="python -m bench")
