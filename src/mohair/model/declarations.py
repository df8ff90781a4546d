"""How a setting is declared: once, with its key, type, bounds, default and help.

A setting whose value is a field is declared on that field, which gives the type and the default. `Properties.fill`
then reads it, with no further code:

    max_tags: Annotated[int, Setting("yarn.resourcemanager.application.max-tags", min=0)] = 10
    '''How many tags an application may have.'''

One that goes into a computation is a constant beside the code that reads it, with `Properties.get`. It holds its own
default, which gives the type. A key of plain text with no default needs only a string constant.

The docstring under a declaration is its row in docs/settings.md, which `tools/document_settings.py` writes. It may end
with "Default: ...", where the default is computed.
"""

from collections.abc import Iterator
from types import UnionType
from typing import Any, Generic, TypeVar, get_args, get_origin

from msgspec import Struct

T = TypeVar("T")

RM = "yarn.resourcemanager."
NM = "yarn.nodemanager."
DAY_MS = 86_400_000

_ON_THE_FIELD: Any = None


class Setting(Struct, Generic[T], frozen=True):
    """A configuration key and the values that it accepts.

    `NAME` in a key stands for a name that the reader supplies. The `fallback` key counts where this one is unset.
    `min` and `max` are in the key's unit, and `scale` converts that to the value's. Unless `min` says otherwise, an
    integer starts at 1 and a float at 0. An integer field that may be None is None for -1.
    """

    key: str
    default: T = _ON_THE_FIELD
    min: int | None = None
    max: int | None = None
    scale: int = 1
    choices: tuple[str, ...] = ()
    fallback: str = ""


def declared_fields(struct: type) -> Iterator[tuple[str, Setting[Any], type, bool]]:
    """Yield each field that declares a setting: its name, the setting, its plain type, and whether it may be None."""
    for name, annotation in struct.__annotations__.items():
        for setting in (each for each in getattr(annotation, "__metadata__", ()) if isinstance(each, Setting)):
            kind = annotation.__origin__
            optional = isinstance(kind, UnionType)
            yield name, setting, get_args(kind)[0] if optional else get_origin(kind) or kind, optional
