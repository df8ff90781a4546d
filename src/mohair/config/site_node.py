"""A node's settings, from Hadoop's keys. docs/settings.md lists them."""

from msgspec.structs import replace

from mohair.config.properties import Properties
from mohair.config.queues.resources import NODE_AMOUNT, TYPES, read_node_amounts
from mohair.config.queues.values import INT_MAX, Keys
from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES, as_resource
from mohair.model.resources import GPU, Resource
from mohair.model.settings import (
    HealthScript,
    HealthSettings,
    Isolation,
    NodeSettings,
    SchedulerSettings,
    SubmitterSettings,
)
from mohair.system import host

MOST_NODES = 256
NODE_HOSTNAME = "yarn.nodemanager.hostname"
NODE_BIND_HOST = "yarn.nodemanager.bind-host"

_NODE = "yarn.nodemanager."
_SHUFFLE = "mapreduce_shuffle"


def _gpus(properties: Properties, scheduler: SchedulerSettings) -> tuple[int, ...] | None:
    """Hadoop writes each as INDEX:MINOR."""
    key = f"{_NODE}resource-plugins.gpu.allowed-gpu-devices"
    properties.text(f"{_NODE}resource-plugins")  # There is nothing to switch on.
    entries = properties.items(key) or ("auto",)
    if GPU not in scheduler.resource_types or properties.text(NODE_AMOUNT + GPU) == "0":
        return ()
    if [entry.lower() for entry in entries] == ["auto"]:
        return None
    indexes = [entry.partition(":")[0].strip() for entry in entries]
    are_numbers = all(index.isascii() and index.isdigit() and len(index) < 5 for index in indexes)
    if not are_numbers or len(set(map(int, indexes))) < len(indexes):
        raise properties.refuse(key, "and must be auto, or different devices such as 0:0,1:1")
    return tuple(map(int, indexes))


def read_node(properties: Properties, node_count: int, scheduler: SchedulerSettings) -> NodeSettings:
    default = NodeSettings(capacity=_capacity(properties, node_count, scheduler))
    ratio = properties.number(f"{_NODE}vmem-pmem-ratio", 2.1, least=1)
    logs = f"{_NODE}container-log-monitor."
    log_limit = properties.whole(f"{logs}total-size-limit-bytes", default.log_limit_bytes)
    properties.text(NODE_BIND_HOST)  # `mohair node` reads it.
    return NodeSettings(
        capacity=default.capacity,
        check_memory=properties.flag(f"{_NODE}pmem-check-enabled", default.check_memory),
        virtual_memory_ratio=ratio if properties.flag(f"{_NODE}vmem-check-enabled", False) else None,
        monitor_interval_ms=properties.whole(f"{_NODE}container-monitor.interval-ms", default.monitor_interval_ms),
        kill_grace_ms=properties.whole(f"{_NODE}sleep-delay-before-sigkill.ms", default.kill_grace_ms, least=0),
        inherited_variables=properties.items(f"{_NODE}env-whitelist") or default.inherited_variables,
        gpus=_gpus(properties, scheduler),
        shuffles=_shuffles(properties),
        label=properties.text(f"{_NODE}node-labels.provider.configured-node-partition") or "",
        user_home=properties.text(f"{_NODE}user-home-dir"),
        rack=properties.text("mohair.node.rack") or default.rack,
        isolation=_isolation(properties),
        caps_cpu=properties.flag(f"{_NODE}linux-container-executor.cgroups.strict-resource-usage", default.caps_cpu),
        submitters=_submitters(properties),
        health=_health(properties),
        log_limit_bytes=log_limit if properties.flag(f"{logs}enable", True) else 0,
        log_interval_ms=properties.whole(f"{logs}interval-ms", default.log_interval_ms),
        retry_pause_ms=properties.whole(f"{_NODE}container-retry-minimum-interval-ms", default.retry_pause_ms),
        expiry_ms=properties.whole("yarn.nm.liveness-monitor.expiry-interval-ms", default.expiry_ms),
        supervised=properties.flag(f"{_NODE}recovery.supervised", default.supervised),
    )


def _shuffles(properties: Properties) -> bool:
    key = f"{_NODE}aux-services"
    services = properties.items(key) or (_SHUFFLE,)
    properties.text(f"{key}.{_SHUFFLE}.class")  # There is only the built-in one.
    if others := [service for service in services if service not in (_SHUFFLE, "none")]:
        properties.warn(key, f"names {others[0]}, and Mohair's nodes have only {_SHUFFLE}")
    return _SHUFFLE in services


