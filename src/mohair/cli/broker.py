"""`mohair broker`: the service, and the commands that administer one."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mohair.cli import options
from mohair.cli.terminal import note, print_json, print_table, print_text
from mohair.model.errors import InputError
from mohair.model.units import count_of

if TYPE_CHECKING:
    from mohair.broker import Broker

_url = click.option(
    "--url", help="The broker, or several with commas. Default: MOHAIR_BROKER_URL, then port 15000 on this machine."
)


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@options.conf
@click.option("--host", default="127.0.0.1", help="The interface to listen on. Beyond loopback it needs --credentials.")
@click.option("--port", type=options.between(0, 65535), help="Default: 15000. 0 is any free port.")
@click.option("--credentials", type=options.PATH, metavar="FILE", help="A user and a token on each line.")
@click.option("--zookeeper", metavar="HOSTS[/PATH]", help="Serve only while elected there, and stand by otherwise.")
@options.pairs("--set", "settings", help="One of the broker's settings.")
def broker(
    conf: Path | None,
    host: str,
    port: int | None,
    credentials: Path | None,
    zookeeper: str | None,
    settings: dict[str, str],
) -> None:
    """Reserve room for long-running services, over HTTP.

    With no command it serves until Ctrl-C, and prints its URL once it is ready. The commands talk to a
    broker that is running, with the token in MOHAIR_BROKER_TOKEN if it needs one.

    \b
    Example:  mohair broker --set core.queues=default
    """
    if subcommand := click.get_current_context().invoked_subcommand:
        if conf or credentials or zookeeper or settings or port is not None or host != "127.0.0.1":
            raise click.UsageError(f"these options are for serving; `{subcommand}` takes --url")
        return
    from mohair.broker.daemon import serve

    serve(conf, host, port, credentials, zookeeper, settings, note, print_text)


def _connect(url: str | None) -> "Broker":
    from mohair.broker import Broker

    return Broker.connect(url)


def _split(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [item.strip() for each in given for item in each.split(",") if item.strip()]


_list_option = functools.partial(click.option, multiple=True, callback=_split)  # Repeated, or with commas.


@broker.command()
@_url
@options.as_json
def status(url: str | None, as_json: bool) -> None:
    """Show the queues, clients and reservations.

    \b
    Example:  mohair broker status --url http://127.0.0.1:15000
    """
    with _connect(url) as service:
        overview = service.overview()
    if as_json:
        print_json(overview)
        return
    queues = [(q.name, q.placed, q.queued, q.waiting, q.cached, f"{q.hit_ratio_1m:.0%}") for q in overview.queues]
    clients = [(c.handle, c.caller, c.address or "-", len(c.reservations)) for c in overview.clients]
    reservations = [
        (r.id, f"{r.status} (queued)" if r.queued else r.status, r.user, r.queue, len(r.parts))
        for r in overview.reservations
    ]
    print_text(f"{count_of(len(overview.nodes), 'node')}, {count_of(len(reservations), 'reservation')}")
    for heads, rows in (
        (("QUEUE", "PLACED", "QUEUED", "AWAITED", "IDLE", "HITS"), queues),
        (("HANDLE", "CALLER", "ADDRESS", "RESERVATIONS"), clients),
        (("RESERVATION", "STATUS", "USER", "QUEUE", "PARTS"), reservations),
    ):
        if rows:
            print_text("")
            print_table([heads, *rows])


@broker.command()
@_url
@_list_option("--queue", "queues", metavar="NAMES", help="All that these queues have.")
@_list_option("--reservation", "reservations", metavar="IDS", help="These reservations.")
@_list_option("--handle", "handles", metavar="HANDLES", help="These clients, which are unregistered.")
@click.option("--no-cache", is_flag=True, help="Give the room back to the cluster, and stop each --queue's master.")
def release(url: str | None, queues: list[str], reservations: list[str], handles: list[str], no_cache: bool) -> None:
    """Release reservations, and tell their owners.

    It exits 1 if any was unknown, having released the rest.

    \b
    Example:  mohair broker release --queue default --no-cache
    """
    if not (queues or reservations or handles):
        raise InputError("name what to release, with --queue, --reservation or --handle")
    with _connect(url) as service:
        unknown = service.release(queues=queues, reservations=reservations, handles=handles, cache=not no_cache)
    for line in unknown:
        note(line)
    if unknown:
        raise click.exceptions.Exit(1)
    note("released")


@broker.command("empty-cache")
@_url
@_list_option("--queue", "queues", metavar="NAMES", help="These queues' caches.")
@click.option("--all", "every", is_flag=True, help="Every queue's cache.")
def empty_cache(url: str | None, queues: list[str], every: bool) -> None:
    """Give idle containers back to the cluster.

    \b
    Example:  mohair broker empty-cache --all
    """
    if every == bool(queues):
        raise InputError("give either --queue or --all")
    with _connect(url) as service:
        note(f"gave back {count_of(service.empty_cache(None if every else queues), 'container')}")


@broker.command("error-codes")
def error_codes() -> None:
    """List the codes that refusals carry.

    \b
    Example:  mohair broker error-codes
    """
    from mohair.broker import Code

    print_table([("CODE", "NAME", "MEANING"), *((int(code), code.name, code.meaning) for code in Code)])
