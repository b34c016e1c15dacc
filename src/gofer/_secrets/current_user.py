"""On whose behalf the current task acts, which decides whose secrets are found and masked."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gofer._core.store import Store


class Acting(NamedTuple):
    user: str | None
    store: "Store"


acting: ContextVar[Acting | None] = ContextVar("gofer_acting", default=None)
