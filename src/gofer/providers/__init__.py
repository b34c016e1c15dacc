"""Models by name."""

from gofer._core.model import Model
from gofer.errors import UsageError


def model(name: str | None = None, *, provider: str | None = None) -> Model:
    raise UsageError(f"Unknown model {name!r}.")
