"""A job's results as one tar, laid out as a fetch would, that is safe to unpack with any tool.

Every name lies under one directory, and has no control character or backslash: those are written as in a URL.
No link leads out of its try's own directory, and no file has an owner or a special mode.
"""

import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from mohair.jobs.results_layout import Layout
from mohair.jobs.results_sources import Member
from mohair.model.errors import ProtocolError
from mohair.model.results import TOP_NAMES
from mohair.model.units import MIB
from mohair.system.tars import header, padding, portable

# A `%` is escaped only where it would otherwise make two names the same.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f\\]|%(?=[01][0-9A-F]|7F|5C|25)")


def archive_pieces(
    members: Callable[[Sequence[str] | None, bool], Iterator[Member]], top: str, is_several: bool
) -> Iterator[bytes]:
    """Yield the tar, under the directory `top`. `members` is as a `Source` has it, so this blocks too."""
    layout = Layout(is_several)
    for member in members([] if is_several else [TOP_NAMES], False):
        if not member.parts:
            layout.add(member.container, member.of)
        elif len(member.parts) == 1:
            layout.add_name(member.parts[0])
    parts, size_bytes = list[bytes](), 0
    for member in filter(is_carried, members(None, True)):
        if member.parts and (place := layout.place(member.container, member.of)) is not None:
            for data in _entry("/".join((top, *place, *member.parts)), member):
                parts.append(data)
                if (size_bytes := size_bytes + len(data)) >= MIB:
                    yield b"".join(parts)
                    parts, size_bytes = [], 0
    yield b"".join([*parts, bytes(2 * tarfile.BLOCKSIZE)])


def is_carried(member: Member) -> bool:
    """Whether the tar has a member. It lacks a link that may lead out of its try's results, even through others."""
    if not member.info.issym():
        return member.info.isreg() or member.info.isdir()
    steps = [step for step in member.info.linkname.split("/") if step not in ("", ".")]
    ups = steps.count("..")
    return not posixpath.isabs(member.info.linkname) and ups < len(member.parts) and ".." not in steps[ups:]


def file_pieces(member: Member) -> Iterator[bytes]:
    """Yield a file's content, or raise if any is lacking."""
    left = member.size_bytes
    with suppress(tarfile.TarError):
        file = member.data()
        while left and (data := file.read(min(left, MIB))):
            left -= len(data)
            yield data
    if left:
        raise ProtocolError("they are cut short")


def _entry(path: str, member: Member) -> Iterator[bytes]:
    info = member.info
    kind, size_bytes = (tarfile.REGTYPE, member.size_bytes) if info.isreg() else (info.type, 0)
    yield header(_safe(path), kind, info.mode & 0o755, size_bytes, int(info.mtime), _safe(info.linkname))
    if size_bytes:
        yield from file_pieces(member)
        yield padding(size_bytes)


def _safe(name: str) -> str:
    return portable(_UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name))
