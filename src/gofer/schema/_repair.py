"""Mends the slips that models make in arguments, where the schema leaves one reading."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import msgspec

Schema = dict[str, Any]
NOTES = frozenset({"description", "title", "default", "examples", "format", "deprecated"})
_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_WORDS = {"true": True, "false": False, "null": None, "none": None}
# Parameters that hold a document. An object's JSON makes no sense as a path, an id or a command.
_DOCUMENT = re.compile(
    r"(?i)(body|config|contents?|data|document|json|message|notes?|payload|string|text|value)$"
    r"|^(old|new)(_str)?$"
)


class Place:
    """All that a schema may ask of one position in a value, through references and choices."""

    def __init__(self, root: Schema, schemas: list[Any]) -> None:
        self._root = root
        seen: set[int] = set()
        self.parts = [part for schema in schemas for part in self._expand(schema, seen)]

    def _expand(self, schema: Any, seen: set[int]) -> Iterator[Schema]:
        if schema is True:
            yield {}
        elif isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            for key in ("anyOf", "oneOf", "allOf"):
                for member in schema.get(key, ()):
                    yield from self._expand(member, seen)
            yield from self._expand(self._target(schema.get("$ref", "")), seen)

    def _target(self, reference: str) -> Any:
        first, *steps = reference.split("/")
        target: Any = self._root if first == "#" else None
        for step in steps:
            step = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target.get(step) if isinstance(target, dict) else None
        return target

    def child(self, key: str | int) -> "Place":
        found = []
        for part in self.parts:
            if isinstance(key, int):
                prefix = part.get("prefixItems", ())
                found.append(prefix[key] if key < len(prefix) else part.get("items"))
            elif key in part.get("properties", ()):
                found.append(part["properties"][key])
            elif "patternProperties" not in part:
                found.append(part.get("additionalProperties"))
        return Place(self._root, found)

    @property
    def options(self) -> list[Any]:
        listed = [option for part in self.parts for option in part.get("enum", ())]
        return listed + [part["const"] for part in self.parts if "const" in part]

    @property
    def properties(self) -> list[str]:
        return list({name: 0 for part in self.parts for name in part.get("properties", ())})

    @property
    def kinds(self) -> list[str]:
        kinds = [_NAMES.get(type(option), "") for option in self.options]
        for part in self.parts:
            kind = part.get("type", [])
            kinds += [kind] if isinstance(kind, str) else kind
        return list(dict.fromkeys(kinds))

    def takes(self, value: Any) -> bool:
        """Whether a value of this JSON type could be right here."""
        kinds, kind = self.kinds, _NAMES.get(type(value))
        if not kinds or kind in kinds or any(part.keys() <= NOTES for part in self.parts):
            return True
        if kind == "number":
            return "integer" in kinds and value.is_integer()
        return kind == "integer" and "number" in kinds


def repair(value: Any, place: Place) -> Any:
    """A copy with what could be mended; what is right already stays as it is."""
    if isinstance(value, str):
        value = _same_option(value, place) if place.takes(value) else _decoded(value, place)
    elif type(value) in (int, float) and not place.takes(value):
        if any(part.get("format") == "decimal" for part in place.parts):
            return repr(value)  # the digits that were written, not the float's binary expansion
    if isinstance(value, list) and place.parts:
        return [repair(item, place.child(index)) for index, item in enumerate(value)]
    if isinstance(value, dict) and place.parts:
        required = {name for part in place.parts for name in part.get("required", ())}
        mended = {}
        for key, item in value.items():
            child = place.child(key)
            # Models send null for an optional argument that they mean to leave out.
            if item is not None or key in required or child.takes(None):
                mended[key] = repair(item, child)
        return mended
    return value


def objects_as_text(arguments: Any, schema: Schema) -> Any:
    """A tool's arguments, with JSON text in place of an object that was sent for a document.

    A model that writes package.json often sends its content parsed. A list of anything but
    objects is left to be refused: it could as well be meant as lines.
    """
    if not isinstance(arguments, dict):
        return arguments
    for name, value in arguments.items():
        if type(value) in (str, int):
            continue
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, dict) and _DOCUMENT.search(name):
            place = Place(schema, [schema]).child(name)
            if "string" in place.kinds and not place.options and not place.takes(value):
                text = json.dumps(value, indent=2, ensure_ascii=False)
                arguments = {**arguments, name: text}
    return arguments


def has_whole_float(value: Any) -> bool:
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in (str, int) and has_whole_float(item):
                return True
    return isinstance(value, float) and value.is_integer()


def whole_numbers(value: Any, place: Place) -> Any:
    """JSON Schema counts 3.0 as an integer, but `range` and slices do not."""
    if isinstance(value, dict):
        return {key: whole_numbers(item, place.child(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [whole_numbers(item, place.child(index)) for index, item in enumerate(value)]
    wanted = has_whole_float(value) and "integer" in place.kinds and "number" not in place.kinds
    return int(value) if wanted else value


def _decoded(text: str, place: Place) -> Any:
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        word = text.strip().lower()
        value = _WORDS[word] if word in _WORDS else msgspec.json.decode(text)
        if place.takes(value):
            return value
    return text


def _same_option(text: str, place: Place) -> str:
    free = any(
        "string" in part.get("type", ()) and not part.keys() & {"enum", "const"}
        for part in place.parts
    )
    options = {option for option in place.options if isinstance(option, str)}
    near = [option for option in options if option.casefold() == text.strip().casefold()]
    return near[0] if len(near) == 1 and not free else text
