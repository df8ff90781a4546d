"""Finds the containers that use more memory than they were granted."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from mohair.model.records import ExitStatus
from mohair.model.settings import NodeSettings
from mohair.model.units import MIB
from mohair.system import host
from mohair.system.common import Family

_ADVICE = "To ask for more, raise --memory (mohair run) or spark.executor.memoryOverhead (Spark)."


class Overrun(Struct, frozen=True):
    exit_status: ExitStatus
    diagnostics: str


class _Watched(Struct, frozen=True):
    limit_mib: int
    overrun: asyncio.Future[Overrun]


class MemoryMonitor:
    def __init__(self, settings: NodeSettings) -> None:
        self._settings = settings
        self._watched: dict[Family, _Watched] = {}
        self._busy = asyncio.Event()

    @contextmanager
    def watch(self, family: Family, limit_mib: int | None) -> Iterator[asyncio.Future[Overrun]]:
        """The future gets a result if the family goes over the limit."""
        overrun: asyncio.Future[Overrun] = asyncio.get_running_loop().create_future()
        if limit_mib and (self._settings.check_memory or self._settings.virtual_memory_ratio):
            self._watched[family] = _Watched(limit_mib, overrun)
            self._busy.set()
        try:
            yield overrun
        finally:
            self._watched.pop(family, None)

    async def run(self) -> None:
        while await self._busy.wait():
            await asyncio.sleep(self._settings.monitor_interval_ms / 1000)
            if not self._watched:
                self._busy.clear()
                continue
            for watched, overrun in await asyncio.to_thread(self._survey, dict(self._watched)):
                if overrun and not watched.overrun.done():
                    watched.overrun.set_result(overrun)

    def _survey(self, watched: dict[Family, _Watched]) -> list[tuple[_Watched, Overrun | None]]:
        living = host.members(watched)
        return [(each, self._judge(living[family], each.limit_mib)) for family, each in watched.items()]

    def _judge(self, pids: list[int], limit_mib: int) -> Overrun | None:
        uses = {pid: host.memory_use(pid) for pid in pids}
        # The cheap figure counts shared pages many times, so it can only acquit.
        if self._settings.check_memory and sum(use.resident_bytes for use in uses.values()) > limit_mib * MIB:
            shares = _shares_if_over(pids, limit_mib)
            if shares:
                return Overrun(ExitStatus.OVER_MEMORY, _explain("physical", shares, limit_mib))
        if ratio := self._settings.virtual_memory_ratio:
            virtual = {pid: use.virtual_bytes for pid, use in uses.items()}
            if sum(virtual.values()) > limit_mib * ratio * MIB:
                return Overrun(ExitStatus.OVER_VIRTUAL_MEMORY, _explain("virtual", virtual, int(limit_mib * ratio)))
        return None


def _shares_if_over(pids: list[int], limit_mib: int) -> dict[int, int] | None:
    """Read twice: when workers exit during one reading, the pages they shared are counted again."""
    readings = []
    for _ in range(2):
        readings.append({pid: host.own_share_bytes(pid) for pid in pids})
        if sum(readings[-1].values()) <= limit_mib * MIB:
            return None
    return max(readings, key=lambda shares: sum(shares.values()))


def _explain(kind: str, used_bytes: dict[int, int], limit_mib: int) -> str:
    largest = max(used_bytes, key=used_bytes.__getitem__)
    command = " ".join(host.command_line(largest).split())[:120]
    # Spark looks for "<n> MB of <n> MB physical memory used".
    return (
        f"Killed for running beyond its {kind} memory limit. "
        f"Peak use: {sum(used_bytes.values()) // MIB} MB of {limit_mib} MB {kind} memory used. "
        f"The largest process had {used_bytes[largest] // MIB} MB: pid {largest}, {command}\n{_ADVICE}"
    )
