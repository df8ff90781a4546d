"""Which containers make up a part.

Parts of any size are cut into the same two chunks, one for CPU and one for memory, so that what one
reservation leaves in the cache can serve the next. A cluster's minimum may add memory to the first or a
vcore to the second. That counts towards the ask, and where the two come out alike there is one whole chunk.
"""

from msgspec.structs import replace

from mohair.broker.core.cluster import Limits
from mohair.model.resources import Resource

Plan = tuple[tuple[Resource, int], ...]  # Sizes, each with a count.

_MOST_CHUNKS = 1024
_PLANS_KEPT = 1000


class Sizing:
    def __init__(self, limits: Limits, chunk_mib: int, chunk_vcores: int) -> None:
        self.limits = limits
        self._chunks = Resource(0, chunk_vcores), Resource(chunk_mib, 0)
        self._granted_as: dict[Resource, Resource] = {}
        self._plans: dict[Resource, Plan] = {}

    def learn(self, asked: Resource, granted: Resource) -> None:
        """Hadoop does not tell its minimum, so a grant may show that it rounds further than was thought."""
        if len(self._granted_as) > _PLANS_KEPT:
            self._granted_as.clear()
        self._granted_as[asked] = granted
        self._plans.clear()

    def rounded(self, size: Resource) -> Resource:
        """What is within the maximum is not rounded past it."""
        limits = self.limits
        stepped = size.combine(limits.minimum, max).combine(limits.increment, _round_up)
        stepped = stepped.combine(limits.maximum.combine(size, max), min)
        return self._granted_as.get(stepped, stepped)

    def whole(self, size: Resource) -> Plan:
        return ((self.rounded(size), 1),)

    def fewest(self, size: Resource) -> Plan:
        """As few equal containers as the cluster's maximum allows."""
        most = self.limits.maximum
        count = max(_covering(size.memory_mib, most.memory_mib), _covering(size.vcores, most.vcores), 1)
        return ((self.rounded(Resource(_covering(size.memory_mib, count), _covering(size.vcores, count))), count),)

    def chunks(self, size: Resource) -> Plan:
        if not (plan := self._plans.get(size)):
            if len(self._plans) > _PLANS_KEPT:
                self._plans.clear()
            plan = self._plans[size] = self._cut(size)
        return plan

    def counted(self, size: Resource) -> Resource:
        """The part of a size that the cluster goes by."""
        return size if self.limits.counts_vcores else replace(size, vcores=0)

    def _cut(self, size: Resource) -> Plan:
        cpu, memory = map(self.rounded, self._chunks)
        if memory.vcores:
            memories = _covering(size.memory_mib, memory.memory_mib)
            cpus = _covering(size.vcores - memories * memory.vcores, cpu.vcores)
        else:
            cpus = _covering(size.vcores, cpu.vcores)
            memories = _covering(size.memory_mib - cpus * cpu.memory_mib, memory.memory_mib)
        if cpus + memories > _MOST_CHUNKS:
            return self.fewest(size)
        counts = {cpu: cpus + memories} if cpu == memory else {cpu: cpus, memory: memories}
        return tuple((chunk, count) for chunk, count in counts.items() if count)


def total(plan: Plan) -> Resource:
    memory_mib = vcores = 0
    for size, count in plan:
        memory_mib += size.memory_mib * count
        vcores += size.vcores * count
    return Resource(memory_mib, vcores)


def _covering(amount: int, each: int) -> int:
    return max(-(-amount // max(each, 1)), 0)


def _round_up(amount: int, step: int) -> int:
    return _covering(amount, step) * max(step, 1)
