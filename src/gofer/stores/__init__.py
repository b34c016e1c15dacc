"""Where sessions are kept."""

from typing import Any

from gofer import _plugins
from gofer._core.store import SessionInfo, Store
from gofer._hints import did_you_mean
from gofer.errors import UsageError
from gofer.stores._memory import MemoryStore

__all__ = ["MemoryStore", "SessionInfo", "Store", "open_store"]

_opened: dict[str, Store] = {}


def open_store(where: Any = None) -> Store:
    """A store from a URL, which is opened once in a process; without one, a new one in memory."""
    if where is None:
        return MemoryStore()
    if isinstance(where, Store):
        return where
    if where not in _opened:
        scheme = where.partition("://")[0].lower()
        if (factory := _plugins.find("stores", scheme)) is None:
            hint = did_you_mean(scheme, _plugins.names("stores"))
            raise UsageError(f'Unknown store "{scheme}". {hint}')
        _opened[where] = factory(where)
    return _opened[where]
