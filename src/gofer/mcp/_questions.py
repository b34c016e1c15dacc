"""Takes a call of a server's tool to its result, putting the server's questions to the user."""

from collections.abc import Callable
from typing import Any

from gofer import Context, Event, Tool, ToolResult
from gofer.mcp._calls import ServerCall, ServerQuestion


class ServerAsked(Event):
    """A question during the call of an MCP tool. `repeat` marks gofer's own, after a restart."""

    call_id: str
    question: str
    schema: dict[str, Any] | None = None
    repeat: bool = False


async def finish(
    tool: Tool, context: Context, kept: ServerCall | None, start: Callable[[], ServerCall]
) -> ToolResult:
    """Runs from the top after each answer. `kept` is the call, if this process still has it."""
    events = context.run.state.all(ServerAsked) if context.run else []
    asked = [event for event in events if event.call_id == context.call_id]
    answers = [await _answer(context, event) for event in asked]
    if kept and asked and not asked[-1].repeat:
        kept.context = context
        if kept.question and kept.question.text == asked[-1].question:
            _reply(kept.question, answers[-1])
            return await _to_its_end(kept, context)
        if (result := await _to_its_end(kept, context)).ok:
            return result.replace(text=f"(The server went on without an answer.)\n{result.text}")
    elif kept:
        kept.abandon()
    if asked and tool.effect == "once":
        again = answers[-1] if asked[-1].repeat else await _ask_to_repeat(tool, context)
        if not again:
            text = "The call broke off at the server's question, and was not repeated."
            return ToolResult("unknown", f"{text} It may have done part of its work.")
    call = start()
    call.answers = {e.question: answer for e, answer in zip(asked, answers, strict=True)}
    return await _to_its_end(call, context)


async def _to_its_end(call: ServerCall, context: Context) -> ToolResult:
    while isinstance(step := await call.next(), ServerQuestion):
        _reply(step, await _find_answer(call, step, context))
    return step


async def _find_answer(call: ServerCall, question: ServerQuestion, context: Context) -> Any:
    if question.text in call.answers:
        return call.answers.pop(question.text)
    if context.run is None:  # nobody is there to ask
        return None
    event = ServerAsked(context.call_id, question.text, question.schema)
    await context.emit(event)
    return await _answer(context, event)


async def _ask_to_repeat(tool: Tool, context: Context) -> Any:
    text = (
        f"The server no longer waits for that answer, so {tool.name} must start over. That repeats "
        "whatever it did before it asked. Start it over, with your answer?"
    )
    await context.emit(event := ServerAsked(context.call_id, text, repeat=True))
    return await _answer(context, event)


async def _answer(context: Context, event: ServerAsked) -> Any:
    if (schema := event.schema) is None:
        return await context.ask(event.question, output={"type": "boolean"})
    fields = schema.get("properties", {})
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    required = [name for name in schema.get("required") or () if name not in defaults]
    return defaults | await context.ask(event.question, output=schema | {"required": required})


def _reply(question: ServerQuestion, answer: Any) -> None:
    from mcp import types

    if question.reply.done():  # the server has withdrawn it
        return
    if isinstance(answer, dict):
        fields = (question.schema or {}).get("properties", {})
        content = {name: value for name, value in answer.items() if name in fields}
        question.reply.set_result(types.ElicitResult(action="accept", content=content))
    else:
        action: Any = {True: "accept", False: "decline", None: "cancel"}[answer]
        question.reply.set_result(types.ElicitResult(action=action))
