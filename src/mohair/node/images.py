"""Gives a container its image: decides what may be mounted there, and makes the sandbox that has it as its root.

The engine only supplies the files. The container's processes are its runner's children, as any others are, so its
limits, signals, logs and adoption need nothing more, and nothing of it is left in the engine.
"""

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mohair.config.yarn_site import ClusterSettings
from mohair.model import images
from mohair.model.errors import InputError
from mohair.model.images import ImageRequest, MountRequest
from mohair.model.settings import ALLOWED_RUNTIMES, DOCKER, IMAGE_ENGINE, READ_ONLY_DIRS, SHARED_DIRS, NodeSettings
from mohair.node.separation import Separation, remedy_for, sandbox_mounts
from mohair.node.state_store import ContainerImage, ContainerRecord
from mohair.runner.runtime import DEFAULT_PATH
from mohair.runner.sandbox_files import empty_directory
from mohair.system.accounts import Account, acting_as, make_directory, make_traversable
from mohair.system.files import remove_tree
from mohair.system.image_root import Bind, Image
from mohair.system.sandbox import Kind, Mount, View

if TYPE_CHECKING:  # What deals with the engine is loaded only on a node that runs images.
    from mohair.node.image_store import ImageStore

_ENGINES = ("podman", "docker")
# Hadoop's users mount these so that their uid has a name, which it has here without them.
_NEEDLESS = {(path, path, False) for path in ("/etc/passwd", "/etc/group")}


