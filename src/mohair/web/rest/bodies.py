"""Reads requests' bodies, in JSON or XML, into typed structs."""

from typing import Generic, TypeVar

import msgspec
from msgspec import Struct, json
from starlette.exceptions import HTTPException
from starlette.requests import Request

from mohair.config.xml import Element, parse_xml
from mohair.model.errors import InputError
from mohair.web.rest.documents import accepted_media

T = TypeVar("T")

# Only what wraps a map or a list refuses unknown fields: all that it was meant to hold would be lost.
_WRAPPED = '; Hadoop writes a map as {"entry": [{"key": K, "value": V}]}, and a list as in {"tag": [...]}'


class Entry(Struct, Generic[T]):
    key: str
    value: T


class Entries(Struct, Generic[T], frozen=True, forbid_unknown_fields=True):
    """A map, as Hadoop writes one."""

    entry: list[Entry[T]] | Entry[T] = []

    def as_dict(self) -> dict[str, T]:
        return {each.key: each.value for each in listed(self.entry)}


def listed(value: list[T] | T) -> list[T]:
    """Make it a list. A list of one may be written without its brackets, and in XML looks like its item."""
    return value if isinstance(value, list) else [value]


async def read(request: Request, kind: type[T], root: str) -> T:
    """Read a request's body. JSON may have the root's name round it or not. A number may be written as text."""
    accepted_media(request)  # Refuse now, before the route changes anything.
    media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media not in ("application/json", "application/xml", "text/xml"):
        raise HTTPException(415, "send the body with a Content-Type of application/json or application/xml")
    try:
        text = (await request.body()).decode("utf-8-sig")
        tree = json.decode(text) if media == "application/json" else _from_xml(parse_xml(text, "the body")) or {}
        if isinstance(tree, dict) and list(tree) == [root] and isinstance(tree[root], dict):
            tree = tree[root]
        return msgspec.convert(_without_nulls(tree), kind, strict=False)
    except UnicodeDecodeError:
        raise InputError("the body is not in UTF-8") from None
    except RecursionError:
        raise InputError("the body is nested too deeply") from None
    except msgspec.DecodeError as error:
        advice = _WRAPPED if "unknown field" in str(error) else ""
        raise InputError(f"the body cannot be read: {error}{advice}") from None


def _without_nulls(tree: object) -> object:
    """Drop the nulls that many clients write for unset fields. In a map's entry null is a value."""
    if isinstance(tree, dict):
        return {name: _without_nulls(each) for name, each in tree.items() if each is not None or name == "value"}
    return list(map(_without_nulls, tree)) if isinstance(tree, list) else tree


def _from_xml(element: Element) -> object:
    if not element.children:
        return element.text
    fields: dict[str, list[object]] = {}
    for child in element.children:
        if child.children or child.text.strip() or child.tag == "value":  # An empty element sets nothing.
            fields.setdefault(child.tag, []).append(_from_xml(child))
    return {tag: values if len(values) > 1 else values[0] for tag, values in fields.items()}
