"""As much of msgspec as a job's master uses, in plain Python. The bundle holds this file as `msgspec`.

msgspec is compiled for one version of Python on one kind of machine, and a node may have any other.
"""

import base64
import dataclasses
import enum
import functools
import json as standard_json
import sys
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

field = dataclasses.field
Meta = types.SimpleNamespace  # Its bounds are not checked.


class DecodeError(ValueError):
    """The data is not JSON, or not of the type that was asked for."""


class ValidationError(DecodeError):
    """A value is not of the type that was asked for."""


class Struct:
    _options: ClassVar[dict[str, bool]] = {}
    __struct_fields__: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, kw_only: bool = False, **options: bool) -> None:
        super().__init_subclass__()
        cls._options = cls._options | options
        for name in cls.__annotations__:
            if isinstance(default := cls.__dict__.get(name), list | dict | set):
                setattr(cls, name, field(default_factory=default.copy))
        frozen, order = (cls._options.get(name, False) for name in ("frozen", "order"))
        made: Any = dataclasses.dataclass(repr=False, kw_only=kw_only, frozen=frozen, order=order)(cls)
        cls.__struct_fields__ = tuple(each.name for each in dataclasses.fields(made))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in _asdict(self).items())})"


def to_builtins(value: Any, builtin_types: Iterable[type] = ()) -> Any:
    if isinstance(value, Struct):
        entries = _asdict(value) | ({"type": type(value).__name__} if value._options.get("tag") else {})
        return to_builtins(list(entries.values()) if value._options.get("array_like") else entries, builtin_types)
    if isinstance(value, dict):
        return {key: to_builtins(item, builtin_types) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [to_builtins(item, builtin_types) for item in value]
    if isinstance(value, bytes) and bytes not in builtin_types:
        return base64.b64encode(value).decode()
    return value.value if isinstance(value, enum.Enum) else value


def convert(value: Any, kind: Any, builtin_types: Iterable[type] = ()) -> Any:
    try:
        return _convert(value, kind)
    except (TypeError, ValueError, AttributeError) as error:
        raise ValidationError(str(error)) from None


def _convert(value: Any, kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        for option in arguments[:-1]:
            try:
                return _convert(value, option)
            except (TypeError, ValueError, AttributeError):
                continue
        return _convert(value, arguments[-1])
    if origin is Any or (type(value) is origin and not arguments):
        return value
    if issubclass(origin, Struct):
        hints = _hints(origin)
        if origin._options.get("tag") and value.get("type") != origin.__name__:
            raise TypeError(f"expected {origin.__name__}, got {value.get('type')}")
        if origin._options.get("array_like") and isinstance(value, list):
            value = dict(zip(origin.__struct_fields__, value, strict=True))
        return origin(**{name: _convert(item, hints[name]) for name, item in value.items() if name in hints})
    if issubclass(origin, Mapping):
        keys, items = arguments
        return {keys(key) if keys is int else key: _convert(item, items) for key, item in value.items()}
    if arguments and isinstance(value, list):
        kinds = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(value)
        items = [_convert(item, each) for item, each in zip(value, kinds, strict=True)]
        return origin(items) if origin in (tuple, set, frozenset) else items
    if origin is bytes and isinstance(value, str):
        return base64.b64decode(value)
    if issubclass(origin, enum.Enum) or (origin is float and type(value) is int):
        return origin(value)
    raise TypeError(f"expected {origin.__name__}, got {type(value).__name__}")


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _asdict(value: Struct) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.__struct_fields__}


def _encode(value: object) -> bytes:
    return standard_json.dumps(to_builtins(value), separators=(",", ":")).encode()


def _decode(data: bytes | str, type: Any = Any) -> Any:  # noqa: A002
    try:
        return convert(standard_json.loads(data), type)
    except ValueError as error:
        raise DecodeError(str(error)) from None


def _submodule(name: str, **members: object) -> types.ModuleType:
    module = sys.modules[f"{__name__}.{name}"] = types.ModuleType(f"{__name__}.{name}")
    vars(module).update(members)
    return module


json = _submodule("json", encode=_encode, decode=_decode)
structs = _submodule("structs", replace=dataclasses.replace, asdict=_asdict)
