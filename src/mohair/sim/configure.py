"""From settings, a queue file and a trace to a scenario."""

import re
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from msgspec.structs import replace

from mohair.config.properties import Properties
from mohair.config.queue_files import FAIR_FILE, FILES, QueueFile, read_configuration
from mohair.config.queues import (
    CALCULATOR,
    CAPACITY_PREFIX,
    CLASS,
    CLASSES,
    DOMINANT,
    ROOT_QUEUES,
    read_scheduler,
    scheduler_kind,
)
from mohair.config.queues.resources import TYPES
from mohair.config.yarn_site import read_user_groups
from mohair.model.errors import InputError
from mohair.model.queues import CapacitySettings, FairSettings
from mohair.model.settings import ManagerSettings, SchedulerSettings
from mohair.model.units import count_of
from mohair.sim import runner
from mohair.sim.notes import Notes
from mohair.sim.scenario import Scenario
from mohair.sim.timing import Heartbeats, Pace
from mohair.sim.traces.reading import JOB_LIMIT
from mohair.sim.workload import Job, Machine

_MOST_MADE_QUEUES = 2000
_ASSUMED = "the simulator's defaults"
_FAIR = "yarn.scheduler.fair."
_PREEMPTS = f"{_FAIR}preemption"
_MOST_PRIORITY = "yarn.cluster.max-application-priority"
_MOST_WARNINGS = 5


def read_site(conf: Path | None) -> tuple[Properties, QueueFile]:
    """A directory may hold nothing but the runner's file."""
    own = conf / runner.FILE if conf and (conf / runner.FILE).is_file() else None
    alone = own and not any((own.parent / name).exists() for name in (*FILES, FAIR_FILE))
    properties, allocations = read_configuration(None if alone else conf, {}, _ASSUMED)
    if own:
        properties.load(own)
    return properties, allocations


