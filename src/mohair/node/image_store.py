"""A machine's unpacked images, each of which all its containers share.

`v1/DIGEST` has one image's `files`, an empty `layer`, and its `size` in bytes. `partial/NAME` is one that is being
unpacked or removed, and for which the engine may have a container of the same name.
"""

import asyncio
import os
import shutil
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from mohair.model.errors import InputError
from mohair.model.units import MIB, format_mib
from mohair.node.image_engine import Engine, ImageInfo
from mohair.system.files import remove_tree, sync_file_system
from mohair.system.image_root import FILES, LAYER

T = TypeVar("T")

_SIZE = "size"


class _Shared(Generic[T]):
    """Work that is done once for all who want it at the same time, and goes on when they stop waiting."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[T]] = {}

    async def get(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            self._tasks[key].add_done_callback(lambda task: self._tasks.pop(key).cancelled() or task.exception())
        return await asyncio.shield(self._tasks[key])

    async def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)


class ImageStore:
    """The images under `root`. Before one is added, those not in use are removed, the least recent first, to make room.

    It keeps them to `limit_mib`, and leaves `reserve_mib` of the disk free. Making it blocks.
    """

    def __init__(self, root: Path, engine: Engine, limit_mib: int, reserve_mib: int) -> None:
        self.engine = engine
        self._whole, self._partial = root / "v1", root / "partial"
        self._limit_bytes, self._reserve_bytes = limit_mib * MIB, reserve_mib * MIB
        self._users: Counter[str] = Counter()
        self._finding: _Shared[ImageInfo] = _Shared()
        self._unpacking: _Shared[None] = _Shared()
        self._changing = asyncio.Lock()
        for directory in (root, self._whole, self._partial):
            directory.mkdir(0o700, exist_ok=True)
        found = sorted(self._whole.iterdir(), key=lambda each: each.stat().st_mtime)
        self._sizes = {each.name: _size_of(each) for each in found}  # In bytes, the least recently used first.

    def directory(self, digest: str) -> Path:
        return self._whole / digest

    @contextmanager
    def holding(self, digest: str) -> Iterator[None]:
        """Keep an image from being removed, for the length of the block."""
        self._users[digest] += 1
        try:
            yield
        finally:
            self._users -= Counter([digest])

    async def find(self, name: str) -> ImageInfo:
        """Say which image has this name now."""
        return await self._finding.get(name, lambda: self.engine.find(name))

    async def unpack(self, image: ImageInfo) -> None:
        """Make sure that an image, which must be held, is in its `directory`."""
        await self._unpacking.get(image.digest, lambda: self._unpack(image))

    def new_directory(self) -> Path:
        """Make the directory of an image with no files, which the next `tidy` removes. Blocks."""
        (directory := self._new_name()).mkdir(0o700)
        for name in (FILES, LAYER):
            (directory / name).mkdir(0o755)
        return directory

    async def tidy(self) -> None:
        """Remove what an agent that was killed has left half done."""
        async with self._changing:
            await self._remove_partial()

    async def close(self) -> None:
        await self._finding.cancel()
        await self._unpacking.cancel()

    async def _unpack(self, image: ImageInfo) -> None:
        digest = image.digest
        if digest not in self._sizes or not await asyncio.to_thread((self.directory(digest) / FILES).is_dir):
            async with self._changing:
                try:
                    await self._make_room(image)
                    draft = await asyncio.to_thread(self.new_directory)
                    await self.engine.unpack(image, draft / FILES, draft.name)
                    await self.engine.remove(draft.name)
                    await asyncio.to_thread(self._finish, draft, image)
                finally:
                    await self._remove_partial()
        self._sizes.pop(digest, None)
        self._sizes[digest] = image.size

    async def _make_room(self, image: ImageInfo) -> None:
        self._sizes.pop(image.digest, None)
        await asyncio.to_thread(self._remove, image.digest)
        while True:
            free_bytes = (await asyncio.to_thread(shutil.disk_usage, self._whole)).free - self._reserve_bytes
            has_room = image.size <= min(free_bytes, self._limit_bytes - sum(self._sizes.values()))
            if has_room or not (unused := next((each for each in self._sizes if each not in self._users), None)):
                break
            del self._sizes[unused]
            await asyncio.to_thread(self._remove, unused)
        if image.size > free_bytes:
            need, room = format_mib(image.size // MIB + 1), format_mib(max(free_bytes, 0) // MIB)
            raise InputError(f"The image needs {need} in {self._whole}, which has room for {room}")

    async def _remove_partial(self) -> None:
        for directory in await asyncio.to_thread(lambda: list(self._partial.glob("*"))):
            await self.engine.remove(directory.name)
            await asyncio.to_thread(remove_tree, directory)

    def _finish(self, draft: Path, image: ImageInfo) -> None:
        (draft / _SIZE).write_text(str(image.size))
        sync_file_system(draft)
        draft.rename(self.directory(image.digest))

    def _remove(self, digest: str) -> None:
        with suppress(FileNotFoundError):
            remove_tree(self.directory(digest).rename(self._new_name()))

    def _new_name(self) -> Path:
        return self._partial / f"mohair-{os.urandom(12).hex()}"


def _size_of(directory: Path) -> int:
    with suppress(OSError, ValueError):
        return int((directory / _SIZE).read_text())
    return 0
