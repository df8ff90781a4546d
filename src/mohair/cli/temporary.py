"""`mohair up --temporary`, by which a test in any language owns a cluster."""

import os
import shutil
import sys
from contextlib import ExitStack

import click

from mohair.cli.terminal import note, warn
from mohair.config.cluster_config import ClusterConfig
from mohair.local.temporary import temporary_cluster

_STDIN = 0


def serve_until_input_ends(config: ClusterConfig) -> None:
    """Print the directory of a new cluster's client files. Once the cluster has gone, print its log as notes are."""
    with ExitStack() as after_the_cluster:
        with temporary_cluster(config) as (state_dir, running):
            log = after_the_cluster.enter_context(open(state_dir.log, errors="replace"))
            warn(running.warnings)
            note(f"a temporary cluster is up at {running.address}, with its web pages at {running.web_url}")
            click.echo(state_dir.conf)
            while os.read(_STDIN, 1 << 16):
                pass
        shutil.copyfileobj(log, sys.stderr)
