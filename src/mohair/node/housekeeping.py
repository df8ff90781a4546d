"""Background tasks that keep a node's disks from filling."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from mohair.logs.files import LogFiles
from mohair.model.settings import RetentionSettings
from mohair.node.agent import Agent
from mohair.node.container import NodeContainer
from mohair.node.directories import NodeDirectories
from mohair.node.state_store import LocalizationState
from mohair.system.common import now_ms

_FIRST_PRUNE_S = 2.0
_PRUNE_INTERVAL_S = 600.0

log = logging.getLogger(__name__)


async def prune_logs(logs: LogFiles, retention: RetentionSettings, agents: Sequence[Agent]) -> None:
    """Prune the logs of ended applications at intervals, for ever."""
    await asyncio.sleep(_FIRST_PRUNE_S)
    while True:
        in_use = {str(application) for agent in agents for application in agent.apps}
        try:
            await asyncio.to_thread(logs.prune, retention, now_ms(), in_use)
        except Exception:
            log.exception("cannot prune containers' logs, and will try again")
        await asyncio.sleep(_PRUNE_INTERVAL_S)


async def remove_old_caches(directories: NodeDirectories, current: Path, adopted: list[NodeContainer]) -> None:
    """Remove what earlier agents fetched, as the adopted containers that use it end."""
    waits = {asyncio.create_task(each.ended.wait()): each for each in adopted if each.record.files}
    try:
        while True:
            files = (file for container in waits.values() for file in container.record.files.values())
            in_use = {Path(file.detail).parent for file in files if file.state is LocalizationState.COMPLETED}
            await asyncio.to_thread(directories.remove_caches, current, in_use)
            if not waits:
                return
            for done in (await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED))[0]:
                del waits[done]
    finally:
        for wait in waits:
            wait.cancel()
