"""The scheduler's settings: Hadoop's meaning and defaults if a scheduler is configured, else Mohair's."""

from msgspec.structs import replace

from mohair.config.properties import Properties
from mohair.model.resources import Resource
from mohair.model.settings import SchedulerSettings

_CLASS = "yarn.resourcemanager.scheduler.class"
_CAPACITY = "yarn.scheduler.capacity."
_HADOOP = SchedulerSettings(minimum=Resource(1024, 1), maximum=Resource(8192, 4), counts_vcores=False)


def read_scheduler(properties: Properties) -> SchedulerSettings:
    kind = (properties.text(_CLASS) or "").rpartition(".")[2]
    if kind == "FifoScheduler":
        base = replace(_HADOOP, queue=None, master_share=1.0)
    elif kind not in ("", "CapacityScheduler"):
        raise properties.refuse(_CLASS, "and only CapacityScheduler and FifoScheduler are supported")
    elif kind or any(key.startswith(_CAPACITY) for key in properties):
        base = _capacity(properties)
    else:
        base = SchedulerSettings()
    minimum, maximum = _size(properties, "minimum", base.minimum), _size(properties, "maximum", base.maximum)
    if not minimum.fits_in(maximum):
        unit = "mb" if minimum.memory_mib > maximum.memory_mib else "vcores"
        keys = (f"yarn.scheduler.{end}-allocation-{unit}" for end in ("minimum", "maximum"))
        key = next(key for key in keys if properties.text(key))
        raise properties.refuse(key, f"which puts the minimum ({minimum}) over the maximum ({maximum})")
    return replace(base, minimum=minimum, maximum=maximum)


def _size(properties: Properties, end: str, default: Resource) -> Resource:
    return Resource(
        properties.whole(f"yarn.scheduler.{end}-allocation-mb", default.memory_mib),
        properties.whole(f"yarn.scheduler.{end}-allocation-vcores", default.vcores, most=(1 << 31) - 1),
    )


def _capacity(properties: Properties) -> SchedulerSettings:
    name, *others = properties.items(f"{_CAPACITY}root.queues") or ("default",)
    queue = f"{_CAPACITY}root.{name}."
    if others or properties.items(f"{queue}queues"):
        raise properties.refuse(f"{_CAPACITY}root.queues", "and only a single queue is supported")
    if properties.number(f"{queue}capacity", 100) != 100:
        raise properties.refuse(f"{queue}capacity", "and the only queue must have 100")
    share = properties.number(f"{_CAPACITY}maximum-am-resource-percent", 0.1)
    return replace(
        _HADOOP,
        queue=name,
        master_share=properties.number(f"{queue}maximum-am-resource-percent", share),
        counts_vcores="Dominant" in (properties.text(f"{_CAPACITY}resource-calculator") or ""),
    )
