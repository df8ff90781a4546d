"""A local cluster's state directory. docs/local-cluster.md describes each file."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import Struct, json
from msgspec.structs import replace

from mohair.config.discovery import CLIENT_ADDRESS, HOSTNAME, LOCAL_MARK, LOOPBACK, RUNNING_FILE, WEB_ADDRESS
from mohair.config.properties import Properties
from mohair.model.errors import InputError, MohairError, StoreError
from mohair.system.files import replace_private

if TYPE_CHECKING:  # A command that finds its cluster running reads no settings.
    from mohair.config.queue_files import QueueFile
    from mohair.config.site import ClusterSettings

FORMAT_VERSION = 1

_MADE_BY_CLIENTS = ("staging", "packed")  # Perhaps before any cluster has run.
_CLIENT_DEFAULTS = {
    # Hadoop's clients would otherwise retry a cluster that has gone for a quarter of an hour.
    "yarn.resourcemanager.connect.max-wait.ms": "30000",
    "yarn.resourcemanager.connect.retry-interval.ms": "500",
}


class _Versioned(Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION


class Recipe(_Versioned, frozen=True):
    """What a cluster is started with. Variables in the settings, and includes, are already expanded.

    `allocations` is the text of the Fair scheduler's file. `directory` and `overrides` are where the rest
    came from, for `rmadmin -refreshQueues`.
    """

    nodes: int = 1
    settings: dict[str, str] = {}
    allocations: str | None = None
    directory: str | None = None
    overrides: dict[str, str] = {}

    def interpret(self, origin: str) -> "ClusterSettings":
        from mohair.config.site import read_cluster

        return read_cluster(self._properties(origin), self.nodes, self.allocations)

    def with_queues(self, file: "QueueFile") -> "Recipe":
        """The file's queues in place of these. If they would not start, the InputError has the file's line."""
        from mohair.config.site import read_cluster

        properties = file.over(self._properties("the cluster's settings"))
        read_cluster(properties, self.nodes, file.tree or file.allocations)
        return replace(self, settings=properties.expanded(), allocations=file.allocations)

    def _properties(self, origin: str) -> Properties:
        properties = Properties()
        properties.update(self.settings, origin)
        return properties


class Running(_Versioned, frozen=True):
    """An `embedded` cluster leaves when it has been idle for a while."""

    pid: int
    version: str
    addresses: dict[str, str]
    embedded: bool
    recipe: Recipe
    warnings: tuple[str, ...] = ()

    @property
    def address(self) -> str:
        return self.addresses[CLIENT_ADDRESS]

    @property
    def web_url(self) -> str:
        scheme = "https" if "mohair.web.certificate-file" in self.recipe.settings else "http"
        return f"{scheme}://{self.addresses[WEB_ADDRESS]}"


Stored = TypeVar("Stored", bound=_Versioned)


class Home:
    """Three locks order the processes that share it:

    start.lock is held while a cluster is looked for and, if there is none, started.
    cluster.lock is held by the cluster for all its life, so it is what says that one is running.
    use.lock is shared by commands at work. An idle embedded cluster leaves only if it can take it whole.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.conf = path / "conf"
        self.staging = path / "staging"
        self.database = path / "state.db"
        self.log = path / "cluster.log"
        self.audit_log = path / "audit.log"
        self.container_logs = path / "logs"
        self.node_files = path / "node-files"
        self._recipe = path / "settings.json"
        self._cluster_lock = path / "cluster.lock"
        self._running = path / RUNNING_FILE

    def prepare(self) -> None:
        """Make it private. In a directory that holds other things too, only our own files are."""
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

    def is_occupied(self) -> bool:
        try:
            with self.locked("cluster", fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True

    def occupy(self) -> int:
        """Take cluster.lock, which only our exit releases, and put our pid in it."""
        lock = self.open_lock("cluster")
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.ftruncate(lock, os.write(lock, b"%d\n" % os.getpid()))  # In place, so that it works on a full disk.
        return lock

    def occupy_as(self, role: str) -> int:
        """For a manager or a node, whose home is a directory within MOHAIR_HOME."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.prepare()
        with self.locked("start"):
            if pid := self.occupant():
                raise MohairError(f"a {role} is already running in {self.path}, as process {pid}")
            return self.occupy()

    def occupant(self) -> int | None:
        return int(self._cluster_lock.read_text()) if self.is_occupied() else None

    def is_still_held_by(self, lock: int) -> bool:
        """False once the directory has been deleted, even if another has been made in its place."""
        try:
            return os.path.samestat(os.fstat(lock), self._cluster_lock.stat())
        except OSError:
            return False

    def crashed(self) -> bool:
        return self._running.exists() and not self.is_occupied()

    def running(self) -> Running | None:
        """None also while a cluster is starting or stopping."""
        return _load(self._running, Running) if self._running.exists() and self.is_occupied() else None

    def set_running(self, running: Running | None) -> None:
        if running:
            replace_private(self._running, json.encode(running))
        else:
            self._running.unlink(missing_ok=True)

    def recipe(self) -> Recipe:
        """That of the last cluster that ran here."""
        return _load(self._recipe, Recipe) or Recipe()

    def save_recipe(self, recipe: Recipe) -> None:
        replace_private(self._recipe, json.format(json.encode(recipe)))

    def write_client_files(self, settings: dict[str, str], addresses: dict[str, str], local: bool = True) -> None:
        """Unless the cluster is `local`, they are to be copied to other machines."""
        from mohair.cluster.client_files import write_files
        from mohair.config.site import PROXY_ADDRESS

        everything = _CLIENT_DEFAULTS | settings | addresses
        if local:
            everything |= {HOSTNAME: LOOPBACK, LOCAL_MARK: str(self.path)}
        # Or Spark would name the proxy by whatever the machine calls 127.0.0.1, which the Host check may refuse.
        everything[PROXY_ADDRESS] = addresses[WEB_ADDRESS]
        write_files(self.conf, everything, self.staging if local else None)

    def _own_paths(self) -> tuple[Path, ...]:
        files = self.database, self.log, self.audit_log, self._recipe, self._running
        return self.conf, self.container_logs, self.node_files, self.staging, *files

    def _is_ours_alone(self) -> bool:
        ours = (*(path.name for path in self._own_paths()), *_MADE_BY_CLIENTS)
        return all(path.suffix == ".lock" or path.name.startswith(ours) for path in self.path.iterdir())


def _load(path: Path, kind: type[Stored]) -> Stored | None:
    try:
        data = path.read_bytes()
        if (version := json.decode(data, type=_Versioned).format) > FORMAT_VERSION:
            raise StoreError(f"{path} has format {version}, and this Mohair reads {FORMAT_VERSION}: upgrade it")
        return json.decode(data, type=kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise StoreError(f"cannot read {path} ({error}); `mohair down` and then `mohair up` write it anew") from None
