"""The settings of the Capacity scheduler as a whole."""

from msgspec.structs import replace

from mohair.config.queues import CAPACITY_PREFIX
from mohair.config.queues.capacity_extras import check_extras
from mohair.config.queues.capacity_keys import warn_of_unread
from mohair.config.queues.capacity_tree import TreeReader
from mohair.config.queues.mappings import read_mappings
from mohair.config.queues.resources import TYPES
from mohair.config.queues.values import INT_MAX, BadValueError, Keys, long, number, whole
from mohair.model.queues import CapacityPreemption, CapacitySettings
from mohair.model.settings import SchedulerSettings

_CALCULATORS = "org.apache.hadoop.yarn.util.resource."
_RUNNING = "max-parallel-apps"


def read_capacity(site: Keys, settings: SchedulerSettings) -> SchedulerSettings:
    top = _with_stock_queue(site.at(CAPACITY_PREFIX))
    settings = replace(settings, counts_vcores=top.get("resource-calculator", _is_dominant, False))
    if settings.resource_types and not settings.counts_vcores:
        fix = f"set {CAPACITY_PREFIX}resource-calculator to {_CALCULATORS}DominantResourceCalculator"
        raise site.refuse(TYPES, f"and the default calculator counts only memory; {fix}")
    legacy_mode = top.flag("legacy-queue-mode.enabled", True)
    root = TreeReader(top, settings, legacy_mode).root()
    default = CapacitySettings(root=root)
    each = top.get("global-queue-max-application", whole, -1)
    queues = CapacitySettings(
        root=root,
        node_locality_delay=top.get("node-locality-delay", whole, default.node_locality_delay),
        rack_locality_additional_delay=top.get("rack-locality-additional-delay", whole, -1),
        user_max_running_apps=_user_limits(top),
        preemption=_preemption(site),
        legacy_mode=legacy_mode,
        max_applications=top.get("maximum-applications", whole, default.max_applications),
        queue_max_applications=each if each > 0 else None,
        mappings=read_mappings(top, root),
        mappings_override=top.flag("queue-mappings-override.enable", False),
    )
    check_extras(top, root)
    warn_of_unread(top, root)
    return replace(settings, queues=queues, master_share=top.get("maximum-am-resource-percent", number, 0.1))


def _with_stock_queue(top: Keys) -> Keys:
    """Settings that declare no queues rely on the file that comes with Hadoop, which has root.default."""
    if any(not name.startswith("default.") for name in top.under("root.")):
        return top
    stock = {"root.queues": "default", "root.default.capacity": "100"}
    missing = {CAPACITY_PREFIX + name: value for name, value in stock.items() if not top.has(name)}
    top.properties.assume(missing, "Hadoop's own capacity-scheduler.xml")
    return top


def _is_dominant(text: str) -> bool:
    name = text.strip().removeprefix(_CALCULATORS)
    if name == text.strip() or name not in ("DefaultResourceCalculator", "DominantResourceCalculator"):
        raise BadValueError(f"which is not a calculator; write {_CALCULATORS}DominantResourceCalculator, or remove it")
    return name == "DominantResourceCalculator"


def _user_limits(top: Keys) -> dict[str | None, int]:
    limits: dict[str | None, int] = {}
    for rest in top.under("user."):
        user, _, name = rest.rpartition(".")
        if name == _RUNNING:
            limits[user or None] = top.get(f"user.{rest}", whole, INT_MAX)
    return limits


def _preemption(site: Keys) -> CapacityPreemption | None:
    monitor = site.at("yarn.resourcemanager.scheduler.monitor.")
    policy = "ProportionalCapacityPreemptionPolicy"
    if not (monitor.flag("enable", False) and policy in monitor.get("policies", str, policy)):
        return None
    keys, default = site.at("yarn.resourcemanager.monitor.capacity.preemption."), CapacityPreemption()
    if keys.flag("observe_only", False):
        return None
    return CapacityPreemption(
        interval_ms=max(keys.get("monitoring_interval", long, default.interval_ms), 1),
        warning_ms=max(keys.get("max_wait_before_kill", long, default.warning_ms), 0),
        dead_zone=keys.get("max_ignored_over_capacity", number, default.dead_zone),
        pace=keys.get("natural_termination_factor", number, default.pace),
        per_round=keys.get("total_preemption_per_round", number, default.per_round),
    )
