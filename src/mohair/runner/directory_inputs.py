"""An instance's own copy of its job's files, and how what it has changed there is found.

Each file is stamped with its inode and change time. No program can set that time, so a change is seen even if it keeps
the size and the modification time. A copy that is found unchanged serves the next instance, and a large one is left as
a spare for the next container, which checks it in the same way, and gives it its own job's changes.
"""

import fcntl
import hashlib
import json
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from mohair.runner.directory_source import Source, outermost
from mohair.system.common import write_all
from mohair.system.files import remove_tree

# By directory, as "" or with a slash at its end, and then by name.
Stamps = dict[str, dict[str, str]]

PROJECT = ""  # The name of the input that is the working directory itself.
RETIRED = "old-"  # How the name of a directory of spares begins once it only waits for the node to remove it.

_FICLONE = 0x40049409
_BLOCK_BYTES = 1 << 20
_ENTRY_COST_BYTES = 64 << 10  # Making a file takes about as long as copying this much.
_WORTH_A_SPARE_BYTES = 16 << 20
_SPARES_NEED_FREE = 0.15  # Of the disk. They must never be what fills it.
_OTHER_SOURCES_SPARED = 3  # Or each edit of a large project would leave more copies behind.
_UPDATES_BETWEEN_REWRITES = 256
_LONGEST_TICK_S = 2.5


