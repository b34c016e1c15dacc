"""Holds an answer back until `check_output` has passed it, so that no unchecked text gets out."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from gofer import Message, Reply, Request, Run
from gofer._core.codec import dumps
from gofer._core.extension import NextModel
from gofer._core.state import NO_MODEL
from gofer._core.step_values import as_data, shape_of
from gofer.errors import InvalidValue, Retry
from gofer.events import Feedback
from gofer.extensions._output import MAX_TRIES, TypedOutput
from gofer.messages import Text

Check = Callable[[Run, Any], Awaitable[Any]]


async def checked_reply(run: Run, request: Request, proceed: NextModel, check: Check) -> Reply:
    """A draft that is sent back is billed, but is never stored: only the model sees it again."""
    problem = ""
    for _ in range(MAX_TRIES):
        reply = await proceed(request)
        if reply.tool_calls or reply.message.paused:
            if problem:
                run.emit(Feedback(f"An earlier answer was not accepted: {problem}", "check_output"))
            parts = tuple(part for part in reply.message.parts if not isinstance(part, Text))
            return replace(reply, message=replace(reply.message, parts=parts))
        try:
            text = await _checked_text(run, reply, check)
        except Retry as error:
            problem = str(error)
            wish = Message.user(f"That answer was not accepted: {problem}\nGive a new answer.")
            request = request.replace(messages=[*request.messages, reply.message, wish])
        else:
            # Without the thinking, which may hold what the check has taken out.
            checked = (Text(text),) if text else ()
            return replace(reply, message=replace(reply.message, parts=checked))
    raise InvalidValue(f"No answer was accepted in {MAX_TRIES} tries: {problem}")


async def _checked_text(run: Run, reply: Reply, check: Check) -> str:
    typed = next((each for each in run.extensions if isinstance(each, TypedOutput)), None)
    output: Any = reply.text
    if typed:
        if reply.stop_reason in ("refusal", "length"):
            return ""  # the run ends without an answer
        try:
            output = typed.read(reply.text)[0]
        except InvalidValue as error:
            raise Retry(str(error)) from None
    elif reply.message.origin == NO_MODEL and (end := run.state.final):
        tool = run.tools.get(end.name)
        kind = tool.returned_type if tool else None
        output = shape_of(kind).parse(run.output) if kind else run.output
    output = await check(run, output)
    if isinstance(output, str) and not typed:
        return output
    return dumps(as_data(output, "What check_output returned")).decode()
