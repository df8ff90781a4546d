"""Finds and loads queue files. Whether one is valid depends on the cluster, and `queues` decides that."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from mohair.config import queues
from mohair.config.properties import Properties, read_directory
from mohair.config.xml import Element, as_text, read_bytes, read_xml
from mohair.model.errors import InputError

if TYPE_CHECKING:
    from mohair.config.replies.reply import Reply

CAPACITY_FILE = "capacity-scheduler.xml"
FAIR_FILE = "fair-scheduler.xml"
FILES = (
    *("core-site.xml", "hdfs-site.xml", "mapred-site.xml", "yarn-site.xml"),
    *("resource-types.xml", "node-resources.xml", CAPACITY_FILE),
)

_AUTO_CREATION = ("auto-create-child-queue", "auto-queue-creation-v2")
_DECLARE_QUEUES = (queues.ROOT_QUEUES, *(f"{queues.CAPACITY_PREFIX}root.{kind}.enabled" for kind in _AUTO_CREATION))
_IN_REPLY = r'"schedulerInfo"\s*:|"type"\s*:\s*"(capacity|fair|fifo)Scheduler"'


class QueueFile(Struct, frozen=True, kw_only=True):
    """A loaded queue file, of either scheduler.

    `settings` has the scheduler class that the file implies, and `allocations` is the text of a Fair file. The rest
    is for messages: where each setting is, the elements with their lines, and what was odd. One that was made from a
    saved reply of /ws/v1/cluster/scheduler has that `reply`.
    """

    settings: dict[str, str] = {}
    allocations: str | None = None
    origins: dict[str, str] = {}
    tree: Element | None = None
    warnings: tuple[str, ...] = ()
    reply: "Reply | None" = None

    def over(self, old: Properties) -> Properties:
        """A cluster's settings with these queues in place of its own. Mapping rules alone keep the queues."""
        rules_only = queues.MAPPING_RULES in self.settings and not _declares_queues(self.settings)
        dropped = (queues.ALLOCATION_FILE,) if rules_only else (queues.ALLOCATION_FILE, queues.CAPACITY_PREFIX)
        merged = Properties()
        for key, value in old.expanded().items():
            if not key.startswith(dropped):
                merged.update({key: value}, old.origin(key))
        for key, value in self.settings.items():
            merged.update({key: value}, self.origins.get(key, "the queue file"))
        merged.warnings += self.warnings
        return merged


def read_queue_file(path: Path, data: bytes | None = None) -> QueueFile:
    """Read a queue file, or else `data` as if it were in that file."""
    if isinstance(file := read_any_file(path, data), Properties):
        raise InputError(f"{path} holds no queues; give a {CAPACITY_FILE} or a {FAIR_FILE}")
    return file


def read_any_file(path: Path, data: bytes | None = None) -> QueueFile | Properties:
    """Read a file's queues, or its settings if it is a site file. What it holds decides, more than its name."""
    data = read_bytes(path) if data is None else data
    text = _decoded(data)
    if not text.strip():
        raise InputError(f"{path}, line 1: the file is empty")
    if text.lstrip().startswith("<"):
        root = read_xml(path, data)
        if root.tag == "allocations":
            return _fair(root, text, path)
        if root.tag in ("scheduler", "schedulerInfo"):
            return _from_reply(root, path)
        properties = Properties()
        properties.load(root)
    elif text.lstrip().startswith("{") and re.search(_IN_REPLY, text):
        return _from_reply(text, path)
    else:
        from mohair.config.forms import read_form

        properties = read_form(text, path)
        if not any(key.startswith("yarn.") for key in properties):
            raise InputError(
                f"{path}, line 1: there is no setting of YARN's; write keys in full, as in {queues.ROOT_QUEUES}"
            )
    if not _is_capacity_file(properties, path):
        return properties
    _inline_rules(properties, path.parent)
    if queues.MAPPING_RULES not in properties:
        _require_queues(properties, path)
    properties.update({queues.CLASS: queues.CLASSES["capacity"]}, str(path))
    origins = {key: properties.origin(key) for key in properties}
    return QueueFile(settings=properties.expanded(), origins=origins, warnings=tuple(properties.warnings))


