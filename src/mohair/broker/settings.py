"""Reads the broker's settings from keys and values."""

from collections.abc import Mapping

from msgspec.structs import replace

from mohair.broker.core.settings import QueueSettings, Settings, full_name
from mohair.config.hints import hint
from mohair.config.properties import Properties, as_setting
from mohair.model.errors import InputError

_NORMALIZES, _CACHES, _THROTTLES = "resource.normalizing.enabled", "cache.enabled", "throttling.enabled"
_PLACED, _QUEUED = "throttling.maximum.placed.reservations", "throttling.maximum.queued.reservations"
_LEAST_DELAY, _MOST_DELAY = "gang.anti.deadlock.backoff.min.delay.ms", "gang.anti.deadlock.backoff.max.delay.ms"
_DAY_MS = 86_400_000
_LARGEST = (1 << 31) - 1


def read_settings(given: Mapping[str, object], origin: str = "settings") -> tuple[Settings, list[str]]:
    """The settings, and warnings about them. A key that means nothing is refused."""
    if not isinstance(given, Mapping):
        raise InputError(f"{origin} must map keys to values, and is a {type(given).__name__}")
    keys, usual = Properties(), Settings()
    keys.update({str(key): as_setting(value) for key, value in given.items()}, origin)
    every_queue = _for_queue(keys, "", usual.every_queue)
    suffixes = [key[len(stem) :] for stem in list(keys.consulted) for key in keys if key.startswith(f"{stem}.")]
    by_queue: dict[str, QueueSettings] = {}
    for suffix in suffixes:
        name = full_name(suffix[1:])
        by_queue[name] = _for_queue(keys, suffix, by_queue.get(name, every_queue))
    warnings: list[str] = []
    settings = Settings(
        every_queue=_coherent(every_queue, "", warnings),
        by_queue={name: _coherent(each, f" for {name}", warnings) for name, each in by_queue.items()},
        core_queues=keys.items("core.queues") or (),
        queue_expiry_ms=keys.whole("queue.expire.ms", usual.queue_expiry_ms),
        chunk_vcores=keys.whole("resource.normalizing.standard.vcores", usual.chunk_vcores, most=_LARGEST),
        chunk_mib=keys.whole("resource.normalizing.standard.mbs", usual.chunk_mib, most=_LARGEST),
        cache_idle_ms=keys.whole("cache.eviction.timeout.policy.idle.timeout.ms", usual.cache_idle_ms, 0),
        sweep_interval_ms=keys.whole("cache.eviction.run.interval.timeout.ms", usual.sweep_interval_ms),
        breaks_deadlocks=keys.flag("gang.anti.deadlock.enabled", usual.breaks_deadlocks),
        stall_limit_ms=keys.whole("gang.anti.deadlock.no.allocation.limit.ms", usual.stall_limit_ms),
        back_off_percent=keys.whole("gang.anti.deadlock.backoff.percent", usual.back_off_percent, most=100),
        back_off_least_ms=keys.whole(_LEAST_DELAY, usual.back_off_least_ms, 0),
        back_off_most_ms=keys.whole(_MOST_DELAY, usual.back_off_most_ms, 0),
        lease_ms=keys.whole("client.lease.ms", usual.lease_ms, 100, _DAY_MS),
        events_kept=keys.whole("client.events.kept", usual.events_kept, most=_LARGEST),
        proxy_users=keys.items("proxy.users") or (),
        admins=keys.items("admin.users") or (),
        queue_file=keys.text("queue.file") or "",
        cluster_id=keys.text("cluster.id") or "",
        cluster_user=keys.text("yarn.hadoop.user.name") or "",
        cluster_timeout_ms=keys.whole("yarn.app.monitor.timeout.ms", usual.cluster_timeout_ms, most=_DAY_MS),
        election_timeout_ms=keys.whole("ha.zk-timeout-ms", usual.election_timeout_ms, 500, 600_000),
        priority=keys.whole("yarn.priority", usual.priority, 0, _LARGEST),
        launchers=keys.whole("yarn.container.handler.threads", usual.launchers),
        node_refresh_ms=keys.whole("yarn.nodes.refresh.ms", usual.node_refresh_ms, 10, _DAY_MS),
    )
    for key in keys:
        if key not in keys.consulted:
            raise InputError(f"{origin}: {key!r} is not a setting{hint(key, keys.consulted, 0.6)}")
    if (least_ms := settings.back_off_least_ms) > (most_ms := settings.back_off_most_ms):
        raise InputError(f"{origin}: {_LEAST_DELAY} ({least_ms}) is over {_MOST_DELAY} ({most_ms})")
    return settings, warnings


def _for_queue(keys: Properties, suffix: str, usual: QueueSettings) -> QueueSettings:
    return QueueSettings(
        normalizes=keys.flag(_NORMALIZES + suffix, usual.normalizes),
        caches=keys.flag(_CACHES + suffix, usual.caches),
        throttles=keys.flag(_THROTTLES + suffix, usual.throttles),
        most_placed=keys.whole(_PLACED + suffix, usual.most_placed),
        most_queued=keys.whole(_QUEUED + suffix, usual.most_queued, 0),
    )


def _coherent(queue: QueueSettings, where: str, warnings: list[str]) -> QueueSettings:
    if queue.normalizes or not queue.caches:
        return queue
    warnings.append(f"caching is off{where}, because it needs {_NORMALIZES}")
    return replace(queue, caches=False)
