"""A state directory: its files, and the locks on it. docs/local-cluster.md describes each file."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import json

from mohair.config.cluster_config import FORMAT_VERSION, ClusterConfig, Versioned
from mohair.config.discovery import (
    CLIENT_ADDRESS,
    HOSTNAME,
    LOCAL_MARK,
    LOGS_DIRECTORY,
    LOOPBACK,
    RUNNING_FILE,
    STOPPING_FILE,
    TOKEN_FILE,
    WEB_ADDRESS,
)
from mohair.model.errors import InputError, MohairError, StoreError
from mohair.system.files import replace_private
from mohair.system.holder import HOLDER_FILE, held_elsewhere, record_holder, recorded_holder

# What clients, `mohair manager` and `mohair node` put in MOHAIR_HOME, perhaps before any cluster has run there.
_MADE_BY_OTHERS = ("staging", "packed", "digests", "jobs.key", ".jobs.key", "manager", "node", "login")
_CLIENT_DEFAULTS = {
    # Hadoop's clients would otherwise retry a cluster that has gone for a quarter of an hour.
    "yarn.resourcemanager.connect.max-wait.ms": "30000",
    "yarn.resourcemanager.connect.retry-interval.ms": "500",
}


class Inherited(msgspec.Struct, frozen=True):
    """What a local cluster has kept of the command that started it: its niceness, and its hard limits by name."""

    niceness: int = 0
    hard_limits: dict[str, int] = {}


class RunningCluster(Versioned, frozen=True, rename={"cluster_config": "recipe"}):  # The stored key.
    """What running.json says of a local cluster. An `embedded` one exits when it has been idle for a while."""

    pid: int
    version: str
    addresses: dict[str, str]
    embedded: bool
    cluster_config: ClusterConfig
    warnings: tuple[str, ...] = ()
    inherited: Inherited = Inherited()

    @property
    def address(self) -> str:
        return self.addresses[CLIENT_ADDRESS]

    @property
    def web_url(self) -> str:
        scheme = "https" if "mohair.web.certificate-file" in self.cluster_config.settings else "http"
        return f"{scheme}://{self.addresses[WEB_ADDRESS]}"


Stored = TypeVar("Stored", bound=Versioned)


class StateDir:
    """The directory of a local cluster, a manager or a node. Three locks order the processes that share it:

    start.lock is held while a cluster is looked for and, if there is none, started.
    cluster.lock is held by the cluster for all its life, so it is what says that one is running.
    use.lock is shared by commands at work. An idle embedded cluster exits only if it can take it exclusively.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.conf = path / "conf"
        self.staging = path / "staging"
        self.database = path / "state.db"
        self.log = path / "cluster.log"
        self.audit_log = path / "audit.log"
        self.container_logs = path / LOGS_DIRECTORY
        self.node_files = path / "node-files"
        self.results = path / "job-results"
        self.secret = path / "cluster.secret"
        self.token = path / TOKEN_FILE
        self._cluster_config = path / "settings.json"
        self._cluster_lock = path / "cluster.lock"
        self._running = path / RUNNING_FILE
        self._last_running = path / STOPPING_FILE

    def prepare(self) -> None:
        """Make the directory, and make it private. If it holds other things too, only our own files are private."""
        if os.fsencode(self.path) != str(self.path).encode(errors="replace"):  # The client files have to name it.
            raise InputError(f"{self.path} is not UTF-8, or this locale is not; choose another MOHAIR_HOME")
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            status = self.path.stat()
            if status.st_uid != os.geteuid():
                raise InputError(f"{self.path} belongs to another user; set MOHAIR_HOME to a directory of yours")
            if status.st_mode & 0o077 and not status.st_mode & stat.S_ISVTX and self._is_ours_alone():
                self.path.chmod(0o700)
            elif status.st_mode & stat.S_IWOTH:
                raise InputError(f"others can write to {self.path}; set MOHAIR_HOME to a private directory")
            taken = [path for path in self._own_paths() if path.exists()]
            if taken and not self._cluster_lock.exists() and self.database not in taken:
                raise InputError(f"{taken[0]} is not Mohair's, and would be replaced; choose another MOHAIR_HOME")
            self._cluster_lock.touch(0o600)
        except OSError as error:
            raise InputError(f"cannot use {self.path} as MOHAIR_HOME: {error.strerror}") from None

    def open_lock(self, name: str) -> int:
        try:
            return os.open(self.path / f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise InputError(f"cannot use {self.path} as MOHAIR_HOME: {error.strerror}") from None

    @contextmanager
    def locked(self, name: str, how: int = fcntl.LOCK_EX) -> Iterator[int]:
        lock = self.open_lock(name)
        try:
            fcntl.flock(lock, how)
            yield lock
        finally:
            os.close(lock)

    def is_held(self) -> bool:
        try:
            with self.locked("cluster", fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True

    def acquire(self) -> int:
        """Take cluster.lock, which only our exit releases, and put our pid in it."""
        lock = self.open_lock("cluster")
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.ftruncate(lock, os.write(lock, b"%d\n" % os.getpid()))  # In place, so that it works on a full disk.
        record_holder(self.path)
        return lock

    def acquire_as(self, role: str) -> int:
        """Take cluster.lock for a manager or a node, whose directory is within MOHAIR_HOME. Raises if it is held."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.prepare()
        with self.locked("start"):
            if pid := self.holder_pid(f"a {role}"):
                raise MohairError(f"a {role} is already running in {self.path}, as process {pid}")
            return self.acquire()

    def holder_pid(self, what: str = "the local cluster") -> int | None:
        """Return the pid of the process that holds cluster.lock, if any does. Raises if it is not a pid here."""
        if not self.is_held():
            return None
        if (holder := recorded_holder(self.path)) and not holder.can_be_signalled:
            raise held_elsewhere(what, self.path, holder)
        return int(self._cluster_lock.read_text())

    def is_reachable(self) -> bool:
        """Whether the last holder's loopback is ours."""
        return not (holder := recorded_holder(self.path)) or holder.can_be_reached

    def require_reachable(self) -> None:
        """Raise if the cluster runs on another machine, since whatever has its ports on this one is not it."""
        if (holder := recorded_holder(self.path)) and not holder.can_be_reached and self.is_held():
            raise held_elsewhere("the local cluster", self.path, holder)

    def is_still_held_by(self, lock: int) -> bool:
        """Say whether `lock` is still this directory's: not once that was deleted, even if another took its place."""
        try:
            return os.path.samestat(os.fstat(lock), self._cluster_lock.stat())
        except OSError:
            return False

    def crashed(self) -> bool:
        """Whether the last cluster ended without stopping in good order, so that its containers may run on."""
        return (self._running.exists() or self._last_running.exists()) and not self.is_held()

    def running(self) -> RunningCluster | None:
        """Return the record of the cluster that runs here. There is none while it is starting or stopping."""
        return _load(self._running, RunningCluster) if self._running.exists() and self.is_held() else None

    def set_running(self, running: RunningCluster) -> None:
        replace_private(self._running, json.encode(running))

    def running_stamp(self) -> int | None:
        """Return a number that `touch_running` changes, or None if the record has been withdrawn."""
        with suppress(FileNotFoundError):
            return self._running.stat().st_mtime_ns
        return None

    def touch_running(self) -> None:
        if stamp := self.running_stamp():
            os.utime(self._running, ns=(stamp, stamp + 10**9))

    def withdraw_running(self) -> None:
        """Hide the record from new commands. Until `note_stopped`, an exit still counts as a crash."""
        with suppress(FileNotFoundError):
            self._running.replace(self._last_running)

    def note_stopped(self) -> None:
        self._last_running.unlink(missing_ok=True)

    def cluster_config(self) -> ClusterConfig:
        """Return the config of the last cluster that ran here, or the default."""
        return _load(self._cluster_config, ClusterConfig) or ClusterConfig()

    def save_cluster_config(self, cluster_config: ClusterConfig) -> None:
        replace_private(self._cluster_config, json.format(json.encode(cluster_config)))

    def write_client_files(self, settings: dict[str, str], addresses: dict[str, str], local: bool = True) -> None:
        """Write Hadoop's client files. Unless the cluster is `local`, they are to be copied to other machines."""
        # Imported here, since every command loads this module and few write these files.
        from mohair.config.client_files import write_files
        from mohair.config.yarn_site import PROXY_ADDRESS

        everything = _CLIENT_DEFAULTS | settings | addresses
        if local:
            everything |= {HOSTNAME: LOOPBACK, LOCAL_MARK: str(self.path)}
        # Or Spark would name the proxy by whatever the machine calls 127.0.0.1, which the Host check may refuse.
        everything[PROXY_ADDRESS] = addresses[WEB_ADDRESS]
        write_files(self.conf, everything, self.staging if local else None)

    def _own_paths(self) -> tuple[Path, ...]:
        """What a cluster replaces or prunes, and so must not find there before its first run."""
        files = self.database, self.log, self.audit_log, self._cluster_config, self._running, self.path / HOLDER_FILE
        return self.conf, self.container_logs, self.node_files, self.results, self.secret, self.token, *files

    def _is_ours_alone(self) -> bool:
        ours = (*(path.name for path in self._own_paths()), *_MADE_BY_OTHERS)
        return all(path.suffix == ".lock" or path.name.startswith(ours) for path in self.path.iterdir())


def _load(path: Path, kind: type[Stored]) -> Stored | None:
    try:
        data = path.read_bytes()
        if (version := json.decode(data, type=Versioned).format) > FORMAT_VERSION:
            raise StoreError(f"{path} has format {version}, and this Mohair reads {FORMAT_VERSION}: upgrade it")
        return json.decode(data, type=kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise StoreError(f"cannot read {path} ({error}); `mohair down` and then `mohair up` write it anew") from None
