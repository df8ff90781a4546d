"""Reads and checks all that `mohair sim` and `mohair tune` are given, and makes scenarios from it."""

import copy
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, ValidationError, convert, to_builtins
from msgspec.structs import replace

from mohair.config.properties import Properties
from mohair.config.queue_changes import keeping
from mohair.config.queue_files import QueueFile, read_queue_file
from mohair.config.queues import CLASS, read_scheduler
from mohair.config.xml import read_bytes
from mohair.model.errors import InputError
from mohair.model.resources import GPU
from mohair.model.units import count_of
from mohair.recording.directory import is_recording
from mohair.sim.configure import Configurer, read_site
from mohair.sim.machines import choose_machines, resized
from mohair.sim.notes import Notes
from mohair.sim.scenario import Scenario
from mohair.sim.sls_settings import SlsSettings, read_sls_settings
from mohair.sim.timing import Heartbeats
from mohair.sim.traces import read_trace
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.fields import LARGEST
from mohair.sim.traces.nodes import read_nodes
from mohair.sim.traces.recorded import RecordedSite, recorded_site
from mohair.sim.workload import Machine, Trace

StrPath = str | os.PathLike[str]
Nodes = StrPath | int | Sequence[StrPath | int] | None

_MAX_EXACT_TASKS = 1_000_000
_ROUNDED = "The trace is large, so the end of a task is rounded up, by at most 1 s and 1% of its length."


class GivenQueues(Struct, frozen=True):
    """A queue file that was named, with its bytes and the name of its run."""

    name: str
    path: Path
    data: bytes
    file: QueueFile


class Inputs(Struct, frozen=True, kw_only=True):
    """A trace, and all that is known of the cluster to replay it on.

    `paths` are the files that were read. `site` and `site_file` are from `--conf`. `counts` are the sizes of cluster
    that were asked for. `listed` are the node file's nodes, and `chosen` stand in for want of both.
    """

    source_name: str
    paths: Sequence[Path]
    trace: Trace
    site: Properties
    site_file: QueueFile
    has_conf: bool
    queues: Sequence[GivenQueues]
    listed: Sequence[Machine]
    chosen: Sequence[Machine]
    counts: Sequence[int]
    defaults: SlsSettings
    heartbeats: Heartbeats | None
    losses: Sequence[tuple[int, int]]
    arrival_rate: float
    seed: int
    notes: Notes
    recorded: RecordedSite | None = None

    def as_recorded(self) -> Scenario | None:
        """The scenario with the nodes and queues of a recording, if the trace is one that has them."""
        if not self.recorded or self.recorded.properties is None or not self.recorded.machines:
            return None
        machines, site, file = self.recorded.machines, self.recorded.properties, self.recorded.file
        own = replace(
            self, listed=machines, site=site, site_file=file, has_conf=CLASS in site, losses=(), notes=Notes()
        )
        return own.scenario("recorded", None)

    def scenarios(self) -> list[Scenario]:
        """A scenario for each queue file on each size of cluster."""
        files: dict[str, QueueFile | None] = {each.name: each.file for each in self.queues} or {"": None}
        if len(self.counts) < 2:
            return [self.scenario(name or "run", file, *self.counts) for name, file in files.items()]
        return [
            self.scenario(f"{name}-{count}-nodes" if len(files) > 1 else f"{count}-nodes", file, count)
            for name, file in files.items()
            for count in self.counts
        ]

    def scenario(self, name: str, file: QueueFile | None, count: int | None = None) -> Scenario:
        """The scenario with a queue file, or else the site's queues, and with so many nodes, or else the default."""
        if count is None:
            machines = self.listed or self.chosen
        elif self.listed:
            machines = resized(self.listed, count, self.notes)
        else:
            machines = choose_machines(self.trace, count, self.defaults, self.notes)
        if (lost := sum(gone for _, gone in self.losses)) > len(machines):
            raise InputError(f"cannot lose {lost} of {count_of(len(machines), 'node')}")
        configurer = Configurer(self.trace.jobs, machines, self.has_conf, self.notes)
        if file and self.recorded and self.recorded.is_mohair and self.site is self.recorded.properties:
            file = self._as_applied(file, machines)
        properties = file.over(self.site) if file else copy.deepcopy(self.site)
        heartbeats = self.heartbeats
        if not heartbeats and self.recorded and not self.recorded.is_mohair:
            heartbeats = Heartbeats(self.defaults.node_heartbeat_ms, 0, only_assigns=True)
        scenario = configurer.scenario(name, properties, file or self.site_file, heartbeats)
        if not self.heartbeats and scenario.heartbeats == heartbeats:  # This scheduler has no limit at a heartbeat.
            scenario = replace(scenario, heartbeats=None)
        if coarse := not scenario.heartbeats and sum(job.task_count for job in self.trace.jobs) > _MAX_EXACT_TASKS:
            self.notes.add(_ROUNDED)
        return replace(scenario, losses=self.losses, coarse=coarse, seed=self.seed)

    def _as_applied(self, file: QueueFile, machines: Sequence[Machine]) -> QueueFile:
        """A queue file with what `mohair queues apply` would keep of the recorded cluster's settings."""
        before = read_scheduler(copy.deepcopy(self.site), self.site_file.tree)
        has_gpus = any(machine.capacity.get(GPU) for machine in machines)
        return replace(file, settings=keeping(before, self.site.expanded(), file, has_gpus).settings | file.settings)


