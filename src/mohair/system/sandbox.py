"""Linux's namespaces, which give a process its own view of the machine. It takes Linux 5.12, and no other program.

A sandbox is made as bubblewrap makes one: an empty root with chosen paths mounted in it, and its own processes, /dev
and System V objects. It is done here so that a forked runner can enter one without starting Python again.

Landlock alone would not do. It governs neither chmod, nor connecting to a socket that has a path, nor another process's
limits, and a job has the same uid as the supervisor whose socket would start anything for it.
"""

import ctypes
import errno
import glob
import os
import signal
import stat
import struct
import sys
from contextlib import suppress
from enum import IntEnum

from msgspec import Struct, json

from mohair.system import image_root, mount_calls
from mohair.system.accounts import Account, become_for_good
from mohair.system.image_root import Image
from mohair.system.mount_calls import NODEV, NOEXEC, NOSUID, call, open_path

_NEWNS, _NEWIPC, _NEWUSER, _NEWPID = 0x20000, 0x8000000, 0x10000000, 0x20000000
_MNT_DETACH = 2
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION = 1, 4, 38, 0x20080522
_PR_SET_KEEPCAPS, _PR_CAPBSET_DROP, _CAP_SYS_CHROOT = 8, 24, 18
_SCOPE_ABSTRACT_SOCKETS = 1
# These have one number on every architecture.
_CLONE3, _LANDLOCK_CREATE, _LANDLOCK_RESTRICT = 435, 444, 446
_KEYCTL, _JOIN_SESSION_KEYRING = {"x86_64": 250, "aarch64": 219, "ppc64le": 271}, 1

_DEVICES = (b"null", b"zero", b"full", b"random", b"urandom", b"tty")
_ACCELERATORS = (b"nvidia", b"dri", b"kfd", b"dxg", b"accel", b"infiniband")  # How their names in /dev begin.
_DEVICE_LINKS = {
    b"ptmx": b"pts/ptmx",
    b"fd": b"/proc/self/fd",
    b"stdin": b"fd/0",
    b"stdout": b"fd/1",
    b"stderr": b"fd/2",
}


class Kind(IntEnum):
    READ = 1
    WRITE = 2
    HIDE = 3
    LINK = 4


class Mount(Struct, frozen=True, array_like=True):
    """What a view has at `path`: the machine's `source`, by default that path; nothing; or a link to `source`."""

    kind: Kind
    path: bytes
    source: bytes = b""


class Owner(Struct, frozen=True, array_like=True):
    """Whom a sandbox's processes run as, and its own /etc/passwd calls `name`."""

    name: str
    uid: int
    gid: int
    home: bytes

    @property
    def passwd_line(self) -> bytes:
        return b"%s:x:%d:%d::%s:/bin/sh\n" % (os.fsencode(self.name), self.uid, self.gid, self.home)

    @property
    def group_line(self) -> bytes:
        return b"%s:x:%d:\n" % (os.fsencode(self.name), self.gid)


class View(Struct, frozen=True):
    """The files that a process sees. With an `owner` it is a sandbox, which has these `mounts` and nothing else.

    With none, they are laid over the machine's own files. `shm_bytes` is the size of a sandbox's /dev/shm, which is
    otherwise half of the machine's memory. A sandbox may have an `image`, for the processes that its first one starts.
    """

    mounts: tuple[Mount, ...]
    owner: Owner | None = None
    shm_bytes: int = 0
    image: Image | None = None


def fork() -> int:
    """Fork a process that has one thread. The child is the first of new namespaces, and must `confine` itself.

    Nothing inside can kill it. It dies with its parent, and whatever is inside dies with it.
    """
    arguments = struct.pack("8Q", _namespaces() | _NEWPID, 0, 0, 0, signal.SIGCHLD, 0, 0, 0)
    ctypes.pythonapi.PyOS_BeforeFork()
    pid = -1
    try:
        pid = call("syscall", _CLONE3, arguments, len(arguments), what=b"a new namespace")
    finally:
        (ctypes.pythonapi.PyOS_AfterFork_Parent if pid else ctypes.pythonapi.PyOS_AfterFork_Child)()
    return pid