class Inputs:
    """The copies in one working directory of `sources`, which are paths by name. Their stamps are saved in `record`.

    No source is inside another, but for those beside the files of the `PROJECT`. Some have `changes`.
    """

    def __init__(self, sources: Mapping[str, str], changes: Mapping[str, str], record: str, spares: str) -> None:
        self.stamps: Stamps = {}
        self._sources = {name: Source(path, changes.get(name, "")) for name, path in sources.items()}
        self._record = record
        self._spares = spares
        self._can_clone = sys.platform == "linux"
        self._unsaved: Stamps = {}
        self._updates = 0
        self._leading: dict[str, set[str]] = {"": set()}  # For each directory above a source, its paths towards them.
        for name in sources:
            while name:
                self._leading.setdefault(parent := os.path.dirname(name), set()).add(name)
                name = parent

    def fill(self, top: str) -> None:
        """Put every input in an empty directory."""
        self.stamps, self._updates = {"": {}}, 0
        if (project := self._sources.get(PROJECT)) and not self._take_spare(top, PROJECT):
            self._copy(top, PROJECT, [name for name, _ in project.entries("", project.original)])
        self.restore(top, self._leading[""])

    def restore(self, top: str, missing: Iterable[str]) -> None:
        """Put these paths in their places, and save the stamps."""
        pending = list(missing)
        while pending:
            if (path := pending.pop()) in self._leading:
                os.mkdir(f"{top}/{path}", 0o755)
                self.stamps[f"{path}/"] = {}
                self._stamp(top, path)
                pending += self._leading[path]
            elif path not in self._sources or not self._take_spare(top, path):
                self._copy(top, self._source_name(path) or PROJECT, [path])
        self._save()

    def leave_spares(self, top: str) -> None:
        """Move the large inputs out of a directory that is no longer needed, for later containers."""
        if not self._spares or not has_room_for_spares(top):
            return
        parts: dict[str, Stamps] = {name: {} for name in self._sources}
        for directory, names in self.stamps.items():
            if (name := self._source_name(directory[:-1])) is not None:
                parts[name][directory[len(name) :]] = names
        for name in filter(None, self._sources):
            parent, last = _split(name)
            with suppress(OSError, KeyError):
                if stamp_of(os.lstat(f"{top}/{name}")) == self.stamps[parent][last]:
                    self._leave_spare(f"{top}/{name}", name, parts[name])
        if PROJECT in self._sources:
            discard(top, self._leading[""])
            own = {name: stamp for name, stamp in self.stamps[""].items() if name not in self._leading[""]}
            self._leave_spare(top, PROJECT, parts[PROJECT] | {"": own})

    def _leave_spare(self, path: str, name: str, stamps: Stamps) -> None:
        if _cost_bytes(os.lstat(path), stamps) < _WORTH_A_SPARE_BYTES:
            return
        spare = self._pool_of(name) / os.urandom(8).hex()
        spare.mkdir(0o700, parents=True)
        os.rename(path, spare / "copy")
        source, stamp = self._sources[name], stamp_of(os.lstat(spare / "copy"))
        (spare / "partial").write_text(json.dumps([stamp, stamps, _identity(source.changes), [*source.changed]]))
        os.rename(spare / "partial", spare / "stamps")
        others = set(Path(self._spares).glob("[0-9a-f]*")) - set(map(self._pool_of, self._sources))
        for pool in sorted(others, key=os.path.getmtime)[:-_OTHER_SOURCES_SPARED]:
            retire(pool)

    def _take_spare(self, top: str, name: str) -> bool:
        """Move a spare copy into place, if there is one, and mend whatever has changed in it."""
        for spare in self._pool_of(name).glob("*/stamps") if self._spares else ():
            try:
                taken = spare.rename(spare.with_name("taken"))  # Only one container can.
                stamp, stamps, changes, changed = json.loads(taken.read_bytes())
                if stamp_of(os.lstat(copy := spare.with_name("copy"))) != stamp:
                    continue
                copy.rename(Path(top, name))
            except (OSError, ValueError):
                continue
            remove_tree(spare.parent)
            self.stamps |= {name + at: names for at, names in stamps.items()}
            self._updates = 0  # So that they are all saved.
            if name:
                self._stamp(top, name)
            if stamps:
                extra, missing = compare(top, self.stamps, name and f"{name}/")
                discard(top, extra)
                source, prefix = self._sources[name], name and f"{name}/"
                if changes != _identity(source.changes):
                    missing = outermost([*missing, *(prefix + path for path in (*changed, *source.changed))])
                    discard(top, missing)
                    self._forget(missing)
                self._copy(top, name, [path for path in missing if source.has(path.removeprefix(prefix))])
            return True
        return False

    def _forget(self, paths: Iterable[str]) -> None:
        """Drop the stamps of some paths, and of all that was under them."""
        pending = list(paths)
        while pending:
            parent, name = _split(path := pending.pop())
            self.stamps.get(parent, {}).pop(name, None)
            pending += [f"{path}/{each}" for each in self.stamps.pop(f"{path}/", ())]

    def _pool_of(self, name: str) -> Path:
        """Return the directory for the spares of one source."""
        identity = f"{_identity(self._sources[name].original)} {name == PROJECT}"
        return Path(self._spares, hashlib.sha256(os.fsencode(identity)).hexdigest()[:32])

    def _source_name(self, path: str) -> str | None:
        """Return the name of the source that a path is in, or None for a directory that only leads to sources."""
        while path and path not in self._sources:
            if path in self._leading:
                return None
            path = path.rpartition("/")[0]
        return path if path in self._sources else None

    def _copy(self, top: str, name: str, paths: Iterable[str]) -> None:
        """Copy some paths of the source of this name, with all that is under them, keeping links, modes and times."""
        source, start, directories = self._sources[name], len(name and f"{name}/"), []
        pending = [(source.place_of(path[start:]), path) for path in paths]
        while pending:
            place, path = pending.pop()
            status, target = os.lstat(place), f"{top}/{path}"
            if stat.S_ISDIR(status.st_mode):
                os.mkdir(target, 0o700)
                self.stamps[f"{path}/"] = {}
                directories.append((path, status))
                pending += [(at, f"{path}/{each}") for each, at in source.entries(path[start:], place)]
            elif stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(place), target)
                self._stamp(top, path)
            elif stat.S_ISREG(status.st_mode):
                self._copy_file(place, target, status)
                self._stamp(top, path)
        for path, status in reversed(directories):
            _set_attributes(f"{top}/{path}", status, stat.S_IRWXU)
            self._stamp(top, path)

    def _copy_file(self, source: str, target: str, status: os.stat_result) -> None:
        original = os.open(source, os.O_RDONLY)
        try:
            copy = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                self._copy_content(original, copy, status.st_size)
                _set_attributes(copy, status, stat.S_IWUSR)  # A node's cache is read-only.
            finally:
                os.close(copy)
        finally:
            os.close(original)

    def _copy_content(self, original: int, copy: int, size_bytes: int) -> None:
        if self._can_clone:
            try:
                fcntl.ioctl(copy, _FICLONE, original)
                return
            except OSError:
                self._can_clone = False
        while size_bytes and (block := os.read(original, min(size_bytes, _BLOCK_BYTES))):
            write_all(copy, block)
            size_bytes -= len(block)

    def _stamp(self, top: str, path: str) -> None:
        (parent, name), stamp = _split(path), stamp_of(os.lstat(f"{top}/{path}"))
        self.stamps[parent][name] = self._unsaved.setdefault(parent, {})[name] = stamp

    def _save(self) -> None:
        """Save the stamps, and wait until the file system's clock is past them, so that any change will show."""
        is_update = self._updates % _UPDATES_BETWEEN_REWRITES > 0
        with open(self._record, "a" if is_update else "w") as record:
            record.write(json.dumps(self._unsaved if is_update else self.stamps) + "\n")
        self._unsaved, self._updates = {}, self._updates + 1
        saved_ns, deadline = os.stat(self._record).st_ctime_ns, time.monotonic() + _LONGEST_TICK_S
        while time.monotonic() < deadline:
            os.utime(self._record)
            if os.stat(self._record).st_ctime_ns > saved_ns:
                return
            time.sleep(0.001)


