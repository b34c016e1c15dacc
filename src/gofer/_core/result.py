"""How a run ended."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from gofer._core.state import State
from gofer.errors import GoferError
from gofer.events import Evaluated, Event, ModelReplied, Pending, Spent
from gofer.messages import Usage
from gofer.schema import Shape

if TYPE_CHECKING:
    import typing_extensions

    Output = typing_extensions.TypeVar("Output", default=Any)
else:
    Output = TypeVar("Output")


class Result(Generic[Output]):
    """Its figures cover the whole run, through any waits and crashes, sub-agents included."""

    def __init__(self, session_id: str, state: State, output: Any = None) -> None:
        ended = state.ended
        if ended is None or ended.status == "failed":
            raise GoferError(ended.reason if ended else f'"{session_id}" has had no run yet.')
        self.session_id = session_id
        self.status: Literal["done", "waiting", "limit", "cancelled"] = ended.status
        self.reason = ended.reason
        self.text = ended.text
        self.pending: list[Pending] = state.pending
        self.events: list[Event] = state.events[max(state.ended_run_start - 1, 0) : ended.seq]
        typed = output is not None and ended.output is not None
        # Only a run that is done has one.
        self.output: Output = Shape(output).parse(ended.output) if typed else ended.output

    @cached_property
    def usage(self) -> Usage:
        return sum((e.usage for e in self.events if isinstance(e, ModelReplied | Spent)), Usage())

    @cached_property
    def cost(self) -> float | None:
        """US dollars, or None if a model's price is unknown."""
        from gofer._config.prices import cost_of

        return cost_of(self.events)

    @property
    def evaluation(self) -> Evaluated | None:
        """The evaluator's last verdict, if the agent has one."""
        return next((e for e in reversed(self.events) if isinstance(e, Evaluated)), None)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Result {self.status} {self.text[:60]!r}>"