def confine(account: Account | None, view: View | None, is_forked: bool = False) -> None:
    """Give this process, which has one thread, a view and an account for good. Raises `OSError`.

    Unless it `is_forked` by `fork`, its sandbox shares the machine's processes, and so is only for Mohair's own code.
    """
    if view:
        if not is_forked:
            call("unshare", _namespaces() if view.owner else _NEWNS, what=b"a new namespace")
        if view.owner and os.geteuid():
            _map_ids(view.owner)
        umask = os.umask(0o022)
        _arrange(view, is_forked)
        if view.owner and view.image:
            image_root.arrange(view.image, account, view.owner.passwd_line, view.owner.group_line)
            _keep_powers_from_children()
        os.umask(umask)
    if account:
        become_for_good(account)
    if view and view.owner:
        _give_up_powers(1 << _CAP_SYS_CHROOT if view.image else 0)
    if is_forked:  # Last, since a change of uid clears it.
        call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def _namespaces() -> int:
    return _NEWNS | _NEWIPC | (_NEWUSER if os.geteuid() else 0)


def _map_ids(owner: Owner) -> None:
    """Keep our own ids in a new user namespace, and allow no more within it: one could mount its cgroup to write."""
    for path, text in (
        ("/proc/self/setgroups", "deny"),
        ("/proc/self/uid_map", f"{owner.uid} {owner.uid} 1"),
        ("/proc/self/gid_map", f"{owner.gid} {owner.gid} 1"),
        ("/proc/sys/user/max_user_namespaces", "0"),
    ):
        with open(path, "wb", 0) as file:
            file.write(text.encode())


def _arrange(view: View, has_processes: bool) -> None:
    """Take hold of the sources while they can be seen, and mount them from the outermost in."""
    mount_calls.mount(b"", b"/", mount_calls.RECURSIVE | mount_calls.SLAVE)
    held = []
    image = [Mount(Kind.WRITE, image_root.ROOT, image_root.overlay(view.image))] if view.image else []
    for mount in (*view.mounts, *image, *(_devices() if view.owner else ())):
        path = mount.path if mount.source else os.path.realpath(mount.path)
        try:
            held.append((path, mount, _hold(mount)))
        except FileNotFoundError:
            if mount.kind is Kind.WRITE:
                raise
    empty = [b"/"] if view.owner else []
    if view.owner:
        _change_root(has_processes, view.shm_bytes)
    for path, mount, tree in sorted(held, key=lambda each: each[0]):
        if not os.path.isdir(parent := os.path.dirname(path)):
            os.makedirs(parent)
        if mount.kind is Kind.LINK:
            os.symlink(mount.source, path)
        elif tree is not None:
            _attach(tree, path)
        else:
            mount_calls.mount(b"tmpfs", path, NOSUID | NODEV, b"mode=755")
            empty.append(path)
    if view.owner:
        _name(view.owner)
    for path in empty:
        mount_calls.make_read_only(path)


def _devices() -> list[Mount]:
    found = [path for prefix in _ACCELERATORS for path in glob.glob(b"/dev/%s*" % prefix)]
    nodes = [Mount(Kind.READ, path, path) for path in (*(b"/dev/" + name for name in _DEVICES), *found)]
    return nodes + [Mount(Kind.LINK, b"/dev/" + name, target) for name, target in _DEVICE_LINKS.items()]


def _hold(mount: Mount) -> int | None:
    """Return a descriptor of what is to be mounted, or None for a link or an empty directory."""
    if mount.kind is Kind.LINK or (mount.kind is Kind.HIDE and stat.S_ISDIR(os.stat(mount.path).st_mode)):
        return None
    source = b"/dev/null" if mount.kind is Kind.HIDE else mount.source or mount.path
    return mount_calls.copy_tree(open_path(source), source, mount.kind is Kind.WRITE)