def read_inputs(
    trace: StrPath | Sequence[StrPath],
    *,
    conf: StrPath | None = None,
    nodes: Nodes = None,
    queues: StrPath | Sequence[StrPath] = (),
    like: str = "mohair",
    seed: int = 0,
    arrival_rate: float = 1,
    lose_nodes: Sequence[tuple[int, float]] = (),
    columns: Mapping[str, str] | None = None,
    skip_invalid: bool = False,
) -> Inputs:
    """Read the files that `simulate`'s arguments name. Raises `InputError` for a bad argument or a bad file."""
    _check_types(trace=trace, nodes=nodes, queues=queues, seed=seed, arrival_rate=arrival_rate, lose_nodes=lose_nodes)
    _check(like, arrival_rate, lose_nodes)
    notes, sources, paths = Notes(), _as_paths(trace), _as_paths(queues)
    node_file, counts = _file_and_counts(nodes)
    properties, own_file = read_site(Path(conf) if conf else None)
    recordings = list(filter(is_recording, sources))
    recorded = recorded_site(recordings[0], notes) if recordings else None
    if len(recordings) > 1:
        notes.add(f"Of the recordings, only {recordings[0].name} gives the nodes and queues.")
    if recorded and recorded.properties is not None and not conf:
        properties, own_file = recorded.properties, recorded.file
    given = [_read_queues(name, path) for name, path in zip(_names(paths), paths, strict=True)]
    for each in given:  # What a saved reply shows of yarn-site.xml holds for the files beside it too.
        properties.update(each.file.reply.site if each.file.reply else {}, str(each.path))
    defaults = read_sls_settings(properties)
    inputs, listed = [*sources, *paths], recorded.machines if recorded else []
    if node_file:
        inputs.append(node_file)
        listed = read_nodes(node_file, defaults, notes)
    for size in {machine.capacity for machine in listed}:
        defaults = replace(defaults, resource_types=defaults.resource_types.union(dict(size.named)))
    if max_gpus := max((machine.capacity.get(GPU) for machine in listed), default=0):
        defaults = replace(defaults, node_gpus=max_gpus)
    columns = {role.lower(): name for role, name in (columns or {}).items()}
    workload = read_trace(sources, TraceBuilder(defaults, notes, columns, seed, skip_invalid))
    # Nodes are chosen for the trace as it was, so that faster arrivals do not bring more.
    chosen = [] if listed or counts else choose_machines(workload, None, defaults, notes)
    _scale_arrivals(workload, arrival_rate)
    return Inputs(
        source_name=" + ".join(path.name for path in sources) if len(sources) <= 3 else f"{len(sources)} files",
        paths=inputs,
        trace=workload,
        site=properties,
        site_file=own_file,
        has_conf=conf is not None or CLASS in properties,
        queues=given,
        listed=listed,
        chosen=chosen,
        counts=counts,
        defaults=defaults,
        heartbeats=Heartbeats(defaults.node_heartbeat_ms, defaults.master_heartbeat_ms) if like == "hadoop" else None,
        losses=[(round(at_s * 1000), count) for count, at_s in lose_nodes],
        arrival_rate=arrival_rate,
        seed=seed,
        notes=notes,
        recorded=recorded,
    )


def _as_paths(given: StrPath | Sequence[StrPath]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def _read_queues(name: str, path: Path) -> GivenQueues:
    data = read_bytes(path)
    return GivenQueues(name, path, data, read_queue_file(path, data))


def _file_and_counts(nodes: Nodes) -> tuple[Path | None, list[int]]:
    given = [] if nodes is None else [nodes] if isinstance(nodes, str | os.PathLike | int) else nodes
    files = [Path(each) for each in given if not isinstance(each, int)]
    if len(files) > 1:
        raise InputError(f"{files[0]} and {files[1]} are both given as the nodes; give one file, and counts to compare")
    return files[0] if files else None, list(dict.fromkeys(each for each in given if isinstance(each, int)))


class _Arguments(Struct):
    trace: str | Annotated[list[str], Meta(min_length=1)]
    nodes: str | int | list[str | int] | None
    queues: str | list[str]
    seed: int
    arrival_rate: float
    lose_nodes: list[tuple[int, float]]


def _check_types(**arguments: object) -> None:
    try:
        convert(to_builtins(arguments, enc_hook=os.fspath), _Arguments)
    except (ValidationError, TypeError) as error:
        raise InputError(f"simulate: {str(error).replace('`$.', '`')}") from None


def _check(like: str, arrival_rate: float, lose_nodes: Sequence[tuple[int, float]]) -> None:
    if like not in ("mohair", "hadoop"):
        raise InputError(f"like is {like!r}, and must be mohair or hadoop")
    if not 0.001 <= arrival_rate <= 1e6:
        raise InputError(f"the arrival rate is {arrival_rate}, and must be from 0.001 to 1,000,000")
    for count, at_s in lose_nodes:
        if count < 1 or not 0 <= at_s * 1000 <= LARGEST:
            raise InputError(f"cannot lose {count} nodes at {at_s} s; give a count from 1 and a time from 0")


def _scale_arrivals(workload: Trace, rate: float) -> None:
    """Divide the gaps between submissions by `rate`. The jobs stay as long as they were."""
    first_ms = workload.jobs[0].submit_ms
    for job in workload.jobs:
        shift_ms = first_ms + math.floor((job.submit_ms - first_ms) / rate) - job.submit_ms
        job.submit_ms, job.end_ms = job.submit_ms + shift_ms, job.end_ms and job.end_ms + shift_ms


def _names(paths: Sequence[Path]) -> list[str]:
    """A name for each run and its directory. Files of one name are told apart by their directories, or by number."""
    for parts in [path.stem for path in paths], [path.resolve().parent.name for path in paths]:
        names = [re.sub(r"[^\w-]+", "-", part).strip("-")[:80] or "queues" for part in parts]
        if len({name.lower() for name in names}) == len(names):
            return names
    return [f"{name}-{number}" for number, name in enumerate(names, 1)]
