"""A container image as a second root inside a sandbox, in which the sandbox's first process starts all others.

Whatever is mounted in the image is taken from the sandbox, so an image reaches nothing that a sandbox could not. The
first process stays outside, where it finds its own Python and libraries, and loads none of the image's.
"""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from mohair.system import mount_calls
from mohair.system.accounts import Account, acting_as
from mohair.system.mount_calls import NO_LINKS, NO_MAGIC_LINKS, NODEV, NOSUID, copy_tree, open_path

ROOT = b"/.image"  # In the sandbox.
FILES, LAYER = "files", "layer"  # In an image's directory: what was unpacked, and an empty one to mount on.

_SYSTEM = (b"/dev", b"/proc", b"/sys")
_TEMPORARY = (b"/tmp", b"/var/tmp")  # Without what the sandbox has mounted in them.
_NETWORK_FILES = (b"/etc/hosts", b"/etc/resolv.conf")
_MAX_LIST_BYTES = 1 << 20  # Of an image's own users, or groups.


class Bind(Struct, frozen=True, array_like=True):
    """Puts a sandbox's `source` at an image's `target`. The source is opened as the account, and through no link."""

    source: bytes
    target: bytes
    is_writable: bool = False


class Image(Struct, frozen=True):
    """The image that is unpacked in `directory`. It has the sandbox's `own` paths in the same places, and `binds`."""

    directory: bytes
    own: tuple[bytes, ...] = ()
    binds: tuple[Bind, ...] = ()


def overlay(image: Image) -> bytes:
    """Mount an image beneath a layer in memory, in which mount points can be made, and return the path of both."""
    os.chdir(image.directory)
    mount_calls.mount(b"tmpfs", LAYER.encode(), NOSUID | NODEV, b"mode=700")
    for name in ("upper", "work", "merged"):
        os.mkdir(f"{LAYER}/{name}")
    options = f"lowerdir={FILES},upperdir={LAYER}/upper,workdir={LAYER}/work,userxattr"
    merged = image.directory + f"/{LAYER}/merged".encode()
    mount_calls.call("mount", b"overlay", merged, b"overlay", NOSUID | NODEV, options.encode(), what=b"overlayfs")
    return merged


def arrange(image: Image, account: Account | None, user: bytes, group: bytes) -> None:
    """Complete the image at `ROOT`, and make it read-only. `user` and `group` are lines for its lists of those."""
    trees = [(path, copy_tree(open_path(path), path, is_recursive=path in _SYSTEM)) for path in (*_SYSTEM, *_TEMPORARY)]
    trees += [(path, copy_tree(open_path(path), path)) for path in image.own if os.path.exists(path)]
    for bind in image.binds:
        with acting_as(account):
            source = open_path(bind.source, NO_LINKS)
        trees.append((bind.target, copy_tree(source, bind.source, bind.is_writable)))
    texts = {path: _read(path, -1) for path in _NETWORK_FILES}
    with inside():
        texts[b"/etc/passwd"] = user + _read(b"/etc/passwd", _MAX_LIST_BYTES)
        texts[b"/etc/group"] = b"\n".join([*_read(b"/etc/group", _MAX_LIST_BYTES).splitlines(), group])
        os.makedirs(b"/etc", exist_ok=True)
        for path, text in texts.items():
            with suppress(FileNotFoundError):
                os.unlink(path)
            with open(path, "xb") as file:
                file.write(text)
        device = os.stat(b"/").st_dev
        for path, tree in sorted(trees, key=lambda each: each[0]):
            point = _mount_point(path, is_directory := _is_directory(tree), device, account)
            if _is_directory(point) != is_directory:
                raise OSError(
                    errno.EINVAL, "a file can be mounted only on a file, and a directory on a directory", path
                )
            mount_calls.attach(tree, point, path)
    mount_calls.make_read_only(ROOT)


@contextmanager
def inside() -> Iterator[None]:
    """Have the image as the root for the length of the block, in which nothing can be imported.

    Look up no user and no host there either: the C library would load the image's code to do it.
    """
    outside = os.open("/", os.O_PATH)
    finders, sys.meta_path = sys.meta_path, []
    try:
        os.chroot(ROOT)
        os.chdir("/")
        yield
    finally:
        os.fchdir(outside)
        os.chroot(".")
        os.close(outside)
        sys.meta_path = finders


def _is_directory(descriptor: int) -> bool:
    return stat.S_ISDIR(os.fstat(descriptor).st_mode)


def _read(path: bytes, most_bytes: int) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(most_bytes)


def _mount_point(path: bytes, is_directory: bool, device: int, account: Account | None) -> int:
    """Open a path, having made it if need be. Off the image's own `device` it is made with the account's rights."""
    with suppress(FileNotFoundError):
        return open_path(path, NO_MAGIC_LINKS)
    parent, name = _mount_point(os.path.dirname(path), True, device, account), os.path.basename(path)
    try:
        with acting_as(None if os.fstat(parent).st_dev == device else account):
            if is_directory:
                os.mkdir(name, dir_fd=parent)
            else:
                os.mknod(name, dir_fd=parent)
    except OSError as error:
        error.filename = path
        raise
    os.close(parent)
    return open_path(path, NO_MAGIC_LINKS)
