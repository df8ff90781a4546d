"""`run`: its options."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from mohair.cli import options
from mohair.cli.target import target
from mohair.jobs.spec import Job, Surroundings
from mohair.model.errors import InputError

_MOST = 1_000_000


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-n", "--instances", type=click.IntRange(1, _MOST), default=1, metavar="N", help="How many to run.")
@click.option("--memory", "memory_mib", type=options.SIZE, help="For each, such as 2GiB. One that uses more is killed.")
@click.option("--vcores", type=click.IntRange(1, _MOST), default=1, metavar="N", help="For each.")
@click.option(
    "--gpus", type=click.IntRange(0, _MOST), default=0, metavar="N", help="For each, in CUDA_VISIBLE_DEVICES."
)
@click.option("--gang", is_flag=True, help="Start all together or none. If one fails, stop the rest.")
@click.option(
    "--priority", type=click.IntRange(-_MOST, _MOST), metavar="N", help="Higher goes first, if the queue allows."
)
@click.option("--label", default="", metavar="LABEL", help="Run on the nodes with this label.")
@click.option("--queue", default="default", metavar="QUEUE", help="The queue to wait in.")
@click.option("--name", metavar="NAME", help="The name in listings.")
@click.option("--env", type=options.PAIR, multiple=True, help="Set a variable.")
@click.option("--file", "files", multiple=True, metavar="PATH[#NAME]", help="Ship a file or directory.")
@click.option("--archive", "archives", multiple=True, metavar="PATH[#NAME]", help="Ship and unpack a zip or tar.")
@click.option(
    "--retries", type=click.IntRange(0, _MOST), default=0, metavar="N", help="More tries for an instance that fails."
)
@click.option(
    "--start-timeout", "start_timeout_ms", type=options.DURATION, default=0, help="Give up if none has started by then."
)
@click.option(
    "--timeout", "timeout_ms", type=options.DURATION, default=0, help="Kill the job this long after it starts."
)
@click.option("--detach", is_flag=True, help="Print the application's id and return.")
@options.conf
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(conf: Path | None, detach: bool, env: tuple[tuple[str, str], ...], **wanted: Any) -> None:
    """Run a command on the cluster, stream its output, and exit with its exit code.

    Each instance gets MOHAIR_RANK (from 0) and MOHAIR_SIZE. On the local cluster it runs in your
    directory and environment. With --file or --archive it runs in a temporary directory instead, which
    holds those and any files that the command names.

    \b
    Example:  mohair run -n 4 --memory 2GiB -- python train.py
    """
    job = Job(env=dict(env), **wanted)
    with target(conf) as (directory, local):
        from mohair.cli.attached import run_attached, run_detached
        from mohair.jobs.submit import prepare

        launch = prepare(job, _surroundings() if local else None)
        if detach:
            click.echo(run_detached(directory, job, launch))
        else:
            sys.exit(run_attached(directory, job, launch))


def _surroundings() -> Surroundings:
    umask = os.umask(0o077)
    os.umask(umask)
    try:
        return Surroundings(os.getcwd(), dict(os.environ), umask)
    except FileNotFoundError:
        raise InputError("the current directory no longer exists") from None
