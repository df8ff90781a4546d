"""Hadoop's flat settings: named values from several files, with `${variables}`."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mohair.config.xml import Element, escape, read_xml
from mohair.model.declarations import Setting, T, declared_fields
from mohair.model.errors import InputError
from mohair.model.ids import Address
from mohair.system.common import user_name

S = TypeVar("S", bound=Struct)

_MAX_INTEGER = (1 << 62) // 1000
_VARIABLE = re.compile(r"\$\{([^}$ ]+)\}")
_SUBSTITUTION_LIMIT = 20  # Hadoop's.
_VALUE_LIMIT = 1 << 20
_NOT_IN_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"  # Slow to compile, and seldom needed.


class Property(Struct, frozen=True):
    """One value, with its file and line. A later file cannot replace a `final` one."""

    value: str
    origin: str
    final: bool = False


class Properties:
    """Keys and their values, of which a later one replaces an earlier.

    `consulted` collects the keys that anyone has asked for, and `warnings` what the readers find odd and still
    accept.
    """

    def __init__(self) -> None:
        self._properties: dict[str, Property] = {}
        self._assumed: set[str] = set()
        self.consulted: set[str] = set()
        self.warnings: list[str] = []

    def __contains__(self, key: str) -> bool:
        return key in self._properties

    def __iter__(self) -> Iterator[str]:
        return iter(self._properties)

    def load(self, source: Path | Element) -> None:
        """Add the properties of an XML file."""
        root = read_xml(source) if isinstance(source, Path) else source
        if root.tag.lower() != "configuration":
            why = f"{root.origin}: the outer element is <{root.tag}>, and should be <configuration>"
            if not _holds_property(root):
                raise InputError(why)
            self.warnings.append(why)
        self._load(root)

    def update(self, values: Mapping[str, str], origin: str) -> None:
        for key, value in values.items():
            if not (key + value).isprintable() and re.search(_NOT_IN_XML, key + value):
                raise InputError(f"{origin}: {key!r} holds a character that a configuration file cannot")
            self._properties[key] = Property(value, origin)
            self._assumed.discard(key)

    def assume(self, values: Mapping[str, str], origin: str) -> None:
        """Add defaults that read like settings, but that `expanded` leaves out."""
        self.update(values, origin)
        self._assumed.update(values)

    def expanded(self) -> dict[str, str]:
        """All the settings, with their variables replaced."""
        return {key: self._expand(key) for key in self if key not in self._assumed}

    def origin(self, key: str) -> str:
        """Where a key was set, such as a file and line."""
        return self._properties[key].origin

    def refuse(self, key: str, why: str) -> InputError:
        """Make the error for a bad value. `why` ends the sentence "KEY is 'VALUE', ...", and should give the fix."""
        value = self._expand(key)
        shown = " ".join(value.split())[:100] + "..." if len(value) > 100 else value
        return InputError(f"{self.origin(key)}: {key} is {shown!r}, {why}")

    def warn(self, key: str, what: str) -> None:
        self.warnings.append(f"{self.origin(key)}: {key} {what}")

    def accept(self, *keys: str) -> None:
        """Count these keys as consulted, so that they get no warning, though nothing here needs their values."""
        self.consulted.update(keys)

    def raw(self, key: str) -> str | None:
        """A value with its blanks, which mean something in an ACL."""
        self.consulted.add(key)
        return self._expand(key) if key in self._properties else None

    def text(self, key: str) -> str | None:
        """A value without blanks round it, or None if the key is unset or blank."""
        return (self.raw(key) or "").strip() or None

    def items(self, key: str) -> tuple[str, ...] | None:
        """A value as a list, with commas or line ends between its items."""
        text = self.text(key)
        return None if text is None else tuple(filter(None, map(str.strip, re.split("[,\n]", text))))

    def get(self, setting: Setting[T], name: str = "") -> T:
        """The value of a setting that is declared as a constant. `name` takes the place of NAME in its key."""
        return self._value(setting, name, type(setting.default), setting.default)

    def fill(self, defaults: S, name: str = "") -> S:
        """A copy of `defaults`, with the value of each field that declares a setting read from here."""
        values = {}
        for field, setting, kind, optional in declared_fields(type(defaults)):
            value = self._value(setting, name, kind, getattr(defaults, field))
            values[field] = None if optional and value == -setting.scale else value
        return replace(defaults, **values)

    def integer(self, key: str, default: int, minimum: int = 1, maximum: int = _MAX_INTEGER) -> int:
        if (text := self.text(key)) is None:
            return default
        if not re.fullmatch(r"[+-]?\d{1,20}", text, re.ASCII):
            raise self.refuse(key, "which is not a whole number")
        if not minimum <= int(text) <= maximum:
            raise self.refuse(key, f"and must be at least {minimum}" if int(text) < minimum else f"over {maximum}")
        return int(text)

    def address(self, key: str, default_port: int) -> Address | None:
        if (text := self.text(key)) is None:
            return None
        try:
            return Address.parse(text, default_port)
        except InputError:
            raise self.refuse(key, "which is not of the form host:port") from None

    def _value(self, setting: Setting[Any], name: str, kind: type, value: T) -> T:
        for key in filter(None, (setting.fallback, setting.key.replace("NAME", name))):
            if (text := self.text(key)) and (parsed := self._parse(key, text, setting, kind)) != ():
                value = parsed
        return value

    def _parse(self, key: str, text: str, setting: Setting[Any], kind: type) -> Any:
        if kind is bool:
            return self._choice(key, text, ("true", "false")) == "true"
        if kind is int:
            minimum = 1 if setting.min is None else setting.min
            return self.integer(key, 0, minimum, setting.max or _MAX_INTEGER) * setting.scale
        if kind is float:
            return self._number(key, text, setting.min or 0, setting.max) * setting.scale
        if kind is tuple:
            return self.items(key)
        if kind is Path and not text.startswith("/"):
            raise self.refuse(key, "which is not an absolute path")
        choices = tuple(kind) if issubclass(kind, StrEnum) else setting.choices
        return kind(self._choice(key, text, choices) if choices else text)

    def _choice(self, key: str, text: str, choices: tuple[str, ...]) -> str:
        if text.lower() not in choices:
            raise self.refuse(key, f"and must be {', '.join(choices[:-1])} or {choices[-1]}")
        return text.lower()

    def _number(self, key: str, text: str, minimum: int, maximum: int | None) -> float:
        try:
            value = float(text.rstrip("fFdD"))  # Java reads 0.5f too.
        except ValueError:
            raise self.refuse(key, "which is not a number") from None
        if not math.isfinite(value) or value < minimum:
            raise self.refuse(key, f"and must be a number from {minimum:g} up")
        if maximum and value > maximum:
            raise self.refuse(key, f"and must be from {minimum} to {maximum}")
        return value

    def _load(self, parent: Element) -> None:
        for element in parent.children:
            if element.tag.lower() != "property":
                self._load(element)
                continue
            if _holds_property(element):
                self.warnings.append(f"{element.origin}: this <property> is ignored, because another is inside it")
                self._load(element)
                continue
            if any(each.tag in ("Property", "Name", "Value") for each in (element, *element.children)):
                self.warnings.append(f"{element.origin}: Hadoop would skip this property; write its tags in lower case")
            fields = element.attributes | {child.tag.lower(): child.text for child in element.children}
            key, value = fields.get("name", "").strip(), fields.get("value", "")
            if value.strip() and not key:
                self.warnings.append(f"{element.origin}: this <property> has a value and no <name>, and is ignored")
                continue
            earlier = self._properties.get(key)
            if value and not (earlier and earlier.final):
                final = fields.get("final", "").strip().lower() == "true"
                self._properties[key] = Property(value, element.origin, final)

    def _expand(self, key: str) -> str:
        """Replace a value's variables. As in Hadoop, one that is undefined, or names its own key, stays as it is."""
        value = self._properties[key].value
        for _ in range(_SUBSTITUTION_LIMIT):
            grown = 0

            def substitute(match: re.Match[str]) -> str:
                nonlocal grown
                found = None if match[1] == key else self._variable(match[1])
                grown += len(found or "")
                if grown > _VALUE_LIMIT:
                    raise InputError(f"{self.origin(key)}: the variables in {key} expand past 1 MiB")
                return match[0] if found is None else found

            value, before = _VARIABLE.sub(substitute, value), value
            if value == before:
                return value
        raise InputError(f"{self.origin(key)}: the variables in {key} refer to each other without end")

    def _variable(self, name: str) -> str | None:
        if env := re.fullmatch(r"env\.(\w+)(?:(:?)-(.*))?", name):
            value = os.environ.get(env[1])
            return env[3] if value is None or (env[2] and not value) else value
        if name in self._properties:
            self.consulted.add(name)
            return self._properties[name].value
        if name == "hadoop.tmp.dir":
            return f"/tmp/hadoop-{user_name()}"
        return {"user.name": user_name(), "user.home": os.path.expanduser("~")}.get(name)


def _holds_property(element: Element) -> bool:
    return any(child.tag == "property" for child in element.children)


def as_setting(value: object) -> str:
    """Write a Python value as a configuration file would have it."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_setting, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_xml(values: Mapping[str, str]) -> str:
    rows = (
        f"  <property><name>{escape(key)}</name><value>{escape(value)}</value></property>\n"
        for key, value in sorted(values.items())
    )
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<configuration>\n{"".join(rows)}</configuration>\n'


def read_directory(directory: Path, *names: str, or_else: str | None = None) -> Properties:
    """Read those of the named files that exist. There must be one, or else the file `or_else`, which is not read."""
    if not directory.is_dir():
        what = "is a file; name the directory that holds it" if directory.exists() else "does not exist"
        raise InputError(f"the configuration directory {directory} {what}")
    for path in directory.iterdir():
        if path.name.lower() in names and not (directory / path.name.lower()).exists():
            raise InputError(f"{path} would not be read: rename it to {path.name.lower()}")
    present = [directory / name for name in names if (directory / name).exists()]
    if not present and not (or_else and (directory / or_else).exists()):
        raise InputError(f"{directory} holds none of {', '.join(names)}")
    properties = Properties()
    for path in present:
        properties.load(path)
    return properties
