"""Enforces a JSON Schema, and words its complaints so that a model can mend its call."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, reduce
from itertools import islice
from typing import Any

import msgspec

from gofer.errors import InvalidValue, UsageError
from gofer.schema._repair import NOTES, Place, has_whole_float, repair, whole_numbers

_MAX_PROBLEMS, _MAX_SHOWN = 8, 300


class Checker:
    """Checks values against one schema. The validator is loaded when it is first needed."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._validator: Any = None

    def compile(self) -> Any:
        """The schema's validator; raises `UsageError` if the schema is wrong."""
        if self._validator is None:
            try:
                self._validator = _shared_validator(msgspec.json.encode(self._schema))
            except (TypeError, UnicodeError):  # a note, such as a default, that is not JSON
                self._validator = _validator_for(self._schema)
        return self._validator

    @cached_property
    def root(self) -> Place:
        return Place(self._schema, [self._schema])

    def accepts(self, value: Any) -> bool:
        """Whether the value is valid as it is."""
        try:
            return bool(self.compile().is_valid(value))
        except UnicodeEncodeError:  # the validator cannot hold half of a surrogate pair
            readable = json.dumps(value, ensure_ascii=False).encode(errors="replace")
            return bool(self.compile().is_valid(json.loads(readable)))

    def valid(self, value: Any) -> Any:
        """The value, mended if it has to be; raises `InvalidValue`."""
        try:
            value = value if self.accepts(value) else self._mended(value)
            return whole_numbers(value, self.root) if has_whole_float(value) else value
        except InvalidValue:
            raise
        except UsageError as error:
            raise InvalidValue(str(error)) from None
        except (ValueError, RecursionError) as error:
            raise InvalidValue(f"This is not plain JSON data: {error}") from None

    def _mended(self, value: Any) -> Any:
        root = self.root
        value = repair(value, root)
        errors = islice(self.compile().iter_errors(value), _MAX_PROBLEMS)
        if problems := dict.fromkeys(line for error in errors for line in _problems(error, root)):
            raise InvalidValue(" ".join(islice(problems, _MAX_PROBLEMS)))
        return value


@lru_cache(256)
def _shared_validator(schema: bytes) -> Any:
    """An application may make its agent, and so the same schemas, anew for each request."""
    return _validator_for(msgspec.json.decode(schema))


def _validator_for(schema: dict[str, Any]) -> Any:
    import jsonschema_rs

    with suppress(ValueError, jsonschema_rs.ReferencingError):
        return jsonschema_rs.validator_for(schema, retriever=_refuse)
    try:
        return jsonschema_rs.validator_for(_rules_only(schema), retriever=_refuse)
    except jsonschema_rs.ValidationError as error:
        problem = f"{path_text(error.instance_path)}{error.message}"
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        problem = str(error)
    raise UsageError(f"The JSON Schema is not valid: {problem}")


def _rules_only(schema: Any) -> Any:
    """Without slips that change no rule, such as a server's `"description": null`."""
    if isinstance(schema, list):
        return [_rules_only(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    rules: dict[str, Any] = {}
    for key, value in schema.items():
        if key in ("properties", "patternProperties", "$defs") and isinstance(value, dict):
            rules[key] = {name: _rules_only(part) for name, part in value.items()}
        elif key == "required" and isinstance(value, list):
            rules[key] = [name for index, name in enumerate(value) if name not in value[:index]]
        elif key in ("items", "additionalProperties", "anyOf", "oneOf", "allOf"):
            rules[key] = _rules_only(value)
        elif key not in NOTES:
            rules[key] = value
    return rules


def _refuse(address: str) -> Any:
    raise ValueError("gofer fetches no references. Put the definition under $defs.")


def path_text(path: Iterable[str | int]) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"{_cut(text.removeprefix('.'))}: " if text else ""


def _problems(error: Any, root: Place) -> Iterator[str]:
    from jsonschema_rs import ValidationErrorKind as Kind

    place = reduce(lambda place, step: place.child(step), error.instance_path, root)
    where, value, keyword = path_text(error.instance_path), error.instance, error.schema_path[-1:]
    is_union = isinstance(error.kind, Kind.AnyOf | Kind.OneOfNotValid | Kind.OneOfMultipleValid)
    branches = error.kind.context if is_union else None
    if keyword in (["enum"], ["const"]) or (branches and place.options and _only_options(branches)):
        options = error.kind.options if isinstance(error.kind, Kind.Enum) else place.options
        if options and value not in options:
            yield f"{where}{_json(value)} is not one of: {', '.join(map(_json, options[:100]))}."
            return
    if not place.takes(value):
        yield f"{where}expected {' or '.join(place.kinds)}, got {_json(value)}."
    elif branches and all(branches):
        for inner in min(branches, key=lambda branch: _distance(branch, error)):
            yield from _problems(inner, root)
    elif keyword == ["required"]:
        yield f"{where}{_json(error.kind.property)} is missing."
    elif isinstance(error.kind, Kind.AdditionalProperties):
        names, known = ", ".join(map(_json, error.kind.unexpected[:10])), place.properties
        yield f"{where}unknown key {names}. The keys are: {', '.join(known) or 'none'}."
    elif keyword == ["additionalProperties"] and not place.properties:
        yield f"{where}no keys are allowed here."
    else:
        yield f"{where}{_cut(error.message)}."


def _only_options(branches: Any) -> bool:
    keywords = {step for branch in branches for error in branch for step in error.schema_path[-1:]}
    return keywords <= {"enum", "const", "type"}


def _distance(branch: Any, parent: Any) -> tuple[bool, bool, int]:
    """How far a value is from one member of a union: its type, then its tag, then the rest."""
    keywords = [(error.schema_path[-1:], error.instance_path) for error in branch]
    wrong_tag = any(keyword in (["const"], ["enum"]) for keyword, _ in keywords)
    return (["type"], parent.instance_path) in keywords, wrong_tag, len(branch)


def _json(value: Any) -> str:
    return _cut(msgspec.json.encode(value).decode())


def _cut(text: str) -> str:
    """Keep both ends: a validator's message begins with the value and ends with the rule."""
    half = _MAX_SHOWN // 2
    return text if len(text) <= _MAX_SHOWN else f"{text[:half]} … {text[-half:]}"
