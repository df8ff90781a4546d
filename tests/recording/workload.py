"""Three ways to run a job whose containers take room and next to no CPU.

Each is given the stages to run one after another: a count of containers, and their seconds.
"""

import asyncio
import os
import sys
from pathlib import Path

from mohair.client.cluster import AsyncClusterClient
from mohair.client.node import AsyncNodeClient
from mohair.model.requests import Launch, Submission
from mohair.model.resources import Resource

SIZE = Resource(1024, 1)


async def _master(conf, user, name, queue, stages, begin):
    async with AsyncClusterClient(conf, user=user) as cluster:
        submitted = await cluster.submit(Submission(name=name, queue=queue))
        async with await cluster.master(submitted) as master, AsyncNodeClient(master.node_tokens) as nodes:
            await master.register()
            async with asyncio.TaskGroup() as tasks:
                for count, seconds in stages:
                    master.ask(SIZE, count)
                    while count:
                        allocation = await master.allocate(wait=0.2)
                        for container in allocation.granted:
                            tasks.create_task(begin(master, nodes, container, seconds))
                        count -= len(allocation.completed)
            await master.finish()


async def grants(*job):
    """Holds each grant for a time, and starts nothing. Only this takes as long on a busy machine as on a quiet one."""

    async def hold(master, nodes, container, seconds):
        await asyncio.sleep(seconds)
        master.release(container.id)

    await _master(*job, hold)


async def processes(*job):
    """Starts `sleep` in each container."""
    await _master(
        *job, lambda master, nodes, container, seconds: nodes.start(container, Launch(f"exec sleep {seconds}"))
    )


async def sweeps(conf, user, name, queue, stages):
    """Runs the first stage with `mohair run`, which reuses its containers."""
    count, seconds = stages[0]
    options = f"--conf={conf}", f"--name={name}", f"--queue={queue}", "--memory=1GiB", "-n", str(count)
    command = Path(sys.executable).with_name("mohair"), "run", *options, "sleep", str(seconds)
    env = os.environ | {"HADOOP_USER_NAME": user, "MOHAIR_HOME": str(conf.parent / "mohair")}
    assert not await (await asyncio.create_subprocess_exec(*command, env=env, cwd=conf.parent)).wait()


def run(conf, way, applications):
    """Each application's seconds and GiB-seconds, given its user, its queue, when it is submitted, and its stages."""

    async def one(user, queue, at_s, *stages):
        await asyncio.sleep(at_s)
        await way(conf, user, name := f"{user}-{at_s}", queue, stages)
        async with AsyncClusterClient(conf) as cluster:
            own = (each for each in await cluster.applications() if each.name == name)
            report = await cluster.wait(max(own, key=lambda each: each.submitted_ms).id)
        return (report.finished_ms - report.submitted_ms) / 1000, report.memory_mib_seconds / 1024

    async def together():
        return await asyncio.gather(*(one(*each) for each in applications))

    return asyncio.run(together())
