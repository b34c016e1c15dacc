"""Makes a model's message fit for the log."""

from typing import Any

from msgspec.structs import replace

from gofer._core.codec import dumps
from gofer._core.state import State
from gofer._secrets import mask, mask_all
from gofer.messages import Message, Reply, Text, Thinking, ToolCall

_CUT = "The token limit cut this call short, so it did not run. Send a shorter one."
MAX_NESTING = 100


def sound_message(reply: Reply, state: State) -> Message:
    """Mask secrets, give each call an id of its own in the session, and mark unusable ones."""
    parts, ids, changed = list(reply.message.parts), set(), False
    for index, part in enumerate(parts):
        if type(part) is ToolCall:
            id, attempt = part.id, 0
            while not id or type(id) is not str or id in ids or state.has_call(id):
                id = f"call_{len(state.charges)}_{index + attempt}"
                attempt += 1
            ids.add(id)
            arguments, error = _storable(part.arguments)
            if reply.stop_reason == "length" and index == len(parts) - 1:
                error = _CUT
            if error or id != part.id or arguments is not part.arguments:
                parts[index] = replace(part, id=id, arguments=arguments, error=error or part.error)
                changed = True
        elif type(part) is Text and (text := mask(part.text)) != part.text:
            parts[index], changed = replace(part, text=text), True
        elif type(part) is Thinking and (text := mask(part.text)) != part.text:
            # Its signature no longer fits, so it must not go back to the vendor as signed.
            parts[index], changed = Thinking(text), True
    return replace(reply.message, parts=tuple(parts)) if changed else reply.message


def _storable(arguments: Any) -> tuple[dict[str, Any], str | None]:
    """The arguments as the log can hold them, and what is wrong with them."""
    if not isinstance(arguments, dict):
        return {}, "They must be a JSON object."
    try:
        text = dumps(arguments).decode()
        deep = text.count("{") + text.count("[") > MAX_NESTING and _nests_too_deep(arguments)
    except RecursionError:
        deep = True
    except TypeError as error:
        return {}, f"They are not JSON: {error}."
    if deep:
        return {}, f"They nest more than {MAX_NESTING} levels deep."
    plain = "\\" not in text and mask(text) == text  # an escape could hide a secret
    return arguments if plain or (masked := mask_all(arguments)) == arguments else masked, None


def _nests_too_deep(arguments: dict[str, Any]) -> bool:
    level: list[Any] = [arguments]
    for _ in range(MAX_NESTING):
        items = (item for node in level for item in (node.values() if type(node) is dict else node))
        level = [item for item in items if type(item) in (dict, list, tuple)]
    return bool(level)