class Images:
    """What a machine does for containers with images. With no `store` it refuses them, and `why_not` says why.

    Making it blocks. `variables` are those that containers inherit.
    """

    def __init__(
        self, settings: ClusterSettings, separation: Separation, variables: Mapping[str, str], warnings: list[str]
    ) -> None:
        self.store: ImageStore | None = None
        self.why_not = f"its {ALLOWED_RUNTIMES} lacks {DOCKER}"
        self._settings: NodeSettings = settings.node
        self._separation = separation
        self._sandbox: tuple[Mount, ...] = ()
        self._defaults: tuple[Bind, ...] = ()
        self._driver: tuple[Bind, ...] = ()
        if DOCKER in settings.node.images.allowed_runtimes:
            self.why_not = self._enable(settings, variables)
            if self.why_not:
                warnings.append(f"this node runs no images, though {ALLOWED_RUNTIMES} has {DOCKER}: {self.why_not}")

    @property
    def engine_name(self) -> str:
        return self.store.engine.name if self.store else ""

    def requested(self, env: Mapping[str, str]) -> ImageRequest | None:
        """Return the image that a container's variables ask for, if any; or refuse the container."""
        if request := images.requested(env, self._settings.images):
            self._require_store()
        return request

    @asynccontextmanager
    async def use(
        self, request: ImageRequest, record: ContainerRecord, directory: str = ""
    ) -> AsyncIterator[ContainerImage]:
        """Get an image ready for a container that has its files and GPUs, and keep it for the length of the block.

        The `directory` in which the container is to run is mounted too, unless it is within another mount.
        """
        from mohair.node import gpu_driver
        from mohair.node.image_engine import ImageConfig

        store = self._require_store()
        binds = await asyncio.to_thread(self._prepare, request, record, directory)
        found = await store.find(request.name)
        with store.holding(found.digest):
            await store.unpack(found)
            config = found.config or ImageConfig()
            env = {"PATH": DEFAULT_PATH.decode()} | dict(each.split("=", 1) for each in config.env or () if "=" in each)
            if record.devices and self._driver:
                env, binds = gpu_driver.with_paths(env), (*self._driver, *binds)
            yield ContainerImage(found.digest, env, config.entrypoint or (), binds, len(request.empty))

    def holding(self, image: ContainerImage) -> AbstractContextManager[None]:
        """Keep the image of a container that an earlier agent started."""
        return self.store.holding(image.digest) if self.store else nullcontext()

    def view(self, record: ContainerRecord, image: ContainerImage, own: Iterable[Mount]) -> View:
        """Return a container's sandbox, with its image. Of the node's files, that has only the sandbox's `own`."""
        if not record.is_sandboxed:  # Its files are cached among those that it could read without an image.
            own = *own, Mount(Kind.READ, bytes(self._separation.places.caches))
        view = self._separation.sandbox_of(record.user, record.account, self._sandbox, own)
        paths = tuple(each.path for each in view.mounts[len(self._sandbox) :] if not each.source)
        return replace(view, image=Image(bytes(self._require_store().directory(image.digest)), paths, image.binds))

    def _require_store(self) -> "ImageStore":
        if not self.store:
            raise InputError(f"The container asks for an image, and this node runs none: {self.why_not}")
        return self.store

    def _enable(self, settings: ClusterSettings, variables: Mapping[str, str]) -> str:
        """Find the engine and try an image with no files. Returns what keeps the machine from running images."""
        from mohair.node import gpu_driver
        from mohair.node.image_engine import Engine
        from mohair.node.image_store import ImageStore

        own, separation = self._settings.images, self._separation
        if sys.platform != "linux":
            return "run its agent on Linux"
        if not (path := next(filter(None, map(shutil.which, [own.engine] if own.engine else _ENGINES)), None)):
            return f"{IMAGE_ENGINE} is {own.engine}, which is no program" if own.engine else "install Podman or Docker"
        self._sandbox = sandbox_mounts(settings, separation.places, variables, separation.is_on)
        engine, root = Engine(os.path.abspath(path), own), separation.places.files / "images"
        try:
            store = ImageStore(root, engine, own.cache_mib, self._settings.disk_reserve_mib)
            empty = store.new_directory()
        except OSError as error:
            return f"cannot make {error.filename} ({error.strerror}); restart the node once it can be made"
        try:
            if why := separation.try_sandbox(self._sandbox, Image(bytes(empty))):
                return remedy_for(why, not os.geteuid())
        finally:
            remove_tree(empty)
        defaults = [images.parse_mount(each, "") for each in (*own.read_only_mounts, *own.writable_mounts)]
        self._defaults = tuple(self._default(each) for each in defaults if each not in _NEEDLESS)
        self._driver = tuple(each for each in gpu_driver.find() if self._is_in_sandbox(each.source))
        self.store = store
        return ""

    def _default(self, mount: MountRequest) -> Bind:
        """Check one of the operator's own mounts. Those may also be of what every sandbox can read, such as /usr."""
        source = os.fsencode(os.path.realpath(mount.source))
        if mount.is_writable or not os.path.exists(source) or not self._is_in_sandbox(source):
            return self._listed(mount, None)
        return Bind(source, os.fsencode(mount.target))

    def _is_in_sandbox(self, path: bytes) -> bool:
        above = [each for each in self._sandbox if (path + b"/").startswith(each.path + b"/")]
        return bool(above) and max(above, key=lambda each: each.path).kind in (Kind.READ, Kind.WRITE)

    def _prepare(self, request: ImageRequest, record: ContainerRecord, directory: str) -> tuple[Bind, ...]:
        """Make a container's HOME, and return its mounts. Blocks."""
        separation, account = self._separation, record.account
        binds = [
            self._listed(mount, account) if mount.source.startswith("/") else _of_file(mount, record)
            for mount in request.mounts
            if mount not in _NEEDLESS
        ]
        binds += [Bind(empty_directory(at), os.fsencode(path), True) for at, path in enumerate(request.empty)]
        binds = [*self._defaults, *binds]
        if directory and not images.is_within(directory, [os.fsdecode(each.target) for each in binds]):
            is_shared = _is_within(os.path.realpath(directory), self._settings.submitters.shared_dirs)
            target = images.checked_target(directory, "chdir")
            binds.append(self._listed(MountRequest(directory, target, is_shared), account))
        for shared in (separation.places.caches, separation.places.homes):
            make_traversable(shared, separation.has_other_uids)
        make_directory(separation.home(record.user), account)
        return tuple(binds)

    def _listed(self, mount: MountRequest, account: Account | None) -> Bind:
        """Resolve a mount's links, and refuse it unless it then lies in a directory that the operator has listed."""
        shared, read_only = self._settings.submitters.shared_dirs, self._settings.submitters.read_only_dirs
        with acting_as(account):
            source = os.path.realpath(mount.source)
        if not _is_within(source, (*shared, *read_only)):
            there = f"which are {', '.join((*shared, *read_only))}" if shared or read_only else "and this node has none"
            raise InputError(
                f"{mount.source} cannot be mounted in an image. With its links resolved, it must be within the "
                f"directories that the operator lists in {SHARED_DIRS} or {READ_ONLY_DIRS}, {there}"
            )
        if mount.is_writable and not _is_within(source, shared):
            raise InputError(f"{mount.source} is not in {SHARED_DIRS}, so it can only be mounted with :ro")
        try:
            with acting_as(account):
                os.stat(source)
        except OSError as error:
            raise InputError(f"{mount.source} cannot be mounted in an image: {error.strerror}") from None
        return Bind(os.fsencode(source), os.fsencode(mount.target), mount.is_writable)


def _is_within(path: str, directories: Iterable[str]) -> bool:
    return images.is_within(path, map(os.path.realpath, directories))


def _of_file(mount: MountRequest, record: ContainerRecord) -> Bind:
    """Mount one of a container's own files. As in Hadoop it is read-only, since others share the cached copy."""
    if not (file := record.files.get(mount.source)):
        raise InputError(f"The mount {mount.source} is neither an absolute path nor the name of a shipped file")
    cached = Path(file.detail)
    return Bind(bytes(cached.parent.resolve() / cached.name), os.fsencode(mount.target))
