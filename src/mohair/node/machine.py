"""Prepares what the nodes of one process share, before any of them starts."""

import asyncio
import hashlib
import os
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from msgspec import Struct

from mohair.config.discovery import LOCAL_MARK, manager_state_dir
from mohair.config.properties import Properties, as_xml
from mohair.config.yarn_site import ClusterSettings
from mohair.model.errors import InputError
from mohair.model.resources import GPU
from mohair.node import gpus, processes, separation
from mohair.node.gpus import Gpu
from mohair.node.images import Images
from mohair.node.separation import Places, Separation
from mohair.node.state_store import StateStore
from mohair.node.supervisor import journal
from mohair.node.workspace import inherited_variables
from mohair.staging.snapshots import snapshots_root
from mohair.store.state_dir import StateDir
from mohair.system import host
from mohair.system.accounts import make_traversable
from mohair.system.files import remove_tree, replace_private


class NodeDirectories:
    """The paths of the nodes' files, of which `written` lists those whose disks must be healthy. Every method blocks.

    `files` has a numbered directory for each node, and the `caches`. `conf` has the containers' client files.
    `supervisors` has one for each node too, and stays where it is when the settings change. `more_files` and
    `more_logs` are in the other configured directories, of which `prepare` drops those that cannot be made.
    """

    def __init__(self, state_dir: StateDir, settings: ClusterSettings) -> None:
        self._state_dir = state_dir
        # Clusters that are given the same directory must not clear each other's files.
        name = f"mohair-{hashlib.sha256(os.fsencode(state_dir.path)).hexdigest()[:12]}"
        self.files, *self.more_files = [each / name for each in settings.local_dirs] or [state_dir.node_files]
        self.logs, *self.more_logs = settings.log_dirs or [state_dir.container_logs]
        # Instances work there, so it is on the disk of `files`, and beside it, since a clean shutdown removes that.
        self.results = self.files.with_name(f"{name}-results") if settings.local_dirs else state_dir.results
        self.homes = self.files.with_name(f"{name}-homes" if settings.local_dirs else "node-homes")
        self.supervisors = state_dir.node_files / "supervisors"
        self.caches = self.files / "cache"
        self.conf = state_dir.conf
        self.pending_logs = state_dir.path / "pending-logs"

    @property
    def written(self) -> list[Path]:
        return list(dict.fromkeys((self.files, self.logs, *self.more_logs, self._state_dir.node_files)))

    def prepare(self, settings: ClusterSettings, node_count: int, warnings: list[str]) -> Separation:
        """Make and check the directories, and return how users are kept apart in them."""
        self._state_dir.node_files.mkdir(0o700, exist_ok=True)
        self.supervisors.mkdir(0o700, exist_ok=True)
        for more in (self.more_files, self.more_logs):
            more[:] = [each for each in more if _can_be_made(each, warnings)]
        variables = inherited_variables(settings.node, "")
        chosen = separation.choose(settings, self._places(node_count), variables, warnings)
        for directory in (self.files, self.logs, *self.more_files, *self.more_logs):
            make_traversable(directory, shared=False)
            if not all(char.isalnum() or char in "/._-+@%=" for char in str(directory)):
                warnings.append(f"Spark's commands do not quote paths, and may fail on {directory}")
        return chosen

    def share_client_files(self, chosen: Separation, images: Images) -> None:
        """Copy the client files for confined containers, to which even a local cluster's directory is closed."""
        if not chosen.is_on and not images.store:
            return
        (shared := chosen.places.conf).mkdir(exist_ok=True)
        shared.chmod(0o755)
        for path in self.conf.glob("*"):
            if LOCAL_MARK.encode() in (data := path.read_bytes()):
                (given := Properties()).load(path)
                data = as_xml({key: given.raw(key) or "" for key in given if key != LOCAL_MARK}).encode()
            replace_private(shared / path.name, data)
            (shared / path.name).chmod(0o644)

    def _places(self, node_count: int) -> Places:
        own, more = self._state_dir.path, (*self.more_files, *self.more_logs)
        return Places(
            state=(own, manager_state_dir(), self.files, self.logs, self.results, self.homes, *more),
            files=self.files,
            logs=self.logs,
            results=self.results,
            caches=self.caches,
            homes=self.homes,
            conf=self.files / "conf",
            snapshots=snapshots_root(own).path,
            nodes=tuple(root for index in range(node_count) for root in self.roots_of(index)),
            more_files=tuple(self.more_files),
            more_logs=tuple(self.more_logs),
        )

    def roots_of(self, index: int) -> list[Path]:
        """List one node's directories, with the main one first."""
        return [files / str(index) for files in (self.files, *self.more_files)]

    def nodes_from(self, first: int) -> list[Path]:
        """List the directories of the nodes whose index is `first` or more."""
        return [root for files in (self.files, *self.more_files) for root in _numbered_from(first, files)]

    def supervisors_from(self, first: int) -> list[Path]:
        return _numbered_from(first, self.supervisors)

    def has_supervisor(self) -> bool:
        """Say whether any supervisor is running. One with no agent exits when its last container has ended."""
        for directory in self.supervisors_from(0):
            with journal.locked(directory, wait=False) as is_free:
                if not is_free:
                    return True
        return False

    def remove_caches(self, current: Path, in_use: set[Path]) -> None:
        """Remove every cache but the current one, except for entries that are in use."""
        every = *self.caches.glob("[0-9]*"), *self.caches.glob("users/*/*")
        for old in (each for each in every if each.name != current.name):
            for entry in set(old.glob("*")) - in_use:
                remove_tree(entry)
            with suppress(OSError):
                old.rmdir()


