"""What containers really use, as their nodes measure it. A figure that is not known is None, and never 0."""

from msgspec import Struct

from mohair.model.resources import NOTHING, Resource


class Utilization(Struct, frozen=True, array_like=True, gc=False):
    """What is in use at one moment. `cores` and `gpus` say how many are busy: two at half load are 1.0."""

    memory_mib: int | None = None
    cores: float | None = None
    gpus: float | None = None
    gpu_memory_mib: int | None = None


class Measured(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The peaks and totals of a container so far. Of several, it has the largest peaks and the sums of the totals.

    `gpu_ms` is the time for which GPUs were busy, and `held_ms` is size times milliseconds over the time measured.
    """

    peak_memory_mib: int | None = None
    peak_cores: float | None = None
    peak_gpu_memory_mib: int | None = None
    memory_mib_ms: int | None = None
    cpu_ms: int | None = None
    gpu_ms: int | None = None
    held_ms: Resource = NOTHING


class Sample(Struct, frozen=True, array_like=True, gc=False):
    """A point of an application's or a node's series: what its containers `held`, and what they used of that."""

    at_ms: int
    held: Resource
    utilization: Utilization
