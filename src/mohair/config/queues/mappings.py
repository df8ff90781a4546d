"""The Capacity scheduler's mappings, in the comma-separated syntax and in JSON."""

from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mohair.config.queues.values import BadValueError, Keys, names
from mohair.model.queues import CapacityQueue, QueueMapping
from mohair.scheduler.policies.capacity.mappings import target_problem

_BY_NAME = "yarn.scheduler.queue-placement-rules.app-name"
_TARGETS = {
    "user": "%user",
    "primaryGroup": "%primary_group",
    "secondaryGroup": "%secondary_group",
    "primaryGroupUser": "%primary_group.%user",
    "secondaryGroupUser": "%secondary_group.%user",
    "applicationName": "%application",
}
_POLICIES = (*_TARGETS, "specified", "defaultQueue", "setDefaultQueue", "custom", "reject")


class _Rule(Struct, rename="camel"):
    type: Literal["user", "group", "application"]
    matches: str | int
    policy: str
    parent_queue: str | None = None
    fallback_result: Literal["skip", "placeDefault", "reject"] | None = None
    create: bool | None = None
    value: str | None = None
    custom_placement: str | None = None


class _Rules(Struct):
    rules: list[_Rule] = []


def read_mappings(top: Keys, root: CapacityQueue) -> tuple[QueueMapping, ...]:
    def read(keys: Keys, name: str, parse: Callable[[str], list[QueueMapping]]) -> tuple[QueueMapping, ...]:
        mappings = tuple(keys.get(name, parse, ()))
        for mapping in mappings:
            if mapping.action == "place" and (problem := target_problem(root, mapping.target)):
                why = f"and the mapping to {mapping.target!r} cannot work: {problem}"
                raise keys.refuse(name, f"{why}; map to a leaf, or declare the queue")
        return mappings

    syntax = top.get("mapping-rule-format", str, "legacy")
    if syntax == "json":
        if top.get("mapping-rule-json-file", str, None) and not top.has("mapping-rule-json"):
            raise top.refuse("mapping-rule-json-file", "which cannot be read; put its text in mapping-rule-json")
        return read(top, "mapping-rule-json", _from_json)
    if syntax != "legacy":
        raise top.refuse("mapping-rule-format", "which is not a format; write legacy or json")
    return read(top, "queue-mappings", _by_user) + read(top.at(""), _BY_NAME, _by_name)


def _entries(text: str, form: str) -> list[list[str]]:
    entries = []
    for entry in names(text.replace("\n", ",")):
        fields = [field for field in map(str.strip, entry.split(":")) if field]
        if len(fields) != form.count(":") + 1:
            raise BadValueError(f"and {entry!r} is not a mapping; write {form}")
        entries.append(fields)
    return entries


def _by_user(text: str) -> list[QueueMapping]:
    mappings = []
    for kind, who, target in _entries(text, "u:USER:QUEUE"):
        if kind == "u":
            mappings.append(QueueMapping(subject="user", matches=None if who == "%user" else who, target=target))
        elif kind == "g":
            mappings.append(QueueMapping(subject="group", matches=who, target=target))
        else:
            raise BadValueError(f"and {kind!r} is not a kind of mapping; start each with u: or g:")
    return mappings


def _by_name(text: str) -> list[QueueMapping]:
    return [QueueMapping(subject="application", matches=name, target=to) for name, to in _entries(text, "NAME:QUEUE")]


def _from_json(text: str) -> list[QueueMapping]:
    try:
        return [_mapping(rule) for rule in msgspec.json.decode(text, type=_Rules, strict=False).rules]
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadValueError(f'which is not a list of rules ({error}); write {{"rules": [...]}}') from None


def _mapping(rule: _Rule) -> QueueMapping:
    if rule.matches == "" or (rule.type, rule.matches) == ("group", "*"):
        raise BadValueError(f"and a {rule.type} rule cannot match {rule.matches!r}; give it a name")
    mapping = QueueMapping(
        subject=rule.type,
        matches=None if (rule.type, rule.matches) == ("user", "*") else str(rule.matches),
        create=rule.create is not False,
        fallback=rule.fallback_result or "skip",
    )
    match rule.policy:
        case "reject":
            return replace(mapping, action="reject")
        case "defaultQueue":
            return replace(mapping, target="%default", create=False)
        case "specified":
            return replace(mapping, target="%specified")
        case "setDefaultQueue" if rule.value is not None:
            return replace(mapping, action="set-default", target=rule.value)
        case "custom" if rule.custom_placement is not None:
            return replace(mapping, target=rule.custom_placement)
        case "setDefaultQueue" | "custom":
            field = "customPlacement" if rule.policy == "custom" else "value"
            raise BadValueError(f"and a {rule.policy} rule names no queue; give it a {field}")
    if rule.policy not in _TARGETS:
        raise BadValueError(f"and {rule.policy!r} is not a policy; use one of {', '.join(_POLICIES)}")
    parent = "" if rule.parent_queue is None else f"{rule.parent_queue}."
    return replace(mapping, target=parent + _TARGETS[rule.policy])
