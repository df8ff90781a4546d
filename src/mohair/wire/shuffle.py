"""The bytes of `mapreduce_shuffle`, by which a reducer fetches its part of each map's output."""

import hmac
import re
import struct
import zlib
from base64 import b64encode
from urllib.parse import parse_qs

from msgspec import Struct

from mohair.model.errors import ProtocolError
from mohair.model.ids import ApplicationId
from mohair.wire.credentials import vint

SERVICE = "mapreduce_shuffle"
# Both ends send these, and refuse any other.
VERSION_HEADERS = ((b"name", b"mapreduce"), (b"version", b"1.0.0"))

_MAX_MAPS = 1000
_INDEX_ENTRY = struct.Struct(">qqq")
_INDEX_CHECKSUM_BYTES = 8


class Fetch(Struct, frozen=True):
    """A reducer's request for its part of these maps' output."""

    application: ApplicationId
    reduce: int
    maps: tuple[str, ...]


class Segment(Struct, frozen=True):
    """One reduce's part of a map's output file. `raw_bytes` is its length once decompressed."""

    offset: int
    raw_bytes: int
    stored_bytes: int


def port_bytes(port: int) -> bytes:
    return port.to_bytes(4)


def read_fetch(query: str) -> Fetch:
    """Parse a fetch's query. A map's id becomes a directory's name, so it may hold nothing but word characters."""
    given = {name: ",".join(values) for name, values in parse_qs(query).items()}
    job = re.fullmatch(r"job_(\d{1,18})_(\d{1,9})", given.get("job", ""), re.ASCII)
    if not job or not re.fullmatch(r"\d{1,9}", given.get("reduce", ""), re.ASCII):
        raise ProtocolError("a fetch needs one job and one reduce")
    maps = tuple(given.get("map", "").split(","))
    if len(maps) > _MAX_MAPS or not all(re.fullmatch(r"\w{1,200}", each, re.ASCII) for each in maps):
        raise ProtocolError(f"a fetch needs the ids of from 1 to {_MAX_MAPS} maps")
    return Fetch(ApplicationId(int(job[1]), int(job[2])), int(given["reduce"]), maps)


def signature(secret: bytes, text: bytes) -> bytes:
    """Sign with the job's shuffle secret. A request signs its port, path and query, and the reply that signature."""
    return b64encode(hmac.digest(secret, text, "sha1"))


def read_segment(index: bytes, reduce: int) -> Segment:
    """Find a reduce's segment in a map's index file."""
    entries, checksum = index[:-_INDEX_CHECKSUM_BYTES], index[-_INDEX_CHECKSUM_BYTES:]
    if len(entries) % _INDEX_ENTRY.size or zlib.crc32(entries) != int.from_bytes(checksum):
        raise ProtocolError("its index is damaged")
    if (reduce + 1) * _INDEX_ENTRY.size > len(entries):
        raise ProtocolError(f"it has no part for reduce {reduce}")
    if min(numbers := _INDEX_ENTRY.unpack_from(entries, reduce * _INDEX_ENTRY.size)) < 0:
        raise ProtocolError("its index has a negative number")
    return Segment(*numbers)


def segment_header(map_id: str, segment: Segment, reduce: int) -> bytes:
    """Encode what precedes a segment in a reply. The two lengths are in the opposite order to the index's."""
    return vint(len(map_id)) + map_id.encode() + vint(segment.stored_bytes) + vint(segment.raw_bytes) + vint(reduce)
