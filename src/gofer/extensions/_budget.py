"""Caps on money, tokens, time and turns."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, fields
from itertools import takewhile
from typing import TypeVar
from weakref import WeakKeyDictionary

from gofer import Extension, Reply, Request, Run, ToolResult, ToolUse, Usage
from gofer import events as ev
from gofer._config import prices
from gofer._core.extension import NextModel, NextTool
from gofer._core.state import NO_MODEL
from gofer._util import clock
from gofer.errors import LimitReached, UsageError
from gofer.extensions._argument_checks import positive

T = TypeVar("T")
V = TypeVar("V")
_CHARACTERS_A_TOKEN = 5
_UNITS = {"usd": "${:g}", "tokens": "{:,} tokens", "seconds": "{:g} s", "turns": "{:,} turns"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Budget(Extension):
    """Ends a run with the status `limit`. Sub-agents, summaries and judges count too.

    The first four caps hold for each run, and the others for the whole session.
    """

    usd: float | None = None
    tokens: int | None = None
    seconds: float | None = None
    turns: int | None = None
    session_usd: float | None = None
    session_tokens: int | None = None
    session_seconds: float | None = None
    session_turns: int | None = None

    order = -80  # inside the fallback, whose models need prices too

    def __post_init__(self) -> None:
        for field in fields(Budget):
            if (cap := getattr(self, field.name)) is not None:
                positive(cap, f"The budget's {field.name}")

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        return await _Account(self, run).around_model(run, request, proceed)

    async def around_aside(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        return await _Account(self, run).around_aside(run, request, proceed)

    async def check_tool(self, run: Run, use: ToolUse) -> None:
        await _Account(self, run).check_tool(run, use)

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        return await _Account(self, run).around_tool(run, use, proceed)

    def for_subagent(self, run: Run) -> Extension:
        return _Account(self, run)


class _Account(Extension):
    """Holds a run, or any run below it, to the budget of that `owner`."""

    order = Budget.order

    def __init__(self, budget: Budget, owner: Run) -> None:
        self._budget, self._owner = budget, owner

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        self._left("turns")
        for unit in ("usd", "tokens"):
            if (nearest := self._left(unit)) and _least(unit, run, request) > nearest[0]:
                # Whoever goes on after a limit gets one turn, or the session would be stuck.
                ended = run.state.ended
                if run.state.turns or not (ended and ended.status == "limit"):
                    raise self._reached(nearest[1], "is too small for the next request")
        return await self.around_aside(run, request, proceed)

    async def around_aside(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        if self._budget.usd or self._budget.session_usd:
            _require_price((request.model or run.model).name)
        return await self._in_time(proceed, request)

    async def check_tool(self, run: Run, use: ToolUse) -> None:
        self._left("seconds")

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        # A sub-agent meets the deadline in its own run, and so ends in good order.
        if not use.tool.delegates:
            return await self._in_time(proceed, use)
        result = await proceed(use)
        # A model can go on without its sub-agent's answer. A workflow must stop, to be resumed.
        if use.parent and result.outcome == "failed" and self._budget in self._owner.data:
            raise self._owner.data[self._budget]
        return result

    def for_subagent(self, run: Run) -> Extension:
        return self

    async def _in_time(self, proceed: Callable[[V], Awaitable[T]], value: V) -> T:
        if (nearest := self._left("seconds")) is None:
            return await proceed(value)
        try:
            async with asyncio.timeout(nearest[0]) as deadline:
                return await proceed(value)
        except TimeoutError:
            if deadline.expired():
                raise self._reached(nearest[1]) from None
            raise

    def _left(self, unit: str) -> tuple[float, str] | None:
        """What the nearest cap leaves, and its name; raises if that is nothing."""
        rests = [
            (cap - _Ledger.of(self._owner, name != unit).total(unit, self._owner), name)
            for name in (unit, f"session_{unit}")
            if (cap := getattr(self._budget, name))
        ]
        nearest = min(rests, default=None)
        if nearest and nearest[0] <= 1e-12:
            raise self._reached(nearest[1])
        return nearest

    def _reached(self, name: str, how: str = "was reached") -> LimitReached:
        amount = _UNITS[name.removeprefix("session_")].format(getattr(self._budget, name))
        error = LimitReached(f"The budget of {amount} {how} ({name}).")
        self._owner.data[self._budget] = error
        return error


def _least(unit: str, run: Run, request: Request) -> float:
    """A low guess of what a request takes: the text that is new since the last reply."""
    new = takewhile(lambda message: message.role != "assistant", reversed(request.messages))
    tokens = sum(len(message.text) for message in new) // _CHARACTERS_A_TOKEN
    if unit == "tokens":
        return tokens
    return prices.cost((request.model or run.model).name, Usage(tokens)) or 0


class _Ledger:
    """The sums of a log from one position on. Each event is read once."""

    def __init__(self, start: int) -> None:
        self._read = start
        self._sums = dict.fromkeys(_UNITS, 0.0)
        self._unpriced: list[ev.ModelReplied | ev.Spent] = []
        self._working_since: float | None = None

    @staticmethod
    def of(run: Run, whole_session: bool) -> "_Ledger":
        if whole_session:
            return _sessions.get(run.state) or _sessions.setdefault(run.state, _Ledger(0))
        key = _Ledger, run.state.run_start  # beside a background call, one `Run` serves many
        ledger: _Ledger = run.data.get(key) or run.data.setdefault(key, _Ledger(key[1] - 1))
        return ledger

    def total(self, unit: str, run: Run) -> float:
        events = run.state.events
        for event in events[self._read :]:
            self._add(event)
        self._read = len(events)
        while unit == "usd" and self._unpriced:
            charge = self._unpriced[-1]
            if charge.cost is None:
                _require_price(charge.model)
            self._sums["usd"] += prices.cost_of([charge]) or 0
            self._unpriced.pop()
        running = clock.now() - self._working_since if self._working_since else 0
        return self._sums[unit] + (running if unit == "seconds" else 0)

    def _add(self, event: ev.Event) -> None:
        if isinstance(event, ev.ModelReplied | ev.Spent):
            self._sums["tokens"] += event.usage.input_tokens + event.usage.output_tokens
            self._sums["turns"] += event.model != NO_MODEL
            self._unpriced.append(event)
        # Waiting for a person is not work, and neither is lying crashed.
        if isinstance(event, ev.RunStarted):
            self._working_since = event.at
        elif self._working_since and isinstance(event, _WORK):
            self._sums["seconds"] += event.at - self._working_since
            self._working_since = None if isinstance(event, ev.RunEnded) else event.at


_WORK = (ev.ModelReplied, ev.Spent, ev.ToolEnded, ev.RunEnded)
_sessions: WeakKeyDictionary[object, _Ledger] = WeakKeyDictionary()


def _require_price(model: str) -> None:
    if not prices.is_known(model):
        raise UsageError(
            f"The budget caps money, but the price of {model} is unknown. Cap tokens instead, or "
            f'give dollars per million tokens in the settings: [prices] "{model}" = '
            "{ input = 1.0, output = 5.0 }"
        )
