"""How the `gofer` command finds a store."""

from gofer._config.settings import home, settings
from gofer._secrets import mask_url
from gofer.stores import Store, _opened
from gofer.stores._sqlite import SQLiteStore


def default_url() -> str:
    """The setting `store`, else the SQLite file in gofer's home."""
    return settings().store or f"sqlite:///{home() / 'sessions.db'}"


def store_flags(store: Store) -> list[str]:
    """The flags that lead the command to an open store, without its password."""
    url = next((url for (url, _), opened in _opened.items() if opened is store), None)
    if url is None or url == default_url():
        return []
    if isinstance(store, SQLiteStore):  # the command may run in another folder
        url = f"sqlite:///{store.path}"
    return ["--store", mask_url(url)]
