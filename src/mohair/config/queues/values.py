"""Parses values as Java does. Whether Hadoop starts often turns on a stray blank or unit."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from mohair.config.properties import Properties, S
from mohair.model.declarations import Setting, T, declared_fields
from mohair.model.errors import InputError
from mohair.model.queues import Acl

INT_MAX = (1 << 31) - 1
LONG_MAX = (1 << 63) - 1

Default = TypeVar("Default")


class BadValueError(ValueError):
    """A value is wrong. Whoever knows the key and line catches it, and puts "KEY is 'VALUE', " before the message."""


def integer(text: str, maximum: int = INT_MAX) -> int:
    """Parse an integer as Hadoop's settings do, in decimal or hexadecimal."""
    plain = text.strip()
    if not re.fullmatch(r"[+-]?\d{1,30}|-?0[xX][0-9a-fA-F]{1,16}", plain, re.ASCII):
        raise BadValueError("which is not a whole number; write digits alone")
    if abs(value := int(plain, 16 if "x" in plain.lower() else 10)) > maximum:
        raise BadValueError(f"which is too large; write at most {maximum}")
    return value


def decimal(text: str) -> int:
    """Parse an integer in decimal only, as Java does outside Hadoop's own settings."""
    if "x" in text.lower():
        raise BadValueError("which is not a whole number; write digits alone")
    return integer(text)


def untrimmed(text: str) -> int:
    """Parse a decimal integer that may have no blanks round it."""
    if text != text.strip():
        raise BadValueError("which has blanks round it; write digits alone")
    return decimal(text)


def long(text: str) -> int:
    return integer(text, LONG_MAX)


def number(text: str) -> float:
    match = re.fullmatch(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)[fFdD]?", text.strip(), re.ASCII)
    if not match:
        raise BadValueError("which is not a number; write one such as 12.5, with no unit or % sign")
    if abs(value := float(match[1])) > 1e19:
        raise BadValueError("which is too large; write a smaller number")
    return value


def names(text: str) -> list[str]:
    return [name for name in map(str.strip, text.split(",")) if name]


class Keys:
    """A view of the settings under some prefixes, of which the first that has a key wins."""

    def __init__(self, properties: Properties, *prefixes: str, ordered: list[str] | None = None) -> None:
        self.properties = properties
        self._prefixes = prefixes
        self._ordered = ordered or sorted(properties)

    def at(self, *prefixes: str) -> "Keys":
        """A view of the same settings under other prefixes."""
        return Keys(self.properties, *prefixes, ordered=self._ordered)

    def within(self, *paths: str) -> "Keys":
        """The settings under each of these paths below this prefix, such as a queue's."""
        return self.at(*(f"{self._prefixes[0]}{path}." for path in paths))

    def key(self, name: str) -> str:
        """The full key that is in force, or else the one to set."""
        keys = [prefix + name for prefix in self._prefixes]
        return next((key for key in keys if key in self.properties), keys[0])

    def has(self, name: str) -> bool:
        return self.key(name) in self.properties

    def under(self, start: str) -> Iterator[str]:
        """Yield what follows `start`, in each key that has it."""
        for prefix in self._prefixes:
            at = bisect_left(self._ordered, prefix + start)
            while at < len(self._ordered) and self._ordered[at].startswith(prefix + start):
                yield self._ordered[at][len(prefix + start) :]
                at += 1

    def get(self, name: str, parse: Callable[[str], T], default: Default) -> T | Default:
        text = self.properties.raw(self.key(name))
        if text is None or (not text and parse != Acl.parse):
            return default
        try:
            return parse(text)
        except BadValueError as error:
            raise self.refuse(name, str(error)) from None

    def flag(self, name: str, default: bool) -> bool:
        """Read true or false. As in Hadoop, anything else leaves the default; here it also gets a warning."""
        text = self.get(name, str.strip, str(default)).lower()
        if text not in ("true", "false"):
            self.warn(name, f"is neither true nor false, so it stays {str(default).lower()}")
            return default
        return text == "true"

    def value(self, setting: Setting[T]) -> T:
        """The value of a setting that is declared as a constant."""
        value: T = self._value(setting, type(setting.default), setting.default)
        return value

    def fill(self, defaults: S) -> S:
        """Like `Properties.fill`, but as lenient as Hadoop: a number below its setting's `min` is raised to that."""
        values = {}
        for field, setting, kind, _ in declared_fields(type(defaults)):
            value = self._value(setting, kind, getattr(defaults, field))
            values[field] = value if setting.min is None else max(value, setting.min)
        return replace(defaults, **values)

    def _value(self, setting: Setting[Any], kind: type, default: Any) -> Any:
        parsers: dict[type, Callable[[str], Any]] = {
            int: partial(integer, maximum=setting.max or INT_MAX),
            float: number,
            str: str.strip,
            frozenset: lambda text: frozenset(names(text)),
            Acl: Acl.parse,
        }
        return self.flag(setting.key, default) if kind is bool else self.get(setting.key, parsers[kind], default)

    def refuse(self, name: str, why: str) -> InputError:
        if not self.has(name):
            return InputError(f"{self.key(name)} is not set, {why}")
        return self.properties.refuse(self.key(name), why)

    def warn(self, name: str, what: str) -> None:
        self.properties.warn(self.key(name), what)
