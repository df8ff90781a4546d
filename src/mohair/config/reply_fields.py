"""The fields of a REST reply, read alike from JSON and XML."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from mohair.config.json import read_json
from mohair.config.properties import as_setting
from mohair.config.queues.values import LONG_MAX
from mohair.config.xml import DEPTH_LIMIT, Element
from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES


class Fields:
    """An object of a reply. Each value is text, and a list of one may be written as its only item."""

    def __init__(self, values: dict[str, object], where: str, depth: int = 0) -> None:
        if depth > 3 * DEPTH_LIMIT:
            raise InputError(f"{where}: the queues are nested more than {DEPTH_LIMIT} deep")
        self._values = values
        self._depth = depth
        self.where = where

    @classmethod
    def of(cls, document: str | Element, path: Path) -> Self:
        top = _from_xml(document) if isinstance(document, Element) else read_json(document, path, _merged)
        return cls(top if isinstance(top, dict) else {}, str(path))

    def __bool__(self) -> bool:
        return bool(self._values)

    def __contains__(self, name: str) -> bool:
        return self._values.get(name) is not None

    def named(self, where: str) -> Self:
        """The same fields, with another place for messages."""
        return type(self)(self._values, where, self._depth)

    def refuse(self, name: str, why: str) -> InputError:
        if name not in self:
            return InputError(f"{self.where}: {name} is missing; save the whole reply of /ws/v1/cluster/scheduler")
        return InputError(f"{self.where}: {name} is {str(self._values[name])[:100]!r}, {why}")

    def each(self, name: str) -> list[Self]:
        """The objects under a name. In XML an empty one is blank text."""
        items = [{} if isinstance(item, str) and not item.strip() else item for item in _listed(self._values.get(name))]
        if not all(isinstance(item, dict) for item in items):
            raise self.refuse(name, "and should hold fields")
        return [type(self)(item, self.where, self._depth + 1) for item in items if isinstance(item, dict)]

    def within(self, name: str) -> Self:
        """The object under a name, which is empty if there is none."""
        if len(found := self.each(name)) > 1:
            raise InputError(f"{self.where}: {name} is there {len(found)} times; keep one")
        return found[0] if found else type(self)({}, self.where, self._depth + 1)

    def texts(self, name: str) -> list[str]:
        items = _listed(self._values.get(name))
        if not all(isinstance(item, str | bool) for item in items):
            raise self.refuse(name, "and should be a plain value")
        return [as_setting(item) for item in items]

    def text(self, name: str, default: str | None = None) -> str:
        if len(found := self.texts(name)) > 1 or (not found and default is None):
            raise self.refuse(name, "and should be one value")
        return found[0] if found else default or ""

    def flag(self, name: str, default: bool = False) -> bool:
        if (text := self.text(name, as_setting(default)).strip().lower()) not in ("true", "false"):
            raise self.refuse(name, "and should be true or false")
        return text == "true"

    def number(self, name: str, default: float | None = None) -> float:
        text = self.text(name, None if default is None else str(default))
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not abs(value) <= 2 * LONG_MAX:
            raise self.refuse(name, "which is not a number")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        if not (value := self.number(name, default)).is_integer():
            raise self.refuse(name, "which is not a whole number")
        return min(int(value), LONG_MAX)

    def amounts(self, name: str) -> dict[str, int]:
        """A resource, by type. It is empty if the reply has no such field."""
        if name not in self:
            return {}
        own = self.within(name)
        named = {each.text("name"): each.integer("value") for each in own.resource_types()}
        return named | {MEMORY: own.integer("memory"), VCORES: own.integer("vCores")}

    def resource_types(self) -> list[Self]:
        """The entries of a resource, one for each type."""
        return self.within("resourceInformations").each("resourceInformation")


def _listed(value: object) -> list[object]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _merged(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """Make an object in which a repeated name has a list of its values."""
    merged: dict[str, list[object]] = {}
    for name, value in pairs:
        merged.setdefault(name, []).extend(_listed(value))
    return {name: values[0] if len(values) == 1 else values or None for name, values in merged.items()}


def _from_xml(element: Element) -> object:
    attributes = [("type", value) for name, value in element.attributes.items() if name.endswith(":type")]
    if not (element.children or attributes):
        return element.text
    return _merged([*attributes, *((child.tag, _from_xml(child)) for child in element.children)])
