"""Prints values as Hadoop's Java does, so that scripts which read its output can read ours."""

import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count

from google.protobuf.message import Message

from mohair.model.text import visible
from mohair.wire import pb

FAILED = 255  # Java's -1.


def say(text: str) -> None:
    """Print a line. Names and diagnostics come from others, and must not drive the terminal."""
    sys.stdout.buffer.write(f"{visible(text)}\n".encode(errors="backslashreplace"))


def complain(text: str) -> None:
    """Print a line on standard error, after what has been said. The complaint may be that this cannot be written."""
    with suppress(OSError):
        sys.stdout.flush()
    with suppress(OSError):
        print(visible(text), file=sys.stderr)


def say_table(widths: Sequence[int], rows: Iterable[Sequence[object]]) -> None:
    for row in rows:
        cells = (str(cell).replace("\n", "\\n").replace("\t", " ") for cell in row)
        say("\t".join(map(str.rjust, cells, widths)))


def report(title: str, fields: Mapping[str, object]) -> str:
    return "\n".join([title, *(f"\t{name} : {value}" for name, value in fields.items())])


def optional(message: Message, field: str, absent: str = "null") -> str:
    return str(getattr(message, field)) if message.HasField(field) else absent


def enum_name(message: Message, field: str, prefix: str = "", absent: str = "null") -> str:
    """Return an enum field's name, less the prefix that it has only on the wire."""
    kind = message.DESCRIPTOR.fields_by_name[field].enum_type
    assert kind
    return (
        str(kind.values_by_number[getattr(message, field)].name).removeprefix(prefix)
        if message.HasField(field)
        else absent
    )


def resource(message: pb.ResourceProto) -> str:
    named = (each for each in message.resource_value_map if each.value and each.key not in ("memory-mb", "vcores"))
    others = "".join(f", {each.key}: {each.value}{each.units}" for each in named)
    return f"<memory:{message.memory}, vCores:{message.virtual_cores}{others}>"


def as_float(value: float) -> float:
    """Round to Java's `float`."""
    return float(struct.unpack("f", struct.pack("f", value))[0])


def float_text(value: float) -> str:
    """Return the fewest digits that tell one `float` from the rest."""
    shortest = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return str(next((each for each in shortest if as_float(each) == value), value))


def in_hash_order(texts: Iterable[str]) -> list[str]:
    """Return strings in the order of a `HashSet` to which they were added in turn."""
    unique = list(dict.fromkeys(texts))
    buckets = next(size for size in (16 << doublings for doublings in count()) if len(unique) <= size * 0.75)

    def bucket(text: str) -> int:
        code = 0
        for character in text:
            code = (31 * code + ord(character)) & 0xFFFFFFFF
        return (code ^ code >> 16) % buckets

    return sorted(unique, key=bucket)


def listed(texts: Iterable[str]) -> str:
    return f"[{', '.join(texts)}]"
