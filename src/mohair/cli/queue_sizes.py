"""The options that say how large a cluster is, for `queues check` and `queues diff`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import click
from click.core import ParameterSource
from msgspec import Struct

from mohair.cli import options
from mohair.config.queue_files import QueueFile
from mohair.model.errors import InputError
from mohair.model.resources import Resource

_MAX_NODES = 1_000_000
_OPTIONS = (
    click.option(
        "--nodes", type=options.between(1, _MAX_NODES), default=100, show_default=True, help="The cluster's size."
    ),
    click.option("--node-memory", type=options.SIZE, default="100GiB", show_default=True, help="Each node's memory."),
    click.option(
        "--node-vcores", type=options.between(1, 2000), default=32, show_default=True, help="Each node's vcores."
    ),
    click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="LABEL=NODES",
        help="How many more nodes have a label. Default: --nodes.",
    ),
)


class Sizes(Struct, frozen=True):
    """What the nodes have, by label. `is_given` says that an option set the size of those with none."""

    by_label: dict[str, Resource]
    is_given: bool

    def totals(self, known: Mapping[str, Resource]) -> dict[str, Resource]:
        """The totals by label, where those that are `known` of the cluster take the place of the defaults."""
        if self.is_given:
            return self.by_label
        return self.by_label | dict(known) | {label: total for label, total in self.by_label.items() if label}


def said(*files: QueueFile) -> dict[str, Resource]:
    """The totals of the first of these files that is a saved reply and has any."""
    return next((file.reply.totals for file in files if file.reply and file.reply.totals), {})


def sizes(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options, which it receives as `sizes`."""

    @functools.wraps(command)
    def run(nodes: int, node_memory: int, node_vcores: int, labels: tuple[str, ...], **others: Any) -> None:
        counts = {"": nodes} | dict(map(_label_nodes, labels))
        sources = map(click.get_current_context().get_parameter_source, ("nodes", "node_memory", "node_vcores"))
        by_label = {label: Resource(count * node_memory, count * node_vcores) for label, count in counts.items()}
        command(sizes=Sizes(by_label, ParameterSource.COMMANDLINE in sources), **others)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), run)


def _label_nodes(text: str) -> tuple[str, int]:
    label, _, count = text.partition("=")
    if not (label and count.isdecimal() and len(count) < 8 and 1 <= int(count) <= _MAX_NODES):
        raise InputError(f"--label is {text!r}; write a label and a count of nodes from 1, such as gpu=8")
    return label, int(count)
