"""An agent's tools as Python functions, the way a model reads them best."""

import keyword
import re
from typing import Any

from gofer import Run, Tool
from gofer.schema import Shape

_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_DEEPEST = 4


def callable_tools(run: Run) -> dict[str, Tool]:
    """The tools that a program may call, by their names in Python."""
    found: dict[str, Tool] = {}
    for tool in run.tools.values():
        # These end a run or page through what the model was shown, which only the model can do.
        if not (tool.ends_run or tool.name in ("code", "read_result") or _hands_off(tool)):
            name = re.sub(r"\W|^(?=\d)", "_", tool.name)
            while name in found or keyword.iskeyword(name):
                name += "_"
            found[name] = tool
    return found


def _hands_off(tool: Tool) -> bool:
    return tool.name.startswith("transfer_to_") and not tool.input_schema.get("properties")


def signature(name: str, tool: Tool) -> str:
    schema = tool.input_schema
    parameters = [
        f"{key}: {_type(part, schema)}{'' if key in schema.get('required', ()) else ' = ...'}"
        for key, part in schema.get("properties", {}).items()
    ]
    returns = "Any"
    if tool.returned_type is not None:
        result = Shape(tool.returned_type).schema
        returns = _type(result, result)
    return f"{name}({', '.join(['*', *parameters] if parameters else [])}) -> {returns}"


def _type(schema: Any, root: dict[str, Any], depth: int = 0) -> str:
    """A JSON Schema as a type. An object is shown as the dict that the program will get."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return "Any"

    def inner(part: Any) -> str:
        return _type(part, root, depth + 1)

    if isinstance(reference := schema.get("$ref"), str):
        return inner(root.get("$defs", {}).get(reference.rpartition("/")[2]))
    if "enum" in schema or "const" in schema:
        return " | ".join(map(repr, schema.get("enum") or [schema.get("const")]))
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(_type(member, root, depth) for member in members)
    kind = schema.get("type")
    if isinstance(kind, list):
        return " | ".join(_type({**schema, "type": each}, root, depth) for each in kind)
    if kind == "array":
        return f"list[{inner(schema.get('items'))}]"
    if kind == "object":
        fields = [f"{key!r}: {inner(part)}" for key, part in schema.get("properties", {}).items()]
        if fields:
            return f"{{{', '.join(fields)}}}"
        return f"dict[str, {inner(schema.get('additionalProperties'))}]"
    return _NAMES.get(str(kind), "Any")
