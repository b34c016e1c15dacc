"""Finds what a run's extensions define, and nests their `around` methods."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gofer._core.extension import Extension
from gofer._core.tool import ToolResult
from gofer.messages import Reply

if TYPE_CHECKING:
    from gofer._core.run import Run


def overriding(run: "Run", name: str) -> list[Extension]:
    """The extensions that override one method, in their order."""
    base = getattr(Extension, name)
    return [
        e for e in run.extensions if getattr(type(e), name) is not base and name not in e._unrelated
    ]


def chain(run: "Run", name: str, innermost: Callable[[Any], Any]) -> Any:
    """`innermost`, wrapped in the extensions' overrides of an `around` method."""
    proceed = innermost
    for extension in reversed(overriding(run, name)):
        is_built_in = type(extension).__module__.startswith("gofer.")
        proceed = (_Link if is_built_in else _CheckedLink)(extension, name, run, proceed)
    return proceed


class _Link(Struct, eq=False):
    """Calls one extension's `around` method.

    Every run under way keeps its links. A closure over a bound method would give the garbage
    collector six objects to visit in place of this one.
    """

    extension: Extension
    name: str
    run: "Run"
    proceed: Callable[[Any], Any]

    def __call__(self, value: Any) -> Any:
        return getattr(self.extension, self.name)(self.run, value, self.proceed)


class _CheckedLink(_Link):
    """Names a user's method that returns the wrong thing, before the code around it trips on it.

    It only warns, since another of the user's extensions may know what to do with that value.
    """

    async def __call__(self, value: Any) -> Any:
        result = await super().__call__(value)
        wanted = ToolResult if self.name == "around_tool" else Reply
        if not isinstance(result, wanted):
            logging.getLogger("gofer").warning(
                "%s.%s returned a %s in place of a %s. To pass the call on, write: "
                "return await proceed(...)",
                *(type(self.extension).__name__, self.name, type(result).__name__, wanted.__name__),
            )
        return result
