"""Loads YAML within fixed limits. Every scalar stays as it is written, so `010` and `no` are text."""

from collections.abc import Callable, Iterable
from typing import Any

import yaml
from msgspec import Struct

from mohair.config.xml import DEPTH_LIMIT, VALUE_LIMIT
from mohair.model.errors import InputError


def load_yaml(
    data: str | bytes, max_depth: int = DEPTH_LIMIT, null: Callable[[str], object] = str, unique_keys: bool = False
) -> list[object]:
    """Return the documents that are not empty, as strings, lists and dicts, with aliases and `<<` expanded.

    `null` makes the value for a null from its spelling. The caller limits the size of `data`, and adds the file's
    name to any `InputError`.
    """
    builder = _Builder(max_depth, null, unique_keys)
    try:
        documents = list(yaml.compose_all(data, _Loader))
    except RecursionError:
        raise builder.too_deep() from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: not valid YAML: {error.problem}; check the indentation and quotes") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InputError("it is not text; save it as UTF-8") from None
    return [builder.build(node, 0) for node in documents if not node.tag.endswith(":null")]


def unique_dict(pairs: Iterable[tuple[str, object]], where: str = "") -> dict[str, object]:
    """Make a dict, and refuse a key that is given twice. `where` ends the message."""
    entries: dict[str, object] = {}
    for key, value in pairs:
        if key in entries:
            raise InputError(f"{key} is given twice{where}")
        entries[key] = value
    return entries


class _Loader(yaml.SafeLoader):
    """Gives up early on deeply nested brackets, over which PyYAML's scanner takes quadratic time."""

    def fetch_flow_collection_start(self, kind: Any) -> None:
        if self.flow_level > DEPTH_LIMIT:
            raise RecursionError
        super().fetch_flow_collection_start(kind)


class _Builder(Struct):
    """Turns nodes into values, and counts them, so that aliases cannot exhaust memory."""

    max_depth: int
    null: Callable[[str], object]
    unique_keys: bool
    values_left: int = VALUE_LIMIT

    def too_deep(self) -> InputError:
        return InputError(f"it is nested more than {self.max_depth} deep")

    def build(self, node: yaml.Node, depth: int) -> object:
        self.values_left -= 1 + len(node.value) // 100
        if depth > self.max_depth:
            raise self.too_deep()
        if self.values_left < 0:
            raise InputError(f"it holds over {VALUE_LIMIT} values, aliases counted")
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        return self.null(node.value) if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, object]:
        merged: dict[str, object] = {}
        own = []
        for key, item in node.value:
            value, line = self.build(item, depth + 1), key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"line {line}: a key must be text; put a value that starts with {{ in quotes")
            if not key.tag.endswith(":merge"):
                own.append((key.value, value))
                continue
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise InputError(f"line {line}: << must be given a mapping")
                merged |= source
        where = f" in the block at line {node.start_mark.line + 1}"
        return merged | (unique_dict(own, where) if self.unique_keys else dict(own))