def _change_root(has_processes: bool, shm_bytes: int) -> None:
    """Leave the machine's files for an empty root. The kernel gives a /proc only while the old one is in sight."""
    mount_calls.mount(b"tmpfs", b"/dev", NOSUID | NODEV, b"mode=755")
    os.chdir("/dev")
    for name in ("proc", "dev", "dev/pts", "dev/shm"):
        os.mkdir(name)
    if has_processes:
        mount_calls.mount(b"proc", b"proc", NOSUID | NODEV | NOEXEC)
    mount_calls.mount(b"devpts", b"dev/pts", NOSUID | NOEXEC, b"newinstance,ptmxmode=0666,mode=600")
    mount_calls.mount(
        b"tmpfs", b"dev/shm", NOSUID | NODEV, b"mode=1777,size=%d" % shm_bytes if shm_bytes else b"mode=1777"
    )
    call("pivot_root", b".", b".", what=b"a new root")
    call("umount2", b".", _MNT_DETACH, what=b"the old root")
    os.chdir("/")


def _attach(tree: int, path: bytes) -> None:
    if not os.path.exists(path):
        if stat.S_ISDIR(os.fstat(tree).st_mode):
            os.mkdir(path)
        else:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL))
    mount_calls.attach(tree, open_path(path), path)


def _name(owner: Owner) -> None:
    """Put the owner first in /etc/passwd, from which Java and ssh take their user's name and home."""
    with open("/etc/passwd", "rb") as usual, open("/.passwd", "xb") as ours:
        ours.write(owner.passwd_line + usual.read())
    tree = _hold(Mount(Kind.READ, b"/.passwd"))
    assert tree is not None
    _attach(tree, b"/etc/passwd")
    os.unlink("/.passwd")


def _keep_powers_from_children() -> None:
    """Have this process keep its capabilities as it changes its uid, and lose them all when it runs a program."""
    with open("/proc/sys/kernel/cap_last_cap", "rb") as last:
        for capability in range(int(last.read()) + 1):
            call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    call("prctl", _PR_SET_KEEPCAPS, 1, 0, 0, 0)


def _give_up_powers(kept: int) -> None:
    """Drop the agent's keyring and all capabilities but the `kept`, and keep jobs out of the memory of this fork."""
    with suppress(KeyError, OSError):  # A kernel may have no keyrings, or allow us no more.
        call("syscall", _KEYCTL[os.uname().machine], _JOIN_SESSION_KEYRING, 0)
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
    call(
        "capset",
        ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0)),
        struct.pack("6I", kept, kept, 0, 0, 0, 0),
    )
    scopes = struct.pack("3Q", 0, 0, _SCOPE_ABSTRACT_SOCKETS)
    try:
        rules = call("syscall", _LANDLOCK_CREATE, scopes, len(scopes), 0, what=b"Landlock")
    except OSError:  # Before Linux 6.12, abstract sockets are as open as the network's ports.
        return
    call("syscall", _LANDLOCK_RESTRICT, rules, 0, what=b"Landlock")
    os.close(rules)


def explain(error: OSError) -> str:
    """Say why a process could not be confined."""
    why = "the limit is reached" if error.errno == errno.ENOSPC and "namespace" in str(error) else error.strerror
    return f"{os.fsencode(error.filename).decode(errors='replace')}: {why}" if error.filename else str(why)


def _try() -> None:
    """Run a shell in the sandbox that the standard input describes, and print why if that cannot be done."""
    account, view = json.decode(sys.stdin.buffer.read(), type=tuple[Account | None, View])
    try:
        if pid := fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        confine(account, view, is_forked=True)
        os.execv("/bin/sh", ["sh", "-c", ":"])
    except OSError as error:
        with suppress(OSError):
            os.write(1, explain(error).encode())
        os._exit(1)


if __name__ == "__main__":
    _try()
