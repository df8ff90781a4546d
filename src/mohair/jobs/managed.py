"""The entry point of a managed master, which is one that runs in a container."""

import asyncio
import os
import sys
from contextlib import suppress

from mohair.client.cluster import AsyncClusterClient
from mohair.client.master import AsyncMasterClient
from mohair.jobs import keys
from mohair.jobs.checkpoint import CheckpointStore
from mohair.jobs.control_protocol import Event
from mohair.jobs.control_server import ControlServer
from mohair.jobs.launch import from_pieces
from mohair.jobs.master import JobMaster
from mohair.jobs.plan import PLAN_VARIABLE, UNFOLLOWED_FILE, Plan, unpack
from mohair.model.errors import MohairError

_READING_S = 600.0  # A follower's reader may be a person at a pager.


def main() -> None:
    try:
        asyncio.run(_run(unpack(from_pieces(PLAN_VARIABLE, os.environ))))
    except (MohairError, OSError) as error:
        sys.exit(f"mohair: the job's master failed: {error}")


async def _run(plan: Plan) -> None:
    held, key = keys.in_container()
    async with AsyncMasterClient.in_container() as manager, AsyncClusterClient() as cluster:
        application = manager.attempt.application

        async def follower_is_due() -> bool:
            with suppress(MohairError):
                return await cluster.staged_bytes(application, UNFOLLOWED_FILE) is None
            return False

        server = ControlServer(os.environ["NM_HOST"], application, key, follower_is_due if plan.followed else None)

        def tell(event: Event) -> None:
            if plan.followed:
                server.publish(event)
            # A follower that reads this log gives the outcome itself.
            if line := event.outcome.summary if event.outcome and not plan.followed else event.note:
                print(f"mohair: {line}", file=sys.stderr)

        checkpoints = CheckpointStore(cluster, application, lambda line: tell(Event(note=line)))
        master = JobMaster(plan, manager, server, keys.with_key(held, key), tell, checkpoints)
        await master.run((lambda: server.wait_for_follower(_READING_S)) if plan.followed else None)
        with suppress(MohairError):  # A later job removes what is left.
            await cluster.unstage(application)