class Machine(Struct, frozen=True):
    """What the nodes of one process share. `lock` is the process's hold on its `state_dir`.

    All that is set up for them is taken down by `stack`, which closes the state store and then unwinds `after_close`.
    `gpus` has each node's devices, and `warnings` is complete once that is done.
    """

    state_dir: StateDir
    lock: int
    settings: ClusterSettings
    directories: NodeDirectories
    separation: Separation
    images: Images
    state_store: StateStore
    gpus: asyncio.Future[list[list[Gpu]]]
    warnings: list[str]
    stack: AsyncExitStack
    after_close: AsyncExitStack

    async def may_have_running(self) -> bool:
        """Say whether an earlier agent may have left containers that have not ended."""
        return await self.state_store.may_have_running() or await asyncio.to_thread(self.directories.has_supervisor)


async def prepare_machine(
    state_dir: StateDir, lock: int, settings: ClusterSettings, node_count: int, stack: AsyncExitStack
) -> Machine:
    """Check that containers can run here, make the directories and open the state store.

    The search for GPUs is slow, so it goes on in a thread while the caller does other work.
    """
    directories = NodeDirectories(state_dir, settings)
    warnings: list[str] = []
    devices = asyncio.get_running_loop().run_in_executor(None, _gpus_by_node, settings, node_count, warnings)
    chosen, images = await asyncio.to_thread(_check_and_make_directories, settings, node_count, directories, warnings)
    after_close = await stack.enter_async_context(AsyncExitStack())
    state_store = await asyncio.to_thread(StateStore, state_dir.node_files / "nodes.db")
    stack.push_async_callback(state_store.close)
    machine = Machine(
        state_dir, lock, settings, directories, chosen, images, state_store, devices, warnings, stack, after_close
    )
    if (previous := await state_store.get_value("files", str)) != str(directories.files):
        if previous and await machine.may_have_running():
            raise InputError(
                f"this node still has containers in {previous}; set yarn.nodemanager.local-dirs as it was, "
                "and change it once they have ended"
            )
        await state_store.put_value("files", str(directories.files))
    return machine


def _can_be_made(directory: Path, warnings: list[str]) -> bool:
    """Say whether a directory is writable, or could be made. Which mode it needs is not known yet."""
    nearest = next(each for each in (directory, *directory.parents) if os.path.lexists(each))
    if not (is_writable := os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        warnings.append(f"{directory} is not used, since {nearest} is not a directory that the node can write")
    return is_writable


def _numbered_from(first: int, parent: Path) -> list[Path]:
    return [each for each in parent.glob("[0-9]*") if each.name.isdigit() and int(each.name) >= first]


def _check_and_make_directories(
    settings: ClusterSettings, node_count: int, directories: NodeDirectories, warnings: list[str]
) -> tuple[Separation, Images]:
    processes.program("bash")
    host.boot_id()  # It is cached, so later calls do not block the event loop.
    chosen = directories.prepare(settings, node_count, warnings)
    return chosen, Images(settings, chosen, inherited_variables(settings.node, ""), warnings)


def _gpus_by_node(settings: ClusterSettings, node_count: int, warnings: list[str]) -> list[list[Gpu]]:
    node = settings.node
    return gpus.divide(gpus.find(node.allowed_gpus, node.capacity.get(GPU) * node_count, warnings), node_count)
