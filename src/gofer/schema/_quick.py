"""Accepts valid values of plain schemas, so that most programs never load the full validator.

A test here may refuse a valid value, which then goes to the validator, but never takes a wrong one.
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
    rest = {key: value for key, value in schema.items() if key not in NOTES}
    if not rest:
        return lambda value: True
    if rest.keys() == {"anyOf"} and type(rest["anyOf"]) is list and len(rest["anyOf"]) == 2:
        one, other = map(_test, rest["anyOf"])
        return lambda value: one(value) or other(value)
    kind = rest.pop("type", None)
    if kind == "object":
        return _object(rest)
    if kind == "array" and rest.keys() <= {"items"}:
        item = _test(rest.get("items", {}))
        return lambda value: type(value) is list and all(map(item, value))
    if isinstance(kind, str) and kind in _SCALARS:
        return _scalar(_SCALARS[kind], rest)
    raise _NotPlain


def _scalar(kinds: tuple[type, ...], rest: dict[str, Any]) -> Test:
    if not rest:
        return lambda value: type(value) in kinds
    if str in kinds and rest.keys() == {"enum"} and type(options := rest["enum"]) is list:
        return lambda value: type(value) is str and value in options
    low, high = rest.pop("minimum", -1e308), rest.pop("maximum", 1e308)
    if int in kinds and not rest and {type(low), type(high)} <= {int, float}:
        return lambda value: type(value) in kinds and low <= value <= high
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
