"""Runs containers one after another through `mohair manager` and `mohair node`, and weighs both as it goes.

Run it as `uv run python -m bench.endurance`. It fails if either has grown since the first fifth of the run.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from mohair.client import AsyncClusterClient, AsyncNodeClient, Launch, Resource, Submission
from mohair.config.discovery import MANAGER_PORTS, TRACKER_ADDRESS
from mohair.config.properties import read_directory
from tests.support import Mohair, until

AT_ONCE = 8
SAMPLES = 10
SIZE = Resource(128, 1)
# What "flat" allows between the second sample and the last.
MORE_MIB, MORE_FILES = 5.0, 2


class Weight(NamedTuple):
    mib: float
    files: int

    @classmethod
    def of(cls, pid: int) -> "Weight":
        process = psutil.Process(pid)
        return cls(process.memory_info().rss / (1 << 20), process.num_fds())


@contextmanager
def daemon(command: Mohair, name: str, *arguments: str) -> Iterator[int]:
    path = command.directory / f"{name}.log"
    with path.open("w") as log, command.start(name, *arguments, stdout=subprocess.DEVNULL, stderr=log) as process:
        try:
            until(lambda: "is up at" in path.read_text() or process.poll() is not None)
            if process.poll() is not None:
                sys.exit(path.read_text())
            yield process.pid
        finally:
            process.terminate()


async def run(conf: Path, total: int, per_application: int, pids: list[int]) -> list[list[Weight]]:
    samples, done, began = [], 0, time.perf_counter()
    print("| Containers | A second | Manager (MiB) | Open files | Node (MiB) | Open files |\n|--:|--:|--:|--:|--:|--:|")
    async with AsyncClusterClient(conf) as cluster:
        while done < total:
            application = await cluster.submit(Submission(name="endurance"))
            async with await cluster.master(application) as manager, AsyncNodeClient(manager.node_tokens) as nodes:
                await manager.register()
                last = min(done + per_application, total)
                while done < last:
                    count = min(last - done, total // SAMPLES - done % (total // SAMPLES))
                    await churn(manager, nodes, count)
                    done += count
                    if done % (total // SAMPLES) == 0:
                        rate = total // SAMPLES / (time.perf_counter() - began)
                        await asyncio.sleep(1.5)  # For the last acknowledgements, and the last directories to go.
                        samples.append([Weight.of(pid) for pid in pids])
                        cells = " | ".join(f"{weight.mib:.1f} | {weight.files}" for weight in samples[-1])
                        print(f"| {done:,} | {rate:.0f} | {cells} |", flush=True)
                        began = time.perf_counter()
            await cluster.kill(application)
    return samples


async def churn(manager, nodes: AsyncNodeClient, count: int) -> None:
    asked = ended = 0
    while ended < count:
        if more := min(count, ended + AT_ONCE) - asked:
            manager.ask(SIZE, more)
            asked += more
        news = await manager.allocate(wait=5)
        await asyncio.gather(*(nodes.start(container, Launch("true")) for container in news.granted))
        for status in news.completed:
            if status.exit_status:
                sys.exit(f"{status.id} ended with {status.exit_status}: {status.diagnostics}")
            nodes.forget(status.id)
        ended += len(news.completed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containers", type=int, default=100_000)
    parser.add_argument("--per-application", type=int, help="by default, one application has them all")
    options = parser.parse_args()
    if options.containers < SAMPLES or (options.per_application or 1) < 1:
        parser.error(f"it needs at least {SAMPLES} containers, and one for each application")
    with tempfile.TemporaryDirectory() as name, ExitStack() as daemons:
        command, conf = Mohair(Path(name), MOHAIR_HOME=f"{name}/home"), Path(name, "home", "manager", "conf")
        manager = daemons.enter_context(
            daemon(command, "manager", *(f"--set={key}=127.0.0.1:0" for key in MANAGER_PORTS))
        )
        tracker = read_directory(conf, "yarn-site.xml").text(TRACKER_ADDRESS)
        node = daemons.enter_context(daemon(command, "node", f"--join={tracker}"))
        total = options.containers
        samples = asyncio.run(run(conf, total, options.per_application or total, [manager, node]))
    for title, early, late in zip(("manager", "node"), samples[1], samples[-1], strict=True):
        if late.mib > early.mib + MORE_MIB or late.files > early.files + MORE_FILES:
            sys.exit(f"the {title} grew from {early} to {late}")


if __name__ == "__main__":
    main()
