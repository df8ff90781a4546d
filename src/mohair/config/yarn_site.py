"""Reads all the settings of a manager and its nodes, and warns of the keys that have no effect."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from mohair.config import discovery, opportunistic
from mohair.config.access import AccessSettings, read_access
from mohair.config.hints import hint
from mohair.config.properties import Properties
from mohair.config.queues import keys_of_other_queues, read_scheduler
from mohair.config.queues.values import names
from mohair.config.security import AUTHENTICATION
from mohair.config.standby import Standby, read_standby
from mohair.config.storage import LOG_AGGREGATION, LogTarget, StagingSettings, keeps_log_copies, log_target
from mohair.config.xml import Element
from mohair.config.yarn_site_node import MAX_NODES, NODE_HOSTNAME, SPARK_PORT, read_node
from mohair.model.declarations import NM, RM, Setting
from mohair.model.errors import InputError
from mohair.model.settings import ManagerSettings, NodeSettings, RetentionSettings

PROXY_ADDRESS = "yarn.web-proxy.address"

NODE_ADDRESS = f"{NM}address"
"""The port on which a node serves masters. Default: The last one, or any."""
NODE_WEB_ADDRESS = f"{NM}webapp.address"
"""The first node's port for REST and logs. Default: The last one, or any."""
_LOCAL_DIRS = f"{NM}local-dirs"
"""For containers' [working directories and temporary files](nodes.md#directories). Default: In `MOHAIR_HOME`."""
_LOG_DIRS = f"{NM}log-dirs"
"""For containers' logs. Applications take them in turn. Default: In `MOHAIR_HOME`."""
_NODE_LABEL = Setting("mohair.node.NAME.label", "")
"""The label of one node of a local cluster. NAME is its number, from 0."""
_USER_GROUPS = "hadoop.user.group.static.mapping.overrides"
"""Users' groups, as `ann=eng,ops;bob=ops`. Default: The system's groups."""
_LOG_FORMAT = Setting("mohair.log.format", "text", choices=("text", "json"))
"""Or `json`, for [the cluster's own log](web.md#the-clusters-log)."""

_LOOPBACK_NAMES = (discovery.LOOPBACK, "localhost", "0.0.0.0")
_LATE_HEARTBEAT_MS = 3000
_MAX_WARNINGS = 50

# Keys that are for clients and frameworks to read, so that the servers' ignoring them is no surprise.
_FOR_CLIENTS = (
    *("dfs.", "fs.", "hadoop.", "io.", "ipc.", "mapred.", "mapreduce.", "spark.", "ssl.client.", "tez.", "yarn.app."),
    *("yarn.application.classpath", "yarn.client.", f"{RM}connect.", "mohair.staging-dir", "mohair.webhdfs"),
    *("yarn.log-aggregation.", "yarn.log.server.", f"{NM}remote-app-log-dir"),
)


class ClusterSettings(Struct, frozen=True, kw_only=True):
    """Everything that a manager's or a node's process is configured with.

    `ports` has those that were asked for, by the key of their address; 0 is any free one. `for_other_queues` are the
    warnings of settings that these queues do not use, and others would.
    """

    manager: ManagerSettings
    standby: Standby | None
    access: AccessSettings
    node: NodeSettings
    node_labels: dict[int, str]
    retention: RetentionSettings
    staging: StagingSettings
    ports: dict[str, int]
    local_dirs: tuple[Path, ...]
    log_dirs: tuple[Path, ...]
    log_target: LogTarget | None
    aggregates_logs: bool
    keeps_log_copies: bool
    logs_as_json: bool
    idle_s: Annotated[float, Setting("mohair.embedded.idle-seconds")] = 60
    """How long an embedded cluster stays up with nothing to do."""
    warnings: tuple[str, ...] = ()
    for_other_queues: tuple[str, ...] = ()

    @property
    def queue_warnings(self) -> tuple[str, ...]:
        """The warnings to give whenever these queues come into force."""
        queues = self.manager.scheduler.queues
        if self.access.secret_file and queues and queues.root.admin_acl.everyone:
            return ("every user may see and kill every application, since the root queue's admin ACL is *",)
        return ()


def read_cluster(
    properties: Properties, node_count: int, allocations: str | Element | None = None, joins: bool = False
) -> ClusterSettings:
    """Read the settings of a process with `node_count` nodes. It has a manager too, unless it `joins` one."""
    is_local = node_count > 0 and not joins
    if not 0 <= node_count <= MAX_NODES:
        raise InputError(f"a local cluster has from 1 to {MAX_NODES} nodes, not {node_count}")
    if (properties.text(AUTHENTICATION.key) or "simple").lower() != "simple":
        raise properties.refuse(AUTHENTICATION.key, "and only simple is supported")
    if is_local and properties.get(discovery.HA_ENABLED):
        raise properties.refuse(discovery.HA, "and a local cluster has no standby; `mohair manager` can have one")
    standby = None if node_count else read_standby(properties)
    if properties.text(discovery.LOCAL_MARK):
        properties.accept(PROXY_ADDRESS)  # These are a local cluster's own client files.
    manager = _manager(properties, allocations)
    computed = ClusterSettings(
        manager=manager,
        standby=standby,
        access=read_access(properties),
        node=read_node(properties, node_count, manager),
        node_labels={n: label for n in range(node_count) if (label := properties.get(_NODE_LABEL, str(n)))},
        retention=properties.fill(RetentionSettings()),
        staging=properties.fill(StagingSettings()),
        ports=_ports(properties, node_count, is_local),
        local_dirs=_directories(properties, _LOCAL_DIRS),
        log_dirs=_directories(properties, _LOG_DIRS),
        log_target=log_target(properties),
        aggregates_logs=properties.get(LOG_AGGREGATION),
        keeps_log_copies=is_local and keeps_log_copies(properties),
        logs_as_json=properties.get(_LOG_FORMAT) == "json",
    )
    settings = properties.fill(computed)
    unused, for_other_queues = _unused_key_warnings(properties, joins)
    return replace(settings, warnings=(*dict.fromkeys(properties.warnings), *unused), for_other_queues=for_other_queues)


