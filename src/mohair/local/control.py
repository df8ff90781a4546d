"""Starts, finds and stops a local cluster from another process."""

import fcntl
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from mohair import __version__
from mohair.config.cluster_config import ClusterConfig
from mohair.local.inheritance import shortfalls
from mohair.model.errors import MohairError, UnreachableError
from mohair.store.state_dir import RunningCluster, StateDir
from mohair.system.common import PYTHON_VARIABLES

if TYPE_CHECKING:
    import subprocess

STOP_TIMEOUT_S = 60.0
LEAVE_SIGNAL = signal.SIGUSR1

_ANSWER_S = 2.0
_LOG_LIMIT_BYTES = 10 << 20
_CRASH_POLL_S = 1.0
_MAX_STARTS = 8  # Enough for a manager that crashes as it recovers to give up the applications to blame.


class Lifetime(StrEnum):
    """How long a local cluster stays."""

    EMBEDDED = auto()  # Until it has been idle for a while.
    KEPT = auto()  # Until `mohair down`.
    OWNED = auto()  # Until its standard input closes, as it does however its owner ends. Leaves no files.


class SpawnRequest(Struct, frozen=True, rename={"state_dir": "home", "cluster_config": "recipe"}):
    """The line that a new cluster process reads. It answers with a `RunningCluster`, or with an error's text."""

    state_dir: str
    cluster_config: ClusterConfig
    lifetime: Lifetime
    start_lock: int


@contextmanager
def using(state_dir: StateDir) -> Iterator[tuple[RunningCluster, bool]]:
    """Yield the running cluster, which will not leave meanwhile, and whether it had to be started.

    One that has crashed is started again, and recovers its jobs. So is an idle one that would hold our jobs to another
    command's limits. It may be of another version than ours: clients ask a manager what it can do.
    """
    state_dir.prepare()
    if (found := state_dir.running()) and found.embedded and shortfalls(found.inherited, of_hard_limits=True):
        _ask_to_leave(state_dir)
    with state_dir.locked("use", fcntl.LOCK_SH):
        with state_dir.locked("start") as start_lock:
            state_dir.require_reachable()
            found = state_dir.running()
            running = found or _start_embedded(state_dir, start_lock)
        if not (state_dir.conf / "yarn-site.xml").exists():
            state_dir.write_client_files(running.cluster_config.settings, running.addresses)
        yield running, not found


