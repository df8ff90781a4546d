"""The commands `up`, `down` and `env`."""

import os
import shlex
from contextlib import ExitStack
from pathlib import Path

import click

from mohair.cli import options
from mohair.cli.terminal import note, warn
from mohair.config.client_files import variables
from mohair.config.cluster_config import ClusterConfig, make_config
from mohair.config.discovery import default_state_dir, login_conf, read_endpoints
from mohair.config.yarn_site_node import MAX_NODES
from mohair.local import control, finding
from mohair.model.errors import MohairError
from mohair.model.units import count_of
from mohair.store.state_dir import RunningCluster, StateDir


@click.command()
@options.own_conf
@options.pairs("--set", "settings", help="A setting, for clients too.")
@click.option("--nodes", type=options.between(1, MAX_NODES), default=1, help="Divide the machine among this many.")
@click.option("--detach", is_flag=True, help="Return once it is ready, and leave it running.")
@click.option("--temporary", is_flag=True, help="Start a throwaway one for a test, until standard input closes.")
def up(conf: Path | None, settings: dict[str, str], nodes: int, detach: bool, temporary: bool) -> None:
    """Start the local cluster, and keep it running.

    Its history and logs are in MOHAIR_HOME, by default ~/.local/state/mohair.

    \b
    Examples:  mohair up --detach --nodes 2 --set yarn.nodemanager.resource.memory-mb=4096
               mohair up --detach --set yarn.nodemanager.resource-type.yarn.io/gpu=4    # pretend GPUs
    """
    if temporary and detach:
        raise click.UsageError("--temporary lasts as long as this command, so it cannot be used with --detach")
    cluster_config, warnings = make_config(conf, settings, nodes, "--set")
    warn(warnings)
    if temporary:
        from mohair.cli.temporary import serve_until_input_ends

        serve_until_input_ends(cluster_config)
        return
    state_dir = StateDir(default_state_dir())
    with ExitStack() as locks:

        def announce(running: RunningCluster) -> None:
            locks.close()
            warn(running.warnings)
            how = "`mohair down`" if detach else "Ctrl-C"
            note(f"the local cluster is up at {running.address} with {count_of(nodes, 'node')}; {how} stops it")
            _say_how_to_use(state_dir, running)
            if drops_settings:
                note("it has the default settings and queue, and not those of the last cluster")
            elif last.own_queues:
                note("it has the queues of its own settings, and not those that were applied to the last cluster")

        last = _last_config(state_dir)
        drops_settings = not (conf or settings) and last.settings
        running, start_lock = locks.enter_context(control.claiming(state_dir, cluster_config))
        if running:
            note(f"the local cluster is already up at {running.address}, and stays until `mohair down`")
            _say_how_to_use(state_dir, running)
        elif detach:
            announce(control.spawn(state_dir, cluster_config, control.Lifetime.KEPT, start_lock)[0])
        else:
            from mohair.local.daemon import serve

            serve(state_dir, cluster_config, control.Lifetime.KEPT, announce)


def _say_how_to_use(state_dir: StateDir, running: RunningCluster) -> None:
    note(f"its web pages are at {running.web_url}")
    if state_dir.token.exists():
        note(f"sign in to them with what `mohair token show {shlex.quote(str(state_dir.token))}` prints")
    if login_conf():
        note(f"commands use your login's cluster, until `mohair logout` or unless given --conf {state_dir.conf}")


def _last_config(state_dir: StateDir) -> ClusterConfig:
    try:
        return state_dir.cluster_config()
    except MohairError:  # A damaged file is for the cluster to report.
        return ClusterConfig()


@click.command()
def down() -> None:
    """Stop the local cluster, killing its jobs. History and logs are kept.

    \b
    Example:  MOHAIR_HOME=/scratch/mohair mohair down
    """
    stopped = control.stop(StateDir(default_state_dir()))
    note("the local cluster has stopped" if stopped else "the local cluster is not running")


@click.command()
def env() -> None:
    """Print what points Spark and Hadoop's tools at the local cluster, or at your login's.

    Where the PATH has no `yarn` of Hadoop's, it adds Mohair's.

    \b
    Example:  eval "$(mohair env)"
    """
    from mohair.cli import own_yarn

    if isinstance(place := finding.default_cluster(), StateDir):
        with finding.local_cluster(place, note):
            exports = variables(place.conf, place.cluster_config().settings, os.environ)
    else:
        from mohair.auth.login_file import current_login

        exports = variables(place, read_endpoints(place).properties.expanded(), os.environ)
        if login := current_login():  # MapReduce looks for a job's files under this name.
            exports["HADOOP_USER_NAME"] = login.user
    for name, value in exports.items():
        click.echo(f"export {name}={shlex.quote(value)}")
    if added := own_yarn.directory_to_add(default_state_dir(), os.environ.get("PATH", "")):
        click.echo(f'export PATH={shlex.quote(str(added))}:"$PATH"')
