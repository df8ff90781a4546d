"""The broker's settings, each with its key, bounds and default. docs/broker.md explains them."""

from typing import Annotated

from msgspec import Struct

from mohair.model.declarations import DAY_MS, Setting
from mohair.model.queue_names import full_path

MAX_INT = (1 << 31) - 1

NORMALIZING = "resource.normalizing.enabled"
MIN_DELAY, MAX_DELAY = "gang.anti.deadlock.backoff.min.delay.ms", "gang.anti.deadlock.backoff.max.delay.ms"
_SUFFIX = "NAME"  # It is read as nothing for every queue, and as a dot and its name for one.


class QueueOptions(Struct, frozen=True, kw_only=True):
    """The settings that may differ from queue to queue."""

    normalizes: Annotated[bool, Setting(NORMALIZING + _SUFFIX)] = True
    caches: Annotated[bool, Setting("cache.enabled" + _SUFFIX)] = True
    throttles: Annotated[bool, Setting("throttling.enabled" + _SUFFIX)] = True
    max_placed: Annotated[int, Setting("throttling.maximum.placed.reservations" + _SUFFIX)] = 10_000
    max_queued: Annotated[int, Setting("throttling.maximum.queued.reservations" + _SUFFIX, min=0)] = 0


class Settings(Struct, frozen=True, kw_only=True):
    """All of a broker's settings. `by_queue` is keyed by full path. Only the shell reads `cluster_id` and below."""

    every_queue: QueueOptions = QueueOptions()
    by_queue: dict[str, QueueOptions] = {}
    core_queues: Annotated[tuple[str, ...], Setting("core.queues")] = ()
    queue_expiry_ms: Annotated[int, Setting("queue.expire.ms")] = 300_000
    chunk_vcores: Annotated[int, Setting("resource.normalizing.standard.vcores", max=MAX_INT)] = 1
    chunk_mib: Annotated[int, Setting("resource.normalizing.standard.mbs", max=MAX_INT)] = 1024
    cache_idle_ms: Annotated[int, Setting("cache.eviction.timeout.policy.idle.timeout.ms", min=0)] = 30_000
    sweep_interval_ms: Annotated[int, Setting("cache.eviction.run.interval.timeout.ms")] = 5000
    breaks_deadlocks: Annotated[bool, Setting("gang.anti.deadlock.enabled")] = True
    stall_limit_ms: Annotated[int, Setting("gang.anti.deadlock.no.allocation.limit.ms")] = 30_000
    back_off_percent: Annotated[int, Setting("gang.anti.deadlock.backoff.percent", max=100)] = 30
    back_off_min_ms: Annotated[int, Setting(MIN_DELAY, min=0)] = 10_000
    back_off_max_ms: Annotated[int, Setting(MAX_DELAY, min=0)] = 30_000
    lease_ms: Annotated[int, Setting("client.lease.ms", min=100, max=DAY_MS)] = 30_000
    proxy_users: Annotated[tuple[str, ...], Setting("proxy.users")] = ()

    cluster_id: Annotated[str, Setting("cluster.id")] = ""
    election_timeout_ms: Annotated[int, Setting("ha.zk-timeout-ms", min=500, max=600_000)] = 10_000
    cluster_user: Annotated[str, Setting("yarn.hadoop.user.name")] = ""
    cluster_timeout_ms: Annotated[int, Setting("yarn.app.monitor.timeout.ms", max=DAY_MS)] = 30_000
    priority: Annotated[int, Setting("yarn.priority", min=0, max=MAX_INT)] = 0
    launchers: Annotated[int, Setting("yarn.container.handler.threads")] = 10
    node_refresh_ms: Annotated[int, Setting("yarn.nodes.refresh.ms", min=10, max=DAY_MS)] = 5000
    events_kept: Annotated[int, Setting("client.events.kept", max=MAX_INT)] = 10_000
    queue_file: Annotated[str, Setting("queue.file")] = ""
    admins: Annotated[tuple[str, ...], Setting("admin.users")] = ()

    def is_core(self, queue: str) -> bool:
        """Whether the queue with this full path is one of `core.queues`."""
        return queue in map(full_path, self.core_queues)
