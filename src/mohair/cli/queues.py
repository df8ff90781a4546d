"""The commands `queues`, `queues apply` and `queues reset`."""

from __future__ import annotations

from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import structs

from mohair.cli import options, queue_check, queue_diff
from mohair.cli.target import target, with_client
from mohair.cli.terminal import branches, escaped, json_fields, note, print_json, print_table, print_text, warn
from mohair.config import queue_changes
from mohair.config.cluster_config import ClusterConfig
from mohair.config.discovery import read_endpoints
from mohair.config.queue_files import read_queue_file
from mohair.model.capabilities import Capability
from mohair.model.errors import InputError, YarnError
from mohair.model.records import QueueReport
from mohair.model.resources import GPU, NOTHING, Resource
from mohair.store.state_dir import StateDir

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient
    from mohair.wire import pb


@click.group(invoke_without_command=True)
@options.conf
@options.as_json
@click.pass_context
def queues(context: click.Context, conf: Path | None, as_json: bool) -> None:
    """Draw the cluster's queues, check, compare or apply a queue file, or undo that.

    \b
    Examples:  mohair queues
               mohair queues check fair-scheduler.xml
    """
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"conf": conf, "as_json": as_json}}
        return

    from mohair.client.cluster import session_of

    async def fetch(cluster: AsyncClusterClient) -> dict[str, QueueReport]:
        root = await cluster.queue()
        if not await session_of(cluster).can(Capability.QUEUE_AMOUNTS):
            from mohair.client.explain_hadoop import with_amounts

            return {"": with_amounts(root, await cluster.nodes())}
        labels = {node.label for node in await cluster.nodes() if node.label} if root.labels else ()
        return {"": root} | {label: await cluster.queue(label=label) for label in sorted(labels)}

    trees = with_client(conf, fetch)
    if as_json:
        print_json(json_fields(trees.pop("")) | {"by_label": trees})
        return
    heading = "FAIR SHARE" if trees[""].scheduler == "FairScheduler" else "GUARANTEE"
    for label, root in trees.items():
        if label:
            print_text(f"\nOn the nodes labelled {escaped(label)}:")
        print_table([("QUEUE", heading, "MAXIMUM", "USED", "WAITING FOR", "APPS"), *starmap(_row, branches(root))])


def _row(queue: QueueReport, drawn: str) -> tuple[object, ...]:
    name = f"{drawn}{'' if queue.running else ' (stopped)'}"
    return name, *map(_amount, (queue.guarantee, queue.maximum, queue.used, queue.pending)), queue.applications


def _amount(amount: Resource) -> str:
    return "-" if amount == NOTHING else str(amount).replace(", 0 vcores", "")


@queues.command(short_help="Give a Mohair cluster the queues in FILE.")
@click.argument("file", type=options.PATH)
@options.conf
def apply(file: Path, conf: Path | None) -> None:
    """Give a Mohair cluster the queues in FILE. If it is refused, the old ones run on.

    Container sizes, the counting of GPUs and, under Capacity, node labels stay as they are, unless FILE sets them.
    `mohair queues reset` undoes it.

    \b
    Example:  mohair queues apply capacity-scheduler.xml
    """
    from mohair.client.admin import refresh_queues
    from mohair.client.cluster import session_of

    queue_file = read_queue_file(file)
    with target(conf) as (directory, local):
        if local and (running := StateDir(directory.parent).running()):
            present = running.cluster_config
        elif with_client(directory, lambda cluster: session_of(cluster).can(Capability.QUEUE_UPLOAD)):
            present = ClusterConfig(nodes=0, settings=read_endpoints(directory).properties.expanded())
        else:
            raise InputError(f"{directory} names a cluster that is Hadoop's; use `yarn rmadmin -refreshQueues` there")
        nodes = with_client(directory, lambda cluster: cluster.nodes())
        config = queue_changes.applied(present, queue_file, any(node.capacity.get(GPU) for node in nodes))
        sent = queue_changes.SentConfig(**structs.asdict(config), file_keys=tuple(queue_file.settings))
        before, after = present.interpret("with these queues"), config.interpret("with these queues")
        warnings = (*queue_file.warnings, *after.warnings, *after.for_other_queues, *after.queue_warnings)
        warn(each for each in warnings if each not in (*before.warnings, *before.for_other_queues))
        try:
            response = with_client(directory, lambda cluster: refresh_queues(cluster, sent))
        except YarnError as error:
            raise InputError(f"{file} was not applied: {error}") from None
    for key in queue_file.settings:
        if not (queue_changes.is_queue_key(key) or key in queue_changes.KEPT_KEYS):
            warn([f"{queue_file.origins[key]}: {key} was not applied; it is read only when the cluster starts"])
    note(f"the cluster now has the queues of {file}")
    _report(response)


@queues.command(short_help="Go back to the queues that the cluster was started with.")
@options.conf
def reset(conf: Path | None) -> None:
    """Undo every `queues apply`, and go back to the queues that the cluster was started with.

    If that is refused, the present ones run on.

    \b
    Example:  mohair queues reset
    """
    from mohair.client.admin import reset_queues

    try:
        response = with_client(conf, reset_queues)
    except YarnError as error:
        raise InputError(f"the queues were not reset: {error}") from None
    note("the cluster has the queues that it was started with")
    _report(response)


def _report(response: pb.RefreshQueuesResponseProto) -> None:
    for change in response.changes:
        note(escaped(change))
    warn(map(escaped, response.warnings))


queues.add_command(queue_check.check)
queues.add_command(queue_diff.diff)
