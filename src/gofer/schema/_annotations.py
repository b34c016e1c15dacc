"""Resolves annotations that are strings, also where they name a function's local types."""

import sys
from types import FrameType, SimpleNamespace
from typing import Any, get_type_hints

from gofer.errors import UsageError

_PLAIN = (str, int, float, bool)


def resolve(hint: Any, module: dict[str, Any], names: dict[str, Any]) -> Any:
    if hint in _PLAIN:
        return hint
    holder = SimpleNamespace(__annotations__={"hint": hint})
    while True:
        try:
            return get_type_hints(holder, module, names, include_extras=True)["hint"]
        except NameError as error:
            if not error.name or error.name in names or not _find_local(error.name, module, names):
                raise UsageError(
                    f'the type "{error.name}" is not defined when the program runs. Define or '
                    "import it above, and not under TYPE_CHECKING."
                ) from None
        except (SyntaxError, TypeError, AttributeError) as error:
            raise UsageError(f"{hint!r} is not a type: {error}.") from None


def _find_local(name: str, module: dict[str, Any], names: dict[str, Any]) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is module and name in frame.f_locals:
            names[name] = frame.f_locals[name]
            return True
        frame = frame.f_back
    return False
