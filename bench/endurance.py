"""`mohair manager` and `mohair node` run 100,000 containers of `true`, eight at a time, for Mohair's own client.
Nine in ten belong to one lasting application, and the rest to applications of a hundred each. Growth is from the
end of the first fifth of the run to the end of the last.
"""

import asyncio
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.table import Row
from bench.workbench import Workbench
from mohair.client import AsyncClusterClient, AsyncMasterClient, AsyncNodeClient, Launch, Resource, Submission
from mohair.config.discovery import MANAGER_PORTS, TRACKER_ADDRESS
from mohair.config.properties import read_directory
from tests.support import Mohair, until

AT_ONCE = 8
LAPS = 5
SIZE = Resource(128, 1)
MORE_MIB, MORE_FILES = 5, 2  # What counts as flat.


class Weight(NamedTuple):
    mib: float
    files: int

    @classmethod
    def of(cls, process: psutil.Process) -> "Weight":
        return cls(process.memory_info().rss / 2**20, process.num_fds())


class Lap(NamedTuple):
    containers_per_s: float
    weights: dict[str, Weight]


def measure(bench: Workbench) -> Iterator[Row]:
    home = bench.directory("endurance")
    command, conf = Mohair(home, MOHAIR_HOME=str(home)), home / "manager" / "conf"
    with ExitStack() as stack:
        manager = stack.enter_context(
            daemon(command, "manager", *(f"--set={key}=127.0.0.1:0" for key in MANAGER_PORTS))
        )
        tracker = read_directory(conf, "yarn-site.xml").text(TRACKER_ADDRESS)
        node = stack.enter_context(daemon(command, "node", f"--join={tracker}"))
        applications, each = (1, 10) if bench.quick else (20, 100)
        first, *_, last = asyncio.run(run(conf, applications, each, {"manager": manager, "node": node}))
    yield Row("Containers a second, in the first fifth", first.containers_per_s)
    yield Row("Containers a second, in the last fifth", last.containers_per_s)
    for name, late in last.weights.items():
        early = first.weights[name]
        yield Row(f"The {name}'s memory at the end (MiB)", late.mib)
        yield Row(f"Growth of the {name}'s memory (MiB)", late.mib - early.mib, goal_figure=MORE_MIB)
        yield Row(f"Growth of the {name}'s open files", late.files - early.files, goal_figure=MORE_FILES)


@contextmanager
def daemon(command: Mohair, name: str, *arguments: str) -> Iterator[psutil.Process]:
    path = command.directory / f"{name}.log"
    with path.open("w") as log, command.start(name, *arguments, stdout=subprocess.DEVNULL, stderr=log) as process:
        try:
            until(lambda: "is up at" in path.read_text() or process.poll() is not None)
            if process.poll() is not None:
                raise RuntimeError(path.read_text())
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


async def run(conf: Path, applications: int, each: int, daemons: dict[str, psutil.Process]) -> list[Lap]:
    """A lap has that many short applications, of `each` containers."""
    laps = []
    async with AsyncClusterClient(conf) as cluster, application(cluster) as lasting:
        for _ in range(LAPS):
            began = time.perf_counter()
            for _ in range(applications):
                await lasting(9 * each)
                async with application(cluster) as short:
                    await short(each)
            rate = 10 * each * applications / (time.perf_counter() - began)
            await asyncio.sleep(1.5)  # For the last acknowledgements, and the last directories to go.
            laps.append(Lap(rate, {name: Weight.of(process) for name, process in daemons.items()}))
    return laps


@asynccontextmanager
async def application(cluster: AsyncClusterClient) -> AsyncIterator[Callable[[int], Awaitable[None]]]:
    """What it gives runs a number of containers."""
    app_id = await cluster.submit(Submission(name="endurance"))
    async with await cluster.master(app_id) as manager, AsyncNodeClient(manager.node_tokens) as nodes:
        await manager.register()
        yield partial(churn, manager, nodes)
    await cluster.kill(app_id)


async def churn(manager: AsyncMasterClient, nodes: AsyncNodeClient, count: int) -> None:
    asked = ended = 0
    while ended < count:
        if more := min(count, ended + AT_ONCE) - asked:
            manager.ask(SIZE, more)
            asked += more
        allocation = await manager.allocate(wait=5)
        await asyncio.gather(*(nodes.start(container, Launch("true")) for container in allocation.granted))
        for status in allocation.completed:
            if status.exit_status:
                raise RuntimeError(f"{status.id} ended with {status.exit_status}: {status.diagnostics}")
            nodes.forget(status.id)
        ended += len(allocation.completed)
