"""The command `run` and its options."""

import functools
import sys
from pathlib import Path
from typing import Any

import click

from mohair.cli import options, suggestions

_MAX_COUNT = 1_000_000

_file_option = functools.partial(click.option, multiple=True, metavar="PATH[#NAME]", type=options.PATH_TEXT)


def _only_one(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(values) > 1:
        raise click.BadParameter("give one file; `cat a b | mohair run --each - ...` joins several")
    return values[0] if values else None


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-n", "--instances", type=options.between(1, _MAX_COUNT), help="How many to run. Default: 1.")
@click.option(
    "--each",
    multiple=True,
    callback=_only_one,
    metavar="FILE",
    type=options.PATH_TEXT,
    help="Run one for each line, which is in MOHAIR_ITEM.",
)
@click.option("--max-running", type=options.between(1, _MAX_COUNT), help="Run no more than this many at once.")
@click.option("--keep-going", is_flag=True, help="Run the rest after a failure, and fail at the end.")
@click.option("--memory", type=options.SIZE, help="For each, such as 2GiB. One that uses more is killed.")
@click.option("--vcores", type=options.between(1, _MAX_COUNT), help="For each. Default: 1.")
@click.option("--gpus", metavar="[MODEL:]N", help="For each, such as 1 or a100:2.")
@click.option("--gang", is_flag=True, help="Start all together or none. If one fails, stop the rest.")
@click.option("--priority", type=options.between(-_MAX_COUNT, _MAX_COUNT), help="Higher goes first. Default: 0.")
@click.option("--label", metavar="LABEL", help="Run on the nodes with this label.")
@click.option("--queue", metavar="QUEUE", shell_complete=suggestions.queues, help="The queue to wait in.")
@click.option("--name", metavar="NAME", help="The name in listings.")
@click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass yours on as a secret.")
@click.option("--image", metavar="NAME", help="Run in this container image.")
@click.option(
    "--mount", "mounts", multiple=True, metavar="DIR:DIR[:ro]", help="Give the image a directory of the node."
)
@click.option("--workdir", metavar="DIR", type=options.PATH_TEXT, help="Ship a project, and run in a copy of it.")
@click.option("--chdir", metavar="DIR", type=options.PATH_TEXT, help="Run in a directory that the nodes share.")
@_file_option("--file", "files", help="Ship a file or directory.")
@_file_option("--archive", "archives", help="Ship and unpack a zip or tar.")
@click.option(
    "--python",
    metavar="ENV",
    type=options.PATH_TEXT,
    help="Ship a Python environment: current, a directory, an archive or a pex.",
)
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="PATH",
    type=options.PATH_TEXT,
    help="Fetch this result at the end. The job fails without it.",
)
@click.option("--retries", type=options.between(0, _MAX_COUNT), help="More tries for an instance that fails.")
@click.option("--requeue", is_flag=True, help="Preemption and a lost node cost no retry.")
@click.option(
    "--after",
    multiple=True,
    type=options.APPLICATION,
    shell_complete=suggestions.applications,
    help="Wait until that job has succeeded.",
)
@click.option("--start-timeout", type=options.DURATION, help="Give up if none has started by then.")
@click.option("--timeout", type=options.DURATION, help="Kill the job this long after it starts.")
@click.option("--instance-timeout", type=options.DURATION, help="Fail an instance that runs for longer.")
@click.option("--grace", metavar="DURATION", help="The time from SIGTERM to SIGKILL. Default: 30s.")
@click.option("--stdin", is_flag=True, help="Give rank 0 your standard input.")
@click.option("--pty", is_flag=True, help="Give rank 0 your terminal.")
@click.option("--detach", is_flag=True, help="Print the application's id and return.")
@options.conf
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, shell_complete=suggestions.command_words)
def run(conf: Path | None, detach: bool, command: tuple[str, ...], **flags: Any) -> None:
    """Run a command or a job file on the cluster.

    Its output is streamed, and its exit code is ours. Each instance gets MOHAIR_RANK (from 0) and MOHAIR_SIZE.
    On the local cluster it runs in your directory and environment. With --workdir, --file or --archive it runs in a
    temporary directory instead, which holds those. What it writes there is kept, for `mohair fetch`.

    \b
    Examples:  mohair run -n 4 --memory 2GiB -- python train.py
               mohair run --workdir . --output model.pt -- python train.py
               mohair run job.yaml
    """
    from mohair.cli.running import run_job

    variables = [text.partition("=") for text in flags["env"]]
    flags["env"] = {name.strip(): value for name, equals, value in variables if equals}
    flags["pass_env"] = tuple(name for name, equals, _ in variables if not equals)
    if any(isinstance(each, int) for each in flags["after"]):
        from mohair.cli.target import predecessor_id, with_client

        flags["after"] = [with_client(conf, functools.partial(predecessor_id, given=each)) for each in flags["after"]]
    sys.exit(run_job(command, flags, conf, detach))