def _manager(properties: Properties, allocations: str | Element | None) -> ManagerSettings:
    manager = properties.fill(ManagerSettings())
    late_after_ms = manager.heartbeat_ms + _LATE_HEARTBEAT_MS
    return replace(
        manager,
        scheduler=read_scheduler(properties, allocations),
        user_groups=read_user_groups(properties),
        grants_opportunistic=properties.get(opportunistic.ENABLED),
        heartbeat_ms=max(min(manager.heartbeat_ms, manager.node_expiry_ms // 3), 1),
        gang_expiry_ms=max(manager.gang_expiry_ms, 10 * manager.heartbeat_ms),
        late_after_ms=late_after_ms if late_after_ms < manager.node_expiry_ms else None,
    )


def read_user_groups(properties: Properties) -> dict[str, tuple[str, ...]]:
    entries = (properties.text(_USER_GROUPS) or "").split(";")
    pairs = (entry.partition("=")[::2] for entry in entries if entry.strip())
    return {user.strip(): tuple(names(groups)) for user, groups in pairs}


def _ports(properties: Properties, node_count: int, is_local: bool) -> dict[str, int]:
    ports: dict[str, int] = {}
    for key in (*discovery.MANAGER_PORTS, NODE_ADDRESS, NODE_WEB_ADDRESS, discovery.HOSTNAME, NODE_HOSTNAME):
        text = properties.text(key) or ""
        if text.startswith((f"${{{discovery.HOSTNAME}}}:", f"${{{NODE_HOSTNAME}}}:")):
            # Hadoop's defaults define these two, so files rely on them.
            properties.update({key: f"{discovery.LOOPBACK}:{text.rpartition(':')[2]}"}, properties.origin(key))
        if not (address := properties.address(key, discovery.MANAGER_PORTS.get(key, 0))):
            continue
        if is_local and address.host not in _LOOPBACK_NAMES:
            properties.warn(key, f"names {address.host}, but only loopback is served")
        if address.port and address.port in ports.values():
            raise properties.refuse(key, "and another address has that port")
        if key.endswith("address"):
            ports[key] = address.port
    if ports.get(NODE_ADDRESS) and node_count > 1:
        raise properties.refuse(NODE_ADDRESS, f"and {node_count} nodes cannot share one port")
    port = properties.get(SPARK_PORT)
    if properties.text(SPARK_PORT.key) and not properties.text(discovery.LOCAL_MARK):  # Or it is that cluster's port.
        if port and port in ports.values():
            raise properties.refuse(SPARK_PORT.key, "and another address has that port")
        ports[SPARK_PORT.key] = port
    return ports


def _directories(properties: Properties, key: str) -> tuple[Path, ...]:
    paths = []
    for item in properties.items(key) or ():
        url = re.fullmatch(r"file:(?://(?:localhost)?(?=/)|(?!//))(.*)", item, re.IGNORECASE)
        if not (path := Path(unquote(url[1]) if url else item)).is_absolute() or "," in str(path):
            raise properties.refuse(key, "which is not an absolute path or a file: URL, or a list of those")
        paths.append(path)
    return tuple(dict.fromkeys(paths))


def _unused_key_warnings(properties: Properties, joins: bool) -> tuple[list[str], tuple[str, ...]]:
    """Warn of the keys that nothing uses, and apart from those, of the keys that other queues would."""
    known = sorted(properties.consulted)
    for_others = (*_FOR_CLIENTS, RM, "yarn.scheduler.", "yarn.web-proxy.") if joins else _FOR_CLIENTS
    unused = [key for key in properties if key not in properties.consulted and not key.startswith(for_others)]
    warnings, for_other_queues, read_by = [], [], keys_of_other_queues(properties) if unused else {}
    for key in unused[:_MAX_WARNINGS]:
        if kind := read_by.get(key):
            what = f"is not used by the present queues; it takes effect with a {kind.title()} file that uses it"
            for_other_queues.append(f"{properties.origin(key)}: {key} {what}")
        else:
            what = f"has no effect on Mohair's servers{hint(key, known, 0.85)}"
            warnings.append(f"{properties.origin(key)}: {key} {what}")
    if len(unused) > _MAX_WARNINGS:
        warnings.append(f"{len(unused) - _MAX_WARNINGS} more settings are not used")
    return warnings, tuple(for_other_queues)
