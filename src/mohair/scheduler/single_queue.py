"""The simplest policy: one queue, served in order of arrival."""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec.structs import replace

from mohair.model.records import QueueReport
from mohair.model.resources import NOTHING, Resource
from mohair.model.settings import SchedulerSettings
from mohair.scheduler.books import Claimant, Placement
from mohair.scheduler.hosts import Hosts
from mohair.scheduler.policy import QueueRefusedError
from mohair.scheduler.sizing import Sizing, round_up


class SingleQueue:
    """A later ask that fits passes an earlier one that does not. Masters hold at most their share."""

    def __init__(self, settings: SchedulerSettings, sizing: Sizing, hosts: Hosts) -> None:
        self._name = settings.queue
        self._master_share = settings.master_share
        self._sizing = sizing
        self._hosts = hosts
        self._waiting: list[Claimant] = []
        self._used = NOTHING
        self._masters = NOTHING

    def queue_for(self, requested: str, user: str) -> str:
        if self._name is None:
            return requested
        path = f"root.{self._name}"
        if requested not in (self._name, path):
            raise QueueRefusedError(f"unknown queue: {requested}. The only queue is {path}")
        return path

    def set_waiting(self, claimant: Claimant, waiting: bool) -> None:
        at = bisect_left(self._waiting, claimant.serial, key=lambda other: other.serial)
        listed = at < len(self._waiting) and self._waiting[at] is claimant
        if waiting and not listed:
            self._waiting.insert(at, claimant)
        elif listed and not waiting:
            del self._waiting[at]

    def charge(self, placement: Placement) -> None:
        self._used += placement.size
        if placement.for_master:
            self._masters += placement.size

    def discharge(self, placement: Placement) -> None:
        self._used -= placement.size
        if placement.for_master:
            self._masters -= placement.size

    def waiting(self) -> Iterator[Claimant]:
        return iter(self._waiting)

    def allows(self, claimant: Claimant, size: Resource, for_master: bool) -> bool:
        # The first master is exempt, or a small share would let nothing start.
        if not for_master or self._masters == NOTHING:
            return True
        total, step = self._hosts.capacity, self._sizing.minimum
        limit = Resource(
            round_up(int(total.memory_mib * self._master_share), step.memory_mib),
            round_up(int(total.vcores * self._master_share), step.vcores),
            total.named,
        )
        return self._sizing.fits(self._masters + size, limit)

    def headroom(self, claimant: Claimant) -> Resource:
        return (self._hosts.capacity - self._used).combine(NOTHING, max)

    def root(self) -> QueueReport:
        total = self._hosts.capacity
        share = self._used.memory_mib / max(total.memory_mib, 1)
        if self._sizing.counts_vcores:
            share = max(share, self._used.vcores / max(total.vcores, 1))
        name = self._name or "default"
        leaf = QueueReport(name=name, path=f"root.{name}", capacity=1, maximum_capacity=1, used_capacity=share)
        return replace(leaf, name="root", path="root", children=(leaf,))
