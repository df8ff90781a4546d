"""The command `queues diff`: what a queue file would change, and whether a refresh would take it."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import Struct
from msgspec.structs import replace

from mohair.cli import options, queue_sizes
from mohair.cli.target import target, with_client
from mohair.cli.terminal import escaped, note, print_json, print_table, print_text, warn
from mohair.config import queue_changes
from mohair.config.discovery import read_endpoints
from mohair.config.properties import Properties
from mohair.config.queue_aspects import Aspect
from mohair.config.queue_files import QueueFile, read_configuration, read_queue_file
from mohair.config.queues import CAPACITY_PREFIX, read_scheduler
from mohair.model.capabilities import Capability
from mohair.model.errors import InputError, UnreachableError
from mohair.model.records import NodeState, QueueReport
from mohair.model.resources import GPU, Resource
from mohair.store.state_dir import StateDir

if TYPE_CHECKING:
    from mohair.client.cluster import AsyncClusterClient


class _Old(Struct, frozen=True, kw_only=True):
    """The queues to compare with, and the settings that the new file joins. `in_use` is set on a Mohair cluster."""

    file: QueueFile
    properties: Properties
    totals: dict[str, Resource] = {}
    draining: frozenset[str] = frozenset()
    labels: frozenset[str] | None = None
    in_use: QueueReport | None = None


@click.command(short_help="Show what NEW changes, and whether a refresh would take it.")
@click.argument("files", metavar="[OLD] NEW", nargs=-1, required=True, type=options.PATH)
@queue_sizes.sizes
@click.option("--conf", type=options.PATH, metavar="DIR", help="The cluster, or with two files the other settings.")
@options.pairs("--set", "given", help="A setting of yarn-site.xml.")
@options.as_json
def diff(
    files: tuple[Path, ...], sizes: queue_sizes.Sizes, conf: Path | None, given: dict[str, str], as_json: bool
) -> None:
    """Show what a queue file changes in effect, and whether Hadoop's refresh would take it.

    One file is compared with the running cluster. Exits 1 if the change would be refused.

    \b
    Examples:  mohair queues diff old.xml new.xml
               mohair queues diff capacity-scheduler.xml
    """
    from mohair.config.queue_diff import differences
    from mohair.config.queue_doubts import doubts
    from mohair.config.queue_refresh import Running, apply_refusals, refresh

    if len(files) > 2:
        raise InputError(f"give one file or two, and not {len(files)}")
    file = read_queue_file(files[-1])
    old = _from_file(files[0], file, conf, given) if len(files) == 2 else _from_cluster(conf, given)
    totals = sizes.totals(old.totals or queue_sizes.said(old.file, file))
    before = read_scheduler(old.properties, old.file.tree or old.file.allocations)
    if old.in_use:
        file = queue_changes.keeping(before, old.properties.expanded(), file, bool(totals[""].get(GPU)))
    properties = file.over(old.properties)
    after = read_scheduler(properties, file.tree)
    unknown = _unknown(old.file, file)
    changes = differences(before, after, totals, unknown)
    outcome = refresh(
        before, after, properties.expanded(), Running(draining=old.draining, unknown=tuple(unknown), labels=old.labels)
    )
    warnings = [each for each in properties.warnings if not (file.reply and each in file.warnings)]
    warn(warnings := list(dict.fromkeys([*warnings, *doubts(after, properties, file.tree, totals)])))
    refused_here = apply_refusals(before, after, old.in_use) if old.in_use else None
    if as_json:
        hadoop = {"takes": not outcome.refusals, "refusals": outcome.refusals, "caveats": outcome.caveats}
        mohair = None if refused_here is None else {"takes": not refused_here, "refusals": refused_here}
        print_json(
            {"changes": changes, "not_compared": unknown, "refresh": hadoop, "apply": mohair, "warnings": warnings}
        )
    else:
        if unknown:
            note(f"not compared, since a reply of the manager lacks them: {', '.join(unknown)}")
        note(f"on a cluster of {totals['']}:")
        rows = [(each.queue or "(scheduler)", each.what, each.before, each.after) for each in changes]
        print_table([("QUEUE", "WHAT", "BEFORE", "AFTER"), *rows] if rows else [("Nothing changes.",)])
        _print_verdict("Hadoop's refresh", outcome.refusals, outcome.caveats)
        if refused_here is not None:
            _print_verdict("This cluster is Mohair's, and `mohair queues apply`", refused_here, ())
    if outcome.refusals if refused_here is None else refused_here:
        sys.exit(1)


def _print_verdict(who: str, refusals: tuple[str, ...], caveats: tuple[str, ...]) -> None:
    verdict = "would refuse it:" if refusals else "would take it, but:" if caveats else "would take it."
    print_text("\n".join([f"\n{who} {verdict}", *(f"  {escaped(each)}" for each in refusals or caveats)]))


def _unknown(*files: QueueFile) -> list[Aspect]:
    replies = [file.reply for file in files if file.reply]
    weights = [Aspect.WEIGHT] * any(reply.kind == "fair" for reply in replies)  # The steady shares are compared.
    return list(dict.fromkeys([*(aspect for reply in replies for aspect in reply.unknown), *weights]))


def _from_file(path: Path, new: QueueFile, conf: Path | None, given: Mapping[str, str]) -> _Old:
    file, site = read_queue_file(path), read_configuration(conf, given, "--set")[0]
    site.update(new.reply.site if new.reply else {}, "the saved reply")
    return _Old(file=file, properties=file.over(site), draining=file.reply.draining if file.reply else frozenset())


def _from_cluster(conf: Path | None, given: Mapping[str, str]) -> _Old:
    from mohair.client.cluster import session_of
    from mohair.net.threads import in_thread
    from mohair.wire import calls, pb

    async def fetch(cluster: AsyncClusterClient) -> _Old:
        session, totals = session_of(cluster), dict[str, Resource]()
        for node in await cluster.nodes([NodeState.RUNNING]):
            totals[node.label] = totals.get(node.label, Resource(0)) + node.capacity
        in_use = await cluster.queue() if await session.can(Capability.QUEUE_UPLOAD) else None
        if running:  # A local cluster's own settings say more than its reply.
            config = running.cluster_config
            site.update(config.settings | dict(given), "the cluster's settings")
            return _Old(file=QueueFile(allocations=config.allocations), properties=site, totals=totals, in_use=in_use)
        site.update(read_endpoints(directory).properties.expanded() | dict(given), str(directory))
        text = json.dumps(await in_thread(session.manager_json, "scheduler"))
        file = read_queue_file(Path("/ws/v1/cluster/scheduler"), text.encode())
        assert file.reply
        draining, listed = (
            file.reply.draining,
            await session.manager.call(calls.LABELS, pb.GetClusterNodeLabelsRequestProto()),
        )
        labels = frozenset(each.name for each in listed.nodeLabels)
        with suppress(UnreachableError):  # Hadoop answers this only if its queues are kept in a store.
            file = _with_own_keys(file, await in_thread(session.manager_json, "scheduler-conf"))
        return _Old(
            file=file, properties=file.over(site), totals=totals, draining=draining, labels=labels, in_use=in_use
        )

    site = Properties()
    with target(conf) as (directory, is_local):
        running = StateDir(directory.parent).running() if is_local else None
        return with_client(directory, fetch)


def _with_own_keys(file: QueueFile, reply: dict[str, object]) -> QueueFile:
    """Put the Capacity keys that a reply of /scheduler-conf has in place of those that were worked out."""
    from mohair.config.reply_fields import Fields

    listed = Fields(reply, "/ws/v1/cluster/scheduler-conf").each("property")
    keys = {each.text("name"): each.text("value", "") for each in listed}
    site = {key: value for key, value in file.settings.items() if not key.startswith(CAPACITY_PREFIX)}
    own = {key: value for key, value in keys.items() if value and key.startswith(CAPACITY_PREFIX)}
    return replace(file, settings=site | own, reply=None) if own else file
