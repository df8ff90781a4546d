"""`mohair up --temporary`, by which a test in any language owns a cluster."""

import os
import select
import shutil
import sys
from contextlib import ExitStack

import click

from mohair.cli.terminal import note, warn
from mohair.config.cluster_config import ClusterConfig
from mohair.local.temporary import temporary_cluster
from mohair.model.errors import MohairError
from mohair.store.state_dir import StateDir

_STDIN = 0
_CRASH_POLL_S = 0.5


def serve_until_input_ends(config: ClusterConfig) -> None:
    """Print the directory of a new cluster's client files. When the cluster has gone, note its whole log."""
    with ExitStack() as after_the_cluster:
        with temporary_cluster(config) as (state_dir, running):
            log = after_the_cluster.enter_context(open(state_dir.log, errors="replace"))
            warn(running.warnings)
            note(f"a temporary cluster is up at {running.address}, with its web pages at {running.web_url}")
            click.echo(state_dir.conf)
            input_has_ended = _input_ends_before(state_dir)
        shutil.copyfileobj(log, sys.stderr)
    if not input_has_ended:
        raise MohairError("the temporary cluster ended while it was still wanted; its log is above")


def _input_ends_before(cluster: StateDir) -> bool:
    """Wait until standard input ends or the cluster does, and say whether it was the input."""
    while cluster.is_held():
        if select.select([_STDIN], [], [], _CRASH_POLL_S)[0] and not os.read(_STDIN, 1 << 16):
            return True
    return False
