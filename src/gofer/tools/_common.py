"""What the built-in tools have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec import Struct

from gofer import Context, Denied, GoferError
from gofer._config.settings import check, section
from gofer._secrets import mask
from gofer.errors import InvalidValue

Options = TypeVar("Options", bound=Struct)
TEXT: dict[str, Any] = {"type": "string"}
COUNT: dict[str, Any] = {"type": "integer"}
FLAG: dict[str, Any] = {"type": "boolean"}
MAX_RESULT = 30_000  # characters


def arguments(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def options(name: str, context: Context, kind: type[Options]) -> Options:
    """A tool's settings. The agent's `config` also holds other tools' keys, which are skipped."""
    section(f"tools.{name}", kind)
    config = context.config
    own = {key: config[key] for key in config if key in kind.__struct_fields__}
    return check(own, kind, f"[tools.{name}]")


@contextmanager
def failing_unasked() -> Iterator[None]:
    """In `preview`: an error fails the call as a wrong argument would, and nobody is asked."""
    try:
        yield
    except Denied:
        raise
    except GoferError as error:
        raise InvalidValue(str(error)) from None


def cut(text: str) -> str:
    if len(text) <= MAX_RESULT:
        return text
    return f"{mask(text)[:MAX_RESULT]}\n[cut after {MAX_RESULT:,} characters]"
