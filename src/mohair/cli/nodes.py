"""The commands `nodes` and `drain`."""

from collections.abc import Sequence
from pathlib import Path

import click

from mohair.cli import options, suggestions
from mohair.cli.target import with_client
from mohair.cli.terminal import note, print_json, print_table
from mohair.model.errors import InputError
from mohair.model.records import NodeReport, NodeState
from mohair.model.resources import GPU
from mohair.model.units import count_of, format_mib, format_ms

_HEADINGS = (
    *("NODE", "STATE", "MEMORY", "VCORES", "GPUS", "MODEL", "CONTAINERS"),
    *("LABEL", "VERSION", "ISOLATION", "SEPARATION", "IMAGES", "HEALTH"),
)


@click.command()
@options.conf
@options.as_json
def nodes(conf: Path | None, as_json: bool) -> None:
    """List nodes, and how much of each is in use.

    \b
    Example:  mohair nodes --conf /etc/hadoop/conf
    """
    reports = with_client(conf, lambda cluster: cluster.nodes())
    if as_json:
        print_json(reports)
        return
    rows = [
        (
            node.id,
            node.shown_state,
            f"{format_mib(node.used.memory_mib)} of {format_mib(node.capacity.memory_mib)}",
            f"{node.used.vcores} of {node.capacity.vcores}",
            f"{node.used.get(GPU)} of {node.capacity.get(GPU)}",
            node.traits.gpu_model,
            node.container_count,
            node.label,
            node.version,
            node.isolation,
            f"only {node.traits.only_user}" if node.traits.only_user else node.traits.separation,
            node.traits.image_engine,
            _health(node),
        )
        for node in reports
    ]
    filled = [at for at in range(len(_HEADINGS)) if not rows or any(row[at] != "" for row in rows)]
    print_table([row[at] for at in filled] for row in (_HEADINGS, *rows))
    _note_remedies(reports)


def _health(node: NodeReport) -> str:
    is_silent = node.silent_ms and node.state is not NodeState.LOST  # The health of a lost one says so.
    silence = f"not heard from for {format_ms(node.silent_ms // 1000 * 1000)}" if is_silent else ""
    return "; ".join(filter(None, (silence, " ".join(node.health.split()))))


def _note_remedies(reports: Sequence[NodeReport]) -> None:
    """Say what would open the nodes that take only one user's jobs, once for all that are alike."""
    alike: dict[tuple[str, str], list[NodeReport]] = {}
    for node in reports:
        if node.traits.only_user and node.traits.remedy:
            alike.setdefault((node.traits.only_user, node.traits.remedy), []).append(node)
    for (user, remedy), (first, *others) in alike.items():
        which = f"{first.id} and {len(others)} more take" if others else f"{first.id} takes"
        note(f"{which} only the jobs of {user}: {remedy}")


@click.command()
@click.argument("nodes", metavar="NODE...", nargs=-1, required=True, shell_complete=suggestions.nodes)
@click.option("--timeout", type=options.DURATION, help="End what still runs after this long. Default: 1h.")
@click.option("--now", is_flag=True, help="End what runs there at once.")
@click.option("--forever", is_flag=True, help="Let what runs there take as long as it needs.")
@click.option("--reason", default="", metavar="TEXT", help="Shown by `mohair nodes` and `mohair why`.")
@click.option("--wait", is_flag=True, help="Return when the nodes are out of use.")
@click.option("--undo", is_flag=True, help="Take the nodes back.")
@options.conf
@options.as_json
def drain(
    nodes: tuple[str, ...],
    timeout: int | None,
    now: bool,
    forever: bool,
    reason: str,
    wait: bool,
    undo: bool,
    conf: Path | None,
    as_json: bool,
) -> None:
    """Take nodes out of use, once their work is done.

    A NODE is HOST:PORT as `mohair nodes` lists it, or HOST for every node there. A HOST is a name or an address.

    \b
    Example:  mohair drain gpu7 --timeout 2h --reason "new disk"
    """
    from mohair.client import admin

    if (timeout is not None) + now + forever + undo > 1 or (undo and (wait or reason)):
        raise InputError("give only one of --timeout, --now, --forever and --undo; and --undo takes no other option")
    if now or forever:
        timeout = 0 if now else -1
    reports = with_client(conf, lambda cluster: admin.drain(cluster, nodes, timeout, reason, wait, undo))
    for node in reports:
        if node.state is NodeState.DECOMMISSIONING:
            limit = f", for at most {format_ms(node.drain_timeout_s * 1000)}" if node.drain_timeout_s else ""
            note(f"{node.id} is draining, with {count_of(node.container_count, 'container')} left{limit}")
        elif undo:
            note(f"{node.id} {'is in use again' if node.state is NodeState.RUNNING else 'may join again'}")
        else:
            note(f"{node.id} is out of use; `mohair drain --undo {node.id}` takes it back")
    if as_json:
        print_json(reports)
