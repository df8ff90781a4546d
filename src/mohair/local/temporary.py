"""A cluster in a directory of its own and on free ports, which lasts no longer than the process that starts it."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from mohair.config.cluster_config import ClusterConfig
from mohair.config.discovery import LOOPBACK, MANAGER_PORTS
from mohair.local import control
from mohair.store.state_dir import RunningCluster, StateDir
from mohair.system.files import remove_tree


@contextmanager
def temporary_cluster(config: ClusterConfig) -> Iterator[tuple[StateDir, RunningCluster]]:
    """Yield a new cluster whose nodes have joined. Afterwards kill what still runs, and remove every file."""
    config = replace(config, settings=dict.fromkeys(MANAGER_PORTS, f"{LOOPBACK}:0") | config.settings)
    with ExitStack() as stack:
        state_dir = StateDir(Path(tempfile.mkdtemp(prefix="mohair-")))
        stack.callback(remove_tree, state_dir.path)
        stack.callback(control.stop, state_dir)  # If ours was killed: its containers, or one that a command started.
        with state_dir.locked("start") as lock:
            running, process = control.spawn(state_dir, config, control.Lifetime.OWNED, lock)
        stack.callback(process.communicate)
        stack.callback(process.terminate)
        yield state_dir, running
