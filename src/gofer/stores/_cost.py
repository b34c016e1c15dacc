"""What a stored session has cost."""

from collections.abc import Iterable

from gofer._prices import cost
from gofer.events import Event, ModelReplied, Spent


def cost_of(events: Iterable[Event]) -> float | None:
    """US dollars, or None if a model's price is unknown."""
    costs = [cost(e.model, e.usage, e.at) for e in events if isinstance(e, ModelReplied | Spent)]
    return None if None in costs else float(sum(filter(None, costs)))
