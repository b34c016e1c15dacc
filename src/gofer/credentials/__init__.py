"""One chain of places where secrets are looked up, for providers, services and channels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gofer._secrets import remember
from gofer._secrets.current_user import Acting, acting
from gofer.credentials._chain import add_source, find, remove_source, require
from gofer.credentials._chain import find_local as find_local  # for gofer's own use
from gofer.credentials._config import checked_name
from gofer.credentials._vaults import current_vault, put
from gofer.errors import UsageError

if TYPE_CHECKING:
    from gofer.credentials._oauth import begin_login, device_login, finish_login

__all__ = [
    "acting_as",
    "add_source",
    "begin_login",
    "delete",
    "device_login",
    "find",
    "finish_login",
    "remove_source",
    "require",
    "save",
]
_LONGEST = 16_384


@contextmanager
def acting_as(user: str, store: Any) -> Iterator[None]:
    """Find, save and log in as this user, whose secrets lie in `store` (a URL or an object)."""
    # An anonymous visitor's None must not turn into the owner.
    if not isinstance(user, str) or not user or store is None:
        raise UsageError(
            'acting_as takes a user\'s id as text and a store: ("7", "sqlite:///a.db").'
        )
    from gofer.stores import open_store

    token = acting.set(Acting(user, open_store(store)))
    try:
        yield
    finally:
        acting.reset(token)


async def save(name: str, secret: str) -> None:
    """Keep a secret: for the acting user in their store, or else in the credentials file."""
    name = checked_name(name)
    secret = secret.strip() if isinstance(secret, str) else ""
    if not secret or len(secret) > _LONGEST or not secret.isprintable():
        raise UsageError(f"{name} must be one line of 1 to {_LONGEST:,} characters. Copy it again.")
    remember(secret, lasting=False)
    await put(current_vault(), name, secret)


async def delete(name: str) -> bool:
    """Forget what `save` or a login kept. Returns whether there was anything."""
    return await put(current_vault(), checked_name(name), None)


if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'gofer.credentials' has no attribute {name!r}")
        from gofer.credentials import _oauth

        return getattr(_oauth, name)