class Configurer:
    """`is_real` says that the site's settings are a cluster's own, so that what they leave out is Hadoop's default."""

    def __init__(self, jobs: Sequence[Job], machines: Sequence[Machine], is_real: bool, notes: Notes) -> None:
        self._jobs = jobs
        self._machines = machines
        self._is_real = is_real
        self._notes = notes

    def scenario(self, name: str, properties: Properties, file: QueueFile, beats: Heartbeats | None) -> Scenario:
        kind, paths = scheduler_kind(properties), {}
        self._fit_cluster(properties)
        ranked = self._fit_queues(properties, file)
        queues = list(dict.fromkeys(job.queue for job in self._jobs))
        plain = len(queues) == 1 and not beats and not ranked and not any(machine.label for machine in self._machines)
        has_queues = file.allocations is not None or any(
            key.startswith(f"{CAPACITY_PREFIX}root.") for key in properties
        )
        if not has_queues and (kind == "capacity" or (not kind and not plain)):
            paths = self._make_queues(properties, queues)
        elif not kind:
            paths = dict.fromkeys(queues, "default")
            self._notes.add("There is one queue, under Mohair's default, a kind of FIFO. --queues sets others.")
        scheduler = read_scheduler(properties, file.tree)
        for warning in list(dict.fromkeys(properties.warnings))[:_MOST_WARNINGS]:
            self._notes.add(warning)
        if ranked and not (scheduler.max_application_priority and isinstance(scheduler.queues, CapacitySettings)):
            self._notes.add(f"Jobs' priorities count only under Capacity, and up to {_MOST_PRIORITY}.")
        shared = frozenset(machine.label for machine in self._machines if machine.shares_label)
        scheduler = replace(scheduler, shared_labels=scheduler.shared_labels | shared)
        return Scenario(
            name=name,
            settings=ManagerSettings(scheduler=scheduler, user_groups=read_user_groups(properties)),
            machines=self._machines,
            queue_paths=paths,
            heartbeats=beats and replace(beats, pace=_pace(properties, scheduler)),
        )

    def _fit_cluster(self, properties: Properties) -> None:
        """What a queue file alone cannot say, and a cluster with these nodes would have set."""
        largest = reduce(lambda a, b: a.combine(b, max), {machine.capacity for machine in self._machines})
        sizes = {tasks.shape.size for job in self._jobs for tasks in job.tasks}
        declared = properties.items(TYPES) or ()
        used = sorted({name for size in (largest, *sizes) for name, _ in size.named} - set(declared))
        assumed = {TYPES: ",".join((*declared, *used))} if used else {}
        if used and self._is_real:
            self._notes.add(f"{', '.join(used)} is counted, although {TYPES} does not list it.")
        if used and scheduler_kind(properties) == "capacity" and CALCULATOR not in properties:
            assumed[CALCULATOR] = DOMINANT
            self._notes.add(f"Capacity uses the dominant calculator, since its default cannot count {used[0]}.")
        if any(machine.label for machine in self._machines) or any(job.label for job in self._jobs):
            assumed["yarn.node-labels.enabled"] = "true"
        for unit, amount in ("mb", largest.memory_mib), ("vcores", largest.vcores):
            if (key := f"yarn.scheduler.maximum-allocation-{unit}") not in properties and not self._is_real:
                assumed[key] = str(min(max(amount, 1024 if unit == "mb" else 1), (1 << 31) - 1))
        properties.assume(assumed, _ASSUMED)

    def _fit_queues(self, properties: Properties, file: QueueFile) -> bool:
        """Switches on what the file or the jobs plainly expect. Returns whether the jobs differ in priority."""
        if "PreemptionTimeout>" in (file.allocations or "") and not properties.flag(_PREEMPTS, False):
            if self._is_real:
                self._notes.add(f"Fair's preemption timeouts have no effect, since {_PREEMPTS} is not true.")
            else:
                properties.assume({_PREEMPTS: "true"}, _ASSUMED)
                self._notes.add(f"{_PREEMPTS} is taken to be true where a queue file sets a timeout for it.")
        if any(key.endswith("-application-lifetime") for key in properties):
            self._notes.add("Queues' limits on a job's lifetime are not simulated.")
        priorities = {job.priority or 0 for job in self._jobs}
        if len(priorities) > 1 and not self._is_real and _MOST_PRIORITY not in properties:
            properties.assume({_MOST_PRIORITY: str(min(max(*priorities, 0), (1 << 31) - 1))}, _ASSUMED)
        return len(priorities) > 1

    def _make_queues(self, properties: Properties, queues: list[str]) -> dict[str, str]:
        """Equal Capacity leaves, each of which may fill the cluster. Returns the path for each of the names."""
        if len(queues) > _MOST_MADE_QUEUES:
            raise InputError(f"the trace names {len(queues):,} queues; over {_MOST_MADE_QUEUES:,}, give a queue file")
        leaves: dict[str, str] = {}
        for queue in dict.fromkeys(queue.removeprefix("root.") for queue in queues):
            wanted = re.sub(r"[^A-Za-z0-9_-]", "_", queue)[:60]
            free = wanted and wanted != "root" and wanted not in leaves.values()
            leaves[queue] = wanted if free else f"{wanted}__{len(leaves)}"
        labels = sorted({machine.label for machine in self._machines} - {""})
        keys = {
            "resource-calculator": DOMINANT,
            "maximum-am-resource-percent": "0.5",
            "global-queue-max-application": str(JOB_LIMIT),
            **{f"root.accessible-node-labels.{label}.capacity": "100" for label in labels},
        }
        for leaf in leaves.values():
            keys |= {f"root.{leaf}.capacity": "1w", f"root.{leaf}.user-limit-factor": str(2 * len(leaves))}
            keys |= {f"root.{leaf}.accessible-node-labels.{label}.capacity": "1w" for label in labels}
        keys = {CAPACITY_PREFIX + key: value for key, value in keys.items() if CAPACITY_PREFIX + key not in properties}
        properties.assume(keys | {CLASS: CLASSES["capacity"], ROOT_QUEUES: ",".join(leaves.values())}, _ASSUMED)
        self._notes.add(
            f"Made the {count_of(len(leaves), 'queue')} that the trace names, under the Capacity scheduler, "
            "with equal guarantees and no limit but that masters leave half. --queues sets others."
        )
        return {queue: f"root.{leaves[queue.removeprefix('root.')]}" for queue in queues}


def _pace(properties: Properties, scheduler: SchedulerSettings) -> Pace:
    def most(key: str, default: int) -> int | None:
        return limit if (limit := properties.whole(key, default, least=-(1 << 31))) > 0 else None

    if isinstance(scheduler.queues, FairSettings):
        if not properties.flag(f"{_FAIR}assignmultiple", False):
            return Pace(most=1)
        return (
            Pace(up_to_half=True)
            if properties.flag(f"{_FAIR}dynamic.max.assign", True)
            else Pace(most(f"{_FAIR}max.assign", -1))
        )
    beat = f"{CAPACITY_PREFIX}per-node-heartbeat."
    threaded = properties.flag(f"{CAPACITY_PREFIX}schedule-asynchronously.enable", True)
    if not isinstance(scheduler.queues, CapacitySettings) or threaded:
        return Pace()
    if not properties.flag(f"{beat}multiple-assignments-enabled", True):
        return Pace(most=1)
    return Pace(most(f"{beat}maximum-container-assignments", 100), most(f"{beat}maximum-offswitch-assignments", 1) or 1)
