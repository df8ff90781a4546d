"""XML as a small tree that remembers its lines, with XInclude and within fixed limits."""

from pathlib import Path
from xml.parsers import expat

from msgspec import Struct

from mohair.model.errors import InputError
from mohair.model.units import MIB

SIZE_LIMIT_MIB = 16  # A file together with all that it includes.
DEPTH_LIMIT = 64
FILE_LIMIT = 256
VALUE_LIMIT = 200_000  # For JSON and YAML, where an alias counts each time that it is used.

_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_EXPLANATIONS = {
    "not well-formed (invalid token)": "a stray & or <, or a character that is not UTF-8; write &amp; or &lt;",
    "junk after document element": "there is more than one outer element; put all inside one, such as <configuration>",
    "mismatched tag": "mismatched tag; close each element before the one round it",
    "no element found": "the file ends early; close every element",
    "XML or text declaration not at start of entity": "something comes before <?xml ...?>; make that the first line",
}


class Element(Struct):
    """An XML element. `tag` has no namespace prefix, and `origin` is the file and line, for messages."""

    tag: str
    attributes: dict[str, str]
    origin: str
    text: str = ""
    children: list["Element"] = []


def read_xml(path: Path, data: bytes | None = None) -> Element:
    """Read a file with all that it includes. Pass its `data` if that has been read: a pipe can be read only once."""
    return _Reader().read(path, (), data)


def parse_xml(text: str, name: str) -> Element:
    """Parse text that stands alone, so that nothing is included. `name` is for messages."""
    if len(text) > SIZE_LIMIT_MIB * MIB:
        raise InputError(f"{name} is over the limit of {SIZE_LIMIT_MIB} MiB")
    return _parse(text, name)


def read_bytes(path: Path, max_bytes: int = SIZE_LIMIT_MIB * MIB) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is over the limit of {SIZE_LIMIT_MIB} MiB, included files counted")
    return data


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def as_text(element: Element) -> str:
    """Write XML that reads back as the same tree, though on other lines."""
    values = {name: escape(value).replace('"', "&quot;") for name, value in element.attributes.items()}
    attributes = "".join(f' {name}="{value}"' for name, value in values.items())
    return f"<{element.tag}{attributes}>{escape(element.text)}{''.join(map(as_text, element.children))}</{element.tag}>"


class _Reader:
    """Follows XInclude, counting bytes and files over the whole tree."""

    def __init__(self) -> None:
        self._bytes_left = SIZE_LIMIT_MIB * MIB
        self._files_left = FILE_LIMIT

    def read(self, path: Path, including: tuple[Path, ...], data: bytes | None = None) -> Element:
        if path.resolve() in including:
            raise InputError(f"{path} includes itself")
        data = read_bytes(path, self._bytes_left) if data is None else data
        self._bytes_left -= len(data)
        self._files_left -= 1
        if self._files_left < 0 or len(including) > DEPTH_LIMIT // 8:
            raise InputError(f"{path}: over the limit of {FILE_LIMIT} included files, {DEPTH_LIMIT // 8} deep")
        root = _parse(data, path)
        self._include(root, path, (*including, path.resolve()))
        return root

    def _include(self, parent: Element, path: Path, including: tuple[Path, ...]) -> None:
        children = []
        for child in parent.children:
            if child.tag != "include":
                self._include(child, path, including)
                children.append(child)
                continue
            target = path.parent / child.attributes.get("href", "").removeprefix("file://")
            fallback = next((element for element in child.children if element.tag == "fallback"), None)
            if target.is_file():
                children.append(self.read(target, including))
            elif fallback:
                self._include(fallback, path, including)
                children += fallback.children
            else:
                raise InputError(f"{child.origin}: the included file {target} does not exist")
        parent.children = children


def _parse(data: bytes | str, path: Path | str) -> Element:
    parser = expat.ParserCreate()
    parser.buffer_text = True
    top = Element("", {}, str(path))
    stack: list[tuple[Element, list[str]]] = [(top, [])]

    def origin() -> str:
        return f"{path}, line {parser.CurrentLineNumber}"

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) > DEPTH_LIMIT:
            raise InputError(f"{origin()}: elements are nested more than {DEPTH_LIMIT} deep")
        element = Element(tag.rpartition(":")[2], attributes, origin())
        stack[-1][0].children.append(element)
        stack.append((element, []))

    def end(tag: str) -> None:
        element, pieces = stack.pop()
        element.text = "".join(pieces)

    def refuse_entity(name: str, *_: object) -> None:
        raise InputError(f"{origin()}: the entity {name!r} is declared, and entities are not expanded")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = lambda text: stack[-1][1].append(text)
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        why = expat.ErrorString(error.code)
        raise InputError(f"{path}, line {error.lineno}: not valid XML: {_EXPLANATIONS.get(why, why)}") from None
    except InputError:
        raise
    except (LookupError, ValueError) as error:
        raise InputError(f"{path}: its encoding cannot be read ({error}); save it as UTF-8") from None
    return top.children[0]
