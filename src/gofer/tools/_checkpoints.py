"""Records what each changing call does to the workspace's files."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from gofer import Extension, GoferError, Run, ToolResult, ToolUse
from gofer._core.extension import NextTool
from gofer._util.threads import in_thread, spawn
from gofer.errors import StoreError

logger = logging.getLogger("gofer")


class Checkpoints(Extension):
    """Lets `gofer undo` take back a turn's changes to files. Calls that only read cost nothing."""

    order = 1000  # innermost, so that only the tool's own work lies between the two looks

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        first = next(other for other in run.extensions if isinstance(other, Checkpoints))
        if use.effect == "read" or use.tool.delegates or first is not self:
            return await proceed(use)
        top = run
        while top.parent:  # a sub-agent's changes belong to the turn that started it
            top = top.parent
        from gofer.tools._snapshots import CallSnapshot

        recording = CallSnapshot(top.session_id, top.state.events[0].at, top.state.seq, use)
        try:
            await _whole(in_thread(recording.before))
            return await proceed(use)
        finally:
            await _whole(_finish(recording.after, top))

    def for_subagent(self, run: Run) -> Extension:
        return Checkpoints()


async def _finish(after: Callable[[], None], run: Run) -> None:
    """Take the second look. If the session was deleted meanwhile, keep nothing of either."""
    from gofer._core.store_cleanup import forget_undo

    try:
        await in_thread(after)
    finally:
        with contextlib.suppress(StoreError):  # the call's end meets the same fault
            if not await run.store.heads([run.session_id]):
                await in_thread(forget_undo, run.session_id)


async def _whole(step: Coroutine[Any, Any, None]) -> None:
    """A cancel waits for the step, and a failed step does not fail the call."""
    import sqlite3

    task = spawn(step)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
    except (OSError, sqlite3.Error, GoferError) as error:
        logger.warning("This call cannot be undone: %s", error)
