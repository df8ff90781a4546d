"""The values of a trace, as people write them. Each raises `InputError`, to which its reader adds the place."""

import math
from collections.abc import Mapping
from typing import Any

from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES, as_amounts, as_resource
from mohair.model.resources import GPU, Resource
from mohair.model.tracking import DEFAULT_RACK
from mohair.model.units import parse_mib

# In any unit. As milliseconds it is 317 years.
LARGEST = 10**13

_RESOURCE_NAMES = {
    **dict.fromkeys((MEMORY, "memory", "memory.mb", "memory_mb"), MEMORY),
    **dict.fromkeys((VCORES, "vcore", "cpu-vcores"), VCORES),
    **dict.fromkeys((GPU, "gpu", "gpus", "gcores"), GPU),
}


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


class Record(dict[str, Any]):
    """A JSON object with its keys in lower case. Its methods take a key as the format spells it, for their errors."""

    def text(self, key: str, default: object = "") -> str:
        return text(self.get(key.lower(), default), key)

    def whole(self, key: str, default: int | None = None, minimum: int = 0, maximum: int = LARGEST) -> int:
        return whole(self.get(key.lower(), default), key, minimum, maximum)

    def listed(self, key: str) -> list[Any]:
        return items(self.get(key.lower(), []), key)


def record(value: object, what: str) -> Record:
    """Read an object, leaving out the values that are null or blank."""
    if not isinstance(value, dict):
        raise InputError(f"{what} is {shown(value)}, and should be an object")
    return Record({key.strip().lower(): each for key, each in value.items() if each is not None and each != ""})


def items(value: object, key: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{key} is {shown(value)}, and should be a list")
    return value


def number(value: object, key: str, minimum: float = 0, maximum: float = LARGEST) -> float:
    try:
        amount = float(value) if isinstance(value, int | float | str) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        amount = math.nan
    if math.isnan(amount):
        raise InputError(f"{key} is {shown(value)}, which is not a number")
    if not minimum <= amount <= maximum:
        raise InputError(f"{key} is {shown(value)}, and must be from {minimum:,.0f} to {maximum:,.0f}")
    return amount


def whole(value: object, key: str, minimum: int = 0, maximum: int = LARGEST) -> int:
    if type(value) is int and minimum <= value <= maximum:
        return value
    return round(number(value, key, minimum, maximum))


def text(value: object, key: str) -> str:
    if isinstance(value, dict | list):
        raise InputError(f"{key} is {shown(value)}, and should be text")
    return str(value).strip().encode(errors="replace").decode()


def rack(name: str) -> str:
    return f"/{name.strip('/')}" if name.strip("/") else DEFAULT_RACK


def memory_mib(value: object, key: str) -> int:
    if isinstance(value, str) and value.strip()[-1:].isalpha() and value.strip()[:1].isdigit():
        try:
            return parse_mib(value) if value.lower().rstrip("kmgtib ") != "0" else 0
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
    return whole(value, key)


def calendar_ms(record: Record, key: str, default: int | None = None) -> int:
    """Read milliseconds since 1970, refusing what would be a date of this century in seconds."""
    if 10**9 <= (at_ms := record.whole(key, default, 0 if default is None else -1)) < 4 * 10**9:
        raise InputError(f"{key} is {at_ms}, which seems to be in seconds; the format counts milliseconds")
    return max(at_ms, 0)


def our_size(value: object, key: str) -> Resource:
    """Read a size as Mohair's own JSON has it."""
    if not isinstance(value, dict) or "memory_mib" not in value:
        raise InputError(f"{key} is {shown(value)}, and should be an object with memory_mib and vcores")
    return as_resource({MEMORY if name == "memory_mib" else name: whole(each, name) for name, each in value.items()})


def resource_name(key: str, declared: frozenset[str]) -> str | None:
    """The resource that a key in lower case stands for. A name with a slash needs no declaring."""
    known = next((name for name in declared if name.lower() == key), None)
    return known or _RESOURCE_NAMES.get(key) or (key if "/" in key else None)


def resource(fields: Mapping[str, Any], prefix: str, default: Resource, declared: frozenset[str]) -> Resource:
    amounts = as_amounts(default)
    for key, value in fields.items():
        if key.startswith(prefix) and (name := resource_name(key.removeprefix(prefix), declared)):
            amounts[name] = memory_mib(value, key) if name == MEMORY else math.ceil(number(value, key))
    return as_resource(amounts)
