"""The settings of a local cluster, from Hadoop's keys. docs/settings.md lists them."""

import difflib
from pathlib import Path

from msgspec import Struct

from mohair.config import discovery
from mohair.config.access import AccessSettings, read_access
from mohair.config.properties import Properties
from mohair.config.queues import read_scheduler
from mohair.config.queues.resources import NODE_AMOUNT, TYPES, read_node_amounts
from mohair.config.queues.values import Keys
from mohair.config.standby import Standby, read_standby
from mohair.config.xml import Element
from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES, as_resource
from mohair.model.resources import GPU, Resource
from mohair.model.settings import ManagerSettings, NodeSettings, RetentionSettings, SchedulerSettings
from mohair.system import host

NODE_ADDRESS = "yarn.nodemanager.address"
NODE_WEB_ADDRESS = "yarn.nodemanager.webapp.address"
WEB_ADDRESS = discovery.WEB_ADDRESS
PROXY_ADDRESS = "yarn.web-proxy.address"
MANAGER_PORTS = discovery.MANAGER_PORTS
MOST_NODES = 256

_NODE = "yarn.nodemanager."
_MANAGER = "yarn.resourcemanager."
_LOOPBACK_NAMES = (discovery.LOOPBACK, "localhost", "0.0.0.0")
_SHUFFLE = "mapreduce_shuffle"
_DAY_MS = 86_400_000
_INT_MAX = (1 << 31) - 1

# Keys that are for clients and frameworks to read, so that the servers' ignoring them is no surprise.
_FOR_CLIENTS = (
    *("dfs.", "fs.", "hadoop.", "io.", "ipc.", "mapred.", "mapreduce.", "spark.", "tez.", "yarn.app."),
    *("yarn.application.classpath", "yarn.client.", "yarn.resourcemanager.connect.", "mohair.staging"),
)


class ClusterSettings(Struct, frozen=True, kw_only=True):
    """`ports` has those that were asked for, by the key of their address; 0 is any free one."""

    manager: ManagerSettings
    standby: Standby | None
    access: AccessSettings
    node: NodeSettings
    node_labels: dict[int, str]
    retention: RetentionSettings
    ports: dict[str, int]
    local_dir: Path | None
    log_dir: Path | None
    idle_s: float
    logs_as_json: bool
    warnings: tuple[str, ...]


def read_cluster(properties: Properties, node_count: int, allocations: str | Element | None = None) -> ClusterSettings:
    if not 0 <= node_count <= MOST_NODES:
        raise InputError(f"a local cluster has from 1 to {MOST_NODES} nodes, not {node_count}")
    discovery.refuse_unsupported(properties, is_local=node_count > 0)
    standby = None if node_count else read_standby(properties)
    if properties.text(discovery.LOCAL_MARK):
        properties.text(PROXY_ADDRESS)  # These are a local cluster's own client files.
    warnings: list[str] = []
    manager = _manager(properties, allocations)
    return ClusterSettings(
        manager=manager,
        standby=standby,
        access=read_access(properties),
        node=_node(properties, node_count, manager.scheduler),
        node_labels={n: label for n in range(node_count) if (label := properties.text(f"mohair.node.{n}.label"))},
        retention=_retention(properties),
        ports=_ports(properties, node_count, warnings),
        local_dir=_directory(properties, f"{_NODE}local-dirs", warnings),
        log_dir=_directory(properties, f"{_NODE}log-dirs", warnings),
        idle_s=properties.number("mohair.embedded.idle-seconds", 60),
        logs_as_json=_logs_as_json(properties),
        warnings=(*warnings, *dict.fromkeys(properties.warnings), *_without_effect(properties)),
    )


