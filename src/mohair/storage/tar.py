"""Writes a tree as a tar. The same members give the same bytes, whoever packs them."""

import os
import stat
import tarfile
from collections.abc import Iterable, Iterator

from mohair.model.errors import InputError
from mohair.model.units import MIB
from mohair.storage.trees import PACKER, Member
from mohair.system.tars import header, padding, portable


def tar_pieces(members: Iterable[Member]) -> Iterator[bytes]:
    """Yield the archive's bytes. A file is taken at the length that it has when it is reached, unless it has gone."""
    for member in members:
        if not (stat.S_ISREG(member.mode) and member.path):
            yield _header(member, len(member.data), 0) + member.data + padding(len(member.data))
            continue
        try:
            descriptor = os.open(member.path, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            continue
        try:
            status = os.fstat(descriptor)
            yield _header(member, left := status.st_size, int(status.st_mtime))
            while left:
                if not (piece := os.read(descriptor, min(left, MIB))):
                    raise InputError(f"cannot ship {member.path}: it changed while it was being read")
                left -= len(piece)
                yield piece
            yield padding(status.st_size)
        finally:
            os.close(descriptor)
    yield bytes(tarfile.RECORDSIZE)


def _header(member: Member, size_bytes: int, modified_s: int) -> bytes:
    kind, mode = tarfile.REGTYPE, member.mode & 0o777 | 0o400
    if stat.S_ISDIR(member.mode):
        kind, mode = tarfile.DIRTYPE, mode | 0o700
    elif stat.S_ISLNK(member.mode):
        kind = tarfile.SYMTYPE
    return header(portable(member.name or "."), kind, mode, size_bytes, modified_s, portable(member.link), owner=PACKER)
