"""Protobuf's encoding of a number and of a field, for the messages that are sent for every container.

Such messages are nearly all alike. So the library encodes what they share once, and each is joined from those parts.
Fields must be joined in the order of their numbers: Hadoop encodes a token's identifier again before it checks it.
"""

import functools
from collections.abc import Callable

from google.protobuf.message import Message

_VARINT, _DELIMITED = 0, 2


@functools.lru_cache(16_384)
def varint(number: int) -> bytes:
    """Encode a length, or an integer of up to 64 bits."""
    number &= 0xFFFF_FFFF_FFFF_FFFF
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def integer_tag(kind: type[Message], name: str) -> bytes:
    """What comes before the `varint` of an integer field."""
    return _tag(kind, name, _VARINT)


def header_for(kind: type[Message], name: str) -> Callable[[int], bytes]:
    """A function that gives what comes before a field of bytes or a nested message, given the length of that."""
    tag = _tag(kind, name, _DELIMITED)
    return functools.lru_cache(1024)(lambda length: tag + varint(length))


def _tag(kind: type[Message], name: str, wire_type: int) -> bytes:
    return varint(kind.DESCRIPTOR.fields_by_name[name].number << 3 | wire_type)
