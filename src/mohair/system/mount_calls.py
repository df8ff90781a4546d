"""Linux's calls for mounts and namespaces, which Python lacks. Each raises `OSError`, with the path concerned."""

import ctypes
import os
import struct

NOSUID, NODEV, NOEXEC, RECURSIVE, SLAVE = 2, 4, 8, 1 << 14, 1 << 19
NO_MAGIC_LINKS, NO_LINKS = 2, 4

_PRIVATE, _READ_ONLY = 1 << 18, 1
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_CLONE, _FROM_DESCRIPTOR, _TO_DESCRIPTOR = 1, 4, 0x40
# These have one number on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442

_libc = ctypes.PyDLL(None, use_errno=True)  # It keeps the interpreter's lock, as a fork must.


def call(function: str, *arguments: object, what: bytes = b"") -> int:
    """Call a function of the C library."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := int(getattr(_libc, function)(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what or function.encode())
    return result


def mount(system: bytes, path: bytes, flags: int, options: bytes = b"") -> None:
    call("mount", system, path, system, flags, options, what=path)


def open_path(path: bytes, refused: int = 0) -> int:
    """Return a descriptor that only names a file. Links on the way are followed, but for the `refused` kind."""
    how = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, refused)
    return call("syscall", _OPENAT2, _AT_FDCWD, path, how, len(how), what=path)


def copy_tree(source: int, what: bytes, is_writable: bool = True, is_recursive: bool = True) -> int:
    """Return a detached mount of the file or directory that a descriptor names, and close that."""
    flags = _AT_EMPTY_PATH | _AT_RECURSIVE * is_recursive
    tree = call("syscall", _OPEN_TREE, source, b"", flags | _CLONE | os.O_CLOEXEC, what=what)
    os.close(source)
    if not is_writable:
        _make_read_only(tree, b"", flags)
    return tree


def attach(tree: int, point: int, what: bytes) -> None:
    """Put a detached mount on the file or directory that `point` names, and close both."""
    call("syscall", _MOVE_MOUNT, tree, b"", point, b"", _FROM_DESCRIPTOR | _TO_DESCRIPTOR, what=what)
    os.close(tree)
    os.close(point)


def make_read_only(path: bytes) -> None:
    """Make one mount read-only, and not those beneath it."""
    _make_read_only(_AT_FDCWD, path, 0)


def _make_read_only(at: int, path: bytes, flags: int) -> None:
    """Make it private too, or what the machine mounts beneath it later would be writable."""
    change = struct.pack("4Q", _READ_ONLY, 0, _PRIVATE, 0)
    call("syscall", _MOUNT_SETATTR, at, path, flags, change, len(change), what=path or b"a read-only mount")
