"""What is uploaded for one file or folder, and the digest that names it. A folder travels as a tar.

The digest of a large one is remembered in MOHAIR_HOME, as digests/v1/DIGEST-OF-ITS-PATH, so that while it is unchanged
it is neither packed nor read again.
"""

import hashlib
import os
import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from mohair.config.discovery import default_state_dir
from mohair.model.errors import InputError, MohairError
from mohair.model.requests import FileKind
from mohair.model.units import MIB, format_bytes, format_mib
from mohair.staging.cache import DAY_S, DIGEST_DIGITS
from mohair.storage.base import Mounted
from mohair.storage.trees import EVERYTHING, Filter, Member, Tree
from mohair.system.files import replace_private

_MEMBER_COST_BYTES = 32 << 10  # Packing a file takes about as long as reading this much.
_WORTH_REMEMBERING_BYTES = 4 * MIB
_REMEMBERED_S = 30 * DAY_S
_SETTLED_S = 2.0  # A file that changed less long ago may change again with no sign in its times.


@contextmanager
def shipping(path: str) -> Iterator[None]:
    """Turn an `OSError` into an `InputError` that names the file."""
    try:
        yield
    except MohairError:
        raise
    except OSError as error:
        raise InputError(f"cannot ship {error.filename or path}: {error.strerror}") from None


def members_of(path: str, chosen: Filter = EVERYTHING) -> list[Member]:
    """List a file or a folder to ship. MOHAIR_HOME, which holds keys and earlier copies, is never part of one."""
    with shipping(path):
        if not (members := Tree([str(default_state_dir())]).add(path, "", chosen).members()):
            raise InputError(f"cannot ship {path}: it is neither a file nor a directory")
    return members


def cost_bytes(members: Sequence[Member]) -> int:
    """Say how much work some members are, as the size of one file that would take as long."""
    return sum(member.size_bytes for member in members) + len(members) * _MEMBER_COST_BYTES


def settled_ns() -> int:
    """Return the time before which a file must have last changed, for any change from now on to show in its times."""
    return time.time_ns() - round(_SETTLED_S * 1e9)


def memo_for(key: str, prefix: str = "") -> Path:
    return default_state_dir() / "digests/v1" / (prefix + hashlib.sha256(os.fsencode(key)).hexdigest()[:DIGEST_DIGITS])


class Packing(NamedTuple):
    """How to pack a folder: which `members`, if not all, and whether to `compress` them. `note` is told if it is."""

    members: Sequence[Member] = ()
    compress: bool = False
    note: Callable[[str], None] | None = None


