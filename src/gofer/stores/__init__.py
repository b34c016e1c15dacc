"""Where sessions are kept."""

import os
from typing import Any

from gofer import _plugins
from gofer._core.store import SessionInfo, Store
from gofer._core.store_usage import UsageRow
from gofer._util.hints import did_you_mean
from gofer.errors import UsageError
from gofer.stores._memory import MemoryStore

__all__ = ["MemoryStore", "SessionInfo", "Store", "UsageRow", "open_store"]

_opened: dict[tuple[str, str], Store] = {}


def open_store(where: Any = None) -> Store:
    """A store from a URL, which is opened once in a process; without one, a new one in memory.

    Any object with `get`, `set` and `delete`, sync or async, also serves.
    """
    if where is None:
        return MemoryStore()
    if isinstance(where, Store):
        return where
    if isinstance(where, str):
        return _from_url(where.strip())
    if all(callable(getattr(where, name, None)) for name in ("get", "set", "delete")):
        from gofer.stores._key_value import adapt

        return adapt(where)
    raise UsageError(
        "A store is a URL such as sqlite:///chats.db, a Store, or an object with get, set and "
        f"delete, not {type(where).__name__}."
    )


def _from_url(url: str) -> Store:
    scheme, is_url, rest = url.partition("://")
    if not is_url:  # it is not shown, since it may hold a password
        raise UsageError("A store's URL begins with its kind, as in sqlite:///chats.db.")
    scheme = scheme.lower()
    relative = scheme == "sqlite" and not rest.startswith("//")
    key = url, os.getcwd() if relative else ""
    if key not in _opened:
        # SQLAlchemy's URLs also name a driver, as in postgresql+asyncpg://.
        name = scheme if _plugins.find("stores", scheme) else scheme.partition("+")[0]
        if (factory := _plugins.find("stores", name)) is None:
            hint = did_you_mean(scheme, _plugins.names("stores"))
            raise UsageError(f'Unknown store "{scheme}". {hint}')
        _opened.setdefault(key, factory(f"{name}://{rest}"))
    return _opened[key]
