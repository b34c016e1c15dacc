"""Puts every reply that a model gave on the bill, whatever extensions then do with it."""

from gofer._config import prices
from gofer._core.journal import Journal
from gofer._util import clock
from gofer.errors import UsageError
from gofer.events import Spent
from gofer.messages import Reply


class Meter:
    """Holds the charge for the latest reply until it is logged, in one way or the other."""

    def __init__(self, journal: Journal, source: str) -> None:
        self._journal = journal
        self._source = source
        self._charge: Spent | None = None

    def count(self, reply: Reply, model: str) -> Reply:
        self.log_as_spent()
        self._charge = charge_for(reply, model, self._source)
        return reply

    def take(self) -> Spent | None:
        """The charge, for a caller that logs it with the reply."""
        charge, self._charge = self._charge, None
        return charge

    def log_as_spent(self) -> None:
        if charge := self.take():
            self._journal.emit(charge)


def charge_for(reply: Reply, model: str, source: str = "") -> Spent:
    model, cost = reply.message.origin or model, reply.cost
    if cost is None:
        try:
            cost = prices.cost(model, reply.usage, clock.now())
        except UsageError:  # a slip in [prices] must not lose a reply; reading a cost reports it
            cost = None
    return Spent(model, reply.usage, source, cost)
