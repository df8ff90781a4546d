"""The settings of a local cluster, from Hadoop's keys. docs/settings.md lists them."""

from pathlib import Path

from msgspec import Struct

from mohair.config import discovery
from mohair.config.access import AccessSettings, read_access
from mohair.config.hints import hint
from mohair.config.properties import Properties
from mohair.config.queues import read_scheduler
from mohair.config.site_node import MOST_NODES, NODE_HOSTNAME, read_node
from mohair.config.standby import Standby, read_standby
from mohair.config.storage import StagingSettings
from mohair.config.xml import Element
from mohair.model.errors import InputError
from mohair.model.settings import ManagerSettings, NodeSettings, RetentionSettings

NODE_ADDRESS = "yarn.nodemanager.address"
NODE_WEB_ADDRESS = "yarn.nodemanager.webapp.address"
PROXY_ADDRESS = "yarn.web-proxy.address"

_NODE = "yarn.nodemanager."
_MANAGER = "yarn.resourcemanager."
_LOOPBACK_NAMES = (discovery.LOOPBACK, "localhost", "0.0.0.0")
_LATE_BEAT_MS = 3000
_DAY_MS = 86_400_000

# Keys that are for clients and frameworks to read, so that the servers' ignoring them is no surprise.
_FOR_CLIENTS = (
    *("ssl.client.", "mohair.webhdfs"),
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
    staging: StagingSettings
    ports: dict[str, int]
    local_dir: Path | None
    log_dir: Path | None
    idle_s: float
    logs_as_json: bool
    warnings: tuple[str, ...]

    @property
    def queue_warnings(self) -> tuple[str, ...]:
        """For whenever these queues are taken up."""
        queues = self.manager.scheduler.queues
        if self.access.secret_file and queues and queues.root.admin_acl.everyone:
            return ("every user may see and kill every application: give the root queue an admin ACL",)
        return ()


def read_cluster(
    properties: Properties, node_count: int, allocations: str | Element | None = None, joins: bool = False
) -> ClusterSettings:
    """A node that `joins` has its manager elsewhere."""
    is_local = node_count > 0 and not joins
    if not 0 <= node_count <= MOST_NODES:
        raise InputError(f"a local cluster has from 1 to {MOST_NODES} nodes, not {node_count}")
    discovery.refuse_unsupported(properties, is_local)
    standby = None if node_count else read_standby(properties)
    if properties.text(discovery.LOCAL_MARK):
        properties.text(PROXY_ADDRESS)  # These are a local cluster's own client files.
    warnings: list[str] = []
    manager = _manager(properties, allocations)
    return ClusterSettings(
        manager=manager,
        standby=standby,
        access=read_access(properties),
        node=read_node(properties, node_count, manager.scheduler),
        node_labels={n: label for n in range(node_count) if (label := properties.text(f"mohair.node.{n}.label"))},
        retention=_retention(properties),
        staging=properties.fill(StagingSettings()),
        ports=_ports(properties, node_count, is_local, warnings),
        local_dir=_directory(properties, f"{_NODE}local-dirs", warnings),
        log_dir=_directory(properties, f"{_NODE}log-dirs", warnings),
        idle_s=properties.number("mohair.embedded.idle-seconds", 60),
        logs_as_json=_logs_as_json(properties),
        warnings=(*warnings, *dict.fromkeys(properties.warnings), *_without_effect(properties, joins)),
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
        quiet_ms=quiet_ms if (quiet_ms := heartbeat_ms + _LATE_BEAT_MS) < node_expiry_ms else None,
    )


def read_user_groups(properties: Properties) -> dict[str, tuple[str, ...]]:
    entries = (properties.text("hadoop.user.group.static.mapping.overrides") or "").split(";")
    pairs = (entry.partition("=")[::2] for entry in entries if entry.strip())
    return {user.strip(): tuple(filter(None, map(str.strip, groups.split(",")))) for user, groups in pairs}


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


def _ports(properties: Properties, node_count: int, is_local: bool, warnings: list[str]) -> dict[str, int]:
    ports: dict[str, int] = {}
    for key in (*discovery.MANAGER_PORTS, NODE_ADDRESS, NODE_WEB_ADDRESS, discovery.HOSTNAME, NODE_HOSTNAME):
        text = properties.text(key) or ""
        if text.startswith((f"${{{discovery.HOSTNAME}}}:", f"${{{NODE_HOSTNAME}}}:")):
            # Hadoop's defaults define these two, so files rely on them.
            properties.update({key: f"{discovery.LOOPBACK}:{text.rpartition(':')[2]}"}, properties.origin(key))
        if not (address := properties.address(key, discovery.MANAGER_PORTS.get(key, 0))):
            continue
        if is_local and address.host not in _LOOPBACK_NAMES:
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


def _without_effect(properties: Properties, joins: bool) -> list[str]:
    known = sorted(properties.consulted)
    for_others = (*_FOR_CLIENTS, _MANAGER, "yarn.scheduler.", "yarn.web-proxy.") if joins else _FOR_CLIENTS
    ignored = [key for key in properties if key not in properties.consulted and not key.startswith(for_others)]
    warnings = []
    for key in ignored[:50]:
        warnings.append(f"{properties.origin(key)}: {key} has no effect on Mohair's servers{hint(key, known, 0.85)}")
    if ignored[50:]:
        warnings.append(f"{len(ignored) - 50} more settings have no effect")
    return warnings
