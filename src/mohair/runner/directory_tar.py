"""Results as a tar, made a piece at a time. That is how they leave a node, for a client or for staging."""

import errno
import os
import stat
import tarfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing

from mohair.model.results import is_selected
from mohair.runner.directory_results import RUNNING, is_kept
from mohair.runner.directory_tree import Entry, open_file, walk
from mohair.system.tars import header, padding, portable

PIECE_BYTES = 1 << 20

Regions = Sequence[tuple[int, int]]  # Each is an offset and a length.

_TYPES = {stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE, stat.S_IFREG: tarfile.REGTYPE}


def tar_pieces(
    directories: Iterable[tuple[str, str]], only: Sequence[str] | None = None, with_data: bool = True
) -> Generator[bytes, None, None]:
    """Yield a tar of some tries' results, each given as its path and its name in the tar.

    It has `only` these paths of each and what leads to them. Unless it is `with_data`, it is a listing, as
    `ReadResults` describes.
    """
    parts: list[bytes] = []
    size_bytes = 0
    for path, name in directories:
        for part in _members(path, name, only, with_data):
            parts.append(part)
            if (size_bytes := size_bytes + len(part)) >= PIECE_BYTES:
                yield b"".join(parts)
                parts, size_bytes = [], 0
    yield b"".join([*parts, bytes(2 * tarfile.BLOCKSIZE)])


def _members(top: str, name: str, only: Sequence[str] | None, with_data: bool) -> Iterator[bytes]:
    def is_wanted(entry: Entry) -> bool:
        return is_kept(entry.name, entry.status) and is_selected(entry.path, only)

    container, which = os.path.split(top)
    ran_in = {f"{each}/{RUNNING}/{which}" for each in (container, os.path.realpath(container))}
    yield _header(name, os.lstat(top), "", with_data)
    with closing(walk(top, is_wanted)) as entries:
        for entry in filter(is_wanted, entries):
            if with_data and stat.S_ISREG(entry.status.st_mode):
                yield from _file(f"{name}/{entry.path}", entry)
            else:
                yield _header(f"{name}/{entry.path}", entry.status, _link(entry, ran_in), with_data)


def _link(entry: Entry, ran_in: Iterable[str]) -> str:
    """Return a link's target. One that names the working directory, which has gone, is made relative."""
    link = os.readlink(entry.name, dir_fd=entry.parent) if stat.S_ISLNK(entry.status.st_mode) else ""
    for work in ran_in:
        if f"{link}/".startswith(f"{work}/"):
            return os.path.relpath(link, os.path.dirname(f"{work}/{entry.path}"))
    return link


def _header(path: str, status: os.stat_result, link: str, with_data: bool, regions: Regions = ()) -> bytes:
    """Describe a member. A sparse file has only its `regions`, as in version 0.1 of GNU tar's format for those."""
    kind, mode, modified_s = _TYPES[stat.S_IFMT(status.st_mode)], status.st_mode & 0o777, int(status.st_mtime)
    size_bytes = status.st_size if kind == tarfile.REGTYPE else 0
    if not regions:
        size, uid = (size_bytes, 0) if with_data else (0, size_bytes)
        return header(portable(path), kind, mode, size, modified_s, portable(link), uid)
    member = tarfile.TarInfo(portable(path))
    member.mode, member.mtime, member.size = mode, modified_s, sum(length for _, length in regions)
    member.pax_headers = {
        "GNU.sparse.size": str(size_bytes),
        "GNU.sparse.numblocks": str(len(regions)),
        "GNU.sparse.map": ",".join(f"{offset},{length}" for offset, length in regions),
    }
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _file(path: str, entry: Entry) -> Iterator[bytes]:
    size_bytes, written_bytes = entry.status.st_size, 0
    with open(open_file(entry), "rb", 0) as file:
        is_sparse = entry.status.st_blocks * 512 + PIECE_BYTES < size_bytes
        regions = data_regions(file.fileno(), size_bytes) if is_sparse else ()
        yield _header(path, entry.status, "", True, regions)
        for start, length in regions or [(0, size_bytes)]:
            for offset in range(start, start + length, PIECE_BYTES):
                wanted = min(PIECE_BYTES, start + length - offset)
                if len(data := os.pread(file.fileno(), wanted, offset)) < wanted:
                    raise OSError(errno.ESTALE, "it shrank while it was being read", entry.path)
                yield data
            written_bytes += length
    yield padding(written_bytes)


def data_regions(descriptor: int, size_bytes: int) -> Regions:
    """Return the parts of a file that are not holes, and an empty one at its end; or none if it cannot tell."""
    regions, end = [], 0
    try:
        while end < size_bytes:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = os.lseek(descriptor, start, os.SEEK_HOLE)
            regions.append((start, end - start))
    except OSError as error:
        if error.errno != errno.ENXIO:  # Which means that only a hole is left.
            return ()
    return [*regions, (size_bytes, 0)]
