"""Accepts valid values of plain schemas, so that most programs never load the full validator.

A test here may refuse a valid value, which then goes to the validator. It never accepts a wrong one.
"""

from collections.abc import Callable
from typing import Any

Test = Callable[[Any], bool]
NOTES = frozenset({"description", "title", "default", "examples", "format", "deprecated"})
_SCALARS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}


class _NotPlain(Exception):
    pass


def quick_test(schema: Any) -> Test | None:
    try:
        return _test(schema)
    except (_NotPlain, RecursionError):
        return None


def _test(schema: Any) -> Test:
    if not isinstance(schema, dict):
        raise _NotPlain
    match {key: value for key, value in schema.items() if key not in NOTES}:
        case {"type": "object", **rest}:
            return _object(rest)
        case {"type": "array", **rest} if rest.keys() <= {"items"}:
            item = _test(rest.get("items", {}))
            return lambda value: type(value) is list and all(map(item, value))
        case {"type": "string", "enum": list(options), **rest} if not rest:
            return lambda value: type(value) is str and value in options
        case {"type": str(kind), **rest} if kind in _SCALARS and not rest:
            kinds = _SCALARS[kind]
            return lambda value: type(value) in kinds
        case {"type": "integer" | "number" as kind, **rest} if rest.keys() <= {
            "minimum",
            "maximum",
        }:
            kinds, low, high = (
                _SCALARS[kind],
                rest.get("minimum", -1e308),
                rest.get("maximum", 1e308),
            )
            if {type(low), type(high)} <= {int, float}:
                return lambda value: type(value) in kinds and low <= value <= high
        case {"anyOf": [first, second], **rest} if not rest:
            one, other = _test(first), _test(second)
            return lambda value: one(value) or other(value)
        case rest if not rest:
            return lambda value: True
    raise _NotPlain


def _object(schema: dict[str, Any]) -> Test:
    properties, names = schema.pop("properties", {}), schema.pop("required", [])
    extra = schema.pop("additionalProperties", True)
    if schema or type(properties) is not dict or type(names) is not list:
        raise _NotPlain
    if any(type(name) is not str for name in names):
        raise _NotPlain
    tests, required = {name: _test(part) for name, part in properties.items()}, frozenset(names)
    other = (lambda value: extra) if isinstance(extra, bool) else _test(extra)

    def test(value: Any) -> bool:
        if type(value) is not dict or not value.keys() >= required:
            return False
        for name, item in value.items():  # noqa: SIM110 (a generator costs twice as much)
            if not tests.get(name, other)(item):
                return False
        return True

    return test
