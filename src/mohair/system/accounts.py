"""Users' accounts, and doing file work with no more than their rights."""

import os
import platform
import pwd
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

from mohair.model.errors import InputError

# setgroups, setresgid and setresuid. The C library's own would change every thread of the process.
_SYSTEM_CALLS = {"x86_64": (116, 119, 117), "aarch64": (159, 149, 147), "ppc64le": (81, 169, 164)}
_UNCHANGED = -1
_PR_SET_DUMPABLE = 4


class Account(Struct, frozen=True):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def account_of(user: str) -> Account:
    """Look up a user's account. It may ask a directory service, and so block."""
    try:
        entry = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise InputError(f"User {user} not found on this node") from None
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def make_directory(path: Path, account: Account | None) -> None:
    """Make a private directory for the account, or for us. No user may be able to write to its parent."""
    path.mkdir(0o700, exist_ok=True)
    chown_to(path, account)


def chown_to(path: Path, account: Account | None) -> None:
    if account:
        os.chown(path, account.uid, account.gid, follow_symlinks=False)


def make_traversable(path: Path | str, shared: bool) -> None:
    """Make a directory of ours, with its parents. If it is `shared`, users can pass through it and cannot list it."""
    if not os.path.isdir(path):
        make_traversable(os.path.dirname(path) or ".", shared)
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
            if shared:
                os.chmod(path, 0o711)


def can_act_as_others() -> bool:
    return sys.platform == "linux" and os.geteuid() == 0 and platform.machine() in _SYSTEM_CALLS


@contextmanager
def acting_as(account: Account | None) -> Iterator[None]:
    """Give this thread alone the account's rights, so the kernel checks every path, link and race as the user's.

    Inside it, start no thread or process, and import nothing.
    """
    if not account:
        yield
        return
    own = os.geteuid(), os.getegid(), tuple(os.getgroups())
    try:
        _become(account.uid, account.gid, account.groups)
        yield
    finally:
        _become(*own)


@contextmanager
def shortcut_to(directory: Path, account: Account | None) -> Iterator[Path]:
    """Yield a name for a directory that serves while `acting_as` an account that cannot pass through those above it."""
    if not account or sys.platform != "linux":
        yield directory
        return
    descriptor = os.open(directory, os.O_PATH | os.O_DIRECTORY)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


@contextmanager
def acting_in(directory: Path, account: Account | None) -> Iterator[Path]:
    """Act as an account, and yield a `shortcut_to` a directory."""
    with shortcut_to(directory, account) as shortcut, acting_as(account):
        yield shortcut


def become_for_good(account: Account) -> None:
    """Make this process the account's, with no way back, and with memory that the account cannot read."""
    import ctypes

    os.setgroups(account.groups)
    os.setgid(account.gid)
    os.setuid(account.uid)
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _become(uid: int, gid: int, groups: tuple[int, ...]) -> None:
    """Set this thread's effective ids and its groups."""
    import ctypes

    set_groups, set_gid, set_uid = _SYSTEM_CALLS[platform.machine()]
    system_call = _system_call()
    for call in (
        (set_uid, _UNCHANGED, 0, _UNCHANGED),  # The real uid stays root's, and is the way back.
        (set_groups, len(groups), (ctypes.c_uint * len(groups))(*groups)),
        (set_gid, _UNCHANGED, gid, _UNCHANGED),
        (set_uid, _UNCHANGED, uid, _UNCHANGED),
    ):
        if system_call(*(ctypes.c_long(each) if isinstance(each, int) else each for each in call)):
            raise OSError(ctypes.get_errno(), f"cannot act as uid {uid}: {os.strerror(ctypes.get_errno())}")


@cache
def _system_call() -> Callable[..., int]:
    """Return the C library's `syscall`. Finding it costs far more than a call."""
    import ctypes

    return ctypes.CDLL(None, use_errno=True).syscall
