"""JSON that survives lone surrogates and broken UTF-8, in both directions."""

from typing import Any, TypeVar

import msgspec

from gofer.errors import UsageError

T = TypeVar("T")
Json = dict[str, Any]
UNREADABLE = (ValueError, RecursionError)  # msgspec's errors are ValueErrors too


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_mended(value))
    except (TypeError, RecursionError) as error:
        raise UsageError(f"The request cannot be written as JSON: {error}.") from None


def decode(decoder: "msgspec.json.Decoder[T]", data: bytes | str) -> T:
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except ValueError:
        import json

        text = data.decode("utf-8-sig", "replace") if isinstance(data, bytes) else data
        return decoder.decode(encode(_mended(json.loads(text, strict=False))))


def _mended(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mended(item) for item in value]
    return value


ANY: "msgspec.json.Decoder[Any]" = msgspec.json.Decoder()
