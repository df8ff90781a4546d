"""The process that is a local cluster."""

import asyncio
import fcntl
import logging
import os
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import uvloop
from msgspec import json

from mohair import __version__
from mohair.config.cluster_config import ClusterConfig
from mohair.config.yarn_site import ClusterSettings
from mohair.local.cluster import LocalCluster
from mohair.local.control import Lifetime, SpawnRequest, await_vacancy
from mohair.model.errors import MohairError
from mohair.net.tasks import first_of
from mohair.store.state_dir import RunningCluster, StateDir
from mohair.system import daemon
from mohair.system.common import now_ms
from mohair.system.files import remove_tree

log = logging.getLogger(__name__)


def serve(
    home: StateDir, cluster_config: ClusterConfig, lifetime: Lifetime, on_ready: Callable[[RunningCluster], None]
) -> None:
    """Run a cluster until it is told to stop. The caller holds the start lock until `on_ready`."""
    settings = cluster_config.interpret(str(home.path))
    daemon.set_up_process(settings.logs_as_json, daemon.LOCAL_OPEN_FILES)
    await_vacancy(home)
    home.set_running(None)
    lock = home.occupy()
    try:
        uvloop.run(_serve(home, lock, cluster_config, settings, lifetime, on_ready))
    except OSError as error:
        raise MohairError(str(error)) from error


async def _serve(
    home: StateDir,
    lock: int,
    cluster_config: ClusterConfig,
    settings: ClusterSettings,
    lifetime: Lifetime,
    on_ready: Callable[[RunningCluster], None],
) -> None:
    loop, told_to_stop = asyncio.get_running_loop(), daemon.stop_signal()
    if lifetime is Lifetime.OWNED:

        def on_owner_gone() -> None:
            loop.remove_reader(sys.stdin.fileno())
            told_to_stop.set()

        loop.add_reader(sys.stdin.fileno(), on_owner_gone)
    async with AsyncExitStack() as stack:
        cluster = LocalCluster(home, lock, cluster_config, settings, stack)
        await cluster.start()
        running = RunningCluster(
            pid=os.getpid(),
            version=__version__,
            addresses=cluster.manager_addresses,
            embedded=lifetime is Lifetime.EMBEDDED,
            cluster_config=cluster_config,
            warnings=tuple(cluster.warnings),
        )
        await asyncio.to_thread(home.save_cluster_config, cluster_config)
        await asyncio.to_thread(home.set_running, running)
        stack.callback(lambda: home.set_running(None) if cluster.has_its_home() else None)
        on_ready(running)
        await first_of(told_to_stop.wait(), _unwanted(cluster, home, running.embedded, settings.idle_s))
        log.info("stopping")


async def _unwanted(cluster: LocalCluster, home: StateDir, embedded: bool, idle_s: float) -> None:
    """Returns when an embedded cluster has been idle long enough, or any cluster's directory is gone."""
    while await asyncio.to_thread(cluster.has_its_home):
        since_ms = cluster.idle_since_ms()
        if embedded and since_ms and now_ms() - since_ms >= idle_s * 1000:
            use_lock = home.open_lock("use")
            with suppress(BlockingIOError):
                fcntl.flock(use_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                running = home.running()
                embedded = not running or running.embedded  # `mohair up` may have kept it.
                if embedded:
                    return  # With the lock, so that a command waits for our exit and then starts another.
            os.close(use_lock)
        await asyncio.sleep(min(max(idle_s, 0.05), 1))


def main() -> None:
    briefing = json.decode(sys.stdin.buffer.readline(), type=SpawnRequest)

    def answer(what: RunningCluster | str) -> None:
        with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
            pipe.write(json.encode(what) + b"\n")

    def on_ready(running: RunningCluster) -> None:
        os.close(briefing.start_lock)
        answer(running)

    try:
        serve(StateDir(Path(briefing.home)), briefing.cluster_config, briefing.lifetime, on_ready)
    except MohairError as error:
        log.error("%s", error)
        answer(str(error))
        sys.exit(1)
    if briefing.lifetime is Lifetime.OWNED:
        remove_tree(Path(briefing.home))  # Its owner may not be there to do it.


if __name__ == "__main__":
    main()
