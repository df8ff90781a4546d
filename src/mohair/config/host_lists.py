"""Hadoop's files of included and excluded hosts: names between spaces, or XML if the file's name ends in .xml."""

import re
from collections.abc import Iterator
from pathlib import Path

from mohair.config.xml import Element, read_bytes, read_xml
from mohair.model.errors import InputError
from mohair.model.node_overrides import HostLists, canonical

_NAME = re.compile(r"[\w.-]{1,255}(?::\d{1,5})?", re.ASCII)


def read_host_lists(included: str, excluded: str) -> HostLists:
    """Read the files of included and excluded hosts. Either path may be empty."""
    return HostLists(frozenset(_read(included)), _read(excluded))


def _read(name: str) -> dict[str, int | None]:
    if not name:
        return {}
    path = Path(name.removeprefix("file://"))
    return dict(_from_xml(read_xml(path))) if path.suffix.lower() == ".xml" else dict.fromkeys(_from_text(path))


def _from_text(path: Path) -> Iterator[str]:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it as that") from None
    for number, line in enumerate(text.splitlines(), 1):
        yield from _names(line.partition("#")[0], f"{path}, line {number}")


def _from_xml(parent: Element) -> Iterator[tuple[str, int | None]]:
    if parent.tag.lower() != "host":
        for child in parent.children:
            yield from _from_xml(child)
        return
    fields = {child.tag.lower(): child.text.strip() for child in parent.children}
    if not fields.get("name"):
        raise InputError(f"{parent.origin}: a <host> needs a <name>")
    if (timeout := fields.get("timeout")) and not re.fullmatch(r"[+-]?\d{1,9}", timeout, re.ASCII):
        raise InputError(f"{parent.origin}: the timeout is {timeout[:80]!r}; write whole seconds, or -1 for none")
    yield from ((name, int(timeout) if timeout else None) for name in _names(fields["name"], parent.origin))


def _names(text: str, origin: str) -> Iterator[str]:
    for name in text.replace(",", " ").split():
        if not _NAME.fullmatch(name):
            raise InputError(f"{origin}: {name[:80]!r} is not a host; write HOST or HOST:PORT")
        yield canonical(name)
