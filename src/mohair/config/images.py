"""Reads and checks a node's settings for container images."""

from msgspec.structs import replace

from mohair.config.properties import Properties
from mohair.model import images
from mohair.model.declarations import declared_fields
from mohair.model.errors import InputError
from mohair.model.settings import ALLOWED_RUNTIMES, DEFAULT_RUNTIME, DOCKER, ImageSettings

_RUNTIMES = (DEFAULT_RUNTIME, DOCKER)
_KEYS = {field: setting.key for field, setting, _, _ in declared_fields(ImageSettings)}


def read_images(properties: Properties) -> ImageSettings:
    """Return the settings, in which the runtimes are in lower case, and each mount has its mode."""
    read = properties.fill(ImageSettings())
    allowed = tuple(name.lower() for name in read.allowed_runtimes)
    if others := [name for name in allowed if name not in _RUNTIMES]:
        properties.warn(ALLOWED_RUNTIMES, f"names {others[0]}, which Mohair lacks; containers that ask for it fail")
    if read.default_runtime != DEFAULT_RUNTIME and (read.default_runtime != DOCKER or DOCKER not in allowed):
        why = f"and must be {DEFAULT_RUNTIME}, or {DOCKER} if {ALLOWED_RUNTIMES} has that"
        raise properties.refuse(_KEYS["default_runtime"], why)
    if read.default_image:
        images.checked_name(read.default_image, _KEYS["default_image"])
    for path in read.tmpfs_mounts:
        images.checked_target(path, _KEYS["tmpfs_mounts"])
    return replace(
        read,
        allowed_runtimes=allowed,
        read_only_mounts=_mounts(read.read_only_mounts, "ro", _KEYS["read_only_mounts"]),
        writable_mounts=_mounts(read.writable_mounts, "rw", _KEYS["writable_mounts"]),
    )


def _mounts(written: tuple[str, ...], mode: str, key: str) -> tuple[str, ...]:
    for text in written:
        if text.count(":") != 1 or not images.parse_mount(text, key).source.startswith("/"):
            raise InputError(f"{key} has {text[:200]!r}, which is not two absolute paths as SOURCE:TARGET")
    return tuple(f"{text}:{mode}" for text in written)
