"""The command `run`: its options, and the job that they describe."""

import functools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mohair.cli import options, suggestions
from mohair.cli.terminal import note
from mohair.model.errors import InputError

if TYPE_CHECKING:
    from mohair.jobs.spec import Job

_MAX_COUNT = 1_000_000
_JOB_FILES = (".yaml", ".yml", ".json")

_file_option = functools.partial(click.option, multiple=True, metavar="PATH[#NAME]", type=options.PATH_TEXT)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-n", "--instances", type=options.between(1, _MAX_COUNT), help="How many to run. Default: 1.")
@click.option("--memory", type=options.SIZE, help="For each, such as 2GiB. One that uses more is killed.")
@click.option("--vcores", type=options.between(1, _MAX_COUNT), help="For each. Default: 1.")
@click.option("--gpus", type=options.between(0, _MAX_COUNT), help="For each, in CUDA_VISIBLE_DEVICES.")
@click.option("--gang", is_flag=True, help="Start all together or none. If one fails, stop the rest.")
@click.option(
    "--priority", type=options.between(-_MAX_COUNT, _MAX_COUNT), help="Higher goes first, if the queue allows."
)
@click.option("--label", metavar="LABEL", help="Run on the nodes with this label.")
@click.option("--queue", metavar="QUEUE", shell_complete=suggestions.queues, help="The queue to wait in.")
@click.option("--name", metavar="NAME", help="The name in listings.")
@options.pairs("--env", help="Set a variable.")
@_file_option("--file", "files", help="Ship a file or directory.")
@_file_option("--archive", "archives", help="Ship and unpack a zip or tar.")
@click.option(
    "--python",
    metavar="ENV",
    type=options.PATH_TEXT,
    help="Ship a Python environment: current, a directory, an archive or a pex.",
)
@click.option("--retries", type=options.between(0, _MAX_COUNT), help="More tries for an instance that fails.")
@click.option("--start-timeout", type=options.DURATION, help="Give up if none has started by then.")
@click.option("--timeout", type=options.DURATION, help="Kill the job this long after it starts.")
@click.option("--detach", is_flag=True, help="Print the application's id and return.")
@options.conf
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, shell_complete=suggestions.command_words)
def run(conf: Path | None, detach: bool, command: tuple[str, ...], **flags: Any) -> None:
    """Run a command or a job file on the cluster.

    Its output is streamed, and its exit code is ours. Each instance gets MOHAIR_RANK (from 0) and MOHAIR_SIZE.
    On the local cluster it runs in your directory and environment. With --file or --archive it runs in a temporary
    directory instead, which holds those and any files that the command names.

    \b
    Examples:  mohair run -n 4 --memory 2GiB -- python train.py
               mohair run job.yaml
    """
    from mohair.cli.attached import run_attached, run_detached
    from mohair.local.connecting import cluster_target

    job = _job(command, flags)
    with cluster_target(conf, note) as target:
        if detach:
            click.echo(run_detached(target, job))
        else:
            sys.exit(run_attached(target, job))


def _job(command: tuple[str, ...], flags: dict[str, Any]) -> "Job":
    """Build the job from the command or the job file, with the options on top of a file's top-level fields."""
    from mohair.jobs.spec import Job, given

    wanted = {name: value for name, value in flags.items() if value is not None and value is not False and value != ()}
    wanted |= {name: wanted[name] / 1000 for name in ("timeout", "start_timeout") if name in wanted}
    if not command[0].lower().endswith(_JOB_FILES):
        return Job(command, **wanted)
    if len(command) > 1:
        raise InputError(f"a job file takes no arguments; put options before {command[0]}")
    written = given(Job.from_file(command[0]))
    if roles := [given(role) for role in written.get("roles", {}).values()]:
        _refuse_overridden(wanted, roles, command[0])
    wanted["env"] = written.get("env", {}) | wanted["env"]
    for name in wanted.keys() & {"files", "archives"}:
        own = written.get(name, ())
        entries = [f"{path}#{target}" for target, path in own.items()] if isinstance(own, dict) else own
        wanted[name] = [*entries, *map(_absolute, wanted[name])]
    if wanted.get("python", "current") != "current":
        wanted["python"] = _absolute(wanted["python"])
    return Job(**written | wanted)


def _refuse_overridden(wanted: dict[str, Any], roles: list[dict[str, Any]], path: str) -> None:
    """Refuse an option that would have no effect, because every role's own field wins over it."""
    scalars = (name for name in wanted if name not in ("env", "files", "archives"))
    overridden = [f"--{name}" for name in scalars if all(name in role for role in roles)]
    overridden += [f"--env {name}" for name in wanted["env"] if all(name in role.get("env", ()) for role in roles)]
    if overridden:
        raise InputError(
            f"{overridden[0]} would have no effect, since every role in {path} has its own; change it there"
        )


def _absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(path)
