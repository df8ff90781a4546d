"""Write the tables of docs/settings.md from the settings' declarations. With --check, a stale page is an error.

A comment in the page names what each table holds: modules, classes or constants, below `mohair`. A declaration is in
the table that names it most narrowly, and one that no table holds is an error.
"""

import ast
import importlib
import re
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import structs

from mohair.config.discovery import MANAGER_PORTS
from mohair.model.declarations import Setting, declared_fields

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "settings.md"
TABLE = re.compile(r"<!-- settings: (.*?) -->\n.*?<!-- end -->", re.DOTALL)


def docstrings(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Yield the name of each variable that has a docstring under it, with that text on one line."""
    for statement, following in pairwise(body):
        match statement, following:
            case (ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(text))):
                yield name, " ".join(text.split())


def declarations() -> Iterator[tuple[str, Setting[Any], Any, str]]:
    """Yield each declaration's dotted name, setting, default and help, in the order of the source."""
    source = ROOT / "src" / "mohair"
    for path in sorted([*source.glob("model/*.py"), *source.glob("config/**/*.py")]):
        name = ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
        module, body = importlib.import_module(f"mohair.{name}"), ast.parse(path.read_text()).body
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from of_struct(f"{name}.{node.name}", getattr(module, node.name), dict(docstrings(node.body)))
        for constant, text in docstrings(body):
            setting = getattr(module, constant)
            if isinstance(setting, str):
                setting = Setting(setting, MANAGER_PORTS.get(setting))
            yield f"{name}.{constant}", setting, setting.default, text


def of_struct(name: str, struct: type, helps: dict[str, str]) -> Iterator[tuple[str, Setting[Any], Any, str]]:
    for field, setting, _, _ in declared_fields(struct):
        if field not in helps:
            sys.exit(f"{name}.{field} needs a docstring under it")
        default = next(each.default for each in structs.fields(struct) if each.name == field)
        yield f"{name}.{field}", setting, default, helps[field]


def shown(default: Any, scale: int) -> str:
    """A default as the key would have it."""
    if isinstance(default, bool):
        return str(default).lower()
    if isinstance(default, int | float):
        return f"{default / scale:.12g}"
    if not default:
        return "None"
    return f"`{default if isinstance(default, str) else ','.join(default)}`"


def row(setting: Setting[Any], default: Any, text: str) -> str:
    meaning, _, computed = text.partition(" Default: ")
    value = computed.removesuffix(".") or shown(default, setting.scale)
    if setting.fallback:
        value = f"`{setting.fallback}`, or {value}"
    key = f"{setting.key}NAME" if setting.key.endswith(".") else setting.key
    return f"| `{key}` | {value} | {meaning.removesuffix('.')} |\n"


def render(page: str) -> str:
    rows: dict[str, list[str]] = {source: [] for table in TABLE.finditer(page) for source in table[1].split()}
    for name, setting, default, text in declarations():
        if not (sources := [source for source in rows if f"{name}.".startswith(f"{source}.")]):
            sys.exit(f"no table of {PAGE.name} holds {name}")
        rows[max(sources, key=len)].append(row(setting, default, text))
    if stale := [source for source in rows if not rows[source]]:
        sys.exit(f"{PAGE.name} names {stale[0]}, which declares no setting")

    def table(found: re.Match[str]) -> str:
        body = "".join(line for source in found[1].split() for line in rows[source])
        return f"<!-- settings: {found[1]} -->\n| Key | Default | Meaning |\n|---|---|---|\n{body}<!-- end -->"

    return TABLE.sub(table, page)


def main() -> None:
    old = PAGE.read_text()
    new = render(old)
    if "--check" not in sys.argv:
        PAGE.write_text(new)
    elif new != old:
        sys.exit(f"{PAGE.name} is stale: run tools/document_settings.py")


if __name__ == "__main__":
    main()
