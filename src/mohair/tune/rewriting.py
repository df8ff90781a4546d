"""Changes values in a queue file's XML, and leaves every other byte as it was."""

import json
import re
from collections.abc import Iterable, Iterator
from xml.parsers import expat

from msgspec import Struct

from mohair.config.queues import CAPACITY_PREFIX
from mohair.config.xml import escape
from mohair.model.queue_names import ROOT
from mohair.tune.adjustments import Edit

_START_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*>""")
_COMMENT = re.compile(rb"(<!--.*?-->)", re.DOTALL)
_REST_OF_LINE = re.compile(rb"(?:[ \t]*<!--(?:(?!-->)[^\r\n])*-->)*[ \t]*(?=\r|\n)")
_QUEUES = ("queue", "pool")


class Rewritten(Struct, frozen=True):
    """An edit as it was made: the setting's name in its file, and the value that it had there, if any."""

    setting: str
    before: str | None
    after: str


class _Element(Struct):
    """An element with the offsets of its start tag, of what is between its tags, and of its end."""

    tag: str
    attributes: dict[str, str]
    start: int
    inner_start: int
    inner_end: int = 0
    end: int = 0
    text: str = ""
    children: list["_Element"] = []

    def walk(self) -> Iterator["_Element"]:
        for child in self.children:
            yield child
            yield from child.walk()

    def field(self, name: str) -> str:
        """A property's name, value or finality, which may be a child or an attribute."""
        return ({"": ""} | self.attributes | {each.tag.lower(): each.text for each in self.children}).get(name, "")


