"""Applications that take room and next to no CPU: unmanaged masters that hold each grant for a time, and release it.

No process is started. On a busy machine Hadoop takes many seconds to start one, so tasks would differ from run to run.
"""

import asyncio

from mohair.client.cluster import AsyncClusterClient
from mohair.model.requests import Submission
from mohair.model.resources import Resource

SIZE = Resource(1024, 1)


async def application(conf, user, queue, at_s, *stages):
    """Runs stages one after another, each a count of containers and their seconds. Returns its whole time."""
    await asyncio.sleep(at_s)
    async with AsyncClusterClient(conf, user=user) as cluster:
        submitted = await cluster.submit(Submission(name=f"{user}-{at_s}", queue=queue))
        async with await cluster.master(submitted) as master:
            await master.register()
            for count, seconds in stages:
                master.ask(SIZE, count)
                while count:
                    allocation = await master.allocate(wait=0.2)
                    for container in allocation.granted:
                        asyncio.get_running_loop().call_later(seconds, master.release, container.id)
                    count -= len(allocation.completed)
            await master.finish()
        report = await cluster.wait(submitted)
    return (report.finished_ms - report.submitted_ms) / 1000


def run(conf, applications):
    """Each application's time, given its user, its queue, the second of its submission and its stages."""

    async def together():
        return await asyncio.gather(*(application(conf, *each) for each in applications))

    return asyncio.run(together())
