"""What a queue file changes when it is applied to a running cluster, and what it leaves as it was.

A scheduler of Hadoop's brings Hadoop's defaults: containers of 1 to 8 GiB and 4 vcores, no GPUs or labels. So
the sizes, GPU accounting and labels that are in force are written down as settings, unless the file has its own.
"""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from mohair.config.cluster_config import ClusterConfig, OwnQueues
from mohair.config.hadoop_defaults import INCREMENT_MIB, INCREMENT_VCORES, MAX_MIB, MAX_VCORES, MIN_MIB, MIN_VCORES
from mohair.config.queue_files import QueueFile
from mohair.config.queues import ALLOCATION_FILE, CALCULATOR, CAPACITY_PREFIX, CLASS, CLASSES, DOMINANT
from mohair.config.queues.quotas import label_key
from mohair.config.queues.resources import TYPES
from mohair.model.queues import ANY_LABEL, CapacityQueue, CapacitySettings, FairSettings, Quota
from mohair.model.resources import GPU, Resource
from mohair.model.settings import SchedulerSettings
from mohair.model.units import count_of, format_mib

_LABELS_ENABLED = "yarn.node-labels.enabled"
_SIZES = MIN_MIB, MIN_VCORES, MAX_MIB, MAX_VCORES, INCREMENT_MIB, INCREMENT_VCORES
KEPT_KEYS = (*(each.key for each in _SIZES), _LABELS_ENABLED)  # A file may set these, and otherwise they stay.

_STEPS = {INCREMENT_MIB.key: MIN_MIB.key, INCREMENT_VCORES.key: MIN_VCORES.key}
_MAX_INT = (1 << 31) - 1
_NO_LIMIT = SchedulerSettings().maximum
_MAX_NAMED = 10


class SentConfig(ClusterConfig, frozen=True):
    """A config as `queues apply` sends it. `file_keys` are the settings that are the file's, which 0.1 does not say."""

    file_keys: tuple[str, ...] | None = None


def is_queue_key(key: str) -> bool:
    return key == TYPES or key.startswith((CAPACITY_PREFIX, CLASS))


def applied(present: ClusterConfig, file: QueueFile, has_gpus: bool) -> ClusterConfig:
    """The config with the file's queues and sizes. `has_gpus` is whether any node has. Raises if it would not start."""
    before = present.interpret("the cluster's settings").manager.scheduler
    settings = dict(present.settings)
    # Only Fair reads the steps. One that is no more than the minimum is written again when it is next needed.
    if file.settings.get(CLASS) != CLASSES["fair"]:
        sizes = _sizes(before, for_fair=False)
        settings = {key: text for key, text in settings.items() if key not in _STEPS or text != sizes[_STEPS[key]]}
    file = keeping(before, present.settings, file, has_gpus)
    return replace(present, settings=settings, own_queues=own_queues(present)).with_queues(file)


def keeping(before: SchedulerSettings, present: Mapping[str, str], file: QueueFile, has_gpus: bool) -> QueueFile:
    """The file as it is applied: with the sizes, GPU accounting and labels that are in force, unless it sets them."""
    own = {key: value for key, value in file.settings.items() if is_queue_key(key) or key in KEPT_KEYS}
    is_fair = own.get(CLASS) == CLASSES["fair"]
    steps = {key: present[key] for key in _STEPS if key in present and is_fair}
    kept = _sizes(before, is_fair) | steps | ({_LABELS_ENABLED: "true"} if before.labels_enabled else {})
    return replace(file, settings=kept | _for_gpus(present, before, own, has_gpus) | own)


def own_queues(config: ClusterConfig) -> OwnQueues:
    """What the config had before any queues were applied."""
    settings = {key: text for key, text in config.settings.items() if _is_changed_by_applying(key)}
    return config.own_queues or OwnQueues(settings, config.allocations)


def reset(config: ClusterConfig) -> ClusterConfig:
    """The config as it was before any queues were applied."""
    own = own_queues(config)
    others = {key: text for key, text in config.settings.items() if not _is_changed_by_applying(key)}
    return replace(config, settings=others | own.settings, allocations=own.allocations, own_queues=None)


def label_warnings(settings: SchedulerSettings, labels: Collection[str]) -> Iterator[str]:
    """Say what follows for each label that these queues ignore or have no capacity for, and the remedy."""
    queues = settings.queues
    for label in sorted(labels):
        if not _heeds_labels(settings):
            if isinstance(queues, CapacitySettings) or (not queues and settings.queue):
                why, remedy = f"{_LABELS_ENABLED} is false", "set that to true"
            else:
                why, remedy = f"{_name(settings)} has no node labels", "use a Capacity file, or no queue file"
            yield (
                f"{why}, so any job may run on the nodes labelled {label}, and --label {label} is refused. "
                f"To keep those nodes apart, {remedy}"
            )
        elif isinstance(queues, CapacitySettings) and not _has_capacity(queues.root, label):
            yield (
                f"no queue has a capacity for the label {label}, so little or nothing can run on its nodes. "
                f"Set {CAPACITY_PREFIX}PATH.{label_key(label)} for root, and for a queue at each level down to a leaf"
            )


