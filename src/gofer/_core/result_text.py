"""A tool's return value as the text that the model reads."""

from typing import Any

import msgspec

from gofer._core.codec import dumps


def result_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    try:
        return dumps(value).decode()
    except RecursionError:
        return "The call succeeded, but its result contains itself or nests too deeply to show."
    except (TypeError, ValueError):
        try:
            return dumps(msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)).decode()
        except (TypeError, ValueError, RecursionError):
            return str(value)


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
