"""On whose behalf the current task acts, so that a run finds its own user's credentials."""

from contextvars import ContextVar
from typing import NamedTuple

from gofer._core.store import Store


class Acting(NamedTuple):
    user: str | None
    store: Store


acting: ContextVar[Acting | None] = ContextVar("gofer_acting", default=None)
