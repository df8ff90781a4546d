"""The results that one process's nodes keep.

    ROOT/v1/store.json                 this directory's own id, and those of the nodes that have written to it
    ROOT/v1/APPLICATION/job.json       whose they are. Its time is when the last container began or ended
    ROOT/v1/APPLICATION/CONTAINER/     as `runner.directory_results` describes
    ROOT/spares/USER/                  large copies of inputs, between one container and the next

Only age removes results. Where containers run as their submitters, a container's directory is its user's, and the node
works in it with that user's rights alone, or to remove.
"""

import hashlib
import logging
import os
import subprocess
import threading
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from mohair.model.errors import AccessDeniedError, InputError, StoreError
from mohair.model.ids import ApplicationId, ContainerId, NodeId
from mohair.model.results import NodeResults, ReadResults, Try
from mohair.runner import directory_results as kept
from mohair.runner.directory_inputs import RETIRED, has_room_for_spares, retire
from mohair.system.accounts import Account, acting_as, acting_in, make_directory, make_traversable, shortcut_to
from mohair.system.common import now_ms
from mohair.system.files import remove_tree, replace_private

_SPARES = "spares"
_JOB = "job.json"
_SPARE_LIFE_MS = 3_600_000
_NODES_REMEMBERED = 1000
_SCRIPTS_TARS = "container_*/results.*.tar"

log = logging.getLogger(__name__)


class _Store(Struct, frozen=True):
    id: str
    nodes: tuple[NodeId, ...] = ()


class _Job(Struct, frozen=True):
    user: str | None = None
    account: Account | None = None


