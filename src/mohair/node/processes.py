"""Starting a container's processes so that they can outlive the agent, finding them again, and ending them all.

Each run of a container's command is under a wrapper, a small shell that writes `run.N` in the container's records:

    1 PID START-TIME    the format's version, and the wrapper itself
    CGROUP              its directory, or an empty line
    CODE                once the command has ended

The wrapper makes that file, and runs nothing if it cannot. A later agent that finds none puts a link in its
place. Only one of the two can succeed, so a run that was about to begin during a crash is either adopted or void.
"""

import asyncio
import hashlib
import logging
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mohair.model.errors import MohairError, StoreError
from mohair.net.backoff import backoff
from mohair.system import host
from mohair.system.accounts import Account
from mohair.system.cgroups import Cgroup
from mohair.system.common import ProcessTree

SCRIPT = "launch_container.sh"
KILLED_BY_WATCHDOG = "cut_off"  # The watchdog leaves this file among the records of a container that it kills.

# Its own standard output is a pipe that it never writes to and that the job does not inherit, so the end of that
# pipe is the wrapper's end. It stays out of the cgroup, where the kernel might pick it to kill.
_WRAPPER = f"""
trap : TERM INT HUP QUIT
{host.MARK_SHELL}
set -C
exec 3>"$2" && printf '1 %s %s\\n%s\\n' $$ "$started" "$3" >&3 || exit 1
set +C
(
    for join_file in "${{@:5}}"; do echo 0 >"$join_file" || {{ echo unconfined >&3; exit 1; }}; done
    exec 3>&- >/dev/null
    eval "set --; $4"
)
code=$?
echo $code >&3
exit $code
"""
_UNKILLABLE_S = 10.0
_POLL_S = 0.25

log = logging.getLogger(__name__)


@cache
def program(name: str) -> str:
    """Return the path of a program that the node cannot do without."""
    if not (found := shutil.which(name, path=f"/bin:/usr/bin:{os.environ.get('PATH', '')}")):
        raise MohairError(f"{name} is not installed, and the node needs it to start containers")
    return found


class _RunRecord(Struct, frozen=True):
    pid: int
    started: str
    cgroup: str
    outcome: str


class ChildWrapper:
    """A wrapper that this agent starts. Creating it blocks."""

    def __init__(
        self, records: Path, run: int, logs: Path, env: dict[str, str], cgroup: Cgroup | None, account: Account | None
    ) -> None:
        self._record = records / f"run.{run}"
        mark, directory = _mark(records), cgroup.memory if cgroup else ""
        arguments = str(mark), self._record, directory, _command(records, logs, account)
        self._process = subprocess.Popen(
            [program("bash"), "-c", _WRAPPER, "mohair-container", *arguments, *(cgroup.join_files if cgroup else ())],
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=env,
            start_new_session=True,
        )
        self.tree = ProcessTree(mark, self._process.pid, directory, account.uid if account else None)

    async def exited(self) -> None:
        assert self._process.stdout
        await _readable(self._process.stdout.fileno())
        if self.tree.cgroup:  # The pipe is closed only from inside it, so the process table need not be searched.
            self.tree = ProcessTree(0, cgroup=self.tree.cgroup)

    def reap(self) -> int:
        """Return the exit code. Call this last: until then its pid, which names the session, cannot be reused."""
        assert self._process.stdout
        self._process.stdout.close()
        code = self._process.wait()
        if code == 1:
            if not (run := _read(self._record)):
                raise MohairError(f"Cannot write {self._record}; its disk may be full")
            _code_of(run)
        return code if code >= 0 else 128 - code


class AdoptedWrapper(Struct, frozen=True):
    """A wrapper that an earlier agent started. It is nobody's child now, so its exit code comes from its record."""

    record: Path
    tree: ProcessTree
    started: str

    async def exited(self) -> None:
        if not (pid := self.tree.leader):
            return
        try:
            handle = host.process_handle(pid)
        except OSError:  # It has gone, or this system has no such thing.
            while await asyncio.to_thread(host.start_time, pid) == self.started:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_S)
            return
        try:
            if await asyncio.to_thread(host.start_time, pid) == self.started:  # Or the handle is another's.
                await _readable(handle)
        finally:
            os.close(handle)

    def reap(self) -> int | None:
        """Return the recorded exit code, or None if the wrapper was killed before it could leave one."""
        with suppress(StoreError):
            return _code_of(run) if (run := _read(self.record)) else None
        return None


Wrapper = ChildWrapper | AdoptedWrapper


