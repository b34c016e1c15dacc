"""How a run ended."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from gofer import errors
from gofer._config.prices import cost_of
from gofer._core.state import State, last_start
from gofer._core.step_values import shape_of
from gofer.events import Evaluated, Event, ModelReplied, Pending, RunStarted, Spent
from gofer.messages import Citation, Usage

if TYPE_CHECKING:
    import typing_extensions

    from gofer._session import Session

    Output = typing_extensions.TypeVar("Output", default=Any)
else:
    Output = TypeVar("Output")


class Result(Generic[Output]):
    """What a run came to. Its figures cover waits, crashes and sub-agents.

    Attributes:
        status: "done", "waiting", "limit" or "cancelled". A failed run raises instead.
        text: The answer.
        output: The structured answer, or a workflow's return value, once there is one.
        pending: The approvals and questions that wait for a person.
        until: While waiting, when a timer or a timeout ends, in seconds since the epoch.
        signals: While waiting, the signals that are awaited, each with its JSON Schema.
        reason: Which limit was reached.
        agent: The name of the agent that answered.
        session: The session, to go on with.
        events: The run's part of the log.
    """

    def __init__(self, session: "Session[Any]", state: State, output: Any = None) -> None:
        ended = state.ended
        if ended is None:
            raise errors.GoferError(f'"{session.id}" has had no run yet.')
        if ended.status == "failed":
            raise getattr(errors, ended.error, errors.GoferError)(ended.reason)
        self.session: Session[Any] = session
        self.session_id = session.id
        self.status: Literal["done", "waiting", "limit", "cancelled"] = ended.status
        self.reason = ended.reason
        self.text = ended.text
        self.agent = _answering_agent(state, session._journal.opening.agent)
        self.pending: list[Pending] = state.pending
        self.until = ended.until
        self.signals = state.open.awaited_signals()
        self.events: list[Event] = state.events[max(state.ended_run_start - 1, 0) : ended.seq]
        typed = output is not None and ended.output is not None
        self.output: Output = shape_of(output).parse(ended.output) if typed else ended.output

    @cached_property
    def usage(self) -> Usage:
        """The tokens of all its model calls."""
        return sum((e.usage for e in self.events if isinstance(e, ModelReplied | Spent)), Usage())

    @cached_property
    def cost(self) -> float | None:
        """US dollars, or None if a model's price is unknown."""
        return cost_of(self.events)

    @property
    def citations(self) -> list[Citation]:
        """The web pages that the vendor's own search cited, each once."""
        found: dict[str, Citation] = {}
        for event in self.events:
            for citation in event.message.citations if isinstance(event, ModelReplied) else ():
                found.setdefault(citation.url, citation)
        return [*found.values()]

    @property
    def evaluation(self) -> Evaluated | None:
        """The evaluator's last verdict, if the agent has one."""
        return next((e for e in reversed(self.events) if isinstance(e, Evaluated)), None)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Result {self.status} {self.text[:60]!r}>"


def _answering_agent(state: State, first: str) -> str:
    """The name of the agent whose turn it is. Before any run, that is the `first`."""
    if state.handoffs:
        return state.handoffs[-1]
    start = last_start(state.all(RunStarted))
    return start.agent if start.model else first
