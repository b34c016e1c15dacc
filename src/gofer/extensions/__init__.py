"""Everything that hooks into the loop. Give these to `Agent(extensions=[...])`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gofer.extensions._audit import Audit
    from gofer.extensions._budget import Budget
    from gofer.extensions._compactor import Compactor
    from gofer.extensions._evaluator import Evaluator
    from gofer.extensions._grants import Grant
    from gofer.extensions._models import DefaultOptions
    from gofer.extensions._rate_limit import RateLimit
    from gofer.extensions._repeats import RepeatGuard
    from gofer.extensions._tracing import Tracing

__all__ = [
    "Audit",
    "Budget",
    "Compactor",
    "DefaultOptions",
    "Evaluator",
    "Grant",
    "RateLimit",
    "RepeatGuard",
    "Tracing",
]

_HOMES = {
    "DefaultOptions": "models",
    "RateLimit": "rate_limit",
    "RepeatGuard": "repeats",
    "Grant": "grants",
}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}._{_HOMES.get(name, name.lower())}"), name)
