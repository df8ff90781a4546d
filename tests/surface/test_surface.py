"""What users may rely on. A release may add to python.txt and routes.txt, and must take nothing from them.

With UPDATE_SURFACE=1 these tests write the two files again, for a person to read the difference.
"""

import ast
import inspect
import os
import re
from pathlib import Path

import msgspec

import mohair
from mohair.broker import api
from mohair.broker.routes import ROUTES as BROKER_ROUTES
from mohair.web.routes import ROUTES
from tests.surface.describing import Describer, exported, function_of, members, undeclared_attributes

HERE = Path(__file__).parent


def assert_pinned(name, text):
    """`name` is a file here, or a whole path."""
    if os.environ.get("UPDATE_SURFACE"):
        (HERE / name).write_text(text)
    assert text.splitlines() == (HERE / name).read_text().splitlines()


def everything():
    """Each name, as a reader would look for it, with what should have a docstring."""
    for _, name, value in exported():
        yield name, value
        for member_name, member in members(value).items() if isinstance(value, type) else ():
            if not member_name.startswith("_"):
                yield f"{name}.{member_name}", function_of(member)


def test_the_python_names_are_those_pinned_and_show_no_private_type():
    describer = Describer()
    assert_pinned("python.txt", describer.python())
    assert describer.leaks == set()
    classes = {name: value for _, name, value in exported() if inspect.isclass(value)}
    assert {name: hidden for name, cls in classes.items() if (hidden := undeclared_attributes(cls))} == {}


def test_type_checkers_see_the_same_names():
    stub = ast.parse(Path(mohair.__file__).with_suffix(".pyi").read_text())
    imports = (node for node in stub.body if isinstance(node, ast.ImportFrom))
    assert {name.asname for node in imports for name in node.names} == set(mohair.__all__)


def test_each_has_a_docstring():
    assert [name for name, value in everything() if not value.__doc__] == []


def test_each_is_in_the_manual():
    manual = "\n".join(page.read_text() for page in (HERE.parents[1] / "docs").glob("*.md"))
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    words = set(re.findall(r"\w+", code))
    assert [name for name, _ in everything() if name.rpartition(".")[2] not in words] == []


def test_the_routes_are_those_pinned():
    describer = Describer()

    def shown(kind):
        return re.sub(r"mohair\.broker\.", "", describer.type_name(kind))

    lines = ["# A manager's web port", "", *sorted(f"{path} {method}" for method, path, _ in ROUTES)]
    lines += ["", "# A broker's service", ""]
    for route in sorted(BROKER_ROUTES, key=lambda route: (route.path, route.method)):
        takes, gives = (shown(kind) if kind else "nothing" for kind in (route.takes, route.gives))
        address = f"{route.path}?{'&'.join(route.query)}".removesuffix("?")
        lines.append(
            f"{address} {route.method}: takes {takes}, gives {gives}{', for admins' if route.for_admins else ''}"
        )
    for name, body in sorted(vars(api).items()):
        if inspect.isclass(body) and issubclass(body, msgspec.Struct) and body.__module__ == api.__name__:
            lines += [] if name.startswith("_") else ["", *describer.of_class(name, body)]
    assert_pinned("routes.txt", "\n".join(lines) + "\n")
