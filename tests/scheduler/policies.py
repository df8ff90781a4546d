"""Short ways to write a scheduler's settings."""

from mohair.config.properties import Properties
from mohair.config.queues import CAPACITY_PREFIX, CLASS, CLASSES, read_scheduler
from mohair.model.settings import SchedulerSettings

DOMINANT = {"resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"}
HALVES = {
    "root.queues": "a,b",
    "maximum-am-resource-percent": 1,
    **{f"root.{name}.{key}": value for name in "ab" for key, value in (("capacity", 50), ("user-limit-factor", -1))},
}
PREEMPTS = {"yarn.resourcemanager.scheduler.monitor.enable": "true"}


def read(kind, keys, allocations=None):
    properties = Properties()
    full = {key if key.startswith(("yarn.", "mohair.")) else CAPACITY_PREFIX + key: str(v) for key, v in keys.items()}
    properties.update({CLASS: CLASSES[kind], "yarn.scheduler.maximum-allocation-vcores": "8"} | full, "test")
    return read_scheduler(properties, allocations)


def capacity(keys=None):
    """Two queues of half each, which may borrow, with `keys` on top."""
    return read("capacity", HALVES | (keys or {}))


def fair(a="", top="", keys=None):
    return read("fair", keys or {}, f"<allocations>{top}<queue name='a'>{a}</queue><queue name='b'/></allocations>")


def fifo():
    return read("fifo", {})


# Each with the names of two queues to submit to.
EVERY = {
    "default": (SchedulerSettings(), "default", "default"),
    "fifo": (fifo(), "a", "b"),
    "capacity": (capacity(), "a", "b"),
    "dominant": (capacity(DOMINANT), "a", "b"),
    "fair": (fair(), "a", "b"),
}
