"""Starts, finds and stops a local cluster from another process."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum, auto

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from mohair import __version__
from mohair.config.cluster_config import ClusterConfig
from mohair.model.errors import MohairError
from mohair.store.state_dir import RunningCluster, StateDir
from mohair.system.common import PYTHON_VARIABLES

STOP_TIMEOUT_S = 60.0

_LOG_LIMIT_BYTES = 10 << 20


class Lifetime(StrEnum):
    EMBEDDED = auto()  # Until it has been idle for a while.
    KEPT = auto()  # Until `mohair down`.
    OWNED = auto()  # Until its standard input closes, as it does however its owner ends. Leaves no files.


class SpawnRequest(Struct, frozen=True):
    """The line that a new cluster process reads. It answers with a `RunningCluster`, or with an error's text."""

    home: str
    cluster_config: ClusterConfig
    lifetime: Lifetime
    start_lock: int


@contextmanager
def using(home: StateDir) -> Iterator[tuple[RunningCluster, bool]]:
    """The running cluster, which will not leave meanwhile, and whether it had to be started."""
    home.prepare()
    with home.locked("use", fcntl.LOCK_SH):
        with home.locked("start") as start_lock:
            found = home.running()
            running = found or spawn(home, home.cluster_config(), Lifetime.EMBEDDED, start_lock)[0]
        _require_our_version(running)
        if not (home.conf / "yarn-site.xml").exists():
            home.write_client_files(running.cluster_config.settings, running.addresses)
        yield running, not found


@contextmanager
def claiming(home: StateDir, cluster_config: ClusterConfig) -> Iterator[tuple[RunningCluster | None, int]]:
    """The cluster that already runs with this recipe, now kept; or else None and the lock to start one under."""
    home.prepare()
    with home.locked("use", fcntl.LOCK_SH), home.locked("start") as start_lock:
        if running := home.running():
            _require_our_version(running)
            _require_cluster_config(running, cluster_config)
            home.set_running(replace(running, embedded=False))
        yield running, start_lock


def spawn(
    home: StateDir, cluster_config: ClusterConfig, lifetime: Lifetime, start_lock: int
) -> tuple[RunningCluster, subprocess.Popen[bytes]]:
    """Returns when the nodes have joined. The process shares the lock, in case we die before that."""
    # The cluster outlives this command and serves others, so it gets no more of our environment than it needs.
    wanted = (
        *cluster_config.interpret(str(home.path)).node.inherited_variables,
        *PYTHON_VARIABLES,
        "PATH",
        "CUDA_VISIBLE_DEVICES",
    )
    with suppress(OSError):
        if home.log.stat().st_size > _LOG_LIMIT_BYTES:
            home.log.replace(home.log.with_suffix(".log.1"))
    with open(home.log, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as log:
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
        process.stdin.write(json.encode(SpawnRequest(str(home.path), cluster_config, lifetime, start_lock)) + b"\n")
        process.stdin.flush()
        answer = json.decode(process.stdout.readline(), type=RunningCluster | str)
        if isinstance(answer, RunningCluster):
            return answer, process
        process.stdin.close()
        process.wait()
        raise MohairError(f"the local cluster did not start: {answer}")
    process.kill()
    process.wait()
    last_line = home.log.read_text(errors="replace").strip().rpartition("\n")[2]
    raise MohairError(f"the local cluster did not start, and {home.log} ends with: {last_line}")


def stop(home: StateDir) -> bool:
    """Whether there was a cluster to stop. Returns when it has gone, and its containers with it."""
    if not home.database.exists():
        return False
    with home.locked("start") as start_lock:
        if home.crashed():  # Its containers run on, and the next cluster is what ends them.
            spawn(home, home.cluster_config(), Lifetime.EMBEDDED, start_lock)
        if pid := home.occupant():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        await_vacancy(home)
        return pid is not None


def await_vacancy(home: StateDir) -> None:
    deadline = time.monotonic() + STOP_TIMEOUT_S
    while home.is_occupied():
        if time.monotonic() > deadline:
            raise MohairError(f"the cluster in {home.path} has not stopped in {STOP_TIMEOUT_S:g}s; see {home.log}")
        time.sleep(0.005)


def _require_our_version(running: RunningCluster) -> None:
    if running.version != __version__:
        raise MohairError(
            f"the local cluster is Mohair {running.version}, and this is {__version__}; "
            "when its jobs are done, stop it with `mohair down`"
        )


def _require_cluster_config(running: RunningCluster, cluster_config: ClusterConfig) -> None:
    already = (
        "the local cluster, which an earlier command started, is"
        if running.embedded
        else "the local cluster is already"
    )
    theirs, ours = ({"--nodes": str(each.nodes)} | each.settings for each in (running.cluster_config, cluster_config))
    differing = sorted(key for key in theirs | ours if theirs.get(key) != ours.get(key))
    if differing:
        key = differing[0]
        raise MohairError(
            f"{already} running with other settings: {key} is {theirs.get(key, 'unset')}, "
            f"not {ours.get(key, 'unset')}. Stop it first with `mohair down`"
        )
    if running.cluster_config.allocations != cluster_config.allocations:
        raise MohairError(
            f"{already} running with another allocation file. "
            "Change it with `mohair queues apply`, or stop it first with `mohair down`"
        )
