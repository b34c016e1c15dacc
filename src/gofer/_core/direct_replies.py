"""Replies that need no model: a workflow's call and its answer, and a final tool's result."""

import contextlib
from typing import Any

from gofer import events as ev
from gofer._core import step_values
from gofer._core.codec import dumps, loads
from gofer._core.extension import ComingReply, Extension, NextModel, NextTool, ToolUse
from gofer._core.model import Model, Request
from gofer._core.run import Run
from gofer._core.state import NO_MODEL, State
from gofer._core.tool import Tool, ToolResult
from gofer.errors import Denied, GoferError, LimitReached, StepFailed
from gofer.messages import Message, Part, Reply, Text, ToolCall


class NoModel(Model):
    """Stands where a workflow's run would have a model."""

    name = NO_MODEL


class FinalResults(Extension):
    order = -150  # inside the output checks, and outside all that concerns a real model

    def around_model(self, run: Run, request: Request, proceed: NextModel) -> ComingReply:
        if end := run.state.final:
            return self._after_result(run, request, proceed, end)
        return proceed(request)

    async def _after_result(
        self, run: Run, request: Request, proceed: NextModel, end: ev.ToolEnded
    ) -> Reply:
        # Feedback from before the call is no news. A validator's is only in the request.
        old = [
            message
            for event, message in run.state.inbox
            if isinstance(event, ev.Feedback) and event.seq < end.seq
        ]
        if request.messages[-1].role == "tool" or request.messages[-1] in old:
            return _answer(run, end)
        if run.state.turns >= (most := run._work.max_turns):
            raise LimitReached(f"The limit of {most} turns was reached (max_turns).")
        return await proceed(request)

    async def review(self, run: Run) -> None:
        run.output = None
        if (end := final_result(run.state)) and run.state.reply:
            run.output = text = run.state.reply.text  # a check may have changed it
            if end.is_json:
                with contextlib.suppress(ValueError):
                    run.output = loads(text or "null")


class RunsWorkflow(FinalResults):
    """Turns each message into one call of the workflow, and its result into the answer."""

    def __init__(self, workflow: Tool) -> None:
        self._workflow = workflow

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        state = run.state
        messages = [event for event, _ in state.inbox if isinstance(event, ev.UserMessage)]
        if state.history and state.history[-1].role == "tool":
            end = state.all(ev.ToolEnded)[-1]
            reported = state.ended is not None and state.ended.seq > end.seq
            if not (reported and messages):
                run._work.seen = 0  # later messages wait for their own turn
                if end.outcome != "completed":
                    raise self._failure(run, end)
                return _answer(run, end)
        if not messages:
            return _reply()
        run._work.seen = messages[0].seq
        return _reply(ToolCall("", self._workflow.name, arguments_of(self._workflow, messages[0])))

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        result = await proceed(use)
        if not use.parent:
            run.data[self] = result.error
        return result

    def _failure(self, run: Run, end: ev.ToolEnded) -> GoferError:
        if isinstance(error := run.data.get(self), GoferError):
            return error
        kind = Denied if end.outcome == "denied" else StepFailed
        return kind(f"{end.name} {end.outcome.replace('_', ' ')}: {end.text}")


def arguments_of(workflow: Tool, message: ev.UserMessage) -> dict[str, Any]:
    """Text is the first parameter's value, unless it is a JSON object of the parameters."""
    if message.arguments is not None:
        return message.arguments
    value: Any = message.text
    if value.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            if names_parameters(workflow, data := loads(value)):
                value = data
    return arguments_from(workflow, value)


def arguments_from(workflow: Tool, value: Any) -> dict[str, Any]:
    """A dict of all the arguments, or else the first parameter's value."""
    if names_parameters(workflow, value):
        return dict(value)
    first = next(iter(workflow.input_schema.get("properties", ())), None)
    return {} if first is None else {first: value}


def names_parameters(workflow: Tool, value: Any) -> bool:
    names = workflow.input_schema.get("properties", {})
    if not isinstance(value, dict):
        return False
    return value.keys() <= names.keys() or (len(names) > 1 and bool(value.keys() & names.keys()))


def final_result(state: State) -> ev.ToolEnded | None:
    """The result that the latest answer consists of, if no model wrote it."""
    replies, ends = state.all(ev.ModelReplied), state.all(ev.ToolEnded)
    if replies and replies[-1].model == NO_MODEL and not replies[-1].message.tool_calls:
        return next((end for end in reversed(ends) if end.final), None)
    return None


def _answer(run: Run, end: ev.ToolEnded) -> Reply:
    run.output = data = step_values.data_of(end)
    text = data if isinstance(data, str) else "" if data is None else dumps(data).decode()
    return _reply(Text(text)) if text else _reply()


def _reply(*parts: Part) -> Reply:
    message = Message("assistant", parts, NO_MODEL)
    return Reply(message, "tool_calls" if message.tool_calls else "end")
