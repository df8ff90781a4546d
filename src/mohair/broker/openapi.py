"""The service's OpenAPI description, from its routes and the types of their bodies."""

import inspect
import re
from typing import Any

import msgspec

from mohair import __version__
from mohair.broker import api
from mohair.broker.core.errors import Code
from mohair.broker.routes import ROUTES, Route, release


def description() -> dict[str, Any]:
    types = list({each: None for route in ROUTES for each in (route.takes, route.gives, api.Failure) if each})
    found, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, found, strict=True))
    codes = "\n".join(f"- {code:d}: {code.meaning}" for code in Code)
    components["Failure"]["properties"]["code"] |= {"enum": [*map(int, Code)], "description": codes}
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Mohair reservation broker", "version": __version__},
        "security": [{}, {"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    def content(kind: Any, media_type: str = "application/json") -> dict[str, Any]:
        return {"content": {media_type: {"schema": schemas[kind]}}}

    refusal = content(api.Failure)["content"] | {"text/plain": {"schema": {"type": "string"}}}
    responses: dict[str, Any] = {"default": {"description": "Refused, in JSON or in text", "content": refusal}}
    if route.gives:
        responses["200"] = {"description": "Done", **content(route.gives, route.media_type)}
    if not route.gives or route.answer is release:
        responses["204"] = {"description": "Done, with nothing to tell"}
    parameters = dict.fromkeys(re.findall(r"\{(\w+)\}", route.path), "path") | dict.fromkeys(route.query, "query")
    return {
        "operationId": route.answer.__name__,
        "description": inspect.getdoc(route.answer),
        "tags": ["admins" if route.for_admins else "clients"],
        "parameters": [
            {"name": name, "in": where, "required": where == "path", "schema": {"type": "string"}}
            for name, where in parameters.items()
        ],
        **({"requestBody": {"required": True, **content(route.takes)}} if route.takes else {}),
        "responses": responses,
    }
