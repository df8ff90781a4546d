"""Samples the containers of one process's nodes, and their machine, within a small share of one core."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from mohair.model.units import MIB
from mohair.model.utilization import Utilization, summed
from mohair.node.gpu_readings import GpuReader
from mohair.node.gpus import Gpu
from mohair.node.meter import Meter
from mohair.node.meters import Meters
from mohair.node.readings import Reading, RunReader
from mohair.node.watching import Watched, Watchlist, processes_of
from mohair.system import host

_SHARE, _SLOW_SHARE = 0.008, 0.003  # Of one core: for rounds, and for dividing shared memory among processes.
_IDLE_PAUSE_S = 3.0
_YOUNG_S = 0.1  # A container that ends sooner costs no sample.
_SELDOM_S = 0.95  # Between readings of the machine, and between saves.

log = logging.getLogger(__name__)


class _Target(NamedTuple):
    meter: Meter
    gpus: list[Gpu]
    reaped_cpu_ms: int


class Sampler:
    """Takes a round of samples every `interval_ms`, or less often if that would take more than its share."""

    def __init__(self, watchlist: Watchlist, nodes: Sequence[Meters], interval_ms: int) -> None:
        self.pause_s = self._interval_s = interval_ms / 1000
        self._watchlist = watchlist
        self._nodes = nodes
        self._readers: dict[Watched, RunReader] = {}
        self._gpu_reader = GpuReader()
        self._gpus: dict[Gpu, Utilization] = {}
        self._machine = Utilization()
        self._machine_cpu: tuple[float, int] | None = None  # When it was read, and what it was.
        self._processors = os.cpu_count() or 1
        self._saved_s = -math.inf
        self._last_error = ""

    async def run(self) -> None:
        while True:
            try:
                await self.sample()
            except Exception as error:  # No container depends on it, and even /proc may not open at times.
                if repr(error) != self._last_error:
                    log.exception("cannot sample what containers use, and will try again")
                self._last_error = repr(error)
                for node in self._nodes:
                    node.utilization = node.machine_utilization = None
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_PAUSE_S):
                    await self._watchlist.until_busy()
                await asyncio.sleep(self.pause_s)

    async def sample(self) -> None:
        """Take one round, and set `pause_s` by what it cost."""
        began_s, born_by_s = time.thread_time(), time.monotonic() - _YOUNG_S
        targets = {
            watched: _Target(meter, node.gpus_of(watched), meter.rusage.cpu_ms if meter.rusage else 0)
            for node in self._nodes
            for watched, meter in node.running.items()
            if watched.run.tree and (meter.began_s <= born_by_s or watched.run.is_adopted)
        }
        cost_s = time.thread_time() - began_s
        readings, reading_s = await asyncio.to_thread(self._read, targets)
        began_s = time.thread_time()
        for watched, (at_s, reading) in readings.items():
            if not watched.run.has_exited:  # Or its runner and its cgroup may have been another's by then.
                self._add(watched, targets[watched], at_s, reading)
        for node in self._nodes:
            node.note_samples(self._machine)
        saves = self._saves()
        cost_s += reading_s + time.thread_time() - began_s
        self.pause_s = max(self._interval_s, cost_s / _SHARE)
        for save in saves:
            await asyncio.to_thread(save)

    def _add(self, watched: Watched, target: _Target, at_s: float, reading: Reading) -> None:
        busy = gpu_memory_mib = None
        if target.gpus:
            each = [self._gpus.get(gpu, Utilization()) for gpu in target.gpus]
            total = summed(each) or Utilization()
            busy = None if any(one.gpus is None for one in each) else total.gpus
            gpu_memory_mib = None if any(one.gpu_memory_mib is None for one in each) else total.gpu_memory_mib
        used = Utilization(-(-reading.memory_bytes // MIB), None, busy, gpu_memory_mib, reading.virtual_bytes // MIB)
        target.meter.add_sample(at_s, used, reading.cpu_ms, reading.mapped_bytes // MIB, self._processors)
        target.meter.size = watched.record.container.size

    def _saves(self) -> list[Callable[[], None]]:
        if self._watchlist.runs and time.monotonic() < self._saved_s + _SELDOM_S:
            return []
        self._saved_s = time.monotonic()
        return [save for node in self._nodes if (save := node.saving())]

    def _read(self, targets: dict[Watched, _Target]) -> tuple[dict[Watched, tuple[float, Reading]], float]:
        """Return each run's reading with its time, and the CPU time of all but the slow work. Blocks."""
        began_s, readings = time.thread_time(), {}
        self._gpus = self._gpu_reader.read([gpu for target in targets.values() for gpu in target.gpus])
        if not self._machine_cpu or time.monotonic() >= self._machine_cpu[0] + _SELDOM_S:
            self._read_machine()
        self._readers = {each: self._readers.get(each) or RunReader(each) for each in targets}
        for watched, pids in processes_of(targets).items():
            reading = self._readers[watched].read(pids, targets[watched].reaped_cpu_ms, _SLOW_SHARE / len(targets))
            readings[watched] = time.monotonic(), reading
        return readings, time.thread_time() - began_s - sum([reader.slow_s for reader in self._readers.values()])

    def _read_machine(self) -> None:
        use, now_s = host.machine_use(), time.monotonic()
        self._machine = Utilization(use.memory_bytes // MIB, virtual_mib=(use.memory_bytes + use.swap_bytes) // MIB)
        if before := self._machine_cpu:
            cores = max(use.cpu_ms - before[1], 0) / 1000 / (now_s - before[0])
            self._machine = replace(self._machine, cores=round(min(cores, self._processors), 2))
        self._machine_cpu = now_s, use.cpu_ms