class Document:
    """A Capacity or Fair file in XML. `bytes` gives it back, in its own encoding."""

    def __init__(self, data: bytes) -> None:
        encoding = json.detect_encoding(data)
        if encoding == "utf-16":  # Named with its order of bytes, the codec keeps the mark as a character.
            encoding = "utf-16-le" if data.startswith(b"\xff") else "utf-16-be"
        self._wide = encoding if encoding.startswith("utf-16") else None
        self._data = data.decode(self._wide).encode() if self._wide else data
        self._newline = found[0] if (found := re.search(rb"\r\n|\n|\r", self._data)) else b"\n"
        self._root = self._parse()

    def __bytes__(self) -> bytes:
        return self._data.decode().encode(self._wide) if self._wide else self._data

    @property
    def holds_settings(self) -> bool:
        """Whether it is in one of the forms that Hadoop reads."""
        return self._root.tag == "allocations" or any(each.tag.lower() == "property" for each in self._root.walk())

    @property
    def includes_others(self) -> bool:
        return any(each.tag == "include" for each in self._root.walk())

    def apply(self, edits: Iterable[Edit]) -> list[Rewritten]:
        return list(map(self._set_element if self._root.tag == "allocations" else self._set_property, edits))

    def _set_property(self, edit: Edit) -> Rewritten:
        key = f"{CAPACITY_PREFIX}{edit.owner}.{edit.name}" if edit.owner else edit.name
        properties = [each for each in self._root.walk() if each.tag.lower() == "property"]
        same = [each for each in properties if each.field("name").strip() == key and each.field("value")]
        if same:
            final = (each for each in same if each.field("final").strip().lower() == "true")
            target = next(final, same[-1])
            if values := [each for each in target.children if each.tag.lower() == "value"]:
                self._set_text(values[-1], edit.value)
            else:
                tag = self._data[target.start : target.inner_start]
                found = re.search(rb"""\svalue\s*=\s*(["'])(.*?)\1""", tag, re.DOTALL)
                assert found
                self._splice(target.start + found.start(2), target.start + found.end(2), _encoded(edit.value))
            return Rewritten(key, target.field("value").strip(), edit.value)
        # It goes beside its queue's others, unless an included file might then come later and replace it.
        own = [each for each in properties if each.field("name").strip().startswith(key.removesuffix(edit.name))]
        anchor = own[-1] if own and not self.includes_others else self._root.children[-1]
        model = anchor if anchor.tag.lower() == "property" else properties[-1]
        inner = outer = b""
        if model.children and self._indent(model.children[0]) is not None:
            inner, outer = (self._newline + (self._indent(each) or b"") for each in (model.children[0], anchor))
        name, value = _encoded(key), _encoded(edit.value)
        text = b"<property>%s<name>%s</name>%s<value>%s</value>%s</property>" % (inner, name, inner, value, outer)
        self._insert_after(anchor, text)
        return Rewritten(key, None, edit.value)

    def _set_element(self, edit: Edit) -> Rewritten:
        shown = f"{edit.owner} <{edit.name}>".strip()
        owners = self._owners(edit.owner)
        if same := [each for owner in owners for each in owner.children if each.tag == edit.name]:
            self._set_text(same[-1], edit.value)
            return Rewritten(shown, same[-1].text.strip(), edit.value)
        name = edit.name.encode()
        fields = [each for each in owners[-1].children if each.tag not in _QUEUES]
        self._add(owners[-1], b"<%s>%s</%s>" % (name, _encoded(edit.value), name), fields)
        return Rewritten(shown, None, edit.value)

    def _owners(self, owner: str) -> list[_Element]:
        """The elements that declare a Fair queue or user. They are added if there are none."""
        first, _, rest = owner.partition(".")
        found = [self._root]
        if first == ROOT:
            queues = [each for each in self._root.children if each.tag in _QUEUES]
            found = [each for each in queues if each.attributes.get("name", "").lower() == ROOT] or found
        tags, names = (("user",), [rest]) if first == "user" else (_QUEUES, rest.split(".") if rest else [])
        if owner == ROOT and found[0] is self._root and not any(each.tag in _QUEUES for each in self._root.children):
            tags, names = _QUEUES, [ROOT]
        for name in names:
            children = [each for parent in found for each in parent.children if each.tag in tags]
            if not (named := [each for each in children if each.attributes.get("name", "").strip() == name]):
                quoted = _encoded(name).replace(b'"', b"&quot;")
                self._add(found[-1], b'<%s name="%s"/>' % (tags[0].encode(), quoted), found[-1].children)
                return self._owners(owner)
            found = named
        return found

    def _add(self, parent: _Element, text: bytes, earlier: list[_Element]) -> None:
        """Add a child after the last of some others, or else as the first."""
        if earlier:
            self._insert_after(earlier[-1], text)
        elif parent.inner_start == parent.end:
            tag = self._data[parent.start : parent.end].removesuffix(b"/>") + b">"
            self._splice(parent.start, parent.end, b"%s%s</%s>" % (tag, text, parent.tag.encode()))
        else:
            indent = self._indent(parent.children[0]) if parent.children else None
            self._insert_line(parent.inner_start, indent, text)

    def _insert_after(self, anchor: _Element, text: bytes) -> None:
        self._insert_line(anchor.end, self._indent(anchor), text)

    def _insert_line(self, at: int, indent: bytes | None, text: bytes) -> None:
        """Insert text on a line of its own, after any comment that ends this one. With no indent, insert it here."""
        if indent is not None:
            at = rest.end() if (rest := _REST_OF_LINE.match(self._data, at)) else at
            text = self._newline + indent + text
        self._splice(at, at, text)

    def _indent(self, element: _Element) -> bytes | None:
        """The blanks before an element, or None if it is not the first thing on its line."""
        before = self._data[: element.start].rstrip(b" \t")
        return self._data[len(before) : element.start] if before.endswith((b"\n", b"\r")) else None

    def _set_text(self, element: _Element, value: str) -> None:
        """Replace an element's value, and keep the comments and blanks round it."""
        parts, new = _COMMENT.split(self._data[element.inner_start : element.inner_end]), _encoded(value)
        for place in range(0, len(parts), 2):
            if old := parts[place].strip():
                parts[place], new = parts[place].replace(old, new), b""
        self._splice(element.inner_start, element.inner_end, b"".join(parts) + new)

    def _splice(self, start: int, end: int, text: bytes) -> None:
        self._data = self._data[:start] + text + self._data[end:]
        self._root = self._parse()

    def _parse(self) -> _Element:
        parser, data = expat.ParserCreate("utf-8" if self._wide else None), self._data
        stack = [_Element("", {}, 0, 0)]

        def past_tag(at: int) -> int:
            found = _START_TAG.match(data, at)
            assert found
            return found.end()

        def start(tag: str, attributes: dict[str, str]) -> None:
            at = parser.CurrentByteIndex
            stack.append(_Element(tag.rpartition(":")[2], attributes, at, past_tag(at)))
            stack[-2].children.append(stack[-1])

        def end(tag: str) -> None:
            element = stack.pop()
            if data.endswith(b"/>", 0, element.inner_start):
                element.inner_end = element.end = element.inner_start
            else:
                element.inner_end, element.end = parser.CurrentByteIndex, past_tag(parser.CurrentByteIndex)

        def add_text(text: str) -> None:
            if not stack[-1].children:
                stack[-1].text += text

        parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, add_text
        parser.Parse(data, True)
        return stack[0].children[0]


def _encoded(text: str) -> bytes:
    """Text as XML that means the same in any encoding."""
    return escape(text).encode("ascii", "xmlcharrefreplace")
