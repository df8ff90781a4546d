"""Protobuf's encoding of a number and of a field, for the messages that are sent for every container.

Such messages are nearly all alike. So the library encodes what they share once, and each is joined from those parts.
Fields must be joined in the order of their numbers: Hadoop encodes a token's identifier again before it checks it.
"""

from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import Message

Key = TypeVar("Key")
Value = TypeVar("Value")

_VARINT, _DELIMITED = 0, 2


class Cache(dict[Key, Value]):
    """Makes a value when it is first looked up, and starts again when full. A hit costs a third of `lru_cache`'s."""

    def __init__(self, make: Callable[[Key], Value], size: int) -> None:
        self._make, self._size = make, size

    def __missing__(self, key: Key) -> Value:
        self.put(key, value := self._make(key))
        return value

    def put(self, key: Key, value: Value) -> None:
        if len(self) >= self._size:
            self.clear()
        self[key] = value


def varint(number: int) -> bytes:
    """Encode a length, or an integer of up to 64 bits."""
    number &= 0xFFFF_FFFF_FFFF_FFFF
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


VARINTS = Cache(varint, 16_384)


def integer_tag(kind: type[Message], name: str) -> bytes:
    """What comes before the `varint` of an integer field."""
    return _tag(kind, name, _VARINT)


def headers(kind: type[Message], name: str) -> Cache[int, bytes]:
    """What comes before a field of bytes or a nested message, by the length of that."""
    tag = _tag(kind, name, _DELIMITED)
    return Cache(lambda length: tag + varint(length), 1024)


def _tag(kind: type[Message], name: str, wire_type: int) -> bytes:
    return varint(kind.DESCRIPTOR.fields_by_name[name].number << 3 | wire_type)
