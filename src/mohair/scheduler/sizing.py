"""Which sizes may be asked for, how they are rounded, and when they fit."""

from mohair.model.errors import InvalidResourceRequestError
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings


def round_up(amount: int, step: int) -> int:
    return -(-amount // step) * step


class Sizing:
    def __init__(self, settings: SchedulerSettings) -> None:
        self.minimum = settings.minimum
        self.maximum = settings.maximum
        self.counts_vcores = settings.counts_vcores
        self._configured_maximum = settings.maximum

    def cut_to(self, largest_node: Resource | None) -> None:
        limit = self._configured_maximum
        self.maximum = limit.combine(largest_node, min) if largest_node else limit

    def fits(self, size: Resource, room: Resource) -> bool:
        return size.fits_in(room) if self.counts_vcores else size.memory_mib <= room.memory_mib

    def normalize(self, size: Resource) -> Resource:
        """The size that an ask is granted as. Like Hadoop, this checks the size before it rounds."""
        if min(size.memory_mib, size.vcores, *(amount for _, amount in size.named)) < 0:
            raise _refusal(f"less than 0! Requested: {size}")
        if not size.fits_in(self.maximum):
            raise _refusal(f"greater than maximum allowed allocation. Requested: {size}; maximum: {self.maximum}")
        step = self.minimum
        memory_mib = round_up(max(size.memory_mib, 1), step.memory_mib)
        vcores = round_up(max(size.vcores, 1), step.vcores) if self.counts_vcores else 1
        return Resource(memory_mib, vcores, size.named).combine(self.maximum, min)


def _refusal(why: str) -> InvalidResourceRequestError:
    # Callers match on how Hadoop's message starts.
    return InvalidResourceRequestError(
        f"Invalid resource request! Cannot allocate containers as requested resource is {why}"
    )
