"""The meters of one node's containers: what its manager is told of them, and their file for the next agent."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from mohair.model.batches import BatchReport
from mohair.model.ids import ContainerId
from mohair.model.records import ContainerState
from mohair.model.tracking import Heartbeat, NodeRegistration
from mohair.model.utilization import Measurement, Utilization, summed
from mohair.node.gpus import Gpu
from mohair.node.limits import was_killed_at_limit
from mohair.node.meter import Meter
from mohair.node.supervisor.messages import Ended
from mohair.node.watching import Watched
from mohair.system.files import replace_private

FILE = "meters"
FORMAT_VERSION = 1  # Raise it when a meter changes in any way but a new field with a default.

# How often the manager hears of a running container: with each regular heartbeat at first, and later as on Hadoop.
_FIRST_PAUSE_S, _LAST_PAUSE_S, _PAUSE_SHARE = 0.2, 2.8, 0.02

log = logging.getLogger(__name__)


class _Saved(Struct):
    version: int
    meters: list[tuple[ContainerId, Meter]]


class Meters:
    """A meter lasts for as long as the agent knows its container. The sampler sets the two utilizations."""

    def __init__(self, directory: Path, devices: Sequence[Gpu]) -> None:
        self.running: dict[Watched, Meter] = {}
        self.utilization: Utilization | None = None
        self.machine_utilization: Utilization | None = None
        self._path = directory / FILE
        self._devices = {name: gpu for gpu in devices if gpu.uuid for name in (gpu.index, gpu.uuid)}
        self._meters: dict[ContainerId, Meter] = {}
        self._idle: dict[ContainerId, None] = {}  # Those with no run.
        self._untold: dict[ContainerId, None] = {}
        self._told_s: dict[ContainerId, float] = {}
        self._counts_ended_run = False  # Whether `utilization` does.
        self._saved = self._encoded()

    def load(self) -> None:
        """Read what an earlier agent saved. Blocks."""
        try:
            saved = json.decode(self._path.read_bytes(), type=_Saved)
        except FileNotFoundError:
            return
        except (OSError, DecodeError) as error:
            log.warning("what containers have used is sampled afresh, since %s cannot be read: %s", self._path, error)
            return
        if saved.version == FORMAT_VERSION:
            self._meters, self._saved = dict(saved.meters), b""
            self._idle = dict.fromkeys(self._meters)

    def saving(self) -> Callable[[], None] | None:
        """Return a call that saves the meters as they are now, and blocks, unless they are as they were last saved."""
        if (data := self._encoded()) == self._saved:
            return None
        self._saved = data

        def save() -> None:
            with suppress(OSError):  # The next agent would only sample afresh.
                replace_private(self._path, data)

        return save

    def begin(self, watched: Watched) -> None:
        record, meter = watched.record, self._meters.get(watched.record.id)
        if not meter or meter.run != record.run:
            earlier = meter.measured() if meter else None
            meter = self._meters[record.id] = Meter(record.run, time.monotonic(), record.container.size, earlier)
        self.running[watched] = meter
        self._idle.pop(record.id, None)

    def end(self, watched: Watched, end: Ended) -> None:
        meter = self.running.pop(watched)
        meter.has_ended, self._idle[watched.record.id] = True, None
        self._counts_ended_run |= meter.latest is not None
        if end.rusage:
            meter.add_rusage(end.rusage)
        if end.exit_status and was_killed_at_limit(watched.record, end):  # The runner may have died with it.
            meter.peak_memory_mib = max(meter.peak_memory_mib, meter.size.memory_mib)

    def gpus_of(self, watched: Watched) -> list[Gpu]:
        """Return a run's GPUs, or none if any is only counted."""
        found = [self._devices[name] for name in watched.record.devices if name in self._devices]
        return found if len(found) == len(watched.record.devices) else []

    def note_samples(self, machine: Utilization) -> None:
        """Take the machine's utilization, and note that the running meters have had their samples."""
        now_s = time.monotonic()
        for watched, meter in self.running.items():
            if meter.latest:
                pause_s = min(max((now_s - meter.began_s) * _PAUSE_SHARE, _FIRST_PAUSE_S), _LAST_PAUSE_S)
                if now_s >= self._told_s.get(watched.record.id, 0) + pause_s:
                    self._untold[watched.record.id] = None
        self.machine_utilization = machine
        self._add_up()

    def forget_unless(self, is_known: Callable[[ContainerId], object]) -> None:
        for container in [each for each in self._idle if not is_known(each)]:
            del self._idle[container], self._meters[container]
            self._told_s.pop(container, None)

    def add_to_registration(self, registration: NodeRegistration) -> NodeRegistration:
        reports = self._take_rusage(registration.reports)
        measurements = self._measurements(status.id for status in registration.statuses)
        return replace(registration, reports=reports, measurements=measurements)

    def add_to_heartbeat(self, heartbeat: Heartbeat) -> Heartbeat:
        """Add the figures that are due, and those of each container that has ended, or whose job may now end."""
        if self._counts_ended_run and self.utilization:
            self._add_up()
        told, self._untold = self._untold, {}
        told |= {report.container: None for report in heartbeat.reports}
        told |= {status.id: None for status in heartbeat.statuses if status.state is ContainerState.COMPLETE}
        return replace(
            heartbeat,
            reports=self._take_rusage(heartbeat.reports),
            measurements=self._measurements(told),
            utilization=self.utilization,
            machine_utilization=self.machine_utilization,
        )

    def _add_up(self) -> None:
        """Set `utilization` from the last samples of the runs that go on."""
        has_idle_gpus = bool(self._devices) and not any(watched.record.devices for watched in self.running)
        nothing = Utilization(0, 0.0, 0.0, 0, 0) if has_idle_gpus else Utilization(0, 0.0, virtual_mib=0)
        self.utilization = summed([nothing, *(meter.latest for meter in self.running.values() if meter.latest)])
        self._counts_ended_run = False

    def _take_rusage(self, reports: Sequence[BatchReport]) -> tuple[BatchReport, ...]:
        """Move the kernel's figures from reports to the meters, which know better what they come to."""
        for report in reports:
            if report.rusage and (meter := self._meters.get(report.container)):
                meter.add_rusage(report.rusage)
        return tuple([replace(report, rusage=None) for report in reports])

    def _measurements(self, containers: Iterable[ContainerId]) -> tuple[Measurement, ...]:
        found, now_s = [], time.monotonic()
        for container in containers:
            if (meter := self._meters.get(container)) and (measured := meter.measured()):
                found.append(Measurement(container, measured, meter.utilization))
                self._told_s[container] = now_s
        return tuple(found)

    def _encoded(self) -> bytes:
        return json.encode(_Saved(FORMAT_VERSION, list(self._meters.items())))
