"""A step's arguments and result on their way into the log, and back in the same types."""

import contextlib
import logging
from functools import cache, lru_cache, partial
from typing import Any

import msgspec
from msgspec import UNSET

from gofer._core.codec import dumps, loads
from gofer._core.result_text import json_text
from gofer._core.tool import Tool, ToolResult
from gofer._secrets import mask_all
from gofer.errors import Denied, InvalidValue, OutcomeUnknown, StepFailed, UsageError
from gofer.events import ToolEnded
from gofer.schema import Shape

logger = logging.getLogger("gofer")
MAX_BYTES = 5_000_000
_SHOWN = 2000
_cached_shape = lru_cache(256)(Shape)


class _StepStopped(StepFailed, TimeoutError):
    """A step ran out of time. A replay raises it where an `asyncio.timeout` once cut the step."""


def shape_of(kind: Any) -> Shape:
    try:
        return _cached_shape(kind)
    except TypeError:  # a schema cannot be hashed
        return Shape(kind)


def as_data(value: Any, what: str, limit: int = MAX_BYTES) -> Any:
    """A value as JSON data, or a `UsageError` that begins with `what`."""
    try:
        text = dumps(value, _from_pydantic)
    except (TypeError, ValueError, RecursionError) as error:
        fix = "Use JSON data, a dataclass or a pydantic model, and pass live objects as deps."
        raise UsageError(f"{what} cannot be stored: {error}. {fix}") from None
    if len(text) > limit:
        raise UsageError(f"{what} is larger than {limit:,} bytes. Pass a path or an id instead.")
    return loads(text)


def with_sorted_sets(value: Any) -> Any:
    """A value as data that is the same in every process, or None if it cannot be sorted."""
    try:
        return loads(_sorted_json(value))
    except (TypeError, ValueError):
        return None


def _from_pydantic(value: Any, mode: str = "json") -> Any:
    if any(base.__name__ == "BaseModel" for base in type(value).__mro__):
        return value.model_dump(mode=mode, by_alias=True)
    raise TypeError(f"it holds {_named(value)}")


_sorted_json = msgspec.json.Encoder(
    enc_hook=partial(_from_pydantic, mode="python"), order="deterministic"
).encode


def warn_of_lost_types(tool: Tool, arguments: dict[str, Any]) -> None:
    """An argument reaches its step by way of JSON, so only an annotation can restore its type."""
    for name, schema in tool.input_schema.get("properties", {}).items():
        if _takes_anything(schema) and (part := _part_beyond_json(arguments.get(name))):
            _warn_of_lost_type(tool.name, name, part)


def _takes_anything(schema: Any) -> bool:
    """Whether it is the schema of `Any`, or of a list or a dict of that."""
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "array" and "prefixItems" not in schema:
        return _takes_anything(schema.get("items"))
    if schema.get("type") == "object" and "properties" not in schema:
        return _takes_anything(schema.get("additionalProperties"))
    return schema.keys() <= {"description", "default"}


@cache
def _warn_of_lost_type(step: str, parameter: str, part: str) -> None:
    logger.warning(
        'The argument "%s" of the step %s holds %s, which arrives as plain JSON data. '
        "To keep the type, name it in the annotation of that parameter.",
        *(parameter, step, part),
    )


def stored_form(tool: Tool, result: ToolResult, typed: bool) -> tuple[ToolResult, bool]:
    """A completed result as it is stored, and whether its text is JSON.

    With `typed`, one that would come back in another type becomes a failure that still shows it.
    """
    try:
        data = _typed_data(tool, result) if typed else _plain_data(result)
        if len(result.text) > MAX_BYTES:
            raise UsageError(
                f"its result is over {MAX_BYTES:,} characters. Return a path or an id."
            )
    except (UsageError, InvalidValue, RecursionError) as error:
        text = f"{tool.name} ran, but {error}\nIt returned: {result.text[:_SHOWN]}"
        return ToolResult.failure(text), False
    if isinstance(data, str):
        return result.replace(text=data), False
    return result.replace(text=dumps(mask_all(data)).decode()), True


def _plain_data(result: ToolResult) -> Any:
    if result.value is not UNSET:
        with contextlib.suppress(ValueError):
            return loads(result.text or "null")
    return result.text


def _typed_data(tool: Tool, result: ToolResult) -> Any:
    untyped = tool.returned_type is None and result.value is not UNSET
    if untyped and (part := _part_beyond_json(result.value)):
        raise UsageError(
            f"its result cannot be stored: it holds {part}. Return JSON data, or annotate a return "
            "type that can be rebuilt from JSON, such as a dataclass, a pydantic model or UUID."
        )
    try:
        data = result.text if result.value is UNSET else loads(json_text(result.value))
    except InvalidValue as error:
        raise UsageError(str(error).replace("The value", "its result", 1)) from None
    if tool.returned_type is None:
        return data
    shape = shape_of(tool.returned_type)
    if result.value is UNSET and shape.schema.get("type") in ("object", "array"):
        with contextlib.suppress(ValueError):  # a hook has rewritten the value's text
            data = loads(data)
    try:
        shape.parse(data)
    except InvalidValue as error:
        raise UsageError(f"its result does not fit its return type: {error}") from None
    return data


def _part_beyond_json(value: Any) -> str:
    """Names the first part of a value that JSON would change; empty if there is none."""
    if value is None or type(value) in (str, int, float, bool):
        return ""
    if type(value) is dict:
        for key in value:
            if type(key) is not str:
                return f"a key of type {type(key).__name__}"
        value = value.values()
    elif type(value) not in (list, tuple):
        return _named(value)
    return next(filter(None, map(_part_beyond_json, value)), "")


def _named(value: Any) -> str:
    return f"a value of type {type(value).__name__}"


def data_of(end: ToolEnded) -> Any:
    return loads(end.text) if end.is_json else end.text


def value_of(end: ToolEnded, kind: Any) -> Any:
    """What a finished step gives its caller. It is read from the log the first time too."""
    if end.outcome == "denied":
        raise Denied(f"{end.name}: {end.text.removeprefix('Denied: ')}")
    if end.outcome == "unknown":
        raise OutcomeUnknown(
            f"The process stopped while the step {end.name} ran, so it may or may not have taken "
            'effect. Check, or mark it @tool(effect="idempotent") if it may run again.'
        )
    if end.outcome != "completed":
        failure = _StepStopped if end.outcome in ("timed_out", "cancelled") else StepFailed
        raise failure(f"The step {end.name} {end.outcome.replace('_', ' ')}: {end.text}")
    if end.media:
        return (
            [*filter(None, [end.text]), *end.media] if end.text or end.media[1:] else end.media[0]
        )
    return data_of(end) if kind is None else shape_of(kind).parse(data_of(end))
