"""The loop's own scratch state for one stretch of work. Extensions see `Run` instead."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gofer._core.journal import Journal
from gofer._core.state import NextStep
from gofer._core.tool import Tool
from gofer.errors import GoferError, LimitReached, StoreError
from gofer.events import RunEnded

if TYPE_CHECKING:
    from gofer._core.run import Run
    from gofer._core.tool_step import ToolStep

# Turns what `context.call` is given into a tool and its arguments by name.
StepMaker = Callable[["Run", Any, tuple[Any, ...], dict[str, Any]], tuple[Tool, dict[str, Any]]]


class RunFailure(GoferError):
    """Fails the run with `error` from inside a call, and leaves the call open to be resumed."""

    def __init__(self, error: GoferError) -> None:
        super().__init__(str(error))
        self.error = error


ENDS_THE_RUN = (LimitReached, StoreError, RunFailure)  # these never become a call's result


class Work:
    run: "Run"
    tool_step: "ToolStep"

    def __init__(
        self,
        journal: Journal,
        *,
        max_turns: int,
        parallel_tools: bool,
        make_step: StepMaker,
        parent: "Work | None",
        outlives_caller: bool,
    ) -> None:
        self.journal = journal
        self.state = journal.state
        self.max_turns = max_turns
        self.parallel_tools = parallel_tools
        self.make_step = make_step
        self.parent = parent
        # True if cancelling the caller's task means a shutdown, after which the work stays due.
        self.outlives_caller = outlives_caller
        self.earlier_tools: dict[str, Tool] = {}  # of agents that handed off with calls under way
        self.workflow: Tool | None = None  # what answers each message, in place of a model
        self.loaded: dict[str, str] | None = None  # for `RunStarted`
        self.seen: int | None = None  # the last input in the latest request
        self.suspended = False
        self.ended: RunEnded | None = None
        self.caller = asyncio.current_task()
        self._earlier_cancels = self.caller.cancelling() if self.caller else 0

    def next_step(self) -> NextStep:
        return self.state.next_step(self.max_turns, self.parallel_tools, self.tool_step.only_reads)

    async def flush(self) -> None:
        """Store what was emitted, the parents' too: their budgets count this run's spending."""
        await self.journal.flush()
        if self.parent:
            await self.parent.flush()

    def is_abandoned(self) -> bool:
        """Whether the task that awaits this run has been cancelled."""
        return self.caller is not None and self.caller.cancelling() > self._earlier_cancels

    def is_suspended(self) -> bool:
        """Whether it stops as a crash would, with its work still due."""
        if self.suspended:
            return True
        if self.outlives_caller and self.is_abandoned() and not self.state.cancel:
            return True
        return self.parent is not None and self.parent.is_suspended()

    def is_stopping(self) -> bool:
        return bool(self.state.cancel) or self.is_abandoned() or self.is_suspended()

    def close(self) -> None:
        """Let go of what refers back to it, so that a session is freed without the collector."""
        del self.run
        vars(self).pop("tool_step", None)  # a run that is cancelled at its start has none
