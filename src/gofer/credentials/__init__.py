"""One chain of places where secrets are looked up."""

from gofer._secrets import remember
from gofer._settings import variable
from gofer.errors import UsageError

__all__ = ["find", "find_local", "require"]


def find_local(name: str) -> str | None:
    """Look in the places that need no waiting."""
    value = variable(name.upper())
    remember(value or "")
    return value


async def find(name: str) -> str | None:
    """Look everywhere, for the user on whose behalf the current run acts."""
    return find_local(name)


async def require(name: str) -> str:
    if value := await find(name):
        return value
    raise UsageError(f"No {name}. Set {name.upper()}.")
