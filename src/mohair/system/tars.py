"""Writes and reads the usual members of a tar several times as fast as `tarfile`, which is left all that is unusual."""

import os
import struct
import tarfile
import zlib
from typing import IO, Self, cast

_NAME_BYTES = 100
_OCTAL_LIMIT, _SHORT_OCTAL_LIMIT = 8**11, 8**7
_HEADER = struct.Struct("100s48s8sc100s8s32s215x")
_FIELDS = struct.Struct("100s7sx7sx7sx11sx11sx6s2xc100s8s32s32s")
_USUAL = (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE)
_BLANK_CHECKSUM = b" " * 8
_ADLER_MODULUS = 65521


def header(
    name: str, kind: bytes, mode: int, size_bytes: int, modified_s: int, link: str = "", uid: int = 0, owner: str = ""
) -> bytes:
    """Return a member's header in GNU's format. Names are written as UTF-8, with any other bytes as they were."""
    own_name = (f"{name}/" if kind == tarfile.DIRTYPE else name).encode(errors="surrogateescape")
    own_link = link.encode(errors="surrogateescape")
    if size_bytes >= _OCTAL_LIMIT or uid >= _SHORT_OCTAL_LIMIT or not 0 <= modified_s < _OCTAL_LIMIT:
        info = tarfile.TarInfo(name)
        info.type, info.mode, info.size, info.mtime = kind, mode, size_bytes, modified_s
        info.linkname, info.uid, info.uname = link, uid, owner
        return info.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    block = _block(own_name, kind, mode, size_bytes, modified_s, own_link, uid, owner.encode())
    for text, long_kind in ((own_name, tarfile.GNUTYPE_LONGNAME), (own_link, tarfile.GNUTYPE_LONGLINK)):
        if len(text) > _NAME_BYTES:
            lead = _block(b"././@LongLink", long_kind, 0, len(text) + 1, 0, b"", 0, b"")
            block = lead + text + b"\0" + padding(len(text) + 1) + block
    return block


def portable(name: str) -> str:
    """Return the text that puts a name's own bytes in a tar, whatever the locale."""
    return name if name.isascii() else os.fsencode(name).decode(errors="surrogateescape")


def padding(size_bytes: int) -> bytes:
    return bytes(-size_bytes % tarfile.BLOCKSIZE)


def _block(name: bytes, kind: bytes, mode: int, size: int, time: int, link: bytes, uid: int, owner: bytes) -> bytes:
    numbers = b"%07o\0%07o\x000000000\0%011o\0%011o\0" % (mode, uid, size, time)
    rest = kind, link[:_NAME_BYTES], tarfile.GNU_MAGIC, owner
    checksum = sum(b"".join((name[:_NAME_BYTES], numbers, _BLANK_CHECKSUM, *rest)))
    return _HEADER.pack(name, numbers, b"%06o\0 " % checksum, *rest)


class QuickTarInfo(tarfile.TarInfo):
    """Give this to `tarfile.open` as `tarinfo`."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        if len(buf) == tarfile.BLOCKSIZE:
            name, mode, uid, gid, size, time, checksum, kind, link, magic, owner, group = _FIELDS.unpack_from(buf)
            digits = b"".join((mode, uid, gid, size, time, checksum))
            if magic == tarfile.GNU_MAGIC and kind in _USUAL and not digits.strip(b"01234567"):
                # The low half of Adler's checksum is one more than the sum of the bytes.
                total = zlib.adler32(buf[:148] + _BLANK_CHECKSUM + buf[156:]) & 0xFFFF
                if total == (int(checksum, 8) + 1) % _ADLER_MODULUS:
                    info = cls(name.partition(b"\0")[0].decode(encoding, errors))
                    info.type, info.mode, info.size, info.mtime = kind, int(mode, 8), int(size, 8), int(time, 8)
                    info.uid, info.gid = int(uid, 8), int(gid, 8)
                    info.linkname = link.partition(b"\0")[0].decode(encoding, errors)
                    info.uname = owner.partition(b"\0")[0].decode(encoding, errors)
                    info.gname = group.partition(b"\0")[0].decode(encoding, errors)
                    return info
        return super().frombuf(buf, encoding, errors)


def content_of(tar: tarfile.TarFile, info: tarfile.TarInfo) -> IO[bytes]:
    """Open a member that is a plain file."""
    content = _Content(tar, info) if info.sparse is None else tar.extractfile(info)
    return cast(IO[bytes], content)


class _Content:
    """The bytes of a member that has no holes, with `read`, `seek` and `tell`. It has no buffer to copy them into."""

    def __init__(self, tar: tarfile.TarFile, info: tarfile.TarInfo) -> None:
        self._file, self._info, self._at = cast(IO[bytes], tar.fileobj), info, 0

    def read(self, size_bytes: int) -> bytes:
        if (size_bytes := min(size_bytes, self._info.size - self._at)) <= 0:
            return b""
        self._file.seek(self._info.offset_data + self._at)
        if len(data := self._file.read(size_bytes)) != size_bytes:
            raise tarfile.ReadError("unexpected end of data")
        self._at += size_bytes
        return data

    def seek(self, offset: int) -> int:
        self._at = offset
        return offset

    def tell(self) -> int:
        return self._at