def adopt(records: Path, run: int, uid: int | None, same_boot: bool) -> AdoptedWrapper | None:
    """Find the wrapper of a run, or return None if that run never began, and make sure that it never will. Blocks."""
    record, tree = records / f"run.{run}", ProcessTree(_mark(records), uid=uid)
    if not same_boot:  # Its pid means nothing now, and what was written last may be lost or garbled.
        return AdoptedWrapper(record, tree, "")
    try:
        record.symlink_to("void")
    except FileExistsError:
        pass
    except FileNotFoundError:
        return None
    except OSError as error:
        if not os.path.lexists(record):
            raise StoreError(f"cannot write {record}: {error.strerror}") from None
    if record.is_symlink():
        return None
    deadline = time.monotonic() + _UNKILLABLE_S
    while not (found := _read(record)) and host.members([tree])[tree]:  # It is about to be written.
        if time.monotonic() > deadline:
            raise StoreError(f"{record} is empty, though its container is running")
        time.sleep(0.01)
    found = found or _read(record)
    return AdoptedWrapper(record, _with_run(tree, found), found.started if found else "")


def recorded_tree(records: Path) -> ProcessTree:
    """Return the process tree of a container's last run, as far as its record can be read. Blocks."""
    tree = ProcessTree(_mark(records))
    with suppress(OSError, ValueError, StoreError):
        last = max(records.glob("run.*"), key=lambda path: int(path.suffix[1:]))
        owner = (records / SCRIPT).stat().st_uid
        return _with_run(replace(tree, uid=owner if owner != os.geteuid() else None), _read(last))
    return tree


async def end_all(tree: ProcessTree, grace_s: float) -> None:
    """Ask every process to end, and kill those that are left after the grace."""
    loop = asyncio.get_running_loop()
    began, pauses = loop.time(), backoff(0.001, 0.05)
    number: int | None = signal.SIGTERM if grace_s else signal.SIGKILL
    while living := await asyncio.to_thread(send_signal, tree, number):
        if loop.time() > began + grace_s + _UNKILLABLE_S:
            log.error("the processes %s cannot be killed", living)
            return
        await asyncio.sleep(next(pauses))
        number = signal.SIGKILL if loop.time() >= began + grace_s else None


def send_signal(tree: ProcessTree, number: int | None, spared: Collection[int | None] = ()) -> list[int]:
    """Signal a tree's processes, and return their pids. With no signal it only lists them. Blocks."""
    living = [pid for pid in host.members([tree])[tree] if pid not in spared]
    if number:
        for pid in living:
            with suppress(OSError):
                os.kill(pid, number)
    return living


def _mark(records: Path) -> int:
    """Return the number with which a container's processes are marked, which any later agent can work out again."""
    return int.from_bytes(hashlib.sha256(os.fsencode(records)).digest()[:7])


def _command(records: Path, logs: Path, account: Account | None) -> str:
    """Return the shell text that runs the launch script. A user's directory is opened only as that user."""
    script, out, err = (shlex.quote(str(p)) for p in (records / SCRIPT, logs / "prelaunch.out", logs / "prelaunch.err"))
    job = f"exec >>{out} 2>>{err}; . {script}"
    if not account:
        return job
    identity = f"--reuid={account.uid}", f"--regid={account.gid}", f"--groups={','.join(map(str, account.groups))}"
    return shlex.join(["exec", program("setpriv"), *identity, program("bash"), "-c", f"umask 077; {job}"])


def _read(record: Path) -> _RunRecord | None:
    """Read a run record, or return None if nothing has been written."""
    text = ""
    with suppress(FileNotFoundError):
        text = os.fsdecode(record.read_bytes())
    if not text:
        return None
    head, cgroup, outcome, *_ = *text.split("\n"), "", ""
    match head.split():
        case ["1", pid, started] if pid.isascii() and pid.isdigit():
            return _RunRecord(int(pid), started, cgroup, outcome)
        case [version, *_] if version.isascii() and version.isdigit() and version != "1":
            raise StoreError(f"{record} has format {version[:9]}, and this Mohair reads 1: upgrade it")
    raise StoreError(f"{record} is damaged. Emptying it gives up its container's exit code, once that has ended")


def _code_of(run: _RunRecord) -> int | None:
    if run.outcome == "unconfined":
        raise MohairError(f"Cannot enter the cgroup {run.cgroup}; set mohair.node.isolation to polling")
    return int(run.outcome) if run.outcome.isascii() and run.outcome.isdigit() else None


def _with_run(tree: ProcessTree, run: _RunRecord | None) -> ProcessTree:
    """Add to a tree the cgroup that a run recorded, and its wrapper if that still lives."""
    if not run:
        return tree
    alive = not run.outcome and host.start_time(run.pid) == run.started
    return replace(tree, leader=run.pid if alive else None, cgroup=run.cgroup)


async def _readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
