"""Typed settings. The defaults are Mohair's own; `config.site` fills these in from Hadoop's keys."""

from enum import StrEnum, auto

from msgspec import Struct, field

from mohair.model.ids import Address
from mohair.model.queues import Acl, CapacitySettings, FairSettings
from mohair.model.resources import GPU, Resource
from mohair.model.tracking import DEFAULT_RACK

_TEN_MINUTES_MS = 600_000
_WEEK_MS = 7 * 86_400_000

# Hadoop's default list, with MapReduce's home, and the variable that keeps Spark's containers on loopback.
INHERITED_VARIABLES = (
    *("JAVA_HOME", "HADOOP_COMMON_HOME", "HADOOP_HDFS_HOME", "HADOOP_CONF_DIR", "HADOOP_YARN_HOME"),
    *("HADOOP_HOME", "CLASSPATH_PREPEND_DISTCACHE", "PATH", "LANG", "TZ", "SPARK_LOCAL_IP"),
    "HADOOP_MAPRED_HOME",
)


class SchedulerSettings(Struct, frozen=True, kw_only=True):
    """Sizes are rounded up to a multiple of `increment`, or else of `minimum`.

    `maximum` is further cut to the largest node, and a named resource that it lacks has no other limit.
    `resource_types` has the units of the named resources. Unless `counts_vcores`, only memory is counted.

    Without `queues` the order is FIFO. Then `queue` is the name of the one queue under root, or None to
    accept any name, and `master_share` is the fraction of the cluster that masters may hold.
    """

    minimum: Resource = Resource(1, 1)
    maximum: Resource = Resource(1 << 40, 1 << 20)
    increment: Resource | None = None
    counts_vcores: bool = True
    resource_types: dict[str, str] = field(default_factory=lambda: {GPU: ""})
    queues: CapacitySettings | FairSettings | None = None
    acls_enabled: bool = False
    admin_acl: Acl = Acl(everyone=True)
    max_application_priority: int = 0
    labels_enabled: bool = False
    shared_labels: frozenset[str] = frozenset()
    queue: str | None = "default"
    master_share: float = 0.5


class Ensemble(Struct, frozen=True):
    """A place in ZooKeeper. Whoever is active there may go on for `timeout_ms` without hearing from it."""

    servers: tuple[Address, ...]
    path: str = ""
    timeout_ms: int = 10_000

    def __str__(self) -> str:
        return ",".join(map(str, self.servers)) + self.path


class ManagerSettings(Struct, frozen=True, kw_only=True):
    scheduler: SchedulerSettings = SchedulerSettings()
    default_attempts: int = 2
    most_attempts: int = 2
    master_expiry_ms: int = _TEN_MINUTES_MS
    node_expiry_ms: int = _TEN_MINUTES_MS
    grant_expiry_ms: int = _TEN_MINUTES_MS
    heartbeat_ms: int = 1000
    quiet_ms: int | None = None  # A node that has been silent for so long gets no grants.
    recovers: bool = True
    recovery_wait_ms: int = 10_000
    most_tags: int = 10
    longest_tag: int = 100
    most_asks: int = 50_000
    drain_timeout_ms: int | None = 3_600_000
    included_hosts_file: str = ""
    excluded_hosts_file: str = ""
    user_groups: dict[str, tuple[str, ...]] = {}  # For these users the system is not asked.


class Isolation(StrEnum):
    AUTO = auto()
    CGROUPS = auto()
    POLLING = auto()


class SubmitterSettings(Struct, frozen=True):
    """An account below `least_uid` is the system's, and runs nothing unless it is among `system_users`."""

    least_uid: int = 1000
    system_users: tuple[str, ...] = ()


class HealthScript(Struct, frozen=True):
    path: str
    arguments: tuple[str, ...] = ()
    interval_ms: int = _TEN_MINUTES_MS
    timeout_ms: int = 2 * _TEN_MINUTES_MS


class HealthSettings(Struct, frozen=True, kw_only=True):
    """A disk that has been found bad is good again only within the `return_` marks."""

    checks_disks: bool = True
    disk_interval_ms: int = 10_000
    most_used_percent: float = 100
    return_used_percent: float = 100
    least_free_mib: int = 0
    return_free_mib: int = 0
    scripts: tuple[HealthScript, ...] = ()
    scripts_first: bool = False


class NodeSettings(Struct, frozen=True, kw_only=True):
    """`virtual_memory_ratio` is None where virtual memory is not checked, and `gpus` where they are to be found.

    With `submitters`, containers run as their users. `expiry_ms` is assumed of a manager that does not tell its own.
    A `supervised` agent expects to be started again, and leaves its containers running when it is told to stop.
    """

    capacity: Resource
    check_memory: bool = True
    virtual_memory_ratio: float | None = None
    monitor_interval_ms: int = 250
    kill_grace_ms: int = 2000
    inherited_variables: tuple[str, ...] = INHERITED_VARIABLES
    user_home: str | None = None
    gpus: tuple[int, ...] | None = None
    rack: str = DEFAULT_RACK
    label: str = ""
    http_port: int = 0
    shuffles: bool = True
    shuffle_port: int = 0
    isolation: Isolation = Isolation.AUTO
    caps_cpu: bool = False
    submitters: SubmitterSettings | None = None
    health: HealthSettings = HealthSettings()
    log_limit_bytes: int = 10_000_000_000
    log_interval_ms: int = 5000
    retry_pause_ms: int = 1000
    expiry_ms: int = _TEN_MINUTES_MS
    supervised: bool = False


class RetentionSettings(Struct, frozen=True, kw_only=True):
    """How much is kept of what has ended."""

    history_age_ms: int = 4 * _WEEK_MS
    history_count: int = 10_000
    log_age_ms: int = 4 * _WEEK_MS
    log_mib: int = 10_240
    cache_mib: int = 10_240
