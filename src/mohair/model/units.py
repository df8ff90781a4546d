"""Sizes and durations as people write them."""

import math
import re

from mohair.model.errors import InputError

MIB = 1 << 20

# Hadoop's units for named resources, each in trillionths so that all are whole.
RESOURCE_UNITS: dict[str, int] = {unit: 1000**power for power, unit in enumerate([*"pnum", "", *"kMGTP"])}
RESOURCE_UNITS |= {f"{unit}i": 1024**power * 1000**4 for power, unit in enumerate("KMGTP", 1)}

_NUMBER = r"(\d{1,12}(?:\.\d{1,9})?|\.\d{1,9})"
_MIB_PER_UNIT = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024 * 1024}
_MS_PER_UNIT = {"ms": 1, "s": 1000, "sec": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}


def parse_mib(text: str) -> int:
    """Read a size in MiB. `2GiB`, `2 GB` and `2g` are all 2048, as to Hadoop and Spark. A bare number is MiB."""
    match = re.fullmatch(rf"{_NUMBER} *(?:([kmgt])i?b?)?", text.strip().lower(), re.ASCII)
    if not match or not float(match[1]):
        raise InputError(f"{text!r} is not a size; write one above zero, such as 512MiB or 2GiB")
    return math.ceil(float(match[1]) * _MIB_PER_UNIT[match[2] or "m"])


def parse_ms(text: str) -> int:
    """Read a duration such as `500ms`, `30s` or `1h30m`, in milliseconds. A bare number is seconds."""
    plain = text.strip().lower()
    if re.fullmatch(_NUMBER, plain, re.ASCII):
        plain += "s"
    part = rf"{_NUMBER} *(ms|sec|min|[smhd]) *"
    if re.fullmatch(f"(?:{part}){{1,4}}", plain, re.ASCII):
        total = sum(float(number) * _MS_PER_UNIT[unit] for number, unit in re.findall(part, plain))
        if 0 < total < 1 << 50:
            return math.ceil(total)
    raise InputError(f"{text!r} is not a duration; write one above zero, such as 30s, 10m or 1h")


def format_mib(mib: int) -> str:
    """Format a size exactly, so that two different sizes in one message never look the same."""
    return f"{mib / 1024:.12g} GiB" if mib >= 1024 and mib % 256 == 0 else f"{mib} MiB"


def format_bytes(size_bytes: int) -> str:
    """Format a size roughly, such as `12 bytes` or `1.5 GiB`."""
    power = min((max(size_bytes, 1).bit_length() - 1) // 10, 5)
    return f"{round(size_bytes / 1024**power, 1):g} {' KMGTP'[power]}iB" if power else count_of(size_bytes, "byte")


def format_ms(ms: int) -> str:
    """Format a duration, such as `1.5s` or `1h2m5s`."""
    if ms < 60_000:
        return f"{round(ms / 1000, 1):g}s"
    minutes, seconds = divmod(ms // 1000, 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (seconds, "s")) if n)


def without_durations(text: str) -> str:
    """Remove from a text what `format_ms` wrote, so that two which differ only by the clock are equal."""
    return re.sub(r"(?<![\w.-])(?:\d+(?:\.\d)?[hms])+\b", "", text)


def format_hours(hours: float) -> str:
    """Format hours with three significant digits, or whole if they have more."""
    if 0 < hours < 1e-6:
        return "<0.000001"
    decimals = min(max(2 - int(f"{hours:.2e}".partition("e")[2]), 0), 6) if hours else 0
    return f"{hours:,.{decimals}f}"


def count_of(count: int, noun: str) -> str:
    """A count with its noun, such as `1 node` or `2 nodes`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
