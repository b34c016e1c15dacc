"""Tries a model call or a tool call again, where that is safe, and after an empty reply."""

import asyncio
import logging
import weakref

from gofer import Extension, GoferError, Request, Run, ToolResult, ToolUse
from gofer._config.settings import settings
from gofer._core.extension import ComingReply, NextModel, NextTool
from gofer.errors import NothingHappened, ProviderError
from gofer.events import Feedback, ModelReplied
from gofer.extensions._models import with_retries
from gofer.providers._retry import run_to_tell

logger = logging.getLogger("gofer")
FIRST_DELAY, _LONGEST_DELAY = 0.1, 10.0
_EMPTY_REPLIES = 3  # in a row, after which the run fails


class Retries(Extension):
    order = 90

    async def start(self, run: Run) -> None:
        run_to_tell.set(weakref.ref(run))  # a run has a task, and so a context, of its own

    def around_model(self, run: Run, request: Request, proceed: NextModel) -> ComingReply:
        return with_retries(proceed, request)

    around_aside = around_model

    async def review(self, run: Run) -> None:
        """A reply with neither text nor calls is no answer."""
        state = run.state
        if state.reply is None or not _is_empty(state.reply) or run.model._may_answer_empty:
            return
        latest = state.all(ModelReplied)[-_EMPTY_REPLIES:]
        if sum(r.seq > state.run_start and _is_empty(r) for r in latest) == _EMPTY_REPLIES:
            raise ProviderError(
                f"{state.reply.model} gave {_EMPTY_REPLIES} empty replies in a row. "
                "Send the message again, or use another model."
            )
        await run.emit(Feedback("Your reply was empty. Go on, or give your answer.", "empty reply"))

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        result, attempt = await proceed(use), 0
        while result.error and attempt < settings().max_tool_retries and _may_retry(use, result):
            logger.info("Trying %s again: %s", use.name, result.text)
            await asyncio.sleep(min(FIRST_DELAY * 2**attempt, _LONGEST_DELAY))
            result, attempt = await proceed(use), attempt + 1
        return result


def _is_empty(reply: ModelReplied) -> bool:
    return not (reply.text.strip() or reply.message.tool_calls or reply.stop_reason == "refusal")


def _may_retry(use: ToolUse, result: ToolResult) -> bool:
    error = result.error
    if isinstance(error, NothingHappened):
        return True
    # A GoferError is the tool's considered answer, and would come again.
    passing = not isinstance(error, GoferError) or getattr(error, "retryable", False)
    return passing and use.effect != "once"
