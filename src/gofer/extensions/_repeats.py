"""Stops a model that goes round in circles."""

from typing import Any

from gofer import Event, Extension, Message, Request, Run
from gofer._core.extension import ComingReply, NextModel
from gofer.errors import LimitReached, UsageError
from gofer.events import Feedback, ToolEnded, UserMessage
from gofer.messages import ToolOutput

_LONGEST_CYCLE = 3
_NO_STREAKS = (0,) * _LONGEST_CYCLE  # for each length of cycle, the turns that have kept to it


class RepeatGuard(Extension):
    """Warns when the same calls get the same results `times` times in a row, and then stops.

    A cycle of two or three turns counts too. `times=None` turns the guard off.
    """

    order = -100

    def __init__(self, times: int | None = 3) -> None:
        if times is not None and (type(times) is not int or times < 2):
            raise UsageError(f"RepeatGuard takes a whole number from 2 up, or None, not {times!r}.")
        self._times = times

    def on_event(self, run: Run, event: Event) -> None:
        if type(event) is ToolEnded and self._times and _completes_a_turn(run, event):
            circles = run.data.get(self) or run.data.setdefault(self, _Circles())
            before = circles.rounds
            circles.add(*run.state.history[-2:])
            if circles.rounds == self._times != before:
                warning = (
                    f"You have made the same calls {self._times} times, with the same results. "
                    "Try something else, or give your answer. If you repeat them, you are stopped."
                )
                run.emit(Feedback(warning, "repeats"))
        elif type(event) is UserMessage:
            run.data.pop(self, None)

    def around_model(self, run: Run, request: Request, proceed: NextModel) -> ComingReply:
        if self._times and (circles := run.data.get(self)) and circles.rounds > self._times:
            raise LimitReached(
                f"The model made the same calls {circles.rounds} times, with the same results."
            )
        return proceed(request)


def _completes_a_turn(run: Run, end: ToolEnded) -> bool:
    """Not so for a step, a background call, or a call whose siblings have yet to end."""
    state = run.state
    if end.parent or state.calls or state.history[-1].role != "tool":
        return False
    return not (state.inbox and state.inbox[-1][0] is end)


class _Circles:
    def __init__(self) -> None:
        self.rounds = 1
        self._turns: tuple[tuple[Message, Message], ...] = ()  # the latest first
        self._texts: tuple[str, ...] = ()  # of their first results, which mostly tell them apart
        self._streaks = _NO_STREAKS

    def add(self, asked: Message, answered: Message) -> None:
        first: Any = answered.parts[0]
        if first.text in self._texts:
            self._count(_essence(asked, answered))
        else:
            self.rounds, self._streaks = 1, _NO_STREAKS
        self._turns = ((asked, answered), *self._turns)[:_LONGEST_CYCLE]
        self._texts = (first.text, *self._texts)[:_LONGEST_CYCLE]

    def _count(self, essence: object) -> None:
        streaks = [0] * _LONGEST_CYCLE
        for back, earlier in enumerate(self._turns):
            if essence == _essence(*earlier):
                streaks[back] = self._streaks[back] + 1
        self._streaks = tuple(streaks)
        self.rounds = max(1 + streak // length for length, streak in enumerate(streaks, 1))


def _essence(asked: Message, answered: Message) -> object:
    """A reply's calls and their results, less the ids."""
    results = [(part.text, part.media) for part in answered.parts if isinstance(part, ToolOutput)]
    return [(call.name, call.arguments) for call in asked.tool_calls], results
