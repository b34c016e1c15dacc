"""Rewrites JSON Schemas into the subsets that vendors accept. Answers meet the original later."""

from collections.abc import Callable
from typing import Any

from gofer.providers._json import Json

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_BRANCHES = ("anyOf", "oneOf", "allOf")
_NESTED = (*_BRANCHES, "items", "prefixItems", "additionalProperties", "not")
_MOST_INLINED = 1000  # references that share references grow exponentially when written out
_ENFORCED = {"type", "properties", "required", "items", "anyOf", "enum", "const", "$ref", "$defs"}
_KEPT = {*_ENFORCED, "definitions", "description", "title"}


class _Open(Exception):
    """The schema allows values that constrained decoding cannot express."""


def as_object(schema: Json) -> Json:
    """Every vendor wants a plain object at the top of a tool's schema."""
    top = {**_target(schema, schema.get("$ref")), **schema, "type": "object"}
    properties = dict(top.get("properties") or {})
    for keyword in _BRANCHES:
        for branch in top.pop(keyword, ()):
            if isinstance(branch, dict):
                branch = _target(schema, branch.get("$ref")) or branch
                for name, member in branch.get("properties", {}).items():
                    known = properties.setdefault(name, member)
                    properties[name] = known if known == member else {"anyOf": [known, member]}
    for keyword in ("$ref", "not", "enum", "const"):
        top.pop(keyword, None)
    return {**top, "properties": properties}


def with_items(schema: Json) -> Json:
    """OpenAI refuses an array without one schema for all its `items`, such as a tuple."""
    node, items = dict(schema), schema.get("items")
    kinds = node.get("type")
    if "array" in (kinds if isinstance(kinds, list) else [kinds]) and not isinstance(items, dict):
        members = items if isinstance(items, list) else node.get("prefixItems") or []
        distinct = [one for at, one in enumerate(members) if one not in members[:at]]
        node["items"] = {"anyOf": distinct} if distinct[1:] else distinct[0] if distinct else {}
    return _map(node, with_items)


def inlined(schema: Json) -> Json:
    """Without references, `const` or `$` keywords. A recursive reference ends as any object."""
    left = _MOST_INLINED

    def visit(node: Json, path: tuple[str, ...]) -> Json:
        nonlocal left
        if isinstance(reference := node.get("$ref"), str):
            left -= 1
            cut = reference in path or left < 0
            target = {"type": "object"} if cut else _target(schema, reference)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            return visit({**target, **beside}, (*path, reference))
        node = {key: item for key, item in node.items() if key[:1] != "$" and key != "definitions"}
        if "const" in node:
            node["enum"] = [node.pop("const")]
        return _map(node, lambda child: visit(child, path))

    return visit(schema, ())


def closed(schema: Json) -> Json | None:
    """The form for constrained decoding, or None if the schema has none.

    Every property becomes required. Bounds, which vendors refuse, move into the description.
    """

    def visit(node: Json) -> Json:
        node = {("anyOf" if key == "oneOf" else key): value for key, value in node.items()}
        if "$ref" in node:
            # Nothing may stand beside a reference.
            bare, about = {"$ref": node["$ref"]}, node.get("description")
            return {"anyOf": [bare], "description": about} if about else bare
        kinds = node.get("type", ())
        if (
            not node.keys() & {"type", "anyOf", "enum", "const"}
            or node.keys() & {"allOf", "prefixItems", "patternProperties"}
            or node.pop("additionalProperties", False) is not False
            or ("object" in kinds and not node.get("properties"))
            or ("array" in kinds and not isinstance(node.get("items"), dict))
        ):
            raise _Open
        kept = _map({key: value for key, value in node.items() if key in _KEPT}, visit)
        notes = [f"{key}: {node[key]}" for key in node if key not in _KEPT and key[:1] != "$"]
        if notes:
            kept["description"] = f"{kept.get('description', '')} ({', '.join(notes)})".strip()
        if "object" in kinds:
            kept.update(required=list(kept["properties"]), additionalProperties=False)
        return kept

    top = {**_target(schema, schema.get("$ref")), **schema}
    top.pop("$ref", None)
    try:
        return visit(top) if top.get("type") == "object" else None
    except _Open:
        return None


def is_recursive(schema: Json) -> bool:
    done: set[str] = set()
    found = False

    def visit(node: Json, path: tuple[str, ...]) -> Json:
        nonlocal found
        if isinstance(reference := node.get("$ref"), str):
            found = found or reference in path
            if reference not in done:
                done.add(reference)
                visit(_target(schema, reference), (*path, reference))
        return _map(node, lambda child: visit(child, path))

    visit(schema, ())
    return found


def _target(root: Json, reference: Any) -> Json:
    if not isinstance(reference, str) or not reference.startswith("#"):
        return {}
    node: Any = root
    for step in reference.split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if type(node) is dict else None
    return node if isinstance(node, dict) else {}


def _map(node: Json, change: Callable[[Json], Json]) -> Json:
    """A copy in which `change` has replaced each schema directly inside."""

    def apply(value: Any) -> Any:
        if isinstance(value, list):
            return [apply(item) for item in value]
        return change(value) if isinstance(value, dict) else value

    copy = dict(node)
    for key, value in node.items():
        if key in _BY_NAME and isinstance(value, dict):
            copy[key] = {name: apply(item) for name, item in value.items()}
        elif key in _NESTED:
            copy[key] = apply(value)
    return copy
