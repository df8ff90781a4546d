"""Settings that are not in Hadoop's XML: key=value lines, and the JSON and YAML of tools that manage clusters."""

import re
from collections.abc import Iterator
from pathlib import Path

from mohair.config.json import read_json
from mohair.config.properties import Properties, as_setting
from mohair.config.queues import CAPACITY_PREFIX, MAPPING_RULES, ROOT_QUEUES
from mohair.config.xml import DEPTH_LIMIT, VALUE_LIMIT
from mohair.model.errors import InputError
from mohair.model.units import MIB

YAML_LIMIT_MIB = 1  # Its parser is slow.

_KEY = re.compile(r"(?:yarn|mohair)\.[^\s\"':=,]+")
_PAIR = re.compile(r"\s*([^\s=:\"'{\[]+)\s*=(.*)")
_NEWLINE = re.compile(r"\r\n?|\n")


def read_form(text: str, path: Path) -> Properties:
    """Read settings from text in any of these forms. `path` is for messages."""
    properties = Properties()
    _, first = next(_lines(text), (1, ""))
    for key, value, line in _from_lines(text, path) if _PAIR.match(first) else _from_document(text, path, properties):
        if value:  # As in XML, where an empty value is no value.
            properties.update({key: value}, f"{path}, line {line}")
        elif ".acl_" in key:
            properties.warnings.append(f"{path}, line {line}: {key} is empty, and so unset; one space means nobody")
    return properties


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines, without blanks and comments. A backslash at the end joins the next line on."""
    numbered = enumerate(_NEWLINE.split(text), 1)
    for number, line in numbered:
        if line.strip()[:1] not in ("", "#", "!"):
            pieces = [line]
            while pieces[-1].endswith("\\"):
                _, following = next(numbered, (0, ""))
                pieces += pieces.pop()[:-1], following.lstrip()
            yield number, "".join(pieces)


def _from_lines(text: str, path: Path) -> Iterator[tuple[str, str, int]]:
    for number, line in _lines(text):
        if not (pair := _PAIR.match(line)):
            raise InputError(f"{path}, line {number}: this is not a setting; write KEY=VALUE, or start it with #")
        yield pair[1], pair[2].lstrip() or pair[2], number


def _from_document(text: str, path: Path, properties: Properties) -> Iterator[tuple[str, str, int]]:
    try:
        document = read_json(text, path) if text.lstrip().startswith(("{", "[")) else _yaml(text, path)
    except RecursionError:
        raise InputError(f"{path} is nested more than {DEPTH_LIMIT} deep") from None
    if isinstance(document, dict) and "rules" in document:
        yield from ((MAPPING_RULES, text, 1), (f"{CAPACITY_PREFIX}mapping-rule-format", "json", 1))
        return
    lines: dict[str, int] = {}
    for number, line in enumerate(_NEWLINE.split(text), 1):
        if not line.lstrip().startswith("#"):
            lines |= {key: number for key in _KEY.findall(line) if key not in lines}
    seen = False
    for group in _KeyFinder(path).groups(document, "", 0):
        if seen and ROOT_QUEUES in group:
            properties.warnings.append(f"{path} holds more than one set of queues, and only the first is read")
            continue
        seen = seen or ROOT_QUEUES in group
        yield from ((key, value, lines.get(key, 1)) for key, value in group.items())


def _yaml(text: str, path: Path) -> object:
    from mohair.config.yaml import load_yaml  # PyYAML is slow to import.

    if len(text) > YAML_LIMIT_MIB * MIB:
        raise InputError(f"{path} is over the limit of {YAML_LIMIT_MIB} MiB for YAML; write it as XML or JSON")
    try:
        return load_yaml(text)
    except InputError as error:
        raise InputError(f"{path}{',' if str(error).startswith('line') else ':'} {error}") from None


class _KeyFinder:
    """Finds settings in a document by their keys, at any depth, since each tool wraps them in its own way."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._values_left = VALUE_LIMIT

    def groups(self, node: object, prefix: str, depth: int) -> Iterator[dict[str, str]]:
        """Yield the settings of each mapping. `prefix` is the start of a key that is spelt out level by level."""
        self._count(1, depth)
        if isinstance(node, list):
            for item in node:
                yield from self.groups(item, "", depth + 1)
        elif isinstance(node, dict):
            name = node.get("name", node.get("key"))
            entries = {name: node["value"]} if isinstance(name, str) and "value" in node else node
            group = {}
            for part, value in entries.items():
                key = prefix + part if prefix else ""
                if _KEY.fullmatch(part):
                    key = part
                if key and (text := self._text(value, depth)) is not None:
                    group[key] = text
                elif part != "properties_attributes":  # Ambari's, with the same keys and other values.
                    yield from self.groups(value, f"{key or part}." if key or part == "yarn" else "", depth + 1)
            yield group

    def _text(self, value: object, depth: int) -> str | None:
        items = value if isinstance(value, list) else [value]
        self._count(len(items), depth)
        if not all(isinstance(item, str | bool) for item in items):
            return None
        self._count(sum(len(str(item)) for item in items) // 100, depth)
        return as_setting(items)

    def _count(self, count: int, depth: int) -> None:
        self._values_left -= count
        if depth > DEPTH_LIMIT:
            raise InputError(f"{self._path} is nested more than {DEPTH_LIMIT} deep")
        if self._values_left < 0:
            raise InputError(f"{self._path} holds over {VALUE_LIMIT} values, aliases counted")
