"""JSON files, with errors that name the line."""

import json
from collections.abc import Callable
from pathlib import Path

from mohair.config.xml import DEPTH_LIMIT
from mohair.model.errors import InputError


def read_json(text: str, path: Path, as_object: Callable[[list[tuple[str, object]]], object] = dict) -> object:
    """Parse JSON, with its numbers left as text."""
    try:
        return json.loads(
            text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=as_object, strict=False
        )
    except RecursionError:
        raise InputError(f"{path} is nested more than {DEPTH_LIMIT} deep") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}; check commas and quotes") from None
