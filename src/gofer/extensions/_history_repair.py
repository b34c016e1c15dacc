"""Makes what a compactor returns into a history that every provider accepts."""

from typing import Any

from msgspec.structs import replace

from gofer import Media, Message
from gofer.errors import UsageError
from gofer.messages import Part, Text, ToolCall, ToolOutput


def mend(proposed: Any, original: list[Message], author: str) -> list[Message]:
    """Pair every call with one result, begin with input, and end with it if a reply is due."""
    if not (
        isinstance(proposed, list | tuple)
        and proposed
        and all(isinstance(message, Message) for message in proposed)
    ):
        raise UsageError(
            f"{author}.compact must return a list of at least one Message, not "
            f"{repr(proposed)[:80]}. The history is unchanged."
        )
    results = {p.call_id: p for m in proposed for p in m.parts if isinstance(p, ToolOutput)}
    # The log stores an untouched message as a number, so those are kept as they are.
    answers = {id(m.parts[0]): m for m in proposed if m.role == "tool" and m.parts}
    history: list[Message] = []
    called: set[str] = set()
    for message in proposed:
        if parts := tuple(part for part in message.parts if _belongs(part, message, called)):
            role: Any = "assistant" if message.role == "assistant" else "user"
            intact = parts == message.parts and role == message.role
            history.append(message if intact else replace(message, parts=parts))
            if calls := history[-1].tool_calls:
                outputs = tuple(results.get(call.id) or _removed(call) for call in calls)
                answer = answers.get(id(outputs[0]))
                fits = answer is not None and answer.parts == outputs
                history.append(answer if answer and fits else Message("tool", outputs))
    if not history or history[0].role != "user":
        history.insert(0, Message.user("[The earlier part of this conversation was removed.]"))
    is_answered = original[-1].role == "assistant" and not original[-1].paused
    if history[-1].role == "assistant" and not is_answered:
        history.append(original[-1] if original[-1].role == "user" else Message.user("Go on."))
    return history


def _belongs(part: Part, message: Message, called: set[str]) -> bool:
    if isinstance(part, ToolCall):
        is_new = message.role == "assistant" and part.id not in called
        called.update([part.id] if is_new else [])
        return is_new
    if message.role == "assistant":
        return not isinstance(part, ToolOutput)
    return isinstance(part, Media) or (isinstance(part, Text) and bool(part.text.strip()))


def _removed(call: ToolCall) -> ToolOutput:
    return ToolOutput(call.id, call.name, f'[Removed. See read_result(id="{call.id}").]')
