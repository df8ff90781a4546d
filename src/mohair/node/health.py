"""Checks a node's disks and runs its health scripts. A fault is reported until its cause has gone."""

import asyncio
import errno
import logging
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from mohair.model.settings import HealthScript, HealthSettings
from mohair.model.units import MIB, format_mib
from mohair.net.tasks import Background, wait_for_event
from mohair.net.threads import in_thread
from mohair.runner.disk_reserve import LEAST_BYTES
from mohair.system.common import now_ms

_STUCK_S = 120.0
_SETTLE_S = 0.5  # A disk that a job has filled has room again within this. It also paces the checks of a full one.
_MAX_REPORT_CHARS = 1000
_READ_BYTES = MIB
_LEAST_FILES = 100

log = logging.getLogger(__name__)


class _Fault(Struct, frozen=True):
    cause: str
    is_lack_of_space: bool = False


class Health:
    """The machine's health, which the nodes of one process share. `on_change` is called when the report changes.

    If every container `is_roots`, they can use the room that a file system keeps for root. A fault in an
    `optional` directory is reported, and leaves the node healthy.
    """

    def __init__(
        self,
        settings: HealthSettings,
        directories: Sequence[Path],
        on_change: Callable[[], None],
        is_roots: bool = False,
        optional: Sequence[Path] = (),
    ) -> None:
        self._optional = optional
        self._is_roots = is_roots
        self.checked_ms = now_ms()
        self._settings = settings
        self._directories = (*directories, *optional) if settings.checks_disks else ()
        self._on_change = on_change
        self._faults: dict[Path | HealthScript, _Fault] = {}
        self._checks = Background()
        self._suspected = {directory: asyncio.Event() for directory in self._directories}

    @property
    def is_good(self) -> bool:
        return not self._serious_faults

    @property
    def only_lacks_space(self) -> bool:
        """Whether every fault is a full disk, in which case running containers may go on."""
        return not self.is_good and all(fault.is_lack_of_space for fault in self._serious_faults)

    @property
    def _serious_faults(self) -> list[_Fault]:
        return [fault for subject, fault in self._faults.items() if subject not in self._optional]

    def is_usable(self, directory: Path) -> bool:
        return directory not in self._faults

    @property
    def report(self) -> str:
        return "; ".join(fault.cause for fault in self._faults.values())

    async def start(self) -> None:
        """Start the checks. It returns once the disks have been checked, and the scripts if the settings say so."""
        settings = self._settings
        for directory in self._directories:
            await self._check(directory)
            self._checks.start(self._repeat_disk(directory))
        for script in settings.scripts:
            if settings.scripts_first:
                await self._check(script)
            self._checks.start(self._repeat_script(script, at_once=not settings.scripts_first))

    async def close(self) -> None:
        await self._checks.cancel()

    def suspect_disks(self) -> None:
        """Check the disks in a moment, and not only when that is next due."""
        for event in self._suspected.values():
            event.set()

    async def check_disks(self) -> None:
        """Check the disks now, and again in a moment."""
        await asyncio.gather(*map(self._check, self._directories))
        self.suspect_disks()

    async def _repeat_disk(self, directory: Path) -> None:
        interval_s, suspected = self._settings.disk_interval_ms / 1000, self._suspected[directory]
        while True:
            if directory in self._faults and self._faults[directory].is_lack_of_space:
                suspected.set()
            await wait_for_event(suspected, interval_s)
            if suspected.is_set():
                await asyncio.sleep(min(_SETTLE_S, interval_s))
            suspected.clear()
            await self._check(directory)

    async def _repeat_script(self, script: HealthScript, at_once: bool) -> None:
        await asyncio.sleep(0 if at_once else script.interval_ms / 1000)
        while True:
            await self._check(script)
            await asyncio.sleep(script.interval_ms / 1000)

    async def _check(self, subject: Path | HealthScript) -> None:
        """Check a disk or run a script. A check that breaks is itself a fault, and is tried again like any other."""
        try:
            fault = await (self._check_disk(subject) if isinstance(subject, Path) else _script_fault(subject))
        except Exception as error:
            fault = _Fault(f"the check of {subject if isinstance(subject, Path) else subject.path} failed: {error!r}")
        self._set_fault(subject, fault)

    async def _check_disk(self, directory: Path) -> _Fault | None:
        no_answer = _Fault(f"{directory} has not answered in {_STUCK_S:g}s")
        stuck = asyncio.get_running_loop().call_later(_STUCK_S, self._set_fault, directory, no_answer)
        try:
            return await in_thread(_disk_fault, directory, self._settings, directory in self._faults, self._is_roots)
        finally:
            stuck.cancel()

    def _set_fault(self, subject: Path | HealthScript, fault: _Fault | None) -> None:
        self.checked_ms = now_ms()
        if fault == (before := self._faults.get(subject)):
            return
        if not fault:
            log.info("no longer true: %s", self._faults.pop(subject).cause)
        else:
            if not before or before.is_lack_of_space != fault.is_lack_of_space:
                state = "full" if fault.is_lack_of_space else "unhealthy"
                log.warning(
                    "the node is %s: %s", "short of a disk" if subject in self._optional else state, fault.cause
                )
            self._faults[subject] = fault
        self._on_change()