@contextmanager
def restarting_after_crashes(state_dir: StateDir, note: Callable[[str], None]) -> Iterator[None]:
    """Start the cluster again if it crashes meanwhile, since its caller would wait for that and nobody else may."""

    def watch() -> None:
        try:
            while not done.wait(_CRASH_POLL_S):
                if state_dir.crashed():
                    with state_dir.locked("start") as start_lock:
                        if state_dir.crashed():  # Unless another command has been quicker.
                            note(f"the local cluster has crashed, and is being started again; see {state_dir.log}")
                            _start_embedded(state_dir, start_lock)
        except (MohairError, OSError) as error:
            note(str(error))

    done = threading.Event()
    threading.Thread(target=watch, name="mohair-restart", daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def claiming(state_dir: StateDir, config: ClusterConfig) -> Iterator[tuple[RunningCluster | None, int]]:
    """Yield the cluster that already runs with this config, now kept; or else None and the lock to start one under."""
    state_dir.prepare()
    with state_dir.locked("use", fcntl.LOCK_SH), state_dir.locked("start") as start_lock:
        state_dir.require_reachable()
        if running := state_dir.running():
            _require_our_version(running)
            _require_same_config(running, config)
            state_dir.set_running(replace(running, embedded=False))
        yield running, start_lock


def spawn(
    state_dir: StateDir, config: ClusterConfig, lifetime: Lifetime, start_lock: int, starts_left: int = _MAX_STARTS
) -> tuple[RunningCluster, "subprocess.Popen[bytes]"]:
    """Start a cluster process, and return when its nodes have joined.

    It shares the lock, in case we die before that.
    """
    import subprocess

    # The cluster outlives this command and serves others, so it gets no more of our environment than it needs.
    node = config.interpret(str(state_dir.path)).node
    wanted = (
        *node.inherited_variables,
        *node.images.engine_variables,
        *PYTHON_VARIABLES,
        "PATH",
        "CUDA_VISIBLE_DEVICES",
    )
    with suppress(OSError):
        if state_dir.log.stat().st_size > _LOG_LIMIT_BYTES:
            state_dir.log.replace(state_dir.log.with_suffix(".log.1"))
    with open(state_dir.log, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mohair.local.daemon"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env={name: os.environ[name] for name in wanted if name in os.environ},
            pass_fds=[start_lock],
            start_new_session=True,
        )
    assert process.stdin
    assert process.stdout
    with process.stdout, suppress(BrokenPipeError, DecodeError):
        process.stdin.write(json.encode(SpawnRequest(str(state_dir.path), config, lifetime, start_lock)) + b"\n")
        process.stdin.flush()
        answer = json.decode(process.stdout.readline(), type=RunningCluster | str)
        if isinstance(answer, RunningCluster):
            return answer, process
        process.stdin.close()
        process.wait()
        raise MohairError(f"the local cluster did not start: {answer}")
    process.kill()
    if process.wait() == os.EX_SOFTWARE and starts_left > 1:
        return spawn(state_dir, config, lifetime, start_lock, starts_left - 1)
    last_line = state_dir.log.read_text(errors="replace").strip().rpartition("\n")[2]
    raise MohairError(f"the local cluster did not start, and {state_dir.log} ends with: {last_line}")


def stop(state_dir: StateDir) -> bool:
    """Stop the cluster and its containers, wait until it has gone, and return whether there was one."""
    if not state_dir.database.exists():
        return False
    with state_dir.locked("start") as start_lock:
        was_there = state_dir.is_held() or state_dir.crashed()
        for _ in range(_MAX_STARTS):
            if state_dir.crashed():  # Its containers run on, and the next cluster is what ends them.
                _start_embedded(state_dir, start_lock)
            if pid := state_dir.holder_pid():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            wait_until_stopped(state_dir)
            if not state_dir.crashed():
                return was_there
    raise MohairError(f"the cluster keeps failing as it stops, so its containers may run on; see {state_dir.log}")


def wait_until_stopped(state_dir: StateDir) -> None:
    deadline = time.monotonic() + STOP_TIMEOUT_S
    while state_dir.is_held():
        if time.monotonic() > deadline:
            raise MohairError(
                f"the cluster in {state_dir.path} has not stopped in {STOP_TIMEOUT_S:g}s; see {state_dir.log}"
            )
        time.sleep(0.005)


def _ask_to_leave(state_dir: StateDir) -> None:
    """Have an embedded cluster leave now if it is idle. It answers by withdrawing its record, or else touching it."""
    stamp, deadline = state_dir.running_stamp(), time.monotonic() + _ANSWER_S
    with suppress(ProcessLookupError, UnreachableError):
        with state_dir.locked("start"):  # Or a cluster that is starting might have the signal, and no handler yet.
            if state_dir.running() and (pid := state_dir.holder_pid()):
                os.kill(pid, LEAVE_SIGNAL)
        while stamp and state_dir.running_stamp() == stamp and time.monotonic() < deadline:
            time.sleep(0.002)


def _start_embedded(state_dir: StateDir, start_lock: int) -> RunningCluster:
    """Start an embedded cluster with the config of the last one that ran here."""
    return spawn(state_dir, state_dir.cluster_config(), Lifetime.EMBEDDED, start_lock)[0]


def _require_our_version(running: RunningCluster) -> None:
    if running.version != __version__:
        raise MohairError(
            f"the local cluster is Mohair {running.version}, and this is {__version__}; "
            "when its jobs are done, stop it with `mohair down`"
        )


def _require_same_config(running: RunningCluster, config: ClusterConfig) -> None:
    already = "the local cluster is already"
    if running.embedded:
        already = "the local cluster, which an earlier command started, is"
    theirs, ours = ({"--nodes": str(each.nodes)} | each.settings for each in (running.cluster_config, config))
    if key := min((key for key in theirs | ours if theirs.get(key) != ours.get(key)), default=None):
        raise MohairError(
            f"{already} running with other settings: {key} is {theirs.get(key, 'unset')}, "
            f"not {ours.get(key, 'unset')}. Stop it first with `mohair down`"
        )
    if running.cluster_config.allocations != config.allocations:
        raise MohairError(
            f"{already} running with another allocation file. "
            "Change it with `mohair queues apply`, or stop it first with `mohair down`"
        )
