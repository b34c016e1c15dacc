"""The OpenAPI document, made from the table of endpoints."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from gofer.server._backend import Endpoint
from gofer.server._bodies import Error, Short

_REFERENCE = "#/components/schemas/{name}"


def document(endpoints: Sequence[Endpoint], prefix: str, uses_token: bool) -> dict[str, Any]:
    endpoints = [endpoint for endpoint in endpoints if endpoint.promised]
    kinds = list(dict.fromkeys([Error, *(k for e in endpoints for k in (e.gives, e.body) if k)]))
    found, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    schemas = dict(zip(kinds, found, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        operation = _operation(endpoint, schemas)
        operation["security"] = [{"token": []}] if uses_token and not endpoint.public else []
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "gofer", "version": version("gofer")},
        "servers": [{"url": prefix or "/"}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schemas: dict[Any, Any]) -> dict[str, Any]:
    def json(kind: Any) -> dict[str, Any]:
        return {"application/json": {"schema": schemas[kind]}} if kind else {}

    stream: dict[str, Any] = {"text/event-stream": {}} if endpoint.streams else {}
    success: dict[str, Any] = {"description": "Success."}
    if content := json(endpoint.gives) | stream:
        success["content"] = content
    failure = {"description": "The message names the cause.", "content": json(Error)}
    successes = {str(endpoint.status): success}
    if endpoint.streams and endpoint.status == 204:
        successes = {"200": success, "204": {"description": "There is nothing to stream."}}
    operation = {
        "operationId": endpoint.handler.__name__,
        "summary": endpoint.handler.__doc__ or "",
        "parameters": _parameters(endpoint),
        "responses": {**successes, "4XX": failure, "5XX": failure},
    }
    if endpoint.body:
        required = any(field.required for field in msgspec.structs.fields(endpoint.body))
        operation["requestBody"] = {"required": required, "content": json(endpoint.body)}
    return operation


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for name in re.findall(r"{(\w+)}", endpoint.path):
        schema = msgspec.json.schema(Short)
        found.append({"name": name, "in": "path", "required": True, "schema": schema})
    if endpoint.header:
        found.append({"name": endpoint.header, "in": "header", "schema": {"type": "string"}})
    if endpoint.query:
        fields = msgspec.json.schema(endpoint.query)["$defs"][endpoint.query.__name__]["properties"]
        if labels := fields.pop("meta", None):
            fields["meta.KEY"] = {"type": "string", "description": labels["description"]}
        found += [{"name": name, "in": "query", "schema": fields[name]} for name in fields]
    return found
