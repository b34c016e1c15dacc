"""Runs a tool's own code, and turns whatever happens into a result."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from gofer._core.context import Context
from gofer._core.extension import ToolUse
from gofer._core.function_tool import FunctionTool
from gofer._core.tool import Tool, ToolResult, result_of, works_by_steps
from gofer._core.work import ENDS_THE_RUN, Work
from gofer._secrets import mask
from gofer._util import threads
from gofer._util.signals import raise_if_signalled
from gofer.errors import Denied, GoferError

if TYPE_CHECKING:
    from gofer._core.run import Run

logger = logging.getLogger("gofer")
_STRAGGLER_SECONDS = 5.0
_STILL_RUNNING = ToolResult.failure(
    "This call did not run, because an earlier change that timed out is still under way and "
    "could overwrite it. Try again later."
)


def execute(run: "Run | None", use: ToolUse) -> Awaitable[ToolResult]:
    if run is not None and run._work.journal.timed_out and use.effect != "read":
        return _execute_in_order(run, use)
    return _execute(run, use)


async def _execute_in_order(run: "Run", use: ToolUse) -> ToolResult:
    return await _execute(run, use) if await _earlier_ones_end(run._work) else _STILL_RUNNING


def _execute(run: "Run | None", use: ToolUse) -> Awaitable[ToolResult]:
    seconds, work = use.tool.timeout, run._work if run else None
    if not seconds and run and not works_by_steps(use.tool):  # there, each step has the timeout
        seconds = run.agent.tool_timeout
    return _attempt(work, use) if seconds is None else _attempt_within(seconds, work, use)


async def _attempt_within(seconds: float, work: Work | None, use: ToolUse) -> ToolResult:
    token = threads.left_running.set(
        work.journal.timed_out if work and use.effect != "read" else []
    )
    try:
        async with _time_limit(work, seconds):
            return await _attempt(work, use)
    except TimeoutError:
        note = "" if use.effect == "read" else " It may still have taken effect."
        return ToolResult("timed_out", f"{use.name} timed out after {seconds:g} s.{note}")
    finally:
        threads.left_running.reset(token)


@contextlib.asynccontextmanager
async def _time_limit(work: Work | None, seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
    """`asyncio.timeout`, mended: before Python 3.13 it misreads a failed TaskGroup as a cancel."""
    try:
        async with asyncio.timeout(seconds) as scope:
            yield scope
    except asyncio.CancelledError:
        if scope.expired() and work is not None and not work.is_stopping():
            raise TimeoutError from None
        raise


async def _earlier_ones_end(work: Work) -> bool:
    """Changes land in order, so one that timed out on a thread must end before the next."""
    running = work.journal.timed_out
    for _ in range(int(_STRAGGLER_SECONDS / 0.05)):
        running[:] = [job for job in running if not job.has_ended]
        if not running:
            return True
        await asyncio.sleep(0.05)
    return False


def _attempt(work: Work | None, use: ToolUse) -> Awaitable[ToolResult]:
    if work is None or (type(use.tool) is FunctionTool and not use.tool.takes_context):
        return _run_tool(use)
    return _run_with_steps(work, use)


async def _run_with_steps(work: Work, use: ToolUse) -> ToolResult:
    tool, context = use.tool, use.context
    context._resumable = tool.reruns_after_wait
    result: ToolResult | None = None
    try:
        async with _time_limit(work, None) as context._body:
            result = await _run_tool(use)
    except TimeoutError:  # its steps have stopped the body
        pass
    except BaseException:
        if context._steps:
            await context._steps.close(cancel=True)
        raise
    finally:
        steps, context._steps, context._body = context._steps, None, None
        if context._masker:
            context._show_progress(context._masker.flush())
    if steps:
        await steps.close(cancel=False)
        if steps.failure:
            raise steps.failure
        if steps.parked:
            return ToolResult("waiting")
    assert result is not None
    if works_by_steps(tool):
        call = work.state.open.by_id[use.id]
        for id, step in call.steps.items():
            if not (steps and steps.was_asked(id)):
                from gofer._core.steps import mismatch

                how = "returns" if result.ok else f"fails ({result.text:.300})"
                raise mismatch(call, step, f"now it {how} before that")
    return result


async def _run_tool(use: ToolUse) -> ToolResult:
    try:
        if type(use.tool) is FunctionTool:
            result = await use.tool.execute(use.input, use.context)
        else:
            result = await result_of(use.tool.execute, use.input, use.context)
    except ENDS_THE_RUN:
        raise
    except Denied as error:
        return ToolResult("denied", f"Denied: {error}", error=error)
    except GoferError as error:
        logger.debug("The tool %s failed: %s", use.name, error)
        result = ToolResult("failed", str(error), error=error)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        raise_if_signalled(error)
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        # The model is told and often recovers, so this is below the level that is shown unasked.
        logger.info("The tool %s raised an exception", use.name, exc_info=error)
        result = ToolResult("failed", f"{type(error).__name__}: {error}", error=error)
    text = mask(result.text)
    return result if text is result.text else replace(result, text=text)


async def call_alone(tool: Tool, arguments: dict[str, Any], context: Context) -> ToolResult:
    """Validate and run one call with no agent, session or policy; raises `InvalidValue`."""
    return await execute(None, ToolUse("", tool, arguments, tool.parse(arguments), context))