def read_configuration(conf: Path | None, settings: Mapping[str, str], origin: str) -> tuple[Properties, QueueFile]:
    """Read a directory's files with `settings` on top, and its allocation file, which is empty unless one is used."""
    properties = read_directory(conf, *FILES, or_else=FAIR_FILE) if conf else Properties()
    properties.update(settings, origin)
    kind = queues.scheduler_kind(properties)
    if kind == "capacity":
        _inline_rules(properties, conf or Path())
    if not (path := _allocation_file(properties, conf, kind)):
        if conf and (conf / CAPACITY_FILE).exists() and kind in ("capacity", None):
            _require_queues(properties, conf / CAPACITY_FILE)
        return properties, QueueFile()
    if not kind:
        properties.update({queues.CLASS: queues.CLASSES["fair"]}, str(path))
    data = read_bytes(path)
    return properties, _fair(read_xml(path, data), _decoded(data), path)


def _decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def _fair(root: Element, text: str, path: Path) -> QueueFile:
    if doctype := re.search(r"^[ \t]*<!DOCTYPE|\?>[ \t]*<!DOCTYPE", text, re.MULTILINE):
        line = text.count("\n", 0, doctype.end()) + 1
        raise InputError(f"{path}, line {line}: Hadoop allows no DOCTYPE in an allocation file; remove it")
    if "include" in text or "\ufffd" in text:  # The text must stand alone.
        text = as_text(root)
    return QueueFile(
        settings={queues.CLASS: queues.CLASSES["fair"]}, allocations=text, origins={queues.CLASS: str(path)}, tree=root
    )


def _from_reply(document: str | Element, path: Path) -> QueueFile:
    from mohair.config.replies import read_reply

    reply = read_reply(document, path)
    settings, tree = reply.site | reply.keys | {queues.CLASS: queues.CLASSES[reply.kind]}, reply.allocations
    return QueueFile(
        settings=settings,
        allocations=as_text(tree) if tree else None,
        origins=dict.fromkeys(settings, str(path)),
        tree=tree,
        warnings=(reply.warning(path),),
        reply=reply,
    )


def _declares_queues(settings: Properties | Mapping[str, str]) -> bool:
    return any(key in settings for key in _DECLARE_QUEUES)


def _require_queues(properties: Properties, path: Path) -> None:
    if not _declares_queues(properties):
        origins = (properties.origin(key) for key in properties if key.startswith(queues.CAPACITY_PREFIX))
        first = next(origins, f"{path}, line 1")
        raise InputError(f"{first}: there are no queues; list those under root in {queues.ROOT_QUEUES}")


def _is_capacity_file(properties: Properties, path: Path) -> bool:
    if not (properties.text(queues.CLASS) or "CapacityScheduler").endswith("CapacityScheduler"):
        return False
    keys = [key for key in properties if key.startswith("yarn.")]
    only_its_own = bool(keys) and all(key.startswith(queues.CAPACITY_PREFIX) for key in keys)
    return _declares_queues(properties) or ("site" not in path.name and (only_its_own or "capacity" in path.name))


def _named_file(properties: Properties, key: str, directory: Path) -> Path:
    """The file that a key names. A copy of a real cluster's directory names it by its path over there."""
    path = directory / (properties.text(key) or "").removeprefix("file://")
    try:
        if not path.is_file() and (local := directory / path.name).is_file():
            properties.warn(key, f"names a file that is not here, so {local} is read")
            return local
    except OSError as error:
        raise properties.refuse(key, f"which cannot be read ({error.strerror}); name a file") from None
    return path


def _inline_rules(properties: Properties, directory: Path) -> None:
    """Load the file of JSON mapping rules, if one is named, into the key that holds their text."""
    key = f"{queues.MAPPING_RULES}-file"
    in_json = properties.text(f"{queues.CAPACITY_PREFIX}mapping-rule-format") == "json"
    if in_json and queues.MAPPING_RULES not in properties and properties.text(key):
        if not (path := _named_file(properties, key, directory)).is_file():
            raise properties.refuse(key, f"and there is no such file; put it in {directory}")
        properties.update({queues.MAPPING_RULES: _decoded(read_bytes(path))}, f"{path}, line 1")


def _allocation_file(properties: Properties, conf: Path | None, kind: str | None) -> Path | None:
    default = conf / FAIR_FILE if conf and (conf / FAIR_FILE).exists() else None
    if kind not in ("fair", None):
        if default:
            properties.warnings.append(
                f"{default} is not read; to use it, set {queues.CLASS} to {queues.CLASSES['fair']}"
            )
        return None
    if not (named := properties.text(queues.ALLOCATION_FILE)):
        return default
    if (path := _named_file(properties, queues.ALLOCATION_FILE, conf or Path())).is_file():
        return path
    if named.startswith("/") or "://" in named:
        raise properties.refuse(
            queues.ALLOCATION_FILE, f"and there is no such file here; put it in {conf or Path.cwd()}"
        )
    properties.warn(queues.ALLOCATION_FILE, f"names {path}, which does not exist, so no queues are declared")
    return None
