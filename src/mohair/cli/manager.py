"""The `mohair manager` command."""

from pathlib import Path

import click

from mohair.cli import options
from mohair.cli.terminal import note, warn
from mohair.config.access import BIND_HOST
from mohair.config.cluster_config import make_config
from mohair.config.discovery import HOSTNAME, manager_state_dir
from mohair.config.standby import standby_keys
from mohair.store.state_dir import StateDir


@click.command()
@click.option("--host", metavar="NAME", help="The name or address that others reach it by. Default: loopback.")
@options.bind
@click.option("--zookeeper", metavar="HOSTS[/PATH]", help="Elect the active manager, and keep the state, there.")
@click.option("--peer", "peers", multiple=True, metavar="NAME", help="Another manager's --host. Needs --zookeeper.")
@options.secret_file
@options.insecure
@options.own_conf
@options.pairs("--set", "settings", help="A setting, for clients too.")
def manager(
    host: str | None,
    bind: str | None,
    zookeeper: str | None,
    peers: tuple[str, ...],
    secret_file: Path | None,
    insecure: bool,
    conf: Path | None,
    settings: dict[str, str],
) -> None:
    """Run the manager of a cluster of several machines. Stopping it leaves applications running.

    \b
    Example:  mohair manager --host head.example.org --secret-file /etc/mohair/secret
    """
    from mohair.manager.daemon import serve
    from mohair.web.servers import manager_server

    settings |= {key: value for key, value in ((HOSTNAME, host), (BIND_HOST, bind)) if value}
    settings |= standby_keys(host, peers, zookeeper) | options.access_settings(secret_file, insecure)
    cluster_config, warnings = make_config(conf, settings, 0, "--set")
    warn(warnings)
    serve(StateDir(manager_state_dir()), cluster_config, manager_server, note)
