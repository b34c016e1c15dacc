"""A new store of each kind."""

import os
from functools import cache

from tests.support import servers

DATABASES = ["sqlite", "postgres", "redis"]
KINDS = ["memory", *DATABASES, "key_value"]


class Shelf:
    def __init__(self):
        self.values = {}

    def get(self, key):
        return self.values.get(key)

    def set(self, key, value, ttl=None):
        self.values[key] = value

    def delete(self, key):
        del self.values[key]


class AsyncShelf(Shelf):
    """Gives bytes back, as a Redis client does."""

    async def get(self, key):
        return self.values.get(key)

    async def set(self, key, value, ttl=None):
        self.values[key] = value.encode()

    async def delete(self, key):
        self.values.pop(key, None)


def new(kind):
    """What `Session(store=...)` takes."""
    from gofer.stores import MemoryStore

    if kind == "sqlite":
        return f"sqlite:///{os.path.abspath(os.urandom(4).hex())}.db"
    if kind in DATABASES:
        return f"{_server(kind)}?prefix=t{os.urandom(4).hex()}_"
    return {"memory": MemoryStore, "key_value": AsyncShelf, "blocking_key_value": Shelf}[kind]()


@cache
def _server(kind):
    return servers.postgres_url() if kind == "postgres" else servers.redis_url()