class Content:
    """The bytes to upload for `path`, under a `name` that Hadoop accepts. Call `identify` first, and at last `close`.

    Its methods block, on any thread. They call `check` often, which may raise.
    """

    def __init__(self, path: str, kind: FileKind, packing: Packing, check: Callable[[], None]) -> None:
        self._is_folder = os.path.isdir(path)
        name = re.sub(r"[^\w.-]|^[._]", "-", os.path.basename(path), flags=re.ASCII)[-100:]
        suffix = ".tar.gz" if packing.compress else ".tar"
        self.name, self.kind = (name + suffix, FileKind.ARCHIVE) if self._is_folder else (name, kind)
        self.digest, self.size_bytes = "", 0
        self._path, self._packing, self._check = path, packing, check
        self._members = packing.members or members_of(path)
        self._is_settled = max(member.changed_ns for member in self._members) < settled_ns()
        self._memo = memo_for(path)
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def refuse_over(self, limit_mib: int, setting: str) -> None:
        """Refuse what is too large for the cluster, before any of it is read."""
        if (size_bytes := sum(member.size_bytes for member in self._members)) <= limit_mib * MIB:
            return
        tops = Counter[str]()
        for member in self._members:
            tops[member.name.partition("/")[0]] += member.size_bytes
        [(name, its_bytes)] = tops.most_common(1)
        largest = f", of which {name} has {format_bytes(its_bytes)}" if name else ""
        raise InputError(
            f"cannot ship {self._path}: it comes to {format_bytes(size_bytes)}{largest}, "
            f"and {setting} allows {format_mib(limit_mib)}"
        )

    def identify(self) -> None:
        """Find `digest` and `size_bytes`."""
        stamp = self._stamp() if self._is_settled and cost_bytes(self._members) >= _WORTH_REMEMBERING_BYTES else ""
        with suppress(OSError, ValueError):
            if stamp and (memo := re.fullmatch(rf"{stamp} (\w{{{DIGEST_DIGITS}}}) (\d+)", self._memo.read_text())):
                self.digest, self.size_bytes = memo[1], int(memo[2])
                return
        content = hashlib.sha256()
        with shipping(self._path):
            self.size_bytes = os.fstat(self._opened().fileno()).st_size
        for chunk in self._read():
            content.update(chunk)
        self.digest = content.hexdigest()[:DIGEST_DIGITS]
        if stamp:
            remember(self._memo, f"{stamp} {self.digest} {self.size_bytes}")

    def chunks(self, report: Callable[[int, int], None]) -> Iterator[bytes]:
        """Yield the bytes, and raise if they are not those of `digest`. `report` is told how many of how many."""
        content, sent = hashlib.sha256(), 0
        for chunk in self._read():
            report(sent, self.size_bytes)
            content.update(chunk)
            sent += len(chunk)
            if sent < self.size_bytes or content.hexdigest().startswith(self.digest):
                yield chunk
        if not content.hexdigest().startswith(self.digest):
            with suppress(OSError):
                self._memo.unlink()
            raise InputError(f"cannot ship {self._path}: it changed while it was being uploaded")

    def clone(self, files: Mounted, path: str) -> bool:
        """Try to make a copy that shares the file's blocks, and say whether that worked."""
        if self._is_folder or not self._is_settled:
            return False
        with shipping(self._path):
            descriptor = self._opened().fileno()
            return files.clone(descriptor, path) and os.fstat(descriptor).st_ctime_ns == self._members[0].changed_ns

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _stamp(self) -> str:
        """Return a digest of the members' names, sizes and times. No program can set the time of a change."""
        stamp = hashlib.sha256(self.name.encode())
        for member in self._members:
            stamp.update(ascii(tuple(member)).encode())
        return stamp.hexdigest()

    def _read(self) -> Iterator[bytes]:
        with shipping(self._path):
            file = self._opened()
            for offset in range(0, self.size_bytes, MIB):
                self._check()
                yield os.pread(file.fileno(), min(MIB, self.size_bytes - offset), offset)

    def _opened(self) -> IO[bytes]:
        with self._lock:
            self._file = self._file or (self._packed() if self._is_folder else open(self._path, "rb"))  # noqa: SIM115
            return self._file

    def _packed(self) -> IO[bytes]:
        from mohair.storage.compression import gzip_pieces
        from mohair.storage.tar import tar_pieces

        if self._packing.note:
            self._packing.note(f"packing {self._path}")
        pieces = tar_pieces(self._members)
        packed = tempfile.TemporaryFile(buffering=MIB)  # noqa: SIM115
        try:
            for piece in gzip_pieces(pieces) if self._packing.compress else pieces:
                self._check()
                packed.write(piece)
            packed.flush()
        except BaseException as error:
            with suppress(OSError):
                packed.close()
            if isinstance(error, OSError) and not isinstance(error, MohairError) and not error.filename:
                raise InputError(f"cannot pack {self._path} in {tempfile.gettempdir()}: {error.strerror}") from None
            raise
        return packed


def remember(memo: Path, text: str) -> None:
    """Save a digest, and forget those that are old. It only saves time, so it may fail."""
    with suppress(OSError):
        default_state_dir().mkdir(0o700, parents=True, exist_ok=True)
        memo.parent.mkdir(0o700, parents=True, exist_ok=True)
        replace_private(memo, text.encode())
        for other in memo.parent.iterdir():
            if other.stat().st_mtime < time.time() - _REMEMBERED_S:
                other.unlink()
