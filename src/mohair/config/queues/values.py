"""Values as Java reads them. Whether Hadoop starts often turns on a stray blank or unit."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import TypeVar

from mohair.config.properties import Properties
from mohair.model.errors import InputError
from mohair.model.queues import Acl

INT_MAX = (1 << 31) - 1
LONG_MAX = (1 << 63) - 1

Value = TypeVar("Value")
Default = TypeVar("Default")


class BadValueError(ValueError):
    """The end of a sentence that starts "KEY is 'VALUE', ". Whoever knows the key and line catches it."""


def whole(text: str, most: int = INT_MAX) -> int:
    plain = text.strip()
    if not re.fullmatch(r"[+-]?\d{1,30}|-?0[xX][0-9a-fA-F]{1,16}", plain, re.ASCII):
        raise BadValueError("which is not a whole number; write digits alone")
    if abs(value := int(plain, 16 if "x" in plain.lower() else 10)) > most:
        raise BadValueError(f"which is too large; write at most {most}")
    return value


def decimal(text: str) -> int:
    """Outside Hadoop's own settings, Java reads no hexadecimal."""
    if "x" in text.lower():
        raise BadValueError("which is not a whole number; write digits alone")
    return whole(text)


def bare(text: str) -> int:
    if text != text.strip():
        raise BadValueError("which has blanks round it; write digits alone")
    return decimal(text)


def long(text: str) -> int:
    return whole(text, LONG_MAX)


def number(text: str) -> float:
    match = re.fullmatch(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)[fFdD]?", text.strip(), re.ASCII)
    if not match:
        raise BadValueError("which is not a number; write one such as 12.5, with no unit or % sign")
    if abs(value := float(match[1])) > 1e19:
        raise BadValueError("which is too large; write a smaller number")
    return value


def names(text: str) -> list[str]:
    return [name for name in map(str.strip, text.split(",")) if name]


def acl(text: str) -> Acl:
    users, _, groups = text.partition(" ")
    if "*" in (users.strip(), groups.strip()):
        return Acl(everyone=True)
    return Acl(users=frozenset(names(users.replace("\n", ","))), groups=frozenset(names(groups.replace("\n", ","))))


class Keys:
    """The settings under some prefixes, of which the first that has a key wins."""

    def __init__(self, properties: Properties, *prefixes: str, ordered: list[str] | None = None) -> None:
        self.properties = properties
        self._prefixes = prefixes
        self._ordered = ordered or sorted(properties)

    def at(self, *prefixes: str) -> "Keys":
        return Keys(self.properties, *prefixes, ordered=self._ordered)

    def key(self, name: str) -> str:
        """The full key that is in force, or else the one to set."""
        keys = [prefix + name for prefix in self._prefixes]
        return next((key for key in keys if key in self.properties), keys[0])

    def has(self, name: str) -> bool:
        return self.key(name) in self.properties

    def under(self, start: str) -> Iterator[str]:
        """What follows `start`, in each key that has it."""
        for prefix in self._prefixes:
            at = bisect_left(self._ordered, prefix + start)
            while at < len(self._ordered) and self._ordered[at].startswith(prefix + start):
                yield self._ordered[at][len(prefix + start) :]
                at += 1

    def get(self, name: str, parse: Callable[[str], Value], default: Default) -> Value | Default:
        text = self.properties.raw(self.key(name))
        if text is None or (not text and parse is not acl):
            return default
        try:
            return parse(text)
        except BadValueError as error:
            raise self.refuse(name, str(error)) from None

    def flag(self, name: str, default: bool) -> bool:
        text = self.get(name, str.strip, str(default)).lower()
        if text not in ("true", "false"):
            self.warn(name, f"is neither true nor false, so it stays {str(default).lower()}")
            return default
        return text == "true"

    def refuse(self, name: str, why: str) -> InputError:
        if not self.has(name):
            return InputError(f"{self.key(name)} is not set, {why}")
        return self.properties.refuse(self.key(name), why)

    def warn(self, name: str, what: str) -> None:
        self.properties.warn(self.key(name), what)
