"""Starts, finds and stops a local cluster from another process."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import StrEnum, auto
from pathlib import Path

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from mohair import __version__
from mohair.cluster.home import Home, Recipe, Running
from mohair.config.discovery import LOCAL_MARK
from mohair.model.errors import MohairError
from mohair.system.common import PYTHON_VARIABLES

STOP_TIMEOUT_S = 60.0

_LOG_LIMIT_BYTES = 10 << 20


class Lifetime(StrEnum):
    EMBEDDED = auto()  # Until it has been idle for a while.
    KEPT = auto()  # Until `mohair down`.
    OWNED = auto()  # Until its standard input closes, as it does however its owner ends. Leaves no files.


class Briefing(Struct, frozen=True):
    """The line that a new cluster process reads. It answers with a `Running`, or with an error's text."""

    home: str
    recipe: Recipe
    lifetime: Lifetime
    start_lock: int


def make_recipe(
    conf: Path | None, settings: Mapping[str, str], nodes: int, origin: str
) -> tuple[Recipe, tuple[str, ...]]:
    """Checks the settings here, where their files and lines are known. Also returns the warnings."""
    from mohair.config import site
    from mohair.config.queue_files import read_configuration

    properties, file = read_configuration(conf, settings, origin)
    warnings = site.read_cluster(properties, nodes, file.tree).warnings
    expanded = {
        key: value for key, value in properties.expanded().items() if key not in (LOCAL_MARK, site.PROXY_ADDRESS)
    }
    return Recipe(
        nodes=nodes,
        settings=expanded,
        allocations=file.allocations,
        directory=str(conf.absolute()) if conf else None,
        overrides=dict(settings),
    ), warnings


@contextmanager
def using(home: Home) -> Iterator[tuple[Running, bool]]:
    """The running cluster, which will not leave meanwhile, and whether it had to be started."""
    home.prepare()
    with home.locked("use", fcntl.LOCK_SH):
        with home.locked("start") as start_lock:
            found = home.running()
            running = found or spawn(home, home.recipe(), Lifetime.EMBEDDED, start_lock)[0]
        _require_our_version(running)
        if not (home.conf / "yarn-site.xml").exists():
            home.write_client_files(running.recipe.settings, running.addresses)
        yield running, not found


@contextmanager
def claiming(home: Home, recipe: Recipe) -> Iterator[tuple[Running | None, int]]:
    """The cluster that already runs with this recipe, now kept; or else None and the lock to start one under."""
    home.prepare()
    with home.locked("use", fcntl.LOCK_SH), home.locked("start") as start_lock:
        if running := home.running():
            _require_our_version(running)
            _require_recipe(running, recipe)
            home.set_running(replace(running, embedded=False))
        yield running, start_lock


def spawn(home: Home, recipe: Recipe, lifetime: Lifetime, start_lock: int) -> tuple[Running, subprocess.Popen[bytes]]:
    """Returns when the nodes have joined. The process shares the lock, in case we die before that."""
    # The cluster outlives this command and serves others, so it gets no more of our environment than it needs.
    wanted = (
        *recipe.interpret(str(home.path)).node.inherited_variables,
        *PYTHON_VARIABLES,
        "PATH",
        "CUDA_VISIBLE_DEVICES",
    )
    with suppress(OSError):
        if home.log.stat().st_size > _LOG_LIMIT_BYTES:
            home.log.replace(home.log.with_suffix(".log.1"))
    with open(home.log, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mohair.cluster.daemon"],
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
        process.stdin.write(json.encode(Briefing(str(home.path), recipe, lifetime, start_lock)) + b"\n")
        process.stdin.flush()
        answer = json.decode(process.stdout.readline(), type=Running | str)
        if isinstance(answer, Running):
            return answer, process
        process.stdin.close()
        process.wait()
        raise MohairError(f"the local cluster did not start: {answer}")
    process.kill()
    process.wait()
    last_line = home.log.read_text(errors="replace").strip().rpartition("\n")[2]
    raise MohairError(f"the local cluster did not start, and {home.log} ends with: {last_line}")


def stop(home: Home) -> bool:
    """Whether there was a cluster to stop. Returns when it has gone, and its containers with it."""
    if not home.database.exists():
        return False
    with home.locked("start") as start_lock:
        if home.crashed():  # Its containers run on, and the next cluster is what ends them.
            spawn(home, home.recipe(), Lifetime.EMBEDDED, start_lock)
        if pid := home.occupant():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        await_vacancy(home)
        return pid is not None


def await_vacancy(home: Home) -> None:
    deadline = time.monotonic() + STOP_TIMEOUT_S
    while home.is_occupied():
        if time.monotonic() > deadline:
            raise MohairError(f"the cluster in {home.path} has not stopped in {STOP_TIMEOUT_S:g}s; see {home.log}")
        time.sleep(0.005)


def _require_our_version(running: Running) -> None:
    if running.version != __version__:
        raise MohairError(
            f"the local cluster is Mohair {running.version}, and this is {__version__}; "
            "when its jobs are done, stop it with `mohair down`"
        )


def _require_recipe(running: Running, recipe: Recipe) -> None:
    already = (
        "the local cluster, which an earlier command started, is"
        if running.embedded
        else "the local cluster is already"
    )
    theirs, ours = ({"--nodes": str(each.nodes)} | each.settings for each in (running.recipe, recipe))
    differing = sorted(key for key in theirs | ours if theirs.get(key) != ours.get(key))
    if differing:
        key = differing[0]
        raise MohairError(
            f"{already} running with other settings: {key} is {theirs.get(key, 'unset')}, "
            f"not {ours.get(key, 'unset')}. Stop it first with `mohair down`"
        )
    if running.recipe.allocations != recipe.allocations:
        raise MohairError(
            f"{already} running with another allocation file. "
            "Change it with `mohair queues apply`, or stop it first with `mohair down`"
        )
