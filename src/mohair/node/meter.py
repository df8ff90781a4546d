"""Makes a container's peaks and totals from its samples, and from what the kernel says of its ended processes."""

from msgspec import Struct

from mohair.model.resources import NOTHING, Resource
from mohair.model.utilization import Measured, Rusage, Utilization, combined, higher

_WINDOW_MS = 950  # The kernel counts CPU time in ticks of 10 ms, which would make a rate over less too rough.


class Meter(Struct, omit_defaults=True):
    """One `run` of a container, which began at `began_s` on the monotonic clock. `earlier` has the runs before it.

    Its totals cover `elapsed_ms`. A sample stands for the time since the one before, and the last for the rest too.
    `rusage` is the latest from its runner, and `mapped_mib` the most of files that a process was seen to map.
    """

    run: int
    began_s: float
    size: Resource
    earlier: Measured | None = None
    has_ended: bool = False
    elapsed_ms: int = 0
    held_ms: Resource = NOTHING
    latest: Utilization | None = None
    rusage: Rusage | None = None
    mapped_mib: int = 0
    peak_memory_mib: int = 0
    memory_mib_ms: int = 0
    cpu_ms: int = 0
    window: tuple[int, int] = (0, 0)  # The `elapsed_ms` and `cpu_ms` from which the next rate counts.
    peak_cores: float = 0.0
    gpu_ms: float | None = None
    peak_gpu_memory_mib: int | None = None

    @property
    def utilization(self) -> Utilization | None:
        return None if self.has_ended else self.latest

    def add_sample(self, now_s: float, used: Utilization, cpu_ms: int, mapped_mib: int, most_cores: float) -> None:
        """Take a sample, whose `cores` are worked out here from `cpu_ms`, the CPU time so far."""
        elapsed_ms, self.cpu_ms = max(round((now_s - self.began_s) * 1000), self.elapsed_ms), max(self.cpu_ms, cpu_ms)
        (from_ms, from_cpu_ms), cores = self.window, self.latest.cores if self.latest else None
        if elapsed_ms - from_ms >= _WINDOW_MS or not from_ms:
            cores = round(min((self.cpu_ms - from_cpu_ms) / max(elapsed_ms - from_ms, 1), most_cores), 2)
            if elapsed_ms - from_ms >= _WINDOW_MS:
                self.window, self.peak_cores = (elapsed_ms, self.cpu_ms), max(self.peak_cores, cores)
        unsampled_ms = 0 if self.latest else self.elapsed_ms
        self.latest = Utilization(used.memory_mib, cores, used.gpus, used.gpu_memory_mib, used.virtual_mib)
        self.mapped_mib = max(self.mapped_mib, mapped_mib)
        self.peak_memory_mib = max(self.peak_memory_mib, used.memory_mib or 0)
        self.peak_gpu_memory_mib = higher(self.peak_gpu_memory_mib, used.gpu_memory_mib)
        self._integrate(unsampled_ms)
        self._advance(elapsed_ms)

    def add_rusage(self, rusage: Rusage) -> None:
        """Take the kernel's figures so far. Taking them again changes nothing."""
        if not self.rusage or rusage.elapsed_ms >= self.rusage.elapsed_ms:
            self.rusage, self.cpu_ms = rusage, max(self.cpu_ms, rusage.cpu_ms)
            self._advance(rusage.elapsed_ms)

    def measured(self) -> Measured | None:
        """Return the figures of all its runs. One that was never sampled is taken to have had its peak throughout."""
        kernel_mib = self.rusage.peak_without(self.mapped_mib) if self.rusage else 0
        peak_mib = max(self.peak_memory_mib, kernel_mib)
        if not self.latest and not peak_mib:
            return self.earlier
        own = Measured(
            peak_memory_mib=peak_mib,
            peak_cores=max(self.peak_cores, round(self.cpu_ms / max(self.elapsed_ms, 1), 2)),
            peak_gpu_memory_mib=self.peak_gpu_memory_mib,
            memory_mib_ms=self.memory_mib_ms if self.latest else peak_mib * self.elapsed_ms,
            cpu_ms=self.cpu_ms,
            gpu_ms=None if self.gpu_ms is None else round(self.gpu_ms),
            held_ms=self.held_ms,
        )
        return combined(self.earlier, own)

    def _advance(self, elapsed_ms: int) -> None:
        if (step_ms := elapsed_ms - self.elapsed_ms) > 0:
            self.elapsed_ms = elapsed_ms
            self.held_ms += self.size * step_ms
            self._integrate(step_ms)

    def _integrate(self, step_ms: int) -> None:
        if self.latest:
            self.memory_mib_ms += (self.latest.memory_mib or 0) * step_ms
            if self.latest.gpus is not None:
                self.gpu_ms = (self.gpu_ms or 0) + self.latest.gpus * step_ms
