"""The master of a detached job, as its container runs it."""

import asyncio
import os
import sys

from mohair.client.master import AsyncMasterClient
from mohair.jobs.master import JobMaster
from mohair.jobs.submit import plan_in
from mohair.model.errors import MohairError


def _note(line: str) -> None:
    print(f"mohair: {line}", file=sys.stderr)


async def _run(manager: AsyncMasterClient) -> None:
    async with manager:
        outcome = await JobMaster(plan_in(os.environ), manager, _note).run()
    if outcome.summary:
        _note(outcome.summary)


if __name__ == "__main__":
    try:
        asyncio.run(_run(AsyncMasterClient.in_container()))
    except MohairError as error:
        sys.exit(f"mohair: {error}")