def _manager(properties: Properties, allocations: str | Element | None) -> ManagerSettings:
    default = ManagerSettings()
    properties.text(f"{_MANAGER}placement-constraints.handler")  # They are always on.
    attempts = properties.whole(f"{_MANAGER}am.max-attempts", default.default_attempts)
    node_expiry_ms = properties.whole("yarn.nm.liveness-monitor.expiry-interval-ms", default.node_expiry_ms)
    heartbeat_ms = properties.whole(f"{_MANAGER}nodemanagers.heartbeat-interval-ms", default.heartbeat_ms)
    drain_s = properties.whole(f"{_MANAGER}nodemanager-graceful-decommission-timeout-secs", 3600, least=-1)
    return ManagerSettings(
        scheduler=read_scheduler(properties, allocations),
        default_attempts=attempts,
        most_attempts=properties.whole(f"{_MANAGER}am.global.max-attempts", attempts),
        master_expiry_ms=properties.whole("yarn.am.liveness-monitor.expiry-interval-ms", default.master_expiry_ms),
        node_expiry_ms=node_expiry_ms,
        grant_expiry_ms=properties.whole(
            f"{_MANAGER}rm.container-allocation.expiry-interval-ms", default.grant_expiry_ms
        ),
        recovers=properties.flag(f"{_MANAGER}recovery.enabled", default.recovers),
        recovery_wait_ms=properties.whole(
            f"{_MANAGER}work-preserving-recovery.scheduling-wait-ms", default.recovery_wait_ms
        ),
        most_tags=properties.whole(f"{_MANAGER}application.max-tags", default.most_tags, least=0),
        longest_tag=properties.whole(f"{_MANAGER}application.max-tag.length", default.longest_tag),
        most_asks=properties.whole("mohair.application.max-asks", default.most_asks),
        drain_timeout_ms=None if drain_s < 0 else drain_s * 1000,
        included_hosts_file=properties.text(f"{_MANAGER}nodes.include-path") or "",
        excluded_hosts_file=properties.text(f"{_MANAGER}nodes.exclude-path") or "",
        user_groups=read_user_groups(properties),
        heartbeat_ms=max(min(heartbeat_ms, node_expiry_ms // 3), 1),
    )


def read_user_groups(properties: Properties) -> dict[str, tuple[str, ...]]:
    entries = (properties.text("hadoop.user.group.static.mapping.overrides") or "").split(";")
    pairs = (entry.partition("=")[::2] for entry in entries if entry.strip())
    return {user.strip(): tuple(filter(None, map(str.strip, groups.split(",")))) for user, groups in pairs}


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
    if not all(index.isascii() and index.isdigit() and len(index) < 5 for index in indexes) or len(set(indexes)) < len(
        indexes
    ):
        raise properties.refuse(key, "and must be auto, or different devices such as 0:0,1:1")
    return tuple(map(int, indexes))


def _node(properties: Properties, node_count: int, scheduler: SchedulerSettings) -> NodeSettings:
    default = NodeSettings(capacity=_capacity(properties, node_count, scheduler))
    ratio = properties.number(f"{_NODE}vmem-pmem-ratio", 2.1, least=1)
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
    vcores = properties.whole(f"{_NODE}resource.cpu-vcores", -1, least=-1, most=_INT_MAX // MOST_NODES)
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
        elif not 0 <= amount <= (most := {VCORES: _INT_MAX // MOST_NODES, GPU: 4096}.get(name, 1 << 54)):
            raise properties.refuse(NODE_AMOUNT + name, f"and must come to between 0 and {most}")
        elif amount:
            amounts[name] = amount
    return amounts


def _retention(properties: Properties) -> RetentionSettings:
    default = RetentionSettings()
    return RetentionSettings(
        history_age_ms=properties.whole("mohair.history.days", default.history_age_ms // _DAY_MS, most=36500) * _DAY_MS,
        history_count=properties.whole(f"{_MANAGER}max-completed-applications", default.history_count, least=0),
        log_age_ms=properties.whole(f"{_NODE}log.retain-seconds", default.log_age_ms // 1000, least=0) * 1000,
        log_mib=properties.whole("mohair.logs.size-mb", default.log_mib),
        cache_mib=properties.whole(f"{_NODE}localizer.cache.target-size-mb", default.cache_mib, least=0),
    )


def _logs_as_json(properties: Properties) -> bool:
    key = "mohair.log.format"
    if (named := (properties.text(key) or "text").lower()) not in ("text", "json"):
        raise properties.refuse(key, "and must be text or json")
    return named == "json"


def _ports(properties: Properties, node_count: int, warnings: list[str]) -> dict[str, int]:
    ports: dict[str, int] = {}
    for key in (*MANAGER_PORTS, NODE_ADDRESS, NODE_WEB_ADDRESS, discovery.HOSTNAME, f"{_NODE}hostname"):
        text = properties.text(key) or ""
        if text.startswith(("${" + discovery.HOSTNAME + "}:", "${" + _NODE + "hostname}:")):
            # Hadoop's defaults define these two, so files rely on them.
            properties.update({key: f"{discovery.LOOPBACK}:{text.rpartition(':')[2]}"}, properties.origin(key))
        if not (address := properties.address(key, MANAGER_PORTS.get(key, 0))):
            continue
        if node_count and address.host not in _LOOPBACK_NAMES:
            warnings.append(f"{properties.origin(key)}: {key} names {address.host}, but only loopback is served")
        if address.port and address.port in ports.values():
            raise properties.refuse(key, "and another address has that port")
        if key.endswith("address"):
            ports[key] = address.port
    if ports.get(NODE_ADDRESS) and node_count > 1:
        raise properties.refuse(NODE_ADDRESS, f"and {node_count} nodes cannot share one port")
    return ports


def _directory(properties: Properties, key: str, warnings: list[str]) -> Path | None:
    if not (named := properties.items(key)):
        return None
    path = Path(named[0].removeprefix("file://"))
    if not path.is_absolute():
        raise properties.refuse(key, "which is not an absolute path")
    if len(named) > 1:
        warnings.append(f"{properties.origin(key)}: only the first of {key} is used")
    return path


def _without_effect(properties: Properties) -> list[str]:
    known = sorted(properties.consulted)
    ignored = [key for key in properties if key not in properties.consulted and not key.startswith(_FOR_CLIENTS)]
    warnings = []
    for key in ignored[:50]:
        nearest = difflib.get_close_matches(key.lower()[:200], known, n=1, cutoff=0.85)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        warnings.append(f"{properties.origin(key)}: {key} has no effect on Mohair's servers{hint}")
    if ignored[50:]:
        warnings.append(f"{len(ignored) - 50} more settings have no effect")
    return warnings
