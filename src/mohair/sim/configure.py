"""Makes a scenario from settings, a queue file and a trace."""

import re
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mohair.config import hadoop_defaults as hadoop
from mohair.config import opportunistic, queues
from mohair.config.properties import Properties
from mohair.config.queue_files import FAIR_FILE, FILES, QueueFile, read_configuration
from mohair.config.queues.resources import TYPES
from mohair.config.queues.values import INT_MAX
from mohair.config.yarn_site import read_user_groups
from mohair.model.declarations import Setting
from mohair.model.errors import InputError
from mohair.model.queue_names import relative_path
from mohair.model.queues import CapacitySettings, FairSettings
from mohair.model.requests import ExecutionType
from mohair.model.settings import ManagerSettings, SchedulerSettings
from mohair.model.units import count_of
from mohair.sim import sls_settings
from mohair.sim.notes import Notes
from mohair.sim.scenario import Scenario
from mohair.sim.timing import AssignmentLimit, Heartbeats
from mohair.sim.traces.builder import JOB_LIMIT
from mohair.sim.workload import Machine, TraceJob

_MAX_MADE_QUEUES = 2000
_ASSUMED = "the simulator's defaults"
_PREEMPTS = hadoop.FAIR_PREEMPTION.key
_MAX_PRIORITY = "yarn.cluster.max-application-priority"
_MAX_WARNINGS = 5


def read_site(conf: Path | None) -> tuple[Properties, QueueFile]:
    """Read the cluster's settings and `sls-runner.xml` from a directory, which may hold only the latter."""
    own = conf / sls_settings.FILE if conf and (conf / sls_settings.FILE).is_file() else None
    alone = own and not any((own.parent / name).exists() for name in (*FILES, FAIR_FILE))
    properties, allocations = read_configuration(None if alone else conf, {}, _ASSUMED)
    if own:
        properties.load(own)
    return properties, allocations


