"""What tokens cost."""

from gofer.messages import Usage


def cost(model: str, usage: Usage) -> float | None:
    """US dollars for one reply of "provider:name", or None where the price is unknown."""
    return None
