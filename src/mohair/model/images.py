"""What a container asks of an image, as Hadoop's variables say it, and what a node's operator allows."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mohair.model.errors import InputError
from mohair.model.jobs import RUNTIME_PREFIX, Program, unpack_env
from mohair.model.settings import ALLOWED_RUNTIMES, DEFAULT_RUNTIME, DOCKER, ImageSettings

RUNTIME_TYPE = f"{RUNTIME_PREFIX}TYPE"
IMAGE = f"{RUNTIME_PREFIX}DOCKER_IMAGE"
MOUNTS = f"{RUNTIME_PREFIX}DOCKER_MOUNTS"
TMPFS_MOUNTS = f"{RUNTIME_PREFIX}DOCKER_TMPFS_MOUNTS"

HOW_TO_ENABLE = f"an operator installs Podman or Docker, and sets {ALLOWED_RUNTIMES}={DEFAULT_RUNTIME},{DOCKER}"

_MAX_MOUNTS = 64
_MAX_NAME_CHARS = 512
_NAME = r"([a-zA-Z0-9][a-zA-Z0-9.-]*(:\d+)?/)?[a-z0-9][a-z0-9_./-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?"
_MOUNT = r"([^:\0]+):([^:\0]+)(?::(?:(r[ow])(?:\+r?(?:slave|private))?|r?(?:slave|private)))?"
# Hadoop's other variables are refused, unless they are empty, false, or one of these, which ask for what there is.
_HARMLESS = {
    f"{RUNTIME_PREFIX}DOCKER_CONTAINER_NETWORK": ("host",),
    f"{RUNTIME_PREFIX}DOCKER_RUNTIME": ("runc", "nvidia"),
}


class MountRequest(NamedTuple):
    """A path of the node, or the name of one of the container's files, and the `target` where the image has it."""

    source: str
    target: str
    is_writable: bool


class ImageRequest(NamedTuple):
    """An image by its name, with its mounts, and the paths at which it has `empty` directories to write in."""

    name: str
    mounts: tuple[MountRequest, ...] = ()
    empty: tuple[str, ...] = ()


def runtime_variables(program: Program) -> dict[str, str]:
    """Return those of a program's variables that choose how its container runs."""
    if (prefix := RUNTIME_PREFIX.encode()) not in program.env:
        return {}
    own = {name: value for name, value in unpack_env(program.env).items() if name.startswith(prefix)}
    return {name.decode(errors="replace"): value.decode(errors="surrogateescape") for name, value in own.items()}


def requested(env: Mapping[str, str], settings: ImageSettings) -> ImageRequest | None:
    """Return the image for a container with these variables, or None if it runs on the node itself; or refuse it."""
    runtime = env.get(RUNTIME_TYPE, settings.default_runtime) or DEFAULT_RUNTIME
    if runtime not in (DEFAULT_RUNTIME, DOCKER):
        raise InputError(
            f"{RUNTIME_TYPE} is {runtime[:80]!r}, and Mohair has only the runtimes {DEFAULT_RUNTIME} and {DOCKER}"
        )
    if runtime == DEFAULT_RUNTIME:
        if runtime not in settings.allowed_runtimes:
            raise InputError(f"The container has no image, and this node's {ALLOWED_RUNTIMES} lacks {runtime}")
        return None
    if runtime not in settings.allowed_runtimes:
        raise InputError(f"The container asks for an image, and this node runs none. To allow it, {HOW_TO_ENABLE}")
    _refuse_others(env)
    if not (name := env.get(IMAGE) or settings.default_image):
        raise InputError(f"{RUNTIME_TYPE} is {DOCKER}, and {IMAGE} names no image")
    empty = [checked_target(each, TMPFS_MOUNTS) for each in (*settings.tmpfs_mounts, *_items(env, TMPFS_MOUNTS))]
    mounts, own_empty = mounts_in(env), empty[len(settings.tmpfs_mounts) :]
    if both := [each.target for each in mounts if each.target in own_empty]:
        raise InputError(f"{MOUNTS} and {TMPFS_MOUNTS} both have {both[0][:200]!r}; keep one")
    return ImageRequest(checked_name(name, IMAGE), mounts, tuple(empty))


def mounts_in(env: Mapping[str, str]) -> tuple[MountRequest, ...]:
    return parse_mounts(_items(env, MOUNTS), MOUNTS)


def is_within(path: str, directories: Iterable[str]) -> bool:
    """Say whether a path is, or lies beneath, one of some directories. All must be in their shortest form."""
    return any(f"{path}/".startswith(f"{each}/") for each in directories)


def checked_name(name: str, where: str) -> str:
    if len(name) > _MAX_NAME_CHARS or not re.fullmatch(_NAME, name, re.ASCII) or "/../" in f"{name}/":
        raise InputError(f"{where} must be the name of an image, such as python:3.12, not {name[:80]!r}")
    return name


def parse_mounts(texts: Iterable[str], where: str) -> tuple[MountRequest, ...]:
    """Read a container's mounts. As in Docker, no two may have one target, since the later would hide the other."""
    by_target: dict[str, MountRequest] = {}
    for text in texts:
        mount = parse_mount(text, where)
        if by_target.setdefault(mount.target, mount) != mount:
            raise InputError(f"{where} has two mounts at {mount.target[:200]!r}; keep one")
    return tuple(by_target.values())


def parse_mount(text: str, where: str) -> MountRequest:
    """Read SOURCE:TARGET[:MODE]. As in Hadoop, a mount with no mode is writable."""
    if "," in text or not (found := re.fullmatch(_MOUNT, text)):
        raise InputError(f"{where} has {text[:200]!r}, which is not SOURCE:TARGET:ro or SOURCE:TARGET:rw")
    return MountRequest(found[1], checked_target(found[2], where), found[3] != "ro")


def checked_target(path: str, where: str) -> str:
    """Check a path in an image at which something is to be mounted, and return it in its shortest form."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not path.startswith("/") or not parts or ".." in parts or re.search(r"[:\0]", path):
        raise InputError(f"{where} has {path[:200]!r}, which is not an absolute path below /")
    if parts[0] in ("proc", "sys", "dev"):
        raise InputError(f"{where} has {path[:200]!r}, and a container's /{parts[0]} is its own")
    return "/" + "/".join(parts)


def full_name(name: str) -> str:
    """Return an image's name with its registry, as Docker completes it."""
    first, slash, rest = name.partition("/")
    if not slash or not (first == "localhost" or "." in first or ":" in first):
        first, rest = "docker.io", name
    return f"{first}/library/{rest}" if first == "docker.io" and "/" not in rest else f"{first}/{rest}"


def _items(env: Mapping[str, str], name: str) -> list[str]:
    items = env[name].split(",") if env.get(name) else []
    if len(items) > _MAX_MOUNTS:
        raise InputError(f"{name} has {len(items)} mounts, and the limit is {_MAX_MOUNTS}")
    return items


def _refuse_others(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        is_other = name.startswith(RUNTIME_PREFIX) and name not in (RUNTIME_TYPE, IMAGE, MOUNTS, TMPFS_MOUNTS)
        if is_other and value.lower() not in ("", "false", *_HARMLESS.get(name, ())):
            raise InputError(
                f"{name[:200]} is {value[:80]!r}, which Mohair refuses: an image gives a container other files, and "
                "no other rights, network or way of starting"
            )