class ResultsArea:
    """A results directory. Every method blocks, but for `add_node`, `is_running`, `directory` and `spares`.

    `logs` is the nodes' log directory, where scripts left results before the nodes were upgraded.
    """

    def __init__(self, root: Path, logs: Path, keep_ms: int) -> None:
        self._root = root / "v1"
        self._spares = root / _SPARES
        self._logs = logs
        self._keep_ms = keep_ms
        self._running: dict[NodeId, Collection[ContainerId]] = {}
        self._store: _Store | None = None
        self._new_id = os.urandom(16).hex()
        self._making = threading.Lock()
        self._finishing: dict[ContainerId, threading.Lock] = {}

    def add_node(self, node: NodeId, running: Collection[ContainerId]) -> None:
        """Serve one more node. `running` is its own table, and is read at each call."""
        self._running[node] = running

    def is_running(self, application: ApplicationId) -> bool:
        return any(each.application == application for table in self._running.values() for each in list(table))

    def directory(self, container: ContainerId) -> Path:
        return self._root / str(container.application) / str(container)

    def spares(self, user: str) -> Path:
        return self._spares / hashlib.sha256(user.encode()).hexdigest()[:32]

    def make_directory(self, container: ContainerId, user: str, account: Account | None) -> None:
        """Make the `directory` and `spares` of a container that is among its node's running ones."""
        directory = self.directory(container)
        try:
            with self._making:
                make_traversable(directory.parent, shared=bool(account))
                if not self._store:
                    store = self._read_store()
                    replace_private(self._root / "store.json", json.encode(store))
                    self._store = store
                if not (record := directory.with_name(_JOB)).exists():
                    replace_private(record, json.encode(_Job(user, account)))
                make_directory(directory, account)
            if account:
                make_traversable(self._spares, shared=True)
                make_directory(self.spares(user), account)
        except OSError as error:
            raise StoreError(f"cannot keep results in {self._root}: {error.strerror}") from None

    def finish(self, container: ContainerId) -> None:
        """Tidy up after a container whose processes have gone, doing whatever its runner did not. It never raises."""
        directory = self.directory(container)
        with self._finishing.setdefault(container, threading.Lock()):
            try:
                if directory.exists():
                    self._finish_tries(directory)
                    with suppress(FileNotFoundError):
                        os.utime(directory.with_name(_JOB))
                self._remove_if_empty(directory.parent)
            except (OSError, ValueError, OverflowError) as error:  # The job can have written anything there.
                log.warning("cannot part the results of %s from its inputs, and will try again: %s", container, error)
        self._finishing.pop(container, None)

    def require_owner(self, application: ApplicationId, user: str) -> None:
        directories = self._root / str(application), self._logs / str(application)
        if any(each.exists() for each in directories) and self._job(directories[0]).user != user:
            raise AccessDeniedError(f"User {user} cannot have the results of {application}, which is another user's")

    def summarize(self, application: ApplicationId) -> NodeResults:
        top = self._root / str(application)
        is_running, account = self.is_running(application), self._job(top).account
        ended = self._finish_ended(top)
        tries = size_bytes = 0
        for container in _containers(top):
            with acting_in(top, account) as within:
                more_tries, more_bytes = kept.count(f"{within}/{container}")
            tries, size_bytes = tries + more_tries, size_bytes + more_bytes
        store = self._store or self._read_store()
        return NodeResults(
            store=store.id,
            nodes=store.nodes,
            tries=tries,
            size_bytes=size_bytes,
            expires_ms=_written_ms(top) + self._keep_ms if tries else 0,
            ended=tuple(ended),
            is_running=is_running,
            in_logs=any((self._logs / str(application)).glob(_SCRIPTS_TARS)),
        )

    def pieces(self, application: ApplicationId, request: ReadResults) -> Generator[bytes, None, None]:
        """Yield a tar of a job's results. Each piece may be asked for from another thread."""
        from mohair.runner.directory_tar import tar_pieces

        top = self._root / str(application)
        account = self._job(top).account
        containers = [each for each in _containers(top) if request.container in (None, each)]
        only = None if request.only is None else [os.fsdecode(path) for path in request.only]

        def tries(within: Path) -> Iterator[tuple[str, str]]:
            for container in containers:
                directory = f"{within}/{container}"
                for name in kept.tries_in(directory):
                    if request.rank is None or ((which := Try.parse(name)) and which.rank == request.rank):
                        yield f"{directory}/{name}", f"{container}/{name}"

        with shortcut_to(top, account) as within, closing(tar_pieces(tries(within), only, request.with_data)) as pieces:
            while True:
                with acting_as(account):
                    piece = next(pieces, None)
                if piece is None:
                    return
                yield piece

    def delete(self, application: ApplicationId, containers: Sequence[ContainerId]) -> None:
        for container in containers:
            if container.application != application or self._runs(container):
                raise InputError(f"{container} is not a container of {application} that has ended")
        for container in containers:
            remove_tree(directory := self.directory(container))
            if directory.exists():
                raise StoreError(f"some of {directory} cannot be removed")
        self._remove_if_empty(self._root / str(application))

    def prune(self) -> None:
        """Remove the results that have expired and the spares that nothing took, and finish what a crash left."""
        oldest_ms = now_ms() - self._keep_ms
        for top in self._root.glob("application_*"):
            with suppress(InputError, OSError):
                self._finish_ended(top)
                if _written_ms(top) < oldest_ms and not self.is_running(ApplicationId.parse(top.name)):
                    remove_tree(top)
        for top in self._logs.glob("application_*"):
            with suppress(OSError):  # A script that leaves results takes away the mark by which logs are pruned.
                tars = [] if (top / ".mohair").exists() else list(top.glob(_SCRIPTS_TARS))
                if tars and max(tar.lstat().st_mtime for tar in tars) * 1000 < oldest_ms:
                    remove_tree(top)
        for pool in self._spares.glob("*/*"):
            with suppress(OSError):
                is_old = pool.name.startswith(RETIRED) or pool.lstat().st_mtime * 1000 < now_ms() - _SPARE_LIFE_MS
                if is_old or not has_room_for_spares(self._spares):
                    remove_tree(retire(pool))
        for retired in self._spares.parent.glob(f"{RETIRED}*"):
            remove_tree(retired)

    def _runs(self, container: ContainerId) -> bool:
        return any(container in table for table in self._running.values())

    def _finish_ended(self, top: Path) -> list[ContainerId]:
        """Finish a job's containers that have ended unseen, and return all whose results are finished."""
        finished = []
        for container in _containers(top):
            if self._runs(container):
                continue
            directory = self.directory(container)
            if os.path.lexists(directory / kept.RUNNING) or not kept.saved_size(str(directory)):
                self.finish(container)
            if directory.exists() and not os.path.lexists(directory / kept.RUNNING):
                finished.append(container)
        return finished

    def _finish_tries(self, directory: Path) -> None:
        account = self._job(directory.parent).account
        with acting_in(directory.parent, account) as within:
            kept.recover(f"{within}/{directory.name}")
        remove_tree(directory / kept.RUNNING)
        if not any(directory.iterdir()):
            directory.rmdir()
            return
        with acting_in(directory.parent, account) as within:
            path = f"{within}/{directory.name}"
            kept.save_size(path, *kept.count(path))

    def _remove_if_empty(self, top: Path) -> None:
        with self._making, suppress(FileNotFoundError):
            with os.scandir(top) as entries:
                if any(entry.name != _JOB for entry in entries):
                    return
            (top / _JOB).unlink(missing_ok=True)
            top.rmdir()

    def _job(self, top: Path) -> _Job:
        with suppress(OSError, DecodeError):
            return json.decode((top / _JOB).read_bytes(), type=_Job)
        return _Job()

    def _read_store(self) -> _Store:
        """Read the directory's record, or make one up, and add the present nodes to it."""
        try:
            store = json.decode((self._root / "store.json").read_bytes(), type=_Store)
        except (OSError, DecodeError):
            store = _Store(self._new_id)
        earlier = [node for node in store.nodes if node not in self._running][-_NODES_REMEMBERED:]
        return _Store(store.id, (*earlier, *self._running))


def drop_spares(root: Path) -> None:
    """Remove a stopped node's spares. Many files can take minutes, so that is left to a process of its own."""
    if not any((root / _SPARES).glob("*/*/*")):
        remove_tree(root / _SPARES)
        return
    command = ["/bin/sh", "-c", 'rm -rf "$0" </dev/null >/dev/null 2>&1 &', os.path.abspath(retire(root / _SPARES))]
    subprocess.run(command, cwd="/", start_new_session=True, check=False)


def _containers(top: Path) -> list[ContainerId]:
    found = []
    for path in top.glob("container_*"):
        with suppress(InputError):
            found.append(ContainerId.parse(path.name))
    return sorted(found)


def _written_ms(top: Path) -> int:
    return int(max(path.stat().st_mtime for path in (top, top / _JOB) if path == top or path.exists()) * 1000)
