"""Reads a job from YAML or JSON. Every value is kept as it is written, so `010` and `no` stay text."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import yaml

from mohair.config.yaml_loaders import SafeLoader
from mohair.jobs import fields
from mohair.model.errors import InputError
from mohair.model.units import MIB

SIZE_LIMIT_MIB = 1
DEPTH_LIMIT = 16
VALUE_LIMIT = 200_000  # An alias counts each time that it is used.

_TOO_DEEP = f"it is nested more than {DEPTH_LIMIT} deep"


def read_document(path: str | os.PathLike[str]) -> object:
    """Read a job file as dictionaries, lists and text. The caller adds the path to an `InputError`."""
    try:
        with open(path, "rb") as file:
            data = file.read(SIZE_LIMIT_MIB * MIB + 1)
        if len(data) > SIZE_LIMIT_MIB * MIB:
            raise InputError(f"it is over the limit of {SIZE_LIMIT_MIB} MiB")
        document = _json(data) if Path(path).suffix.lower() == ".json" else _yaml(data)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    if document is None:
        raise InputError("it is empty")
    return document


def _json(data: bytes) -> object:
    try:
        return json.loads(data, parse_int=str, parse_float=str, object_pairs_hook=_without_twins)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: not valid JSON: {error.msg}; check commas and quotes") from None
    except UnicodeDecodeError:
        raise InputError("it is not text; save it as UTF-8") from None


def _yaml(data: bytes) -> object:
    try:
        nodes = list(yaml.compose_all(data, SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: not valid YAML: {error.problem}; check the indentation and quotes") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InputError("it is not text; save it as UTF-8") from None
    documents = [node for node in nodes if not node.tag.endswith(":null")]
    if len(documents) > 1:
        raise InputError("it holds more than one document; give each job a file of its own")
    return _Values().of(documents[0], 0) if documents else None


def _without_twins(pairs: Iterable[tuple[str, object]], where: str = "") -> dict[str, object]:
    entries: dict[str, object] = {}
    for key, value in pairs:
        if key in entries:
            raise InputError(f"{key} is given twice{where}")
        entries[key] = value
    return entries


class _Values:
    def __init__(self) -> None:
        self._left = VALUE_LIMIT

    def of(self, node: yaml.Node, depth: int) -> object:
        self._left -= 1 + len(node.value) // 100
        if depth > DEPTH_LIMIT:
            raise InputError(_TOO_DEEP)
        if self._left < 0:
            raise InputError(f"it holds over {VALUE_LIMIT} values, aliases counted")
        if isinstance(node, yaml.SequenceNode):
            return [self.of(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if node.tag.endswith(":null"):
            return fields.Null(node.value) if node.value else None
        return node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, object]:
        merged: dict[str, object] = {}
        own = []
        for key, item in node.value:
            value, line = self.of(item, depth + 1), key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"line {line}: a key must be text; put a value that starts with {{ in quotes")
            if not key.tag.endswith(":merge"):
                own.append((key.value, value))
                continue
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise InputError(f"line {line}: << must be given a mapping")
                merged |= source
        return merged | _without_twins(own, f" in the block at line {node.start_mark.line + 1}")
