"""Copies a source into the cache, unpacking it if it is an archive. Nothing is written outside the target.

The standard library's extraction filters do not suit: one refuses the absolute links that packed Python
environments hold, the other follows hard links anywhere, and Python 3.11 gained both only in a patch.
"""

import os
import re
import stat
import threading
import zlib
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from importlib import import_module
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import IO

from mohair.model.errors import InputError
from mohair.model.requests import ARCHIVE_SUFFIXES, FileKind, LocalFile
from mohair.model.settings import CACHE_SIZE
from mohair.model.units import MIB, format_mib
from mohair.node.localizer.downloads import FrameKind
from mohair.storage.trees import MAX_MEMBERS, PACKER, Member, Tree

_BLOCK_BYTES = 4096
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_FILE_MODE = 0o500  # As in Hadoop. Being executable also makes up for the modes that a zip lacks.


def parts_of(name: str) -> tuple[str, ...]:
    """Split a relative name, or refuse it if it leads out."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or "\0" in name:
        raise InputError(f"the name {name!r} leads outside its directory")
    return relative.parts


def inside(root: Path, name: str) -> Path:
    """Return `name` under `root`, with its parent made. Refuses a name that leads out, or through a link."""
    path, parts = root, parts_of(name)
    for part in parts[:-1]:
        path /= part
        if path.is_symlink():
            raise InputError(f"the name {name!r} leads through a link")
        path.mkdir(0o700, exist_ok=True)
    return root.joinpath(*parts)


def load_decoders() -> None:
    """Import the archive modules now, since a thread that is acting as a user may not be able to read them."""
    for name in ("tarfile", "zipfile", "gzip", "bz2", "lzma", "encodings.cp437", "mohair.system.tars"):
        with suppress(ImportError):
            import_module(name)


def require_unchanged(file: LocalFile, modified_ms: int) -> None:
    if modified_ms != file.modified_ms:
        raise InputError(f"it changed on its file system (expected time {file.modified_ms}, was {modified_ms})")


def _members_of(source: Path, check: Callable[[], None] = lambda: None) -> list[Member]:
    """List what is copied of a source on this machine. As in Hadoop, a link that dangles has nothing to copy."""
    if not (members := Tree(check=check).add(source).members()):
        raise InputError(f"{source} is neither a file nor a directory")
    return [member for member in members if not member.link or os.path.exists(member.path)]


def frames_from_disk(file: LocalFile) -> Generator[tuple[FrameKind, bytes], None, None]:
    """Yield the frames of a source on this machine. Each file is open by the time that it is named."""
    try:
        require_unchanged(file, os.stat(file.path).st_mtime_ns // 1_000_000)
        for member in _members_of(Path(file.path)):
            if member.link:
                yield FrameKind.LINK, os.fsencode(f"{member.name}\0{member.link}")
            elif stat.S_ISDIR(member.mode):
                yield FrameKind.DIRECTORY, os.fsencode(member.name)
            else:
                with open(member.path, "rb", 0) as stream:
                    yield FrameKind.FILE, os.fsencode(member.name)
                    while data := stream.read(MIB):
                        yield FrameKind.BYTES, data
    except OSError as error:
        raise InputError(str(error.strerror if error.filename == file.path else error)) from None


def _is_packed(file: LocalFile, source: Path) -> bool:
    """Say whether to unpack a source. As in Hadoop, its type says whether, and its suffix says how."""
    return file.kind is not FileKind.FILE and source.is_file() and source.name.lower().endswith(ARCHIVE_SUFFIXES)


class Unpacker:
    """Writes one source into the cache. It counts the bytes that it writes, and stops soon after `abandoned` is set."""

    def __init__(self, limit_bytes: int) -> None:
        self.written_bytes = 0
        self.abandoned = threading.Event()
        self._limit_bytes = limit_bytes
        self._entries = 0

    @property
    def disk_bytes(self) -> int:
        """Roughly what the source takes of the disk, where even an empty file has a cost."""
        return self.written_bytes + self._entries * _BLOCK_BYTES

    def fetch(self, file: LocalFile, target: Path) -> None:
        """Copy or unpack a source that is on this machine, with all of the agent's rights."""
        source = Path(file.path)
        require_unchanged(file, source.stat().st_mtime_ns // 1_000_000)
        if _is_packed(file, source):
            self._unpack(file, source, target)
        else:
            self._copy(source, target)

    def receive(self, file: LocalFile, frames: Iterable[tuple[FrameKind, bytes]], target: Path) -> None:
        """Write or unpack a source from a fetcher's frames. The directory that `target` is in must be for it alone."""
        arrivals = target.with_name("arriving" if target.name != "arriving" else "coming")
        arrivals.mkdir(0o700)
        path = source = arrivals / target.name
        for kind, run in groupby(frames, key=lambda frame: frame[0]):
            if kind is FrameKind.BYTES:
                self._write_blocks(path, (data for _, data in run))
                continue
            for _, data in run:
                name, _, link = os.fsdecode(data).partition("\0")
                path = inside(arrivals, f"{target.name}/{name}")
                if kind is FrameKind.DIRECTORY:
                    self._make_directory(path)
                elif kind is FrameKind.LINK:
                    self._count_entry()
                    os.symlink(link, path)
                else:
                    self._write_blocks(path, ())
        if _is_packed(file, source):
            self.written_bytes = 0
            self._unpack(file, source, target)
            source.unlink()
        else:
            source.rename(target)
        arrivals.rmdir()

    def _unpack(self, file: LocalFile, source: Path, target: Path) -> None:
        from tarfile import TarError
        from zipfile import BadZipFile

        name = source.name.lower()
        try:
            if not name.endswith((".zip", ".jar")):
                self._untar(source, target)
            elif file.kind is FileKind.PATTERN and name.endswith(".jar"):
                self._unzip(source, target, file.pattern)
                with source.open("rb") as jar:
                    self._write(jar, target / source.name)
            else:
                self._unzip(source, target, None)
        except (TarError, BadZipFile, zlib.error, EOFError, RuntimeError, re.error) as error:
            raise InputError(f"it cannot be unpacked: {error}") from None

    def _copy(self, source: Path, target: Path) -> None:
        for member in _members_of(source, self._check):
            path = os.path.join(target, member.name) if member.name else str(target)
            if stat.S_ISDIR(member.mode):
                self._make_directory(path)
            elif not member.link:
                with open(member.path, "rb") as stream:
                    self._write(stream, path)
            else:
                self._count_entry()
                os.symlink(member.link, path)

    def _unzip(self, source: Path, target: Path, pattern: str | None) -> None:
        import zipfile

        target.mkdir(0o700)
        with zipfile.ZipFile(source) as archive:
            for entry in archive.infolist():
                if pattern is None or re.fullmatch(pattern, entry.filename):
                    path = inside(target, entry.filename)
                    if entry.is_dir():
                        self._make_directory(path)
                    else:
                        with archive.open(entry) as stream:
                            self._write(stream, path)

    def _untar(self, source: Path, target: Path) -> None:
        import tarfile

        from mohair.system.tars import QuickTarInfo, content_of

        target.mkdir(0o700)
        folders: dict[str, Path] = {}  # Those that have been checked. A directory is never replaced.
        with tarfile.open(source, tarinfo=QuickTarInfo) as archive:
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # Or it would remember a million.
                folder, _, last = entry.name.rpartition("/")
                if last in ("", ".", "..") or not folder:
                    path = str(inside(target, entry.name))
                else:
                    folders[folder] = folders.get(folder) or inside(target, entry.name).parent
                    path = f"{folders[folder]}/{last}"
                if entry.isdir():
                    self._make_directory(path)
                elif entry.issym():
                    self._clear_path(path)
                    os.symlink(entry.linkname, path)
                elif entry.islnk():
                    self._clear_path(path)
                    os.link(inside(target, entry.linkname), path, follow_symlinks=False)
                elif entry.isfile():
                    self._write(content_of(archive, entry), path)
                    with suppress(OverflowError):  # By its time, make and Python know what they need not build again.
                        os.utime(path, (entry.mtime, entry.mtime))
                if entry.uname == PACKER and (entry.isfile() or entry.isdir()) and path != str(target):
                    os.chmod(path, entry.mode & 0o755 | 0o700 if entry.isdir() else entry.mode & 0o555 | 0o400)

    def _make_directory(self, path: Path | str) -> None:
        self._count_entry()
        if os.path.islink(path):  # Or its mode would be given to the link's target.
            os.unlink(path)
        Path(path).mkdir(0o700, exist_ok=True)

    def _clear_path(self, path: Path | str) -> None:
        self._count_entry()
        with suppress(FileNotFoundError):
            os.unlink(path)

    def _write(self, stream: IO[bytes], path: Path | str) -> None:
        self._write_blocks(path, iter(lambda: stream.read(MIB), b""))

    def _write_blocks(self, path: Path | str, blocks: Iterable[bytes]) -> None:
        self._count_entry()
        try:
            descriptor = os.open(path, _CREATE, _FILE_MODE)
        except FileExistsError:
            os.unlink(path)
            descriptor = os.open(path, _CREATE, _FILE_MODE)
        try:
            for block in blocks:
                self.written_bytes += len(block)
                while block:
                    block = block[os.write(descriptor, block) :]
                self._check()
        finally:
            os.close(descriptor)

    def _count_entry(self) -> None:
        self._entries += 1
        self._check()

    def _check(self) -> None:
        if self.abandoned.is_set():
            raise InputError("nobody wants it any more")
        if self.written_bytes > self._limit_bytes or self._entries > MAX_MEMBERS:
            raise InputError(
                f"it comes to more than {format_mib(self._limit_bytes // MIB)} or {MAX_MEMBERS} files; "
                f"the size is set by {CACHE_SIZE}"
            )
