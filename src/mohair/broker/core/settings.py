"""The broker's settings, with the one copy of their defaults."""

from msgspec import Struct


class QueueSettings(Struct, frozen=True, kw_only=True):
    normalizes: bool = True
    caches: bool = True
    throttles: bool = True
    most_placed: int = 10_000
    most_queued: int = 0


class Settings(Struct, frozen=True, kw_only=True):
    """`by_queue` has full names. The shell alone reads those from `cluster_id` down."""

    every_queue: QueueSettings = QueueSettings()
    by_queue: dict[str, QueueSettings] = {}
    core_queues: tuple[str, ...] = ()
    queue_expiry_ms: int = 300_000
    chunk_vcores: int = 1
    chunk_mib: int = 1024
    cache_idle_ms: int = 30_000
    sweep_interval_ms: int = 5000
    breaks_deadlocks: bool = True
    stall_limit_ms: int = 30_000
    back_off_percent: int = 30
    back_off_least_ms: int = 10_000
    back_off_most_ms: int = 30_000
    lease_ms: int = 30_000
    proxy_users: tuple[str, ...] = ()

    cluster_id: str = ""
    election_timeout_ms: int = 10_000
    cluster_user: str = ""
    cluster_timeout_ms: int = 30_000
    priority: int = 0
    launchers: int = 10
    node_refresh_ms: int = 5000
    events_kept: int = 10_000
    queue_file: str = ""
    admins: tuple[str, ...] = ()

    def is_core(self, queue: str) -> bool:
        return queue in map(full_name, self.core_queues)


def full_name(queue: str) -> str:
    return queue if queue == "root" or queue.startswith("root.") else f"root.{queue}"
