"""XML as a small tree that remembers its lines, with XInclude and within fixed limits."""

from pathlib import Path
from xml.parsers import expat

from msgspec import Struct

from mohair.model.errors import InputError
from mohair.model.units import MIB

SIZE_LIMIT_MIB = 16  # A file together with all that it includes.
DEPTH_LIMIT = 64
FILE_LIMIT = 256


class Element(Struct):
    """`tag` has no namespace prefix. `origin` is the file and line, for messages."""

    tag: str
    attributes: dict[str, str]
    origin: str
    text: str = ""
    children: list["Element"] = []


def read_xml(path: Path) -> Element:
    return _Reader().read(path, including=())


def parse_xml(text: str, name: str) -> Element:
    """Text that stands alone: nothing is included. `name` is for messages."""
    if len(text) > SIZE_LIMIT_MIB * MIB:
        raise InputError(f"{name} is over the limit of {SIZE_LIMIT_MIB} MiB")
    return _parse(text, name)


class _Reader:
    def __init__(self) -> None:
        self._bytes_left = SIZE_LIMIT_MIB * MIB
        self._files_left = FILE_LIMIT

    def read(self, path: Path, including: tuple[Path, ...]) -> Element:
        if path.resolve() in including:
            raise InputError(f"{path} includes itself")
        try:
            with path.open("rb") as file:
                data = file.read(self._bytes_left + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        self._bytes_left -= len(data)
        self._files_left -= 1
        if self._bytes_left < 0:
            raise InputError(f"{path} is over the limit of {SIZE_LIMIT_MIB} MiB, included files counted")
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
        if "invalid token" in why:
            why = "a stray & or <, or a character that is not UTF-8"
        raise InputError(f"{path}, line {error.lineno}: not valid XML: {why}") from None
    except InputError:
        raise
    except (LookupError, ValueError) as error:
        raise InputError(f"{path}: its encoding cannot be read ({error}); save it as UTF-8") from None
    return top.children[0]
