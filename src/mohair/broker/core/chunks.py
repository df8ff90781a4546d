"""Decides which containers make up a part.

Parts of any size are cut into the same two chunks, one for CPU and one for memory, so that what one reservation
leaves in the cache can serve the next. A cluster's minimum may add memory to the first or a vcore to the second. That
counts towards the ask, and where the two come out alike there is one whole chunk.
"""

from msgspec.structs import replace

from mohair.broker.core.cluster import Limits
from mohair.model.resources import Resource

Plan = tuple[tuple[Resource, int], ...]  # Sizes, each with a count.

_MAX_CHUNKS = 1024
_MAX_PLANS = 1000


class ChunkPlanner:
    """Turns a part's size into containers that one queue can grant."""

    def __init__(self, limits: Limits, chunk_mib: int, chunk_vcores: int) -> None:
        self.limits = limits
        self._chunks = Resource(0, chunk_vcores), Resource(chunk_mib, 0)
        self._granted_as: dict[Resource, Resource] = {}
        self._plans: dict[Resource, Plan] = {}

    def learn(self, asked: Resource, granted: Resource) -> None:
        """Remember what a size was granted as. Hadoop does not tell its minimum, so it may round further."""
        if len(self._granted_as) > _MAX_PLANS:
            self._granted_as.clear()
        self._granted_as[asked] = granted
        self._plans.clear()

    def rounded(self, size: Resource) -> Resource:
        """The size that the cluster would grant. What is within the maximum is not rounded past it."""
        limits = self.limits
        stepped = size.combine(limits.minimum, max).combine(limits.increment, _round_up)
        stepped = stepped.combine(limits.maximum.combine(size, max), min)
        return self._granted_as.get(stepped, stepped)

    def whole(self, size: Resource) -> Plan:
        """Plan one container."""
        return ((self.rounded(size), 1),)

    def fewest(self, size: Resource) -> Plan:
        """Plan as few equal containers as the cluster's maximum allows."""
        maximum = self.limits.maximum
        count = max(_ceil_div(size.memory_mib, maximum.memory_mib), _ceil_div(size.vcores, maximum.vcores), 1)
        return ((self.rounded(Resource(_ceil_div(size.memory_mib, count), _ceil_div(size.vcores, count))), count),)

    def chunks(self, size: Resource) -> Plan:
        """Plan standard chunks, or the fewest containers if there would be too many."""
        if not (plan := self._plans.get(size)):
            if len(self._plans) > _MAX_PLANS:
                self._plans.clear()
            plan = self._plans[size] = self._cut(size)
        return plan

    def counted(self, size: Resource) -> Resource:
        """The part of a size that the cluster goes by."""
        return size if self.limits.counts_vcores else replace(size, vcores=0)

    def _cut(self, size: Resource) -> Plan:
        cpu, memory = map(self.rounded, self._chunks)
        if memory.vcores:
            memories = _ceil_div(size.memory_mib, memory.memory_mib)
            cpus = _ceil_div(size.vcores - memories * memory.vcores, cpu.vcores)
        else:
            cpus = _ceil_div(size.vcores, cpu.vcores)
            memories = _ceil_div(size.memory_mib - cpus * cpu.memory_mib, memory.memory_mib)
        if cpus + memories > _MAX_CHUNKS:
            return self.fewest(size)
        counts = {cpu: cpus + memories} if cpu == memory else {cpu: cpus, memory: memories}
        return tuple((chunk, count) for chunk, count in counts.items() if count)


def total(plan: Plan) -> Resource:
    memory_mib = vcores = 0
    for size, count in plan:
        memory_mib += size.memory_mib * count
        vcores += size.vcores * count
    return Resource(memory_mib, vcores)


def _ceil_div(amount: int, each: int) -> int:
    return max(-(-amount // max(each, 1)), 0)


def _round_up(amount: int, step: int) -> int:
    return _ceil_div(amount, step) * max(step, 1)