def stamp_of(status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return f"d {stat.S_IMODE(status.st_mode)} {status.st_uid} {status.st_gid}"
    return f"{status.st_size} {status.st_ino} {status.st_ctime_ns} {status.st_mtime_ns}"


def read_stamps(record: str) -> Stamps:
    """Read as much as can be read of saved stamps. Whatever has none counts as changed, and so is kept."""
    stamps: Stamps = {}
    with (
        suppress(OSError, ValueError, TypeError, AttributeError, RecursionError),
        open(record, opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as lines,
    ):
        for line in lines:
            for directory, names in json.loads(line).items():
                stamps.setdefault(directory, {}).update({name: str(stamp) for name, stamp in names.items()})
    return stamps


def compare(top: str, stamps: Stamps, start: str = "") -> tuple[list[str], list[str]]:
    """Return the paths that are not inputs, and those of the inputs that are not there. A changed one is in both.

    A directory whose mode or owner was changed gets its own back.
    """
    extra, missing, pending = [], [], [start]
    while pending:
        directory = pending.pop()
        expected, found = stamps.get(directory, {}), _stamps_in(f"{top}/{directory}")
        for name, now in found.items():
            if now[0] == "d" == expected.get(name, "")[:1]:
                if now != expected[name]:
                    _reset_directory(f"{top}/{directory}{name}", expected[name])
                    found[name] = expected[name]
                pending.append(f"{directory}{name}/")
        if found != expected:
            extra += [directory + name for name, now in found.items() if expected.get(name) != now]
            missing += [directory + name for name, was in expected.items() if found.get(name) != was]
    return extra, missing


def discard(top: str, paths: Iterable[str]) -> None:
    for path in paths:
        remove(f"{top}/{path}")


def remove(path: str) -> None:
    """Remove whatever is at a path, if anything."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            remove_tree(Path(path))
        else:
            os.unlink(path)


def has_room_for_spares(path: str | Path) -> bool:
    usage = shutil.disk_usage(path)
    return usage.free > usage.total * _SPARES_NEED_FREE


def retire(spares: Path) -> Path:
    """Rename a directory of spares, so that none is taken half removed, and return its new path."""
    return spares.rename(spares.with_name(RETIRED + os.urandom(8).hex()))


def _identity(path: str) -> str:
    """Tell a file in the node's cache from any other that has had its path."""
    return f"{path} {(status := os.lstat(path)).st_ino} {status.st_ctime_ns}" if path else ""


def _stamps_in(directory: str) -> dict[str, str]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)  # It spares each file a walk down its long path.
    try:
        return {name: stamp_of(os.lstat(name, dir_fd=descriptor)) for name in os.listdir(descriptor)}
    finally:
        os.close(descriptor)


def _set_attributes(copy: str | int, original: os.stat_result, added_mode: int) -> None:
    os.chmod(copy, original.st_mode & 0o777 | added_mode)
    os.utime(copy, ns=(original.st_atime_ns, original.st_mtime_ns))


def _reset_directory(path: str, stamp: str) -> None:
    mode, uid, gid = map(int, stamp.split()[1:])
    with suppress(PermissionError):
        os.chown(path, uid, gid)
    os.chmod(path, mode)


def _split(path: str) -> tuple[str, str]:
    parent, slash, name = path.rpartition("/")
    return parent + slash, name


def _cost_bytes(top: os.stat_result, stamps: Stamps) -> int:
    files = (stamp for names in stamps.values() for stamp in names.values() if stamp[0] != "d")
    return top.st_size + sum(int(stamp.partition(" ")[0]) + _ENTRY_COST_BYTES for stamp in files)
