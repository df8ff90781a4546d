"""Asks Podman or Docker, which take the same commands, for an image's settings and files. It starts no container.

The engine runs as the agent, with the agent's environment. All that it is told of a user's is an image's checked name.
"""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from msgspec import DecodeError, Struct, json

from mohair.model.errors import InputError, MohairError
from mohair.model.images import full_name
from mohair.model.settings import TRUSTED_REGISTRIES, ImageSettings

_QUICK_S, _LONG_S = 120, 3600
_MAX_ERROR_CHARS = 500
_UNPACK = ("tar", "-x", "-f", "-", "--no-same-owner", "--anchored", "--exclude=dev/*", "--exclude=./dev/*")
# Every file becomes the agent's, and whoever runs the image must be able to read it.
_OPEN_TO_ALL = ("chmod", "-R", "u+w,a+rX,go-w,a-st")


class EngineError(MohairError):
    """The engine, or a program that unpacks its output, has failed."""


class ImageConfig(Struct, frozen=True, rename="pascal"):
    env: tuple[str, ...] | None = None
    entrypoint: tuple[str, ...] | None = None


class ImageInfo(Struct, frozen=True, rename="pascal"):
    """An image as `image inspect` describes it. Its `size` is in bytes."""

    id: str
    size: int = 0
    config: ImageConfig | None = None

    @property
    def digest(self) -> str:
        return self.id.removeprefix("sha256:")


class Engine:
    """The engine whose program is at `path`."""

    def __init__(self, path: str, settings: ImageSettings) -> None:
        self.name = os.path.basename(path)
        self._path = path
        self._settings = settings

    async def find(self, name: str) -> ImageInfo:
        """Describe an image, having pulled it if that is needed and its registry is trusted."""
        full = full_name(name)
        is_trusted = any(full.startswith(f"{each.rstrip('/')}/") for each in self._settings.trusted_registries)
        if not (is_trusted and self._settings.always_pulls):
            try:
                return await self._inspect(name)
            except EngineError as error:
                if not is_trusted:
                    advice = "An operator can load it there"
                    if not full.startswith("localhost/"):  # That is where Podman puts what is built or imported.
                        advice += f", or let it be pulled by adding {full.rpartition('/')[0]} to {TRUSTED_REGISTRIES}"
                    raise InputError(f"This node lacks the image {name} ({error}). {advice}") from None
        await _run(self._path, "pull", "--quiet", "--", full, timeout_s=_LONG_S)
        return await self._inspect(full)

    async def unpack(self, image: ImageInfo, directory: Path, container: str) -> None:
        """Put an image's files in a directory, by way of a `container` of the engine's, which is left to `remove`."""
        never_run = "--pull=never", "--network=none", "--entrypoint=/none"
        await _run(self._path, "create", f"--name={container}", *never_run, "--", image.id, timeout_s=_LONG_S)
        reader, writer = os.pipe()
        outcomes = await asyncio.gather(
            _run(*_UNPACK, "-C", str(directory), stdin=reader, timeout_s=_LONG_S),
            _run(self._path, "export", container, stdout=writer, timeout_s=_LONG_S),
            return_exceptions=True,
        )
        if failures := [str(each) for each in outcomes if isinstance(each, BaseException)]:
            raise EngineError("; ".join(failures))
        await _run(*_OPEN_TO_ALL, str(directory), timeout_s=_LONG_S)

    async def remove(self, container: str) -> None:
        """Remove a container that `unpack` may have made."""
        with suppress(EngineError):
            await _run(self._path, "rm", "--volumes", container)

    async def _inspect(self, name: str) -> ImageInfo:
        answer = await _run(self._path, "image", "inspect", "--", name)
        with suppress(DecodeError):
            (image,) = json.decode(answer, type=tuple[ImageInfo])
            if image.digest.isalnum():
                return image
        raise EngineError(f"{self.name} gave no description of {name} that can be read")


async def _run(*command: str, stdin: int = DEVNULL, stdout: int = PIPE, timeout_s: float = _QUICK_S) -> bytes:
    """Run a program and return its output. A descriptor that it is given is closed here."""
    name = os.path.basename(command[0])
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=stdin, stdout=stdout, stderr=PIPE, cwd="/", start_new_session=True
        )
    except OSError as error:
        raise EngineError(f"cannot run {name}: {error.strerror}") from None
    finally:
        for descriptor in {stdin, stdout} - {DEVNULL, PIPE}:
            os.close(descriptor)
    try:
        async with asyncio.timeout(timeout_s):
            output, errors = await process.communicate()
    except TimeoutError:
        raise EngineError(f"{name} had not finished after {timeout_s} s") from None
    finally:
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        said = " ".join(errors.decode(errors="replace").split())[-_MAX_ERROR_CHARS:]
        raise EngineError(f"{name}: {said or f'it ended with {process.returncode}'}")
    return output