def changes(old: SchedulerSettings, new: SchedulerSettings) -> Iterator[str]:
    """Say how two schedulers differ, a line for each thing."""
    before, after = features(old), features(new)
    yield from (f"{what}: {after[what]} (before: {was})" for what, was in before.items() if after[what] != was)
    old_queues, new_queues = _queues(old), _queues(new)
    for verb, paths in (
        ("added", [path for path in new_queues if path not in old_queues]),
        ("removed", [path for path in old_queues if path not in new_queues]),
        ("changed", [path for path, spec in new_queues.items() if spec and old_queues.get(path) not in (None, spec)]),
    ):
        if paths:
            more = f", and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
            yield f"queues {verb}: {', '.join(paths[:_MAX_NAMED])}{more}"


def _is_changed_by_applying(key: str) -> bool:
    return is_queue_key(key) or key in (*KEPT_KEYS, ALLOCATION_FILE)


def _heeds_labels(settings: SchedulerSettings) -> bool:
    queues = settings.queues
    return settings.labels_enabled and (isinstance(queues, CapacitySettings) or bool(not queues and settings.queue))


def _has_capacity(queue: CapacityQueue, label: str) -> bool:
    """Whether this queue has a share of a label's nodes, and passes some to a leaf that there is or may be."""
    quota = queue.quotas.get(label, Quota())
    has_share = quota.percent or quota.weight or quota.min_resources or any(e.value for e in quota.vector.values())
    if not has_share or queue.labels.isdisjoint((label, ANY_LABEL)):
        return False
    return queue.leaf or bool(queue.auto_creation) or any(_has_capacity(child, label) for child in queue.children)


def _sizes(before: SchedulerSettings, for_fair: bool) -> dict[str, str]:
    least, most, step = before.minimum, before.maximum, before.increment or before.minimum
    sizes = {MIN_MIB.key: least.memory_mib, MIN_VCORES.key: least.vcores}
    if not for_fair:  # Its minimum is its step too, and cannot be zero.
        sizes = {MIN_MIB.key: least.memory_mib or step.memory_mib, MIN_VCORES.key: least.vcores or step.vcores}
    elif not before.increment:
        sizes |= {INCREMENT_MIB.key: step.memory_mib, INCREMENT_VCORES.key: step.vcores}
    sizes |= {MAX_MIB.key: min(most.memory_mib, _MAX_INT), MAX_VCORES.key: most.vcores}
    return {key: str(size) for key, size in sizes.items()}


def _for_gpus(
    present: Mapping[str, str], before: SchedulerSettings, own: dict[str, str], has_gpus: bool
) -> dict[str, str]:
    """The settings by which GPUs still count. Mohair's own scheduler needs none, and Hadoop's do."""
    if GPU not in before.resource_types:
        return {}
    others = [name for name in map(str.strip, present.get(TYPES, "").split(",")) if name not in ("", GPU)]
    if own.get(CALCULATOR, DOMINANT).strip() != DOMINANT and not has_gpus:  # With some, such a file is refused.
        return {TYPES: ",".join(others)}
    calculator = {CALCULATOR: DOMINANT} if own.get(CLASS) == CLASSES["capacity"] else {}
    return {TYPES: ",".join([*others, GPU])} | calculator


def features(settings: SchedulerSettings) -> dict[str, str]:
    """What a scheduler does as a whole, in words."""
    queues, step = settings.queues, settings.increment or settings.minimum
    names = ["GPUs" if name == GPU else name for name in settings.resource_types]
    return {
        "scheduler": _name(settings),
        "smallest container": str(settings.minimum),
        "largest container": _largest(settings.maximum),
        "sizes rounded up to": str(Resource(step.memory_mib, step.vcores)),
        "resources counted": ", ".join(["memory", *["vcores"] * settings.counts_vcores, *names]),
        "node labels": "heeded" if _heeds_labels(settings) else "ignored",
        "preemption": "on" if queues and queues.preemption else "off",
    }


def _name(settings: SchedulerSettings) -> str:
    if settings.queues:
        return "Fair" if isinstance(settings.queues, FairSettings) else "Capacity"
    return "Mohair's default" if settings.queue else "FIFO"


def _largest(maximum: Resource) -> str:
    memory = "a node's memory" if maximum.memory_mib >= _MAX_INT else format_mib(maximum.memory_mib)
    vcores = "a node's vcores" if maximum.vcores >= _NO_LIMIT.vcores else count_of(maximum.vcores, "vcore")
    return f"{memory}, {vcores}"


def _queues(settings: SchedulerSettings) -> dict[str, object]:
    """Each queue's own settings, by its path. A cluster with no file has none to compare."""
    if not settings.queues:
        return dict.fromkeys(["root", f"root.{settings.queue or 'default'}"])
    return {spec.path: replace(spec, children=()) for spec in settings.queues.root.walk()}
