"""The settings of the Capacity scheduler as a whole."""

import re

from msgspec.structs import replace

from mohair.config.hadoop_defaults import WORKFLOW_TAG
from mohair.config.queues.capacity_keys import check_extras, warn_of_unread
from mohair.config.queues.capacity_tree import TreeReader
from mohair.config.queues.mappings import read_mappings
from mohair.config.queues.resources import TYPES
from mohair.config.queues.values import INT_MAX, BadValueError, Keys, integer, names, number
from mohair.model.declarations import RM, Setting
from mohair.model.queues import CAPACITY_PREEMPTION, CapacityPreemption, CapacitySettings, Quota
from mohair.model.settings import SchedulerSettings

_POLICY = "ProportionalCapacityPreemptionPolicy"
_WORKFLOWS = "workflow-priority-mappings"

_MONITORS = Setting(f"{RM}scheduler.monitor.enable", False)
"""Whether Capacity preempts."""
_POLICIES = Setting(f"{RM}scheduler.monitor.policies", _POLICY)
"""It does so only if this list has that policy."""
_OBSERVE_ONLY = Setting(f"{CAPACITY_PREEMPTION}observe_only", False)
"""Keeps preemption off."""

_CALCULATORS = "org.apache.hadoop.yarn.util.resource."


def read_capacity(site: Keys, top: Keys, settings: SchedulerSettings) -> SchedulerSettings:
    """Add Capacity's settings and queues to `settings`. `top` has the keys under the scheduler's prefix."""
    _assume_stock_queue(top)
    settings = replace(settings, counts_vcores=top.get("resource-calculator", _is_dominant, False))
    if settings.resource_types and not settings.counts_vcores:
        fix = f"set {top.key('resource-calculator')} to {_CALCULATORS}DominantResourceCalculator"
        raise site.refuse(TYPES, f"and the default calculator counts only memory; {fix}")
    legacy_mode = top.flag("legacy-queue-mode.enabled", True)
    root = TreeReader(top, settings, legacy_mode).root()
    default = CapacitySettings(root=root)
    rack_delay = top.get("rack-locality-additional-delay", integer, default.rack_locality_additional_delay)
    per_queue = top.get("global-queue-max-application", integer, -1)
    queues = CapacitySettings(
        root=root,
        node_locality_delay=top.get("node-locality-delay", integer, default.node_locality_delay),
        rack_locality_additional_delay=rack_delay,
        user_max_running_apps=_user_limits(top),
        preemption=_preemption(site),
        legacy_mode=legacy_mode,
        max_applications=top.get("maximum-applications", integer, default.max_applications),
        queue_max_applications=per_queue if per_queue > 0 else None,
        mappings=read_mappings(top, root),
        mappings_override=top.flag("queue-mappings-override.enable", False),
        workflow_priorities=_workflow_priorities(site, top),
    )
    check_extras(top, root)
    warn_of_unread(top, root)
    master_share = top.get("maximum-am-resource-percent", number, Quota().master_share)
    return replace(settings, queues=queues, master_share=master_share)


def _assume_stock_queue(top: Keys) -> None:
    """If the settings declare no queues, add those of the file that comes with Hadoop, which has root.default."""
    if all(name.startswith("default.") for name in top.under("root.")):
        stock = {"root.queues": "default", "root.default.capacity": "100"}
        missing = {top.key(name): value for name, value in stock.items() if not top.has(name)}
        top.properties.assume(missing, "Hadoop's own capacity-scheduler.xml")


def _is_dominant(text: str) -> bool:
    name = text.strip().removeprefix(_CALCULATORS)
    if name == text.strip() or name not in ("DefaultResourceCalculator", "DominantResourceCalculator"):
        raise BadValueError(f"which is not a calculator; write {_CALCULATORS}DominantResourceCalculator, or remove it")
    return name == "DominantResourceCalculator"


def _user_limits(top: Keys) -> dict[str | None, int]:
    limits: dict[str | None, int] = {}
    for rest in top.under("user."):
        user, _, name = rest.rpartition(".")
        if name == "max-parallel-apps":
            limits[user or None] = top.get(f"user.{rest}", integer, INT_MAX)
    return limits


def _workflow_priorities(site: Keys, top: Keys) -> dict[tuple[str, str], int]:
    mappings, prefix = top.get(_WORKFLOWS, _workflow_mappings, []), site.value(WORKFLOW_TAG)
    if top.flag(switch := f"{_WORKFLOWS}-override.enable", False):
        return {(path, prefix + workflow): priority for workflow, path, priority in mappings}
    if mappings:
        top.warn(_WORKFLOWS, f"has no effect unless {top.key(switch)} is true")
    return {}


def _workflow_mappings(text: str) -> list[tuple[str, str, int]]:
    mappings = []
    for entry in names(text.replace("\n", ",")):
        if not (parts := re.fullmatch(r"([^:]+):([^:]+):\s*([+-]?\d+)", entry)):
            raise BadValueError(f"and {entry!r} is not a mapping; write WORKFLOW:QUEUE:PRIORITY")
        mappings.append((parts[1].strip().lower(), parts[2].strip(), integer(parts[3])))
    return mappings


def _preemption(site: Keys) -> CapacityPreemption | None:
    if site.value(_MONITORS) and _POLICY in site.value(_POLICIES) and not site.value(_OBSERVE_ONLY):
        return site.fill(CapacityPreemption())
    return None