class Configurer(Struct, frozen=True):
    """Makes scenarios, assuming what the given files leave out and noting what it assumed.

    `is_real` says that the settings are a cluster's own, so that what they leave out is Hadoop's default.
    """

    jobs: Sequence[TraceJob]
    machines: Sequence[Machine]
    is_real: bool
    notes: Notes

    def scenario(self, name: str, properties: Properties, file: QueueFile, heartbeats: Heartbeats | None) -> Scenario:
        kind, paths = queues.scheduler_kind(properties), {}
        self._fit_cluster(properties)
        ranked = self._fit_queues(properties, file)
        names = list(dict.fromkeys(job.queue for job in self.jobs))
        plain = len(names) == 1 and not (heartbeats or ranked or any(machine.label for machine in self.machines))
        root = f"{queues.CAPACITY_PREFIX}root."
        has_queues = file.allocations is not None or any(key.startswith(root) for key in properties)
        if not has_queues and (kind == "capacity" or (not kind and not plain)):
            paths = self._make_queues(properties, names)
        elif not kind:
            paths = dict.fromkeys(names, "default")
            self.notes.add("There is one queue, under Mohair's default, a kind of FIFO. --queues sets others.")
        scheduler = queues.read_scheduler(properties, file.tree)
        for warning in list(dict.fromkeys(properties.warnings))[:_MAX_WARNINGS]:
            self.notes.add(warning)
        if ranked and not scheduler.queues and scheduler.queue:
            self.notes.add("Jobs' priorities order only each user's own, as they do with no queue file.")
        elif ranked and not (scheduler.max_application_priority and isinstance(scheduler.queues, CapacitySettings)):
            self.notes.add(f"Jobs' priorities count only under Capacity, and up to {_MAX_PRIORITY}.")
        shared = frozenset(machine.label for machine in self.machines if machine.shares_label)
        scheduler = replace(scheduler, shared_labels=scheduler.shared_labels | shared)
        has_opportunistic, groups = self._has_opportunistic(properties), read_user_groups(properties)
        return Scenario(
            name=name,
            settings=ManagerSettings(scheduler=scheduler, user_groups=groups, grants_opportunistic=has_opportunistic),
            queue_limit=opportunistic.read_queue_limit(properties) if has_opportunistic else 0,
            machines=self.machines,
            queue_paths=paths,
            heartbeats=heartbeats and replace(heartbeats, limit=_assignment_limit(properties, scheduler)),
        )

    def _has_opportunistic(self, properties: Properties) -> bool:
        """Whether the trace has opportunistic tasks, and the settings let them be so."""
        types = {tasks.shape.execution_type for job in self.jobs for tasks in job.tasks}
        if ExecutionType.OPPORTUNISTIC not in types:
            return False
        if not (is_enabled := properties.get(opportunistic.ENABLED)):
            self.notes.add(
                f"Opportunistic tasks are guaranteed, since --conf does not set {opportunistic.ENABLED.key}."
            )
        return is_enabled

    def _fit_cluster(self, properties: Properties) -> None:
        """Assume the settings that a queue file cannot hold, and that a cluster with these nodes would have."""
        largest = reduce(lambda a, b: a.combine(b, max), {machine.capacity for machine in self.machines})
        sizes = {tasks.shape.size for job in self.jobs for tasks in job.tasks}
        declared = properties.items(TYPES) or ()
        used = sorted({name for size in (largest, *sizes) for name, _ in size.named} - set(declared))
        assumed = {TYPES: ",".join((*declared, *used))} if used else {}
        if used and self.is_real:
            self.notes.add(f"{', '.join(used)} is counted, although {TYPES} does not list it.")
        if used and queues.scheduler_kind(properties) == "capacity" and queues.CALCULATOR not in properties:
            assumed[queues.CALCULATOR] = queues.DOMINANT
            self.notes.add(f"Capacity uses the dominant calculator, since its default cannot count {used[0]}.")
        if any(machine.label for machine in self.machines) or any(job.label for job in self.jobs):
            assumed["yarn.node-labels.enabled"] = "true"
        for unit, amount in ("mb", largest.memory_mib), ("vcores", largest.vcores):
            if (key := f"yarn.scheduler.maximum-allocation-{unit}") not in properties and not self.is_real:
                assumed[key] = str(min(max(amount, 1024 if unit == "mb" else 1), INT_MAX))
        properties.assume(assumed, _ASSUMED)

    def _fit_queues(self, properties: Properties, file: QueueFile) -> bool:
        """Turn on the settings that the file or the jobs expect, and return whether the jobs differ in priority."""
        if "PreemptionTimeout>" in (file.allocations or "") and not properties.get(hadoop.FAIR_PREEMPTION):
            if self.is_real:
                self.notes.add(f"Fair's preemption timeouts have no effect, since {_PREEMPTS} is not true.")
            else:
                properties.assume({_PREEMPTS: "true"}, _ASSUMED)
                self.notes.add(f"{_PREEMPTS} is taken to be true where a queue file sets a timeout for it.")
        if lifetimes := [key for key in properties if key.endswith("-application-lifetime")]:
            properties.update(dict.fromkeys(lifetimes, "-1"), _ASSUMED)
            self.notes.add("Queues' limits on a job's lifetime are not simulated.")
        priorities = {job.priority or 0 for job in self.jobs}
        if len(priorities) > 1 and not self.is_real and _MAX_PRIORITY not in properties:
            properties.assume({_MAX_PRIORITY: str(min(max(*priorities, 0), INT_MAX))}, _ASSUMED)
        return len(priorities) > 1

    def _make_queues(self, properties: Properties, names: list[str]) -> dict[str, str]:
        """Add equal Capacity leaves, each of which may fill the cluster, and return the path for each name."""
        if len(names) > _MAX_MADE_QUEUES:
            raise InputError(f"the trace names {len(names):,} queues; over {_MAX_MADE_QUEUES:,}, give a queue file")
        leaves: dict[str, str] = {}
        for queue in dict.fromkeys(relative_path(queue) for queue in names):
            wanted = re.sub(r"[^A-Za-z0-9_-]", "_", queue)[:60]
            free = wanted and wanted != "root" and wanted not in leaves.values()
            leaves[queue] = wanted if free else f"{wanted}__{len(leaves)}"
        labels = sorted({machine.label for machine in self.machines} - {""})
        keys = {
            "resource-calculator": queues.DOMINANT,
            "maximum-am-resource-percent": "0.5",
            "global-queue-max-application": str(JOB_LIMIT),
            **{f"root.accessible-node-labels.{label}.capacity": "100" for label in labels},
        }
        for leaf in leaves.values():
            keys |= {f"root.{leaf}.capacity": "1w", f"root.{leaf}.user-limit-factor": str(2 * len(leaves))}
            keys |= {f"root.{leaf}.accessible-node-labels.{label}.capacity": "1w" for label in labels}
        keys = {queues.CAPACITY_PREFIX + key: value for key, value in keys.items()}
        assumed = {key: value for key, value in keys.items() if key not in properties}
        assumed |= {queues.CLASS: queues.CLASSES["capacity"], queues.ROOT_QUEUES: ",".join(leaves.values())}
        properties.assume(assumed, _ASSUMED)
        self.notes.add(
            f"Made the {count_of(len(leaves), 'queue')} that the trace names, under the Capacity scheduler, "
            "with equal guarantees and no limit but that masters leave half. --queues sets others."
        )
        return {queue: f"root.{leaves[relative_path(queue)]}" for queue in names}


def _assignment_limit(properties: Properties, scheduler: SchedulerSettings) -> AssignmentLimit:
    """How many containers Hadoop's scheduler would assign to a node at one heartbeat."""

    def positive(setting: Setting[int]) -> int | None:
        return limit if (limit := properties.get(setting)) > 0 else None

    if isinstance(scheduler.queues, FairSettings):
        if not properties.get(hadoop.FAIR_ASSIGN_MULTIPLE):
            return AssignmentLimit(1)
        if properties.get(hadoop.FAIR_DYNAMIC_MAX_ASSIGN):
            return AssignmentLimit(up_to_half=True)
        return AssignmentLimit(positive(hadoop.FAIR_MAX_ASSIGN))
    if properties.get(hadoop.CAPACITY_ASYNC) or not isinstance(scheduler.queues, CapacitySettings):
        return AssignmentLimit()
    if not properties.get(hadoop.CAPACITY_ASSIGN_MULTIPLE):
        return AssignmentLimit(1)
    return AssignmentLimit(positive(hadoop.CAPACITY_MAX_ASSIGN), positive(hadoop.CAPACITY_MAX_OFF_SWITCH) or 1)
