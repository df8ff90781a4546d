"""Checks callers' arguments against the annotations, so that a wrong one is named before it is used."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any, TypeVar, cast

import msgspec

from mohair.model.constraints import UNBOUNDED, AllOf, AnyOf, Cardinality, Constraint
from mohair.model.errors import InputError

Method = TypeVar("Method", bound=Callable[..., Any])


def checked(method: Method) -> Method:
    """Decorate a function so that each argument is converted to its annotated type, or raises `InputError`."""
    signature = inspect.signature(method)

    @functools.cache
    def annotations() -> dict[str, Any]:
        return typing.get_type_hints(method)

    def plain(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if kind := annotations().get(name):
                bound.arguments[name] = _convert(value, kind, f"{method.__name__.lstrip('_')}: {name}")
        return method(*bound.args, **bound.kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    return cast(Method, functools.wraps(method)(awaited if inspect.iscoroutinefunction(method) else plain))


def checked_constraint(value: object) -> Constraint:
    """Check a placement constraint. `checked` cannot, since msgspec converts to no union of untagged structs."""
    if isinstance(value, AllOf | AnyOf) and isinstance(value.parts, tuple | list):
        return type(value)(tuple(map(checked_constraint, value.parts)))
    bound: Cardinality = _convert(value, Cardinality, "a constraint that is no AllOf or AnyOf of a tuple")
    if not 0 <= bound.min_count <= bound.max_count <= UNBOUNDED:
        raise InputError(f"a constraint cannot be met by from {bound.min_count} to {bound.max_count} containers")
    return bound


def _convert(value: object, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(msgspec.to_builtins(value, builtin_types=[bytes]), kind, builtin_types=[bytes])
    except (msgspec.ValidationError, TypeError) as error:
        expected = kind.__name__ if isinstance(kind, type) else re.sub(r"[\w.]+\.", "", str(kind))
        detail = str(error) if "at `$" in str(error) else f"got {type(value).__name__}"
        raise InputError(f"{where} must be {expected}: {detail}") from None
