"""Events as JSON, the form in which they are stored and sent."""

import copy
import json
import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, Union, cast

import msgspec

from gofer import events
from gofer._secrets import mask_all
from gofer.errors import StoreError, UsageError
from gofer.events import FORMAT, KINDS, YIELDING_KINDS, Delta, Event, SubagentEvent, UnknownEvent

E = TypeVar("E", bound=Event)
_encode = msgspec.json.Encoder().encode


def dumps(value: Any, unknown: Callable[[Any], Any] | None = None) -> bytes:
    """JSON that keeps lone surrogates, which UTF-8 cannot hold, as escapes.

    `unknown` turns a value of an unknown type into one of a known type.
    """
    try:
        return _encode(value) if unknown is None else msgspec.json.encode(value, enc_hook=unknown)
    except UnicodeEncodeError:
        data = loads(json.dumps(msgspec.to_builtins(value, enc_hook=unknown)))
        return json.dumps(data, separators=(",", ":")).encode()


def loads(record: bytes | str) -> Any:
    """Takes lone surrogates. NaN and infinity, which are not JSON, are null as in `_encode`."""
    try:
        return msgspec.json.decode(record)
    except ValueError:  # it takes neither, but is ten times as fast for a small value
        return json.loads(record, parse_constant=_finite, parse_float=_finite)


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def storable(event: E) -> E:
    """A masked copy of an event that a user filled in; raises unless it would read back."""
    _check_name(event)
    try:
        data = event.to_dict()
        masked = mask_all(data)
        if type(event).__module__ != events.__name__ and dumps(masked) == dumps(data):
            return copy.copy(event)  # a user's class is not held to its hints
        return cast(E, from_data(masked))
    except (msgspec.ValidationError, RecursionError) as error:
        raise UsageError(f"{type(event).__name__} cannot be stored: {error}.") from None


def _check_name(event: Event) -> None:
    """Refuse a built-in event whose name a user's class has taken: it would read back as that."""
    if event.type in YIELDING_KINDS and type(event).__module__ == events.__name__:
        if (own := KINDS[event.type]) is not type(event):
            raise UsageError(
                f'This feature stores events as "{event.type}", as {own.__name__} of '
                f'{own.__module__} does. Give that class type = "another_name".'
            )


def encode(event: Event) -> bytes:
    _check_name(event)
    return dumps(event.to_dict() if isinstance(event, (UnknownEvent, SubagentEvent)) else event)


def decode(record: bytes | str) -> Event:
    try:
        event: Event = _built_in().decode(record)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        try:
            return from_data(loads(record))
        except (ValueError, RecursionError) as error:
            raise StoreError(f"A stored event is damaged: {error}.") from None
    if type(event) is events.SessionStarted:
        _check_format(event.format)
    return event


def from_data(data: Any) -> Event:
    if not isinstance(data, dict) or not isinstance(data.get("type"), str):
        raise ValueError("it is not an object with a type")
    if data["type"] == events.SessionStarted.type:
        _check_format(data.get("format"))
    if isinstance(at := data.get("at"), float) and not math.isfinite(at):
        raise ValueError("its time is not a number")
    kind = KINDS.get(data["type"], UnknownEvent)
    if kind is not UnknownEvent:
        try:
            return msgspec.convert(data, kind)
        except msgspec.ValidationError:
            if kind.__module__ == events.__name__ and kind.type not in YIELDING_KINDS:
                raise  # while a user's class may have changed since, or not be imported here
    place = msgspec.convert({key: data[key] for key in ("seq", "at") if key in data}, Event)
    rest = {key: value for key, value in data.items() if key not in ("type", "seq", "at")}
    return UnknownEvent(data["type"], rest, seq=place.seq, at=place.at)


def _check_format(version: object) -> None:
    if isinstance(version, int) and version > FORMAT:
        raise StoreError(
            f"This session is stored in format {version}, and this gofer reads up to {FORMAT}. "
            "Upgrade gofer to open it."
        )


@cache
def _built_in() -> msgspec.json.Decoder[Any]:
    stored = tuple(
        kind
        for name, kind in KINDS.items()
        if kind.__module__ == events.__name__ and not issubclass(kind, Delta | UnknownEvent)
        if name not in YIELDING_KINDS
    )
    return msgspec.json.Decoder(Union[stored])  # noqa: UP007
