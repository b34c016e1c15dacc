"""Finds what a run's extensions define, and nests their `around` methods."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gofer._core.extension import Extension

if TYPE_CHECKING:
    from gofer._core.run import Run


def overrides(run: "Run", name: str) -> list[Any]:
    """The extensions' overrides of one method, in their order."""
    base = getattr(Extension, name)
    return [
        getattr(e, name)
        for e in run.extensions
        if getattr(type(e), name) is not base and name not in e._unrelated
    ]


def chain(run: "Run", name: str, innermost: Callable[[Any], Any]) -> Any:
    """`innermost`, wrapped in the extensions' overrides of an `around` method."""
    proceed = innermost
    for method in reversed(overrides(run, name)):
        proceed = _Link(method, run, proceed)
    return proceed


class _Link(Struct, eq=False):
    """A closure would be five objects, for each extension of each run."""

    method: Callable[..., Any]
    run: "Run"
    proceed: Callable[[Any], Any]

    def __call__(self, value: Any) -> Any:
        return self.method(self.run, value, self.proceed)
