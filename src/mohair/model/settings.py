"""The typed settings of the scheduler, the manager and a node, with Mohair's defaults.

`declarations` says how a field declares its key. A field with no key is computed by `config.yarn_site`.
"""

from enum import StrEnum, auto
from typing import Annotated

from msgspec import Struct, field

from mohair.model.declarations import DAY_MS, NM, RM, Setting
from mohair.model.ids import Address
from mohair.model.queues import Acl, CapacitySettings, FairSettings
from mohair.model.resources import GPU, Resource
from mohair.model.tracking import DEFAULT_RACK

CACHE_SIZE = f"{NM}localizer.cache.target-size-mb"
HEALTH_SCRIPT = f"{NM}health-checker."
SPARK_SHUFFLE = "spark_shuffle"
SPARK_PORT_KEY = "spark.shuffle.service.port"
USUAL_SPARK_PORT = 7337

_SCRIPT = f"{HEALTH_SCRIPT}NAME."
_DISK = f"{NM}disk-health-checker."
_ATTEMPTS = f"{RM}am.max-attempts"
_RUNTIME = f"{NM}runtime.linux."

DEFAULT_RUNTIME, DOCKER = "default", "docker"
ALLOWED_RUNTIMES = f"{_RUNTIME}allowed-runtimes"
IMAGE_ENGINE, TRUSTED_REGISTRIES = "mohair.node.images.engine", "mohair.node.images.trusted-registries"
_ENGINE_VARIABLES = (
    *("CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "CONTAINERS_REGISTRIES_CONF", "REGISTRY_AUTH_FILE"),
    *("CONTAINER_HOST", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY"),
    *("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"),
)

PLACEMENT_PROCESSOR = "placement-processor"
_HANDLERS = ("disabled", "scheduler", PLACEMENT_PROCESSOR)

# Hadoop's default list, with MapReduce's home, and the variable that keeps Spark's containers on loopback.
SHARED_DIRS, READ_ONLY_DIRS = "mohair.node.shared-dirs", "mohair.node.read-only-dirs"
RUN_AS_SUBMITTER = "mohair.node.run-as-submitter"
INHERITED_VARIABLES = (
    *("JAVA_HOME", "HADOOP_COMMON_HOME", "HADOOP_HDFS_HOME", "HADOOP_CONF_DIR", "HADOOP_YARN_HOME"),
    *("HADOOP_HOME", "CLASSPATH_PREPEND_DISTCACHE", "PATH", "LANG", "TZ", "SPARK_LOCAL_IP", "HADOOP_MAPRED_HOME"),
)


class SchedulerSettings(Struct, frozen=True, kw_only=True):
    """What the scheduler may grant, and the queues that it divides the cluster among.

    Sizes are rounded up to a multiple of `increment`, or else of `minimum`. `maximum` is further cut to the largest
    node, and a named resource that it lacks has no other limit. `resource_types` has the units of the named
    resources. Unless `counts_vcores`, only memory is counted.

    Without `queues` the order is FIFO. Then `queue` is the name of the one queue under root, or None to
    accept any name, and `master_share` is the fraction of the cluster that masters may hold.
    """

    minimum: Resource = Resource(1, 1)
    maximum: Resource = Resource(1 << 40, 1 << 20)
    increment: Resource | None = None
    counts_vcores: bool = True
    resource_types: dict[str, str] = field(default_factory=lambda: {GPU: ""})
    queues: CapacitySettings | FairSettings | None = None
    acls_enabled: Annotated[bool, Setting("yarn.acl.enable")] = False
    """Whether Capacity checks ACLs; Fair always does. With [a secret](security.md) the default is true."""
    admin_acl: Annotated[Acl, Setting("yarn.admin.acl")] = Acl(everyone=True)
    """The administrators. Default: `*`, or with a secret the manager's own user."""
    max_application_priority: Annotated[int, Setting("yarn.cluster.max-application-priority")] = 0
    """Under Capacity a higher priority is cut to this, or refused if it comes from Mohair's own commands."""
    labels_enabled: Annotated[bool, Setting("yarn.node-labels.enabled")] = True
    """Whether nodes may have labels. With a scheduler configured the default is Hadoop's, false."""
    shared_labels: Annotated[frozenset[str], Setting("mohair.node-labels.shared")] = frozenset()
    """The labels that are not exclusive."""
    queue: str | None = "default"
    master_share: float = 0.5


class ZooKeeperSettings(Struct, frozen=True):
    """ZooKeeper's servers, and the path there under which a cluster or a broker keeps its state."""

    servers: tuple[Address, ...]
    path: str = ""
    timeout_ms: Annotated[int, Setting("hadoop.zk.timeout-ms", min=500, max=600_000, fallback=f"{RM}zk-timeout-ms")] = (
        10_000
    )
    """How long the active manager may go on without hearing from ZooKeeper."""

    def __str__(self) -> str:
        return ",".join(map(str, self.servers)) + self.path


class ManagerSettings(Struct, frozen=True, kw_only=True):
    """The limits and timeouts of the manager's core."""

    scheduler: SchedulerSettings = SchedulerSettings()
    default_attempts: Annotated[int, Setting(_ATTEMPTS)] = 2
    """An application's attempts, unless it asks for another number."""
    max_attempts: Annotated[int, Setting(f"{RM}am.global.max-attempts", fallback=_ATTEMPTS)] = default_attempts
    """The most attempts that it may ask for."""
    master_expiry_ms: Annotated[int, Setting("yarn.am.liveness-monitor.expiry-interval-ms")] = 600_000
    """How long a master may be silent."""
    node_expiry_ms: Annotated[int, Setting("yarn.nm.liveness-monitor.expiry-interval-ms")] = 600_000
    """How long a node may be [silent](outages.md)."""
    gang_expiry_ms: Annotated[int, Setting("mohair.jobs.gang-expiry-ms")] = 45_000
    """The same for a gang that has a retry left. It is at least ten heartbeats."""
    lost_node_wait_ms: Annotated[int | None, Setting("mohair.jobs.lost-node-wait-ms", min=-1)] = None
    """How much longer a job waits for an instance that nothing would restart; -1 is for ever."""
    grant_expiry_ms: Annotated[int, Setting(f"{RM}rm.container-allocation.expiry-interval-ms")] = 600_000
    """How long a granted container may go unstarted."""
    heartbeat_ms: Annotated[int, Setting(f"{RM}nodemanagers.heartbeat-interval-ms")] = 1000
    """Between a node's idle heartbeats. Updates never wait for one. A node that is 3 s late gets no grants."""
    late_after_ms: int | None = None  # A node that has been silent for so long gets no grants.
    recovers: Annotated[bool, Setting(f"{RM}recovery.enabled")] = True
    """Whether applications [outlive a restart](recovery.md)."""
    recovery_wait_ms: Annotated[int, Setting(f"{RM}work-preserving-recovery.scheduling-wait-ms")] = 10_000
    """How long a restarted manager waits for its nodes before it grants anything."""
    max_tags: Annotated[int, Setting(f"{RM}application.max-tags", min=0)] = 10
    """How many tags an application may have."""
    max_tag_length: Annotated[int, Setting(f"{RM}application.max-tag.length")] = 100
    """How many characters a tag may have."""
    max_asks: Annotated[int, Setting("mohair.application.max-asks")] = 50_000
    """How many [pending asks](protocol.md#pending-asks) an application may have."""
    placement_handler: Annotated[str, Setting(f"{RM}placement-constraints.handler", choices=_HANDLERS)] = "scheduler"
    """With `placement-processor`, a [scheduling request](scheduling.md#placement-constraints) that cannot be placed is
    rejected. With `scheduler` it waits, and so it does with `disabled`."""
    placement_tries: Annotated[int, Setting(f"{RM}placement-constraints.retry-attempts", min=0, max=100)] = 3
    """At how many of its master's calls the placement processor tries a request."""
    auto_updates: Annotated[bool, Setting(f"{RM}auto-update.containers")] = False
    """Tell nodes of [increases and promotions](scheduling.md#growing-and-shrinking), so that masters need not."""
    grants_opportunistic: bool = False
    max_grace_ms: Annotated[int, Setting("mohair.jobs.max-grace-ms", min=0)] = 600_000
    """The longest [grace](checkpoints.md#grace) that a job may have."""
    drain_timeout_ms: Annotated[
        int | None, Setting(f"{RM}nodemanager-graceful-decommission-timeout-secs", min=-1, scale=1000)
    ] = 3_600_000
    """How long a drain may take; -1 is for ever."""
    checks_addresses: Annotated[bool, Setting("mohair.manager.check-node-addresses")] = True
    """Whether a node gets work only [while the manager can reach it](cluster.md#addresses)."""
    included_hosts_file: Annotated[str, Setting(f"{RM}nodes.include-path")] = ""
    """A file of the only hosts that may join."""
    excluded_hosts_file: Annotated[str, Setting(f"{RM}nodes.exclude-path")] = ""
    """A file of [hosts to keep out](scheduling.md#draining-a-node)."""
    user_groups: dict[str, tuple[str, ...]] = {}  # For these users the system is not asked.


class Isolation(StrEnum):
    """How a node enforces containers' limits. AUTO is cgroups where they can be used, and else polling."""

    AUTO = auto()
    CGROUPS = auto()
    POLLING = auto()


class SubmitterSettings(Struct, frozen=True):
    """How a node keeps the containers of different submitters apart."""

    are_separated: Annotated[bool, Setting("mohair.node.separate-users")] = True
    """With a secret, [keep users apart](isolation.md). Otherwise every job is the agent's, and can read the secret."""
    shared_dirs: Annotated[tuple[str, ...], Setting(SHARED_DIRS)] = ()
    """The directories that every [sandbox](isolation.md#a-sandbox) can read and write."""
    read_only_dirs: Annotated[tuple[str, ...], Setting(READ_ONLY_DIRS)] = ()
    """Those that it can only read."""
    run_as_submitter: Annotated[bool | None, Setting(RUN_AS_SUBMITTER)] = None
    """True insists on [submitters' accounts](isolation.md#the-submitters-account), and false gives a sandbox instead.
    Default: An account where there is one."""
    min_uid: Annotated[int, Setting("mohair.node.min-user-id")] = 1000
    """An account with a lower uid is the system's, and is not used unless it is listed in the next setting."""
    system_users: Annotated[tuple[str, ...], Setting("mohair.node.allowed-system-users")] = ()
    """The system's accounts that may run containers."""


class ImageSettings(Struct, frozen=True, kw_only=True):
    """Whether and how a node runs containers in images."""

    allowed_runtimes: Annotated[tuple[str, ...], Setting(ALLOWED_RUNTIMES)] = (DEFAULT_RUNTIME,)
    """With `docker` among them, containers may have [images](images.md). Without `default`, they must."""
    default_runtime: Annotated[str, Setting(f"{_RUNTIME}type")] = DEFAULT_RUNTIME
    """The runtime of a container that names none."""
    default_image: Annotated[str, Setting(f"{_RUNTIME}docker.image-name")] = ""
    """The image of one that has the runtime `docker` and names none."""
    engine: Annotated[str, Setting(IMAGE_ENGINE)] = ""
    """The program that has the images. Default: `podman`, or else `docker`."""
    trusted_registries: Annotated[tuple[str, ...], Setting(TRUSTED_REGISTRIES)] = ()
    """Where a node may pull an image from, such as `quay.io` or `docker.io/library`."""
    always_pulls: Annotated[bool, Setting(f"{_RUNTIME}docker.image-update")] = False
    """Pull from those even an image that the node has."""
    read_only_mounts: Annotated[tuple[str, ...], Setting(f"{_RUNTIME}docker.default-ro-mounts")] = ()
    """What every image has to read, each as SOURCE:TARGET."""
    writable_mounts: Annotated[tuple[str, ...], Setting(f"{_RUNTIME}docker.default-rw-mounts")] = ()
    """What it has to write."""
    tmpfs_mounts: Annotated[tuple[str, ...], Setting(f"{_RUNTIME}docker.default-tmpfs-mounts")] = ()
    """Where it has empty directories of its own."""
    cache_mib: Annotated[int, Setting("mohair.node.images.size-mb", min=0)] = 51_200
    """How much a node keeps of unpacked images. Those in use are never removed."""

    @property
    def engine_variables(self) -> tuple[str, ...]:
        """The variables by which the engine, if there is to be one, finds its images, its logins and its proxy."""
        return _ENGINE_VARIABLES if DOCKER in self.allowed_runtimes else ()


class HealthScript(Struct, frozen=True):
    """An operator's script that says whether a node is healthy."""

    path: Annotated[str, Setting(f"{_SCRIPT}path")] = ""
    """The script's absolute path."""
    arguments: Annotated[tuple[str, ...], Setting(f"{_SCRIPT}opts")] = ()
    """Its arguments, with commas between."""
    interval_ms: Annotated[int, Setting(f"{_SCRIPT}interval-ms", fallback=f"{HEALTH_SCRIPT}interval-ms")] = 600_000
    """Between its runs."""
    timeout_ms: Annotated[int, Setting(f"{_SCRIPT}timeout-ms", fallback=f"{HEALTH_SCRIPT}timeout-ms")] = 1_200_000
    """How long one run may take."""


class HealthSettings(Struct, frozen=True, kw_only=True):
    """How a node checks its own health."""

    checks_disks: Annotated[bool, Setting(f"{_DISK}enable")] = True
    """Check the state, working and log directories."""
    disk_interval_ms: Annotated[int, Setting(f"{_DISK}interval-ms")] = 10_000
    """Between those checks. Hadoop's default is two minutes."""
    max_used_percent: Annotated[float, Setting(f"{_DISK}max-disk-utilization-per-disk-percentage", max=100)] = 100
    """With a fuller disk, the node takes no new work. Hadoop's default is 90."""
    return_used_percent: Annotated[
        float, Setting(f"{_DISK}disk-utilization-watermark-low-per-disk-percentage", max=100)
    ] = 100
    """A disk that was too full is good again at this. Default: The same."""
    min_free_mib: Annotated[int, Setting(f"{_DISK}min-free-space-per-disk-mb", min=0)] = 0
    """With less free space, the node takes no new work."""
    return_free_mib: Annotated[int, Setting(f"{_DISK}min-free-space-per-disk-watermark-high-mb", min=0)] = 0
    """A disk that had too little is good again at this. Default: The same."""
    scripts: tuple[HealthScript, ...] = ()
    scripts_first: Annotated[bool, Setting(f"{HEALTH_SCRIPT}run-before-startup")] = False
    """Wait for the scripts before joining."""


class NodeSettings(Struct, frozen=True, kw_only=True):
    """What a node has, and how it runs containers.

    `allowed_gpus` is None where they are to be discovered, and `gpus` has the names of those that the node then has.
    `expiry_ms` is assumed of a manager that does not tell its own.
    """

    capacity: Resource
    allowed_gpus: tuple[int, ...] | None = None
    gpus: tuple[int | str, ...] = ()
    gpu_model: Annotated[str, Setting("mohair.node.gpu-model")] = ""
    """The [model](node-limits.md#gpus) of the node's GPUs. Default: What NVML calls them, if they are all alike."""
    label: Annotated[str, Setting(f"{NM}node-labels.provider.configured-node-partition")] = ""
    """Every node's label."""
    rack: Annotated[str, Setting("mohair.node.rack")] = DEFAULT_RACK
    """The node's rack."""
    isolation: Annotated[Isolation, Setting("mohair.node.isolation")] = Isolation.AUTO
    """Or `cgroups`, or `polling`: how [limits](node-limits.md) are enforced."""
    check_memory: Annotated[bool, Setting(f"{NM}pmem-check-enabled")] = True
    """Kill a container that is over its memory."""
    check_virtual_memory: Annotated[bool, Setting(f"{NM}vmem-check-enabled")] = False
    """The same for virtual memory."""
    vmem_pmem_ratio: Annotated[float, Setting(f"{NM}vmem-pmem-ratio", min=1)] = 2.1
    """A container's virtual memory, as a multiple of its size."""
    monitor_interval_ms: Annotated[int, Setting(f"{NM}container-monitor.interval-ms")] = 250
    """How often memory is read."""
    caps_cpu: Annotated[bool, Setting(f"{NM}linux-container-executor.cgroups.strict-resource-usage")] = False
    """Cap a container's CPU even when the node is idle."""
    check_logs: Annotated[bool, Setting(f"{NM}container-log-monitor.enable")] = True
    """End a container whose logs are too large. Hadoop's default is false."""
    max_log_bytes: Annotated[int, Setting(f"{NM}container-log-monitor.total-size-limit-bytes")] = 10_000_000_000
    """How large they may be."""
    log_interval_ms: Annotated[int, Setting(f"{NM}container-log-monitor.interval-ms")] = 5000
    """How often they are measured."""
    disk_reserve_mib: Annotated[int, Setting("mohair.node.disk-reserve-mb", min=0)] = 512
    """The free space that [no container may use up](node-limits.md#disk), up to an eighth of the disk. 0 is none."""
    kill_grace_ms: Annotated[int, Setting(f"{NM}sleep-delay-before-sigkill.ms", min=0)] = 2000
    """From SIGTERM to SIGKILL."""
    retry_pause_ms: Annotated[int, Setting(f"{NM}container-retry-minimum-interval-ms")] = 1000
    """The shortest pause before a container's command is retried."""
    inherited_variables: Annotated[tuple[str, ...], Setting(f"{NM}env-whitelist")] = INHERITED_VARIABLES
    """What containers inherit from the cluster. `HADOOP_HOME` stands in for the other `HADOOP_*_HOME`s.
    Default: Hadoop's list, `HADOOP_MAPRED_HOME` and `SPARK_LOCAL_IP`."""
    admin_variables: dict[str, str] = {}
    deletion_delay_ms: Annotated[int | None, Setting(f"{NM}delete.debug-delay-sec", min=-1, scale=1000)] = 0
    """How long a master's container [keeps its directory and script](nodes.md#directories); -1 is for ever."""
    user_home: Annotated[str | None, Setting(f"{NM}user-home-dir")] = None
    """Containers' `HOME`, outside a sandbox. Default: The user's home."""
    supervised: Annotated[bool, Setting(f"{NM}recovery.supervised")] = False
    """On SIGTERM, `mohair node` [leaves its containers running](nodes.md#stopping-and-restarting)."""
    queue_limit: int = 0  # How many opportunistic containers may wait.
    http_port: int = 0
    shuffles: bool = True
    shuffle_port: int = 0
    serves_spark: bool = True
    spark_port: int = 0
    demands_spark_login: Annotated[bool, Setting("spark.authenticate")] = False
    """Refuse Spark's executors that [use the shuffle service](frameworks.md#sparks-shuffle-service) without it.
    Default: Always true with a cluster secret."""
    submitters: SubmitterSettings = SubmitterSettings()
    images: ImageSettings = ImageSettings()
    health: HealthSettings = HealthSettings()
    expiry_ms: int = ManagerSettings().node_expiry_ms

    @property
    def virtual_memory_ratio(self) -> float | None:
        """The ratio to enforce, or None if virtual memory is not checked."""
        return self.vmem_pmem_ratio if self.check_virtual_memory else None


class RetentionSettings(Struct, frozen=True, kw_only=True):
    """How much is kept of what has ended."""

    history_count: Annotated[int, Setting(f"{RM}max-completed-applications", min=0)] = 10_000
    """How many applications the history keeps."""
    history_age_ms: Annotated[int, Setting("mohair.history.days", max=36_500, scale=DAY_MS)] = 28 * DAY_MS
    """How long it keeps them."""
    log_age_ms: Annotated[int, Setting(f"{NM}log.retain-seconds", min=0, scale=1000)] = 28 * DAY_MS
    """How long a node keeps containers' logs. The default is 28 days."""
    log_mib: Annotated[int, Setting("mohair.logs.size-mb")] = 10_240
    """How much it keeps of them."""
    prunes_logs: Annotated[bool, Setting("mohair.logs.prune")] = True
    """If false it keeps them all, and does not mark applications' log directories with a file named `.mohair`."""
    results_age_ms: Annotated[int, Setting("mohair.results.days", max=36_500, scale=DAY_MS)] = 28 * DAY_MS
    """How long a job's [results](files.md#results) are kept, on nodes and in staging, whatever their size."""
    cache_mib: Annotated[int, Setting(CACHE_SIZE, min=0)] = 10_240
    """The size of its file cache. Files in use are never removed."""