def _capacity(properties: Properties, node_count: int, scheduler: SchedulerSettings) -> Resource:
    # Hadoop's files say -1 for "unset".
    memory_mib = properties.whole(f"{_NODE}resource.memory-mb", -1, least=-1)
    vcores = properties.whole(f"{_NODE}resource.cpu-vcores", -1, least=-1, most=INT_MAX // MOST_NODES)
    if memory_mib == -1:
        memory_mib = int(host.memory_mib() * 0.8) // max(node_count, 1)
        memory_mib -= memory_mib % 256 if memory_mib > 1024 else 0
    own = {MEMORY: memory_mib, VCORES: max(host.cores(), 8) if vcores == -1 else vcores}
    capacity, minimum = as_resource(own | _by_type(properties, scheduler)), scheduler.minimum
    if not minimum.fits_in(capacity):
        raise InputError(
            f"a node would have {capacity}, less than the minimum allocation of {minimum}: "
            f"raise {_NODE}resource.memory-mb or {_NODE}resource.cpu-vcores"
        )
    return capacity


def _by_type(properties: Properties, scheduler: SchedulerSettings) -> dict[str, int]:
    amounts = {}
    for name, amount in read_node_amounts(Keys(properties, ""), scheduler.resource_types).items():
        if name not in (MEMORY, VCORES, *scheduler.resource_types):
            properties.warn(NODE_AMOUNT + name, f"has no effect; add {name} to {TYPES}")
        elif not 0 <= amount <= (most := {VCORES: INT_MAX // MOST_NODES, GPU: 4096}.get(name, 1 << 54)):
            raise properties.refuse(NODE_AMOUNT + name, f"and must come to between 0 and {most}")
        elif amount:
            amounts[name] = amount
    return amounts


def _isolation(properties: Properties) -> Isolation:
    key = "mohair.node.isolation"
    try:
        return Isolation((properties.text(key) or "auto").lower())
    except ValueError:
        raise properties.refuse(key, "and must be auto, cgroups or polling") from None


def _submitters(properties: Properties) -> SubmitterSettings | None:
    rules = SubmitterSettings(
        properties.whole("mohair.node.min-user-id", SubmitterSettings().least_uid),
        properties.items("mohair.node.allowed-system-users") or (),
    )
    return rules if properties.flag("mohair.node.run-as-submitter", False) else None


def _health(properties: Properties) -> HealthSettings:
    default, disks, scripts = HealthSettings(), f"{_NODE}disk-health-checker.", f"{_NODE}health-checker."
    most_used = _percent(properties, f"{disks}max-disk-utilization-per-disk-percentage", default.most_used_percent)
    return_used = _percent(properties, f"{disks}disk-utilization-watermark-low-per-disk-percentage", most_used)
    least_free = properties.whole(f"{disks}min-free-space-per-disk-mb", default.least_free_mib, least=0)
    return_free = properties.whole(f"{disks}min-free-space-per-disk-watermark-high-mb", least_free, least=0)
    usual = _timed(properties, scripts, HealthScript(""))
    named = properties.items(f"{scripts}scripts")
    found = []
    for name in named or ("script",):
        if path := properties.text(key := f"{scripts}{name}.path"):
            if not path.startswith("/"):
                raise properties.refuse(key, "which is not an absolute path")
            arguments = properties.items(f"{scripts}{name}.opts") or ()
            found.append(_timed(properties, f"{scripts}{name}.", replace(usual, path=path, arguments=arguments)))
        elif named and name != "script":
            raise properties.refuse(f"{scripts}scripts", f"and {key} is not set")
    return HealthSettings(
        checks_disks=properties.flag(f"{disks}enable", default.checks_disks),
        disk_interval_ms=properties.whole(f"{disks}interval-ms", default.disk_interval_ms),
        most_used_percent=most_used,
        return_used_percent=min(return_used, most_used),
        least_free_mib=least_free,
        return_free_mib=max(return_free, least_free),
        scripts=tuple(found),
        scripts_first=properties.flag(f"{scripts}run-before-startup", default.scripts_first),
    )


def _timed(properties: Properties, prefix: str, script: HealthScript) -> HealthScript:
    return replace(
        script,
        interval_ms=properties.whole(f"{prefix}interval-ms", script.interval_ms),
        timeout_ms=properties.whole(f"{prefix}timeout-ms", script.timeout_ms),
    )


def _percent(properties: Properties, key: str, default: float) -> float:
    if (percent := properties.number(key, default)) > 100:
        raise properties.refuse(key, "and must be from 0 to 100")
    return percent