def _disk_fault(directory: Path, settings: HealthSettings, was_bad: bool, is_roots: bool) -> _Fault | None:
    """Check a directory's disk. One that was bad is held to stricter thresholds, so that the node does not flap."""
    try:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as probe:  # First, since a full disk may also fail.
            probe.write(bytes(4096))
        use = shutil.disk_usage(directory)
        max_used = settings.return_used_percent if was_bad else settings.max_used_percent
        min_free = settings.return_free_mib if was_bad else settings.min_free_mib
        if use.total and (used := 100 - 100 * use.free / use.total) > max_used:
            cause = f"the disk of {directory} is {used:.0f}% full, and may be {max_used:g}% at most"
            return _Fault(cause, is_lack_of_space=True)
        if use.free < min_free * MIB:
            free, needed = format_mib(use.free // MIB), format_mib(min_free)
            return _Fault(f"the disk of {directory} has {free} free, and needs {needed}", is_lack_of_space=True)
        disk = os.statvfs(directory)
        if disk.f_blocks and (disk.f_bfree if is_roots else disk.f_bavail) * disk.f_frsize < LEAST_BYTES:
            return _Fault(f"the disk of {directory} is too full to start a container", is_lack_of_space=True)
        if disk.f_files and disk.f_favail < _LEAST_FILES:
            return _Fault(f"the disk of {directory} has too many files to start a container", is_lack_of_space=True)
    except OSError as error:
        return _Fault(f"cannot write in {directory}: {error.strerror}", error.errno in (errno.ENOSPC, errno.EDQUOT))
    return None


async def _script_fault(script: HealthScript) -> _Fault | None:
    """Run a script. As in Hadoop, a line that begins with ERROR is a fault, unless the script exits with non-zero."""
    try:
        process = await asyncio.to_thread(_start_script, script)
    except OSError as error:
        return _Fault(f"the health script {script.path} cannot be run: {error.strerror}")
    try:
        async with asyncio.timeout(script.timeout_ms / 1000):
            errors, code = await in_thread(_read_errors, process)
        return _Fault(errors) if errors and not code else None
    except TimeoutError:
        return _Fault(f"the health script {script.path} timed out after {script.timeout_ms / 1000:g}s")
    finally:
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)


def _start_script(script: HealthScript) -> subprocess.Popen[bytes]:
    null = subprocess.DEVNULL
    command = [script.path, *script.arguments]
    return subprocess.Popen(command, stdin=null, stdout=subprocess.PIPE, stderr=null, cwd="/", start_new_session=True)


def _read_errors(process: subprocess.Popen[bytes]) -> tuple[str, int]:
    """Return a script's ERROR lines and its exit code. Blocks."""
    found = ""
    with process:
        assert process.stdout
        while line := process.stdout.readline(_READ_BYTES):
            if line.startswith(b"ERROR"):
                found = f"{found} {line.decode(errors='replace').strip()}".strip()[:_MAX_REPORT_CHARS]
    return found, process.returncode
